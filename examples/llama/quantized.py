"""The 4-bit layers of a GPTQ or AWQ checkpoint, repacked for llama.tile."""

from dataclasses import dataclass

import tilec.kernels
import torch
from checkpoint import Checkpoint, CheckpointError
from torch import Tensor


@dataclass
class Quantized:
    """Weights [n, k] of (codes - zero_points) * scales."""

    codes: Tensor  # [n, k // 8], in words
    scales: Tensor  # [groups, n]
    zero_points: Tensor  # [groups, n // 2], in pairs
    order: Tensor | None  # with act-order, the input's column for each of the k

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.scales.nbytes + self.zero_points.nbytes

    def share(self, rank: int, ranks: int, axis: int) -> "Quantized":
        if ranks > 1 and (self.order is not None or self.zero_points.shape[1 - axis] % ranks):
            raise CheckpointError(f"{ranks} ranks cannot share act-order, or a part of a group")
        parts = (self.codes, axis), (self.scales, 1 - axis), (self.zero_points, 1 - axis)
        return Quantized(*(x.chunk(ranks, at)[rank].contiguous() for x, at in parts), self.order)

    @staticmethod
    def stack(parts: list["Quantized"]) -> "Quantized":
        codes, scales, zero_points = zip(*((x.codes, x.scales, x.zero_points) for x in parts))
        arrays = torch.cat(codes), torch.cat(scales, 1), torch.cat(zero_points, 1)
        return Quantized(*arrays, parts[0].order)


def read_quantized(
    checkpoint: Checkpoint, at: str, n: int, k: int, device: str, like: str
) -> Quantized:
    """With act-order, its groups must be those of the layer `like`, which has the same input."""
    how = checkpoint.config.quantization
    size = how.group_size or k
    if k % size or size % 32 or n % 8:
        raise CheckpointError(f"{at} is [{n}, {k}], which does not fit a `group_size` of {size}")

    def read(kind: str, *shape: int) -> Tensor:
        return checkpoint.read(f"{at}.{kind}", *shape).to(device)

    scales, words, order = read("scales", k // size, n), read("qzeros", k // size, n // 8), None
    if how.method == "awq":
        codes, zero_points = tilec.kernels.repack_awq(read("qweight", k, n // 8), words)
        return Quantized(codes, scales, zero_points, None)
    in_order = torch.arange(k, dtype=torch.int32, device=device) // size
    groups = read("g_idx", k) if checkpoint.has(f"{at}.g_idx") else in_order
    if how.has_act_order:
        order = checkpoint.read(f"{like}.g_idx", k).to(device).argsort(stable=True).int()
    if not torch.equal(groups if order is None else groups[order], in_order):
        raise CheckpointError(f"{at}.g_idx does not agree with `desc_act`, or with {like}.g_idx")
    codes, zero_points = tilec.kernels.repack_gptq(
        read("qweight", k // 8, n), words, groups, order=order, offset=how.zero_point_offset
    )
    return Quantized(codes, scales, zero_points, order)
