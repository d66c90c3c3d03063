"""A loop that several blocks share, with any statements before it and after it.

Every merge is exact, so the interpreter's one share must give the same bits.
"""

from .control import statements, store_unused
from .memory import load, ragged
from .operands import BOUND, any_shape, cast, number, widened
from .products import operand, perhaps_if, tiled, whole
from .program import Tile

# The types and initial values of some variables {0} and {1}, what a tile {x} makes of them, and
# what the later {2} and {3} do. The last two depend on the order of the shares.
FOLDS = [
    ("i32", ["0"], "{0} + {x}", "{0} + {2}"),
    ("i64", ["min_value(i64)"], "maximum({0}, {x})", "maximum({0}, {2})"),
    ("u8", ["0"], "({0} ^ {x}) as u8", "({0} ^ {2}) as u8"),
    ("bool", ["false"], "{0} != {x}", "{0} != {2}"),
    ("u32", ["0", "1"], "{0} * 3 + {x}, {1} * 3", "{0} * {3} + {2}, {1} * {3}"),
    ("i16", ["7"], "{x}", "{2}"),
]


def span(p, trips):
    count = p.one_of(
        trips, p.scalar("i32", trips), f"{trips} - block % 3", f"{number(p)} % {trips + 1}"
    )
    return p.one_of(*[f"{count}"] * 4, f"{count} - 1, -1, -1", f"1, {count}, 2")


def sum_products(p, trips):
    a, b = p.one_of(
        ("bf16", "bf16"), ("bf16", "bf16"), ("i8", "u8"), ("f32", "f32"), ("f64", "f64")
    )
    m, n, k = p.one_of(3, 16, 40, 64, 64, 128), p.one_of(1, 8, 24, 64, 64, 72), p.one_of(32, 64)
    shape, type = (m, n), widened(a)
    sums = [Tile(p.name("w"), type, shape) for _ in range(p.one_of(1, 1, 2))]
    for acc in sums:
        start = p.array("", type, shape, bound=BOUND).name
        p.emit(
            f"var {acc} = {p.one_of(f'load({start}[:{m}, :{n}])', f'zeros([{m}, {n}], {type})')};"
        )
    with p.block(f"for p in range({span(p, trips)})"):
        for acc in sums:
            depth = tiled(p, k, trips, f"p * {k}", True)
            left = operand(p, a, (), whole(p, m, True), depth)
            right = operand(p, b, (), depth, whole(p, n, True))
            with perhaps_if(p, 0.2, "p % 3 != 1"):
                p.emit(
                    p.one_of(
                        *[f"{acc} = mma({left}, {right}, {acc});"] * 3,
                        f"{acc} += mma({left}, {right}) * ((p % 3) as {type});",
                        f"{acc} -= mma({left}, {right});",
                    )
                )
    p.loose_zeros = True
    # Adding 0 makes every zero positive, whichever order its terms came in.
    return [(f"{acc} + 0", type, shape) for acc in sums]


def fold_and_merge(p, trips):
    groups, shape = [], any_shape(p)
    for type, starts, step, join in p.rng.sample(FOLDS, p.one_of(1, 1, 2, 3)):
        shape = p.one_of(shape, shape, shape, (*shape[:-1], 1), ())
        names = [p.name("w") for _ in starts]
        for name, start in zip(names, starts):
            p.emit(f"var {name} = full({list(shape)}, {start}, {type});")
        groups.append((type, shape, names, step, join))
    with p.block(f"for p in range({span(p, trips)})"):
        for type, shape, names, step, _ in groups:
            array = p.array("", type, [max(trips, 1), *(ragged(p, size) for size in shape)])
            view = f"{array.name}[{', '.join(['p', *(f':{size}' for size in shape)])}]"
            x = cast(Tile(f"load({view})", type, shape), type)
            p.emit(f"{', '.join(names)} = {step.format(*names, x=x)};")
    every = ", ".join(name for group in groups for name in group[2])
    joins = [
        join.format(names[0], names[-1], f"later_{names[0]}", f"later_{names[-1]}")
        for _, _, names, _, join in groups
    ]
    parameters = f"{every}, {every.replace('w', 'later_w')}"
    p.functions["join"] = f"fn join({parameters}) {{ return {', '.join(joins)}; }}"
    p.emit(f"{every} = merge([{every}], join);")
    return [(name, type, shape) for type, shape, names, _, _ in groups for name in names]


def splits(p):
    p.max_size, p.tidy = p.one_of(64, 512, 2048, 8192), p.one_of(1, 1, 0.6)
    if p.chance(0.4):
        load(p)
        statements(p, p.rng.randint(0, 2))
    loop = p.one_of(sum_products, fold_and_merge)
    for result in loop(p, p.one_of(0, 1, 3, 8, 13, 21)):
        p.let(*result)
    statements(p, p.one_of(0, 1, 1, 2, 4))
    store_unused(p)
