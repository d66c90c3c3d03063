"""The other memory-bound kernels in Triton, with the arrays of their namesakes in kernels/."""

import torch
import triton
import triton.language as tl

from bench.peers.softmax import exp_below, load_padded, peel, running_sum


@triton.jit
def load_row(x, N: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    return tl.load(x + column, mask=column < N, other=0.0).to(tl.float32)


@triton.jit
def store_row(y, values, N: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), values, mask=tl.arange(0, BLOCK) < N)


@triton.jit
def block_of_rows(M: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """This block's rows as a column, their elements' offsets, and which of those exist."""
    row, column = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, BLOCK)
    live = (column < N)[None, :]
    if M % ROWS != 0:
        live = live & (row < M)
    return row, row * N + column, live


@triton.jit
def rms_norm_kernel(
    x, weight, y, M: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    _, offsets, live = block_of_rows(M, N, ROWS, BLOCK)
    values = tl.load(x + offsets, mask=live, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1)[:, None] / N + 1e-6)
    tl.store(y + offsets, values * scale * load_row(weight, N, BLOCK), mask=live)


@triton.jit
def layer_norm_kernel(
    x,
    weight,
    bias,
    y,
    mean,
    rstd,
    M: tl.constexpr,
    N: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row, offsets, live = block_of_rows(M, N, ROWS, BLOCK)
    values = tl.load(x + offsets, mask=live, other=0.0).to(tl.float32)
    average = tl.sum(values, 1)[:, None] / N
    centred = tl.where(live, values - average, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1)[:, None] / N + 1e-5)
    result = centred * scale * load_row(weight, N, BLOCK) + load_row(bias, N, BLOCK)
    tl.store(y + offsets, result, mask=live)
    tl.store(mean + row, average, mask=row < M)
    tl.store(rstd + row, scale, mask=row < M)


@triton.jit
def quantize_rows_kernel(x, q, scales, N: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    values = load_row(x + row * N, N, BLOCK)
    scale = tl.maximum(tl.max(tl.abs(values)), 1e-12) / 448
    store_row(q + row * N, values * (1 / scale), N, BLOCK)
    tl.store(scales + row, scale)


def by_rows(
    kernel: triton.JITFunction, arrays: tuple[torch.Tensor, ...], rows: int, warps: int
) -> None:
    count, width = arrays[0].shape
    launch = kernel[(triton.cdiv(count, rows),)]
    launch(*arrays, count, width, rows, triton.next_power_of_2(width), num_warps=warps)


def rms_norm(*arrays: torch.Tensor, warps: int, rows: int = 1) -> None:
    by_rows(rms_norm_kernel, arrays, rows, warps)


def layer_norm(*arrays: torch.Tensor, warps: int, rows: int = 1) -> None:
    by_rows(layer_norm_kernel, arrays, rows, warps)


def quantize_rows(*arrays: torch.Tensor, warps: int) -> None:
    rows, width = arrays[0].shape
    quantize_rows_kernel[(rows,)](*arrays, width, triton.next_power_of_2(width), num_warps=warps)


@triton.jit
def quantize_groups_kernel(x, q, scales, GROUPS: tl.constexpr):
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    offsets = group[:, None] * 128 + tl.arange(0, 128)
    values = tl.load(x + offsets).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-12) / 448
    tl.store(q + offsets, values * (1 / scale)[:, None])
    tl.store(scales + group, scale)


def quantize_groups(*arrays: torch.Tensor, groups: int, warps: int) -> None:
    quantize_groups_kernel[(arrays[2].numel() // groups,)](*arrays, groups, num_warps=warps)


@triton.jit
def swiglu_kernel(gate, up, y, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(gate + offsets).to(tl.float32)
    tl.store(y + offsets, values * tl.sigmoid(values) * tl.load(up + offsets))


def swiglu(*arrays: torch.Tensor, block: int, warps: int) -> None:
    swiglu_kernel[(arrays[0].numel() // block,)](*arrays, block, num_warps=warps)


@triton.jit
def transpose_kernel(x, y, M: tl.constexpr, N: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    row = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    column = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    tl.store(y + column * M + row, tl.load(x + row * N + column))


def transpose(x: torch.Tensor, y: torch.Tensor, *, tile: tuple[int, int], warps: int) -> None:
    transpose_kernel[x.shape[0] // tile[0], x.shape[1] // tile[1]](
        x, y, *x.shape, *tile, num_warps=warps
    )


@triton.jit
def cross_entropy_kernel(logits, labels, loss, grad, N: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    start, length, ends, ends_mask = peel(row, N)
    label = row.to(tl.int64) * N + tl.load(labels + row)
    edge = load_padded(logits + ends, ends_mask)
    top, total = running_sum(logits, start, length, edge, N, BLOCK, grad is not None)
    shift = top + tl.log(total)
    tl.store(loss + row, shift - tl.load(logits + label))
    if grad is not None:
        tl.store(grad + ends, exp_below(edge, shift) - (ends == label), mask=ends_mask)
        column = (tl.cdiv(N, BLOCK) - 1) * BLOCK + tl.arange(0, BLOCK)
        body = logits + start
        ahead = tl.load(body + column, column < length, eviction_policy="evict_first")
        for offset in range(0, N, BLOCK):
            values, here = ahead.to(tl.float32), column - offset
            ahead = tl.load(body + here - BLOCK, here >= BLOCK, eviction_policy="evict_first")
            result = exp_below(values, shift) - (here == (label - start).to(tl.int32))
            tl.store(grad + start + here, result, here < length, eviction_policy="evict_first")


def cross_entropy(
    logits: torch.Tensor,
    labels: torch.Tensor,
    loss: torch.Tensor,
    grad: torch.Tensor | None = None,
    *,
    block: int,
    warps: int,
) -> None:
    rows, width = logits.shape
    cross_entropy_kernel[(rows,)](logits, labels, loss, grad, width, block, num_warps=warps)
