"""Generators, and the keys of TVM's."""

from __future__ import annotations

import operator
import secrets
import struct
from typing import Any

from . import _native
from ._errors import Error


def _integer(name: str, value: Any, bits: int = 64) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 1 << bits:
        raise Error(f"{name} must be an integer from 0 to 2^{bits} - 1, got {value!r}")
    return operator.index(value)


def seed_bits(seed: Any) -> int:
    """A negative seed counts as the bits of its i64."""
    if not hasattr(seed, "__index__") or not -(1 << 63) <= operator.index(seed) < 1 << 64:
        raise Error(f"seed must be an integer from -2^63 to 2^64 - 1, got {seed!r}")
    return operator.index(seed) % (1 << 64)


class Generator(_native.Generator):
    """A position in the random stream. With no seed, the system's entropy gives one. Threads may share it."""

    __module__ = "tombola"
    __slots__ = ()

    def __init__(self, seed: int | None = None, stream: int = 0, offset: int = 0) -> None:
        self.reset(seed, stream, offset)

    def reset(self, seed: int | None = None, stream: int = 0, offset: int = 0) -> None:
        """Starts again, as a new generator would."""
        seed = secrets.randbits(64) if seed is None else seed
        self._set_words(seed_bits(seed), _integer("stream", stream), _integer("offset", offset))

    @property
    def seed(self) -> int:
        return self._get_words()[0]

    @property
    def stream(self) -> int:
        return self._get_words()[1]

    @property
    def offset(self) -> int:
        """How many 32-bit words have been used: a multiple of 4."""
        return self._get_words()[2]

    def advance(self, words: int) -> None:
        """Skips a multiple of 4 words, in constant time."""
        self._advance(_integer("words", words))

    def split(self, count: int = 2) -> list[Generator]:
        """Makes independent children and moves on, so that the next ones differ."""
        return [Generator(*words) for words in struct.iter_unpack("3Q", self._split(_integer("count", count, 32)))]

    def fold(self, data: int) -> Generator:
        """The independent child that belongs to `data`. This generator stays where it is."""
        return Generator(*self._fold(_integer("data", data)))

    def to_bytes(self) -> bytes:
        """A saved state, which C and every later version can restore."""
        return self._save(False)

    @classmethod
    def from_bytes(cls, state: bytes) -> Generator:
        generator = cls(0)
        generator._restore(bytes(memoryview(state)), False)
        return generator

    def to_torch_state(self) -> bytes:
        """The 16 bytes that torch.cuda.set_rng_state takes as a uint8 tensor."""
        return self._save(True)

    @classmethod
    def from_torch_state(cls, state: Any) -> Generator:
        """Takes the result of torch.cuda.get_rng_state(), or its bytes."""
        generator = cls(0)
        generator._restore(bytes(iter(state)), True)
        return generator

    def to_array(self, state: Any) -> Any:
        """Fills and returns an array of three 64-bit integers, which serves as a generator on its device."""
        self._exchange(state, True)
        return state

    @classmethod
    def from_array(cls, state: Any) -> Generator:
        generator = cls(0)
        generator._exchange(state, False)
        return generator

    def __eq__(self, other: object) -> bool:
        return self._get_words() == other._get_words() if isinstance(other, Generator) else NotImplemented

    def __reduce__(self) -> tuple[type[Generator], tuple[int, int, int]]:
        return type(self), self._get_words()

    def __repr__(self) -> str:
        return "tombola.Generator(seed={}, stream={}, offset={})".format(*self._get_words())


def tvm_key(seed: int) -> list[int]:
    """The ten words of TVM's generator for a seed of up to 256 bits."""
    words = struct.unpack("<4Q", _integer("seed", seed, 256).to_bytes(32, "little"))
    return [*words, 0, 0, 0, 0, 1 << 63, 0]
