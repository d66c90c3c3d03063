"""Arrays with two elements in each byte, and `bitcast` between widths."""

import numpy as np
import pytest
from harness import DTYPES, LAYOUTS, assert_same_bits, blank, narrow, place, wide
from harness.arrays import unpack

COPY = """
kernel copy[T](x: T[m, n], y: inout T[m, n], first: i32, step: i32)
    grid(cdiv(n, step), cdiv(m, 4))
{
    let i, j = bid(1) * 4, first + bid(0) * step;
    store(y[i +: 4, j +: 64], load(x[i +: 4, j +: 64]), mask = arange(64) < step);
}"""


def codes(shape, type, seed=0):
    return np.random.default_rng(seed).integers(0, 16, shape, np.uint8).view(DTYPES[type])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(device, layout):
    copy = device.kernel(COPY, T="u4")
    for shape in (6, 128), (5, 37):
        x, y = codes(shape, "u4"), place(blank(shape, "u4"), layout)
        assert_same_bits(copy(place(x, layout), y, 0, 64), x)


@pytest.mark.parametrize("first, step", [(0, 1), (1, 64), (3, 7), (2, 16)])
def test_blocks_that_share_a_byte_lose_nothing(device, first, step):
    x, y = codes((4, 96), "i4"), codes((4, 96), "i4", 1)
    expected = np.concatenate([y[:, :first], x[:, first:]], axis=1)
    assert_same_bits(device.kernel(COPY, T="i4")(x, y, first, step), expected)


@pytest.mark.parametrize("n", [0, 5, 6, 32])
@pytest.mark.parametrize("pad", ["zero", "neg_zero", "neg_inf", "pos_inf", "1.5"])
def test_padding_of_e2m1(device, pad, n):
    kernel = device.kernel(f"""
        kernel padded(x: e2m1[n], true_values: out f32[64], stored: out e2m1[64]) grid(1) {{
            let v = load(x[:64], pad = {pad});
            store(true_values, v);
            store(stored, v);
        }}""")
    x = codes(n, "e2m1")
    value = {"zero": 0, "neg_zero": -0.0, "neg_inf": -np.inf, "pos_inf": np.inf, "1.5": 1.5}[pad]
    expected = np.concatenate([wide(x), np.full(64 - n, value)])
    true_values, stored = kernel(x)
    assert_same_bits(true_values, narrow(expected, "f32"))
    assert_same_bits(stored, narrow(expected, "e2m1"))


def test_e8m0_is_padded_with_a_true_zero(check):
    x = narrow([2.0**-127, 1, 2.0**127], "e8m0")
    check(
        {
            "load(X[:4]) * 1": narrow([*wide(x), 0], "f32"),
            "load(X[:4])": narrow([*wide(x), 2.0**-127], "e8m0"),
            "load(X[:4], pad = 2) * 1": narrow([*wide(x), 2], "f32"),
        },
        x=x,
    )


def test_four_bit_integers(check):
    x, u = narrow([-8, -1, 0, 7], "i4"), narrow([15, 8, 1, 0], "u4")
    check(
        {
            "x + u": np.array([7, 7, 1, 7], np.int32),
            "load(X[-1 +: 6], pad = min_value(i4))": narrow([-8, -8, -1, 0, 7, -8], "i4"),
            "popcount(x) + 8 * clz(u)": np.array([1, 4, 24, 35], np.int32),
            "sort(u)": narrow([0, 1, 8, 15], "u4"),
            "bitcast(x, e2m1)": narrow([-0.0, -6, 0, 6], "e2m1"),
            "full([2], bitcast(15, i4))": narrow([-1, -1], "i4"),
        },
        x=x,
        u=u,
    )


def test_bitcast_between_widths(check):
    x = np.random.default_rng(0).integers(0, 2**32, (4, 6), np.uint32)
    halves = unpack(x.view(np.uint8))
    down = unpack(x.T.copy().view(np.uint8)).T
    check(
        {
            "bitcast(x, u4)": halves.view(DTYPES["u4"]),
            "bitcast(x, i4, axis = 0)": down.copy().view(DTYPES["i4"]),
            "bitcast(x, i8)": x.view(np.int8),
            "bitcast(x, u64)": x.view(np.uint64),
            "bitcast(h, u16)": x.view(np.uint16),
            "bitcast(h, i64)": x.view(np.int64),
            "bitcast(x[0, 0], u8)": x.view(np.uint8)[0, :4],
            "bitcast(bitcast(x, u64) | 0, u4)": halves.view(DTYPES["u4"]),
            "bitcast(h[0, :8], u32)": x[0, :1],
        },
        x=x,
        h=halves.view(DTYPES["u4"]),
    )
