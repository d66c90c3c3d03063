"""Times a training step of a Hugging Face Llama-1B with random bf16 weights, on 4 x 2,048 tokens.

    python -m bench.training                  every way
    python -m bench.training swapped eager    some

eager      the original
compiled   the original, with torch.compile on each layer and on the head with its loss
swapped    after tilec.huggingface.swap, with nothing compiled

A step is the forward pass, the backward pass and PyTorch's fused AdamW. It is timed on the host,
from idle to idle. The ways share their weights and the optimiser, and take turns.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import tilec
import torch
import transformers

from bench.llama import DEVICE, MODELS, settings_of

Loss = Callable[[torch.Tensor], torch.Tensor]
BATCH, ROUNDS = 4, 8


def eager(model: Any) -> Loss:
    return lambda tokens: model(tokens, labels=tokens).loss


def compiled(model: Any) -> Loss:
    """The layers share one compiled graph. The whole model takes minutes to compile."""
    for layer in model.model.layers:
        layer.compile(fullgraph=True, dynamic=False)
    model.model.norm.compile(fullgraph=True, dynamic=False)

    @torch.compile(fullgraph=True, dynamic=False)
    def head(x: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return model.loss_function(model.lm_head(x), tokens, model.config.vocab_size)

    return lambda tokens: head(model.model(tokens).last_hidden_state, tokens)


def swapped(model: Any) -> Loss:
    return eager(tilec.huggingface.swap(model))


WAYS = {way.__name__: way for way in (eager, compiled, swapped)}


class Training:
    def __init__(self, size: str, ways: list[str]) -> None:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(**settings_of(size), use_cache=False)
        with torch.device(DEVICE):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            self.tokens = torch.randint(config.vocab_size, (BATCH, MODELS[size][-1]))
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
        shared = {id(weight): weight for weight in model.parameters()}
        self.losses = {way: WAYS[way](copy.deepcopy(model, dict(shared))) for way in ways}
        self.head = model.model.layers[0].self_attn.q_proj.weight

    def check(self) -> None:
        """Compares the ways' losses, and a gradient that has come through every layer."""
        first = None
        for way, loss_of in self.losses.items():
            (loss := loss_of(self.tokens)).backward()
            found = loss.detach(), self.head.grad.float()
            self.optimizer.zero_grad()
            first = first or found
            errors = [float((x - y).norm() / y.norm()) for x, y in zip(found, first)]
            if not (errors[0] < 1e-3 and errors[1] < 0.05):
                sys.exit(
                    f"{way}: the loss is off by {errors[0]:.2%}, a gradient by {errors[1]:.1%}"
                )

    def step(self, way: str) -> tuple[float, int]:
        """Its seconds, and the most memory that was allocated during it."""
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        self.losses[way](self.tokens).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - start, torch.cuda.max_memory_allocated()

    def report(self) -> None:
        ways = list(self.losses)
        orders = (ways[:: (-1) ** count] for count in range(1 + ROUNDS))
        rounds = [{way: self.step(way) for way in order} for order in orders][1:]
        for way in self.losses:
            seconds, peak = (statistics.median(x) for x in zip(*(each[way] for each in rounds)))
            print(f"{way:10}{seconds * 1e3:8.1f} ms{peak / 2**30:8.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m bench.training",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("ways", nargs="*", default=list(WAYS), metavar="|".join(WAYS))
    options = parser.parse_args()
    if options.ways - WAYS.keys():
        parser.error(f"the ways are {', '.join(WAYS)}")
    if DEVICE != "cuda":
        parser.error("there is no GPU to time")
    training = Training("1B", options.ways)
    training.check()
    training.report()


if __name__ == "__main__":
    main()
