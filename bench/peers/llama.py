"""examples/llama's model in PyTorch, with fused weights, a dense cache and a compiled layer."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F


def rotate(x, cos, sin):
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1).to(x.dtype)


def layer(h, pending, weights, keys, values, positions, cos, sin, eps: float):
    """The last layer's output is still to be added, so that this fuses with the norm."""
    attention_gain, qkv, output, mlp_gain, gate_up, down = weights
    batch, length, width = h.shape
    key_heads, size = keys.shape[1], keys.shape[3]
    h = h + pending
    heads = F.linear(F.rms_norm(h, (width,), attention_gain, eps), qkv)
    heads = heads.view(batch, length, -1, size).transpose(1, 2)
    q, k, v = heads.split([heads.shape[1] - 2 * key_heads, key_heads, key_heads], 1)
    keys[:, :, positions], values[:, :, positions] = rotate(k, cos, sin), v
    attended = F.scaled_dot_product_attention(
        rotate(q, cos, sin), keys, values, is_causal=length > 1, enable_gqa=True
    )
    h = h + F.linear(attended.transpose(1, 2).flatten(2), output)
    gate, up = F.linear(F.rms_norm(h, (width,), mlp_gain, eps), gate_up).chunk(2, -1)
    return h, F.linear(F.silu(gate) * up, down)


def plain(weights: Any) -> torch.Tensor:
    """4-bit weights are widened, so that the peer can check them."""
    if isinstance(weights, torch.Tensor):
        return weights
    codes, zero_points = (
        torch.stack([x & 15, x >> 4], -1).flatten(1).to(weights.scales.dtype)
        for x in (weights.codes.view(torch.uint8), weights.zero_points)
    )
    codes = codes.unflatten(1, (-1, 8, 4)).transpose(2, 3).flatten(1)
    groups = codes.unflatten(1, (len(zero_points), -1)) - zero_points.T[..., None]
    return (groups * weights.scales.T[..., None]).flatten(1)


def compiled_pass(
    model: Any, tokens: torch.Tensor, caches: torch.Tensor
) -> Callable[[], torch.Tensor]:
    """`tokens` are [batch, length], and fill the ends of `caches`. It gives the last logits."""
    eps, context = model.config.eps, caches.shape[-2]
    positions = torch.arange(context - tokens.shape[1], context, device=tokens.device)
    angles = positions[:, None] * model.frequencies
    cos, sin = angles.cos(), angles.sin()
    compiled = torch.compile(layer, dynamic=False, disable=not tokens.is_cuda)
    layers = []
    for w in model.layers:
        qkv, output, gate, up, down = map(plain, (w.qkv, w.output, w.gate, w.up, w.down))
        layers.append((w.attention_gain, qkv, output, w.mlp_gain, torch.cat([gate, up]), down))
    own_caches = [(keys.clone(), values.clone()) for keys, values in caches]
    nothing = torch.zeros_like(model.embeddings[tokens])

    def run() -> torch.Tensor:
        h, pending = model.embeddings[tokens], nothing
        for weights, cache in zip(layers, own_caches):
            h, pending = compiled(h, pending, weights, *cache, positions, cos, sin, eps)
        last = F.rms_norm(h[:, -1] + pending[:, -1], model.gain.shape, model.gain, eps)
        return F.linear(last, model.head)

    return run
