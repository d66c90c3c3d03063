"""Products with 4- and 8-bit weights. With few rows they are timed against a copy of the weights,
without their scales; with many, against cuBLAS on the same weights in bf16."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bench.cases.quantizers import pairs, words
from bench.model import BF16, Case, Tile, normal

FILE, GROUP = "kernels/matmul_quantized.tile", 128
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]

# Each gives the weights in bf16, and then the kernel's arrays for them.
Weights = Callable[[int, int], list[Tensor]]


def w4a16(n: int, k: int) -> list[Tensor]:
    codes, zero_points = (
        torch.randint(16, shape, dtype=torch.int8) for shape in ((n, k), (k // GROUP, n))
    )
    scales = normal(k // GROUP, n, scale=0.01)
    weights = (codes.view(n, -1, GROUP) - zero_points.T[..., None]) * scales.T[..., None]
    arrays = [weights.view(n, k), words(codes), scales, pairs(zero_points)]
    if codes.is_cuda:  # PyTorch has its own order, and adds a float after scaling codes - 8
        swapped = pairs(codes.view(n, -1, 2).flip(2).view(n, k))
        floats = torch.stack([scales, (8 - zero_points) * scales], -1)
        arrays += [torch._convert_weight_to_int4pack(swapped, 8), floats]
    return arrays


def w8a16(n: int, k: int) -> list[Tensor]:
    codes, scales = torch.randint(-128, 128, (n, k), dtype=torch.int8), torch.rand(n) / 100
    return [(codes * scales[:, None]).to(BF16), codes, scales]


def mxfp4(n: int, k: int) -> list[Tensor]:
    codes, scales = torch.randint(16, (n, k), dtype=torch.int32), torch.randint(4, (n, k // 32))
    values = torch.tensor(E2M1 + [-value for value in E2M1], dtype=BF16)[codes]
    weights = values.view(n, -1, 32) * (2.0**-scales).to(BF16)[..., None]
    return [weights.view(n, k), pairs(codes), (127 - scales).to(torch.uint8)]


def product(make: Weights, m: int, n: int, k: int, tiny: bool) -> Case:
    name, is_thin = f"{make.__name__}/{m}x{n}x{k}", m <= 16
    m, n, k = (min(m, 32), 64, 256) if tiny else (m, n, k)

    def arrange(arrays: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x, _, w, scales, *rest, y = arrays
        return x, w, scales, y, *rest[:1]

    def unquantized(x: Tensor, weights: Tensor, *_: Tensor) -> Tensor:
        return x @ weights.T

    def int4(x: Tensor, *arrays: Tensor) -> Tensor:
        return torch._weight_int4pack_mm(x, arrays[-3], GROUP, arrays[-2])

    case = Case(
        f"quantized/{name}",
        lambda: [normal(m, k), *make(n, k)],
        [((m, n), BF16)],
        lambda x, weights, *_: x.float() @ weights.float().T,
        Tile(FILE, kernel=f"matmul_{make.__name__}", arrange=arrange),
        {"cublas": {"": unquantized}},
        slack=0.03,
    )
    if not is_thin:
        return replace(case, flops=2 * m * n * k)
    peers = {"eager": {"": int4}} if make is w4a16 and not tiny else {}
    return replace(
        case, peers=case.peers | peers, copied_bytes=n * k // (1 if make is w8a16 else 2)
    )


def cases(tiny: bool) -> Iterator[Case]:
    for m, n, k in (1, 28672, 8192), (16, 28672, 8192), (16, 8192, 28672), (16, 8192, 8192):
        yield product(w4a16, m, n, k, tiny)
    for m in 128, 2048:
        yield product(w4a16, m, 8192, 8192, tiny)
    for make in w8a16, mxfp4:
        yield product(make, 16, 28672, 8192, tiny)
        yield product(make, 2048, 8192, 8192, tiny)
