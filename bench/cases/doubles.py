"""The shipped softmax and matrix product in f64."""

from collections.abc import Iterator

import torch

from bench.cases.matmul import CUBE, named
from bench.cases.softmax import SOFTMAX, softmax
from bench.model import F64, Case, Tile, compiled, eager, normal, row_count


def softmax_case(width: int, tiny: bool) -> Case:
    rows = max(row_count(width, tiny) // 4, 1)
    return Case(
        f"softmax/f64/{width}",
        lambda: [normal(rows, width, dtype=F64)],
        [((rows, width), F64)],
        softmax,
        SOFTMAX,
        {"compile": compiled(softmax, 1), "eager": eager(softmax, 1)},
    )


def matmul_case(tiny: bool) -> Case:
    name, m, n, k = named("f64-kn", CUBE, tiny)
    return Case(
        name,
        lambda: [normal(m, k, dtype=F64), normal(k, n, dtype=F64)],
        [((m, n), F64)],
        torch.mm,
        Tile("kernels/matmul.tile"),
        {"cublas": {"": lambda a, b, c: torch.mm(a, b, out=c)}},
        flops=2 * m * n * k,
    )


def cases(tiny: bool) -> Iterator[Case]:
    yield from (softmax_case(width, tiny) for width in (1000, 4096, 32768))
    yield matmul_case(tiny)
