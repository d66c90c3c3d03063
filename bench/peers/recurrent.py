"""The gated delta rule and the selective scan in Triton. Each takes the arrays of its namesake in
kernels/, contiguous, and with extents that its tiles divide."""

import triton
import triton.language as tl
from torch import Tensor

from bench.peers.serving import LOG2_E

CHUNK = tl.constexpr(64)


@triton.jit
def prepare_kernel(k, v, g, beta, w, u, H: tl.constexpr, D: tl.constexpr):
    row, column = tl.arange(0, CHUNK)[:, None], tl.arange(0, CHUNK)
    token = (tl.program_id(1) * CHUNK + column) * H + tl.program_id(0)
    at = token[:, None] * D + tl.arange(0, D)
    keys, rates, gates = tl.load(k + at), tl.load(beta + token), tl.cumsum(tl.load(g + token))
    decays = tl.where(row > column, tl.exp(gates[:, None] - gates), 0)
    a = tl.dot(keys, keys.T) * rates[:, None] * decays
    inverse = tl.where(row == column, 1, tl.where((row ^ column) == 1, -a, 0))
    for level in tl.static_range(1, 6):
        between = tl.where((row ^ column) >> level == 1, a, 0)
        inverse -= tl.dot(tl.dot(inverse, between), inverse)
    mix = inverse * rates
    tl.store(w + at, tl.dot((mix * tl.exp(gates)).to(keys.dtype), keys))
    tl.store(u + at, tl.dot(mix.to(keys.dtype), tl.load(v + at)))


def prepare(*arrays: Tensor, **launch: int) -> None:
    b, tokens, h, d = arrays[0].shape
    prepare_kernel[h, b * tokens // CHUNK.value](*arrays, h, d, **launch)


@triton.jit
def delta_rule_kernel(
    q, k, w, u, g, o, last, TOKENS: tl.constexpr, H: tl.constexpr, D: tl.constexpr, BV: tl.constexpr
):
    head, z, column = tl.program_id(1), tl.program_id(2), tl.program_id(0) * BV + tl.arange(0, BV)
    step, depth = tl.arange(0, CHUNK), tl.arange(0, D)
    state = tl.zeros((D, BV), tl.float32)
    for i in range(0, TOKENS, CHUNK):
        token = (z * TOKENS + i + step) * H + head
        rows = token[:, None] * D
        queries, keys, own = (
            tl.load(q + rows + depth),
            tl.load(k + rows + depth),
            tl.load(g + token),
        )
        gates, whole, before = tl.cumsum(own), tl.sum(own), state.to(keys.dtype)
        news = tl.load(u + rows + column) - tl.dot(tl.load(w + rows + depth), before)
        decays = tl.where(step[:, None] >= step, tl.exp(gates[:, None] - gates), 0)
        weights = (tl.dot(queries, keys.T) * decays).to(keys.dtype)
        result = tl.dot(queries, before) * tl.exp(gates)[:, None]
        tl.store(o + rows + column, tl.dot(weights, news.to(keys.dtype), result) * D**-0.5)
        left = (news * tl.exp(whole - gates)[:, None]).to(keys.dtype)
        state = tl.dot(keys.T, left, state * tl.exp(whole))
    tl.store(last + ((z * H + head) * D + depth[:, None]) * D + column, state)


def delta_rule(*arrays: Tensor, bv: int, **launch: int) -> None:
    b, tokens, h, d = arrays[0].shape
    delta_rule_kernel[d // bv, h, b](*arrays, tokens, h, d, bv, **launch)


@triton.jit
def compose(decay, value, later_decay, later_value):
    return decay * later_decay, value * later_decay + later_value


@triton.jit
def selective_scan_kernel(
    x, delta, a, b, c, skip, gate, y, TOKENS: tl.constexpr, N: tl.constexpr, TS: tl.constexpr
):
    channel, z, step = tl.program_id(0), tl.program_id(1), tl.arange(0, TS)
    state = tl.zeros((N,), tl.float32)
    for i in range(0, TOKENS, TS):
        own = (z * tl.num_programs(0) + channel) * TOKENS + i + step
        xs, steps = tl.load(x + own).to(tl.float32), tl.load(delta + own).to(tl.float32)
        inputs, read = steps * xs, tl.load(skip + channel) * xs
        for n in range(N):
            shared, is_own = (z * N + n) * TOKENS + i + step, tl.arange(0, N) == n
            rate = tl.load(a + channel * N + n) * LOG2_E
            pair = tl.exp2(steps * rate), inputs * tl.load(b + shared)
            decay, states = tl.associative_scan(pair, 0, compose)
            if TS < TOKENS:
                states += decay * tl.sum(tl.where(is_own, state, 0))
                state = tl.where(is_own, tl.sum(tl.where(step == TS - 1, states, 0)), state)
            read += states * tl.load(c + shared)
        gates = tl.load(gate + own).to(tl.float32)
        tl.store(y + own, read * gates * tl.sigmoid(gates))


def selective_scan(*arrays: Tensor, ts: int, **launch: int) -> None:
    (batch, channels, tokens), n = arrays[0].shape, arrays[2].shape[1]
    selective_scan_kernel[channels, batch](*arrays, tokens, n, ts, **launch)
