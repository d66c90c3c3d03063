"""Flash attention and paged decode in Triton. Scores are kept in base 2, only the tiles on the
diagonal or the window's edge are masked, and long causal rows go first."""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def fast_tanh(x):
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def load_rows(source, first, ROWS: tl.constexpr, D: tl.constexpr, TMA: tl.constexpr):
    if TMA:
        tile = source.load([first, 0])
    else:
        tile = tl.load(source + first * D + tl.arange(0, ROWS)[:, None] * D + tl.arange(0, D))
    return tile


@triton.jit
def attend(
    state,
    q,
    k,
    v,
    base,
    first_query,
    begin,
    end,
    SCALE: tl.constexpr,
    CAP: tl.constexpr,
    BN: tl.constexpr,
    MASKED: tl.constexpr,
    WINDOW: tl.constexpr,
    TMA: tl.constexpr,
    SPECIALISE: tl.constexpr = False,
):
    """Folds the keys from `begin` to `end` into the running output, maximum and sum."""
    acc, top, total = state
    for start in tl.range(begin, end, BN, warp_specialize=SPECIALISE):
        start = tl.multiple_of(start, BN)
        scores = tl.dot(q, load_rows(k, base + start, BN, q.shape[1], TMA).T)
        if CAP > 0:
            scores = fast_tanh(scores * (q.shape[1] ** -0.5 / CAP))
        if MASKED:
            behind = (first_query + tl.arange(0, q.shape[0]))[:, None] - (start + tl.arange(0, BN))
            seen = behind >= 0
            if WINDOW > 0:
                seen = seen & (behind < WINDOW)
            scores = tl.where(seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * SCALE)
        weights = tl.exp2(scores * SCALE - new_top[:, None])
        decay = tl.exp2(top - new_top)
        part = tl.sum(weights, 1)
        acc = acc * decay[:, None]
        values = load_rows(v, base + start, BN, q.shape[1], TMA)
        acc = tl.dot(weights.to(q.dtype), values, acc)
        total = total * decay + part
        top = new_top
    return acc, top, total


@triton.jit
def forward_kernel(
    q,
    k,
    v,
    o,
    LENGTH: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    CAP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    CAUSAL: tl.constexpr,
    WINDOW: tl.constexpr,
    TMA: tl.constexpr,
    SPECIALISE: tl.constexpr,
):
    if SPECIALISE:  # which splits tiles between warpgroups, so it must make the descriptors
        shape = [tl.num_programs(1) * LENGTH, D]
        q = tl.make_tensor_descriptor(q, shape, [D, 1], [BM, D])
        k = tl.make_tensor_descriptor(k, shape, [D, 1], [BN, D])
        v = tl.make_tensor_descriptor(v, shape, [D, 1], [BN, D])
        o = tl.make_tensor_descriptor(o, shape, [D, 1], [BM, D])
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM
    base = tl.program_id(1) * LENGTH
    query = load_rows(q, base + first, BM, D, TMA)
    state = (
        tl.zeros((BM, D), tl.float32),
        tl.full((BM,), -1e30, tl.float32),
        tl.zeros((BM,), tl.float32),
    )
    if CAUSAL:
        whole = 0
        if WINDOW > 0:
            edge = max(first - WINDOW, 0)
            whole = max(first + BM - WINDOW, 0)
            state = attend(
                state, query, k, v, base, first, edge, whole, SCALE, CAP, BN, True, WINDOW, TMA
            )
        state = attend(state, query, k, v, base, first, whole, first, SCALE, CAP, BN, False, 0, TMA)
        state = attend(
            state, query, k, v, base, first, first, first + BM, SCALE, CAP, BN, True, 0, TMA
        )
    else:
        state = attend(
            state, query, k, v, base, first, 0, LENGTH, SCALE, CAP, BN, False, 0, TMA, SPECIALISE
        )
    result = (state[0] / state[2][:, None]).to(query.dtype)
    if TMA:
        o.store([base + first, 0], result)
    else:
        tl.store(o + (base + first + tl.arange(0, BM)[:, None]) * D + tl.arange(0, D), result)


def forward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    o: torch.Tensor,
    *,
    causal: bool,
    window: int = 0,
    cap: float = 0,
    tile: tuple[int, int],
    warps: int,
    stages: int,
    tma: bool,
    specialise: bool = False,
    registers: int | None = None,
    arch: str | None = None,
) -> None:
    """Contiguous [batch, head, length, d] arrays. The tiles divide the length and the window."""
    (batch, heads, length, d), (bm, bn) = q.shape, tile
    arrays = [
        TensorDescriptor.from_tensor(array.view(-1, d), [rows, d])
        if tma and not specialise
        else array
        for array, rows in ((q, bm), (k, bn), (v, bn), (o, bm))
    ]
    scale = math.log2(math.e) * (cap or d**-0.5)
    constants = length, d, scale, cap, bm, bn, causal, window, tma, specialise
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=q.device))
    launch = forward_kernel[length // bm, batch * heads]
    launch(*arrays, *constants, num_warps=warps, num_stages=stages, maxnreg=registers, arch=arch)


@triton.jit
def decode_kernel(
    q,
    k_cache,
    v_cache,
    table,
    lengths,
    o,
    PAGES: tl.constexpr,
    PAGE: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BN: tl.constexpr,
):
    head, sequence = tl.program_id(0), tl.program_id(1)
    member, depth = tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    rows = ((sequence * KEY_HEADS + head) * GROUP + member) * D + depth
    query = tl.load(q + rows, mask=member < GROUP, other=0.0)
    length = tl.load(lengths + sequence)
    acc = tl.zeros((16, D), tl.float32)
    top, total = tl.full((16,), -1e30, tl.float32), tl.zeros((16,), tl.float32)
    for start in range(0, length, BN):
        token = start + tl.arange(0, BN)
        page = tl.load(table + sequence * PAGES + token // PAGE, mask=token < length, other=0)
        slots = ((page * PAGE + token % PAGE) * KEY_HEADS + head)[:, None] * D + depth
        scores = tl.dot(query, tl.load(k_cache + slots).to(query.dtype).T) * D**-0.5
        scores = tl.where(token[None, :] < length, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        values = tl.load(v_cache + slots).to(query.dtype)
        acc = tl.dot(weights.to(query.dtype), values, acc * decay[:, None])
        top, total = new_top, total * decay + tl.sum(weights, 1)
    tl.store(o + rows, acc / total[:, None], mask=member < GROUP)


def decode(*arrays: torch.Tensor, keys: int, warps: int, stages: int) -> None:
    """The arrays are those of kernels/attention_decode.tile."""
    q, k_cache, _, table = arrays[:4]
    (sequences, heads, d), (_, page, key_heads, _) = q.shape, k_cache.shape
    constants = table.shape[1], page, key_heads, heads // key_heads, d, keys
    decode_kernel[key_heads, sequences](*arrays, *constants, num_warps=warps, num_stages=stages)
