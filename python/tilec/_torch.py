"""Calls that PyTorch must see: a plain one that it is tracing, and any of a differentiable
function. Each becomes an operator, which is registered when it is first needed.

torch.compile reads `call` and `apply`. It cannot read the extension, so they leave all that needs
the kernel to functions of constants, which it runs. Those get the kernel by its `id`, on which the
trace is then guarded."""

import ctypes
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilec import _autograd, _operators
from tilec._errors import ArgumentError
from tilec._frameworks import bind, members, packed
from tilec._gradients import Differentiable, Rule
from tilec._kernel import Kernel

_names: dict[Any, str] = {}  # of the operators in torch.ops.tilec, by what each was made from
_Statics = tuple[tuple[str, Any], ...]


def _object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def _operator(kernel: Kernel, more: Any, label: Any, register: Callable[[str], Any]) -> str:
    """A name follows from the kernel's source, as PyTorch's caches and saved programs need."""
    key = kernel._identity(), more
    if key not in _names:
        name = f"{kernel.name}_{kernel._digest(label)[:12]}"
        while name in _names.values():
            name += "_"
        register(f"tilec::{name}")
        _names[key] = name
    return _names[key]


def _constant(value: Any) -> Any:
    """A static value. One that the trace has made symbolic ties the trace to it."""
    if isinstance(value, (list, tuple)):
        return tuple([_constant(item) for item in value])
    is_number = type(value) in (bool, int, float, torch.SymBool, torch.SymInt, torch.SymFloat)
    return guard_scalar(value) if is_number else value


def _constants(statics: dict[str, Any]) -> _Statics:
    return tuple([(name, _constant(value)) for name, value in statics.items()])


def _number(value: Any) -> Any:
    return value if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)) else value.item()


@torch.compiler.assume_constant_result
def _parameters(address: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of all, and of the scalars."""
    params = _object_at(address).params
    return tuple(p.name for p in params), tuple(p.name for p in params if p.kind == "scalar")


@torch.compiler.assume_constant_result
def _plan_call(address: int, statics: _Statics, given: tuple[str, ...]) -> Any:
    """The operator's name, what it takes, and the call's results; or None if there can be none."""
    try:
        kernel = _object_at(address).fix(**dict(statics))
        written = tuple(p.name for p in kernel.params if p.kind in ("out", "inout"))
        given = tuple(name for name in written if name in given)
        taken, returned, outs = _operators.divide(kernel, given)
    except ArgumentError:
        return None
    if not given and not returned:  # the graph would drop it
        return None
    name = _operator(kernel, given, given, lambda name: _operators.register(kernel, name, given))
    return name, tuple(p.name for p in taken), tuple(p.name for p in outs)


@torch.compiler.assume_constant_result
def _warn_of_gradient(address: int, name: str) -> None:
    from tilec._tensors import dropped_gradient

    warnings.warn(dropped_gradient(_object_at(address).name, name), stacklevel=1)


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented for a call that an operator cannot make."""
    names, scalars = _parameters(id(kernel))
    values, statics = bind("a kernel", names, args, kwargs)
    arrays = {name: members([value]) for name, value in values.items() if name not in scalars}
    if not all([isinstance(x, torch.Tensor) for x in members(arrays.values())]):
        return NotImplemented
    if "stream" in statics or "stream_" in statics:
        return NotImplemented
    plan = _plan_call(id(kernel), _constants(statics), tuple(arrays))
    if plan is None:
        return NotImplemented

    name, taken, outs = plan
    values = {name: _number(value) if name in scalars else value for name, value in values.items()}
    operator, operands = getattr(torch.ops.tilec, name), [values.get(name) for name in taken]
    tracked = [name for name, each in arrays.items() if any([x.requires_grad for x in each])]
    if tracked and torch.is_grad_enabled():
        with torch.no_grad():
            results = operator(*operands)
        if any([x.is_floating_point() for x in members([results]) if x is not None]):
            _warn_of_gradient(id(kernel), tracked[0])
    else:
        results = operator(*operands)
    made = dict(zip([name for name in outs if name not in values], members([results])))
    return packed([values[name] if name in values else made[name] for name in outs])


def _label(backward: Any) -> Any:
    if isinstance(backward, Kernel):
        return backward._digest()
    return getattr(backward, "__qualname__", None)


def prepare(function: Differentiable, statics: _Statics) -> tuple[str, int, tuple[str, ...]]:
    """The operator's name, how many of its outputs are the function's, and the scalars."""
    key = repr(statics)  # which tells 1 from 1.0 and True
    if key not in function._forms:
        rule = Rule(function.kernel.fix(**dict(statics)), function.backward)
        label = _label(rule.backward), *rule.needs
        name = _operator(
            rule.kernel, (rule.backward,), label, lambda name: _autograd.register(rule, name)
        )
        scalars = tuple(p.name for p in rule.kernel.params if p.kind == "scalar")
        function._forms[key] = name, len(rule.results), scalars
    return function._forms[key]


@torch.compiler.assume_constant_result
def _plan_application(address: int, statics: _Statics) -> tuple[str, int, tuple[str, ...]]:
    return prepare(_object_at(address), statics)


def apply(function: Differentiable, values: dict[str, Any], statics: dict[str, Any]) -> Any:
    name, count, scalars = _plan_application(id(function), _constants(statics))
    for scalar in scalars:
        if isinstance(values.get(scalar), torch.Tensor) and values[scalar].requires_grad:
            raise ArgumentError(
                f"{function.name}: the scalar '{scalar}' requires a gradient;"
                " declare it as an array of rank 0"
            )
    values = {name: _number(value) if name in scalars else value for name, value in values.items()}
    results = getattr(torch.ops.tilec, name).default(*[values.get(n) for n in function.inputs])
    return packed(members([results])[:count])


def like(array: torch.Tensor) -> torch.Tensor:
    """An array to give for an output that should lie in memory as this one does."""
    return torch.empty_like(array)


def writable(array: torch.Tensor) -> torch.Tensor:
    """An array that the caller owns, as an `inout` argument."""
    return array
