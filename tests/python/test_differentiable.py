"""Kernels as differentiable functions of PyTorch and JAX, on a GPU if there is one."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tilec

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
jax = pytest.importorskip("jax", reason="JAX is not installed")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SOURCE = """
# y = gain * exp(x) * w, and the sums of its rows.
kernel scaled[T, W else T, FLIP = false](
    x: T[...m, n], w: W[n], y: out T[...m, n], sums: out T[...m], e: out T[...m, n] = none,
    gain: f32 = 1,
) require(n <= 16) grid(m) {
    let power = exp(load(x[bid(0), :16]));
    let row = where(FLIP, -gain, gain) * power * load(w[:16]);
    store(y[bid(0), :16], row);
    store(sums[bid(0)], sum(row));
    if e != none { store(e[bid(0), :16], power); }
}

kernel scaled_backward[T](
    d_sums: T[...m], d_y: T[...m, n], y: T[...m, n], d_x: out T[...m, n], twice: bool = false,
) grid(m) {
    store(d_x[bid(0), :16], (load(d_y[bid(0), :16]) + load(d_sums[bid(0)])) * load(y[bid(0), :16]));
}"""
kernels = tilec.compile(SOURCE)


def by_hand(w, e, d_y, d_sums, gain=1, FLIP=False):
    d_y = (d_y + d_sums[..., None]) * (-gain if FLIP else gain)
    return d_y * e * w, (d_y * e).reshape(-1, e.shape[-1]).sum(0)


def reference(exp, x, w, gain=1):
    y = gain * exp(x) * w
    return y, y.sum(-1)


BACKWARDS = {"derived": None, "by hand": by_hand}
each_backward = pytest.mark.parametrize("backward", BACKWARDS.values(), ids=BACKWARDS)


def tensors(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True) for shape in shapes]


def with_gradients(function, *inputs):
    y, sums = function(*inputs)
    loss = y.sin().sum() + sums.square().sum()
    return y, sums, *torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])


@each_backward
def test_gradients_with_scalars_and_static_values(backward):
    scaled, (x, w) = kernels.scaled.differentiable(backward=backward), tensors((2, 3, 5), 5)
    for inputs in (x, w), (x.transpose(0, 1), w.detach()), (x.detach(), w):
        ours = with_gradients(lambda x, w: scaled(x, w, 0.5, FLIP=True), *inputs)
        expected = with_gradients(lambda x, w: reference(torch.exp, x, w, -0.5), *inputs)
        torch.testing.assert_close(ours, expected)
        assert ours[0].stride() == inputs[0].stride()
    (unused,) = torch.autograd.grad(scaled(x, w=w)[1].sum(), w)
    torch.testing.assert_close(unused, x.exp().sum((0, 1)))


@each_backward
def test_gradcheck(backward):
    scaled = kernels.scaled.differentiable(backward=backward)
    assert torch.autograd.gradcheck(scaled, tensors((2, 3), 3, dtype=torch.float64))


def test_a_kernel_as_the_backward():
    scaled, (x, w) = kernels.scaled.differentiable(backward=kernels.scaled_backward), tensors(5, 5)
    expected = with_gradients(lambda x, w: reference(torch.exp, x, w), x, w.detach())
    torch.testing.assert_close(with_gradients(scaled, x, w.detach()), expected)
    with pytest.raises(tilec.ArgumentError, match="'w' needs a gradient.* no 'd_w'"):
        with_gradients(scaled, x, w)


@each_backward
def test_one_compiled_graph_serves_every_size(backward):
    from torch._dynamo.testing import CompileCounterWithBackend

    scaled = kernels.scaled.differentiable(backward=backward)
    backend = CompileCounterWithBackend("inductor" if DEVICE == "cuda" else "aot_eager")
    step = lambda x, w: scaled(x * 2, w, gain=x.shape[0], FLIP=True)
    torch._dynamo.reset()
    traced = torch.compile(step, fullgraph=True, dynamic=True, backend=backend)
    for m, n in (3, 5), (4, 9):
        inputs = tensors((m, n), n)
        torch.testing.assert_close(with_gradients(traced, *inputs), with_gradients(step, *inputs))
    assert backend.frame_count == 1


@each_backward
def test_an_exported_program_keeps_its_gradients(backward):
    class Model(torch.nn.Module):
        scaled = kernels.scaled.differentiable(backward=backward)

        def forward(self, x, w):
            return self.scaled(x + 1, w)

    shapes, file = [{0: torch.export.Dim("rows", min=2)}, None], io.BytesIO()
    program = torch.export.export(Model(), tuple(tensors((3, 5), 5)), dynamic_shapes=shapes)
    torch.export.save(program, file)
    loaded, inputs = torch.export.load(file).module(), tensors((7, 5), 5)
    torch.testing.assert_close(with_gradients(loaded, *inputs), with_gradients(Model(), *inputs))


def test_an_operators_name_follows_from_its_source():
    script = f"import tilec; print(tilec.compile({SOURCE!r}, name='other').scaled._digest())"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert other.strip() == kernels.scaled._digest()
    changed = tilec.compile(SOURCE + " ").scaled, kernels.scaled.fix(FLIP=True)
    assert len({kernel._digest() for kernel in (kernels.scaled, *changed)}) == 3


@each_backward
def test_autocast_changes_only_what_fits_no_variant(backward):
    x, w = tensors((3, 5), 5)
    for kernel, dtype in (kernels.scaled, x.dtype), (kernels.scaled.fix(T="bf16"), torch.bfloat16):
        with torch.autocast(DEVICE, torch.bfloat16):
            y, _ = kernel.differentiable(backward=backward)(x, w)
        (d_w,) = torch.autograd.grad(y.sum(), w)
        assert y.dtype == dtype
        torch.testing.assert_close(d_w, x.to(dtype).float().exp().sum(0), rtol=0.01, atol=0)


def test_a_backward_may_return_what_it_was_given():
    add = tilec.compile("""kernel add(a: f32[4], b: f32[4], y: out f32[4]) grid(1) {
        store(y, load(a) + load(b));
    }""").add.differentiable(backward=lambda d_y: (d_y, d_y))
    a, b = tensors(4, 4)
    add(a, b).sum().backward()
    assert a.grad.tolist() == b.grad.tolist() == [1] * 4


def test_what_is_refused():
    with pytest.raises(tilec.ArgumentError, match="takes 'dy', but can be given only x, w"):
        kernels.scaled.differentiable(backward=lambda dy: dy)
    with pytest.raises(tilec.ArgumentError, match="neither change an array nor take a list"):
        tilec.kernels.adamw.differentiable()
    scaled, (x, gain) = kernels.scaled.differentiable(backward=by_hand), tensors(5, ())
    with pytest.raises(tilec.ArgumentError, match="the scalar 'gain' requires a gradient"):
        scaled(x, x, gain)
    with pytest.raises(tilec.ArgumentError, match="no forward-mode derivative"):
        torch.func.jvp(scaled, (x, x), (x, x))
    (d_x,) = torch.autograd.grad(scaled(x, x)[1], x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        d_x.sum().backward()


def test_a_function_is_pickled_and_takes_numpys_arrays():
    scaled = pickle.loads(pickle.dumps(kernels.scaled.differentiable(backward=by_hand)))
    assert scaled(np.zeros(2, "f4"), np.ones(2, "f4"), 3)[1] == 6


@each_backward
@pytest.mark.parametrize("rowwise", [False, True])
def test_jax_maps_and_compiles_gradients(backward, rowwise):
    scaled = kernels.scaled.differentiable(backward=backward, rowwise=rowwise)
    x, w = (each.detach().cpu().numpy() for each in tensors((2, 3, 5), 5))

    def gradients(function):
        def loss(x, w):
            y, sums = function(x, w)
            return jax.numpy.sin(y).sum() + (sums * sums).sum()

        both = jax.grad(loss, (0, 1))
        inside = jax.grad(lambda w: jax.vmap(function, (0, None))(x, w)[1].sum())
        return *both(x, w), *jax.jit(jax.vmap(both, (0, None)))(x, w), jax.jit(inside)(w)

    ours = gradients(lambda x, w: scaled(x, w, 0.5, FLIP=True))
    for found, expected in zip(ours, gradients(lambda x, w: reference(jax.numpy.exp, x, w, -0.5))):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_jax_maps_independent_rows_in_one_launch():
    scaled = kernels.scaled.differentiable(backward=by_hand, rowwise=True)
    mapped = jax.vmap(jax.vmap(jax.jit(scaled), (1, None)), (0, None))
    gradient = jax.jit(jax.grad(lambda x, w: mapped(x, w)[1].sum(), 1))
    x, w = np.zeros((2, 5, 3), "f4"), np.ones(5, "f4")
    assert gradient(x, w).tolist() == [6] * 5
    (line,) = (line for line in gradient.lower(x, w).as_text().split("\n") if "@tilec(" in line)
    assert "(tensor<2x3x5xf32>, tensor<5xf32>)" in line
    assert jax.vmap(scaled, (None, 0))(w * 0, x[0].T + 2)[1].tolist() == [10] * 3
    with pytest.raises(tilec.ArgumentError, match="'dweight' has no batch axes"):
        tilec.kernels.layer_norm_backward_weights.differentiable(rowwise=True)


def test_jax_differentiates_a_plain_call_and_its_scalars():
    x, w = np.zeros(4, "f4"), np.arange(4, dtype="f4")
    gradients = jax.grad(lambda w, gain: kernels.scaled(x, w, gain=gain)[1], (0, 1))
    assert [each.tolist() for each in jax.jit(gradients)(w, 3.0)] == [[3] * 4, 6]
