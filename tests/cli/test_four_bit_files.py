"""Files of 4-bit elements and of e8m0: under safetensors' names for them, or as bytes."""

from pathlib import Path

import numpy as np
import pytest
import safetensors
from test_tensor_files import by_hand

BYTES = np.uint8([[[0x21, 0xF3, 0x07]]])


@pytest.mark.parametrize(
    "dtype, shape, printed", [("F4", [1, 2, 3], "[[[0.5   1 1.5]"), ("F8_E8M0", [1, 1, 3], "e-29")]
)
def test_safetensors(simulated, dtype, shape, printed):
    header = {"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, 3]}}
    Path("x.safetensors").write_bytes(by_hand(header, BYTES.tobytes()))
    assert printed in simulated("run copy.tile x.safetensors --check").stdout
    simulated("run copy.tile x.safetensors -o y.safetensors")
    written = safetensors.deserialize(Path("y.safetensors").read_bytes())
    assert written == [("y", {"dtype": dtype, "shape": shape, "data": BYTES.tobytes()})]


def test_bytes(tilec):
    np.save("x.npy", BYTES)
    assert "[[[ 1  2  3 -1  7  0]]]" in tilec("run copy.tile -D T=i4 x=x.npy").stdout
    tilec("run copy.tile -D T=u4 x=x.npy -o y.npy --expect x.npy")
    np.testing.assert_array_equal(np.load("y.npy"), BYTES, strict=True)
    tilec.fails("run copy.tile x=random:1x2x3:u4 -o y.safetensors", "`y` is u4[1, 2, 3]", "whole")
