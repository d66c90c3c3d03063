"""Makers, shape operations, reductions, scans, sorting and the matrix product."""

import numpy as np
import pytest
from harness import FLOATS, TYPES, narrow, wide
from numpy import float32, inf, int32, nan

X = np.random.default_rng(0).permutation(30).reshape(2, 3, 5) - 9


def test_makers(check):
    check(
        {
            "zeros([2, 3])": np.zeros((2, 3)),
            "zeros([3], type = u8)": np.zeros(3, np.uint8),
            "zeros([])": 0.0,
            "full([2], 0.1, bf16)": narrow([0.1, 0.1], "bf16"),
            "full([2], x, f32)": [4.0, 4.0],
            "full([2], 7)": [7, 7],
            "arange(5)": np.arange(5),
            "arange(3, f32)": [0.0, 1.0, 2.0],
            "arange(3)[:, none] * 10 + arange(2)": [[0, 1], [10, 11], [20, 21]],
        },
        x=4,
    )


def test_shape_operations(check):
    index = np.array([[[4, 0]], [[1, 1]]])
    check(
        {
            "reshape(x, [5, 6])": X.reshape(5, 6),
            "reshape(x, [-1, 2])": X.reshape(-1, 2),
            "transpose(x)": X.swapaxes(1, 2),
            "permute(x, [2, 0, 1])": X.transpose(2, 0, 1),
            "broadcast(x[:, :1, 0], [3, 2, 4])": np.broadcast_to(X[:, :1, 0], (3, 2, 4)),
            "cat(x, x[:, :1], x[:, 1:], axis = 1)": np.concatenate([X, X], 1),
            "cat(x, x, axis = -1)": np.concatenate([X, X], -1),
            "cat(x[0, 0] as i8, x[0, 1] as f16)": float32(X[0, :2].ravel()),
            "take(x, i, axis = 2)": np.take_along_axis(X, index, 2),
            "take(x[0, 0], 3 * arange(4) - 2)": [0, X[0, 0, 1], X[0, 0, 4], 0],
            "take(x[0, 0], i[0, 0, 0])": X[0, 0, 4],
        },
        x=X,
        i=index,
    )


def test_tile_subscripts_are_numpy_s(check):
    subscripts = """1; -1, -2, -3; :, 0::2; :, :, 1::2; ::-1; :, :, 3:0:-2; :, :, -2::-1; :, none;
        none, 0, none, 1:; :, 1:-1, :5; 0, 0, ::7; :, :, 4:-6:-1; :, :, ::-9"""
    cases = {f"x[{s}]": eval(f"X[{s.replace('none', 'None')}]") for s in subscripts.split(";")}
    check(cases | {"x[0, 0, 1 +: 3]": X[0, 0, 1:4]}, x=X)


def test_parts_at_run_time_positions(check):
    padded = np.pad(X, 2)[2:-2, 2:-2]
    check(
        {
            "x[i]": X[1],
            "x[:, i, ::2]": X[:, 1, ::2],
            "x[i, none, i + 1, i +: 3]": X[1, None, 2, 1:4],
            "x[:, :, -i +: 3]": padded[..., 1:4],
            "x[:, :, 3 * i +: 4]": padded[..., 5:],
            "x[-i]": 0 * X[0],
            "x[0, 0, (i as i64) << 32]": 0,
        },
        x=X,
        i=np.int8(1),
    )


def test_assigning_parts(check):
    statements = """t[1] = x[0]; t[:, -1] = 7; t[:, :, 1::2] = x[0, :, :2]; t[0, ::-1] = x[1];
        t[:, none, 1, 4:0:-3] = x[:, :1, :2]; t[i, 1:] += x[0, 0]; t[:, i, i + 2] *= 3;
        t[0, 0], t[0, i] = x[1, 2], x[1, 1]; t[:, :, 2:] -= x[1, :, :1]"""
    cases, before = {}, ""
    for n, statement in enumerate(statements.split(";")):
        names = {"t": X.copy(), "x": X, "i": 1, "none": None}
        exec(statement.strip(), names)
        before += f"var t{n} = x; {statement.replace('t[', f't{n}[')};"
        cases[f"t{n}"] = names["t"]
    check(cases, before, x=X, i=1)


def test_assigning_windows_skips_what_is_outside(check):
    before = """
        var t, u = x, x;
        for j in range(-i, 12, 4) { t[j +: 2] = 10 * j + arange(2); }
        for j in range(0, 8, 4) { u[j +: 4] += j * u[4 - j +: 4]; }
        u[-i], u[8 * i] = 99, 99;"""
    cases = {"t": [-9, 1, 2, 30, 31, 5, 6, 70], "u": [0, 1, 2, 3, 4, 9, 14, 19]}
    check(cases, before, x=np.arange(8), i=1)


