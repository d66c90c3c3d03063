"""A function whose rows are independent, as a JAX primitive. `vmap` then gives its arrays one more
batch axis, and there is still one launch in each pass. Every other rule is the function's own."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from tilec._batches import MAX_RANK

_Function = Callable[..., Sequence[Any]]
_rows = Primitive("tilec_rows")
_rows.multiple_results = True


def by_rows(function: _Function, arrays: Sequence[Any], leading: Sequence[int | None]) -> Any:
    """`leading` counts each array's batch axes, and is None for one that all rows share."""
    return _rows.bind(*arrays, function=function, leading=tuple(leading))


def _run(*arrays: Any, function: _Function, leading: Any) -> Sequence[Any]:
    return function(*arrays)


def _describe(*types: Any, function: _Function, leading: Any) -> Any:
    return jax.make_jaxpr(function)(*types).out_avals


def _map(arrays: Any, axes: Any, *, function: _Function, leading: Any) -> tuple[Any, list[int]]:
    maps_shared = any(axis is not None and count is None for axis, count in zip(axes, leading))
    is_uneven = len(set(leading) - {None}) > 1
    if maps_shared or is_uneven or any(x.ndim >= MAX_RANK for x in arrays):
        results = jax.vmap(function, tuple(axes))(*arrays)
        return results, [0] * len(results)

    size = next(x.shape[axis] for x, axis in zip(arrays, axes) if axis is not None)

    def stacked(x: Any, axis: int | None) -> Any:
        return jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)

    arrays = [x if n is None else stacked(x, axis) for x, axis, n in zip(arrays, axes, leading)]
    results = by_rows(function, arrays, [None if n is None else n + 1 for n in leading])
    return results, [0] * len(results)


def _differentiate(arrays: Any, tangents: Any, *, function: _Function, leading: Any) -> Any:
    def of_moved(moved: dict[int, Any]) -> Sequence[Any]:
        return function(*(moved.get(i, x) for i, x in enumerate(arrays)))

    moved = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    return jax.jvp(of_moved, [{i: arrays[i] for i in moved}], [moved])


_rows.def_impl(_run)
_rows.def_abstract_eval(_describe)
mlir.register_lowering(_rows, mlir.lower_fun(_run))
batching.primitive_batchers[_rows] = _map
ad.primitive_jvps[_rows] = _differentiate
