"""Loads that are each other shifted by a few rows share them, and still keep their own bounds."""

import numpy as np
import pytest
from harness import narrow, small, wide

FILTER = """
kernel filter[ROWS](x: bf16[m, n], y: out f32[m, n]) grid(cdiv(m, ROWS), cdiv(n, 128)) {{
    let i, j = bid(0) * ROWS, bid(1) * 128;
    store(y[i +: ROWS, j +: 128], {});
}}"""


def tap(down=0, across=0, view="x", options=""):
    return f"load({view}[i + {down} +: ROWS, j + {across} +: 128]{options})"


def shifted(x, down=0, across=0, pad=0):
    padded = np.pad(wide(x), 16, constant_values=pad)
    return padded[16 + down :][: x.shape[0], 16 + across :][:, : x.shape[1]]


@pytest.mark.parametrize("rows", [32, 21, 3])
@pytest.mark.parametrize(
    "shifts",
    [
        [(-3, 0), (-2, 0), (-1, 0), (0, 0)],
        [(0, 0), (2, 0), (-5, 0), (1, 0), (12, 0)],
        [(down, across) for down in (1, 0, -1) for across in (-1, 0, 8)],
    ],
    ids=["rising", "in any order", "both axes"],
)
def test_taps(device, shifts, rows):
    x = small((70, 136), "bf16")
    terms = [f"{weight} * {tap(*shift)}" for weight, shift in enumerate(shifts, 1)]
    y = device.kernel(FILTER.format(" + ".join(terms)), ROWS=rows)(x)
    expected = sum(weight * shifted(x, *shift) for weight, shift in enumerate(shifts, 1))
    np.testing.assert_array_equal(y, expected)


def test_loads_that_differ_in_more_share_nothing(device):
    x = narrow(wide(small((70, 128), "bf16")) + 4, "bf16")
    masked = tap(1, options=", mask = arange(ROWS)[:, none] % 2 == 0")
    terms = [tap(), tap(-1, options=", pad = 9"), tap(2, view="x[:50]"), masked]
    y = device.kernel(FILTER.format(" + ".join(terms)), ROWS=32)(x)
    row = np.arange(70)[:, None]
    expected = wide(x) + shifted(x, -1, pad=9) + shifted(x, 2) * (row < 48)
    np.testing.assert_array_equal(y, expected + shifted(x, 1) * (row % 2 == 0))


def test_a_store_between_two_loads_is_seen(device):
    kernel = device.kernel("""
        kernel k(x: inout bf16[33, 128], y: out f32[32, 128]) grid(1) {
            let before = load(x[:32]);
            store(x[:32], before + 1);
            store(y, before + load(x[1:33]));
        }""")
    x = small((33, 128), "bf16")
    expected = wide(x[:32]) + wide(x[1:]) + (np.arange(32) < 31)[:, None]
    np.testing.assert_array_equal(kernel(x)[1], expected)
