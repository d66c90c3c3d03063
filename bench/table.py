"""The results as a table for the terminal, and the arithmetic that the documents share."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

from bench import summary

Result = dict[str, Any]
CONTENDERS = {
    "tilec": "tilec",
    "tilec-ptx": "tilec, from `.ptx`",
    "tilec-sm120": "tilec's `sm_120` code",
    "triton": "Triton",
    "compile": "torch.compile",
    "eager": "PyTorch",
    "cublas": "cuBLAS",
    "cudnn": "cuDNN",
    "driver": "bare `cuLaunchKernel`",
}
NOT_REACHED = "not reached in time"
UNITS = {"%": "% of copy", "T": "TFLOP/s", "us": "microseconds", "B": "% of the base"}
VARIED_GROUPS = "models", "ports"  # of unlike kernels, which are also told as a mean
IN_MICROSECONDS = (
    *("few-rows/", "matmul/bf16/16x", *VARIED_GROUPS),
    *("sweep/products", "sweep/batches", "sweep/rows"),
)


def unit_of(name: str, case: Result) -> str:
    if name.startswith(IN_MICROSECONDS):
        return "us"
    if name.startswith(("spellings/", "reproducible/")):
        return "B"
    return "T" if case.get("flops") else "%"


def seconds_of(case: Result, contender: str) -> float | None:
    return case.get("contenders", {}).get(contender, {}).get("seconds")


def figure(name: str, case: Result, seconds: float) -> float:
    unit = unit_of(name, case)
    if unit == "%":
        return 100 * case["contenders"]["copy"]["seconds"] / seconds
    if unit == "B":
        return 100 * (seconds_of(case, "tilec-base") or math.nan) / seconds
    return case["flops"] / seconds / 1e12 if unit == "T" else seconds * 1e6


def cell(name: str, case: Result, contender: str) -> str:
    seconds = seconds_of(case, contender)
    if seconds is None:
        return "fails" if contender in case.get("contenders", {}) else ""
    return f"{figure(name, case, seconds):.{0 if unit_of(name, case) == 'T' else 1}f}"


def against_best_peer(case: Result) -> float | None:
    """tilec's speed over the fastest peer's."""
    times = [seconds for name in summary.peers_of(case) if (seconds := seconds_of(case, name))]
    ours = seconds_of(case, "tilec")
    return min(times) / ours if times and ours else None


def standing(cases: dict[str, Result]) -> str:
    """How tilec compares with the best peers, over the cases that have one."""
    scores = [against_best_peer(case) or 0 for case in cases.values() if summary.peers_of(case)]
    ratios = [score for score in scores if score]
    if not ratios:
        return ""
    failed = f", and {len(scores) - len(ratios)} failed" if len(ratios) < len(scores) else ""
    return (
        f"Over {len(ratios)} cases, the geometric mean is {statistics.geometric_mean(ratios):.2f}"
        f" and the worst is {min(ratios):.2f}{failed}."
    )


def groups(results: Result) -> dict[str, dict[str, Result]]:
    """The cases, by the first part of their names."""
    grouped: dict[str, dict[str, Result]] = {}
    for name, case in results["cases"].items():
        grouped.setdefault(name.split("/")[0], {})[name] = case
    return grouped


def columns(cases: dict[str, Result]) -> list[str]:
    names = {name: 0 for case in cases.values() for name in case.get("contenders", {})}
    return sorted(
        set(names) - {"copy", "tilec-base"},
        key=lambda n: (not n.startswith("tilec"), [*names].index(n)),
    )


def random_widths(cases: dict[str, Result]) -> dict[str, dict[int, float]]:
    """Each type's share of copy speed by width; 0 for a failure."""
    shares: dict[str, dict[int, float]] = {}
    for name, case in cases.items():
        _, type_, width = name.split("/")
        seconds = seconds_of(case, "tilec")
        shares.setdefault(type_, {})[int(width)] = figure(name, case, seconds) if seconds else 0
    return shares


def copy_speed(results: Result) -> float | None:
    """The median over the cases that move 500 MB or more, in GB/s."""
    speeds = [
        case["bytes"] / seconds / 1e9
        for case in results["cases"].values()
        if (seconds := seconds_of(case, "copy")) and case["bytes"] >= 5e8
    ]
    return statistics.median(speeds) if speeds else None


