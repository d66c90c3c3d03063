"""A language model's last layer and its loss, a chunk of rows at a time.

The loss is one number, so its gradients are known but for a factor as soon as it is. They are found
while each chunk's logits exist, which are then neither kept nor computed again."""

from typing import Any

import torch

from tilec import _module, kernels
from tilec._errors import ArgumentError

ROWS = 4096
# PyTorch would round the factor to the type of the gradient first, which biases all of it.
_scale = _module.compile("""
kernel scale[T](x: T[m, n], factor: f32[], y: out T[m, n]) grid(cdiv(n, 1024), cdiv(m, 4)) {
    let i, j = bid(1) * 4, bid(0) * 1024;
    store(y[i +: 4, j +: 1024], load(x[i +: 4, j +: 1024]) * load(factor));
}""").scale.torch_op("tilec::scale")


@torch.library.custom_op("tilec::total_linear_cross_entropy", mutates_args=())
def _run(
    x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor, for_x: bool, for_weight: bool
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The products are in the type of `x`. A gradient that is not wanted is empty."""
    _, d_x, d_weight = _allocate(x, weight, labels, for_x, for_weight)
    losses, narrow = x.new_empty(len(x), dtype=torch.float32), weight.to(x.dtype)
    room = x.new_empty(min(len(x), ROWS), len(weight))
    for start in range(0, max(len(x), 1), ROWS):
        rows = slice(start, start + ROWS)
        logits = torch.mm(x[rows], narrow.T, out=room[: len(x) - start])
        grad = logits if for_x or for_weight else None
        kernels.cross_entropy(logits, labels[rows], losses[rows], grad)
        if for_x:
            torch.mm(logits, narrow, out=d_x[rows])
        if for_weight and weight.dtype == x.dtype:
            d_weight.addmm_(logits.T, x[rows], beta=int(start > 0))
        elif for_weight:
            (d_weight.add_ if start else d_weight.copy_)(logits.T @ x[rows])
    return losses.sum(), d_x, d_weight


@_run.register_fake
def _allocate(x: Any, weight: Any, labels: Any, for_x: bool, for_weight: bool) -> tuple[Any, ...]:
    d_x = x.new_empty(x.shape if for_x else 0)
    d_weight = weight.new_empty(weight.shape if for_weight else 0)
    return x.new_empty((), dtype=torch.float32), d_x, d_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, factor: Any, *_: Any) -> tuple[Any, ...]:
    found = zip(ctx.saved_tensors, ctx.needs_input_grad)
    scaled = (
        _scale(grad, factor) if needed and factor is not None else None for grad, needed in found
    )
    return *scaled, None, None, None


_run.register_autograd(_backward, setup_context=_save)


def total_loss(x: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    device = x.device.type
    if labels.shape != x.shape[:-1]:
        raise ArgumentError(
            f"total_linear_cross_entropy: the labels are {tuple(labels.shape)}, but the rows of x"
            f" are {tuple(x.shape[:-1])}"
        )
    if torch.is_autocast_enabled(device):
        x = x.to(torch.get_autocast_dtype(device))
    wanted = [each.requires_grad and torch.is_grad_enabled() for each in (x, weight)]
    return _run(x.reshape(-1, x.shape[-1]), weight, labels.flatten(), *wanted)[0]
