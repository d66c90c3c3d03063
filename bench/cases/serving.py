"""What surrounds attention in a language model, attention over paged caches, and the loss."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import BF16, F32, Case, Tile, compiled, grid, in_float32, normal, tuned
from bench.peers import serving as triton_serving


def qk_norm_rope(tokens: int) -> Case:
    shapes = [(tokens, 32, 128), (tokens, 8, 128)]

    def inputs() -> list[Tensor]:
        arrays = [normal(*shape) for shape in (*shapes, (128,), (128,))]
        return [*arrays, torch.arange(tokens) % 4096, normal(4096, 128, dtype=F32)]

    def function(*arrays: Tensor) -> list[Tensor]:
        *_, positions, turns = arrays
        c, s = turns[positions, None].chunk(2, -1)
        results = []
        for x, weight in zip(arrays[:2], arrays[2:4]):
            a, b = functional.rms_norm(x.float(), (128,), weight.float(), 1e-6).chunk(2, -1)
            results.append(torch.cat([a * c - b * s, a * s + b * c], -1).to(x.dtype))
        return results

    return Case(
        "models/qk_norm_rope/qwen3-8b",
        inputs,
        [(shape, BF16) for shape in shapes],
        in_float32(function),
        Tile("kernels/qk_norm_rope.tile"),
        {
            "triton": tuned(triton_serving.qk_norm_rope, grid(num_warps=[1, 2, 4, 8])),
            "compile": compiled(function, 6),
        },
    )


def full_pages(sequences: int, length: int, page: int) -> list[Tensor]:
    """A table of pages in random order, and the lengths that fill them."""
    table = torch.randperm(sequences * length // page).view(sequences, -1)
    return [table.int(), torch.full((sequences,), length).int()]


def prefill_reference(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, *_: Tensor
) -> Tensor:
    results = []
    for queries, pages in zip(q.chunk(len(table)), table):
        keys, values = (cache[pages].flatten(0, 1) for cache in (k_cache, v_cache))
        grouped = queries.unflatten(1, (keys.shape[1], -1)) * q.shape[2] ** -0.5
        scores = torch.einsum("qkgd,tkd->kgqt", grouped, keys)
        future = torch.arange(len(keys)) > torch.arange(len(keys))[-len(queries) :, None]
        weights = scores.masked_fill_(future, -torch.inf).softmax(-1)
        results.append(torch.einsum("kgqt,tkd->qkgd", weights, values).flatten(1, 2))
    return torch.cat(results)


def prefill(sequences: int, new: int, length: int, h: int) -> Case:
    """Each key head of 128 serves four query heads, and pages have 16 tokens."""
    configs = grid(tile=[(128, 128), (128, 64)], num_warps=8, num_stages=[3, 5])
    configs += grid(tile=(64, 64), num_warps=4, num_stages=[3, 5])

    def inputs() -> list[Tensor]:
        caches = [normal(sequences * length // 16, 16, h // 4, 128) for _ in "kv"]
        starts = torch.arange(sequences + 1).int() * new
        return [
            normal(sequences * new, h, 128),
            *caches,
            *full_pages(sequences, length, 16),
            starts,
        ]

    return Case(
        "models/attention_prefill/llama3-8b",
        inputs,
        [((sequences * new, h, 128), BF16)],
        in_float32(prefill_reference),
        Tile("kernels/attention_prefill.tile"),
        {"triton": tuned(triton_serving.prefill, configs, most=new)},
        slack=0.03,
        flops=4 * sequences * h * new * (length - new // 2) * 128,
    )


def latent_reference(q: Tensor, cache: Tensor, table: Tensor, _: Tensor, scale: float) -> Tensor:
    keys = cache[table].flatten(1, 2)
    return (q * scale @ keys.mT).softmax(-1) @ keys[..., :512]


def latent(h: int, tiny: bool) -> Case:
    sequences, length, scale = *((1, 256) if tiny else (64, 4096)), 576**-0.5
    if h == 16:
        configs = grid(tile=[(16, 32), (16, 64)], shares=[2, 4], num_warps=4, num_stages=3)
        configs += grid(tile=[(16, 32), (16, 64)], shares=2, num_warps=8, num_stages=5)
    else:
        configs = grid(tile=[(64, 32), (64, 64)], shares=1, num_warps=8, num_stages=[2, 3])
        configs += grid(tile=(64, 32), shares=1, num_warps=8, num_stages=5)

    def inputs() -> list[Tensor]:
        cache = normal(sequences * length // 64, 64, 576)
        return [normal(sequences, h, 576), cache, *full_pages(sequences, length, 64)]

    return Case(
        f"models/attention_latent/deepseek-v3-{h}-heads",
        inputs,
        [((sequences, h, 512), BF16)],
        in_float32(functools.partial(latent_reference, scale=scale)),
        Tile("kernels/attention_latent.tile", scalars={"scale": scale}),
        {"triton": tuned(triton_serving.latent, configs, scale=scale)},
        slack=0.03,
        flops=2 * sequences * h * length * (576 + 512),
    )


def linear_cross_entropy(name: str, m: int, k: int, words: int) -> Case:
    configs = grid(tile=(128, 256, 64), num_warps=8, num_stages=[3, 4])
    configs += grid(tile=(128, 128, 64), num_warps=[4, 8], num_stages=3)

    def function(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy((x @ weight.T).float(), labels, reduction="none")

    return Case(
        f"models/linear_cross_entropy/{name}",
        lambda: [normal(m, k), normal(words, k, scale=k**-0.5), torch.randint(words, (m,))],
        [((m,), F32)],
        in_float32(function),
        Tile("kernels/linear_cross_entropy.tile"),
        {
            "triton": tuned(triton_serving.linear_cross_entropy, configs),
            "compile": compiled(function, 3),
        },
        slack=0.002,
        flops=2 * m * k * words,
    )


def cases(tiny: bool) -> Iterator[Case]:
    yield qk_norm_rope(3 if tiny else 16384)
    yield prefill(*((2, 128, 256, 4) if tiny else (8, 1024, 4096, 32)))
    for h in 16, 128:
        yield latent(h, tiny)
    for name, shape in ("gpt-2", (8192, 768, 50257)), ("llama3.2-1b", (4096, 2048, 128256)):
        yield linear_cross_entropy(name, *((128, 64, 300) if tiny else shape))
