"""Continues prompts with a Llama or Qwen checkpoint, on a GPU or else on the interpreter.

    python llama.py FOLDER "Once upon a time" ["Another prompt" ...]
    torchrun --standalone --nproc-per-node 2 llama.py FOLDER "Once upon a time"

PyTorch only holds the arrays and sums over the ranks. All the arithmetic is in llama.tile.
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tilec
import tilec.kernels
import torch
import torch.distributed as distributed
from checkpoint import Checkpoint, CheckpointError
from quantized import Quantized, read_quantized
from torch import Tensor

PAGE = 64
kernels = tilec.load(Path(__file__).with_name("llama.tile"), defines={"PAGE": PAGE})
Weights = Tensor | Quantized


@dataclass
class Layer:
    attention_gain: Tensor
    qkv: Weights
    qkv_bias: Tensor | None
    output: Weights
    output_bias: Tensor | None
    mlp_gain: Tensor
    gate: Weights
    up: Weights
    down: Weights


class Model:
    """One rank's weights: a share of the heads and of the MLPs' columns, and all the rest."""

    def __init__(self, checkpoint: Checkpoint, device: str, rank: int = 0, ranks: int = 1) -> None:
        self.config = c = checkpoint.config
        self.device, self.rank, self.ranks = device, rank, ranks
        if c.key_heads % ranks or c.inner_width % ranks:
            raise CheckpointError(
                f"{ranks} ranks cannot share {c.key_heads} key heads and {c.inner_width} columns"
            )
        self.heads, self.key_heads = c.heads // ranks, c.key_heads // ranks

        def whole(name: str, *shape: int) -> Tensor:
            return checkpoint.read(name, *shape).to(device)

        def share(name: str, *shape: int, axis: int = 0) -> Tensor:
            return checkpoint.read(name, *shape).chunk(ranks, axis)[rank].contiguous().to(device)

        def weights(at: str, n: int, k: int, axis: int = 0, like: str = "") -> Weights:
            if not c.quantization:
                return share(f"{at}.weight", n, k, axis=axis)
            return read_quantized(checkpoint, at, n, k, device, like or at).share(rank, ranks, axis)

        def layer(at: str) -> Layer:
            attention, inner = f"{at}.self_attn", c.inner_width
            adds_bias = c.has_output_bias and rank == 0
            counts = zip("qkv", (c.heads, c.key_heads, c.key_heads))
            qkv = {f"{attention}.{x}_proj": count * c.head_size for x, count in counts}
            parts = [weights(x, n, c.width, like=f"{attention}.q_proj") for x, n in qkv.items()]
            biases = [share(f"{x}.bias", n) for x, n in qkv.items() if c.has_qkv_bias]
            return Layer(
                whole(f"{at}.input_layernorm.weight", c.width),
                Quantized.stack(parts) if c.quantization else torch.cat(parts),
                torch.cat(biases) if biases else None,
                weights(f"{attention}.o_proj", c.width, c.heads * c.head_size, axis=1),
                whole(f"{attention}.o_proj.bias", c.width) if adds_bias else None,
                whole(f"{at}.post_attention_layernorm.weight", c.width),
                weights(f"{at}.mlp.gate_proj", inner, c.width),
                weights(f"{at}.mlp.up_proj", inner, c.width, like=f"{at}.mlp.gate_proj"),
                weights(f"{at}.mlp.down_proj", c.width, inner, axis=1),
            )

        names = [f"model.layers.{i}" for i in range(c.layers)]
        self.embeddings = whole("model.embed_tokens.weight", c.vocabulary, c.width)
        self.layers = [layer(at) for at in names]
        self.gain = whole("model.norm.weight", c.width)
        self.head = self.embeddings if c.is_tied else whole("lm_head.weight", c.vocabulary, c.width)
        self.frequencies = torch.tensor(c.frequencies, device=device)
        self.head_gains = None
        if c.has_head_norms:
            gains = [f"{at}.self_attn.{x}_norm.weight" for at in names for x in "qk"]
            self.head_gains = torch.cat([whole(name, c.head_size) for name in gains])
            self.head_gains = self.head_gains.view(c.layers, 2, c.head_size)

    def new(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self.embeddings.new_empty(shape, dtype=dtype)


class CacheFull(Exception):
    pass


class Cache:
    """Keys and values, in pages that a sequence takes as it grows and gives back when it ends."""

    def __init__(self, model: Model, pages: int, sequences: int, longest: int) -> None:
        c = model.config
        self.pages = model.new(c.layers, 2, pages, model.key_heads, PAGE, c.head_size).zero_()
        self.table = model.new(sequences, -(-longest // PAGE), dtype=torch.int32).fill_(-1)
        self.free = list(range(pages))
        self.taken: list[list[int]] = [[] for _ in range(sequences)]

    def grow(self, sequence: int, length: int) -> None:
        taken = self.taken[sequence]
        while len(taken) * PAGE < length:
            if not self.free:
                raise CacheFull(
                    f"the cache is full: its {self.pages.shape[2]} pages of {PAGE} tokens are all"
                    " in use; ask for more pages, or for fewer tokens or prompts"
                )
            taken.append(self.free.pop())
            self.table[sequence, len(taken) - 1] = taken[-1]

    def release(self, sequence: int) -> None:
        self.free += self.taken[sequence]
        self.taken[sequence] = []
        self.table[sequence] = -1  # which is out of bounds, so nothing is read or written


class Pass:
    """The whole model, recorded once: from `tokens` at `positions` to `logits`.

    Its rows are the next token of every sequence or, given `prompt_of`, that sequence's prompt.
    """

    def __init__(
        self,
        model: Model,
        cache: Cache,
        tokens: Tensor,
        positions: Tensor,
        prompt_of: int | None = None,
    ) -> None:
        self.model, self.sequence = model, tilec.Sequence()
        self.parts: list[Callable[[], Any]] = [self.sequence]
        c, m, is_prompt = model.config, len(tokens), prompt_of is not None
        table = cache.table[prompt_of].expand(m, -1) if is_prompt else cache.table
        where = table, positions, model.frequencies
        self.normalized = model.new(m, c.width)
        attended = model.new(m, model.heads, c.head_size)
        inner = model.new(m, c.inner_width // model.ranks)
        if c.quantization and c.quantization.has_act_order:
            self.reordered = model.new(m, max(c.width, c.inner_width, attended[0].numel()))
        counts = [model.heads, model.key_heads, model.key_heads]
        qkv = model.new(1 if is_prompt else c.layers, m, sum(counts), c.head_size)
        q, k, v = qkv.split(counts, dim=2)

        def gains(layers: int | slice) -> Tensor | None:
            return None if model.head_gains is None else model.head_gains[layers]

        def remember(layers: slice) -> None:
            self.add(kernels.remember, q, k, v, cache.pages[layers], *where, gains(layers), c.eps)

        h = self.add(kernels.embed, tokens, model.embeddings)
        for i, layer in enumerate(model.layers):
            own = 0 if is_prompt else i
            heads = q[own], k[own], v[own], attended
            self.project(
                h, layer.qkv, layer.attention_gain, y=qkv[own].flatten(1), bias=layer.qkv_bias
            )
            if is_prompt:
                remember(slice(i, i + 1))
                self.add(kernels.attend_prompt, *heads)
            else:
                self.add(kernels.attend_cache, *heads, cache.pages[i], *where, gains(i), c.eps)
            self.accumulate(attended.flatten(1), layer.output, h, layer.output_bias)
            self.project(h, layer.gate, layer.mlp_gain, y=inner, up=layer.up)
            self.accumulate(inner, layer.down, h)
        if not is_prompt:
            remember(slice(None))
        last = h[-1:] if is_prompt else h
        self.logits = model.new(len(last), c.vocabulary, dtype=torch.float32)
        self.project(last, model.head, model.gain, y=self.logits)

    def add(self, kernel: tilec.Kernel, *args: Any, **kwargs: Any) -> Any:
        return self.sequence.add(kernel, *args, **kwargs)

    def project(self, x: Tensor, weight: Weights, gain: Tensor | None, **rest: Any) -> None:
        eps, is_quantized = self.model.config.eps, isinstance(weight, Quantized)
        row_kernel, codes = kernels.project_row, weight
        if is_quantized:
            if up := rest.pop("up", None):
                rest |= {"up": up.codes, "up_scales": up.scales, "up_zero_points": up.zero_points}
            rest |= {"scales": weight.scales, "zero_points": weight.zero_points}
            row_kernel, codes = kernels.project_row_w4, weight.codes
        order = weight.order if is_quantized else None
        if len(x) == 1 and order is None:
            self.add(row_kernel, x, codes, gain=gain, eps=eps, **rest)
            return
        if gain is not None:
            x = self.add(kernels.normalize, x, gain, self.normalized, eps)
        if order is not None:
            x = self.add(kernels.reorder, x, order, self.reordered[:, : x.shape[1]])
        self.add(kernels.project, x, codes, **rest)

    def accumulate(self, x: Tensor, weight: Weights, h: Tensor, bias: Tensor | None = None) -> None:
        """Rank 0 adds its part to h, the others put theirs in its place, and all are summed."""
        self.project(x, weight, None, bias=bias, **{"y" if self.model.rank else "h": h})
        if self.model.ranks > 1:
            self.sequence = tilec.Sequence()
            self.parts += [functools.partial(distributed.all_reduce, h), self.sequence]

    def __call__(self) -> None:
        for part in self.parts:
            part()


def generate(
    model: Model,
    prompts: list[list[int]],
    count: int,
    stop_tokens: Collection[int] = (),
    temperature: float = 0,
    top_p: float = 1,
    seed: int = 0,
    pages: int | None = None,
) -> Iterator[dict[int, int]]:
    """Yields up to `count` times the next token of each prompt that has not stopped, by number."""
    lengths = dict(enumerate(map(len, prompts)))  # of the sequences that go on
    if pages is None:
        pages = sum(-(-(length + count) // PAGE) for length in lengths.values())
    cache = Cache(model, pages, len(prompts), max(lengths.values()) + count)
    integers = functools.partial(torch.tensor, dtype=torch.int32, device=model.device)
    tokens, positions = integers([[0] * len(prompts)] * 2)
    draws = torch.tensor([seed, 0], device=model.device)

    def choosing(run: Pass, chosen: Tensor) -> Callable[[], None]:
        if temperature:
            run.add(tilec.kernels.sample_nucleus, run.logits, draws, chosen, temperature, top_p)
        else:
            run.add(tilec.kernels.argmax, run.logits, chosen)

        def choose() -> None:
            run()
            if temperature:
                draws[1] += 1
            run.sequence.synchronize()

        return choose

    for z, prompt in enumerate(prompts):
        cache.grow(z, len(prompt))
        rows = integers(prompt), integers(range(len(prompt)))
        choosing(Pass(model, cache, *rows, prompt_of=z), tokens[z : z + 1])()
    torch.cuda.empty_cache()  # of the prompts' activations
    step = choosing(Pass(model, cache, tokens, positions), tokens)
    for left in reversed(range(count)):
        chosen = tokens.tolist()
        for z in [z for z in lengths if chosen[z] in stop_tokens]:
            cache.release(z)
            del lengths[z]
        if lengths:
            yield {z: chosen[z] for z in lengths}
        if not lengths or not left:
            return
        positions.copy_(torch.tensor([lengths.get(z, 0) for z in range(len(prompts))]))
        for z in lengths:
            lengths[z] += 1
            cache.grow(z, lengths[z])
        step()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("folder", type=Path, help="a Hugging Face checkpoint")
    add("prompts", nargs="+", help="several run as a batch, of which the first is streamed")
    add("--chat", action="store_true", help="put each prompt in the model's chat template")
    add("--tokens", type=int, default=100, help="the most to add to each prompt")
    add("--temperature", type=float, default=0, help="0 takes the likeliest token")
    add("--top-p", type=float, default=1)
    add("--seed", type=int, default=0)
    add("--pages", type=int, help=f"of the cache, each for {PAGE} tokens; by default, enough")
    options = parser.parse_args()
    if options.tokens < 1 or (options.pages is not None and options.pages < 1):
        parser.error("--tokens and --pages must be at least 1")
    return options


def main(options: argparse.Namespace) -> None:
    from transformers import AutoTokenizer, TextStreamer

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpus else "cpu"
    if ranks > 1:
        distributed.init_process_group("nccl" if on_gpus else "gloo")
    checkpoint = Checkpoint(options.folder)
    model = Model(checkpoint, device, rank, ranks)
    try:
        tokenizer = AutoTokenizer.from_pretrained(options.folder)
        texts = options.prompts
        if options.chat:
            chats = [[{"role": "user", "content": text}] for text in texts]
            texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    except (OSError, ValueError) as error:
        raise CheckpointError(f"cannot use the tokenizer in {options.folder}: {error}") from None
    prompts = tokenizer(texts, add_special_tokens=not options.chat)["input_ids"]
    if not all(prompts):
        sys.exit("llama.py: a prompt has no tokens")

    sampling = options.temperature, options.top_p, options.seed
    streamer, answers = TextStreamer(tokenizer), [[] for _ in prompts]
    for chosen in generate(
        model, prompts, options.tokens, checkpoint.stop_tokens, *sampling, options.pages
    ):
        for z, token in chosen.items():
            answers[z].append(token)
        if rank == 0 and 0 in chosen:
            streamer.put(torch.tensor([chosen[0]]))
    if rank == 0:
        streamer.end()
        for answer in answers[1:]:
            print(f"\n{tokenizer.decode(answer)}")
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (CheckpointError, CacheFull, tilec.Error) as error:
        sys.exit(f"llama.py: {error}")
