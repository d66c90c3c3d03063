"""Many spellings of positions and masks, most of them nearly a window or nearly a bound."""

import contextlib
from dataclasses import dataclass

FAR = {"i32": [2**31 - 1, 2**31 - 16, -(2**31), 8 - 2**31], "i64": [2**63 - 8, -(2**63), 2**32]}


@dataclass
class Axis:
    """A tile's axis, and the extent that arrays have along it."""

    size: int
    extent: int
    name: str
    start: str
    usual: bool  # it starts at its block, and wraps or clamps at its extent
    carried: str | None = None  # an index tile that a loop keeps equal to start + arange(size)


def parameter(p, multiple):
    """A scalar that the compiler knows little about, at times near the end of its type."""
    type = p.one_of("i32", "i32", "i64")
    value = p.rng.choice(FAR[type]) if p.chance(0.2) else p.rng.randint(-2, 5) * multiple
    name = p.scalar(type, value)
    if value % 8 == 0 and p.chance(0.5):
        p.clauses.append(f"require({name} % 8 == 0{f' and {name} >= 0' * (value >= 0)})")
    return name


def new_axis(p, size, tiles, usual):
    extent = tiles * size - p.one_of(0, 8, 16, p.rng.randrange(size), size // 4) % size
    name = p.array("", "i8", [extent]).extents[0]  # an array that only gives the extent a name
    starts = ["0", *[f"block * {size}"] * 3, f"(num_blocks(0) - 1 - bid(0)) * {size}"]
    if usual:
        return Axis(size, extent, name, f"block * {size}" if tiles > 1 else "0", usual=True)
    start = p.rng.choice(starts) if p.chance(0.6) else parameter(p, p.one_of(1, 8, 8))
    return Axis(size, extent, name, start, usual=False)


def array(p, kind, type, axes):
    """One that is written has a first axis, so that each block has its own part."""
    symbols, blocks = dict(p.symbols), [p.grid[0]] * bool(kind)
    made = p.array(kind, type, blocks + [axis.extent for axis in axes], bound=4)
    p.symbols, made.extents = symbols, [*map(str, blocks), *(axis.name for axis in axes)]
    return made.name + "[block]" * bool(kind)


def coordinates(p, size, type):
    forms = [f"arange({size}, {type})"] * 6 + [f"(arange({size + 3}, {type})[3:] - 3)"]
    forms += [f"({size - 1} - arange({size}, {type}))[::-1]", f"(arange({size}) as {type})"]
    if size % 4 == 0:
        halves = f"(arange({size // 4}, {type})[:, none] << 2) | arange(4, {type})"
        forms.append(f"reshape({halves}, [{size}])")
        forms.append(f"(reshape(arange({size * 4}, {type}), [{size}, 4]) // 4)[:, 3]")
    return p.rng.choice(forms)


def ramp(p, axis):
    """start + arange(size), in some type, so no position repeats."""
    if axis.carried and p.chance(0.6):
        return axis.carried
    type = p.one_of("i64", "i64", "i64", "i32", "i32", "u32")
    start, count = f"(({axis.start}) as {type})", coordinates(p, axis.size, type)
    return p.one_of(f"({start} + {count})", f"({count} + 8 + {start} - 8)", f"({count} - -{start})")


def limit(p, axis):
    if axis.usual or p.chance(0.5):
        return p.one_of(axis.name, axis.name, f"({axis.name} as i32)")
    return p.one_of(f"({axis.name} as i64 - 8)", f"({axis.name} + 1)", "16", "5", parameter(p, 8))


def twisted(p, axis):
    """An index that leaves the ramp somewhere."""
    i, n = ramp(p, axis), limit(p, axis)
    if p.chance(0.9 if axis.usual else 0.3):
        return p.one_of(f"({i} % {n})", f"minimum({i}, {n} - 1)", f"where({i} < {n}, {i}, 0)")
    return p.one_of(
        f"clamp({i}, 0, {n} - 1)",
        f"maximum({i}, {p.one_of(0, 3, 8)})",
        f"where({comparison(p, axis)}, {i}, {p.one_of(0, 0, 1, '(-1 as i32)', n)})",
        p.one_of(f"({i} - {i} // {n} * {n})", f"({i} * ({i} < {n}))", f"({i} // 8 * 8 + {i} % 8)"),
        f"where({i} >= {n}, {i} - {n}, {i})",
        f"({i} {p.one_of('& 7', '& 31', '& 24', '& 255', '% 16', '% 24')})",
        f"({i} {p.one_of('* 2', '// 8', '>> 3', '^ 8', '^ 1', '+ 1', '+ 8', '- 8')})",
        f"({i} as {p.one_of('i8', 'u8', 'i16')})",
    )


def comparison(p, axis):
    i, n, count = ramp(p, axis), limit(p, axis), coordinates(p, axis.size, p.one_of("i64", "i32"))
    if p.chance(0.1 if axis.usual else 0.4):
        left = p.one_of(i, i, f"2 * {i}", f"-3 * {count}", f"{i} % {n}", f"{count} + {n}")
        left = twisted(p, axis) if p.chance(0.3) else left
        right = p.one_of(n, "3", "8", parameter(p, 1))
        return f"({left} {p.one_of('<', '<=', '>', '>=', '==', '!=')} {right})"
    return p.one_of(
        f"({i} < {n})",
        f"({n} > {i})",
        f"({i} <= {n} - 1)",
        f"(not ({i} >= {n}))",
        f"({count} < {n} - ({axis.start}))",
        f"({i} >= 0 and {i} < {n})",
        f"({i} - {n} < 0)",
    )


def along(p, text, position, rank):
    if rank == 1:
        return text
    if position == 0:
        return p.one_of(f"{text}[:, none]", f"transpose({text}[none, :])")
    return p.one_of(f"{text}[none, :]", f"reshape({text}, [1, -1])")


def mask(p, axes):
    tests = [
        along(p, comparison(p, axis), i, len(axes)) for i, axis in enumerate(axes) if p.chance(0.7)
    ]
    tests += [p.one_of("(block < 1)", f"(block < {axes[0].name})")] * p.chance(0.1)
    if len(tests) < 2:
        return tests[0] if tests else along(p, comparison(p, axes[-1]), len(axes) - 1, len(axes))
    a, b = tests[0], " & ".join(tests[1:])
    forms = [f"({a} and {b})"] * 4 + [f"(not (not {a} or not ({b})))", f"where({a}, {b}, false)"]
    return p.one_of(*forms, f"({a} or {b})")


def window(p, axis):
    """Two subscripts, the second for the view that the first makes."""
    i, size = axis.start, axis.size
    return p.one_of(
        *[(":", f"{i} +: {size}")] * 3,
        (f"{i}:", f":{size}"),
        (f":{limit(p, axis)}", f"{i} +: {size}"),
        (f"{i}:min({i} + {p.one_of(size, size, size // 2)}, {limit(p, axis)})", f":{size}"),
        (f"{0 if axis.usual else p.one_of(0, 8)}:{axis.name}", f"{i} +: {size}"),
    )


def view(p, name, axes, twists):
    if p.chance(0.2):
        first, second = zip(*(window(p, axis) for axis in axes))
        return f"{name}[{', '.join(first)}][{', '.join(second)}]"
    indices = [twisted(p, axis) if p.chance(twists) else ramp(p, axis) for axis in axes]
    if len(axes) == 2 and p.chance(0.3):
        which = p.one_of(0, 1)
        indices[which] = f"{axes[which].start} +: {axes[which].size}"
    else:
        indices = [along(p, index, i, len(axes)) for i, index in enumerate(indices)]
    cut = f"[{p.one_of(':', '8:', ':' + limit(p, axes[0]))}]" * p.chance(0.1)
    return f"{name}{cut * (not axes[0].usual)}[{', '.join(indices)}]"


def flat_view(p, type, axes):
    """Rows that lie end to end in an array of rank 1."""
    rows, columns = axes
    pitch = -(-columns.extent // 8) * 8 if p.chance(0.8) else columns.extent
    name = p.array("", type, [rows.extent * pitch], bound=4).name
    stride = p.one_of(str(pitch), p.scalar("i32", pitch))
    if pitch % 8 == 0 and not stride.isdigit():
        p.clauses.append(f"require({stride} % 8 == 0)")
    row, column = (twisted(p, axis) if p.chance(0.3) else ramp(p, axis) for axis in axes)
    return f"{name}[{along(p, row, 0, 2)} * {stride} + {along(p, column, 1, 2)}]"


def loaded(p, type, axes):
    is_flat = len(axes) == 2 and p.chance(0.15)
    place = flat_view(p, type, axes) if is_flat else view(p, array(p, "", type, axes), axes, 0.6)
    options = p.one_of("", "", ", pad = 1") + f", mask = {mask(p, axes)}" * p.chance(0.3)
    text = f"load({place}{options})"
    if len(axes) == 2 and p.chance(0.1):
        text = f"transpose(load({view(p, array(p, '', type, axes[::-1]), axes[::-1], 0.2)}))"
    if p.chance(0.25):
        kept = f"in_bounds({place})" if p.chance(0.3) else mask(p, axes)
        kept = f"({kept} and {mask(p, axes)})" if p.chance(0.2) else kept
        wide, other = text + " as f32" * p.chance(0.3), p.one_of(0, 0, 1, -2)
        text = p.one_of(f"where({kept}, {wide}, {other})", f"where(not {kept}, {other}, {wide})")
    return f"({text} as {type})"


@contextlib.contextmanager
def stepping(p, axis):
    """A loop over the axis, during which its start is some spelling of the position."""
    size, end, type = axis.size, axis.name, p.one_of("i64", "i32")
    counter, index, start = p.name("p"), p.name("at"), p.name("c")
    p.emit(f"var {index}, {start} = arange({size}, {type}), 0 as {type};")
    head, position = p.one_of(
        (f"for {counter} in range(0, {end}, {size})", counter),
        (f"for {counter} in range(cdiv({end}, {size}))", f"{counter} * {size}"),
        (f"for {counter} in range({end}, 0, -{size})", f"({end} - {counter})"),
        (f"for {counter} in range(3, 3 * cdiv({end}, {size}) + 1, 3)", start),
        (f"while {start} < {end}", start),
        (f"while {end} >= {start}", start),
        (f"while {start} + 8 < {end}", start),
        ("while true", start),
    )
    with p.block(head):
        if head == "while true":
            p.emit(f"if {start} >= {end} {{ break; }}")
        yield Axis(size, axis.extent, end, p.one_of(position, position, start), axis.usual, index)
        p.emit(p.one_of(f"{index} += {size};", f"{index} = {size + 1} + {index} - 1;"))
        p.emit(f"{start} += {size};")
    if p.chance(0.2):
        last = p.array("out", "i64", [p.grid[0], size])
        p.emit(f"store({last.name}[block, :{size}], {index} + {start});")


def write(p, value, axes):
    options = f", mask = {mask(p, axes)}" * p.chance(0.35)
    if p.chance(0.15):
        place = view(p, array(p, "inout", "i32", axes), axes, 0.5)
        p.emit(f"atomic_add({place}, {value} as i32{options});")
    elif p.chance(0.1):  # positions may repeat, so all the values are one
        p.emit(f"store({view(p, array(p, 'out', 'bf16', axes), axes, 0.8)}, 7{options});")
    else:
        type = p.one_of("f32", "bf16")
        p.emit(f"store({view(p, array(p, 'out', type, axes), axes, 0)}, {value}{options});")


def rearranged(p, value, axes):
    """Work through which some of a tile's elements come to depend on others."""
    axis = p.rng.randrange(len(axes))
    return p.one_of(
        *[value] * 2,
        f"({value} + sum({value}, axis = {axis}, keepdims = true))",
        f"({value} - sum({value}, axis = {axis}, keepdims = true, mask = {mask(p, axes)}))",
        f"cumsum({value}, axis = {axis}, reverse = {p.one_of('true', 'false')})",
        f"where({mask(p, axes)}, {value} * 2, 3)",
        f"{value}[::-1]",
    )


def indices(p):
    p.tidy, p.loose_zeros = 0.85, True
    type = p.one_of("bf16", "bf16", "f32", "i8")
    is_product, usual = p.chance(0.25), p.chance(0.5)
    sizes = [(16,), (24,), (64,), (256,), (1, 32), (4, 16), (3, 24), (16, 16), (8, 64)]
    sizes = p.rng.choice([(16, 16), (64, 32), (64, 64), (24, 48)] if is_product else sizes)
    axes = [new_axis(p, size, min(p.one_of(1, p.grid[0], p.grid[0]), 2), usual) for size in sizes]
    total = p.name("w")
    p.emit(f"var {total} = zeros({list(sizes)});")
    if is_product:
        with stepping(p, new_axis(p, p.one_of(16, 32), p.one_of(1, 2, 3), usual)) as depth:
            a, b = loaded(p, "bf16", [axes[0], depth]), loaded(p, "bf16", [depth, axes[1]])
            p.emit(f"{total} = mma({a}, {b}, {total});")
    elif p.chance(0.4):
        which = p.rng.randrange(len(axes))
        with stepping(p, axes[which]) as moving:
            inner = [moving if i == which else axis for i, axis in enumerate(axes)]
            step = p.name("v")
            p.emit(f"let {step} = {loaded(p, type, inner)} + {total};")
            if p.chance(0.5):
                write(p, step, inner)
            p.emit(f"{total} = {p.one_of(step, step, step + '[::-1]')};")
    else:
        p.emit(f"{total} += {loaded(p, type, axes)};")
    for _ in range(p.one_of(1, 1, 1, 2)):
        write(p, rearranged(p, total, axes), axes)
