"""Gradients in f64 keep its precision, which differences cannot show; so these are by hand."""

import numpy as np
from harness import KERNELS, assert_close, normal

ERROR = 1e-13
X, DY, W = normal((5, 77), "f64"), normal((5, 77), "f64", 1), normal(77, "f64", 2)


def shipped(device, name, *wanted):
    statics = {"T": "f64", "TS": 128} if device.ahead_of_time else {}
    return device.kernel(KERNELS / f"{name}.tile", name, grad=wanted, **statics)


def test_of_a_softmax(device):
    p = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    dx = shipped(device, "softmax", "input")(X, DY)
    assert_close(dx, p * (DY - (p * DY).sum(1, keepdims=True)), ERROR)


def test_of_a_norm(device):
    dx, dw, deps = shipped(device, "rms_norm", "x", "weight", "eps")(X, W, DY, eps=0.1)
    scale = ((X * X).mean(1, keepdims=True) + 0.1) ** -0.5
    inner = (DY * W * X).sum(1, keepdims=True) * scale**3
    assert_close(dx, DY * W * scale - X * inner / 77, ERROR)
    assert_close(dw, (DY * X * scale).sum(0), ERROR)
    assert_close(deps, -inner.sum() / 2, ERROR)


def test_of_a_product_and_of_inline_ptx(device):
    kernel = device.kernel(
        """
        fn times(a, b) { return a * b; }
        kernel k(a: f64[5, 77], b: f64[5, 77], c: out f64[5, 5]) grid(1) {
            let left = ptx("mul.rn.f64 $0, $1, $2;", times, sin(load(a)), 0.1 as f64);
            store(c, mma(left, transpose(load(b))));
        }""",
        grad=["a", "b"],
    )
    dc = normal((5, 5), "f64")
    da, db = kernel(X, DY, dc)
    assert_close(da, dc @ DY * np.cos(X) * 0.1, ERROR)
    assert_close(db, dc.T @ np.sin(X) * 0.1, ERROR)
