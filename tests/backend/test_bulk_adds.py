"""TMA adds a product's result to memory exactly where the threads' own atomics would."""

import numpy as np
import pytest
from harness import narrow, small, wide

WINDOWS = """
kernel k[T, BM, BN](a: bf16[m, 32], b: bf16[32, n], c: inout T[m, n], low: i32, high: i32, at: i32)
    grid(2)
{
    let right = load(b[:, :BN]);
    for i in range(0, m, BM) {
        let product = mma(load(a[i +: BM]), right);
        atomic_add(c[i + at +: BM, :BN], product);
        atomic_add(c[low:high][i +: BM, :BN], product);
    }
}"""


@pytest.mark.parametrize(
    "type, bm, bn, n", [("f32", 64, 128, 100), ("f32", 32, 48, 48), ("f16", 128, 64, 56)]
)
@pytest.mark.parametrize("low, high, at", [(0, 150, 0), (21, 90, -5), (-3, 7, 140)])
def test_edges_and_windows(device, type, bm, bn, n, low, high, at):
    a, b, c = small((150, 32), "bf16"), small((32, n), "bf16", seed=1), small((150, n), type)
    product, expected = wide(a) @ wide(b), wide(c)
    for row in range(150):
        if 0 <= row + at < 150:
            expected[row + at] += 2 * product[row]
        if 0 <= row + low < high:
            expected[row + low] += 2 * product[row]
    assert abs(expected).max() <= 2048, "f16 would round these sums"
    result = device.kernel(WINDOWS, T=type, BM=bm, BN=bn)(a, b, c, low, high, at)
    np.testing.assert_array_equal(wide(result), wide(narrow(expected, type)))


SHARES = """
kernel k(a: bf16[h, m, 64], b: bf16[64, 64], c: inout f32[m, 64], d: out bf16[64, 64])
    hint(split = 3)
    grid(1)
{
    var total = zeros([64, 64]);
    for head in range(h) {
        for i in range(0, m, 64) {
            let rows = load(a[head, i +: 64]);
            total = mma(transpose(rows), rows, total);
            atomic_add(c[i +: 64], mma(rows, load(b)));
        }
    }
    store(d, total);
}"""


def test_each_share_of_a_loop_makes_its_own_adds(device):
    a, b = small((4, 70, 64), "bf16"), small((64, 64), "bf16", seed=1)
    c, d = device.kernel(SHARES)(a, b, np.ones((70, 64), np.float32))
    rows = wide(a).reshape(-1, 64)
    np.testing.assert_array_equal(wide(c), wide(narrow(1 + wide(a).sum(0) @ wide(b), "f32")))
    np.testing.assert_array_equal(wide(d), wide(narrow(rows.T @ rows, "bf16")))


RUNNING = """
fn higher(a, b) { return max(a, b); }

kernel k(x: f32[n], peaks: inout f32[n], top: out f32[]) hint(split = 2) grid(1) {
    var peak = 0 as f32;
    for i in range(n) {
        peak = max(peak, load(x[i]));
        atomic_add(peaks[i], peak);
    }
    store(top, merge(peak, higher));
}"""


def test_a_loop_that_adds_its_own_state_is_not_split(device):
    x = np.float32([5, 1, 2, 3])
    peaks, top = device.kernel(RUNNING)(x, np.zeros_like(x))
    assert (peaks.tolist(), top) == ([5] * 4, 5)
