"""Writes the tables of docs/performance.md, and its chart, from the runs in bench/results.

Each table stands between two comments that name it, and the text around them is left as it is.
"""

from __future__ import annotations

import argparse
import json
import pathlib
import re
import statistics
import sys
from collections.abc import Iterator
from typing import Callable

from suite import chart
from suite.verdicts import Record, verdicts

ROOT = pathlib.Path(__file__).resolve().parents[1]
OURS = "Tombola"
HEADLINES = [
    r"gpu/(sample-kp|p-logprob|top_n_sigma)/peaked/(1|32|256|1024)",
    r"gpu/fill/(uniform|normal|dropout|randperm)",
    r"cpu/(sample-kp|sample-p|top_n_sigma|top-50)/peaked/1",
]
# Families of cases that the page shows by their worst member.
FAMILIES = {
    "an idle stage, at each place": r"idle-.*",
    "parameters that are off, in tensors": r"off-by-row/.*",
    "a history with neutral penalties": r"neutral-.*",
    "k + 1 in `sample`": r"next-k-sample/.*",
    "k + 1 in `top_k`": r"next-k-(top|unsorted)/.*",
    "hard rows": r"[^/]*/(equal|ascending|descending|ties|masked|packed|unaligned)/\d+",
    "ten times the rows, or their length": r"[^/]*/peaked/(10|320|\d+x1282560)",
    "workspace": r"workspace/.*",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def ours(case: Record | None) -> str:
    if not case or OURS not in case["figures"]:
        return ""
    text = number(case["figures"][OURS])
    return f"**{text}**" if case["met"] is False else text


def markdown(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return "These cases were not in the run."
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


class Page:
    def __init__(self, runs: list[Record]) -> None:
        self.runs = runs
        self.cases = {case["name"]: case for run in runs for case in run["cases"] if OURS in case["figures"]}
        self.builds = list(dict.fromkeys([OURS, *(build for run in runs for build in run["builds"])]))

    def matching(self, pattern: str, table: str = "") -> list[Record]:
        found = (case for name, case in self.cases.items() if re.fullmatch(pattern, name))
        return [case for case in found if table in ("", case["table"])]

    def others(self, case: Record) -> dict[str, float]:
        return {name: value for name, value in case["figures"].items() if name != OURS}

    def machines(self) -> str:
        rows = {}
        for run in self.runs:
            software = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
            rows.update({place: [f"`{place}`", name, software] for place, name in run["hardware"].items()})
        return markdown(["place", "hardware", "software"], [row for row in rows.values() if "skipped" not in row[1]])

    def verdicts(self) -> str:
        rows = [
            [f"`{v['place']}`", f"`{v['table']}`", v["against"], str(v["measured"]), f"{v['mean']:.2f}"]
            + [f"{v['worst']:.2f} (`{v['worst_case'].split('/', 1)[1]}`)", "met" if v["met"] else "**missed**"]
            for v in verdicts(list(self.cases.values()), self.builds)
        ]
        return markdown(["place", "table", "over", "cases", "geometric mean", "worst", ""], rows)

    def grid(self, table: str, kinds: list[str], sizes: list[str]) -> str:
        """A column for each size. Tombola's and the target's cells list the kinds, and the peers' take the first."""

        def rows_of(work: str) -> Iterator[list[str]]:
            columns = [[self.cases.get(f"gpu/{work}/{kind}/{size}") for kind in kinds] for size in sizes]
            firsts = [self.others(cases[0]) if cases[0] else {} for cases in columns]
            yield [f"`{work}`", OURS, *(" / ".join(filter(None, map(ours, cases))) for cases in columns)]
            limits = [[c["limit"] for c in cases if c and c["limit"] and not c["basis"]] for cases in columns]
            if any(limits):
                yield ["", "target", *(" / ".join(dict.fromkeys(f"{x:,.0f}" for x in cell)) for cell in limits)]
            for name in dict.fromkeys(name for figures in firsts for name in figures):
                yield ["", name, *(number(figures[name]) if name in figures else "" for figures in firsts)]

        found = self.matching(f"gpu/[^/]*/{kinds[0]}/({'|'.join(sizes)})", table)
        works = dict.fromkeys(case["name"].split("/")[1] for case in found)
        header = [" x ".join(f"{int(extent):,}" for extent in size.split("x")) for size in sizes]
        return markdown(["work", "", *header], [row for work in works for row in rows_of(work)])

    def listing(self, pattern: str, table: str = "") -> str:
        rows = [
            [f"`{case['name']}`" + ("" if case["unit"] == "us" else f" ({case['unit']})"), ours(case)]
            + [number(case["limit"]) if case["limit"] else ""]
            + [", ".join(f"{name} {number(value)}" for name, value in self.others(case).items())]
            for case in self.matching(pattern, table)
        ]
        return markdown(["case", OURS, "target", "beside it"], rows)

    def families(self) -> str:
        rows = []
        for place in ("gpu", "cpu"):
            for label, pattern in FAMILIES.items():
                cases = [case for case in self.matching(f"{place}/({pattern})") if case["limit"]]
                if ratios := {case["name"]: case["figures"][OURS] / case["limit"] for case in cases}:
                    worst = max(ratios, key=lambda name: ratios[name])
                    mean, text = statistics.geometric_mean(ratios.values()), f"{ratios[worst]:.2f}"
                    text = f"**{text}**" if ratios[worst] > 1 else text
                    rows.append([label, place.upper(), str(len(cases)), f"{mean:.2f}", f"{text} (`{worst[4:]}`)"])
        return markdown(["what", "", "cases", "geometric mean", "worst"], rows)

    def table(self, name: str) -> str:
        batches, windows = ["1", "32", "256", "1024"], [f"{r}x{n}" for n in (8192, 32768, 131072) for r in (1, 32, 256)]
        tables: dict[str, Callable[[], str]] = {
            "machines": self.machines,
            "verdicts": self.verdicts,
            "gpu stock": lambda: self.grid("stock", ["peaked", "flat", "gpt2"], batches),
            "gpu any sampler": lambda: self.grid("any-sampler", ["peaked", "flat", "bf16"], batches),
            "gpu windows": lambda: self.grid("windows", ["flat"], windows),
            "gpu engines": lambda: self.listing(r"gpu/((?!stable).*|stable.*/(1|1024))", "engines"),
            "gpu prefill": lambda: self.listing(r"gpu/(?!window-\d+/flat).*", "windows"),
            "gpu other": lambda: self.listing(r"gpu/(fill/.*|top-8/.*|multinomial-with.*|.*/bf16/1024)", "stock"),
            "cpu stock": lambda: self.listing(r"cpu/([^/]*/(peaked|flat|gpt2)/1|fill/.*)", "stock"),
            "cpu any sampler": lambda: self.listing("cpu/.*", "any-sampler"),
            "cpu engines": lambda: self.listing(r"cpu/(window|stable).*"),
            "distributions": lambda: self.listing(".*", "distributions"),
            "families": self.families,
            "fixed costs": lambda: self.listing(r"[^/]*/call/.*|build/.*"),
        }
        return tables[name]()

    def replacement(self, found: re.Match[str]) -> str:
        return f"{found[1]}{self.table(found[2])}\n{found[3]}"

    def chart(self) -> str:
        return chart.svg([case for pattern in HEADLINES for case in self.matching(pattern)], self.builds, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is stale")
    is_check = parser.parse_args().check

    page = Page([json.loads(path.read_text()) for path in sorted((ROOT / "bench/results").glob("*.json"))])
    if not page.cases:
        sys.exit("bench/results has no run.")
    tables = re.compile(r"(<!-- table: (.*?) -->\n).*?(<!-- end -->)", re.S)
    text, count = tables.subn(page.replacement, (ROOT / "docs/performance.md").read_text())
    if not count:
        sys.exit("docs/performance.md has no tables.")
    for name, fresh in (("performance.md", text), ("performance.svg", page.chart())):
        if not is_check:
            (ROOT / "docs" / name).write_text(fresh)
        elif (ROOT / "docs" / name).read_text() != fresh:
            sys.exit(f"docs/{name} is stale. Run: python3 bench/page.py")


if __name__ == "__main__":
    main()
