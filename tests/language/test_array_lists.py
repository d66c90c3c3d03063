"""Lists of arrays as arguments."""

import numpy as np
import pytest
from harness import LAYOUTS, TileError, blank, place, small, wide

ADD = """
kernel add[T](xs: T[count][...n], by: T[count], ys: out T[count][...n]) grid(cdiv(n, 256), count) {
    let i, at = bid(1), 256 * bid(0);
    store(ys[i][at +: 256], (load(xs[i, at +: 256]) + load(by[i])) as T);
}"""


def arrays(shapes, type="i32"):
    return [small(shape, type, seed, largest=50) for seed, shape in enumerate(shapes)]


def assert_all_equal(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert got.shape == np.shape(wanted)
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    "shapes",
    [
        [],
        [(0,)],
        [(1024,), (4,), (16, 32)],
        [(0,), (777,), (), (3, 0), (0,), (5, 7, 11), (1,), (256,), (0,)],
        [(seed * 37 % 300,) for seed in range(700)],
    ],
    ids=lambda shapes: str(len(shapes)),
)
def test_each_member_has_its_own_extents_and_blocks(device, shapes):
    xs, by = arrays(shapes), np.arange(len(shapes), dtype=np.int32)
    ys = device.kernel(ADD, T="i32")(xs, by)
    assert_all_equal(ys, [x + i for i, x in enumerate(xs)])


def test_each_member_has_its_own_strides(device):
    kernel, xs = device.kernel(ADD, T="f16"), arrays([(3, 5, 24)] * len(LAYOUTS), "f16")
    by = np.ones(len(xs), np.float16)
    for layouts in LAYOUTS, ["offset"] * len(xs), ["dense"] * (len(xs) - 1) + ["offset"]:
        placed = list(map(place, xs, layouts))
        for ys in None, list(map(place, xs, reversed(layouts))), placed:
            assert_all_equal(kernel(placed, by, ys), [x + 1 for x in xs])


def test_a_member_that_is_not_there_is_out_of_bounds(device):
    kernel = device.kernel("""
        kernel k(
            xs: inout i32[count][n], ones: i32[others][], picks: i64[m], y: out i32[m, 4],
            sizes: out i64[m],
        ) grid(m) {
            let i = load(picks[bid(0)]);
            store(y[bid(0)], load(xs[i][:4], pad = -1) + 100 * load(ones[i]));
            store(sizes[bid(0)], shape(xs[i], 0) + 10 * shape(xs, 0));
            atomic_add(xs[i][4 +: 2], 1);
        }""")
    xs = [np.arange(n, dtype=np.int32) for n in (5, 2)]
    picks = np.array([1, 2, -1, 2**32, 0, -(2**63)])
    xs, y, sizes = kernel(xs, [np.ones((), np.int32)] * 3, picks)
    missing = [-1] * 4
    np.testing.assert_array_equal(
        y, [[100, 101, 99, 99], [99] * 4, missing, missing, [100, 101, 102, 103], missing]
    )
    np.testing.assert_array_equal(sizes, [22, 20, 20, 20, 25, 20])
    assert_all_equal(xs, [[0, 1, 2, 3, 5], [0, 1]])


def test_a_loop_over_members_that_share_an_extent(device):
    kernel = device.kernel("""
        fn rows_of(parts, i) { return shape(parts[i], 0); }
        kernel join(parts: i32[count][rows, d], y: out i32[total, d], extra: i32[more][d] = none)
            grid(1)
        {
            var at = 0;
            for i in range(count) {
                for row in range(0, rows_of(parts, i), 4) {
                    store(y[at:at + rows_of(parts, i)][row +: 4, :8], load(parts[i][row +: 4, :8]));
                }
                at += rows_of(parts, i);
            }
            if extra != none {
                store(y[0, :8], load(extra[more - 1][:8]));
            }
        }""")
    parts = arrays([(5, 6), (0, 6), (9, 6)])
    np.testing.assert_array_equal(kernel(parts, blank((14, 6), "i32")), np.concatenate(parts))
    np.testing.assert_array_equal(
        kernel(parts, blank((14, 6), "i32"), [parts[2][3]])[0], parts[2][3]
    )
    with pytest.raises(TileError, match=r"`parts\[1\]` is i32\[2, 5\], but axis 1, .* must be 6"):
        kernel(arrays([(2, 6), (2, 5)]), blank((4, 6), "i32"))


