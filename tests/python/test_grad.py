"""kernel.grad as Python has it. What it computes is tested in tests/gradients."""

import pickle

import numpy as np
import pytest
import tilec

SOURCE = """
kernel scale[B = 4](x: f32[...m, n], w: f32[n] = none, y: out f32[...m, n], by: f32 = 2)
    require(n <= B) grid(m)
{
    var row = load(x[bid(0), :B]) * by;
    if w != none {
        row *= load(w[:B]);
    }
    store(y[bid(0), :B], row);
}"""
X, W = np.arange(30, dtype=np.float32).reshape(2, 3, 5), np.full(5, 3, np.float32)


def test_a_gradient_keeps_static_values_and_batch_axes():
    gradient = tilec.compile(SOURCE).scale.fix(B=8).grad("w", "x", "by")
    assert repr(gradient) == "<kernel scale_grad_w_x_by[B=8](x, w, d_y, by, d_w, d_x, d_by)>"
    for kernel in gradient, pickle.loads(pickle.dumps(gradient)):
        d_w, d_x, d_by = kernel(X, W, np.ones_like(X))
        assert (d_w == 2 * X.sum((0, 1))).all() and d_by == 3 * X.sum()
        assert d_x.shape == X.shape and (d_x == 6).all()


def test_an_optional_array_is_needed_only_for_its_own_gradient():
    scale = tilec.compile(SOURCE).scale
    assert (scale.grad("x")(X, d_y=X, B=8) == 2 * X).all()
    with pytest.raises(tilec.ArgumentError, match="`w`|'w'"):
        scale.grad("w")(X, d_y=X, B=8)


def test_bad_requests():
    scale = tilec.compile(SOURCE).scale
    with pytest.raises(tilec.Error, match="name the parameters"):
        scale.grad()
    with pytest.raises(tilec.ArgumentError, match="takes the names of parameters"):
        scale.grad(["x"])
    with pytest.raises(tilec.Error, match="a gradient has no gradient of its own"):
        scale.grad("x").grad("w")
