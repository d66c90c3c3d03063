"""One function for each family of operations. Each adds a line or two that use the tile `x`."""

import math

import numpy as np

from .memory import index_tile, load, partner
from .operands import (
    BOUND,
    EXTENTS,
    PAIRS,
    any_type,
    as_operand,
    cast,
    condition,
    coordinate,
    integer,
    mask,
    number,
    one_zero,
    promoted,
    small,
    spread,
    widened,
    width,
    with_extent,
)
from .program import EXACT, FLOATS, INTEGERS, Tile

FUNCTIONS = {
    "differ": "fn differ(a, b) { return a ^ b; }",
    "larger": "fn larger(a, b) { if a > b { return a; } return b; }",
    "last_set": "fn last_set(a, b) { return where(b != 0, b, a); }",
    "compose": "fn compose(a, b, c, d) { return a * c, b * c + d; }",
    "extremes": "fn extremes(a, b, c, d) { return minimum(a, c), maximum(b, d); }",
}
# The operands' type, the result's, the instructions and their meaning.
INLINE_PTX = {
    "only_first": ("u32", "u32", "lop3.b32 $0, $1, $2, 0, 0x30;", "a & ~b"),
    "raised": ("i64", "i64", "shl.b64 $0, $1, 31; add.s64 $0, $0, $2;", "(a << 31) + b"),
    "greater": ("i8", "i8", "max.s16 $0, $1, $2;", "maximum(a, b) as i8"),
    "unless": ("bool", "i32", "mov.b32 $0, 5; @!$1 selp.b32 $0, 1, 0, $2;", "where(a, 5, +b)"),
    "before": ("f64", "bool", "setp.lt.f64 $0, $1, $2;", "a < b"),
    "half_sum": ("bf16", "bf16", "add.rn.bf16 $0, $1, $2;", "((a as f64) + b) as bf16"),
}
MIX = (
    "fn mix(tiles, by = len(tiles) + 1) "
    "{ var total = +tiles[0]; for t in tiles { total = total * by + t; } return total; }"
)


def keep(p, x):
    return p.let(x.text, x.type, x.shape, x.bound, x.finite)


def joint_shape(*tiles):
    return tuple(np.broadcast_shapes(*(tile.shape for tile in tiles)))


def second_operand(p, x):
    """Its shape is within x's, or fills out some of x's axes of extent 1."""
    shape = x.shape
    if 1 in shape and p.chance(0.3) and x.size * 8 <= p.max_size:
        shape = with_extent(shape, shape.index(1), p.rng.randint(2, 8))
    return partner(p, shape)


def arithmetic(p, x):
    y = second_operand(p, x)
    x, y = (y, x) if p.chance(0.3) else (x, y)
    if x.is_float or y.is_float:
        return float_arithmetic(p, x, y)
    if p.chance(0.35):
        y = Tile(str(p.one_of(1, 2, 3, 4, 7, 8, 16, 31, 32, 100, 1000, 2**31 - 1)), x.type)
    elif not promoted(x.type, y.type):
        y = cast(y, x.type)
    type = promoted(x.type, y.type)
    form = p.one_of(*"++--**&|^%", "//", "<<", ">>", "**", "maximum", "minimum", "cdiv", "mulhi")
    if form in ("<<", ">>"):
        type = widened(x.type)
    elif form in "&|^" and x.type == y.type == "bool":
        type = "bool" if not y.text.isdigit() else "i32"
    text = f"{form}({x}, {y})" if form.isalpha() else f"{x} {form} {y}"
    return p.let(text, type, joint_shape(x, y))


