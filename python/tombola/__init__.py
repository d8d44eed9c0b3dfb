"""Sampling operators for NumPy, PyTorch and JAX arrays, with the same bits on CPUs and GPUs.

Each stock operator is a function of this module, such as `tombola.sample`. `tombola.load` opens others.
"""

from __future__ import annotations

import os as _os

from . import _arrays, _native
from ._errors import Error, Status
from ._generator import Generator, default_generator, seed_all, tvm_key
from ._library import Library, Operator, load

__version__ = _native.version
__all__ = [
    "Error",
    "Generator",
    "Library",
    "Operator",
    "Status",
    "default_generator",
    "load",
    "seed_all",
    "set_threads",
    "synchronize",
    "tvm_key",
]


def set_threads(count: int) -> None:
    """Sets how many threads a large CPU call uses. 0 leaves it to OpenMP."""
    _native.set_threads(count)


def synchronize(cuda_stream: object = None) -> None:
    """Waits for the current stream of each GPU in use, and raises Error for bad data that calls found there."""
    devices = _native.open_devices()
    for device in range(devices.bit_length()):
        if devices >> device & 1:
            stream = _arrays.current_stream(device) if cuda_stream is None else _arrays.stream_handle(cuda_stream)
            _native.synchronize(device, stream)


def __getattr__(name: str) -> Operator:
    """Only misses come here. It tells type checkers what the stock operators are."""
    raise AttributeError(f"module 'tombola' has no attribute {name!r}")


_stock = vars(load(_os.path.join(_os.path.dirname(__file__), "libtombola_ops.so")))
globals().update(_stock)
__all__ += sorted(_stock)
