"""Every shipped kernel, by name.

y = tilec.kernels.softmax(x)
help(tilec.kernels.rms_norm)    # its signature, and what it does
"""

import functools as _functools
import re as _re
from typing import Any as _Any

from tilec import _errors, _kernel, _module, _native

_files = _functools.cache(_native.shipped_kernels)


def _describe(name: str, source: str) -> str:
    """The kernel's signature, the comment that opens its file, and the comment above it."""
    found = _re.search(rf"^((?:#.*\n)*)kernel +({name}\b(?s:.*?))\s*\bgrid\(", source, _re.M)
    opening = _re.match(r"(?:#.*\n)*", source)
    assert found and opening
    comments = (_re.sub(r"(?m)^# ?", "", text).strip() for text in (opening[0], found[1]) if text)
    return "\n\n".join([found[2], *dict.fromkeys(comments)])


def load(name: str, **options: _Any) -> _kernel.Kernel:
    """The kernel of that name, in a module of its own. The options are those of `tilec.load`."""
    if name not in _files():
        known = ", ".join(_files())
        raise _errors.NotFoundError(f"no shipped kernel is named '{name}'; there are {known}")
    path, source = _files()[name]
    kernel = _module.compile(source, name=path, **options)[name]
    kernel.__doc__ = _describe(name, source)
    return kernel


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return list(_files())
    return globals().setdefault(name, load(name))


def __dir__() -> list[str]:
    return [*_files(), "load"]
