"""Loads, stores and atomics. Any block may read anywhere, but writes only what it alone owns."""

import math

from harness.numerics import PACKED

from .operands import (
    any_shape,
    any_type,
    broadcasts_to,
    cast,
    coordinate,
    integer,
    mask,
    number,
    part_of,
    small,
    spread,
)
from .program import FLOATS, INTEGERS, Tile

MAX_PARAMS = 50  # leaves room for the stores at the end


def ragged(p, extent):
    """An array's extent, for tiles that cover about `extent`."""
    if p.chance(0.01):
        return 0
    shorter = p.rng.randint((extent + 1) // 2, extent)
    return p.one_of(extent, extent, shorter, shorter, shorter // 16 * 16 or extent, extent + 3)


def window(p, size):
    """It may stick out at either end, but seldom misses the array altogether."""
    reach = min(size // 2, 3)
    starts = [p.rng.randint(-reach, reach), f"{number(p)} % {2 * reach + 2} - {reach}"]
    if size >= 32:
        starts += [16, -8, f"{number(p)} % 2 * 16"]
    return f":{size}" if p.chance(0.75) else f"{p.rng.choice(starts)} +: {size}"


def owned_axes(p, shape):
    """The extents and subscripts of a view that shares no element with another block's."""
    extents = [ragged(p, size) for size in shape]
    subscripts = [window(p, size) for size in shape]
    blocks = math.prod(p.grid)
    if shape and p.chance(0.5):
        axis = p.one_of(0, p.rng.randrange(len(shape)))
        extents[axis] += (blocks - 1) * shape[axis]
        subscripts[axis] = f"block * {shape[axis]} +: {shape[axis]}"
    else:
        axis = p.rng.randint(0, len(shape)) if p.chance(0.15) else 0
        extents.insert(axis, blocks)
        subscripts.insert(axis, "block")
    return extents, subscripts


def view_text(p, array, subscripts):
    """Sometimes through an outer window, which moves every position alike and cuts the ends."""
    outer = ""
    if p.chance(0.12):
        cuts = [
            p.one_of(":", ":", ":", "1:", "-1:", f":{n} - 1", f"1:{n} + 5") for n in array.extents
        ]
        outer = f"[{', '.join(cuts)}]"
    return f"{array.name}{outer}[{', '.join(subscripts)}]"


def access_mask(p, shape, subscripts):
    """Often one that cuts a window short, as a mask does where there are no bounds."""
    windows = [text for text in subscripts if text.startswith(":") or " +: " in text]
    if not shape or len(windows) != len(shape) or any("[" in text for text in subscripts):
        return mask(p, shape, 0.15)
    if p.chance(0.9):
        return mask(p, shape, 0.1)
    tests = []
    for axis in p.rng.sample(range(len(shape)), p.rng.randint(1, len(shape))):
        start = p.one_of(windows[axis].split(":")[0].removesuffix(" +") or 0, 0)
        limit = p.one_of(number(p), f"{number(p)} % {2 * shape[axis]} - 1")
        tests.append(f"(({start}) + {coordinate(shape, axis)} < {limit})")
    return f", mask = ({' & '.join(tests)})"


def index_tile(p, shape, extent):
    """Positions in `shape` exactly, of which some lie outside 0..extent."""
    x = p.pick(lambda tile: tile.shape and broadcasts_to(tile.shape, shape))
    if not x or p.chance(0.3):
        position = coordinate(shape, p.rng.randrange(len(shape)))
        text = f"({position} * {p.one_of(1, 1, 1, 2, 7, -1)} + {number(p)} % 5)"
        x = Tile(text, "i64", position.shape)
        if p.chance(0.5):
            return spread(x, shape)
    x = integer(x)
    if p.chance(0.9):
        x = Tile(f"({cast(x, 'i64')} % {extent + 2} - 1)", "i64", x.shape)
    return spread(x, shape)


def gathered_axes(p, shape):
    """Index tiles for a run of the tile's axes, and windows for the rest."""
    first = p.rng.randrange(len(shape))
    last = p.rng.randint(first + 1, len(shape))
    extents = [ragged(p, size) for size in shape]
    subscripts = [window(p, size) for size in shape]
    extents[first:last] = sizes = [p.rng.randint(1, 40) for _ in range(p.one_of(1, 1, 2))]
    subscripts[first:last] = [index_tile(p, shape[first:last], size).text for size in sizes]
    return extents, subscripts


def padding(p, type):
    """The argument, and whether it is finite."""
    if type == "bool" or p.chance(0.5):
        return "", True
    if type not in FLOATS:
        return f", pad = {p.one_of(1, 7, f'max_value({type})', f'min_value({type})')}", True
    pad = p.one_of("neg_inf", "neg_inf", "pos_inf", "nan", "neg_zero", "1", "-2")
    pad = "4" if type == "e8m0" or (type, pad) == ("e2m1", "nan") else pad
    return f", pad = {pad}", "inf" not in pad and pad != "nan"


def lengthen(p, extents, subscripts):
    """A stride of 0 makes a huge extent free, so the view can lie at its far end."""
    skipped = p.one_of(2**30 - 2, 2**31 - 2, 2**32 - 2, 2**40)
    extents[0] += skipped
    start, _, size = subscripts[0].partition(":")
    start = f"{skipped} + ({start.removesuffix(' +') or 0})"
    subscripts[0] = f"{start} +: {size}" if size else start


def load(p, shape=None, type=None, gathers=0.2):
    shape, type = any_shape(p) if shape is None else shape, type or any_type(p)
    if len(p.params) >= MAX_PARAMS:
        return p.let(spread(cast(Tile("block", "i64"), type), shape), type, shape)
    gather = shape and p.chance(gathers)
    extents, subscripts = gathered_axes(p, shape) if gather else owned_axes(p, shape)
    bound = 8 if type in FLOATS and p.chance(0.75) else math.inf
    huge = not gather and p.chance(0.04)
    if huge:
        lengthen(p, extents, subscripts)
    array = p.array("", type, extents, bound=bound, finite=p.chance(0.85))
    array.layout = "repeated" if huge else array.layout
    view = view_text(p, array, subscripts)
    if shape and p.chance(0.15):
        p.used.add(p.let(f"in_bounds({view})", "bool", shape).text)
    pad, finite = padding(p, type)
    text = f"load({view}{pad}{access_mask(p, shape, subscripts)})"
    return p.let(text, type, shape, bound, finite and array.finite)


def partner(p, shape):
    """A tile that broadcasts to `shape`: an old one, a coordinate, or a new load."""
    x = p.pick(lambda tile: broadcasts_to(tile.shape, shape) and (tile.shape or p.chance(0.3)))
    if x and p.chance(0.75):
        return x
    if shape and p.chance(0.3):
        return coordinate(shape, p.rng.randrange(len(shape)))
    x = load(p, part_of(p, shape))
    p.used.add(x.text)
    return x


def storable(x, type):
    """A store converts by itself, but not to bool, nor from a float to an integer."""
    return cast(x, type) if type == "bool" or (x.is_float and type in INTEGERS) else x


def store(p, x):
    if len(p.params) >= MAX_PARAMS + 8:
        return
    p.used.add(x.text)
    type = x.type if p.chance(0.7) else any_type(p)
    shape = x.shape
    if p.chance(0.1) and len(shape) < 4 and x.size * 3 <= p.max_size:
        shape = (p.one_of(2, 3), *shape)
    extents, subscripts = owned_axes(p, shape)
    plain = [axis for axis, text in enumerate(subscripts) if text.startswith(":")]
    if plain and p.chance(0.15) and x.size <= 4096:
        axis = p.rng.choice(plain)
        size = int(subscripts[axis][1:])
        step = p.rng.choice([n for n in (1, 3, 5, 7, 11, 13) if math.gcd(n, size) == 1])
        subscripts[axis] = f"(arange({size}) * {step} + {number(p)} % 9) % {size}"
    array = p.array(p.one_of("out", "out", "inout"), type, extents)
    masked = access_mask(p, shape, subscripts)
    p.emit(f"store({view_text(p, array, subscripts)}, {storable(x, type)}{masked});")


def scratch_view(p, shape):
    """A window on the block's own slab of an array that it both reads and writes."""
    fitting = [array for array in p.scratch if len(array.shape) == len(shape) + 1]
    if not fitting:
        extents = [math.prod(p.grid), *(ragged(p, size) for size in shape)]
        fitting = [p.array("inout", any_type(p), extents)]
        if shape and extents[-1] > 1 and p.chance(0.6):
            shift = p.one_of(0, 0, 1, extents[-1] // 2)
            shift -= shift % 2 * (fitting[0].type in PACKED)  # an array starts a byte
            extents[-1] -= shift
            fitting.append(p.array("inout", fitting[0].type, extents, twin=fitting[0], shift=shift))
        p.scratch += fitting
    array = p.rng.choice(fitting)
    return array, f"{array.name}[{', '.join(['block', *(window(p, size) for size in shape)])}]"


def through_memory(p, x):
    """Reads and writes that must keep their order."""
    if len(p.params) >= MAX_PARAMS:
        return
    for _ in range(p.rng.randint(2, 4)):
        array, view = scratch_view(p, x.shape)
        if p.chance(0.5):
            p.emit(f"store({view}, {storable(x, array.type)}{mask(p, x.shape, 0.1)});")
        elif array.type in ("i32", "u32", "i64", "u64") and p.chance(0.5):
            x = private_atomic(p, array, view, x)
        else:
            x = p.let(f"load({view})", array.type, x.shape)
            if len(x.shape) >= 2 and p.chance(0.4):
                x = p.let(f"transpose({x})", x.type, (*x.shape[:-2], x.shape[-1], x.shape[-2]))


def private_atomic(p, array, view, x):
    """No two lanes collide, so the old values are known."""
    kind = p.one_of("add", "max", "min", "and", "or", "xor", "xchg", "cas")
    value = storable(x, array.type)
    rest = f"{p.one_of(0, 1, 3)}, {value}" if kind == "cas" else f"{value}{mask(p, x.shape)}"
    order = ", order = acq_rel" if p.chance(0.2) else ""
    return p.let(f"atomic_{kind}({view}, {rest}{order})", array.type, x.shape)


def shared_atomic(p, x):
    """Lanes and blocks collide, in an order that cannot change the outcome."""
    if len(p.params) >= MAX_PARAMS:
        return
    type = p.one_of("i32", "u32", "i64", "u64", "f32", "f32", "f64", "f16", "bf16")
    kinds = ["add", "max", "min", "and", "or", "xor"][
        : {"f32": 3, "f64": 3, "f16": 1, "bf16": 1}.get(type, 6)
    ]
    kind = p.rng.choice(kinds)
    if type in ("f16", "bf16") and (p.loops or math.prod(p.grid) > 16):
        type = "f32"
    if type in FLOATS and kind == "add":
        x, p.loose_zeros = small(x), True
    if x.shape and type not in ("f16", "bf16") and p.chance(0.6):
        extents = [p.rng.randint(1, 30)]
        subscripts = [index_tile(p, x.shape, extents[0]).text]
    else:
        extents = [ragged(p, size) for size in x.shape] or [1]
        subscripts = [window(p, size) for size in x.shape] or ["0"]
    array = p.array("inout", type, extents, bound=8)
    view = view_text(p, array, subscripts)
    p.emit(f"atomic_{kind}({view}, {storable(x, type)}{mask(p, x.shape)});")
