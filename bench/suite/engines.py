"""The tables "windows" and "engines": the operators that inference engines and trainers call."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Callable

from . import floors, inputs, sampling, speculation, training, windows
from .checks import Filters
from .inputs import VOCABULARY
from .model import FLOOR, Case, Target, Work, ahead_of, within
from .peers import Sets

DEFAULT_DRAW = "default draw"
FILTERS = {"all": Filters(), "kp": Filters(top_k=50, top_p=0.9), "p": Filters(top_p=0.9), "minp": Filters(min_p=0.05)}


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


def stable(filters: Filters, sets: Sets) -> Work:
    work = sampling.sample(filters, sets, stable=1)
    return Work(work.ours, {}, work.calls, {DEFAULT_DRAW: sampling.sample(filters, sets).ours})


def engine_cases() -> Iterator[Case]:
    for place, batches in (("gpu", (1, 32, 256, 1024)), ("cpu", (1,))):
        for (name, filters), kind, rows in itertools.product(FILTERS.items(), ("peaked", "flat"), batches):
            targets = [within(1.2, contender=DEFAULT_DRAW)]
            yield case_of(f"{place}/stable-{name}", partial(stable, filters), kind, rows, targets)
    for name, (suffix, cost), groups in itertools.product(
        ("kp", "p"), {"": 1.3, "-drafted": 2.5}.items(), (1, 32, 200)
    ):
        work, targets = partial(speculation.chains, FILTERS[name], bool(suffix)), [within(cost, "", speculation.PLAIN)]
        yield case_of(f"gpu/speculative-{name}{suffix}", work, "peaked", groups * speculation.STEPS, targets)
    for name, step, cost in (("entropy", training.entropy, 1.6), ("backward", training.backward, 1.3)):
        case = case_of(f"gpu/{name}", step, "bf16", 4096, [within(cost, contender=FLOOR)], 151_936)
        yield dataclasses.replace(case, has_compiled_peer=True)
