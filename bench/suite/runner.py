"""Runs the cases of each place in a child process.

A fault on a GPU ruins its process, so after a crash or a hang a new child takes up what is left, without that
contender's other cases of the same work. The parent touches no device, which lets it fork.
"""

from __future__ import annotations

import dataclasses
import functools
import multiprocessing
import os
import re
import sys
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Callable

import tombola
import torch

from . import reference, timing
from .model import COMPARED, REFERENCE, Absent, Build, Case, Entry, Figure, WrongResult

PREPARING = "inputs"


@dataclass
class Options:
    builds: list[Build]
    others: str
    """A pattern for the floor and the peers that take part."""
    mode: str
    """`time`, `check`, or `kernels`, which profiles."""
    patience: float


@dataclass
class Outcome:
    figure: float | None = None
    failure: str | None = None
    absence: str | None = None
    kernels: dict[str, float] = field(default_factory=dict)


@dataclass
class Results:
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    hardware: dict[str, str] = field(default_factory=dict)


def work_of(case_name: str) -> str:
    parts = case_name.split("/")
    return "/".join(parts[:3] if parts[1] in ("fill", "call") else parts[:2])


def describe(error: Exception) -> str:
    if isinstance(error, (WrongResult, tombola.Error)):
        return f"{type(error).__name__}: {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}: {str(error).strip()[:300]}"


