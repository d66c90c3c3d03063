"""Every element of every output is held against a float32 reference before anything is timed."""

from collections.abc import Sequence
from typing import Any

import torch

from bench.model import Candidate


class WrongResult(Exception):
    pass


def as_list(result: Any) -> list[torch.Tensor]:
    return [result] if isinstance(result, torch.Tensor) else list(result)


class Checker:
    """Allows one unit in the output's last place, and `slack` of the row's root mean square."""

    def __init__(self, inputs: list[torch.Tensor], reference: Any, slack: float) -> None:
        self.inputs = inputs
        self.expected = [array.float() for array in as_list(reference)]
        self.floors = [
            torch.linalg.vector_norm(array, dim=-1, keepdim=True) * (slack / array.shape[-1] ** 0.5)
            for array in self.expected
        ]

    def check(
        self, candidate: Candidate, outputs: Sequence[torch.Tensor], in_place: bool = False
    ) -> None:
        for index, output in enumerate(outputs, -len(outputs)):
            if in_place:
                output.copy_(self.inputs[index])
            else:
                output.view(torch.uint8).fill_(0xFF)  # NaN in every float type
        returned = candidate(*self.inputs, *outputs)
        results = outputs if returned is None else as_list(returned)
        for index, (result, output) in enumerate(zip(results, outputs, strict=True)):
            if (result.shape, result.dtype) != (output.shape, output.dtype):
                raise WrongResult(f"output {index} is {result.dtype} {list(result.shape)}")
            self._compare(index, result)

    def _compare(self, index: int, result: torch.Tensor) -> None:
        expected = self.expected[index]
        if not result.is_floating_point():
            if wrong_count := int((result != expected).sum()):
                raise WrongResult(f"output {index}: {wrong_count} of {result.numel()} wrong")
            return
        limits = torch.finfo(result.dtype)
        unit = max(limits.eps, 1e-4)
        floor = self.floors[index] + 0.51 * limits.smallest_normal * limits.eps
        error = result.to(torch.float32, copy=True).sub_(expected).abs_()
        excess = error.sub_(expected.abs(), alpha=unit)
        if bool((excess.amax(-1, keepdim=True) <= floor).all()):
            return
        wrong = ~(excess <= floor)
        flat = int(wrong.flatten().view(torch.uint8).argmax())
        first = tuple(int(i) for i in torch.unravel_index(torch.tensor(flat), result.shape))
        raise WrongResult(
            f"output {index}: {int(wrong.sum())} of {wrong.numel()} wrong"
            f" ({int(excess.isnan().sum())} NaN), first at {list(first)}:"
            f" {float(result[first].float()):.5g}, not {float(expected[first]):.5g}"
        )
