"""How each library's arrays are shared, made and converted. The extension asks once for each type.

No array library is imported here: one whose arrays are being passed is loaded already.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
from typing import Any, Callable, NamedTuple

CUDA_DEVICE_TYPES = (2, 13)
# DLPack's name for CUDA's default stream, since 0 is ambiguous there.
LEGACY_DEFAULT_STREAM = 1


def library_of(array: Any) -> Any:
    """The module with NumPy's functions for an array. CuPy does not follow the array API."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules["cupy" if type(array).__module__.startswith("cupy") else "numpy"]


def empty_like_numpy(shape: Any, dtype: Any, like: Any) -> Any:
    library = library_of(like)
    if library.__name__ != "cupy":
        return library.empty(
            shape, dtype=getattr(library, dtype) if isinstance(dtype, str) else dtype, device=like.device
        )
    with like.device:
        return library.empty(shape, dtype)


def convert_like_numpy(array: Any, narrows: bool, packs: bool, cuda_device: int) -> Any:
    library = library_of(array)
    with array.device if library.__name__ == "cupy" else contextlib.nullcontext():
        if packs:
            words = -(-array.shape[-1] // 32)
            padded = library.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 32 * words - array.shape[-1])])
            return library.packbits(padded.ravel(), bitorder="little").view("uint32").reshape(*array.shape[:-1], words)
        return array.astype("float32") if narrows else array


class Adapter(NamedTuple):
    """arrays.c reads the first six fields by position."""

    export: Callable[..., object]
    """Gives a DLPack capsule. It takes the array, and also the call's stream if `takes_stream` is set."""
    takes_stream: bool = False
    current_stream: Callable[[int], int] | None = None
    exchange: object = None
    """A capsule of DLPack's C functions for the type, which do the same as `export` and `current_stream`, faster."""
    is_torch: bool = False
    export_written: Callable[..., object] | None = None
    """Takes the place of `export` for an output, and decides for itself whether that may be written."""
    empty: Callable[[Any, Any, Any], Any] = empty_like_numpy
    convert: Callable[[Any, bool, bool, int], Any] = convert_like_numpy
    has_64_bits: Callable[[], bool] | None = None


def refusing(reason: str) -> Adapter:
    def refuse(*arguments: Any) -> Any:
        raise TypeError(reason)

    return Adapter(refuse, empty=refuse)


@functools.cache
def numpy_adapter() -> Adapter:
    numpy = importlib.import_module("numpy")
    has_versions = numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0"
    export: Any = operator.methodcaller("__dlpack__", max_version=(1, 0)) if has_versions else export_any
    return Adapter(export, not has_versions, empty=lambda shape, dtype, like: numpy.empty(shape, dtype))


@functools.cache
def make_adapter(kind: type) -> Adapter | None:
    """None for a type that is not an array."""
    torch, numpy, jax = (sys.modules.get(name) for name in ("torch", "numpy", "jax"))
    if torch and issubclass(kind, torch.Tensor):
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # type: ignore[attr-defined]
            return refusing(f"a {kind.__name__} has no memory of its own: pass its local tensor, or use tombola.torch")
        tensors = importlib.import_module("._tensors", __package__)
        # Tensor.__dlpack__ is several times slower, and refuses tensors that require gradients.
        exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
        return Adapter(
            torch.utils.dlpack.to_dlpack,
            False,
            tensors.current_stream,
            exchange,
            True,
            None,
            tensors.empty,
            tensors.convert,
        )
    if numpy and issubclass(kind, numpy.generic):
        return None
    if "numpy.ma" in sys.modules and issubclass(kind, sys.modules["numpy.ma"].MaskedArray):
        return refusing("its mask would be ignored: pass array.filled(value)")
    if numpy and issubclass(kind, numpy.ndarray):
        return numpy_adapter()
    if jax and issubclass(kind, jax.core.Tracer):
        return refusing("JAX is tracing it: use tombola.jax")
    if jax and issubclass(kind, jax.Array):
        return Adapter(export_any, True, export_written=export_fresh, has_64_bits=lambda: jax.config.jax_enable_x64)
    return Adapter(export_any, True) if hasattr(kind, "__dlpack__") else None


def export_any(array: Any, stream: int) -> object:
    """DLPack's protocol, in which the array's library orders its pending work before the stream."""
    options = {"stream": stream or LEGACY_DEFAULT_STREAM} if array.__dlpack_device__()[0] in CUDA_DEVICE_TYPES else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def export_fresh(array: Any, stream: int) -> object:
    """JAX marks every array as read-only, even one that was made a moment ago to be filled. Once it has copied an
    array's values to the host, it answers from that copy for good."""
    if getattr(array, "_npy_value", None) is not None:
        raise ValueError("JAX has read it, and would go on giving the old values: pass a fresh one from jnp.empty")
    return export_any(array, stream)


def convert(array: Any, narrows: bool, packs: bool, cuda_device: int) -> Any:
    """Rounds f64 parameters to f32, packs bools into words of 32 bits, and copies pinned memory to a GPU."""
    adapter: Any = make_adapter(type(array))  # type: ignore[arg-type]
    return adapter.convert(array, narrows, packs, cuda_device)


def current_stream(device: int) -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_stream(device).cuda_stream if torch and torch.cuda.is_initialized() else 0


def stream_handle(stream: Any) -> int:
    """The CUstream of an integer, a torch.cuda.Stream, or anything with CUDA's stream protocol."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    return operator.index(getattr(stream, "cuda_stream", stream))
