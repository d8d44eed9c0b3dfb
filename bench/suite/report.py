"""Judges the figures against the targets, and lays them out as JSON and as a table."""

from __future__ import annotations

import contextlib
import importlib.metadata
import json
import math
import pathlib

from .model import FLOOR, Case
from .runner import Results
from .verdicts import Record, verdicts


def versions(ours: str) -> dict[str, str]:
    found = {"tombola": ours}
    for name in ("torch", "numpy", "jax", "flashinfer-python", "mkl", "triton"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def record_of(case: Case, results: Results, ours: str) -> Record:
    """A target counts if what it refers to was measured in this run."""

    def figure(name: str, contender: str) -> float:
        value = results.outcomes[name or case.name][contender or ours].figure
        if value is None:
            raise KeyError(contender)
        return value

    limits = []
    for target in case.targets:
        with contextlib.suppress(KeyError):
            limits.append((target.limit(figure), target.text))
    outcomes = results.outcomes[case.name]
    figures = {name: outcome.figure for name, outcome in outcomes.items() if outcome.figure is not None}
    limit, basis = min(limits, default=(None, None))
    return {
        "name": case.name,
        "table": case.table,
        "unit": case.unit,
        "has_target": bool(case.targets),
        "skipped": ours in outcomes and bool(outcomes[ours].absence),
        "figures": figures,
        "limit": limit,
        "basis": basis,
        "met": figures[ours] <= limit if limit is not None and ours in figures else None,
        "failures": {name: outcome.failure for name, outcome in outcomes.items() if outcome.failure},
        "kernels": {name: outcome.kernels for name, outcome in outcomes.items() if outcome.kernels},
    }


def summary(cases: list[Case], results: Results, builds: list[str]) -> Record:
    absent = {outcome.absence for outcomes in results.outcomes.values() for outcome in outcomes.values()}
    records = [record_of(case, results, builds[0]) for case in cases if case.name in results.outcomes]
    return {
        "hardware": results.hardware,
        "versions": versions(results.version),
        "builds": builds,
        "absent": sorted(filter(None, absent)),
        "verdicts": verdicts(records, builds),
        "cases": records,
    }


def save(report: Record, path: pathlib.Path) -> None:
    """One line for each case, with four digits to a figure, so that a committed run is short."""
    rounded = json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.4g}"))
    lists = {key: ",\n".join(f"  {json.dumps(item)}" for item in rounded.pop(key)) for key in ("verdicts", "cases")}
    lines = [f' "{key}": {json.dumps(value)}' for key, value in rounded.items()]
    lines += [f' "{key}": [\n{items}\n ]' for key, items in lists.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def number(value: float) -> str:
    """At least three digits."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def cells_of(case: Record, builds: list[str]) -> list[str]:
    figures, ours = case["figures"], case["figures"].get(builds[0])
    cells = [case["name"] + ("" if case["unit"] == "us" else f" ({case['unit']})")]
    cells += [number(figures[name]) if name in figures else "FAILED" * (name in case["failures"]) for name in builds]
    cells.append(number(figures[FLOOR]) if FLOOR in figures else "")
    cells.append(f"{ours / figures[FLOOR]:.2f}" if FLOOR in figures and ours else "")
    cells.append("" if case["limit"] is None else number(case["limit"]))
    peers = [
        f"{name} {number(value)}" + (f" ({value / ours:.1f}x)" if ours else "")
        for name, value in figures.items()
        if name != FLOOR and name not in builds
    ]
    verdict = "met" if case["met"] else "" if case["met"] is None else f"MISSED by {ours / case['limit']:.2f}"
    return [*cells, " ".join(filter(None, [verdict, *peers]))]


def verdict_line(verdict: Record) -> str:
    return (
        "{place} {table}, over {against}: geometric mean {mean:.2f}, worst {worst:.2f} ({worst_case}), "
        "{measured} of {cells} cells: ".format(**verdict)
        + ("met" if verdict["met"] else "MISSED")
    )


def table(report: Record) -> str:
    builds, cases = report["builds"], [case for case in report["cases"] if case["figures"] or case["kernels"]]
    rows = [["microseconds", *builds, FLOOR, "ratio", "target", "peers (over ours)"]]
    rows += [cells_of(case, builds) for case in cases]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for row, case in zip(rows, [{"kernels": {}}, *cases]):
        middle = [cell.rjust(width) for cell, width in zip(row[1:-1], widths[1:])]
        lines.append(" ".join([row[0].ljust(widths[0]), *middle, row[-1]]).rstrip())
        for name, kernels in case["kernels"].items():
            lines.append(f"    {name}: " + ", ".join(f"{kernel[:60]} {number(t)}" for kernel, t in kernels.items()))
    lines += [f"{place}: {hardware}" for place, hardware in report["hardware"].items()]
    lines += [f"absent: {reason}" for reason in report["absent"]]
    lines += [f"FAILED {c['name']}, {name}: {text}" for c in report["cases"] for name, text in c["failures"].items()]
    lines += map(verdict_line, report["verdicts"])
    met = [case["met"] for case in report["cases"]]
    skipped, failed = (sum(bool(case[key]) for case in report["cases"]) for key in ("skipped", "failures"))
    lines.append(
        f"{len(met)} cases: {met.count(True)} met, {met.count(False)} missed, {skipped} skipped, {failed} failed"
    )
    return "\n".join(lines if cases else lines[1:])