def test_an_assigned_part_keeps_infinite_padding(check):
    before = "var t = load(X[:4]); t[i +: 2] = load(X[1 +: 2], pad = neg_inf);"
    check({"t as f32": [1, 2, -inf, 0]}, before, x=narrow([1, 2], "e4m3"), i=1)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "any", "all"])
def test_reductions(check, name):
    x = X > 3 if name in ("any", "all") else X % 4 + 1
    reference = getattr(np, name)
    cases = {f"{name}(x)": reference(x), f"{name}(x, keepdims = true)": reference(x, keepdims=True)}
    for axis in (0, 1, -1):
        cases[f"{name}(x, axis = {axis})"] = reference(x, axis)
    cases[f"{name}(x, axis = 1, keepdims = true)"] = reference(x, 1, keepdims=True)
    cases[f"{name}(x[0, 0, 0])"] = reference(x[0, 0, 0])
    cases[f"{name}(x, axis = 2, mask = arange(5) < 3)"] = reference(x[..., :3], 2)
    if not name.startswith("arg"):
        cases[f"{name}(x, axis = [0, 2])"] = reference(x, (0, 2))
    check(cases, x=x)


def test_with_every_lane_masked_a_reduction_gives_its_identity(check):
    floats = {"sum": 0.0, "prod": 1.0, "max": -inf, "min": inf, "argmax": 0, "argmin": 0}
    cases = {f"{name}(f, mask = off)": value for name, value in floats.items()}
    cases |= {
        "max(i, mask = off)": int32(-(2**31)),
        "min(i as u32, mask = off)": np.uint32(2**32 - 1),
    }
    cases |= {
        "any(not off, mask = off)": False,
        "all(off, mask = off)": True,
        "sum(not off)": int32(3),
    }
    check(cases, f=narrow([1, nan, 3], "e4m3"), i=np.int8([1, 2, 3]), off=[False] * 3)


def test_extremes_of_nans_zeros_and_ties(check):
    rows = float32([[nan] * 3, [6, nan, 8], [-0.0, 0, -0.0], [0, -0.0, 0], [-inf] * 3, [1, 5, 5]])
    check(
        {
            "argmax(load(X[:, :4], pad = neg_inf), axis = 1)": [0, 1, 1, 0, 0, 1],
            "argmin(x, axis = 1)": [0, 1, 0, 1, 0, 0],
            "argmax(x, axis = 1, mask = arange(3) != 1)": [0, 2, 0, 0, 0, 2],
            "argmax(x[4], mask = arange(3) > 0)": 1,
            "max(x, axis = 1)": [nan, nan, 0, 0, -inf, 5],
            "min(x, axis = 1)": [nan, nan, -0.0, -0.0, -inf, 1],
        },
        x=rows,
    )


COMBINERS = """
    fn gcd(a, b) {
        var x, y = a, b;
        while y != 0 { x, y = y, x % y; }
        return x;
    }
    fn add(a, b) { return a + b; }
    fn either(a, b) { return a or b; }
    fn first(a, b) { return a; }
    fn affine(a1, b1, a2, b2) { return a1 * a2, b1 * a2 + b2; }
    fn best(v1, i1, v2, i2) {
        if v1 > v2 { return v1, i1; }
        return v2, i2;
    }
    fn segmented(f1, x1, f2, x2) { return f1 or f2, where(f2, x2, x1 + x2); }
"""


def test_reduce_with_a_fn(check):
    check(
        {
            "reduce(abs(6 * x), gcd, axis = 1)": np.gcd.reduce(6 * X, 1),
            "reduce(x as i8, add)": int32(X.sum()),
            "reduce(x > 0, add)": int32((X > 0).sum()),
            "reduce(x > 15, either, axis = 0)": (X > 15).any(0),
            "top": X.max(2),
            "at": X.argmax(2),
        },
        "let top, at = reduce([x, arange(5)], best, axis = 2);",
        COMBINERS,
        x=X,
    )


def test_scans(check):
    a, b = [2, 3, -1, 2, 5], [1, 4, 2, -3, 1]
    check(
        {
            "cumsum(x, axis = 1)": X.cumsum(1),
            "cumsum(x, axis = 2, reverse = true)": X[..., ::-1].cumsum(2)[..., ::-1],
            "cumprod(a as bf16)": float32(np.cumprod(a)),
            "cumsum(a > 0)": int32([1, 2, 2, 3, 4]),
            "scan(a, first)": [2] * 5,
            "scan(a, first, reverse = true)": [5] * 5,
            "h": [1, 7, -5, -13, -64],
            "back": [27, 13, 3, -1, 1],
            "runs": [1, 5, 2, -1, 0],
        },
        """let p, h = scan([a, b], affine);
           let q, back = scan([a, b], affine, axis = 0, reverse = true);
           let flags, runs = scan([a < 0, b], segmented);""",
        COMBINERS,
        x=X,
        a=a,
        b=b,
    )


