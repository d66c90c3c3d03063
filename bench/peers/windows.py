"""Convolutions and pooling in Triton, on contiguous channels-last arrays."""

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def corners(pixel, SHAPE: tl.constexpr):
    """For each output pixel, the input row and column where its window starts, and their offset."""
    h, w, c, new_h, new_w = SHAPE[1], SHAPE[2], SHAPE[3], SHAPE[4], SHAPE[5]
    stride, padding = SHAPE[6], SHAPE[7]
    top, left = pixel // new_w % new_h * stride - padding, pixel % new_w * stride - padding
    return top, left, ((pixel // (new_h * new_w) * h + top) * w + left) * c


@triton.jit
def is_inside(row, column, SHAPE: tl.constexpr):
    return (row >= 0) & (row < SHAPE[1]) & (column >= 0) & (column < SHAPE[2])


def geometry(x: Tensor, y: Tensor, stride: int, padding: int) -> tuple[int, ...]:
    return *x.shape, *y.shape[1:3], stride, padding


@triton.jit
def conv2d_kernel(x, weight, y, SHAPE: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr):
    BM: tl.constexpr = TILE[0]
    BN: tl.constexpr = TILE[1]
    BK: tl.constexpr = TILE[2]
    w, c = SHAPE[2], SHAPE[3]
    i, j = tl.program_id(1) * BM, tl.program_id(0) * BN
    pixel = (i + tl.arange(0, BM)) % (SHAPE[0] * SHAPE[4] * SHAPE[5])
    top, left, corner = corners(pixel, SHAPE)
    source = x + corner[:, None] + tl.arange(0, BK)
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(SIZE * SIZE * c // BK):
        tap, p = step // (c // BK), step % (c // BK) * BK
        down, across = tap // SIZE, tap % SIZE
        inside = is_inside(top + down, left + across, SHAPE)[:, None]
        patch = tl.load(source + ((down * w + across) * c + p), mask=inside, other=0.0)
        acc = tl.dot(patch, weight.load([j, step * BK]).T, acc)
    y.store([i, j], acc.to(tl.bfloat16))


def conv2d(
    x: Tensor, weight: Tensor, y: Tensor, *, stride: int, padding: int, tile: tuple, **launch: int
) -> None:
    """The filter is square, and the tile's depth divides the channels."""
    (bm, bn, bk), rows = tile, y.flatten(0, 2)
    filters = TensorDescriptor.from_tensor(weight.flatten(1), [bn, bk])
    results = TensorDescriptor.from_tensor(rows, [bm, bn])
    blocks = triton.cdiv(len(weight), bn), triton.cdiv(len(rows), bm)
    shape = geometry(x, y, stride, padding)
    conv2d_kernel[blocks](x, filters, results, shape, weight.shape[1], tile, **launch)


@triton.jit
def max_pool_kernel(
    x, y, SHAPE: tl.constexpr, SIZE: tl.constexpr, BM: tl.constexpr, C: tl.constexpr
):
    pixel, channel = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.arange(0, C)
    top, left, corner = corners(pixel, SHAPE)
    peak = tl.full((BM, C), float("-inf"), tl.float32)
    for down in tl.static_range(SIZE):
        for across in tl.static_range(SIZE):
            source = x + corner + (down * SHAPE[2] + across) * C + channel
            inside = is_inside(top + down, left + across, SHAPE)
            peak = tl.maximum(peak, tl.load(source, mask=inside, other=float("-inf")))
    tl.store(y + pixel * C + channel, peak)


def max_pool(
    x: Tensor, y: Tensor, *, size: int, stride: int, padding: int, bm: int, **launch: int
) -> None:
    """The channels are a power of two, and `bm` divides the pixels."""
    c, shape = x.shape[3], geometry(x, y, stride, padding)
    max_pool_kernel[(y.numel() // c // bm,)](x, y, shape, size, bm, c, **launch)


@triton.jit
def causal_conv1d_kernel(
    x, weight, bias, y, TOKENS: tl.constexpr, C: tl.constexpr, BT: tl.constexpr, BC: tl.constexpr
):
    """Four taps. A block walks along its tokens, and keeps the last three in registers."""
    channel, first = tl.program_id(0) * BC + tl.arange(0, BC), tl.program_id(1) * BT
    w0 = tl.load(weight + channel * 4).to(tl.float32)
    w1 = tl.load(weight + channel * 4 + 1).to(tl.float32)
    w2 = tl.load(weight + channel * 4 + 2).to(tl.float32)
    w3 = tl.load(weight + channel * 4 + 3).to(tl.float32)
    offset = tl.load(bias + channel).to(tl.float32)
    at, has_past = first * C + channel, first % TOKENS > 0
    x0 = tl.load(x + at - 3 * C, mask=has_past, other=0.0).to(tl.float32)
    x1 = tl.load(x + at - 2 * C, mask=has_past, other=0.0).to(tl.float32)
    x2 = tl.load(x + at - C, mask=has_past, other=0.0).to(tl.float32)
    for token in tl.range(BT, num_stages=4):
        x3 = tl.load(x + at + token * C).to(tl.float32)
        acc = offset + w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
        tl.store(y + at + token * C, acc * tl.sigmoid(acc))
        x0, x1, x2 = x1, x2, x3


def causal_conv1d(*arrays: Tensor, bt: int, bc: int, **launch: int) -> None:
    b, tokens, c = arrays[0].shape
    causal_conv1d_kernel[c // bc, b * tokens // bt](*arrays, tokens, c, bt, bc, **launch)
