"""Device time, from replays of CUDA graphs that are long enough to hide their own launch."""

import contextlib
import functools
import gc
import math
import statistics
import time
from collections.abc import Callable, Iterator

import torch

from bench.model import Candidate

LONGEST_CASE = 0.5  # past this, a case has fewer rounds
Sets = list[list[torch.Tensor]]


@contextlib.contextmanager
def capturing(graph: torch.cuda.CUDAGraph, pool: object = None) -> Iterator[None]:
    """As torch.cuda.graph, less its garbage collection, which takes longer than the timing."""
    gc.disable()  # freeing an older graph would break the capture
    graph.capture_begin(pool=pool)  # type: ignore[arg-type]
    try:
        yield
    finally:
        gc.enable()
        graph.capture_end()


@functools.cache
def pool_owner() -> torch.cuda.CUDAGraph:
    """Graphs share one memory pool, which lasts as long as this one."""
    graph = torch.cuda.CUDAGraph()
    with capturing(graph):
        torch.zeros(1, device="cuda")
    return graph


def device_seconds(steps: list[Callable[[], None]]) -> list[float]:
    """Runs the steps back to back. The GPU spins first, so that it never waits for the host."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(steps) + 1)]
    torch.cuda._sleep(400_000)
    events[0].record()
    for step, event in zip(steps, events[1:]):
        step()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in zip(events, events[1:])]


class Timer:
    """Launches a candidate on each set of arrays in turn, so that none is found in the cache."""

    def __init__(self, candidate: Candidate, sets: Sets, shortest: float) -> None:
        self.sets = sets  # the graph holds their addresses
        self.launches = len(sets)
        self._capture(candidate, sets)
        if self.rough * self.launches < shortest:
            self.launches *= math.ceil(shortest / (self.rough * self.launches))
            self._capture(candidate, sets)

    def _capture(self, candidate: Candidate, sets: Sets) -> None:
        self.graph, pool = torch.cuda.CUDAGraph(), pool_owner().pool()
        with capturing(self.graph, pool):
            # Returned outputs are held for a round, or each launch would reuse the last one's.
            held = [None] * len(sets)
            for launch in range(self.launches):
                held[launch % len(sets)] = None
                held[launch % len(sets)] = candidate(*sets[launch % len(sets)])
        self.rough = min(device_seconds([self.replay] * 2)) / self.launches

    def replay(self) -> None:
        self.graph.replay()


class HostTimer(Timer):
    """For a dry run, on the CPU."""

    def __init__(self, candidate: Candidate, sets: Sets, shortest: float) -> None:
        start = time.perf_counter()
        candidate(*sets[0])
        self.rough = time.perf_counter() - start


def medians(timers: dict[str, Timer], rest: bool, replays: int) -> dict[str, float]:
    """Seconds for one launch of each. Every round runs them all, starting from a different one.

    Tensor cores draw enough power to lower the clock, so with `rest` each round follows a pause.
    """
    if any(isinstance(timer, HostTimer) for timer in timers.values()):
        return {name: timer.rough for name, timer in timers.items()}
    names = list(timers)
    samples: dict[str, list[float]] = {name: [] for name in names}
    burst = sum(timer.rough * timer.launches for timer in timers.values())
    for _ in range(min(replays, math.ceil(LONGEST_CASE / burst)) if names else 0):
        if rest:
            time.sleep(min(2 * burst, 0.02))
        for name, seconds in zip(names, device_seconds([timers[name].replay for name in names])):
            samples[name].append(seconds / timers[name].launches)
        names.append(names.pop(0))
    return {name: statistics.median(values) for name, values in samples.items()}
