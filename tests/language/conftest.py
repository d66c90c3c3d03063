"""Most of the language is tested as a table of expressions and the values that they must have."""

import numpy as np
import pytest
from harness import assert_close, assert_same_bits
from harness.numerics import NAMES


def typed(value, real):
    """Python's numbers stand for the types that literals have alone."""
    array = np.asarray(value)
    return array.astype(real) if array.dtype == np.float64 else array


def declare(name, array, mode=""):
    return f"{name}: {mode} {NAMES[array.dtype]}{list(array.shape)}"


@pytest.fixture
def check(device):
    """check({"x + 1": expected}, before="statements", top="definitions", x=array)

    An input `x` is the tile loaded from the array `X`. Each expression must have the type, the
    shape and the bits of what is expected, or lie within `error` of it. NumPy's float64 stands for
    `real`.
    """

    def check(cases, before="", top="", error=None, real=np.float32, **inputs):
        __tracebackhide__ = True
        inputs = {name: typed(value, real) for name, value in inputs.items()}
        expected = [typed(value, real) for value in cases.values()]
        params = [declare(name.upper(), array) for name, array in inputs.items()]
        params += [declare(f"OUT{i}", array, "out") for i, array in enumerate(expected)]
        lines = [f"let {name} = load({name.upper()});" for name in inputs] + [before]
        for i, text in enumerate(cases):
            lines.append(
                f"let result = {text}; static_assert(typeof(result) == typeof(OUT{i}) and "
                f"shape(result) == shape(OUT{i})); store(OUT{i}, result);"
            )
        body = "\n".join(lines)
        kernel = device.kernel(f"{top}\nkernel test({', '.join(params)}) grid(1) {{\n{body}\n}}")
        results = kernel(*inputs.values())
        results = results if len(cases) > 1 else [results]
        for text, actual, wanted in zip(cases, results, expected, strict=True):
            try:
                if error is None or actual.dtype != np.float32:
                    assert_same_bits(actual.reshape(-1), wanted.reshape(-1))
                else:
                    assert_close(actual, wanted, error)
            except AssertionError as failure:
                raise AssertionError(f"{text}: {failure}") from None

    return check
