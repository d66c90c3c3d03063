"""The benchmark's own machinery: it must notice wrong results and outlive bad contenders."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from samples import ROOT

sys.path.append(str(ROOT))
from bench import report, summary, table, workers  # noqa: E402


def risky(job, blamed, announce):
    for step in ("a", job), ("b", "fine"):
        if step not in blamed:
            announce(step, 0.5)
            if step[1] == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if step[1] == "faults":
                raise workers.Broken("illegal address")
            if step[1] == "hangs":
                time.sleep(60)
    return [job]


def test_a_bad_step_costs_only_itself():
    jobs = ["dies", "hangs", "faults", "fine"]
    blamed = [{} for _ in jobs]
    results = dict(workers.run_jobs(jobs, risky, blamed, 2, time.monotonic() + 30))
    assert results == {index: [job] for index, job in enumerate(jobs)}
    reasons = [why for each in blamed for why in each.values()]
    assert reasons == ["the process ended with status -9", "hung", "illegal address"]


@pytest.mark.skipif(not (ROOT / "bench/results.json").exists(), reason="no run is published")
def test_the_published_figures_are_those_of_the_kept_results():
    results = json.loads((ROOT / "bench/results.json").read_text())
    assert "\n".join(report.figures(results)) in (ROOT / "docs/performance.md").read_text()


def test_each_headline_figure_of_the_readme_is_a_published_one():
    def rows(path):
        lines = (ROOT / path).read_text().splitlines()
        found = (re.findall(r"\| ([\d.,]+) ", line) for line in lines)
        return [set(figures) for figures in found if figures]

    headlines, published = rows("README.md"), rows("docs/performance.md")
    assert headlines
    assert [row for row in headlines if not any(row <= other for other in published)] == []


def a_run(date, card, ratios):
    """Each case takes a second, and what it stands beside takes `ratio`; None fails."""
    cases = {}
    for name, ratio in ratios.items():
        other = "tilec-base" if name.startswith("spellings") else "cublas"
        contenders = {"tilec": {"seconds": 1} if ratio else {}, other: {"seconds": ratio or 1}}
        cases[name] = {"device": card, "bytes": 1, "flops": 1, "contenders": contenders}
    return {"date": date, "versions": {}, "cases": cases, "host": {}}


def test_partial_runs_merge_and_each_card_keeps_its_sweep():
    a, b, c = (f"sweep/products/bf16/{name}" for name in ("a/1x2", "b", "c"))
    spellings = {"spellings/norm/i32": 1, "spellings/norm/clamped": 0.25, "spellings/x/wrapped": 1}
    runs = [
        a_run("2001-01-01", "H100", {a: 0.1, b: 2, "matmul/kept": 1}),
        a_run("2001-01-02", "H200", {a: 4, b: 1, c: None}),
        a_run("2001-01-03", "H100", {a: 0.5} | spellings),
    ]
    runs.append(a_run("2001-01-04", "H100", {a: 9}))
    del runs[3]["cases"][a]["contenders"]["cublas"]
    runs[2]["cases"][b] = {"error": table.NOT_REACHED}
    results = {"cases": {}, "host": {}, "sweeps": {}}
    for run in runs:
        report.merge(results, run)
    lines = [line for line in report.figures(results) if line and "---" not in line]
    layers = summary.GROUPS["sweep/products/bf16"]
    assert lines[0].startswith("Measured from 2001-01-01 to 2001-01-03: H100,")
    assert "H100" in lines[1] and lines[3] == f"| {layers} | 2 | 1.00 | 0.50 | a 1×2 |"
    assert "H200" in lines[4] and lines[6] == f"| {layers} | 3 (1 failed) | 2.00 | fails | c |"
    assert lines[9].startswith("| kept |")
    assert lines[-2:] == [
        "| plain indices, masks and loops | 1 | 1.00 | 1.00 | norm i32 |",
        "| wrapped or clamped indices | 2 | 0.50 | 0.25 | norm clamped |",
    ]


def test_a_varied_group_is_told_with_its_mean_and_its_failures():
    run = a_run("2001-01-01", "H100", {"ports/a/x": 8, "ports/b/x": 0.5, "ports/c/x": None})
    told = "Over 2 cases, the geometric mean is 2.00 and the worst is 0.50, and 1 failed."
    assert told + "\n" in report.figures(run) and told in table.render(run, False)


def test_the_sweep_runs_only_when_asked_for():
    for module in "torch", "triton":
        pytest.importorskip(module, reason=f"the benchmark needs {module}")

    def names(*patterns):
        command = [sys.executable, "-m", "bench", "--list", *patterns]
        return subprocess.check_output(command, cwd=ROOT, text=True).split()

    assert not [name for name in names() if name.startswith("sweep")]
    groups = {summary.group_of(name) for name in names("sweep")}
    assert groups == {group for group in summary.GROUPS if group.startswith("sweep")}


def test_a_dry_run_tells_right_from_wrong(tmp_path):
    for module in "torch", "triton", "matplotlib":
        pytest.importorskip(module, reason=f"the benchmark needs {module}")
    source = (ROOT / "kernels/softmax.tile").read_text()
    (tmp_path / "wrong.tile").write_text(source.replace("neg_inf)", "zero)"))
    (tmp_path / "lazy.tile").write_text(source.replace("bid(0) * ROWS", "bid(0) * ROWS + 1"))
    tries = "TS=1024,2048 hint(warps=2)", tmp_path / "wrong.tile", tmp_path / "lazy.tile"
    command = [
        sys.executable,
        "-m",
        "bench",
        "--dry-run",
        "softmax/bf16/1000",
        "--with=tilec,eager",
    ]
    command += [f"--json={tmp_path}/run.json", *(f"--try={text}" for text in tries)]
    assert subprocess.run(command, cwd=ROOT).returncode == 1

    [case] = json.loads((tmp_path / "run.json").read_text())["cases"].values()
    timed = {name for name, result in case["contenders"].items() if "seconds" in result}
    assert timed == {"tilec", "eager", "tilec-try1", "copy"}
    assert "(0 NaN)" in case["contenders"]["tilec-try2"]["errors"][""]
    assert "(1000 NaN)" in case["contenders"]["tilec-try3"]["errors"][""]

    for folder in "docs", "bench":
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / "docs/performance.md", tmp_path / "docs")
    report.write([tmp_path / "run.json"], tmp_path)
    assert "| bf16 1000 |" in (tmp_path / "docs/performance.md").read_text()
    assert "Softmax, bf16" in (tmp_path / "docs/performance.svg").read_text()
