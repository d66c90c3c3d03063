"""The attention kernels."""

import numpy as np
import pytest
import reference
from harness import KERNELS, TileError, assert_close, blank, narrow, normal, place, wide, with_hint


def heads(type, h, hk, sq, sk, d, b=1, scale=1):
    """q, k and v."""
    q, k = normal((b, h, sq, d), type, 0, scale), normal((b, hk, sk, d), type, 1, scale)
    return q, k, normal((b, hk, sk, d), type, 2)


def check_forward(device, type, q, k, v, causal, **statics):
    (*_, sq, d), sk = q.shape, k.shape[2]
    kernel = device.kernel(KERNELS / "attention.tile", T=type, D=d, **statics)
    o, lse = kernel(q, k, v, lse=blank(q.shape[:3], "f32"), causal=causal)
    visible = reference.visibility(sq, sk, causal)
    expected = reference.attention(wide(q), wide(k), wide(v), visible, d**-0.5, type)
    assert_close(o, *expected[0])
    assert_close(lse, *expected[1])


@pytest.mark.parametrize(
    "type, h, hk, sq, sk, d, causal",
    [
        ("bf16", 1, 1, 100, 300, 128, False),
        ("bf16", 1, 1, 200, 200, 128, True),
        ("f16", 1, 1, 33, 129, 96, True),
        ("f16", 4, 2, 5, 7, 64, False),
        ("bf16", 1, 1, 1, 1, 64, True),
    ],
)
def test_forward(device, type, h, hk, sq, sk, d, causal):
    check_forward(device, type, *heads(type, h, hk, sq, sk, d), causal)


@pytest.mark.parametrize("d", [1, 20, 72, 80, 160, 256])
def test_any_head_size(device, d):
    q, k, v = heads("bf16", 2, 1, 40, 70, d)
    o = device.kernel(KERNELS / "attention.tile", T="bf16")(q, k, v)
    expected, _ = reference.attention(wide(q), wide(k), wide(v), True, d**-0.5, "bf16")
    assert_close(o, *expected)


@pytest.mark.parametrize("bm", [128, 192])
def test_each_tile_height(device, bm):
    d = 64 if device.arch in ("sm_86", "sm_89", "sm_120") else 128  # no room for 192 rows of 128
    size = (4, 2, 1000, 1100, d, 3) if device.kind == "gpu" else (1, 1, 129, 129, 64)
    check_forward(device, "bf16", *heads("bf16", *size), True, BM=bm)


@pytest.mark.parametrize("sq, sk", [(200, 3), (5, 0)])
def test_queries_that_see_no_key(device, sq, sk):
    check_forward(device, "bf16", *heads("bf16", 1, 1, sq, sk, 64), True)


@pytest.mark.parametrize("type, size", [("f16", 2e3), ("f16", 1e4), ("bf16", 1e15)])
def test_huge_scores(device, type, size):
    check_forward(device, type, *heads(type, 1, 1, 60, 140, 64, scale=size), True)


def test_heads_within_tokens_and_a_given_scale(device):
    q, k, v = (x.swapaxes(1, 2).copy().swapaxes(1, 2) for x in heads("bf16", 2, 1, 9, 20, 64, b=2))
    o = device.kernel(KERNELS / "attention.tile", T="bf16", D=64)(q, k, v, scale=0.5)
    expected, _ = reference.attention(wide(q), wide(k), wide(v), True, 0.5, "bf16")
    assert_close(o, *expected)


def test_a_scale_that_would_turn_the_maximum_over_is_refused(device):
    kernel = device.kernel(KERNELS / "attention.tile", T="bf16", D=64)
    with pytest.raises(TileError, match="scale > 0"):
        kernel(*heads("bf16", 1, 1, 1, 1, 64), scale=-1.0)


def test_strided_and_misaligned(device):
    arrays = map(place, heads("bf16", 1, 1, 9, 20, 64), ["offset", "strided", "column_major"])
    check_forward(device, "bf16", *arrays, False)


@pytest.mark.parametrize("causal", [False, True])
def test_variable_length(device, causal):
    q_starts, k_starts = narrow([0, 3, 3, 133, 140], "i32"), narrow([0, 131, 140, 190, 190], "i32")
    q, k, v = (x[0].swapaxes(0, 1).copy() for x in heads("bf16", 1, 1, 140, 190, 64))
    k[131:140] = v[131:140] = np.nan  # a sequence with no queries, which must not leak
    kernel = device.kernel(KERNELS / "attention_varlen.tile", T="bf16", D=64)
    o = kernel(q, k, v, q_starts, k_starts, causal=causal)
    for q0, q1, k0, k1 in zip(q_starts, q_starts[1:], k_starts, k_starts[1:]):
        arrays = (wide(x).swapaxes(0, 1) for x in (q[q0:q1], k[k0:k1], v[k0:k1]))
        visible = reference.visibility(q1 - q0, k1 - k0, causal)
        expected, _ = reference.attention(*arrays, visible, 1 / 8, "bf16")
        assert_close(o[q0:q1].swapaxes(0, 1), *expected)


