"""What each shipped kernel should compute, in float64 with NumPy alone.

Each result is a pair: the value, and a bound on the error that the language allows in it before it
is rounded to the output's type. The bounds are built from the constants below.
"""

import math

import numpy as np
from harness import narrow, wide

ROUNDING = 2.0**-24  # of one f32 operation, relative
APPROXIMATE = 1e-5  # of /, exp, rsqrt and their like, relative
STEEPEST = 1.13  # the greatest slope of any activation
ABSOLUTE = 1e-6  # that log, sin, erf and their like may have instead
FAST_TANH = 2.0**-11
FLUSHED = 2.0**-126  # a subnormal result may become zero
HALF_UNIT = {"bf16": 2.0**-8, "f16": 2.0**-11}
# Relative to the sum of the products' sizes. Products are cut to 13 bits below the largest, and the
# cuts within 128 of them are taken to add up like a random walk.
FP8_SUM = math.sqrt(128) * 2.0**-13


def summing(n):
    """Of a sum of n terms in any order, relative to the sum of their sizes: a random walk again."""
    return (2 * math.sqrt(n) + 4) * ROUNDING


def total(x):
    return x.sum(-1, keepdims=True)


def mean(x):
    return x.mean(-1, keepdims=True)


def peak(x):
    return x.max(-1, keepdims=True)


def transposed(x):
    return x.swapaxes(-1, -2)


# ---- Rows ----


@np.errstate(invalid="ignore")
def softmax(x):
    e = np.exp(x - peak(x))
    y = e / total(e)
    # Below -88 the result is flushed, so the exponent's own rounding is at most 88 units.
    return y, y * (3 * APPROXIMATE + 88 * ROUNDING + summing(x.shape[-1])) + FLUSHED


def log_softmax(x):
    shifted = x - peak(x)
    log_total = np.log(total(np.exp(shifted)))
    y = shifted - log_total
    return y, APPROXIMATE * (1 + log_total) + ABSOLUTE + summing(x.shape[-1]) + 2 * ROUNDING * -y


def cross_entropy(logits, labels):
    counts = ((labels >= 0) & (labels < logits.shape[1]))[:, None]
    hit = np.arange(logits.shape[1]) == labels[:, None]
    (log_p, log_error), (p, error) = log_softmax(logits), softmax(logits)
    loss = np.where(hit, -log_p, 0).sum(-1), np.where(hit, log_error, 0).sum(-1)
    return loss, (counts * (p - hit), counts * (error + ROUNDING * hit))


def rms_norm(x, weight, eps):
    y = x / np.sqrt(mean(x * x) + eps) * weight
    return y, abs(y) * (2 * APPROXIMATE + summing(x.shape[-1]))


def layer_norm(x, weight, bias, eps):
    """y, mean and rstd."""
    relative = 2 * APPROXIMATE + summing(x.shape[-1])
    average, average_error = mean(x), relative * mean(abs(x))
    rstd = 1 / np.sqrt(mean((x - average) ** 2) + eps)
    scaled = (x - average) * rstd * weight
    error = relative * abs(scaled) + average_error * rstd * abs(weight) + ROUNDING * abs(bias)
    statistics = [(average, average_error), (rstd, rstd * relative)]
    return (scaled + bias, error), *((v[:, 0], e[:, 0]) for v, e in statistics)


def layer_norm_backward(dy, x, weight, average, rstd):
    """dx, dweight and dbias."""
    m, n = x.shape
    normal, g = (x - average[:, None]) * rstd[:, None], dy * weight
    dx = (g - mean(g) - normal * mean(g * normal)) * rstd[:, None]
    size = (abs(g) + mean(abs(g)) + abs(normal) * mean(abs(g * normal))) * rstd[:, None]
    by_columns = [(terms.sum(0), summing(m) * abs(terms).sum(0)) for terms in (dy * normal, dy)]
    return (dx, size * (APPROXIMATE + summing(n))), *by_columns


def quantize(x, group):
    """q and the scales, for groups of this many columns."""
    starts = np.arange(0, x.shape[1], group)
    scales = np.maximum(np.maximum.reduceat(abs(x), starts, axis=1), 1e-12) / 448
    q = x / scales.repeat(group, axis=1)[:, : x.shape[1]]
    return (q, 2 * APPROXIMATE * abs(q)), (scales, APPROXIMATE * scales)


def quantize_blocks(x):
    """The same for blocks of 128 by 128."""
    largest = abs(x)
    for axis in -1, -2:
        largest = np.maximum.reduceat(largest, np.arange(0, x.shape[axis], 128), axis=axis)
    scales = np.maximum(largest, 1e-12) / 448
    q = x / scales.repeat(128, -1).repeat(128, -2)[..., : x.shape[-2], : x.shape[-1]]
    return (q, 2 * APPROXIMATE * abs(q)), (scales, APPROXIMATE * scales)


def cumulative_sum(x):
    return x.cumsum(-1), summing(x.shape[-1]) * abs(x).cumsum(-1)


def moe_route(logits, k):
    experts = np.argsort(-logits, axis=1, kind="stable")[:, :k]
    return experts, softmax(np.take_along_axis(logits, experts, axis=1))


