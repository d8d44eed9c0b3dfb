"""Every operator as a PyTorch operator, which works under torch.compile, export and CUDA graphs.

    tokens = tombola.torch.sample(logits, seed=seeds, position=step, top_p=0.9)

A graph holds torch.ops.tombola.NAME, which writes into the outputs that it is given. The functions here make those
outputs. Outside a graph they skip PyTorch's dispatcher, which would double the cost of a call.
"""

from __future__ import annotations

import collections
import os
import pathlib
import re
from typing import Any, Callable

import torch

from . import _library, _outputs, _signature, _tensors
from ._errors import Error
from ._signature import Argument, Signature

# A registration lasts only as long as its torch.library.Library.
_registrations: dict[str, tuple[Any, Any, Any]] = {}


def _schema(signature: Signature) -> str:
    """A per-row argument becomes two: NAME for a tensor, and NAME__value for a number."""
    parameters = []
    for index, argument in enumerate(signature.arguments):
        number = "float" if argument.takes_float else "SymInt"
        if argument.kind not in ("scalar", "generator"):
            parameters.append(f"Tensor{f'(a{index}!)' if argument.is_written else ''}? {argument.name}")
        if argument.kind in ("scalar", "per_row"):
            parameters.append(f"{number}? {argument.name}{'__value' if argument.kind == 'per_row' else ''}")
    return f"{signature.name}({', '.join(parameters)}) -> ()"


def _kernel(operator: _library.Operator) -> Callable[..., None]:
    names = []
    for argument in operator._signature.arguments:
        names += [argument.name] * {"generator": 0, "per_row": 2}.get(argument.kind, 1)

    def run(*values: Any) -> None:
        operator(**{name: value for name, value in zip(names, values) if value is not None})

    return run


def _as_number(signature: Signature, argument: Argument, value: Any) -> Any:
    if value is None or argument.takes_float:
        return value
    if isinstance(value, (float, torch.Tensor)):
        raise Error(f"{signature.name}: {argument.name} must be a Python integer")
    # A schema's integers are signed. A per-row u64, such as a seed, takes a negative one for its bits.
    wraps = argument.kind == "per_row" and argument.scalar_type == "uint64" and value >= 1 << 63
    return value - (1 << 64) if wraps else int(value) if isinstance(value, bool) else value


def _record(signature: Signature, overload: Any, values: list[Any], options: dict[str, Any]) -> Any:
    """The call as a graph sees it. torch.compile traces this."""
    arguments = signature.arguments
    for index, argument in enumerate(arguments):
        if argument.kind == "generator":
            state = values[index + 1] if values[index] is None else values[index]
            # The compiler would take two calls with a generator that it cannot see for one.
            if not isinstance(state, torch.Tensor) and not (state is None and argument.has_no_default):
                raise Error(f"{signature.name}: in a graph, {argument.name} must be a tensor from Generator.to_array")
            values[index], values[index + 1] = None, state
    roles = [_outputs.role_of(value, isinstance(value, torch.Tensor)) for value in values]
    plan = _outputs.plan_outputs(signature, roles, [name for name in options if options[name] is not None])
    like = options["like"] if plan.first_array is None else values[plan.first_array]
    made = _outputs.make_outputs(plan, values, options, _tensors.empty, like)

    tensors = [(argument, value) for argument, value in zip(arguments, values) if isinstance(value, torch.Tensor)]
    if torch.is_grad_enabled() and any(
        argument.is_written and value.is_floating_point() for argument, value in tensors
    ):
        for argument, value in tensors:
            if value.requires_grad:
                raise Error(f"{signature.name}: {argument.name} {_tensors.NO_GRADIENT}")

    operands = []
    for argument, value in zip(arguments, values):
        is_tensor = isinstance(value, torch.Tensor) and argument.kind != "scalar"
        if argument.kind not in ("scalar", "generator"):
            operands.append(None if not is_tensor else value if argument.is_written else value.detach())
        if argument.kind in ("scalar", "per_row"):
            operands.append(None if is_tensor else _as_number(signature, argument, value))
    overload(*operands)
    if len(made) < 2:
        return made[0] if made else None
    return collections.namedtuple("Outputs", plan.names, rename=True)(*made)  # type: ignore[misc]


def _register(operator: _library.Operator, registry: Any) -> Callable[..., Any]:
    signature = operator._signature
    registry.define(_schema(signature))
    for device in ("CPU", "CUDA"):
        registry.impl(signature.name, _kernel(operator), device)
    registry.impl(signature.name, lambda *values: None, "Meta")
    overload = getattr(getattr(torch.ops, registry.ns), signature.name).default
    reads_nothing = all(argument.kind != "input" or argument.is_optional for argument in signature.arguments)
    takes_device = reads_nothing and "like" in _signature.option_names(signature)

    def function(*arguments: Any, **keywords: Any) -> Any:
        if takes_device and "like" not in keywords:
            keywords["like"] = torch.empty(0, device=keywords.pop("device", None))
        if not torch.compiler.is_compiling() and not _tensors.is_traced():
            return operator(*arguments, **keywords)
        values, options = _signature.bind(signature, arguments, keywords)
        return _record(signature, overload, values, options)

    return operator._lend_description(function, __name__)


