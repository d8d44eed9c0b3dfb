"""The work of sample_speculative, on chains of drafts that all pass, which is the most work."""

from __future__ import annotations

from typing import Any

import torch

from . import inputs, sampling
from .checks import DrawCheck, Filters, require
from .model import Build, Call, Entry, Work, giving
from .peers import Sets

DRAFTS = 4
STEPS = DRAFTS + 1
PLAIN = "sample"


def chains(filters: Filters, has_draft_logits: bool, sets: Sets) -> Work:
    x, rows = sets[0], len(sets[0])
    groups = rows // STEPS
    seeds, first_row = torch.arange(groups, device=x.device), torch.arange(0, rows + 1, STEPS, device=x.device)
    tokens, count = sampling.unwritten(x, groups, STEPS), sampling.unwritten(x, groups)

    def ours(build: Build) -> Entry:
        operator, drafts = build.operator("sample_speculative"), [sampling.unwritten(y, rows) for y in sets]
        steps = torch.arange(STEPS, device=x.device).repeat(groups)
        for logits, drafted in zip(sets, drafts):
            build.operator("sample")(logits, drafted, seeds.repeat_interleave(STEPS), steps, **vars(filters))
        options: list[dict[str, Any]] = [
            {"logits": logits, "draft_tokens": drafted.roll(1)}
            | ({"draft_logits": logits.roll(1, dims=0)} if has_draft_logits else {})
            for logits, drafted in zip(sets, drafts)
        ]
        shared = {"first_row": first_row, "tokens": tokens, "count": count, "seed": seeds, "position": 0} | vars(
            filters
        )

        def check(call: Call) -> None:
            found = call(0)
            require((count == STEPS).all(), "a draft was refused")
            require(torch.equal(found[:, :DRAFTS], drafts[0].view(groups, STEPS)[:, :DRAFTS]), "a token is wrong")
            if groups >= 64:
                DrawCheck(x[DRAFTS::STEPS], filters.distribution, 0)(lambda _: found[:, DRAFTS])

        return Entry([giving(tokens, lambda turn: operator(**options[turn % len(sets)], **shared))], check)

    return Work(ours, {}, inputs.calls_per_round(sets), {PLAIN: sampling.sample(filters, sets).ours})
