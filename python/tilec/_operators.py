"""A kernel as a PyTorch operator. Its schema and its outputs' shapes both follow from the
kernel's signature, so torch.compile can trace it without running it."""

import contextlib
from collections.abc import Callable, Collection
from typing import Any

import torch

from tilec import _arrays, _extents, _packed
from tilec._batches import MAX_RANK
from tilec._errors import ArgumentError
from tilec._frameworks import members, packed
from tilec._kernel import Kernel, Param


def _schema_type(param: Param, position: int) -> str:
    return {"scalar": "Scalar", "in": "Tensor"}.get(param.kind, f"Tensor(a{position}!)")


def _is_optional(param: Param) -> bool:
    return param.optional and param.kind in ("scalar", "in")


def schema(kernel: Kernel, taken: list[Param], returned: list[Param]) -> str:
    """Only the optional arguments that no required one follows can have a default."""
    arguments = []
    for position, param in enumerate(taken):
        mark = "[]" * (param.name in kernel._lists) + "?" * _is_optional(param)
        default = "=None" if all(map(_is_optional, taken[position:])) else ""
        arguments.append(f"{_schema_type(param, position)}{mark} {param.name}{default}")
    results = ", ".join("Tensor" for _ in returned)
    return f"({', '.join(arguments)}) -> {results if len(returned) == 1 else f'({results})'}"


def _example(number: Any) -> Any:
    """The value that a symbolic number has in this trace, without tying the trace to it."""
    if not isinstance(number, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return number
    return 2 if number.node.hint is None else number.node.hint  # None if it depends on data


def _pinned(number: Any) -> Any:
    return int(number) if isinstance(number, torch.SymInt) else _example(number)


def _describe(kernel: Kernel, name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_describe(kernel, name, member) for member in value]
    if not isinstance(value, torch.Tensor):
        return value
    if (type_ := _arrays.type_of(value.dtype)) is None:
        raise ArgumentError(f"{kernel.name}: cannot pass '{name}': its type is {value.dtype}")
    if value.itemsize > 1:
        return type_, tuple(value.shape)
    dense = (axis for axis in reversed(range(value.ndim)) if _example(value.stride(axis)) == 1)
    return _packed.describe(kernel._types[name], type_, value.shape, next(dense, -1))


def describe(kernel: Kernel, values: dict[str, Any]) -> _extents.Described:
    return [_describe(kernel, param.name, values.get(param.name)) for param in kernel.params]


def infer(
    kernel: Kernel, described: _extents.Described, plain: Callable[[Any], Any] = _example
) -> dict[Param, Any]:
    """The library's (type, extents) for each array."""

    def settle(param: Param, value: Any) -> Any:
        if isinstance(value, list):
            return [settle(param, member) for member in value]
        if not isinstance(value, tuple):
            return plain(value)
        shape = tuple(map(plain, value[1]))
        return value[0], _extents.merged(kernel, param, shape) if len(shape) > MAX_RANK else shape

    params = kernel.params
    return dict(zip(params, kernel._infer(tuple(map(settle, params, described)))))


def _shape_of(kernel: Kernel, param: Param, described: _extents.Described, inferred: Any) -> Any:
    """A symbolic one, if that can be worked out and agrees with the library's."""
    with contextlib.suppress(_extents.Unknown):
        shape = _extents.output_shape(kernel, param, described)
        examples = tuple(map(_example, shape))
        if _extents.merged(kernel, param, examples) == _extents.merged(kernel, param, inferred):
            return shape
    return infer(kernel, described, _pinned)[param][1]


def allocate(kernel: Kernel, outputs: list[Param], values: dict[str, Any]) -> list[Any]:
    """Arrays for these outputs. The tensors may be fake, and their sizes symbolic."""
    described = describe(kernel, values)
    inferred = infer(kernel, described)
    tensors = [x for x in members(values.values()) if isinstance(x, torch.Tensor)]
    like = max(tensors, key=lambda tensor: tensor.is_cuda)
    arrays = []
    for param in outputs:
        if param.optional:
            type_, shape = _extents.optional_output(kernel, param, described)
        else:
            type_, shape = inferred[param]
            shape = _shape_of(kernel, param, described, shape)
        dtype, shape = _arrays.torch_storage(type_, shape)
        arrays.append(like.new_empty(shape, dtype=dtype))
    return arrays


def divide(kernel: Kernel, given: Collection[str]) -> tuple[list[Param], list[Param], list[Param]]:
    """What an operator takes, what it returns, and what a plain call like it would return."""
    written = [param for param in kernel.params if param.kind in ("out", "inout")]
    for unknown in set(given) - {param.name for param in written}:
        raise ArgumentError(f"{kernel.name}: it writes no array named '{unknown}'")
    ungiven = [param for param in written if param.name not in given]
    returned = [param for param in ungiven if param.kind == "out" and not param.optional]
    for param in returned:
        if param.name in kernel._lists:
            raise ArgumentError(
                f"{kernel.name}: an operator cannot allocate the list '{param.name}';"
                " name it in `given`"
            )
    left_out = [param for param in ungiven if param.optional]
    taken = [param for param in kernel.params if param not in returned + left_out]
    if all(param.kind == "scalar" or _is_optional(param) for param in taken):
        raise ArgumentError(
            f"{kernel.name}: an operator needs a tensor argument, to tell it the device;"
            " name an `out` array in `given`"
        )
    return taken, returned, [p for p in written if p.kind == "out" and p not in left_out]


def register(kernel: Kernel, name: str, given: Collection[str]) -> Any:
    taken, returned, outs = divide(kernel, given)
    names = [param.name for param in taken]
    places = [outs.index(param) for param in returned]

    def run(*args: Any) -> Any:
        results = kernel(**dict(zip(names, args)))
        return packed([results[place] if len(outs) > 1 else results for place in places])

    mutated = [param.name for param in taken if param.kind in ("out", "inout")]
    op = torch.library.custom_op(
        name, run, mutates_args=mutated, schema=schema(kernel, taken, returned)
    )
    op.register_fake(lambda *args: packed(allocate(kernel, returned, dict(zip(names, args)))))
    return op
