"""Times a case at the place `cpu`, in turns with the same case at another place.

It takes a second process, since the Python package keeps the instruction set that it started with.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import multiprocessing
import os
from multiprocessing.connection import Connection
from typing import Callable

from . import timing
from .model import Build, Call, Case, Entry

Timer = Callable[[str], list[float]]
"""Gives one turn's samples of the named case."""


def serve(cases: list[Case], build: Build, requests: Connection) -> None:
    @functools.lru_cache(maxsize=1)
    def checked_call(name: str) -> Call:
        entry = next(case for case in cases if case.name == name).prepare().ours(build)
        assert isinstance(entry, Entry)
        (call,) = entry.ways
        entry.check(call)
        return call

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            name, core = requests.recv()
            os.sched_setaffinity(0, [core])
            requests.send(timing.host_turn(checked_call(name)))


def start(cases: list[Case], build: Build, enter: Callable[[], object]) -> Timer:
    """Call it before this process starts threads. The other process ends when this one does."""
    near, far = multiprocessing.Pipe()

    def run() -> None:
        near.close()
        enter()
        serve(cases, build, far)

    def turn(name: str) -> list[float]:
        # On the same core, since each shared core has a speed of its own.
        near.send((name, ctypes.CDLL(None).sched_getcpu()))
        samples: list[float] = near.recv()
        return samples

    multiprocessing.get_context("fork").Process(target=run).start()
    far.close()
    return turn
