"""Products whose tiles hang over their arrays' edges, with the operands in either order."""

import numpy as np
import pytest
from harness import assert_same_bits, narrow, small, wide

# Every element of each tile is stored, so padding that is not zero would show.
PRODUCT = """
kernel k(a: {type}[m, k], b: {right}, c: out {result}[{rows} * 2, {columns} * 2]) grid(2, 2) {{
    let i, j = bid(0) * {rows}, bid(1) * {columns};
    var acc = zeros([{rows}, {columns}]);
    for p in range(0, k, {depth}) {{
        acc = mma(load(a[i + {shift} +: {rows}, p +: {depth}]), {load}, acc);
    }}
    store(c[i +: {rows}, j +: {columns}], acc);
}}"""


@pytest.mark.parametrize(
    ("type", "result", "rows", "columns", "m", "n", "shift", "is_k_first"),
    [
        ("bf16", "bf16", 64, 64, 65, 127, 0, False),
        ("bf16", "f32", 64, 64, 20, 64, 0, False),  # whole blocks lie outside
        ("bf16", "bf16", 64, 64, 100, 70, 3, False),  # a box starts where the edge map cannot
        ("bf16", "bf16", 48, 64, 4, 64, -16, False),  # or before the array
        ("bf16", "bf16", 64, 192, 128, 264, 0, True),  # whole panels lie outside
        ("bf16", "bf16", 8, 64, 9, 72, 0, False),
        ("f16", "f16", 16, 128, 17, 136, 0, True),
        ("bf16", "bf16", 112, 64, 200, 128, 0, False),
        ("bf16", "f32", 48, 64, 50, 100, 0, False),
        ("e4m3", "bf16", 32, 64, 33, 65, 0, False),
        ("bf16", "bf16", 192, 128, 200, 130, 0, False),
    ],
)
def test_padding_is_zero_in_every_stage(
    device, type, result, rows, columns, m, n, shift, is_k_first
):
    depth = 32 if type == "e4m3" else 16
    a, b = small((m, 19 * depth), type), small((n, 19 * depth), type, seed=1)
    source = PRODUCT.format(
        type=type,
        result=result,
        rows=rows,
        columns=columns,
        depth=depth,
        shift=shift,
        right=f"{type}[k, n]" if is_k_first else f"{type}[n, k]",
        load=f"load(b[p +: {depth}, j +: {columns}])"
        if is_k_first
        else f"transpose(load(b[j +: {columns}, p +: {depth}]))",
    )
    expected = np.zeros((2 * rows, 2 * columns))
    expected[max(-shift, 0) : m - shift, :n] = wide(a)[max(shift, 0) :] @ wide(b).T
    got = device.kernel(source)(a, b.T.copy() if is_k_first else b)
    assert_same_bits(got, narrow(expected + 0.0, result))
