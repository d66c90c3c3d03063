"""Tensor files as NumPy and the safetensors package write them, whole and damaged."""

import json
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import save, save_file

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
NUMPY_TYPES = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()
NARROW_TYPES = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def copied(tilec, *arguments):
    tilec("run copy.tile -o y.npy", *arguments)
    return np.load("y.npy")


def by_hand(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(**changes):
    return {"dtype": "F32", "shape": [2, 3, 4], "data_offsets": [0, 96], **changes}


@pytest.mark.parametrize("code", NUMPY_TYPES)
@pytest.mark.parametrize("version, order, endian", [(1, "C", "<"), (2, "F", "<"), (3, "F", ">")])
def test_npy(tilec, code, version, order, endian):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(
            file, (X - 3).astype(int).astype(endian + code, order), (version, 0)
        )
    np.testing.assert_array_equal(
        copied(tilec, "x=x.npy"), (X - 3).astype(int).astype(code), strict=True
    )


@pytest.mark.parametrize("dtype", NUMPY_TYPES + NARROW_TYPES)
def test_safetensors(tilec, dtype):
    save_file({"x": X.astype(dtype)}, "x.safetensors", metadata={"format": "pt", "é": '"{'})
    tilec("run copy.tile x.safetensors -o y.safetensors")
    written = safetensors.deserialize(Path("y.safetensors").read_bytes())
    assert written == safetensors.deserialize(save({"y": X.astype(dtype)}))


def test_choosing_a_tensor(tilec):
    unusable = {"z": X.astype("c8"), "d": X.astype("f8"), "deep": np.zeros([1] * 7)}
    save_file({"x": X, "a:b é": X + 1, **unusable}, "m é=1.safetensors")
    save_file({"other": X + 2}, "one.safetensors")
    assert (copied(tilec, "m é=1.safetensors") == X).all()
    assert (copied(tilec, "x=m é=1.safetensors") == X).all()
    assert (copied(tilec, "x=m é=1.safetensors:a:b é") == X + 1).all()
    assert (copied(tilec, "x=one.safetensors", "m é=1.safetensors") == X + 2).all()
    tilec.fails("run copy.tile x=one.safetensors:x", "one.safetensors", "`x`", "`other`")
    tilec.fails("run copy.tile one.safetensors", "one.safetensors", "`other`", "NAME=")


def test_two_bare_files_may_not_disagree(tilec):
    save_file({"x": X}, "a.safetensors")
    save_file({"x": X}, "b.safetensors")
    tilec.fails("run copy.tile a.safetensors b.safetensors", "a.safetensors", "b.safetensors")


def test_empty_tensors(tilec):
    save_file({"x": X[:, :0]}, "x.safetensors")
    np.save("x.npy", X[:0])
    assert copied(tilec, "x.safetensors").shape == (2, 0, 4)
    assert copied(tilec, "x=x.npy").shape == (0, 3, 4)


def test_unaligned_data_and_a_pipe(tilec):
    text = json.dumps({"x": entry()}).ljust(101)
    tilec("run copy.tile x=/dev/stdin -o y.npy", input=by_hand(text, bytes(96)).decode())
    assert np.load("y.npy").tolist() == np.zeros_like(X).tolist()


def test_one_tensor_of_a_huge_checkpoint(tilec):
    rest = entry(dtype="U8", shape=[1 << 36], data_offsets=[96, 96 + (1 << 36)])
    with open("huge.safetensors", "wb") as file:
        file.write(by_hand({"x": entry(), "rest": rest}, X.tobytes()))
        file.truncate(file.tell() + (1 << 36))
    try:
        assert (copied(tilec, "huge.safetensors") == X).all()
    finally:
        Path("huge.safetensors").unlink()


@pytest.mark.parametrize(
    "array, cause",
    [
        (X.astype(ml_dtypes.bfloat16), "untyped"),
        (X.astype(ml_dtypes.float8_e5m2), "untyped"),
        (X.astype("c8"), "c8"),
        (X.astype(object), "|O"),
        (np.zeros(2, "f4,i4"), "structured"),
        (np.zeros([1] * 7, "f4"), "6 axes"),
    ],
)
def test_npy_that_no_kernel_takes(tilec, array, cause):
    np.save("odd.npy", array)
    tilec.fails("run copy.tile x=odd.npy", "odd.npy", cause)


@pytest.mark.parametrize("keep", [3, 8, 9, 40, -1])
@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_cut_files(tilec, name, keep):
    np.save("x.npy", X)
    save_file({"x": X}, "x.safetensors")
    Path(name).write_bytes(Path(name).read_bytes()[:keep])
    tilec.fails(f"run copy.tile x={name}", name, "cut short")


DAMAGED = {
    "empty": b"",
    "neither": b"1,2,3\n4,5,6\n",
    "zip": b"PK\3\4" + bytes(30),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "version 4": b"\x93NUMPY\4\0" + bytes(9),
    "'shape'": b"\x93NUMPY\1\0\2\0{}",
    "damaged": by_hand("{"),
    "object": by_hand([]),
    "duplicate": by_hand('{"x": 1, "x": 2}'),
    "dtype": by_hand({"x": {}}),
    "out of order": by_hand({"x": entry(data_offsets=[96, 0])}, bytes(96)),
    "0 or more": by_hand({"x": entry(shape=[-2, -3, 4])}, bytes(96)),
    "96 bytes": by_hand({"x": entry(shape=[2**62 + 24, 1, 1])}, bytes(96)),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_damaged_files(tilec, cause):
    Path("x.bin").write_bytes(DAMAGED[cause])
    tilec.fails("run copy.tile x=x.bin", "x.bin", cause)