# ---- Elements ----


def silu(x):
    y = x / (1 + np.exp(-x))
    return y, (APPROXIMATE + 2 * ROUNDING) * abs(y) + ABSOLUTE * abs(x)


def gelu(x):
    erf = np.vectorize(math.erf)(x / math.sqrt(2))
    return x / 2 * (1 + erf), abs(x) / 2 * (APPROXIMATE * abs(erf) + ABSOLUTE)


def gelu_tanh(x):
    y = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return y, abs(x) / 2 * (FAST_TANH + 8 * ROUNDING)


def turn(x, cosine, sine, relative):
    a, b = np.split(x, 2, axis=-1)
    y = np.concatenate([a * cosine - b * sine, a * sine + b * cosine], -1)
    return y, np.tile((abs(a) + abs(b)) * relative, 2)


def rope(x, positions, frequencies):
    angle = (positions[:, None] * frequencies)[:, None]
    return turn(x, np.cos(angle), np.sin(angle), APPROXIMATE + ROUNDING * (angle + 2))


def qk_norm_rope(x, weight, turns, eps):
    relative = 2 * APPROXIMATE + summing(x.shape[-1]) + 2 * ROUNDING
    return turn(rms_norm(x, weight, eps)[0], *np.split(turns[:, None], 2, axis=-1), relative)


