"""Views that are stepped, permuted, reshaped or chosen at run time."""

import numpy as np
import pytest
from harness import LAYOUTS, TileError, blank, place, small, wide

ROW = np.arange(1, 13)
GRID = np.arange(1, 25).reshape(2, 3, 4)


def test_steps(check):
    check(
        {
            "load(X[::2])": ROW[::2],
            "load(X[1:10:4])": ROW[1:10:4],
            "load(X[::-1])": ROW[::-1],
            "load(X[9:2:-3])": ROW[9:2:-3],
            "load(X[::5][one +: 4])": [6, 11, 0, 0],
            "load(X[:7:2][-one +: 6])": [0, 1, 3, 5, 7, 0],
            "load(X[2:8][one +: 4 : 2 * one])": [4, 6, 8, 0],
            "load(X[3 * one +: 5 : -one])": [4, 3, 2, 1, 0],
            "load(X[2 +: 3 : 0])": [3, 3, 3],
            "load(X[one::3 * one][:5])": [2, 5, 8, 11, 0],
            "load(X[::-one][:2])": [0, 0],
            "load(X[::2][::-2])": ROW[::2][::-2],
            "load(X[:6:2][3 * one])": 0,
            "load(X[::4][(one << 62) +: 2])": [0, 0],
            "load(X[::4][one << 62])": 0,
            "shape(X[one::5], 0)": 3,
            "load(G[:, ::2, 1::2])": GRID[:, ::2, 1::2],
            "load(G[arange(2), ::-1, one])": GRID[:, ::-1, 1],
            "load(G[1, ::2][one])": GRID[1, 2],
            "in_bounds(X[:5:2][:4])": [True, True, True, False],
        },
        x=ROW,
        g=GRID,
        one=1,
    )


def test_permutations(check):
    check(
        {
            "load(transpose(G))": GRID.swapaxes(1, 2),
            "load(permute(G, [2, 0, 1])[1:, one])": GRID.transpose(2, 0, 1)[1:, 1],
            "load(transpose(G[one, 1:, :3])[one +: 3, :3])": [[18, 22, 0], [19, 23, 0], [0, 0, 0]],
            "load(transpose(transpose(G[:, one])))": GRID[:, 1],
            "load(transpose(G[0])[3 - arange(4)])": GRID[0].T[::-1],
            "load(transpose(G[0, :, ::2]))": GRID[0, :, ::2].T,
        },
        g=GRID,
        one=1,
    )


def test_reshapes(check):
    check(
        {
            "load(reshape(X, [3, 4]))": ROW.reshape(3, 4),
            "load(reshape(X, [-1, 4])[one, 2 +: 4])": [7, 8, 0, 0],
            "load(reshape(X, [-1, 4])[one, -one +: 2])": [0, 5],
            "load(reshape(X, [3, 4])[one +: 3, 3 +: 2])": [[8, 0], [12, 0], [0, 0]],
            "load(reshape(X, [3, 4])[one << 62])": [0, 0, 0, 0],
            "load(reshape(X, [6, 2])[one:3][-one +: 4])": [[0, 0], [3, 4], [5, 6], [0, 0]],
            "load(reshape(X, [3, 4])[(one << 62) +: 1])": [[0, 0, 0, 0]],
            "load(reshape(X, [6, 2])[(one << 63) +: 1])": [[0, 0]],
            "load(reshape(G, [2, 2, 3, 2])[1 - arange(2), one +: 2])[:, 0]": (
                GRID.reshape(2, 2, 3, 2)[::-1, 1]
            ),
            "load(reshape(X, [2, 2, 3])[0, 2 * one])": [0, 0, 0],
            "load(reshape(X[2:10], [2 * one, -1])[:3, 1])": [4, 8, 0],
            "load(reshape(G, -1))": GRID.reshape(-1),
            "load(reshape(G, [6, 4])[5 * one])": GRID[1, 2],
            "load(reshape(G, [4, 6]))": GRID.reshape(4, 6),
            "load(reshape(G, -1)[-2 +: 4])": [0, 0, 1, 2],
            "load(reshape(G, -1)[3:6][:4])": [4, 5, 6, 0],
            "load(reshape(G[:, 1:, :3], [3, 4]))": GRID[:, 1:, :3].reshape(3, 4),
            "load(reshape(transpose(G), [8, 3]))": GRID.swapaxes(1, 2).reshape(8, 3),
            "load(reshape(G[:1, :, 2:3], [1, 1, 3, 1]))": GRID[:1, :, 2:3].reshape(1, 1, 3, 1),
            "load(reshape(G[1, 1, 1], [1, 1])[:2, 0])": [18, 0],
            "load(reshape(G[1, 1:2, :1], []))": 17,
            "load(reshape(G, [-1, 2])[::5, 1])": GRID.reshape(-1, 2)[::5, 1],
        },
        x=ROW,
        g=GRID,
        one=1,
    )


