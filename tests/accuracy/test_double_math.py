"""Measures each function of f64 against the C library's long doubles, which have 11 bits more, and
holds it to 4 units in the last place. With -s, it prints the largest errors that it saw."""

import ctypes
import ctypes.util
from fractions import Fraction

import numpy as np
import pytest
from harness import assert_same_bits

LONG = np.longdouble
SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 5e-324, 1.7e308, np.inf, -np.inf, np.nan]

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.skipif(np.finfo(LONG).nmant < 63, reason="a long double is no longer than an f64"),
]


class LongDouble(ctypes.c_longdouble):
    """ctypes would round its own class to a float."""


def from_libm(name):
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
    function.restype = LongDouble

    def apply(x):
        items = (LongDouble * x.size).from_buffer_copy(np.ascontiguousarray(x, LONG))
        return np.frombuffer(b"".join(bytes(function(item)) for item in items), LONG)

    return apply


erf, erfc, lgamma = map(from_libm, ["erfl", "erfcl", "lgammal"])


def erfinv_near(x, y):
    """One step of Newton's method from the result under test doubles its right bits."""
    size, root = abs(x), abs(y.astype(LONG))
    gap = np.where(size < 0.5, size - erf(root), erfc(root) - (1 - size))
    root += gap * np.exp(root * root) * np.sqrt(np.arctan(LONG(1)))
    return np.copysign(np.where(size < 1, root, np.where(size == 1, np.inf, np.nan)), x)


# The expression, its meaning, and the intervals that are sampled densely.
APPROXIMATE = {
    "rsqrt(x)": (lambda x: 1 / np.sqrt(x), (0, 100)),
    "exp(x)": (np.exp, (-750, 712)),
    "exp2(x)": (np.exp2, (-1080, 1030)),
    "expm1(x)": (np.expm1, (-40, 40), (700, 711)),
    "log(x)": (np.log, (0, 4)),
    "log2(x)": (np.log2, (0, 4)),
    "log1p(x)": (np.log1p, (-1, 2)),
    "sin(x)": (np.sin, (-2e9, 2e9)),
    "cos(x)": (np.cos, (-2e9, 2e9)),
    "tan(x)": (np.tan, (-2e9, 2e9)),
    "asin(x)": (np.arcsin, (-1, 1)),
    "acos(x)": (np.arccos, (-1, 1)),
    "atan(x)": (np.arctan, (-10, 10)),
    "atan2(x, y)": (np.arctan2, (-10, 10)),
    "sinh(x)": (np.sinh, (-40, 40), (700, 712)),
    "cosh(x)": (np.cosh, (-40, 40), (700, 712)),
    "tanh(x)": (np.tanh, (-25, 25)),
    "tanh(x, fast = true)": (np.tanh, (-1, 1)),
    "sigmoid(x)": (lambda x: 1 / (1 + np.exp(-x)), (-750, 40)),
    "erf(x)": (erf, (-7, 7)),
    "erfinv(x)": (None, (-1, 1)),
    "lgamma(x)": (lgamma, (0, 12), (-30, 0)),
    "pow(x, y)": (np.power, (0, 30)),
}
EXACT = {
    "x + y": np.add,
    "x - y": np.subtract,
    "x * y": np.multiply,
    "x / y": np.divide,
    "x / 41": lambda x, y: x / 41,
    "x % y": np.remainder,
    "sqrt(x)": lambda x, y: np.sqrt(x),
    "floor(x) + ceil(y)": lambda x, y: np.floor(x) + np.ceil(y),
    "round(x) * trunc(y)": lambda x, y: np.rint(x) * np.trunc(y),
    "copysign(-abs(x), fmax(y, neg_inf))": lambda x, y: np.copysign(x, np.fmax(y, -np.inf)),
    "maximum(x, y)": lambda x, y: np.where((x == 0) & (y == 0), x + y, np.maximum(x, y)),
    "minimum(x, y)": lambda x, y: np.where((x == 0) & (y == 0), -(-x - y), np.minimum(x, y)),
    "fmin(x, y) + 0": lambda x, y: np.fmin(x, y) + 0,
    "isinf(x) + 2 * isnan(x) + 4 * (x <= y)": lambda x, y: (
        np.isinf(x) + 2.0 * (x != x) + 4 * (x <= y)
    ),
}


