"""Kernels in JAX programs, on a GPU if there is one; and on JAX's arrays outside any trace."""

from functools import partial

import numpy as np
import pytest
import tilec
from samples import LISTS, NIBBLES, SOURCE, check_layouts, softmax

jax = pytest.importorskip("jax", reason="JAX is not installed")
jnp = jax.numpy

kernels = tilec.compile(SOURCE)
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


def randn(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def test_outputs_are_allocated_between_other_work():
    @jax.jit
    def step(x):
        low, sums = kernels.halves(tilec.kernels.softmax(x * 2, ROWS=2))
        return kernels.axpy(low[0], a=3, b=np.ones(4, np.float32), NEGATE=True), sums + 1

    x = randn(3, 8)
    p = softmax(2 * x)[:, :4]
    for ours, expected in zip(step(x), (-3 * p[0] - 1, p.sum(1, keepdims=True) + 1)):
        np.testing.assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.parametrize("name", "bool uint8 int16 bfloat16 float8_e4m3fn".split())
def test_types_and_transposes(name):
    x = abs(randn(5, 70) * 9).astype(getattr(jnp, name))
    y = jax.jit(lambda x: kernels.copy(x.T))(x)
    assert y.dtype == x.dtype and np.array_equal(y, x.T)


@pytest.mark.parametrize("x64", [False, True])
def test_64_bit_integers(x64):
    step = tilec.compile("""kernel k(x: i64[3], y: out i64[3], by: i64) grid(1) {
        store(y, load(x) * 0x100000000 // by + (load(x) >> 40));
    }""").k
    with jax.enable_x64(x64):
        y = jax.jit(partial(step, by=2**33))(np.array([-6, 0, 8]))
    assert y.tolist() == [-4, 0, 4] and y.itemsize == (8 if x64 else 4)


def test_bytes_that_hold_pairs():
    y, wide = jax.vmap(tilec.compile(NIBBLES).bump)(np.uint8([[[0x21]], [[0x43]]]))
    assert (y.tolist(), wide.tolist()) == ([[[0x32]], [[0x54]]], [[[1, 2]], [[3, 4]]])


def test_traced_numbers():
    traced = jax.jit(lambda x, a: kernels.axpy(x, a=a))
    for a in 0.5, -3, np.uint8(200), True:
        assert traced(jnp.ones(2), a).tolist() == [a, a]
    with jax.enable_x64():
        assert jax.jit(partial(kernels.fill, None, T="f64"))(0.1).tolist() == [0.1] * 3
    assert jax.vmap(traced, (None, 0))(jnp.ones(1), jnp.arange(3)).tolist() == [[0], [1], [2]]


def test_nested_vmaps():
    x, b = randn(3, 5), randn(5, 2)
    inner = jax.vmap(lambda x, b: kernels.axpy(x, b=b), (None, 1))
    outer = jax.jit(jax.vmap(inner, (0, None)))
    np.testing.assert_allclose(outer(x, b), 2 * x[:, None] + b.T, rtol=1e-6)
    assert outer(x[:0], b).shape == (0, 2, 5)


def test_a_written_array_is_a_reference():
    spread = tilec.compile(LISTS).spread

    def step(counts, x):
        total, tile = jax.new_ref(counts), jax.new_ref(jnp.zeros(1, int))
        assert kernels.bump(total, 2) is None and kernels.axpy(x, tile=tile)[1] is tile
        ys = [jax.new_ref(x), jax.new_ref(x[1:])]
        firsts = spread([x, x[1:]], ys)[1]
        return counts, total[...], tile[...], ys[1][...], firsts

    counts, x = jnp.arange(2), jnp.array([1.0, 5.0])
    expected = [[0, 1], [2, 3], [32], [10], [1, 5]]
    for run in step, jax.jit(step):
        assert [y.tolist() for y in run(counts, x)] == expected
    mapped = jax.jit(jax.vmap(step))(counts[None].repeat(2, 0), x[None].repeat(2, 0))
    assert [y.tolist() for y in mapped] == [[each, each] for each in expected]


@pytest.mark.parametrize(
    "message, call",
    [
        (r"writes 'counts'.*jax.new_ref", lambda x: kernels.bump(x.astype(int))),
        (r"cannot allocate the list 'ys'", lambda x: tilec.compile(LISTS).spread([x])),
        (r"`value` is traced", lambda x: kernels.fill(value=x[0])),
        (r"`b`", lambda x: kernels.axpy(x, b=x[1:])),
        (r"'b' must be an array", lambda x: kernels.axpy(x, b=[1.0])),
        (r"no parameter named 'stream'", lambda x: kernels.axpy(x, stream=0)),
        (r"JAX is tracing", lambda x: tilec.Sequence().add(kernels.axpy, x)),
    ],
)
def test_what_a_trace_refuses(message, call):
    with pytest.raises(tilec.ArgumentError, match=message):
        jax.jit(call)(jnp.ones(4))


def test_a_failure_at_launch_is_reported_and_a_close_is_survived():
    module = tilec.compile(SOURCE)
    fill = jax.jit(lambda by: module.fill(value=by, T="i8"))
    assert fill(5).tolist() == [5] * 3
    module.close()
    assert fill(7).tolist() == [7] * 3
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="fill.*value"):
        fill(300).block_until_ready()


def test_our_declarations_match_xlas_header():
    fields = {
        (
            "XlaFrame",
            "CallFrame",
        ): "api=api context=ctx operands=args results=rets attributes=attrs",
        ("XlaBuffers", "Args"): "count=size items=args",
        ("XlaAttributes", "Attrs"): "items=attrs",
        ("XlaBuffer", "Buffer"): "data=data rank=rank extents=dims",
        ("XlaArray", "Array"): "count=size data=data",
        ("XlaApi", "Api"): "make_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get",
        ("XlaErrorRequest", "Error_Create_Args"): "message=message code=errc",
        ("XlaStreamRequest", "Stream_Get_Args"): "context=ctx stream=stream",
        ("XlaExtension", "Metadata_Extension"): "kind=extension_base.type metadata=metadata",
        ("XlaMetadata", "Metadata"): "version.minor=api_version.minor_version traits=traits",
    }
    pairs = [
        (ours, f"XLA_FFI_{theirs}", *pair.split("="))
        for (ours, theirs), text in fields.items()
        for pair in text.split()
    ]
    headers = "xla/ffi/api/c_api.h", "python/native/xla.h"
    check_layouts(jax.ffi.include_dir(), headers, pairs, ["XLA_FFI_API_MAJOR == XLA_MAJOR_VERSION"])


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
