"""Prints the rows of a file of known answers."""

import zlib

import numpy as np


def header():
    print("op", "type", "args", "seed", "n", "crc32", "first", sep="\t")


def row(op, args, seed, out):
    out = np.asarray(out).ravel()
    kind = {"int32": "i32", "uint32": "u32", "float32": "f32"}[out.dtype.name]
    first = " ".join(f"{word:08x}" for word in out[:6].view(np.uint32))
    text = ",".join(map(str, args)) or "-"
    print(op, kind, text, seed, out.size, f"{zlib.crc32(out.tobytes()):08x}", first, sep="\t")


def logits(rows, classes):
    return (np.arange(rows * classes) * 37 % 101 / 16).astype(np.float32).reshape(rows, classes)
