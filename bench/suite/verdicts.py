"""Judges tables of figures. Single cells are noisy, so a table stands by its geometric mean and its worst cell."""

from __future__ import annotations

import statistics
from typing import Any

Record = dict[str, Any]

# The greatest geometric mean, and the greatest cell, that pass.
OF_TARGET = (1, 1.5)
OF_OTHER_BUILD_ON_GPU = (1.05, 1.05)
OF_OTHER_BUILD_ON_CPU = (1.05, 1.2)


def judge(place: str, table: str, against: str, ratios: dict[str, float], cells: int, bounds: Any) -> Record:
    mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=lambda name: ratios[name])
    return {
        "place": place,
        "table": table,
        "against": against,
        "measured": len(ratios),
        "cells": cells,
        "mean": mean,
        "worst": ratios[worst],
        "worst_case": worst,
        "met": mean <= bounds[0] and ratios[worst] <= bounds[1],
    }


def verdicts(cases: list[Record], builds: list[str]) -> list[Record]:
    """For each place and table: the first build against the targets, and against each other build."""
    found, ours = [], builds[0]
    for place, table in dict.fromkeys((case["name"].split("/")[0], case["table"]) for case in cases):
        cells = [case for case in cases if case["name"].startswith(place + "/") and case["table"] == table]
        measured = [case for case in cells if case["figures"].get(ours)]
        if ratios := {case["name"]: case["figures"][ours] / case["limit"] for case in measured if case["limit"]}:
            found.append(judge(place, table, "target", ratios, sum(case["has_target"] for case in cells), OF_TARGET))
        for other in builds[1:]:
            timed = {case["name"]: case["figures"] for case in measured if case["unit"] == "us"}
            if ratios := {name: figures[ours] / figures[other] for name, figures in timed.items() if other in figures}:
                bounds = OF_OTHER_BUILD_ON_GPU if place == "gpu" else OF_OTHER_BUILD_ON_CPU
                found.append(judge(place, table, other, ratios, sum(case["unit"] == "us" for case in cells), bounds))
    return found
