"""tombola.vllm, fed by vLLM's own classes, beside vLLM's own sampler. scripts/test-engines runs it.

vLLM's GPU kernels run in Triton's interpreter, on the CPU.
"""

import types

import numpy as np
import pytest
import tombola
import tombola.vllm
import torch
from vllm import SamplingParams
from vllm.platforms import current_platform
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.states import RequestState

CPU, VOCABULARY, SLOTS = torch.device("cpu"), 300, 8
CONFIG = types.SimpleNamespace(speculative_config=None, reasoning_config=None)
LOGITS = (2 * torch.randn(4, VOCABULARY, generator=torch.Generator().manual_seed(0))).bfloat16()
PROMPT = LOGITS.float().argmax(-1).tolist()
PLAIN = [
    {"temperature": 0},
    {"temperature": 0.7, "top_k": 9},
    {"temperature": 1.5, "top_k": 40, "top_p": 0.8, "min_p": 0.1},
    {"top_k": 20},
]
EDITED = [{**settings, "repetition_penalty": 3, "logit_bias": {7: 2.5}} for settings in PLAIN]


@pytest.fixture(autouse=True)
def without_a_gpu(monkeypatch):
    """Pinning memory and mapping it need a GPU, and the wheel lacks vLLM's C++ filters for a CPU."""
    monkeypatch.setattr("vllm.v1.worker.gpu.sample.sampler.apply_top_k_top_p", apply_top_k_top_p_pytorch)
    monkeypatch.setattr(
        type(current_platform), "get_accelerator_view_from_cpu_tensor", staticmethod(lambda tensor: tensor)
    )
    zeros = torch.zeros
    monkeypatch.setattr(torch, "zeros", lambda *shape, pin_memory=False, **options: zeros(*shape, **options))


def stock_sampler(**options):
    return Sampler(CONFIG, SLOTS, VOCABULARY, CPU, RequestState(SLOTS, 32, 32, 0, VOCABULARY, CPU), **options)


def add_requests(sampler, requests):
    """Gives the requests' slots."""
    for number, settings in enumerate(requests):
        sampler.req_states.add_request(str(number), len(PROMPT), PROMPT, len(PROMPT), 8)
        sampler.add_request(
            sampler.req_states.req_id_to_index[str(number)], SamplingParams(seed=-5 - number, logprobs=45, **settings)
        )
    sampler.req_states.apply_staged_writes()
    sampler.apply_staged_writes()
    return np.array(list(sampler.req_states.req_id_to_index.values()))


def step(sampler, slots, logits, position):
    batch = InputBatch.make_dummy(len(slots), len(slots), InputBuffers(SLOTS, 32, CPU))
    batch.idx_mapping_np = slots
    batch.idx_mapping = batch.expanded_idx_mapping = torch.tensor(slots)
    batch.positions[:], batch.seq_lens[:] = position, position + 1
    return sampler(logits.clone(), batch)


def test_tokens_are_those_of_sample_in_any_batch():
    sampler = tombola.vllm.Sampler(stock_sampler())
    slots = add_requests(sampler, PLAIN)
    for position, rows in ((4, [0, 1, 2, 3]), (5, [3, 1]), (6, [2])):
        output = step(sampler, slots[rows], LOGITS[rows], position)
        expected = [int(tombola.sample(LOGITS[row], seed=-5 - row, position=position, **PLAIN[row])) for row in rows]
        assert output.sampled_token_ids[:, 0].tolist() == expected and output.num_sampled.all()
        raw = LOGITS[rows].float().log_softmax(-1).gather(1, output.sampled_token_ids)
        torch.testing.assert_close(output.logprobs_tensors.logprobs[:, :1], raw)


@pytest.mark.parametrize("requests", [PLAIN, EDITED])
def test_processed_log_probabilities_and_masks_equal_vllms(requests):
    options = {"logprobs_mode": "processed_logprobs", "return_sampling_mask": True}
    logits = LOGITS + 1e-4 * torch.arange(VOCABULARY)  # without ties, at which vLLM's top-k keeps more than k
    ours, theirs = (
        step(sampler, add_requests(sampler, requests), logits, 4)
        for sampler in (tombola.vllm.Sampler(stock_sampler(**options)), stock_sampler(**options))
    )
    torch.testing.assert_close(ours.logprobs_tensors.logprobs[:, 1:], theirs.logprobs_tensors.logprobs[:, 1:])
    assert torch.equal(ours.sampling_mask_tensors.packed_mask, theirs.sampling_mask_tensors.packed_mask)
    assert ours.logprobs_tensors.logprobs[:, 0].isfinite().all()
    assert ours.sampled_token_ids[0] == theirs.sampled_token_ids[0]


def test_the_worker_replaces_the_sampler_or_says_why_not(monkeypatch):
    def load_into(sampler, speculative_config=None):
        worker = object.__new__(resolve_obj_by_qualname("tombola.vllm.Worker"))
        worker.vllm_config = types.SimpleNamespace(speculative_config=speculative_config)
        worker.model_runner = types.SimpleNamespace(sampler=sampler)
        worker.load_model(load_dummy_weights=True)
        return worker.model_runner.sampler

    monkeypatch.setattr(gpu_worker.Worker, "load_model", lambda self, *, load_dummy_weights: None)
    assert isinstance(load_into(stock_sampler()), tombola.vllm.Sampler) and load_into(None) is None
    with pytest.raises(tombola.Error, match="turn speculative decoding off"):
        load_into(stock_sampler(), object())
    with pytest.raises(tombola.Error, match="use_fp64_gumbel"):
        load_into(stock_sampler(use_fp64_gumbel=True))
