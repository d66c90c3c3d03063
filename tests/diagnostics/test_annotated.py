"""Each .tile file here holds programs, apart by blank lines, that must give exactly the errors,
warnings and notes written in them. An annotation gives a column of the line above, and the message
or its start:

    store(y[0], totl);
    # 13: error: unknown name `totl`; did you ...
"""

import os
import re
from pathlib import Path

import pytest
from harness import run_tool
from harness.devices import BUILD

ANNOTATION = re.compile(r"# (\d+): ((?:error|warning|note): .*)")
REPORTED = re.compile(r"^case\.tile:(\d+):(\d+): (.*)\n(.*)\n([ \t]*)\^", re.MULTILINE)


def programs():
    for path in sorted(Path(__file__).parent.glob("*.tile")):
        title, *texts = path.read_text().split("\n\n")
        line = title.count("\n") + 3
        for text in texts:
            yield pytest.param(text, id=f"{path.name}:{line}")
            line += text.count("\n") + 2


@pytest.mark.parametrize("text", list(programs()))
def test_program(text, tmp_path):
    lines, expected = [], []
    for line in text.splitlines():
        if annotation := ANNOTATION.fullmatch(line):
            expected.append((len(lines), int(annotation[1]), annotation[2]))
        else:
            lines.append(line)
    (tmp_path / "case.tile").write_text("\n".join(lines) + "\n")
    result = run_tool(BUILD / "tilec", "case.tile", cwd=tmp_path)
    is_wrong = any(message.startswith("error") for *_, message in expected)
    assert result.returncode == is_wrong, result.stderr
    assert set(os.listdir(tmp_path)) == {"case.tile"} | (set() if is_wrong else {"case.ptx"})

    reported = []
    for line, column, message, shown, indent in REPORTED.findall(result.stderr):
        assert (shown, len(indent) + 1) == (lines[int(line) - 1], int(column))
        reported.append((int(line), int(column), message))
    reported.sort(key=lambda report: report[0])
    assert len(reported) == len(expected) > 0, result.stderr
    for (*place, message), (*wanted_place, wanted) in zip(reported, expected, strict=True):
        assert place == wanted_place, result.stderr
        assert message.startswith(wanted[:-3]) if wanted.endswith(" ...") else message == wanted
