"""Rows of logits. Every contender of a case gets the same tensors."""

from __future__ import annotations

import functools
import math
import struct

import torch

from .model import ROOT, device_of

VOCABULARY = 128_256
GPT2_VOCABULARY = 50_257
TEMPERATURE = 0.8
# Four times an H100's L2.
ROTATED_BYTES = 200e6

ORDINARY = ("peaked", "flat", "gpt2")
HARD = ("equal", "ascending", "descending", "ties", "masked", "packed", "unaligned")


def generator(device: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(2024)


def gpt2_rows() -> torch.Tensor:
    data = bytearray((ROOT / "examples/demo/gpt2.logits").read_bytes())
    rows, n = struct.unpack_from("<II", data)
    return torch.frombuffer(data, dtype=torch.float32, count=rows * n, offset=8).view(rows, n)


@functools.lru_cache(maxsize=12)
def make_rows(device: str, kind: str, rows: int, n: int) -> torch.Tensor:
    source = generator(device)

    def noise() -> torch.Tensor:
        return torch.randn(rows, n, device=device, generator=source)

    if kind == "gpt2":
        recorded = gpt2_rows().flip(0).to(device)
        return recorded[torch.arange(rows, device=device) % len(recorded)]
    if kind in ("peaked", "unaligned"):
        rank = noise().argsort(dim=1).float() + 1
        return -1.2 * rank.log() + 0.3 * noise()
    if kind == "flat":
        return noise()
    if kind == "equal":
        return torch.ones(rows, n, device=device)
    if kind in ("ascending", "descending"):
        return noise().sort(dim=1, descending=kind == "descending").values
    if kind == "ties":
        # Around 40, bf16 has a step of a quarter, so a row holds a few dozen distinct values.
        return (noise() + 40).bfloat16().float()
    if kind == "masked":
        return noise().masked_fill(torch.rand(rows, n, device=device, generator=source) < 0.99, -math.inf)
    if kind == "packed":
        packed = noise()
        packed[:, 4096 : 4096 + 128] += 10
        return packed
    raise ValueError(f"there is no kind of row {kind}")


def row_sets(device: str, kind: str, rows: int, n: int, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    """Inputs to take in turn. On a GPU they outgrow the cache, but one row stays in it, as it does after a model."""
    if kind in ("gpt2", "unaligned"):
        n = GPT2_VOCABULARY
    count = 1 if device == "cpu" or rows == 1 else math.ceil(ROTATED_BYTES / (rows * n * dtype.itemsize))
    return list(make_rows(device, kind, rows * count, n).to(dtype).split(rows))


def sets_for(place: str, kind: str, rows: int, n: int = VOCABULARY) -> list[torch.Tensor]:
    shape, dtype = ("peaked", torch.bfloat16) if kind == "bf16" else (kind, torch.float32)
    return row_sets(device_of(place), shape, rows, n, dtype)


def calls_per_round(sets: list[torch.Tensor]) -> int:
    """Whole turns through the sets, and enough calls to hide the start of a graph."""
    wanted = 32 if sets[0].nbytes < 40e6 else 4
    return math.ceil(wanted / len(sets)) * len(sets)
