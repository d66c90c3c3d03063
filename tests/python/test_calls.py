"""The package on NumPy arrays, which run on the interpreter."""

import copy
import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest
import tilec
from numpy.testing import assert_allclose, assert_array_equal
from samples import LISTS, ROOT, SOURCE, softmax
from tilec import _extents

kernels = tilec.compile(SOURCE)
X = np.arange(5, dtype=np.float32)
DTYPES = [np.dtype(code) for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()] + [
    np.dtype(type_)
    for type_ in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
]


class Foreign:
    """An array of some other framework, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_softmax_from_a_file(dtype):
    x = (np.random.default_rng(0).normal(size=(3, 100)) * 3).astype(dtype)
    y = tilec.load(ROOT / "kernels/softmax.tile").softmax(x)
    assert type(y) is np.ndarray and y.dtype == dtype
    limits = ml_dtypes.finfo(dtype)
    tolerance = {"rtol": max(float(limits.eps), 1e-5), "atol": float(limits.smallest_subnormal)}
    assert_allclose(y.astype(np.float64), softmax(x), **tolerance)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_passes_and_is_allocated(dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype)
    y = kernels.copy(x)
    assert y.dtype == dtype and y.tobytes() == x.tobytes()


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("view", [np.s_[:, :], np.s_[::-1, 1::3], np.s_[2:3, ::-2], np.s_[:0]])
def test_any_strides(view, wrap):
    x = np.arange(60, dtype=np.int16).reshape(6, 10)
    whole = np.zeros((10, 6), np.int16).T
    kernels.copy(wrap(x[view]), wrap(whole[view]))
    assert_array_equal(whole[view], x[view])
    assert whole.sum() == x[view].sum()
    assert_array_equal(kernels.copy(wrap(x[view])), x[view])


def test_a_read_only_broadcast_is_an_input():
    x = np.broadcast_to(X, (3, 5))
    assert_array_equal(kernels.copy(x), x)


def test_arguments_by_position_and_name():
    y = np.empty_like(X)
    assert kernels.axpy(X, y) is y
    assert_array_equal(y, 2 * X)
    assert_array_equal(kernels.axpy(X, None, 3), 3 * X)
    assert_array_equal(kernels.axpy(b=X, a=np.float16(0.5), x=X), 1.5 * X)
    assert_array_equal(kernels.axpy(X, a=None, b=None), 2 * X)


def test_results_are_the_out_arrays():
    low, sums = kernels.halves(np.ones((2, 12), np.float32))
    assert low.shape == (2, 6) and sums.tolist() == [[4, 2], [4, 2]]
    counts = np.zeros(3, np.int32)
    assert kernels.bump(counts, 7) is None and counts.tolist() == [7, 7, 7]


def test_more_leading_axes_than_the_library_takes():
    whole = np.random.default_rng(0).standard_normal((2, 3, 1, 2, 2, 4, 2, 5), np.float32)
    for x in whole, whole[:, 1:].swapaxes(0, 4), whole[:0]:
        assert_allclose(tilec.kernels.softmax(x), softmax(x).astype("f4"), rtol=1e-5, strict=True)
    y, weight = np.empty_like(whole), np.ones(5, np.float32)
    given, mean, _ = tilec.kernels.layer_norm(whole, weight, weight, y)
    assert given is y
    assert_allclose(mean, whole.mean(-1), atol=1e-6, strict=True)
    with pytest.raises(tilec.ArgumentError, match="the leading axes of 'output' are"):
        tilec.kernels.softmax(whole, y.swapaxes(0, 1))
    with pytest.raises(tilec.ArgumentError, match="has rank 8, but must have rank 1 to 6"):
        tilec.kernels.softmax(np.zeros([2] * 8, np.float32).T)


def test_lists_of_arrays():
    spread, xs = tilec.compile(LISTS).spread, (X + 1, np.ones((2, 3, 4), np.float32).T)
    references = sys.getrefcount(xs[0])
    ys, firsts = spread(xs)
    assert isinstance(ys, list) and list(firsts) == [1, 1]
    for x, y in zip(xs, ys, strict=True):
        assert_array_equal(y, 2 * x, strict=True)
    assert spread(xs, ys)[0][1] is ys[1] and spread([])[0] == []
    assert "a grid of 4 x 1 x 1" in spread.explain(xs).plan
    after = sys.getrefcount(xs[0])
    assert after == references
    for bad, message in (X, "must be a list or a tuple"), ([X, None], r"cannot pass 'xs\[1\]'"):
        with pytest.raises(tilec.ArgumentError, match=message):
            spread(bad)


def test_static_parameters_by_name():
    tile = np.zeros(1, np.int64)
    for statics, expected in ({}, 32), ({"TS": 128}, 128), ({"TS": np.int8(7)}, 7), ({}, 32):
        assert kernels.axpy(X, tile=tile, **statics)[1].tolist() == [expected]
    assert kernels.axpy.fix(TS=[48, 96])(X, tile=tile)[1].tolist() == [48]
    assert_array_equal(kernels.axpy(X, NEGATE=True), -2 * X)
    assert_array_equal(tilec.compile(SOURCE, defines={"NEGATE": True}).axpy(X), -2 * X)


@pytest.mark.parametrize("type_", ["bf16", "bfloat16", ml_dtypes.bfloat16, DTYPES[-3]])
def test_a_type_is_named_in_any_way(type_):
    y = kernels.fill(value=1.5, T=type_)
    assert y.dtype == ml_dtypes.bfloat16 and y.tolist() == [1.5] * 3


def test_equal_static_values_of_different_meaning_are_kept_apart():
    constant = tilec.compile("kernel k[V](y: out f32[1]) grid(1) { store(y[0], V); }").k
    for value in 0.0, -0.0, 1, True, float("-inf"), 1e-30, 1e30:
        assert constant(V=value).tobytes() == np.float32(value).tobytes()


@pytest.mark.parametrize("type_, value", [("i64", -(2**63)), ("u64", 2**64 - 1), ("bool", True)])
def test_scalars_keep_every_bit(type_, value):
    assert kernels.fill(value=value, T=type_).tolist() == [value] * 3


READ_ONLY = np.frombuffer(bytes(20), np.float32)
REFUSALS = [
    (lambda: kernels.axpy(), "x"),
    (lambda: kernels.axpy(X, X, 1, X, X, X), "6 arguments are given, but it takes at most 5"),
    (lambda: kernels.axpy(X, x=X), "'x' is given both by position and by name"),
    (lambda: kernels.axpy(X, alpha=1), r"no parameter named 'alpha'.*axpy\[TS, NEGATE\]\(x, y, a"),
    (lambda: kernels.axpy([1.0]), "'x': it must be an array, not list"),
    (lambda: kernels.axpy(1.0), "'x': it must be an array, not float"),
    (lambda: kernels.axpy(X, a=X), "'a' must be a number, not ndarray"),
    (lambda: kernels.axpy(X, a="2"), "'a' must be a number, not str"),
    (lambda: kernels.axpy(X, TS=object()), "static parameter 'TS' takes a number"),
    (lambda: kernels.axpy(X, TS=[]), "static parameter 'TS' takes a number"),
    (lambda: kernels.axpy(X.astype("c8")), "'x': its type is complex64"),
    (lambda: kernels.axpy(Foreign(X.astype("c8"))), "'x': its type is"),
    (lambda: kernels.axpy(X.astype(">f4")), "'x': its bytes are swapped"),
    (lambda: kernels.axpy(np.zeros(4, "f4,i1")["f0"]), "'x': its strides are not whole elements"),
    (lambda: kernels.axpy(X.astype("i4")), "i32"),
    (lambda: kernels.axpy(X, X[:3].copy()), "3"),
    (lambda: kernels.axpy(X.reshape((1,) * 7 + (5,))), "8"),
    (lambda: kernels.axpy(X, READ_ONLY), "'y': the kernel writes it, but it is read-only"),
    (lambda: kernels.fill(value=2**64), "'value' does not fit in 64 bits"),
    (lambda: kernels.fill(value=-(2**63) - 1), "'value' does not fit in 64 bits"),
    (lambda: kernels.fill(value=1.5), "value"),
    (lambda: kernels.bump(np.zeros(200, np.int32)), "n <= TS"),
    (lambda: kernels.axpy.tune(X), "tuning times the GPU"),
    (lambda: kernels.axpy(np.ma.masked_equal(X, 1)), "'x': a kernel cannot see its mask"),
    (lambda: kernels.axpy(X, stream="main"), "expected a CUDA stream or its handle, not 'main'"),
    (lambda: kernels.axpy(X, stream=7), "expected a CUDA stream or its handle, not 7"),
    (lambda: kernels.axpy(X, stream=True), "expected a CUDA stream or its handle, not True"),
    (lambda: kernels.axpy.explain(X.astype("i4")), "i32"),
    (lambda: tilec.compile(ROOT), "load takes a path"),
]


@pytest.mark.parametrize("call, message", REFUSALS, ids=[message for _, message in REFUSALS])
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        call()


def test_a_compile_error_has_its_place_and_survives_pickling():
    with pytest.raises(tilec.CompileError) as caught:
        tilec.compile("kernel k(x: f32[1]) grid(1) {\n  let y = z;\n}", name="é.tile").k(X[:1])
    error = pickle.loads(pickle.dumps(caught.value))
    assert type(error) is tilec.CompileError and error.code == "TILE_ERROR_COMPILE"
    assert "é.tile:2:11: error:" in str(error) and "let y = z;" in str(error)


def test_other_errors(tmp_path):
    with pytest.raises(tilec.FileError, match="absent.tile"):
        tilec.load(tmp_path / "absent.tile")
    with pytest.raises(tilec.NotFoundError, match="'cpy'.*copy, axpy"):
        kernels.cpy(X)
    with pytest.raises(tilec.KernelAssertionError, match="x must be positive"):
        kernels.positive(X[:1])
    assert kernels.positive(X[1:2]) is None


def test_print_goes_to_sys_stdout(capsys):
    tilec.compile('kernel k(x: i32) grid(1) { print("x is", x); }').k(42)
    assert capsys.readouterr().out.endswith("x is: 42\n")


def test_imports_are_found_from_the_name():
    path = ROOT / "kernels/swiglu.tile"
    one = np.ones((1, 1), np.float32)
    y = tilec.compile(path.read_text(), name=path).swiglu(one, one)
    assert_allclose(y, 1 / (1 + np.exp(-1)), rtol=1e-5)


def test_a_module_and_its_kernels_describe_themselves():
    assert list(kernels) == ["copy", "axpy", "halves", "bump", "fill", "positive"]
    assert "copy" in kernels and kernels["copy"] is kernels.copy and not hasattr(kernels, "cpy")
    assert kernels.halves.params[2] == ("sums", "out", ("b", "cdiv(d, 4)"), False)
    assert kernels.axpy.fix(TS=64).statics == {"TS": "64", "NEGATE": None}
    assert_array_equal(copy.deepcopy(kernels).axpy(X), 2 * X)


def test_a_kernel_outlives_its_module():
    kernel = tilec.compile(SOURCE).axpy.fix(TS=16)
    gc.collect()
    assert_array_equal(kernel(X), 2 * X)


def test_calls_leak_no_references():
    x, kernel = X.copy(), kernels.axpy
    calls = [
        lambda: kernel(x, x, b=x, TS=32),
        lambda: kernel(x, stream=None),
        lambda: pickle.loads(pickle.dumps(kernel))(x),
        lambda: kernel(Foreign(x), NEGATE=[False]),
        lambda: pytest.raises(tilec.Error, kernel, x, x, x),
        lambda: pytest.raises(tilec.Error, kernel, x, x=x),
        lambda: pytest.raises(tilec.Error, kernel, x, b=x, unknown=x),
    ]

    def after(rounds):
        for call in calls * rounds:
            call()
        # CPython's method cache keeps a varying number of the names that were looked up.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        return sys.getrefcount(x), sys.getrefcount(kernel), sys.getallocatedblocks()

    before, later = after(50), after(200)
    assert later[:2] == before[:2] and later[2] - before[2] < 100


def test_other_threads_run_during_a_call():
    """The kernel ends only when this thread has seen it start, and has answered."""
    wait = tilec.compile("""kernel wait(flags: inout i32[2]) grid(1) {
        atomic_xchg(flags[0], 1);
        for i in range(10_000_000) { if load(flags[1]) == 1 { store(flags[0], 2); break; } }
    }""").wait
    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=wait, args=[flags])
    thread.start()
    while flags[0] == 0 and thread.is_alive():
        time.sleep(0.001)
    flags[1] = 1
    thread.join()
    assert flags[0] == 2


@pytest.mark.parametrize(
    "grid, body", [(1, "while true { store(y[0], 1); }"), (2**30, "store(y[0], 1);")]
)
def test_ctrl_c_stops_the_interpreter(grid, body):
    endless = tilec.compile(f"kernel k(y: inout i32[1]) grid({grid}) {{ {body} }}").k
    y = np.zeros(1, np.int32)

    def interrupt():
        while not y[0]:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        endless(y)
    signal.signal(signal.SIGINT, previous)
    assert_array_equal(kernels.axpy(X), 2 * X)


def test_a_kernels_own_names_come_before_the_stream():
    module = tilec.compile("""
        kernel a(y: out i64[1], stream: i64) grid(1) { store(y, stream); }
        kernel b[stream = 1](y: out i64[1], stream_: i64) grid(1) { store(y, stream + stream_); }
    """)
    assert module.a(stream=7, stream_=None).tolist() == [7]
    assert module.b(stream=7, stream_=8, stream__=None).tolist() == [15]
    with pytest.raises(tilec.ArgumentError, match="expected a CUDA stream"):
        module.a(stream=7, stream_=7)


def test_explain_gives_the_entry_for_these_arguments():
    y = np.zeros_like(X)
    narrow, wide = kernels.axpy.explain(X, y), kernels.axpy.explain(X, TS=1024)
    assert "TS=32" in narrow.plan and "TS=1024" in str(wide) and not y.any()
    assert ".entry" in narrow.ptx and narrow.ptx != wide.ptx


@pytest.mark.parametrize("from_file", [False, True])
def test_strict_fp_reaches_the_compiler(from_file, tmp_path):
    source = "kernel k(x: f32[256], y: out f32[256]) grid(1) { store(y, load(x) * load(x) + 1); }"
    (tmp_path / "k.tile").write_text(source)
    open_, what = (tilec.load, tmp_path / "k.tile") if from_file else (tilec.compile, source)
    x, strict = np.ones(256, np.float32), open_(what, strict_fp=True).k
    assert strict.explain(x).ptx != open_(what).k.explain(x).ptx
    assert strict.explain(x).ptx == pickle.loads(pickle.dumps(strict)).explain(x).ptx


@pytest.mark.parametrize("from_file", [False, True])
def test_reproducible_reaches_the_compiler(from_file, tmp_path):
    source = "kernel k(x: f32[256], y: out f32[1]) grid(1) { store(y[0], sum(load(x))); }"
    (tmp_path / "k.tile").write_text(source)
    open_, what = (tilec.load, tmp_path / "k.tile") if from_file else (tilec.compile, source)
    x, kernel = np.ones(256, np.float32), open_(what, reproducible=True).k
    assert "reproducible" not in open_(what).k.explain(x).plan
    assert "reproducible" in pickle.loads(pickle.dumps(kernel)).explain(x).plan


def test_importing_needs_no_framework():
    script = "import sys, tilec; assert not {'numpy', 'torch', 'cupy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ)


@pytest.mark.parametrize(
    "text, size", [("n", 6), ("2 * n", 12), ("n * 3 + 1", 19), ("20 - n", 14), ("k * (n - 1)", 20)]
)
def test_extents_are_solved_and_evaluated(text, size):
    names = _extents.Names(kernels.copy)
    _extents.solve([(text, size), ("cdiv(n, 4)", 2), ("k", 4)], names)
    assert names == {"n": 6, "k": 4} and _extents.evaluate(text, names) == size
    with pytest.raises(_extents.Unknown):
        _extents.evaluate("isqrt(n)", names)
