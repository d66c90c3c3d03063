"""tilec.Sequence and Kernel.prepare: on the interpreter, the simulated driver and PyTorch's GPU."""

import gc
import pickle
import re
import weakref

import numpy as np
import pytest
import tilec
from numpy.testing import assert_array_equal
from samples import ROOT, SOURCE
from test_simulated import Exported, Interfaced, X, captured, counts, failing, other  # noqa: F401
from test_simulated import pytestmark as simulated

kernels = tilec.compile(SOURCE)
linked = tilec.compile("""
kernel product(a: f16[m, k], b: f16[n, k], c: out f16[m, n]) grid(cdiv(m, 16), cdiv(n, 32)) {
    let i, j = bid(0) * 16, bid(1) * 32;
    var acc = zeros([16, 32]);
    for p in range(0, k, 64) {
        acc = mma(load(a[i +: 16, p +: 64]), transpose(load(b[j +: 32, p +: 64])), acc);
    }
    store(c[i +: 16, j +: 32], acc);
}

kernel double_each(x: f32[count][n], y: out f32[count][n]) grid(cdiv(n, 64), count) {
    store(y[bid(1)][bid(0) * 64 +: 64], 2 * load(x[bid(1)][bid(0) * 64 +: 64]));
}

kernel clear_rows(x: out u8[m, n]) grid(m) {
    for j in range(0, n, 4096) { store(x[bid(0), j +: 4096], 0); }
}

kernel rows[BN, K](x: f16[1, K], w: f16[n, K], y: out f16[1, n]) grid(cdiv(n, BN)) {
    let j = bid(0) * BN;
    store(y[0, j +: BN], sum(load(x[0]) * load(w[j +: BN]), axis = 1));
}""")


def on_gpu(host):
    return Interfaced(host, stream=1)


def columns(array, host, start, stop):
    """A view of some columns of `array`, which is a copy of `host`."""
    part = host[:, start:stop]
    data = array.address + start * host.itemsize, False
    return Interfaced(part, stream=1, data=data, strides=part.strides)


def early_loads(sequence, index):
    return set(re.findall(r"load (\w+) .*: before the wait", sequence.explain(index).plan))


def test_on_the_cpu():
    x, step, factor = X.copy(), tilec.Sequence(), np.array(3.0)
    y = step.add(kernels.axpy, x, a=factor, TS=128)
    step.add(kernels.axpy, y, x, NEGATE=True)
    factor[()] = 5
    assert len(step) == 2 and not y.any()
    step()
    step()
    step.synchronize()
    assert_array_equal(x, 36 * X)
    assert "TS=128" in step.explain(0).plan


def test_misuse():
    step = tilec.Sequence()
    with pytest.raises(tilec.ArgumentError, match="records kernels, not function"):
        step.add(lambda: None)
    with pytest.raises(tilec.ArgumentError, match="`x`"):
        step.add(kernels.axpy, X.astype(np.int32))
    with pytest.raises(tilec.ArgumentError, match="give it to the replay"):
        step.add(kernels.axpy, X, stream=0)
    step.add(kernels.axpy, X)
    with pytest.raises(tilec.ArgumentError, match="on the CPU"):
        step(stream=0)
    with pytest.raises(tilec.ArgumentError, match="cannot be pickled"):
        pickle.dumps(step)
    step()
    with pytest.raises(tilec.ArgumentError, match="takes no more"):
        step.add(kernels.axpy, X)
    with pytest.raises(tilec.ArgumentError, match="a tuple or a dictionary"):
        kernels.axpy.prepare([X])
    assert len(step) == 1


@simulated
def test_replays_alone_and_in_a_capture(other):  # noqa: F811
    x, y, step = on_gpu(X), on_gpu(X), tilec.Sequence()
    assert step.add(kernels.axpy, x, y) is y
    step.add(kernels.axpy, y, x, 3)
    with pytest.raises(tilec.ArgumentError, match="on the CPU, but the sequence's are not"):
        step.add(kernels.axpy, X)
    with captured(other) as replay:
        step(stream=other.value)
    assert_array_equal(x.get(), X)
    replay()
    step()
    assert_array_equal(x.get(), 36 * X)


