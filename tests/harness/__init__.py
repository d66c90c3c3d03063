"""Runs kernels on NumPy arrays, in this process, on any device.

    def test_double(device):
        double = device.kernel('''
            kernel double[T](x: T[n], y: out T[n]) grid(cdiv(n, 64)) {
                store(y[bid(0) * 64 +: 64], 2 * load(x[bid(0) * 64 +: 64]));
            }''', T="bf16")
        x = normal(100, "bf16")
        assert_close(double(place(x, "strided")), 2 * wide(x))

$TILEC_BUILD is the build folder. A sanitized build needs the IN_PROCESS option of
tilec_add_pytest().
"""

from .arrays import LAYOUTS, blank, normal, place, small
from .devices import KERNELS, aligned_entry, run_tool, tilec, with_hint
from .kernel import Unsteady
from .library import TileError
from .numerics import DTYPES, FLOATS, TYPES, assert_close, assert_same_bits, narrow, wide

__all__ = [
    "DTYPES",
    "FLOATS",
    "KERNELS",
    "LAYOUTS",
    "TYPES",
    "TileError",
    "Unsteady",
    "aligned_entry",
    "assert_close",
    "assert_same_bits",
    "blank",
    "narrow",
    "normal",
    "place",
    "run_tool",
    "small",
    "tilec",
    "wide",
    "with_hint",
]
