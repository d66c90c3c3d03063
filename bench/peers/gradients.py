"""Backward kernels in Triton, written by hand. Each takes what its forward would have kept."""

import torch
import triton
import triton.language as tl

from bench.peers.softmax import exp_below


@triton.jit
def norm_kernel(
    x,
    weight,
    dy,
    mean,
    rstd,
    dx,
    partial,
    M: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """RMSNorm if there is no mean. Each program strides over the rows, and keeps its own sums."""
    column = tl.arange(0, BLOCK)[None, :]
    w = tl.load(weight + column, mask=column < N, other=0.0).to(tl.float32)
    for_weight, for_bias = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for first in tl.range(tl.program_id(0) * ROWS, M, tl.num_programs(0) * ROWS, num_stages=3):
        row = first + tl.arange(0, ROWS)[:, None]
        offsets, live = row * N + column, (row < M) & (column < N)
        values = tl.load(x + offsets, mask=live, other=0.0).to(tl.float32)
        g = tl.load(dy + offsets, mask=live, other=0.0).to(tl.float32)
        scale = tl.load(rstd + row, mask=row < M, other=0.0)
        if mean is not None:
            values -= tl.load(mean + row, mask=row < M, other=0.0)
            for_bias += g
        normal = values * scale
        for_weight += g * normal
        g *= w
        result = g - normal * (tl.sum(g * normal, 1)[:, None] / N)
        if mean is not None:
            result -= tl.sum(g, 1)[:, None] / N
        tl.store(dx + offsets, result * scale, mask=live)
    own = partial + tl.program_id(0) * N + column
    tl.store(own, tl.sum(for_weight, 0)[None, :], mask=column < N)
    if mean is not None:
        tl.store(own + tl.num_programs(0) * N, tl.sum(for_bias, 0)[None, :], mask=column < N)


@triton.jit
def merge_kernel(partial, dweight, dbias, N: tl.constexpr, COUNT: tl.constexpr):
    column = tl.program_id(0) * 32 + tl.arange(0, 32)
    total = tl.zeros((128, 32), tl.float32)
    for first in tl.static_range(0, COUNT, 128):
        part = first + tl.arange(0, 128)[:, None]
        offsets = (tl.program_id(1) * COUNT + part) * N + column
        total += tl.load(partial + offsets, mask=part < COUNT, other=0.0)
    tl.store((dbias if tl.program_id(1) else dweight) + column, tl.sum(total, 0))


def norm(x, weight, dy, mean, rstd, dx, dweight, dbias, *, each: int, warps: int) -> None:
    """`each` programs run on an SM."""
    (m, n), sums = x.shape, 1 if mean is None else 2
    count = each * torch.cuda.get_device_properties().multi_processor_count if x.is_cuda else 2
    partial = torch.empty(sums, count, n, dtype=torch.float32, device=x.device)
    block = triton.next_power_of_2(n)
    arrays = x, weight, dy, mean, rstd, dx, partial
    norm_kernel[(count,)](*arrays, m, n, max(2048 // block, 1), block, num_warps=warps)
    merge_kernel[n // 32, sums](partial, dweight, dbias, n, count)


def rms_norm(x, weight, dy, rstd, dx, dweight, **config: int) -> None:
    norm(x, weight, dy, None, rstd, dx, dweight, dweight, **config)


def layer_norm(x, weight, bias, dy, *others: torch.Tensor, **config: int) -> None:
    norm(x, weight, dy, *others, **config)


@triton.jit
def swiglu_kernel(gate, up, dy, dgate, dup, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, g = tl.load(gate + offsets).to(tl.float32), tl.load(dy + offsets).to(tl.float32)
    sigmoid = tl.sigmoid(a)
    tl.store(dgate + offsets, g * tl.load(up + offsets) * sigmoid * (1 + a - a * sigmoid))
    tl.store(dup + offsets, g * a * sigmoid)


def swiglu(*arrays: torch.Tensor, block: int, warps: int) -> None:
    swiglu_kernel[(arrays[0].numel() // block,)](*arrays, block, num_warps=warps)


@triton.jit
def softmax_kernel(y, dy, dx, N: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * N + column
    p = tl.load(y + offsets, mask=column < N, other=0.0).to(tl.float32)
    g = tl.load(dy + offsets, mask=column < N, other=0.0).to(tl.float32)
    tl.store(dx + offsets, p * (g - tl.sum(p * g)), mask=column < N)


def softmax(x, dy, y, dx, *, warps: int) -> None:
    rows, width = y.shape
    softmax_kernel[(rows,)](y, dy, dx, width, triton.next_power_of_2(width), num_warps=warps)


@triton.jit
def rope_kernel(positions, frequencies, dy, dx, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, column = tl.program_id(0), tl.arange(0, HALF)
    angle = tl.load(positions + token) * tl.load(frequencies + column)
    c, s = tl.cos(angle), tl.sin(angle)
    offsets = (token * HEADS + tl.arange(0, HEADS)[:, None]) * 2 * HALF + column
    a, b = tl.load(dy + offsets), tl.load(dy + offsets + HALF)
    tl.store(dx + offsets, a * c + b * s)
    tl.store(dx + offsets + HALF, b * c - a * s)


def rope(positions, frequencies, dy, dx, *, warps: int) -> None:
    tokens, heads, width = dy.shape
    rope_kernel[(tokens,)](positions, frequencies, dy, dx, heads, width // 2, num_warps=warps)


@triton.jit
def cross_entropy_kernel(
    logits, labels, dloss, shifts, dlogits, SIZE: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr
):
    """The array is taken as flat, to keep vectors aligned. A block meets two rows at most."""
    first = tl.program_id(0) * BLOCK
    offsets, row = first + tl.arange(0, BLOCK), first // N
    later = tl.minimum(row + 1, SIZE // N - 1)
    is_later = offsets >= (row + 1) * N
    shift = tl.where(is_later, tl.load(shifts + later), tl.load(shifts + row))
    g = tl.where(is_later, tl.load(dloss + later), tl.load(dloss + row))
    labelled = row * N + tl.load(labels + row), later * N + tl.load(labels + later)
    hit = (offsets == labelled[0].to(tl.int32)) | (offsets == labelled[1].to(tl.int32))
    live = offsets < SIZE
    p = exp_below(tl.load(logits + offsets, mask=live).to(tl.float32), shift)
    tl.store(dlogits + offsets, tl.where(hit, p - 1, p) * g, mask=live)


def cross_entropy(*arrays: torch.Tensor, block: int, warps: int) -> None:
    size, width = arrays[0].numel(), arrays[0].shape[1]
    cross_entropy_kernel[(triton.cdiv(size, block),)](*arrays, size, width, block, num_warps=warps)
