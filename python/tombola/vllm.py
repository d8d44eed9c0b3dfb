"""A sampler for vLLM on NVIDIA GPUs: vllm serve MODEL --worker-cls tombola.vllm.Worker

vLLM still applies its logits processors (bias, penalties, bad words). One call of tombola.sample then does the
temperature, the filters and the draw, reading the parameters where vLLM keeps them.
"""

from __future__ import annotations

from typing import Any

import torch
from vllm.config.model import PROCESSED_LOGPROBS_MODES
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu.sample import sampler as stock
from vllm.v1.worker.gpu.sample.states import SamplingStates

from . import _library
from ._errors import Error


class _StoredOnly(SamplingStates):
    """Keeps each request's parameters, and applies none. vLLM then copies the logits only for its processors."""

    def add_request(self, *arguments: Any) -> bool:
        super().add_request(*arguments)
        return False

    def masks_logits(self, slot: int) -> bool:
        return False

    def apply_temperature(self, *arguments: Any) -> None:
        pass

    def apply_min_p(self, *arguments: Any) -> None:
        pass


def _processed(logits: torch.Tensor, kept: torch.Tensor, temperature: torch.Tensor) -> torch.Tensor:
    """The logits over the temperature, and -inf outside the kept set. vLLM leaves a greedy row as it is."""
    bits = kept[..., None] >> torch.arange(32, dtype=kept.dtype, device=kept.device) & 1
    is_dropped = bits.flatten(1)[:, : logits.shape[-1]] == 0
    return torch.where(temperature == 0, logits.float(), (logits / temperature).masked_fill_(is_dropped, -torch.inf))


class Sampler(stock.Sampler):
    def __init__(self, replaced: stock.Sampler) -> None:
        """Takes over the state of the sampler that the model runner has made."""
        if type(replaced) is not stock.Sampler:
            raise Error(f"Tombola cannot replace {type(replaced).__name__}, which the model or a watermark needs")
        if replaced.use_fp64_gumbel:
            raise Error("Tombola does not draw by Gumbel noise: leave use_fp64_gumbel off")
        self.__dict__.update(replaced.__dict__)
        self.sampling_states.__class__ = _StoredOnly

    def sample(
        self,
        logits: torch.Tensor,
        expanded_idx_mapping: torch.Tensor,
        idx_mapping: torch.Tensor,
        idx_mapping_np: Any,
        pos: torch.Tensor,
        *context: Any,
        return_logprobs: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives the tokens, and the logits after all processing if the caller will read them."""
        slots, states = expanded_idx_mapping, self.sampling_states
        logits = self.apply_sampling_params(
            logits, slots, idx_mapping, idx_mapping_np, pos, *context, skip_top_k_top_p=True
        )
        wants_processed = self.return_sampling_mask or (
            return_logprobs and self.logprobs_mode in PROCESSED_LOGPROBS_MODES
        )
        kept = (
            logits.new_empty((len(logits), -(-logits.shape[-1] // 32)), dtype=torch.int32) if wants_processed else None
        )
        result = _library.stock.sample(
            logits,
            slot=slots,
            seed=states.seeds.gpu,
            position=0,
            row_position=pos,
            temperature=states.temperature.gpu,
            top_k=states.top_k.gpu,
            top_p=states.top_p.gpu,
            min_p=states.min_p.gpu,
            kept=kept,
            status=True,
        )
        # vLLM has no way to fail one row, and gives a meaning of its own to negative tokens.
        tokens = result.tokens.clamp_(min=0)
        return tokens, logits if kept is None else _processed(logits, kept, states.temperature.gpu[slots, None])


class Worker(gpu_worker.Worker):
    def load_model(self, **options: Any) -> None:
        if self.vllm_config.speculative_config is not None:
            raise Error("Tombola's sampler for vLLM does not verify drafts: turn speculative decoding off")
        super().load_model(**options)
        # Pooling models, and all but the last stage of a pipeline, have no sampler.
        if self.model_runner.sampler is not None:
            self.model_runner.sampler = Sampler(self.model_runner.sampler)
