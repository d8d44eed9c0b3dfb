"""The peers, each called in the fastest ways that it offers. One that is not installed raises Absent."""

from __future__ import annotations

import ctypes
import functools
import importlib
import importlib.util
import pathlib
import sys
from typing import Any

import numpy as np
import torch

from .checks import Filters
from .inputs import TEMPERATURE
from .model import Absent, Call, build_folder

Sets = list[torch.Tensor]


def module(name: str) -> Any:
    package = name.split(".")[0]
    if not importlib.util.find_spec(package):
        raise Absent(f"{package} is not installed")
    return importlib.import_module(name)


def library(path: pathlib.Path, peer: str) -> ctypes.CDLL:
    if not path.exists():
        raise Absent(f"{peer} is not installed")
    return ctypes.CDLL(str(path))


def pointer(x: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(x.data_ptr())


def must(status: int) -> None:
    if status:
        raise RuntimeError(f"the peer returned status {status}")


def in_turn(sets: Sets, work: Any) -> Call:
    """`work` takes an input and the call's number."""
    return lambda turn: work(sets[turn % len(sets)], turn)


def compiled(sets: Sets, function: Any) -> Call:
    """Under torch.compile, for this shape alone."""
    torch.compiler.reset()
    optimised = torch.compile(function, dynamic=False, fullgraph=True)
    try:
        optimised(sets[0])
    except torch._dynamo.exc.TorchDynamoException as error:
        raise Absent(f"torch.compile failed on one of the cases: {str(error).splitlines()[0][:100]}") from None
    return in_turn(sets, lambda x, _: optimised(x))


def torch_sample(sets: Sets, filters: Filters) -> list[Call]:
    """As vLLM's PyTorch sampler does it, with a race of exponentials, but sorting only the top k."""

    def sample(scores: torch.Tensor, _: int) -> torch.Tensor:
        tokens = None
        if filters.top_k:
            scores, tokens = scores.topk(filters.top_k)
        elif filters.top_p < 1:
            scores, tokens = scores.sort(descending=True)
        probs = (scores.float() / TEMPERATURE).softmax(dim=1)
        if filters.min_p:
            probs.masked_fill_(probs < probs.amax(dim=1, keepdim=True) * filters.min_p, 0)
        if filters.top_p < 1:
            probs.masked_fill_(probs.cumsum(dim=1) - probs >= filters.top_p, 0)
        winner = probs.div_(torch.empty_like(probs).exponential_()).argmax(dim=1, keepdim=True)
        return winner if tokens is None else tokens.gather(1, winner)

    return [in_turn(sets, sample)]


def flashinfer_sample(sets: Sets, filters: Filters) -> list[Call]:
    """Its samplers of logits take no temperature, so they get logits that were divided beforehand, for free."""
    sampling = module("flashinfer.sampling")
    scaled = [x / TEMPERATURE for x in sets]

    def way(inputs: Sets, function: Any, deterministic: bool, *limits: float) -> Call:
        def sample(x: torch.Tensor, turn: int) -> torch.Tensor:
            x = sampling.softmax(x, temperature=TEMPERATURE) if inputs is sets else x
            return function(x, *limits, deterministic=deterministic, seed=turn + 1, offset=0)

        return in_turn(inputs, sample)

    def both(inputs: Sets, function: Any, *limits: float) -> list[Call]:
        return [way(inputs, function, deterministic, *limits) for deterministic in (True, False)]

    if filters.top_k:
        return both(scaled, sampling.top_k_top_p_sampling_from_logits, filters.top_k, filters.top_p)
    if filters.top_p < 1:
        return both(sets, sampling.top_p_sampling_from_probs, filters.top_p)
    if filters.min_p:
        return both(sets, sampling.min_p_sampling_from_probs, filters.min_p)
    return both(scaled, sampling.sampling_from_logits) + both(sets, sampling.sampling_from_probs)


def cake_sample(sets: Sets, filters: Filters, from_logits: bool) -> list[Call]:
    """FlashInfer's Cake sampler takes probabilities, which are made either in each call or beforehand, for free."""
    cake, softmax = module("flashinfer.cake_sampling"), module("flashinfer.sampling").softmax
    inputs = sets if from_logits else [(x / TEMPERATURE).softmax(dim=1) for x in sets]
    route = cake.cake_sampling_route(inputs[0], filters.top_k)
    if route != "pipeline":
        raise Absent(f"Cake does not serve this call: {route}")

    def sample(x: torch.Tensor, turn: int) -> torch.Tensor:
        probs = softmax(x, temperature=TEMPERATURE) if from_logits else x
        return cake.top_k_top_p_sampling_from_probs(
            probs, filters.top_k, filters.top_p, philox_seed=turn + 1, philox_offset=0
        )

    return [in_turn(inputs, sample)]


def flashinfer_multinomial(sets: Sets) -> list[Call]:
    draw = module("flashinfer.sampling").sampling_from_probs

    def way(deterministic: bool) -> Call:
        return in_turn(sets, lambda x, turn: draw(x, deterministic=deterministic, seed=turn + 1, offset=0))

    return [way(True), way(False)]


def flashinfer_top_k(sets: Sets, k: int, ordered: bool) -> list[Call]:
    top_k = module("flashinfer.topk").top_k

    def way(deterministic: bool) -> Call:
        return in_turn(sets, lambda x, _: top_k(x, k, sorted=ordered, deterministic=deterministic))

    return [way(True), way(False)]


def numpy_top_k(x: torch.Tensor, k: int) -> list[Call]:
    (row,) = x.numpy()

    def top_k(_: int) -> tuple[np.ndarray, np.ndarray]:
        winners = np.argpartition(row, -k)[-k:]
        winners = winners[np.argsort(-row[winners])]
        return row[winners], winners

    return [top_k]


def llama_sample(x: torch.Tensor, filters: Filters) -> list[Call]:
    return llama_chain(x, "make_chain", filters.top_k, ctypes.c_float(filters.top_p), ctypes.c_float(filters.min_p))


def llama_published(x: torch.Tensor, name: str) -> list[Call]:
    return llama_chain(x, "make_published_chain", name.encode())


def llama_chain(x: torch.Tensor, maker: str, *arguments: Any) -> list[Call]:
    llama = library(build_folder() / "lib/libbench_llama.so", "llama.cpp")
    make = getattr(llama, maker)
    make.restype = ctypes.c_void_p
    chain = ctypes.c_void_p(make(ctypes.c_float(TEMPERATURE), *arguments))
    candidates, token = torch.empty(x.numel(), 3), torch.empty(1, dtype=torch.int32)

    def sample(_: int) -> torch.Tensor:
        llama.draw_token(chain, pointer(x), x.numel(), pointer(candidates), pointer(token))
        return token

    return [sample]


def random123_threefry(out: torch.Tensor) -> list[Call]:
    random123 = library(build_folder() / "lib/libbench_random123.so", "Random123")
    fill = functools.partial(random123.fill_threefry4x64, pointer(out), ctypes.c_size_t(len(out) // 4))
    return [lambda _: (fill(), out)[1]]


def mkl_fill(out: torch.Tensor, distribution: str) -> list[Call]:
    philox4x32_10, standard_method, inverse_cdf = 16 << 20, 0, 2
    folder = pathlib.Path(sys.prefix, "lib")
    mkl = library(next(folder.glob("libmkl_rt.so*"), folder / "libmkl_rt.so"), "oneMKL")
    stream = ctypes.c_void_p()
    must(mkl.vslNewStream(ctypes.byref(stream), philox4x32_10, 1))
    function, method = (mkl.vsRngUniform, standard_method)
    if distribution == "normal":
        function, method = mkl.vsRngGaussian, inverse_cdf
    fill = functools.partial(function, method, stream, len(out), pointer(out), ctypes.c_float(0), ctypes.c_float(1))
    return [lambda _: out if fill() == 0 else None]


def curand_fill(out: torch.Tensor, distribution: str) -> list[Call]:
    philox4x32_10 = 161
    curand, generator = ctypes.CDLL("libcurand.so.10"), ctypes.c_void_p()  # PyTorch has loaded it
    must(curand.curandCreateGenerator(ctypes.byref(generator), philox4x32_10))
    must(curand.curandSetStream(generator, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)))
    fill = functools.partial(curand.curandGenerateUniform, generator, pointer(out), ctypes.c_size_t(len(out)))
    if distribution == "normal":
        fill = functools.partial(curand.curandGenerateNormal, *fill.args, ctypes.c_float(0), ctypes.c_float(1))
    return [lambda _: out if fill() == 0 else None]


def jax_fill(out: torch.Tensor, distribution: str) -> list[Call]:
    jax = module("jax")
    if out.is_cuda and jax.default_backend() != "gpu":
        raise Absent("JAX has no GPU support")
    key, fill = jax.random.key(1), jax.jit(lambda key: getattr(jax.random, distribution)(key, (len(out),)))
    return [lambda _: fill(key).block_until_ready()]
