"""The package with JAX's arrays, and tombola.jax, on JAX's default device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tombola
import tombola.jax

LOGITS = 3 * np.random.default_rng(0).standard_normal((2, 4, 300)).astype(np.float32)
SEEDS = np.arange(8, dtype=np.int32).reshape(2, 4) - 3


def test_arrays_are_read_and_written_in_place(probes):
    x, out = jnp.arange(6.0).reshape(2, 3) + 1, jnp.empty((2, 3))
    probes.scale(x, out, factor=jnp.array([2.0, 3.0]))
    assert out.tolist() == [[2, 4, 6], [12, 15, 18]]


def test_an_output_that_was_read_never_gives_its_old_values(probes):
    out = jnp.empty(2)
    probes.scale(jnp.ones(2), out, 3)
    assert out.tolist() == [3, 3]
    if jax.default_backend() == "cpu":  # where JAX reads arrays in place
        probes.scale(jnp.ones(2), out, 4)
        assert out.tolist() == [4, 4]
    else:
        with pytest.raises(tombola.Error, match="scale: out .*would go on giving the old values"):
            probes.scale(jnp.ones(2), out, 4)


def test_bfloat16_works():
    out = jnp.empty(1000, jnp.bfloat16)
    tombola.uniform(tombola.Generator(1), out, low=2, high=3)
    assert 2 <= out.min() < out.max() < 3


def test_an_eager_call_makes_jax_arrays():
    values, indices = tombola.top_k(jnp.asarray(LOGITS), k=7)
    assert isinstance(values, jax.Array) and indices.dtype == jnp.int32
    assert np.array_equal(indices, jax.lax.top_k(LOGITS, 7)[1])
    with pytest.raises(tombola.Error, match="use tombola.jax"):
        jax.jit(lambda x: tombola.top_k(x, k=7))(LOGITS)


def test_a_loop_under_jit_gives_the_tokens_of_numpy():
    allowed = LOGITS < 4

    @jax.jit
    def decode(logits, seeds, temperature):
        def step(_, position):
            return None, tombola.jax.sample(
                logits, seed=seeds, position=position, temperature=temperature, top_k=20, mask=allowed, logprob=True
            )

        return jax.lax.scan(step, None, jnp.arange(3))[1]

    result = decode(LOGITS, SEEDS, 0.5)
    for position in range(3):
        expected = tombola.sample(
            LOGITS, seed=SEEDS, position=position, temperature=0.5, top_k=20, mask=allowed, logprob=True
        )
        assert np.array_equal(result.tokens[position], expected.tokens)
        assert np.array_equal(result.logprob[position], expected.logprob)


def test_vmap_is_a_loop_over_its_axis():
    def draw(logits, seed, **options):
        return tombola.jax.sample(logits, seed=seed, position=5, **options)

    expected = tombola.sample(LOGITS, seed=SEEDS, position=5)
    assert np.array_equal(jax.jit(jax.vmap(jax.vmap(draw)))(LOGITS, SEEDS), expected)
    assert "scan" not in str(jax.make_jaxpr(jax.vmap(draw))(LOGITS, SEEDS))
    assert np.array_equal(jax.vmap(draw, in_axes=1)(LOGITS, SEEDS), expected.T)
    slot = np.arange(4, dtype=np.int32)[::-1]
    assert np.array_equal(jax.vmap(lambda x, seed: draw(x, seed, slot=slot))(LOGITS, SEEDS[:, ::-1]), expected)


def test_a_generator_is_passed_in_and_comes_back():
    generators = tombola.Generator(2**63 + 1).split(3)
    states = jnp.stack([tombola.jax.to_state(generator) for generator in generators])
    noise, after = jax.jit(jax.vmap(lambda state: tombola.jax.normal(state, size=(2, 5), std=3)))(states)
    for generator, before, row, state in zip(generators, states, noise, after):
        assert tombola.jax.from_state(before) == generator
        assert np.array_equal(row, tombola.normal(generator, size=(2, 5), std=3))
        assert tombola.jax.from_state(state) == generator


def test_own_operators_work_with_every_bit_of_their_scalars(probes_path):
    own = tombola.jax.load(probes_path)
    assert jax.jit(lambda x: own.scale(x, factor=3))(jnp.ones(2)).tolist() == [3, 3]
    with jax.enable_x64(True):
        words = own.echo(small=-5, count=2**64 - 1, wide=-(2**63), real=0.1, flag=False).tolist()
    assert words == [2**64 - 5, 2**64 - 1, 2**63, 1, 0x3F000000, 0x3FB999999999999A, 0]


def test_tokens_are_constants_to_a_gradient():
    def loss(x):
        return x[tombola.jax.sample(x, seed=0, position=0, temperature=0)]

    assert jax.grad(loss)(jnp.array([1.0, 3.0, 2.0])).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tombola.jax.normal(size=3), "gen must be a state from tombola.jax.to_state"),
        (lambda: tombola.jax.top_k(LOGITS, jnp.empty((2, 4, 1))), "cannot be written"),
        (lambda: jax.jit(lambda flag: tombola.jax.top_k(LOGITS, k=1, largest=flag))(True), "make it static"),
        (lambda: tombola.jax.sample(LOGITS[0], seed=np.arange(4) << 40, position=0), "seed needs 64 bits"),
        (lambda: tombola.jax.sample(LOGITS, seed=SEEDS, position=0, top_p=2).tolist(), "top_p must be"),
        (lambda: jax.jit(lambda seed: tombola.jax.sample(LOGITS, seed=seed, position=0))(1).tolist(), "request"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(Exception, match=message):
        call()


def test_bad_data_is_raised_by_the_time_of_synchronize():
    with pytest.raises(Exception, match="sample: row 0: a logit is NaN"):
        tombola.jax.sample(jnp.full(9, jnp.nan), seed=0, position=0).block_until_ready()
        tombola.synchronize()
