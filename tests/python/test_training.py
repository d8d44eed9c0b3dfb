"""The trainers' operators against PyTorch's own gradients, and over a vocabulary that torch.distributed splits."""

import multiprocessing

import pytest
import tombola
import torch
import torch.distributed as dist

ROWS, VOCABULARY, RANKS = 5, 3000, 3


def make_batch():
    source = torch.Generator().manual_seed(1)
    logits = 4 * torch.randn(ROWS, VOCABULARY, generator=source)
    targets = torch.cat([logits.argmax(1, keepdim=True), torch.randint(VOCABULARY, (ROWS, 2), generator=source)], 1)
    targets[1, 1:] = -100
    pulls = torch.randn(ROWS, 3, generator=source), torch.randn(ROWS, generator=source)
    return logits, targets, torch.linspace(0.5, 1.5, ROWS), *pulls


@pytest.mark.parametrize("saves", [False, True])
def test_gradients_agree_with_pytorch_in_f64(saves):
    logits, targets, temperature, grad_out, grad_entropy = make_batch()
    exact = logits.double().requires_grad_()
    scores = (exact / temperature[:, None].double()).log_softmax(1)
    out, entropy = scores.gather(1, targets.clamp(min=0)) * (targets >= 0), -(scores.exp() * scores).sum(1)
    (expected,) = torch.autograd.grad((out, entropy), exact, (grad_out.double(), grad_entropy.double()))

    forward = tombola.logprobs(logits, targets, temperature=temperature, entropy=True, normalizer=True)
    assert torch.allclose(forward.entropy.double(), entropy, atol=5e-6, rtol=0)
    saved = {"normalizer": forward.normalizer, "entropy": forward.entropy} if saves else {}
    gradient = tombola.logprobs_backward(
        logits, targets, grad_out=grad_out, grad_entropy=grad_entropy, temperature=temperature, **saved
    )
    assert (gradient - expected).norm() < 2e-6 * expected.norm()


def run_rank(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    logits, targets, temperature, grad_out, grad_entropy = make_batch()
    first, seeds = 1024 * rank, torch.arange(ROWS)
    shard, whole = logits[:, first : first + 1024], {"vocabulary": VOCABULARY, "temperature": temperature}

    maxima = tombola.shard_maxima(shard, first=first, targets=targets, maxima_n=1 + targets.shape[1])
    dist.all_reduce(maxima, dist.ReduceOp.MAX)
    summary = tombola.shard_summary(shard, maxima, first=first, seed=seeds, position=3, **whole)
    summaries = summary.new_empty(RANKS * ROWS, summary.shape[1])
    dist.all_gather(list(summaries.split(ROWS)), summary)
    merged = tombola.shard_merge(maxima, summaries, targets=targets, out=True, entropy=True, normalizer=True, **whole)
    saved = {"out": merged.out, "entropy": merged.entropy, "normalizer": merged.normalizer}
    pulls = {"grad_out": grad_out, "grad_entropy": grad_entropy}
    gradient = tombola.logprobs_backward(shard, targets, first=first, **pulls, **saved, **whole)

    unsplit = tombola.logprobs(logits, targets, temperature=temperature, entropy=True)
    assert torch.equal(merged.out, unsplit.out) and torch.equal(merged.entropy, unsplit.entropy)
    assert torch.equal(merged.tokens, tombola.sample(logits, seed=seeds, position=3, temperature=temperature, stable=1))
    unsplit_gradient = tombola.logprobs_backward(logits, targets, temperature=temperature, **pulls)
    assert torch.equal(gradient, unsplit_gradient[:, first : first + 1024])
    dist.destroy_process_group()


def test_three_ranks_get_the_bits_of_the_whole_rows(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run_rank, args=(rank, tmp_path / "store"), daemon=True) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0] * RANKS
