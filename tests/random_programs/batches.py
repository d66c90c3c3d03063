"""Programs that treat each row of a batch alike, with sums that round."""

import random
from dataclasses import dataclass

from harness import normal

FUNCTIONS = """\
fn moments(n, mean, m2, k, other, o2) {
    let d, share = other - mean, k / (n + k);
    return n + k, mean + d * share, m2 + o2 + d * d * n * share;
}
fn decay(a, b, c, d) { return a * c, b * c + d; }
"""
ROW = "axis = 1, keepdims = true"


@dataclass
class Batched:
    """Its kernel takes x[m, n], then `weights`, and writes y[m, n] and z[m]."""

    source: str
    type: str
    height: int  # of a block's tile
    width: int  # of the arrays
    weights: object

    def rows(self, count, seed):
        return normal((count, self.width), self.type, seed)


def step(rng, height, size):
    """Statements that change `v`, a tile of f32, and add to `t`, which has a number a row."""
    steps = [
        f"v = v - sum(v, {ROW}) / n;",
        f"v = v * rsqrt(sum(v * v, {ROW}) / n + 1e-6);",
        f"v = exp(v - max(v, {ROW})); t += sum(v, {ROW}); v = v / sum(v, {ROW}) * n;",
        f"t += sum(v * 0.37, {ROW}, mask = arange(TS)[none, :] % 3 > 0);",
        f"t += prod(1 + v / 512, {ROW});",
        "v = v * load(w[:TS])[none, :] + t / 64;",
        f"if n % {rng.choice([2, 4, 8, 16])} {rng.choice(['==', '!='])} 0 "
        f"{{ t += sum(v * 1.1, {ROW}); }}",
        f"t += exp(where(n % {rng.choice([4, 16])} == 0, 0.77, 1.77));",
        f"for pass in range(n % 2 + 2) {{ t = t / 2 + sum(v + t / n, {ROW}); }}",
    ]
    if height * size <= 32768:
        steps += [
            f"v = cumsum(v, axis = 1{rng.choice(['', ', reverse = true'])}) / 32;",
            "v = scan([full([R, TS], 0.9), v], decay, axis = 1)[1];",
            "t += reduce([full([R, TS], 1.0), v, v * 0], moments, axis = 1)[2][:, none];",
        ]
    if height * size <= 8192:
        steps += [
            f"t += sum(sum(reshape(v, [R, TS // 16, 16]), axis = 2) * 0.3, {ROW});",
            f"t += sum(v[:, 0::2] * v[:, 1::2], {ROW});",
            "t += sum(transpose(v), axis = 0)[:, none];",
        ]
    return rng.choice(steps)


def held(rng, height, size):
    lines = ["var v = load(x[i +: R, :TS]) * 0.77;"]
    lines += [step(rng, height, size) for _ in range(rng.randint(1, 3))]
    lines += [f"t += sum(v, {ROW});"] * (rng.random() < 0.5)
    return [*lines, "store(y[i +: R, :TS], v);"]


def looped(rng, height, size):
    body = " ".join(step(rng, height, size) for _ in range(rng.randint(0, 2)))
    return [
        "var total = zeros([R, TS]);",
        "for j in range(0, n, TS) {",
        f"    var v = load(x[i +: R, j +: TS]) * 0.77; {body}",
        "    total += v;" if height * size <= 16384 else f"    t += sum(v, {ROW});",
        "    store(y[i +: R, j +: TS], v);",
        "}",
        f"t += sum(total, {ROW});",
    ]


def multiplied(rng, height, size):
    """A product along the row, whose result is summed, and may be multiplied again."""
    lines = [
        "var v = zeros([R, TS]);",
        "for j in range(0, n, 64) { v = mma(load(x[i +: R, j +: 64]), load(w[j +: 64, :TS]), v); }",
        "v = v / 16;",
    ]
    lines += [step(rng, height, size) for _ in range(rng.randint(0, 2))]
    lines = [line.replace("load(w[:TS])", "load(w[0, :TS])") for line in lines]
    if rng.random() < 0.4:
        lines.append("v = mma(v as T, load(w[:TS, :TS]));")
    return [*lines, f"t += sum(v, {ROW});", "store(y[i +: R, :TS], v);"]


def batched(seed):
    rng = random.Random(seed)
    form = rng.choice([held, held, held, looped, multiplied])
    type = rng.choice(["bf16", "bf16", "f16", "f32", "e4m3"])
    if form is multiplied:
        height, size = rng.choice([16, 32, 64, 64]), rng.choice([32, 64, 128])
        width = rng.randint(size, 300)
    else:
        size = rng.choice([16, 64, 192, 512, 1024, 2048, 4096, 5120, 8192, 16384, 20480, 65536])
        size = min(size, 8192) if form is looped else size
        height = rng.choice([1, 1, 2, 3, max(1, 4096 // size)]) if size <= 8192 else 1
        width = rng.randint(size // 2, size * (3 if form is looped else 1))
    width = max(rng.choice([width, width // 8 * 8, width // 16 * 16]), 8)
    weights = normal((width, size) if form is multiplied else width, type, seed)
    is_persistent = rng.random() < 0.2
    hints = [f"warps = {rng.choice([2, 4, 8])}", f"stages = {rng.randint(2, 3)}"]
    hint = f" hint({rng.choice(hints)})" if rng.random() < 0.25 else ""
    body = ["var t = zeros([R, 1]);", *form(rng, height, size), "store(z[i +: R], t[:, 0]);"]
    if is_persistent:
        body = ["for i in range(bid(0) * R, m, num_blocks(0) * R) {", *body, "}"]
    else:
        body = ["let i = bid(0) * R;", *body]
    rows, columns, clause = height, size, ""
    if rng.random() < 0.3:  # the compiler chooses among smaller tiles too
        lows = [16, 32] if form is multiplied else [1, 2]
        rows = f"auto({', '.join(map(str, sorted({min(low, height) for low in lows} | {height})))})"
        if form is not multiplied and size >= 64:
            columns = f"auto({size // 4}, {size // 2}, {size})"
            clause = " require(n <= TS)" * (form is held)
    source = (
        f"{FUNCTIONS}kernel batched[T = {type}, R = {rows}, TS = {columns}](\n"
        f"    x: T[m, n], w: T[n{', TS' * (form is multiplied)}], "
        f"y: out {rng.choice(['T', 'T', 'f32'])}[m, n], z: out f32[m],\n"
        f"){clause} grid({'num_sms' if is_persistent else 'cdiv(m, R)'}){hint} {{\n"
        + "".join(f"    {line}\n" for line in body)
        + "}\n"
    )
    return Batched(source, type, height, width, weights)
