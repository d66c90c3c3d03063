"""What a plain call owes to PyTorch: odd tensors, traces, versions and gradients."""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import warnings

import pytest
import tilec
from samples import SOURCE

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from tilec import _tensors  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*a plain call drops")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
kernels = tilec.compile(SOURCE)
double = kernels.axpy
names = (f"tilec_tensors::op{number}" for number in itertools.count())
TRUST_CPU = "TILEC_TEST_TRUST_CPU" in os.environ


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def x(request):
    """Four ones. A first call lets the extension take its short cuts, which are for a GPU."""
    ones = torch.ones(4, device=request.param)
    double(ones)
    if TRUST_CPU:
        tilec._native.trust(ones, _tensors._layout())
    return ones


@pytest.mark.skipif(TRUST_CPU, reason="this is that run")
def test_the_short_cuts_decide_alike():
    """Trust lasts as long as the process, so these tests run again in one that trusts the CPU."""
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not cuda and not freed"]
    environment = os.environ | {"TILEC_TEST_TRUST_CPU": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_a_usual_call_runs_no_python(x):
    if not x.is_cuda and not TRUST_CPU:
        pytest.skip("tensors on the CPU are checked one by one")
    y, weight, frames = torch.empty_like(x), torch.nn.Parameter(x), []
    with torch.no_grad():
        double(x, y, b=weight)
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
        double(x, y, b=weight)
        sys.setprofile(None)
    assert frames == []


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, [3], [1], storage_offset=1, device=inner.device)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)


