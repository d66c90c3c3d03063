"""Powers, counts of bits, means, defaults and loops over lists. tests/accuracy has the floats'."""

import numpy as np
import pytest
from harness import TYPES

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
NEW_NAMES = "len mean tan sinh cosh asin acos atan atan2 expm1 erfinv lgamma trunc copysign"
NEW_NAMES += " isfinite fmax fmin popcount clz"


@pytest.mark.parametrize("type", INTEGERS)
def test_bits_are_counted_in_the_operand_s_own_type(check, type):
    width = 8 * TYPES[type].itemsize
    patterns = [0, 1, 6, 100, 2 ** (width - 1) - 1, 2 ** (width - 1), 2**width - 1]
    ones = np.int32([pattern.bit_count() for pattern in patterns])
    zeros = np.int32([width - pattern.bit_length() for pattern in patterns])
    x = np.uint64(patterns).astype(TYPES[type])
    check({"popcount(x)": ones, "clz(x)": zeros, "clz(x & 0)": ones * 0 + max(width, 32)}, x=x)


def test_positions_have_64_bits_however_small_they_are(check):
    cases = {"clz(arange(3))": [64, 63, 62], "popcount(arange(3) - 2)": [63, 64, 0], "clz(1)": 63}
    check({text: np.int32(value) for text, value in cases.items()})


@pytest.mark.parametrize("type", ["i32", "u32", "i64", "u64"])
def test_integer_powers_wrap(check, type):
    bases, exponents = [0, 1, -1, 2, -3, 5, 1001], [0, 1, 2, 3, 31, 64, 2**31 - 1, -1, -2]
    x, n = (a.astype(TYPES[type]) for a in np.meshgrid(bases, exponents))

    def power(base, exponent):
        return pow(base, abs(exponent), 2**64) * (exponent >= 0 or abs(base) == 1)

    def powers(n):
        return np.frompyfunc(power, 2, 1)(x.astype(object), n).astype(np.uint64).astype(x.dtype)

    cases = {f"x ** {k}": powers(k) for k in (0, 1, 2, 13, 1000)}
    check(cases | {"x ** n": powers(n.astype(object))}, x=x, n=n)


def test_powers_bind_as_in_python_and_keep_exact_numbers_exact(check):
    texts = ["-2 ** 2", "2 ** 3 ** 2", "2 * 3 ** 2 * 5", "3 ** 39", "2.0 ** -2 * 3", "0 ** 0"]
    texts += ["10.0 ** 60 / 10.0 ** 59", "7.5 % -2", "-1e300 % 7"]
    check({text: eval(text) for text in texts})
    cases = {"x ** 2": 16.0, "x ** 0.5": 2.0, "x ** -1": 0.25, "2 ** x": 16.0, "y": 64.0}
    check(cases | {"x ** 2 as i32": np.int32(16)}, before="var y = x; y **= 3;", x=4.0)


def test_integers_stay_integers(check):
    x = np.int8([-3, 100])
    cases = {"trunc(x)": [-3, 100], "fmax(x, 0)": [0, 100], "fmin(x, 0)": [-3, 0]}
    check({text: np.int32(value) for text, value in cases.items()} | {"x % 2.5": [2.0, 0]}, x=x)


def test_quotients_are_exact_where_they_meet_an_edge(check):
    x = np.arange(1.0, 257)
    check({"trunc(x * 41 / y) as f16": np.float16(x)}, x=x, y=41.0)
    check({"x * 41 / y % 1": x * 0}, x=x, y=41.0)
    rows = np.broadcast_to(x[:, None], (256, 8))
    for text, value in ("acos(x / y)", 0.0), ("erfinv(x / y)", np.inf):
        check({text: np.full(rows.shape, value)}, x=rows, y=rows[:, :1])


def test_mean(check):
    x = np.int32([[2**31 - 128, 2**31 - 128, 0, 0], [1, 2, 3, 10]])
    cases = {
        "mean(x, axis = 1)": x.mean(axis=1),
        "mean(x[1])": 4.0,
        "mean(x[:, 2:], axis = [0, 1], keepdims = true)": [[3.25]],
        "mean(x, axis = 1, mask = x > 0 and x < 9)": [np.nan, 2],
    }
    check(cases, x=x)


def test_defaults_see_the_top_level_and_the_parameters_before_them(check):
    top = """const K = 100; fn twice(x) { return 2 * x; }
        fn f(a, b = a + K, c = twice(b), g = twice, d = none) { return g(c) + (d == none); }
        fn add(a, b, extra = 0) { return a + b + extra; }"""
    cases = {"f(1)": 405, "f(1, 2)": 9, "f(c = 5, a = 0)": 11, "f(0, d = 1)": 400}
    cases = {text: np.int32(value) for text, value in cases.items()}
    check(cases | {"reduce(arange(4), add)": 6}, top=top, before="let K = 0;")


def test_lengths_and_loops_over_lists_and_views(check):
    top = "fn first_over(items, t) { for item in items { if item > t { return item; } } return 0; }"
    before = """var total, rows = zeros([3]), zeros([3]);
        for t in [x[0], x[1], 0.5] { total = total * 10 + t; }
        for nothing in [] { total = 0; }
        for row in X { if load(row[0]) > 5 { break; } rows = rows * 10 + load(row); }"""
    cases = {"len([])": 0, "len([1, [2, 3]])": 2, "len(x)": 3, "len(X[0, 1:])": 2}
    cases |= {"total": [140.5, 250.5, 360.5], "rows": [14.0, 25, 36]}
    cases |= {"first_over([x[0, 0], x[1, 0], x[2, 0]], 2)": 4.0}
    check(cases, top=top, before=before, x=np.arange(1.0, 10).reshape(3, 3))


def test_a_program_s_own_names_hide_the_later_built_ins(device):
    for name in NEW_NAMES.split():
        source = f"""
            fn first({name}) {{ return {name}; }}
            kernel k[N](x: f32[{name} + N], z: f32[N], y: out i64[2]) grid(1) {{
                store(y, where(arange(2) == 0, first({name}), N));
            }}"""
        kernel = device.kernel(source, **{"N": 5} if device.ahead_of_time else {})
        assert kernel(np.zeros(8, np.float32), np.zeros(5, np.float32)).tolist() == [3, 5]
