"""Measures each math function against float64, and holds it to the language's bound.

With -s, it prints the largest errors that it saw.
"""

import math
from statistics import NormalDist

import numpy as np
import pytest
from harness import assert_same_bits, narrow, wide

TINY, HUGE = 2.0**-126, float(np.finfo(np.float32).max)
SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, np.inf, -np.inf, np.nan]
QUOTIENT = "x / (y * exp(0.0 * (y > 0)))"  # a plain x / y that is stored is rounded correctly


def by_element(function):
    return lambda x, y: np.frompyfunc(function, 1, 1)(x).astype(float)


def erfinv(x):
    if abs(x) < 1e-4:
        return x * math.sqrt(math.pi) / 2 * (1 + math.pi / 12 * x * x)
    if abs(x) < 1:
        return NormalDist().inv_cdf((1 + x) / 2) / math.sqrt(2)
    return x * math.inf if abs(x) == 1 else math.nan


def lgamma(x):
    return math.inf if x <= 0 and x.is_integer() else math.lgamma(x)


def ordered(extreme, sign):
    """NumPy takes either of two zeros."""
    return lambda x, y: np.where((x == 0) & (y == 0), sign * (sign * x + sign * y), extreme(x, y))


# The expression: its meaning, the interval that is sampled densely, and the absolute allowance.
APPROXIMATE = {
    QUOTIENT: (np.divide, (-100, 100), 0),
    "sqrt(x)": (lambda x, y: np.sqrt(x), (0, 100), 0),
    "rsqrt(x)": (lambda x, y: 1 / np.sqrt(x), (0, 100), 0),
    "exp(x)": (lambda x, y: np.exp(x), (-105, 90), 0),
    "exp2(x)": (lambda x, y: np.exp2(x), (-150, 130), 0),
    "log(x)": (lambda x, y: np.log(x), (0, 4), 1e-6),
    "log2(x)": (lambda x, y: np.log2(x), (0, 4), 1e-6),
    "log1p(x)": (lambda x, y: np.log1p(x), (-1, 2), 1e-6),
    "sin(x)": (lambda x, y: np.sin(x), (-1e6, 1e6), 1e-6),
    "cos(x)": (lambda x, y: np.cos(x), (-1e6, 1e6), 1e-6),
    "tanh(x)": (lambda x, y: np.tanh(x), (-10, 10), 1e-6),
    "erf(x)": (by_element(math.erf), (-5, 5), 1e-6),
    "sigmoid(x)": (lambda x, y: 1 / (1 + np.exp(-x)), (-100, 20), 1e-6),
    "pow(x, y)": (np.power, (0, 30), 1e-6),
    "x ** 15": (lambda x, y: x**15, (-400, 400), 0),
    "expm1(x)": (lambda x, y: np.expm1(x), (-20, 90), 0),
    "sinh(x)": (lambda x, y: np.sinh(x), (-90, 90), 0),
    "cosh(x)": (lambda x, y: np.cosh(x), (-90, 90), 0),
    "tan(x)": (lambda x, y: np.tan(x), (-1e6, 1e6), 0),
    "asin(x)": (lambda x, y: np.arcsin(x), (-1, 1), 0),
    "acos(x)": (lambda x, y: np.arccos(x), (-1, 1), 0),
    "atan(x)": (lambda x, y: np.arctan(x), (-10, 10), 0),
    "atan2(x, y)": (np.arctan2, (-10, 10), 0),
    "erfinv(x)": (by_element(erfinv), (-1, 1), 0),
    "lgamma(abs(x))": (by_element(lambda x: lgamma(abs(x))), (0, 12), 0),
    "lgamma(x)": (by_element(lgamma), (-12, 0), 1e-5),
}
EXACT = {
    "x + y": np.add,
    "x - y": np.subtract,
    "x * y": np.multiply,
    "div_rn(x, y)": np.divide,
    "sqrt_rn(x)": lambda x, y: np.sqrt(x),
    "abs(x)": lambda x, y: np.abs(x),
    "floor(x)": lambda x, y: np.floor(x),
    "ceil(x)": lambda x, y: np.ceil(x),
    "round(x)": lambda x, y: np.rint(x),
    "trunc(x)": lambda x, y: np.trunc(x),
    "x % y": np.remainder,
    "copysign(x, fmax(y, neg_inf))": lambda x, y: np.copysign(x, np.fmax(y, -np.inf)),
    "isfinite(x)": lambda x, y: np.isfinite(x) * 1.0,
    "maximum(x, y)": ordered(np.maximum, 1),
    "minimum(x, y)": ordered(np.minimum, -1),
    "fmax(x, y)": ordered(np.fmax, 1),
    "fmin(x, y)": ordered(np.fmin, -1),
    "fma(x, y, -(x * y))": lambda x, y: x * y - wide(narrow(x * y, "f32")),
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def samples(device, interval):
    """Pairs of f32: special values, random bit patterns, the interval, and the neighbours of 1."""
    count = 2**17 if device.kind == "gpu" else 2**12
    rng = np.random.default_rng(0)
    columns = []
    for special in np.meshgrid(SPECIAL, SPECIAL):
        patterns = rng.integers(0, 2**32, count, np.uint32).view(np.float32)
        shrinking = rng.uniform(-1, 1, count) * 2 ** rng.uniform(-24, 3, count)
        parts = [special.ravel(), patterns, rng.uniform(*interval, count), shrinking, 1 + shrinking]
        columns.append(wide(narrow(np.concatenate(parts), "f32")))
    return columns


def run(device, expression, x, y):
    kernel = device.kernel(f"""
        kernel apply(xs: f32[n], ys: f32[n], result: out f32[n]) grid(cdiv(n, 1024)) {{
            let i = bid(0) * 1024;
            let x, y = load(xs[i +: 1024]), load(ys[i +: 1024]);
            store(result[i +: 1024], {expression});
        }}""")
    return kernel(narrow(x, "f32"), narrow(y, "f32"))


def within_domain(expression, x, y):
    """What the language makes promises about, with more of where each function is hardest."""
    if expression == QUOTIENT:
        extreme = np.isfinite(y) & (y != 0) & ((abs(y) < TINY) | (abs(y) > 1 / TINY))
        return x, np.where(extreme, np.clip(abs(y), TINY, 1 / TINY), y)
    if expression in ("sin(x)", "cos(x)", "tan(x)"):
        zeros = wide(narrow(np.arange(0, 636_000, 157) * np.pi / 2, "f32"))
        x = np.concatenate([x[~(np.isfinite(x) & (abs(x) > 1e6))], zeros])
        return x, x
    if expression == "pow(x, y)":  # results over the whole range, and odd and even powers
        spread = wide(narrow(np.linspace(-126, 127, x.size) / np.log2(abs(x)), "f32"))
        return np.concatenate([x, abs(x), -abs(x)]), np.concatenate([y, spread, np.rint(y)])
    return x, y


def measure(device, expression, x, y, expected, relative, absolute):
    actual = wide(run(device, expression, x, y))
    exact = (actual == wide(narrow(expected, "f32"))) | (np.isnan(actual) & np.isnan(expected))
    exact &= ~np.isfinite(actual) | (actual == 0)
    flushed = (abs(expected) < TINY * (1 + relative)) & (actual == 0)
    # At the very edge of the range, an error within the bound decides whether it overflows.
    at_edge = np.isinf(actual) & (abs(abs(expected) / HUGE - 1) < relative)
    error = abs(np.where(at_edge, np.sign(actual) * HUGE, actual) - expected)
    error = np.where(exact | flushed, 0, error)
    size = np.maximum(np.nan_to_num(abs(expected), nan=1), TINY)
    wrong = ~(error <= np.maximum(relative * size, absolute))
    wrong |= (expected == 0) & (x == 0) & (np.signbit(actual) != np.signbit(expected))
    assert not wrong.any(), f"x, y, result, expected: {np.c_[x, y, actual, expected][wrong][:5]}"
    large = size >= absolute / relative
    report = f"relative {np.max(error[large] / size[large]):.2g}"
    if absolute:
        report += f"; below {absolute / relative:g}, absolute {np.max(error[~large]):.2g}"
    print(f"\n{expression} on {device.kind}, {x.size} points: {report}")


@pytest.mark.parametrize("expression", APPROXIMATE)
def test_approximate(device, expression):
    meaning, interval, absolute = APPROXIMATE[expression]
    x, y = within_domain(expression, *samples(device, interval))
    measure(device, expression, x, y, meaning(x, y), 1e-5, absolute)


def test_fast_tanh(device):
    x, y = samples(device, (-10, 10))
    measure(device, "tanh(x, fast = true)", x, y, np.tanh(x), 2**-11, 0)


@pytest.mark.parametrize("expression", EXACT)
def test_exact(device, expression):
    """A double has over twice an f32's bits, so rounding through it changes nothing."""
    x, y = samples(device, (-100, 100))
    assert_same_bits(run(device, expression, x, y), narrow(EXACT[expression](x, y), "f32"))
