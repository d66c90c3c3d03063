"""JAX arrays, whose streams we do not know."""

import os

import numpy as np
import pytest
import tilec

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax", reason="JAX is not installed")

slow = tilec.compile("""kernel slow(x: f32[n], y: out f32[n]) grid(1) {
    for i in range(0, n, 1024) { store(y[i +: 1024], load(x[i +: 1024]) * 2); }
}""").slow


@pytest.fixture
def gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("there is no GPU")


def test_an_array_on_the_cpu():
    x = jax.device_put(np.arange(5, dtype=np.float32), jax.devices("cpu")[0])
    assert slow(x + 1).tolist() == [2, 4, 6, 8, 10]


def test_tracing_is_refused():
    with pytest.raises(tilec.ArgumentError, match="'x': JAX is tracing"):
        jax.jit(slow)(np.ones(4, np.float32))


def test_jax_sees_all_that_the_kernel_writes(gpu):
    for _ in range(3):  # the first round gives the kernel the time that JAX takes to compile
        x, y = jax.numpy.ones(1 << 22), jax.numpy.zeros(1 << 22)
        assert int((slow(x, y) != 2).sum()) == 0


def test_an_input_outlives_its_last_reference(gpu):
    for _ in range(3):
        y = jax.numpy.zeros(1 << 22)
        slow(jax.numpy.ones(1 << 22), y, stream=0)
        jax.numpy.full(1 << 22, 7.0).block_until_ready()
        slow.synchronize(stream=0)
        assert int((y != 2).sum()) == 0


def test_an_array_with_a_host_copy_is_not_written(gpu):
    y = jax.numpy.zeros(4)
    assert not np.asarray(y).any()
    with pytest.raises(tilec.ArgumentError, match="'y': JAX has a host copy"):
        slow(jax.numpy.ones(4), y)
