"""The language's type rules, and expressions that make a tile fit a purpose."""

import math
from dataclasses import replace

from harness import DTYPES
from harness.numerics import PACKED
from ml_dtypes import iinfo

from .program import FLOATS, INTEGERS, Tile

EXTENTS = [1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64, 64]
LONG_EXTENTS = [96, 100, 127, 128, 128, 160, 255, 256, 256, 384, 512, 1000, 1024, 2048, 3000, 4096]
PAIRS = [
    *[("bf16", "bf16")] * 4,
    *[("f16", "f16"), ("e4m3", "e4m3")] * 2,
    *[("e5m2", "e4m3"), ("e4m3", "e5m2"), ("e5m2", "e5m2"), ("tf32", "tf32"), ("f32", "f32")],
    ("f64", "f64"),
    *[("i8", "i8"), ("u8", "i8"), ("i8", "u8"), ("u8", "u8")],
]
BOUND = 2  # of an operand, so that even fp8 sums stay within the tensor cores' 13 bits


def widened(type):
    if type in (*FLOATS, "tf32"):
        return "f64" if type == "f64" else "f32"
    return type if type in ("u32", "i64", "u64") else "i32"


def limits(type):
    return (0, 1) if type == "bool" else (iinfo(DTYPES[type]).min, iinfo(DTYPES[type]).max)


def width(type):
    return 4 if type in PACKED else 8 * DTYPES[type].itemsize


def promoted(a, b):
    """None if the two cannot meet."""
    if a in FLOATS or b in FLOATS:
        return "f64" if "f64" in (a, b) else "f32"
    (low, high), (other_low, other_high) = limits(a), limits(b)
    for type in INTEGERS:
        if limits(type)[0] <= min(low, other_low) and limits(type)[1] >= max(high, other_high):
            return widened(type)
    return None


def broadcasts_to(shape, target):
    pairs = zip(reversed(shape), reversed(target))
    return len(shape) <= len(target) and all(extent in (1, other) for extent, other in pairs)


def with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def any_type(p):
    if p.favourites and p.chance(0.6):
        return p.one_of(*p.favourites)
    return p.one_of(*DTYPES, "f64", "f32", "f32", "i32", "i32", "bf16", "i64")


def any_shape(p):
    shape = []
    for _ in range(p.one_of(1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4)):
        room = p.max_size // math.prod(shape)
        shape.append(p.rng.choice([n for n in EXTENTS + LONG_EXTENTS if n <= room]))
    if p.max_size > 4096:  # the point of such a program is to use the room
        shape[-1] = p.rng.randint(room // 2 + 1, room)
        shape[-1] = p.one_of(shape[-1], shape[-1] // 16 * 16 or shape[-1], room)
    p.rng.shuffle(shape)
    return tuple(shape)


def part_of(p, shape):
    """A shape that broadcasts to `shape`."""
    if p.chance(0.5):
        return shape
    part = [extent if p.chance(0.6) else 1 for extent in shape]
    return tuple(part[p.rng.randint(0, len(shape)) if p.chance(0.3) else 0 :])


def cast(x, type):
    if x.type == type:
        return x
    if x.is_float and type in FLOATS:  # rounding keeps a number whole, and may overflow an f16
        bound = x.bound if x.bound <= 8 or type in ("f32", "f64") else x.bound * 1.25
        return Tile(f"({x} as {type})", type, x.shape, bound, x.finite and bound < 60000)
    bound = 1 if x.type == "bool" else math.inf
    return Tile(f"({x} as {type})", type, x.shape, bound, bound == 1)


def integer(x, type="i32"):
    return x if x.type in INTEGERS else cast(x, type)


def small(x, bound=8, finite=True):
    """A float of whole numbers up to `bound`, made from `x`."""
    if x.is_float and x.bound <= bound and (x.finite or not finite):
        return x
    bound = int(min(bound, 8))
    if x.is_float and not finite:
        return Tile(f"clamp(floor({x}), -{bound}, {bound})", widened(x.type), x.shape, bound)
    whole = cast(x, "i32")
    return Tile(f"(({whole} % {2 * bound + 1} - {bound}) as f32)", "f32", x.shape, bound, True)


def as_operand(x, type):
    if type in ("i8", "u8"):
        return cast(x, type)
    x = small(x, BOUND)
    return x if x.type == type else Tile(f"({x} as {type})", type, x.shape, BOUND, True)


def one_zero(p, x):
    """For an op that tells -0 from +0, where the sign may depend on the order of a sum."""
    if x.is_float and (p.loose_zeros or p.loops):
        return replace(x, text=f"({x} + 0.0)", type=widened(x.type))
    return x


def spread(x, shape):
    if x.shape == shape:
        return x
    return replace(x, text=f"broadcast({x}, {list(shape)})", shape=shape)


def coordinate(shape, axis):
    subscripts = ", ".join(":" if other == axis else "none" for other in range(len(shape)))
    text = f"arange({shape[axis]})" + (f"[{subscripts}]" if len(shape) > 1 else "")
    return Tile(text, "i64", with_extent((1,) * len(shape), axis, shape[axis]))


def number(p):
    """An i64 scalar known only at run time, of any size."""
    x = p.pick(lambda tile: not tile.shape)
    if x and p.chance(0.6):
        return cast(x, "i64").text
    return p.one_of("block", *p.symbols, f"(block * {p.one_of(3, 4, 16)} + {p.one_of(0, 1, 8)})")


def condition(p, shape):
    """A bool that broadcasts to `shape`."""
    x = p.pick(lambda tile: broadcasts_to(tile.shape, shape))
    if x and p.chance(0.6):
        tests = ["> 2", "<= 3", "!= 1", "< 1"]
        return x if x.type == "bool" else Tile(f"({x} {p.rng.choice(tests)})", "bool", x.shape)
    if not shape:
        return Tile(f"({number(p)} % 3 != {p.one_of(0, 1)})", "bool")
    axis = p.rng.randrange(len(shape))
    position = coordinate(shape, axis)
    test = p.one_of(f"< {number(p)} % {shape[axis] + 1}", "% 3 != 1", f"<= {number(p)}", ">= 1")
    return Tile(f"({position} {test})", "bool", position.shape)


def mask(p, shape, probability=0.25):
    return f", mask = {condition(p, shape)}" if p.chance(probability) else ""
