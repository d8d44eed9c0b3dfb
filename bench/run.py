"""Times Tombola, its peers and the floor on the same inputs, after checking their results."""

from __future__ import annotations

import argparse
import os
import pathlib
import re
import signal
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MKL_THREADING_LAYER", "sequential")
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

from suite import cases, compiling, model, packing, report, runner, timing  # noqa: E402

TABLES = ("stock", "any-sampler", "bf16", "cliffs", "windows", "engines", "distributions", "start-up")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, path = parser.add_argument, pathlib.Path
    add("patterns", nargs="*", metavar="PATTERN", help="regular expressions for cases; by default all but build/")
    add("--table", action="append", choices=TABLES, default=[], help="only the cases of these tables")
    add("--list", action="store_true", help="name the cases and stop")
    add("--peers", default="floor", metavar="PATTERN", help="which peers run: 'all', 'none', 'floor|llama'")
    add("--against", action="append", default=[], metavar="[NAME=]FOLDER", help="also time another build folder")
    add(
        "--library",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help="time the operators of this library instead; repeat it to compare several, of which the first is judged",
    )
    add("--quick", action="store_true", help="take a sixth of the samples on a CPU")
    add("--kernels", action="store_true", help="also show Tombola's time in each GPU kernel")
    add("--check", action="store_true", help="check the results and time nothing, as for a run under ncu")
    add("--json", type=path, metavar="PATH", help="by default bench.json in the build folder")
    add("--patience", type=float, default=600, metavar="SECONDS", help="when to give up on one contender in one case")
    add("--build", type=path, default=model.ROOT / "build", metavar="FOLDER")
    add("--gpu-target", default="sm_90", metavar="TARGET", help="what user samplers are compiled for")
    add("--pack", type=path, metavar="FOLDER", help="time nothing, and leave FOLDER/run for another machine")
    return parser.parse_intermixed_args()


def choose_cases(arguments: argparse.Namespace) -> list[model.Case]:
    patterns, tables = arguments.patterns or ["^(?!build)"], arguments.table or TABLES
    chosen = [c for c in cases.all_cases() if c.table in tables and any(re.search(p, c.name) for p in patterns)]
    return chosen or sys.exit("No case matches. --list names them.")


def choose_builds(arguments: argparse.Namespace) -> list[model.Build]:
    def named(text: str) -> tuple[str, pathlib.Path]:
        name, _, path = text.rpartition("=")
        if not os.path.exists(path):
            sys.exit(f"There is no {path}.")
        return name, pathlib.Path(path).absolute()

    home = arguments.build.absolute()
    builds = [model.Build.at(name or path.stem, home, path) for name, path in map(named, arguments.library)]
    builds = builds or [model.Build.at("Tombola", home)]
    for name, folder in map(named, arguments.against):
        builds.append(model.Build(name or "other", folder, home / "bench/against" / (name or "other")))
    if len({build.name for build in builds}) < len(builds):
        sys.exit("Two builds have the same name. Give them as NAME=PATH.")
    for build in builds:
        if not (build.folder / "python/tombola/libtombola_ops.so").exists():
            sys.exit(f"{build.folder} has no Python package. Build its target tombola_python.")
    return builds


def measure(chosen: list[model.Case], options: runner.Options, with_kernels: bool) -> runner.Results:
    start, places = time.monotonic(), {case.name: index + 1 for index, case in enumerate(chosen)}

    def progress(case: str, contender: str) -> None:
        text = f"[{places[case]}/{len(chosen)}, {time.monotonic() - start:.0f} s] {case}"
        if sys.stderr.isatty():
            print(f"\r\033[K{text}: {contender}", end="", file=sys.stderr, flush=True)
        elif contender == runner.PREPARING and places[case] % 40 == 1:
            print(text, file=sys.stderr, flush=True)

    results = runner.Results()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        compiling.warm_gpu_caches(chosen, options)
        runner.run(chosen, options, results, progress)
        if with_kernels:
            runner.add_kernel_times(chosen, options, results)
    except KeyboardInterrupt:
        print("\nInterrupted. These cases had run:", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("\r\033[K" if sys.stderr.isatty() else "", end="", file=sys.stderr)
    return results


def main() -> int:
    start, arguments = time.monotonic(), parse_arguments()
    chosen = choose_cases(arguments)
    if arguments.list:
        print("\n".join(case.name for case in chosen))
        return 0

    builds = choose_builds(arguments)
    runs_on_gpu = arguments.pack or os.path.exists("/dev/nvidiactl")
    compiling.compile_definitions([c for c in chosen if c.place != "gpu" or runs_on_gpu], builds, arguments.gpu_target)
    if arguments.pack:
        flags = [f"--{flag}" for flag in ("quick", "kernels", "check") if getattr(arguments, flag)]
        flags += [f"--peers={arguments.peers}", *(f"--table={table}" for table in arguments.table)]
        packing.pack(arguments.pack, chosen, builds, arguments.patterns + flags)
        print(f"Packed {len(chosen)} cases. On the other machine: {arguments.pack.name}/run")
        return 0

    peers = "" if arguments.peers == "all" else arguments.peers
    pace = timing.QUICK if arguments.quick else timing.THOROUGH
    options = runner.Options(builds, peers, "check" if arguments.check else "time", arguments.patience, pace)
    summary = report.summary(chosen, measure(chosen, options, arguments.kernels), [build.name for build in builds])
    print(f"{report.table(summary)}, in {time.monotonic() - start:.0f} s")
    report.save(summary, arguments.json or arguments.build / "bench.json")
    return any(case["failures"] for case in summary["cases"])


if __name__ == "__main__":
    sys.exit(main())