def enter(place: str) -> str:
    """Sets this process up, and names the hardware."""
    torch.manual_seed(1)
    torch.set_num_threads(1)
    if place == "avx2":
        if torch.backends.cpu.get_cpu_capability() != "AVX512":
            raise Absent("this processor has no AVX-512 to compare AVX2 with")
        os.environ["TOMBOLA_CPU"] = "v3"
    tombola.set_threads(2 if place == "two-threads" else 1)
    if place != "gpu":
        with open("/proc/cpuinfo") as lines:
            return next(line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    if not torch.cuda.is_available():
        raise Absent("PyTorch finds no GPU")
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    return torch.cuda.get_device_name()


def measure(figure: Figure, calls: int, mode: str) -> Outcome:
    """Checks a contender, and in the other modes also times it on a GPU."""
    if not isinstance(figure, Entry):
        return Outcome(figure)
    times = []
    for call in figure.ways:
        try:
            figure.check(call)
        finally:
            tombola.synchronize()
        if mode == "time" and figure.gpu_clock != "host":
            times.append(timing.on_gpu(call, calls, figure.gpu_clock == "graph"))
        elif mode == "time":
            times.append(timing.on_host({"": timing.turns_of(call)})[""])
    tombola.synchronize()
    if mode == "kernels":
        return Outcome(kernels=timing.by_kernel(figure.ways[0], calls))
    return Outcome(min(times, default=None))


def run_case(
    case: Case, options: Options, wanted: Callable[[str], bool], at_cpu: reference.Timer | None, parent: Connection
) -> None:
    contender = PREPARING
    try:
        parent.send(("start", case.name, contender))
        work = case.prepare()
        makers: dict[str, Callable[[], Figure]] = {b.name: functools.partial(work.ours, b) for b in options.builds}
        makers.update((name, make) for name, make in work.others.items() if re.search(options.others, name, re.I))
        in_turns: dict[str, list[timing.Turn]] = {}
        for contender in filter(wanted, makers):
            parent.send(("start", case.name, contender))
            try:
                figure = makers[contender]()
                if case.place != "gpu" and options.mode == "time" and isinstance(figure, Entry):
                    measure(figure, work.calls, "check")
                    in_turns[contender] = timing.turns_of(*figure.ways)
                    continue
                outcome = measure(figure, work.calls, options.mode)
            except Absent as absence:
                outcome = Outcome(absence=str(absence))
            except (WrongResult, tombola.Error) as error:
                if getattr(error, "status", None) == tombola.Status.DEVICE_ERROR:
                    raise
                outcome = Outcome(failure=describe(error))
            parent.send(("outcome", case.name, contender, outcome))
        if at_cpu and options.builds[0].name in in_turns and wanted(REFERENCE):
            in_turns[REFERENCE] = [functools.partial(at_cpu, case.name)]
        for contender, figure in timing.on_host(in_turns, lambda name: parent.send(("start", case.name, name))).items():
            parent.send(("outcome", case.name, contender, Outcome(figure)))
        if case.place == "gpu" and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()
    except Exception as error:
        # Even a failed capture leaves PyTorch unsound, so this child is done.
        parent.send(("broken", describe(error)))
        os._exit(1)


def run_child(
    cases: list[Case], options: Options, results: Results, banned: set[tuple[str, str]], parent: Connection
) -> None:
    def wanted(name: str, contender: str) -> bool:
        return contender not in results.outcomes.get(name, {}) and (work_of(name), contender) not in banned

    place, at_cpu = cases[0].place, None
    if place in COMPARED:
        at_cpu = reference.start(cases, options.builds[0], lambda: enter(REFERENCE))
    try:
        parent.send(("hardware", enter(place)))
    except Absent as absence:
        parent.send(("hardware", f"skipped: {absence}"))
        cases = []
    for case in cases:
        if wanted(case.name, PREPARING):
            run_case(case, options, functools.partial(wanted, case.name), at_cpu, parent)
    parent.send(("done",))
    os._exit(0)


def run_place(cases: list[Case], options: Options, results: Results, progress: Callable[[str, str], None]) -> None:
    place, banned = cases[0].place, set[tuple[str, str]]()
    patience = None if place == "build" else options.patience
    while True:
        child_end, parent_end = multiprocessing.Pipe()
        sys.stdout.flush()
        child = multiprocessing.get_context("fork").Process(
            target=run_child, args=(cases, options, results, banned, child_end)
        )
        child.start()
        child_end.close()
        running, failure = None, None
        rest: list[Any]
        while not failure:
            try:
                kind, *rest = parent_end.recv() if parent_end.poll(patience) else ("broken", "it did not finish")
            except EOFError:
                child.join()
                kind, rest = "broken", [f"its process ended with status {child.exitcode}"]
            if kind == "done":
                child.join()
                return
            if kind == "hardware":
                results.hardware[place] = rest[0]
            elif kind == "start":
                running = (rest[0], rest[1])
                progress(*running)
            elif kind == "outcome":
                results.outcomes.setdefault(rest[0], {})[rest[1]] = rest[2]
            else:
                failure = rest[0]
        child.kill()
        child.join()
        if running is None:
            results.outcomes[cases[0].name] = {PREPARING: Outcome(failure=f"{place} could not start: {failure}")}
            return
        name, contender = running
        failure += f" (so the rest of {work_of(name)} is left out)"
        results.outcomes.setdefault(name, {})[contender] = Outcome(failure=failure)
        banned.add((work_of(name), contender))
        cases = cases[[case.name for case in cases].index(name) :]


def run(cases: list[Case], options: Options, results: Results, progress: Callable[[str, str], None]) -> None:
    for place in dict.fromkeys(case.place for case in cases):
        run_place([case for case in cases if case.place == place], options, results, progress)


def add_kernel_times(cases: list[Case], options: Options, results: Results) -> None:
    """In a pass of its own, since a process that has run the profiler launches more slowly."""
    profiles = Results()
    timed = [case for case in cases if case.place == "gpu" and case.unit == "us" and "/call/" not in case.name]
    run(timed, dataclasses.replace(options, others="^$", mode="kernels"), profiles, lambda *_: None)
    for name, outcomes in profiles.outcomes.items():
        for contender, profile in outcomes.items():
            outcome = results.outcomes.setdefault(name, {}).setdefault(contender, Outcome())
            outcome.kernels, outcome.failure = profile.kernels, outcome.failure or profile.failure
