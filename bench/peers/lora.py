"""Low-rank adapters in Triton. The grid has room for the most tokens that an adapter has."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def find_tokens(order, starts, BM: tl.constexpr):
    adapter = tl.program_id(2)
    first, end = tl.load(starts + adapter) + tl.program_id(1) * BM, tl.load(starts + adapter + 1)
    live = first + tl.arange(0, BM) < end
    tokens = tl.load(order + first + tl.arange(0, BM), mask=live, other=0)
    return adapter, first < end, tokens[:, None], live[:, None]


@triton.jit
def shrink_kernel(
    x,
    down,
    order,
    starts,
    y,
    M: tl.constexpr,
    K: tl.constexpr,
    R: tl.constexpr,
    BM: tl.constexpr,
    BK: tl.constexpr,
    SHARES: tl.constexpr,
):
    adapter, has_tokens, tokens, live = find_tokens(order, starts, BM)
    if has_tokens:
        share, rank = tl.program_id(0), tl.arange(0, R)
        depth = share * (K // SHARES) + tl.arange(0, BK)
        acc = tl.zeros((BM, R), tl.float32)
        for p in range(0, K // SHARES, BK):
            weights = tl.load(down + (adapter * R + rank) * K + p + depth[:, None])
            acc = tl.dot(tl.load(x + tokens * K + p + depth), weights, acc)
        tl.store(y + (share * M + tokens) * R + rank, acc, mask=live)


@triton.jit
def add_shares(parts, y, COUNT: tl.constexpr, SHARES: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(y + at, tl.sum(tl.load(parts + tl.arange(0, SHARES)[:, None] * COUNT + at), 0))


def shrink(*arrays: Tensor, most: int, bm: int, bk: int, shares: int, **launch: int) -> None:
    *inputs, y = arrays
    adapters, rank, k = inputs[1].shape
    parts = y if shares == 1 else y.new_empty(shares, *y.shape, dtype=torch.float32)
    blocks = shares, triton.cdiv(most, bm), adapters
    shrink_kernel[blocks](*inputs, parts, len(y), k, rank, bm, bk, shares, **launch)
    if shares > 1:
        add_shares[(y.numel() // 128,)](parts, y, y.numel(), shares)


@triton.jit
def expand_kernel(
    x,
    up,
    order,
    starts,
    base,
    y,
    N: tl.constexpr,
    R: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    adapter, has_tokens, tokens, live = find_tokens(order, starts, BM)
    if has_tokens:
        column, rank = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, R)
        before = tl.load(base + tokens * N + column, mask=live)
        weights = tl.load(up + (adapter * N + column) * R + rank[:, None])
        change = tl.dot(tl.load(x + tokens * R + rank), weights)
        tl.store(y + tokens * N + column, before + change, mask=live)


def expand(*arrays: Tensor, most: int, bm: int, bn: int, **launch: int) -> None:
    adapters, n, rank = arrays[1].shape
    expand_kernel[n // bn, triton.cdiv(most, bm), adapters](*arrays, n, rank, bm, bn, **launch)
