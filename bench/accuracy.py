"""Measures the approximate functions against float64: `python -m bench.accuracy [NAME...]`.

A function of one operand gets every f32, and one of two 2^30 pairs. It needs a GPU and PyTorch.
The exit status is 1 if any breaks the language's bound.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tilec
import torch

PIECE, TINY, HUGE, RELATIVE = 2**27, 2.0**-126, torch.finfo(torch.float32).max, 1e-5


class Function(NamedTuple):
    expression: str
    meaning: Callable[..., Any]
    absolute: float = 0  # the error that it is allowed whatever the result's size
    domain: float = torch.inf  # the largest finite operand


FUNCTIONS = [
    *(Function(f"{name}(x)", getattr(torch, name)) for name in "sqrt rsqrt exp exp2 expm1".split()),
    *(Function(f"{name}(x)", getattr(torch, name), 1e-6) for name in "log log2 log1p".split()),
    *(Function(f"{name}(x)", getattr(torch, name), 1e-6) for name in "tanh erf sigmoid".split()),
    *(Function(f"{name}(x)", getattr(torch, name), 1e-6, 1e6) for name in ("sin", "cos")),
    Function("tan(x)", torch.tan, 0, 1e6),
    *(Function(f"{name}(x)", getattr(torch, name)) for name in "asin acos atan sinh cosh".split()),
    Function("erfinv(x)", torch.erfinv),
    Function("lgamma(abs(x))", lambda x: torch.lgamma(abs(x))),
    Function("lgamma(-abs(x))", lambda x: torch.lgamma(-abs(x)), 1e-5),
    Function("atan2(x, y)", torch.atan2),
]


def operands(count: int) -> Iterator[list[torch.Tensor]]:
    """Pairs are by turns any two bit patterns, and two of about one size."""
    if count == 1:
        for start in range(-(2**31), 2**31, PIECE):
            bits = torch.arange(PIECE, dtype=torch.int32, device="cuda") + start
            yield [bits.view(torch.float32)]
        return
    for _ in range(2**29 // PIECE):
        bits = torch.randint(-(2**31), 2**31, (2, PIECE), dtype=torch.int32, device="cuda")
        x, y = bits.view(torch.float32)
        yield [x, y]
        yield [x, x * torch.randn_like(x)]


def measure(function: Function) -> tuple[float, float]:
    """The largest relative error, and the largest absolute one where that is what is bounded."""
    names = "xy"[: function.expression.count(",") + 1]
    apply = tilec.compile(f"""
        kernel apply({"".join(f"{name}s: f32[n], " for name in names)} result: out f32[n])
            grid(cdiv(n, 1024))
        {{
            {"".join(f"let {name} = load({name}s[bid(0) * 1024 +: 1024]);" for name in names)}
            store(result[bid(0) * 1024 +: 1024], {function.expression});
        }}""").apply
    relative = absolute = 0.0
    for xs in operands(len(names)):
        xs[0] = xs[0].masked_fill(xs[0].isfinite() & (abs(xs[0]) > function.domain), 1)
        actual, expected = apply(*xs), function.meaning(*(x.double() for x in xs))
        size = abs(expected)
        same = (actual == expected.float()) & ~actual.isfinite() | actual.isnan() & size.isnan()
        flushed = (actual == 0) & (size < TINY * (1 + RELATIVE))
        # At the very edge of the range, an error within the bound decides whether it overflows.
        error = abs(actual.clamp(-HUGE, HUGE) - expected).masked_fill_(same | flushed, 0)
        error.nan_to_num_(torch.inf, torch.inf)
        small = size < function.absolute / RELATIVE
        absolute = max(absolute, (error * small).nan_to_num_(0, torch.inf).max().item())
        error /= size.nan_to_num_(1).clamp_(min=TINY)
        relative = max(relative, error.masked_fill_(small, 0).max().item())
    return relative, absolute


def main() -> bool:
    broken = False
    for function in FUNCTIONS:
        if sys.argv[1:] and function.expression.partition("(")[0] not in sys.argv[1:]:
            continue
        relative, absolute = measure(function)
        broken |= relative > RELATIVE or absolute > function.absolute
        print(f"{function.expression:16} relative {relative:.1e}", end="")
        print(f", absolute {absolute:.1e}" if function.absolute else "", flush=True)
    return broken


if __name__ == "__main__":
    sys.exit(main())
