"""Softmax on each lowering of a row: packed, in registers, staged and over a cluster."""

import numpy as np
import pytest
import reference
from harness import KERNELS, TileError, assert_close, blank, narrow, normal, place, wide

SOFTMAX = KERNELS / "softmax.tile"


def peaked(rows, width, type):
    """Most of a wide e4m3 row would round to 0, so a few elements, the ends too, stand out."""
    x, random = wide(normal((rows, width), type, seed=width)), np.random.default_rng(width)
    for row in x:
        row[[0, -1, *random.integers(width, size=14)]] = random.integers(12, 15, size=16)
    return narrow(x, type)


def check(kernel, x, output=None):
    expected = reference.softmax(wide(x))
    assert_close(kernel(x, output), *expected)


@pytest.mark.parametrize("type", ["bf16", "e4m3"])
@pytest.mark.parametrize("width", [1, 128, 1000, 4096, 4099, 5120, 16384, 32768, 50257, 262144])
def test_widths(device, type, width):
    rows = 35 if width <= 128 else 3 if width < 60000 else 1
    x = peaked(rows, width, type) if type == "e4m3" else normal((rows, width), type, scale=2)
    check(device.kernel(SOFTMAX), x)


@pytest.mark.parametrize(
    "type, width",
    [("f16", 700), ("f16", 20001), ("f32", 190), ("f32", 3000), ("f32", 70001), ("e4m3", 128256)],
)
def test_other_types_and_widths(device, type, width):
    check(device.kernel(SOFTMAX), peaked(2, width, type))


@pytest.mark.parametrize("seed", range(24))
def test_random_widths(device, seed):
    width = int(100 * 2621.44 ** np.random.default_rng(seed).random())
    check(device.kernel(SOFTMAX), peaked(2, width, ["bf16", "e4m3"][seed % 2]))


@pytest.mark.parametrize("width", [2, 100, 1000, 17000])
def test_padding_is_lower_than_the_lowest_e4m3(device, width):
    """With a padding of -448, these rows would share their weight with the padding."""
    x = narrow(np.full((2, width), -448), "e4m3")
    if width > 1000:
        x[:, 0] = -416
    check(device.kernel(SOFTMAX), x)


@pytest.mark.parametrize("width", [100, 4099, 17000])
def test_extreme_rows(device, width):
    x = wide(normal((6, width), "bf16"))
    x[0] = -np.inf
    x[1, :-1] = -np.inf
    x[2, width // 2] = np.nan
    x[3, 0] = np.inf
    x[4] = -1e30
    x[5] *= 1e10
    check(device.kernel(SOFTMAX), narrow(x, "bf16"))


@pytest.mark.parametrize(
    "width, source, target",
    [
        (1000, "strided", "dense"),
        (1000, "column_major", "column_major"),
        (1000, "dense", "reversed"),
        (1024, "offset", "offset"),
        (1024, "offset", "dense"),
        (1024, "padded", "offset"),
        (17001, "dense", "offset"),
        (17001, "padded", "padded"),
        (40000, "strided", "offset"),
    ],
)
def test_layouts(device, width, source, target):
    for type in ["bf16", "e4m3"]:
        x = peaked(5 if width < 2000 else 2, width, type)
        check(device.kernel(SOFTMAX), place(x, source), place(x, target))


@pytest.mark.parametrize("width", [37, 4099])
def test_every_misalignment(device, width):
    kernel, x = device.kernel(SOFTMAX), peaked(1, width, "e4m3")
    for offset in range(16):
        check(kernel, place(x, "offset", offset), place(blank(x.shape, "e4m3"), "offset", offset))


@pytest.mark.parametrize("width", [100, 4096, 50257])
def test_in_place(device, width):
    x = normal((2, width), "bf16")
    check(device.kernel(SOFTMAX), x, x)


@pytest.mark.parametrize("shape", [(0, 100), (3, 0)])
def test_empty(device, shape):
    assert device.kernel(SOFTMAX)(normal(shape, "bf16")).shape == shape


def test_a_row_wider_than_the_given_tile_is_refused_with_both_numbers(device):
    with pytest.raises(TileError, match=r"(?s)(?=.*1025)(?=.*1024)"):
        device.kernel(SOFTMAX, TS=1024)(blank((1, 1025), "e4m3"))


@pytest.mark.parametrize("rows, width", [(2251, 8), (2251, 100), (600, 1001)])
def test_many_short_rows(device, rows, width):
    check(device.kernel(SOFTMAX), normal((rows, width), "bf16", scale=2))


def test_rows_can_be_given(device):
    check(device.kernel(SOFTMAX, TS=256, ROWS=3), normal((100, 201), "bf16", scale=2))


@pytest.mark.parametrize(
    "type, rows, width", [("bf16", 300, 200), ("e4m3", 131, 1000), ("f16", 2, 16385)]
)
def test_persistent(device, type, rows, width):
    x = normal((rows, width), type, scale=2)
    x[-1] = -448
    check(device.kernel(KERNELS / "softmax_persistent.tile"), x)


@pytest.mark.parametrize(
    "file, type, width",
    [
        ("softmax_looped", "f32", 5),
        ("softmax_looped", "bf16", 40001),
        ("softmax_looped", "e4m3", 270000),
        ("softmax", "bf16", 262145),
        ("softmax", "f32", 131073),
    ],
)
def test_looped(device, file, type, width):
    x = peaked(1, width, type)
    if type == "bf16":
        x[0, :20000] = -np.inf
    y, error = reference.softmax(wide(x))
    rescaling = y * (width // 16384 + 1) * reference.APPROXIMATE
    assert_close(device.kernel(KERNELS / f"{file}.tile")(x), y, error + rescaling)


@pytest.mark.parametrize(
    "type, width", [("f32", 100), ("f16", 5000), ("bf16", 50257), ("f32", 131073)]
)
def test_log_softmax(device, type, width):
    x = normal((2, width), type, scale=30)
    assert_close(device.kernel(KERNELS / "log_softmax.tile")(x), *reference.log_softmax(wide(x)))
