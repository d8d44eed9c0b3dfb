"""The floors of bench/definitions/floors.lua, as contenders."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from .checks import require
from .model import ROOT, Build, Call, Entry, build_folder, giving

DEFINITION = ROOT / "bench/definitions/floors.lua"


def operator_of(name: str, x: torch.Tensor) -> Any:
    return Build.at("the floor", build_folder()).operator(name, DEFINITION, x.device.type)


def shares(x: torch.Tensor) -> tuple[int, ...]:
    return (1024, 4096, 16384) if x.is_cuda else (32768,)


def words(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(-1).view(torch.int32)


def read(sets: list[torch.Tensor]) -> Entry:
    operator, inputs = operator_of("read", sets[0]), [words(x) for x in sets]

    def way(share: int) -> Call:
        largest = inputs[0].new_zeros(math.ceil(len(inputs[0]) / share))
        return giving(largest, lambda turn: operator(inputs[turn % len(inputs)], largest, share))

    return Entry(
        [way(share) for share in shares(sets[0])],
        lambda call: require(call(0).max() == inputs[0].max(), "the largest word is wrong"),
    )


def write(out: torch.Tensor, x: torch.Tensor | None = None) -> Entry:
    """Copies x, if it is given."""
    out = words(out)
    operator = operator_of("write", out) if x is None else functools.partial(operator_of("copy", x), words(x))

    def way(share: int) -> Call:
        return lambda _: operator(out, share)

    def check(call: Call) -> None:
        out.fill_(-1)
        call(0)
        expected = torch.arange(len(out), dtype=out.dtype, device=out.device) if x is None else words(x)
        require(torch.equal(out, expected), "a word is wrong")

    return Entry([way(share) for share in shares(out)], check)
