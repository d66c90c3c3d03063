"""A signature's extents, worked out on sizes that may be symbolic.

The library needs plain numbers. Giving it those would tie a torch.compile graph to one shape, so
the usual forms (`b`, `2 * d`, `cdiv(n, 128)`) are evaluated here, on whatever the sizes are."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tilec._errors import ArgumentError
from tilec._kernel import Kernel, Param

# For each parameter None, a number, an array's (type, shape), or a list of those.
Described = Sequence[Any]


def _next_pow2(size: Any) -> int:
    """Its comparisons let a trace serve all the sizes that have this answer."""
    power = 1
    while power < size:
        power *= 2
    return power


_OPERATIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "cdiv": lambda a, b: (a + b - 1) // b,
    "max": max,
    "min": min,
    "next_pow2": _next_pow2,
}


class Unknown(Exception):
    """The extent has a name with no value, or a form that is left to the library."""


class Names(dict[str, Any]):
    """What is known of a call. A static parameter or a `const` is worked out when it is wanted."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def __missing__(self, name: str) -> Any:
        if (formula := self.kernel._formula(name)) is None:
            raise Unknown
        return evaluate(formula, self)


@functools.cache
def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except (SyntaxError, ValueError):
        raise Unknown from None


def _value(node: ast.expr, names: Names) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return names[name]
        case ast.BinOp(left, op, right) if type(op) in _OPERATIONS:
            return _OPERATIONS[type(op)](_value(left, names), _value(right, names))
        case ast.Call(ast.Name(id=name), operands, []) if name in _OPERATIONS:
            return _OPERATIONS[name](*(_value(operand, names) for operand in operands))
    raise Unknown


def evaluate(text: str, names: Names) -> Any:
    try:
        return _value(_parse(text), names)
    except (RecursionError, TypeError, ZeroDivisionError):
        raise Unknown from None


def _undo(node: ast.expr, size: Any, names: Names) -> None:
    """Finds the one new name in a linear form, by undoing its operations from the outside in."""
    if isinstance(node, ast.Name):
        names.setdefault(node.id, size)
    if not isinstance(node, ast.BinOp):
        return
    try:
        known, rest = _value(node.right, names), node.left
    except Unknown:
        known, rest = _value(node.left, names), node.right
    if isinstance(node.op, ast.Add):
        _undo(rest, size - known, names)
    elif isinstance(node.op, ast.Sub):
        _undo(rest, size + known if rest is node.left else known - size, names)
    elif isinstance(node.op, ast.Mult) and isinstance(known, int) and known != 0:
        _undo(rest, size // known, names)


def solve(extents: Iterable[tuple[str, Any]], names: Names) -> None:
    """Adds to `names` what follows from each (extent as written, size)."""
    for text, size in sorted(extents, key=lambda extent: not extent[0].isidentifier()):
        try:
            _undo(_parse(text), size, names)
        except Unknown:
            continue


def _count_leading(param: Param, shape: Sequence[Any]) -> int:
    return len(shape) - len(param.extents) + 1


def merged(kernel: Kernel, param: Param, shape: Sequence[Any]) -> tuple[Any, ...]:
    """An array's extents as the kernel sees them."""
    if param.name not in kernel._batched:
        return tuple(shape)
    count = _count_leading(param, shape)
    return math.prod(shape[:count]), *shape[count:]


def output_shape(kernel: Kernel, output: Param, described: Described) -> tuple[Any, ...]:
    names, shapes = Names(kernel), {}
    for param, value in zip(kernel.params, described):
        if isinstance(value, tuple):
            shapes[param] = value[1]
        elif type(value).__name__ in ("int", "SymInt"):
            names[param.name] = value
    solve((pair for p in shapes for pair in zip(p.extents, merged(kernel, p, shapes[p]))), names)
    extents = tuple(evaluate(text, names) for text in output.extents)
    batched = kernel._batched
    if output.name not in batched:
        return extents
    leading = [
        shape[: _count_leading(param, shape)]
        for param, shape in shapes.items()
        if param.name in batched and param.extents[0] == output.extents[0]
    ]
    return *max(leading, key=len, default=extents[:1]), *extents[1:]


def optional_output(kernel: Kernel, output: Param, described: Described) -> tuple[Any, Any]:
    """The type and the shape to try, since the library describes no output that may be left out."""
    first_type = next(value[0] for value in described if isinstance(value, tuple))
    try:
        return kernel._types[output.name] or first_type, output_shape(kernel, output, described)
    except Unknown:
        raise ArgumentError(
            f"{kernel.name}: cannot allocate '{output.name}' for the backward pass;"
            " do not make it optional"
        ) from None
