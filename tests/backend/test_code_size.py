"""A few lines on large tiles do not come to code that ptxas needs minutes for."""

import re

import numpy as np
import pytest
from harness import aligned_entry, assert_same_bits, small, wide

# ptxas takes a second or two for this many, unless they spill.
MOST_LINES = 8000


def warps_and_lines(source, folder):
    entry = aligned_entry(source, folder)
    return int(re.search(r"ntid (\d+)", entry)[1]) // 32, entry.count("\n")


def on_rows(width, body, hint=""):
    return f"""
        kernel k(x: f32[m, {width}], y: out f32[m, {width}], n: i32) grid(m) {hint} {{
            var v = load(x[bid(0)]);
            {body}
            store(y[bid(0)], v);
        }}"""


def product(rows, columns):
    return f"""
        kernel k(a: bf16[{rows}, 32], b: bf16[32, {columns}], y: out f32[{rows}, {columns}])
            grid(1) hint(warps = 1)
        {{
            store(y, mma(load(a), load(b)));
        }}"""


ONE_WARP = "hint(warps = 1)"
TOO_MUCH_FOR_ONE_WARP = {
    "an accumulator": product(128, 128),
    "a sort": on_rows(4096, "v = sort(v);", ONE_WARP),
    "powers": on_rows(4096, "v = pow(sin(v), cos(v)) + pow(v, v);", ONE_WARP),
    "loop variables": on_rows(
        4096, "var a, b = v, v; for i in range(n) { v, a, b = a + b, v * b, v - a; }", ONE_WARP
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH_FOR_ONE_WARP)
def test_a_hint_of_far_too_few_warps_is_set_aside(name, tmp_path):
    warps, lines = warps_and_lines(TOO_MUCH_FOR_ONE_WARP[name], tmp_path)
    assert warps > 1 and lines < MOST_LINES


@pytest.mark.parametrize("source", [product(64, 64), on_rows(4096, "v = exp(v);", ONE_WARP)])
def test_a_hint_that_a_thread_can_bear_is_kept(source, tmp_path):
    assert warps_and_lines(source, tmp_path)[0] == 1


@pytest.mark.parametrize("loop", ["", "for j in range(n)"], ids=["once", "carried"])
def test_long_chains_on_large_tiles_become_loops(loop, tmp_path):
    chain = "for i in static_range(8) { v = pow(sin(v), cos(v)); }"
    source = on_rows(16384, f"{loop} {{ {chain} }}" if loop else chain)
    assert warps_and_lines(source, tmp_path)[1] < MOST_LINES


def test_many_ops_on_small_tiles_stay_in_registers(tmp_path):
    source = on_rows(256, "for i in static_range(2000) { v = maximum(v * 0.5, i); }")
    assert "shared" not in aligned_entry(source, tmp_path).partition("{")[2]


def test_a_product_with_more_warps_than_its_hint(device):
    a, b = small((128, 32), "bf16"), small((32, 128), "bf16", seed=1)
    np.testing.assert_array_equal(device.kernel(product(128, 128))(a, b), wide(a) @ wide(b))


def test_a_chain_that_became_loops(device):
    step = "v = ((v as i32 * 7 + 100) % (v as i32 + 20) + max(v) as i32 % 3) as f32;"
    source = on_rows(8192, f"for j in range(n) {{ for i in static_range(24) {{ {step} }} }}")
    x = np.abs(small((1, 8192), "f32"))
    want = x.astype(np.int32)
    for _ in range(48):
        want = (want * 7 + 100) % (want + 20) + want.max() % 3
    assert_same_bits(device.kernel(source)(x, n=2), want.astype(np.float32))


@pytest.mark.parametrize("function", ["pow(v, w)", "v % w", "atan2(v, w) + lgamma(w) + erfinv(v)"])
def test_called_functions_give_the_bits_of_inlined_ones(device, function, tmp_path):
    def source(rows):
        return f"""
            kernel k(a: bf16[128, 16], b: bf16[16, 256], y: out f32[128, 256]) grid(128 // {rows})
                hint(warps = 8)
            {{
                let part = bid(0) * {rows};
                var v = mma(load(a[part +: {rows}]), load(b)) / 256;
                let w = abs(v) + 0.25;
                for i in static_range(2) {{ v = {function} / 8; }}
                store(y[part +: {rows}], v);
            }}"""

    assert "call" in aligned_entry(source(128), tmp_path)
    assert "call" not in aligned_entry(source(16), tmp_path)
    a, b = small((128, 16), "bf16"), small((16, 256), "bf16", seed=1)
    assert_same_bits(device.kernel(source(128))(a, b), device.kernel(source(16))(a, b))
