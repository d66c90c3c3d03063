"""Views, padding, stores and atomics."""

import numpy as np
import pytest
from harness import FLOATS, TYPES, assert_same_bits, narrow
from numpy import float32, inf, int32, nan

ROW = np.arange(1, 9)
GRID = np.arange(1, 25).reshape(2, 3, 4)


def test_a_slice_whose_ends_are_a_constant_apart_is_a_window(check):
    check(
        {
            "load(R[one:one + 4])": ROW[1:5],
            "load(R[6 * one:6 * one + 4], pad = -1)": [7, 8, -1, -1],
            "load(R[2 * one:2 * (one + 1)])": ROW[2:4],
            "load(R[bid(0) - 1:bid(0) + 2])": [0, 1, 2],
            "load(R[small:small + 2])": ROW[3:5],
            "load(R[:3][one:4 + one])": [2, 3, 0, 0],
            "load(R[one:one + 5:2])": ROW[1:6:2],
            "load(R[one + 3:one:-1])": ROW[4:1:-1],
            "load(transpose(G[0, one:one + 2]))": GRID[0, 1:3].T,
            "zeros(shape(R[one:one + 2]), i64)": [0, 0],
            "r[one:one + 3]": ROW[1:4],
            "shape(R[one:one + 4], 0) + small": 7,  # still an i64, and no exact number
            "shape(R[last:last + 4], 0)": 0,  # the end has wrapped
        },
        r=ROW,
        g=GRID,
        one=1,
        small=int32(3),
        last=2**63 - 1,
    )


def test_subscripts(check):
    check(
        {
            "load(G[1])": GRID[1],
            "load(G[:, one])": GRID[:, 1],
            "load(G[1][2][one])": GRID[1, 2, 1],
            "load(G[:, 1:, :2])": GRID[:, 1:, :2],
            "load(G[0, 1:3][:, one +: 2])": GRID[0, 1:3, 1:3],
            "load(last(G[1])[1:])": GRID[1, 2, 1:],
            "load(G[2 * one])": 0 * GRID[0],
            "load(G[-one])": 0 * GRID[0],
            "load(G[0, 0, one as u8])": 2,
        },
        top="fn last(view) { return view[shape(view, 0) - 1]; }",
        g=GRID,
        one=1,
    )


def test_windows_reach_past_either_edge(check):
    check(
        {
            "load(X[-2:2])": [0, 0, 1, 2],
            "load(X[-2 * one +: 4])": [0, 0, 1, 2],
            "load(X[6 +: 4])": [7, 8, 0, 0],
            "load(X[2:5][:5])": [3, 4, 5, 0, 0],
            "load(X[2:5][-one +: 3])": [0, 3, 4],
            "load(X[one +: 3][one:][:4])": [3, 4, 0, 0],
            "load(X[one:4 * one][-1:5])": [0, 2, 3, 4, 0, 0],
            "load(X[:3][:6][2:5])": [3, 0, 0],
            "load(X[2:5][3])": 0,
            "load(X[5 * one:2][:2])": [0, 0],
            "load(X[-2 * one:][one +: 3])": [0, 1, 2],
            "in_bounds(X[1:3][-1:3])": [False, True, True, False],
            "shape(X[one:6], 0) + 10 * shape(X[6:one], 0) + 100 * shape(X[3:], 0)": 505,
        },
        x=ROW,
        one=1,
    )


def test_huge_positions_do_not_wrap_into_the_array(check):
    check(
        {
            "load(X[high +: 4])": [0] * 4,
            "load(X[low +: 4])": [0] * 4,
            "load(X[high:][high +: 4])": [0] * 4,
            "load(X[low:][low +: 4])": [0] * 4,
            "load(X[low:][low + arange(4)])": [0] * 4,
            "load(X[low +: 4][low +: 4])": [0] * 4,
            "load(X[2:][:high][:3])": [3, 4, 5],
            "load(X[-2:high][:3])": [0, 0, 1],
            "load(X[(low as u64) +: 2])": [0, 0],
        },
        x=ROW,
        low=-(2**63),
        high=2**63 - 1,
    )


