"""The shipped kernels that have no matrix product."""

import numpy as np
import pytest
import reference
from harness import KERNELS, assert_close, assert_same_bits, blank, narrow, normal, place, wide

ROWS = [
    ("bf16", 4096, "dense"),
    ("f16", 5001, "dense"),
    ("f32", 300, "strided"),
    ("bf16", 24, "dense"),
    ("f32", 32768, "dense"),
    ("bf16", 32769, "dense"),  # the first that is looped over
]


def shipped(device, file, name=None):
    return device.kernel(KERNELS / f"{file}.tile", name)


def assert_all_close(actual, expected):
    assert len(actual) == len(expected)
    for array, (value, error) in zip(actual, expected):
        assert_close(array, value, error)


@pytest.mark.parametrize("type, n, layout", ROWS)
def test_rms_norm(device, type, n, layout):
    x, weight = place(normal((3, n), type), layout), normal(n, type, seed=1)
    x[1] = 0
    y = shipped(device, "rms_norm", "rms_norm")(x, weight)
    assert_close(y, *reference.rms_norm(wide(x), wide(weight), 1e-6))


@pytest.mark.parametrize("type, n, layout", ROWS)
def test_add_rms_norm_in_place(device, type, n, layout):
    x, residual = (place(normal((3, n), type, seed), layout) for seed in (0, 1))
    weight, added = normal(n, type, seed=2), wide(x) + wide(residual)
    y, total = shipped(device, "rms_norm", "add_rms_norm")(x, residual, weight, x, residual, 0.25)
    assert_close(y, *reference.rms_norm(added, wide(weight), 0.25))
    assert_close(total, added, reference.ROUNDING * abs(added))


@pytest.mark.parametrize("type, n, layout", ROWS)
def test_layer_norm(device, type, n, layout):
    x = place(narrow(3 + wide(normal((3, n), type)), type), layout)
    weight, bias = normal(n, type, seed=1), normal(n, type, seed=2)
    results = shipped(device, "layer_norm", "layer_norm")(x, weight, bias)
    assert_all_close(results, reference.layer_norm(wide(x), wide(weight), wide(bias), 1e-5))


@pytest.mark.parametrize("type, other", [("bf16", "f32"), ("f32", "bf16")])
def test_norms_with_mixed_types(device, type, other):
    def mixed(file, name, *names):
        statics = dict.fromkeys(names, other) | {"T": type, "TS": 512}
        return device.kernel(
            KERNELS / f"{file}.tile", name, **statics if device.ahead_of_time else {}
        )

    x, residual = normal((3, 300), type), normal((3, 300), other, seed=1)
    weight, bias = normal((2, 300), other, seed=2)
    y = mixed("rms_norm", "rms_norm", "W")(x, weight)
    assert_close(y, *reference.rms_norm(wide(x), wide(weight), 1e-6))
    y, total = mixed("rms_norm", "add_rms_norm", "W", "R")(x, residual, weight)
    assert_close(y, *reference.rms_norm(wide(x) + wide(residual), wide(weight), 1e-6))
    assert (y.dtype, total.dtype) == (x.dtype, residual.dtype)
    results = mixed("layer_norm", "layer_norm", "W")(x, weight, bias)
    assert_all_close(results, reference.layer_norm(wide(x), wide(weight), wide(bias), 1e-5))


@pytest.mark.parametrize("type, m, n", [("bf16", 3, 1024), ("f32", 131, 45), ("f32", 2, 40001)])
def test_layer_norm_backward(device, type, m, n):
    dy, x, weight = normal((m, n), type), normal((m, n), type, seed=1), normal(n, type, seed=2)
    mean, rstd = narrow(wide(x).mean(1), "f32"), narrow(1 / wide(x).std(1), "f32")
    dx = shipped(device, "layer_norm", "layer_norm_backward")(dy, x, weight, mean, rstd)
    rest = shipped(device, "layer_norm", "layer_norm_backward_weights")(dy, x, mean, rstd)
    expected = reference.layer_norm_backward(*map(wide, (dy, x, weight, mean, rstd)))
    assert_all_close([dx, *rest], expected)


@pytest.mark.parametrize("type, n", [("f32", 1000), ("bf16", 50257), ("f32", 131073)])
def test_cross_entropy(device, type, n):
    labels = np.array([n - 1, -100, 0, 2**32 + 1][: 4 if n < 2000 else 2])
    logits = normal((len(labels), n), type, scale=4)
    kernel = shipped(device, "cross_entropy")
    loss, grad = reference.cross_entropy(wide(logits), labels)
    assert_close(kernel(logits, labels), *loss)
    assert_all_close(kernel(logits, labels, grad=logits), [loss, grad])


@pytest.mark.parametrize("type, n", [("bf16", 1040), ("f32", 1031)])
def test_swiglu_on_the_halves_of_one_matrix(device, type, n):
    gate, up = np.split(normal((5, 2 * n), type, scale=4), 2, axis=1)
    y, error = reference.silu(wide(gate))
    assert_close(shipped(device, "swiglu")(gate, up), y * wide(up), error * abs(wide(up)))


