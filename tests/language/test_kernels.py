"""Static parameters, parameters and clauses."""

import numpy as np
import pytest
from harness import TileError, assert_same_bits, narrow


def floats(*shape):
    return np.zeros(shape, np.float32)


def test_statics_use_earlier_ones_and_defines_replace_them(device):
    source = """kernel k[A = 2, B = A * 3, F = 0.5, ON = true, T = i8](y: out f32[4]) grid(1) {
        store(y[0], B); store(y[1], F); store(y[2], ON); store(y[3], 200 as T);
    }"""
    assert device.kernel(source)().tolist() == [6, 0.5, 1, -56]
    defined = device.kernel(source, A=-5, F="1e3", ON=False, T="u8")
    assert defined().tolist() == [-15, 1000, 0, 200]
    assert device.kernel(source, F="-inf")()[1] == -np.inf


def test_first_fitting_variant_with_the_last_static_fastest(device):
    kernel = device.kernel("""
        kernel k[A in {1, 2, 3}, B in {1, 4}](x: f32[n], y: out i32[]) require(n <= A * B)
            require(A != 2) grid(1)
        {
            static_assert(A != 2, "dropped variants are not checked");
            store(y, 10 * A + B);
        }""")
    assert [kernel(floats(n)) for n in (1, 2, 4, 5)] == [11, 14, 14, 34]
    with pytest.raises(TileError, match=r"n <= A \* B"):
        kernel(floats(13))


def test_a_dropped_variant_s_header_is_not_checked_either(device):
    source = """kernel k[N in {0, 200, 3}](y: out i8[N - 1], v: i8 = N) require(N == 3) grid(1) {
        store(y, v);
    }"""
    assert device.kernel(source)().tolist() == [3, 3]


def test_open_statics_come_from_the_arguments(device):
    source = """kernel k[T, N, M](x: T[N, 2 * M + 1], y: out i32[3]) grid(1) {
        store(y[0], T == bf16); store(y[1], shape(load(x), 0)); store(y[2], shape(zeros([M]), 0));
    }"""
    kernel = device.kernel(
        source, **({"T": "bf16,f32", "N": "3,1", "M": "2,4"} if device.ahead_of_time else {})
    )
    assert kernel(narrow(floats(3, 5), "bf16")).tolist() == [1, 3, 2]
    assert kernel(floats(1, 9)).tolist() == [0, 1, 4]
    with pytest.raises(TileError):
        kernel(floats(1, 8))


def test_an_open_static_with_an_else_needs_no_define(device):
    source = """kernel k[T in {f16, f32}, W else T, N else 3](x: T[2], y: out W[N], w: W[N] = none)
        grid(1) { store(y, N); }"""
    kernel, x, w = device.kernel(source), narrow(floats(2), "f16"), floats(5)
    if device.ahead_of_time:
        with pytest.raises(TileError, match="`w`"):
            kernel(x, w=w)
    mixed = device.kernel(source, W="f32", N=5) if device.ahead_of_time else kernel
    assert_same_bits(mixed(x, w=w), np.full(5, 5, np.float32))
    if not device.ahead_of_time:
        with pytest.raises(TileError, match="`y`"):
            device.kernel(source)(x, w)
    assert_same_bits(device.kernel(source)(x), np.full(3, 3, np.float16))


SIZED = """kernel k[TS = next_pow2(s), H = TS // 2](x: f32[s], y: out i32[]) {} grid(1) {{
    store(y, TS + H);
}}"""


def test_static_from_an_extent(device):
    kernel = device.kernel(SIZED.format(""), **({"TS": "1,4,8"} if device.ahead_of_time else {}))
    assert [kernel(floats(n)) for n in (5, 0, 4, 8, 3)] == [12, 1, 6, 12, 6]


def test_defined_static_must_equal_its_expression_unless_required(device):
    pinned = device.kernel(SIZED.format(""), TS=8)
    assert pinned(floats(5)) == 12
    with pytest.raises(TileError, match=r"TS == next_pow2\(s\)"):
        pinned(floats(4))
    assert device.kernel(SIZED.format("require(s <= TS)"), TS=8)(floats(4)) == 12


def test_a_fn_may_work_out_a_static(device):
    source = """
        fn width(n) { if n <= 16 { return 16; } return 64; }
        kernel k[W = width(n)](x: f32[n], y: out i32[]) grid(1) { store(y, W); }"""
    kernel = device.kernel(source, **({"W": "16,64"} if device.ahead_of_time else {}))
    assert [kernel(floats(n)) for n in (17, 16)] == [64, 16]


def test_scalars_and_their_defaults(device):
    kernel = device.kernel("""
        kernel k[K = 3](y: out f32[3], n: i32, eps: f32 = 1e-5, on: bool = K > 2) grid(1) {
            store(y[0], n as i64); store(y[1], eps); store(y[2], on);
        }""")
    assert kernel(n=1).tolist() == [1, np.float32(1e-5), 1]
    assert kernel(n=42, eps=2.0, on=False).tolist() == [42, 2, 0]