@simulated
def test_it_keeps_its_arrays_and_outlasts_a_close():
    x, step, graphs = on_gpu(X), tilec.Sequence(), counts().graphs
    with tilec.compile(SOURCE) as module:
        step.add(module.axpy, x, x)
        x = weakref.ref(x)
        step()
        assert_array_equal(x().get(), 2 * X)
    with pytest.raises(tilec.ArgumentError, match="closed"):
        step()
    del step
    gc.collect()
    assert x() is None and counts().graphs == graphs


@simulated
def test_streams(other):  # noqa: F811
    known, unknown, mixed = tilec.Sequence(), tilec.Sequence(), tilec.Sequence()
    known.add(kernels.axpy, on_gpu(X), on_gpu(X))
    unknown.add(kernels.axpy, on_gpu(X), Exported(X))
    mixed.add(kernels.axpy, on_gpu(X), Interfaced(X, stream=other.value))
    with failing("cuStreamSynchronize"):
        known()
        with pytest.raises(tilec.DeviceError, match="waiting"):
            unknown()
        with pytest.raises(tilec.ArgumentError, match="several streams"):
            mixed()
        mixed(stream=other.value)


@simulated
def test_a_failed_assert_reaches_the_caller():
    x, step = on_gpu(np.ones(1, np.float32)), tilec.Sequence()
    step.add(kernels.axpy, x, x, -1)
    step.add(kernels.positive, x)
    step()
    with pytest.raises(tilec.KernelAssertionError, match="must be positive"):
        step.synchronize()
    step()
    step.synchronize()


@simulated
@pytest.mark.parametrize("rows, statics", [(16, {}), (1, {"BN": 8}), (1, {"BN": 128})])
def test_only_what_no_earlier_call_writes_is_loaded_early(rows, statics):
    kernel, names = (linked.rows, "xw") if statics else (linked.product, "ab")
    host = np.random.default_rng(0).integers(-1, 2, (128, 256)).astype(np.float16)
    pair, x, y = on_gpu(host), on_gpu(host[:rows, :128].copy()), on_gpu(host[:rows, :128].copy())
    left, right = columns(pair, host, 0, 128), columns(pair, host, 128, 256)
    step = tilec.Sequence()
    step.add(kernels.copy, x, y)
    step.add(kernel, y, left, x, **statics)
    step.add(kernels.copy, right, columns(pair, host, 0, 128))
    step.add(kernel, x, right, y, **statics)
    step.add(kernel, y, columns(pair, host, 120, 248), x, **statics)
    step()
    step.synchronize()
    # A later write does not count, nor does one to the other half of each row. A partial one does.
    assert [early_loads(step, i) for i in (0, 1, 3, 4)] == [set(), {names[1]}, {names[1]}, set()]
    signals = ["launch_dependents" in step.explain(i).ptx for i in range(5)]
    # A pipeline signals only to another.
    assert signals == [True, bool(statics), True, True, False]
    assert "griddepcontrol.wait" not in step.explain(0).ptx


@simulated
@pytest.mark.parametrize(
    "blocks, n, is_held_back", [(4, 64, False), (4, 2**24, True), (512, 2**17, False)]
)
def test_long_blocks_that_could_crowd_an_sm_do_not_start_early(blocks, n, is_held_back):
    x, y, step = on_gpu(np.zeros((blocks, n), np.uint8)), on_gpu(X), tilec.Sequence()
    step.add(kernels.axpy, y, y)
    step.add(linked.clear_rows, x)
    assert ("held back" in step.explain(1).plan) == is_held_back


