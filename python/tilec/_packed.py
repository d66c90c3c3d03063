"""Arrays of 4-bit elements. A kernel has two in each byte. PyTorch and CuPy count those bytes, and
NumPy gives each element a byte of its own."""

from typing import Any

TYPES = ("i4", "u4", "e2m1")


def extents_in_bytes(extents: tuple[Any, ...]) -> tuple[Any, ...]:
    if not extents or extents[-1] % 2:
        raise ValueError(f"its extents are {extents}, and its rows must be whole bytes")
    return (*extents[:-1], extents[-1] // 2)


def describe(declared: str | None, type_: str, extents: Any, along: int = -1) -> tuple[str, Any]:
    """The type and the extents that a kernel sees in an array, whose pairs lie along that axis."""
    if type_ == "u8" and declared in (*TYPES, "e8m0"):
        type_ = str(declared)
    extents = list(extents)
    if type_ in TYPES and extents:
        extents[along] *= 2
    return type_, tuple(extents)


class Copy:
    """A dense, packed copy of a NumPy array."""

    def __init__(self, array: Any, is_written: bool) -> None:
        self.array, self.is_written = array, is_written
        codes = array.view("u1").ravel() & 15
        self.bytes = codes[::2].copy()
        self.bytes[: codes.size // 2] |= codes[1::2] << 4

    def write_back(self) -> None:
        codes = self.bytes.repeat(2)
        codes[1::2] >>= 4
        self.array.view("u1")[...] = codes[: self.array.size].reshape(self.array.shape) & 15