def paged(arrays, lengths, page):
    """A cache for each array [b, heads, tokens, d], with NaN in its unused slots, and the table."""
    b, hk, tokens, d = arrays[0].shape
    pages = tokens // page + 1
    table = narrow(np.random.default_rng(0).permutation(b * pages).reshape(b, pages), "i32")
    caches = [np.full((b * pages, page, hk, d), np.nan, array.dtype) for array in arrays]
    for cache, array in zip(caches, arrays):
        for z, t in enumerate(map(np.arange, lengths)):
            cache[table[z, t // page], t % page] = array[z, :, t]
    return *caches, table


@pytest.mark.parametrize(
    "type, cache, d, page, h",
    [
        ("bf16", "bf16", 128, 16, 6),
        ("bf16", "e4m3", 128, 64, 6),
        ("f16", "f16", 64, 16, 6),
        ("bf16", "bf16", 80, 16, 40),
        ("bf16", "bf16", 256, 16, 2),
    ],
)
def test_paged_decode(device, type, cache, d, page, h):
    lengths = narrow([150, 0, 1], "i32")
    q, k, v = heads(cache, h, 2, 1, 150, d, b=3)
    q = narrow(q, type)
    kernel = device.kernel(KERNELS / "attention_decode.tile", T=type, CACHE=cache, PAGE=page)
    o = kernel(q[:, :, 0], *paged([k, v], lengths, page), lengths, k_scale=2.0, v_scale=0.5)
    visible = np.arange(150) < lengths[:, None, None, None]
    expected, _ = reference.attention(wide(q), 2 * wide(k), wide(v) / 2, visible, d**-0.5, type)
    assert_close(o[:, :, None], *expected)


@pytest.mark.parametrize("shares", [3, 20])
def test_paged_decode_in_shares(device, shares):
    """The longest sequence has five tiles of keys, so some shares are empty."""
    lengths = narrow([600, 0, 130], "i32")
    q, k, v = heads("bf16", 4, 1, 1, 608, 64, b=3)
    table = np.arange(3 * 38, dtype=np.int32).reshape(3, 38)
    source = with_hint("attention_decode", f"split = {shares}")
    kernel = device.kernel(source, T="bf16", CACHE="bf16", D=64, PAGE=16, BM=16, BN=128)
    o = kernel(q[:, :, 0], k.reshape(-1, 16, 1, 64), v.reshape(-1, 16, 1, 64), table, lengths)
    visible = np.arange(608) < lengths[:, None, None, None]
    expected, _ = reference.attention(wide(q), wide(k), wide(v), visible, 1 / 8, "bf16")
    assert_close(o[:, :, None], *expected)


@pytest.mark.parametrize("type, d, page", [("bf16", 128, 16), ("f16", 40, 64)])
def test_paged_prefill(device, type, d, page):
    lengths, starts = narrow([150, 9, 70, 33], "i32"), narrow([0, 20, 20, 90, 91], "i32")
    q, (_, k, v) = normal((91, 2, d), type, seed=3), heads(type, 2, 1, 1, 150, d, b=4)
    kernel = device.kernel(KERNELS / "attention_prefill.tile", T=type, D=max(d, 64), PAGE=page)
    o = kernel(q, *paged([k, v], lengths, page), lengths, starts)
    for z, (q0, q1, length) in enumerate(zip(starts, starts[1:], lengths)):
        arrays = map(wide, (q[q0:q1].swapaxes(0, 1), k[z, :, :length], v[z, :, :length]))
        visible = reference.visibility(q1 - q0, length, True)
        expected, _ = reference.attention(*arrays, visible, d**-0.5, type)
        assert_close(o[q0:q1].swapaxes(0, 1), *expected)


@pytest.mark.parametrize("type, h, statics", [("bf16", 5, {}), ("f16", 40, {"BM": 64})])
def test_latent(device, type, h, statics):
    lengths = narrow([130, 0, 1], "i32")
    q, k, _ = heads(type, h, 1, 1, 130, 576, b=3)
    cache, table = paged([k], lengths, 64)
    kernel = device.kernel(KERNELS / "attention_latent.tile", T=type, **statics)
    o = kernel(q[:, :, 0], cache[:, :, 0], table, lengths, scale=0.0625)
    visible = np.arange(130) < lengths[:, None, None, None]
    expected, _ = reference.attention(wide(q), wide(k), wide(k[..., :512]), visible, 0.0625, type)
    assert_close(o[:, :, None], *expected)


@pytest.mark.parametrize("s, window, cap", [(260, 100, 2.0), (130, 1, 0), (40, 1000, 50.0)])
def test_window_and_soft_cap(device, s, window, cap):
    q, k, v = heads("bf16", 1, 1, s, s, 64)
    kernel = device.kernel(KERNELS / "attention_window.tile", T="bf16", D=64, CAP=cap)
    visible = reference.visibility(s, s, True, window)
    expected, _ = reference.attention(wide(q), wide(k), wide(v), visible, 1 / 8, "bf16", cap)
    assert_close(kernel(q, k, v, window=window), *expected)


def backward_problem(type, q, k, v, causal):
    """o, lse and do, and the three gradients."""
    (*_, sq, d), sk = q.shape, k.shape[2]
    visible, do = reference.visibility(sq, sk, causal), normal(q.shape, type, seed=3)
    (o, _), (lse, _) = reference.attention(wide(q), wide(k), wide(v), visible, d**-0.5, type)
    o, lse = narrow(o, type), narrow(lse, "f32")
    expected = reference.attention_backward(*map(wide, (q, k, v, o, do)), visible, d**-0.5, type)
    return o, lse, do, expected


@pytest.mark.parametrize(
    "type, h, sq, sk, d, causal",
    [("bf16", 2, 40, 70, 64, False), ("f16", 1, 70, 50, 96, True), ("bf16", 1, 20, 66, 128, True)],
)
def test_backward(device, type, h, sq, sk, d, causal):
    q, k, v = heads(type, h, 1, sq, sk, d)
    o, lse, do, expected = backward_problem(type, q, k, v, causal)

    def run(name):
        kernel = device.kernel(KERNELS / "attention_backward.tile", name, T=type, D=d)
        return kernel(q, k, v, o, lse, do, causal=causal)

    for actual, pair in zip([run("attention_backward_q"), *run("attention_backward_kv")], expected):
        assert_close(actual, *pair)


@pytest.mark.parametrize(
    "type, h, hk, sq, sk, d, causal, statics",
    [
        ("bf16", 2, 1, 150, 170, 64, True, {"BM": 64, "BN": 128}),
        ("bf16", 1, 1, 67, 130, 128, False, {}),
        ("f16", 4, 2, 70, 50, 20, True, {}),
        ("bf16", 1, 1, 5, 3, 256, False, {}),
    ],
)
def test_backward_in_one_pass(device, type, h, hk, sq, sk, d, causal, statics):
    q, k, v = heads(type, h, hk, sq, sk, d)
    o, lse, do, expected = backward_problem(type, q, k, v, causal)

    def kernel(name, **statics):
        return device.kernel(KERNELS / "attention_backward.tile", name, T=type, **statics)

    rows, sums = kernel("attention_backward_begin")(o, lse, do)
    sums, dk, dv = kernel("attention_backward", **statics)(q, k, v, do, rows, sums, causal=causal)
    for actual, pair in zip([kernel("attention_backward_end")(sums), dk, dv], expected):
        assert_close(actual, *pair)


@pytest.mark.parametrize("causal, statics", [(False, {}), (True, {"BM": 64, "BN": 128})])
def test_backward_of_variable_lengths(device, causal, statics):
    starts = narrow([0, 3, 3, 90, 99, 103], "i32"), narrow([0, 131, 140, 190, 199, 199], "i32")
    q, k, v = (x[0].swapaxes(0, 1).copy() for x in heads("bf16", 2, 1, 103, 199, 64))
    do = normal(q.shape, "bf16", seed=3)
    q[90:99] = k[131:140] = k[190:] = v[190:] = do[90:99] = np.nan  # none of which may leak

    def kernel(name, **statics):
        file = KERNELS / "attention_varlen_backward.tile"
        return device.kernel(file, f"attention_varlen_{name}", T="bf16", D=64, **statics)

    o, lse = kernel("lse")(q, k, v, *starts, causal=causal)
    rows, sums = kernel("backward_begin")(o, lse, do, starts[0])
    sums, dk, dv = kernel("backward", **statics)(q, k, v, do, *starts, rows, sums, causal=causal)
    end = device.kernel(KERNELS / "attention_backward.tile", "attention_backward_end", T="bf16")
    dq = end(sums[None])[0]
    assert not any(wide(x).any() for x in (dq[99:], dk[131:140], dv[131:140]))
    for z in 0, 2:
        own, shared = (slice(each[z], each[z + 1]) for each in starts)
        arrays = (x.swapaxes(0, 1)[None] for x in (q[own], k[shared], v[shared], o[own], do[own]))
        visible = reference.visibility(own.stop - own.start, shared.stop - shared.start, causal)
        expected = reference.attention_backward(*map(wide, arrays), visible, 1 / 8, "bf16")
        for actual, pair in zip((dq[own], dk[shared], dv[shared]), expected):
            assert_close(actual.swapaxes(0, 1)[None], *pair)