def failures(results: Result) -> Iterator[tuple[str, str]]:
    """(where, why)"""
    for name, case in (results["cases"] | results["host"]).items():
        if "error" in case:
            yield name, case["error"]
        for contender, result in case.get("contenders", {}).items():
            for settings, why in result.get("errors", {}).items():
                yield f"{name} {contender} {settings}".strip(), why


def aligned(rows: list[list[str]]) -> Iterator[str]:
    """The first and last columns are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for first, *numbers, last in rows:
        cells = [text.rjust(width) for text, width in zip(numbers, widths[1:])]
        yield " ".join([first.ljust(widths[0]), *cells, last]).rstrip()


def _group_lines(group: str, cases: dict[str, Result]) -> Iterator[str]:
    names = columns(cases)
    rows = [[group, *(name.removeprefix("tilec-") for name in names), "/peer", ""]]
    for name, case in cases.items():
        ratio = against_best_peer(case)
        ours = [result for n, result in case.get("contenders", {}).items() if n.startswith("tilec")]
        chosen = [result["settings"] for result in ours if len(result.get("tried", ())) > 1]
        cells = [cell(name, case, contender) for contender in names]
        note = " ".join([unit_of(name, case), " | ".join(chosen)])
        rows.append([name.removeprefix(group), *cells, f"{ratio:.2f}" if ratio else "", note])
    yield from aligned(rows)
    if group in VARIED_GROUPS:
        yield standing(cases)


def _candidate_lines(results: Result) -> Iterator[str]:
    for name, case in results["cases"].items():
        for contender, result in case.get("contenders", {}).items():
            if len(tried := result.get("tried", {})) > 1:
                each = [f"{key}: {figure(name, case, value):.1f}" for key, value in tried.items()]
                yield f"{name} {contender}: " + "; ".join(each)


def _failure_lines(results: Result) -> Iterator[str]:
    """Failures that start alike are told once. The JSON has them all, in full."""
    alike: dict[str, list[tuple[str, str]]] = {}
    for where, why in failures(results):
        alike.setdefault("".join(c for c in why if not c.isdigit())[:70], []).append((where, why))
    for same in list(alike.values())[:10]:
        where, why = same[0]
        why = " ".join(why.split())
        others = ", ".join(where for where, _ in same[1:4])
        more = f" [{len(same) - 1} more: {others}]" if others else ""
        yield f"FAILED {where}: {why if len(why) < 300 else why[:180] + ' ... ' + why[-110:]}{more}"
    if len(alike) > 10:
        yield f"... and {len(alike) - 10} other kinds of failure"


def summarised_times(results: Result) -> dict[str, summary.Times]:
    cases = results["cases"].items()
    return {
        name: summary.times_of(case) for name, case in cases if summary.is_summarised(name, case)
    }


def _summary_lines(results: Result) -> Iterator[str]:
    rows = [["", "cases", "mean", "worst", "at"]]
    for group, each in summary.summarise(summarised_times(results)).items():
        rows.append([group, *each.cells()])
        rows[-1][-1] += "".join(f"; {score:.2f} {name}" for score, name in each.ranked[1:3])
    yield from aligned(rows) if rows[1:] else ()


def render(results: Result, everything: bool) -> str:
    lines = list(_candidate_lines(results)) if everything else []
    lines += _failure_lines(results)
    for group, cases in groups(results).items():
        if group == "sweep" and not everything:
            continue
        if group != "random" or len(cases) < 10:
            lines += _group_lines(group, cases)
            continue
        for type_, shares in random_widths(cases).items():
            each = " ".join(f"{width}:{share:.0f}" for width, share in shares.items())
            least, median = min(shares.values()), statistics.median(shares.values())
            lines.append(f"random/{type_} least {least:.1f}, median {median:.1f} %: {each}")
    lines += _summary_lines(results)
    for name, case in results["host"].items():
        each = ", ".join(f"{who} {value:.4g}" for who, value in case.get("figures", {}).items())
        lines.append(f"{name} ({case['unit']}): {each}")
    speed = copy_speed(results)
    lines.append(", ".join(f"{short} is {long}" for short, long in UNITS.items()))
    return "\n".join(lines) + (f"; copy is {speed:.0f} GB/s." if speed else ".")
