"""One case, in a worker: check the candidates, keep each contender's fastest, then time those."""

import functools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from bench import timing
from bench.check import Checker
from bench.model import Candidate, Candidates, Case
from bench.workers import Announce, Blamed, Broken, Step

STEP_SECONDS = {"tilec": 6, "triton": 20}  # after which a candidate has hung, if not 60


@dataclass
class Job:
    case: Case
    contenders: dict[str, Candidates]
    device: str


@functools.cache
def start(device: str) -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured


def size_of(arrays: list[torch.Tensor]) -> int:
    return sum(array.nbytes for array in arrays)


class Run:
    def __init__(self, job: Job, blamed: Blamed, announce: Announce) -> None:
        start(job.device)
        self.job, self.announce = job, announce
        self.on_gpu = job.device == "cuda"
        self.errors = dict(blamed)
        torch.manual_seed(0)
        with torch.device(job.device):
            self.inputs = job.case.inputs()
            self.outputs = [torch.empty(shape, dtype=dtype) for shape, dtype in job.case.outputs]

    def attempt(self, step: Step, action: Callable[..., Any], *args: Any) -> Any:
        """The action's result, or None with the reason in `errors`."""
        if step in self.errors:
            return None
        self.announce(step, STEP_SECONDS.get(step[0].split("-")[0], 60) if self.on_gpu else 600)
        try:
            result = action(*args)
        except Exception as error:
            self.errors[step] = f"{type(error).__name__}: {error}"
            result = None
        try:
            if self.on_gpu:
                torch.cuda.synchronize()
        except RuntimeError as error:
            raise Broken(str(error).splitlines()[0]) from None
        self.announce(None, 60)
        return result


def warm(job: Job, blamed: Blamed, announce: Announce) -> None:
    """Runs each candidate once, to fill the compilers' caches on disk."""
    run = Run(job, blamed, announce)
    for name, candidates in job.contenders.items():
        for label, candidate in candidates.items():
            run.attempt((name, label), candidate, *run.inputs, *run.outputs)
    if run.on_gpu and torch.cuda.memory_reserved() > 3e9:
        del run
        torch.cuda.empty_cache()


class Measurement(Run):
    def __init__(self, job: Job, blamed: Blamed, announce: Announce) -> None:
        super().__init__(job, blamed, announce)
        case, arrays = job.case, self.inputs + self.outputs
        self.bytes = case.copied_bytes or size_of(arrays)
        copies = min(math.ceil(case.effort.rotated_bytes / self.bytes), case.effort.most_copies)
        self.rotation = copies if self.on_gpu else 1
        self.sets = [arrays] + [[a.clone() for a in arrays] for _ in range(self.rotation - 1)]
        timer = timing.Timer if self.on_gpu else timing.HostTimer
        self.timer = functools.partial(timer, shortest=case.effort.graph_seconds)
        with torch.device(job.device):
            checked = [self.inputs] + ([case.harder_inputs()] if case.harder_inputs else [])
            self.checkers = [Checker(each, case.reference(*each), case.slack) for each in checked]

    def is_right(self, candidate: Candidate) -> bool:
        for checker in self.checkers:
            checker.check(candidate, self.outputs, self.job.case.in_place)
        return True

    def ready(self, candidate: Candidate, check: bool) -> timing.Timer:
        if check:
            self.is_right(candidate)
        else:
            candidate(*self.sets[0])
        return self.timer(candidate, self.sets)

    def tune(self, name: str) -> tuple[timing.Timer | None, dict[str, Any]]:
        """The fastest right candidate. All of tilec's are checked; a peer's, until one passes."""
        candidates, check_all = self.job.contenders[name], name.startswith("tilec")
        timers = {
            label: timer
            for label, candidate in candidates.items()
            if (timer := self.attempt((name, label), self.ready, candidate, check_all))
        }
        tried = {label: timer.rough for label, timer in timers.items()}
        if len(timers) > 1:
            tried = timing.medians(timers, rest=self.job.case.flops > 0, replays=3)
        for label in sorted(tried, key=tried.__getitem__):
            if check_all or self.attempt((name, label), self.is_right, candidates[label]):
                return timers[label], {"settings": label, "tried": tried}
        return None, {}

    def copy_timer(self) -> timing.Timer:
        """Moves as many bytes as the case. Negating keeps it a kernel: a memcpy node is slower."""
        count = max(self.bytes // 2048, 1) * 256
        sets = [list(pair) for pair in torch.randn(self.rotation, 2, count, device=self.job.device)]
        torch.neg(sets[0][0], out=sets[0][1])
        return self.timer(lambda source, target: torch.neg(source, out=target), sets)


def measure(job: Job, blamed: Blamed, announce: Announce) -> dict[str, Any]:
    run = Measurement(job, blamed, announce)
    timers, results = {}, {}
    for name in job.contenders:
        timer, results[name] = run.tune(name)
        if timer:
            timers[name] = timer
    if not job.case.flops:
        timers["copy"], results["copy"] = run.copy_timer(), {}
    for name, seconds in timing.medians(
        timers, job.case.flops > 0, job.case.effort.replays
    ).items():
        results[name]["seconds"] = seconds
    for (name, label), why in run.errors.items():
        results[name].setdefault("errors", {})[label] = why
    return {
        "device": torch.cuda.get_device_name() if run.on_gpu else f"{os.cpu_count()} CPUs, dry run",
        "kernel": job.case.tile.shipped,
        "bytes": run.bytes,
        "flops": job.case.flops,
        "contenders": results,
    }
