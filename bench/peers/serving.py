"""Kernels of a language model's attention and loss in Triton. Each takes the arrays of its namesake
in kernels/, contiguous, and with extents that its tiles divide."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def norm_and_turn(x, weight, turn, y, HEADS: tl.constexpr, D: tl.constexpr):
    half = tl.arange(0, D // 2)
    at = (tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]) * D + half
    a, b = tl.load(x + at).to(tl.float32), tl.load(x + at + D // 2).to(tl.float32)
    scale = tl.rsqrt(tl.sum(a * a + b * b, 1)[:, None] / D + 1e-6)
    a, b = a * scale * tl.load(weight + half), b * scale * tl.load(weight + half + D // 2)
    c, s = tl.load(turn + half), tl.load(turn + half + D // 2)
    tl.store(y + at, a * c - b * s)
    tl.store(y + at + D // 2, a * s + b * c)


@triton.jit
def qk_norm_rope_kernel(
    q,
    k,
    q_weight,
    k_weight,
    positions,
    turns,
    q_out,
    k_out,
    H: tl.constexpr,
    HK: tl.constexpr,
    D: tl.constexpr,
):
    turn = turns + tl.load(positions + tl.program_id(0)) * D
    norm_and_turn(q, q_weight, turn, q_out, H, D)
    norm_and_turn(k, k_weight, turn, k_out, HK, D)


def qk_norm_rope(*arrays: Tensor, **launch: int) -> None:
    tokens, h, d = arrays[0].shape
    qk_norm_rope_kernel[(tokens,)](*arrays, h, arrays[1].shape[1], d, **launch)


@triton.jit
def no_keys(ROWS: tl.constexpr, D: tl.constexpr):
    """A running softmax's output, maximum in base 2, and sum."""
    zero = tl.zeros((ROWS,), tl.float32)
    return tl.zeros((ROWS, D), tl.float32), zero - 1e30, zero


@triton.jit
def fold(state, scores, rate, values):
    acc, top, total = state
    new_top = tl.maximum(top, tl.max(scores, 1) * rate)
    weights, decay = tl.exp2(scores * rate - new_top[:, None]), tl.exp2(top - new_top)
    total = total * decay + tl.sum(weights, 1)
    return tl.dot(weights.to(values.dtype), values, acc * decay[:, None]), new_top, total


