"""What --reproducible costs: each shipped kernel with the flag, beside itself without."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from bench.cases import attention, matmul, rows, softmax
from bench.model import BF16, BRIEF, E4M3, F32, TYPE_NAMES, Case, Tile, row_count

# Widths whose rows are aligned, and widths near them whose rows are not.
WIDTHS = {"aligned": (1024, 4096, 32768, 131072), "odd": (1001, 4099, 32001, 50257)}


def beside_itself(kind: str, name: str, case: Case) -> Case:
    tile = case.tile.but(statics=[{}])
    return replace(
        case,
        name=f"reproducible/{kind}/{name}",
        tile=tile.but(reproducible=True),
        other_tiles={"tilec-base": tile},
        peers={},
        harder_inputs=None,
        effort=BRIEF,
    )


def softmax_case(kind: str, count: int, width: int, dtype: torch.dtype = BF16) -> Case:
    size = f"{count}x{width}" if kind == "few" else width
    case = softmax.plain_case("", count, width, dtype)
    return beside_itself(kind, f"softmax/{TYPE_NAMES[dtype]}/{size}", case)


def row_cases(kind: str, tiny: bool) -> Iterator[Case]:
    widths = WIDTHS[kind]
    for width in widths:
        yield softmax_case(kind, row_count(width, tiny), width)
    for dtype in E4M3, F32:
        yield softmax_case(kind, row_count(widths[1], tiny), widths[1], dtype)

    x, row, each = rows.shapes(widths[1], tiny)
    logits, _, losses = rows.shapes(widths[3], tiny)
    labelled = [logits, (losses[0], torch.int64)]
    for name, function, inputs, outputs in (
        ("rms_norm", rows.rms_norm, [x, row], [x]),
        ("layer_norm", rows.layer_norm, [x, row, row], [x, each, each]),
        ("cumulative_sum", lambda x: x.cumsum(-1), [x], [x]),
        ("cross_entropy", rows.cross_entropy, labelled, [losses]),
    ):
        case = rows.case("", function, inputs, outputs, Tile(f"kernels/{name}.tile"))
        yield beside_itself(kind, f"{name}/{inputs[0][0][1]}", case)


def cases(tiny: bool) -> Iterator[Case]:
    for kind in WIDTHS:
        yield from row_cases(kind, tiny)
    yield beside_itself("aligned", "matmul/4096", matmul.plain((4096, 4096, 4096), tiny))
    shape = (1, 1, 256, 128) if tiny else (2, 16, 4096, 128)
    yield beside_itself("aligned", "attention/128", attention.forward(shape, causal=True))
    for count, width in (1, 4096), (1, 128256), (32, 128256):
        yield softmax_case("few", count, width)
    yield beside_itself("few", "matmul/16x4096x4096", matmul.plain((16, 4096, 4096), tiny))
