"""The extension's short cuts past tilec._tensors, on a stand-in for PyTorch, so that they are
checked where it is missing. A layout lasts as long as its process, so this has one to itself."""

import ctypes
import struct
import subprocess
import sys

import numpy as np
import pytest
import tilec
from samples import SOURCE
from tilec import _arrays, _native

PLAIN, NEGATED, TRACER = 1, 3, 24


class Tensor:
    """Its TensorImpl is the contents of a bytes object."""

    __slots__ = ("_impl", "counter", "requires_grad")
    array = np.ones(4, np.float32)
    __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __init__(self, keys=PLAIN, tracked=False, requires_grad=False):
        self.counter, self.requires_grad = (ctypes.c_uint32 * 2)(), requires_grad
        self._impl = struct.pack("3Q", keys, tracked, ctypes.addressof(self.counter))


def check_short_cuts():
    asked, thread, forward_ad = [], {"keys": (), "grad": True}, {"_current_level": -1}
    kernels = tilec.compile(SOURCE)
    _arrays.classify = lambda class_: (None, class_ is Tensor)

    def tensor_function(function):
        def answer(kernel, name, tensor):
            asked.append(f"{function} {name}")
            return "dropped" if function == "gradient_warning" and tensor.requires_grad else None

        return answer

    def questions(x, y):
        asked.clear()
        kernels.axpy(x, y, a=1)
        return ", ".join(asked)

    _arrays.tensor_function = tensor_function
    x, y, weight = Tensor(), Tensor(), Tensor(tracked=True, requires_grad=True)
    assert questions(x, y) == (
        "admit x, admit y, gradient_warning x, gradient_warning y, mark_written y"
    )

    has_key = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint16)(lambda key: key in thread["keys"])
    grad_is_enabled = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: thread["grad"])
    requires_grad = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(
        lambda impl: impl == id(weight._impl)
    )
    callbacks = has_key, grad_is_enabled, requires_grad
    functions = (ctypes.cast(each, ctypes.c_void_p).value for each in callbacks)
    start = bytes.__basicsize__ - 1
    offsets = object.__basicsize__, start, start + 8, start + 16, 4
    _native.trust(x, (*offsets, *functions, (12, 46, TRACER), forward_ad))
    assert questions(x, y) == "" and (list(x.counter), list(y.counter)) == ([0, 0], [0, 1])
    assert questions(x, Tensor(NEGATED)) == "admit y"
    assert questions(Tensor(tracked=True), y) == ""

    with pytest.warns(UserWarning, match="dropped"):
        assert questions(weight, y) == "gradient_warning x"
    thread["grad"] = False
    assert questions(weight, y) == ""
    forward_ad["_current_level"] = 0
    assert questions(Tensor(tracked=True), y) == "gradient_warning x"
    thread["keys"] = (TRACER,)
    assert questions(x, y) == "admit x"


def test_short_cuts():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    check_short_cuts()
