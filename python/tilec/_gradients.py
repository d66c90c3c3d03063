"""A kernel with its backward pass, whatever the framework: what that pass needs, and how it is run.

Everything goes by name. The gradient of an array `x` is `d_x`, whether it is an output's, which the
backward pass is given, or an input's, which it finds."""

import functools
import importlib
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from tilec import _frameworks, _native
from tilec._errors import ArgumentError

if TYPE_CHECKING:
    from tilec._kernel import Kernel

Backward = Callable[..., Any]


def _static_value(text: str) -> Any:
    """A static value as Python has it. A type stays its name."""
    for read in int, float:
        try:
            return read(text.replace("pos_", "").replace("neg_", "-"))
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text, text)


class Rule:
    """How to find the gradients of a kernel, whose static values are fixed."""

    def __init__(self, kernel: "Kernel", backward: Backward | None) -> None:
        from tilec._backwards import shipped_backward

        self.kernel, self.backward = kernel, backward or shipped_backward(kernel)
        self.inputs = [p.name for p in kernel.params if p.kind in ("scalar", "in")]
        self.results = [p.name for p in kernel.params if p.kind == "out" and not p.optional]
        self._derived = functools.cache(kernel.grad)
        self.needs = self._find_needs()
        optional = [p.name for p in kernel.params if p.kind == "out" and p.optional]
        self.outputs = self.results + [name for name in optional if name in self.needs]
        self.constants = [name for name in self.outputs if f"d_{name}" not in self.needs]
        # Of several outputs, some may be unused. A derived backward pass takes None for those.
        self.needs_zeros = self.backward is not None and len(self.outputs) > len(self.constants) + 1

    def _find_needs(self) -> dict[str, bool]:
        """What the backward pass takes, and for each whether it has a default."""
        kernel, backward = self.kernel, self.backward
        given = [f"d_{name}" for name in self.results]
        if backward is None:
            return dict.fromkeys(self.inputs + given, True)
        if isinstance(backward, _native.Kernel):
            params = backward.params  # type: ignore[attr-defined]
            needs = {p.name: p.optional for p in params if p.kind != "out"}
        else:
            import inspect

            params = inspect.signature(backward).parameters.values()
            needs = {p.name: p.default is not p.empty for p in params}
        known = [*(param.name for param in kernel.params), *given, *kernel.statics]
        for name in needs.keys() - known:
            if not needs.pop(name):
                raise ArgumentError(
                    f"{kernel.name}: its backward takes '{name}', but can be given only"
                    f" {', '.join(known)}"
                )
        return needs

    def gradients(self, values: dict[str, Any], wanted: Collection[str]) -> list[Any]:
        """Those of the `wanted` inputs. `values` holds what the backward pass needs."""
        backward = self.backward or self._derived(*wanted)
        ask = self._ask_kernel if isinstance(backward, _native.Kernel) else self._ask_function
        found = ask(backward, values)
        for name in wanted:
            if found.get(f"d_{name}") is None:
                raise ArgumentError(
                    f"{self.kernel.name}: '{name}' needs a gradient, but its backward gives no"
                    f" 'd_{name}'"
                )
        return [found[f"d_{name}"] for name in wanted]

    def _ask_kernel(self, backward: Any, values: dict[str, Any]) -> dict[str, Any]:
        given = {p.name: values.get(p.name) for p in backward.params if p.kind != "out"}
        free = {name for name, text in backward.statics.items() if text is None}
        given |= {name: text for name, text in self.kernel.statics.items() if text and name in free}
        names = [p.name for p in backward.params if p.kind == "out" and not p.optional]
        return dict(zip(names, _frameworks.members([backward(**given)])))

    def _ask_function(self, backward: Backward, values: dict[str, Any]) -> dict[str, Any]:
        values = values | {
            n: _static_value(text) for n, text in self.kernel.statics.items() if text
        }
        taken = [name for name, optional in self.needs.items() if name in values or not optional]
        results = backward(**{name: values.get(name) for name in taken})
        names = [f"d_{p.name}" for p in self.kernel.params if p.kind == "in"]
        return dict(zip(names, _frameworks.members([results])))


class Differentiable:
    """A kernel as a function of PyTorch or JAX: see `Kernel.differentiable`."""

    def __init__(self, kernel: "Kernel", backward: Backward | None, rowwise: bool) -> None:
        for param in kernel.params:
            if param.kind == "inout" or param.name in kernel._lists:
                raise ArgumentError(
                    f"{kernel.name}: a differentiable function can neither change an array nor"
                    f" take a list, as '{param.name}' would have it"
                )
            if rowwise and param.kind == "out" and param.name not in kernel._batched:
                raise ArgumentError(
                    f"{kernel.name}: it is not rowwise, since '{param.name}' has no batch axes"
                )
        self.kernel, self.backward, self.rowwise = kernel, backward, rowwise
        self.name = kernel.name
        self.inputs = tuple(Rule(kernel, backward).inputs)
        self.scalars = tuple(param.name for param in kernel.params if param.kind == "scalar")
        self.__doc__ = kernel.__doc__
        self._forms: dict[Any, Any] = {}  # what a framework has made of it, for some static values
        if "torch" in sys.modules:  # which may next load a saved program that has the operator
            importlib.import_module("tilec._torch").prepare(self, ())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values, statics = _frameworks.bind(self.name, self.inputs, args, kwargs)
        if _frameworks.is_compiling():
            from tilec import _torch

            return _torch.apply(self, values, statics)
        if framework := _frameworks.owner(values.values()):
            return framework.apply(self, values, statics)
        return self.kernel(**values, **statics)

    def __repr__(self) -> str:
        return f"<differentiable {self.name}({', '.join(self.inputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Differentiable, (self.kernel, self.backward, self.rowwise)

    def __deepcopy__(self, memo: object = None) -> "Differentiable":
        return self

    __copy__ = __deepcopy__
