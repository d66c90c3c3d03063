"""Each .tile file here states, in comments, what its kernels' plans must have.

    acc = mma(load(a[i +: 128, p +: 64]), load(b[p +: 64, j +: 256]), acc);
    # PLAN sm_90a: load a .*: TMA

A check is KIND ARCH: PATTERN, on a line of its own, and looks at the kernel's first entry, or with
ARCH/1 at its second.

PLAN   matches what `-v` says of the line of code above, or of the block if that starts the kernel
IR     matches ops of the GPU IR, in the order in which semicolons part the patterns
PTX    matches the entry's text
NO-... must not match

A file that starts with `# FLAGS: ...` is compiled with those.
"""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import run_tool
from harness.devices import BUILD

FILES = sorted(Path(__file__).parent.glob("*.tile"))
CHECK = re.compile(r"\s*# (NO-)?(PLAN|IR|PTX) (sm_\w+)(?:/(\d))?: (.*)")


@dataclass(frozen=True)
class Check:
    file: Path
    kernel: str
    line: int | None  # of the code that it is about; None for the block
    is_negated: bool
    kind: str
    arch: str
    entry: int
    pattern: str

    def __str__(self):
        return f"{self.kernel}-{self.arch}-{self.pattern}"


def read_checks(file):
    kernel = line = None
    for number, text in enumerate(file.read_text().splitlines(), 1):
        if found := CHECK.fullmatch(text):
            no, kind, arch, entry, pattern = found.groups()
            yield Check(file, kernel, line, bool(no), kind, arch, int(entry or 0), pattern)
        elif found := re.match(r"kernel (\w+)", text):
            kernel, line = found[1], None
        elif text.startswith("    ") and not text.lstrip().startswith(("#", "grid(")):
            line = number


CHECKS = [check for file in FILES for check in read_checks(file)]


def command(*args):
    """With no PATH there is no ptxas, which -v would otherwise wait for."""
    environment = {k: v for k, v in os.environ.items() if k not in ("PATH", "LD_PRELOAD")}
    return run_tool(BUILD / "tilec", *args, env=environment)


@functools.cache
def compiled(file, arch, as_ir, flags):
    """By entry's name, its text and its report."""
    if found := re.match(r"# FLAGS: (.*)", file.read_text()):
        flags = (*flags, *found[1].split())
    result = command(file, "--arch", arch, "-v", "-o", "-", *flags, *["--emit", "ir"] * as_ir)
    assert result.returncode == 0, result.stderr
    texts = re.findall(
        r"^// tilec entry (\w+):(.*?)^}$(?!\n\.(?:func|visible))", result.stdout, re.M | re.S
    )
    reports = dict(re.findall(r"^\S.*: (\w+)\n((?:  .*\n)*)", result.stderr, re.M))
    return {name: (text, reports.get(name)) for name, text in texts}


def subject(check, flags):
    entries = compiled(check.file, check.arch, check.kind == "IR", flags)
    own = [entries[name] for name in entries if name.rpartition("_")[0] == check.kernel]
    text, report = own[check.entry]
    if check.kind != "PLAN":
        return text
    start = f"line {check.line}: " if check.line else "(?:block|grid|hint)"
    return "".join(re.findall(rf"^  {start}.*\n(?:    .*\n)*", report, re.M))


def holds(check, flags=()):
    steps = check.pattern.split("; ") if check.kind == "IR" else [check.pattern]
    text, at = subject(check, flags), 0
    for step in steps:
        if not (found := re.compile(step).search(text, at)):
            return check.is_negated
        at = found.end()
    return not check.is_negated


def names_after(*args):
    """The names that the command lists when it is given a wrong one."""
    return command(FILES[0], *args).stderr.partition("there are ")[2].strip().split(", ")


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_plan(check):
    assert holds(check), subject(check, ())


def test_each_optimisation_is_needed_by_some_plan():
    names = names_after("--disable", "?")
    assert len(names) > 20 and all(map(holds, CHECKS))
    for name in names:
        assert not all(holds(check, ("--disable", name)) for check in CHECKS), name


def test_the_ir_can_be_printed_after_each_pass():
    source, printed = Path(__file__).with_name("overlap.tile"), {}
    for name in names_after("--emit", "ir:?"):
        result = command(source, "--arch", "sm_90a", "--kernel", "matmul", "--emit", f"ir:{name}")
        assert result.returncode == 0, result.stderr
        printed[name] = result.stdout.split("// tilec entry")[1]
    introduced = {
        "roles": "async_copy",
        "pipelines": "pipeline.release",
        "tiles": "tile_loop",
        "barriers": "barrier",
        "overlap": "mma.wait",
    }
    for name, op in introduced.items():
        assert next(each for each in printed if op in printed[each]) == name
