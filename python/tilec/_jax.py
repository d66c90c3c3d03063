"""A kernel in a JAX program, as a call of the handlers in native/xla.c.

XLA owns the memory, so every array is dense, and a written one is a result. A kernel that changes
an array takes a `jax.Ref`, whose value goes in as an operand that the result replaces."""

import struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy
from jax.custom_derivatives import SymbolicZero

from tilec import _arrays, _extents, _native, _packed
from tilec._errors import ArgumentError
from tilec._frameworks import bind, members, packed
from tilec._gradients import Differentiable, Rule
from tilec._jax_rows import by_rows
from tilec._kernel import Kernel, Param

for _platform, _handler in _native.xla_handlers().items():
    jax.ffi.register_ffi_target("tilec", _handler, platform=_platform)

_keys: dict[Any, int] = {}  # by which plans name kernels
_WIDE = {"i64": jnp.int32, "u64": jnp.uint32}  # the types that JAX usually has in their place
_NONE, _INT, _UINT, _FLOAT, _LIST = 0, 2, 3, 4, 5  # TileArgKind


def _key_of(kernel: Kernel) -> int:
    identity = kernel._identity()
    if identity not in _keys:
        key = int(kernel._digest()[:15], 16)
        while key in _keys.values():
            key += 1
        kernel._remember_for_xla(key)
        _keys[identity] = key
    return _keys[identity]


def _pack(kind: int, code: str = "q", value: Any = 0, length: int = 0) -> bytes:
    """A TileArg that is no array."""
    return struct.pack(f"i28x{code}q88x", kind, value, length)


def _pack_number(number: int | float) -> bytes:
    if isinstance(number, float):
        return _pack(_FLOAT, "d", number)
    return _pack(_INT, "q", number) if number < 2**63 else _pack(_UINT, "Q", number)


def _is_halved(type_: str | None) -> bool:
    """Without x64, JAX has 32 bits for a 64-bit integer. XLA gets each as its two halves."""
    return type_ in _WIDE and not jax.config.jax_enable_x64  # type: ignore[attr-defined]


class _Array(NamedTuple):
    """An argument that has a buffer."""

    type: str
    shape: tuple[int, ...]
    operand: Any  # None for an output that starts with no value


def _read_array(kernel: Kernel, name: str, value: Any, declared: str | None) -> _Array:
    if not isinstance(value, (jax.Array, numpy.ndarray)):
        raise ArgumentError(
            f"{kernel.name}: '{name}' must be an array of JAX or NumPy, not {type(value).__name__}"
        )
    array = jnp.asarray(value)
    if declared and _is_halved(declared) and array.dtype == _WIDE[declared]:
        return _Array(
            declared, array.shape, jnp.stack([array, -(array < 0).astype(array.dtype)], -1)
        )
    if (type_ := _arrays.type_of(array.dtype)) is None:
        raise ArgumentError(f"{kernel.name}: cannot pass '{name}': its type is {array.dtype}")
    if type_ in _packed.TYPES:
        raise ArgumentError(
            f"{kernel.name}: cannot pass '{name}': pack it into uint8, two to a byte"
        )
    return _Array(*_packed.describe(declared, type_, array.shape), array)


def _read(kernel: Kernel, param: Param, value: Any) -> Any:
    """A number, an _Array, or a list of those."""
    name, declared = param.name, kernel._types[param.name]
    if name in kernel._lists:
        return [_read_array(kernel, name, member, declared) for member in value]
    if param.kind != "scalar":
        return _read_array(kernel, name, value, declared)
    if not isinstance(value, jax.core.Tracer) or value.ndim:
        return _arrays.number(kernel.name, name, value)
    type_ = "i64" if jnp.issubdtype(value.dtype, jnp.signedinteger) else "u64"
    type_ = "f64" if jnp.issubdtype(value.dtype, jnp.floating) else type_
    widest = jax.dtypes.canonicalize_dtype(_arrays.DTYPE_NAMES[type_])
    return _read_array(kernel, name, value.astype(widest), type_)


