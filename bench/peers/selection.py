"""Top-k and sampling in Triton. A value and its position share a 64-bit key, so one network orders
both. A wide row is cut into blocks, whose best keys a further launch merges."""

import torch
import triton
import triton.language as tl


@triton.jit
def to_keys(values, positions):
    bits = values.to(tl.float32).to(tl.int32, bitcast=True)
    return (bits ^ (bits >> 31 & 0x7FFFFFFF)).to(tl.int64) << 32 | (0x7FFFFFFF - positions)


@triton.jit
def from_keys(keys):
    bits = (keys >> 32).to(tl.int32)
    values = (bits ^ (bits >> 31 & 0x7FFFFFFF)).to(tl.float32, bitcast=True)
    return values, 0x7FFFFFFF - keys.to(tl.int32)


@triton.jit
def network_kernel(
    x, values, positions, N: tl.constexpr, KEPT: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr
):
    """Takes values or keys. It gives keys unless a row is one block."""
    row, part = tl.program_id(0), tl.program_id(1)
    column, rank = part * BLOCK + tl.arange(0, BLOCK), tl.arange(0, K)
    if x.dtype.element_ty == tl.int64:
        keys = tl.load(x + row * N + column, column < N, other=-(2**63))
    else:
        keys = to_keys(tl.load(x + row * N + column, column < N, other=float("-inf")), column)
    keys = tl.topk(keys, K)
    if N > BLOCK:
        tl.store(values + (row * tl.num_programs(1) + part) * K + rank, keys)
    else:
        best, at = from_keys(keys)
        tl.store(values + row * KEPT + rank, best, rank < KEPT)
        tl.store(positions + row * KEPT + rank, at, rank < KEPT)


@triton.jit
def maxima_kernel(x, values, positions, N: tl.constexpr, K: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, N)
    left = tl.load(x + row * N + column).to(tl.float32)
    for rank in tl.static_range(K):
        best = tl.max(left)
        at = tl.min(tl.where(left == best, column, N))
        tl.store(values + row * K + rank, best)
        tl.store(positions + row * K + rank, at)
        left = tl.where(column == at, float("-inf"), left)


@triton.jit
def draw_kernel(values, positions, draws, tokens, top_p, KEPT: tl.constexpr, K: tl.constexpr):
    row, rank = tl.program_id(0), tl.arange(0, K)
    best = tl.load(values + row * KEPT + rank, rank < KEPT, other=float("-inf"))
    weights = tl.exp(best - tl.max(best))
    running = tl.cumsum(weights)
    mass = tl.max(tl.where(running - weights < top_p * tl.sum(weights), running, 0))
    pick = tl.sum((running <= tl.load(draws + row) * mass).to(tl.int32))
    tl.store(tokens + row, tl.load(positions + row * KEPT + pick))


def network(
    x: torch.Tensor, values: torch.Tensor, positions: torch.Tensor, *, block: int, warps: int
) -> None:
    rows, kept = values.shape
    k = triton.next_power_of_2(kept)
    while (width := x.shape[1]) > block:
        parts = triton.cdiv(width, block)
        keys = torch.empty(rows, parts * k, dtype=torch.int64, device=x.device)
        network_kernel[rows, parts](x, keys, positions, width, kept, k, block, num_warps=warps)
        x = keys
    block = triton.next_power_of_2(width)
    network_kernel[rows, 1](x, values, positions, width, kept, k, block, num_warps=warps)


def maxima(x: torch.Tensor, values: torch.Tensor, positions: torch.Tensor, *, warps: int) -> None:
    """For a few of a short row, whose width is a power of two."""
    maxima_kernel[(len(x),)](x, values, positions, x.shape[1], values.shape[1], num_warps=warps)


def sample(
    logits: torch.Tensor,
    draws: torch.Tensor,
    tokens: torch.Tensor,
    top_k: int,
    top_p: float,
    **config: int,
) -> None:
    values = torch.empty(len(logits), top_k, device=logits.device)
    positions = torch.empty_like(values, dtype=torch.int32)
    network(logits, values, positions, **config)
    k = triton.next_power_of_2(top_k)
    draw_kernel[(len(logits),)](values, positions, draws, tokens, top_p, top_k, k, num_warps=1)
