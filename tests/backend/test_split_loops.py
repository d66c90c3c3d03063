"""Several blocks share one loop. The operands are small integers, so sums are exact."""

import functools

import numpy as np
import pytest
from harness import narrow, place, small, wide
from harness.devices import BUILD, Device, run_tool

PRODUCT = """
kernel k(a: bf16[m, k], b: bf16[n, k], s: f32[n], c: inout f32[m, n], d: inout {out}[m, n],
         count: inout i32[1])
    grid(cdiv(m, 64), cdiv(n, 64)) hint({hints})
{{
    let i, j = bid(0) * 64, bid(1) * 64;
    {before}
    var acc = {start};
    for p in range({span}) {{
        let x, w = load(a[i +: 64, p +: 64]), transpose(load(b[j +: 64, p +: 64]));
        {step}
    }}
    {after}
}}"""
PLAIN = {
    "out": "bf16",
    "before": "",
    "start": "zeros([64, 64])",
    "span": "0, k, 64",
    "step": "acc = mma(x, w, acc);",
    "after": "store(d[i +: 64, j +: 64], acc);",
}
WINDOW = "[i +: 64, j +: 64]"
DIVIDED, GATHERED = "a part by each block", "all by the first block"
SPELLINGS = {
    "bias": (DIVIDED, {"after": f"store(d{WINDOW}, maximum(acc + load(s[j +: 64]), 0));"}),
    "row scale": (DIVIDED, {"after": f"store(d{WINDOW}, acc * load(s[i +: 64])[:, none]);"}),
    "start": (DIVIDED, {"start": f"load(c{WINDOW})", "after": f"store(c{WINDOW}, acc);"}),
    "in place": (DIVIDED, {"after": f"store(c{WINDOW}, acc + 2 * load(c{WINDOW}));"}),
    "scaled": (DIVIDED, {"step": "acc += mma(x, w) * load(s[p // 64]);"}),
    "subtracted": (DIVIDED, {"start": "full([64, 64], 3, f32)", "step": "acc -= mma(x, w);"}),
    "guarded": (DIVIDED, {"step": "if p % 192 != 64 { acc = mma(x, w, acc); }"}),
    "nested": (DIVIDED, {"step": "for r in range(p % 128 // 64 + 1) { acc = mma(x, w, acc); }"}),
    "backwards": (DIVIDED, {"span": "(k - 1) // 64 * 64, -1, -64"}),
    "loaded length": (DIVIDED, {"span": "64, load(count[0]), 64"}),
    "no iterations": (DIVIDED, {"span": "k, load(count[0]), 64"}),
    "two sums": (
        DIVIDED,
        {
            "before": "var other = zeros([64, 64]);",
            "step": "acc = mma(x, w, acc); other = mma(x, (w * w) as bf16, other);",
            "after": f"store(d{WINDOW}, acc); store(c{WINDOW}, acc * other);",
        },
    ),
    "transposed": (DIVIDED, {"after": "store(d[j +: 64, i +: 64], transpose(acc));"}),
    "masked": (
        DIVIDED,
        {"after": f"store(d{WINDOW}, acc, mask = arange(64)[:, none] >= arange(64));"},
    ),
    "row sums": (
        DIVIDED,
        {"after": f"store(c{WINDOW}, acc - sum(acc, axis = 1, keepdims = true));"},
    ),
    "earlier tile": (
        DIVIDED,
        {
            "before": "let e = mma(load(a[i +: 64, :64]), transpose(load(b[j +: 64, :64])));",
            "after": f"store(c{WINDOW}, maximum(acc, e));",
        },
    ),
    "effect before": (DIVIDED, {"before": "atomic_add(count[0], 1);"}),
    "effect after": (DIVIDED, {"after": f"atomic_add(c{WINDOW}, acc); atomic_add(count[0], 1);"}),
    "early return": (DIVIDED, {"before": "if j > 0 { atomic_add(count[0], 1); return; }"}),
    "total": (GATHERED, {"after": f"store(c{WINDOW}, acc - sum(acc));"}),
    "overlapping stores": (
        GATHERED,
        {"after": f"store(c{WINDOW}, acc); store(c[i + 8 +: 32, j +: 64], acc[:32]);"},
    ),
    "operands loaded before": (
        GATHERED,
        {
            "before": "let u, v = load(a[i +: 64, :64]), transpose(load(b[j +: 64, :64]));",
            "after": f"store(c{WINDOW}, mma(u, v, acc));",
        },
    ),
    "product after": (
        GATHERED,
        {"after": f"store(c{WINDOW}, mma(clamp(acc, -4, 4) as bf16, load(a[:64, :64])));"},
    ),
}
REFUSED = {
    "more than add products": {"step": "acc = mma(x, w, acc * 2);"},
    "more than add": {"step": "acc = mma(acc as bf16, w, acc); acc = clamp(acc, -2, 2);"},
    "does more": {"step": "acc += x;"},
    "has effects": {"step": f"acc = mma(x, w, acc); store(c{WINDOW}, x);"},
    "cannot be counted": {"step": "acc = mma(x, w, acc); if load(s[p // 64]) > 1 { break; }"},
    "outcome of an atomic": {"start": f"atomic_add(c{WINDOW}, 1)"},
    "written before the loop": {"before": f"store(c{WINDOW}, 1);", "start": f"load(c{WINDOW})"},
}


