"""Every case, and the targets of the table "stock". Microseconds are for an H100; ratios hold within one run.

The places are gpu, cpu (one thread, best instruction set), avx2, two-threads and build.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Callable

import torch

from . import any_sampler, cliffs, costs, distributions, engines, fills, floors, inputs, sampling
from .checks import Filters
from .inputs import VOCABULARY
from .model import FLOOR, REFERENCE, Case, Target, Work, ahead_of, at_most, device_of, scales_like, within

USUAL = Filters(top_k=50, top_p=0.9)
ON_ROWS: dict[str, Callable[[list[torch.Tensor]], Work]] = {
    "sample-kp": partial(sampling.sample, USUAL),
    "sample-p": partial(sampling.sample, Filters(top_p=0.9)),
    "sample-minp": partial(sampling.sample, Filters(min_p=0.05)),
    "sample-all": partial(sampling.sample, Filters()),
    "multinomial": sampling.multinomial,
    "top-50": partial(sampling.top_k, 50),
    "top-1024": partial(sampling.top_k, 1024),
    "penalties": partial(sampling.serve, USUAL, history=1000, mask=True),
    "logprobs": partial(sampling.serve, USUAL, asks="raw"),
    "top-8": partial(sampling.top_k, 8),
    "multinomial-with": partial(sampling.multinomial, samples=10_000, replacement=True),
    "multinomial-without": partial(sampling.multinomial, samples=100),
}
GPU_ROWS = (1, 32, 256, 1024)
GPU_LIMITS = {
    "sample-kp": (8, 14, 60, 210),
    "sample-p": (17, 28, 110, 400),
    "sample-minp": (12, 20, 90, 340),
    "sample-all": (8, 14, 60, 210),
    "multinomial": (8, 14, 56, 185),
    "top-50": (8, 14, 60, 210),
    "top-1024": (20, 30, 110, 400),
}
CPU_TARGETS = {
    "sample-kp": [ahead_of("llama.cpp", 15)],
    "sample-p": [ahead_of("llama.cpp", 20)],
    "sample-minp": [ahead_of("llama.cpp", 10)],
    "sample-all": [ahead_of("llama.cpp", 20)],
    "multinomial": [ahead_of("PyTorch", 100)],
    "top-50": [ahead_of("PyTorch", 15), ahead_of("NumPy", 15)],
    "top-1024": [ahead_of("PyTorch", 4), ahead_of("NumPy", 4)],
}
FILTERING = ("sample-kp", "sample-p", "sample-minp", "top-50", "top-1024")


def keeping(prepare: Callable[[], Work], *others: str) -> Work:
    work = prepare()
    work.peers = {name: make for name, make in work.peers.items() if name in others}
    return work


def on_rows(place: str, work: str, kind: str, rows: int, targets: list[Target], n: int = VOCABULARY) -> Case:
    def prepare() -> Work:
        return ON_ROWS[work](inputs.sets_for(place, kind, rows, n))

    size = rows if n == VOCABULARY else f"{rows}x{n}"
    return Case(f"{place}/{work}/{kind}/{size}", prepare, targets)


def only(case: Case, *others: str) -> Case:
    return Case(case.name, partial(keeping, case.prepare, *others), case.targets)


def hard_rows(place: str, rows: int) -> Iterator[Case]:
    for work in FILTERING:
        targets = [within(5, f"{place}/{work}/peaked/{rows}"), ahead_of("PyTorch")]
        for kind in inputs.HARD:
            yield only(on_rows(place, work, kind, rows, targets), "PyTorch")


def scaling(place: str, rows: int) -> Iterator[Case]:
    for work in ("sample-kp", "sample-p", "top-50"):
        targets = [scales_like(f"{place}/{work}/peaked/{rows}")]
        yield only(on_rows(place, work, "peaked", 10 * rows, targets), FLOOR)
        yield only(on_rows(place, work, "peaked", rows, targets, 10 * VOCABULARY), FLOOR)


def workspaces(place: str) -> Iterator[Case]:
    for work, k in (("sample", 0), ("top-50", 50), ("top-1024", 1024)):
        name = f"{place}/workspace/{work}"
        for rows, n in ((1, VOCABULARY), (100, VOCABULARY), (1000, VOCABULARY), (100, 10 * VOCABULARY)):
            targets = [at_most(rows * n * 4 / 10e3 + 1e3)]
            if rows * n == 1000 * VOCABULARY:
                targets.append(within(10, f"{name}/100x{VOCABULARY}"))
            yield Case(f"{name}/{rows}x{n}", partial(costs.workspace, device_of(place), k, rows, n), targets, "kB")


def calls(place: str, limit: float) -> Iterator[Case]:
    yield Case(
        f"{place}/call/without-launches", partial(costs.call_from_c, place, "without-launches"), [at_most(limit)]
    )
    yield Case(f"{place}/call/whole", partial(costs.call_from_c, place, "whole"))


def gpu_cases() -> Iterator[Case]:
    for work, limits in GPU_LIMITS.items():
        rivals = [ahead_of("FlashInfer"), *([ahead_of("Cake")] if work == "sample-kp" else [])]
        for kind in inputs.ORDINARY:
            for rows, limit in zip(GPU_ROWS, limits):
                yield on_rows("gpu", work, kind, rows, rivals if kind == "gpt2" else [at_most(limit), *rivals])
    yield on_rows("gpu", "sample-kp", "peaked", 128, [ahead_of("Cake")])
    for work in (*FILTERING, "sample-all"):
        yield only(on_rows("gpu", work, "bf16", 1024, [within(0.7, f"gpu/{work}/peaked/1024")]), FLOOR)
    for work in ("penalties", "logprobs"):
        yield only(on_rows("gpu", work, "peaked", 1, []))
        yield only(on_rows("gpu", work, "peaked", 1024, [within(1.3, "gpu/sample-kp/peaked/1024")]))
    yield on_rows("gpu", "top-8", "flat", 65_536, [at_most(100)], 256)
    for work in ("multinomial-with", "multinomial-without"):
        yield on_rows("gpu", work, "flat", 64, [ahead_of("PyTorch", 2)], 10_000)

    targets = {"uniform": at_most(340), "normal": at_most(500), "randint": at_most(550)}
    for name in ("uniform", "normal"):
        targets.update({f"jax_{name}": ahead_of("JAX"), f"torch_{name}": ahead_of("PyTorch")})
    for name, target in targets.items():
        yield Case(f"gpu/fill/{name}", partial(fills.fill, name, "cuda", 1 << 28), [target])
    yield Case("gpu/fill/dropout", partial(fills.dropout, "cuda", 1 << 28), [at_most(820)])
    yield Case("gpu/fill/randperm", partial(fills.randperm, "cuda", 1 << 24), [ahead_of("PyTorch")])

    yield from hard_rows("gpu", 1)
    yield from hard_rows("gpu", 256)
    yield from scaling("gpu", 32)
    yield from workspaces("gpu")
    yield from calls("gpu", 1)
    for what in ("first", "first-full"):
        yield Case(f"gpu/call/{what}", partial(costs.call_from_c, "gpu", what), [at_most(50)], "ms", "start-up")
    yield Case("gpu/call/python", partial(costs.call_from_python, "cuda"), [at_most(10)], table="start-up")


def cpu_cases() -> Iterator[Case]:
    main = [on_rows("cpu", work, kind, 1, targets) for work, targets in CPU_TARGETS.items() for kind in inputs.ORDINARY]
    for name in ("uniform", "normal"):
        main.append(Case(f"cpu/fill/{name}", partial(fills.fill, name, "cpu", 1 << 16), [ahead_of("oneMKL")]))
    main.append(Case("cpu/fill/threefry4x64", partial(fills.threefry, 1 << 16), [ahead_of("Random123", 1.2)]))
    yield from main
    for work in ("penalties", "logprobs"):
        yield only(on_rows("cpu", work, "peaked", 1, []))
    yield only(on_rows("cpu", "sample-kp", "bf16", 1, []), FLOOR)
    yield from hard_rows("cpu", 1)
    yield from scaling("cpu", 1)
    yield from workspaces("cpu")
    yield from calls("cpu", 0.3)
    yield Case("cpu/call/python", partial(costs.call_from_python, "cpu"))

    large = [only(on_rows("cpu", work, "peaked", 64, []), FLOOR) for work in ("sample-kp", "sample-p", "top-50")]
    large.append(only(Case("cpu/fill/normal/large", partial(fills.fill, "normal", "cpu", 1 << 22))))
    yield from large

    def elsewhere(place: str, case: Case, factor: float) -> Case:
        return only(Case(case.name.replace("cpu", place, 1), case.prepare, [within(factor, contender=REFERENCE)]))

    ordinary = [case for case in main if "gpt2" not in case.name]
    yield from (elsewhere("avx2", case, 2.2) for case in ordinary)
    yield from (elsewhere("two-threads", case, 1 / 1.7) for case in large)
    # The 5% is for the clock's noise.
    yield from (elsewhere("two-threads", case, 1.05) for case in ordinary if "flat" not in case.name)


def all_cases() -> list[Case]:
    def with_floor(cases: Iterator[Case]) -> list[Case]:
        return [dataclasses.replace(case, definitions=(floors.DEFINITION,)) for case in cases]

    return [
        *with_floor(gpu_cases()),
        *any_sampler.gpu_cases(),
        *cliffs.cases("gpu", (1, 256)),
        *distributions.cases("gpu"),
        *with_floor(cpu_cases()),
        *any_sampler.cpu_cases(),
        *cliffs.cases("cpu", (1,)),
        *distributions.cases("cpu"),
        *engines.window_cases(),
        *engines.engine_cases(),
        Case("build/runtime-size", costs.runtime_size, [at_most(64)], "KiB"),
        Case("build/library-size", costs.library_size, [at_most(10)], "MB", "start-up"),
        Case("build/compile-one", costs.compile_one, [at_most(3)], "s"),
        Case("build/compile-all", costs.compile_all, [at_most(240)], "s"),
    ]
