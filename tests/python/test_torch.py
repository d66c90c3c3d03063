"""PyTorch tensors, on the CPU and on a GPU where there is one; operators; the examples."""

import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import tilec
from samples import LISTS, ROOT, SOURCE, check_layouts

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
kernels = tilec.compile(SOURCE)
softmax = tilec.load(ROOT / "kernels/softmax.tile").softmax
names = (f"tilec_test::op{number}" for number in itertools.count())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def place(request):
    torch.manual_seed(0)
    return request.param


class Plain(torch.Tensor):
    """As tensors were before the C exchange API."""

    __dlpack_c_exchange_api__ = None


@pytest.mark.parametrize("kind", [torch.Tensor, Plain])
@pytest.mark.parametrize("name", "bool uint8 int64 half bfloat16 float8_e4m3fn float8_e5m2".split())
def test_types_and_strides(place, name, kind):
    x = (torch.randn(40, 90, device=place).abs() * 9).to(getattr(torch, name))
    for view in x, x.T, x[1::3, 5:], x[:1].expand(3, -1), x[:0]:
        y = kernels.copy(view.as_subclass(kind))
        assert (y.dtype, y.device) == (x.dtype, x.device) and torch.equal(y.float(), view.float())


@pytest.mark.parametrize("kind", [torch.Tensor, Plain, torch.nn.Parameter])
def test_tensors_that_require_gradients(place, kind):
    x = torch.randn(4, 1000, device=place, requires_grad=True)
    y = torch.empty_like(x)
    with pytest.warns(UserWarning, match="softmax: 'input' requires a gradient"):
        assert softmax(x.as_subclass(kind), output=y, T=torch.float32, TS=2048) is y
    torch.testing.assert_close(y, x.softmax(-1))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(4, dtype=torch.complex64),
        lambda: torch.ones(4, device="meta"),
        lambda: torch.ones(4).to_sparse(),
        lambda: torch.ones([1] * 7),
    ],
)
def test_tensors_that_cannot_pass(make):
    with pytest.raises(tilec.ArgumentError, match="axpy.*x"):
        kernels.axpy(make())


@needs_gpu
def test_a_cpu_tensor_among_gpu_ones():
    with pytest.raises(tilec.ArgumentError, match="'x' is on a GPU but 'b' is on the CPU"):
        kernels.axpy(torch.ones(4).cuda(), b=torch.ones(4))


