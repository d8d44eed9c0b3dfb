"""Makes a Transformers model's `generate` sample with Tombola.

    tombola.transformers.enable(model)
    model.generate(**batch, do_sample=True, top_p=0.9, seed=1)

Transformers keeps its own loop, and the processors that edit logits. The processors that do_sample would add are
replaced by one that draws the token and gives every other a score of -inf. The loop is then told to be greedy.
"""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from . import _library, synchronize
from ._errors import Error
from ._generator import Generator, seed_bits

# For each of Transformers' classes that the operator replaces, the setting that it applies.
SETTINGS = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
    transformers.TypicalLogitsWarper: "typical_p",
    transformers.EpsilonLogitsWarper: "epsilon_cutoff",
    transformers.EtaLogitsWarper: "eta_cutoff",
}

_sample = _library.load_host_operators().sample_like_transformers


@dataclasses.dataclass
class _Request:
    """One call of generate."""

    seed: int | Sequence[int] | None
    has_assistant: bool
    was_seen: bool = False
    scores: list[tuple[torch.Tensor, torch.Tensor]] = dataclasses.field(default_factory=list)
    """With output_scores: each tensor that the loop has stored, and what it is to hold in the end."""


_request: contextvars.ContextVar[_Request | None] = contextvars.ContextVar("request", default=None)


def _row_seeds(seed: int | Sequence[int] | None, rows: int) -> torch.Tensor:
    if seed is None:
        return torch.randint(2**63 - 1, (rows,), device="cpu")
    seeds = seed.tolist() if hasattr(seed, "tolist") else seed
    if not isinstance(seeds, Sequence):
        seeds = [Generator(seeds).fold(row).seed for row in range(rows)]
    if len(seeds) != rows:
        raise Error(f"seed has {len(seeds)} entries, but generate is making {rows} sequences")
    return torch.tensor([(seed_bits(each) + 2**63) % 2**64 - 2**63 for each in seeds], device="cpu")


class _Draw(transformers.LogitsProcessor):
    def __init__(self, request: _Request, config: Any, replaced: list[Any], prompt_length: int) -> None:
        self.request, self.prompt_length = request, prompt_length
        self.settings = {
            SETTINGS[type(warper)]: getattr(config, SETTINGS[type(warper)])
            for warper in replaced
            if type(warper) in SETTINGS
        }
        wants_scores = config.output_scores and config.return_dict_in_generate
        self.scorer = transformers.LogitsProcessorList(replaced) if wants_scores else None
        self.seeds: torch.Tensor | None = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if self.seeds is None:
            self.seeds = _row_seeds(self.request.seed, len(scores))
        self.seeds = self.seeds.to(scores.device)
        # A draft and its check have the same position, so speculation cannot change the text.
        position = input_ids.shape[-1] - self.prompt_length
        tokens = _sample(scores.contiguous(), seed=self.seeds, position=position, **self.settings)
        # A bad row's token is -1. The error for it is raised when generate ends.
        only_token = torch.full_like(scores, -torch.inf).scatter_(1, tokens.clamp_(min=0)[:, None], 0)
        if self.scorer is not None:
            self.request.scores.append((only_token, self.scorer(input_ids, scores)))
        return only_token


def _get_logits_processor(model: Any, generation_config: Any, *arguments: Any, **keywords: Any) -> Any:
    def processors_for(config: Any) -> Any:
        return type(model)._get_logits_processor(model, config, *arguments, **keywords)

    request, config = _request.get(), generation_config
    if request:
        request.was_seen = True
    if not request or not config.do_sample:
        return processors_for(config)
    if (config.num_beams or 1) > 1:
        raise Error("Tombola has no beam sampling: use num_beams=1, or do_sample=False")
    if config.watermarking_config is not None:
        raise Error("Tombola cannot apply watermarking_config")
    if config.output_scores and request.has_assistant:
        raise Error("Tombola cannot give output_scores in assisted generation")

    # What do_sample adds is found by leaving it out, so that a setting newer than this file is noticed.
    sampled, bare = processors_for(config), copy.copy(config)
    bare.do_sample = bare.renormalize_logits = False
    kept = processors_for(bare)
    replaced = list(sampled)[len(kept) :]
    for processor in replaced:
        if type(processor) not in (*SETTINGS, transformers.LogitNormalization):
            raise Error(f"Tombola has no counterpart of {type(processor).__name__}: turn its setting off")
    prompt_length = keywords.get("input_ids_seq_length", arguments[0] if arguments else 0)
    kept.append(_Draw(request, config, replaced, prompt_length or 0))
    config.do_sample = False  # in generate's own copy
    return kept


def _generate(model: Any, *arguments: Any, seed: int | Sequence[int] | None = None, **keywords: Any) -> Any:
    assists = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit")
    request = _Request(seed, any(keywords.get(name) is not None for name in assists))
    token = _request.set(request)
    try:
        output = type(model).generate(model, *arguments, **keywords)
    finally:
        _request.reset(token)
    if not request.was_seen:
        raise Error("these settings make generate skip its logits processors, so Tombola could not sample")
    synchronize()
    with torch.inference_mode():
        for stored, scores in request.scores:
            stored.copy_(scores)
    return output


def _generating_part(model: Any) -> Any:
    """PEFT's wrappers pass generate on to the model inside."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(model, transformers.GenerationMixin):
        raise Error(f"expected a Transformers model that can generate, got {type(model).__name__}")
    return model


def enable(model: Any) -> Any:
    """From now on the model's `generate` samples with Tombola, and takes `seed`. Returns the model.

    `seed` is one number, or one for each sequence returned. By default PyTorch's generator gives the seeds.
    """
    part = _generating_part(model)
    if "generate" in vars(part) and getattr(part.generate, "func", None) is not _generate:
        raise Error("this model has a generate function of its own, which Tombola cannot sample for")
    # Unlike closures, these follow the model when it is copied or pickled.
    part.generate = functools.partial(_generate, part)
    part._get_logits_processor = functools.partial(_get_logits_processor, part)
    return model


def disable(model: Any) -> Any:
    """Undoes `enable`. Returns the model."""
    part = _generating_part(model)
    if vars(part).pop("_get_logits_processor", None):
        del part.generate
    return model
