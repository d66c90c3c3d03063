"""A Hugging Face checkpoint folder: config.json, and safetensors files, sharded or not."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

FLOATS, WORDS = ("BF16", "F16", "F32"), ("qweight", "qzeros", "g_idx")


class CheckpointError(Exception):
    pass


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise CheckpointError(f"cannot read {path}: {error}") from None
    if not isinstance(value, dict):
        raise CheckpointError(f"{path} does not hold a JSON object")
    return value


def setting(settings: dict[str, Any], name: str, kind: type, default: Any = None) -> Any:
    value = default if settings.get(name) is None else settings[name]
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (kind in (int, float) and not 0 < value < 2**31):
        wanted = {int: "a positive integer", float: "a positive number"}.get(kind, kind.__name__)
        raise CheckpointError(f"config.json: `{name}` must be {wanted}, not {json.dumps(value)}")
    return value


def refuse(feature: str) -> CheckpointError:
    return CheckpointError(f"config.json asks for {feature}, which this example does not have")


def rotary_frequencies(settings: dict[str, Any], head_size: int) -> list[float]:
    rope = setting(settings, "rope_scaling", dict, setting(settings, "rope_parameters", dict, {}))
    theta = setting(rope, "rope_theta", float, setting(settings, "rope_theta", float, 10000))
    kind = setting(rope, "rope_type", str, rope.get("type", "default"))
    plain = [theta ** (-i / head_size) for i in range(0, head_size, 2)]
    if kind == "default":
        return plain
    if kind != "llama3":
        raise refuse(f"the rope type {kind}")
    # Llama 3 slows the turns that are few in its original context, and keeps those that are many.
    names = "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
    factor, few, many, context = (setting(rope, name, float) for name in names)
    if many <= few:
        raise CheckpointError("config.json: `high_freq_factor` must be above `low_freq_factor`")
    kept = [min(max((f * context / math.tau - few) / (many - few), 0), 1) for f in plain]
    return [f * (share + (1 - share) / factor) for f, share in zip(plain, kept)]


@dataclass
class Quantization:
    method: str  # gptq or awq
    group_size: int | None  # None if each row is one group
    has_act_order: bool = False
    zero_point_offset: int = 0  # by which the stored ones are too low

    @staticmethod
    def parse(settings: dict[str, Any]) -> "Quantization":
        method = settings.get("quant_method")
        if method not in ("gptq", "awq"):
            raise refuse("a `quantization_config` whose `quant_method` is neither gptq nor awq")
        if setting(settings, "bits", int) != 4:
            raise refuse("weights of other than 4 bits")
        is_whole = settings.get("group_size") == -1
        size = None if is_whole else setting(settings, "group_size", int, 128)
        older, usual = ("checkpoint_format", "gptq") if method == "gptq" else ("version", "gemm")
        layout = setting(settings, older, str, setting(settings, "format", str, usual)).lower()
        if layout not in (usual, "gptq_v2"):
            raise refuse(f"the packing {layout}")
        has_act_order = method == "gptq" and setting(settings, "desc_act", bool, False)
        return Quantization(method, size, has_act_order, int(layout == "gptq"))


@dataclass
class Config:
    layers: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    eps: float
    frequencies: list[float]
    is_tied: bool
    has_qkv_bias: bool
    has_output_bias: bool
    has_head_norms: bool
    quantization: Quantization | None

    @staticmethod
    def parse(settings: dict[str, Any]) -> "Config":
        family = setting(settings, "model_type", str)
        if family not in ("llama", "qwen2", "qwen3"):
            raise refuse(f"the model type {family}")
        for feature in "use_sliding_window", "mlp_bias":
            if settings.get(feature) not in (None, False):
                raise refuse(f"`{feature}`")
        if (activation := setting(settings, "hidden_act", str, "silu")) != "silu":
            raise refuse(f"the activation {activation}")
        width = setting(settings, "hidden_size", int)
        heads = setting(settings, "num_attention_heads", int)
        key_heads = setting(settings, "num_key_value_heads", int, heads)
        head_size = setting(settings, "head_dim", int, 128 if family == "qwen3" else width // heads)
        if heads % key_heads or head_size % 2:
            raise refuse(f"{heads} heads of size {head_size} over {key_heads} key heads")
        has_bias = family != "qwen2" and setting(settings, "attention_bias", bool, False)
        quantization = None
        if settings.get("quantization_config") is not None:
            quantization = Quantization.parse(setting(settings, "quantization_config", dict))
        return Config(
            layers=setting(settings, "num_hidden_layers", int),
            width=width,
            inner_width=setting(settings, "intermediate_size", int),
            heads=heads,
            key_heads=key_heads,
            head_size=head_size,
            vocabulary=setting(settings, "vocab_size", int),
            eps=setting(settings, "rms_norm_eps", float, 1e-6),
            frequencies=rotary_frequencies(settings, head_size),
            is_tied=setting(settings, "tie_word_embeddings", bool, False),
            has_qkv_bias=has_bias or family == "qwen2",
            has_output_bias=has_bias,
            has_head_norms=family == "qwen3",
            quantization=quantization,
        )


def shard_paths(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    if not index.exists():
        raise CheckpointError(f"{folder} has neither {whole.name} nor {index.name}")
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict):
        raise CheckpointError(f"{index} has no `weight_map`")
    return [folder / name for name in sorted(set(map(str, shards.values())))]


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        from safetensors import SafetensorError, safe_open

        settings = read_json(folder / "config.json")
        self.config = Config.parse(settings)
        if (generation := folder / "generation_config.json").exists():
            settings |= read_json(generation)
        stops = settings.get("eos_token_id")
        self.stop_tokens = stops if isinstance(stops, list) else [stops]
        self.types: dict[bool, str] = {}  # of the first scales read, and the first other floats
        self.shards = {}  # by the name of each tensor in them
        for path in shard_paths(folder):
            try:
                shard = safe_open(path, "pt")
            except (OSError, SafetensorError) as error:
                raise CheckpointError(
                    f"{path} is missing, cut short, or only a Git LFS pointer: {error}"
                ) from None
            self.shards |= dict.fromkeys(shard.keys(), shard)
        if f"model.layers.{self.config.layers}.input_layernorm.weight" in self.shards:
            raise CheckpointError(f"{folder} has more layers than config.json says")

    def has(self, name: str) -> bool:
        return name in self.shards

    def read(self, name: str, *shape: int) -> torch.Tensor:
        if name not in self.shards:
            raise CheckpointError(f"the checkpoint has no tensor {name}")
        found = self.shards[name].get_slice(name)
        if found.get_shape() != list(shape):
            raise CheckpointError(
                f"{name} has the shape {found.get_shape()}, but config.json implies {list(shape)}"
            )
        type_, kind = found.get_dtype(), name.rpartition(".")[2]
        if kind in WORDS:
            if type_ != "I32":
                raise CheckpointError(f"{name} is {type_}, but must be I32")
        elif type_ not in FLOATS or type_ != self.types.setdefault(kind == "scales", type_):
            raise CheckpointError(
                f"{name} is {type_}, but all tensors must be BF16, all F16 or all F32"
            )
        return found[:]
