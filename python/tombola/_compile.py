"""Compiles definitions into a shared library, and keeps it for the next process."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Union

from ._errors import Error, Status
from ._library import Library, Operator, load

PathLike = Union[str, "os.PathLike[str]"]
PACKAGE = Path(__file__).parent


def compile(
    *files: PathLike,
    include: PathLike | Iterable[PathLike] = (),
    targets: str | Iterable[str] = "native",
    types: str | Iterable[str] = (),
    checked: bool = False,
) -> Library[Operator]:
    """Compiles the operators that the Lua files define, and loads them.

    `include` has more folders for `require`. `targets` and `types` are tombolac's: by default, all types for this
    machine's CPU and GPUs. With `checked`, the operators run in the interpreter instead, on a CPU, with every check.
    The result is cached until one of the files, or a module that they require, changes.
    """
    compiler, linker = _find_tools()
    options = ["--targets", "checked" if checked else _joined(targets)]
    options += ["--types", _joined(types)] if types else []
    for folder in [include] if isinstance(include, (str, os.PathLike)) else include:
        options += ["-I", os.path.abspath(folder)]
    command = [compiler, *(os.path.abspath(file) for file in files), *options]
    # Machines that share a home folder may differ in what "native" means, and in whether they have ptxas.
    machine = _run(compiler, *options, "--list-targets")
    recipe = repr((command, machine, str(PACKAGE), _digest(compiler)))

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tombola"
    manifest = cache / f"{hashlib.sha256(recipe.encode()).hexdigest()}.json"
    return load(_cached(manifest) or _build(command, linker, "checked" in machine.split(), manifest))


def _joined(names: str | Iterable[str]) -> str:
    return names if isinstance(names, str) else ",".join(names)


def _find_tools() -> tuple[str, str]:
    """tombolac and a linker: the one that TOMBOLA_COMPILER names, the compiler's wheel's, or the one on the PATH."""
    compiler = os.environ.get("TOMBOLA_COMPILER")
    wheel = importlib.util.find_spec("tombola_compiler")
    if not compiler and wheel and wheel.origin:
        folder = Path(wheel.origin).parent / "bin"
        return str(folder / "tombolac"), str(folder / "ld.lld")
    found = shutil.which(compiler or "tombolac")
    if not found:
        cause = f"TOMBOLA_COMPILER names no program: {compiler}" if compiler else "install the package tombola-compiler"
        raise Error(f"compile: there is no tombolac; {cause}", Status.UNSUPPORTED)
    return found, "ld"


def _run(*command: PathLike) -> str:
    # tombolac asks python3 where NVIDIA's package keeps ptxas.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", env={**os.environ, "PATH": path})
    except OSError as error:
        raise Error(f"compile: cannot run {command[0]}: {error.strerror}", Status.UNSUPPORTED) from error
    if result.returncode:
        raise Error(result.stderr.strip() or f"compile: {command[0]} ended with status {result.returncode}")
    sys.stderr.write(result.stderr)
    return result.stdout


def _digest(path: PathLike) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _cached(manifest: Path) -> str | None:
    """A manifest has the digest of a library, and then of each file that went into it."""
    try:
        digests = json.loads(manifest.read_text())
        is_current = all(_digest(path) == digest for path, digest in digests.items())
    except (OSError, ValueError):
        return None
    return next(iter(digests)) if is_current else None


def _prerequisites(depfile: Path) -> list[str]:
    """Each has an empty rule of its own, on a line that does not start with a space."""
    rules = re.findall(r"(?m)^(\S.*):$", os.fsdecode(depfile.read_bytes()))
    return [re.sub(r"\\([ \t#:])|\$(\$)", r"\1\2", rule) for rule in rules]


def _build(command: list[str], linker: str, is_checked: bool, manifest: Path) -> str:
    """Files appear whole or not at all, so any number of processes may build at once."""
    try:
        manifest.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=manifest.parent)
    except OSError as error:
        raise Error(f"compile: cannot write to {manifest.parent}: {error.strerror}; set XDG_CACHE_HOME") from error
    with scratch as name:
        folder, start = Path(name), time.time()
        _run(*command, "-o", folder, "--name", "operators")
        needed = [*PACKAGE.glob("libtombola.so.*"), *(PACKAGE.glob("libtombola_check.so.*") if is_checked else ())]
        _run(linker, "-shared", "--eh-frame-hdr", "-z", "relro", "-z", "noexecstack", "-rpath", PACKAGE,
             "-o", folder / "linked", folder / "operators.o", *needed)  # fmt: skip
        # Named by its contents, since a process that has loaded a path never reads it again.
        digest = _digest(folder / "linked")
        library = str((folder / "linked").replace(manifest.with_name(f"{digest}.so")))
        sources = {path: _digest(path) for path in _prerequisites(folder / "operators.d")}
        # A file that was saved meanwhile may be newer than what the compiler read.
        if not any(start <= os.stat(path).st_mtime <= time.time() for path in sources):
            (folder / "manifest").write_text(json.dumps({library: digest, **sources}))
            (folder / "manifest").replace(manifest)
    return library
