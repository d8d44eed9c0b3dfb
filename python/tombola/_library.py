"""Libraries of operators. Everything about an operator comes from its descriptor."""

from __future__ import annotations

import os
from collections.abc import Iterator

from . import _native


class Operator(_native.Operator):
    """Takes arguments by keyword or in their declared order, outputs included, and returns None."""

    __module__ = "tombola"

    def __init__(self, descriptor: object) -> None:
        self.__name__, summary, causes, arguments = self._describe()
        self.causes = dict(enumerate(causes, start=1))
        """What each number in a status output means."""
        lines = [
            f"{name}{'' if required else ' (optional)'}: {doc}".rstrip(": ") for name, doc, required, _ in arguments
        ]
        self.__doc__ = "\n".join([summary, "", *lines])
        self._positional = [name for name, _, _, positional in arguments if positional]

    def __repr__(self) -> str:
        return f"<tombola operator {self.__name__}({', '.join(self._positional)})>"


class Library:
    """Has each operator as an attribute, under its name without a prefix. Iterating gives the operators."""

    __module__ = "tombola"

    def __init__(self, operators: list[Operator]) -> None:
        vars(self).update((operator.__name__, operator) for operator in operators)

    def __getattr__(self, name: str) -> Operator:
        raise AttributeError(f"the library has no operator {name!r}, only {', '.join(sorted(vars(self)))}")

    def __iter__(self) -> Iterator[Operator]:
        return iter(vars(self).values())


def load(path: str | os.PathLike[str]) -> Library:
    """Opens a shared library of compiled operators. It stays loaded, so a rebuilt one needs a new path or process."""
    return Library([Operator(descriptor) for descriptor in _native.open_library(os.fsencode(os.path.abspath(path)))])
