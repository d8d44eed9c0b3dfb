"""The work of trainers: log-probabilities with entropy, and their gradient."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import Any

import torch

from . import floors, inputs, peers
from .checks import require, some_rows
from .inputs import TEMPERATURE
from .model import FLOOR, Absent, Build, Call, Work, build_folder, giving
from .peers import Sets
from .sampling import floats, work_on


def trl_forward(logits: torch.Tensor, targets: torch.Tensor) -> Any:
    folder = build_folder() / "peers"
    if not (folder / "trl_kernels").exists():
        raise Absent("TRL's kernels (scripts/bench-peers) are not installed")
    sys.path.append(str(folder))
    kernels = importlib.import_module("trl_kernels.logprob_entropy")
    return kernels.selective_log_softmax_and_entropy(logits, targets, TEMPERATURE)


def targets_of(x: torch.Tensor) -> torch.Tensor:
    return torch.randint(x.shape[1], (len(x),), device=x.device, generator=inputs.generator(x.device.type))


def forward(logits: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scores = (logits.float() / TEMPERATURE).log_softmax(dim=1)
    return scores.gather(1, targets[:, None])[:, 0], -(scores.exp() * scores).sum(dim=1)


def entropy(sets: Sets) -> Work:
    (x,), targets = sets, targets_of(sets[0])

    def ours(build: Build) -> Call:
        operator, out, entropies = build.operator("logprobs"), floats(x, len(x)), floats(x, len(x))
        return giving((out, entropies), lambda _: operator(x, targets, out, entropy=entropies, temperature=TEMPERATURE))

    def check(call: Call) -> None:
        for found, expected in zip(call(0), forward(some_rows(x), some_rows(targets))):
            require(torch.allclose(some_rows(found), expected, atol=2e-3), "a log-probability or an entropy is wrong")

    rivals: Any = {
        "TRL": lambda: [lambda _: trl_forward(x, targets)],
        "torch.compile": lambda: [peers.compiled(sets, lambda logits: forward(logits, targets))],
    }
    return work_on(sets, ours, check, **rivals)


def backward(sets: Sets) -> Work:
    """Each contender has what its own forward pass saved."""
    (x,), targets = sets, targets_of(sets[0])
    gradient, for_out, for_entropy = torch.empty_like(x), floats(x, len(x)).fill_(1), floats(x, len(x)).fill_(0.5)

    @functools.cache
    def saved() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each row's greatest logit, the logarithm of its total beside that, and its entropy."""
        greatest, best = x.max(dim=1)
        out, entropies = (torch.cat(parts) for parts in zip(*map(forward, x.split(256), best.split(256))))
        return greatest.float(), -out, entropies

    def ours(build: Build) -> Call:
        operator, (greatest, log_totals, entropies) = build.operator("logprobs_backward"), saved()
        options = {"normalizer": torch.stack([greatest, log_totals], dim=1), "entropy": entropies}
        return giving(gradient, lambda _: operator(x, targets, gradient, for_out, for_entropy, TEMPERATURE, **options))

    def trl() -> list[Call]:
        out, _ = trl_forward(x.detach().requires_grad_(), targets)
        return [lambda _: out.grad_fn.apply(for_out, for_entropy)[0]]

    def compiled() -> list[Call]:
        greatest, log_totals, entropies = saved()

        def by_formula(logits: torch.Tensor) -> torch.Tensor:
            scores = (logits.float() - greatest[:, None]) / TEMPERATURE - log_totals[:, None]
            is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
            slopes = for_out[:, None] + for_entropy[:, None] * (scores + entropies[:, None])
            return ((for_out[:, None] * is_target - scores.exp() * slopes) / TEMPERATURE).to(logits.dtype)

        return [peers.compiled(sets, by_formula)]

    def check(call: Call) -> None:
        logits = some_rows(x).float().requires_grad_()
        (expected,) = torch.autograd.grad(
            forward(logits, some_rows(targets)), logits, (some_rows(for_out), some_rows(for_entropy))
        )
        require(torch.allclose(some_rows(call(0)).float(), expected, rtol=0.02, atol=1e-4), "a gradient is wrong")

    rivals: Any = {"TRL": trl, "torch.compile": compiled}
    work = work_on(sets, ours, check, **rivals)
    work.peers[FLOOR] = lambda: floors.write(gradient, x)
    return work
