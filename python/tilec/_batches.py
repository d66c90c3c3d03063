"""A call on arrays of more axes than the library takes. Leading axes that line up in all of a
batch are merged, which copies nothing, and outputs that the call allocates get them back."""

import math
from typing import TYPE_CHECKING, Any

from tilec._errors import ArgumentError

if TYPE_CHECKING:
    from tilec._kernel import Kernel, Param

MAX_RANK = 6


def _strides(array: Any) -> Any:
    """None but for NumPy, CuPy and PyTorch, whose `reshape` gives a view wherever it can."""
    return array.stride() if hasattr(array, "stride") else getattr(array, "strides", None)


def _merged(leading: tuple[int, ...], strides: list[Any]) -> tuple[int, ...]:
    merged: list[int] = []
    last = -1
    for axis, extent in enumerate(leading):
        if extent == 1:
            continue
        if merged and (0 in leading or all(each[last] == each[axis] * extent for each in strides)):
            merged[-1] *= extent
        else:
            merged.append(extent)
        last = axis
    return tuple(merged)


def _merge_batch(kernel: "Kernel", params: list["Param"], values: dict[str, Any]) -> Any:
    """Changes `values`, and gives the leading axes as they were; or None if they are few enough."""
    leading = {
        param.name: tuple(values[param.name].shape[: 1 - len(param.extents) or None])
        for param in params
        if _strides(values.get(param.name)) is not None
    }
    shape = max(leading.values(), key=len, default=())
    if len(shape) + max(len(param.extents) for param in params) - 1 <= MAX_RANK:
        return None
    names = [name for name, own in leading.items() if own != (math.prod(shape),)]
    for name in names:
        if leading[name] != shape:
            raise ArgumentError(
                f"{kernel.name}: the leading axes of '{name}' are {leading[name]},"
                f" but must be {shape}"
            )
    merged = _merged(shape, [_strides(values[name]) for name in names])
    for name in names:
        values[name] = values[name].reshape((*merged, *values[name].shape[len(shape) :]))
    return shape if len(merged) < len(shape) else None


def call(kernel: "Kernel", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented if nothing can be merged."""
    given = dict(zip((param.name for param in kernel.params), args))
    if len(given) < len(args) or given.keys() & kwargs.keys():
        return NotImplemented
    given |= kwargs
    values = dict(given)
    batches: dict[str, list[Param]] = {}
    for param in kernel.params:
        if param.name in kernel._batched - kernel._lists:
            batches.setdefault(param.extents[0], []).append(param)
    shapes = {name: _merge_batch(kernel, params, values) for name, params in batches.items()}
    if not any(shapes.values()):
        return NotImplemented

    def restored(param: "Param", result: Any) -> Any:
        if given.get(param.name) is not None:
            return given[param.name]
        shape = shapes.get(param.extents[0]) if param.name in kernel._batched else None
        rest = result.shape[result.ndim - len(param.extents) + 1 :] if shape else ()
        return result.reshape((*shape, *rest)) if shape else result

    results = kernel(**values)
    outs = [p for p in kernel.params if p.kind == "out"]
    outs = [p for p in outs if not p.optional or given.get(p.name) is not None]
    if len(outs) == 1:
        return restored(outs[0], results)
    return tuple(map(restored, outs, results)) if outs else None