def philox(seed, counters):
    """Philox-4x32-10: a row of four words for each counter."""
    low, shift = np.uint64(0xFFFFFFFF), np.uint64(32)
    counters = np.asarray(counters, np.uint64)
    words = [counters & low, counters >> shift, 0 * counters, 0 * counters]
    for step in range(10):
        key0 = np.uint64((seed + step * 0x9E3779B9) % 2**32)
        key1 = np.uint64((seed // 2**32 + step * 0xBB67AE85) % 2**32)
        p, q = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [(q >> shift) ^ words[1] ^ key0, q & low, (p >> shift) ^ words[3] ^ key1, p & low]
    return np.stack(words, axis=1).astype(np.uint32)


def dropout(x, p, seed):
    bits = philox(seed, np.arange(x.size // 4 + 1)).ravel()[: x.size]
    y = np.where((bits >> 8) / 2**24 >= p, x / (1 - p), 0)
    return y, APPROXIMATE * abs(y)


# ---- Products ----


def matmul(a, b, relative=0):
    """Tensor cores cut rather than round, so their errors may all lean one way."""
    return a @ b, (relative + 2 * (a.shape[-1] + 2) * ROUNDING) * (abs(a) @ abs(b))


def linear(x, weight, bias, activation):
    z, error = matmul(x, weight.T)
    activations = [lambda z: (z, 0), lambda z: (np.maximum(z, 0), 0), gelu_tanh, silu]
    y, own_error = activations[activation](z + bias)
    return y, STEEPEST * (error + ROUNDING * abs(z + bias)) + own_error


def normed_product(x, weight, norm, type):
    """x * norm is rounded to f32 and to `type` before the product, unless `norm` is False."""
    if norm is False:
        return matmul(x, weight.T)
    z, error = matmul(wide(narrow(narrow(x * norm, "f32"), type)), weight.T)
    rms = np.sqrt(mean(x * x) + 1e-6)
    return z / rms, (error + abs(z) * (2 * APPROXIMATE + summing(x.shape[-1]))) / rms


def swiglu(z, error):
    """Of the two halves of a product."""
    (gate, up), (gate_error, up_error) = np.split(z, 2, -1), np.split(error, 2, -1)
    y, own_error = silu(gate)
    error = own_error + STEEPEST * gate_error
    return y * up, error * (abs(up) + up_error) + abs(y) * (up_error + ROUNDING * abs(up))


def linear_cross_entropy(x, weight, labels):
    logits, error = matmul(x, weight.T)
    (loss, own_error), _ = cross_entropy(logits, labels)
    steps = len(weight) // 8  # at most; each rescales by an approximate exponential
    return loss, (loss != 0) * (own_error + 2 * error.max(-1) + steps * APPROXIMATE)


def visibility(queries, keys, causal, window=math.inf):
    age = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return (age >= 0) & (age < window) if causal else np.ones(age.shape, bool)


def attention_weights(q, k, visible, scale, cap=0):
    """The weights, their log-sum-exp, and for each row the error in an exponent."""
    scores, error = (scale * x for x in matmul(q, transposed(k)))
    if cap:
        scores = cap * np.tanh(scores / cap)
        error = error + FAST_TANH * abs(scores)
    scores = np.where(visible, scores, -np.inf)
    highest = scores.max(-1, keepdims=True, initial=-1e300)
    e = np.exp(scores - highest)
    p = e / np.maximum(total(e), 1)
    with np.errstate(divide="ignore"):
        lse = highest + np.log(total(e))
    steps = 2 + k.shape[-2] // 64  # each rescales by an approximate exponential
    error = np.where(visible, error, 0).max(-1, keepdims=True, initial=0)
    return p, lse, error + steps * APPROXIMATE + 2 * k.shape[-2] * ROUNDING


def share(x, heads):
    return x.repeat(heads // x.shape[-3], axis=-3)


def attention(q, k, v, visible, scale, type, cap=0):
    """o and lse, for arrays [..., heads, positions, D]. The weights are rounded to `type`."""
    k, v = share(k, q.shape[-3]), share(v, q.shape[-3])
    p, lse, drift = attention_weights(q, k, visible, scale, cap)
    # A weight of exactly 1 has beaten the rest by far more than any drift.
    relative = HALF_UNIT[type] + 2 * np.where(p == 1, APPROXIMATE, drift)
    underflow = 2.0**-25 * visible  # of an f16 weight
    error = (p * relative + underflow) @ abs(v)
    return (p @ v, error), (lse[..., 0], (drift + APPROXIMATE * abs(lse))[..., 0])


def attention_backward(q, k, v, o, do, visible, scale, type):
    """dq, dk and dv. The weights and the scores' gradients are rounded to `type`."""
    heads, key_heads = q.shape[1], k.shape[1]
    k, v = share(k, heads), share(v, heads)
    p, _, drift = attention_weights(q, k, visible, scale)
    dp, dp_error = matmul(do, transposed(v))
    ds = p * (dp - total(o * do))
    relative, underflow = HALF_UNIT[type] + 2 * drift, 2.0**-25 * visible
    p_error = relative * p + underflow
    ds_error = relative * abs(ds) + p * (dp_error + APPROXIMATE * total(abs(o * do))) + underflow

    def by_key_head(left, right):
        x = transposed(left) @ right
        return x.reshape(len(x), key_heads, -1, *x.shape[2:]).sum(2)

    return (
        (scale * ds @ k, scale * ds_error @ abs(k)),
        (scale * by_key_head(ds, q), scale * by_key_head(ds_error, abs(q))),
        (by_key_head(p, do), by_key_head(p_error, abs(do))),
    )


# ---- Windows ----


def windows(x, shape, stride, padding, border=0):
    """For images [b, h, w, c], the array [b, new h, new w, *shape, c]."""
    padded = np.pad(x, [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=border)
    every = np.lib.stride_tricks.sliding_window_view(padded, shape, axis=(1, 2))
    return np.moveaxis(every[:, ::stride, ::stride], 3, -1)


def conv2d(x, weight, stride, padding):
    patches = windows(x, weight.shape[1:3], stride, padding)
    return matmul(patches.reshape(*patches.shape[:3], -1), weight.reshape(len(weight), -1).T)


def causal_conv1d(x, weight, bias):
    width = weight.shape[1]
    padded = np.pad(x, [(0, 0), (width - 1, 0), (0, 0)])
    terms = np.lib.stride_tricks.sliding_window_view(padded, width, axis=1) * weight
    y, own_error = silu(terms.sum(-1) + bias)
    return y, STEEPEST * summing(width + 1) * (abs(terms).sum(-1) + abs(bias)) + own_error


# ---- Recurrences ----


def delta_rule(q, k, v, g, beta, type):
    """o and the last state, for arrays [b, tokens, h, ...].

    Each is a weighted sum of the tokens' corrections. On its way there, a correction meets six
    roundings to `type` of numbers like v. They add up like a random walk, as do the tokens' errors.
    """
    b, _, h, d = q.shape
    state, outputs = np.zeros((b, h, d, d)), []
    for query, key, value, gate, rate in zip(*(x.swapaxes(0, 1) for x in (q, k, v, g, beta))):
        state = state * np.exp(gate)[..., None, None]
        news = rate[..., None] * (value - np.einsum("bhk,bhkv->bhv", key, state))
        state = state + key[..., None] * news[..., None, :]
        outputs.append(np.einsum("bhk,bhkv->bhv", query, state) / math.sqrt(d))
    error = 2 * math.sqrt(6 * (v * v).mean()) * HALF_UNIT[type]
    weights = np.tril(np.einsum("bqhd,bkhd->bhqk", q, k)) / math.sqrt(d)
    o_error = error * np.linalg.norm(weights, axis=-1).swapaxes(1, 2)
    state_error = error * np.linalg.norm(k, axis=1)
    return (np.stack(outputs, 1), o_error[..., None]), (state, state_error[..., None])


def selective_scan(x, delta, a, b, c, skip, gate):
    state = state_error = 0
    reads, errors = [], []
    for t in range(x.shape[2]):
        step, weights = delta[..., t, None], c[:, None, :, t]
        decay, term = np.exp(step * a), step * x[..., t, None] * b[:, None, :, t]
        state_error = decay * state_error + APPROXIMATE * (abs(decay * state) + abs(term))
        state = decay * state + term
        reads.append((state * weights).sum(-1))
        errors.append((state_error * abs(weights)).sum(-1))
    skipped, (gating, gating_error) = skip[:, None] * x, silu(gate)
    read, error = np.stack(reads, 2) + skipped, np.stack(errors, 2) + APPROXIMATE * abs(skipped)
    return read * gating, error * abs(gating) + abs(read) * gating_error
