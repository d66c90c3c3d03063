"""How wide and how aligned the accesses are, and atomics that move vectors."""

import re

import numpy as np
import pytest
from harness import aligned_entry, assert_same_bits, narrow, normal, small, wide


def scatter(type, mask="true"):
    return f"""
        kernel k(x: {type}[m, n], rows: i32[m], y: inout {type}[v, n]) grid(cdiv(m, 8)) {{
            let i = bid(0) * 8;
            atomic_add(y[load(rows[i +: 8]), :256], load(x[i +: 8, :256]), mask = {mask});
        }}"""


@pytest.mark.parametrize("width", [256, 200, 100, 50, 25])
@pytest.mark.parametrize("type", ["f32", "f16", "bf16"])
def test_rows_that_collide_all_add(device, type, width):
    x, y = small((21, width), type), small((3, width), type, seed=1)
    rows = np.arange(21, dtype=np.int32) % 5 - 1
    want = wide(y) + (rows == np.arange(3)[:, None]) @ wide(x)
    assert_same_bits(device.kernel(scatter(type))(x, rows, y), narrow(want, type))


@pytest.mark.parametrize("by_rows", [True, False])
def test_a_mask_skips_only_its_own_adds(device, by_rows):
    mask = "(arange(8) % 3 > 0)[:, none]" if by_rows else "arange(256) % 3 > 0"
    x = small((8, 256), "bf16")
    got = device.kernel(scatter("bf16", mask))(x, np.arange(8, dtype=np.int32), np.zeros_like(x))
    kept = np.indices(x.shape)[0 if by_rows else 1] % 3 > 0
    assert_same_bits(got, narrow(np.where(kept, wide(x), 0), "bf16"))


@pytest.mark.parametrize(("type", "suffix"), [("f32", ".v4.f32"), ("bf16", ".noftz.v4.bf16x2")])
def test_adds_of_floats_move_vectors(type, suffix, tmp_path):
    assert f"red.relaxed.gpu.global.add{suffix}" in aligned_entry(scatter(type), tmp_path)


def test_an_access_after_a_loop_does_not_narrow_those_in_it(tmp_path):
    source = """
        kernel k(x: i32[m, 1024], top: inout i32[1024]) grid(m) {
            var best = zeros([1024], i32);
            for i in range(bid(0)) { best = maximum(best, load(x[i])); }
            atomic_max(top, best);
        }"""
    assert "ld.global.nc.v4" in aligned_entry(source, tmp_path)


@pytest.mark.parametrize("width", [1000, 1001, 19992, 20001])
@pytest.mark.parametrize("weights", ["bf16", "f32"])
def test_weights_beside_rows(device, weights, width):
    size = 1024 if width < 1024 else 20480
    kernel = device.kernel(f"""
        kernel k(x: bf16[b, n], w: {weights}[n], y: out bf16[b, n]) grid(b) {{
            let t = load(x[bid(0), :{size}], pad = neg_inf) + load(w[:{size}]);
            store(y[bid(0), :{size}], t - max(t));
        }}""")
    x, w = small((3, width), "bf16", largest=50), small(width, weights, seed=1, largest=50)
    t = wide(x) + wide(w)
    assert_same_bits(kernel(x, w), narrow(t - t.max(1, keepdims=True), "bf16"))


def test_staged_slots_start_on_a_line_of_shared_memory(tmp_path):
    """The cluster's mailbox comes first, and is smaller than a line."""
    source = """
        kernel k(x: bf16[b, 65536], y: out f16[b, 65536]) grid(b) {
            let t = load(x[bid(0)]);
            store(y[bid(0)], t / max(t));
        }"""
    offsets = re.findall(r"cp\.async\.cg\S* \[%r\d+\+(\d+)\]", aligned_entry(source, tmp_path))
    assert {int(offset) % 128 for offset in offsets} == {0}


@pytest.mark.parametrize("width", [1, 15, 33, 127, 129, 40831, 40833, 40943, 40959])
def test_rows_that_end_in_the_head_or_the_last_span_of_a_shifted_tile(device, width):
    kernel = device.kernel("""
        kernel k(x: i8[b, n], y: out i8[b, n]) grid(b) {
            let t = load(x[bid(0), :40960], pad = 1);
            store(y[bid(0), :40960], t + sum(t));
        }""")
    x = small((19, width), "i8", largest=100)
    assert_same_bits(kernel(x), (x + x.sum(1, keepdims=True) + 40960 - width).astype(np.int8))


def test_a_sum_keeps_its_bits_when_its_array_moves_by_16_bytes(device):
    kernel = device.kernel("""
        kernel k(x: f32[b, n], y: out f32[b]) grid(b) {
            store(y[bid(0)], sum(load(x[bid(0), :20480])));
        }""")
    x, sums = normal((4, 20001), "f32"), []
    for offset in 0, 4, 12:
        moved = np.pad(x.ravel(), (offset, 0))[offset:].reshape(x.shape)
        sums.append(kernel(moved))
    assert_same_bits(sums[1], sums[0])
    assert_same_bits(sums[2], sums[0])
