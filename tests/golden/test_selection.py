"""The shipped kernels that pick from a row: top-k, and sampling."""

import numpy as np
import pytest
import reference
from harness import KERNELS, assert_same_bits, narrow, normal, wide


def shipped(device, name):
    return device.kernel(KERNELS / f"{name.partition('_nucleus')[0]}.tile", name)


@pytest.mark.parametrize(
    "type, shape, k",
    [
        ("bf16", (19, 100), 5),
        ("f32", (3, 2048), 8),
        ("f16", (2, 50257), 50),
        ("bf16", (1, 262144), 1024),
    ],
    ids=str,
)
def test_top_k(device, type, shape, k):
    x = normal(shape, type)
    x[1:2, 3:] = -np.inf
    values, positions = shipped(device, "top_k")(x, k=k)
    best = np.argsort(-wide(x), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(positions, best)
    assert_same_bits(values, np.take_along_axis(x, best, axis=1))


def draws(seed, offset, row, attempt=0):
    return (reference.philox(seed + attempt, [offset << 32 | row])[0][:2] >> 8) / 2**24


def pick(weights, u):
    return np.argmax(weights.cumsum() > u * weights.sum())


@pytest.mark.parametrize(
    "type, n, top_k, top_p",
    [("f32", 1000, 50, 0.8), ("bf16", 32000, 20, 1.0), ("f32", 5, 64, 0.9), ("bf16", 999, 1, 1.0)],
)
def test_sample(device, type, n, top_k, top_p):
    logits = normal((6, n), type)
    kernel = shipped(device, "sample")
    tokens = kernel(logits, np.int64([7, 3]), temperature=0.5, top_k=top_k, top_p=top_p)
    for row, x in enumerate(wide(logits)):
        best = np.argsort(-x, kind="stable")[:top_k]
        weights = np.exp(2 * x[best])
        weights *= weights.cumsum() - weights < top_p * weights.sum()
        assert tokens[row] == best[pick(weights, draws(7, 3, row)[0])]


@pytest.mark.parametrize(
    "type, n, top_p", [("f32", 1000, 0.3), ("bf16", 50257, 0.5), ("f32", 9, 1)]
)
def test_sample_nucleus(device, type, n, top_p):
    logits = narrow(3 * wide(normal((4, n), type)), type)
    kernel = shipped(device, "sample_nucleus")
    tokens = kernel(logits, np.int64([7, 3]), temperature=0.75, top_p=top_p)
    for row, x in enumerate(wide(logits)):
        weights = np.pad(np.exp(x / 0.75), (0, -n % 8192)).reshape(-1, 8192).T
        nucleus = top_p * weights.sum()
        for attempt in range(n):
            u, v = draws(7, 3, row, attempt)
            column = pick(weights.sum(1), u)
            member = pick(weights[column], v)
            weights = weights * (weights > weights[column, member])
            if weights.sum() < nucleus:
                break
        assert tokens[row] == column + 8192 * member


@pytest.mark.parametrize("name", ["sample", "sample_nucleus"])
def test_tokens_are_drawn_as_often_as_they_are_likely(device, name):
    logits = np.log(np.float32([[0.05, 0.45, 0.15, 0.1, 0.25]] * 300))
    tokens = shipped(device, name)(logits, np.int64([1, 0]), top_p=0.8)
    shares = np.bincount(tokens, minlength=5) / len(tokens)
    assert shares[0] == shares[3] == 0
    np.testing.assert_allclose(shares, np.array([0, 45, 15, 0, 25]) / 85, atol=0.07)


def test_a_row_with_no_likely_token_still_gives_one(device):
    logits = np.float32([[-np.inf] * 9, [np.nan] * 9])
    for name in "sample", "sample_nucleus":
        tokens = shipped(device, name)(logits, np.int64([1, 0]), top_p=0.5)
        assert list(tokens) == [0, 0]
