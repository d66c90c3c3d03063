"""The memory-bound kernels of a transformer other than softmax, in bf16."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import (
    BF16,
    E4M3,
    F32,
    Candidates,
    Case,
    Shape,
    Tile,
    compiled,
    eager,
    grid,
    in_float32,
    normal,
    row_count,
    tuned,
)
from bench.peers import rows as triton_rows

WARPS = grid(warps=[4, 8, 16])


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    y, mean, rstd = torch.native_layer_norm(x, weight.shape, weight, bias, 1e-5)
    return y, mean.flatten().float(), rstd.flatten().float()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), labels, reduction="none")


def cross_entropy_grad(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    logs = torch.log_softmax(logits.float(), -1)
    hit = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    loss = functional.nll_loss(logs, labels, reduction="none")
    return loss, (logs.exp() - hit.float()).to(logits.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def quantize_rows(x: Tensor) -> tuple[Tensor, ...]:
    scales = x.abs().amax(-1).float().clamp(min=1e-12) / 448
    q = x / scales[..., None]
    return q.to(E4M3) if x.dtype == BF16 else q, scales


def quantize_groups(x: Tensor) -> tuple[Tensor, ...]:
    q, scales = quantize_rows(x.unflatten(1, (-1, 128)))
    return q.flatten(1), scales


def quantize_blocks(x: Tensor) -> tuple[Tensor, ...]:
    blocks = x.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)).transpose(1, 2)
    q, scales = quantize_rows(blocks.flatten(2))
    return q.view(blocks.shape).transpose(1, 2).reshape(x.shape), scales


def transpose(x: Tensor) -> Tensor:
    return x.T.contiguous()


def softmax_backward(y: Tensor, dy: Tensor) -> Tensor:
    p, g = y.float(), dy.float()
    return (p * (g - (p * g).sum(-1, keepdim=True))).to(y.dtype)


def min_p(logits: Tensor) -> Tensor:
    behind = logits.float() - logits.amax(-1, keepdim=True).float()
    return torch.softmax(behind.masked_fill(behind < -3, -torch.inf), -1).to(logits.dtype)


def case(
    name: str,
    function: Callable[..., Any],
    inputs: list[Shape],
    outputs: list[Shape],
    tile: Tile,
    triton: Candidates | None = None,
) -> Case:
    """`function` is PyTorch's entry and, on float32 inputs, the reference."""

    def make(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        is_label = dtype == torch.int64
        return torch.randint(inputs[0][0][1], shape) if is_label else normal(*shape, dtype=dtype)

    peers = {"compile": compiled(function, len(inputs)), "eager": eager(function, len(inputs))}
    peers = {"triton": triton} | peers if triton else peers
    reference = in_float32(function)
    return Case(name, lambda: [make(*each) for each in inputs], outputs, reference, tile, peers)


def shapes(width: int, tiny: bool) -> tuple[Shape, Shape, Shape]:
    """A matrix, one of its rows, and an f32 for each of its rows."""
    rows = row_count(width, tiny)
    return ((rows, width), BF16), ((width,), BF16), ((rows,), F32)


def norm_cases(tiny: bool) -> Iterator[Case]:
    for width in 4096, 5120, 8192:
        x, row, _ = shapes(width, tiny)
        tile = Tile("kernels/rms_norm.tile")
        peer = tuned(triton_rows.rms_norm, WARPS)
        yield case(f"rows/rms_norm/{width}", rms_norm, [x, row], [x], tile, peer)
    for width in 4096, 5120, 8192:
        x, row, each = shapes(width, tiny)
        tile = Tile("kernels/layer_norm.tile")
        peer = tuned(triton_rows.layer_norm, WARPS)
        name = f"rows/layer_norm/{width}"
        yield case(name, layer_norm, [x, row, row], [x, each, each], tile, peer)


def cross_entropy_cases(tiny: bool) -> Iterator[Case]:
    tile = Tile("kernels/cross_entropy.tile")
    streamed = grid(block=[2048, 4096], warps=4) + grid(block=8192, warps=8)
    reread = grid(block=8192, warps=[8, 16]) + grid(block=16384, warps=[16, 32])
    for width in 50257, 128256:
        x, _, each = shapes(width, tiny)
        inputs = [x, (each[0], torch.int64)]
        peer = tuned(triton_rows.cross_entropy, streamed)
        yield case(f"rows/cross_entropy/{width}", cross_entropy, inputs, [each], tile, peer)
        peer = tuned(triton_rows.cross_entropy, reread)
        name = f"rows/cross_entropy_grad/{width}"
        yield case(name, cross_entropy_grad, inputs, [each, x], tile, peer)


def other_cases(tiny: bool) -> Iterator[Case]:
    x, _, _ = shapes(14336, tiny)
    tile = Tile("kernels/swiglu.tile", [{}, {"BM": 1, "BN": 2048}])
    peer = tuned(triton_rows.swiglu, grid(block=[1024, 2048], warps=4))
    yield case("rows/swiglu/14336", swiglu, [x, x], [x], tile, peer)

    x, _, each = shapes(8192, tiny)
    q, groups = (x[0], E4M3), ((x[0][0], 64), F32)
    tile = Tile("kernels/quantize.tile", kernel="quantize_rows")
    peer = tuned(triton_rows.quantize_rows, WARPS)
    yield case("rows/quantize_rows/8192", quantize_rows, [x], [q, each], tile, peer)
    tile = tile.but(kernel="quantize_groups", statics=[{}, {"ROWS": 1, "GROUPS": 32}])
    peer = tuned(triton_rows.quantize_groups, grid(groups=[16, 32, 64], warps=4))
    yield case("rows/quantize_groups/8192", quantize_groups, [x], [q, groups], tile, peer)
    x = ((128, 256) if tiny else x[0], BF16)
    outputs = [(x[0], E4M3), ((x[0][0] // 128, x[0][1] // 128), F32)]
    tile = Tile("kernels/quantize.tile", kernel="quantize_blocks")
    yield case("rows/quantize_blocks/8192", quantize_blocks, [x], outputs, tile)

    x = ((256, 256) if tiny else (16384, 16384), BF16)
    tile = Tile("kernels/transpose.tile", grid(TS=[64, 128]), "transpose_matrix")
    peer = tuned(triton_rows.transpose, grid(tile=[(64, 64), (128, 64), (128, 128)], warps=[4, 8]))
    yield case("rows/transpose/16384", transpose, [x], [x], tile, peer)


def untuned_cases(tiny: bool) -> Iterator[Case]:
    x, _, _ = shapes(12000, tiny)
    tile = Tile("bench/cases/untuned.tile", kernel="softmax_backward")
    yield case("untuned/softmax_backward/12000", softmax_backward, [x, x], [x], tile)
    x, _, _ = shapes(151665, tiny)
    yield case("untuned/min_p/151665", min_p, [x], [x], tile.but(kernel="min_p"))


def cases(tiny: bool) -> Iterator[Case]:
    for group in norm_cases, cross_entropy_cases, other_cases, untuned_cases:
        yield from group(tiny)