@triton.jit
def attend_pages(
    state,
    query,
    k_cache,
    v_cache,
    table,
    begin,
    end,
    positions,
    PAGE: tl.constexpr,
    STRIDE: tl.constexpr,
    BN: tl.constexpr,
):
    for start in range(begin, end, BN):
        token = start + tl.arange(0, BN)
        slot = tl.load(table + token // PAGE) * PAGE + token % PAGE
        at = slot[:, None] * STRIDE + tl.arange(0, query.shape[1])
        scores = tl.dot(query, tl.load(k_cache + at).T)
        if positions is not None:
            scores = tl.where(token <= positions[:, None], scores, float("-inf"))
        state = fold(state, scores, LOG2_E * query.shape[1] ** -0.5, tl.load(v_cache + at))
    return state


@triton.jit
def prefill_kernel(
    q,
    k_cache,
    v_cache,
    table,
    lengths,
    q_starts,
    o,
    PAGES: tl.constexpr,
    PAGE: tl.constexpr,
    H: tl.constexpr,
    HK: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    head, z, i = (
        tl.program_id(0),
        tl.program_id(2),
        (tl.num_programs(1) - 1 - tl.program_id(1)) * BM,
    )
    q0, q1 = tl.load(q_starts + z), tl.load(q_starts + z + 1)
    if i < q1 - q0:
        first, row = i + tl.load(lengths + z) - (q1 - q0), tl.arange(0, BM)
        at = ((q0 + i + row[:, None]) * H + head) * D + tl.arange(0, D)
        shared, whole = head // (H // HK) * D, first // BN * BN
        query, k, v, pages = tl.load(q + at), k_cache + shared, v_cache + shared, table + z * PAGES
        state = attend_pages(no_keys(BM, D), query, k, v, pages, 0, whole, None, PAGE, HK * D, BN)
        acc, _, total = attend_pages(
            state, query, k, v, pages, whole, first + BM, first + row, PAGE, HK * D, BN
        )
        tl.store(o + at, acc / total[:, None])


def prefill(*arrays: Tensor, most: int, tile: tuple[int, int], **launch: int) -> None:
    """No sequence has more than `most` queries."""
    (_, h, d), (_, page, hk, _), (b, pages) = (arrays[i].shape for i in (0, 1, 3))
    prefill_kernel[h, most // tile[0], b](*arrays, pages, page, h, hk, d, *tile, **launch)


@triton.jit
def latent_kernel(
    q,
    cache,
    table,
    lengths,
    parts,
    sums,
    PAGES: tl.constexpr,
    H: tl.constexpr,
    SCALE: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    SHARES: tl.constexpr,
):
    share, z = tl.program_id(1), tl.program_id(2)
    row = z * H + tl.program_id(0) * BM + tl.arange(0, BM)
    latent, rotary = tl.arange(0, 512), 512 + tl.arange(0, 64)
    q_latent = tl.load(q + row[:, None] * 576 + latent)
    q_rotary = tl.load(q + row[:, None] * 576 + rotary)
    length = tl.load(lengths + z)
    each = tl.cdiv(length, SHARES * BN) * BN
    state = no_keys(BM, 512)
    for start in range(share * each, min(length, (share + 1) * each), BN):
        first = tl.load(table + z * PAGES + start // 64) * 64 + start % 64
        slots = cache + (first + tl.arange(0, BN)[:, None]) * 576
        values = tl.load(slots + latent)
        scores = tl.dot(q_latent, values.T, tl.dot(q_rotary, tl.load(slots + rotary).T))
        scores = tl.where(start + tl.arange(0, BN) < length, scores, float("-inf"))
        state = fold(state, scores, LOG2_E * SCALE, values)
    acc, top, total = state
    tl.store(parts + (row[:, None] * SHARES + share) * 512 + latent, acc / total[:, None])
    if SHARES > 1:
        tl.store(sums + row * SHARES + share, top + tl.log2(total))


@triton.jit
def join_shares(parts, sums, o, SHARES: tl.constexpr):
    share, latent = tl.program_id(0) * SHARES + tl.arange(0, SHARES)[:, None], tl.arange(0, 512)
    logs = tl.load(sums + share)
    weights = tl.exp2(logs - tl.max(logs))
    joined = tl.sum(tl.load(parts + share * 512 + latent) * weights, 0) / tl.sum(weights)
    tl.store(o + tl.program_id(0) * 512 + latent, joined)


def latent(
    *arrays: Tensor, scale: float, tile: tuple[int, int], shares: int, **launch: int
) -> None:
    """Pages have 64 tokens, each of 512 and 64 elements."""
    *inputs, o = arrays
    (b, h, d), pages = o.shape, inputs[2].shape[1]
    parts = o if shares == 1 else o.new_empty(b, h, shares, d, dtype=torch.float32)
    sums = o.new_empty(b, h, shares, dtype=torch.float32)
    constants = pages, h, scale, *tile, shares
    latent_kernel[h // tile[0], shares, b](*inputs, parts, sums, *constants, **launch)
    if shares > 1:
        join_shares[(b * h,)](parts, sums, o, shares)


@triton.jit
def logits_kernel(
    x,
    weight,
    labels,
    sums,
    chosen,
    WORDS: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    """The log-sum-exp of one tile of logits, and the labels' logits that fall in it."""
    i, j = tl.program_id(0) * BM, tl.program_id(1) * BN
    acc = tl.zeros((BM, BN), tl.float32)
    for p in range(0, K, BK):
        acc = tl.dot(x.load([i, p]), weight.load([j, p]).T, acc)
    row, word = i + tl.arange(0, BM), tl.arange(0, BN)
    label = tl.load(labels + row).to(tl.int32) - j
    found = tl.sum(tl.where(word == label[:, None], acc, 0), 1)
    tl.store(chosen + row, found, mask=(label >= 0) & (label < BN))
    if WORDS % BN != 0:
        acc = tl.where(j + word < WORDS, acc, float("-inf"))
    top = tl.max(acc, 1) * LOG2_E
    total = tl.sum(tl.exp2(acc * LOG2_E - top[:, None]), 1)
    tl.store(sums + row * tl.num_programs(1) + tl.program_id(1), top + tl.log2(total))


@triton.jit
def loss_kernel(sums, loss, TILES: tl.constexpr, BLOCK: tl.constexpr):
    row, tile = tl.program_id(0), tl.arange(0, BLOCK)
    logs = tl.load(sums + row * TILES + tile, mask=tile < TILES, other=float("-inf"))
    whole = tl.max(logs) + tl.log2(tl.sum(tl.exp2(logs - tl.max(logs))))
    tl.store(loss + row, whole / LOG2_E - tl.load(loss + row))


def linear_cross_entropy(
    x: Tensor, weight: Tensor, labels: Tensor, loss: Tensor, *, tile: tuple, **launch: int
) -> None:
    (m, k), (bm, bn, bk), tiles = x.shape, tile, triton.cdiv(len(weight), tile[1])
    sums = loss.new_empty(m, tiles)
    left = TensorDescriptor.from_tensor(x, [bm, bk])
    right = TensorDescriptor.from_tensor(weight, [bn, bk])
    logits_kernel[m // bm, tiles](left, right, labels, sums, loss, len(weight), k, *tile, **launch)
    loss_kernel[(m,)](sums, loss, tiles, triton.next_power_of_2(tiles))