def _describe(param: Param, arg: Any) -> Any:
    """As `Kernel._infer` takes it. A traced number stands as 1 until the launch checks it."""
    if isinstance(arg, list):
        return [member[:2] for member in arg]
    if not isinstance(arg, _Array):
        return arg
    return arg[:2] if param.kind != "scalar" else 1.0 if arg.type in ("f32", "f64") else 1


def _bind(kernel: Kernel, values: dict[str, Any], wanted: list[str]) -> dict[Param, Any]:
    """Every parameter's argument, with the `wanted` outputs described."""
    args = {
        p: _read(kernel, p, values[p.name]) if p.name in values else None for p in kernel.params
    }
    described = [_describe(param, arg) for param, arg in args.items()]
    for index, param in enumerate(args):
        if param.name in wanted and param.optional:
            described[index] = _extents.optional_output(kernel, param, described)
    try:
        inferred = kernel._infer(tuple(described))
    except ArgumentError as error:
        for name in (p.name for p in args if p.kind == "scalar" and isinstance(args[p], _Array)):
            error.args = (f"{error}\n`{name}` is traced, so 1 stood for it; pass a Python number",)
        raise
    for param, shape in zip(args, inferred):
        if param.name in wanted and param.name in kernel._lists:
            raise ArgumentError(
                f"{kernel.name}: JAX cannot allocate the list '{param.name}';"
                " pass a `jax.new_ref(x)` for each member"
            )
        if param.name in wanted:
            args[param] = _Array(shape[0], shape[1], None)
    return args


def _storage(array: _Array) -> jax.ShapeDtypeStruct:
    if _is_halved(array.type):
        return jax.ShapeDtypeStruct((*array.shape, 2), _WIDE[array.type])
    if array.type in _packed.TYPES:
        return jax.ShapeDtypeStruct(_packed.extents_in_bytes(array.shape), jnp.uint8)
    return jax.ShapeDtypeStruct(array.shape, getattr(jnp, _arrays.DTYPE_NAMES[array.type]))


def _run(kernel: Kernel, values: dict[str, Any], wanted: list[str]) -> dict[str, Any]:
    """Each written array that is given or `wanted`, as the kernel leaves it."""
    args = _bind(kernel, values, wanted)
    arrays = [
        (param, x) for param, arg in args.items() for x in _listed(arg) if isinstance(x, _Array)
    ]
    operands = [x for _, x in arrays if x.operand is not None]
    written = [(param, x) for param, x in arrays if param.kind in ("out", "inout")]
    buffers = {id(x): number for number, x in enumerate(operands)}
    aliases = {buffers[id(x)]: number for number, (_, x) in enumerate(written) if id(x) in buffers}
    buffers |= {id(x): len(operands) + number for number, (_, x) in enumerate(written)}

    def pack(arg: Any) -> bytes:
        if isinstance(arg, _Array):
            return _native.xla_pack_array(arg.type, arg.shape, buffers[id(arg)])
        return _pack(_NONE) if arg is None else _pack_number(arg)

    head, tail = [], list[bytes]()
    for arg in args.values():
        if isinstance(arg, list):
            head.append(_pack(_LIST, "q", len(args) + len(tail), len(arg)))
            tail += map(pack, arg)
        else:
            head.append(pack(arg))
    shapes = [_storage(x) for _, x in written]
    plan = struct.pack("qq", _key_of(kernel), shapes[0].ndim if shapes else 0) + b"".join(
        head + tail
    )
    results = jax.ffi.ffi_call(
        "tilec",
        shapes,
        has_side_effect=not shapes,
        vmap_method="expand_dims" if shapes and not aliases else "sequential",
        input_output_aliases=aliases,
    )(*(x.operand for x in operands), plan=numpy.frombuffer(plan, numpy.int64))

    found: dict[str, list[Any]] = {}
    for (param, x), result in zip(written, results):
        found.setdefault(param.name, []).append(result[..., 0] if _is_halved(x.type) else result)
    return {name: each if name in kernel._lists else each[0] for name, each in found.items()}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float, numpy.generic))


