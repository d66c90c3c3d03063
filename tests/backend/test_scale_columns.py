"""Columns of scales reach their stage from any array, whichever way a loop goes through them."""

import numpy as np
import pytest
from harness import assert_close, narrow, place, wide

PRODUCT = """
kernel product(a: e4m3[m, k], b: e4m3[8, k], s: f32[rows, g], first: i32, c: out f32[m, 8])
    grid(cdiv(m, 128))
{{
    var acc = zeros([128, 8]);
    for step in {} {{
        let i, p = bid(0) * 128, step * 32;
        let part = mma(load(a[i +: 128, p +: 32]), transpose(load(b[:, p +: 32])));
        acc += part * load(s[i +: 128, first + step])[:, none];
    }}
    store(c[bid(0) * 128 +: 128], acc);
}}"""


@pytest.mark.parametrize("steps", ["range(k // 32)", "range(k // 32 - 1, -1, -1)"])
def test_columns(device, steps):
    """Rows and columns past either end of the scales count as 0."""
    kernel, random = device.kernel(PRODUCT.format(steps)), np.random.default_rng(0)
    a, b = (narrow(random.integers(-2, 3, (rows, 19 * 32)), "e4m3") for rows in (200, 8))
    whole = place(narrow(random.integers(1, 9, (190, 24)), "f32"), "dense")
    for s, first in (whole, 0), (whole[:, :14], -3), (whole[:, 1:], 2), (whole[:, ::2], 0):
        scales = np.pad(s, [(0, 10), (8, 16)])[:, 8 + first :][:, :19].repeat(32, 1)
        assert_close(kernel(a, b, s, first), (wide(a) * scales) @ wide(b).T)
