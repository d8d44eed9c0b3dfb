"""The floors of bench/floors.lua, as contenders."""

from __future__ import annotations

import functools
import math

import torch

from .checks import require
from .model import BUILD, Build, Call, Entry

LIBRARY = Build("floor", str(BUILD / "lib/libbench_floors.so"))


def shares(x: torch.Tensor) -> tuple[int, ...]:
    return (1024, 4096, 16384) if x.is_cuda else (32768,)


def words(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(-1).view(torch.int32)


def read(sets: list[torch.Tensor]) -> Entry:
    operator, inputs = LIBRARY.operator("read"), [words(x) for x in sets]

    def way(share: int) -> Call:
        largest = inputs[0].new_zeros(math.ceil(len(inputs[0]) / share))
        return lambda turn: operator(inputs[turn % len(inputs)], largest, share) or largest

    return Entry(
        [way(share) for share in shares(sets[0])],
        lambda call: require(call(0).max() == inputs[0].max(), "the largest word is wrong"),
    )


def write(out: torch.Tensor, x: torch.Tensor | None = None) -> Entry:
    """Copies x, if it is given."""
    out = words(out)
    operator = LIBRARY.operator("write") if x is None else functools.partial(LIBRARY.operator("copy"), words(x))

    def way(share: int) -> Call:
        return lambda _: operator(out, share)

    def check(call: Call) -> None:
        out.fill_(-1)
        call(0)
        expected = torch.arange(len(out), dtype=out.dtype, device=out.device) if x is None else words(x)
        require(torch.equal(out, expected), "a word is wrong")

    return Entry([way(share) for share in shares(out)], check)
