"""Operators, and libraries of them. Everything about an operator comes from its descriptor."""

from __future__ import annotations

import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from . import _arrays, _native, _outputs, _signature
from ._errors import Error, Status

CPU = -1
Callee = TypeVar("Callee")


class Operator(_native.Operator):
    """Takes arguments by keyword or in their declared order, and returns the outputs that were not passed."""

    __module__ = "tombola"

    def __init__(self, descriptor: object) -> None:
        self._descriptor = descriptor
        self._signature = _signature.read_signature(descriptor)
        self._plans: dict[Any, tuple[_outputs.Plan, Any]] = {}
        for name in _signature.option_names(self._signature):
            self._add_option(name)
        self.__name__ = self._signature.name
        self.__doc__ = _signature.docstring(self._signature)
        self.causes = dict(enumerate(self._signature.causes, start=1))
        """What each number in a status output means."""

    @property
    def __signature__(self) -> inspect.Signature:
        return _signature.python_signature(self._signature)

    def __repr__(self) -> str:
        names = [argument.name for argument in self._signature.arguments if not argument.is_state]
        return f"<tombola operator {self.__name__}({', '.join(names)})>"

    def prepare(self, device: Any = None) -> None:
        """Loads all of the operator's GPU kernels now, so that no call has to.

        `device` is a GPU's number, a name such as "cuda:1", or a torch.device. By default it is the current GPU, if
        there is one.
        """
        try:
            _native.prepare(self._descriptor, device_number(device))
        except Error as error:
            if device is not None or error.status != Status.NO_DEVICE:
                raise

    def _lend_description(self, function: Any, module: str) -> Any:
        """Makes a host's form of the operator look like it."""
        function.__name__ = function.__qualname__ = self.__name__
        function.__module__, function.__doc__, function.__signature__ = module, self.__doc__, self.__signature__
        function.causes, function.prepare = self.causes, self.prepare
        return function

    def _make_outputs(self, values: list[Any], roles: bytes, options: dict[str, Any] | None) -> Any:
        """For operator.c. `values` and `roles` have an entry for each argument, and then one for cuda_stream."""
        first = roles.find(_signature.ARRAY)
        like = values[first] if first >= 0 else options.get("like") if options else None
        key = (roles, type(like), *options) if options else (roles, type(like))
        plan, empty = self._plans.get(key) or self._add_plan(key)
        try:
            made = _outputs.make_outputs(plan, values, options, empty, like)
        except (AttributeError, TypeError, ValueError) as error:
            raise Error(f"{self.__name__}: cannot make {', '.join(plan.names)}: {error}") from error
        return made[0] if len(made) == 1 else _outputs.as_result(plan.names, made)

    def _add_plan(self, key: tuple[Any, ...]) -> tuple[_outputs.Plan, Any]:
        roles, kind, *options = key
        adapter = _arrays.numpy_adapter() if kind is type(None) else _arrays.make_adapter(kind)
        if not adapter:
            raise Error(f"{self.__name__}: like must be an array, got {kind}")
        plan = _outputs.plan_outputs(self._signature, roles, options, not adapter.has_64_bits or adapter.has_64_bits())
        # A library hands out memory in the order of its own stream, so a call on another could overwrite live data.
        if plan.outputs and roles[-1] != _signature.ABSENT:
            raise Error(f"{self.__name__}: with cuda_stream, {' and '.join(plan.names)} must be passed")
        if not adapter.has_64_bits:  # where that is a setting, it may change before the next call
            self._plans[key] = plan, adapter.empty
        return plan, adapter.empty


def device_number(device: Any) -> int:
    if device is None:
        torch = sys.modules.get("torch")
        return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
    kind, _, number = (f"cuda:{device}" if isinstance(device, int) else str(device)).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdecimal():
        raise Error(f'device must be a GPU\'s number, "cuda:N" or "cpu", got {device!r}')
    return CPU if kind == "cpu" else int(number) if number else device_number(None)


class Library(Generic[Callee]):
    """Has each operator as an attribute, under its name without a prefix. Iterating gives the operators."""

    __module__ = "tombola"

    def __init__(self, operators: list[Any]) -> None:
        vars(self).update((operator.__name__, operator) for operator in operators)

    def __getattr__(self, name: str) -> Callee:
        raise AttributeError(f"the library has no operator {name!r}, only {', '.join(sorted(vars(self)))}")

    def __iter__(self) -> Iterator[Callee]:
        return iter(vars(self).values())


def identify(path: str | os.PathLike[str]) -> tuple[str, int, int, int]:
    """Tells a library from others, and from its own earlier builds."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise Error(str(error)) from error
    return os.path.realpath(path), status.st_ino, status.st_size, status.st_mtime_ns


_first_builds: dict[str, tuple[Any, ...]] = {}


def load(path: str | os.PathLike[str]) -> Library[Operator]:
    """Opens a shared library of compiled operators, as the file is now. It stays loaded until the process ends."""
    build = identify(path)
    if _first_builds.get(build[0], build) == build:
        descriptors = _native.open_library(os.fsencode(os.path.abspath(path)))
        _first_builds[build[0]] = build
    else:
        # For a name that it has met, the loader would return the old build.
        with tempfile.TemporaryDirectory() as folder:
            descriptors = _native.open_library(os.fsencode(shutil.copy(path, folder)))
    return Library([Operator(descriptor) for descriptor in descriptors])


STOCK_PATH = os.path.join(os.path.dirname(__file__), "libtombola_ops.so")
stock = load(STOCK_PATH)


def load_host_operators() -> Library[Operator]:
    """The samplers of python/operators, which apply their filters in some host's order."""
    return load(os.path.join(os.path.dirname(__file__), "libtombola_hosts.so"))