def test_gathers(check):
    i, j = int32([[1], [0]]), np.array([3, 0, 2])
    check(
        {
            "load(G[1, 2, j])": GRID[1, 2, j],
            "load(G[:, i, j])": GRID[:, i, j],
            "load(G[i, :, j])": GRID[i, :, j],
            "load(G[0, i, 1 +: 2])": GRID[0, i, 1:3],
            "load(G[:, j - 1, 1])": [[10, 0, 6], [22, 0, 18]],
            "load(X[1:4][j], pad = -1)": [-1, 2, 4],
            "in_bounds(X[j * 3])": [False, True, True],
        },
        g=GRID,
        x=ROW,
        i=i,
        j=j,
    )


def test_index_tiles_take_the_place_of_the_first(check):
    x = np.arange(48).reshape(2, 2, 3, 4)
    i = np.array([1, 0, 1, 1, 0])
    check({"load(X[:, i, :, i])": x[:, i, :, i].transpose(1, 0, 2)}, x=x, i=i)


PADS = {"zero": 0.0, "neg_zero": -0.0, "neg_inf": -inf, "pos_inf": inf, "nan": nan, "-1.5": -1.5}


@pytest.mark.parametrize("type", FLOATS)
def test_every_padding_on_every_float(check, type):
    cases = {
        f"load(X[-1:4], pad = {name}, mask = arange(5) != 2) as f32": [pad, 1, pad, 3, pad]
        for name, pad in PADS.items()
    }
    cases["load(X[:8], pad = undetermined)[:3] as f32"] = [1.0, 2.0, 3.0]
    check(cases, x=narrow([1, 2, 3], type))


def test_padding_of_integers_and_bools(check):
    check(
        {
            "load(X[:2], pad = min_value(i8))": np.int8([5, -128]),
            "load(X[:2], pad = zero)": np.int8([5, 0]),
            "load(B[:2], pad = true)": [False, True],
            "load(F[:2], pad = -1e30)": [1, -1e30],
            "load(X, mask = false)": np.int8([0]),
        },
        x=np.int8([5]),
        b=[False],
        f=[1.0],
    )


def test_infinite_padding_of_e4m3_lives_in_the_tile(check):
    true, stored = float32([-448, 2, -inf, -inf]), narrow([-448, 2, -448, -448], "e4m3")
    before = """
        let p = load(X[:4], pad = neg_inf);
        let plain = load(X[:4]);
        var late, early, kept = plain, p, p;
        for i in range(two) { late = early; early = plain; kept = kept[::-1]; }
        var branched, rotated = plain, plain;
        if two > 0 { branched = p; }
        var seen = 0.0;
        while seen == 0 { seen = min(rotated[2:]); rotated = p; }
    """
    check(
        {
            "p + 0": true,
            "p as bf16": narrow(true, "bf16"),
            "p as e4m3 as f32": true,
            "p as i16": np.int16([-448, 2, -32768, -32768]),
            "p < -448": true < -448,
            "isinf(p)": np.isinf(true),
            "min(p)": -inf,
            "+transpose(reshape(p, [2, 2]))": true.reshape(2, 2).T,
            "+broadcast(p[2], [2])": [-inf, -inf],
            "+cat(plain[:1], p[1::2])": [-448, 2, -inf],
            "+take(p, 3 - arange(5))": [*true[::-1], 0],
            "+sort(p)": np.sort(true),
            "+where(arange(4) == 2, p, plain)": [-448, 2, -inf, 0],
            "+where(arange(4) == 2, 1, p)": [-448, 2, 1, -inf],
            "+late": [-448.0, 2, 0, 0],
            "+kept": true,
            "+branched": true,
            "seen": -inf,
            "+either(two, p, plain)": true,
            "p": stored,
            "kept": stored,
            "bitcast(p, u8)": stored.view(np.uint8),
            "mma(p[none, :], full([4, 1], 1, e4m3))": [[-1342.0]],
        },
        before,
        "fn either(c, a, b) { if c == 0 { return b; } return a; }",
        x=narrow([-448, 2], "e4m3"),
        two=2,
    )


