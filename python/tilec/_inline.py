"""Finds a kernel's text in the Python file that holds it, so that messages can point there."""

import linecache
import os
from types import FrameType

_ANCHORS = 4  # lines by which it is sought, of which an f-string may have changed some


def _first_line(lines: list[str], file: list[str], near: int) -> int | None:
    """Where in `file` more than half of `lines` are, counting from 0."""
    wanted = {i: line.strip() for i, line in enumerate(lines) if line.strip()}
    anchors = sorted(wanted, key=lambda i: -len(wanted[i]))[:_ANCHORS]
    starts = {j - i for i in anchors for j, line in enumerate(file) if wanted[i] in line}

    def matches(start: int) -> int:
        return sum(text in file[start + i] for i, text in wanted.items())

    fitting = [start for start in starts if 0 <= start <= len(file) - len(lines)]
    best = max(fitting, key=lambda start: (matches(start), -abs(start - near)), default=None)
    return best if best is not None and 2 * matches(best) > len(wanted) else None


def locate(source: str, caller: FrameType) -> tuple[str, str] | None:
    """A name for `source`, and its text moved to the lines and columns that it has in that file."""
    path = caller.f_code.co_filename
    # A doubled brace is one in an f-string.
    file = [
        line.replace("{{", "{").replace("}}", "}")
        for line in linecache.getlines(path, caller.f_globals)
    ]
    lines = source.removeprefix("\ufeff").split("\n")
    start = _first_line(lines, file, caller.f_lineno - 1)
    if start is None:
        return None
    moved = [
        " " * file[start + i].find(line.strip()) + line.lstrip()
        if line.strip() and line.strip() in file[start + i]
        else line
        for i, line in enumerate(lines)
    ]
    # Imports are sought beside the name, and those of a string belong in the current folder.
    name = os.path.basename(path) if "import" in source else path
    return name, "\n" * start + "\n".join(moved)
