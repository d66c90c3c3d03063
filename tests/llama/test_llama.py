"""Both hosts of examples/llama against `transformers`, on tiny random models.

Python runs on a GPU if there is one, and else on the interpreter. C runs there or on the simulator.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness.checkpoints import awq_layer, gptq_layer, w4_words

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", reason="transformers is not installed")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TILEC_BUILD", ROOT / "build")).resolve()
EXAMPLE = ROOT / "examples/llama"
sys.path[:0] = [str(EXAMPLE), str(ROOT)]
import llama  # noqa: E402
from checkpoint import Checkpoint, CheckpointError  # noqa: E402

from bench.peers import llama as peer  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, COUNT = 211, 5
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
MODELS = {  # a type, how far a logit may be from f32's (they span about 10), and settings
    "llama": (torch.float32, 1e-3, {"attention_bias": True, "rope_parameters": LLAMA3}),
    "qwen2": (torch.bfloat16, 0.2, {"num_attention_heads": 6, "tie_word_embeddings": True}),
    "qwen3": (torch.float16, 0.03, {"head_dim": 32}),
}
# The first runs on into a second page.
PROMPTS = [[(7 * i * i + n) % VOCABULARY for i in range(n)] for n in (62, 1, 131)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    from tokenizers import Tokenizer, models, pre_tokenizers

    root = tmp_path_factory.mktemp("checkpoints")
    sizes = {"hidden_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
    for family, (dtype, _, settings) in MODELS.items():
        torch.manual_seed(0)
        sizes["intermediate_size"] = 176 if family == "llama" else 160  # which suits groups of 32
        config = transformers.AutoConfig.for_model(family, eos_token_id=None, **sizes | settings)
        model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
        for name, weight in model.named_parameters():  # biases and gains too, which start plain
            weight.normal_(1 if "norm" in name else 0, 0.15)
        shard = "200KB" if family == "llama" else "1GB"
        model.to(dtype).save_pretrained(root / family, max_shard_size=shard)
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "llama")
    return root


def reference(folder, prompt, answer):
    """The logits from which each token of the answer was chosen."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]


def assert_likeliest(folder, prompt, answer, tolerance):
    logits = reference(folder, prompt, answer)
    assert len(answer) == COUNT
    assert (logits.max(1).values - logits[range(COUNT), answer]).max() <= tolerance


def run_python(folder, prompts, count=COUNT, **options):
    checkpoint = Checkpoint(folder)
    model = llama.Model(checkpoint, DEVICE)
    steps = list(llama.generate(model, prompts, count, checkpoint.stop_tokens, **options))
    return [[step[z] for step in steps if z in step] for z in range(len(prompts))]


def run_c(folder, prompt):
    driver = {"TILE_CUDA_DRIVER": str(BUILD / "libsimcuda.so")} if DEVICE == "cpu" else {}
    command = [BUILD / "llama", EXAMPLE / "llama.tile", folder, COUNT, *prompt]
    result = subprocess.run(
        list(map(str, command)), env=os.environ | driver, capture_output=True, text=True
    )
    assert result.returncode in (0, 1), result.stderr
    if result.returncode:
        raise CheckpointError(result.stderr)
    return list(map(int, result.stdout.split()))


@pytest.fixture
def seen(monkeypatch):
    """The logits of each of Python's passes."""
    seen, run = [], llama.Pass.__call__
    monkeypatch.setattr(llama.Pass, "__call__", lambda p: (run(p), seen.append(p.logits.cpu() + 0)))
    return seen


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("prompts", [PROMPTS[:1], PROMPTS], ids=["alone", "batch"])
def test_python_has_the_logits_of_transformers(folders, family, prompts, seen):
    answers = run_python(folders / family, prompts)
    logits = torch.stack([torch.cat(seen[: len(prompts)]), *seen[len(prompts) :]], dim=1)
    assert logits.argmax(-1).tolist() == answers
    for prompt, answer, actual in zip(prompts, answers, logits):
        expected = reference(folders / family, prompt, answer)
        torch.testing.assert_close(actual, expected, rtol=0, atol=MODELS[family][1])


@pytest.mark.parametrize("family", MODELS)
def test_c_takes_the_likeliest_tokens(folders, family):
    for prompt in PROMPTS[:2]:
        assert_likeliest(
            folders / family, prompt, run_c(folders / family, prompt), MODELS[family][1]
        )


