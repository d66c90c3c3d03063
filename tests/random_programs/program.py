"""A program under construction: its parameters, its lines, and the tiles in scope."""

import contextlib
import math
import random
import re
from dataclasses import dataclass, field, replace

import harness
import numpy as np
from harness import DTYPES, LAYOUTS, narrow, place

FLOATS = [*harness.FLOATS, "e2m1", "e8m0", "f64"]
INTEGERS = ["i4", "u4", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
EXACT = 2**24  # f32 holds every whole number up to here
MAX_SYMBOLS = 60


@dataclass(frozen=True)
class Tile:
    """A float with a `bound` holds whole numbers up to it and, unless `finite`, infinities and NaN.

    `text` can be the operand of any operator.
    """

    text: str
    type: str
    shape: tuple = ()
    bound: float = math.inf
    finite: bool = False

    def __post_init__(self):
        if self.type == "e8m0":  # in which 0 becomes NaN, or 2^-127
            vars(self).update(bound=math.inf, finite=False)

    def __str__(self):
        return self.text

    @property
    def is_float(self):
        return self.type in FLOATS

    @property
    def size(self):
        return math.prod(self.shape)


@dataclass
class Array:
    name: str
    kind: str  # "", "out" or "inout"
    type: str
    shape: tuple
    extents: list  # as declared
    layout: str
    seed: int
    bound: float = math.inf
    finite: bool = True
    twin: "Array | None" = None  # an earlier array whose memory this one shares,
    shift: int = 0  # from this position along its last axis
    is_copied: bool = False  # it has a further first axis, with a copy for each plane of the grid
    is_batched: bool = False  # it is passed with its first axis as three

    def declaration(self):
        extents = "..." * self.is_batched + ", ".join([*["copies"] * self.is_copied, *self.extents])
        return f"{self.name}: {self.kind} {self.type}[{extents}]".replace("  ", " ")

    def contents(self):
        rng = np.random.default_rng(self.seed)
        if self.type == "bool":
            return rng.random(self.shape) < 0.6
        bound = min(self.bound, 9)
        values = rng.integers(-bound, bound + 1, self.shape)
        if self.type in FLOATS:
            values = values * (rng.random(self.shape) if self.bound == math.inf else 1.0)
            odd = rng.choice([-0.0] if self.finite else [-0.0, np.inf, -np.inf, np.nan], self.shape)
            rare = rng.random(self.shape) < min(0.05, 3 / max(values.size, 1))
            values = np.where(rare, odd, values)
            return narrow(abs(values) + 0.25 if self.type == "e8m0" else values, self.type)
        if self.type in ("i4", "u4"):
            return narrow(values, self.type)
        info = np.iinfo(DTYPES[self.type])
        values = np.asarray(values).astype(info.dtype)
        if self.bound < math.inf:
            return values
        wild = rng.integers(info.min, info.max, self.shape, info.dtype, endpoint=True)
        edges = rng.choice(np.array([info.min, info.max, 0], info.dtype), self.shape)
        return np.choose(rng.choice(3, self.shape, p=[0.6, 0.35, 0.05]), [values, wild, edges])

    def build(self, earlier, copies):
        if self.twin:
            return earlier[self.twin.name][..., self.shift : self.shift + self.shape[-1]]
        if self.layout == "repeated":
            first = replace(self, shape=(1, *self.shape[1:]), layout="dense")
            return np.broadcast_to(first.build(earlier, copies), self.shape)
        contents = np.asarray(self.contents(), DTYPES[self.type])
        if self.is_copied:
            contents = np.broadcast_to(contents, (copies, *self.shape))
        if self.layout == "pitched":  # rows that are aligned, whatever their length
            rows = np.zeros((*contents.shape[:-1], self.shape[-1] // 16 * 16 + 16), contents.dtype)
            rows[..., : self.shape[-1]] = contents
            return rows[..., : self.shape[-1]]
        if self.is_batched:
            return self.build_batch(contents)
        return place(contents, self.layout, offset=1 + self.seed % 9)

    def build_batch(self, contents):
        """The three axes lie in memory in any order."""
        inner = math.gcd(len(contents), 35)
        middle = math.gcd(len(contents), 12)
        split = contents.reshape(-1, middle, inner, *self.shape[1:])
        order = [*np.random.default_rng(self.seed).permutation(3), *range(3, split.ndim)]
        placed = place(split.transpose(order), self.layout, offset=1 + self.seed % 9)
        return placed.transpose(np.argsort(order))

    def describe(self):
        where = f"in {self.twin.name} from {self.shift}" if self.twin else self.layout
        return f"{self.name}: {list(self.shape)}, {where}"


@dataclass
class Scalar:
    name: str
    type: str
    value: object
    twin = None

    def declaration(self):
        return f"{self.name}: {self.type}"

    def build(self, earlier, copies):
        return self.value

    def describe(self):
        return f"{self.name} = {self.value}"


@dataclass
class Program:
    rng: random.Random
    grid: tuple = (1,)
    clauses: list = field(default_factory=list)
    params: list = field(default_factory=list)
    functions: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    symbols: dict = field(default_factory=dict)
    scopes: list = field(default_factory=lambda: [[]])
    used: set = field(default_factory=set)
    scratch: list = field(default_factory=list)  # arrays that are both read and written
    favourites: list = field(default_factory=list)  # types that are drawn more often
    loops: int = 0
    names: int = 0
    max_size: int = 1024  # of a tile
    tidy: float = 0.5  # how often an array is dense and aligned
    loose_zeros: bool = False  # a sum has been taken, so a zero may have either sign
    is_inexact: bool = False  # its sums round, so only two compiled runs can be compared
    is_crowded: bool = False  # it runs in more copies than the device has room for

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * len(self.scopes) + line)

    def let(self, text, type, shape, bound=math.inf, finite=False):
        tile = Tile(self.name("v"), type, tuple(shape), bound, finite)
        self.emit(f"let {tile} = {text};")
        self.scopes[-1].append(tile)
        return tile

    @contextlib.contextmanager
    def block(self, head):
        self.emit(head + " {")
        self.scopes.append([])
        yield
        self.scopes.pop()
        self.emit("}")

    def pick(self, fits=lambda tile: True):
        """A tile in scope, most often a recent one; None if none fits."""
        tiles = [tile for scope in self.scopes for tile in scope if fits(tile)]
        if not tiles:
            return None
        tile = tiles[-1 - int(self.rng.expovariate(0.7)) % len(tiles)]
        self.used.add(tile.text)
        return tile

    def extent(self, value):
        """How to declare an extent: as a number, or by a name that is new or shared."""
        known = [name for name, other in self.symbols.items() if other == value]
        if known and self.chance(0.7):
            return self.rng.choice(known)
        if self.chance(0.1) or len(self.symbols) >= MAX_SYMBOLS:
            return str(value)
        name = self.name("n")
        self.symbols[name] = value
        return name

    def array(self, kind, type, shape, **details):
        layouts = [*LAYOUTS, "offset", "pitched", *["repeated"] * (not kind)]
        layout = "dense" if self.chance(self.tidy) or 0 in shape else self.rng.choice(layouts)
        extents = [self.extent(extent) for extent in shape]
        seed = self.rng.getrandbits(32)
        array = Array(self.name("a"), kind, type, tuple(shape), extents, layout, seed, **details)
        self.params.append(array)
        return array

    def scalar(self, type, value):
        self.params.append(Scalar(self.name("s"), type, value))
        return self.params[-1].name

    def source(self):
        body = "\n".join(self.lines)
        functions = [text for name, text in self.functions.items() if re.search(name, body)]
        params = "".join(f"    {p.declaration()},  # {p.describe()}\n" for p in self.params)
        head = f"kernel random(\n{params}) {' '.join(self.clauses)} {{"
        return "\n".join([*functions, head, body, "}\n"])

    def arguments(self, copies=1):
        built = {}
        for param in self.params:
            built[param.name] = param.build(built, copies)
        return list(built.values())
