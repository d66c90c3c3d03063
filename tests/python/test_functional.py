"""The shipped kernels' gradients, beside PyTorch's own in float64."""

import pytest
import tilec

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LABELS = torch.tensor([[3, -100, 0], [39, 7, 7]], device=DEVICE)
FREQUENCIES = 0.7 ** torch.arange(4, device=DEVICE)
ROWS, ROW = (2, 3, 40), (40,)


def rope(x):
    angles = LABELS[..., None, None] * FREQUENCIES.double()
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def losses(logits):
    return F.cross_entropy(logits.transpose(1, 2), LABELS, reduction="none")


CASES = {  # the shapes of the float inputs, the other arguments, and the reference
    "rms_norm": ([ROWS, ROW], [0.1], lambda x, w: F.rms_norm(x, ROW, w, 0.1)),
    "add_rms_norm": (
        [ROWS, ROWS, ROW],
        [],
        lambda x, r, w: (F.rms_norm(x + r, ROW, w, 1e-6), x + r),
    ),
    "layer_norm": ([ROWS, ROW, ROW], [], lambda x, w, b: F.layer_norm(x, ROW, w, b)),
    "gelu": ([ROWS], [], F.gelu),
    "swiglu": ([ROWS, ROWS], [], lambda gate, up: F.silu(gate) * up),
    "softmax": ([ROWS], [], lambda x: x.softmax(-1)),
    "log_softmax": ([ROWS], [], lambda x: x.log_softmax(-1)),
    "rope": ([(2, 3, 5, 8)], [LABELS, FREQUENCIES], rope),
    "cross_entropy": ([ROWS], [LABELS], losses),
    "total_linear_cross_entropy": (
        [(2, 3, 8), (40, 8)],
        [LABELS],
        lambda x, w: losses(x @ w.T).sum(),
    ),
}


def with_gradients(function, inputs, count=2):
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*inputs)
    outputs = outputs[:count] if isinstance(outputs, tuple) else (outputs,)
    weights = [torch.arange(y.numel(), device=DEVICE).view(y.shape).cos() for y in outputs]
    loss = sum((y * weight).sum() for y, weight in zip(outputs, weights)) * 0.3
    return [x.double() for x in (*outputs, *torch.autograd.grad(loss, inputs))]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    shapes, others, reference = CASES[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=DEVICE) for shape in shapes]
    function = getattr(tilec.functional, name)
    ours = with_gradients(lambda *x: function(*x, *others), inputs, 1 + (name == "add_rms_norm"))
    expected = with_gradients(reference, [x.double() for x in inputs])
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)


def heads():
    torch.manual_seed(0)
    shapes = (2, 19, 4, 24), (2, 19, 2, 24), (2, 19, 2, 24)
    return [torch.randn(shape, device=DEVICE).half().transpose(1, 2) for shape in shapes]


@pytest.mark.parametrize("deterministic", [False, True])
def test_attention(deterministic, monkeypatch):
    monkeypatch.setattr("tilec._torch.wants_same_bits", lambda: deterministic)
    ours = with_gradients(lambda *x: tilec.functional.attention(*x, True, 0.3), heads())
    expected = with_gradients(
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3, enable_gqa=True),
        [x.double() for x in heads()],
    )
    torch.testing.assert_close(ours, expected, rtol=2**-9, atol=2**-9)
    assert all(x.transpose(1, 2).is_contiguous() for x in ours)


def test_attention_over_packed_sequences():
    starts = torch.tensor([0, 7, 19], dtype=torch.int32, device=DEVICE)
    visible = torch.block_diag(*(torch.ones(n, n, device=DEVICE).tril() for n in (7, 12))).bool()

    def packed(*inputs):
        o, lse = tilec.functional.attention_varlen_lse(
            *(x[0].transpose(0, 1) for x in inputs), starts, starts, causal=True
        )
        assert not lse.requires_grad
        return o.transpose(0, 1)

    def reference(*inputs):
        return F.scaled_dot_product_attention(*(x[:1] for x in inputs), visible, enable_gqa=True)[0]

    expected = with_gradients(reference, [x.double() for x in heads()])
    torch.testing.assert_close(with_gradients(packed, heads()), expected, rtol=2**-9, atol=2**-9)


def test_attention_in_jax():
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    inputs = [x.requires_grad_() for x in heads()]
    expected = torch.autograd.grad(tilec.functional.attention(*inputs).sum(), inputs)
    gradients = jax.grad(lambda *x: tilec.kernels.attention(*x).sum(), (0, 1, 2))
    arrays = [x.detach().cpu().numpy() for x in inputs]
    for run in gradients, jax.jit(jax.vmap(gradients)):
        found = [torch.tensor(x.tolist(), device=DEVICE).half() for x in run(*arrays)]
        torch.testing.assert_close(found, expected, rtol=2**-9, atol=2**-9)
