"""What a benchmark is made of. Listing the cases touches no device: only `Case.prepare` does."""

from __future__ import annotations

import functools
import pathlib
from dataclasses import dataclass, field
from typing import Any, Callable, Union

import tombola

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(tombola.__file__).absolute().parents[2]
FLOOR = "floor"
REFERENCE = "cpu"
"""At the COMPARED places, this contender is Tombola at the place `cpu`."""
COMPARED = ("avx2", "two-threads")

Call = Callable[[int], Any]
"""Does the work once and returns the result. The number picks the input set and the random numbers."""


class Absent(Exception):
    """A peer or an operator is not installed, which is no failure."""


class WrongResult(Exception):
    pass


@dataclass(frozen=True)
class Build:
    """A library of Tombola's operators that is being timed."""

    name: str
    path: str

    def operator(self, name: str) -> Any:
        operators = vars(load(self.path))
        if name not in operators:
            raise Absent(f"{self.name} has no operator {name}")
        return operators[name]


load = functools.cache(tombola.load)


@dataclass
class Entry:
    """One contender. Each way to do the work is checked and timed, and the fastest counts."""

    ways: list[Call]
    check: Callable[[Call], None]
    gpu_clock: str = "graph"
    """`graph` replays a CUDA graph, `stream` puts events around plain calls, and `host` is for calls that wait."""


Figure = Union[Entry, float]
"""Something to time, or a number that was measured in another way."""


@dataclass
class Work:
    ours: Callable[[Build], Figure]
    others: dict[str, Callable[[], Figure]] = field(default_factory=dict)
    calls: int = 1
    """How many calls, numbered from 0, make one round on a GPU."""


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

    @property
    def place(self) -> str:
        return self.name.split("/")[0]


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
