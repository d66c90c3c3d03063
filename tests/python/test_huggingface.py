"""A tiny random Llama with the kernels swapped in, beside the original."""

import copy

import pytest
import tilec

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", reason="transformers is not installed")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 50}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.2}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}


def pair(**settings):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES | settings)
    original = transformers.LlamaForCausalLM(config).to(DEVICE)
    tokens = torch.randint(3, 50, (2, 11), device=DEVICE)
    return original, tilec.huggingface.swap(copy.deepcopy(original)), tokens


def operators_of(run):
    """The names of the kernels that it calls."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.namespace == "tilec":
                names.add(function.name().removeprefix("tilec::").rpartition("_")[0])
            return function(*args, **kwargs or {})

    names = set()
    with Recorder():
        run()
    return names


def loss_curve(model, tokens, in_bf16, **arguments):
    optimizer, losses = torch.optim.AdamW(model.parameters(), 3e-3), []
    for _ in range(8):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
            loss = model(tokens, labels=tokens, **arguments).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize("in_bf16, tolerance", [(False, 1e-5), (True, 2**-7)])
def test_the_loss_curve_is_the_originals(in_bf16, tolerance, monkeypatch):
    monkeypatch.setattr("tilec._linear_loss.ROWS", 9)
    original, swapped, tokens = pair(tie_word_embeddings=in_bf16)
    with torch.autocast(DEVICE, torch.bfloat16, enabled=in_bf16):
        used = operators_of(lambda: swapped(tokens, labels=tokens))
    kernels = {"rms_norm", "add_rms_norm", "rope", "swiglu", "total_linear_cross"}
    assert used == kernels | ({"attention"} if in_bf16 else set())
    expected = loss_curve(original, tokens, in_bf16)
    assert expected[-1] < 0.6 * expected[0]
    torch.testing.assert_close(
        loss_curve(swapped, tokens, in_bf16), expected, rtol=tolerance, atol=0
    )


def test_gradients_with_padding_checkpoints_and_frozen_weights():
    *models, tokens = pair(rope_parameters=YARN, attention_bias=True)
    mask = (torch.arange(11, device=DEVICE) >= torch.tensor([[0], [4]], device=DEVICE)).long()
    for model in models:
        model.gradient_checkpointing_enable()
        model.lm_head.requires_grad_(False)
        labels = tokens.where(mask.roll(1, 1) * mask > 0, -100)
        model(tokens, mask, labels=labels, num_items_in_batch=7, use_cache=False).loss.backward()
    expected, found = ({n: p.grad for n, p in model.named_parameters()} for model in models)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def test_it_generates_and_saves_as_before(tmp_path):
    original, swapped, tokens = pair()
    expected, found = (model.eval()(tokens, labels=tokens) for model in (original, swapped))
    torch.testing.assert_close((found.loss, found.logits), (expected.loss, expected.logits))
    options = {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(swapped.generate(tokens, **options), original.generate(tokens, **options))
    tilec.huggingface.swap(swapped).save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(DEVICE)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    assert torch.equal(loaded(tokens).logits, expected.logits)


def test_a_head_that_does_more_is_called():
    *models, tokens = pair()
    for model in models:
        model.lm_head.register_forward_hook(lambda module, x, logits: logits.tanh())
    torch.testing.assert_close(*(model(tokens, labels=tokens).loss for model in models))


def test_it_compiles_as_one_graph(quick_compile):
    original, swapped, tokens = pair(num_hidden_layers=1, use_cache=False)
    for model in original, torch.compile(swapped, fullgraph=True):
        model(tokens, labels=tokens).loss.backward()
    torch.testing.assert_close(
        *([p.grad for p in each.parameters()] for each in (swapped, original))
    )


def test_what_is_refused():
    with pytest.raises(tilec.ArgumentError, match="no Llama in this Linear"):
        tilec.huggingface.swap(torch.nn.Linear(2, 2))
    original = pair()[0]
    original.model.layers[1].mlp.forward = lambda x: x
    with pytest.raises(tilec.ArgumentError, match="already changed 'model.layers.1.mlp'"):
        tilec.huggingface.swap(original)
    assert type(original.model.norm).__module__.startswith("transformers")
