"""The shipped optimiser."""

import numpy as np
import pytest
from harness import KERNELS, assert_close, narrow, normal, place, wide

SHAPES = [(70, 96), (96,), (1,), (0, 4), (3, 5, 7, 7), (), (2048,), (2049,)]


@pytest.mark.parametrize(
    "type, state, layout, step",
    [("f32", "f32", "dense", 1), ("bf16", "f32", "offset", 7), ("bf16", "bf16", "padded", 5000)],
)
def test_adamw(device, type, state, layout, step):
    def tensors(type, seed, power=1):
        made = [narrow(wide(normal(shape, type, seed)) ** power, type) for shape in SHAPES]
        return [place(np.asarray(x), layout if x.ndim else "dense") for x in made]

    arrays = tensors(type, 1), tensors(type, 2), tensors(state, 3), tensors(state, 4, power=2)
    before = [list(map(wide, each)) for each in arrays]
    lr, beta1, beta2, eps, decay = map(float, np.float32([0.1, 0.9, 0.999, 1e-8, 0.01]))
    kernel = device.kernel(KERNELS / "adamw.tile", T=type, STATE=state)
    after = kernel(*arrays, 1, lr, steps=np.array(step - 1, np.int32))
    for (p, g, m, v), actual in zip(zip(*before), zip(*after), strict=True):
        mean, square = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
        rate = lr / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)
        mean_error = 1e-6 * (abs(m) + abs(g))
        error = 1e-6 * abs(p) + rate * (mean_error + 5e-5 * abs(mean))  # five approximations
        assert_close(actual[0], p * (1 - lr * decay) - rate * mean, error)
        assert_close(actual[1], mean, mean_error)
        assert_close(actual[2], square, 1e-6 * square)