@pytest.mark.parametrize("Array", [np.copy, pytest.param(on_gpu, marks=simulated)])
def test_lists_of_arrays(Array):
    xs, ys, step = [Array(X), Array(X[:3])], [Array(X), Array(X[:3])], tilec.Sequence()
    linked.double_each.prepare([(xs,), (xs[:1], ys[:1])])
    step.add(kernels.axpy, xs[1], xs[1])
    step.add(linked.double_each, xs, ys)
    step.add(kernels.axpy, ys[1], xs[1])
    x = xs.pop()
    step()
    assert_array_equal(x if Array is np.copy else x.get(), 8 * X[:3])


@simulated
def test_a_prepared_range_compiles_nothing_later():
    softmax = tilec.load(ROOT / "kernels/softmax.tile").softmax
    inputs = [on_gpu(np.ones((2, n), np.float32)) for n in (16, 64, 200, 1024, 3000)]
    before = counts()
    softmax.prepare([*((x,) for x in inputs), {"input": inputs[0], "TS": 256}])
    prepared = counts()
    assert prepared.loads > before.loads + 3 and prepared.launches == before.launches
    for x in inputs:
        softmax(x, on_gpu(x.get()))
    softmax(inputs[0], on_gpu(inputs[0].get()), TS=256)
    assert counts().loads == prepared.loads


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch


@pytest.mark.parametrize("rows, statics", [(16, {}), (1, {"BN": 4})])
@pytest.mark.parametrize("in_graph", [False, True])
def test_replays_among_pytorch_kernels_give_the_bits_of_plain_calls(torch, rows, statics, in_graph):
    """PyTorch changes the weights just before each replay, and reads its result just after."""
    kernel = (linked.rows if statics else linked.product).fix(**statics)
    weights = torch.randn(6, 2048, 2048, dtype=torch.half, device="cuda") / 45
    x, y = torch.randn(2, rows, 2048, dtype=torch.half, device="cuda")
    start, step = x.clone(), tilec.Sequence()

    def layers(call):
        for first, second in weights.view(3, 2, 2048, 2048):
            call(kernel, x, first, y)
            call(kernel, y, second, x)

    def turn(run):
        x.copy_(start)
        weights[1].neg_()
        run()
        return x.clone()

    expected = [turn(lambda: layers(lambda f, *args: f(*args))) for _ in range(2)]
    layers(step.add)
    graph, version = torch.cuda.CUDAGraph(), x._version
    if in_graph:
        with torch.cuda.graph(graph):
            results = [turn(step), turn(step)]
    else:
        step()
        assert x._version > version
    wrong = 0
    for _ in range(250):
        if in_graph:
            graph.replay()
        else:
            results = [turn(step), turn(step)]
        wrong += (torch.stack(results) != torch.stack(expected)).sum()
    assert wrong == 0 and not torch.equal(*expected)


def test_a_trace_does_not_miss_a_replay(torch):
    x, step = torch.ones(5, device="cuda"), tilec.Sequence()
    y = step.add(kernels.axpy, x)
    with pytest.raises(tilec.ArgumentError, match="out of its graph"):
        torch.jit.trace(lambda z: (step(), y + z)[1], x)
    compiled = torch.compile(lambda z: (x.copy_(z), step(), y + 1)[2], backend="eager")
    assert [compiled(torch.full_like(x, n))[0] for n in (2, 3)] == [5, 7]


def test_one_may_be_made_and_dropped_during_a_capture(torch):
    x, graph = torch.ones(5, device="cuda"), torch.cuda.CUDAGraph()
    earlier = tilec.Sequence()
    earlier.add(kernels.axpy, x, x)
    earlier()
    with torch.cuda.graph(graph):
        step = tilec.Sequence()
        y = step.add(kernels.axpy, step.add(kernels.axpy, x, a=5))
        step()
        del earlier, step
    graph.replay()
    assert y.tolist() == [20] * 5
