"""Several products in nested loops and branches, sharing their tiles with each other and with
elementwise work.

The grid's last axis only makes copies: each plane of blocks does the same work, and writes it to
its own part of the outputs. So a GPU can be crowded while the interpreter runs one plane.
"""

import contextlib
from functools import partial

from .operands import BOUND, PAIRS, as_operand, cast, small, widened
from .products import perhaps_if
from .program import Tile

MAX_DEPTH = 3
TILES_ACROSS = 3  # of an array that is loaded from


class Pipelines:
    """In scope, loaded tiles are named v, accumulators w and loops' indices k."""

    def __init__(self, p, is_plain):
        """A plain program suits wgmma, and mostly leaves its accumulators alone."""
        self.p, self.is_plain = p, is_plain
        self.types = ("bf16", "bf16") if is_plain else p.rng.choice(PAIRS)
        self.sum_type = widened(self.types[0])
        sizes = [16, 32, 32, 64, 64, 64, *[128] * ("32" not in self.types[0])]
        self.sizes = p.one_of(
            [64], [64], [32], *(p.rng.sample(sizes, 2) for _ in range(3)), [64, 128]
        )
        self.sizes = [64] if is_plain else self.sizes
        self.is_even = p.chance(0.5)  # all blocks make the same trips, and so may be persistent
        self.products_left = p.rng.randint(2, 5)
        self.arrays = []

    def size(self):
        return self.p.rng.choice(self.sizes)

    def in_scope(self, prefix):
        return [tile for scope in self.p.scopes for tile in scope if tile.text.startswith(prefix)]

    def number(self):
        """Most often the innermost loop's index."""
        indices = [index.text for index in self.in_scope("k")]
        return self.p.one_of(*indices, *indices[-1:] * 3, "bid(0)", "bid(1)")

    def condition(self):
        test = self.p.one_of("% 2 == 0", "% 3 != 1", "> 0", "< 2")
        return f"({self.number()} + {self.p.one_of(0, 1, 'block')}) {test}"

    def window(self, size):
        p, position = self.p, self.number()
        if p.chance(0.08):
            position = f"(load({p.array('', 'u8', [12]).name}[{position}]) as i64)"
        return f"({position} + {p.rng.randrange(TILES_ACROSS)}) % {TILES_ACROSS} * {size} +: {size}"

    def load(self, type, shape):
        p, stored = self.p, type.replace("tf32", "f32")
        alike = [array for array in self.arrays if array.type == stored]
        if alike and p.chance(0.4):
            array = p.rng.choice(alike)
        else:
            extents = [
                TILES_ACROSS * size - p.one_of(*[0] * (4 + 8 * self.is_plain), 16, 4)
                for size in shape
            ]
            array = p.array("", stored, extents, bound=BOUND)
            self.arrays.append(array)
        view = array.name
        if p.chance(0.15):
            rows = f"{p.one_of(0, 3, -7)} * block:{p.one_of(1, 2) * shape[0]} + 5 * block"
            view += f"[{rows}, {p.one_of(':', ':', f'16:{2 * shape[1] + 32}')}]"
        text = f"load({view}[{', '.join(map(self.window, shape))}])"
        return p.let(text if stored == type else f"{text} as {type}", type, shape, BOUND, True)

    def operand(self, type, shape):
        """A tile that is there already, an accumulator, or a new load."""
        p = self.p
        tiles = [tile for tile in self.in_scope("v") if tile.type == type]
        if p.chance(0.15):
            tiles = self.in_scope("w")
        fitting = [tile for tile in tiles if shape in (tile.shape, tile.shape[::-1])]
        if fitting and p.chance(0.5):
            tile = as_operand(p.rng.choice(fitting), type)
        else:
            tile = self.load(type, p.one_of(shape, shape[::-1]))
        turns = tile.shape != shape or (shape == shape[::-1] and p.chance(0.4))
        return f"transpose({tile})" if turns else tile.text

    def factors(self, acc):
        self.products_left -= 1
        (rows, columns), depth = acc.shape, self.size()
        left = self.operand(self.types[0], (rows, depth))
        right = self.operand(self.types[1], (depth, columns))
        if self.in_scope("v") and self.p.chance(0.2):
            self.use_tile()
        return f"{left}, {right}"

    def accumulator(self, shape):
        acc = Tile(self.p.name("w"), self.sum_type, shape, 2**24, True)
        self.p.emit(f"var {acc} = zeros({list(shape)}, {acc.type});")
        self.p.scopes[-1].append(acc)
        return acc

    def partner(self, acc):
        return self.p.rng.choice(
            [other for other in self.in_scope("w") if other.shape == acc.shape]
        )

    def product(self, acc):
        factors = self.factors(acc)
        start = self.p.one_of(*[acc] * (6 + 12 * self.is_plain), f"-{acc}", self.partner(acc))
        with perhaps_if(self.p, 0.15, self.condition()):
            self.p.emit(f"{acc} = mma({factors}, {start});")

    def scaled_product(self, acc):
        """The scales come from memory, before the product or after it."""
        p, (rows, columns) = self.p, acc.shape
        scales = p.array("", acc.type, [TILES_ACROSS * max(acc.shape), 12], bound=BOUND).name
        shared = f"({self.number()} * {columns} + arange({columns})) // {p.one_of(8, 24, 32, 128)}"
        choices = [
            f"load({scales}[0, {self.number()}])",
            f"load({scales}[{self.window(rows)}, {self.number()}])[:, none]",
            f"load({scales}[{self.window(columns)}, {self.number()}])",
            f"load({scales}[{shared}, {self.number()}])",
        ]
        scale = " * ".join(p.rng.sample(choices, p.one_of(1, 1, 2)))
        if p.chance(0.5):
            p.emit(f"let {(early := p.name('t'))} = {scale};")
            scale = early
        part = p.name("t")
        if p.chance(0.2):
            turned = Tile(part, acc.type, acc.shape[::-1])
            p.emit(f"let {part} = transpose(mma({self.factors(turned)}));")
        else:
            p.emit(f"let {part} = mma({self.factors(acc)});")
        with perhaps_if(p, 0.25, self.condition()):
            p.emit(f"{acc} += {part} * {scale};")

    def chain(self, acc):
        """One product's result is the next one's left operand, as in attention."""
        p, rows, depth = self.p, acc.shape[0], self.size()
        scores = Tile(p.name("t"), acc.type, (rows, depth))
        p.emit(f"var {scores} = mma({self.factors(scores)});")
        if p.chance(0.25):
            p.emit(f"{scores} = mma({self.factors(scores)}, {scores});")
        if p.chance(0.3):
            with p.block(f"if {self.condition()}"):
                p.emit(f"{scores} = where(arange({depth}) < {self.number()} * 8, {scores}, 1);")
        if p.chance(0.4):
            peak = f"max({scores}, axis = 1, keepdims = true)"
            p.emit(f"{acc} *= (where({peak} > 24, -1, 1) as {acc.type});")
        self.products_left -= 1
        if p.chance(0.25):
            with p.block(f"if {self.condition()}"):
                self.finish_chain(acc, scores)
            p.lines.pop()
            with p.block("} else"):
                self.finish_chain(acc, scores)
        else:
            self.finish_chain(acc, scores)

    def finish_chain(self, acc, scores):
        shape = (scores.shape[1], acc.shape[1])
        right = (self.load if self.is_plain else self.operand)(self.types[1], shape)
        with perhaps_if(self.p, 0.15, self.condition()):
            self.p.emit(f"{acc} = mma({as_operand(scores, self.types[0])}, {right}, {acc});")

    def crossed_chain(self, acc):
        """One result goes to several products, on either side and either way round, and some of
        theirs are added to memory, as in attention's gradient."""
        p, (rows, columns), depth = self.p, acc.shape, self.size()
        first = Tile(p.name("t"), acc.type, (depth, rows))
        p.emit(f"var {first} = mma({self.factors(first)});")
        steps = [
            lambda: p.emit(f"{first} -= mma({self.factors(first)});"),
            lambda: p.emit(f"{acc} = mma(transpose({left}), {other((depth, columns))}, {acc});"),
            lambda: self.add(f"mma({left}, {other((rows, columns))})", (depth, columns)),
            lambda: self.add(f"mma({other((columns, depth))}, {left})", (columns, rows)),
        ]
        left, other = as_operand(first, self.types[0]), partial(self.operand, self.types[0])
        for step in p.rng.sample(steps, p.rng.randint(2, 3)):
            step()

    def add(self, product, shape):
        """All the blocks of a plane add to one array, some of them over its edges."""
        p, turns = self.p, self.p.chance(0.2)
        product, shape = (f"transpose({product})", shape[::-1]) if turns else (product, shape)
        extents = [TILES_ACROSS * size - p.one_of(0, 0, 0, 4, 20) for size in shape]
        array = p.array("inout", self.sum_type, extents, bound=BOUND, is_copied=True)
        view = f"{array.name}[bid(2), {f'5:{2 * shape[0] - 3}' if p.chance(0.25) else ':'}]"
        p.emit(f"atomic_add({view}[{', '.join(map(self.window, shape))}], {product});")

    def use_tile(self):
        """Threads read a loaded tile themselves, whole or to reduce it."""
        tile = cast(self.p.rng.choice(self.in_scope("v")[-2:]), self.sum_type)
        target = self.p.rng.choice(self.in_scope("w"))
        if tile.shape == target.shape:
            self.p.emit(f"{target} += {tile};")
        elif tile.shape[0] == target.shape[0]:
            self.p.emit(f"{target} += sum({tile}, axis = 1, keepdims = true);")
        else:
            self.p.emit(f"{target} += max({tile});")

    def fold(self, acc, other):
        """Only a remainder is added, so that sums stay exact however often this runs."""
        self.p.emit(f"{acc} += {other} % 5;" if acc.type == "i32" else f"{acc} += {small(other)};")

    def disturb(self, acc):
        """Anything else that reads or writes an accumulator between its products."""
        p, other = self.p, self.partner(acc)
        with perhaps_if(p, 0.4, self.condition()):
            kind = p.one_of("negate", "fold", "swap", "store", "restart")
            if kind == "fold":
                self.fold(acc, other)
            elif kind == "swap" and other != acc:
                p.emit(f"{acc}, {other} = {other}, {acc};")
            elif kind in ("store", "restart"):
                self.store(acc)
            else:
                p.emit(f"{acc} = -{acc};")
            if kind == "restart":
                p.emit(f"{acc} = zeros({list(acc.shape)}, {acc.type});")

    def store(self, acc):
        p = self.p
        type = p.one_of("f32", "f32", "bf16") if acc.is_float else acc.type
        array = p.array("out", type, [p.grid[0] * p.grid[1], *acc.shape], is_copied=True)
        p.emit(f"store({array.name}[bid(2), block, :{acc.shape[0]}, :{acc.shape[1]}], {acc});")

    @contextlib.contextmanager
    def trips(self):
        p, index = self.p, Tile(self.p.name("k"), "i64")
        most = p.one_of(0, 1, 2, 3, 3) if p.loops else p.one_of(0, 1, 3, 4, 5, 6, 10)
        count = p.scalar("i32", most) if p.chance(0.8) else most
        if not self.is_even and p.chance(0.5):
            count = f"{count} - {p.one_of('bid(0)', 'bid(1)', self.number())} % 3"
        head = p.one_of(*[f"range({count})"] * 5, f"range({count} - 1, -1, -1)", None)
        if not head:
            p.emit(f"var {index} = -1;")
        p.loops += 1
        with p.block(f"for {index} in {head}" if head else f"while {index} + 1 < {count}"):
            if not head:
                p.lines[-1] += f" {index} += 1;"  # there, shrinking cannot take it away
            p.scopes[-1].append(index)
            yield
        p.loops -= 1

    def loop(self, acc):
        p = self.p
        if p.chance(0.2):
            self.load(self.types[0], (acc.shape[0], self.size()))  # for every trip to use
        inner = self.accumulator(acc.shape) if p.loops and p.chance(0.4) else acc
        with self.trips():
            self.work(inner, p.one_of(1, 1, 2, 3))
        if inner != acc:
            self.fold(acc, inner)

    def branch(self, acc):
        with self.p.block(f"if {self.condition()}"):
            self.work(acc, 1)
        if self.p.chance(0.5):
            self.p.lines.pop()
            with self.p.block("} else"):
                self.work(acc, 1)

    def work(self, acc, steps):
        """The first step has a product, if any is left to place."""
        p = self.p
        for step in range(steps):
            options = [self.disturb] * (2 if step and not self.is_plain else 0)
            if self.products_left > 0:
                options += [*[self.product] * 5, *[self.scaled_product] * 2]
                options += [self.chain] * (7 if self.is_plain else 2)
                options += [self.crossed_chain] * (4 if self.is_plain else 1)
            if self.products_left > 0 and len(p.scopes) <= MAX_DEPTH:
                options += [self.loop, self.loop, self.branch]
            if options or not self.is_plain:
                p.rng.choice(options or [self.disturb])(acc)
            if p.loops and p.chance(0.05):
                p.emit(f"if {self.condition()} {{ {p.one_of('break', 'continue')}; }}")
            acc = p.rng.choice(self.in_scope("w"))


def pipelines(p):
    p.tidy, p.loose_zeros = p.one_of(1, 1, 0.7), True
    p.is_crowded = p.chance(0.85)
    program = Pipelines(p, p.chance(0.5))
    shape = (program.size(), program.size())
    accumulators = [program.accumulator(shape)]
    if p.chance(0.6):
        accumulators.append(program.accumulator(p.one_of(shape, (shape[0], min(program.sizes)))))
    program.loop(accumulators[0])
    while program.products_left > 0:
        p.one_of(*[program.loop] * 4, program.branch, program.product)(p.rng.choice(accumulators))
    for acc in accumulators:
        program.store(acc)
