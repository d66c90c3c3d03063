"""Calls that PyTorch must see: a plain one that it is tracing, and any of a differentiable
function. Their operators are registered when they are first needed.

torch.compile reads `call` and `apply`. It cannot read the extension, so they leave all that needs
the kernel to functions of constants, which it runs. Those get the kernel by its `id`, on which the
trace is then guarded."""

import ctypes
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilec import _operators
from tilec._autograd import Passes
from tilec._errors import ArgumentError
from tilec._frameworks import bind, members, packed
from tilec._gradients import Differentiable, Rule
from tilec._kernel import Kernel
from tilec._tensors import dropped_gradient, is_watched

_made: dict[Any, Any] = {}
_lock = threading.Lock()
_T = TypeVar("_T")
_PLAIN = torch.Tensor, torch.nn.Parameter, bool, int, float, type(None)
_Statics = tuple[tuple[str, Any], ...]


def _object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def _registered(kernel: Kernel, more: Any, label: Any, register: Callable[[str], _T]) -> _T:
    """What `register` made of an operator's name. That follows from the kernel's source and the
    label, as PyTorch's caches and saved programs need."""
    key = kernel._identity(), more
    with _lock:
        if key not in _made:
            name = f"{kernel.name}_{kernel._digest(label)[:12]}"
            while hasattr(torch.ops.tilec, name):
                name += "x"
            _made[key] = register(name)
    return _made[key]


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
def _names(address: int) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """The kernel's, its parameters', and those of the scalars among them."""
    kernel = _object_at(address)
    scalars = tuple(param.name for param in kernel.params if param.kind == "scalar")
    return kernel.name, tuple(param.name for param in kernel.params), scalars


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

    def register(name: str) -> str:
        _operators.register(kernel, f"tilec::{name}", given)
        return name

    name = _registered(kernel, given, given, register)
    return name, tuple(p.name for p in taken), tuple(p.name for p in outs)


@torch.compiler.assume_constant_result
def _warn_of_gradient(kernel: str, name: str) -> None:
    warnings.warn(dropped_gradient(kernel, name), stacklevel=1)


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented for a call that an operator cannot make."""
    title, names, scalars = _names(id(kernel))
    values, statics = bind(title, names, args, kwargs)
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
            _warn_of_gradient(title, tracked[0])
    else:
        results = operator(*operands)
    made = dict(zip([name for name in outs if name not in values], members([results])))
    return packed([values[name] if name in values else made[name] for name in outs])


def _label(backward: Any) -> Any:
    if isinstance(backward, Kernel):
        return backward._digest()
    return getattr(backward, "__qualname__", None)


def prepare(function: Differentiable, statics: _Statics) -> Passes:
    key = repr(statics)  # which tells 1 from 1.0 and True
    if key not in function._forms:
        rule = Rule(function.kernel.fix(**dict(statics)), function.backward)
        label, register = (_label(rule.backward), *rule.needs), functools.partial(Passes, rule)
        function._forms[key] = _registered(rule.kernel, (rule.backward,), label, register)
    return function._forms[key]


@torch.compiler.assume_constant_result
def _plan_application(address: int, statics: _Statics) -> tuple[str, int]:
    """The operator's name, and how many of its outputs are the function's."""
    passes = prepare(_object_at(address), statics)
    return passes.name, len(passes.rule.results)


def _is_unobserved(args: list[Any]) -> bool:
    """Whether nothing but autograd would act on an operator with these arguments."""
    if torch.compiler.is_compiling() or is_watched() or torch._C._is_any_autocast_enabled():
        return False
    is_plain = all(type(x) in _PLAIN and not getattr(x, "is_meta", False) for x in args)
    return is_plain and not torch._C._are_functorch_transforms_active()


def apply(function: Differentiable, values: dict[str, Any], statics: dict[str, Any]) -> Any:
    for name in function.scalars:
        if isinstance(values.get(name), torch.Tensor) and values[name].requires_grad:
            raise ArgumentError(
                f"{function.name}: the scalar '{name}' requires a gradient;"
                " declare it as an array of rank 0"
            )
        if name in values:
            values[name] = _number(values[name])
    args = [values.get(name) for name in function.inputs]
    if _is_unobserved(args):
        passes = prepare(function, tuple(statics.items()))
        results, count = passes.function.apply(*args), len(passes.rule.results)
    elif forward_ad._current_level >= 0:  # in which an operator would give a tangent of zero
        raise ArgumentError(f"{function.name}: it has no forward-mode derivative")
    else:
        name, count = _plan_application(id(function), _constants(statics))
        results = getattr(torch.ops.tilec, name).default(*args)
    return packed(members([results])[:count])


def like(array: torch.Tensor) -> torch.Tensor:
    """An array to give for an output that should lie in memory as this one does."""
    return torch.empty_like(array)


def writable(array: torch.Tensor) -> torch.Tensor:
    """An array that the caller owns, as an `inout` argument."""
    return array


wants_same_bits = torch.are_deterministic_algorithms_enabled
