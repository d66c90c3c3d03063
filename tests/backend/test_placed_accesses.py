"""Vectors where the place of a tile, or of its bounds, is known only at run time."""

import numpy as np
import pytest
from harness import assert_same_bits, blank, narrow, place, small, wide


def window(row, first, count, step=1, pad=0):
    at = first + step * np.arange(count)
    return np.where((at >= 0) & (at < row.shape[-1]), wide(row).take(at, -1, mode="clip"), pad)


@pytest.mark.parametrize("width", [256, 250, 263])
@pytest.mark.parametrize("type", ["bf16", "f32", "e4m3"])
def test_a_window_at_every_offset(device, type, width):
    kernel = device.kernel(f"""
        kernel k(x: {type}[n], y: out f32[b, 256]) grid(b) hint(warps = 1) {{
            store(y[bid(0)], load(x[bid(0) - 20 +: 256], pad = 7));
        }}""")
    x = small(width, type, largest=6)
    want = np.stack([window(x, first, 256, pad=7) for first in range(-20, 20)])
    assert_same_bits(kernel(x, blank((40, 256), "f32")), narrow(want, "f32"))


@pytest.mark.parametrize("width", [512, 508, 509])
@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_taps_with_a_step(device, step, width):
    first = 0 if step > 0 else 511
    kernel = device.kernel(f"""
        kernel k(x: bf16[m, n], y: out bf16[m, 256]) grid(m) hint(warps = 1) {{
            var total = zeros([256]);
            for tap in static_range(-2, 2) {{
                total += load(x[bid(0), {first} + tap + {step} * arange(256)], pad = 1) * (tap + 3);
            }}
            store(y[bid(0)], total);
        }}""")
    x = small((3, width), "bf16")
    want = sum(window(x, first + tap, 256, step, pad=1) * (tap + 3) for tap in range(-2, 2))
    assert_same_bits(kernel(x), narrow(want, "bf16"))


@pytest.mark.parametrize("size", [512, 20480])
def test_segments_touch_only_their_own_elements(device, size):
    kernel = device.kernel(f"""
        kernel k(x: bf16[n], ends: i64[c, 2], y: inout bf16[n]) grid(c) {{
            let start, end = load(ends[bid(0), 0]), load(ends[bid(0), 1]);
            let part = load(x[:end][start +: {size}], pad = -9);
            store(y[:end][start +: {size}], part - max(part));
        }}""")
    ends = np.array([[-11, 5], [6, 7], [9, 9], [13, 300], [304, 301], [320, 811], [819, 2000]])
    x, want = small(1001, "bf16", largest=8), np.full(1001, 50.0)
    for start, end in np.maximum(ends, 0):
        part = wide(x)[start:end]
        want[start:end] = part - part.max(initial=-9)
    assert_same_bits(kernel(x, ends, narrow(np.full(1001, 50.0), "bf16")), narrow(want, "bf16"))


def test_an_entry_for_one_stride_is_not_run_for_another(device):
    kernel = device.kernel("""
        kernel k(x: bf16[t], y: out bf16[m, 256], stride: i32, step: i32) grid(m) {
            store(y[bid(0)], load(x[bid(0) * stride + arange(256) * step]));
        }""")
    x = small(2048, "bf16", largest=100)
    for stride, step in (256, 1), (257, 1), (256, 2), (256, 6), (260, 3), (1, 0), (256, 1):
        want = np.stack([window(x, row * stride, 256, step) for row in range(3)])
        assert_same_bits(kernel(x, blank((3, 256), "bf16"), stride, step), narrow(want, "bf16"))


@pytest.mark.parametrize("twist", ["at % n", "where(at < n, at, 0)"])
def test_a_product_whose_store_may_wrap(device, twist):
    kernel = device.kernel(f"""
        fn twisted(at, n) {{ return {twist}; }}
        kernel k(a: bf16[m, d], b: bf16[d, n], c: out bf16[m, n]) grid(cdiv(m, 64), cdiv(n, 64)) {{
            let rows = twisted(bid(0) * 64 + arange(64), m)[:, none];
            let columns = twisted(bid(1) * 64 + arange(64), n);
            var total = zeros([64, 64]);
            for p in range(0, d, 32) {{
                let depth = p + arange(32);
                total = mma(load(a[rows, depth]), load(b[depth[:, none], columns]), total);
            }}
            store(c[rows, columns], total);
        }}""")
    for m, n in (128, 64), (80, 64), (128, 96):
        a, b = small((m, 64), "bf16"), small((64, n), "bf16", seed=1)
        assert_same_bits(kernel(a, b), narrow(wide(a) @ wide(b), "bf16"))


@pytest.mark.parametrize("layout", ["dense", "offset", "padded"])
def test_a_product_is_added_to_gathered_rows(device, layout):
    kernel = device.kernel("""
        kernel k(x: bf16[64, 16], w: bf16[16, n], ids: i32[64], y: inout bf16[m, n]) grid(1) {
            let rows = y[load(ids), :128];
            store(rows, load(rows) + mma(load(x), load(w[:, :128])));
        }""")
    x, w, y = small((64, 16), "bf16"), small((16, 120), "bf16", seed=1), small((70, 120), "bf16")
    ids = np.random.default_rng(0).permutation(np.arange(-3, 73, dtype=np.int32))[:64]
    want, inside = wide(y), (ids >= 0) & (ids < 70)
    want[ids[inside]] += (wide(x) @ wide(w))[inside]
    assert_same_bits(kernel(x, w, ids, place(y, layout)), narrow(want, "bf16"))


def test_a_counter_is_divided_rightly_on_both_sides_of_32_bits(device):
    kernel = device.kernel("""
        kernel k(y: out i64[8, 2], by: u32) grid(1) {
            for i in range(2147483644, 2147483652) {
                store(y[i - 2147483644, 0], i // by);
                store(y[i - 2147483644, 1], i % by);
            }
        }""")
    counter = np.arange(2147483644, 2147483652)
    for by in 7, 2**31 + 1:
        assert_same_bits(kernel(by=by), np.stack(np.divmod(counter, by), 1))