@pytest.mark.parametrize("length", [1, 2, 3, 7, 32, 33, 100])
def test_sorting_is_stable_at_any_length(check, length):
    x = np.random.default_rng(length).integers(-4, 5, (2, length))
    up, down = np.argsort(x, kind="stable"), np.argsort(-x, kind="stable")
    check(
        {
            "argsort(x, axis = 1)": up,
            "argsort(x as f32, axis = -1, descending = true)": down,
            "sort(transpose(x as i8), axis = 0)": np.int8(np.sort(x).T),
        },
        x=x,
    )


@pytest.mark.parametrize("type", [name for name in TYPES if name not in FLOATS])
def test_sorting_integers_at_their_limits(check, type):
    dtype = TYPES[type]
    low, high = (0, 1) if type == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([high, 1, low, 0, high], dtype)
    check({"sort(x)": np.sort(x), "sort(x, descending = true)": np.sort(x)[::-1]}, x=x)


def test_sorting_ranks_nan_greatest_and_minus_zero_below_zero(check):
    x = float32([-nan, 0, inf, -0.0, nan, -inf, -1])
    check(
        {
            "argsort(x)": [5, 6, 3, 1, 2, 0, 4],
            "argsort(x, descending = true)": [0, 4, 2, 1, 3, 6, 5],
            "sort(x as bf16)": narrow([-inf, -1, -0.0, 0, inf, nan, nan], "bf16"),
        },
        x=x,
    )


@pytest.mark.parametrize("length, k", [(1, 1), (7, 7), (100, 1), (300, 5), (1000, 8), (4096, 70)])
def test_topk_is_the_start_of_a_stable_sort(check, length, k):
    x = np.random.default_rng(length).integers(-40, 41, (2, length))
    up, down = np.argsort(x, kind="stable")[:, :k], np.argsort(-x, kind="stable")[:, :k]
    check(
        {
            f"topk(x, {k}, axis = 1)[1]": down,
            f"topk(x as f32, {k}, axis = 1)[1]": down,
            f"argsort(x, axis = 1)[1, :{k}]": up[1],
            f"sort(x, axis = 1)[:, :{k}]": np.sort(x)[:, :k],
            f"topk(x as bf16, {k}, axis = 1, largest = false)[1]": up,
            f"topk(transpose(x as i8), {k}, axis = 0)[0]": np.int8(-np.sort(-x)[:, :k].T),
        },
        x=x,
    )


@pytest.mark.parametrize("type", FLOATS)
def test_topk_ranks_as_sort_does(check, type):
    x = np.full(700, -2.0)
    x[[5, 650, 90, 300, 301, 699]] = -nan, nan, -0.0, 0, 0.001953125, -3
    cases = {
        "topk(x, 6)[1]": [5, 650, 301, 300, 90, 0],
        "topk(x, 3, largest = false)[1]": [699, 0, 1],
        "topk(load(X[695 +: 999], pad = neg_inf), 7)[1]": np.arange(7),
    }
    check(cases, x=narrow(x, type))


def test_histogram(check):
    def counts(values, bins):
        return int32((values[..., None] == np.arange(bins)).sum(-2))

    check(
        {
            "histogram(x, 12)": counts(X.ravel(), 12),
            "histogram(x as i8 % 4, 3, axis = 2)": counts(X % 4, 3),
            "histogram(x % 4, 5, axis = 1)": counts(X.swapaxes(1, 2) % 4, 5).swapaxes(1, 2),
            "histogram(x % 4, 4, mask = x > 0)": counts(X[X > 0] % 4, 4),
            "histogram(x % 2, 1, axis = 2)": counts(X % 2, 1),
            "histogram(x << 32, 2)": int32([1, 0]),
            "histogram(x > 0, 2)": int32([10, 20]),
            "histogram(2, 3)": int32([0, 0, 1]),
        },
        x=X,
    )


PAIRS = [(t, t) for t in [*FLOATS, "i8", "u8"]] + [("e4m3", "e5m2"), ("u8", "i8")]


@pytest.mark.parametrize("left, right", PAIRS)
def test_mma(check, left, right):
    random = np.random.default_rng(1)
    a, b = (
        narrow(random.integers(0, 5, (2, 3, 7)), left),
        narrow(random.integers(0, 5, (7, 5)), right),
    )
    result = float32 if left in FLOATS else int32
    product, acc = result(wide(a) @ wide(b)), result(np.arange(5))
    cases = {"mma(a[0], b)": product[0], "mma(a, b, c)": product + acc}
    cases["mma(a[0], b, mma(a, b))"] = product[0] + product
    check(cases | {"mma(a[:, none], b[none], fast = true)": product[:, None]}, a=a, b=b, c=acc)


def test_mma_keeps_f32_unless_cast_to_tf32(check):
    x = np.full((4, 4), 1 + 2.0**-20)
    cases = {"mma(x, eye)": x, "mma(x as tf32, transpose(eye as tf32))": np.ones((4, 4))}
    check(cases, x=x, eye=np.eye(4))
