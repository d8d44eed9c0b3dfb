"""The work that makes random tensors."""

from __future__ import annotations

import math

import numpy as np
import torch

from . import checks, floors, inputs, peers
from .checks import require
from .model import FLOOR, Build, Call, Entry, Work, giving
from .sampling import new_generator

CALLS = 4
BELOW = 1000
DROPPED = 0.1
# Mean, deviation, and the least and the greatest value that may occur.
MOMENTS = {
    "uniform": (0.5, math.sqrt(1 / 12), 0, 1),
    "normal": (0, 1, -9, 9),
    "randint": ((BELOW - 1) / 2, BELOW / math.sqrt(12), 0, BELOW - 1),
}
# Random123's known answer for a key and a counter of zeros.
THREEFRY_OF_ZERO = [0x09218EBDE6C85537, 0x55941F5266D86105, 0x4BD25E16282434DC, 0xEE29EC846BD2E40B]


def fill(name: str, device: str, n: int) -> Work:
    """`name` is an operator such as uniform, jax_normal or randint."""
    family, _, distribution = name.rpartition("_")
    out = torch.empty(n, dtype=torch.int32 if distribution == "randint" else torch.float32, device=device)

    def check(call: Call) -> None:
        out.fill_(-100)
        checks.check_moments(torch.from_dlpack(call(0)), *MOMENTS[distribution])

    def ours(build: Build) -> Entry:
        operator, options = build.operator(name), {"high": BELOW} if distribution == "randint" else {}
        source = torch.tensor([0, 1], dtype=torch.int32, device=device) if family == "jax" else new_generator(out)
        return Entry([giving(out, lambda _: operator(source, out, **options))], check)

    def pytorch(_: int) -> torch.Tensor:
        return out.random_(0, BELOW) if distribution == "randint" else getattr(out, distribution + "_")()

    def numpy() -> Entry:
        generator = np.random.Generator(np.random.Philox(1))
        method, array = generator.random if distribution == "uniform" else generator.standard_normal, out.numpy()
        return Entry([lambda _: method(out=array, dtype=np.float32)], check)

    work = Work(ours, {FLOOR: lambda: floors.write(out)}, CALLS)
    if family == "jax":
        work.peers["JAX"] = lambda: Entry(peers.jax_fill(out, distribution), check, "host")
    else:
        work.peers["PyTorch"] = lambda: Entry([pytorch], check)
    if name in ("uniform", "normal") and out.is_cuda:
        work.peers["cuRAND"] = lambda: Entry(peers.curand_fill(out, name), check, "stream")
    elif name in ("uniform", "normal"):
        work.peers.update(oneMKL=lambda: Entry(peers.mkl_fill(out, name), check), NumPy=numpy)
    return work


def dropout(device: str, n: int) -> Work:
    x = torch.rand(n, device=device, generator=inputs.generator(device)).add_(1)
    out = torch.empty_like(x)

    def check(call: Call) -> None:
        out.fill_(math.nan)
        kept = call(0) / x * (1 - DROPPED)
        require(((kept == 0) | ((kept - 1).abs() < 1e-5)).all(), "a value is neither dropped nor scaled")
        require(abs(kept.mean() - (1 - DROPPED)) < 3 / math.sqrt(n), "the share of dropped values is wrong")

    def ours(build: Build) -> Entry:
        operator, generator = build.operator("dropout"), new_generator(out)
        return Entry([giving(out, lambda _: operator(generator, out=out, x=x, p=DROPPED))], check)

    pytorch = Entry([lambda _: torch.nn.functional.dropout(x, DROPPED)], check)
    return Work(ours, {FLOOR: lambda: floors.write(out, x), "PyTorch": lambda: pytorch}, CALLS)


def randperm(device: str, n: int) -> Work:
    out = torch.empty(n, dtype=torch.int64, device=device)

    def check(call: Call) -> None:
        out.fill_(-1)
        order = call(0)
        checks.check_distinct(order, n)
        require(abs((order.diff() > 0).double().mean() - 0.5) < 2 / math.sqrt(n), "the order is not random")

    def ours(build: Build) -> Entry:
        operator, generator = build.operator("randperm"), new_generator(out)
        return Entry([giving(out, lambda _: operator(generator, out))], check, "stream")

    return Work(ours, {"PyTorch": lambda: Entry([lambda _: torch.randperm(n, out=out)], check, "stream")}, CALLS)


def threefry(n: int) -> Work:
    out, zeros = torch.empty(n, dtype=torch.int64), torch.zeros(4, dtype=torch.int64)

    def check(call: Call) -> None:
        out.fill_(0)
        words = call(0)
        require(words[:4].numpy().view(np.uint64).tolist() == THREEFRY_OF_ZERO, "the first block is wrong")
        checks.check_distinct(words & (2**62 - 1), 2**62)

    def ours(build: Build) -> Entry:
        operator = build.operator("threefry4x64")
        return Entry([giving(out, lambda _: operator(zeros, zeros, out))], check)

    others = {FLOOR: lambda: floors.write(out), "Random123": lambda: Entry(peers.random123_threefry(out), check)}
    return Work(ours, dict(others))
