from collections.abc import Callable
from typing import Any

from typing_extensions import Self

version: str

def trust(tensor: object, layout: tuple[Any, ...], /) -> None: ...
def unpack(
    capsule: object, /
) -> tuple[int, str | None, tuple[int, ...], tuple[int, ...], bool]: ...

_Imports = tuple[tuple[bytes, bytes, bytes], ...]  # each one's path, file name and text

class Library:
    def __new__(
        cls,
        name: bytes,
        defines: tuple[str, ...],
        lineinfo: bool,
        strict_fp: bool,
        reproducible: bool,
        data: bytes | None,
        imports: _Imports | None,
        /,
    ) -> Self: ...
    def close(self) -> None: ...
    def contents(self) -> tuple[bytes, _Imports]: ...
    def kernel_name(self, index: int, /) -> str | None: ...

class Kernel:
    _library: Library
    _signature: tuple[list[tuple[Any, ...]], list[tuple[str, str | None]]]
    def __new__(cls, library: Library, name: str, /) -> Self: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    @property
    def name(self) -> str: ...
    def _fix(self, defines: tuple[str, ...], /) -> Self: ...
    def _infer(self, args: tuple[Any, ...], /) -> list[Any]: ...
    def _explain(self, /, *args: Any, **kwargs: Any) -> tuple[str, str | None]: ...
    def _synchronize(self, stream: int, /) -> None: ...
    def _tune(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        observe: Callable[[str, bytes | None, float], None],
        /,
    ) -> Self: ...
