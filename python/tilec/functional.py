"""Shipped kernels as functions that PyTorch and JAX can differentiate.

y = tilec.functional.rms_norm(x, weight)

Each takes its kernel's parameters, less the `out` arrays, which it returns.
"""

from typing import Any as _Any

from tilec import kernels as _kernels

add_rms_norm = _kernels.add_rms_norm.differentiable(rowwise=True)
attention = _kernels.attention.differentiable(rowwise=True)
attention_varlen_lse = _kernels.attention_varlen_lse.differentiable()
cross_entropy = _kernels.cross_entropy.differentiable(rowwise=True)
gelu = _kernels.gelu.differentiable(rowwise=True)
layer_norm = _kernels.layer_norm.differentiable(rowwise=True)
log_softmax = _kernels.log_softmax.differentiable(rowwise=True)
rms_norm = _kernels.rms_norm.differentiable(rowwise=True)
rope = _kernels.rope.differentiable(rowwise=True)
softmax = _kernels.softmax.differentiable(rowwise=True)
swiglu = _kernels.swiglu.differentiable(rowwise=True)


def total_linear_cross_entropy(x: _Any, weight: _Any, labels: _Any) -> _Any:
    """The sum of `cross_entropy(x @ weight.T, labels)`, for PyTorch. Only a few thousand rows of
    logits exist at a time."""
    from tilec._linear_loss import total_loss

    return total_loss(x, weight, labels)
