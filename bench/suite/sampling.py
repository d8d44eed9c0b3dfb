"""The work on rows of logits: sample, multinomial and top_k."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, Callable

import tombola
import torch

from . import checks, floors, inputs, peers
from .checks import DrawCheck, Filters, require
from .inputs import TEMPERATURE
from .model import FLOOR, Build, Call, Entry, Work
from .peers import Sets

HISTORY, PROMPT, BIASED, TOP_LOGPROBS = 1000, 500, 16, 5
REPETITION, FREQUENCY, PRESENCE = 1.1, 0.1, 0.2


def unwritten(like: torch.Tensor, *shape: int) -> torch.Tensor:
    return torch.full(shape, -1, dtype=torch.int32, device=like.device)


def new_generator(like: torch.Tensor) -> Any:
    """A graph needs the state on the device."""
    generator = tombola.Generator(1)
    return generator.to_array(torch.empty(3, dtype=torch.int64, device=like.device)) if like.is_cuda else generator


def work_on(sets: Sets, ours: Callable[[Build], Call], check: Any, **others: Callable[[], list[Call]]) -> Work:
    def entry(make_ways: Callable[[], list[Call]]) -> Entry:
        return Entry(make_ways(), check)

    entries: dict[str, Any] = {name: functools.partial(entry, make_ways) for name, make_ways in others.items()}
    return Work(
        lambda build: Entry([ours(build)], check),
        {FLOOR: lambda: floors.read(sets), **entries},
        inputs.calls_per_round(sets),
    )


def our_sample(sets: Sets, filters: Filters, build: Build, **more: Any) -> Call:
    operator, tokens = build.operator("sample"), unwritten(sets[0], len(sets[0]))
    seeds = torch.arange(len(tokens), device=tokens.device) if len(tokens) > 1 else 1
    options = {"temperature": TEMPERATURE, **dataclasses.asdict(filters), **more}
    return lambda turn: operator(sets[turn % len(sets)], tokens, seeds, turn, **options) or tokens


def sample(filters: Filters, sets: Sets) -> Work:
    x = sets[0]
    others = {"PyTorch": lambda: peers.torch_sample(sets, filters)}
    if x.is_cuda and x.dtype == torch.float32:
        others["FlashInfer"] = lambda: peers.flashinfer_sample(sets, filters)
        if filters.top_k:
            others["Cake"] = lambda: peers.cake_sample(sets, filters, from_logits=False)
            others["softmax+Cake"] = lambda: peers.cake_sample(sets, filters, from_logits=True)
    elif not x.is_cuda and len(x) == 1 and x.dtype == torch.float32:
        others["llama.cpp"] = lambda: peers.llama_sample(x, filters)
    check = DrawCheck(x, TEMPERATURE, filters, len(sets))
    return work_on(sets, functools.partial(our_sample, sets, filters), check, **others)


def sample_with_penalties(filters: Filters, sets: Sets) -> Work:
    """The history is drawn from the row itself, so the penalties fall on the best tokens, as they do in real text."""
    (x,), source = sets, inputs.generator(sets[0].device.type)
    rows, n = x.shape
    places = torch.arange(n, device=x.device)
    mask = torch.randint(-(2**31), 2**31, (rows, math.ceil(n / 32)), device=x.device, generator=source).int()
    history = torch.multinomial(x.softmax(dim=1), HISTORY, replacement=True, generator=source)
    bias_tokens = (torch.arange(rows, device=x.device)[:, None] + places[:BIASED] * (n // BIASED)) % n
    bias_values = torch.randn(rows, BIASED, device=x.device, generator=source)

    def counts(tokens: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(x).scatter_add(1, tokens, torch.ones_like(tokens, dtype=x.dtype))

    scores = x.scatter_add(1, bias_tokens, bias_values)
    scores = torch.where(counts(history) > 0, torch.where(scores > 0, scores / REPETITION, scores * REPETITION), scores)
    produced = counts(history[:, PROMPT:])
    scores -= FREQUENCY * produced + PRESENCE * (produced > 0)
    scores.masked_fill_((mask[:, places // 32] >> (places % 32).int()) & 1 == 0, -math.inf)

    options = {
        "mask": mask,
        "bias_tokens": bias_tokens.int(),
        "bias_values": bias_values,
        "history": history.int(),
        "prompt_length": PROMPT,
        "repetition_penalty": REPETITION,
        "frequency_penalty": FREQUENCY,
        "presence_penalty": PRESENCE,
    }
    check = DrawCheck(scores, TEMPERATURE, filters, len(sets))
    return work_on(sets, lambda build: our_sample(sets, filters, build, **options), check)


def sample_with_logprobs(filters: Filters, sets: Sets) -> Work:
    x, rows = sets[0], len(sets[0])
    raw, top, top_tokens = x.new_empty(rows), x.new_empty(rows, TOP_LOGPROBS), unwritten(x, rows, TOP_LOGPROBS)
    check_draw, expected = DrawCheck(x, TEMPERATURE, filters, len(sets)), x.log_softmax(dim=1)

    def check(call: Call) -> None:
        check_draw(call)
        raw.fill_(math.nan)
        top.fill_(math.nan)
        drawn = expected.gather(1, call(0).long()[:, None])[:, 0]
        require(torch.allclose(raw, drawn, atol=1e-3), "the token's log-probability is wrong")
        require(torch.allclose(top, expected.topk(TOP_LOGPROBS).values, atol=1e-3), "a top log-probability is wrong")
        checks.check_distinct(top_tokens, x.shape[1])
        require(torch.allclose(top, expected.gather(1, top_tokens.long()), atol=1e-3), "a top token is wrong")

    outputs = {"raw_logprob": raw, "raw_top_tokens": top_tokens, "raw_top_logprobs": top}
    return work_on(sets, lambda build: our_sample(sets, filters, build, **outputs), check)


def multinomial(logits: Sets, samples: int = 1, replacement: bool = False) -> Work:
    sets = [(x / TEMPERATURE).softmax(dim=1) for x in logits]
    check_draw = DrawCheck(logits[0], TEMPERATURE, Filters(), len(sets))

    def check(call: Call) -> None:
        if replacement or samples == 1:
            check_draw(call)
        else:
            check_draw(lambda turn: call(turn)[:, 0])
            checks.check_distinct(call(0), sets[0].shape[1])

    def ours(build: Build) -> Call:
        operator, generator = build.operator("multinomial"), new_generator(sets[0])
        indices = unwritten(sets[0], len(sets[0]), samples)
        return lambda turn: operator(generator, sets[turn % len(sets)], indices, replacement) or indices

    others = {"PyTorch": lambda: [peers.in_turn(sets, lambda x, _: torch.multinomial(x, samples, replacement))]}
    if sets[0].is_cuda and samples == 1:
        others["FlashInfer"] = lambda: peers.flashinfer_multinomial(sets)
    return work_on(sets, ours, check, **others)


def top_k(k: int, sets: Sets) -> Work:
    x = sets[0]

    def ours(build: Build) -> Call:
        operator, result = build.operator("top_k"), (x.new_full((len(x), k), math.nan), unwritten(x, len(x), k))
        return lambda turn: operator(sets[turn % len(sets)], *result) or result

    others = {"PyTorch": lambda: [peers.in_turn(sets, lambda rows, _: rows.topk(k))]}
    if x.is_cuda and x.dtype == torch.float32:
        others["FlashInfer"] = lambda: peers.flashinfer_top_k(sets, k)
    elif not x.is_cuda and len(x) == 1 and x.dtype == torch.float32:
        others["NumPy"] = lambda: peers.numpy_top_k(x, k)
    return work_on(sets, ours, functools.partial(checks.check_top_k, x, x.topk(k).values), **others)
