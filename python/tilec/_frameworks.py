"""Which calls belong to PyTorch or JAX, and not to the extension. tilec._torch and tilec._jax each
have `call` for a plain call, `apply` for a differentiable one, and `like`, `writable` and
`wants_same_bits` for the backward passes of shipped kernels."""

import importlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tilec import _arrays
from tilec._errors import ArgumentError


def is_compiling() -> bool:
    """Whether torch.compile is reading this code."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def members(values: Iterable[Any]) -> list[Any]:
    """The values, with the members of each list in its place."""
    return [x for value in values for x in (value if isinstance(value, (list, tuple)) else [value])]


def packed(outputs: Sequence[Any]) -> Any:
    """As a call returns them: None, one alone, or a tuple."""
    return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None


def is_jax(value: Any) -> bool:
    return _arrays._is(value, "jax", "Array") or _arrays._is(value, "jax", "Ref")


def owner(values: Iterable[Any]) -> Any:
    """The module for the first array of either framework, or None."""
    for value in members(values):
        if _arrays._is(value, "torch", "Tensor"):
            return sys.modules.get("tilec._torch") or importlib.import_module("tilec._torch")
        if is_jax(value):
            return importlib.import_module("tilec._jax")
    return None


def taking_over(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The module that can make a plain call which the extension has refused, or None."""
    values = members([*args, *kwargs.values()])
    tensors = [value for value in values if _arrays._is(value, "torch", "Tensor")]
    if tensors:
        is_ours = any(map(_arrays.tensor_function("is_traced"), tensors))
        return owner(tensors) if is_ours else None
    return owner(values)


def bind(
    kernel: str, names: Sequence[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that are given for these parameters, and the other keywords."""
    if len(args) > len(names):
        raise ArgumentError(
            f"{kernel}: {len(args)} arguments are given, but it takes {', '.join(names)}"
        )
    values, others = dict(zip(names, args)), {}
    for name, value in kwargs.items():
        if name in values:
            raise ArgumentError(f"{kernel}: '{name}' is given both by position and by name")
        if name in names:
            values[name] = value
        else:
            others[name] = value
    return {name: value for name, value in values.items() if value is not None}, others
