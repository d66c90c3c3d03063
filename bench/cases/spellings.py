"""Other ways to write one kernel, each timed against the plainest. See spellings.tile."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import BF16, ROOT, Case, Tile, normal, row_count

FILE = "bench/cases/spellings.tile"


def family(inputs: list[tuple[int, ...]], reference: Callable[..., Tensor], **details: Any) -> Case:
    """The output has the shape of the first input."""
    return Case(
        "",
        lambda: [normal(*shape) for shape in inputs],
        [(inputs[0], BF16)],
        lambda *arrays: reference(*(array.float() for array in arrays)),
        Tile(FILE),
        **details,
    )


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.stack([(a @ b.T / 128**0.5).softmax(-1) @ c for a, b, c in zip(q, k, v)])


def norm(x: Tensor, weights: Tensor) -> Tensor:
    return functional.layer_norm(x, weights.shape, weights)


def cases(tiny: bool) -> Iterator[Case]:
    side, heads, rows, width = 256 if tiny else 4096, 1 if tiny else 32, row_count(4096, tiny), 4000
    families = {
        "matmul": family([(side, side)] * 2, torch.mm, slack=0.01, flops=2 * side**3),
        "attention": family(
            [(heads, side, 128)] * 3, attention, slack=0.05, flops=512 * heads * side**2
        ),
        "softmax": family([(rows, width)], lambda x: x.softmax(-1)),
        "norm": family([(rows, width), (width,)], norm),
        "double": family([(rows * width,)], lambda x: 2 * x),
    }
    extents = {"matmul": dict.fromkeys("MNK", side), "softmax": {"M": rows, "N": width}}
    for group, spelling in re.findall(r"(?m)^kernel ([a-z]+)_(\w+)", (ROOT / FILE).read_text()):
        tile = Tile(FILE, kernel=f"{group}_{spelling}")
        if spelling == "flat_arrays":
            tile = tile.but(flat=True, scalars=extents[group])
        if spelling != "base":
            base = {"tilec-base": Tile(FILE, kernel=f"{group}_base")}
            name = f"spellings/{group}/{spelling}"
            yield replace(families[group], name=name, tile=tile, other_tiles=base)
