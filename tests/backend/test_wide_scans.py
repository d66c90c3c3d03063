"""Scans of tiles too wide for registers, which run in the loop of whatever takes their result."""

import numpy as np
import pytest
from harness import aligned_entry, assert_same_bits, narrow, small, wide

ROW = "kernel k(x: f32[b, n], y: out f32[b, n]) grid(b) {{ let i = bid(0); {} }}"
X = "load(x[i, :20480])"

# Each has a kernel's body, and what it does to an array of rows.
USES = {
    "stored": (f"store(y[i, :20480], cumsum({X}));", lambda x: x.cumsum(1)),
    "beside its staged operand": (
        f"let t = {X}; let top = max(t); store(y[i, :20480], t + cumsum(t - top));",
        lambda x: x + (x - x.max(1, keepdims=True)).cumsum(1),
    ),
    "two in one store": (
        f"let t = {X}; store(y[i, :20480], cumsum(t) - cumsum(abs(t)));",
        lambda x: x.cumsum(1) - abs(x).cumsum(1),
    ),
    "scanned again": (
        f"store(y[i, :20480], cumsum((cumsum({X}) > 0) as f32));",
        lambda x: (x.cumsum(1) > 0).cumsum(1),
    ),
    "reduced": (
        f"let t = {X}; store(y[i, :20480], t + sum(cumsum(abs(t)) < 9000));",
        lambda x: x + (abs(x).cumsum(1) < 9000).sum(1, keepdims=True),
    ),
    "reduced and stored": (
        f"let c = cumsum({X}); store(y[i, :20480], c - max(c));",
        lambda x: x.cumsum(1) - x.cumsum(1).max(1, keepdims=True),
    ),
    "afresh in each trip": (
        f"for j in range(3) {{ store(y[i, :20480], cumsum({X} + j)); }}",
        lambda x: (x + 2).cumsum(1),
    ),
    "once for all trips": (
        f"let c = cumsum({X}); for j in range(3) {{ store(y[i, :20480], c + j); }}",
        lambda x: x.cumsum(1) + 2,
    ),
}


@pytest.mark.parametrize("width", [20000, 17001])
@pytest.mark.parametrize("use", USES)
def test_a_use_of_a_wide_scan(device, use, width):
    body, reference = USES[use]
    x = small((2, width), "f32")
    assert_same_bits(device.kernel(ROW.format(body))(x), narrow(reference(wide(x)), "f32"))


@pytest.mark.parametrize("cluster", [2, 8])
@pytest.mark.parametrize("use", USES)
def test_a_scan_over_a_cluster(device, use, cluster):
    body, reference = USES[use]
    kernel = device.kernel(ROW.format(body).replace("grid", f"hint(cluster = {cluster}) grid"))
    x = small((9, 20000), "f32")
    assert_same_bits(kernel(x), narrow(reference(wide(x)), "f32"))


def test_in_place(device):
    x = small((2, 20000), "f32")
    want = x.cumsum(1)
    assert_same_bits(device.kernel(ROW.format(USES["stored"][0]))(x, x), want)


def test_a_scan_gives_the_positions_of_a_store(device):
    kernel = device.kernel("""
        kernel k(x: i32[n], kept: inout i32[n]) grid(1) {
            let t = load(x[:20480]);
            store(kept[cumsum(t > 0) - 1], t, mask = t > 0);
        }""")
    x = small(20000, "i32")
    assert_same_bits(kernel(x, np.zeros_like(x)), np.pad(x[x > 0], (0, (x <= 0).sum())))


@pytest.mark.parametrize("shape", [(3, 8192), (4096, 8), (160, 160)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_along_one_axis_is_reduced_along_the_other(device, shape, axis):
    kernel = device.kernel(f"""
        fn last_set(earlier, later) {{ return where(later != 0, later, earlier); }}
        kernel k(x: i32{list(shape)}, y: out i32[{shape[axis]}]) grid(1) {{
            store(y, sum(scan(load(x), last_set, axis = {axis}), axis = {1 - axis}));
        }}""")
    x = small(shape, "i32", largest=1)
    latest = np.maximum.accumulate(np.where(x != 0, np.indices(shape)[axis], 0), axis)
    assert_same_bits(kernel(x), np.take_along_axis(x, latest, axis).sum(1 - axis, dtype=np.int32))


def test_a_row_wider_than_shared_memory_streams_through(tmp_path):
    source = """
        kernel k(x: bf16[b, 131072], y: out f32[b, 131072]) grid(b) {
            store(y[bid(0)], cumsum(load(x[bid(0)])));
        }"""
    assert 0 < aligned_entry(source, tmp_path).count("st.global.v4") <= 4
