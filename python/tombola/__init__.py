"""Sampling operators for NumPy, PyTorch and JAX arrays, with the same bits on CPUs and GPUs.

Each stock operator is a function of this module, such as `tombola.sample`. `tombola.compile` makes others.
`tombola.torch` and `tombola.jax` have the same operators for use in compiled graphs.
"""

from __future__ import annotations

import importlib as _importlib
import os as _os
import typing as _typing

from . import _arrays, _generator, _library, _native
from ._compile import compile as compile  # not in __all__, where it would hide the builtin
from ._errors import Error, Status
from ._generator import Generator, tvm_key
from ._library import Library, Operator, load

if _typing.TYPE_CHECKING:
    from ._stock import *  # noqa: F403

__version__ = _native.version
__all__ = [
    "Error",
    "Generator",
    "Library",
    "Operator",
    "Status",
    "default_generator",
    "load",
    "prepare",
    "release_workspace",
    "seed_all",
    "set_launch_overlap",
    "set_threads",
    "synchronize",
    "tvm_key",
]

default_generator = Generator()
"""Serves the calls that name no generator, on every device. It may be replaced."""
_forks_since_seeding = 0


def seed_all(seed: int) -> None:
    """Seeds the default generator."""
    global _forks_since_seeding
    default_generator.reset(_generator.seed_bits(seed))
    _forks_since_seeding = 0


def _count_fork() -> None:
    global _forks_since_seeding
    _forks_since_seeding += 1


def _leave_parents_stream() -> None:
    """Each child draws numbers of its own, which are the same in every run of a seeded program."""
    global _forks_since_seeding
    # Counted down from the top, to stay clear of the small numbers that programs fold in.
    child = default_generator.fold(2**64 - _forks_since_seeding)
    default_generator.reset(child.seed, child.stream)
    _forks_since_seeding = 0


_os.register_at_fork(before=_count_fork, after_in_child=_leave_parents_stream)


def set_threads(count: int) -> None:
    """Sets how many threads a large CPU call uses. 0 takes OMP_NUM_THREADS, or else all processors."""
    _native.set_threads(count)


def set_launch_overlap(allowed: bool) -> None:
    """Sets whether a GPU kernel may start while the one before it is ending."""
    _native.set_launch_overlap(bool(allowed))


def prepare(*operators: Operator, device: object = None) -> None:
    """Loads the GPU kernels of these operators, or of all stock ones, so that no call has to."""
    for operator in operators or _library.stock:
        operator.prepare(device)


def _devices_in_use() -> list[int]:
    bits = _native.open_devices()
    return [device for device in range(bits.bit_length()) if bits >> device & 1]


def synchronize(cuda_stream: object = None, device: object = None) -> None:
    """Waits for a stream, or for the current one of each GPU in use, and raises Error for bad data found there.

    With several GPUs in use, a stream that does not know its own needs `device`.
    """
    if device is None:
        device = getattr(cuda_stream, "device_index", getattr(cuda_stream, "device_id", None))
    is_any = device is None or device == -1  # CuPy's default stream is that of every GPU
    devices = [number for number in _devices_in_use() if is_any or number == _library.device_number(device)]
    handle = None if cuda_stream is None else _arrays.stream_handle(cuda_stream)
    # The handles 0, 1 and 2 name a default stream on each GPU.
    if handle is not None and handle > 2 and len(devices) > 1:
        raise Error("synchronize: several GPUs are in use, so say with device= which has this stream")
    for number in devices:
        _native.synchronize(number, _arrays.current_stream(number) if handle is None else handle)


def release_workspace() -> None:
    """Gives back the temporary memory that calls have kept, but for that of CUDA graphs. Waits for each GPU in use."""
    _native.release_workspace(_library.CPU, 0)
    for device in _devices_in_use():
        _native.release_workspace(device, _arrays.current_stream(device))


def __getattr__(name: str) -> _typing.Any:
    """Each host's module is imported when it is first used, since it imports its host."""
    if name in ("jax", "torch", "transformers"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'tombola' has no attribute {name!r}")


globals().update(vars(_library.stock))
__all__ += sorted(vars(_library.stock))
