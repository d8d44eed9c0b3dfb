"""Works out which outputs a call must make, and their shapes and types, from the operator's signature alone.

A plan depends only on which arguments are given, so eager calls keep it. torch.compile traces this file, with shapes
that may be symbolic.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any, Callable, NamedTuple

from ._errors import Error
from ._signature import ABSENT, ARRAY, OTHER, UNWANTED, WANTED, Argument, Signature, option_names


class Axes(NamedTuple):
    """Where some axes of an output come from: `source` is a tuple of extents, an option's name, or the index of an
    array, whose shape is then sliced from `start` to `stop`."""

    source: Any
    start: int | None = None
    stop: int | None = None
    is_merged: bool = False


class Output(NamedTuple):
    position: int
    axes: list[Axes]
    dtype: str
    dtype_source: int | str | None
    """The index of an array or the name of an option, which has the type in place of `dtype`."""


class Plan(NamedTuple):
    outputs: list[Output]
    first_array: int | None
    """New arrays are of its library, and on its device."""
    names: list[str]
    declined: list[int]


def role_of(value: Any, is_array: bool) -> int:
    return (
        ARRAY
        if is_array
        else ABSENT
        if value is None
        else WANTED
        if value is True
        else UNWANTED
        if value is False
        else OTHER
    )


def choose_outputs(signature: Signature, roles: Sequence[int], options: Sequence[str]) -> list[int]:
    """Those that are required, asked for, or whose own dimension the call names. That is the last one which no input
    gives and no required output needs. The first output is made unless the caller passes some."""
    arguments = signature.arguments
    outputs = [index for index, argument in enumerate(arguments) if argument.kind == "output"]
    needed = [axis for index in outputs if not arguments[index].is_optional for axis in arguments[index].axes]
    optional = [name for name in option_names(signature) if name not in needed]
    passes_none = all(roles[index] != ARRAY for index in outputs)
    chosen = []
    for index in outputs:
        own = [axis for axis in arguments[index].axes[1:] if axis in optional]
        is_named = bool(own) and own[-1] in options
        is_implied = not arguments[index].is_optional or is_named or (passes_none and index == outputs[0])
        if roles[index] == WANTED or (roles[index] == ABSENT and is_implied):
            chosen.append(index)
    return chosen


def find_axes(
    signature: Signature, known: list[int], options: Sequence[str], axis: int | str, is_first: bool
) -> Axes | None:
    """The first axis of a declared shape stands for all leading axes. Any other is one extent."""
    if isinstance(axis, int):
        return Axes((axis,))
    if axis in options:
        return Axes(axis)
    for index in known:
        axes = signature.arguments[index].axes
        if axis in axes[1:]:
            place = axes[1:].index(axis) + 1 - len(axes)
            return Axes(index, place, place + 1 or None)
        if axes[:1] == (axis,):
            return Axes(index, None, 1 - len(axes) or None, not is_first)
    return (
        find_axes(signature, known, options, signature.rows_of[axis], is_first) if axis in signature.rows_of else None
    )


def usual_type(argument: Argument, has_64_bits: bool) -> str:
    if argument.is_boolean:
        return "bool"
    preferred = ["int64"] if has_64_bits else []
    return [name for name in [*preferred, "int32", "float32", *argument.types] if name in argument.types][0]


def plan_outputs(signature: Signature, roles: Sequence[int], options: Sequence[str], has_64_bits: bool = True) -> Plan:
    arguments, allowed = signature.arguments, option_names(signature)
    for name in options:
        if name not in allowed:
            raise Error(f"{signature.name}: there is no argument {name!r}")
    for index, argument in enumerate(arguments):
        if roles[index] == ABSENT and not argument.is_optional and argument.kind != "output":
            raise Error(f"{signature.name}: {argument.name} is required")
        if roles[index] not in (ABSENT, ARRAY) and argument.kind in ("input", "inout"):
            raise Error(f"{signature.name}: {argument.name} must be an array")

    known = [index for index in range(len(arguments)) if roles[index] == ARRAY]
    first_array = known[0] if known else None
    chosen = choose_outputs(signature, roles, options)
    # `dtype` goes to the first output whose type is open, and to those that have the same choice.
    given_groups = [arguments[index].type_group for index in known]
    open_types = [arguments[i].types for i in chosen if arguments[i].type_group not in given_groups]
    choice = ([types for types in open_types if len(types) > 1] + open_types)[:1]

    outputs: list[Output] = []
    for index in chosen:
        argument = arguments[index]
        if "size" in options and not outputs:
            axes = [Axes("size")]
        else:
            axes = []
            for place, axis in enumerate(argument.axes):
                found = find_axes(signature, known, options, axis, place == 0)
                if found is None:
                    remedy = f"{axis}=" if place else "size="
                    raise Error(f"{signature.name}: pass {argument.name}, or {remedy} so that it can be made")
                is_lone_row = place == 0 and axis == 1 and len(argument.axes) > 1
                axes += [] if is_lone_row else [found]
        alike: list[Any] = [other for other in known if arguments[other].type_group == argument.type_group]
        sources = alike + ["dtype"] * ("dtype" in options and argument.types in choice)
        outputs.append(Output(index, axes, usual_type(argument, has_64_bits), sources[0] if sources else None))
        known.append(index)

    used = [part.source for output in outputs for part in output.axes] + [output.dtype_source for output in outputs]
    for name in options:
        if name != "like" and name not in used:
            raise Error(f"{signature.name}: {name}= describes no output that this call makes")
    declined = [i for i, argument in enumerate(arguments) if argument.kind == "output" and roles[i] == UNWANTED]
    return Plan(outputs, first_array, [arguments[index].name for index in chosen], declined)


def make_outputs(
    plan: Plan, values: list[Any], options: Any, empty: Callable[[Any, Any, Any], Any], like: Any
) -> list[Any]:
    """Calls empty(shape, dtype, like) for each output, puts the arrays into `values`, and returns them."""
    made = []
    for position, axes, dtype, dtype_source in plan.outputs:
        shape: tuple[Any, ...] = ()
        for source, start, stop, is_merged in axes:
            if type(source) is int:
                part = tuple(values[source].shape)[start:stop]
                shape += (product(part),) if is_merged else part
            else:
                part = options[source] if type(source) is str else source
                shape += tuple(part) if isinstance(part, (tuple, list)) else (part,)
        if dtype_source is not None:
            dtype = options[dtype_source] if type(dtype_source) is str else values[dtype_source].dtype  # type: ignore[index]
        values[position] = empty(shape, dtype, like)
        made.append(values[position])
    for position in plan.declined:
        values[position] = None
    return made


def product(extents: Sequence[Any]) -> Any:
    """math.prod would turn a symbolic extent into a number."""
    result = 1
    for extent in extents:
        result = result * extent
    return result


@functools.cache
def result_type(names: tuple[str, ...]) -> Any:
    """One class for each list of names, since JAX compares the types of a loop's results."""
    made = collections.namedtuple("Outputs", names, rename=True)  # type: ignore[misc]
    made.__reduce__ = lambda result: (as_result, (names, tuple(result)))  # type: ignore
    return made


def as_result(names: Sequence[str], arrays: Sequence[Any]) -> Any:
    return None if not names else arrays[0] if len(names) == 1 else result_type(tuple(names))(*arrays)
