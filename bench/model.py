"""What the benchmark is made of. A case is a problem; a contender is one way to solve it, with
several candidates to tune over. Declaring them touches neither the GPU nor a compiler."""

import functools
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TILEC_BUILD", ROOT / "build")).resolve()

BF16, E4M3, F32, F64 = torch.bfloat16, torch.float8_e4m3fn, torch.float32, torch.float64
TYPE_NAMES = {BF16: "bf16", E4M3: "e4m3", F32: "f32"}

# A candidate takes a case's inputs, then its outputs. It fills those, or returns its own.
Candidate = Callable[..., Any]
Candidates = dict[str, Candidate]
Shape = tuple[tuple[int, ...], torch.dtype]


def normal(*shape: int, dtype: torch.dtype = BF16, scale: float = 1) -> torch.Tensor:
    return torch.empty(shape, dtype=F32).normal_(std=scale).to(dtype)


def row_count(width: int, tiny: bool) -> int:
    """The rows of a case that is bound by memory."""
    return 2 if tiny else 2**28 // width


def grid(**choices: Any) -> list[dict[str, Any]]:
    """Every combination: a list stands for its items, and anything else for itself."""
    lists = [value if isinstance(value, list) else [value] for value in choices.values()]
    return [dict(zip(choices, values)) for values in itertools.product(*lists)]


def label(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items()).replace(", ", ",")


def tuned(function: Candidate, configs: list[dict[str, Any]], **fixed: Any) -> Candidates:
    """A candidate for each set of keyword arguments."""
    return {
        f"{function.__name__} {label(config)}": functools.partial(function, **config, **fixed)
        for config in configs
    }


def eager(function: Candidate, inputs: int) -> Candidates:
    return {"": lambda *arrays: function(*arrays[:inputs])}


def compiled(function: Candidate, inputs: int) -> Candidates:
    """torch.compile, specialised to the case's shapes."""

    @functools.cache
    def once() -> Candidate:
        from torch._inductor import config

        config.autotune_local_cache = False  # a choice made while workers shared the GPU is noise
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True, dynamic=False)

    return {"": lambda *arrays: once()(*arrays[:inputs])}


def in_float32(function: Candidate) -> Candidate:
    """The function as a reference."""
    return lambda *arrays: function(*(a.float() if a.is_floating_point() else a for a in arrays))


@dataclass(frozen=True)
class Tile:
    """A tilec kernel as a contender. Each item of `statics` is a candidate."""

    file: str  # from the project's root; its stem is the kernel's name, unless that is given
    statics: list[dict[str, Any]] = field(default_factory=lambda: [{}])
    kernel: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)  # statics that are part of the problem
    scalars: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()  # of the arrays, where they are not in order; `_` leaves one out
    flat: bool = False  # the kernel takes its arrays with rank 1
    arrange: Callable[..., Any] = tuple  # makes the kernel's arguments from the case's arrays
    hint: str = ""  # a clause to add to the source
    arch: str | None = None  # to compile ahead of time for
    reproducible: bool = False
    grad: tuple[str, ...] = ()  # to run the kernel's gradient along

    @property
    def shipped(self) -> str | None:
        """The kernel's name, if it is one of the shipped ones."""
        is_shipped = self.file.startswith("kernels/") and not self.grad
        return self.kernel or Path(self.file).stem if is_shipped else None

    def but(self, **changes: Any) -> "Tile":
        return replace(self, **changes)

    def candidates(self) -> Candidates:
        return {label(statics): self._candidate(self.fixed | statics) for statics in self.statics}

    def _candidate(self, statics: dict[str, Any]) -> Candidate:
        kernel = functools.cache(lambda: self._open(statics))

        def run(*arrays: torch.Tensor) -> None:
            arrays = tuple(array.view(-1) for array in arrays) if self.flat else arrays
            if self.names:
                named = {name: array for name, array in zip(self.names, arrays) if name != "_"}
                kernel()(**named, **self.scalars)
            else:
                kernel()(*self.arrange(arrays), **self.scalars)

        return run

    def _open(self, statics: dict[str, Any]) -> Any:
        import tilec

        path = ROOT / self.file
        name = self.kernel or path.stem
        if self.arch:
            return tilec.compile(ahead_of_time(path, name, self.arch, label(statics)))[name]
        source = re.sub(r"(?m)^\s*grid\(", lambda found: self.hint + found[0], path.read_text())
        module = tilec.compile(source, name=path, reproducible=self.reproducible)
        kernel = module[name if len(module) > 1 else next(iter(module))].fix(**statics)
        return kernel.grad(*self.grad) if self.grad else kernel


@functools.cache
def ahead_of_time(path: Path, kernel: str, arch: str, statics: str) -> str:
    """The command's PTX. That for sm_120 is retargeted, since it uses nothing that sm_90 lacks."""
    defines = [f"-D{define}" for define in statics.split()]
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "module.ptx")
        command = [BUILD / "tilec", path, "--kernel", kernel, "--arch", arch, *defines, "-o", ptx]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return ptx.read_text().replace(".target sm_120", ".target sm_90")


@dataclass(frozen=True)
class Effort:
    """How long a case is timed for."""

    rotated_bytes: float  # launches take turns on this much data, to keep it out of the cache
    most_copies: int  # or on this many copies of a case's arrays, if that is less
    graph_seconds: float
    replays: int


THOROUGH = Effort(300e6, 1024, 1e-3, 15)
BRIEF = Effort(150e6, 128, 4e-4, 5)


@dataclass
class Case:
    """`name` is a path whose first part is the group, such as softmax/e4m3/4096."""

    name: str
    inputs: Callable[[], list[torch.Tensor]]
    outputs: list[Shape]
    reference: Callable[..., Any]  # of the inputs, in float32
    tile: Tile
    peers: dict[str, Candidates] = field(default_factory=dict)
    other_tiles: dict[str, Tile] = field(default_factory=dict)
    # An error may be this share of its row's root mean square, beyond the output's rounding.
    slack: float = 1e-4
    flops: float = 0  # with none, the case is bound by memory and is timed against a copy
    copied_bytes: int = 0  # by that copy, if the inputs have arrays that only a peer reads
    harder_inputs: Callable[[], list[torch.Tensor]] | None = None  # only checked
    effort: Effort = THOROUGH
    in_place: bool = False  # when they are checked, the outputs start as the last inputs

    def contenders(self) -> dict[str, Candidates]:
        tiles = {"tilec": self.tile} | self.other_tiles
        return {name: tile.candidates() for name, tile in tiles.items()} | self.peers
