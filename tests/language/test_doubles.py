"""f64: where it comes from, that it keeps its digits, and that it serves wherever f32 does."""

import ctypes

import numpy as np
import pytest
from harness import LAYOUTS, TYPES, assert_same_bits, narrow, normal, place, wide

X, Y = normal((6, 50), "f64"), normal((6, 50), "f64", 1)


def whole(shape, seed=0):
    """Too long for an f32, and short enough for sums of their products to be exact."""
    return np.random.default_rng(seed).integers(-(2**21), 2**21, shape) * 1.0


@pytest.fixture
def check(check):
    """Here NumPy's float64 stands for f64."""
    return lambda *args, **named: check(*args, real=np.float64, **named)


def test_it_spreads_to_whatever_it_meets(check):
    single, half, index = narrow(Y, "f32"), narrow(Y, "bf16"), np.arange(50) + 2**40
    check(
        {
            "x + single": X + single,
            "half * x": wide(half) * X,
            "x / index": X / index,
            "where(x > 0, single, x)": np.where(X > 0, single, X),
            "x ** 2 % 0.3": X * X % 0.3,
            "single + index": single + index.astype(np.float32),
            "total": wide(single) + X,
        },
        before="""
        static_assert(widened(f64) == f64 and widened(bf16) == f32 and widened(u8) == i32);
        var total = zeros([6, 50], f64); total = single; total += x;""",
        x=X,
        single=single,
        half=half,
        index=index,
    )


def test_literals_keep_their_digits(check):
    check(
        {
            "(x + 1 / 3) * 0.1": (X + 1 / 3) * 0.1,
            "1e-310 as f64": 1e-310,
            "9007199254740995 as f64": 9007199254740995.0,
            "full([2], 1e300, f64)": [1e300, 1e300],
            "sqrt(2 as f64)": 2**0.5,
            "sqrt(2) as f64": float(np.float32(2**0.5)),
            "max_value(f64) as f64": np.finfo(float).max,
            "bitcast(1, f64)": 5e-324,
            "bitcast(0.1, i64)": np.array(0.1).view(np.int64),
            "load(X[0, 49 +: 2], pad = 0.1)": [X[0, 49], 0.1],
            "where(x > 0, x, 0.1)": np.where(X > 0, X, 0.1),
            "v": 0.1,
        },
        before="var v = 0 as f64; v = 0.1;",
        x=X,
    )


def test_scalars_keep_their_digits(device):
    kernel = device.kernel("""
        kernel k(y: out f64[4], a: f64, b: f64 = 0.1, c: f64 = 1 / 3)
            require(a != 0.3) grid(ceil(a) as i32)
        {
            store(y[0], a); store(y[1], b); store(y[2], c); store(y[3], 0.7);
        }""")
    assert_same_bits(kernel(a=0.3 + 2**-54), np.array([0.3 + 2**-54, 0.1, 1 / 3, 0.7]))
    assert_same_bits(kernel(a=1, b=2**53 - 1)[:2], np.array([1, 2.0**53 - 1]))


def test_a_word_of_that_name_keeps_its_meaning(check):
    check({"f64 + widened(1)": 5}, top="const f64 = 3; fn widened(x) { return 2 * x; }")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("type", ["f32", "f16", "bf16", "e4m3", "e5m2", "e2m1"])
def test_narrowing_rounds_once(check, type):
    """Just beside a tie, a first rounding to f32 would land on it."""
    values = np.unique(wide(narrow(normal(200, "f64") * 2.0 ** np.arange(-160, 140, 1.5), type)))
    values = np.unique(np.r_[values, wide(narrow(np.linspace(-6, 6, 99), type))])
    ties = (values[1:] + values[:-1]) / 2
    x = np.r_[ties, ties * (1 + 2**-52), ties * (1 - 2**-52), 1e300, -1e-300, np.inf, np.nan]
    if type == "e2m1":  # ml_dtypes goes by way of f32
        steps = np.where(abs(x) < 2, 0.5, np.where(abs(x) < 4, 1, 2))
        expected = np.nan_to_num(np.clip(np.rint(x / steps) * steps, -6, 6), nan=6)
    else:
        expected = wide(narrow(x, type))
    check({f"(x as {type}) as f64": expected}, x=x)


