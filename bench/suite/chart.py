"""Draws cases as bars, with one panel for each. The SVG is written directly, so the same runs give the same bytes."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from typing import Callable

from .verdicts import Record

TITLES = {
    "sample-kp": "sample, top-k 50, top-p 0.9",
    "sample-p": "sample, top-p 0.9",
    "p-logprob": "sample, top-p 0.9, with logprob",
    "top_n_sigma": "a user's sampler: top-n-sigma",
    "top-50": "top_k, 50",
}
OURS, OTHER_BUILD, PEER, FLOOR = "#1f6fd0", "#9dc0ec", "#8a8f98", "#d3d6db"
COLUMNS, WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE, MARGIN = 4, 250, 84, 110, 16, 12


def titles_of(name: str) -> tuple[str, str]:
    place, work, *rest = name.split("/")
    if work == "fill":
        return rest[0], place.upper()
    return TITLES.get(work, work), f"{place.upper()}, {int(rest[-1]):,} row{'s' * (rest[-1] != '1')}"


def panel(case: Record, builds: list[str], number: Callable[[float], str]) -> Iterator[str]:
    title, subtitle = titles_of(case["name"])
    yield f'<text font-weight="bold">{escape(title)}</text><text y="{LINE}">{subtitle}</text>'
    bars = sorted(((value, name) for name, value in case["figures"].items() if name != "plain sample"))
    for line, (value, name) in enumerate(bars, start=2):
        color = OURS if name == builds[0] else OTHER_BUILD if name in builds else FLOOR if name == "floor" else PEER
        y, length = line * LINE + 4, max(1, round(LONGEST_BAR * value / bars[-1][0]))
        yield (
            f'<text x="{LABEL_WIDTH - 4}" y="{y}" text-anchor="end">{escape(name)}</text>'
            f'<rect x="{LABEL_WIDTH}" y="{y - 10}" width="{length}" height="12" fill="{color}"/>'
            f'<text x="{LABEL_WIDTH + length + 4}" y="{y}">{number(value)}</text>'
        )


def svg(cases: list[Record], builds: list[str], number: Callable[[float], str]) -> str:
    lines, top = [f'<text x="{MARGIN}" y="{MARGIN + LINE}">Microseconds per call; shorter is better.</text>'], 4 * LINE
    for row in range(math.ceil(len(cases) / COLUMNS)):
        own = cases[row * COLUMNS : (row + 1) * COLUMNS]
        for column, case in enumerate(own):
            lines += [
                f'<g transform="translate({MARGIN + column * WIDTH} {top})">',
                *panel(case, builds, number),
                "</g>",
            ]
        top += (max(len(case["figures"]) for case in own) + 4) * LINE
    size = f'width="{COLUMNS * WIDTH + MARGIN}" height="{top}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *lines, "</svg>\n"])
