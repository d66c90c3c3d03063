"""A differentiable function in PyTorch. Its two passes are operators for whatever traces or watches
them, and otherwise an autograd.Function, which costs half as much to call.

The backward operator's body runs each time. So torch.compile never holds a copy of it, and a graph
from its cache stays right after that pass is edited."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tilec import _arrays, _operators
from tilec._errors import ArgumentError
from tilec._frameworks import members, packed
from tilec._gradients import Rule
from tilec._kernel import Param

_autocasts = torch.library.Library("tilec", "FRAGMENT")
_CASTABLE = torch.float32, torch.float16, torch.bfloat16


class Passes:
    """Arguments are in the order of the rule's inputs."""

    def __init__(self, rule: Rule, name: str) -> None:
        self.rule, self.kernel, self.name = rule, rule.kernel, name
        params = {param.name: param for param in self.kernel.params}
        kinds = {name: params[name].kind for name in rule.needs if name in params}
        self.outputs = [params[name] for name in rule.outputs]
        self.models = {output: self._find_model(output) for output in self.outputs}
        self.written = [name for name in params if name in rule.outputs]  # as a call returns them
        self.scalars = [name for name, kind in kinds.items() if kind == "scalar"]
        self.saved = [name for name, kind in kinds.items() if kind != "scalar"]
        self.tensors = self.saved + [f"d_{name}" for name in rule.outputs]
        self.function = self._make_function()
        self._register(f"tilec::{name}", [params[name] for name in rule.inputs])

    def _find_model(self, output: Param) -> str | None:
        """The first input that has the output's extents."""
        batched = self.kernel._batched
        form = lambda param: (param.extents, param.name in batched)
        inputs = (param for param in self.kernel.params if param.kind == "in")
        return next((param.name for param in inputs if form(param) == form(output)), None)

    def _order_for(self, output: Param, values: dict[Any, Any]) -> Any:
        """The tensor whose order of axes an output should keep, as when heads are transposed."""
        x = values.get(self.models[output])
        return x if x is not None and not x.is_contiguous() and x.stride(-1) == 1 else None

    def _allocate(self, values: dict[str, Any], outputs: list[Param]) -> dict[str, Any]:
        arrays = {}
        for output, x in zip(outputs, _operators.allocate(self.kernel, outputs, values)):
            model = self._order_for(output, values)
            keeps_order = model is not None and model.shape == x.shape
            arrays[output.name] = torch.empty_like(model, dtype=x.dtype) if keeps_order else x
        return arrays

    def _forward(self, *args: Any) -> Any:
        values = dict(zip(self.rule.inputs, args))
        special = [p for p in self.outputs if p.optional or self._order_for(p, values) is not None]
        given = self._allocate(values, special) if special else {}
        results = dict(zip(self.written, members([self.kernel(**values, **given)])))
        return packed([results[name] for name in self.rule.outputs])

    def _forward_of_fakes(self, *args: Any) -> Any:
        return packed([*self._allocate(dict(zip(self.rule.inputs, args)), self.outputs).values()])

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = dict(zip(self.rule.inputs, inputs))
        values.update(zip(self.rule.outputs, members([output])))
        ctx.scalars = [values.get(name) for name in self.scalars]
        ctx.save_for_backward(*[values.get(name) for name in self.saved])
        ctx.mark_non_differentiable(*[values[name] for name in self.rule.constants])
        ctx.set_materialize_grads(self.rule.needs_zeros)

    def _backward(self, bits: int, *args: Any) -> list[torch.Tensor]:
        """It takes a bit for each input whose gradient is wanted, the scalars and the tensors."""
        values = {name: x for name, x in zip(self.scalars + self.tensors, args) if x is not None}
        wanted = [name for i, name in enumerate(self.rule.inputs) if bits >> i & 1]
        return self.rule.gradients(values, wanted)

    def _backward_as_operator(self, *args: Any) -> list[torch.Tensor]:
        """An operator's results must share no memory with its arguments, nor with each other."""
        held = [x for x in args if isinstance(x, torch.Tensor)]
        count = len(held)
        for x in self._backward(*args):
            held.append(x.clone() if any(torch._C._is_alias_of(x, y) for y in held) else x)
        return held[count:]

    def _differentiate(self, backward: Callable[..., Any], ctx: Any, *grads: Any) -> Any:
        found = {}
        if any(grad is not None for grad in grads):
            wanted = [i for i, needed in enumerate(ctx.needs_input_grad) if needed]
            bits = sum(1 << i for i in wanted)
            found = dict(zip(wanted, backward(bits, *ctx.scalars, *ctx.saved_tensors, *grads)))
        return tuple(found.get(i) for i in range(len(self.rule.inputs)))

    def _cast(self, device: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Arrays that fit no variant get autocast's type, where their parameters allow it."""
        values, dtype = dict(zip(self.rule.inputs, args)), torch.get_autocast_dtype(device)
        try:
            _operators.infer(self.kernel, _operators.describe(self.kernel, values))
        except ArgumentError:
            types, allowed = self.kernel._types, (None, _arrays.type_of(dtype))
            for name, x in values.items():
                if getattr(x, "dtype", None) in _CASTABLE and types[name] in allowed:
                    values[name] = x.to(dtype)
        return tuple(values.values())

    def _make_function(self) -> Any:
        def forward(ctx: Any, *args: Any) -> Any:
            output = self._forward(*args)
            self._save(ctx, args, output)
            return output

        def backward(ctx: Any, *grads: Any) -> Any:
            # Under `create_graph`, only the operator will refuse a second derivative.
            run = self.backward_operator if torch.is_grad_enabled() else self._backward
            return self._differentiate(run, ctx, *grads)

        passes = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(self.kernel.name, (torch.autograd.Function,), passes)

    def _register(self, name: str, inputs: list[Param]) -> None:
        define = functools.partial(torch.library.custom_op, mutates_args=())
        types = ["int", *["Scalar?"] * len(self.scalars), *["Tensor?"] * len(self.tensors)]
        schema = f"({', '.join(f'{type_} a{i}' for i, type_ in enumerate(types))}) -> Tensor[]"
        self.backward_operator = define(
            f"{name}_backward", self._backward_as_operator, schema=schema
        )
        self.backward_operator.register_fake(self._backward_as_operator)

        schema = _operators.schema(self.kernel, inputs, self.outputs)
        operator = define(name, self._forward, schema=schema)
        operator.register_fake(self._forward_of_fakes)
        differentiate = functools.partial(self._differentiate, self.backward_operator)
        operator.register_autograd(differentiate, setup_context=self._save)

        def autocast(device: str, *args: Any) -> Any:
            args = self._cast(device, args)
            with torch._C._DisableAutocast():
                return operator(*args)

        for device in "cpu", "cuda":
            _autocasts.impl(name, functools.partial(autocast, device), f"Autocast{device.upper()}")