def _run_differentiably(rule: Rule, values: dict[str, Any]) -> list[Any]:
    numbers = {name: x for name, x in values.items() if _is_number(x)}

    @jax.custom_vjp
    def function(arrays: dict[str, Any]) -> list[Any]:
        outputs = _run(rule.kernel, arrays | numbers, rule.results)
        return [outputs[name] for name in rule.results]

    def forward(primals: dict[str, Any]) -> tuple[list[Any], Any]:
        arrays = {name: primal.value for name, primal in primals.items()}
        arrays |= _run(rule.kernel, arrays | numbers, rule.outputs)
        saved = {name: jnp.asarray(x) for name, x in arrays.items() if name in rule.needs}
        # Empty arrays carry the types of those whose gradients are wanted.
        moved = {n: jnp.zeros(0, arrays[n].dtype) for n in primals if primals[n].perturbed}
        moved = {n: x for n, x in moved.items() if jnp.issubdtype(x.dtype, jnp.floating)}
        return [arrays[name] for name in rule.results], (saved, moved)

    def backward(kept: Any, grads: list[Any]) -> tuple[dict[str, Any]]:
        saved, moved = kept
        given = {
            f"d_{name}": jnp.zeros(grad.shape, grad.dtype) if type(grad) is SymbolicZero else grad
            for name, grad in zip(rule.results, grads)
            if jnp.issubdtype(grad.dtype, jnp.floating)
            and name not in rule.constants
            and (type(grad) is not SymbolicZero or rule.needs_zeros)
        }
        wanted = [name for name in rule.inputs if name in moved and given]
        found = rule.gradients(saved | numbers | given, wanted) if wanted else []
        gradients = {name: jnp.asarray(x, moved[name].dtype) for name, x in zip(wanted, found)}
        return ({name: gradients.get(name) for name in values if name not in numbers},)

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function({name: x for name, x in values.items() if name not in numbers})


def _dereference(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [*map(_dereference, value)]
    return value[...] if isinstance(value, jax.Ref) else value


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NotImplemented for a call outside any trace that writes into an array of the caller's."""
    values, statics = bind(kernel.name, [param.name for param in kernel.params], args, kwargs)
    written = [p.name for p in kernel.params if p.kind in ("out", "inout") and p.name in values]
    constant = [n for n in written if not all(isinstance(x, jax.Ref) for x in members([values[n]]))]
    if not any(isinstance(x, (jax.core.Tracer, jax.Ref)) for x in members(values.values())):
        if constant or statics.keys() - kernel.statics.keys():
            return NotImplemented
    for name in constant:
        raise ArgumentError(
            f"{kernel.name}: it writes '{name}', but JAX's arrays are constant;"
            " pass `jax.new_ref(x)`"
        )
    kernel = kernel.fix(**statics) if statics else kernel
    arrays = {name: _dereference(value) for name, value in values.items()}
    if not written and not kernel._lists:
        return packed(_run_differentiably(Rule(kernel, None), arrays))

    outs = [
        p.name for p in kernel.params if p.kind == "out" and (p.name in values or not p.optional)
    ]
    results = _run(kernel, arrays, [name for name in outs if name not in values])
    for name in written:
        for reference, result in zip(members([values[name]]), _listed(results.get(name, []))):
            reference[...] = result
    return packed([values[name] if name in values else results[name] for name in outs])


def apply(function: Differentiable, values: dict[str, Any], statics: dict[str, Any]) -> Any:
    kernel = function.kernel.fix(**statics)
    rule = Rule(kernel, function.backward)
    if not function.rowwise:
        return packed(_run_differentiably(rule, values))

    arrays = {
        p: jnp.asarray(values[p.name])
        for p in kernel.params
        if p.name in values and not _is_number(values[p.name])
    }
    leading = [
        x.ndim - len(param.extents) + 1 if param.name in kernel._batched else None
        for param, x in arrays.items()
    ]

    def run(*given: Any) -> list[Any]:
        return _run_differentiably(rule, values | {p.name: x for p, x in zip(arrays, given)})

    return packed(by_rows(run, list(arrays.values()), leading))


def like(array: Any) -> None:
    """XLA lays out its own outputs."""


def writable(array: Any) -> Any:
    return jax.new_ref(array)


def wants_same_bits() -> bool:
    return False
