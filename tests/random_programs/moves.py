"""Chains of rearrangements of tiles in registers, which stay in threads or warps if they can."""

from . import operations as ops
from .control import branch, declare, for_loop, leave, store_unused
from .memory import load, partner
from .operands import any_type, cast, coordinate, number, spread, with_extent


def along(x, axis, subscript):
    return f"{x}[{':, ' * axis}{subscript}]"


def roll(p, x, axis):
    cut = p.one_of(1, x.shape[axis] - 1, x.shape[axis] // 2, p.rng.randrange(1, x.shape[axis]))
    head, tail = along(x, axis, f":{cut}"), along(x, axis, f"{cut}:")
    if p.chance(0.3) and x.type != "e8m0":
        head = f"zeros({list(with_extent(x.shape, axis, cut))}, {x.type})"
    parts = [tail, head] if p.chance(0.7) else [head, tail]
    return ops.moved(p, x, f"cat({', '.join(parts)}, axis = {axis})", x.shape)


def reverse(p, x, axis):
    return ops.moved(p, x, along(x, axis, "::-1"), x.shape)


def part(p, x, axis):
    extent = x.shape[axis]
    first, step = p.one_of(0, 1, extent // 2, p.rng.randrange(extent)), p.one_of(1, 1, 2, 4, -2)
    count = min(len(range(extent)[first::step]), p.one_of(1, extent // 2, extent, extent))
    stop = first + (count - 1) * step + (1 if step > 0 else -1)
    text = along(x, axis, f"{first}:{stop if stop >= 0 else ''}:{step}")
    y = ops.moved(p, x, text, with_extent(x.shape, axis, count))
    if count > 1 or p.chance(0.3):
        return y
    p.used.add(y.text)
    bound, finite = max(x.bound, y.bound), x.finite and y.finite
    test = f"{coordinate(x.shape, axis)} % 3 == 0"
    return p.let(f"where({test}, {x}, {y})", x.type, x.shape, bound, finite)


def interleave(p, x, axis):
    if 2 * x.size > p.max_size:
        return part(p, x, axis)
    sides = [along(side, axis + 1, "none") for side in (x, along(x, axis, "::-1"))]
    shape = with_extent(x.shape, axis, 2 * x.shape[axis])
    return ops.moved(
        p, x, f"reshape(cat({', '.join(sides)}, axis = {axis + 1}), {list(shape)})", shape
    )


def static_take(p, x, axis):
    extent = x.shape[axis]
    shape = with_extent(x.shape, axis, p.one_of(extent, extent, extent // 2, extent + 3))
    own, other = coordinate(shape, axis), coordinate(shape, p.rng.randrange(len(shape)))
    n = p.rng.randrange(1, extent + 1)
    text = p.one_of(f"{own} ^ {n}", f"({own} * 5 + {n}) % {extent}", f"{own} - {n}", f"{own} // 2")
    text += p.one_of("", "", f" ^ {other} & 3")
    return ops.moved(p, x, f"take({x}, broadcast({text}, {list(shape)}), axis = {axis})", shape)


def loaded_take(p, x, axis):
    shape = with_extent(x.shape, axis, p.one_of(1, 1, 2, x.shape[axis]))
    positions = load(p, shape, "i32", gathers=0)
    p.used.add(positions.text)
    index = f"{spread(cast(positions, 'i64'), shape)} % {x.shape[axis] + 1}"
    return ops.moved(p, x, f"take({x}, {index}, axis = {axis})", shape)


def run_time_part(p, x, axis):
    """A subscript that may stick out at either end, and the shape that it selects."""
    extent, n = x.shape[axis], number(p)
    if p.chance(0.4):
        return f"{n} % {extent + 2} - {p.one_of(0, 1)}", x.shape[:axis] + x.shape[axis + 1 :]
    count = min(extent, p.one_of(1, 2, 3, 8, 16, extent // 2, max(extent // 4, 1)))
    aligned = f"({n} % {extent // count + 2} - {p.one_of(0, 1)}) * {count}"
    start = p.one_of(aligned, aligned, f"{n} % {extent + 2} - 2")
    return f"{start} +: {count}", with_extent(x.shape, axis, count)


def read_part(p, x, axis):
    subscript, shape = run_time_part(p, x, axis)
    return ops.moved(p, x, along(x, axis, subscript), shape)


def assign_part(p, x, axis):
    subscript, shape = run_time_part(p, x, axis)
    if p.chance(0.4):
        first, step = p.rng.randrange(x.shape[axis]), p.one_of(1, 1, 2, -1, -3)
        subscript = f"{first}::{step}"
        shape = with_extent(x.shape, axis, len(range(x.shape[axis])[first::step]))
    value, variable = partner(p, shape), declare(p, x)
    p.used.add(value.text)
    p.emit(f"{along(variable, axis, subscript)} = {cast(value, x.type)};")
    leave(p, [variable])
    return variable


ALONG_AN_AXIS = [roll, roll, reverse, part, part, interleave, static_take, static_take, loaded_take]
ALONG_AN_AXIS += [read_part, read_part, assign_part, assign_part]
OTHERS = [
    ops.reshape,
    ops.permute,
    ops.cat,
    ops.convert,
    ops.repack,
    ops.reduction,
    branch,
    for_loop,
]


def moves(p):
    p.max_size, p.tidy = 4096, 1
    width = p.one_of(2, 4, 8, 16, 24, 32, 33, 64, 96, 128, 256)
    shape = p.one_of((), (2,), (4,), (5,), (8,), (16,), (2, 4)) + (width,)
    x = load(p, shape, p.one_of("f32", "bf16", any_type(p)), gathers=0)
    if len(shape) == 2 and p.chance(0.15):
        p.used.add(x.text)
        x = ops.product(p, x)
    for _ in range(p.rng.randint(1, 4)):
        axes = [axis for axis, extent in enumerate(x.shape) if extent > 1]
        if not axes:
            break
        p.used.add(x.text)
        if p.chance(0.8) and len(x.shape) < 5:
            x = p.rng.choice(ALONG_AN_AXIS)(p, x, p.one_of(axes[-1], p.rng.choice(axes)))
        else:
            x = p.rng.choice(OTHERS)(p, x) or p.pick(lambda tile: tile.shape)
    store_unused(p)
