"""Groups with too many cases to list, each told as a geometric mean and a worst case.

A case's score is tilec's speed over that of what it stands beside: its fastest peer, the base
spelling, or a copy. A case that gave no score has failed, and is its group's worst.
"""

import re
import statistics
from dataclasses import dataclass
from typing import Any

Times = list[float | None]  # tilec's seconds, and those of what it stands beside

GROUPS = {
    "sweep/products/bf16": "bf16 layers, beside cuBLAS",
    "sweep/products/fp8": "fp8 layers, beside cuBLAS",
    "sweep/products/scaled": "fp8 layers with block scales, beside cuBLAS",
    "sweep/products/training": "NT, NN and TN training layouts, beside cuBLAS",
    "sweep/batches/matrices": "batched small matrices, beside cuBLAS",
    "sweep/batches/attention": "attention, beside cuDNN",
    "sweep/batches/decode": "paged decoding, beside unpaged cuDNN",
    "sweep/rows/many": "softmax and norms on widths from 8, beside tuned Triton",
    "sweep/rows/few": "softmax and norms on 1 to 512 rows, beside tuned Triton",
    "sweep/plain/softmax": "a softmax written as one row a block, beside a copy",
    "spellings/plain": "plain indices, masks and loops",
    "spellings/wrapped": "wrapped or clamped indices",
    "reproducible/aligned": "large batches of aligned rows",
    "reproducible/odd": "large batches of odd widths",
    "reproducible/few": "1 to 32 rows",
}


@dataclass
class Summary:
    cases: int
    failed: int
    mean: float | None  # of the cases that did not fail
    ranked: list[tuple[float, str]]  # scores and short names, the worst first

    def cells(self) -> list[str]:
        """The number of cases, the mean, the worst score and its case."""
        score, name = self.ranked[0]
        count = f"{self.cases} ({self.failed} failed)" if self.failed else str(self.cases)
        mean = f"{self.mean:.2f}" if self.mean else ""
        return [count, mean, f"{score:.2f}" if score else "fails", name]


def peers_of(case: dict[str, Any]) -> list[str]:
    return [name for name in case.get("contenders", {}) if not name.startswith(("tilec", "copy"))]


def is_summarised(name: str, case: dict[str, Any]) -> bool:
    """A sweep that left some contenders out may have nothing to compare."""
    if not name.startswith("sweep/"):
        return name.startswith(("spellings/", "reproducible/"))
    has_other = name.startswith("sweep/plain/") or bool(peers_of(case))
    return "error" in case or (has_other and "tilec" in case["contenders"])


def group_of(name: str) -> str:
    if name.startswith("spellings/"):
        return "spellings/wrapped" if re.search("wrapped|clamped", name) else "spellings/plain"
    return "/".join(name.split("/")[: 3 if name.startswith("sweep/") else 2])


def times_of(case: dict[str, Any]) -> Times:
    seconds = {name: each.get("seconds") for name, each in case.get("contenders", {}).items()}
    others = ["tilec-base"] if "tilec-base" in seconds else peers_of(case) or ["copy"]
    return [seconds.get("tilec"), min(filter(None, map(seconds.get, others)), default=None)]


def summarise(times: dict[str, Times]) -> dict[str, Summary]:
    """By group, for the groups that have cases."""
    summaries = {}
    for group in GROUPS:
        ranked = sorted(
            (theirs / ours if ours and theirs else 0, name.removeprefix(group + "/"))
            for name, (ours, theirs) in times.items()
            if group_of(name) == group
        )
        ranked = [(score, name.removeprefix("spellings/")) for score, name in ranked]
        if ranked:
            scores = [score for score, _ in ranked if score]
            mean = statistics.geometric_mean(scores) if scores else None
            summaries[group] = Summary(len(ranked), len(ranked) - len(scores), mean, ranked)
    return summaries
