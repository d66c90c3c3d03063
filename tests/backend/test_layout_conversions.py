"""Elements move between layouts in registers, by shuffles, or through shared memory: whichever is
the cheapest that can do it. Each case's expression is both tile source and Python."""

import re

import numpy as np
import pytest
from harness import KERNELS, TYPES, aligned_entry, assert_same_bits, narrow, small, tilec, wide

REGISTERS, SHUFFLES, SHARED = "registers", "shuffles", "shared"

NUMPY = {
    "none": None,
    "f32": np.float32,
    "arange": np.arange,
    "broadcast": np.broadcast_to,
    "reshape": np.reshape,
    "transpose": np.transpose,
    "zeros": np.zeros,
    "sum": np.sum,
    "cat": lambda *tiles, axis: np.concatenate(tiles, axis),
    "take": np.take_along_axis,
}

# The grade, the type and shape of x, and the result.
CASES = {
    "halves": (REGISTERS, "bf16", (32, 128), "cat(-x[:, 64:], x[:, :64] * 2, axis = 1) + x"),
    "halves of one row": (REGISTERS, "f32", (4096,), "x[:2048] * x[2048:]"),
    "upper and lower rows": (REGISTERS, "f32", (32, 64), "x[:16] - x[16:]"),
    "thirds": (REGISTERS, "f32", (16, 192), "x[:, :64] * x[:, 64:128] + x[:, 128:]"),
    "halves by a reshape": (
        REGISTERS,
        "bf16",
        (16, 256),
        "reshape(x, [16, 2, 128])[:, 0] * reshape(x, [16, 2, 128])[:, 1]",
    ),
    "even and odd": (REGISTERS, "bf16", (32, 128), "x[:, 0::2] * x[:, 1::2]"),
    "swapped pairs": (
        REGISTERS,
        "e4m3",
        (32, 128),
        "reshape(cat(x[:, 1::2, none], x[:, 0::2, none], axis = 2), [32, 128])",
    ),
    "unpacked pairs": (
        REGISTERS,
        "i8",
        (2048,),
        "reshape(cat((x + 1)[:, none], (x * 2)[:, none], axis = 1), [4096])",
    ),
    "a start": (REGISTERS, "f32", (8, 256), "x[:, :200]"),
    "neighbours by take": (
        REGISTERS,
        "f16",
        (8, 256),
        "take(x, broadcast(arange(256) ^ 3, [8, 256]), axis = 1)",
    ),
    "a reversal": (SHUFFLES, "bf16", (16, 256), "x[:, ::-1]"),
    "a reversal of 64 bits": (SHUFFLES, "i64", (8, 64), "x[:, ::-1]"),
    "a shift": (SHUFFLES, "f32", (8, 256), "x - cat(zeros([8, 1], f32), x[:, :-1], axis = 1)"),
    "a roll": (SHUFFLES, "f32", (8, 256), "cat(x[:, 1:], x[:, :1], axis = 1)"),
    "a column": (SHUFFLES, "f32", (32, 64), "x - x[:, 5:6]"),
    "an element": (SHUFFLES, "f32", (128,), "x - x[77]"),
    "a butterfly": (
        SHUFFLES,
        "f32",
        (32, 64),
        "take(x, broadcast(arange(64) ^ 9, [32, 64]), axis = 1)",
    ),
    "an irregular order": (SHUFFLES, "i32", (128,), "take(x, arange(128) * 21 % 128, axis = 0)"),
    "an index in the data": (SHUFFLES, "i32", (8, 64), "take(x, x[:, :1] * 9 & 63, axis = 1)"),
    "a roll over warps": (SHARED, "f32", (8192,), "cat(x[1:], x[:1], axis = 0)"),
    "a row": (SHARED, "f32", (512, 16), "x - x[77:78]"),
    "a large transpose": (SHARED, "f32", (64, 64), "transpose(x) + x"),
    "a gather of whole rows": (SHARED, "i32", (8, 256), "take(x, x * 9 & 255, axis = 1)"),
}


def grade_of(ptx):
    return SHARED if "st.shared" in ptx else SHUFFLES if "shfl" in ptx else REGISTERS


def case(name, hint=""):
    _, type, shape, expression = CASES[name]
    x = small(shape, type)
    want = eval(expression, NUMPY | {"x": wide(x) if type[0] != "i" else x.astype(np.int64)})
    want = narrow(want, type) if type[0] != "i" else want.astype(TYPES[type])
    source = f"""
        kernel k(input: {type}{list(shape)}, y: out {type}{list(want.shape)}) grid(1) {hint} {{
            let x = load(input);
            store(y, ({expression}) as {type});
        }}"""
    return source, x, want


@pytest.mark.parametrize("name", CASES)
def test_the_cheapest_grade_is_taken(name, tmp_path):
    assert grade_of(aligned_entry(case(name)[0], tmp_path)) == CASES[name][0]


@pytest.mark.parametrize("hint", ["", "hint(warps = 3)"])
@pytest.mark.parametrize("name", CASES)
def test_elements_arrive(device, name, hint):
    source, x, want = case(name, hint)
    assert_same_bits(device.kernel(source)(x), np.ascontiguousarray(want))


