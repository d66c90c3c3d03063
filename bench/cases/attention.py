"""Attention forward on 4 x 16 heads of 4096 tokens, a variation on it, and paged decode."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.model import BF16, E4M3, TYPE_NAMES, Candidates, Case, Tile, grid, normal, tuned
from bench.peers import attention as triton_attention

TRITON_CONFIGS = {
    64: grid(tile=(128, 64), warps=[4, 8], stages=3, tma=False)
    + grid(tile=[(64, 64), (64, 128)], warps=4, stages=3, tma=[False, True]),
    128: grid(tile=(128, 128), warps=8, stages=3, tma=True)
    + grid(tile=(128, 64), warps=8, stages=2, tma=True, registers=128)
    + grid(tile=(128, 32), warps=8, stages=4, tma=True, registers=128)
    + grid(tile=(64, 64), warps=4, stages=3, tma=[True, False]),
}
# Triton can give loads a warpgroup of their own only in a kernel with one loop.
SPECIALISED = grid(tile=(128, 128), warps=4, stages=2, tma=True, specialise=True)


def reference(q: Tensor, k: Tensor, v: Tensor, window: int | None, cap: float = 0) -> Tensor:
    """With a window, each query sees that many keys, ending at its own."""
    position = torch.arange(q.shape[2], dtype=torch.int32)
    age = position[:, None] - position
    hidden = (age < 0) | (age >= (window or 0))
    results = []
    heads = max(1, 2**28 // age.numel())  # at a time
    for queries, keys, values in zip(*(x.float().flatten(0, 1).split(heads) for x in (q, k, v))):
        scores = queries * q.shape[3] ** -0.5 @ keys.mT
        if cap:
            scores.div_(cap).tanh_().mul_(cap)
        if window:
            scores.masked_fill_(hidden, -torch.inf)
        results.append(scores.softmax(-1) @ values)
    return torch.cat(results).view(q.shape)


def sdpa(backend: SDPBackend, causal: bool) -> Candidates:
    def run(q: Tensor, k: Tensor, v: Tensor, o: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    return {"": run}


def forward(shape: tuple[int, int, int, int], causal: bool) -> Case:
    batch, heads, length, d = shape
    configs = [c for c in TRITON_CONFIGS.get(d, []) if not causal or c["tile"][0] >= c["tile"][1]]
    configs += [] if causal else SPECIALISED
    return Case(
        f"attention/{'causal' if causal else 'full'}/{d}",
        lambda: [normal(*shape) for _ in "qkv"],
        [(shape, BF16)],
        functools.partial(reference, window=length if causal else None),
        Tile("kernels/attention.tile", scalars={"causal": causal}),
        {
            "triton": tuned(triton_attention.forward, configs, causal=causal),
            "cudnn": sdpa(SDPBackend.CUDNN_ATTENTION, causal),
            "eager": sdpa(SDPBackend.FLASH_ATTENTION, causal),
        },
        slack=0.03,
        flops=(2 if causal else 4) * batch * heads * length * length * d,
    )


def variation(name: str, window: int, cap: float, tiny: bool) -> Case:
    """Causal, over a sliding window, with scores capped. Only visible scores count as work."""
    batch, heads, length, d = shape = (1, 2, 384, 128) if tiny else (4, 16, 4096, 128)
    window = 128 if tiny else window
    configs = TRITON_CONFIGS[d]
    return Case(
        f"attention/{name}/128",
        lambda: [normal(*shape) for _ in "qkv"],
        [(shape, BF16)],
        functools.partial(reference, window=window, cap=cap),
        Tile("kernels/attention_window.tile", fixed={"CAP": cap}, scalars={"window": window}),
        {"triton": tuned(triton_attention.forward, configs, causal=True, window=window, cap=cap)},
        slack=0.03,
        flops=4 * batch * heads * (length * window - window * (window - 1) // 2) * d,
    )


def decode_reference(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, _: Tensor
) -> Tensor:
    """Every sequence fills its pages."""
    keys, values = (cache.float()[table.long()].flatten(1, 2) for cache in (k_cache, v_cache))
    grouped = q.float().unflatten(1, (keys.shape[2], -1)) * q.shape[2] ** -0.5
    weights = torch.einsum("bkgd,btkd->bkgt", grouped, keys).softmax(-1)
    return torch.einsum("bkgt,btkd->bkgd", weights, values).flatten(1, 2)


def decode(dtype: torch.dtype, tiny: bool) -> Case:
    """32 query heads on 8 key heads of 128, with pages of 16 tokens in random order."""
    sequences, length = (2, 128) if tiny else (64, 4096)
    pages = sequences * length // 16

    def inputs() -> list[Tensor]:
        caches = [normal(pages, 16, 8, 128, dtype=dtype) for _ in "kv"]
        table = torch.randperm(pages).int().view(sequences, -1)
        return [normal(sequences, 32, 128), *caches, table, torch.full((sequences,), length).int()]

    return Case(
        f"decode/{TYPE_NAMES[dtype]}/64x4096",
        inputs,
        [((sequences, 32, 128), BF16)],
        decode_reference,
        Tile("kernels/attention_decode.tile"),
        {
            "triton": tuned(
                triton_attention.decode, grid(keys=[32, 64, 128], warps=4, stages=[2, 3])
            )
        },
        slack=0.03,
    )


def cases(tiny: bool) -> Iterator[Case]:
    for d in 128, 64:
        for causal in False, True:
            yield forward((1, 2, 256, d) if tiny else (4, 16, 4096, d), causal)
    yield variation("window", 1024, 0.0, tiny)
    yield variation("softcap", 4096, 50.0, tiny)
    yield variation("window-softcap", 1024, 50.0, tiny)
    for dtype in BF16, E4M3:
        yield decode(dtype, tiny)