def product(hints, **changes):
    return PRODUCT.format(**{**PLAIN, **changes}, hints=hints)


def report(source, folder, *flags):
    """What -v says of the first entry."""
    (folder / "k.tile").write_text(source)
    command = BUILD / "tilec", folder / "k.tile", "--arch", "sm_90a", "-v", "-o", "-", *flags
    result = run_tool(*command, env={})
    assert result.returncode == 0, result.stderr
    return result.stderr.partition("k_1")[0]


def arguments(k=456, out="bf16"):
    a, b = small((70, k), "bf16", seed=1), small((72, k), "bf16", seed=2)
    c, d = small((70, 72), "f32", seed=3), small((70, 72), out, seed=4)
    return a, b, small(72, "f32", seed=5), c, d, narrow([300], "i32")


@pytest.fixture
def check(device, tmp_path):
    def check(source, make=arguments, repeats=0):
        interpreter = Device("cpu", tmp_path)
        expected = interpreter.kernel(source)(*make())
        interpreter.close()
        kernel = device.kernel(source)
        got = kernel(*make(), repeats=repeats * (device.kind != "cpu"))
        for ours, theirs in zip(got, expected, strict=True):
            np.testing.assert_array_equal(wide(ours), wide(theirs))

    return check


@pytest.mark.parametrize("shares", [2, 3, 7, 8, 11, 16, 19, 24])
def test_any_number_of_shares(check, shares):
    """The loop has 21 iterations. A second launch finds the counters as the first did."""
    check(product(f"split = {shares}"), functools.partial(arguments, 1304), repeats=1)


@pytest.mark.parametrize("hints", ["split = 3", "split = 4, cluster = 2"])
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(check, name, hints):
    check(product(hints, **SPELLINGS[name][1]))


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_are_split(name, tmp_path):
    how, changes = SPELLINGS[name]
    said = report(product("split = 4", **changes), tmp_path)
    assert f"loop: 4 shares, merged in a cluster of 4, {how}" in said


@pytest.mark.parametrize("why", REFUSED)
def test_a_hint_that_is_set_aside_says_why(why, tmp_path):
    said = report(product("split = 4", **REFUSED[why]), tmp_path)
    assert why in said.partition("hint(split = 4) is set aside: ")[2].splitlines()[0]


def test_reproducible_code_is_not_split(tmp_path):
    assert "under --reproducible" in report(product("split = 4"), tmp_path, "--reproducible")


@pytest.mark.parametrize("layout", ["strided", "offset", "column_major"])
def test_results_that_take_no_vectors(check, layout):
    check(product("split = 5"), lambda: [place(x, layout) for x in arguments()])


# The mean of a column and the first of its peaks. With empty shares, `join` would divide 0 by 0.
STATISTICS = """
fn join(count, mean, peak, at, later_count, later_mean, later_peak, later_at) {{
    let both = count + later_count;
    return both, (mean * count + later_mean * later_count) / both, maximum(peak, later_peak),
           where(later_peak > peak, later_at, at);
}}
kernel k(x: f32[m, n], rows: i32[1], means: out f32[n], peaks: out i64[n], counts: out i32[1])
    grid(cdiv(n, {width})) hint({hints})
{{
    let j = bid(0) * {width};
    var count, mean = 0 as i32, zeros([{width}]);
    var peak, at = full([{width}], neg_inf, f32), full([{width}], -1, i64);
    for i in range(load(rows[0])) {{
        let row = load(x[i, j +: {width}]);
        count += 1;
        mean += (row - mean) / count;
        peak, at = maximum(peak, row), where(row > peak, i, at);
    }}
    count, mean, peak, at = merge([count, mean, peak, at], join);
    store(means[j +: {width}], mean);
    store(peaks[j +: {width}], at);
    store(counts[0], count, mask = j == 0);
}}"""


@pytest.mark.parametrize(
    "hints, width",
    [
        ("split = 1", 64),
        ("split = 4", 64),
        ("split = 7", 100),
        ("split = 18", 1),
        ("split = 37", 24),
    ]
    + [("split = 6, cluster = 2", 2048)],
)
@pytest.mark.parametrize("rows", [0, 1, 5, 45])
def test_a_merge_function(device, hints, width, rows):
    x = small((45, width + 1), "f32")
    kernel = device.kernel(STATISTICS.format(hints=hints, width=width))
    means, peaks, counts = kernel(x, narrow([rows], "i32"))
    assert counts[0] == rows
    np.testing.assert_allclose(means, x[:rows].mean(axis=0) if rows else 0, atol=1e-5)
    np.testing.assert_array_equal(peaks, x[:rows].argmax(axis=0) if rows else -1)