def test_grouped_products(device):
    kernel = device.kernel("""
        kernel k(a: f16[count][m, k], b: f16[count][k, n], c: out f32[count][m, n])
            grid(cdiv(m, 64), count, cdiv(n, 64))
        {
            let g, i, j = bid(1), 64 * bid(0), 64 * bid(2);
            assert(num_blocks(0) == cdiv(shape(c[g], 0), 64) and num_blocks(1) == count);
            var acc = zeros([64, 64]);
            for p in range(0, shape(b[g], 0), 32) {
                acc = mma(load(a[g][i +: 64, p +: 32]), load(b[g][p +: 32, j +: 64]), acc);
            }
            store(c[g][i +: 64, j +: 64], acc);
        }""")
    for sizes in [(130, 96, 72), (0, 8, 8), (64, 0, 200), (1, 160, 64)], [(70, 33, 65), (3, 1, 1)]:
        a = [small((m, k), "f16", m) for m, k, _ in sizes]
        b = [small((k, n), "f16", n) for _, k, n in sizes]
        assert_all_equal(kernel(a, b), [wide(x) @ wide(y) for x, y in zip(a, b)])


def test_members_that_overlap_keep_the_order_of_accesses(device):
    kernel = device.kernel("""
        kernel k(xs: i32[count][512], ys: out i32[count][512], z: out i32[512]) grid(1) {
            store(ys[1], load(xs[0])[::-1]);
            store(z, load(xs[2])[::-1]);
        }""")
    a, b, c, d, e = arrays([512] * 5)
    np.testing.assert_array_equal(kernel([a, b, c], [d, c, e])[1], a)


@pytest.mark.parametrize(
    "xs, ys, message",
    [
        ([(4,), (5,)], [(4,), (6,)], r"`ys\[1\]` is i32\[6\], but the product .* must be 5"),
        ([(4,), (5,)], [(4,)], r"`ys` is a list of 1 i32 arrays, but its length, .* must be 2"),
        ([(4,), (2, 3)], [(4,), (3, 2)], r"`xs\[1\]` is i32\[2, 3\] and `ys\[1\]` is i32\[3, 2\]"),
    ],
)
def test_members_that_do_not_fit(device, xs, ys, message):
    with pytest.raises(TileError, match=message):
        device.kernel(ADD, T="i32")(arrays(xs), np.zeros(2, np.int32), arrays(ys))


def test_arguments_of_the_wrong_kind(device):
    kernel, x = device.kernel(ADD, T="i32"), np.zeros(2, np.int32)
    for args, message in [
        ((x, x), "`xs` is an array, but must be a list of arrays"),
        (([x, x], [x]), "`by` is a list, but must be an array"),
        (([x, 3], x), r"`xs\[1\]` is a number, but must be an array"),
        (([x, wide(x).astype(np.float32)], x), r"`xs\[1\]` has the element type f32"),
    ]:
        with pytest.raises(TileError, match=message):
            kernel(*args)


def test_a_requirement_holds_of_every_member(device):
    kernel = device.kernel("""
        kernel k(xs: i32[count][n], sums: out i32[count]) require(0 < n and n <= 64) grid(count) {
            store(sums[bid(0)], sum(load(xs[bid(0)][:64])) + ((shape(xs[count], 0) > 0) as i32));
        }""")
    xs = arrays([64, 3])
    np.testing.assert_array_equal(kernel(xs), [x.sum() for x in xs])
    with pytest.raises(TileError, match="does not hold: n = 65"):
        kernel(arrays([64, 65, 3]))


def test_len_and_a_loop(device):
    kernel = device.kernel("""
        kernel k(xs: i32[count][n], y: out i64[]) grid(1) {
            var total = 1000 * len(xs);
            for x in xs {
                total += sum(load(x[::-1][:2])) * len(x);
            }
            store(y, total);
        }""")
    assert kernel([np.arange(n, dtype=np.int32) for n in (5, 0, 3)]) == 3000 + 7 * 5 + 3 * 3


def test_a_static_value_suits_the_longest_member(device):
    source = """
        kernel k[TS = next_pow2(n)](xs: i32[count][n], sums: out i32[count]) grid(count) {
            store(sums[bid(0)], sum(load(xs[bid(0)][:TS])));
        }"""
    kernel = device.kernel(source, **{"TS": "8,512"} if device.ahead_of_time else {})
    for xs in arrays([3, 7]), arrays([5, 300, 0]):
        np.testing.assert_array_equal(kernel(xs), [x.sum() for x in xs])
