"""Test data, and the ways in which an array can lie in memory."""

import numpy as np

from .numerics import DTYPES, NAMES, PACKED, narrow

LAYOUTS = ["dense", "offset", "padded", "strided", "column_major", "reversed"]


def normal(shape, type, seed=0, scale=1):
    return narrow(scale * np.random.default_rng(seed).standard_normal(shape), type)


def small(shape, type, seed=0, largest=3):
    """Whole numbers, small enough that sums of their products are exact."""
    least = 0 if type[0] == "u" else -largest
    return narrow(np.random.default_rng(seed).integers(least, largest + 1, shape), type)


def blank(shape, type):
    """An array with every bit set, NaN in a float type, so that an unwritten element shows."""
    array = np.empty(shape, DTYPES[type])
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array


def place(x, layout, offset=1):
    """A copy of `x` that is a view into a blank buffer.

    offset: dense, but `offset` elements past an aligned address. padded: rows 3 elements apart.
    strided: every second element. column_major: the last two axes swapped. reversed: all strides
    negative.
    """
    type = NAMES[x.dtype]
    if layout == "offset":
        view = blank(offset + x.size + 16, type)[offset : offset + x.size].reshape(x.shape)
    elif layout == "padded":
        view = blank((*x.shape[:-1], x.shape[-1] + 3), type)[..., :-3]
    elif layout == "strided":
        view = blank((*x.shape[:-1], 2 * x.shape[-1]), type)[..., ::2]
    elif layout == "column_major" and x.ndim > 1:
        view = blank(x.swapaxes(-1, -2).shape, type).swapaxes(-1, -2)
    elif layout == "reversed":
        view = np.flip(blank(x.shape, type))
    else:
        assert layout in LAYOUTS
        view = blank(x.shape, type)
    view[...] = x
    return view


def owner_of(array):
    owner = array
    while array is not None:
        owner = array if isinstance(array, np.ndarray) else owner
        array = getattr(array, "base", None)
    return owner


class Buffer:
    """The whole allocation that an array is a view of."""

    def __init__(self, array):
        owner = owner_of(array)
        self.bytes = owner.ravel(order="K").view(np.uint8)
        self.address = owner.ctypes.data
        self.before = self.bytes.copy()

    def address_of(self, array):
        return array.ctypes.data

    def allow_writes(self, array):
        if array.size:
            start = array.ctypes.data - self.address
            np.ndarray(array.shape, array.dtype, self.before, start, array.strides)[...] = array

    def check(self):
        changed = np.flatnonzero(self.bytes != self.before)
        assert not changed.size, f"bytes {changed} of a buffer changed, outside any written array"


def pack(halves):
    """Bytes from the low four bits of others, of which there is an even number in each row."""
    halves = halves.view(np.uint8) & 15
    return halves[..., ::2] | halves[..., 1::2] << 4


def unpack(bytes):
    return np.stack([bytes & 15, bytes >> 4], axis=-1).reshape(*bytes.shape[:-1], -1)


class PackedBuffer(Buffer):
    """A packed copy of an allocation of 4-bit elements, in which this array starts a byte."""

    def __init__(self, array):
        super().__init__(array)
        self.skew = (array.ctypes.data - self.address) % 2
        self.origin = self.address - self.skew
        self.bytes = pack(np.pad(self.bytes, (self.skew, (self.skew + self.bytes.size) % 2)))
        self.address, self.before = self.bytes.ctypes.data, self.bytes.copy()

    def address_of(self, array):
        start = array.ctypes.data - self.origin
        assert start % 2 == 0, "an array of 4-bit elements must start a byte"
        return self.address + start // 2

    def allow_writes(self, array):
        if array.size:
            place = array.ctypes.data - self.origin, array.strides
            halves = unpack(self.before)
            array[...] = np.ndarray(array.shape, array.dtype, unpack(self.bytes), *place)
            np.ndarray(array.shape, array.dtype, halves, *place)[...] = array
            self.before = pack(halves)


def buffers_of(arrays):
    """For each array of a dictionary, its buffer. Views of one allocation share one."""
    shared = {}
    for array in arrays.values():
        kind = PackedBuffer if NAMES[array.dtype] in PACKED else Buffer
        shared.setdefault(owner_of(array).ctypes.data, kind(array))
    return {i: shared[owner_of(array).ctypes.data] for i, array in arrays.items()}
