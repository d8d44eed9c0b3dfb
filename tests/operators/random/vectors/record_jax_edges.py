"""Prints jax_edges.tsv: what JAX gives at the edges of randint, permutation and categorical."""

import jax
import numpy as np
from rows import header, logits, row

key = jax.random.key(7)
header()
row("fold_in", [4000000000], 7, jax.random.key_data(jax.random.fold_in(key, np.uint32(4000000000))))
for low, high in (0, 1), (5, 5), (9, -9), (0, 65536), (0, 65537), (-(2**31), 2**31 - 1), (-(2**31), 2**30):
    row("randint", [low, high], 7, jax.random.randint(key, (999,), low, high))
for low, high in (-(2**31), 2**31), (10, 2**32 - 1):
    row("randint", [low, high], 7, jax.random.randint(key, (999,), low, np.uint32(high)))
row("randint", [-4, 1000], 7, jax.random.randint(key, (999,), -4, 1000, np.uint32))
row("uniform", [100, 101], 7, jax.random.uniform(key, (999,), minval=100, maxval=101))
for n in 1, 1625, 1626, 2642245, 2642246:
    row("permutation", [], 7, jax.random.permutation(key, n))
for samples, rows, classes in (7, 3, 64), (2, 5, 65), (1, 4, 5003):
    out = jax.random.categorical(key, logits(rows, classes), shape=(samples, rows))
    row("categorical_rows", [rows, classes], 7, out)
