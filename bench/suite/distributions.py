"""The table "distributions": the fills of simulators, and operators that draw as an author first writes them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Callable, NamedTuple

import numpy as np
import torch

from . import checks, fills, inputs, peers
from .checks import require
from .model import ROOT, Build, Call, Case, Entry, Target, Work, ahead_of, device_of, giving, within
from .sampling import new_generator

DRAWS = ROOT / "bench/definitions/draws.lua"
OPTION_PRICE = ROOT / "examples/simulation/option_price.lua"
ELEMENTS = {"gpu": 1 << 26, "cpu": 1 << 16}
STEPS = 64
NORMAL_FILL = "normal fill"
PHILOX, SOBOL = 161, 201  # cuRAND's kinds of generator


class Law(NamedTuple):
    """A fill with its parameters. The last axis of its output has `columns` entries, if that is not 1."""

    operator: str
    parameters: dict[str, Any]
    columns: int = 1
    each: bool = False
    """Whether the first parameter is passed as a tensor, with an entry for each element."""


LAWS = {
    "poisson-4": Law("poisson", {"rate": 4.0}),
    "poisson-100": Law("poisson", {"rate": 100.0}),
    "poisson-1e9": Law("poisson", {"rate": 1e9}),
    "poisson-each": Law("poisson", {"rate": 30.0}, each=True),
    "binomial-10": Law("binomial", {"count": 10, "p": 0.3}),
    "binomial-1000": Law("binomial", {"count": 1000, "p": 0.3}),
    "beta": Law("beta", {"a": 2.0, "b": 3.0}),
    "beta-small": Law("beta", {"a": 0.1, "b": 0.1}),
    "dirichlet-8": Law("dirichlet", {"concentration": 0.5}, 8),
    "dirichlet-1024": Law("dirichlet", {"concentration": 2.0}, 1024),
    "log_gamma": Law("log_gamma", {"shape": 0.5}),
    "truncated_normal": Law("truncated_normal", {"low": -2.0, "high": 2.0}),
    "truncated_normal-tail": Law("truncated_normal", {"low": 8.0, "high": 9.0}),
    "lognormal": Law("lognormal", {"mean": 0.0, "std": 0.5}),
    "sobol-8": Law("sobol", {}, 8),
    "sobol-256": Law("sobol", {}, 256),
}


def exact(law: Law) -> Any:
    """The distribution of one element, from SciPy."""
    stats, p = peers.module("scipy.stats"), law.parameters
    return {
        "poisson": lambda: stats.poisson(p["rate"]),
        "binomial": lambda: stats.binom(p["count"], p["p"]),
        "beta": lambda: stats.beta(p["a"], p["b"]),
        "dirichlet": lambda: stats.beta(p["concentration"], p["concentration"] * (law.columns - 1)),
        "log_gamma": lambda: stats.loggamma(p["shape"]),
        "truncated_normal": lambda: stats.truncnorm(p["low"], p["high"]),
        "lognormal": lambda: stats.lognorm(p["std"], scale=math.exp(p["mean"])),
        "sobol": stats.uniform,
    }[law.operator]()


def cpu_peer(law: Law, n: int) -> Call:
    """NumPy with its default generator, or SciPy for what NumPy lacks."""
    generator, (*values,) = np.random.default_rng(1), law.parameters.values()
    if law.operator == "sobol":
        engine = peers.module("scipy.stats").qmc.Sobol(law.columns, rng=1)
        return lambda _: engine.reset().random(n // law.columns)
    if law.operator == "dirichlet":
        concentration = np.full(law.columns, values[0])
        return lambda _: generator.dirichlet(concentration, n // law.columns)
    if not hasattr(generator, law.operator):
        frozen = exact(law)
        return lambda _: frozen.rvs(n, random_state=generator)
    if law.each:
        values[0] = np.full(n, values[0])
    return lambda _: getattr(generator, law.operator)(*values, n)


def pytorch_peer(law: Law, out: torch.Tensor) -> Call | None:
    p, shape = law.parameters, out.shape
    full: list[Any] = [torch.full(shape, value, dtype=torch.float32, device=out.device) for value in p.values()]
    if law.operator == "beta":
        pairs = torch.stack(full, -1)
        return lambda _: torch._sample_dirichlet(pairs)[..., 0]
    if law.operator == "truncated_normal" and p["low"] > 3:
        return None  # its result is wrong so far out
    calls: dict[str, Call] = {
        "poisson": lambda _: torch.poisson(*full),
        "binomial": lambda _: torch.binomial(*full),
        "dirichlet": lambda _: torch._sample_dirichlet(*full),
        "log_gamma": lambda _: torch._standard_gamma(*full).log_(),
        "truncated_normal": lambda _: torch.nn.init.trunc_normal_(out, a=p["low"], b=p["high"]),
        "lognormal": lambda _: out.log_normal_(**p),
    }
    return calls.get(law.operator)


def curand_peer(law: Law, out: torch.Tensor) -> Call:
    """Its Sobol points come out transposed, which is the easier layout."""
    curand, generator = ctypes.CDLL("libcurand.so.10"), ctypes.c_void_p()  # PyTorch has loaded it
    peers.must(curand.curandCreateGenerator(ctypes.byref(generator), SOBOL if law.operator == "sobol" else PHILOX))
    peers.must(curand.curandSetStream(generator, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)))
    if law.operator == "sobol":
        peers.must(curand.curandSetQuasiRandomGeneratorDimensions(generator, law.columns))
    function, kind = {
        "poisson": (curand.curandGeneratePoisson, ctypes.c_double),
        "lognormal": (curand.curandGenerateLogNormal, ctypes.c_float),
        "sobol": (curand.curandGenerateUniform, ctypes.c_float),
    }[law.operator]
    arguments = (generator, peers.pointer(out), ctypes.c_size_t(out.numel()), *map(kind, law.parameters.values()))
    return giving(out, lambda _: peers.must(function(*arguments)))


def distribution(law: Law, place: str) -> Work:
    n, device = ELEMENTS[place], device_of(place)
    dtype = torch.int32 if law.operator in ("poisson", "binomial") else torch.float32
    out = torch.empty((n // law.columns, law.columns) if law.columns > 1 else n, dtype=dtype, device=device)

    def check(call: Call) -> None:
        out.fill_(-100)
        model, x = exact(law), torch.as_tensor(call(0)).flatten()
        if law.operator == "sobol":
            x = x[: 1 << 20]  # points taken at a stride are not uniform
        checks.check_moments(x, model.mean(), model.std(), *(max(end, -99) for end in model.support()))

    def ours(build: Build) -> Entry:
        operator, generator, options = build.operator(law.operator), new_generator(out), dict(law.parameters)
        if law.each:
            name = next(iter(options))
            options[name] = torch.full((n,), options[name], device=device)
        return Entry([giving(out, lambda _: operator(generator, out, **options))], check)

    work = Work(ours, calls=2)
    if place == "cpu":
        work.peers["NumPy"] = lambda: Entry([cpu_peer(law, n)], check)
        return work
    if pytorch := pytorch_peer(law, out):
        work.peers["PyTorch"] = lambda: Entry([pytorch], check, "stream")
    if has_curand(law):
        work.peers["cuRAND"] = lambda: Entry([curand_peer(law, out)], check, "stream")
    return work


def has_curand(law: Law) -> bool:
    is_offered = law.operator in ("poisson", "lognormal", "sobol") and not law.each
    return is_offered and law.parameters.get("rate", 0) <= 400_000  # it refuses higher rates


def stochastic_round(place: str) -> Work:
    x = torch.rand(ELEMENTS[place], device=device_of(place), generator=inputs.generator(device_of(place))).add_(1)
    out = torch.empty_like(x, dtype=torch.bfloat16)

    def check(call: Call) -> None:
        out.fill_(0)
        checks.check_moments(call(0).float() - x, 0, 2**-7 / math.sqrt(6), -(2**-7), 2**-7)

    def ours(build: Build) -> Entry:
        operator, generator = build.operator("stochastic_round"), new_generator(out)
        return Entry([giving(out, lambda _: operator(generator, out, x=x))], check)

    def pytorch(_: int) -> torch.Tensor:
        noise = torch.randint_like(x, 1 << 16, dtype=torch.int32)
        return out.copy_(noise.add_(x.view(torch.int32)).bitwise_and_(-1 << 16).view(torch.float32))

    return Work(ours, {"PyTorch": lambda: Entry([pytorch], check)}, 2)


def users_normals(place: str, steps: int) -> Work:
    """As many normals as the stock fill makes: one for each element, or `steps` in a loop."""
    device, n = device_of(place), ELEMENTS[place]
    out = torch.empty(n // steps, device=device)

    def check(call: Call) -> None:
        out.fill_(-100)
        checks.check_moments(call(0), *fills.MOMENTS["normal"])

    def ours(build: Build) -> Entry:
        operator = build.operator("walk" if steps > 1 else "one_normal", DRAWS, device)
        generator, options = new_generator(out), {"steps": steps} if steps > 1 else {}
        return Entry([giving(out, lambda _: operator(generator, out, **options))], check)

    return Work(ours, calls=2, yardsticks={NORMAL_FILL: fills.fill("normal", device, n).ours})


def option_price(place: str) -> Work:
    device, paths = device_of(place), 1 << (20 if place == "gpu" else 14)
    out, interval = torch.empty(2, dtype=torch.float64, device=device), 1 / STEPS

    def check(call: Call) -> None:
        price = float(call(0).flatten()[0])
        require(abs(price - 5.84) < 0.02 + 50 / math.sqrt(paths), f"the price is {price:g}")

    def ours(build: Build) -> Entry:
        operator, generator = build.operator("option_price", OPTION_PRICE, device), new_generator(out)
        return Entry([giving(out, lambda _: operator(generator, out, paths=paths, steps=STEPS))], check)

    def pytorch(_: int) -> torch.Tensor:
        torch.set_num_threads(2 if place == "two-threads" else 1)
        moves = torch.empty(paths, STEPS, device=device).normal_(0.03 * interval, 0.2 * math.sqrt(interval))
        price = moves.cumsum_(1).exp_().mean(1).mul_(100).sub_(100).clamp_(min=0).mean() * math.exp(-0.05)
        torch.set_num_threads(1)
        return price

    return Work(ours, {"PyTorch": lambda: Entry([pytorch], check)}, 2)


def cases(place: str) -> Iterator[Case]:
    def case(name: str, prepare: Callable[[], Work], targets: list[Target], *definitions: Any) -> Case:
        return Case(name, prepare, targets, table="distributions", definitions=definitions)

    for name, law in LAWS.items():
        rivals = [ahead_of("PyTorch"), *[ahead_of("cuRAND")] * has_curand(law)]
        yield case(
            f"{place}/fill/{name}",
            partial(distribution, law, place),
            rivals if place == "gpu" else [ahead_of("NumPy", 3)],
        )
    yield case(f"{place}/fill/stochastic_round", partial(stochastic_round, place), [ahead_of("PyTorch")])
    for name, steps in (("one-normal", 1), ("normals-in-a-loop", STEPS)):
        yield case(f"{place}/{name}", partial(users_normals, place, steps), [within(1.5, contender=NORMAL_FILL)], DRAWS)
    yield case(f"{place}/option-price", partial(option_price, place), [ahead_of("PyTorch", 3)], OPTION_PRICE)
    if place == "cpu":
        targets = [ahead_of("PyTorch", 3), within(1 / 1.7, "cpu/option-price")]
        yield case("two-threads/option-price", partial(option_price, "two-threads"), targets, OPTION_PRICE)
