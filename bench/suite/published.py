"""The samplers of examples/samplers and definitions/more_samplers.lua, beside the same in PyTorch and llama.cpp.

Each function here takes f32 or f64 logits and gives the scores to draw from, as a user of PyTorch would write it.
With `slack`, its cuts are lenient, which makes it the check.
"""

from __future__ import annotations

import math
import pathlib
from typing import Any

import torch

from . import peers
from .checks import LOGIT_SLACK, MASS_SLACK, DrawCheck
from .inputs import TEMPERATURE
from .model import ROOT, Build, Call, Work
from .peers import Sets
from .sampling import drawing, work_on

MIROSTAT_MU = 10.0


def top_n_sigma(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    floor = x.amax(dim=1, keepdim=True) - x.std(dim=1, correction=0, keepdim=True) - slack * LOGIT_SLACK
    return x.masked_fill(x < floor, -math.inf) / TEMPERATURE


def mirostat(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    scores = (x / TEMPERATURE).log_softmax(dim=1)
    floor = scores.amax(dim=1, keepdim=True).clamp(max=-MIROSTAT_MU * math.log(2) - slack * LOGIT_SLACK)
    return scores.masked_fill(scores < floor, -math.inf)


def xtc(x: torch.Tensor, slack: bool = False, excludes: bool | None = None) -> torch.Tensor:
    x = x.masked_fill(x < x.amax(dim=1, keepdim=True) + math.log(0.02) - slack * LOGIT_SLACK, -math.inf)
    edge = x.masked_fill(x.softmax(dim=1) < 0.1, math.inf).amin(dim=1, keepdim=True)
    coin = torch.rand_like(edge) < 0.5 if excludes is None else excludes
    return x.masked_fill((x > edge) & coin, -math.inf) / TEMPERATURE


def typical(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    scores = x.log_softmax(dim=1)
    distance = (scores - (scores.exp() * scores).sum(dim=1, keepdim=True)).abs()
    ascending, order = distance.sort(dim=1)
    last = (scores.exp().gather(1, order).cumsum(dim=1) < 0.95 + slack * MASS_SLACK).sum(dim=1, keepdim=True)
    return x.masked_fill(distance > ascending.gather(1, last), -math.inf) / TEMPERATURE


def llama_order(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    best, tokens = x.topk(40)
    probs = best.softmax(dim=1)
    dropped = probs.cumsum(dim=1) - probs >= 0.95 + slack * MASS_SLACK
    dropped |= probs < probs[:, :1] * 0.05 * (1 - slack * LOGIT_SLACK)
    return torch.full_like(x, -math.inf).scatter(1, tokens, best.masked_fill(dropped, -math.inf) / TEMPERATURE)


def at_least(scores: torch.Tensor, probability: torch.Tensor, slack: bool) -> torch.Tensor:
    return scores.masked_fill(scores.softmax(dim=1) < probability * (1 - slack * LOGIT_SLACK), -math.inf)


def first_of(x: torch.Tensor, best: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    return x.masked_fill(x < best.gather(1, count.clamp(min=1) - 1), -math.inf) / TEMPERATURE


def usual_filters(x: torch.Tensor, slack: bool) -> torch.Tensor:
    best = x.topk(50).values
    probs = (best / TEMPERATURE).softmax(dim=1)
    return first_of(x, best, (probs.cumsum(dim=1) - probs < 0.9 + slack * MASS_SLACK).sum(dim=1, keepdim=True))


def top_a(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return at_least(x / TEMPERATURE, 0.2 * (x / TEMPERATURE).softmax(dim=1).amax(dim=1, keepdim=True) ** 2, slack)


def p_less(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return at_least(x / TEMPERATURE, (x / TEMPERATURE).softmax(dim=1).square().sum(dim=1, keepdim=True), slack)


def top_h(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    best = x.topk(100).values
    running = torch.special.entr((best / TEMPERATURE).softmax(dim=1)).cumsum(dim=1)
    return first_of(x, best, (running <= running[:, -1:] * 0.4 + slack * MASS_SLACK).sum(dim=1, keepdim=True))


def min_k(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    best = x.topk(64).values
    falls = -best.diff(dim=1) / torch.arange(1, 64, device=x.device)
    return first_of(x, best, falls.argmax(dim=1, keepdim=True) + 1)


def smoothing(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return -0.3 * (x - x.amax(dim=1, keepdim=True)).square() / TEMPERATURE


def own_min_p(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return at_least(x / TEMPERATURE, 0.05 * (x / TEMPERATURE).softmax(dim=1).amax(dim=1, keepdim=True), slack)


def adaptive_p(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    scores = own_min_p(x, slack)
    distance = (scores.softmax(dim=1) - 0.3).abs() / 0.3
    return (5 - 10 * distance.square() / (1 + distance)).masked_fill(scores == -math.inf, -math.inf)


def soft_cap(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return usual_filters(30 * (x / 30).tanh(), slack)


def with_green_bonus(x: torch.Tensor) -> torch.Tensor:
    mixed = (torch.arange(x.shape[1], device=x.device) * 0x9E3779B1 + 0x7F4A7C15) & 0xFFFFFFFF
    mixed = ((mixed ^ (mixed >> 15)) * 0x85EBCA6B) & 0xFFFFFFFF
    return x.float() + 2 * (mixed >> 30 == 0)


def green_list(x: torch.Tensor, slack: bool = False) -> torch.Tensor:
    return usual_filters(with_green_bonus(x), slack)


EXAMPLES = {function.__name__: function for function in (top_n_sigma, mirostat, xtc, typical, llama_order)}
MORE = {
    function.__name__: function
    for function in (top_a, p_less, top_h, min_k, smoothing, adaptive_p, own_min_p, soft_cap, green_list)
}
SAMPLERS: dict[str, Any] = EXAMPLES | MORE


def definition_of(name: str) -> pathlib.Path:
    return ROOT / (f"examples/samplers/{name}.lua" if name in EXAMPLES else "bench/definitions/more_samplers.lua")


def distribution(name: str, ordered: torch.Tensor) -> torch.Tensor:
    if name == "xtc":
        return (xtc(ordered, True, True).softmax(dim=1) + xtc(ordered, True, False).softmax(dim=1)) / 2
    if name == "green_list":
        return usual_filters(ordered, slack=True).softmax(dim=1)
    return SAMPLERS[name](ordered, slack=True).softmax(dim=1)


def work(name: str, sets: Sets) -> Work:
    x, scores_of = sets[0], SAMPLERS[name]

    def ours(build: Build) -> Call:
        options: dict[str, Any] = {"temperature": TEMPERATURE}
        if name == "mirostat":
            # It still computes its feedback, but mu holds still, so every call keeps the same tokens.
            options.update(mu=torch.full((len(x),), MIROSTAT_MU, device=x.device), eta=0)
        return drawing(build.operator(f"sample_{name}", definition_of(name), x.device.type), sets, [options])

    def pytorch(logits: torch.Tensor) -> torch.Tensor:
        probs = scores_of(logits).softmax(dim=1)
        return (probs / torch.empty_like(probs).exponential_()).argmax(dim=1)

    rivals = {}
    if x.dtype == torch.float32:
        rivals["PyTorch"] = lambda: [peers.in_turn(sets, lambda logits, _: pytorch(logits))]
        rivals["torch.compile"] = lambda: [peers.compiled(sets, pytorch)]
        if not x.is_cuda and len(x) == 1 and name in EXAMPLES:
            rivals["llama.cpp"] = lambda: peers.llama_published(x, name)
    ranked = with_green_bonus(x) if name == "green_list" else x
    return work_on(sets, ours, DrawCheck(ranked, lambda ordered: distribution(name, ordered), len(sets)), **rivals)
