"""Copies the benchmark and its builds into a folder that runs without LLVM, Lua or this checkout."""

from __future__ import annotations

import pathlib
import shlex
import shutil
import subprocess

from .model import ROOT, Build, Case, device_of

RUN = """#!/bin/sh
# Needs Python 3.9 or later with PyTorch. Arguments go to bench/run.py.
cd "$(dirname "$0")" && exec "${{TOMBOLA_PYTHON:-python3}}" bench/run.py {arguments} "$@"
"""


def copy(source: pathlib.Path, destination: pathlib.Path) -> None:
    if source.is_dir():
        for child in source.iterdir():
            if child.name != "__pycache__":
                copy(child, destination / child.name)
    elif source.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, destination)
        if ".so" in source.suffixes:
            subprocess.run(["strip", destination], check=True)


def pack(folder: pathlib.Path, cases: list[Case], builds: list[Build], arguments: list[str]) -> None:
    """`arguments` choose the cases and the peers there."""
    for path in ("bench", "examples/demo/gpt2.logits"):
        copy(ROOT / path, folder / path)
    home = builds[0].folder
    for peer in home.glob("lib/libbench_*.so"):
        copy(peer, folder / "build/lib" / peer.name)
    copy(home / "peers", folder / "build/peers")
    needed = {(definition, device_of(case.place)) for case in cases for definition in case.definitions}
    for index, build in enumerate(builds):
        place = "build" if build.folder == home else f"other-{index}"
        for path in ("python/tombola", "bin/bench_call_cost"):
            copy(build.folder / path, folder / place / path)
        for library in (build.library_of(*need) for need in needed):
            copy(library, folder / "build" / library.relative_to(home))
        if build.replacement:
            copy(build.replacement, folder / f"library-{index}.so")
            arguments += ["--library", f"{build.name}=library-{index}.so"]
        elif build.folder != home:
            arguments += ["--against", f"{build.name}={place}"]
    (folder / "run").write_text(RUN.format(arguments=shlex.join(arguments)))
    (folder / "run").chmod(0o755)