class Tagged(torch.Tensor):
    """Has memory of its own."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        with torch._C._DisableTorchDispatch():
            return function(*args, **kwargs or {})


ODD_TENSORS = {
    r"negated lazily.*resolve_neg": lambda x: torch.complex(x, x).conj().imag,
    r"negated": lambda x: x._neg_view(),
    r"conjugated lazily": lambda x: torch.complex(x, x).conj(),
    r"stands for zeros": lambda x: torch._efficientzerotensor(4, device=x.device),
    r"sparse_coo.*to_dense": lambda x: x.to_sparse(),
    r"sparse_csr.*to_dense": lambda x: x[None].to_sparse_csr(),
    r"nested": lambda x: torch.nested.nested_tensor([x, x[1:]]),
    r"nested tensor": lambda x: torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged),
    r"meta device": lambda x: x.to("meta"),
    r"MaskedTensor.*plain tensor": lambda x: torch.masked.masked_tensor(x, x > 0),
    r"Wrapper.*plain tensor": Wrapper,
    r"torch.func": torch._to_functional_tensor,
}


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize("message", ODD_TENSORS)
def test_a_tensor_whose_memory_is_not_its_value(x, message):
    odd = ODD_TENSORS[message](x)
    for name, arguments in ("x", {"x": odd}), ("y", {"x": x, "y": odd}):
        with pytest.raises(tilec.ArgumentError, match=f"cannot pass '{name}': .*{message}"):
            double(**arguments)


def test_freed_storage(x):
    rest = x[1:]
    x.untyped_storage().resize_(0)
    with pytest.raises(tilec.ArgumentError, match="x.*(freed|null)"):
        double(rest)


def test_a_sliced_dtensor(monkeypatch):
    pytest.importorskip("torch", minversion="2.5")
    from torch import distributed
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    x = DTensor.from_local(torch.ones(4), init_device_mesh("cpu", (1,)), [Replicate()])[1:]
    with pytest.raises(tilec.ArgumentError, match=r"DTensor.*to_local\(\)"):
        double(x)
    assert double(x.to_local()).tolist() == [2] * 3
    distributed.destroy_process_group()


def test_tensors_that_are_their_memory(x):
    class Named(torch.Tensor):
        pass

    parameter = torch.nn.Parameter(x, requires_grad=False)
    tagged = torch.Tensor._make_subclass(Tagged, x)
    for same in parameter, x.as_subclass(Named), tagged, (-x)._neg_view().resolve_neg():
        assert double(same, torch.empty_like(x)).tolist() == [2] * 4
    assert double(x, x._lazy_clone()).tolist() == [2] * 4 and x.tolist() == [1] * 4


class Model(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, x):
        return x + self.call(x)


def jit_trace(model, x):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    return torch.jit.trace(model, x)


TRACERS = {
    "jit": jit_trace,
    "make_fx": lambda model, x: make_fx(model)(x),
    "pre_dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "fake": lambda model, x: make_fx(model, tracing_mode="fake")(x),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "fx": lambda model, x: torch.fx.symbolic_trace(model),
    "vmap": lambda model, x: lambda x: torch.vmap(model)(x[None])[0],
    "functionalize": lambda model, x: torch.func.functionalize(model),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_trace_keeps_the_kernel_or_is_refused(x, tracer):
    if tracer in ("jit", "fx", "vmap", "functionalize"):
        with pytest.raises(tilec.ArgumentError, match="torch_op"):
            TRACERS[tracer](Model(double), x)(x)
    else:
        assert TRACERS[tracer](Model(double), x)(5 * x).tolist() == [15] * 4
    operator = double.torch_op(next(names))
    assert TRACERS[tracer](Model(lambda x: operator(x)), x)(5 * x).tolist() == [15] * 4


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return double(x)

    @staticmethod
    def backward(context, gradient):
        return double(gradient.contiguous())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_keeps_an_autograd_function(x):
    assert jit_trace(Model(Doubling.apply), x)(5 * x).tolist() == [15] * 4


def test_what_does_not_lose_the_kernel_is_let_through(x):
    compiled = torch.compile(Model(double), backend="aot_eager")
    assert [compiled(n * x).tolist() for n in (1, 5)] == [[3] * 4, [15] * 4]
    assert torch.compile(Model(double), backend="eager")(x._neg_view()).tolist() == [-3] * 4
    with FlopCounterMode(display=False):
        assert double(x).tolist() == [2] * 4


def test_a_write_bumps_the_version(x):
    y = x.clone().requires_grad_().exp()
    versions = x._version, y._version
    with torch.no_grad():
        with pytest.raises(tilec.ArgumentError):
            double(x, y[1:])
        double(x[1:], y[1:])
    assert (x._version, y._version) == (versions[0], versions[1] + 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    assert double(x)._version == 0
    with torch.inference_mode():
        assert double(x, x.clone()).tolist() == [2] * 4


def test_a_kernel_that_fails_halfway_has_written():
    failing = tilec.compile("""kernel k(y: inout f32[1]) grid(1) {
        store(y, 1);
        assert(load(y[0]) == 0, "it is one");
    }""").k
    y = torch.zeros(1)
    with pytest.raises(tilec.KernelAssertionError):
        failing(y)
    assert y._version == 1


def test_a_dropped_gradient_warns(x):
    weight = torch.nn.Parameter(x.clone())
    for name, value in ("b", weight), ("y", weight * 1), ("a", weight[0]):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            double(x, **{name: value})
        (ours,) = (each for each in caught if "a plain call drops" in str(each.message))
        assert f"'{name}' requires a gradient" in str(ours.message) and ours.filename == __file__
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="'x' has a tangent"):
        double(forward_ad.make_dual(x, x))


def test_no_warning_where_no_gradient_is_lost(x):
    weight = torch.nn.Parameter(x)
    for mode in torch.no_grad(), torch.inference_mode(), contextlib.nullcontext():
        with mode:
            double(weight if not torch.is_grad_enabled() else weight.detach())
    kernels.positive(weight[:1])
    tilec.compile("kernel k(x: f32[4], y: out bool[4]) grid(1) { store(y, load(x) > 0); }").k(
        weight
    )
    assert double.torch_op(next(names))(weight).requires_grad
    Doubling.apply(weight).sum().backward()
    assert weight.grad.tolist() == [2] * 4


def test_a_model_that_holds_a_kernel_is_saved_whole(x):
    file = io.BytesIO()
    torch.save(Model(double.fix(NEGATE=True)), file)
    file.seek(0)
    assert torch.load(file, weights_only=False)(x).tolist() == [-1] * 4
