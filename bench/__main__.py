"""Checks and times tilec beside Triton, torch.compile, PyTorch, cuBLAS and cuDNN.

From the project's root, after a Release build in build/ (or $TILEC_BUILD):

    python -m bench                                   everything but the sweep
    python -m bench sweep                             hundreds of shapes, with nothing tuned
    python -m bench softmax/e4m3 'matmul/*4096'       some cases
    python -m bench --with tilec,cublas,cudnn         some contenders
    python -m bench attention --try 'BN=64,128 hint(stages=3)' --all
"""

import argparse
import datetime
import fnmatch
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import torch
import triton

from bench import host, measure, table, workers
from bench.cases import all_cases
from bench.measure import Job
from bench.model import BUILD, Case, Tile, grid

CONTENDERS = "tilec,tilec-ptx,tilec-sm120,triton,compile,eager,cublas,cudnn"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", help="the leading parts of case names, with * as a wildcard")
    add("--skip", action="append", default=[], metavar="CASES", help="cases to leave out")
    add("--with", dest="contenders", default=CONTENDERS, metavar="NAMES", help=CONTENDERS)
    add(
        "--try",
        dest="experiments",
        action="append",
        default=[],
        metavar="'[FILE.tile] [NAME=V[,V...]]... [hint(...)]'",
        help="adds tilec with another source, other static values or a hint to each case",
    )
    add("--all", action="store_true", help="print every candidate's time, and every case's")
    add("--json", type=Path, default=BUILD / "bench.json", help="where the results go")
    add("--jobs", type=int, default=min(12, os.cpu_count() or 1), help="processes that compile")
    add("--limit", type=float, default=600, metavar="SECONDS", help="stop early, with what is done")
    add("--list", action="store_true", help="print the cases' names")
    add("--dry-run", action="store_true", help="tiny sizes on the CPU, to test the benchmark")
    options = parser.parse_args()
    options.device = "cpu" if options.dry_run else "cuda"
    options.contenders = options.contenders.split(",")
    for name in set(options.contenders) - set(CONTENDERS.split(",")):
        parser.error(f"no contender is named '{name}'; there are {CONTENDERS}")
    if options.dry_run:  # the interpreter cannot run PTX
        options.contenders = [name for name in options.contenders if not name.startswith("tilec-")]
    return options


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    def matches(patterns: list[str]) -> bool:
        return any(fnmatch.fnmatch(name + "/", pattern.rstrip("/") + "/*") for pattern in patterns)

    wanted = options.cases or ["*"]
    if name.startswith("sweep/"):  # only when it is asked for by name
        wanted = [pattern for pattern in wanted if pattern.startswith("sweep")]
    return matches(wanted) and not matches(options.skip)


def experiment(tile: Tile, text: str) -> Tile:
    if hint := re.search(r"hint\(.*\)", text):
        tile, text = tile.but(hint=hint[0]), text.replace(hint[0], "")
    choices = {}
    for word in text.split():
        name, is_static, values = word.partition("=")
        if is_static:
            choices[name] = values.split(",")
        else:
            tile = tile.but(file=word, kernel=tile.kernel or Path(tile.file).stem)
    return tile.but(statics=grid(**choices)) if choices else tile


def job_for(case: Case, options: argparse.Namespace) -> Job:
    contenders = {k: v for k, v in case.contenders().items() if k in options.contenders}
    if "tilec" in contenders and "tilec-base" in case.other_tiles:
        contenders["tilec-base"] = case.other_tiles["tilec-base"].candidates()
    for number, text in enumerate(options.experiments, 1):
        contenders[f"tilec-try{number}"] = experiment(case.tile, text).candidates()
    return Job(case, contenders, options.device)


def warm_caches(jobs: list[Job], blamed: list[workers.Blamed], count: int, deadline: float) -> None:
    """Compiles in parallel: the driver (for cuDNN too), Triton and torch.compile cache on disk."""
    small_jobs, owners = [], []
    for name in "compile", "cudnn", "triton", "tilec":  # the slowest first
        for job, owner in reversed(list(zip(jobs, blamed))):
            for contender, candidates in job.contenders.items():
                if contender.startswith(name):
                    items = list(candidates.items())
                    for start in range(0, len(items), 3):
                        some = {contender: dict(items[start : start + 3])}
                        small_jobs.append(Job(job.case, some, job.device))
                        owners.append(owner)
    count = min(count, len(small_jobs) // 4)
    if count > 1:
        for _ in workers.run_jobs(small_jobs, measure.warm, owners, count, deadline):
            pass


def run(jobs: list[Job], host_cases: list[str], options: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {
        "date": datetime.date.today().isoformat(),
        "versions": {"PyTorch": torch.__version__, "Triton": triton.__version__},
        "cases": {job.case.name: {"error": table.NOT_REACHED} for job in jobs},
        "host": {},
    }
    start = time.monotonic()

    def progress(done: str) -> None:
        print(f"{time.monotonic() - start:.0f} s: {done}", file=sys.stderr, flush=True)

    blamed: list[workers.Blamed] = [{} for _ in jobs]
    with host.fresh_processes(host_cases, options.contenders, options.device) as processes:
        warm_caches(jobs, blamed, options.jobs, start + options.limit / 2)
        progress("compiled")
        deadline = start + options.limit
        for index, result in workers.run_jobs(jobs, measure.measure, blamed, 1, deadline):
            outcome = {"error": result} if isinstance(result, str) else result
            results["cases"][jobs[index].case.name] = outcome
            options.json.write_text(json.dumps(results))
        progress("timed the kernels")
        results["host"] = host.measure(host_cases, processes)
    options.json.write_text(json.dumps(results))
    progress(f"wrote {options.json}")
    return results


def main() -> int:
    options = parse_arguments()
    cases = [case for case in all_cases(options.device == "cpu") if is_chosen(case.name, options)]
    jobs = [job for case in cases if (job := job_for(case, options)).contenders]
    host_cases = [name for name in host.CASES if is_chosen(name, options)]
    names = [job.case.name for job in jobs] + host_cases
    if options.list or not names:
        print("\n".join(names) or "No case matches; --list prints their names.")
        return 0 if names else 2
    results = run(jobs, host_cases, options)
    print(table.render(results, options.all))
    return 1 if any(table.failures(results)) else 0


if __name__ == "__main__":
    sys.path.insert(0, str(BUILD / "python"))
    os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(2**32 - 1))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers are the parallelism
    sys.exit(main())
