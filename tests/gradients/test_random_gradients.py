"""Random kernels, whose gradients are held against differences. $TILEC_SEEDS, as in 100:2000, asks
for others than the quick ones.

Every tile is [R, C] and is kept near 1 in size, so that differences are accurate. Accesses are
drawn so that blocks own, share, overlap and skip elements in every way that changes the plan."""

import os
import random

import pytest
from harness import normal
from harness.differences import check_gradients

SEEDS = range(*map(int, os.environ.get("TILEC_SEEDS", "0:40").split(":")))
FUNCTIONS = """
fn compose(a1, b1, a2, b2) { return a1 * a2, b1 * a2 + b2; }
fn softmax(t) {
    let e = exp(t - max(t, axis = 1, keepdims = true));
    return e / sum(e, axis = 1, keepdims = true);
}"""
FORMS = [
    "sin({a} + {b})",
    "tanh({a}) * cos({b})",
    "{a} / (2 + sin({b}))",
    "maximum({a}, {b})",
    "where({a} > 0.1, {b}, {c})",
    "fma(sigmoid({a}), {b}, s)",
    "log(1 + {a} * {a})",
    "{a} * rsqrt(mean({b} * {b}, axis = {axis}, keepdims = true) + 0.5)",
    "{a} - {reduce}({b}, axis = {axis}, keepdims = true) / 2",
    "sin({a} * sum({b}, mask = {c} < 0.3) / 4)",
    "cumsum({a}, axis = {axis}, reverse = {flag}) / 2",
    "cumprod(sin({a}), axis = {axis}, reverse = {flag})",
    "scan([sin({a}), {b}], compose, axis = {axis})[1]",
    "softmax({a}) + {b}",
    "{a}[::-1] * sin({b}[:, ::-1])",
    "cat({a}[:, 1:], {b}[:, :1], axis = 1)",
    "reshape(transpose({a}), [R, C])",
    "take({a}, broadcast((arange(C) * 3 + i) % (C + 1), [R, C]), axis = 1)",
    "tanh(mma(mma({a}, transpose({b})), {c}) / 8)",
]
# Each says where a tile of y is, and has what closes the body.
GRIDS = [
    ("grid(cdiv(m, R), cdiv(n, C)) { let i, j = bid(0) * R, bid(1) * C;", "}"),
    ("grid(cdiv(n, C), 1, cdiv(m, R)) { let i, j = bid(2) * R, bid(0) * C;", "}"),
    ("grid(cdiv(m, R)) { let i = bid(0) * R; for j in range(0, n, C) {", "} }"),
    ("grid(2, cdiv(n, C)) { let j = bid(1) * C; for i in range(bid(0) * R, m, 2 * R) {", "} }"),
    (
        "grid(cdiv(m, R) * cdiv(n, C)) {"
        " let i, j = bid(0) // cdiv(n, C) * R, bid(0) % cdiv(n, C) * C;",
        "}",
    ),
]