def test_stores_broadcast_skip_and_convert(device):
    kernel = device.kernel("""
        kernel k(x: e4m3[1], y: out i8[2, 4], f: out f16[5], s: out i32[4]) grid(1) {
            store(y[:, -1:3], arange(4) + 255, mask = (arange(2) == 1)[:, none]);
            store(y[0, 1:2][:3], true);
            store(f[0], 65520.0); store(f[1], 2049); store(f[2], true);
            store(f[3:], load(x[:2], pad = neg_inf));
            store(s[3 - 2 * arange(3)], arange(3) + 1);
        }""")
    y, f, s = kernel(narrow([2], "e4m3"))
    assert y.tolist() == [[-1, 1, -1, -1], [0, 1, 2, -1]]
    assert f.tolist() == [inf, 2048, 1, 2, -inf]
    assert s.tolist() == [-1, 2, -1, 1]


def test_of_colliding_stores_one_wins(device):
    source = "kernel k(y: out i64[1]) grid(1) { store(y[arange(64) * 0], arange(64) * 257); }"
    assert device.kernel(source)()[0] in range(0, 64 * 257, 257)


def test_variance_of_a_padded_row(check):
    before = "let row = X[:4]; let d = load(row) - sum(load(row)) / 3;"
    cases = {"sum(d * d, mask = in_bounds(row)) / 3": 2 / 3, "sum(d * d) / 3": 2.0}
    check(cases, before, error=1e-5, x=[1.0, 2.0, 3.0])


def test_memory_operations_keep_program_order(device):
    kernel = device.kernel("""kernel k(x: i32[64], y: out i32[64], z: out i32[64]) grid(1) {
        let before = load(x);
        store(y, before[::-1] + 1);
        store(z, load(x) - before);
    }""")
    x = np.arange(64, dtype=int32)
    assert kernel(x, x)[1].tolist() == [64 - 2 * i for i in range(64)]


ATOMICS = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
}
WORDS = ["i32", "u32", "i64", "u64"]
FLOAT_ATOMICS = [(op, "f32") for op in ("add", "max", "min", "xchg")] + [
    ("add", "f16"),
    ("add", "bf16"),
]


@pytest.mark.parametrize("op, type", [(op, t) for op in ATOMICS for t in WORDS] + FLOAT_ATOMICS)
def test_atomics_return_the_old_values(device, op, type):
    kernel = device.kernel(f"""kernel k(y: inout {type}[3], old: out {type}[4]) grid(1) {{
        store(old, atomic_{op}(y[:4], 6, mask = arange(4) != 1, order = acq_rel));
    }}""")
    y, old = kernel(narrow([3, 5, 12], type))
    assert_same_bits(y, narrow([ATOMICS[op](3, 6), 5, ATOMICS[op](12, 6)], type))
    assert_same_bits(old, narrow([3, 0, 12, 0], type))


def test_colliding_atomics_all_apply(device):
    source = "kernel k(y: inout i32[3]) grid(4) { atomic_add(y[arange(30) % 3], true); }"
    assert device.kernel(source)(np.zeros(3, int32)).tolist() == [40, 40, 40]


def test_float_atomics_compare_bits_and_propagate_nan(device):
    kernel = device.kernel("""kernel k(x: f32[3], c: inout f32[3], m: inout f32[3]) grid(1) {
        atomic_cas(c, load(x), 7);
        atomic_max(m, load(x));
    }""")
    c, m = kernel(float32([0, nan, 1]), float32([-0.0, nan, 1]), float32([-0.0, 5, nan]))
    assert_same_bits(c, float32([-0.0, 7, 7]))
    assert_same_bits(m, np.array([0, nan, nan], TYPES["f32"]))
