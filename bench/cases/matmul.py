"""Matrix products, named M x N x K, with b stored [N, K] unless the name says otherwise."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from bench.model import BF16, E4M3, Case, Tile, grid, normal, tuned
from bench.peers import matmul as triton_matmul

Size = tuple[int, int, int]
CUBE = (4096, 4096, 4096)
TRITON_TILES = grid(tile=(128, 256, 64), stages=[3, 4]) + grid(tile=(128, 128, 64), stages=5)


def named(kind: str, size: Size, tiny: bool) -> tuple[str, int, int, int]:
    m, n, k = (min(extent, 256) if tiny else extent for extent in size)
    return f"matmul/{kind}/{'x'.join(map(str, size))}", m, n, k


def tma_nk(a: Tensor, b: Tensor, c: Tensor, **config: Any) -> None:
    triton_matmul.tma(a, b.T, c, **config)


def skinny(a: Tensor, b: Tensor, c: Tensor, **config: Any) -> None:
    triton_matmul.skinny(a, b.T, c, **config)


def plain(size: Size, tiny: bool) -> Case:
    name, m, n, k = named("bf16", size, tiny)
    return Case(
        name,
        lambda: [normal(m, k), normal(n, k)],
        [((m, n), BF16)],
        lambda a, b: a.float() @ b.float().T,
        Tile("kernels/matmul_nt.tile"),
        {
            "triton": tuned(tma_nk, TRITON_TILES),
            "cublas": {"": lambda a, b, c: torch.mm(a, b.T, out=c)},
        },
        slack=0.01,
        flops=2 * m * n * k,
    )


def retargeted(tiny: bool) -> Case:
    case = plain(CUBE, tiny)
    statics = [{"BM": 128, "BN": 256, "BK": 32}, {"BM": 128, "BN": 128, "BK": 64}]
    portable = case.tile.but(statics=statics, fixed={"T": "bf16"}, arch="sm_120")
    case.other_tiles = {"tilec-sm120": portable}
    return case


def few_rows(tiny: bool) -> Case:
    case = plain((16, 4096, 4096), tiny)
    case.tile = Tile("kernels/matmul_few_rows.tile")
    case.peers["triton"] = tuned(skinny, grid(bn=[16, 32], bk=[128, 256], stages=[4, 6]))
    return case


def b_by_rows(tiny: bool) -> Case:
    name, m, n, k = named("bf16-kn", CUBE, tiny)
    return Case(
        name,
        lambda: [normal(m, k), normal(k, n)],
        [((m, n), BF16)],
        lambda a, b: a.float() @ b.float(),
        Tile("kernels/matmul.tile"),
        {
            "triton": tuned(triton_matmul.tma, TRITON_TILES),
            "cublas": {"": lambda a, b, c: torch.mm(a, b, out=c)},
        },
        slack=0.01,
        flops=2 * m * n * k,
    )


def fp8(size: Size, fast: bool, tiny: bool) -> Case:
    """The scales are 1, and the Triton kernel leaves them out."""
    name, m, n, k = named("e4m3-fast" if fast else "e4m3", size, tiny)

    def tma(a: Tensor, b: Tensor, _a: Tensor, _b: Tensor, c: Tensor, **config: Any) -> None:
        triton_matmul.tma(a, b.T, c, promote=not fast, **config)

    def cublas(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, c: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=BF16, use_fast_accum=fast)

    configs = grid(tile=(128, 256, 128), stages=[3, 4]) if fast else []
    configs += grid(tile=(128, 128, 128), stages=[4, 5])
    return Case(
        name,
        lambda: [normal(m, k, dtype=E4M3), normal(n, k, dtype=E4M3), torch.ones(1), torch.ones(1)],
        [((m, n), BF16)],
        lambda a, b, *scales: a.float() @ b.float().T,
        Tile("kernels/matmul_fp8.tile", fixed={"FAST": fast}),
        {"triton": tuned(tma, configs), "cublas": {"": cublas}},
        slack=0.05 if fast else 0.01,
        flops=2 * m * n * k,
    )


def linear(tiny: bool) -> Case:
    name, m, n, k = named("bias-gelu", CUBE, tiny)

    def tma(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor, **config: Any) -> None:
        triton_matmul.tma(x, weight.T, y, bias, **config)

    def reference(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.nn.functional.gelu(x.float() @ weight.float().T + bias, approximate="tanh")

    def cublas(x: Tensor, weight: Tensor, bias: Tensor, y: Tensor) -> Tensor:
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)

    return Case(
        name,
        lambda: [normal(m, k), normal(n, k, scale=k**-0.5), normal(n)],
        [((m, n), BF16)],
        reference,
        Tile("kernels/linear.tile", names=("x", "weight", "bias", "y")),
        {"triton": tuned(tma, TRITON_TILES), "cublas": {"": cublas}},
        slack=0.01,
        flops=2 * m * n * k,
    )


def cases(tiny: bool) -> Iterator[Case]:
    yield retargeted(tiny)
    yield linear(tiny)
    yield b_by_rows(tiny)
    for size in (8192, 8192, 8192), (2048, 14336, 4096), (4000, 4008, 4016):
        yield plain(size, tiny)
    yield few_rows(tiny)
    for fast in True, False:
        for size in CUBE, (8192, 8192, 8192):
            yield fp8(size, fast, tiny)
