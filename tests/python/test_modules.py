"""Closing and pickling modules and their kernels."""

import gc
import pickle
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import tilec
from numpy.testing import assert_array_equal
from samples import SOURCE

X = np.arange(5, dtype=np.float32)


def test_kernels_outlive_a_close_and_say_so():
    with tilec.compile(SOURCE) as module:
        kernel = module.axpy.fix(TS=16)
        assert_array_equal(kernel(X), 2 * X)
    module.close()
    uses = [kernel, kernel.tune, kernel.explain, module.axpy]
    uses += [lambda _: kernel.fix(), lambda _: kernel.synchronize(stream=0)]
    uses += [lambda _: pickle.dumps(kernel), lambda _: pickle.dumps(module)]
    for use in uses:
        with pytest.raises(tilec.ArgumentError, match="the module is closed"):
            use(X)
    assert repr(kernel) == "<kernel axpy[TS=16, NEGATE](x, y, a, b, tile)>" and "axpy" in module


def test_a_close_leaves_another_load_of_the_source_alone():
    first, second = tilec.compile(SOURCE), tilec.compile(SOURCE)
    first.close()
    assert_array_equal(second.axpy(X), 2 * X)


def test_a_call_that_is_under_way_outlasts_a_close():
    module = tilec.compile("""kernel wait(flags: inout i32[2]) grid(1) {
        atomic_xchg(flags[0], 1);
        for i in range(10_000_000) { if load(flags[1]) == 1 { store(flags[0], 2); break; } }
    }""")
    flags = np.zeros(2, np.int32)
    thread = threading.Thread(target=module.wait, args=[flags])
    thread.start()
    while flags[0] == 0 and thread.is_alive():
        time.sleep(0.001)
    module.close()
    flags[1] = 1
    thread.join()
    assert flags[0] == 2


def test_an_argument_may_close_the_module():
    module = tilec.compile(SOURCE)

    class Closing:
        ndim = 0

        def item(self):
            module.close()
            return 3

    assert_array_equal(module.axpy(X, a=Closing()), 3 * X)


def test_a_kernel_may_be_called_close():
    with tilec.compile("kernel close(y: out i32[1]) grid(1) { store(y, 5); }") as module:
        assert module.close().tolist() == [5] and list(module) == ["close"]
    with pytest.raises(tilec.ArgumentError, match="the module is closed"):
        module.close()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_keep_defines_and_fixed_values(protocol):
    module = tilec.compile(SOURCE, defines={"NEGATE": True})
    originals = module, module.axpy.fix(TS=[48, 96]), module.fill.fix(T="f16")
    copied, axpy, fill = pickle.loads(pickle.dumps(originals, protocol))
    y, tile = axpy(X, tile=np.zeros(1, np.int64))
    assert (y.tolist(), tile.tolist()) == ((-2 * X).tolist(), [48])
    assert list(copied) == list(module) and axpy.statics == originals[1].statics
    assert fill(value=1).dtype == np.float16
    assert_array_equal(copied.axpy(X), -2 * X)
    copied.close()  # what was pickled together is one module again, and not the first one
    with pytest.raises(tilec.ArgumentError, match="the module is closed"):
        axpy(X)
    assert_array_equal(module.axpy(X), -2 * X)


def test_a_pickle_needs_none_of_its_files(tmp_path):
    folder = tmp_path / "source"
    (folder / "lib").mkdir(parents=True)
    (folder / "lib/a.tile").write_text('import "../b.tile"; import "../k.tile"; const A = B + 1;')
    (folder / "b.tile").write_text("const B = 20;")
    (folder / "k.tile").write_text("""import "lib/a.tile"; import "b.tile"; const C = 0;
        kernel k(y: out i32[1]) grid(1) { store(y, A + B + C); }""")
    kernel = tilec.load(folder / "k.tile", defines={"C": 1}).k
    shutil.rmtree(folder)
    again = pickle.loads(pickle.dumps(kernel))
    del kernel
    gc.collect()
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(again))
        == b"[42]\n"
    )
