"""The work of the stock operators on rows of logits."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable

import torch

from . import checks, floors, inputs, peers
from .checks import DrawCheck, Filters, require, some_rows
from .inputs import TEMPERATURE
from .model import FLOOR, Build, Call, Entry, Work, giving, package
from .peers import Sets

BIASED, TOP_LOGPROBS = 16, 5
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.2}
MIXED = (Filters(top_p=0.9), Filters(0), Filters(), Filters(top_k=20, top_p=0.95), Filters(min_p=0.05))
OUTPUTS = {
    "logprob": ["logprob"],
    "top": ["top_tokens", "top_logprobs"],
    "raw": ["raw_logprob", "raw_top_tokens", "raw_top_logprobs"],
}


def unwritten(like: torch.Tensor, *shape: int) -> torch.Tensor:
    return torch.full(shape, -1, dtype=torch.int32, device=like.device)


def floats(like: torch.Tensor, *shape: int) -> torch.Tensor:
    return torch.full(shape, math.nan, device=like.device)


def new_generator(like: torch.Tensor) -> Any:
    """A graph needs the state on the device."""
    generator = package().Generator(1)
    return generator.to_array(torch.empty(3, dtype=torch.int64, device=like.device)) if like.is_cuda else generator


def taking_turns(x: torch.Tensor, turns: tuple[Filters, ...]) -> Filters:
    """Parameters for each row."""
    rows = [vars(turns[row % len(turns)]) for row in range(len(x))]
    types = {name: torch.int32 if name == "top_k" else torch.float32 for name in rows[0]}
    return Filters(*(torch.tensor([row[name] for row in rows], dtype=types[name], device=x.device) for name in types))


def work_on(sets: Sets, ours: Callable[[Build], Call], check: Any, **rivals: Callable[[], list[Call]]) -> Work:
    def entry(make_ways: Callable[[], list[Call]]) -> Entry:
        return Entry(make_ways(), check)

    entries: dict[str, Any] = {name: functools.partial(entry, make_ways) for name, make_ways in rivals.items()}
    return Work(
        lambda build: Entry([ours(build)], check),
        {FLOOR: lambda: floors.read(sets), **entries},
        inputs.calls_per_round(sets),
    )


def drawing(operator: Any, sets: Sets, options: list[dict[str, Any]]) -> Call:
    """Calls a sampler, with each set's own options or the same for all."""
    tokens = unwritten(sets[0], len(sets[0]))
    seeds = torch.arange(len(tokens), device=tokens.device) if len(tokens) > 1 else 1
    return lambda turn: (operator(sets[turn % len(sets)], tokens, seeds, turn, **options[turn % len(options)]), tokens)[
        1
    ]


def sample(filters: Filters, sets: Sets, **options: Any) -> Work:
    x = sets[0]
    rivals = {"PyTorch": lambda: peers.torch_sample(sets, filters)}
    if x.is_cuda and x.dtype == torch.float32:
        rivals["FlashInfer"] = lambda: peers.flashinfer_sample(sets, filters)
        if filters.top_k:
            rivals["Cake"] = lambda: peers.cake_sample(sets, filters, from_logits=False)
            rivals["softmax+Cake"] = lambda: peers.cake_sample(sets, filters, from_logits=True)
    elif not x.is_cuda and len(x) == 1 and x.dtype == torch.float32:
        rivals["llama.cpp"] = lambda: peers.llama_sample(x, filters)
    check = DrawCheck(x, filters.distribution, len(sets))
    return work_on(sets, lambda b: drawing(b.operator("sample"), sets, [vars(filters) | options]), check, **rivals)


