"""Code compiled for sm_80, on whichever GPU there is. Its peers use an A100's instructions too:
Triton is told that it has one, and PyTorch's flash attention was written for it."""

from collections.abc import Iterator
from dataclasses import replace

from bench.cases import attention, matmul, rows, softmax
from bench.model import BF16, Candidates, Case, Tile, grid, row_count, tuned
from bench.peers import attention as triton_attention
from bench.peers import matmul as triton_matmul

WIDTHS = 1024, 4096, 8192, 16384, 32768
# These fit an A100's shared memory.
PRODUCTS = (
    grid(tile=[(128, 256, 64), (256, 128, 64)], warps=8, stages=3)
    + grid(tile=[(128, 256, 32), (256, 128, 32)], warps=8, stages=4)
    + grid(tile=(128, 128, 64), warps=4, stages=3)
    + grid(tile=(128, 128, 32), warps=4, stages=4)
)
ATTENTION = grid(tile=[(128, 32), (128, 64)], warps=[4, 8], stages=[2, 3]) + grid(
    tile=(128, 128), warps=8, stages=2
)


def for_sm_80(case: Case, name: str, **peers: Candidates) -> Case:
    tile = case.tile.but(arch="sm_80", fixed={"T": "bf16"} | case.tile.fixed)
    return replace(case, name=f"sm_80/{name}", tile=tile, peers=peers)


def row_cases(width: int, tiny: bool) -> Iterator[Case]:
    x, row, each = rows.shapes(width, tiny)
    yield softmax.plain_case("softmax", row_count(width, tiny), width, BF16)
    yield rows.case("rms_norm", rows.rms_norm, [x, row], [x], Tile("kernels/rms_norm.tile"))
    tile = Tile("kernels/layer_norm.tile")
    yield rows.case("layer_norm", rows.layer_norm, [x, row, row], [x, each, each], tile)


def cases(tiny: bool) -> Iterator[Case]:
    if tiny:  # the interpreter cannot run PTX
        return
    for width in WIDTHS:
        for case in row_cases(width, tiny):
            yield for_sm_80(case, f"rows/{case.name}/{width}")
    triton = tuned(triton_matmul.pointers, PRODUCTS, arch="sm80")
    yield for_sm_80(matmul.plain(matmul.CUBE, tiny), "products/matmul/4096", triton=triton)
    for d in 128, 64:
        for causal in False, True:
            case = attention.forward((4, 16, 4096, d), causal)
            case.tile = case.tile.but(fixed={"D": d})
            triton = tuned(
                triton_attention.forward, ATTENTION, causal=causal, tma=False, arch="sm80"
            )
            yield for_sm_80(case, f"products/{case.name}", triton=triton, eager=case.peers["eager"])
