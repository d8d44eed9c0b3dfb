"""What a benchmark is made of. Listing the cases touches no device and loads no build: only `Case.prepare` does."""

from __future__ import annotations

import functools
import importlib
import pathlib
import sys
from dataclasses import dataclass, field
from typing import Any, Callable, Union

ROOT = pathlib.Path(__file__).resolve().parents[2]
FLOOR = "floor"
REFERENCE = "cpu"
"""At the COMPARED places, this contender is Tombola at the place `cpu`."""
COMPARED = ("avx2", "two-threads")

Call = Callable[[int], Any]
"""Does the work once and returns the result. The number picks the input set and the random numbers."""


class Absent(Exception):
    """A peer, an operator or one of its arguments is not there, which is no failure."""


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Build:
    """A build of the project that is being timed. A process can load only one folder's runtime."""

    name: str
    folder: pathlib.Path
    compiled: pathlib.Path
    """Where the benchmark's own definitions go, once this build's compiler has compiled them."""
    replacement: pathlib.Path | None = None
    """A library whose operators stand in for those of the same names."""

    @staticmethod
    def at(name: str, folder: pathlib.Path, replacement: pathlib.Path | None = None) -> Build:
        return Build(name, folder, folder / "bench/compiled", replacement)

    @property
    def stock(self) -> pathlib.Path:
        return self.replacement or self.folder / "python/tombola/libtombola_ops.so"

    def activate(self) -> None:
        sys.path.insert(0, str(self.folder / "python"))

    def library_of(self, definition: pathlib.Path, device: str) -> pathlib.Path:
        return self.compiled / device / f"{definition.stem}.so"

    def operator(self, name: str, definition: pathlib.Path | None = None, device: str = "") -> Any:
        """A stock operator, or one of a definition that the case names."""
        for path in (self.replacement, self.library_of(definition, device) if definition else self.stock):
            if path and path.exists() and name in vars(load(path)):
                return vars(load(path))[name]
        raise Absent(f"{self.name} has no operator {name}")


def package() -> Any:
    """The Python package of the build that this process has activated."""
    return importlib.import_module("tombola")


def build_folder() -> pathlib.Path:
    return pathlib.Path(package().__file__).absolute().parents[2]


@functools.cache
def load(path: pathlib.Path) -> Any:
    return package().load(path)


def giving(result: Any, call: Call) -> Call:
    """For a call that writes into `result`."""
    return lambda turn: (call(turn), result)[1]


@dataclass
class Entry:
    """One contender. Each way to do the work is checked and timed, and the fastest counts."""

    ways: list[Call]
    check: Callable[[Call], None]
    gpu_clock: str = "graph"
    """`graph` replays a CUDA graph, `stream` puts events around plain calls, `host` is for calls that wait,
    and `queue` is the host's time in calls that do not."""


Figure = Union[Entry, float]
"""Something to time, or a number that was measured in another way."""


@dataclass
class Work:
    ours: Callable[[Build], Figure]
    peers: dict[str, Callable[[], Figure]] = field(default_factory=dict)
    calls: int = 1
    """How many calls, numbered from 0, make one round on a GPU."""
    yardsticks: dict[str, Callable[[Build], Figure]] = field(default_factory=dict)
    """Other work of the judged build that sets this work's target, and so is timed in turns with it."""


Lookup = Callable[[str, str], float]
"""The figure of a case and a contender, with "" for the present case and for Tombola. May raise KeyError."""


@dataclass
class Target:
    text: str
    limit: Callable[[Lookup], float]


@dataclass
class Case:
    name: str
    """The place first, as in gpu/top-k-50/flat/32."""
    prepare: Callable[[], Work]
    targets: list[Target] = field(default_factory=list)
    unit: str = "us"
    table: str = "stock"
    """The cases of one table and place are judged together."""
    definitions: tuple[pathlib.Path, ...] = ()
    """What the case needs compiled, beside the stock operators."""
    has_compiled_peer: bool = False

    @property
    def place(self) -> str:
        return self.name.split("/")[0]

    @property
    def work(self) -> str:
        parts = self.name.split("/")
        return "/".join(parts[:3] if parts[1] in ("fill", "call") else parts[:2])


def device_of(place: str) -> str:
    return "cuda" if place == "gpu" else "cpu"


def at_most(limit: float) -> Target:
    return Target("", lambda _: limit)


def ahead_of(peer: str, times: float = 1) -> Target:
    return Target(peer if times == 1 else f"{peer}/{times:g}", lambda figure: figure("", peer) / times)


def within(factor: float, case: str = "", contender: str = "") -> Target:
    """A limit set by Tombola's figure in another case, or by another contender's in this one."""
    return Target(f"{factor:.3g}x", lambda figure: factor * figure(case, contender))


def scales_like(case: str) -> Target:
    return Target("scaling", lambda figure: 1.2 * figure(case, "") / figure(case, FLOOR) * figure("", FLOOR))
