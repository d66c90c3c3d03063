"""Times examples/llama on random bf16 weights, with a context of 2,048 and nothing tuned.

    python -m bench.llama                     every case
    python -m bench.llama 1B/1 8B/prefill     some: a batch of any size, or one whole prompt
    python -m bench.llama 8B/1/w4             with 4-bit weights in groups of 128, beside bf16
    python -m bench.llama 1B/generate         the Python host's time a token, and its memory
    python -m bench.llama 1B/start            the C host's time to its first token
    python -m bench.llama --no-peer           without torch.compile

A step ends with its argmax. The floor is the weights and the cache, read once at a copy's speed.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tilec.kernels
import torch

from bench.model import BUILD
from bench.peers.llama import compiled_pass
from bench.timing import device_seconds

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/llama"
sys.path.insert(0, str(EXAMPLE))
import llama  # noqa: E402
from checkpoint import Config  # noqa: E402

NAMES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
MODELS = {  # Llama 3.2 1B and Llama 3 8B: those sizes, the vocabulary, and the context
    "1B": (2048, 8192, 16, 32, 8, 128256, 2048),
    "8B": (4096, 14336, 32, 32, 8, 128256, 2048),
    "tiny": (64, 96, 2, 4, 2, 100, 128),
}
CASES = [f"{size}/{rows}" for rows in ("generate", 1, 32, "prefill") for size in ("1B", "8B")]
CASES += ["8B/1/w4", "1B/start"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def settings_of(name: str) -> dict[str, Any]:
    sizes = dict(zip([*NAMES.split(), "vocab_size"], MODELS[name]))
    return sizes | {"model_type": "llama", "rope_theta": 5e5, "tie_word_embeddings": name == "1B"}


class RandomCheckpoint:
    def __init__(self, name: str, group_size: int | None = None) -> None:
        awq = group_size and {"quant_method": "awq", "bits": 4, "group_size": group_size}
        self.config = Config.parse(settings_of(name) | {"quantization_config": awq})

    def read(self, name: str, *shape: int) -> torch.Tensor:
        if name.endswith(("qweight", "qzeros")):
            return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device=DEVICE)
        tensor = torch.empty(shape, dtype=torch.bfloat16, device=DEVICE)
        if name.endswith("scales"):
            k = shape[0] * self.config.quantization.group_size
            return tensor.uniform_(0.05 * k**-0.5, 0.1 * k**-0.5)
        return tensor.normal_(0, 0.5 * shape[1] ** -0.5) if shape[1:] else tensor.normal_(1, 0.1)


def layer_bytes(model: Any) -> int:
    return sum(w.nbytes for layer in model.layers for w in vars(layer).values() if w is not None)


def graphed(run: Callable[[], Any]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


class Case:
    """Builds the pass, runs it, and checks it against the peer's."""

    def __init__(self, name: str, model: Any, with_peer: bool) -> None:
        size, rows, *_ = name.split("/")
        self.name, context, is_prompt = name, MODELS[size][-1], rows == "prefill"
        batch, length = (1, context) if is_prompt else (int(rows), 1)
        cache = llama.Cache(model, batch * context // llama.PAGE, batch, context)
        cache.pages.normal_()
        cache.table.copy_(torch.randperm(cache.table.numel()).view(batch, -1))
        tokens = torch.randint(model.config.vocabulary, (batch, length), device=DEVICE).int()
        positions = torch.arange(context - length, context, device=DEVICE).int().repeat(batch)

        ours = llama.Pass(model, cache, tokens.flatten(), positions, 0 if is_prompt else None)
        ours.add(tilec.kernels.argmax, ours.logits)
        ours()
        self.bytes = layer_bytes(model) + model.head.nbytes + cache.pages.nbytes
        self.runs: dict[str, Callable[[], None]] = {"tilec": ours}
        if with_peer:
            dense = cache.pages[:, :, cache.table].transpose(3, 4).flatten(4, 5)
            peer = compiled_pass(model, tokens, dense)
            expected = peer().float()
            self.error = (ours.logits - expected).norm() / expected.norm()
            if not self.error < 0.05:
                sys.exit(f"{name}: the logits differ from PyTorch's by {self.error:.1%}")
            if DEVICE == "cuda" and not model.config.quantization:
                self.runs["torch.compile"] = graphed(lambda: peer().argmax(-1))

    def report(self, copy_speed: float) -> str:
        times = medians(self.runs)
        line = f"{times['tilec'] * 1e6:8.0f} us"
        if "prefill" not in self.name:
            line += f", {self.bytes / copy_speed / times['tilec']:.1%} of the floor"
        for peer in times.keys() - {"tilec"}:
            line += f"; {peer} {times[peer] * 1e6:.0f} us"
            line += f", {times[peer] / times['tilec']:.2f} times as long"
        return line


def medians(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    seconds = device_seconds([*runs.values()] * 8)[len(runs) :]
    return {name: statistics.median(seconds[i :: len(runs)]) for i, name in enumerate(runs)}


def copy_speed() -> float:
    """Bytes read plus bytes written, in a second."""
    source = torch.randn(1 << 28, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * source.nbytes / medians({"copy": lambda: target.copy_(source)})["copy"]


def time_generation(size: str, model: Any, free_before: int) -> str:
    """The Python host's loop, and all the memory that the device has given out for it."""
    c, context, count = model.config, MODELS[size][-1], 64
    steps = llama.generate(model, [[1] * (context - count)], count)
    times = [time.perf_counter() for _ in itertools.islice(steps, count)]
    needed = layer_bytes(model) + model.head.nbytes * (1 if c.is_tied else 2)
    needed += c.layers * 2 * context * c.key_heads * c.head_size * model.head.itemsize
    seconds = statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
    share = (free_before - torch.cuda.mem_get_info()[0]) / needed
    return f"{seconds * 1e6:8.0f} us a token, in {share:.1%} of the weights' and cache's memory"


class SparseCheckpoint(RandomCheckpoint):
    """Notes the tensors that a model reads, and saves them as zeros, which take no disk."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name, self.size = name, 0
        self.header: dict[str, Any] = {}

    def read(self, name: str, *shape: int) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=torch.bfloat16, device="meta")
        offsets = [self.size, self.size + tensor.nbytes]
        self.header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        self.size += tensor.nbytes
        return tensor

    def save(self, folder: Path) -> None:
        llama.Model(self, "meta")
        (folder / "config.json").write_text(json.dumps(settings_of(self.name)))
        header = json.dumps(self.header).encode()
        with open(folder / "model.safetensors", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + self.size)


def time_start(size: str) -> str:
    """What the C program says of its time, for a full prompt and with the driver's cache off."""
    with tempfile.TemporaryDirectory() as folder:
        SparseCheckpoint(size).save(Path(folder))
        prompt = ["1"] * MODELS[size][-1]
        command = [str(BUILD / "llama"), str(EXAMPLE / "llama.tile"), folder, "2", *prompt]
        environment = os.environ | {"CUDA_CACHE_DISABLE": "1"}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    return result.stderr.strip()


def measure(name: str, with_peer: bool) -> str:
    size, rows, *four_bits = name.split("/")
    if rows == "start":
        return time_start(size)
    torch.zeros(1, device=DEVICE)  # CUDA takes memory of its own at the first launch
    torch.cuda.empty_cache()
    free_before = torch.cuda.mem_get_info()[0]
    model = llama.Model(RandomCheckpoint(size), DEVICE)
    if rows == "generate":
        return time_generation(size, model, free_before)
    if not four_bits:
        return Case(name, model, with_peer).report(copy_speed())
    case = Case(name, llama.Model(RandomCheckpoint(size, group_size=128), DEVICE), with_peer)
    case.runs["bf16"] = Case(name, model, with_peer=False).runs["tilec"]
    return case.report(copy_speed())


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.llama", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    if DEVICE != "cuda":
        parser.error("there is no GPU to time")
    for name in options.cases:
        print(f"{name:12}{measure(name, not options.no_peer)}", flush=True)


if __name__ == "__main__":
    main()
