"""The table "any-sampler": calls of the stock samplers beyond the plain ones, and samplers that users write."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Callable, NamedTuple

from . import floors, inputs, published, sampling
from .checks import Filters
from .model import FLOOR, Case, Target, Work, at_most, within
from .peers import Sets
from .sampling import MIXED, serve

GPU_ROWS = (1, 32, 256, 1024)
UNIT = "plain sample"
SAME = ()


class Row(NamedTuple):
    work: Callable[[Sets], Work]
    peaked: tuple[float, ...] | None
    """Microseconds on an H100, for each of GPU_ROWS."""
    flat: tuple[float, ...] | None
    cpu: tuple[float, float] | None = None
    """Peaked and flat on one core, in units of `sample` with no filter."""


TOP_P, MIN_P = Filters(top_p=0.9), Filters(min_p=0.05)
# fmt: off
ROWS = {
    "all-logprob": Row(partial(serve, Filters(), asks="logprob"), (9, 15, 60, 215), SAME, (1.2, 1.2)),
    "target-logprobs": Row(sampling.logprobs, (9, 15, 60, 215), SAME, (1.2, 1.2)),
    "p-logprob": Row(partial(serve, TOP_P, asks="logprob"), (18, 30, 100, 330), (35, 75, 280, 1000), (2.5, 6)),
    "minp-logprob": Row(partial(serve, MIN_P, asks="logprob"), (12, 20, 70, 240), (15, 32, 110, 380)),
    "mixed-logprobs": Row(partial(serve, MIXED, asks="logprob top"), (22, 38, 120, 380), (38, 75, 200, 650)),
    "k1000-p": Row(partial(sampling.sample, Filters(top_k=1000, top_p=0.9)), (24, 34, 100, 340), SAME, (1.5, 1.5)),
    "probs-p": Row(partial(sampling.sample_probs, TOP_P), (22, 40, 150, 540), (40, 85, 330, 1200), (3, 8)),
    "mixed-history": Row(partial(serve, MIXED, asks="raw", history=2048), (22, 36, 100, 330), None),
    "long-history": Row(partial(serve, Filters(top_k=50, top_p=0.9), history=32_768), (30, 45, 140, 500), None),
    "top-2048-unsorted": Row(partial(sampling.top_k, 2048, ordered=False), (18, 28, 90, 320), SAME),
    "top_n_sigma": Row(partial(published.work, "top_n_sigma"), (18, 40, 160, 560), SAME, (3, 4)),
    "mirostat": Row(partial(published.work, "mirostat"), (16, 28, 100, 340), None, (2.5, 4)),
    "xtc": Row(partial(published.work, "xtc"), (14, 22, 75, 260), None),
    "typical": Row(partial(published.work, "typical"), (40, 100, 400, 1400), SAME, (8, 12)),
    "llama_order": Row(partial(published.work, "llama_order"), None, None),
}
# fmt: on
ROWS |= {name: Row(partial(published.work, name), None, None) for name in published.MORE}


def case_of(place: str, name: str, kind: str, rows: int, targets: list[Target]) -> Case:
    has_floor, is_published = name == "all-logprob", name in published.SAMPLERS
    # Each shape takes torch.compile half a minute.
    is_compiled = name in published.EXAMPLES and kind == "peaked" and (name == "top_n_sigma" or rows in (1, 1024))

    def prepare() -> Work:
        sets = inputs.sets_for(place, kind, rows)
        work = ROWS[name].work(sets)
        if not has_floor:
            del work.peers[FLOOR]
        if kind != "peaked" and place == "gpu":
            work.peers.clear()
        if not is_compiled:
            work.peers.pop("torch.compile", None)
        if place == "cpu":
            work.yardsticks[UNIT] = sampling.sample(Filters(), sets).ours
        return work

    return Case(
        f"{place}/{name}/{kind}/{rows}",
        prepare,
        targets,
        table="bf16" if kind == "bf16" else "any-sampler",
        definitions=(published.definition_of(name),) * is_published + (floors.DEFINITION,) * has_floor,
        has_compiled_peer=is_compiled,
    )


def gpu_cases() -> Iterator[Case]:
    for name, row in ROWS.items():
        for kind, limits in (("peaked", row.peaked), ("flat", row.peaked if row.flat is SAME else row.flat)):
            for index, rows in enumerate(GPU_ROWS):
                yield case_of("gpu", name, kind, rows, [at_most(limits[index])] if limits else [])
        for rows in () if name in published.MORE else GPU_ROWS:
            yield case_of("gpu", name, "bf16", rows, [within(1, f"gpu/{name}/peaked/{rows}")])


def cpu_cases() -> Iterator[Case]:
    for name, row in ROWS.items():
        for index, kind in enumerate(("peaked", "flat")):
            yield case_of("cpu", name, kind, 1, [within(row.cpu[index], contender=UNIT)] if row.cpu else [])