def test_optional_arrays(device):
    kernel = device.kernel("""
        fn plus(x, bias) { if bias == none { return x; } return x + load(bias[:2]); }
        kernel k(x: f32[n], y: out f32[n], bias: f32[n] = none, scale: f32[] = none) grid(1) {
            var v = plus(load(x[:2]), bias);
            if scale != none and load(scale) > 0 { v *= load(scale); }
            store(y[:2], v);
        }""")
    x, three = np.float32([1, 2]), np.array(3, np.float32)
    assert kernel(x).tolist() == [1, 2]
    assert kernel(x, bias=10 * x).tolist() == [11, 22]
    assert kernel(x, scale=three).tolist() == [3, 6]
    assert kernel(x, bias=x, scale=three).tolist() == [6, 12]


def test_unwritten_elements_keep_their_value(device):
    kernel = device.kernel("kernel k(y: out i32[n]) grid(1) { store(y[1], 9); }")
    assert kernel(np.int32([1, 2, 3])).tolist() == [1, 9, 3]


def test_extents_are_solved_and_checked(device):
    kernel = device.kernel("""
        const D = 3;
        kernel k(c: f32[cdiv(d, 2), D], a: f32[2 * d, b + 1], y: out i64[2]) grid(1) {
            static_assert(typeof(d) == i64);
            store(y[0], d); store(y[1], b);
        }""")
    assert kernel(floats(3, 3), floats(10, 7)).tolist() == [5, 6]
    assert kernel(floats(0, 3), floats(0, 1)).tolist() == [0, 0]
    for c, a in [((3, 3), (11, 7)), ((3, 3), (10, 0)), ((2, 3), (10, 7)), ((3, 4), (10, 7))]:
        with pytest.raises(TileError, match="ARGUMENT"):
            kernel(floats(*c), floats(*a))


def test_grid(device):
    kernel = device.kernel("""
        kernel k(y: out i64[a, b, 3], extra: i32) grid(a + extra, b, min(num_sms, 1) + 2) {
            store(y[bid(0), bid(1), bid(2)], num_blocks(0) * 100 + num_blocks(1) * 10 + bid(2));
        }""")
    assert (kernel(np.zeros((2, 4, 3), np.int64), 1) == [340, 341, 342]).all()
    for empty in (-2, -7):
        assert not kernel(np.zeros((2, 4, 3), np.int64), empty).any()


def test_missing_grid_axes_have_one_block(check):
    check({"bid(2)": 0, "num_blocks(1)": 1})


def test_require_says_why(device):
    kernel = device.kernel("""kernel k(y: out f32[n], p: f32)
        require(n % 4 == 0, "whole vectors") require(p >= 0 and p < 1) grid(1)
        { store(y[0], p); }""")
    assert kernel(floats(4), 0.5)[0] == 0.5
    with pytest.raises(TileError, match="whole vectors"):
        kernel(floats(5), 0.5)
    with pytest.raises(TileError, match="p < 1"):
        kernel(floats(4), 1.0)


@pytest.mark.parametrize("hint", ["warps = 1", "warps = 8, stages = 2", "cluster = 1"])
def test_hints_do_not_change_the_meaning(device, hint):
    source = f"kernel k(y: out i64[]) hint({hint}) grid(1) {{ store(y, sum(arange(48))); }}"
    assert device.kernel(source)() == 48 * 47 // 2


def test_assert_records_the_first_failure_and_runs_on(device):
    kernel = device.kernel("""kernel k(x: i32[4], y: out i32[]) grid(1) {
        assert(load(x), "not zero");
        assert(load(x) > 1, "above one");
        store(y, 5);
    }""")
    with pytest.raises(TileError, match=r"\.tile:2.*not zero|not zero.*\.tile:2"):
        kernel(np.int32([2, 0, 2, 2]))
    assert kernel(np.int32([2, 2, 2, 2])) == 5


def test_print(device):
    kernel = device.kernel("""kernel k(x: bf16[2], y: out i32[]) grid(1) {
        print("x is", load(x), 7, arange(1)); print("end"); store(y, 1);
    }""")
    assert kernel(narrow([1.5, 2], "bf16")) == 1
    if device.kind == "cpu":
        assert kernel.printed == [
            f"[0, 0, 0] {line}" for line in ("x is[0]: 1.5 7", "x is[1]: 2 7", "x is[0]: 0", "end")
        ]


def test_a_default_may_follow_from_the_named_extents(device):
    kernel = device.kernel("""
        kernel k(x: f32[n], y: out f32[1], scale: f32 = 1 / sqrt(n)) require(scale < 1) grid(1) {
            store(y[0], scale);
        }""")
    ones = np.ones(64, np.float32)
    assert [kernel(ones[:n])[0] for n in (4, 64, 4)] == [0.5, 0.125, 0.5]
    assert kernel(ones[:4], scale=0.75)[0] == 0.75
    with pytest.raises(TileError, match="scale < 1"):
        kernel(ones[:1])