@pytest.mark.parametrize(
    ("name", "count"),
    [("a reversal", 8), ("a shift", 4), ("a column", 2)],
    ids=["a pair goes in one word", "senders select", "one for each row"],
)
def test_no_shuffle_is_wasted(name, count, tmp_path):
    assert aligned_entry(case(name)[0], tmp_path).count("shfl") == count


def test_slices_that_leave_their_warps_share_one_trip(tmp_path):
    assert aligned_entry(case("a roll over warps")[0], tmp_path).count("bar.sync") == 1


def test_a_small_slice_takes_little_of_its_tile_to_shared_memory(tmp_path):
    assert aligned_entry(case("a row")[0], tmp_path).count("st.shared") <= 2  # of 8 vectors


SUMS_AS_A_ROW = """
    kernel k(x: f32[8, 8], y: out f32[8, 8]) grid(1) {
        let v = load(x);
        store(y, v - sum(v, axis = 1)[none, :]);
    }"""


def test_a_reduction_meets_another_layout_by_shuffles(tmp_path):
    assert grade_of(aligned_entry(SUMS_AS_A_ROW, tmp_path)) == SHUFFLES


def test_a_reduction_meets_another_layout(device):
    x = small((8, 8), "f32")
    assert_same_bits(device.kernel(SUMS_AS_A_ROW)(x), x - x.sum(1))


def gated_product(gate, up, type):
    return f"""
        kernel k(a: bf16[128, n], b: bf16[n, 128], y: out {type}[128, 64]) grid(1) {{
            var acc = zeros([128, 128], f32);
            for p in range(0, n, 64) {{ acc = mma(load(a[:, p +: 64]), load(b[p +: 64]), acc); }}
            store(y, maximum(acc[:, {gate}], 0) * acc[:, {up}]);
        }}"""


GATES = [(":64", "64:", "bf16"), ("0::2", "1::2", "f32"), ("0::2", "1::2", "bf16")]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_120"])
@pytest.mark.parametrize("gates", GATES, ids=str)
def test_an_accumulator_is_sliced_in_registers(gates, arch, tmp_path):
    (tmp_path / "k.tile").write_text(gated_product(*gates))
    entry = tilec(tmp_path / "k.tile", "--arch", arch, "-o", "-").split("// tilec entry")[1]
    # Only the narrow result of every other column is turned round, so that it is stored in vectors.
    turned = {".u16"} if gates == GATES[2] else set()
    assert set(re.findall(r"st\.shared(\S+)", entry)) == turned
    assert "st.global.u16" not in entry


@pytest.mark.parametrize("gates", GATES, ids=str)
def test_a_gated_product(device, gates):
    a, b = small((128, 128), "bf16"), small((128, 128), "bf16", seed=1)
    gate, up = (eval(f"acc[:, {part}]", {"acc": wide(a) @ wide(b)}) for part in gates[:2])
    want = narrow((np.maximum(gate, 0) * up).astype(np.float32), gates[2])
    np.testing.assert_array_equal(wide(device.kernel(gated_product(*gates))(a, b)), wide(want))


def test_a_shuffle_is_outside_the_guards_of_a_masked_store(device):
    kernel = device.kernel("""
        kernel k(x: f32[4, 128], y: inout f32[4, n], limit: i32) grid(1) {
            store(y[:, :128], load(x)[:, ::-1], mask = arange(128) % 7 < limit);
        }""")
    x = np.arange(512, dtype=np.float32).reshape(4, 128)
    want = np.where(np.arange(100) % 7 < 5, x[:, :27:-1], 0)
    assert_same_bits(kernel(x, np.zeros((4, 100), np.float32), 5), want)


def sorter(rows, length, type="f32"):
    return f"""
        kernel k(x: {type}[{rows}, {length}], y: out i32[{rows}, {length}]) grid(1) {{
            store(y, argsort(load(x), axis = 1));
        }}"""


def test_a_sort_of_short_rows_needs_no_shared_memory(tmp_path):
    assert grade_of(aligned_entry(sorter(4, 256), tmp_path)) == SHUFFLES


@pytest.mark.parametrize("type", ["f32", "i64"])
@pytest.mark.parametrize(
    "shape", [(40, 2), (8, 3), (4, 100), (4, 256), (2, 257), (1, 2048)], ids=str
)
def test_sorts(device, shape, type):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(TYPES[type])
    want = np.argsort(x, axis=1, kind="stable").astype(np.int32)
    assert_same_bits(device.kernel(sorter(*shape, type))(x), want)


def test_random_numbers_are_interleaved_in_registers():
    ptx = tilec(KERNELS / "dropout.tile", "--arch", "sm_90a", "-o", "-")
    assert grade_of(ptx.split("// tilec entry")[1]) == REGISTERS


def test_a_few_indices_are_loaded_where_they_are_used():
    ptx = tilec(KERNELS / "embedding.tile", "-DI=i32", "--arch", "sm_90a", "-o", "-")
    assert grade_of(ptx.split("// tilec entry")[1]) == REGISTERS