def test_two_ranks_stream_text(folders):
    texts = [" ".join(f"w{token}" for token in prompt) for prompt in PROMPTS[:2]]
    torchrun = [sys.executable, *"-m torch.distributed.run --standalone --nproc-per-node 2".split()]
    command = [*torchrun, EXAMPLE / "llama.py", folders / "llama", *texts, f"--tokens={COUNT}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for prompt, text in zip(PROMPTS[:2], result.stdout.split("\n\n"), strict=True):
        assert_likeliest(folders / "llama", prompt, [int(w[1:]) for w in text.split()], 1e-3)


def test_sampling_follows_the_seed(folders):
    def sampled(**options):
        return run_python(folders / "qwen3", PROMPTS[1:2] * 2, **options)

    first = sampled(temperature=2, seed=1)
    assert first == sampled(temperature=2, seed=1) != sampled(temperature=2, seed=2)
    assert first[0] != first[1]
    assert sampled(temperature=2, top_p=1e-6) == sampled()


def edit(folder, name="config.json", **changes):
    path = folder / name
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


@pytest.fixture
def folder(folders, tmp_path):
    """A copy of the sharded model, to change."""
    return Path(shutil.copytree(folders / "llama", tmp_path / "a folder"))


def test_a_sequence_that_stops_gives_back_its_pages(folder):
    prompts = PROMPTS[:2]
    long, short = run_python(folder, prompts)
    with pytest.raises(llama.CacheFull, match="its 2 pages of 64 tokens are all in use"):
        run_python(folder, prompts, pages=2)
    edit(folder, "generation_config.json", eos_token_id=[VOCABULARY, short[1]])
    assert run_python(folder, prompts, pages=2) == [long, short[:1]]
    assert run_c(folder, prompts[1]) == short[:1]


def test_an_older_config_saved_by_notepad(folder):
    expected = run_c(folder, PROMPTS[0])
    rope = dict(LLAMA3)
    edit(folder, rope_parameters=None, rope_theta=int(rope.pop("rope_theta")), rope_scaling=rope)
    text = json.dumps(
        json.loads((folder / "config.json").read_text()) | {"head_dim": None}, indent=2
    )
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert run_c(folder, PROMPTS[0]) == expected == run_python(folder, PROMPTS[:1])[0]


def shard(folder):
    return sorted(folder.glob("model-*.safetensors"))[1]


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12345\n"
FAULTS = [
    (lambda f: cut(shard(f), -1), "00002-of.* cut short"),
    (lambda f: cut(shard(f), 100), "00002-of.* cut short"),
    (lambda f: cut(shard(f), 0), "00002-of.* cut short"),
    (lambda f: shard(f).write_text(POINTER), "00002-of.* Git LFS pointer"),
    (lambda f: shard(f).unlink(), "00002-of.*No such file"),
    (lambda f: (f / "model.safetensors.index.json").unlink(), "has neither"),
    (lambda f: (f / "config.json").unlink(), "cannot read .*config.json"),
    (lambda f: cut(f / "config.json", 99), "cannot read .*config.json"),
    (lambda f: edit(f, intermediate_size=170), r"shape \[176, 96\], .* implies \[170, 96\]"),
    (lambda f: edit(f, num_hidden_layers=3), "no tensor model.layers.2"),
    (lambda f: edit(f, num_hidden_layers=1), "more layers than"),
    (lambda f: edit(f, hidden_size="96"), "`hidden_size` must be a positive"),
    (lambda f: edit(f, model_type="gpt2"), "the model type gpt2"),
    (lambda f: edit(f, rope_scaling={"type": "yarn"}), "the rope type yarn"),
    (lambda f: edit(f, quantization_config={}), "`quantization_config`"),
]


@pytest.mark.parametrize("spoil, message", FAULTS, ids=[message for _, message in FAULTS])
def test_a_wrong_checkpoint_is_named(folder, spoil, message):
    spoil(folder)
    with pytest.raises(CheckpointError, match=message):
        run_python(folder, PROMPTS[1:2])
    with pytest.raises(CheckpointError, match=message):
        run_c(folder, PROMPTS[1])


GPTQ, AWQ = ({"quant_method": method, "bits": 4, "group_size": 32} for method in ("gptq", "awq"))
QUANTIZED = {  # a model, and its `quantization_config`
    "gptq": ("qwen3", GPTQ),
    "act-order": ("qwen2", GPTQ | {"desc_act": True, "checkpoint_format": "gptq_v2"}),
    "whole rows": ("qwen3", GPTQ | {"group_size": -1}),
    "awq": ("qwen3", AWQ | {"version": "GEMM", "zero_point": True}),
}


def quantize_layer(weight, settings):
    """The checkpoint's tensors for the layer, and the weights that they stand for."""
    k = weight.shape[1]
    size = k if settings["group_size"] < 0 else settings["group_size"]
    shuffled = torch.randperm(k, generator=torch.Generator().manual_seed(k))
    g_idx = (shuffled if settings.get("desc_act") else torch.arange(k)) // size
    groups = weight.float().T[g_idx.argsort()].unflatten(0, (-1, size))
    scales = ((groups.amax(1) - groups.amin(1)) / 15).half()
    zero_points = (-groups.amin(1) / scales).round().clamp(0, 15)
    codes = ((weight.float().T / scales[g_idx]).round() + zero_points[g_idx]).clamp(0, 15)
    arrays = codes.int().numpy(), zero_points.int().numpy()
    if settings["quant_method"] == "awq":
        words = awq_layer(*arrays)
    else:
        offset = int("checkpoint_format" not in settings)
        words = gptq_layer(*arrays, offset) | {"g_idx": g_idx.int().numpy()}
    tensors = {kind: torch.from_numpy(array) for kind, array in words.items()} | {"scales": scales}
    return tensors, ((codes - zero_points[g_idx]) * scales[g_idx]).T.to(weight.dtype)


def quantize(source, root, settings):
    """Two copies of a model: one with 4-bit layers, and one with the same weights in full."""
    from safetensors.torch import load_file, save_file

    plain = load_file(source / "model.safetensors")
    packed = dict(plain)
    for name in [name for name in plain if name.endswith("_proj.weight")]:
        tensors, plain[name] = quantize_layer(packed.pop(name), settings)
        packed |= {name.removesuffix("weight") + kind: x for kind, x in tensors.items()}
    for name, tensors in ("packed", packed), ("plain", plain):
        shutil.copytree(source, root / name)
        tensors = {name: x.contiguous() for name, x in tensors.items()}
        save_file(tensors, root / name / "model.safetensors", {"format": "pt"})
    edit(root / "packed", quantization_config=settings)
    return root / "packed", root / "plain"


@pytest.mark.parametrize("kind", QUANTIZED)
def test_four_bit_weights(folders, tmp_path, kind, seen):
    family, settings = QUANTIZED[kind]
    packed, plain = quantize(folders / family, tmp_path, settings)
    prompt, tolerance = PROMPTS[0][:9], MODELS[family][1]
    [answer] = run_python(packed, [prompt])
    expected = reference(plain, prompt, answer)
    torch.testing.assert_close(torch.cat(seen), expected, rtol=0, atol=tolerance)
    assert_likeliest(plain, prompt, run_c(packed, prompt), tolerance)


def test_a_long_row_of_four_bit_weights_is_added_in_parts():
    n, k, group = 18, 4096 + 128, 64
    random = torch.Generator().manual_seed(0)
    codes = torch.randint(16, (n, k), generator=random)
    zero_points = torch.randint(16, (k // group, n), generator=random, dtype=torch.uint8)
    scales = torch.rand(k // group, n, generator=random) / 64
    x, bias, h = (torch.randn(1, size, generator=random) for size in (k, n, n))
    weights = (codes.T.unflatten(0, (-1, group)) - zero_points[:, None]) * scales[:, None]
    expected = h + bias + x @ weights.flatten(0, 1)
    arrays = {
        "x": x,
        "weight": torch.from_numpy(w4_words(codes.numpy())),
        "h": h,
        "bias": bias[0],
        "scales": scales,
        "zero_points": zero_points[:, 0::2] | zero_points[:, 1::2] << 4,
    }
    arrays = {name: array.to(DEVICE) for name, array in arrays.items()}
    llama.kernels.project_row_w4(**arrays)
    torch.testing.assert_close(arrays["h"].cpu(), expected, rtol=0, atol=1e-3)


def test_two_ranks_share_four_bit_weights(folders, tmp_path):
    packed, _ = quantize(folders / "qwen3", tmp_path, AWQ)
    whole = llama.read_quantized(
        Checkpoint(packed), "model.layers.0.self_attn.o_proj", 96, 128, DEVICE, ""
    )
    for axis in 0, 1:
        shares = [peer.plain(whole.share(rank, 2, axis)) for rank in range(2)]
        assert torch.equal(torch.cat(shares, axis), peer.plain(whole))
    with pytest.raises(CheckpointError, match="2 ranks cannot share .* a part of a group"):
        llama.Model(Checkpoint(packed), DEVICE, 0, 2)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"bits": 8}, "other than 4 bits"),
        ({"checkpoint_format": "marlin"}, "the packing marlin"),
        ({"desc_act": False}, "q_proj.g_idx does not agree with `desc_act`"),
        ({"group_size": 64}, "does not fit a `group_size` of 64"),
        ({"quant_method": "awq"}, r"q_proj.qweight has the shape \[12, 96\]"),
    ],
    ids=str,
)
def test_a_wrong_quantization_is_named(folders, tmp_path, changes, message):
    family, settings = QUANTIZED["act-order"]
    packed, _ = quantize(folders / family, tmp_path, settings)
    edit(packed, quantization_config=settings | changes)
    with pytest.raises(CheckpointError, match=message):
        run_python(packed, PROMPTS[1:2])
    with pytest.raises(CheckpointError, match=message):
        run_c(packed, PROMPTS[1])


def test_a_token_outside_the_vocabulary(folder):
    with pytest.raises(llama.tilec.KernelAssertionError, match="not in the model's vocabulary"):
        run_python(folder, [[VOCABULARY]])
    with pytest.raises(CheckpointError, match="not a number from 0 to 210"):
        run_c(folder, [VOCABULARY])


@pytest.mark.parametrize("name", ["tiny/1", "tiny/3", "tiny/prefill", "tiny/1/w4"])
def test_the_benchmark_agrees_with_its_peer(name):
    from bench import llama as bench

    model = llama.Model(bench.RandomCheckpoint("tiny", 32 if "w4" in name else None), DEVICE)
    assert bench.Case(name, model, with_peer=True).error < 0.02


def test_the_benchmark_saves_a_checkpoint_that_loads(tmp_path):
    from bench import llama as bench

    bench.SparseCheckpoint("tiny").save(tmp_path)
    assert run_c(tmp_path, [1, 2]) == [0] * COUNT