def load(path: str | os.PathLike[str], namespace: str | None = None) -> _library.Library[Callable[..., Any]]:
    """Opens a shared library of your own operators, and registers them as torch.ops.NAMESPACE.NAME.

    By default the namespace is "tombola_" and the file's name.
    """
    build = _library.identify(path)
    namespace = namespace or "tombola_" + re.sub(r"\W", "_", pathlib.Path(path).stem, flags=re.ASCII)
    if namespace not in _registrations:
        operators, registry = _library.load(path), torch.library.Library(namespace, "FRAGMENT")
        functions: Any = _library.Library([_register(operator, registry) for operator in operators])
        _registrations[namespace] = build, registry, functions
    owner, _, functions = _registrations[namespace]
    if owner != build:
        raise Error(
            f"the namespace {namespace} holds another library, or an earlier build: pass a new one as namespace="
        )
    return functions


def __getattr__(name: str) -> Callable[..., Any]:
    """Only misses come here. It tells type checkers what the stock operators are."""
    raise AttributeError(f"module 'tombola.torch' has no attribute {name!r}")


operators = load(_library.STOCK_PATH, "tombola")
"""All stock operators. Each is also a function of this module, but for logprobs, which has a differentiable form."""
globals().update((name, function) for name, function in vars(operators).items() if name != "logprobs")


# Autograd needs an operator that writes into no argument. `temperatures`, if given, stands for `temperature`.
@torch.library.custom_op(
    "tombola::differentiable_logprobs",
    mutates_args=(),
    schema="(Tensor logits, Tensor targets, Tensor? temperatures, float temperature, Tensor? mask, bool has_entropy)"
    " -> (Tensor, Tensor, Tensor)",
)
def _logprobs(logits: Any, targets: Any, temperatures: Any, temperature: float, mask: Any, has_entropy: bool) -> Any:
    out, entropy, normalizer = _empty_logprobs(logits, targets, temperatures, temperature, mask, has_entropy)
    _library.stock.logprobs(
        logits,
        targets,
        out,
        temperature=temperature if temperatures is None else temperatures,
        mask=mask,
        entropy=entropy if has_entropy else None,
        normalizer=normalizer,
    )
    return out.masked_fill_(targets < 0, 0), entropy, normalizer


def _empty_logprobs(
    logits: Any, targets: Any, temperatures: Any, temperature: float, mask: Any, has_entropy: bool
) -> Any:
    rows = logits.shape[:-1]
    return tuple(
        logits.new_empty(shape, dtype=torch.float32)
        for shape in (targets.shape, rows if has_entropy else 0, (*rows, 2))
    )


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    logits, targets, temperatures, ctx.temperature, mask, ctx.has_entropy = inputs
    ctx.save_for_backward(logits, targets, temperatures, mask, *output[1:])
    ctx.mark_non_differentiable(output[2])


def _backward(ctx: Any, grad_out: Any, grad_entropy: Any, grad_normalizer: Any) -> tuple[Any, ...]:
    logits, targets, temperatures, mask, entropy, normalizer = ctx.saved_tensors
    gradient = operators.logprobs_backward(
        logits,
        targets,
        grad_out=grad_out,
        grad_entropy=grad_entropy if ctx.has_entropy else None,
        temperature=ctx.temperature if temperatures is None else temperatures,
        mask=mask,
        normalizer=normalizer,
        entropy=entropy if ctx.has_entropy else None,
    )
    return gradient, None, None, None, None, None


_logprobs.register_fake(_empty_logprobs)
_logprobs.register_autograd(_backward, setup_context=_save_for_backward)


def logprobs(
    logits: torch.Tensor,
    targets: torch.Tensor,
    temperature: float | torch.Tensor = 1.0,
    entropy: bool = False,
    *,
    mask: torch.Tensor | None = None,
) -> Any:
    """The targets' log-probabilities in float32, and with `entropy` a pair of those and each row's entropy in nats.

    Both are differentiable in the logits, and no tensor of probabilities is made or saved. A negative target gives 0
    and no gradient. `temperature` is a number, or one for each row. `mask` has bools, or packed bits, for the tokens
    that are allowed.
    """
    if not isinstance(temperature, torch.Tensor):
        out, entropies, _ = _logprobs(logits, targets, None, temperature, mask, entropy)
    elif temperature.requires_grad and torch.is_grad_enabled():
        raise Error(f"logprobs: temperature {_tensors.NO_GRADIENT}")
    else:
        each = temperature if temperature.dim() else temperature.expand(logits.shape[:-1])
        out, entropies, _ = _logprobs(logits, targets, each, 1.0, mask, entropy)
    return (out, entropies) if entropy else out
