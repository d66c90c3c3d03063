"""LayerNorm from kernels/layer_norm.tile with a hand-written backward. The same small model is
trained with it and with PyTorch's own, on a GPU if there is one, and the losses must agree.

    python examples/python/layer_norm.py [--compile]
"""

import copy
import sys
from pathlib import Path
from typing import Any

import tilec
import torch
from torch import nn

kernels = tilec.load(Path(__file__).resolve().parents[2] / "kernels/layer_norm.tile")


def backward(d_y: Any, x: Any, weight: Any, mean: Any, rstd: Any) -> tuple[Any, ...]:
    """Its parameters' names say what the forward pass must keep."""
    d_weight, d_bias = kernels.layer_norm_backward_weights(d_y, x, mean, rstd)
    return kernels.layer_norm_backward(d_y, x, weight, mean, rstd), d_weight, d_bias


layer_norm = kernels.layer_norm.differentiable(backward=backward)


class TileLayerNorm(nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y, _, _ = layer_norm(x, self.weight, self.bias, self.eps)
        return y


def train(model: Any, x: torch.Tensor, target: torch.Tensor) -> list[float]:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(40):
        loss = nn.functional.mse_loss(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(32, 8, device=device)
    target = x[:, :4] * x[:, 4:].tanh()

    theirs = nn.Sequential(nn.Linear(8, 48), nn.LayerNorm(48), nn.GELU(), nn.Linear(48, 4))
    ours = copy.deepcopy(theirs)
    ours[1] = TileLayerNorm(48)
    if "--compile" in sys.argv:
        ours.compile(fullgraph=True)

    expected, losses = train(theirs.to(device), x, target), train(ours.to(device), x, target)
    print(f"on {device}, the loss fell from {losses[0]:.5f} to {losses[-1]:.5f}", end=" ")
    print(f"with tilec, and to {expected[-1]:.5f} with PyTorch")
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


if __name__ == "__main__":
    main()
