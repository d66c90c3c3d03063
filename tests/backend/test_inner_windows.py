"""TMA copies past the ends of a window of a window, and none of that may be seen."""

import numpy as np
import pytest
from harness import small, wide

SOURCE = """
kernel k(a: bf16[m, n], c: out f32[64, 64], top: i32, bottom: i32, left: i32, right: i32) grid(1) {
    let window = a[top:bottom, 8 * (left as i64):8 * (right as i64)];
    var total = zeros([64, 64]);
    for i in range(0, 256, 64) {
        let tile = load(window[i +: 64, i - 64 +: 64]);
        total = mma(transpose(tile), tile, total);
    }
    store(c, total);
}"""


@pytest.mark.parametrize("ends", [(0, 200, 0, 20), (5, 150, 1, 12), (-70, 9, -2, 30), (9, 3, 0, 8)])
def test_what_lies_outside_is_zero(device, ends):
    top, bottom, left, right = ends
    a, padded = small((200, 160), "bf16"), np.zeros((700, 700))
    inside = np.s_[max(top, 0) : bottom, max(8 * left, 0) : 8 * right]
    padded[100:300, 100:260][inside] = wide(a)[inside]
    poisoned = np.full_like(a, np.nan)
    poisoned[inside] = a[inside]
    tiles = [padded[100 + top + i :, 36 + 8 * left + i :][:64, :64] for i in range(0, 256, 64)]
    result = device.kernel(SOURCE)(poisoned, None, *ends)
    np.testing.assert_array_equal(result, sum(tile.T @ tile for tile in tiles))
