"""Times Tombola, its peers and the floor on the same inputs, after checking their results."""

from __future__ import annotations

import argparse
import json
import os
import pathlib
import re
import sys
import time

ROOT = pathlib.Path(__file__).resolve().parents[1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="regular expressions for cases; by default all but build/")
    add("--list", action="store_true", help="name the cases and stop")
    add("--peers", default="", metavar="PATTERN", help="which of the peers and the floor run: 'floor|cake', 'none'")
    add(
        "--library",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help="time this build of the operators instead; repeat it to compare builds, of which the first is judged",
    )
    add("--kernels", action="store_true", help="also show Tombola's time in each GPU kernel")
    add("--check", action="store_true", help="check the results and time nothing, as for a run under ncu")
    add("--json", type=pathlib.Path, metavar="PATH", help="by default bench.json in the build folder")
    add("--patience", type=float, default=600, metavar="SECONDS", help="when to give up on one contender in one case")
    add("--build", type=pathlib.Path, default=ROOT / "build", metavar="FOLDER")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    sys.path.insert(0, str(arguments.build.absolute() / "python"))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("MKL_THREADING_LAYER", "sequential")
    from suite import cases, model, report, runner

    chosen = [c for c in cases.all_cases() if any(re.search(p, c.name) for p in arguments.patterns or ["^(?!build)"])]
    if not chosen:
        sys.exit("No case matches. --list names them.")
    if arguments.list:
        print("\n".join(case.name for case in chosen))
        return 0

    builds = []
    for library in arguments.library or [f"Tombola={model.BUILD / 'python/tombola/libtombola_ops.so'}"]:
        name, _, path = library.rpartition("=")
        builds.append(model.Build(name or pathlib.Path(path).stem, os.path.abspath(path)))
    if len({build.name for build in builds}) < len(builds):
        sys.exit("Two libraries have the same name. Give them as NAME=PATH.")
    options = runner.Options(builds, arguments.peers, "check" if arguments.check else "time", arguments.patience)

    start, places = time.monotonic(), {case.name: index + 1 for index, case in enumerate(chosen)}

    def progress(case: str, contender: str) -> None:
        text = f"[{places[case]}/{len(chosen)}, {time.monotonic() - start:.0f} s] {case}"
        if sys.stderr.isatty():
            print(f"\r\033[K{text}: {contender}", end="", file=sys.stderr, flush=True)
        elif contender == runner.PREPARING and places[case] % 20 == 1:
            print(text, file=sys.stderr, flush=True)

    results = runner.Results()
    try:
        runner.run(chosen, options, results, progress)
        if arguments.kernels:
            runner.add_kernel_times(chosen, options, results)
    except KeyboardInterrupt:
        print("\nInterrupted. These cases had run:", file=sys.stderr)
    print("\r\033[K" if sys.stderr.isatty() else "", end="", file=sys.stderr)
    summary = report.summary(chosen, results, [build.name for build in builds])
    print(f"{report.table(summary)}, in {time.monotonic() - start:.0f} s")
    (arguments.json or arguments.build / "bench.json").write_text(json.dumps(summary, indent=1) + "\n")
    return any(case["failures"] for case in summary["cases"])


if __name__ == "__main__":
    sys.exit(main())
