"""Kernels and references that the Python tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]

SOURCE = """
kernel copy[T](x: T[m, n], y: out T[m, n]) grid(m, cdiv(n, 64)) {
    let i, j = bid(0), bid(1) * 64;
    store(y[i, j +: 64], load(x[i, j +: 64]));
}

kernel axpy[TS in {32, 128}, NEGATE = false](
    x: f32[n], y: out f32[n], a: f32 = 2, b: f32[n] = none, tile: out i64[1] = none,
) grid(cdiv(n, TS)) {
    let i = bid(0) * TS;
    var result = load(x[i +: TS]) * a;
    if b != none { result += load(b[i +: TS]); }
    if NEGATE { result = -result; }
    store(y[i +: TS], result);
    if tile != none { store(tile[0], TS); }
}

kernel halves(x: f32[b, 2 * d], low: out f32[b, d], sums: out f32[b, cdiv(d, 4)])
    grid(b, cdiv(d, 4))
{
    let part = load(x[bid(0), :d][bid(1) * 4 +: 4]);
    store(low[bid(0), bid(1) * 4 +: 4], part);
    store(sums[bid(0), bid(1)], sum(part));
}

kernel bump[TS in {2, 64, 128}](counts: inout i32[n], by: i32 = 1) require(n <= TS) grid(1) {
    store(counts[:TS], load(counts[:TS]) + by);
}

kernel fill[T = i64](y: out T[3], value: T) grid(1) { store(y[:3], value); }

kernel positive(x: f32[1]) grid(1) { assert(load(x[0]) > 0, "x must be positive"); }
"""


def softmax(x):
    e = np.exp(x.astype(np.float64) - x.astype(np.float64).max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


LISTS = """
kernel spread[T](xs: T[count][...n], ys: out T[count][...n], firsts: out T[count])
    grid(cdiv(n, 8), count)
{
    store(ys[bid(1)][8 * bid(0) +: 8], (2 * load(xs[bid(1)][8 * bid(0) +: 8])) as T);
    store(firsts[bid(1)], load(xs[bid(1)][0]));
}"""


NIBBLES = """
kernel bump(x: u4[m, n], y: out u4[m, n], wide: out i32[m, n]) require(n <= 8) grid(m) {
    store(y[bid(0), :8], (load(x[bid(0), :8]) + 1) as u4);
    store(wide[bid(0), :8], load(x[bid(0), :8]) as i32);
}"""


def check_layouts(folder, headers, fields, facts):
    """Holds our declarations against a framework's: (our struct, theirs, our field, theirs)."""
    facts += [f"offsetof({a}, {ours}) == offsetof({b}, {theirs})" for a, b, ours, theirs in fields]
    source = "".join(f'#include "{header}"\n' for header in headers)
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    includes = (f"-I{each}" for each in (ROOT, folder, Path(sys.prefix) / "include"))
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-xc", "-", *includes]
    subprocess.run(command, input=source, text=True, check=True)
