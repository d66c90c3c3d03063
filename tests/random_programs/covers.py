"""Accesses that are almost aligned vectors: shifted, stepped, cut short, or placed at run time."""

from harness import DTYPES

from .memory import padding, storable


class Rows:
    """Arrays whose rows are about one tile long. Each block has `height` rows of them."""

    def __init__(self, p, height, size):
        self.p, self.height, self.size = p, height, size
        self.length = p.one_of(size, 2 * size, size + 16, size - 16, size + p.rng.randint(-20, 20))
        self.length = max(self.length, 3)
        self.layout = p.one_of("dense", "dense", "dense", "pitched", "offset", None)
        self.origin = p.one_of("0", "0", "16 * block", self.number(-9, 20), self.number(0, 3, 16))

    def array(self, kind, type, length):
        p = self.p
        rows = p.grid[0] * self.height - p.chance(0.2) * (self.height > 1)
        array = p.array(kind, type, [rows, length], bound=4, finite=True)
        if self.layout and p.chance(0.9):
            array.layout, array.seed = self.layout, array.seed // 9 * 9  # misaligned alike
        return array.name

    def number(self, least, most, multiple=1):
        """One that the compiler does not know, or whose divisibility alone it does."""
        p = self.p
        value = p.rng.randint(least, most) * multiple
        if p.chance(0.03):
            return p.scalar("i64", p.one_of(2**63 - 3, 2 - 2**63, 2**32 + 1, 2**31 - 2, -(2**31)))
        if p.chance(0.5):
            return p.scalar(p.one_of("i32", "i64"), value)
        table = p.array("", "i32", [p.grid[0]], bound=4).name
        return f"(load({table}[block]) * {multiple} + {value})"

    def rows(self, shift=0):
        return f"block * {self.height} + {shift} +: {self.height}"

    def clipped(self, name):
        p = self.p
        low = p.one_of("", "", "", "3", self.number(-2, 12)) if p.chance(0.3) else ""
        high = self.number(self.length // 2, self.length + 2) if p.chance(0.3) else ""
        return f"{name}[:, {low}:{high}]" if low or high else name

    def columns(self, start, step):
        p, size = self.p, self.size
        if step == 1 and p.chance(0.6):
            return f"{start} +: {size}"
        if p.chance(0.3):
            return f"{start} +: {size} : {step}"
        type = p.one_of("i64", "i64", "i32")
        start, count = f"(({start}) as {type})", f"arange({size}, {type})"
        return p.one_of(f"{start} + {step} * {count}", f"{count} * {step} - 1 + {start} + 1")

    def mask(self):
        p, size = self.p, self.size
        if p.chance(0.8):
            return ""
        rows = f"(arange({self.height}) + block)[:, none] % 3 > 0"
        columns = (f"arange({size}) % 5 > 0", f"arange({size}) // 16 % 2 == 0")
        return f", mask = {p.one_of(rows, *columns)}"


def taps(p, rows, type):
    """The sum of a few loads of one array, each a little to the side of the last."""
    step = p.one_of(1, 1, 1, 1, 2, 2, 3, 4, -1, -2)
    name = rows.clipped(rows.array("", type, rows.length * abs(step)))
    first = p.one_of(0, 0, -1, -3, 5, 8) + (rows.size * -step - 1 if step < 0 else 0)
    origin = rows.origin if p.chance(0.8) else rows.number(-9, 9)
    pad = p.one_of("", ", pad = 1") if type != "bool" else ""
    loads = []
    for tap in range(p.one_of(1, 1, 2, 3, 4)):
        columns = rows.columns(f"{origin} + {first + tap}", step)
        view = f"{name}[{rows.rows(p.one_of(0, 0, 0, 1, -1))}, {columns}]"
        loads.append(f"(load({view}{pad}{rows.mask()}) as f32) * {tap + 1}")
    return " + ".join(loads)


def flat_taps(p, rows, type):
    """The same where rows lie end to end, a scalar apart."""
    pitch = p.one_of(rows.length, -(-rows.length // 16) * 16)
    name = p.array("", type, [p.grid[0] * rows.height * pitch], bound=4, finite=True).name
    index, width = p.one_of("i32", "i64"), p.scalar("i32", rows.length)
    row = f"((block * {rows.height} + arange({rows.height})) as {index})[:, none]"
    column = f"arange({rows.size}, {index})"
    step = p.one_of(1, 1, 2, p.scalar(index, p.one_of(1, 1, 2, 3, 5)))
    position = f"{row} * {p.scalar(index, pitch)} + {column} * {step}"
    return " + ".join(
        f"(load({name}[{position} + {shift}], mask = {column} < {width}) as f32)"
        for shift in p.rng.sample([0, 0, 1, -1, 9, rows.number(-3, 3)], p.one_of(1, 2, 3))
    )


def row_work(p):
    size = p.one_of(16, 64, 64, 72, 128, 256, 256, 512, 1024, 4096, 4096, 20480)
    height = p.one_of(1, 1, 2, 3, 8) if size <= 1024 else 1
    rows, shape = Rows(p, height, size), (height, size)
    type = p.one_of("bf16", "bf16", "bf16", "f32", "e4m3", "i8", "u16", "bool")
    x = p.let(p.one_of(taps, taps, taps, flat_taps)(p, rows, type), "f32", shape, 64, True)
    if p.chance(0.3):
        weights = p.array("", p.one_of("bf16", "f32", "i8"), [rows.length], bound=4, finite=True)
        x = p.let(f"{x} + load({weights.name}[{rows.origin} +: {size}])", "f32", shape, 68, True)
    if p.chance(0.4):
        x = p.let(f"{x} - max({x}, axis = 1, keepdims = true)", "f32", shape, 136, True)
    type = type if p.chance(0.7) and type in ("bf16", "f32") else p.one_of("bf16", "f32", "e4m3")
    name = rows.clipped(rows.array("inout", type, rows.length))
    if p.chance(0.15) and size <= 4096:
        for half in p.one_of((0, 1), (0, 1), (1, 0), (0, 3), (0, 2, 1)):
            columns = rows.columns(f"{rows.origin} + {half}", 2)
            p.emit(f"store({name}[{rows.rows()}, {columns}], {x} + {half});")
        return
    view = f"{name}[{rows.rows()}, {p.one_of(rows.origin, rows.origin, 0)} +: {size}]"
    if p.chance(0.3):
        x = p.let(f"{x} + load({view}{padding(p, type)[0]})", "f32", shape)
    p.emit(f"store({view}, {storable(x, type)}{rows.mask()});")
    if p.chance(0.2):  # it must see that store, and no vector from before it
        after = p.array("out", "f32", [p.grid[0] * height, size]).name
        again = f"load({name}[{rows.rows()}, {rows.origin} + 1 +: {size}])"
        p.emit(f"store({after}[{rows.rows()}, :{size}], {again});")


def segments(p):
    """A part of a row, placed and cut at run time, goes to the same place in a like row."""
    size = p.one_of(256, 1024, 4096, 20480, 20480)
    rows, type = Rows(p, 1, size), p.one_of("bf16", "bf16", "f32", "i8")
    source, result = rows.array("", type, rows.length), rows.array("inout", type, rows.length)
    start, end = p.one_of(rows.origin, rows.number(-9, 20)), rows.number(size // 2, size + 30)
    cut = p.one_of(f"[block, :{end}][{start} +: {size}]", f"[block, {start}:{end}][:{size}]")
    x = p.let(f"load({source}{cut}, pad = -3)", type, (size,), 4, True)
    place = p.one_of(cut, cut, f"[block, {start} +: {size}]")
    p.emit(f"store({result}{place}, {x} - max({x}));")


def scattered_product(p):
    """A product of gathered rows, which goes to other such rows."""
    height, size = p.one_of(16, 32, 64, 64, 128, 48, 40), p.one_of(16, 32, 64, 128, 128, 96)
    depth, count = p.one_of(16, 32, 64), p.grid[0] * height
    length = p.one_of(size, size, size, size + 8, size - 8, size - 1, size - 2, size + 4)
    inner = p.one_of(depth, 2 * depth, 3 * depth, 2 * depth - 1, 2 * depth + 2)
    a = p.array("", "bf16", [count, inner], bound=2, finite=True).name
    b = p.array("", "bf16", [inner, length], bound=2, finite=True).name
    table = p.array("", p.one_of("i32", "i64"), [count], bound=4).name
    p.emit(f"let own = block * {height} + arange({height});")
    p.emit(f"let picked = load({table}[own]);")
    p.emit(f"let rows = where(picked < -2, -1, {count - 1} - own);")  # no row repeats
    p.emit(f"var total = zeros([{height}, {size}]);")
    with p.block(f"for k in range(0, {inner}, {depth})"):
        left = p.one_of(
            "rows", "own + picked", "own + k // 16 - 1", f"block * {height} +: {height}"
        )
        p.emit(f"let left = load({a}[{left}, k +: {depth}]);")
        p.emit(f"total = mma(left, load({b}[k +: {depth}, :{size}]), total);")
    type = p.one_of("bf16", "bf16", "f16", "f32", "e4m3")
    result = p.array("inout", type, [count, length], bound=4, finite=True).name
    view = f"{result}[{p.one_of('rows', 'rows', f'block * {height} +: {height}')}, :{size}]"
    masks = ("(picked != 1)[:, none]", f"arange({size}) % 7 > 0", "total > -3")
    mask = f", mask = {p.one_of(*masks)}" * p.chance(0.4)
    if DTYPES[type].itemsize > 1 and p.chance(0.2):
        p.emit(f"atomic_add({view}, clamp(total, -8, 8){mask});")
    else:
        p.emit(f"store({view}, total{f' + load({view}{mask})' * p.chance(0.5)}{mask});")


def covers(p):
    p.tidy, p.loose_zeros = 0.8, True
    p.one_of(*[row_work] * 4, segments, scattered_product, scattered_product)(p)
