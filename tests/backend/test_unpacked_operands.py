"""An operand that is worked out in 16 bits, or in portions, has the bits that f32 would give it."""

import numpy as np
import pytest
from harness import DTYPES, narrow, normal, wide

# Times an identity, the product shows the operand itself.
SOURCE = """
kernel shown[T, W, Z, BK](
    x: T[m, k], w: W[128, k], s: T[k // 64, 128], z: Z[k // 64, 128], y: out f32[m, 128],
)
    grid(cdiv(m, 128))
{{
    var acc = zeros([128, 128]);
    for p in range(0, k, BK) {{
        const GROUPS = BK // 64;
        let q = reshape(load(w[:, p +: BK]), [128, GROUPS, 64]);
        let scale = transpose(load(s[p // 64 +: GROUPS]))[:, :, none];
        let offset = transpose(load(z[p // 64 +: GROUPS]))[:, :, none];
        let weights = reshape(({formula}) as T, [128, BK]);
        acc = mma(load(x[bid(0) * 128 +: 128, p +: BK]), transpose(weights), acc);
    }}
    store(y[bid(0) * 128 +: 128], acc);
}}"""


def any_codes(shape, type, seed):
    """Finite values, among which are all of a small type's."""
    if type in ("bf16", "f16"):
        return normal(shape, type, seed=seed)
    top = 16 if type in ("i4", "u4", "e2m1") else 256
    codes = np.random.default_rng(seed).integers(0, top, shape, np.uint8).view(DTYPES[type])
    return narrow(np.nan_to_num(wide(codes)), type)


@pytest.mark.parametrize(
    "type, weights, offsets, formula, depth",
    [
        ("bf16", "u4", "u4", "(q - offset) * scale", 128),
        ("bf16", "u4", "u8", "(q - offset) * scale", 64),
        ("bf16", "i4", "i8", "(q + offset) * scale", 64),
        ("bf16", "u4", "i8", "(q - offset) * scale", 64),
        ("bf16", "i4", "u4", "(offset - q) * scale", 64),
        ("bf16", "u8", "u8", "(q - offset) * scale", 64),
        ("bf16", "i8", "u8", "(q - offset) * scale", 64),
        ("bf16", "u8", "u4", "((q >> 4 & 15) - 8.0) * scale", 64),
        ("bf16", "e2m1", "bf16", "q * scale", 128),
        ("bf16", "u4", "bf16", "(q - offset) * scale", 64),
        ("bf16", "u4", "bf16", "(q - 8) * scale + offset", 64),
        ("bf16", "u4", "bf16", "q * scale - offset", 64),
        ("bf16", "i4", "u4", "q * scale - 2", 64),
        ("bf16", "e4m3", "bf16", "q - scale", 64),
        ("f16", "i8", "u8", "(q - offset) * scale", 64),
        ("f16", "e2m1", "f16", "q + offset", 64),
        ("f16", "i4", "f16", "q * 0.1", 64),
    ],
)
def test_the_operand_has_its_bits(device, type, weights, offsets, formula, depth):
    k = 256
    w, z = any_codes((128, k), weights, 0), any_codes((k // 64, 128), offsets, 1)
    s = normal((k // 64, 128), type, seed=2)
    source = SOURCE.format(formula=formula)
    kernel = device.kernel(source, T=type, W=weights, Z=offsets, BK=depth)
    y = kernel(narrow(np.eye(k), type), w, s, z)
    scale, offset = (wide(each).astype(np.float32).T.repeat(64, 1) for each in (s, z))
    q = w.astype(np.int32) if ">>" in formula else wide(w).astype(np.float32)
    expected = eval(formula, {"q": q, "scale": scale, "offset": offset}).astype(np.float32)
    np.testing.assert_array_equal(y.T, wide(narrow(expected, type)))
