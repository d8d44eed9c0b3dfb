"""The table "cliffs": a small change to a call must make a small change to its time.

Each case is timed in turns with the call before the change, its contender `before`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Callable

import torch

from . import inputs, sampling
from .checks import DrawCheck, Filters
from .model import ROOT, Build, Call, Case, Work, within
from .peers import Sets

DEFINITION = ROOT / "bench/definitions/idle_stages.lua"
BEFORE = "before"
IDLE_COST, NEXT_K_COST = 1.2, 1.5
FILTERS = {"kp": Filters(top_k=50, top_p=0.9), "p": Filters(top_p=0.9), "all": Filters()}
IDLE_STAGES, PLACES = ("empty", "keep", "off"), range(4)
# Powers of two, and the number of tiles in a row.
EDGES = sorted([1 << power for power in range(15)] + [1002])

Prepare = Callable[[Sets], Work]


def listed(operator: str, filters: Filters, sets: Sets) -> Work:
    """One of the samplers of DEFINITION."""

    def ours(build: Build) -> Call:
        options = {"temperature": filters.temperature, "top_k": filters.top_k, "top_p": filters.top_p}
        return sampling.drawing(build.operator(operator, DEFINITION, sets[0].device.type), sets, [options])

    return sampling.work_on(sets, ours, DrawCheck(sets[0], filters.distribution, len(sets)))


def with_neutral_penalties(filters: Filters, sets: Sets) -> Work:
    return sampling.sample(filters, sets, history=sampling.history_of(sets[0], 2048)["history"])


def with_filters_off_by_row(filters: Filters, sets: Sets) -> Work:
    """Parameters in tensors, which the host cannot see."""
    return sampling.serve((filters,), sets)


def with_neutral_penalties_by_row(filters: Filters, sets: Sets) -> Work:
    ones = torch.ones(len(sets[0]), device=sets[0].device)
    neutral: dict[str, Any] = {"repetition_penalty": ones, "frequency_penalty": ones * 0, "presence_penalty": ones * 0}
    return sampling.sample(filters, sets, history=sampling.history_of(sets[0], 2048)["history"], **neutral)


def step(place: str, name: str, rows: int, before: Prepare, after: Prepare, cost: float) -> Case:
    def prepare() -> Work:
        sets = inputs.sets_for(place, "peaked", rows)
        work = after(sets)
        return Work(work.ours, {}, work.calls, {BEFORE: before(sets).ours})

    definitions = (DEFINITION,) * name.startswith("idle")
    return Case(f"{place}/{name}/{rows}", prepare, [within(cost, contender=BEFORE)], "us", "cliffs", definitions)


def cases(place: str, batches: tuple[int, ...]) -> Iterator[Case]:
    for rows in batches:
        for kind, filters in FILTERS.items():
            plain = partial(listed, "plain", filters)
            for name in (f"{stage}_{index}" for stage in IDLE_STAGES for index in PLACES):
                yield step(place, f"idle-{name}/{kind}", rows, plain, partial(listed, name, filters), IDLE_COST)
            for name, work in {
                "off-by-row": with_filters_off_by_row,
                "neutral-history": with_neutral_penalties,
                "neutral-by-row": with_neutral_penalties_by_row,
            }.items():
                before, after = partial(sampling.sample, filters), partial(work, filters)
                yield step(place, f"{name}/{kind}", rows, before, after, IDLE_COST)

        with_k: dict[str, Callable[[int], Prepare]] = {
            "sample": lambda k: partial(sampling.sample, Filters(top_k=k, top_p=0.9)),
            "top": lambda k: partial(sampling.top_k, k),
            "unsorted": lambda k: partial(sampling.top_k, k, ordered=False),
        }
        for name, work_at in with_k.items():
            for k in EDGES:
                yield step(place, f"next-k-{name}/{k + 1}", rows, work_at(k), work_at(k + 1), NEXT_K_COST)
