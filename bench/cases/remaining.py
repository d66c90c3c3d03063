"""One case each for the plainer shipped kernels. Those bound by memory are timed against a copy."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.cases import scaled
from bench.model import BF16, F32, Case, Tile, eager, in_float32, normal, row_count


def case(
    name: str,
    tile: Tile,
    inputs: Callable[[], list[Tensor]],
    function: Callable[..., Any],
    *outputs: tuple[int, ...],
    **options: Any,
) -> Case:
    results = [(shape, BF16) for shape in outputs]
    return Case(name, inputs, results, in_float32(function), tile, **options)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return functional.rms_norm(x + residual, weight.shape, weight, 1e-6), x + residual


def layer_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, *statistics: Tensor) -> Tensor:
    mean, rstd = (each[:, None] for each in statistics)
    g, unit = dy * weight, (x - mean) * rstd
    return (g - g.mean(1, True) - unit * (g * unit).mean(1, True)) * rstd


def weight_gradients(dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor) -> tuple[Tensor, Tensor]:
    return (dy * (x - mean[:, None]) * rstd[:, None]).sum(0), dy.sum(0)


def rope(x: Tensor, positions: Tensor, frequencies: Tensor) -> Tensor:
    angles = positions[:, None, None] * frequencies
    (a, b), c, s = x.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([a * c - b * s, a * s + b * c], -1)


def row_cases(tiny: bool) -> Iterator[Case]:
    n = 4096
    m = row_count(n, tiny)

    def rows(
        kernel: str,
        function: Callable[..., Any],
        rest: Callable[[], list[Tensor]] = list,
        file: str = "",
        outputs: tuple[tuple[int, ...], ...] = ((m, n),),
    ) -> Case:
        """`rest` makes the inputs that follow one matrix."""
        tile = Tile(f"kernels/{file or kernel}.tile", kernel=kernel)
        return case(f"rows/{kernel}/{n}", tile, lambda: [normal(m, n), *rest()], function, *outputs)

    def saved(*shapes: tuple[int, ...]) -> Callable[[], list[Tensor]]:
        """Those arrays, and then a mean and a reciprocal deviation for each row."""
        return lambda: [*(normal(*shape) for shape in shapes), *normal(2, m, dtype=F32)]

    yield rows("gelu", functional.gelu)
    yield rows("log_softmax", lambda x: x.log_softmax(1))
    yield rows("softmax_looped", lambda x: x.softmax(1))
    yield rows("softmax_persistent", lambda x: x.softmax(1))
    yield rows("cumulative_sum", lambda x: x.cumsum(1))
    yield rows("embedding", lambda table, ids: table[ids], lambda: [torch.randperm(m)])
    yield rows(
        "add_rms_norm", add_rms_norm, lambda: [normal(m, n), normal(n)], "rms_norm", ((m, n),) * 2
    )
    yield rows("layer_norm_backward", layer_norm_backward, saved((m, n), (n,)), "layer_norm")
    yield rows(
        "layer_norm_backward_weights", weight_gradients, saved((m, n)), "layer_norm", ((n,),) * 2
    )
    # With a chance of 0 it draws its numbers just the same, and the result is known.
    dropout = Tile("kernels/dropout.tile", scalars={"p": 0.0, "seed": 1})
    yield case(f"rows/dropout/{n}", dropout, lambda: [normal(m, n)], torch.clone, (m, n))
    heads = (m, n // 128, 128)
    yield case(
        "rows/rope/32x128",
        Tile("kernels/rope.tile"),
        lambda: [normal(*heads), torch.arange(m) % 4096, torch.rand(64)],
        rope,
        heads,
    )


def product_cases(tiny: bool) -> Iterator[Case]:
    count, m, n, k = (2, 64, 128, 128) if tiny else (8, 2048, 4096, 2048)
    options = {"slack": 0.01, "flops": 2 * count * m * n * k}
    yield case(
        "matmul/batched/8x2048x4096x2048",
        Tile("kernels/matmul_batched.tile"),
        lambda: [normal(count, m, k), normal(count, k, n)],
        torch.bmm,
        (count, m, n),
        peers={"cublas": eager(torch.bmm, 2)},
        **options,
    )

    rows = 16
    yield Case(
        "models/matmul_split_k/16x4096x2048",
        lambda: [normal(rows, k), normal(n, k), torch.zeros(rows, n)],
        [((rows, n), F32)],
        in_float32(lambda a, b, _: a @ b.T),
        Tile(
            "kernels/matmul_few_rows.tile",
            [{"SPLIT": 4}],
            "matmul_split_k",
            arrange=lambda arrays: arrays[:2] + arrays[3:],
        ),
        slack=0.01,
        flops=2 * rows * n * k,
        in_place=True,
    )

    def grouped(a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
        return torch.bmm(a.view(count, m, k), b.mT).flatten(0, 1)

    yield case(
        "matmul/grouped/8x2048x4096x2048",
        Tile("kernels/matmul_grouped.tile"),
        lambda: [normal(count * m, k), normal(count, n, k), torch.arange(count + 1).int() * m],
        grouped,
        (count * m, n),
        peers={"cublas": eager(grouped, 2)},
        **options,
    )


def cases(tiny: bool) -> Iterator[Case]:
    yield from row_cases(tiny)
    yield from product_cases(tiny)
    yield from scaled.cases(tiny)