@needs_gpu
@pytest.mark.parametrize("kind", [torch.Tensor, Plain])
def test_the_launch_follows_the_current_stream(kind):
    x = torch.zeros(100, device="cuda").as_subclass(kind)
    kernels.axpy(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert kernels.axpy(x.fill_(1)).tolist() == [2] * 100


@needs_gpu
def test_pinned_tensors_beside_gpu_ones():
    x, y = torch.ones(100).pin_memory(), torch.zeros(100).pin_memory()
    assert kernels.axpy(x, b=x.cuda()).is_cuda
    b = x.cuda()
    kernels.axpy(x, y, a=0, b=b)
    torch.cuda._sleep(50_000_000)
    assert kernels.axpy(x, y, b=b).tolist() == [3] * 100


@needs_gpu
@pytest.mark.parametrize("kind", [torch.Tensor, Plain])
def test_a_given_stream_follows_the_current_one_and_keeps_its_arrays(kind):
    side, y = torch.cuda.Stream(), torch.zeros(100, device="cuda")
    kernels.axpy(torch.zeros(100, device="cuda").fill_(0), y)
    torch.cuda._sleep(20_000_000)
    with torch.cuda.stream(side):
        torch.cuda._sleep(10_000_000)
    x = torch.full([100], 4.0, device="cuda").as_subclass(kind)
    address = x.data_ptr()
    kernels.axpy(x, y, stream=side)
    del x
    assert torch.zeros(100, device="cuda").data_ptr() != address
    kernels.axpy.synchronize(stream=side)
    assert y.tolist() == [8] * 100


@needs_gpu
def test_memory_that_a_graph_allocates(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")
    script = """if True:
        import tilec, torch
        softmax = tilec.load("kernels/softmax.tile").softmax
        x, graph = torch.randn(4, 1000, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = softmax(x * 2)
        graph.replay()
        torch.testing.assert_close(y, (x * 2).softmax(1))"""
    run_python("-c", script)


@needs_gpu
@pytest.mark.parametrize("as_operator", [False, True])
def test_cuda_graphs_from_the_first_launch(as_operator):
    kernel = tilec.load(ROOT / "kernels/softmax.tile").softmax
    call = kernel.torch_op(next(names)) if as_operator else kernel
    x, graph = torch.zeros(8, 1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call(x)
    del kernel, call
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, x.softmax(-1))


@needs_gpu
def test_tuning_and_asserts():
    counts = torch.zeros(50, dtype=torch.int32, device="cuda")
    best = kernels.bump.tune(counts)
    assert [trial.seconds is None for trial in best.trials] == [True, False, False]
    best(counts)
    assert counts.tolist() == [1] * 50
    kernels.positive(torch.zeros(1, device="cuda"))
    with pytest.raises(tilec.KernelAssertionError, match="x must be positive"):
        kernels.positive.synchronize(counts)


def test_operators_pass_pytorchs_own_checks(place):
    x, counts = torch.randn(40, device=place), torch.zeros(9, dtype=torch.int32, device=place)
    tile = torch.zeros(1, dtype=torch.int64, device=place)
    for kernel, given, args in [
        (kernels.halves, [], (x.view(2, 20),)),
        (kernels.axpy, [], (x,)),
        (kernels.axpy, ["tile"], (x, 0.5, x, tile)),
        (kernels.axpy, ["y"], (x, x.clone())),
        (kernels.bump, [], (counts, 3)),
    ]:
        torch.library.opcheck(kernel.torch_op(next(names), given=given), args)


def test_one_compiled_graph_serves_every_size(place):
    from torch._dynamo.testing import CompileCounterWithBackend

    halves, bump = kernels.halves.torch_op(next(names)), kernels.bump.torch_op(next(names))
    backend = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def step(x, counts):
        bump(counts, x.shape[0])
        low, sums = halves(x * 2)
        return low + 1, sums.sum(1)

    counts = torch.zeros(4, dtype=torch.int32, device=place)
    for rows, half in (3, 10), (5, 17), (7, 40):
        x = torch.randn(rows, 2 * half, device=place)
        torch.testing.assert_close(step(x, counts), (x[:, :half] * 2 + 1, x[:, :half].sum(1) * 2))
    assert backend.frame_count == 1 and counts.tolist() == [15] * 4


def test_an_operator_keeps_leading_axes(place):
    op = softmax.torch_op(next(names))
    for shape in (10,), (2, 3, 4, 10):
        x = torch.randn(shape, device=place).movedim(0, max(len(shape) - 2, 0))
        torch.library.opcheck(op, (x,))
        torch.testing.assert_close(op(x), x.softmax(-1))


def test_lists_of_parameters(place):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.Linear(7, 1)).to(place)
    params = list(model.to(memory_format=torch.channels_last).parameters())
    ours = [p.detach().clone().requires_grad_() for p in params]
    means, squares = ([torch.zeros_like(p) for p in params] for _ in range(2))
    optimizer = torch.optim.AdamW(params)
    for step in 1, 2:
        for p in params:
            p.grad = torch.randn(p.shape, device=place)
        optimizer.step()
        with torch.no_grad():
            tilec.kernels.adamw(ours, [p.grad for p in params], means, squares, step)
    torch.testing.assert_close(ours, params)
    assert {p._version for p in ours} == {2}
    with pytest.warns(UserWarning, match="'params' requires a gradient"):
        tilec.kernels.adamw(ours, means, means, squares, 3)


def test_an_operator_on_lists(place):
    spread = tilec.compile(LISTS).spread
    with pytest.raises(tilec.ArgumentError, match="cannot allocate the list 'ys'"):
        spread.torch_op(next(names))
    op = spread.torch_op(next(names), given=["ys"])
    xs = [torch.randn(shape, device=place) for shape in [(3, 5), (9,)]]
    ys = [torch.empty_like(x) for x in xs]
    firsts = torch.compile(op, fullgraph=True, backend="aot_eager")(xs, ys)
    torch.testing.assert_close([*ys, firsts[1]], [2 * xs[0], 2 * xs[1], xs[1][0]])


def test_an_extent_that_only_the_library_knows(place):
    padded = tilec.compile("""kernel k[N = next_pow2(n)](x: f32[n], y: out f32[N]) grid(1) {
        store(y[:N], load(x[:N]));
    }""").k.torch_op(next(names))
    step = torch.compile(lambda x: padded(x).flip(0), fullgraph=True, dynamic=True, backend="eager")
    assert step(torch.ones(3, device=place)).tolist() == [0, 1, 1, 1]
    assert step(torch.ones(6, device=place)).tolist() == [0, 0, 1, 1, 1, 1, 1, 1]


def test_operators_that_cannot_be_made():
    with pytest.raises(tilec.ArgumentError, match="needs a tensor argument"):
        kernels.fill.torch_op(next(names))
    with pytest.raises(tilec.ArgumentError, match="writes no array named 'x'"):
        kernels.axpy.torch_op(next(names), given=["x"])


def run_python(*args):
    done = subprocess.run([sys.executable, *args], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("flags", [[], ["--compile"]])
def test_the_layer_norm_example(flags, quick_compile, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["layer_norm.py", *flags])
    runpy.run_path(str(ROOT / "examples/python/layer_norm.py"), run_name="__main__")
    assert "the loss fell" in capsys.readouterr().out


def test_the_distributed_example(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    output = run_python(*torchrun.split(), "examples/python/distributed.py")
    assert "rank 0 of 2" in output and "rank 1 of 2" in output


def test_our_dlpack_declarations_match_the_real_header():
    fields = [
        *[("PackTensor", "DLTensor", *pair) for pair in [("rank", "ndim"), ("code", "dtype")]],
        ("PackTensor", "DLTensor", "device_id", "device.device_id"),
        ("PackTensor", "DLTensor", "byte_offset", "byte_offset"),
        ("PackVersioned", "DLManagedTensorVersioned", "flags", "flags"),
        ("PackVersioned", "DLManagedTensorVersioned", "tensor", "dl_tensor"),
        ("PackExchange", "DLPackExchangeAPI", "describe", "dltensor_from_py_object_no_sync"),
        ("PackExchange", "DLPackExchangeAPI", "current_stream", "current_work_stream"),
    ]
    facts = ["+PACK_E4M3 == kDLFloat8_e4m3fn", "+PACK_CUDA_MANAGED == kDLCUDAManaged"]
    headers = "ATen/dlpack.h", "python/native/dlpack.h"
    check_layouts(Path(torch.__file__).parent / "include", headers, fields, facts)
