"""An `mma` with scales means the same on the interpreter and on every target."""

import re
import shutil

import numpy as np
import pytest
from harness import DTYPES, assert_close, narrow, run_tool, tilec, wide

PRODUCT = """
kernel product[A, B, S, GROUP, BM = 64, BN = 64, BK = 128, ROWS = 1, COLUMNS = 1](
    a: A[m, k], b: B[n, k], a_scales: S[cdiv(m, ROWS), k // GROUP],
    b_scales: S[cdiv(n, COLUMNS), k // GROUP], c: out f32[m, n],
)
    grid(cdiv(m, BM), cdiv(n, BN))
{
    let i, j = bid(0) * BM, bid(1) * BN;
    var acc = zeros([BM, BN]);
    for p in range(0, k, BK) {
        let s = load(a_scales[i // ROWS +: BM // ROWS, p // GROUP +: BK // GROUP], pad = 1);
        let t = load(b_scales[j // COLUMNS +: BN // COLUMNS, p // GROUP +: BK // GROUP], pad = 1);
        let left, right = load(a[i +: BM, p +: BK]), transpose(load(b[j +: BN, p +: BK]));
        acc = mma(left, right, acc, a_scale = s, b_scale = transpose(t));
    }
    store(c[i +: BM, j +: BN], acc);
}"""

FORMATS = {
    "blocks": dict(A="e4m3", B="e4m3", S="f32", GROUP=128, COLUMNS=32),
    "two-blocks": dict(A="e4m3", B="e5m2", S="f32", GROUP=64, BM=16, ROWS=8),
    "mxfp8": dict(A="e4m3", B="e5m2", S="e8m0", GROUP=32),
    "mxfp4": dict(A="e2m1", B="e2m1", S="e8m0", GROUP=32),
    "nvfp4": dict(A="e2m1", B="e2m1", S="e4m3", GROUP=16),
    "mixed": dict(A="e4m3", B="e2m1", S="e8m0", GROUP=64, BM=24, BN=40, COLUMNS=8),
    "weights": dict(A="f16", B="e2m1", S="e8m0", GROUP=32, BK=64),
    "integers": dict(A="i8", B="i4", S="bf16", GROUP=64),
    "shallow": dict(A="e4m3", B="e4m3", S="f16", GROUP=16, BK=32),
}


def scales(random, shape, type):
    signs = 1 if type == "e8m0" else random.choice([-1.5, -1, 1, 1.25], shape)
    return narrow(signs * 2.0 ** random.integers(-2, 3, shape), type)


def scaled(x, scales, lines, group):
    return wide(x) * wide(scales).repeat(lines, 0).repeat(group, 1)[: len(x)]


@pytest.mark.parametrize("format", FORMATS)
def test_formats(device, format):
    """Every sum is exact, and the last step along K is cut short."""
    statics = {"ROWS": 1, "COLUMNS": 1} | FORMATS[format]
    random, group, k = np.random.default_rng(0), statics["GROUP"], 256 + statics["GROUP"]
    values = [-4, -3, -1, 0, 1, 2, 6]
    arrays, factors = [], []
    for length, type, lines in (70, "A", "ROWS"), (72, "B", "COLUMNS"):
        x = narrow(random.choice(values, (length, k)), statics[type])
        arrays.append((x, scales(random, (-(-length // statics[lines]), k // group), statics["S"])))
        factors.append(scaled(*arrays[-1], statics[lines], group))
    (a, a_scales), (b, b_scales) = arrays
    c = device.kernel(PRODUCT, **statics)(a, b, a_scales, b_scales)
    assert_close(c, factors[0] @ factors[1].T)


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_far_scales_cancel_and_nan_spreads(device, format):
    statics = FORMATS[format]
    a, b = (narrow(np.full((64, 128), 1.5), statics[side]) for side in "AB")
    far = 2.0 ** (8 if format == "nvfp4" else 100)
    a_scales, b_scales = (np.full((64, 128 // statics["GROUP"]), x) for x in (far, 1 / far))
    a_scales[9, 1] = b_scales[5, 3] = np.nan
    expected = np.full((64, 64), 128 * 2.25)
    expected[9] = expected[:, 5] = np.nan
    given = (x.astype(DTYPES[statics["S"]]) for x in (a_scales, b_scales))
    assert_close(device.kernel(PRODUCT, **statics)(a, b, *given), expected)


def test_one_scale_a_scalar_and_a_batch(device):
    kernel = device.kernel("""
        kernel k(a: e4m3[2, 16, 64], b: e2m1[64, 8], s: e8m0[2, 1, 2], c: out f32[3, 2, 16, 8])
            grid(1)
        {
            store(c[0], mma(load(a), load(b), a_scale = load(s)));
            store(c[1], mma(load(a), load(b), a_scale = none, b_scale = 3));
            store(c[2], mma(load(a), load(b)));
        }""")
    random = np.random.default_rng(0)
    a = narrow(random.integers(-2, 3, (2, 16, 64)), "e4m3")
    b, s = narrow(random.integers(-4, 5, (64, 8)), "e2m1"), scales(random, (2, 1, 2), "e8m0")
    plain = wide(a) @ wide(b)
    assert_close(kernel(a, b, s), [(wide(a) * wide(s).repeat(32, 2)) @ wide(b), 3 * plain, plain])


@pytest.mark.parametrize(
    "format, flags, instruction",
    [
        ("blocks", [], "mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e4m3"),
        ("mxfp4", [], "row.col.f32.bf16.bf16"),
        ("mxfp8", ["--native-scales"], "mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e5m2"),
        ("mxfp4", ["--native-scales"], "mxf4.block_scale.scale_vec::2X"),
        ("nvfp4", ["--native-scales"], "mxf4nvf4.block_scale.scale_vec::4X"),
    ],
)
def test_sm_120f_assembles(format, flags, instruction, tmp_path):
    (tmp_path / "k.tile").write_text(PRODUCT)
    defines = [f"-D{name}={value}" for name, value in FORMATS[format].items()]
    ptx = tilec(tmp_path / "k.tile", "--arch=sm_120f", *defines, *flags, "-o", "-")
    head, entry = ptx.split("// tilec entry")[:2]
    products = re.findall(r"mma\.sync\S*", entry)
    assert products and all(instruction in product for product in products)
    assert not flags or "fma.rn" not in entry
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (tmp_path / "k.ptx").write_text(f"{head}//{entry}")
    result = run_tool("ptxas", "-v", "-arch=sm_120f", "k.ptx", cwd=tmp_path)
    assert result.returncode == 0 and " 0 bytes spill stores" in result.stderr, result.stderr
