"""The kernels that carry a state along a sequence. Their references take one token at a time."""

import numpy as np
import pytest
import reference
from harness import KERNELS, assert_close, narrow, normal, wide


def uniform(shape, type, low, high):
    return narrow(np.random.default_rng(3).uniform(low, high, shape), type)


@pytest.mark.parametrize(
    "type, shape, likeness", [("bf16", (1, 100, 1, 128), 0), ("f16", (2, 70, 2, 64), 10)]
)
def test_delta_rule(device, type, shape, likeness):
    """Keys that are much alike would ruin an inverse made from the powers of its matrix."""
    q, k, v = (normal(shape, type, seed) for seed in range(3))
    k = wide(k) + likeness
    k = narrow(k / np.linalg.norm(k, axis=-1, keepdims=True), type)
    g, beta = uniform(shape[:3], "f32", -0.05, 0), uniform(shape[:3], "f32", 0, 1)

    def shipped(name):
        return device.kernel(KERNELS / "delta_rule.tile", name, T=type, D=shape[3])

    results = shipped("delta_rule")(q, k, *shipped("delta_rule_prepare")(k, v, g, beta), g)
    for actual, expected in zip(
        results, reference.delta_rule(*map(wide, (q, k, v, g, beta)), type)
    ):
        assert_close(actual, *expected)


@pytest.mark.parametrize(
    "type, tokens, statics", [("bf16", 200, {"TS": 64}), ("f32", 301, {}), ("f16", 9, {"N": 5})]
)
def test_selective_scan(device, type, tokens, statics):
    shape, n = (2, 3, tokens), statics.get("N", 16)
    x, gate = normal(shape, type), normal(shape, type, seed=1)
    delta, a = uniform(shape, type, 0, 0.1), uniform((3, n), "f32", -16, 0)
    b, c = (normal((2, n, tokens), type, seed) for seed in (2, 3))
    arrays = x, delta, a, b, c, normal(3, "f32"), gate
    y = device.kernel(KERNELS / "selective_scan.tile", T=type, **statics)(*arrays)
    assert_close(y, *reference.selective_scan(*map(wide, arrays)))
