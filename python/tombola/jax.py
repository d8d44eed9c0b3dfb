"""Every operator as a JAX function, which works under jit and vmap, on a CPU or a GPU.

    tokens = tombola.jax.sample(logits, seed=seeds, position=step, top_p=0.9)

Arrays are immutable here, so outputs are never passed. An argument that the operator changes, such as a generator's
state, comes back after the outputs.
"""

from __future__ import annotations

import hashlib
import operator as builtin
import os
import struct
from typing import Any, Callable

import jax
import jax.numpy as jnp
import numpy as np

from . import _arrays, _library, _native, _outputs, _signature
from ._errors import Error
from ._generator import Generator
from ._signature import ARRAY, Argument, Signature

TARGET = "tombola"
# The kinds of a tombola_value.
ABSENT, INT, UINT, FLOAT, TENSOR = 0, 0x70B01A01, 0x70B01A02, 0x70B01A03, 0x70B01A04
# A row's result depends on that row alone, so vmap can hand these its whole batch. Others run once for each item.
ROW_BY_ROW = ("argmax", "in_top_k", "logprobs", "logprobs_backward", "random_sample", "sample", "sample_probs", "top_k")

jax.ffi.register_ffi_target(TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _native.xla_handler(True), platform="CUDA")


def to_state(generator: Generator | int) -> jax.Array:
    """The state of a generator, or of a seed, as six uint32. Pass it as `gen`, and go on with the one returned."""
    source = generator if isinstance(generator, Generator) else Generator(generator)
    return jnp.asarray(source.to_array(np.empty(3, np.uint64)).view(np.uint32))


def from_state(state: jax.Array) -> Generator:
    return Generator.from_array(np.array(state).view(np.uint64))


def _is_array(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray))


def _as_operand(signature: Signature, argument: Argument, value: Any) -> jax.Array:
    if argument.kind == "scalar":
        raise Error(f"{signature.name}: {argument.name} must be a Python number: under jit, make it static")
    if argument.kind == "output":
        raise Error(f"{signature.name}: JAX's arrays cannot be written, so leave {argument.name} out, or pass True")
    array = (
        jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else jnp.asarray(value)
    )
    if array.dtype != value.dtype and value.dtype in (np.int64, np.uint64) and (np.asarray(array) != value).any():
        raise Error(f"{signature.name}: {argument.name} needs 64 bits, which JAX would drop: enable jax_enable_x64")
    packs = array.dtype == bool and argument.types == ("uint32",) and len(argument.axes) > 1
    narrows = argument.kind == "per_row" and argument.types == ("float32",)
    return _arrays.convert_like_numpy(array, narrows, packs, _library.CPU)


def _as_words(signature: Signature, argument: Argument, number: Any) -> tuple[int, int]:
    if isinstance(number, np.bool_):
        number = bool(number)
    if not isinstance(number, (int, float, np.number)) or argument.kind not in ("scalar", "per_row"):
        raise Error(f"{signature.name}: {argument.name} cannot be {number!r}")
    if argument.takes_float or not hasattr(number, "__index__"):
        return FLOAT, struct.unpack("Q", struct.pack("d", number))[0]
    integer = builtin.index(number)  # type: ignore[arg-type]
    if not -(1 << 63) <= integer < 1 << 64:
        raise Error(f"{signature.name}: {argument.name} must be an integer from -2^63 to 2^64 - 1")
    return INT if integer < 0 else UINT, integer % (1 << 64)


def _take_generator(signature: Signature, values: list[Any]) -> None:
    for index, argument in enumerate(signature.arguments):
        if argument.kind == "generator":
            state = values[index + 1] if values[index] is None else values[index]
            if not _is_array(state) and not (state is None and argument.has_no_default):
                raise Error(f"{signature.name}: {argument.name} must be a state from tombola.jax.to_state")
            values[index : index + 2] = None, state


