"""Convolutions and pooling, on channels-last arrays in bf16."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import BF16, Case, Tile, compiled, eager, grid, in_float32, normal, tuned
from bench.peers import windows as triton_windows


def convolve(x: Tensor, weight: Tensor, **options: int) -> Tensor:
    """By the fastest algorithm that cuDNN finds, with float32 kept exact."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=x.dtype == BF16, allow_tf32=False):
        y = functional.conv2d(x.movedim(3, 1), weight.movedim(3, 1), **options)
    return y.movedim(1, 3)


def conv2d(name: str, b: int, side: int, c: int, n: int, stride: int) -> Case:
    """Filters of 3 by 3."""
    options, new_side = {"stride": stride, "padding": 1}, side // stride
    configs = grid(tile=[(128, 128, 64), (256, 128, 64)], num_warps=8, num_stages=[3, 4])
    configs += grid(tile=[(128, 128, 64), (64, 128, 64)], num_warps=4, num_stages=3)

    def function(x: Tensor, weight: Tensor) -> Tensor:
        return convolve(x, weight, **options)

    return Case(
        f"models/conv2d/{name}",
        lambda: [normal(b, side, side, c), normal(n, 3, 3, c)],
        [((b, new_side, new_side, n), BF16)],
        in_float32(function),
        Tile("kernels/conv2d.tile", scalars=options),
        {"triton": tuned(triton_windows.conv2d, configs, **options), "cudnn": eager(function, 2)},
        slack=0.01,
        flops=2 * b * new_side**2 * n * 9 * c,
    )


def max_pool(b: int, side: int) -> Case:
    options = {"stride": 2, "padding": 1}
    configs = grid(bm=[16, 32, 64], num_warps=4)

    def function(x: Tensor) -> Tensor:
        return functional.max_pool2d(x.movedim(3, 1), 3, **options).movedim(1, 3)

    return Case(
        "models/max_pool/resnet-50",
        lambda: [normal(b, side, side, 64)],
        [((b, side // 2, side // 2, 64), BF16)],
        in_float32(function),
        Tile("kernels/max_pool.tile", fixed={"SIZE": 3}, scalars=options),
        {
            "triton": tuned(triton_windows.max_pool, configs, size=3, **options),
            "compile": compiled(function, 1),
            "eager": eager(function, 1),
        },
    )


def causal_conv1d(b: int, tokens: int, c: int) -> Case:
    configs = grid(bt=[16, 64], bc=256, num_warps=1) + grid(bt=[16, 64], bc=256, num_warps=2)

    def function(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        padded = functional.pad(x, (0, 0, 3, 0)).float()
        taps = (padded[:, tap : tap + tokens] * weight[:, tap] for tap in range(4))
        return functional.silu(sum(taps, bias.float())).to(x.dtype)

    return Case(
        "models/causal_conv1d/mamba2-2.7b",
        lambda: [normal(b, tokens, c), normal(c, 4), normal(c)],
        [((b, tokens, c), BF16)],
        in_float32(function),
        Tile("kernels/causal_conv1d.tile"),
        {"triton": tuned(triton_windows.causal_conv1d, configs), "compile": compiled(function, 3)},
    )


def cases(tiny: bool) -> Iterator[Case]:
    for name, shape, stride in (
        ("resnet-50", (128, 28, 128, 128), 1),
        ("resnet-50-stride-2", (128, 28, 256, 256), 2),
        ("sdxl", (4, 64, 640, 640), 1),
    ):
        yield conv2d(name, *((1, 6, 64, 16) if tiny else shape), stride)
    yield max_pool(*((1, 16) if tiny else (128, 112)))
    yield causal_conv1d(*((2, 64, 256) if tiny else (4, 4096, 5376)))
