"""The shipped kernels that take f64 keep its precision, and leave it out of their modules."""

import math

import numpy as np
import pytest
from harness import KERNELS, assert_close, normal, tilec

ERROR = 2e-13  # of results of about 1; one step in f32 would leave 1e-8


@pytest.fixture
def shipped(device):
    statics = {"T": "f64"} if device.ahead_of_time else {}

    def shipped(name, file=None, **sizes):
        sizes = sizes if device.ahead_of_time else {}
        return device.kernel(KERNELS / f"{file or name}.tile", name, **statics, **sizes)

    return shipped


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@pytest.mark.parametrize("n", [77, 33000])
def test_softmax_of_doubles(shipped, n):
    x, labels = normal((1, n), "f64"), np.array([70])
    sizes, expected = {"TS": 128 if n < 128 else 4096}, log_softmax(x)
    assert_close(shipped("softmax", **sizes)(x), np.exp(expected), ERROR / n)
    assert_close(shipped("log_softmax", **sizes)(x), expected, ERROR)
    assert_close(shipped("cross_entropy", **sizes)(x, labels), -expected[:, 70], ERROR)


@pytest.mark.parametrize("n", [77, 33000])
def test_norms_of_doubles(shipped, n):
    x, w = normal((2, n), "f64", scale=1e-3), normal(n, "f64", 1)
    sizes = {"TS": 128 if n < 128 else 8192}
    rms = np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
    assert_close(shipped("rms_norm", **sizes)(x, w), x / rms * w, ERROR)
    assert_close(
        shipped("add_rms_norm", "rms_norm", **sizes)(x / 2, x / 2, w)[0], x / rms * w, ERROR
    )

    y, mean, rstd = shipped("layer_norm", **sizes)(x, w, w)
    scale = 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    z = (x - x.mean(1, keepdims=True)) * scale
    assert_close(y, z * w + w, ERROR)
    g = x * w
    dx = (g - g.mean(1, keepdims=True) - z * (g * z).mean(1, keepdims=True)) * scale
    assert_close(
        shipped("layer_norm_backward", "layer_norm", **sizes)(x, x, w, mean, rstd), dx, ERROR
    )
    if n < 128:
        dweight, _ = shipped("layer_norm_backward_weights", "layer_norm")(x, x, mean, rstd)
        assert_close(dweight, (x * z).sum(0), ERROR * 1e-3)


def test_products_of_doubles(shipped):
    a, b = normal((70, 90), "f64"), normal((90, 50), "f64", 1)
    sizes = {"BM": 32, "BN": 32, "BK": 16}
    assert_close(shipped("matmul", **sizes)(a, b), a @ b, ERROR)
    assert_close(shipped("matmul_nt", **sizes)(a, b.T.copy()), a @ b, ERROR)
    assert_close(shipped("matmul_batched", **sizes)(a[None], b[None])[0], a @ b, ERROR)


def test_elementwise_doubles(shipped):
    x = normal((3, 64), "f64")
    assert_close(shipped("gelu")(x), x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)), ERROR)
    assert_close(shipped("swiglu")(x, x), x * x / (1 + np.exp(-x)), ERROR)
    assert_close(shipped("cumulative_sum", FIT=64)(x), x.cumsum(1), ERROR)
    angles = np.arange(3)[:, None] * x[0, :32]
    turned = (x[:, :32] + 1j * x[:, 32:]) * np.exp(1j * angles)
    y = shipped("rope", D=64)(x[:, None], np.arange(3), x[0, :32])
    assert_close(y[:, 0], np.c_[turned.real, turned.imag], ERROR)


def test_a_module_has_them_only_if_asked():
    assert "f64" not in tilec(KERNELS / "gelu.tile", "-o", "-")
    assert "fma.rn.f64" in tilec(KERNELS / "gelu.tile", "-DT=f64", "-o", "-")
