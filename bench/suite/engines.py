"""The table "engines": the operators that inference engines and trainers call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Callable

from . import floors, inputs, windows
from .inputs import VOCABULARY
from .model import Case, Target, Work, ahead_of
from .peers import Sets


def case_of(
    name: str, work: Callable[[Sets], Work], kind: str, rows: int, targets: list[Target], n: int = VOCABULARY
) -> Case:
    place = name.split("/")[0]
    return Case(
        f"{name}/{kind}/{rows if n == VOCABULARY else f'{rows}x{n}'}",
        lambda: work(inputs.sets_for(place, kind, rows, n)),
        targets,
        table="windows" if "window" in name else "engines",
        definitions=(floors.DEFINITION,),
    )


def window_cases() -> Iterator[Case]:
    fastest = [ahead_of("SGLang")]
    for k in (512, 2048):
        for n in (8192, 32768, 131072):
            for rows in (1, 32, 256):
                yield case_of(f"gpu/window-{k}", partial(windows.decode, k), "flat", rows, fastest, n)
        for n in (8192, 32768):
            yield case_of(f"gpu/window-{k}-prefill", partial(windows.prefill, k), "flat", 4096, fastest, n)
        yield case_of(f"gpu/window-{k}-of-8192", partial(windows.decode, k, length=8192), "flat", 32, [], 131072)
        yield case_of(f"gpu/window-{k}", partial(windows.decode, k), "ties", 32, [], 32768)
        for n in (8192, 131072):
            yield case_of(f"cpu/window-{k}", partial(windows.decode, k), "flat", 1, [], n)
