"""Leading axes of any rank, which a kernel sees as one."""

import numpy as np
import pytest
from harness import KERNELS, TileError, assert_close, blank, normal, small, wide

ROWS = """
kernel rows[R = 4](x: i32[...m, n], y: out i32[...m, n], totals: out i32[...m]) grid(cdiv(m, R)) {
    let i = bid(0) * R;
    let tile = load(x[i +: R, :64]);
    store(y[i +: R, :64], tile + ((i + arange(R)[:, none]) as i32));
    store(totals[i +: R], sum(tile, axis = 1));
}"""
WHOLE = small((3, 4, 5, 2, 3, 48), "i32", largest=99)
CUTS = {
    "one row": lambda x: x[0, 0, 0, 0, 0],
    "dense": lambda x: x[0, 0],
    "sliced": lambda x: x[:, 1:, :, 0, 0],
    "permuted": lambda x: x[:, :, :, 1, 2].transpose(1, 0, 2, 3),
    "all axes reversed": lambda x: x.transpose(4, 3, 2, 1, 0, 5),
    "stepping back": lambda x: x[::-1, :, ::2, 0, 0, 1:],
    "columns": lambda x: x[:, :, :, 0, 0].transpose(3, 0, 2, 1),
    "axes of one": lambda x: x[:, :1, :, 1:, 0],
    "empty": lambda x: x[:, :0, 0, 0],
}


@pytest.mark.parametrize("rows", [1, 4])
def test_any_rank_and_strides(device, rows):
    kernel = device.kernel(ROWS, R=rows)
    for cut in CUTS.values():
        x = cut(WHOLE)
        expected = x + np.arange(x.size // x.shape[-1]).reshape(*x.shape[:-1], 1)
        given = cut(blank(WHOLE.shape, "i32"))
        for y, totals in kernel(x), kernel(x, given), kernel(x.copy(), given):
            assert (y.shape, totals.shape) == (x.shape, x.shape[:-1])
            np.testing.assert_array_equal(y, expected)
            np.testing.assert_array_equal(totals, x.sum(-1))


def test_a_broadcast_batch_and_a_merged_one(device):
    x = np.broadcast_to(WHOLE[0, 0, :, :1, 0], (5, 3, 48))
    y, totals = device.kernel(ROWS)(x, blank((15, 48), "i32"))
    np.testing.assert_array_equal(y, x.reshape(15, 48) + np.arange(15)[:, None])
    np.testing.assert_array_equal(totals, x.sum(-1))


def test_gathers_and_atomics(device):
    kernel = device.kernel("""
        kernel k(x: i32[...n], at: i64[8], y: inout i32[...n]) grid(1) {
            atomic_add(y[load(at)], load(x[load(at)]));
        }""")
    x, at = WHOLE[:, :, 0, 0, 0, :5].T, np.array([0, 59, 60, -1, 2**32 + 1, 13, 13, 4])
    expected = np.zeros(60, np.int32)
    np.add.at(expected, [0, 59, 13, 13, 4], x.flat[[0, 59, 13, 13, 4]])
    y = kernel(x, at, np.zeros((3, 4, 5), np.int32).T)
    np.testing.assert_array_equal(y.reshape(-1), expected)


def test_products_of_permuted_heads(device):
    a, b = (small((2, 64, 3, 64), "f16", seed).transpose(0, 2, 1, 3) for seed in (1, 2))
    kernel = device.kernel(KERNELS / "matmul_batched.tile", T="f16", BM=64, BN=64, BK=32)
    assert_close(kernel(a, b), wide(a) @ wide(b))


def test_in_place(device):
    x = normal((3, 6, 4, 40), "f32")[:, 1:].swapaxes(1, 2)
    e = np.exp(wide(x))
    device.kernel(KERNELS / "softmax.tile", T="f32", TS=64)(x, x)
    np.testing.assert_allclose(x, e / e.sum(-1, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize(
    "x, y, message",
    [
        ((2, 3, 8), (3, 2, 8), r"`x` is i32\[2, 3, 8\] and `y` is i32\[3, 2, 8\], but their lead"),
        ((2, 3, 8), (5, 8), r"the product of its leading axes, `...m`, must be 6"),
        ((2, 3, 8), (2, 3, 9), r"`y` is i32\[2, 3, 9\], but axis 2, declared as `n`, must be 8"),
        ((), (8,), r"`x` is i32\[\], of rank 0, but must have rank 1 to 6"),
    ],
)
def test_shapes_that_do_not_fit(device, x, y, message):
    with pytest.raises(TileError, match=message):
        device.kernel(ROWS)(blank(x, "i32"), blank(y, "i32"))
