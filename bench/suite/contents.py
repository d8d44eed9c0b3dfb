"""Which code a generated library holds, read from the descriptors of tombola/abi.h."""

from __future__ import annotations

import ctypes
import pathlib
from dataclasses import dataclass

from .model import Absent

ABI_VERSION = 2
# Every field is a word. These are places in tombola_operator, tombola_kernel and tombola_code.
KERNELS = 15
IS_GPU, CODE_COUNT, CODES = 1, 2, 3
PTX, MACHINE_CODE, CODE_WORDS = 1, 4, 5


@dataclass
class Contents:
    operators: int
    cpu_levels: int = 0
    machine_codes: int = 0
    ptx: int = 0


def word(address: int, index: int = 0) -> int:
    return ctypes.c_uint64.from_address(address + 8 * index).value


def contents_of(library: pathlib.Path) -> Contents:
    """The targets are those of the first operator, since a build has the same for all."""
    catalog = ctypes.addressof(ctypes.c_uint64.in_dll(ctypes.CDLL(str(library)), "tombola_catalog"))
    operator = word(word(catalog))
    if word(operator) != ABI_VERSION:
        raise Absent(f"{library} has another version of the ABI")
    contents = Contents((word(catalog, 1) - word(catalog)) // 8)
    for kernel in (word(word(operator, KERNELS), index) for index in range(word(operator, KERNELS - 1))):
        codes = [word(kernel, CODES) + 8 * CODE_WORDS * index for index in range(word(kernel, CODE_COUNT))]
        if word(kernel, IS_GPU):
            contents.machine_codes = sum(word(code, MACHINE_CODE) != 0 for code in codes)
            contents.ptx = sum(word(code, PTX) != 0 for code in codes)
        else:
            contents.cpu_levels = len(codes)
    return contents
