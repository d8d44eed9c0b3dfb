"""tombola.sglang, made and fed by SGLang's own classes, beside SGLang's own sampler. scripts/test-engines runs it."""

import importlib.metadata
import pathlib
import types

import pytest
import tomllib
import torch
from sglang.srt import runtime_context
from sglang.srt.layers import sampler as stock
from sglang.srt.layers.logits_processor import LogitsProcessorOutput, SamplingMaskStatus
from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo, SamplingFacts
from sglang.srt.sampling.sampling_params import TOP_K_ALL

VOCABULARY = 300
# Temperature, top-k, top-p and min-p. SGLang turns a temperature of 0 into top-k 1.
REQUESTS = [
    (1.0, 1, 1.0, 0.0),
    (0.7, TOP_K_ALL, 1.0, 0.0),
    (1.5, 12, 0.5, 0.0),
    (2.0, 40, 0.9, 0.2),
    (1.0, TOP_K_ALL, 0.8, 0.0),
]
LOGITS = 2 * torch.randn(len(REQUESTS), VOCABULARY, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def samplers():
    """Ours, through the entry point that the package declares, and SGLang's."""
    project = tomllib.loads((pathlib.Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["sglang.srt.plugins"]["tombola"]
    importlib.metadata.EntryPoint("tombola", target, "sglang.srt.plugins").load()()
    one_rank = runtime_context.get_parallel().override(tp_group=types.SimpleNamespace(device_group=None))
    with runtime_context.get_context().override_server_args(sampling_backend="pytorch"), one_rank:
        yield stock.create_sampler("tombola"), stock.create_sampler("pytorch")


def run(sampler, rows, seeds=None, top_counts=None, chosen_ids=None, **fields):
    temperatures, top_ks, top_ps, min_ps = (torch.tensor(column)[rows] for column in zip(*REQUESTS))
    facts = SamplingFacts.from_top_ks(int(top_ks.min()), int(top_ks.max()), need_top_p=True, need_min_p=True)
    info = SamplingBatchInfo(
        VOCABULARY, "cpu", temperatures[:, None], top_ps, top_ks.int(), min_ps, seeds, facts=facts, **fields
    )
    output, positions = LogitsProcessorOutput(LOGITS[rows]), torch.full((len(rows),), 7)
    tokens = sampler(output, info, True, top_counts or [0] * len(rows), chosen_ids or [None] * len(rows), positions)
    return tokens, output


@pytest.mark.parametrize("request_number", range(len(REQUESTS)))
def test_draws_follow_sglangs_filters(samplers, request_number):
    draws, (temperature, *filters) = 5000, REQUESTS[request_number]
    torch.manual_seed(0)
    tokens, output = run(samplers[0], [request_number] * draws)
    probs = (LOGITS[[request_number]] / temperature).softmax(-1)
    assert tokens.dtype == torch.int32 and torch.allclose(output.next_token_logprobs, probs[0, tokens].log(), atol=1e-5)
    weights, ids = probs.sort(descending=True)
    stock.top_k_top_p_min_p_filter_sorted_probs_torch(weights, *(torch.tensor([each]) for each in filters), True)
    counts, expected = torch.bincount(tokens, minlength=VOCABULARY)[ids[0]], draws * weights[0] / weights.sum()
    assert not counts[expected == 0].any() and ((counts - expected).abs() <= 4.5 * expected.sqrt() + 2).all()


def test_a_seeded_request_is_independent_of_its_batch(samplers):
    rows, seeds = torch.arange(5).repeat(8), torch.arange(40)
    tokens = run(samplers[0], rows, seeds)[0]
    assert torch.equal(run(samplers[0], rows.flip(0)[:30], seeds.flip(0)[:30])[0], tokens.flip(0)[:30])
    assert len(tokens[1::5].unique()) > 2


def test_log_probabilities_and_masks_equal_sglangs(samplers):
    wanted = {
        "top_counts": [0, 3, 2, 0, 1],
        "chosen_ids": [None, [4, 9], None, None, [0]],
        "sampling_mask_batch_indices": torch.tensor([2, 3]),
        "sampling_support_logprobs_capture_indices": torch.tensor([1]),
    }
    ours, theirs = (run(sampler, list(range(5)), **wanted)[1] for sampler in samplers)
    for name in ("top_logprobs_val", "top_logprobs_idx", "token_ids_logprobs_val"):
        torch.testing.assert_close(getattr(ours, f"next_token_{name}"), getattr(theirs, f"next_token_{name}"))
    ours, theirs = ours.sampling_mask_output, theirs.sampling_mask_output
    assert ours.statuses.tolist() == [SamplingMaskStatus.OK] * 2 and torch.equal(ours.lengths, theirs.lengths)
    for row, length in enumerate(ours.lengths):
        assert torch.equal(ours.token_ids[row, :length], theirs.token_ids[row, :length])
    torch.testing.assert_close(ours.support_logprobs, theirs.support_logprobs)
