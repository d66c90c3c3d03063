"""Writes docs/kernels.md from the shipped kernels and the kept results: `python -m bench.catalog`.

It reads the kernels that are built into the package, so build first. bench.report runs it too.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import table
from bench.table import Result

ROOT = Path(__file__).resolve().parent.parent
MARK = "<!-- bench.catalog writes from here -->\n"


def span(values: list[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{v:.{digits}f}" for v in (min(values), max(values))))


def speed(name: str, results: Result) -> str:
    """The range of its figures in each unit, and of its speed beside the best peer's."""
    figures: dict[str, list[float]] = {}
    ratios = []
    for title, case in results["cases"].items():
        unit, seconds = table.unit_of(title, case), table.seconds_of(case, "tilec")
        if (
            case.get("kernel") == name
            and seconds
            and unit != "B"
            and not title.startswith("sm_80/")
        ):
            figures.setdefault(unit, []).append(table.figure(title, case, seconds))
            ratios.append(table.against_best_peer(case))
    if not figures:
        return "| | | |"
    text = "; ".join(f"{span(v, int(max(v) < 50))} {table.UNITS[u]}" for u, v in figures.items())
    compared = [ratio for ratio in ratios if ratio]
    beside = span(compared, 2) if compared else ""
    return f"| {len(ratios)} | {text.replace(' %', '%')} | {beside} |"


def lines(results: Result) -> Iterator[str]:
    sys.path.insert(0, str(Path(os.environ.get("TILEC_BUILD", ROOT / "build"), "python")))
    import tilec

    files = {path: list(tilec.load(path)) for path in sorted(ROOT.glob("kernels/*.tile"))}
    yield "| kernel | cases timed | speed | ÷ best peer |\n|---|--:|---|--:|"
    for name in tilec.kernels.__all__:
        yield f"| [`{name}`](#{name}) {speed(name, results)}"
    for path, names in files.items():
        yield f"\n## [`{path.name}`](../kernels/{path.name})"
        opening = None
        for name in names:
            signature, *comments = getattr(tilec.kernels, name).__doc__.split("\n\n")
            if not opening:
                opening = comments[0]
                yield f"\n{opening}"
            yield f"\n### `{name}`\n"
            yield from (f"{comment}\n" for comment in comments if comment != opening)
            yield f"```\n{signature}\n```"
    yield "\n## Shared functions\n\n| import | functions |\n|---|---|"
    for path in sorted(ROOT.glob("kernels/lib/*.tile")):
        functions = ", ".join(f"`{f}`" for f in re.findall(r"(?m)^fn (.*) \{", path.read_text()))
        yield f"| [`tilec/{path.name}`](../kernels/lib/{path.name}) | {functions} |"


def page(results: Result) -> str:
    introduction = (ROOT / "docs/kernels.md").read_text().partition(MARK)[0]
    return "\n".join([introduction + MARK, *lines(results), ""])


if __name__ == "__main__":
    kept = json.loads((ROOT / "bench/results.json").read_text())
    (ROOT / "docs/kernels.md").write_text(page(kept))