def history_of(x: torch.Tensor, length: int) -> dict[str, Any]:
    """Drawn from the row itself, so the penalties fall on the best tokens, as they do in real text. Half is prompt."""
    source = inputs.generator(x.device.type)
    history = torch.multinomial(x.float().softmax(dim=1), length, replacement=True, generator=source)
    return {"history": history.int(), "prompt_length": length // 2, **PENALTIES}


def mask_and_biases(x: torch.Tensor) -> dict[str, Any]:
    (rows, n), source = x.shape, inputs.generator(x.device.type)
    spaced = torch.arange(BIASED, device=x.device) * (n // BIASED)
    return {
        "mask": torch.randint(-(2**31), 2**31, (rows, math.ceil(n / 32)), device=x.device, generator=source).int(),
        "bias_tokens": ((torch.arange(rows, device=x.device)[:, None] + spaced) % n).int(),
        "bias_values": torch.randn(rows, BIASED, device=x.device, generator=source),
    }


def edited(x: torch.Tensor, edits: dict[str, Any]) -> torch.Tensor:
    def counts(tokens: torch.Tensor) -> torch.Tensor:
        return torch.zeros_like(x).scatter_add(1, tokens.long(), torch.ones_like(tokens, dtype=x.dtype))

    x = x.float()
    if "mask" in edits:
        places = torch.arange(x.shape[1], device=x.device)
        x = x.scatter_add(1, edits["bias_tokens"].long(), edits["bias_values"])
        x = x.masked_fill((edits["mask"][:, places // 32] >> (places % 32).int()) & 1 == 0, -math.inf)
    if "history" in edits:
        repetition, frequency, presence = PENALTIES.values()
        x = torch.where(counts(edits["history"]) > 0, torch.where(x > 0, x / repetition, x * repetition), x)
        produced = counts(edits["history"][:, edits["prompt_length"] :])
        x = x - frequency * produced - presence * (produced > 0)
    return x


def check_outputs(x: torch.Tensor, draws: DrawCheck, outputs: dict[str, torch.Tensor], call: Call) -> None:
    for output in outputs.values():
        output.fill_(-1)
    tokens = call(0)[:, None]
    if "logprob" in outputs:
        draws.check_logprobs(tokens, outputs["logprob"][:, None])
    if "top_tokens" in outputs:
        best, logprobs = outputs["top_tokens"], outputs["top_logprobs"]
        draws.check_logprobs(best[:, :1], logprobs[:, :1])
        is_right = draws.logits.gather(1, some_rows(best).long().clamp(min=0)) == draws.ordered[:, :TOP_LOGPROBS]
        require((is_right | (draws.probs[:, :TOP_LOGPROBS] == 0)).all(), "a top token is wrong")
    if "raw_logprob" in outputs:
        expected = some_rows(x).float().log_softmax(dim=1)
        raw, best, logprobs = (some_rows(outputs[name]) for name in OUTPUTS["raw"])
        checks.check_distinct(best, x.shape[1])
        for found, wanted in (
            (raw[:, None], expected.gather(1, some_rows(tokens).long())),
            (logprobs, expected.topk(TOP_LOGPROBS).values),
            (logprobs, expected.gather(1, best.long())),
        ):
            require(torch.allclose(found, wanted, atol=1e-3), "a raw log-probability is wrong")


def serve(
    chosen: Filters | tuple[Filters, ...], sets: Sets, asks: str = "", history: int = 0, mask: bool = False
) -> Work:
    """`sample` as a server calls it. `asks` names keys of OUTPUTS."""
    x, rows = sets[0], len(sets[0])
    filters = chosen if isinstance(chosen, Filters) else taking_turns(x, chosen)
    edits = [(history_of(y, history) if history else {}) | (mask_and_biases(y) if mask else {}) for y in sets]
    outputs = {}
    for name in (name for ask in asks.split() for name in OUTPUTS[ask]):
        shape = (rows, TOP_LOGPROBS) if "top" in name else (rows,)
        outputs[name] = unwritten(x, *shape) if "tokens" in name else floats(x, *shape)
    draws = DrawCheck(edited(x, edits[0]), filters.distribution, len(sets))

    def check(call: Call) -> None:
        draws(call)
        check_outputs(x, draws, outputs, call)

    options = [vars(filters) | outputs | own for own in edits]
    return work_on(sets, lambda build: drawing(build.operator("sample"), sets, options), check)


def logprobs(sets: Sets) -> Work:
    x, rows = sets[0], len(sets[0])
    targets = torch.randint(x.shape[1], (rows,), device=x.device, generator=inputs.generator(x.device.type))

    def ours(build: Build) -> Call:
        operator, out = build.operator("logprobs"), floats(x, rows)
        return giving(out, lambda turn: operator(sets[turn % len(sets)], targets, out, temperature=TEMPERATURE))

    def pytorch(logits: torch.Tensor, _: int) -> torch.Tensor:
        return (logits.float() / TEMPERATURE).log_softmax(dim=1).gather(1, targets[:, None])[:, 0]

    def check(call: Call) -> None:
        require(torch.allclose(call(0), pytorch(x, 0), atol=1e-3), "a log-probability is wrong")

    return work_on(sets, ours, check, PyTorch=lambda: [peers.in_turn(sets, pytorch)])


def sample_probs(filters: Filters, sets: Sets) -> Work:
    expected = DrawCheck(sets[0], filters.distribution, len(sets))

    def ours(build: Build) -> Call:
        operator, outs = build.operator("sample_probs"), [floats(x, *x.shape) for x in sets]
        options = vars(filters)
        return giving(outs[0], lambda turn: operator(sets[turn % len(sets)], outs[turn % len(sets)], **options))

    def check(call: Call) -> None:
        probs = some_rows(call(0))
        require(((probs.sum(dim=1) - 1).abs() < 1e-3).all(), "a row does not sum to 1")
        ordered = probs.gather(1, expected.logits.sort(dim=1, descending=True, stable=True).indices)
        require(((ordered - expected.probs).abs().sum(dim=1) < 0.03).all(), "the probabilities are wrong")

    return work_on(sets, ours, check)


def multinomial(logits: Sets, samples: int = 1, replacement: bool = False) -> Work:
    sets = [(x / TEMPERATURE).softmax(dim=1) for x in logits]
    check_draw = DrawCheck(logits[0], Filters().distribution, len(sets))

    def check(call: Call) -> None:
        if replacement or samples == 1:
            check_draw(call)
        else:
            check_draw(lambda turn: call(turn)[:, 0])
            checks.check_distinct(call(0), sets[0].shape[1])

    def ours(build: Build) -> Call:
        operator, generator = build.operator("multinomial"), new_generator(sets[0])
        indices = unwritten(sets[0], len(sets[0]), samples)
        return giving(indices, lambda turn: operator(generator, sets[turn % len(sets)], indices, replacement))

    rivals = {"PyTorch": lambda: [peers.in_turn(sets, lambda x, _: torch.multinomial(x, samples, replacement))]}
    if sets[0].is_cuda and samples == 1:
        rivals["FlashInfer"] = lambda: peers.flashinfer_multinomial(sets)
    return work_on(sets, ours, check, **rivals)


def top_k(k: int, sets: Sets, ordered: bool = True) -> Work:
    x = sets[0]

    def ours(build: Build) -> Call:
        operator, result = build.operator("top_k"), (x.new_full((len(x), k), math.nan), unwritten(x, len(x), k))
        return giving(result, lambda turn: operator(sets[turn % len(sets)], *result, sorted=ordered))

    rivals = {"PyTorch": lambda: [peers.in_turn(sets, lambda rows, _: rows.topk(k, sorted=ordered))]}
    if x.is_cuda and x.dtype == torch.float32:
        rivals["FlashInfer"] = lambda: peers.flashinfer_top_k(sets, k, ordered)
    elif not x.is_cuda and len(x) == 1 and x.dtype == torch.float32 and ordered:
        rivals["NumPy"] = lambda: peers.numpy_top_k(x, k)
    return work_on(sets, ours, functools.partial(checks.check_top_k, x, k, ordered), **rivals)
