"""A function of a wide row of bytes is looked up, and has the bits that working it out gives."""

import numpy as np
import pytest
from harness import TYPES, assert_same_bits

SOURCE = """kernel k(x: {0}[2, n], y: out {1}[2, 20480], z: out f32[2, 20480]) grid(1) {{
    let t, inside = load(x[:, :20480], pad = {2}), in_bounds(x[:, :20480]);
    let scale = max(where(isnan(t as f32), 0, t), axis = 1, keepdims = true);
    let result = ({3}) as {1};
    store(y, result);
    store(z, result);
}}"""


@pytest.mark.parametrize("width", [20480, 17001])
@pytest.mark.parametrize(
    "case",
    [
        ("e4m3", "e4m3", "neg_inf", "exp((t - scale) / 64) * 100"),
        ("e5m2", "u8", "1", "clamp(sqrt(abs(t)) * 3 + 2, 0, 200)"),
        ("i8", "i8", "-3", "where(inside, t * t // scale - 60, t - 1)"),
    ],
    ids=lambda case: case[0],
)
def test_every_byte_and_the_padding(device, case, width):
    x = (np.arange(2 * width).reshape(2, -1) % [[256], [100]]).astype(np.uint8).view(TYPES[case[0]])
    looked_up, worked_out = device.kernel(SOURCE.format(*case))(x)
    assert_same_bits(looked_up.astype(np.float32), worked_out)