@pytest.mark.parametrize("type", [name for name, dtype in TYPES.items() if dtype.kind in "iu"])
def test_to_and_from_integers(check, type):
    low, high = np.iinfo(TYPES[type]).min, np.iinfo(TYPES[type]).max
    x = [0.9, -0.9, -1.5, 200.5, 2**31 - 0.5, 2**32 - 0.5, -(2**31) - 1, 2**63, 2**53 - 1, -1e300]
    cut = [min(max(int(value), low), high) for value in x]
    i = np.array([low, high, high - high // 3, 7], TYPES[type])
    check(
        {
            f"x as {type}": np.array([*cut, high, 0], TYPES[type]),
            "x as bool": np.ones(12, bool),
            "i as f64": np.array([float(value) for value in i.tolist()]),
        },
        x=np.array([*x, np.inf, np.nan]),
        i=i,
    )


def test_reductions_scans_and_sorts(check):
    w = whole((6, 700)) * 2**20 + 1
    x = 1 + np.random.default_rng(0).integers(-300, 300, (6, 700)) * 2.0**-52
    x[0, [5, 9]], x[1, :4] = np.nan, [0, -0.0, -np.inf, -1e300]
    order = np.lexsort([~np.signbit(x), x])
    check(
        {
            "sum(w, axis = 1)": w.sum(1),
            "mean(w, axis = 0)": w.sum(0) / 6,
            "cumsum(w, axis = 1)": w.cumsum(1),
            "prod(w[:2] % 1e7, axis = 0)": (w[:2] % 1e7).prod(0),
            "scan(x[2:], later_peak, axis = 1)": np.maximum.accumulate(x[2:], 1),
            "max(x, axis = 1)": x.max(1),
            "argmin(x, axis = 1)": x.argmin(1),
            "argsort(x, axis = 1)": order,
            "sort(x, axis = 1)": np.take_along_axis(x, order, 1),
            "topk(x[2:], 5, axis = 1)[1]": np.argsort(-x[2:], 1, kind="stable")[:, :5],
        },
        top="fn later_peak(a, b) { return maximum(a, b); }",
        w=w,
        x=x,
    )


def test_atomics(device):
    kernel = device.kernel("""
        kernel k(x: f64[m, 64], y: inout f64[4, 64], old: out f64[64]) grid(m) {
            let row = load(x[bid(0)]);
            atomic_add(y[0], row);
            atomic_max(y[1], row);
            atomic_min(y[2], row);
            if bid(0) == 0 {
                atomic_cas(y[3], 0.1, row);
                store(old, atomic_xchg(y[3], 0.2));
            }
        }""")
    x = whole((9, 64)) + 2**-20
    y, old = kernel(x, np.array([0, -1e300, 1e300, 0.1]).repeat(64).reshape(4, 64))
    assert_same_bits(y, np.stack([x.sum(0), x.max(0), x.min(0), np.full(64, 0.2)]))
    assert_same_bits(old, x[0])


def test_print_shows_every_digit(device, capfd):
    kernel = device.kernel('kernel k(x: f64) grid(1) { print("x", x, x as f32); }')
    kernel(1 / 3)
    ctypes.CDLL(None).fflush(None)
    assert "x: 0.33333333333333331 0.333333" in "".join(kernel.printed) + capfd.readouterr().out


@pytest.mark.parametrize(
    "left, right",
    [((16, 8), (8, 8)), ((1, 3), (3, 1)), ((37, 20), (20, 45)), ((3, 20, 16), (16, 24))],
)
def test_products_of_any_shape(check, left, right):
    a, b = whole(left), whole(right, 1)
    check({"mma(a, b, 0.5)": a @ b + 0.5, "mma(-a, transpose(t))": -a @ b}, a=a, b=b, t=b.T)


def test_a_result_is_the_next_operand(check):
    a, b, c = whole((64, 16)), whole((16, 32), 1) % 1000, whole((32, 24), 2) % 1000
    check({"mma(mma(a, b), c)": a @ b @ c}, a=a, b=b, c=c)


def test_products_are_added_atomically(device):
    kernel = device.kernel("""
        kernel k(a: f64[z, 64, 16], b: f64[16, 64], c: inout f64[64, 64]) grid(z) {
            atomic_add(c, mma(load(a[bid(0)]), load(b)));
        }""")
    a, b = whole((3, 64, 16)), whole((16, 64), 1)
    assert_same_bits(kernel(a, b, np.ones((64, 64))), (a @ b).sum(0) + 1)


def test_long_functions_are_called_in_either_precision(check):
    """On an accumulator they come to too much code to inline."""
    a, b = whole((128, 8)) % 3, whole((8, 128), 1) % 3
    turns = a @ b * 2.0**40
    check(
        {"round(100 * sin(v * 2 ** 40))": np.rint(100 * np.sin(turns)), "both": 2 * (a @ b) ** 2},
        before="""let v = mma(a, b); let s = v as f32;
            let both = pow(v, v * 0 + 2) + pow(s, s * 0 + 2);""",
        a=a,
        b=b,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_in_a_loop(device, layout):
    kernel = device.kernel("""
        kernel k(a: f64[m, k], b: f64[k, n], c: out f64[m, n]) grid(cdiv(m, 64), cdiv(n, 32)) {
            let i, j = bid(0) * 64, bid(1) * 32;
            var acc = zeros([64, 32], f64);
            for p in range(0, k, 16) {
                acc += mma(load(a[i +: 64, p +: 16]), load(b[p +: 16, j +: 32]));
            }
            store(c[i +: 64, j +: 32], acc);
        }""")
    a, b = whole((70, 200)), whole((200, 38), 1)
    assert_same_bits(kernel(place(a, layout), place(b, layout)), a @ b)