def float_arithmetic(p, x, y):
    form = p.one_of(*"++--***/%", "maximum", "minimum", "fmax", "fmin", "fma", "div_rn")
    x, y = (tile if tile.is_float else small(tile) for tile in (x, y))
    shape, type = joint_shape(x, y), promoted(x.type, y.type)
    if form == "div_rn":
        return p.let(f"div_rn({x}, {one_zero(p, y)})", type, shape)
    if form == "%":  # a zero's sign passes to the result, and a NaN's differs among devices
        y = one_zero(p, y)
        return p.let(p.one_of(f"{x} % {y}", f"copysign({x}, fmax({y}, -1))"), type, shape)
    if form == "fma":
        return p.let(f"fma({x}, {y}, {p.one_of(x, y, 0.1)})", type, shape)
    if form == "/":  # by a power of two, which a reciprocal does not round
        divisor = f"((1 << ({cast(y, 'i32')} & 3)) as f32)"
        return p.let(f"round({small(x, 4096, False)} / {divisor})", widened(x.type), shape, 4096)
    if form == "*":  # exact, so that it may be fused
        x, y = small(x, 4096, False), small(y, 4096, False)
    bound = {"*": x.bound * y.bound, "+": x.bound + y.bound, "-": x.bound + y.bound}
    text = f"{form}({x}, {y})" if form.isalpha() else f"{x} {form} {y}"
    return p.let(text, type, shape, bound.get(form, max(x.bound, y.bound)), x.finite and y.finite)


def approximation(p, x):
    """At each whole number from -4 to 4, none of these is near a tie."""
    x = f"clamp({one_zero(p, small(x, EXACT, False))}, -4, 4)"
    plain = [f"{name}({x})" for name in ("tan", "sinh", "cosh", "expm1", "atan", "lgamma")]
    inverse = [f"{name}({x} * 0.25)" for name in ("asin", "acos", "erfinv")]
    return f"round({p.one_of(*plain, *inverse, f'atan2({x}, -3)', f'{x} ** 3')} * 3)"


def unary(p, x):
    if x.type == "bool":
        return p.let(f"not {x}", "bool", x.shape)
    if not x.is_float and p.chance(0.25):
        return p.let(f"{p.one_of('popcount', 'clz')}({x})", "i32", x.shape)
    if x.is_float and p.chance(0.25):
        return p.let(approximation(p, x), widened(x.type), x.shape, 192)
    if not x.is_float:
        return p.let(p.one_of(f"-{x}", f"~{x}", f"abs({x})"), widened(x.type), x.shape)
    tests = "isnan", "isinf", "isfinite"
    form = p.one_of("-", "abs", "floor", "ceil", "round", "trunc", "sqrt_rn", "exp", *tests)
    if form == "exp":  # no power of e here is near a tie
        return p.let(
            f"round(exp(minimum({small(x, EXACT, False)}, 4)))", widened(x.type), x.shape, 55
        )
    if form in tests:
        return p.let(f"{form}({x})", "bool", x.shape)
    if form == "sqrt_rn":
        return p.let(f"sqrt_rn(abs({x}))", widened(x.type), x.shape)
    return p.let(f"{form}({x})", widened(x.type), x.shape, x.bound, x.finite)


def list_loop(p, x):
    x = integer(x)
    y = spread(cast(partner(p, x.shape), x.type), x.shape)
    p.functions["mix"] = MIX
    return p.let(f"mix([{x}, {y}]{p.one_of('', ', 5', ', by = 7')})", widened(x.type), x.shape)


def inline_ptx(p, x):
    name = p.rng.choice(list(INLINE_PTX))
    type, result, text, meaning = INLINE_PTX[name]
    x, y = cast(x, type), cast(second_operand(p, x), type)
    p.functions[name] = f"fn {name}(a, b) {{ return {meaning}; }}"
    return p.let(f'ptx("{text}", {name}, {x}, {y})', result, joint_shape(x, y))


def compare(p, x):
    y = second_operand(p, x)
    y = y if promoted(x.type, y.type) else cast(y, x.type)
    return p.let(f"{x} {p.one_of('<', '<=', '>', '>=', '==', '!=')} {y}", "bool", joint_shape(x, y))


def select(p, x):
    y = cast(second_operand(p, x), x.type)
    if x.is_float and p.chance(0.3):
        x, y = cast(x, widened(x.type)), Tile(p.one_of("neg_inf", "0"), "f32", bound=0)
    test = condition(p, joint_shape(x, y))
    bound, finite = max(x.bound, y.bound), x.finite and y.finite
    return p.let(f"where({test}, {x}, {y})", x.type, joint_shape(x, y), bound, finite)


def convert(p, x):
    return keep(p, cast(x, any_type(p)))


