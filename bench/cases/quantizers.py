"""The kernels that make weights of 4 and 8 bits, against a copy of as many bytes."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from bench.cases.rows import case, shapes
from bench.model import BF16, F32, Case, Shape, Tile

U8 = torch.uint8


def pairs(codes: Tensor) -> Tensor:
    return codes[..., ::2].to(U8) | codes[..., 1::2].to(U8) << 4


def words(codes: Tensor) -> Tensor:
    return pairs(codes.unflatten(1, (-1, 4, 8)).transpose(2, 3).flatten(1)).view(torch.int32)


def divided(x: Tensor, divisor: float) -> Tensor:
    """Correctly rounded, where PyTorch would multiply by the reciprocal of a plain number."""
    return x / torch.full_like(x, divisor)


def quantize_w4(x: Tensor) -> tuple[Tensor, ...]:
    groups = x.float().unflatten(1, (-1, 128))
    low, high = groups.amin(2).clamp(max=0), groups.amax(2).clamp(min=0)
    scales = divided(high - low, 15).to(BF16)
    inverse = (1 / scales.float()).double()
    zero_points = (-low * inverse).round()
    codes = (groups * inverse[..., None]).round() + zero_points[..., None]
    return words(codes.clamp(0, 15).flatten(1)), scales.T, pairs(zero_points.T)


def quantize_w8(x: Tensor) -> tuple[Tensor, ...]:
    scales = divided(x.abs().amax(1).float(), 127)
    return (x / scales[:, None]).round().to(torch.int8), scales


def quantize_mxfp4(x: Tensor) -> tuple[Tensor, ...]:
    groups = x.float().unflatten(1, (-1, 32))
    scales = (groups.abs().amax(2).view(torch.int32) >> 23) - 2
    size = groups.abs() * (254 - scales << 23).view(F32)[..., None]
    halves, ones, twos = (2 * size).round(), size.round() + 2, (size / 2).round() + 4
    codes = torch.where(size < 2, halves, torch.where(size < 4, ones, twos.clamp(max=7)))
    return pairs((codes + 8 * groups.signbit()).flatten(1)), scales.to(U8)


def quantizers(tiny: bool) -> Iterator[Case]:
    x, _, each = shapes(8192, tiny)
    n, k = x[0]
    w, tile = ((n, k // 2), U8), Tile("kernels/quantize_weights.tile", kernel="quantize_w4")
    outputs: list[Shape] = [
        ((n, k // 8), torch.int32),
        ((k // 128, n), BF16),
        ((k // 128, n // 2), U8),
    ]
    yield case("rows/quantize_w4/8192", quantize_w4, [x], outputs, tile)
    tile = tile.but(kernel="quantize_mxfp4")
    yield case("rows/quantize_mxfp4/8192", quantize_mxfp4, [x], [w, ((n, k // 32), U8)], tile)
    tile = Tile("kernels/quantize.tile", kernel="quantize_rows", fixed={"Q": "i8"})
    yield case("rows/quantize_w8/8192", quantize_w8, [x], [((n, k), torch.int8), each], tile)


def cases(tiny: bool) -> Iterator[Case]:
    """They have no peer: under torch.compile these functions get other codes."""
    return (replace(each, peers={}) for each in quantizers(tiny))
