"""The work of top_k_window: the selection step of sparse attention, on scores from N(0, 1)."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any, Callable

import torch

from . import checks, inputs, peers
from .checks import require, some_rows
from .model import Build, Call, Work, build_folder, giving
from .peers import Sets
from .sampling import unwritten, work_on

PAGE_SIZE = 64


def sglang(function: str, *arguments: Any) -> None:
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    typed = (peers.pointer(x) if isinstance(x, torch.Tensor) else ctypes.c_int64(x) for x in arguments)
    getattr(sglang_library(), function)(stream, *typed)


@functools.cache
def sglang_library() -> ctypes.CDLL:
    peers.library(build_folder() / "lib/libbench_tvm_ffi.so", "SGLang's top-k (scripts/bench-peers)")
    return peers.library(build_folder() / "lib/libbench_sglang.so", "SGLang's top-k (scripts/bench-peers)")


def check_of(x: torch.Tensor, lengths: torch.Tensor, k: int, columns_of: Callable[[Any], Any]) -> Any:
    def check(call: Call) -> None:
        call(0).fill_(-1)
        columns = some_rows(columns_of(call(0)).long())
        checks.check_distinct(columns, x.shape[1])
        is_outside = torch.arange(x.shape[1], device=x.device) >= some_rows(lengths)[:, None]
        scores = some_rows(x).masked_fill(is_outside, -math.inf)
        found = scores.gather(1, columns).sort(descending=True).values
        require(torch.equal(found, scores.topk(k).values), "the winners are wrong")

    return check


def decode(k: int, sets: Sets, length: int = 0) -> Work:
    """Through a page table, which here has the pages in reverse."""
    x, (rows, n) = sets[0], sets[0].shape
    pages, indices = n // PAGE_SIZE, unwritten(x, rows, k)
    lengths = torch.full((rows,), length or n, dtype=torch.int32, device=x.device)
    table = torch.arange(pages, dtype=torch.int32, device=x.device).flip(0).repeat(rows, 1)

    def reversed_pages(i: torch.Tensor) -> torch.Tensor:
        return (pages - 1 - i // PAGE_SIZE) * PAGE_SIZE + i % PAGE_SIZE

    def ours(build: Build) -> Call:
        operator, options = build.operator("top_k_window"), {"page_table": table, "page_size": PAGE_SIZE}
        return giving(indices, peers.in_turn(sets, lambda y, _: operator(y, indices, length=lengths, **options)))

    def theirs() -> list[Call]:
        plan = unwritten(x, rows + 1, 2)
        sglang("plan", rows, lengths, plan)

        def call(y: torch.Tensor, _: int) -> None:
            sglang("decode", rows, n, k, PAGE_SIZE, y, lengths, table, plan, indices)

        return [giving(indices, peers.in_turn(sets, call))]

    def pytorch(y: torch.Tensor, _: int) -> torch.Tensor:
        winners = y[:, : length or n].topk(k, sorted=False).indices
        return table.gather(1, winners // PAGE_SIZE) * PAGE_SIZE + winners % PAGE_SIZE

    rivals: Any = {"SGLang": theirs} if x.is_cuda else {}
    check = check_of(x, lengths, k, reversed_pages)
    return work_on(sets, ours, check, **rivals, PyTorch=lambda: [peers.in_turn(sets, pytorch)])


def prefill(k: int, sets: Sets) -> Work:
    """Causal: the last row sees all the scores, and each row before it one less."""
    x, (rows, n) = sets[0], sets[0].shape
    lengths = torch.arange(n - rows + 1, n + 1, dtype=torch.int32, device=x.device)
    offsets, indices = torch.full_like(lengths, inputs.VOCABULARY), unwritten(x, rows, k)

    def ours(build: Build) -> Call:
        operator = build.operator("top_k_window")
        return giving(indices, peers.in_turn(sets, lambda y, _: operator(y, indices, length=lengths, offset=offsets)))

    def theirs() -> list[Call]:
        call = peers.in_turn(sets, lambda y, _: sglang("prefill", rows, n, k, y, lengths, offsets, indices))
        return [giving(indices, call)]

    return work_on(sets, ours, check_of(x, lengths, k, lambda i: i - inputs.VOCABULARY), SGLang=theirs)
