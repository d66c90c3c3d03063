"""Attention's backward with every launch that it needs, and attention over packed sequences."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from bench.model import BF16, BRIEF, Candidate, Candidates, Case, Tile, normal

aten: Any = torch.ops.aten

# Of packed sequences. None is a multiple of a tile.
LENGTHS = {"even": [2000] * 8, "mixed": [3001, 517, 1250, 4090, 77, 2222, 900, 1603, 333, 2391]}


class InThreeLaunches(Tile):
    """Takes q, k, v, o, lse and do, and for packed sequences their starts."""

    def _candidate(self, statics: dict[str, Any]) -> Candidate:
        begin = functools.cache(lambda: self.but(kernel=f"{self.shipped}_begin")._open({}))
        middle = functools.cache(lambda: self._open(statics))
        last = Tile("kernels/attention_backward.tile", kernel="attention_backward_end")
        end = functools.cache(lambda: last._open({}))

        def run(*arrays: Tensor) -> None:
            q, k, v, o, lse, do, *starts, dq, dk, dv = arrays
            rows, sums = begin()(o, lse, do, *starts)
            middle()(q, k, v, do, *starts, *starts, rows, sums, dk, dv, **self.scalars)
            end()(sums, dq)

        return run


def weights(q: Tensor, k: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    """For one head, with their log-sum-exp."""
    scores = q * q.shape[1] ** -0.5 @ k.T
    if causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -torch.inf)
    return scores.softmax(1), scores.logsumexp(1)


def each_head(q: Tensor, k: Tensor) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Where each query head is, and its key head."""
    for z, head in itertools.product(range(len(q)), range(q.shape[1])):
        yield (z, head), (z, head * k.shape[1] // q.shape[1])


def forward_reference(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    o, lse = torch.empty(q.shape), torch.empty(q.shape[:3])
    for own, shared in each_head(q, k):
        p, lse[own] = weights(q[own].float(), k[shared].float(), causal)
        o[own] = p @ v[shared].float()
    return o, lse


def backward_reference(*arrays: Tensor, causal: bool) -> list[Tensor]:
    q, k, v, o, _, do = (array.float() for array in arrays)
    dq, dk, dv = map(torch.zeros_like, (q, k, v))
    for own, shared in each_head(q, k):
        p, _ = weights(q[own], k[shared], causal)
        expected = (o[own] * do[own]).sum(1, keepdim=True)
        ds = p * (do[own] @ v[shared].T - expected) * q.shape[3] ** -0.5
        dq[own] = ds @ k[shared]
        dk[shared] += ds.T @ q[own]
        dv[shared] += p.T @ do[own]
    return [dq, dk, dv]


def backward_inputs(b: int, h: int, hk: int, length: int, d: int, causal: bool) -> list[Tensor]:
    q, k, v, do = (normal(b, heads, length, d) for heads in (h, hk, hk, h))
    do[:, :, 0] = 0  # if the first query sees one key, its dq is otherwise only rounding error
    o, lse = forward_reference(q, k, v, causal)
    return [q, k, v, o.to(BF16), lse, do]


def cudnn_backward(causal: bool) -> Candidates:
    def run(q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor, do: Tensor, *_: Tensor) -> Any:
        seed, length = torch.empty((), dtype=torch.int64, device=q.device), q.shape[2]
        return aten._scaled_dot_product_cudnn_attention_backward(
            do, q, k, v, o, lse[..., None], seed, seed, None, None, None, length, length, 0, causal
        )

    return {"": run}


def dense(b: int, h: int, hk: int, length: int, d: int, causal: bool, tiny: bool) -> Case:
    name = f"backward/{'causal' if causal else 'full'}/{d}/{b}x{h}:{hk}x{length}"
    if tiny:
        b, h, hk, length = 1, h // hk, 1, 40
    return Case(
        name,
        functools.partial(backward_inputs, b, h, hk, length, d, causal),
        [((b, heads, length, d), BF16) for heads in (h, hk, hk)],
        functools.partial(backward_reference, causal=causal),
        InThreeLaunches("kernels/attention_backward.tile", scalars={"causal": causal}),
        {"cudnn": cudnn_backward(causal)},
        slack=0.05,
        flops=(5 if causal else 10) * b * h * length * length * d,
        effort=BRIEF,
    )


# ---- Packed sequences, which are causal ----


def pack(sequences: list[list[Tensor]]) -> list[Tensor]:
    """From [1, heads, length, d] to [tokens, heads, d], but to [heads, tokens] for lse."""
    joined = [torch.cat(parts, 2)[0] for parts in zip(*sequences)]
    return [x.transpose(0, 1).contiguous() if x.ndim == 3 else x for x in joined]


def unpack(arrays: tuple[Tensor, ...], lengths: list[int]) -> Iterator[tuple[Tensor, ...]]:
    return zip(*((x.transpose(0, 1) if x.ndim == 3 else x)[None].split(lengths, 2) for x in arrays))


def packed_peers(lengths: list[int]) -> tuple[dict[str, Candidates], dict[str, Candidates]]:
    """Forward and backward. PyTorch cannot put cuDNN's kernel for packed sequences in a graph, so
    cuDNN gets only sequences of one length, as a batch."""
    longest = max(lengths)

    def batched(x: Tensor) -> Tensor:
        return x.unflatten(0, (len(lengths), -1)).transpose(1, 2)

    def flash(q: Tensor, k: Tensor, v: Tensor, starts: Tensor, _: Tensor) -> Any:
        bounds = starts, starts, longest, longest
        return aten._flash_attention_forward(q, k, v, *bounds, 0, True, False)[0]

    def flash_backward(*arrays: Tensor) -> Any:
        q, k, v, o, lse, do, starts = arrays[:7]
        bounds, seed = (starts, starts, longest, longest), starts.new_empty(2, dtype=torch.uint64)
        return aten._flash_attention_backward(do, q, k, v, o, lse, *bounds, 0, True, seed, seed)

    def cudnn(*arrays: Tensor) -> Any:
        o = aten._scaled_dot_product_cudnn_attention(
            *map(batched, arrays[:3]), None, False, 0, True
        )
        return o[0].transpose(1, 2).flatten(0, 1)

    def cudnn_gradients(*arrays: Tensor) -> Any:
        q, k, v, o, lse, do = (batched(x if x.ndim == 3 else x.T) for x in arrays[:6])
        results = cudnn_backward(True)[""](q, k, v, o, lse.contiguous(), do)
        return [x.transpose(1, 2).flatten(0, 1) for x in results]

    if len(set(lengths)) > 1:
        return {"eager": {"": flash}}, {"eager": {"": flash_backward}}
    return {"cudnn": {"": cudnn}}, {"cudnn": {"": cudnn_gradients}}


def packed(name: str, h: int, d: int, tiny: bool) -> Iterator[Case]:
    lengths, h = ([30, 7], 1) if tiny else (LENGTHS[name], h)
    shape, peers = ((sum(lengths), h, d), BF16), packed_peers(lengths)
    flops = 2 * h * d * sum(length * length for length in lengths)

    def inputs() -> list[Tensor]:
        starts = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)
        return [*pack([backward_inputs(1, h, h, n, d, True) for n in lengths]), starts]

    def outputs(*arrays: Tensor) -> Tensor:
        parts = unpack(arrays[:3], lengths)
        return pack([[forward_reference(q, k, v, True)[0]] for q, k, v in parts])[0]

    def gradients(*arrays: Tensor) -> list[Tensor]:
        parts = unpack(arrays[:6], lengths)
        return pack([backward_reference(*part, causal=True) for part in parts])

    yield Case(
        f"attention/packed-{name}/{d}",
        lambda: [x for i, x in enumerate(inputs()) if i not in (3, 4, 5)],
        [shape],
        outputs,
        Tile(
            "kernels/attention_varlen.tile",
            scalars={"causal": True},
            arrange=lambda arrays: (*arrays[:4], *arrays[3:]),
        ),
        peers[0],
        slack=0.03,
        flops=flops,
        effort=BRIEF,
    )
    yield Case(
        f"backward/packed-{name}/{d}",
        inputs,
        [shape] * 3,
        gradients,
        InThreeLaunches("kernels/attention_varlen_backward.tile", scalars={"causal": True}),
        peers[1],
        slack=0.05,
        flops=2.5 * flops,
        effort=BRIEF,
    )


def cases(tiny: bool) -> Iterator[Case]:
    for d, causal in itertools.product((128, 64), (False, True)):
        for length, h, hk in (512, 16, 16), (1024, 32, 8), (2048, 16, 16), (8192, 32, 8):
            yield dense(8192 // length, h, hk, length, d, causal, tiny)
    for name, (h, d) in itertools.product(LENGTHS, [(16, 128), (32, 64)]):
        yield from packed(name, h, d, tiny)
