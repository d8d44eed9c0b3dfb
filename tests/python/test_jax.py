"""The package with JAX's arrays, on JAX's default device."""

import jax.numpy as jnp
import tombola


def test_arrays_are_read_and_written_in_place(probes):
    x, out = jnp.arange(6.0).reshape(2, 3) + 1, jnp.empty((2, 3))
    probes.scale(x, out, factor=jnp.array([2.0, 3.0]))
    assert out.tolist() == [[2, 4, 6], [12, 15, 18]]


def test_bfloat16_works():
    out = jnp.empty(1000, jnp.bfloat16)
    tombola.uniform(tombola.Generator(1), out, low=2, high=3)
    assert 2 <= out.min() < out.max() < 3