def test_choices(check):
    check(
        {
            "load(where(one > 0, X[:4], G[1, 1]))": ROW[:4],
            "load(where(one > 1, X, G[1, 1])[2 +: 4])": [19, 20, 0, 0],
            "shape(where(one > 1, X, G[1, 1]), 0)": 4,
            "load(where(one > 1, X[:2], X[5:7]))": [6, 7],
            "load(transpose(where(one > 0, G[1], reshape(X, [3, 4]))))": GRID[1].T,
            "load(reshape(where(one > 0, G[1, 0], X[:5]), [2, 2])[:2, :2])": [[13, 14], [15, 16]],
            "load([X[::3], G[0, 2], G[1, 0]][one])": GRID[0, 2],
            "load(either(one, X, G[0, 0])[:3])": [2, 4, 6],
            "load(either(one - 1, X, G[0, 0])[:3])": [3, 4, 0],
            "load(v[:2])": [21, 22],
            "in_bounds(v[3 +: 2])": [True, False],
        },
        top="fn either(c, a, b) { if c > 0 { return a[c::2]; } return b[c + 2:]; }",
        before="var v = X; if one > 1 { v = X[1:]; } else if one > 0 { v = G[one, 2 * one]; }",
        x=ROW,
        g=GRID,
        one=1,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_writes_follow_the_same_positions(device, layout):
    kernel = device.kernel("""
        kernel k(x: i32[m, n], a: out i32[n, m], b: inout i32[m, n], c: inout i32[m, n]) grid(2) {
            let flat = reshape(x, -1)[bid(0) +: 16 : 2];
            store(reshape(transpose(a), -1)[bid(0) +: 16 : 2], load(flat));
            atomic_add(where(bid(0) == 0, b, c[::-1])[:4, :8], load(x[:4, :8]));
        }""")
    x = np.arange(24, dtype=np.int32).reshape(4, 6)
    outputs = place(blank((6, 4), "i32"), layout), place(x, layout), 0 * x
    a, b, c = kernel(place(x, layout), *outputs)
    for got, expected in (a, x.T), (b, 2 * x), (c, x[::-1]):
        np.testing.assert_array_equal(got, expected)


def test_products_of_chosen_operands(device):
    kernel = device.kernel("""
        kernel k(a: f16[64, k], u: f16[k, 64], v: f16[64, k], c: out f32[3, 64, 64]) grid(3) {
            let b = [u, transpose(v), u[::-1]][bid(0)];
            var acc = zeros([64, 64]);
            for p in range(0, k, 32) {
                acc = mma(load(a[:, p +: 32]), load(b[p +: 32]), acc);
            }
            store(c[bid(0)], acc);
        }""")
    a, u, v = small((64, 200), "f16", 1), small((200, 64), "f16", 2), small((64, 200), "f16", 3)
    np.testing.assert_array_equal(kernel(a, u, v), [wide(a) @ wide(b) for b in (u, v.T, u[::-1])])


def test_misuse_that_shows_at_run_time(device):
    kernel = device.kernel("""
        kernel k(x: i32[n], y: out i32[4], which: i32) grid(1) {
            let rows = reshape(x, [-1, 4]);
            store(y, load([rows[0], rows[1]][which]));
        }""")
    x = np.arange(9, dtype=np.int32)
    np.testing.assert_array_equal(kernel(x[:8], None, 1), x[4:8])
    with pytest.raises(TileError, match=r":3: .*`reshape` needs a shape with as many elements"):
        kernel(x, None, 0)
    with pytest.raises(TileError, match=r":4: .*this index is outside the list"):
        kernel(x[:8], None, -1)