def _spread_scalars(signature: Signature, values: list[Any]) -> None:
    """Under jit a number becomes an array of no axes, which is meant for every row. Not so a seed: rows that shared
    one would share their randomness."""
    for index, argument in enumerate(signature.arguments):
        if (
            argument.kind == "per_row"
            and _is_array(values[index])
            and not values[index].ndim
            and argument.name != "seed"
        ):
            others = [
                i
                for i, value in enumerate(values)
                if hasattr(value, "dtype") and hasattr(value, "shape") and value.shape
            ]
            axes = _outputs.find_axes(signature, others, (), argument.axes[0], True)
            if axes:
                values[index] = jnp.broadcast_to(values[index], values[axes.source].shape[axes.start : axes.stop])


def _describe_output(shape: Any, dtype: Any, like: Any) -> jax.ShapeDtypeStruct:
    described = jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))
    if jax.dtypes.canonicalize_dtype(described.dtype) != described.dtype:
        raise Error(f"an output of {described.dtype} needs jax_enable_x64")
    return described


def _call(signature: Signature, key: int, is_row_by_row: bool, values: list[Any], options: dict[str, Any]) -> Any:
    arguments = signature.arguments
    _take_generator(signature, values)
    roles = [_outputs.role_of(value, _is_array(value)) for value in values]
    inputs = [index for index, role in enumerate(roles) if role == ARRAY]
    for index in inputs:
        values[index] = _as_operand(signature, arguments[index], values[index])
    plan = _outputs.plan_outputs(
        signature,
        roles,
        [name for name in options if options[name] is not None],
        jax.dtypes.canonicalize_dtype(np.int64) == np.int64,
    )
    _outputs.make_outputs(plan, values, options, _describe_output, None)
    _spread_scalars(signature, values)

    changed = [index for index in inputs if arguments[index].kind == "inout"]
    results = [output.position for output in plan.outputs] + changed
    buffers = {index: number for number, index in enumerate(inputs + results)}
    words = [key]
    for index, (argument, value) in enumerate(zip(arguments, values)):
        words += (
            (TENSOR, buffers[index])
            if index in buffers
            else (ABSENT, 0)
            if value is None
            else _as_words(signature, argument, value)
        )

    types = [jax.ShapeDtypeStruct(values[index].shape, values[index].dtype) for index in results]
    operands = [values[index] for index in inputs]
    if not any(jnp.issubdtype(result.dtype, jnp.floating) for result in types):
        operands = jax.lax.stop_gradient(operands)
    # A slot counts the requests of its own item, which in a merged batch would be another item's.
    merges = is_row_by_row and all(arguments[index].name != "slot" for index in inputs)
    arrays = jax.ffi.ffi_call(
        TARGET,
        types,
        vmap_method="broadcast_all" if merges else "sequential",
        input_output_aliases={inputs.index(index): results.index(index) for index in changed},
    )(*operands, call=np.array(words, np.uint64).view(np.int64))
    return _outputs.as_result(
        plan.names + [arguments[index - arguments[index].is_state].name for index in changed], arrays
    )


def _wrap(operator: _library.Operator, origin: str) -> Callable[..., Any]:
    signature = operator._signature
    key = int.from_bytes(hashlib.sha256(repr((origin, signature)).encode()).digest()[:8], "little")
    _native.offer_to_xla(operator._descriptor, key)

    def function(*arguments: Any, **keywords: Any) -> Any:
        values, options = _signature.bind(signature, arguments, keywords)
        return _call(signature, key, not origin and signature.name in ROW_BY_ROW, values, options)

    return operator._lend_description(function, __name__)


def load(path: str | os.PathLike[str]) -> _library.Library[Callable[..., Any]]:
    """Opens a shared library of your own operators, as JAX functions."""
    return _library.Library([_wrap(operator, repr(_library.identify(path))) for operator in _library.load(path)])


def __getattr__(name: str) -> Callable[..., Any]:
    """Only misses come here. It tells type checkers what the stock operators are."""
    raise AttributeError(f"module 'tombola.jax' has no attribute {name!r}")


globals().update((operator.__name__, _wrap(operator, "")) for operator in _library.stock)
