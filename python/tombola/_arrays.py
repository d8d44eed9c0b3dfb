"""How each kind of array becomes a DLPack capsule. The extension asks once for each type and keeps the answer.

No array library is imported here: one whose arrays are being passed is loaded already.
"""

from __future__ import annotations

import operator
import sys
from typing import Any, Callable, NamedTuple

CUDA_DEVICE_TYPES = (2, 13)
# DLPack's name for CUDA's default stream, since 0 is ambiguous there.
LEGACY_DEFAULT_STREAM = 1


class Adapter(NamedTuple):
    """`export` takes the array, and also the call's stream if `takes_stream` is set.

    `exchange` is a capsule of DLPack's C functions for the type, which do the same without an allocation.
    """

    export: Callable[..., object]
    takes_stream: bool
    current_stream: Callable[[int], int] | None = None
    exchange: object = None


def make_adapter(kind: type) -> Adapter | None:
    """None for a type that is not an array."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and issubclass(kind, torch.Tensor):
        # Tensor.__dlpack__ is several times slower, and refuses tensors that require gradients.
        exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
        return Adapter(torch.utils.dlpack.to_dlpack, False, torch_stream, exchange)
    if numpy and issubclass(kind, numpy.generic):
        return None
    if numpy and issubclass(kind, numpy.ndarray) and numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0":
        return Adapter(operator.methodcaller("__dlpack__", max_version=(1, 0)), False)
    return Adapter(export_any, True) if hasattr(kind, "__dlpack__") else None


def export_any(array: Any, stream: int) -> object:
    """DLPack's protocol, in which the array's library orders its pending work before the stream."""
    options = {"stream": stream or LEGACY_DEFAULT_STREAM} if array.__dlpack_device__()[0] in CUDA_DEVICE_TYPES else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def torch_stream(device: int) -> int:
    """PyTorch's current stream, without the cost of making a torch.cuda.Stream."""
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(device)


def current_stream(device: int) -> int:
    torch = sys.modules.get("torch")
    return torch_stream(device) if torch and torch.cuda.is_initialized() else 0


def stream_handle(stream: Any) -> int:
    """The CUstream of an integer, a torch.cuda.Stream, or anything with CUDA's stream protocol."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    return operator.index(getattr(stream, "cuda_stream", stream))
