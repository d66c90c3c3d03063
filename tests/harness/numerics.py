"""Rounding and comparison, written from the formats' definitions and not from the compiler."""

import ml_dtypes
import numpy as np

# In the order of TileType.
TYPES = {
    "bool": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
    "i16": np.dtype(np.int16),
    "u16": np.dtype(np.uint16),
    "i32": np.dtype(np.int32),
    "u32": np.dtype(np.uint32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
# The types of quantised weights and their scales. NumPy gives a 4-bit element a byte.
QUANTIZED = {
    "i4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
DTYPES = TYPES | QUANTIZED | {"f64": np.dtype(np.float64)}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
PACKED = ["i4", "u4", "e2m1"]
FLOATS = ["f32", "f16", "bf16", "e4m3", "e5m2"]


def wide(x):
    with np.errstate(invalid="ignore"):
        return np.asarray(x).astype(np.float64)


def narrow(x, type):
    """`x as type`: to nearest even in one step, saturating for the 8-bit floats."""
    dtype = DTYPES[type]
    if type == "e2m1":  # which has no NaN, and makes it 6
        return np.where(np.isnan(wide(x)), 6, wide(x)).astype(dtype)
    if type not in FLOATS:
        return np.asarray(x).astype(dtype)
    x, info = wide(x), ml_dtypes.finfo(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        last_place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
        x = np.ldexp(np.rint(np.ldexp(x, -last_place)), last_place)
        if dtype.itemsize == 1:
            x = np.clip(x, -float(info.max), float(info.max))
        return np.asarray(x).astype(dtype)


def report(wrong, actual, expected, error=0):
    if wrong.any():
        at = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements are wrong; the first is at {at}: "
            f"{actual[at]}, not {expected[at]} +- {np.broadcast_to(error, wrong.shape)[at]:.3g}"
        )


def assert_close(actual, expected, error=0):
    """`actual` is what some value within `error` of `expected` rounds to, or both are NaN.

    So the output's own rounding needs no allowance, and `error` bounds the arithmetic before it.
    """
    __tracebackhide__ = True
    type, got = NAMES[actual.dtype], wide(actual)
    expected = np.broadcast_to(wide(expected), actual.shape)
    error = np.where(np.isfinite(expected), error, 0)
    low, high = wide(narrow(expected - error, type)), wide(narrow(expected + error, type))
    right = ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(expected))
    report(~right, got, expected, error)


def assert_same_bits(actual, expected):
    """The sign of zero counts. Any NaN stands for any other."""
    __tracebackhide__ = True
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.dtype.itemsize}"
    if NAMES[actual.dtype] in PACKED:
        actual, expected = ((x.view(bits) & 15).view(x.dtype) for x in (actual, expected))
    both_nan = np.isnan(wide(actual)) & np.isnan(wide(expected))
    report((actual.view(bits) != expected.view(bits)) & ~both_nan, actual, expected)
