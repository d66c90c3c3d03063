"""A differentiable function as two PyTorch operators.

The backward pass is an operator too, whose body runs each time. So torch.compile never holds a copy
of it, and a graph from its cache stays right after the pass is edited."""

from typing import Any

import torch

from tilec import _arrays, _operators
from tilec._errors import ArgumentError
from tilec._frameworks import members, packed
from tilec._gradients import Rule
from tilec._kernel import Param

_autocasts = torch.library.Library("tilec", "FRAGMENT")


def _model_for(output: Param, rule: Rule, values: dict[str, Any]) -> Any:
    """The input whose order of axes an output should keep, as with heads that are transposed."""
    for param in rule.kernel.params:
        x = values.get(param.name)
        if param.kind == "in" and param.extents == output.extents and x is not None:
            is_alike = (param.name in rule.kernel._batched) == (output.name in rule.kernel._batched)
            return x if is_alike and not x.is_contiguous() and x.stride(-1) == 1 else None
    return None


def _forward(rule: Rule, name: str) -> Any:
    kernel = rule.kernel
    params = {param.name: param for param in kernel.params}
    outputs = [params[name] for name in rule.outputs]

    def allocate(values: dict[str, Any], wanted: list[Param]) -> list[torch.Tensor]:
        if not wanted:
            return []
        arrays = _operators.allocate(kernel, wanted, values)
        models = [_model_for(param, rule, values) for param in wanted]
        return [
            x if model is None else torch.empty_like(model, dtype=x.dtype)
            for x, model in zip(arrays, models)
        ]

    def run(*args: Any) -> Any:
        values = dict(zip(rule.inputs, args))
        special = [p for p in outputs if p.optional or _model_for(p, rule, values) is not None]
        values.update(zip((param.name for param in special), allocate(values, special)))
        results = dict(zip((n for n in params if n in rule.outputs), members([kernel(**values)])))
        return packed([results[name] for name in rule.outputs])

    schema = _operators.schema(kernel, [params[name] for name in rule.inputs], outputs)
    op = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    op.register_fake(lambda *args: packed(allocate(dict(zip(rule.inputs, args)), outputs)))
    return op


def _backward(rule: Rule, name: str, scalars: list[str], tensors: list[str]) -> Any:
    """It takes a bit for each input whose gradient is wanted, and then the values."""

    def run(bits: int, *args: Any) -> list[torch.Tensor]:
        values = {name: x for name, x in zip(scalars + tensors, args) if x is not None}
        wanted = [name for i, name in enumerate(rule.inputs) if bits >> i & 1]
        held = [values[name] for name in tensors if name in values]
        for x in rule.gradients(values, wanted):  # an operator's results must be new
            held.append(x.clone() if any(torch._C._is_alias_of(x, y) for y in held) else x)
        return held[-len(wanted) :]

    types = ["int", *["Scalar?"] * len(scalars), *["Tensor?"] * len(tensors)]
    schema = f"({', '.join(f'{type_} a{i}' for i, type_ in enumerate(types))}) -> Tensor[]"
    op = torch.library.custom_op(f"{name}_backward", run, mutates_args=(), schema=schema)
    op.register_fake(run)
    return op


def _register_autocast(rule: Rule, op: Any, name: str) -> None:
    """Under autocast, arrays that fit no variant get its type, where their parameters allow it."""

    def fits(values: dict[str, Any]) -> bool:
        try:
            return bool(_operators.infer(rule.kernel, values))
        except ArgumentError:
            return False

    def cast(x: Any, declared: str | None, dtype: torch.dtype) -> Any:
        is_float = isinstance(x, torch.Tensor) and x.dtype in (
            torch.float32,
            torch.float16,
            torch.bfloat16,
        )
        return x.to(dtype) if is_float and declared in (None, _arrays.type_of(dtype)) else x

    for device in "cpu", "cuda":

        def run(*args: Any, device: str = device) -> Any:
            values, dtype = dict(zip(rule.inputs, args)), torch.get_autocast_dtype(device)
            if not fits(values):
                args = tuple(cast(x, rule.kernel._types[n], dtype) for n, x in values.items())
            with torch._C._DisableAutocast():
                return op(*args)

        _autocasts.impl(name, run, f"Autocast{device.upper()}")


def register(rule: Rule, name: str) -> None:
    kinds = {param.name: param.kind for param in rule.kernel.params}
    scalars = [name for name in rule.needs if kinds.get(name) == "scalar"]
    saved = [name for name in rule.needs if kinds.get(name) in ("in", "out")]
    incoming = [f"d_{name}" for name in rule.outputs]
    forward, backward = _forward(rule, name), _backward(rule, name, scalars, saved + incoming)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = dict(zip(rule.outputs, members([output])))
        values = dict(zip(rule.inputs, inputs)) | outputs
        ctx.scalars = [values.get(name) for name in scalars]
        ctx.save_for_backward(*(values.get(name) for name in saved))
        constant = [x for name, x in outputs.items() if name not in rule.results]
        ctx.mark_non_differentiable(*constant)
        ctx.set_materialize_grads(rule.needs_zeros)

    def differentiate(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        if all(grad is None for grad in grads):
            return (None,) * len(rule.inputs)
        wanted = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
        bits = sum(1 << i for i in wanted)
        found = dict(zip(wanted, backward(bits, *ctx.scalars, *ctx.saved_tensors, *grads)))
        return tuple(found.get(i) for i in range(len(rule.inputs)))

    forward.register_autograd(differentiate, setup_context=save)
    _register_autocast(rule, forward, name)
