"""Compiles what the chosen cases need, on all cores, before anything is timed."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pathlib
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch

from .contenders import enter
from .model import Build, Case, Entry, device_of
from .runner import Options

COMPILED_PEERS = ("torch.compile", "TRL")
"""They compile at their first call, and keep the result on disk."""
# Each takes a CUDA context, and those are made one after another.
MOST_WARMING_PROCESSES = 5
FEWEST_CASES_TO_WARM = 40


def is_current(library: pathlib.Path, compiler: pathlib.Path) -> bool:
    if not library.exists():
        return False
    words = re.split(r"(?<!\\)\s+", library.with_suffix(".d").read_text().replace("\\\n", ""))
    sources = [compiler, *(pathlib.Path(word.replace("\\ ", " ")) for word in words if word.endswith(".lua"))]
    return all(source.exists() and source.stat().st_mtime <= library.stat().st_mtime for source in sources)


def compile_definition(build: Build, definition: pathlib.Path, device: str, targets: str) -> None:
    """A packed build has no compiler, and a definition that an older compiler refuses is only skipped."""
    compiler, library = build.folder / "bin/tombolac", build.library_of(definition, device)
    if not compiler.exists() or is_current(library, compiler):
        return
    print(f"Compiling {definition.name} with {build.name}, for {targets}", file=sys.stderr, flush=True)
    library.parent.mkdir(parents=True, exist_ok=True)
    library.unlink(missing_ok=True)
    if subprocess.run([compiler, definition, "-o", library.parent, "--targets", targets]).returncode == 0:
        subprocess.run(["cc", "-shared", "-s", library.with_suffix(".o"), "-o", library], check=True)


def compile_definitions(cases: list[Case], builds: list[Build], gpu_target: str) -> None:
    cpu_targets = {"AVX512": "v3,v4", "AVX2": "v3"}.get(torch.backends.cpu.get_cpu_capability(), "baseline")
    targets = {"cpu": cpu_targets, "cuda": gpu_target}
    needed = {(definition, device_of(case.place)) for case in cases for definition in case.definitions}
    distinct = {build.compiled: build for build in builds}.values()
    jobs = [(build, definition, device, targets[device]) for build in distinct for definition, device in needed]
    with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // 2)) as pool:
        list(pool.map(lambda job: compile_definition(*job), jobs))


def call_once(cases: list[Case], build: Build, peers: list[str]) -> None:
    """Calls the build, or else the peers. Whatever fails here fails again, and is reported, when it is timed."""
    with contextlib.suppress(Exception):
        enter("gpu", build)
        for case in cases:
            with contextlib.suppress(Exception):
                work = case.prepare()
                figures = [work.peers[name]() for name in peers if name in work.peers] if peers else [work.ours(build)]
                for call in (call for figure in figures if isinstance(figure, Entry) for call in figure.ways):
                    call(0)
    os._exit(0)


def warm_gpu_caches(cases: list[Case], options: Options) -> None:
    """The driver compiles PTX at a kernel's first launch, for seconds on one core, and caches it for all processes."""
    cases = [case for case in cases if case.place == "gpu" and case.unit == "us" and "/call/" not in case.name]
    cores, jobs = len(os.sched_getaffinity(0)), list[tuple[list[Case], Build, list[str]]]()
    if len(cases) >= FEWEST_CASES_TO_WARM:
        # One case of each work reaches most of its kernels.
        samples = list({case.work: case for case in reversed(cases)}.values())
        count = min(MOST_WARMING_PROCESSES, len(samples), cores)
        jobs += [(samples[first::count], build, []) for build in options.builds for first in range(count)]
    if peers := [name for name in COMPILED_PEERS if re.search(options.peers, name, re.I)]:
        compiled = [case for case in cases if case.has_compiled_peer]
        jobs += [(compiled[first::cores], options.builds[0], peers) for first in range(min(cores, len(compiled)))]
    processes = [multiprocessing.get_context("fork").Process(target=call_once, args=job) for job in jobs]
    deadline = time.monotonic() + options.patience
    for process in processes:
        process.start()
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
        process.kill()
