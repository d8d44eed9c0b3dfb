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
_registrations: dict[str, tuple[str, Any, Any]] = {}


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
    real_path = os.path.realpath(path)
    namespace = namespace or "tombola_" + re.sub(r"\W", "_", pathlib.Path(path).stem, flags=re.ASCII)
    if namespace not in _registrations:
        operators, registry = _library.load(path), torch.library.Library(namespace, "FRAGMENT")
        functions: Any = _library.Library([_register(operator, registry) for operator in operators])
        _registrations[namespace] = real_path, registry, functions
    owner, _, functions = _registrations[namespace]
    if owner != real_path:
        raise Error(f"{owner} already has the namespace {namespace}: pass another as namespace=")
    return functions


def __getattr__(name: str) -> Callable[..., Any]:
    """Only misses come here. It tells type checkers what the stock operators are."""
    raise AttributeError(f"module 'tombola.torch' has no attribute {name!r}")


_stock = load(_library.STOCK_PATH, "tombola")
globals().update(vars(_stock))
