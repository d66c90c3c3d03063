"""Chains of subscripts, steps, permutations, reshapes and choices on arrays and members of lists.

The interpreter shares the front end, so NumPy follows each chain too, and the kernel asserts that
it loads what NumPy does. Then it stores through another chain.
"""

import math
from dataclasses import dataclass

import numpy as np
from harness import LAYOUTS, place

from .program import Array


@dataclass
class Known(Array):
    values: object = None

    def contents(self):
        return self.values


@dataclass
class Listed(Known):
    """It is the last of a list, after members of other shapes and layouts."""

    others: tuple = ()

    def declaration(self):
        extents = ", ".join(f"{self.name}_{axis}" for axis in range(len(self.shape)))
        return f"{self.name}: {self.kind} i32[{self.name}_count][{extents}]"

    def build(self, earlier, copies):
        others = [place(np.ones(shape, np.int32), layout) for shape, layout in self.others]
        return [*others, super().build(earlier, copies)]


def known(p, kind, values):
    symbols = dict(p.symbols)
    array = Known(**vars(p.array(kind, "i32", values.shape)), values=values)
    array.layout = array.layout.replace("repeated", "dense")
    p.params[-1] = array
    if p.chance(0.7) or values.ndim > 5:
        return array.name
    p.symbols = symbols
    layouts = p.one_of(["dense"], LAYOUTS)
    shapes = [[n * p.one_of(0, 1, 1, 2) for n in values.shape] for _ in range(p.rng.randrange(4))]
    others = tuple((shape, p.rng.choice(layouts)) for shape in shapes)
    p.params[-1] = Listed(**vars(array), others=others)
    return f"{array.name}[{number(p, len(others))}]"


def number(p, value):
    """Static, or not."""
    return f"({value})" if p.chance(0.5) else f"(zero_at_run_time + ({value}))"


def pick(model, axis, positions):
    """0 stands for an element that is out of bounds."""
    positions = np.asarray(positions, np.int64)
    inside = (positions >= 0) & (positions < model.shape[axis])
    padded = np.pad(model, [(0, a == axis) for a in range(model.ndim)])
    return padded.take(np.where(inside, positions, -1), axis)


def subscript(p, extent):
    """Its text, and its positions."""
    step = p.one_of(1, 1, 1, 2, 3, -1, -2)
    low, high = p.rng.randint(-1, extent // 2), p.rng.randint(extent // 2, extent + 1)
    if p.chance(0.2):
        at = p.rng.randrange(extent + 1)
        return number(p, at), at
    if p.chance(0.35):
        count = p.one_of(1, 2, 4, 4, 8, 16)
        start = p.one_of(0, low, high // count * count) if step > 0 else high
        spelled = number(p, step) if step != 1 else step
        return f"{number(p, start)} +: {count} : {spelled}", start + step * np.arange(count)
    if p.chance(0.6):
        return f"::{step}", np.arange(extent)[::step]
    first, end = (low, high)[:: 1 if step > 0 else -1]
    return f"{number(p, first)}:{number(p, end)}:{step}", np.arange(first, end, step)


def subscripted(p, text, model):
    subscripts = [subscript(p, extent) for extent in model.shape[: p.rng.randint(1, model.ndim)]]
    for axis, (_, positions) in reversed(list(enumerate(subscripts))):
        model = pick(model, axis, positions)
    return f"{text}[{', '.join(spelled for spelled, _ in subscripts)}]", np.asarray(model)


def permuted(p, text, model):
    order = p.rng.sample(range(model.ndim), model.ndim)
    return f"permute({text}, {order})", model.transpose(order)


def reshaped(p, text, model):
    kept = p.rng.randint(0, min(model.ndim, 2))
    shape = list(model.shape[:kept])
    for _ in range(p.rng.randint(0, 2)):
        shape.append(math.gcd(model.size // math.prod(shape), p.one_of(1, 2, 3, 4, 6, 8, 16)))
    shape.append(model.size // math.prod(shape))
    shape[kept:] = p.rng.sample(shape[kept:], len(shape) - kept)
    spelled = [f"shape({text}, {a})" if a < kept else number(p, n) for a, n in enumerate(shape)]
    if p.chance(0.5):
        spelled[p.rng.randrange(len(shape))] = "-1"
    return f"reshape({text}, [{', '.join(spelled)}])", model.reshape(shape)


def chain(p, kind):
    shape = [p.one_of(1, 2, 3, 4, 6, 8, 16) for _ in range(p.rng.randint(0, 2))]
    shape.append(p.one_of(5, 8, 12, 16, 32, 48))
    model = 1 + np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    text = known(p, kind, model)
    for _ in range(p.rng.randint(1, 4)):
        change = p.one_of(subscripted, subscripted, permuted, reshaped)
        changed, result = change(p, text, model)
        if result.ndim and result.size:
            text, model = p.name("w"), result
            p.emit(f"let {text} = {changed};")
    return text, model


def chosen(p, kind):
    text, model = chain(p, kind)
    if p.chance(0.7):
        return text, model
    other, rival = chain(p, kind)
    if rival.ndim != model.ndim:
        extents = [*[1] * (model.ndim - 1), -1]
        other, rival = f"reshape({other}, {extents})", rival.reshape(extents)
    which, name = p.rng.randrange(2), p.name("w")
    test = f"zero_at_run_time == {which}"
    p.emit(
        p.one_of(
            f"let {name} = where({test}, {text}, {other});",
            f"let {name} = [{text}, {other}][zero_at_run_time + {which}];",
            f"var {name} = {other}; if {test} {{ {name} = {text}[zero_at_run_time:]; }}",
        )
    )
    return name, rival if which else model


def window(p, text, model):
    """One with static extents."""
    subscripts = []
    for axis in range(model.ndim):
        count = p.one_of(1, 2, 4, 8, model.shape[axis]) if model.size < 4096 else 2
        start = p.one_of(0, 0, -1, 1, model.shape[axis] // 8 * 4)
        if p.chance(0.25) and model.size < 4096:
            start, count = 0, model.shape[axis]
        subscripts.append(f"{number(p, start) if start else 0} +: {count}")
        model = pick(model, axis, start + np.arange(count))
    return f"{text}[{', '.join(subscripts)}]", model


def views(p):
    p.emit(f"let zero_at_run_time = {p.scalar('i32', 0)} * {p.one_of(1, 16)};")
    source, model = window(p, *chosen(p, ""))
    p.emit(f"assert(load({source}) == load({known(p, '', model)}[{whole(model)}]));")
    p.emit(f"assert(in_bounds({source}) == (load({source}) != 0));")
    target, model = window(p, *chosen(p, "inout"))
    with p.block("if block == 0"):
        p.emit(f"store({target}, -load({target}));")
        p.emit(f"assert(-load({target}) == load({known(p, '', model)}[{whole(model)}]));")


def whole(model):
    return ", ".join(f":{extent}" for extent in model.shape)
