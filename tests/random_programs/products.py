"""Matrix products: alone, in a loop along the depth, and chained as in attention."""

import contextlib
import math
from dataclasses import dataclass, replace

from .control import statements, store_unused
from .memory import ragged, store
from .operands import BOUND, PAIRS, as_operand, cast, coordinate, small, widened
from .operations import ELEMENTWISE, reduction
from .program import INTEGERS, Tile


@dataclass
class Side:
    """One axis of an operand."""

    size: int
    extent: int
    start: str

    def window(self):
        return f"{self.start} +: {self.size}"


def whole(p, size, regular):
    return Side(size, size if regular and p.chance(0.8) else ragged(p, size), "0")


def tiled(p, size, count, start, regular):
    last = p.one_of(size, size, size // 32 * 16 or size) if regular else ragged(p, size)
    return Side(size, max(count - 1, 0) * size + last * (count > 0), start)


def through_window(p, sides, subscripts, extents):
    """Has more loaded, or the rows in pages. Returns what makes the operand of that."""
    rows, columns = sides
    if len(extents) == 2 and rows.size % 4 == 0 and p.chance(0.3):
        pages = p.one_of(2, 4)
        extents[:1] = [rows.extent // rows.size * pages + 1, rows.size // pages]
        subscripts[:1] = [f"({rows.start}) // {rows.size} * {pages} +: {pages}", f":{extents[1]}"]
        return f"reshape({{}}, [{rows.size}, {columns.size}])"
    parts = [":"] * (len(extents) - 2)
    for axis, side in zip((-2, -1), sides):
        before, after = p.one_of(0, 0, 0, 4, 8, 16, 32, 64), p.one_of(0, 0, 8, 32, 64)
        before, after = (before, after) if side.size <= 128 else (0, 0)
        subscripts[axis] = f"{side.start} - {before} +: {before + side.size + after}"
        parts.append(f"{before}:{before + side.size}")
    return f"({{}})[{', '.join(parts)}]"


def dequantized(p, type, rows, columns):
    """Small codes, with an offset and a scale for each line or for each group along it."""
    transposed = p.chance(0.5)
    lines, along = (columns, rows) if transposed else (rows, columns)
    groups = p.one_of(1, *(n for n in (1, 2, 4) if along.size % n == 0))
    codes = p.array("", p.one_of("i4", "i4", "i8", "e2m1"), [lines.extent, along.extent], bound=1)
    q = f"load({codes.name}[{lines.window()}, {along.window()}])"
    if along.size % 32 == 0 and p.chance(0.3):
        pieces = f"transpose(reshape({q}, [{lines.size}, {along.size // 32}, 8, 4]))"
        q = f"reshape({pieces}, [{lines.size}, {along.size}])"

    def shared(stored):
        array = p.array("", stored, [8, lines.extent], bound=1).name
        first = f"({along.start}) // {along.size} % 4"
        return f"transpose(load({array}[{first} +: {groups}, {lines.window()}]))[:, :, none]"

    q = f"reshape({q}, [{lines.size}, {groups}, {along.size // groups}])"
    offset, factor = shared(p.one_of("i4", "i8", type)), shared(p.one_of(type, type, "f32"))
    text = p.one_of(f"({q} - {offset}) * {factor}", f"{q} * {factor} + {offset}", f"{q} + {offset}")
    text = f"(reshape({text}, [{lines.size}, {along.size}]) as {type})"
    text = f"transpose({text})" if transposed else text
    return Tile(text, type, (rows.size, columns.size), BOUND, True)


def operand(p, type, batch, rows, columns):
    """Loaded as it is, or transposed, gathered, masked or computed."""
    if type in ("bf16", "f16") and not batch and p.chance(0.12):
        return dequantized(p, type, rows, columns)
    transposed, computed = p.chance(0.4), p.chance(0.15)
    stored = p.one_of("f32", "bf16", "i8") if computed else type.replace("tf32", "f32")
    stored = p.one_of(*p.favourites) if p.favourites and p.chance(0.6) else stored
    sides = [columns, rows] if transposed else [rows, columns]
    extents = [*batch, *(side.extent for side in sides)]
    subscripts = [*(f":{size}" for size in batch), *(side.window() for side in sides)]
    shape = (*batch, *(side.size for side in sides))
    shared = batch and p.chance(0.3)  # one matrix for the whole batch
    if shared:
        extents, subscripts = extents[len(batch) :], subscripts[len(batch) :]
    cut = "{}"
    if p.chance(0.2):
        cut = through_window(p, sides, subscripts, extents)
    elif p.chance(0.1):
        subscripts[-2] = f"(arange({sides[0].size}) * 3 + {sides[0].start}) % {extents[-2] + 1}"
    elif p.chance(0.05):
        subscripts[-1] = f"{p.one_of(1, -8, 8)} + {subscripts[-1]}"
    if p.chance(0.2):
        extents, subscripts = [2, *extents], ["block % 2", *subscripts]
    bound = math.inf if stored in INTEGERS else BOUND
    array = p.array("", stored, extents, bound=bound)
    options = p.one_of(*[""] * 18, ", pad = 1", f", mask = {coordinate(shape[-2:], 0)} % 5 > 0")
    options *= cut == "{}" or "mask" not in options
    text = cut.format(f"load({array.name}[{', '.join(subscripts)}]{options})")
    text = f"transpose({text})" if transposed else text
    text = f"broadcast({text}, {[*batch, rows.size, columns.size]})" if shared else text
    return as_operand(Tile(text, stored, (*batch, rows.size, columns.size), bound, True), type)


def scale(p, type, which, operand, groups):
    """Of -1, 0 or 1, or in e8m0 of 1 or 2."""
    length = operand.shape[which - 2]
    lines = p.one_of(length, length, *(n for n in (1, 2, 3, 4) if length % n == 0))
    shape = [*operand.shape[:-2] * p.chance(0.5), *((groups, lines) if which else (lines, groups))]
    stored = type.replace("e8m0", "u8")
    array = p.array("", stored, [2, *shape], bound=1)
    text = f"load({array.name}[block % 2, {', '.join(f':{n}' for n in shape)}])"
    return f"bitcast(({text} % 2 + 127) as u8, e8m0)" if type == "e8m0" else text


def scales(p, a, b):
    depth = a.shape[-1]
    groups = p.one_of(1, *(depth // size for size in (16, 32, 32, 64, 128) if depth % size == 0))
    type = p.one_of("f32", "f32", "bf16", "e4m3", "e8m0", "e8m0")
    sides = p.one_of([0], [1], *[[0, 1]] * 4)
    return "".join(
        f", {'ab'[i]}_scale = {scale(p, type, i, (a, b)[i], p.one_of(1, *[groups] * 5))}"
        for i in sides
    )


def add_product(p, acc, a, b):
    fast = ", fast = true" if a.type.startswith("e") and p.chance(0.3) else ""
    if acc.type == "f32" and p.chance(0.2):
        fast += scales(p, a, b)
        a, b = (cast(x, "e2m1") if p.chance(0.4) else x for x in (a, b))
    forms = [f"{acc} = mma({a}, {b}, {acc}{fast});"] * 5 + [f"{acc} += mma({a}, {b}{fast});"]
    p.emit(p.one_of(*forms, f"{acc} = mma({a}, {b}, -{acc});", f"{acc} -= 2 * mma({a}, {b});"))


def accumulator(p, types, shape):
    type = widened(types[0])
    acc = Tile(p.name("w"), type, shape, 2**14, True)
    start = p.one_of(*[f"zeros({list(shape)}, {type})"] * 4, f"full({list(shape)}, 3, {type})")
    p.emit(f"var {acc} = {start};")
    return acc


@contextlib.contextmanager
def sweep(p, size, regular):
    """Gives the side that a loop of 0 or more trips walks along; sometimes there is no loop."""
    if p.chance(0.2):
        yield whole(p, size, regular)
        return
    index = p.name("k")
    side = tiled(p, size, p.one_of(0, 1, 1, 2, 3, 3, 5, 11), index, regular)
    stop = (
        p.scalar("i32", side.extent)
        if p.chance(0.2)
        else p.array("", "u8", [side.extent]).extents[0]
    )
    head, first_line = f"for {index} in range(0, {stop}, {size})", ""
    if p.chance(0.15):
        p.emit(f"var {index} = {-size};")
        head, first_line = f"while {index} + {size} < {stop}", f" {index} += {size};"
    elif p.chance(0.1):
        head = f"for {index} in range({stop} - {size}, {-size}, {-size})"
    with p.block(head):
        p.lines[-1] += first_line  # there, shrinking cannot take it away
        if p.chance(0.15):
            side.start = looked_up(p, index, size)
        if p.chance(0.08):
            p.emit(f"if {index} // {size} == block + 1 {{ {p.one_of('break', 'continue')}; }}")
        yield side


def looked_up(p, index, size):
    """A start that comes from memory, as from a table of pages; or from a reduction of it."""
    table, name = p.array("", "i32", [8], bound=3), p.name("v")
    entry = p.one_of(f"load({table.name}[{index} // {size}])", f"max(load({table.name}[:2]))")
    p.emit(f"let {name} = {entry} as i64 * {size};")
    return name


def perhaps_if(p, probability, condition):
    return p.block(f"if {condition}") if p.chance(probability) else contextlib.nullcontext()


def single(p, types, batch, rows, columns, depth, regular):
    acc = accumulator(p, types, (*batch, rows.size, columns.size))
    with sweep(p, depth, regular) as along:
        a, b = operand(p, types[0], batch, rows, along), operand(p, types[1], batch, along, columns)
        with perhaps_if(p, 0.1, f"({along.start} + block) % 3 != 1"):
            add_product(p, acc, a, b)
        if p.chance(0.08):
            store(p, acc)
    return acc


def chained(p, types, batch, rows, columns, depth, regular):
    """(Q K) V, with a running maximum and a mask between the two products."""
    head = whole(p, depth, regular)
    queries = operand(p, types[0], batch, rows, head)
    queries = p.let(queries.text, queries.type, queries.shape, BOUND, True)
    p.scopes[-1].pop()
    acc = accumulator(p, types, (*batch, rows.size, columns.size))
    peak = Tile(p.name("w"), acc.type, (*batch, rows.size, 1))
    p.emit(f"var {peak} = zeros({list(peak.shape)}, {acc.type});")
    with sweep(p, p.one_of(32, 64, 128) if regular else p.rng.randint(1, 40), regular) as keys:
        scores = Tile(p.name("w"), acc.type, (*batch, rows.size, keys.size))
        p.emit(f"var {scores} = mma({queries}, {operand(p, types[1], batch, head, keys)});")
        if p.chance(0.5):
            row, key = (coordinate(scores.shape, len(batch) + axis) for axis in (0, 1))
            with perhaps_if(p, 0.5, f"{keys.start} >= block"):
                p.emit(f"{scores} = where({key} + {keys.start} <= {row} * 2, {scores}, -3);")
        p.emit(
            f"{peak} = maximum({peak}, max({scores}, axis = {len(batch) + 1}, keepdims = true));"
        )
        weights = Tile(f"clamp({scores} * 4 - {peak}, -2, 2)", acc.type, scores.shape, BOUND, True)
        if p.chance(0.5):
            p.emit(f"{acc} *= (where({peak} > 8, -1, 1) as {acc.type});")
        add_product(
            p, acc, as_operand(weights, types[0]), operand(p, types[1], batch, keys, columns)
        )
    p.scopes[-1].append(peak)
    return acc


def recurrent(p, types, batch, rows, columns, depth, regular):
    """A state is one product's operand and the next one's accumulator, as in linear attention."""
    state = accumulator(p, types, (*batch, rows.size, columns.size))
    with sweep(p, depth, regular) as along:
        queries = operand(p, types[0], batch, along, rows)
        fresh = Tile(p.name("v"), state.type, (*batch, along.size, columns.size))
        p.emit(f"let {fresh} = mma({queries}, {as_operand(state, types[1])});")
        if p.chance(0.5):
            other = operand(p, types[1], batch, along, columns)
            fresh = Tile(f"({fresh} - {cast(other, state.type)})", state.type, fresh.shape)
        if p.chance(0.5):
            store(p, fresh)
        add_product(p, state, operand(p, types[0], batch, rows, along), as_operand(fresh, types[1]))
    return state


def settled(p, x):
    """Sums or scans along either axis of a product, again and again."""
    y, index = Tile(p.name("w"), x.type, x.shape, x.bound, True), p.name("k")
    axis, is_unrolled = len(x.shape) - p.one_of(1, 2, 2, 2), p.chance(0.2)
    p.emit(f"var {y} = {x};")
    trips = "static_range(4)" if is_unrolled else f"range({p.one_of(5, p.scalar('i32', 3))})"
    with p.block(f"for {index} in {trips}"):
        step = cast(small(y), y.type)
        total = p.one_of(
            *[f"sum({step}, axis = {axis}, keepdims = true)"] * 4, f"cumsum({step}, axis = {axis})"
        )
        other = p.one_of(y, y, x)
        p.emit(f"{y} = where({coordinate(y.shape, axis)} == {index}, {total}, {other} - {total});")
    p.used.add(x.text)
    p.scopes[-1].append(y)
    return replace(y, bound=2**15)


def products(p):
    """`regular` programs have the sizes and strides that the fastest paths want."""
    regular, types = p.chance(0.6), p.rng.choice(PAIRS)
    if regular:
        sizes = [
            p.one_of(8, 16, 48, 64, 64, 80, 128, 128, 192),
            p.one_of(8, 32, 64, 96, 128, 128, 256),
        ]
        sizes = [min(sizes[0], 128 * 256 // sizes[1]), sizes[1], p.one_of(16, 32, 64, 64, 128)]
        if p.chance(0.12):
            sizes = [
                *p.one_of((256, 128), (64, 512), (64, 384), (512, 64), (256, 192), (320, 40)),
                32,
            ]
    else:
        sizes = [p.one_of(1, 8, 16, 24, 48, 64, *p.rng.sample(range(1, 80), 5)) for _ in range(3)]
    if "32" in types[0]:
        sizes = [min(size, 64) for size in sizes]
    batch = p.one_of(*[()] * 8, (1,), (2,), (3,), (2, 2)) if math.prod(sizes) <= 2**16 else ()
    p.tidy, p.loose_zeros = 0.9 if regular else 0.4, True
    p.max_size = max(1024, math.prod(batch) * sizes[0] * sizes[1])
    rows = tiled(p, sizes[0], p.grid[0], f"bid(0) * {sizes[0]}", regular)
    columns = tiled(p, sizes[1], p.grid[1], f"bid(1) * {sizes[1]}", regular)
    form = p.one_of(*[single] * 5, chained, chained, recurrent)
    form = form if sizes[1] <= 128 or (sizes[0] <= 64 and form == chained) else single
    x = form(p, types, batch, rows, columns, sizes[2], regular)
    p.scopes[-1].append(x)
    epilogue(p, settled(p, x) if p.chance(0.15) else x, rows, columns)


def epilogue(p, x, rows, columns):
    shape = x.shape
    for _ in range(p.one_of(0, 0, 1, 2, 3)):
        p.used.add(x.text)
        x = p.rng.choice(ELEMENTWISE)(p, x)
    if x.shape and p.chance(0.2):
        reduction(p, x)
    if x.size <= 2048 and p.chance(0.3):
        statements(p, 2)
    if x.shape == shape and p.chance(0.7):
        p.used.add(x.text)
        type = p.one_of("f32", "bf16", "bf16", "f16", "e4m3") if x.is_float else x.type
        array = p.array("out", type, [*shape[:-2], rows.extent, columns.extent])
        subscripts = [*(f":{size}" for size in shape[:-2]), rows.window(), columns.window()]
        p.emit(f"store({array.name}[{', '.join(subscripts)}], {x});")
    store_unused(p)
