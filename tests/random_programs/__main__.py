"""Runs many seeds in worker processes. One that crashes, hangs or faults its GPU is replaced."""

import argparse
import collections
import functools
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness.devices import Device, expand

from .check import DoesNotFit, Rejected, difference, shrink
from .generate import FAMILIES, generate
from .reproducible import disagreement, trial

SECONDS_A_PROGRAM = 120
MOST_THAT_MAY_NOT_FIT = 0.05


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m random_programs")
    parser.add_argument("--devices", default="sim", help="as for pytest; the seeds take turns")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--family", choices=[*FAMILIES, "batches"], help="by default, a mix")
    parser.add_argument("--reproducible", action="store_true", help="compare compiled runs")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--shrink", type=float, default=10, help="seconds for each failure")
    parser.add_argument("--failures", type=int, default=5, help="stop after this many")
    parser.add_argument("--seconds", type=float, default=86400, help="stop after this long")
    options = parser.parse_args()
    options.reproducible |= options.family == "batches"
    return options


def device_for(options, seed):
    names = expand(options.devices)
    return names[seed % len(names)]


@functools.cache
def keep_device_memory(library):
    """Allocating on a GPU that many processes share takes longer than a program does."""
    allocate, unused, sizes = library.device_alloc, collections.defaultdict(list), {}

    def take(device, size):
        size = 2 ** max(size.bit_length(), 16)
        address = unused[size].pop() if unused[size] else allocate(device, size)
        sizes[address] = size
        return address

    library.device_alloc = take
    library.device_free = lambda address: unused[sizes[address]].append(address)


def run_trial(options, seed, scratch):
    source, calls = trial(seed, options.family)
    try:
        problem = disagreement(source, calls, device_for(options, seed), scratch)
    except DoesNotFit as error:
        return "did not fit", str(error), True
    return ("failed", source + problem, "FAULT" not in problem) if problem else ("agreed", "", True)


def run_seed(options, seed, scratch):
    """The outcome, what to say about it, and whether this process can go on."""
    if options.reproducible:
        return run_trial(options, seed, scratch)
    program = generate(seed, options.family)
    reference, device = Device("cpu", scratch), Device(device_for(options, seed), scratch)
    if device.kind == "gpu":
        keep_device_memory(device.library)
    try:
        problem = difference(program, reference, device)
    except DoesNotFit as error:
        return "did not fit", str(error), True
    except Rejected as error:
        return "failed", f"{program.source()}the interpreter says {error}", True
    if not problem:
        return "agreed", "", True
    sticky = device.kind == "gpu" and "FAULT" in problem
    if not sticky and options.shrink:
        program = shrink(program, reference, device, options.shrink)
        problem = difference(program, reference, device) or f"not every time: {problem}"
    return "failed", program.source() + problem, not sticky


def work(options, pipe, scratch):
    for seed in iter(pipe.recv, None):
        signal.alarm(SECONDS_A_PROGRAM)
        *report, alive = run_seed(options, seed, scratch)
        for file in [*scratch.glob("*.tile"), *scratch.glob("*.ptx")]:
            file.unlink()
        pipe.send((*report, alive))


class Worker:
    def __init__(self, options, folder):
        self.pipe, theirs = multiprocessing.Pipe()
        scratch = Path(tempfile.mkdtemp(dir=folder))
        self.process = multiprocessing.Process(target=work, args=(options, theirs, scratch))
        self.process.start()
        theirs.close()

    def start(self, seed):
        self.seed = seed
        self.pipe.send(seed)

    def finish(self, options):
        try:
            return self.pipe.recv()
        except EOFError:
            self.process.join()
            if options.reproducible:
                source = trial(self.seed, options.family)[0]
            else:
                source = generate(self.seed, options.family).source()
            return "failed", f"{source}the process ended with {self.process.exitcode}", False


def stop(workers):
    for worker in workers:
        worker.process.kill()
    for worker in workers:
        worker.process.join()


def outcomes(options, folder):
    seeds = collections.deque(range(options.first, options.first + options.count))
    idle, busy, deadline = [], {}, time.monotonic() + options.seconds
    try:
        while seeds or busy:
            while seeds and len(busy) < options.jobs:
                worker = idle.pop() if idle else Worker(options, folder)
                worker.start(seeds.popleft())
                busy[worker.pipe] = worker
            ready = multiprocessing.connection.wait(busy, deadline - time.monotonic())
            if time.monotonic() > deadline:
                return
            worker = busy.pop(ready[0])
            outcome, text, alive = worker.finish(options)
            if alive:
                idle.append(worker)
            else:
                stop([worker])
            yield worker.seed, outcome, text
    finally:
        stop([*idle, *busy.values()])


def main():
    options = parse_options()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # no program is ever seen again
    start, counts = time.monotonic(), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        results = outcomes(options, folder)
        for seed, outcome, text in results:
            counts[outcome] += 1
            if outcome != "agreed":
                family = f" --family {options.family}" if options.family else ""
                family += " --reproducible" * options.reproducible
                command = f"--devices {device_for(options, seed)} --first {seed}{family}"
                print(f"{outcome}: python -m random_programs {command}\n{text}\n", flush=True)
            if counts["failed"] >= options.failures:
                break
        results.close()
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    print(f"{summary}, in {time.monotonic() - start:.0f} s")
    too_large = counts["did not fit"] > 2 + MOST_THAT_MAY_NOT_FIT * options.count
    return int(counts["failed"] > 0 or too_large)


if __name__ == "__main__":
    sys.exit(main())