class Writer(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.count = [], 0
        self.is_plain = self.random() < 0.5  # so that most of its accesses can be proved apart

    def subscript(self, own, size, extent, counters):
        plain = [f"{own} +: {size}"] * 4 + [f"{own} + arange({size})"]
        odd = [
            f"{own} - 1 +: {size}",
            f"{own} + {extent} // 2 +: {size}",
            f"2 * {own} +: {size}",
            f"{own} +: {size} : 2",
            f"{extent} - 1 - {own} +: {size} : -1",
            f"0 +: {size}",
            f"{own} // 2 +: {size}",
            f"({own} + 2 * arange({size})) % 3",
        ]
        walks = [f"{counter} * {size} +: {size}" for counter in counters] * 3
        return self.choice(plain + walks + odd * (not self.is_plain))

    def load(self, counters):
        row, column = (
            self.subscript(*axis, counters) for axis in (("i", "R", "m"), ("j", "C", "n"))
        )
        if "arange" in row and "arange" in column:
            row = f"({row})[:, none]"
        views = [f"x[{row}, {column}]", f"w[{column}]", f"w[1:][{column}]", "x[i, j]"]
        view = self.choices(views, [6, 4, 1, not self.is_plain])[0]
        masks = ["arange(C) < n - 3", "j + arange(C) != i", "i != R"]
        options = [f", mask = {mask}" for mask in masks if view != "x[i, j]"] + [", pad = 0.5"]
        return f"broadcast(load({view}{self.choice(options + [''] * 8)}), [R, C])"

    def expression(self, tiles, counters):
        if not tiles or self.random() < 0.3:
            return self.load(counters)
        return self.choice(FORMS).format(
            **{name: self.choice(tiles) for name in "abc"},
            axis=self.randrange(2),
            flag=self.choice(["true", "false"]),
            reduce=self.choice(["sum", "max", "min"]),
        )

    def block(self, tiles, variables, counters, depth):
        tiles, variables = [*tiles], [*variables]
        for _ in range(self.randint(2, 5 - depth)):
            self.count += 1
            name, kind = f"t{self.count}", self.choice(["var", "var", "if", "for", "set", "set"])
            value = self.expression(tiles, counters)
            if kind == "var" or not variables:
                self.lines.append(f"var {name} = {value};")
                tiles.append(name)
                variables.append(name)
            elif kind == "set" or depth == 2:
                self.lines.append(f"{self.choice(variables)} {self.choice(['=', '+='])} {value};")
            elif kind == "if":
                self.lines.append(f"if {self.choice([f'sum({value}) > 0.1', 'i > 0', 'm > 4'])} {{")
                for ending in self.choice([["}"], ["} else {", "}"]]):
                    self.block(tiles, variables, counters, depth + 1)
                    self.lines.append(ending)
            else:
                self.loop(name, tiles, variables, counters, depth)
        return tiles

    def loop(self, counter, tiles, variables, counters, depth):
        ranges = ["cdiv(n, C)", "cdiv(m, R)", "2", "i // R", "2, -1, -1"]
        self.lines.append(f"for {counter} in range({self.choice(ranges)}) {{")
        total = self.choice(variables)
        if self.random() < 0.6:  # It only adds.
            others = [tile for tile in tiles if tile != total]
            last = self.block(others, [], [*counters, counter], depth + 1)[-1]
            self.lines.append(f"{total} += {last} / 2;")
        else:
            self.block(tiles, variables, [*counters, counter], depth + 1)
            self.lines.append(f"{total} = sin({total});")
            self.lines += [f"if sum({total}) > 1.1 {{ break; }}"] * (self.random() < 0.3)
        self.lines.append("}")

    def kernel(self):
        opening, closing = self.choice(GRIDS)
        tiles = self.block([], [], [], 0)
        mask = self.choice(["", "", f", mask = {tiles[0]} > -0.4"])
        self.lines.append(f"store(y[i +: R, j +: C], sin({tiles[-1]}) + {tiles[0]}{mask});")
        self.lines.append(f"atomic_add(total[j % 3 +: C], sum({self.choice(tiles)}, axis = 0));")
        return f"""{FUNCTIONS}
            kernel k[T, R = {self.randint(1, 3)}, C = {self.choice([2, 3, 4, 8])}](
                x: T[m, n], w: T[n], s: T, y: out T[m, n], total: inout T[4]) {opening}
            {chr(10).join(self.lines)} {closing}"""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel(device, seed):
    writer = Writer(seed)
    source, m, n = writer.kernel(), writer.randint(1, 6), writer.randint(1, 9)
    print(source)
    args = {"x": normal((m, n), "f32", 1), "w": normal(n, "f32", 2), "total": normal(4, "f32")}
    wanted = writer.sample("xws", writer.randint(1, 3))
    check_gradients([device], source, wanted, args | {"s": 0.75})
