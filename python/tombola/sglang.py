"""A sampling backend for SGLang: python -m sglang.launch_server ... --sampling-backend tombola

SGLang finds `register` through the package's entry point. It applies penalties, grammars and biases before this runs.
"""

from __future__ import annotations

from typing import Any

import torch
from sglang.srt.layers import sampler as stock

from . import _library

_sample = _library.load_host_operators().sample_like_sglang


class Sampler(stock.Sampler):
    def forward(
        self,
        logits_output: Any,
        sampling_info: Any,
        return_logprob: bool,
        top_logprobs_nums: list[int],
        token_ids_logprobs: list[list[int] | None],
        positions: torch.Tensor,
        *,
        logprob_logits: torch.Tensor | None = None,
    ) -> torch.Tensor:
        logits, temperatures = logits_output.next_token_logits, sampling_info.temperatures
        seeds, mask_rows = sampling_info.sampling_seeds, sampling_info.sampling_mask_batch_indices
        if seeds is None:
            # SGLang seeds PyTorch alike on every rank, so the ranks agree.
            seeds = torch.randint(2**63 - 1, logits.shape[:1], device=logits.device)
        result = _sample(
            logits,
            seed=seeds,
            position=positions,
            temperature=temperatures.view(-1),
            top_k=sampling_info.top_ks,
            top_p=sampling_info.top_ps,
            min_p=sampling_info.min_ps,
            status=True,
            probs=mask_rows is not None,
            dtype=torch.int32,
        )
        # SGLang has no way to fail one row, and gives a meaning of its own to negative tokens.
        tokens = result.tokens.clamp_(min=0)

        if return_logprob:
            scored = logits if logprob_logits is None else logprob_logits
            temperature = torch.ones_like(temperatures) if stock.SGLANG_RETURN_ORIGINAL_LOGPROB else temperatures
            self._report_logprobs(logits_output, scored, temperature, tokens, top_logprobs_nums, token_ids_logprobs)
        self._sync_token_ids_across_tp(tokens, sampling_info)
        if mask_rows is not None:
            capture = stock._SamplingMaskCapture(result.probs[mask_rows], None, None, mask_rows)
            logits_output.sampling_mask_output = self._build_sampling_mask_output(
                tokens, capture, sampling_info.sampling_support_logprobs_capture_indices
            )
        return tokens

    def _report_logprobs(
        self,
        logits_output: Any,
        logits: torch.Tensor,
        temperatures: torch.Tensor,
        tokens: torch.Tensor,
        top_counts: list[int],
        chosen_ids: list[list[int] | None],
    ) -> None:
        """SGLang's log-probabilities come after the temperature and before the filters."""
        if any(top_counts) or any(ids is not None for ids in chosen_ids):
            whole = torch.log_softmax(logits / temperatures, dim=-1)
            report = self.output_logprob_processor.compute_logprobs(whole, top_counts, chosen_ids, tokens)
            report.write_output_to(logits_output)
        else:
            result = _library.stock.logprobs(logits, tokens, temperature=temperatures.view(-1), status=True)
            logits_output.next_token_logprobs = result.out


def register() -> None:
    stock.register_sampler_backend("tombola", Sampler)
