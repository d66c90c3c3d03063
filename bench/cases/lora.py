"""Eight adapters of rank 16 on a layer of Llama 3 8B. Each has as many tokens, in random order."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bench.model import BF16, Case, Tile, grid, in_float32, normal, tuned
from bench.peers import lora as triton_lora

ADAPTERS, RANK = 8, 16


def listing(m: int) -> list[Tensor]:
    """The tokens by adapter, and where each adapter's start."""
    order = torch.randperm(m).view(ADAPTERS, -1).sort().values
    return [order.flatten().int(), torch.arange(0, m + 1, m // ADAPTERS).int()]


def adapt(
    x: Tensor, weights: Tensor, order: Tensor, _: Tensor, base: Tensor | None = None
) -> Tensor:
    products = x[order].unflatten(0, (ADAPTERS, -1)) @ weights.mT
    y = products.flatten(0, 1)[order.argsort()]
    return y if base is None else base + y


def shrink(name: str, m: int, width: int) -> Case:
    if name == "decode":
        configs = grid(bm=16, bk=[128, 256], shares=[8, 16], num_warps=4, num_stages=3)
    else:
        configs = grid(bm=[16, 32], bk=256, shares=1, num_warps=4, num_stages=[3, 5])
        configs += grid(bm=64, bk=128, shares=[1, 4], num_warps=4, num_stages=5)
    return Case(
        f"models/lora_shrink/{name}",
        lambda: [normal(m, width), normal(ADAPTERS, RANK, width), *listing(m)],
        [((m, RANK), BF16)],
        in_float32(adapt),
        Tile("kernels/lora.tile", kernel="lora_shrink"),
        {"triton": tuned(triton_lora.shrink, configs, most=m // ADAPTERS)},
        slack=0.01,
    )


def expand(name: str, m: int, width: int) -> Case:
    configs = grid(bm=[16, 32, 64], bn=[128, 256], num_warps=4)
    return Case(
        f"models/lora_expand/{name}",
        lambda: [normal(m, RANK), normal(ADAPTERS, width, RANK), *listing(m), normal(m, width)],
        [((m, width), BF16)],
        in_float32(adapt),
        Tile("kernels/lora.tile", kernel="lora_expand"),
        {"triton": tuned(triton_lora.expand, configs, most=m // ADAPTERS)},
        slack=0.01,
    )


def cases(tiny: bool) -> Iterator[Case]:
    for case in shrink, expand:
        yield case("prefill", *((16, 512) if tiny else (16384, 4096)))
        yield case("decode", 16 if tiny else 128, 4096)