@pytest.mark.parametrize("type, n", [("f16", 1040), ("f32", 333)])
def test_gelu(device, type, n):
    x = normal((5, n), type, scale=3)
    assert_close(shipped(device, "gelu")(x), *reference.gelu(wide(x)))


@pytest.mark.parametrize(
    "type, heads, d",
    [("bf16", 33, 128), ("f32", 3, 96), ("f16", 5, 80), ("bf16", 2, 250), ("bf16", 2, 600)],
)
def test_rope_in_place(device, type, heads, d):
    x, positions = normal((4, heads, d), type), np.array([0, 1, 777, 131071])
    frequencies = narrow(1e4 ** (-2 * np.arange(d // 2) / d), "f32")
    expected = reference.rope(wide(x), positions, wide(frequencies))
    assert_close(shipped(device, "rope")(x, positions, frequencies, x), *expected)


@pytest.mark.parametrize("type, n, layout", ROWS)
def test_quantize_rows(device, type, n, layout):
    x = place(normal((3, n), type), layout)
    x[1] = 0
    q, scales = shipped(device, "quantize", "quantize_rows")(x)
    assert_all_close([q, scales[:, None]], reference.quantize(wide(x), n))


@pytest.mark.parametrize("type, n", [("bf16", 1280), ("f32", 301)])
def test_quantize_groups(device, type, n):
    x = normal((5, n), type)
    x[1, :128] = 0
    results = shipped(device, "quantize", "quantize_groups")(x)
    assert_all_close(results, reference.quantize(wide(x), 128))


@pytest.mark.parametrize("type, shape", [("bf16", (2, 136, 256)), ("f32", (130, 131))])
def test_quantize_blocks(device, type, shape):
    x = normal(shape, type)
    x[..., :128, :128] = 0
    results = shipped(device, "quantize", "quantize_blocks")(x)
    assert_all_close(results, reference.quantize_blocks(wide(x)))


@pytest.mark.parametrize(
    "type, shape, layout",
    [
        ("bf16", (128, 80), "dense"),
        ("e4m3", (80, 144), "dense"),
        ("f32", (67, 65), "dense"),
        ("f16", (72, 64), "column_major"),
        ("bf16", (3, 70), "strided"),
    ],
)
def test_transpose(device, type, shape, layout):
    x = place(normal(shape, type), layout)
    assert_same_bits(shipped(device, "transpose")(x), x.T)


@pytest.mark.parametrize("type, index, d", [("bf16", "i64", 528), ("f32", "i32", 77)])
def test_embedding(device, type, index, d):
    table, ids = normal((20, d), type), narrow([3, 3, 19, 0, -1, 20, 7, 12, 5], index)
    expected = table[ids % 20]
    expected[4:6] = 0
    assert_same_bits(shipped(device, "embedding")(table, ids), expected)


@pytest.mark.parametrize(
    "type, e, k", [("f32", 8, 2), ("bf16", 60, 4), ("bf16", 256, 8), ("f32", 3000, 8)]
)
def test_moe_route(device, type, e, k):
    logits = normal((19, e), type)
    logits[0], logits[1, 1:] = 1, -np.inf
    experts, weights = shipped(device, "moe_route")(logits, blank((19, k), "i32"))
    best, expected = reference.moe_route(wide(logits), k)
    np.testing.assert_array_equal(experts, best)
    assert_close(weights, *expected)


@pytest.mark.parametrize("type, n", [("f32", 9001), ("bf16", 512)])
def test_cumulative_sum(device, type, n):
    x = normal((2, n), type)
    assert_close(shipped(device, "cumulative_sum")(x), *reference.cumulative_sum(wide(x)))


def test_the_reference_philox_gives_the_published_answer():
    assert list(reference.philox(0, [0])[0]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("type, seed", [("bf16", 1), ("f32", 2**64 - 12345)])
def test_dropout(device, type, seed):
    x = normal(4099, type)
    y = shipped(device, "dropout")(x, p=0.25, seed=seed)
    assert_close(y, *reference.dropout(wide(x), 0.25, seed))
    assert 0.22 < np.mean(wide(y) == 0) < 0.28


@pytest.mark.parametrize("type, h, hk, d", [("bf16", 32, 8, 128), ("f16", 9, 1, 64)])
def test_qk_norm_rope_in_place(device, type, h, hk, d):
    q, k = np.split(normal((5, h + hk, d), type), [h], axis=1)
    weights, positions = normal((2, d), type, seed=1), np.array([3, 0, 6, 6, 1])
    angles = wide(normal((7, d // 2), "f32"))
    turns = narrow(np.hstack([np.cos(angles), np.sin(angles)]), "f32")
    expected = [
        reference.qk_norm_rope(wide(x), wide(weight), wide(turns)[positions], 1e-6)
        for x, weight in zip((q, k), weights)
    ]
    kernel = device.kernel(KERNELS / "qk_norm_rope.tile", T=type, D=d)
    assert_all_close(kernel(q, k, *weights, positions, turns, q, k), expected)
