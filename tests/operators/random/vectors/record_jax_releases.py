"""Prints jax_0_12_1.tsv: what the installed JAX gives for the calls whose last bits depend on its release."""

import jax
from rows import header, logits, row

header()
for seed, n in (7, 999), (42, 1 << 21):
    row("normal", [], seed, jax.random.normal(jax.random.key(seed), (n,)))
    row("gumbel", [], seed, jax.random.gumbel(jax.random.key(seed), (n,)))
for samples, rows, classes in (7, 3, 64), (1, 4, 5003):
    out = jax.random.categorical(jax.random.key(7), logits(rows, classes), shape=(samples, rows))
    row("categorical_rows", [rows, classes], 7, out)
