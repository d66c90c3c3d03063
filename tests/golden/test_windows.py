"""The kernels that slide a window: convolutions and pooling."""

import numpy as np
import pytest
import reference
from harness import KERNELS, TileError, assert_close, narrow, normal, place, wide


@pytest.mark.parametrize(
    "type, images, filters, stride, padding",
    [
        ("bf16", (2, 7, 6, 32), (24, 3, 3), 1, 1),
        ("bf16", (1, 12, 9, 3), (8, 5, 2), 2, 3),
        ("f16", (3, 4, 4, 80), (17, 1, 1), 3, 0),
    ],
)
def test_conv2d(device, type, images, filters, stride, padding):
    x, weight = normal(images, type), normal((*filters, images[3]), type, seed=1)
    kernel = device.kernel(KERNELS / "conv2d.tile", T=type)
    y = kernel(x, weight, stride=stride, padding=padding)
    assert_close(y, *reference.conv2d(wide(x), wide(weight), stride, padding))


def test_a_stride_of_zero_is_refused(device):
    kernel = device.kernel(KERNELS / "conv2d.tile", T="bf16")
    with pytest.raises(TileError, match="stride > 0"):
        kernel(normal((1, 4, 4, 8), "bf16"), normal((8, 1, 1, 8), "bf16"), stride=0)


@pytest.mark.parametrize(
    "type, images, size, stride, padding, layout",
    [("bf16", (2, 9, 12, 64), 3, 2, 1, "dense"), ("f32", (3, 5, 4, 7), 2, 2, 0, "column_major")],
)
def test_max_pool(device, type, images, size, stride, padding, layout):
    x = place(
        narrow(wide(normal(images, type)) - 3, type), layout
    )  # so that a border of 0 would win
    x[0, 1, 1, 1] = np.nan
    kernel = device.kernel(KERNELS / "max_pool.tile", T=type, SIZE=size)
    y = kernel(x, stride=stride, padding=padding)
    assert_close(y, reference.windows(wide(x), (size, size), stride, padding, -np.inf).max((3, 4)))


@pytest.mark.parametrize(
    "type, shape, width, layout",
    [
        ("bf16", (2, 70, 136), 4, "dense"),
        ("f16", (1, 200, 5), 3, "column_major"),
        ("f32", (2, 2, 9), 4, "dense"),
    ],
)
def test_causal_conv1d(device, type, shape, width, layout):
    x = place(normal(shape, type), layout)
    weight, bias = normal((shape[2], width), type, seed=1), normal(shape[2], type, seed=2)
    y = device.kernel(KERNELS / "causal_conv1d.tile", T=type, WIDTH=width)(x, weight, bias)
    assert_close(y, *reference.causal_conv1d(wide(x), wide(weight), wide(bias)))
