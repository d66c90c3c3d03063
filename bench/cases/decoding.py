"""The steps of a Llama-3-8B layer that have fused kernels, for one token and for a prompt."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import BF16, Case, Shape, Tile, compiled, in_float32, normal

FUSED = "kernels/linear_fused.tile"


def rms_norm(x: Tensor, norm: Tensor) -> Tensor:
    return functional.rms_norm(x, norm.shape, norm, 1e-6)


def norm_linear(x: Tensor, norm: Tensor, weight: Tensor) -> Tensor:
    return rms_norm(x, norm) @ weight.T


def linear_residual(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
    return residual + x @ weight.T


def linear_swiglu(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(x @ gate.T) * (x @ up.T)


def product(function: Callable[..., Any], m: int, n: int, k: int, *rest: tuple[int, ...]) -> Case:
    """`rest` has the shapes of the arrays after x."""
    return Case(
        f"models/{function.__name__}/{m}x{n}x{k}",
        lambda: [normal(m, k), *(normal(*s, scale=k**-0.5 if s == (n, k) else 1) for s in rest)],
        [((m, n), BF16)],
        in_float32(function),
        Tile(FUSED, kernel=function.__name__),
        {"compile": compiled(function, 1 + len(rest))},
        slack=0.02,
        flops=2 * m * k * n * rest.count((n, k)),
    )


def argmax(m: int, n: int) -> Case:
    def function(x: Tensor) -> Tensor:
        return x.argmax(-1)

    outputs: list[Shape] = [((m,), torch.int64)]
    tile, peers = Tile("kernels/argmax.tile"), {"compile": compiled(function, 1)}
    return Case(f"models/argmax/{m}x{n}", lambda: [normal(m, n)], outputs, function, tile, peers)


def cases(tiny: bool) -> Iterator[Case]:
    d, hidden, qkv, words = (64, 128, 96, 1000) if tiny else (4096, 14336, 6144, 128256)
    for m in 1, 2048:
        yield product(norm_linear, m, qkv, d, (d,), (qkv, d))
        yield product(linear_swiglu, m, hidden, d, (hidden, d), (hidden, d))
        yield product(linear_residual, m, d, hidden, (d, hidden), (m, d))
        yield argmax(m, words)
