"""Checks of results against plain PyTorch. They hold for any correct contender, whatever its random numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from .model import Call, WrongResult

CHECKED_ROWS = 64


@dataclass(frozen=True)
class Filters:
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise WrongResult(fault)


def some_rows(x: torch.Tensor) -> torch.Tensor:
    return x[:: math.ceil(len(x) / CHECKED_ROWS)]


def kept_distribution(ordered: torch.Tensor, filters: Filters) -> torch.Tensor:
    """From scores in descending order. The cuts are lenient by more than f32's rounding."""
    probs = ordered.softmax(dim=1)
    probs = probs * (probs >= probs[:, :1] * filters.min_p * (1 - 1e-4))
    if filters.top_k:
        probs[:, filters.top_k :] = 0
    probs = probs / probs.sum(dim=1, keepdim=True)
    probs = probs * (probs.cumsum(dim=1) - probs < filters.top_p + 1e-3)
    return probs / probs.sum(dim=1, keepdim=True)


class DrawCheck:
    """Drawn tokens must pass the filters, and on average half of the kept mass must rank above them."""

    def __init__(self, scores: torch.Tensor, temperature: float, filters: Filters, sets: int) -> None:
        self.rows, self.sets = len(scores), sets
        self.scores = some_rows(scores).double() / temperature
        self.ordered = self.scores.sort(dim=1, descending=True).values
        self.probs = kept_distribution(self.ordered, filters)
        self.cut = self.ordered.masked_fill(self.probs == 0, math.inf).amin(dim=1, keepdim=True)
        self.mass_above = torch.nn.functional.pad(self.probs.cumsum(dim=1), (1, 0))

    def __call__(self, call: Call) -> None:
        repeats = math.ceil(CHECKED_ROWS / len(self.scores))
        draws = [call(turn * self.sets).reshape(self.rows, -1).to(torch.int64, copy=True) for turn in range(repeats)]
        tokens = torch.cat(draws, dim=1)
        require(((tokens >= 0) & (tokens < self.scores.shape[1])).all(), "a token is out of range")
        drawn = self.scores.gather(1, some_rows(tokens))
        require((drawn >= self.cut - 1e-4).all(), "a token should have been filtered out")
        ends = [torch.searchsorted(-self.ordered, -drawn, right=right) for right in (False, True)]
        mean = torch.stack([self.mass_above.gather(1, end) for end in ends]).mean().item()
        require(abs(mean - 0.5) < 5 / math.sqrt(12 * drawn.numel()), f"the mean quantile is {mean:.3f}, not 0.5")


def check_distinct(indices: torch.Tensor, n: int) -> None:
    require(((indices >= 0) & (indices < n)).all(), "an index is out of range")
    require((indices.sort(dim=-1).values.diff(dim=-1) > 0).all(), "an index is repeated")


def check_top_k(x: torch.Tensor, expected: torch.Tensor, call: Call) -> None:
    values, indices = (torch.as_tensor(part).reshape(expected.shape) for part in call(0))
    check_distinct(indices, x.shape[1])
    require(torch.equal(values, expected), "the values are not the largest, in order")
    require(torch.equal(x.gather(1, indices.long()), expected), "the indices do not match the values")


def check_moments(x: torch.Tensor, mean: float, deviation: float, low: float, high: float) -> None:
    require(x.min() >= low and x.max() <= high, "a value is out of range or was not written")
    some = x[:: max(1, len(x) >> 20) | 1].double()
    slack = 6 * deviation / math.sqrt(len(some))
    require(abs(some.mean() - mean) < slack, f"the mean is {some.mean():g}, not {mean:g}")
    require(abs(some.std() - deviation) < slack, f"the deviation is {some.std():g}, not {deviation:g}")
