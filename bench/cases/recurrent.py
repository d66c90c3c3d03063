"""Layers that carry a state along the sequence: the gated delta rule and the selective scan."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from bench.model import BF16, F32, Case, Tile, grid, in_float32, normal, tuned
from bench.peers import recurrent as triton_recurrent

CHUNK = 64


def in_chunks(x: Tensor) -> Tensor:
    """From [batch, token, head, ...] to [chunk, batch, head, token, ...]."""
    return x.unflatten(1, (-1, CHUNK)).transpose(0, 1).transpose(2, 3)


def in_tokens(x: Tensor) -> Tensor:
    return x.transpose(2, 3).transpose(0, 1).flatten(1, 2)


def decays(gates: Tensor) -> Tensor:
    return (gates - gates.mT).tril().exp().tril()


def prepare_reference(*arrays: Tensor) -> list[Tensor]:
    k, v, g, beta = map(in_chunks, arrays)
    gates, rates = g.cumsum(-1)[..., None], beta[..., None]
    a = k @ k.mT * rates * decays(gates)
    return [
        in_tokens(torch.linalg.solve_triangular(a, x * rates, upper=False, unitriangular=True))
        for x in (k * gates.exp(), v)
    ]


def delta_rule_reference(*arrays: Tensor) -> list[Tensor]:
    b, _, h, d = arrays[0].shape
    state, outputs = torch.zeros(b, h, d, d), []
    for q, k, w, u, g in zip(*map(in_chunks, arrays)):
        gates, news = g.cumsum(-1)[..., None], u - w @ state
        outputs.append(q * gates.exp() @ state + q @ k.mT * decays(gates) @ news)
        whole = gates[..., -1:, :]
        state = state * whole.exp() + k.mT @ (news * (whole - gates).exp())
    return [in_tokens(torch.stack(outputs)) * d**-0.5, state]


def delta_rule(b: int, tokens: int, h: int) -> Iterator[Case]:
    shape = b, tokens, h, 128
    tile = Tile("kernels/delta_rule.tile", kernel="delta_rule_prepare")

    def unprepared() -> list[Tensor]:
        k, v = normal(*shape, scale=128**-0.5), normal(*shape)
        return [k, v, torch.rand(b, tokens, h) * -0.1, 0.1 + 0.9 * torch.rand(b, tokens, h)]

    def prepared() -> list[Tensor]:
        k, _, g, _ = arrays = unprepared()
        w, u = (x.to(BF16).contiguous() for x in in_float32(prepare_reference)(*arrays))
        return [normal(*shape), k, w, u, g]

    yield Case(
        "models/delta_rule_prepare/qwen3-next",
        unprepared,
        [(shape, BF16)] * 2,
        in_float32(prepare_reference),
        tile,
        {"triton": tuned(triton_recurrent.prepare, grid(num_warps=[2, 4, 8]))},
        slack=0.03,
    )
    configs = grid(bv=[32, 64], num_warps=4, num_stages=[2, 3])
    configs += grid(bv=128, num_warps=8, num_stages=[2, 3])
    yield Case(
        "models/delta_rule/qwen3-next",
        prepared,
        [(shape, BF16), ((b, h, 128, 128), F32)],
        in_float32(delta_rule_reference),
        tile.but(kernel="delta_rule"),
        {"triton": tuned(triton_recurrent.delta_rule, configs)},
        slack=0.05,
    )


def selective_scan_reference(*arrays: Tensor) -> Tensor:
    x, delta, a, b, c, skip, gate = arrays
    state, reads = torch.zeros(len(x), *a.shape), []
    for t in range(x.shape[2]):
        step = delta[..., t, None]
        state = torch.addcmul((step * a).exp() * state, step * x[..., t, None], b[:, None, :, t])
        reads.append((state * c[:, None, :, t]).sum(-1))
    return (torch.stack(reads, 2) + skip[:, None] * x) * functional.silu(gate)


def selective_scan(batch: int, channels: int, tokens: int) -> Case:
    shape = batch, channels, tokens
    configs = grid(ts=[512, 1024], num_warps=1) + grid(ts=2048, num_warps=[2, 4, 8])

    def inputs() -> list[Tensor]:
        delta, a = (0.1 * torch.rand(shape)).to(BF16), -16 * torch.rand(channels, 16)
        b, c = (normal(batch, 16, tokens) for _ in "bc")
        return [normal(*shape), delta, a, b, c, normal(channels, dtype=F32), normal(*shape)]

    return Case(
        "models/selective_scan/mamba-1.4b",
        inputs,
        [(shape, BF16)],
        in_float32(selective_scan_reference),
        Tile("kernels/selective_scan.tile"),
        {"triton": tuned(triton_recurrent.selective_scan, configs)},
        slack=0.001,
    )


def cases(tiny: bool) -> Iterator[Case]:
    yield from delta_rule(*((1, 128, 2) if tiny else (4, 4096, 32)))
    yield selective_scan(*((1, 1, 2048) if tiny else (4, 4096, 2048)))
