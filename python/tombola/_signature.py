"""An operator's descriptor as Python data, and the signature and docstring that follow from it."""

from __future__ import annotations

import inspect
import keyword
import struct
from typing import Any, NamedTuple

from . import _native
from ._errors import Error

# These follow tombola/abi.h. Types are spelt as NumPy and PyTorch spell them.
KINDS = ("input", "output", "inout", "scalar", "per_row", "generator")
OPTIONAL, BOOLEAN, NO_DEFAULT = 1, 16, 32
TYPES = ("", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
TYPES += ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2")  # type: ignore[assignment]

# What a call gives for an argument: nothing, True, False, an array, or something else. operator.c has the same list.
ABSENT, WANTED, UNWANTED, ARRAY, OTHER = range(5)


class Argument(NamedTuple):
    name: str
    doc: str
    kind: str
    is_optional: bool
    is_boolean: bool
    has_no_default: bool
    is_state: bool
    """The state tensor that follows a generator. It has no position, so that calls read (gen, out)."""
    types: tuple[str, ...]
    type_group: int
    """Arguments with the same number have the same element type."""
    axes: tuple[int | str, ...]
    scalar_type: str
    default: Any

    @property
    def is_written(self) -> bool:
        return self.kind in ("output", "inout")

    @property
    def takes_float(self) -> bool:
        return "float" in self.scalar_type


class Signature(NamedTuple):
    name: str
    doc: str
    causes: tuple[str, ...]
    arguments: tuple[Argument, ...]
    rows_of: dict[str, str]
    """For a dimension whose entries each belong to one of another's, that other dimension."""


def read_signature(descriptor: object) -> Signature:
    name, doc, causes, dimensions, records = _native.describe(descriptor)
    arguments: list[Argument] = []
    for index, (label, text, kind, flags, types, like, rank, axes, scalar, fallback) in enumerate(records):
        number_format = "d" if "float" in TYPES[scalar] else "Q" if "uint" in TYPES[scalar] else "q"
        (default,) = struct.unpack(number_format, struct.pack("Q", fallback))
        argument = Argument(
            name=label,
            doc=text,
            kind=KINDS[kind],
            is_optional=bool(flags & OPTIONAL),
            is_boolean=bool(flags & BOOLEAN),
            has_no_default=bool(flags & NO_DEFAULT),
            is_state=index > 0 and arguments[-1].kind == "generator",
            types=tuple(spelling for bit, spelling in enumerate(TYPES) if types >> bit & 1),
            type_group=arguments[like].type_group if like >= 0 else index,
            axes=tuple(axis if axis >= 0 else dimensions[~axis][0] for axis in axes[:rank]),
            scalar_type=TYPES[scalar],
            # A descriptor does not tell a default of 0 from none, and None serves for both.
            default=(bool(default) if flags & BOOLEAN else default) or None,
        )
        arguments.append(argument)
    return Signature(
        name, doc, causes, tuple(arguments), {own: dimensions[rows][0] for own, rows in dimensions if rows >= 0}
    )


def bind(
    signature: Signature, positional: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Gives a value or None for each argument, and the keywords that name none. operator.c does the same, faster."""
    names = [argument.name for argument in signature.arguments if not argument.is_state]
    if len(positional) > len(names):
        raise Error(f"{signature.name}: expected at most {len(names)} arguments, got {len(positional)}")
    given = dict(keywords)
    for name, value in zip(names, positional):
        if name in given:
            raise Error(f"{signature.name}: {name} was given twice")
        given[name] = value
    return [given.pop(argument.name, None) for argument in signature.arguments], given


def option_names(signature: Signature) -> list[str]:
    """The keywords that shape the outputs which a call makes."""
    outputs = [argument for argument in signature.arguments if argument.kind == "output"]
    inputs = [argument for argument in signature.arguments if argument.kind == "input" and not argument.is_optional]
    known = {axis for argument in inputs for axis in argument.axes}
    names = [axis for output in outputs for axis in output.axes if isinstance(axis, str) and axis not in known]
    taken = [argument.name for argument in signature.arguments]
    return [name for name in dict.fromkeys([*names, "size", "dtype", "like"]) if outputs and name not in taken]


class Annotation(str):
    """Prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def annotation(argument: Argument) -> str:
    number = "bool" if argument.is_boolean else "float" if argument.takes_float else "int"
    by_kind = {
        "scalar": number,
        "per_row": f"{number} | Array",
        "generator": "Generator | Array",
        "output": "Array | bool",
    }
    return by_kind.get(argument.kind, "Array")


def python_signature(signature: Signature) -> inspect.Signature:
    """A required argument that follows an output has the default `...`, since Python wants one there."""
    positional: list[tuple[str, Any, str]] = []
    named: list[tuple[str, Any, str]] = []
    has_default = False
    for argument in signature.arguments:
        may_lack = argument.is_optional or argument.kind == "output"
        has_default |= may_lack
        parameter = (
            argument.name + "_" * keyword.iskeyword(argument.name),
            argument.default if may_lack else ... if has_default else inspect.Parameter.empty,
            annotation(argument) + " | None" * may_lack,
        )
        (named if argument.is_state else positional).append(parameter)
    for name in [*option_names(signature), "cuda_stream"]:
        if not keyword.iskeyword(name):
            is_any = name in ("dtype", "like", "cuda_stream")
            named.append((name, None, "Any" if is_any else "int | tuple[int, ...] | None"))
    kinds = ((positional, inspect.Parameter.POSITIONAL_OR_KEYWORD), (named, inspect.Parameter.KEYWORD_ONLY))
    return inspect.Signature(
        [
            inspect.Parameter(name, kind, default=default, annotation=Annotation(text))
            for group, kind in kinds
            for name, default, text in group
        ]
    )


def docstring(signature: Signature) -> str:
    lines = [signature.doc, "", "Args:"]
    for argument in signature.arguments:
        shape = f"{'|'.join(argument.types)} [{', '.join(map(str, argument.axes))}]"
        number = "bool" if argument.is_boolean else argument.scalar_type
        by_kind = {"scalar": number, "per_row": f"{number}, or {shape}", "generator": "generator"}
        takes = by_kind.get(argument.kind, f"{argument.kind} {shape}") + ", optional" * argument.is_optional
        lines.append(f"    {argument.name} ({takes}): {argument.doc}".rstrip(": "))
    returns = "The outputs that were not passed: one array, or a named tuple. Pass True to ask for an optional one."
    return "\n".join([*lines, "", "Returns:", "    " + returns])
