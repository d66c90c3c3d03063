"""i4, u4, e2m1 and e8m0: every code and every tie, held to ml_dtypes."""

import numpy as np
import pytest
from harness import DTYPES, FLOATS, assert_same_bits, narrow, wide
from harness.numerics import PACKED, QUANTIZED
from test_conversions import converted, patterns, truncated


def codes(type):
    return np.arange(16 if type in PACKED else 256, dtype=np.uint8).view(DTYPES[type])


def as_type(x, type):
    if type == "e8m0":  # where some releases of ml_dtypes round up, though 2^-127 is nearer
        x = np.where((wide(x) > 0) & (wide(x) < 1.5 * 2.0**-127), 2.0**-127, wide(x))
    if type in FLOATS or type in ("e2m1", "e8m0", "f64"):
        return narrow(wide(x), type)
    if type in PACKED:
        least = -8 * (type == "i4")
        return np.clip(truncated(x, "i8"), least, least + 15).astype(DTYPES[type])
    return truncated(x, type)


@pytest.mark.parametrize("source", ["e2m1", "e8m0"])
def test_every_code_of_a_float(device, source):
    x = codes(source)
    for target, result in converted(device, x, source, [*FLOATS, *QUANTIZED, "i32"]).items():
        assert_same_bits(result, as_type(x, target))


@pytest.mark.parametrize("source", ["i4", "u4"])
def test_every_code_of_an_integer(device, source):
    x = codes(source)
    for target, result in converted(device, x, source, list(DTYPES)).items():
        assert_same_bits(result, narrow(x.astype(np.int8), target))


@pytest.mark.parametrize("target", QUANTIZED)
def test_every_tie(device, target):
    values = np.unique(wide(codes(target)))
    values = values[np.isfinite(values)]
    values = np.concatenate([[values[0] - abs(values[0]) / 2], values, [2 * values[-1]]])
    with np.errstate(over="ignore"):
        hard = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    extremes = np.array([0, np.inf, np.nan, 3.4028235e38, 1e-45], np.float32)
    neighbours = [np.nextafter(hard, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate([hard, *neighbours, extremes])
    x = np.concatenate([x, -x])
    assert_same_bits(converted(device, x, "f32", [target])[target], as_type(x, target))


@pytest.mark.parametrize("source", ["bf16", "e4m3"])
def test_every_code_of_a_wider_float(device, source):
    x = patterns(source)
    for target, result in converted(device, x, source, ["e2m1", "e8m0"]).items():
        assert_same_bits(result, as_type(x, target))


def test_an_integer_rounds_once_to_a_power_of_two(device):
    ties = [3 << power for power in range(62)]
    x = np.array([tie + nudge for tie in ties for nudge in (-1, 0)], np.int64)
    powers = np.array([128 + power + up for power in range(62) for up in (0, 1)], np.uint8)
    assert_same_bits(converted(device, x, "i64", ["e8m0"])["e8m0"], powers.view(DTYPES["e8m0"]))
