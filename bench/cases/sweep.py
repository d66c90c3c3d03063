"""The shipped kernels as they come, with no static value and no tuning, on a few hundred shapes.

A case is named sweep/PART/GROUP/..., has one peer (or a copy), and is timed briefly. What counts
is each group's mean and worst case.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.cases import attention, matmul, rows, scaled, softmax
from bench.model import (
    BF16,
    BRIEF,
    F32,
    Candidate,
    Candidates,
    Case,
    Shape,
    Tile,
    grid,
    normal,
    tuned,
)
from bench.peers import rows as triton_rows
from bench.peers import softmax as triton_softmax

LAYERS = {  # outputs and inputs
    "llama3-8b-qkv": (6144, 4096),
    "llama3-8b-gate-up": (28672, 4096),
    "llama3-8b-down": (4096, 14336),
    "llama3-70b-out": (8192, 8192),
    "qwen3-0.6b-down": (1024, 3072),
    "qwen3-32b-qkv": (10240, 5120),
    "qwen3-30b-expert-up": (1536, 2048),
    "gemma3-27b-down": (5376, 21504),
    "gpt-oss-qkv": (5120, 2880),
    "deepseek-v3-latent": (2112, 7168),
    "deepseek-v3-expert-down": (7168, 2048),
}
TOKENS = (1, 4, 16, 32, 48, 64, 128, 200, 256, 512, 1024, 2048, 3000, 4096, 8192)
TRAINED = {  # tokens in a step
    "llama3-8b-qkv": 8192,
    "llama3-8b-down": 4096,
    "qwen3-0.6b-down": 32768,
    "qwen3-30b-expert-up": 1000,
    "gpt-oss-qkv": 2048,
    "deepseek-v3-latent": 16384,
    "deepseek-v3-expert-down": 512,
}
BATCHES = (  # count, M, N, K
    (16384, 16, 16, 16),
    (8192, 32, 32, 32),
    (4096, 64, 64, 64),
    (2048, 48, 80, 96),
    (1024, 128, 128, 64),
    (512, 128, 64, 512),
    (256, 200, 200, 128),
    (64, 16, 512, 128),
    (32, 256, 256, 256),
    (8, 512, 512, 512),
)
LENGTHS = {64: (128, 1024, 8192), 128: (128, 512, 2048, 16384), 256: (256, 4096)}  # by head size
DECODES = (
    (1, 1024),
    (1, 32768),
    (2, 8192),
    (4, 16384),
    (8, 2048),
    (24, 4096),
    (64, 4096),
    (128, 512),
)
ROW_WIDTHS = {
    "softmax": (8, 32, 80, 128, 512, 2000, 8192),
    "rms_norm": (8, 64, 128, 576, 2880, 7168),
    "layer_norm": (16, 96, 256, 768, 4096),
}
FEW_ROWS = {
    "softmax": ((1, 4096), (1, 128256), (8, 32000), (32, 151936), (64, 256)),
    "rms_norm": ((1, 4096), (16, 7168), (256, 128), (512, 5120)),
    "layer_norm": ((1, 768), (128, 4096)),
}
PLAIN_WIDTHS = (128, 160, 256, 384, 500, 1000, 1024, 2049, 4096, 5120, 12000, 32768, 50257, 131072)

PRODUCT_SLACK = 0.02  # where cuBLAS splits K, it may round the partial sums to bf16


def title(*extents: int) -> str:
    return "x".join(map(str, extents))


def beside(peer: str, name: str, case: Case) -> Case:
    """The case with one peer, and with nothing chosen for tilec."""
    tile = case.tile.but(statics=[{}], fixed={})
    return replace(case, name=name, tile=tile, peers={peer: case.peers[peer]})


def product(name: str, layout: str, *size: int, tiny: bool) -> Case:
    """`size` is M, N and K, after any batch. A "t" in the layout marks a transposed operand."""
    *batch, m, n, k = (min(extent, 32) if tiny else extent for extent in size)

    def inputs() -> list[Tensor]:
        a = normal(k, m).T if layout == "tn" else normal(*batch, m, k)
        return [a, normal(n, k) if layout == "nt" else normal(*batch, k, n)]

    def right(b: Tensor) -> Tensor:
        return b.T if layout == "nt" else b

    kernel = "matmul_batched" if batch else "matmul_nt" if layout == "nt" else "matmul"
    return Case(
        f"{name}/{title(*size)}",
        inputs,
        [((*batch, m, n), BF16)],
        lambda a, b: a.float() @ right(b).float(),
        Tile(f"kernels/{kernel}.tile"),
        {"cublas": {"": lambda a, b, c: torch.matmul(a, right(b), out=c)}},
        slack=PRODUCT_SLACK,
        flops=2 * m * n * k * (batch[0] if batch else 1),
    )


def products(tiny: bool) -> Iterator[Case]:
    """Each layer takes every third count of tokens, starting where its neighbours do not."""
    for index, (layer, (n, k)) in enumerate(LAYERS.items()):
        for m in TOKENS[index % 3 :: 3]:
            yield product(f"bf16/{layer}", "nt", m, n, k, tiny=tiny)
    for index, (layer, (n, k)) in enumerate(LAYERS.items()):
        for m in TOKENS[(index + 1) % 3 :: 3]:
            case = matmul.fp8((m, n, k), False, tiny)
            yield beside("cublas", f"fp8/{layer}/{title(m, n, k)}", case)
    for index, (layer, (n, k)) in enumerate(LAYERS.items()):
        for turn, m in enumerate(TOKENS[2:-1][index % 3 :: 3] if k % 512 == 0 else ()):
            order = ("rows", "columns")[(index + turn) % 2]
            case = scaled.blocks((m, n, k), order == "rows", tiny)
            yield replace(case, name=f"scaled/{layer}/{order}/{title(m, n, k)}")
    for layer, m in TRAINED.items():
        n, k = LAYERS[layer]
        for layout, size in ("nt", (m, n, k)), ("nn", (m, k, n)), ("tn", (n, k, m)):
            yield product(f"training/{layer}/{layout}", layout, *size, tiny=tiny)


def decode(sequences: int, length: int, tiny: bool) -> Case:
    """Pages are shuffled within each sequence, so cuDNN can read the same cache as unpaged."""
    name = f"decode/{title(sequences, length)}"
    sequences, length = (min(sequences, 2), 64) if tiny else (sequences, length)
    pages = length // 16

    def inputs() -> list[Tensor]:
        caches = [normal(sequences * pages, 16, 8, 128) for _ in "kv"]
        table = torch.rand(sequences, pages).argsort() + torch.arange(sequences)[:, None] * pages
        lengths = torch.full((sequences,), length)
        return [normal(sequences, 32, 128), *caches, table.int(), lengths.int()]

    def cudnn(q: Tensor, k_cache: Tensor, v_cache: Tensor, *_: Tensor) -> Tensor:
        k, v = (each.view(sequences, length, 8, 128).transpose(1, 2) for each in (k_cache, v_cache))
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(q.view(sequences, 32, 1, 128), k, v, enable_gqa=True)[:, :, 0]

    return Case(
        name,
        inputs,
        [((sequences, 32, 128), BF16)],
        attention.decode_reference,
        Tile("kernels/attention_decode.tile"),
        {"cudnn": {"": cudnn}},
        slack=0.03,
    )


def batches(tiny: bool) -> Iterator[Case]:
    for size in BATCHES:
        yield product("matrices", "nn", *size, tiny=tiny)
    for d, lengths in LENGTHS.items():
        for length in lengths:
            shape = (16384 // length, 1024 // d, length, d)
            for mask in "full", "causal":
                case = attention.forward((1, 1, 64, d) if tiny else shape, mask == "causal")
                yield beside("cudnn", f"attention/{mask}/{title(*shape)}", case)
    for sequences, length in DECODES:
        yield decode(sequences, length, tiny)


def triton_candidates(kernel: str, count: int, width: int) -> Candidates:
    """Many rows want 8 to 32 elements a thread; a few want to be spread over many threads."""
    padded = 1 << (width - 1).bit_length()
    if padded > 32768:
        configs = grid(block=[1024, 4096], warps=4) + grid(block=8192, warps=8)
        return tuned(triton_softmax.split, configs)
    if count > 1024:
        shapes = [(1024, 8), (2048, 16), (4096, 32), (1024, 32)]  # elements: a block, a thread
    else:
        shapes = [(256, 4), (256, 8), (256, 16), (1024, 8), (256, 32)]
    configs = [
        {"rows": together, "warps": min(max(together * padded // (32 * each), 1), 32)}
        for block, each in shapes
        for together in [max(1, block // padded)]
    ]
    function = triton_softmax.held if kernel == "softmax" else getattr(triton_rows, kernel)
    return tuned(function, configs)


def row_case(group: str, kernel: str, count: int, width: int, tiny: bool) -> Case:
    name, peer = f"{group}/{kernel}/{title(count, width)}", triton_candidates(kernel, count, width)
    count = min(count, 3) if tiny else count
    x: Shape = ((count, width), BF16)
    row: Shape = ((width,), BF16)
    each: Shape = ((count,), F32)
    problems: dict[str, tuple[Candidate, list[Shape], list[Shape]]] = {
        "softmax": (softmax.softmax, [x], [x]),
        "rms_norm": (rows.rms_norm, [x, row], [x]),
        "layer_norm": (rows.layer_norm, [x, row, row], [x, each, each]),
    }
    function, inputs, outputs = problems[kernel]
    tile = Tile(f"kernels/{kernel}.tile")
    return beside("triton", name, rows.case(name, function, inputs, outputs, tile, peer))


def row_cases(tiny: bool) -> Iterator[Case]:
    for kernel, widths in ROW_WIDTHS.items():
        for width in widths:
            yield row_case("many", kernel, 2**26 // width, width, tiny)
    for kernel, shapes in FEW_ROWS.items():
        for count, width in shapes:
            yield row_case("few", kernel, count, width, tiny)


def plain(tiny: bool) -> Iterator[Case]:
    for width in PLAIN_WIDTHS:
        case = softmax.plain_case(f"softmax/{width}", 2 if tiny else 2**28 // width, width, BF16)
        yield replace(case, tile=Tile("bench/cases/untuned.tile", kernel="plain_softmax"))


def cases(tiny: bool) -> Iterator[Case]:
    parts = {"products": products, "batches": batches, "rows": row_cases, "plain": plain}
    for part, make in parts.items():
        for case in make(tiny):
            yield replace(case, name=f"sweep/{part}/{case.name}", effort=BRIEF)
