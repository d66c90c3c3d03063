"""A kernel as a PyTorch operator. Its schema and its outputs' shapes both follow from the
kernel's signature, so torch.compile can trace it without running it."""

import math
from collections.abc import Callable, Collection
from typing import Any

import torch

from tilec import _arrays, _extents
from tilec._errors import ArgumentError
from tilec._kernel import Kernel, Param


def _schema_type(param: Param, position: int) -> str:
    return {"scalar": "Scalar", "in": "Tensor"}.get(param.kind, f"Tensor(a{position}!)")


def _is_optional(param: Param) -> bool:
    return param.optional and param.kind in ("scalar", "in")


def _schema(kernel: Kernel, taken: list[Param], returned: list[Param]) -> str:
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


def _infer(kernel: Kernel, values: dict[str, Any], plain: Callable[[Any], Any]) -> dict[str, Any]:
    """The library's (type, extents) for each array."""

    def describe(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [describe(name, member) for member in value]
        if not isinstance(value, torch.Tensor):
            return plain(value)
        if (type_ := _arrays.type_of(value.dtype)) is None:
            raise ArgumentError(f"{kernel.name}: cannot pass '{name}': its type is {value.dtype}")
        return type_, tuple(map(plain, value.shape))

    names = [param.name for param in kernel.params]
    return dict(zip(names, kernel._infer(tuple(describe(n, values.get(n)) for n in names))))


def _split_batch(kernel: Kernel, param: Param, tensor: Any) -> tuple[list[Any], list[Any]]:
    """Its leading axes, and its extents as the kernel sees them."""
    if param.name not in kernel._batched:
        return [], list(tensor.shape)
    count = tensor.ndim - len(param.extents) + 1
    leading = list(tensor.shape[:count])
    return leading, [math.prod(leading), *tensor.shape[count:]]


def _leading_axes(kernel: Kernel, name: str, values: dict[str, Any]) -> list[Any] | None:
    """Those that `...name` stands for."""
    found = [
        _split_batch(kernel, param, values[param.name])[0]
        for param in kernel.params
        if param.name in kernel._batched
        and param.extents[0] == name
        and isinstance(values.get(param.name), torch.Tensor)
    ]
    return max(found, key=len, default=None)


def _known_names(kernel: Kernel, values: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = {
        name: int(text) for name, text in kernel.statics.items() if text and text.isdecimal()
    }
    names |= {name: v for name, v in values.items() if isinstance(v, (int, torch.SymInt))}
    extents = [
        extent
        for param in kernel.params
        if isinstance(tensor := values.get(param.name), torch.Tensor)
        for extent in zip(param.extents, _split_batch(kernel, param, tensor)[1])
    ]
    _extents.solve(extents, names)
    return names


def _fake_outputs(kernel: Kernel, returned: list[Param], values: dict[str, Any]) -> list[Any]:
    inferred, names = _infer(kernel, values, _example), _known_names(kernel, values)
    flat = (x for value in values.values() for x in (value if isinstance(value, list) else [value]))
    like = next(value for value in flat if isinstance(value, torch.Tensor))
    outputs = []
    for param in returned:
        type_, extents = inferred[param.name]
        try:
            shape = tuple(_extents.evaluate(text, names) for text in param.extents)
            if param.name in kernel._batched:
                leading = _leading_axes(kernel, param.extents[0], values)
                shape = shape if leading is None else (*leading, *shape[1:])
        except _extents.Unknown:
            shape = None
        if shape is None or tuple(map(_example, shape)) != extents:
            type_, shape = _infer(kernel, values, _pinned)[param.name]
        outputs.append(like.new_empty(shape, dtype=getattr(torch, _arrays.DTYPE_NAMES[type_])))
    return outputs


def register(kernel: Kernel, name: str, given: Collection[str]) -> Any:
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
    names = [param.name for param in taken]
    outs = [param for param in written if param.kind == "out" and param not in left_out]
    places = [outs.index(param) for param in returned]

    def packed(outputs: list[Any]) -> Any:
        return tuple(outputs) if len(outputs) > 1 else outputs[0] if outputs else None

    def run(*args: Any) -> Any:
        results = kernel(**dict(zip(names, args)))
        return packed([results[place] if len(outs) > 1 else results for place in places])

    mutated = [param.name for param in taken if param in written]
    op = torch.library.custom_op(
        name, run, mutates_args=mutated, schema=_schema(kernel, taken, returned)
    )
    op.register_fake(lambda *args: packed(_fake_outputs(kernel, returned, dict(zip(names, args)))))
    return op