def bitcast(p, x):
    x = cast(x, "u8") if x.type == "bool" else one_zero(p, x)
    if x.is_float:  # a NaN's bits differ among devices
        x = Tile(f"where(isnan({x}), 1, {x})", x.type, x.shape)
    sized = [type for type in INTEGERS + FLOATS if width(type) == width(x.type)]
    type = p.rng.choice(sized)
    if type in ("f32", "bf16"):  # an atomic may flush subnormals
        type = "i32" if type == "f32" else "f16"
    return p.let(f"bitcast({x}, {type})", type, x.shape)


def repack(p, x):
    """A bitcast to another width."""
    x, axis = integer(x), p.rng.randrange(len(x.shape))
    bits = x.shape[axis] * width(x.type)
    types = [type for type in [*INTEGERS, "e2m1", "e4m3", "f16"] if bits % width(type) == 0]
    fitting = [type for type in types if x.size * width(x.type) <= p.max_size * width(type)]
    type = p.rng.choice(fitting or [x.type])
    shape = with_extent(x.shape, axis, bits // width(type))
    return p.let(f"bitcast({x}, {type}, axis = {axis})", type, shape)


def moved(p, x, text, shape):
    return p.let(text, x.type, shape, x.bound, x.finite)


def reshape(p, x):
    shape, left = [], x.size
    for _ in range(p.rng.randint(0, 3)):
        shape.append(p.rng.choice([n for n in range(1, min(left, 256) + 1) if left % n == 0]))
        left //= shape[-1]
    shape.insert(p.rng.randint(0, len(shape)), left)
    return moved(p, x, f"reshape({x}, {shape})", shape)


def permute(p, x):
    if len(x.shape) < 2:
        return reshape(p, x)
    order = p.rng.sample(range(len(x.shape)), len(x.shape))
    order = order[::-1] if order == sorted(order) else order
    return moved(p, x, f"permute({x}, {order})", [x.shape[axis] for axis in order])


def broadcast(p, x):
    shape = list(x.shape)
    if len(shape) < 4:
        shape.insert(p.rng.randint(0, len(shape)), 1)
        x = moved(p, x, f"reshape({x}, {shape})", shape)
    for axis in [axis for axis, extent in enumerate(shape) if extent == 1]:
        room = max(1, p.max_size // math.prod(shape))
        shape[axis] = p.rng.choice([extent for extent in EXTENTS if extent <= room])
    return keep(p, spread(x, tuple(shape)))


def subscript(p, x):
    texts, shape = [], []
    for extent in x.shape:
        low, high = sorted(p.rng.sample(range(extent + 1), 2))
        half, odd = max(extent // 2, 1), min(1, extent - 1)
        text = p.one_of(":", ":", f"{low}", f"{low}:{high}", f"{low}:{high}:3", "::-1")
        text = p.one_of(text, text, f":{half}", f"{extent - half}:", "0::2", f"{odd}::2")
        texts.append(text)
        if ":" in text:
            bounds = [int(part) if part else None for part in text.split(":")]
            shape.append(len(range(extent)[slice(*bounds)]))
    return moved(p, x, f"{x}[{', '.join(texts)}]", shape)


def cat(p, x):
    axis = p.rng.randrange(len(x.shape))
    extent = p.one_of(x.shape[axis], p.rng.randint(1, x.shape[axis]))
    shape = with_extent(x.shape, axis, extent)
    if x.size + math.prod(shape) > 2 * p.max_size:
        return subscript(p, x)
    parts = [x, spread(cast(partner(p, shape), x.type), shape)]
    p.rng.shuffle(parts)
    text = f"cat({parts[0]}, {parts[1]}, axis = {axis})"
    bound, finite = max(part.bound for part in parts), all(part.finite for part in parts)
    return p.let(text, x.type, with_extent(shape, axis, extent + x.shape[axis]), bound, finite)


def take(p, x):
    axis = p.rng.randrange(len(x.shape))
    extent = p.one_of(x.shape[axis], p.rng.randint(1, x.shape[axis] + 2))
    index = index_tile(p, with_extent(x.shape, axis, extent), x.shape[axis])
    return moved(p, x, f"take({x}, {index}, axis = {axis})", index.shape)


def accumulable(p, x, form, count):
    """`x` made safe to sum or multiply in any order, and the result's bound."""
    if p.is_inexact and (x.is_float or p.chance(0.5)):
        noise = f"sin({cast(x, 'f32')} + {coordinate(x.shape, len(x.shape) - 1)})"
        return Tile(f"(1 + {noise} / 64)" if "prod" in form else noise, "f32", x.shape), math.inf
    if not x.is_float:
        return x, math.inf
    if "prod" in form:
        return small(x, 1), 1
    x, p.loose_zeros = small(x, EXACT // count, False), True
    return x, x.bound * count


def reduction(p, x, axis=None, keepdims=None):
    whole = axis is None and p.chance(0.15)
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    keepdims = p.chance(0.6) if keepdims is None else keepdims
    form = p.one_of(*["sum"] * 4, "max", "max", "min", "prod", "argmax", "argmin", "any", "all")
    type, bound, finite = widened(x.type), x.bound, False
    if form == "sum" and p.chance(0.15):
        x, _ = accumulable(
            p, cast(x, promoted(x.type, "f32")), form, x.size if whole else x.shape[axis]
        )
        form, type, bound = "mean", x.type, math.inf
    elif form in ("sum", "prod"):
        x, bound = accumulable(p, x, form, x.size if whole else x.shape[axis])
        type, finite = widened(x.type), x.finite
    elif form in ("any", "all"):
        x, type = cast(x, "bool"), "bool"
    elif "arg" in form:
        x, type = one_zero(p, x), "i64"
    shape = x.shape[:axis] + (1,) * keepdims + x.shape[axis + 1 :]
    where = "" if whole else f", axis = {axis}" + ", keepdims = true" * keepdims
    text = f"{form}({x}{where}{mask(p, x.shape)})"
    text = f"floor({text} * 8)" if form == "mean" else text  # which makes the quotient exact
    return p.let(text, type, () if whole else shape, bound, finite)


def softmax(p, x, axis=None):
    """Its shape of work, rounded so that it compares exactly."""
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    x, along = small(x, 4096, False), f"axis = {axis}, keepdims = true"
    powers = f"exp({x} - max({x}, {along}))"
    if p.is_inexact:
        powers = p.let(powers, widened(x.type), x.shape)
    else:
        powers = p.let(f"round({powers} * 32)", widened(x.type), x.shape, 32)
    p.used.add(powers.text)
    return p.let(f"div_rn({powers}, sum({powers}, {along}))", widened(x.type), x.shape)


def scan(p, x, axis=None, reversible=True):
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    form = p.one_of("cumsum", "cumsum", "cumprod")
    x, bound = accumulable(p, x, form, x.shape[axis])
    reverse = p.one_of("", "", ", reverse = true") if reversible else ""
    text = f"{form}({x}, axis = {axis}{reverse})"
    return p.let(text, widened(x.type), x.shape, bound, x.finite)


def custom_combination(p, x):
    x = integer(x)
    x = cast(x, widened(x.type))
    axis = p.rng.randrange(len(x.shape))
    name = p.rng.choice(list(FUNCTIONS))
    p.functions[name] = FUNCTIONS[name]
    scans = name in ("last_set", "compose") or p.chance(0.3)
    shape = x.shape if scans else x.shape[:axis] + x.shape[axis + 1 :]
    form, rest = ("scan", p.one_of("", ", reverse = true")) if scans else ("reduce", "")
    if name not in ("compose", "extremes"):
        return p.let(f"{form}({x}, {name}, axis = {axis}{rest})", x.type, shape)
    y = spread(cast(partner(p, x.shape), x.type), x.shape)
    results = [Tile(p.name("v"), x.type, shape) for _ in range(2)]
    p.emit(f"let {results[0]}, {results[1]} = {form}([{x} | 1, {y}], {name}, axis = {axis}{rest});")
    p.scopes[-1] += results
    return results[1]


def order(p, x, axis=None):
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    if x.size > 8192:
        return best(p, x, axis)
    x, rest = one_zero(p, x), f"axis = {axis}{p.one_of('', ', descending = true')}"
    if p.chance(0.5):
        return p.let(f"argsort({x}, {rest})", "i64", x.shape)
    return moved(p, x, f"sort({x}, {rest}) as {x.type}", x.shape)


def best(p, x, axis=None):
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    extent, x = x.shape[axis], one_zero(p, x)
    k = min(extent, p.one_of(1, 2, 4, 8, 8, 50, p.rng.randint(1, 300)))
    shape, rest = with_extent(x.shape, axis, k), p.one_of("", "", ", largest = false")
    values, positions = p.name("v"), Tile(p.name("v"), "i64", shape)
    p.emit(f"let {values}, {positions} = topk({x}, {k}, axis = {axis}{rest});")
    p.scopes[-1].append(positions)
    return moved(p, x, values, shape)


def histogram(p, x, axis=None):
    axis = p.rng.randrange(len(x.shape)) if axis is None else axis
    x, bins = integer(x), p.one_of(1, 2, 7, 16, 32, 100, 256)
    text = p.one_of(f"{x}", f"{x} % {bins + 1}", f"{x} & 31") + f", {bins}{mask(p, x.shape)}"
    shape = with_extent(x.shape, axis, bins)
    if p.chance(0.5) or math.prod(shape) > 4096:
        return p.let(f"histogram({text})", "i32", (bins,))
    return p.let(f"histogram({text}, axis = {axis})", "i32", shape)


def formula(p, x):
    """Arithmetic on positions, whose ranges the compiler knows, near the limits of 32 bits."""
    y = Tile(p.one_of("block", number(p)), "i64")
    for _ in range(p.rng.randint(1, 6)):
        other = Tile(str(p.one_of(1, 3, 4, 16, 31, 33, 2**16, 2**27, 2**30, 2**31 - 1)), y.type)
        if x.shape and p.chance(0.5):
            other = cast(coordinate(x.shape, p.rng.randrange(len(x.shape))), y.type)
        a, b = (y, other) if p.chance(0.7) else (other, y)
        form = p.one_of(*"++---***&|^%", "//", "<<", ">>", "maximum", "minimum", "cdiv", "mulhi")
        y = Tile(
            f"{form}({a}, {b})" if form.isalpha() else f"({a} {form} {b})",
            y.type,
            joint_shape(a, b),
        )
        if p.chance(0.2):
            y = cast(y, p.rng.choice(INTEGERS))
            y = cast(y, p.one_of("i64", "u64", widened(y.type)))
    return keep(p, y)


def product(p, x):
    """`x` as either operand. products.py has the loops that are worth pipelining."""
    if len(x.shape) not in (2, 3) or max(x.shape) > 128 or x.size > 4096:
        return reshape(p, x)
    types, left = p.rng.choice(PAIRS), p.chance(0.6)
    free = p.one_of(1, 5, 8, 16, 32, 64)
    shape = (*x.shape[:-2], *((x.shape[-1], free) if left else (free, x.shape[-2])))
    if math.prod(x.shape[:-2]) * free * max(x.shape[-2:]) > 8192:
        return reshape(p, x)
    y = load(p, shape, types[left].replace("tf32", "f32"))
    p.used.add(y.text)
    a, b = (as_operand(tile, type) for tile, type in zip((x, y) if left else (y, x), types))
    p.loose_zeros = True
    shape = (*a.shape[:-1], b.shape[-1])
    return p.let(f"mma({a}, {b})", widened(a.type), shape, 128 * BOUND**2, True)


def fresh_load(p, x):
    return load(p, x.shape if p.chance(0.5) else None)


ELEMENTWISE = [
    *[arithmetic] * 6,
    unary,
    unary,
    compare,
    select,
    select,
    convert,
    convert,
    bitcast,
    list_loop,
    inline_ptx,
    formula,
]
FOR_SCALARS = [*ELEMENTWISE, broadcast, fresh_load]
MOVES = [reshape, reshape, permute, permute, broadcast, subscript, subscript, cat, take, repack]
COMBINATIONS = [*[reduction] * 6, scan, scan, custom_combination, softmax, order, product]
COMBINATIONS += [best, histogram]