def samples(device, *intervals):
    """Special values, random bit patterns, the intervals, and the neighbours of 0 and of 1."""
    count = 2**16 if device.kind == "gpu" else 2**10
    rng = np.random.default_rng(0)
    columns = []
    for special in np.meshgrid(SPECIAL, SPECIAL):
        parts = [special.ravel(), rng.integers(0, 2**64, count, np.uint64).view(np.float64)]
        shrinking = rng.uniform(-1, 1, count) * 2 ** rng.uniform(-54, 3, count)
        parts += [rng.uniform(*interval, count) for interval in [*intervals, (-4, 4), (-1, 1)]]
        columns.append(np.concatenate([*parts, shrinking, 1 + shrinking]))
    return columns


def with_hardest(expression, x, y):
    if expression in ("sin(x)", "cos(x)", "tan(x)"):  # the last is the nearest of all to a zero
        turns = np.rint(2 ** np.linspace(0, 52, 2000)).astype(LONG) * 2 * np.arctan(LONG(1))
        x = y = np.concatenate([x, turns.astype(float), [6381956970095103 * 2.0**797]])
    elif expression == "pow(x, y)":  # results over the whole range, and odd and even powers
        spread = np.linspace(-1080, 1030, x.size) / np.log2(abs(x))
        x, y = np.concatenate([x, abs(x), -abs(x)]), np.concatenate([y, spread, np.rint(y)])
    return x, y


def run(device, expression, x, y):
    return device.kernel(f"""
        kernel apply(xs: f64[n], ys: f64[n], result: out f64[n]) grid(cdiv(n, 256)) {{
            let i = bid(0) * 256;
            let x, y = load(xs[i +: 256]), load(ys[i +: 256]);
            store(result[i +: 256], {expression});
        }}""")(x, y)


@pytest.mark.parametrize("expression", APPROXIMATE)
def test_approximate_doubles(device, expression):
    meaning, *intervals = APPROXIMATE[expression]
    x, y = with_hardest(expression, *samples(device, *intervals))
    actual = run(device, expression, x, y)
    operands = [x.astype(LONG), y.astype(LONG)][: 1 + ("y" in expression)]
    expected = meaning(*operands) if meaning else erfinv_near(*operands, actual)
    nearest = expected.astype(float)
    size = abs(nearest)
    if expression == "lgamma(x)":  # below 0 it is a difference, and has zeros
        size = np.where(x < 0, np.maximum(size, 1 + abs(lgamma(1 - x)).astype(float)), size)
    unit = np.spacing(np.minimum(size, 1e308))
    same = (actual == nearest) & (np.isinf(actual) | (expected == 0))
    error = np.where(
        same | (np.isnan(actual) & np.isnan(nearest)), 0, abs(actual - expected) / unit
    )
    wrong = ~(error <= 4) | ((expected == 0) & (np.signbit(actual) != np.signbit(nearest)))
    assert not wrong.any(), f"x, y, result, units: {np.c_[x, y, actual, error][wrong][:5].tolist()}"
    print(f"\n{expression} on {device.kind}, {x.size} points: {error.max():.2f} units")


@pytest.mark.parametrize("expression", EXACT)
def test_exact_doubles(device, expression):
    x, y = samples(device, (-100, 100))
    assert_same_bits(run(device, expression, x, y), EXACT[expression](x, y))


def test_fma_rounds_once(device):
    x, y = np.random.default_rng(0).standard_normal((2, 300))
    lost = [float(Fraction(a) * Fraction(b) - Fraction(a * b)) for a, b in zip(x, y)]
    assert_same_bits(run(device, "fma(x, y, -(x * y))", x, y), np.array(lost))


def test_whole_powers_are_exact(device):
    cases = [(x, y) for x in range(-99, 100) for y in range(54) if abs(x**y) <= 2**53]
    x, y = np.array(cases, float).T.copy()
    assert (run(device, "pow(x, y)", x, y) == [float(a**b) for a, b in cases]).all()
