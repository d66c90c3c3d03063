"""Plain calls under torch.compile and torch.export."""

import pytest
import tilec
from samples import LISTS, NIBBLES, ROOT, SOURCE

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*a plain call drops")
kernels = tilec.compile(SOURCE)
from_file = tilec.load(ROOT / "kernels/swiglu.tile")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BLOCKS = """
const HALF = 2;
kernel blocks[BN = 2 * HALF, D, WIDE = next_pow2(n), TS = D // 2](
    x: f32[m, n, D], sums: out f32[m, cdiv(n, BN), TS], unused: out f32[max(WIDE, 8)],
) grid(m, cdiv(n, BN)) {
    store(sums[bid(0), bid(1)], sum(load(x[bid(0), bid(1) * BN +: BN, :TS]), axis = 0));
}"""


def compiled(function, **options):
    torch._dynamo.reset()
    backend = CompileCounterWithBackend("inductor" if DEVICE == "cuda" else "aot_eager")
    return torch.compile(function, fullgraph=True, backend=backend, **options), backend


def randn(*shape):
    return torch.randn(shape, device=DEVICE)


def test_one_graph_serves_every_size():
    def step(x, counts, y, scale):
        gated = from_file.swiglu(tilec.kernels.softmax(x), x + 1, BM=2)
        low, sums = kernels["halves"](gated)
        assert kernels.bump(counts, x.shape[0]) is None
        assert kernels.axpy(low[0], y, a=scale, NEGATE=True) is y
        tilec.kernels.softmax(gated, output=gated, T=torch.float32)
        return gated * 2, sums + 1

    traced, backend = compiled(step, dynamic=True)
    for rows, half, scale in (3, 10, 2), (5, 17, 3), (7, 40, 4):
        ours = randn(rows, 2 * half), torch.zeros(4, dtype=torch.int32, device=DEVICE), randn(half)
        theirs = [x.clone() for x in ours]
        torch.testing.assert_close((traced(*ours, scale), ours), (step(*theirs, scale), theirs))
    assert backend.frame_count == 1


def test_default_static_values_need_no_new_trace():
    blocks = tilec.compile(BLOCKS).blocks
    traced, backend = compiled(lambda x: blocks(x)[0].flip(1), dynamic=True)
    for m, n in (3, 17), (5, 30), (2, 25):
        x = randn(m, n, 6)
        torch.testing.assert_close(traced(x), blocks(x)[0].flip(1))
    assert backend.frame_count == 1
    traced, _ = compiled(lambda x: blocks(x)[1].shape[0], dynamic=True)
    assert [traced(randn(2, n, 6)) for n in (17, 33, 3)] == [32, 64, 8]


def test_each_static_value_and_each_kernel_gets_its_own_trace():
    traced, _ = compiled(lambda kernel, x, size: kernel(x, BN=size)[0].shape[1], dynamic=True)
    first, second = (
        tilec.compile(BLOCKS.replace("n, BN), T", f"n, {k}BN), T")) for k in ("", "2 * ")
    )
    x = randn(2, 16, 6)
    assert [traced(first.blocks, x, size) for size in (2, 4, 2)] == [8, 4, 8]
    assert traced(second.blocks, x, 2) == 4


def test_lists_optional_outputs_and_many_axes():
    spread = tilec.compile(LISTS).spread

    def step(x, tile):
        ys = [torch.empty_like(x), torch.empty_like(x[1:])]
        firsts = spread([x, x[1:]], ys)[1]
        y, _ = kernels.axpy(x, b=None, tile=tile, TS=128)
        return *ys, firsts, y, tilec.kernels.softmax(x.view(1, 2, 1, 1, 1, 1, 1, 3))

    x, tile = randn(6), torch.zeros(1, dtype=torch.int64, device=DEVICE)
    results = compiled(step)[0](x, tile)
    assert tile.tolist() == [128]
    torch.testing.assert_close(results, step(x, tile))


def test_bytes_that_hold_pairs():
    bump = tilec.compile(NIBBLES).bump
    x = torch.tensor([[0x21, 0x43, 0x65]] * 2, dtype=torch.uint8, device=DEVICE)
    traced, _ = compiled(lambda x: [y + 1 for y in (*bump(x), bump(x.T)[1])], dynamic=True)
    torch.testing.assert_close(traced(x), [x + 0x12, bump(x)[1] + 1, bump(x)[1].T + 1])


def test_what_no_operator_can_do_breaks_the_graph():
    spread = tilec.compile(LISTS).spread

    @torch.compile(backend="eager")
    def step(x):
        kernels.positive(x[:1].cpu())
        return spread([x + 1])[0][0] + kernels.axpy(x.cpu().numpy())[0].item()

    assert step(torch.ones(3, device=DEVICE)).tolist() == [6] * 3
    with pytest.raises(tilec.KernelAssertionError):
        step(-torch.ones(3, device=DEVICE))


def test_a_dropped_gradient_warns_and_a_function_keeps_its_own():
    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda context, x: kernels.axpy(x))
        backward = staticmethod(lambda context, d_y: kernels.axpy(d_y, a=3))

    x = randn(4).requires_grad_()
    with pytest.warns(UserWarning, match="axpy: 'x' requires a gradient"):
        assert not compiled(lambda x: kernels.axpy(x))[0](x).requires_grad
    compiled(lambda x: Doubling.apply(x))[0](x).sum().backward()
    assert x.grad.tolist() == [3] * 4


def test_an_operators_backward_must_call_operators():
    operator = kernels.axpy.torch_op("tilec_tracing::axpy")
    operator.register_autograd(lambda context, d_y: (kernels.axpy(d_y), None, None))
    with pytest.raises(Exception, match="cache would leave the kernel out.*torch_op"):
        compiled(lambda x: operator(x))[0](randn(4).requires_grad_())


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict):
    class Model(torch.nn.Module):
        def forward(self, x):
            return kernels.halves(tilec.kernels.softmax(x, ROWS=2))[0]

    rows = torch.export.Dim("rows", min=2)
    program = torch.export.export(
        Model(), (randn(3, 8),), dynamic_shapes=[{0: rows}], strict=strict
    )
    x = randn(5, 8)
    torch.testing.assert_close(program.module()(x), x.softmax(1)[:, :4])
