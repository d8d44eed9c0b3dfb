"""Draws results of scripts/bench as bars, with one panel for each case. Needs matplotlib."""

from __future__ import annotations

import argparse
import json
import math
import pathlib
import re
from typing import Any

import matplotlib.pyplot as plt

HEADLINES = [
    r"^gpu/(sample-kp|sample-p|top-50)/peaked/(1|32|256|1024)$",
    r"^gpu/fill/(uniform|normal|dropout|randperm)$",
    r"^cpu/(sample-kp|sample-p|top-50)/peaked/1$",
    r"^cpu/fill/uniform$",
]
TITLES = {
    "sample-kp": "sample, top-k 50, top-p 0.9",
    "sample-p": "sample, top-p 0.9",
    "sample-minp": "sample, min-p 0.05",
    "sample-all": "sample, no filter",
    "top-50": "top_k, 50",
    "top-1024": "top_k, 1,024",
}
COLUMNS = 4
OURS, PEER, FLOOR = "#1f6fd0", "#8a8f98", "#d3d6db"


def title_of(name: str) -> str:
    place, work, *rest = name.split("/")
    if work == "fill":
        return f"{rest[0]}\n{place.upper()}"
    size = rest[-1]
    rows = f"{int(size):,} {rest[0]} row{'s' * (size != '1')}" if size.isdigit() else " ".join(rest)
    return f"{TITLES.get(work, work)}\n{place.upper()}, {rows}"


def draw(axes: Any, case: dict[str, Any]) -> None:
    bars = sorted(case["figures"].items(), key=lambda bar: -bar[1])
    colors = [OURS if name in case["builds"] else FLOOR if name == "floor" else PEER for name, _ in bars]
    drawn = axes.barh([name for name, _ in bars], [value for _, value in bars], color=colors, height=0.7)
    labels = [f"{value:,.0f}" if value >= 100 else f"{value:.1f}" for _, value in bars]
    axes.bar_label(drawn, labels, padding=3, fontsize=9)
    axes.set_title(title_of(case["name"]), fontsize=10, loc="left")
    axes.set_xlim(0, bars[0][1] * 1.3)
    axes.set_xticks([])
    axes.tick_params(length=0, labelsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=pathlib.Path, help="JSON files; a later one overrules an earlier")
    parser.add_argument("-o", "--output", required=True, help="an .svg or .png file")
    parser.add_argument("--cases", action="append", metavar="PATTERN", help="by default the headline cases")
    arguments = parser.parse_args()

    cases: dict[str, Any] = {}
    hardware: dict[str, str] = {}
    for path in arguments.results:
        report = json.loads(path.read_text())
        cases.update((c["name"], {**c, "builds": report["builds"]}) for c in report["cases"] if c["figures"])
        hardware.update(item for item in report["hardware"].items() if not item[1].startswith("skipped"))
    chosen = [cases[name] for pattern in arguments.cases or HEADLINES for name in cases if re.search(pattern, name)]
    if not chosen:
        parser.error("no measured case matches")

    rows = math.ceil(len(chosen) / COLUMNS)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tombola"})
    figure, panels = plt.subplots(rows, COLUMNS, figsize=(12, 0.5 + 1.8 * rows), squeeze=False, layout="constrained")
    for axes, case in zip(panels.flat, chosen):
        draw(axes, case)
    for axes in panels.flat[len(chosen) :]:
        axes.remove()
    places = dict.fromkeys(case["name"].split("/")[0] for case in chosen)
    machines = "; ".join(f"{place.upper()}: {hardware[place]}" for place in places)
    figure.suptitle(f"Microseconds per call; shorter is better. {machines}", fontsize=11, x=0.01, ha="left")
    figure.savefig(arguments.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
