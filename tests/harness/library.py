"""tilec.h, through ctypes."""

import ctypes
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p

MAX_RANK = 6
ARG_NONE, ARG_ARRAY, ARG_INT, ARG_UINT, ARG_FLOAT, ARG_LIST = range(6)
PARAM_SCALAR, PARAM_IN, PARAM_OUT, PARAM_INOUT = range(4)
STRICT_FP, REPRODUCIBLE, NATIVE_SCALES = 4, 8, 16


class Error(ctypes.Structure):
    _fields_ = [
        ("code", c_int),
        ("driver_code", c_int),
        ("reserved", c_uint64 * 7),
        ("message", ctypes.c_char * 8128),
    ]


class Value(ctypes.Union):
    _fields_ = [("data", c_void_p), ("i", c_int64), ("u", c_uint64), ("f", ctypes.c_double)]


class Arg(ctypes.Structure):
    _fields_ = [
        ("kind", c_int),
        ("type", c_int),
        ("rank", c_int),
        ("reserved", c_int * 5),
        ("value", Value),
        ("extents", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    ]


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("defines", POINTER(c_char_p)),
        ("define_count", c_size_t),
        ("arch", c_char_p),
        ("flags", c_uint64),
    ]


class Param(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("kind", c_int),
        ("type", c_int),
        ("rank", c_int),
        ("optional", c_bool),
    ]


Printer = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)
CALL = [c_void_p, POINTER(Arg), c_size_t]

# The result, then the parameters before the error.
FALLIBLE = {
    "module_open": [c_void_p, c_char_p, POINTER(Options)],
    "module_kernel": [c_void_p, c_void_p, c_char_p],
    "kernel_grad": [c_void_p, c_void_p, POINTER(c_char_p), c_size_t],
    "kernel_infer": [c_int, *CALL],
    "kernel_explain": [c_void_p, *CALL, c_int],
    "launch": [c_int, *CALL, c_void_p],
    "synchronize": [c_int, c_void_p, c_void_p],
    "sequence_new": [c_void_p],
    "sequence_add": [c_int, c_void_p, *CALL],
    "sequence_launch": [c_int, c_void_p, c_void_p],
    "interpret": [c_int, *CALL, Printer, c_void_p],
    "kernel_tune": [c_void_p, *CALL, c_void_p, c_void_p, c_void_p],
    "device_count": [c_int, POINTER(c_int)],
    "device_alloc": [c_void_p, c_int, c_size_t],
    "device_free": [c_int, c_void_p],
    "copy_to_device": [c_int, c_void_p, c_void_p, c_size_t],
    "copy_to_host": [c_int, c_void_p, c_void_p, c_size_t],
}
INFALLIBLE = {
    "status_name": [c_char_p, c_int],
    "module_kernel_name": [c_char_p, c_void_p, c_size_t],
    "module_close": [None, c_void_p],
    "sequence_free": [None, c_void_p],
    "kernel_param": [POINTER(Param), c_void_p, c_size_t],
}


class TileError(Exception):
    """`code` is the status without its prefix, such as "ARGUMENT"."""

    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Library:
    """Has each function as a method, less its `tile_` and its error, which is raised."""

    def __init__(self, path):
        library = ctypes.CDLL(str(path))
        for name, (result, *params) in (FALLIBLE | INFALLIBLE).items():
            function = getattr(library, f"tile_{name}")
            function.restype = result
            function.argtypes = params + [POINTER(Error)] * (name in FALLIBLE)
            setattr(self, name, self.raising(function) if name in FALLIBLE else function)

    def raising(self, function):
        def call(*args):
            __tracebackhide__ = True
            error = Error()
            result = function(*args, byref(error))
            if error.code:
                code = self.status_name(error.code).decode().removeprefix("TILE_ERROR_")
                raise TileError(code, error.message.decode())
            return result

        return call
