"""Checks of results against plain PyTorch. They hold for any correct contender, whatever its random numbers."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, Callable

import torch

from .model import Call, WrongResult

CHECKED_ROWS = 64
# Cuts are lenient by more than f32's rounding.
LOGIT_SLACK, MASS_SLACK = 1e-4, 1e-3

Distribution = Callable[[torch.Tensor], torch.Tensor]
"""From f64 logits in descending order to the probability of drawing each."""


@dataclass(frozen=True)
class Filters:
    """Each is one number, or a tensor with one for each row."""

    temperature: Any = 0.8
    top_k: Any = 0
    top_p: Any = 1
    min_p: Any = 0

    def distribution(self, ordered: torch.Tensor) -> torch.Tensor:
        temperature, top_k, top_p, min_p = (
            some_rows(torch.as_tensor(value, device=ordered.device).reshape(-1, 1)) for value in vars(self).values()
        )
        top_k = torch.where(temperature == 0, 1, top_k)
        probs = (ordered / torch.where(temperature == 0, 1, temperature)).softmax(dim=1)
        probs = probs * (probs >= probs[:, :1] * min_p * (1 - LOGIT_SLACK))
        probs = normalised(probs * ((top_k == 0) | (torch.arange(probs.shape[1], device=probs.device) < top_k)))
        return normalised(probs * (probs.cumsum(dim=1) - probs < top_p + MASS_SLACK))


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise WrongResult(fault)


def some_rows(x: torch.Tensor) -> torch.Tensor:
    return x[:: math.ceil(len(x) / CHECKED_ROWS)]


def normalised(weights: torch.Tensor) -> torch.Tensor:
    return weights / weights.sum(dim=1, keepdim=True)


class DrawCheck:
    """Drawn tokens must pass the filters, and on average half of the kept mass must rank above them."""

    def __init__(self, logits: torch.Tensor, distribution: Distribution, sets: int) -> None:
        self.rows, self.sets = len(logits), sets
        self.logits, self.distribution = some_rows(logits), distribution

    @functools.cached_property
    def ordered(self) -> torch.Tensor:
        return self.logits.sort(dim=1, descending=True).values.double()

    @functools.cached_property
    def probs(self) -> torch.Tensor:
        return self.distribution(self.ordered)

    def ranks(self, tokens: torch.Tensor, slack: float = 0) -> tuple[torch.Tensor, torch.Tensor]:
        """Where each token's equals begin and end, in rank order."""
        drawn, ascending = -self.logits.gather(1, some_rows(tokens).long()).double(), -self.ordered
        return torch.searchsorted(ascending, drawn - slack), torch.searchsorted(ascending, drawn + slack, right=True)

    def check_logprobs(self, tokens: torch.Tensor, logprobs: torch.Tensor) -> None:
        """The leniency of the cuts can add a token to the total."""
        expected = self.probs.gather(1, self.ranks(tokens)[0]).log()
        require(torch.allclose(some_rows(logprobs).double(), expected, atol=0.03), "a log-probability is wrong")

    def __call__(self, call: Call) -> None:
        def running(x: torch.Tensor) -> torch.Tensor:
            return torch.nn.functional.pad(x.cumsum(dim=1), (1, 0))

        repeats = math.ceil(CHECKED_ROWS / len(self.logits))
        draws = [call(turn * self.sets).reshape(self.rows, -1).to(torch.int64, copy=True) for turn in range(repeats)]
        tokens = torch.cat(draws, dim=1)
        require(((tokens >= 0) & (tokens < self.logits.shape[1])).all(), "a token is out of range")
        kept_above, (first, last) = running(self.probs > 0), self.ranks(tokens, LOGIT_SLACK)
        require((kept_above.gather(1, last) > kept_above.gather(1, first)).all(), "a token should have been dropped")
        mass_above = running(self.probs)
        mean = torch.stack([mass_above.gather(1, end) for end in self.ranks(tokens)]).mean().item()
        require(abs(mean - 0.5) < 5 / math.sqrt(12 * first.numel()), f"the mean quantile is {mean:.3f}, not 0.5")


def check_distinct(indices: torch.Tensor, n: int) -> None:
    require(((indices >= 0) & (indices < n)).all(), "an index is out of range")
    require((indices.sort(dim=-1).values.diff(dim=-1) > 0).all(), "an index is repeated")


def check_top_k(x: torch.Tensor, k: int, ordered: bool, call: Call) -> None:
    values, indices = (some_rows(torch.as_tensor(part).reshape(len(x), k)) for part in call(0))
    check_distinct(indices, x.shape[1])
    require(torch.equal(some_rows(x).gather(1, indices.long()), values), "the indices do not match the values")
    values = values if ordered else values.sort(descending=True).values
    require(torch.equal(values, some_rows(x).topk(k).values), "the values are not the largest, in order")


def check_moments(x: torch.Tensor, mean: float, deviation: float, low: float, high: float) -> None:
    require(x.min() >= low and x.max() <= high, "a value is out of range or was not written")
    some = x[:: max(1, len(x) >> 20) | 1].double()
    slack = 6 * deviation / math.sqrt(len(some))
    require(abs(some.mean() - mean) < slack, f"the mean is {some.mean():g}, not {mean:g}")
    require(abs(some.std() - deviation) < slack, f"the deviation is {some.std():g}, not {deviation:g}")
