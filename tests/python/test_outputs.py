"""Outputs that a call makes, from the descriptor alone."""

import ast
import pathlib
import pickle

import numpy as np
import pytest
import tombola

LOGITS = np.random.default_rng(0).standard_normal((2, 3, 100)).astype(np.float32)
SEEDS = np.arange(6).reshape(2, 3)


def test_a_required_output_is_made_and_returned(probes):
    expected = np.empty((2, 3), np.int64)
    assert tombola.sample(LOGITS, expected, SEEDS, 4) is None
    tokens = tombola.sample(LOGITS, seed=SEEDS, position=4)
    assert tokens.dtype == np.int64 and np.array_equal(tokens, expected)
    assert tombola.sample(LOGITS[1, 2], seed=5, position=4).tolist() == expected[1, 2]
    doubled = probes.scale(np.ones((4, 5)))
    assert doubled.dtype == np.float64 and np.array_equal(doubled, np.full((4, 5), 2))


def test_naming_a_dimension_makes_the_outputs_that_have_it():
    best = tombola.top_k(LOGITS.astype(np.float16), k=7)
    assert np.array_equal(best.values, np.sort(LOGITS.astype(np.float16))[..., :-8:-1])
    values, indices = tombola.top_k(LOGITS, k=7, dtype=np.int32)
    assert values.dtype == np.float32 and indices.dtype == np.int32
    assert np.array_equal(indices, np.argsort(-LOGITS)[..., :7])
    assert np.array_equal(tombola.top_k(LOGITS, values=False, k=7), indices)
    assert np.array_equal(pickle.loads(pickle.dumps(best)).indices, best.indices)


def test_a_dimension_that_a_required_output_needs_asks_for_no_other():
    chain = {"logits": LOGITS[0], "first_row": np.array([0, 3]), "draft_tokens": LOGITS[0].argmax(1)[[0, 0, 1]]}
    chain |= {"seed": 0, "position": 0, "temperature": 0, "groups": 1, "steps": 3}
    tokens, count = tombola.sample_speculative(**chain)
    assert tokens.tolist() == [LOGITS[0].argmax(1).tolist()] and count.tolist() == [3]
    result = tombola.sample_speculative(**chain, top_n=2, path=True)
    assert result._fields == ("tokens", "count", "path", "top_tokens", "top_logprobs")
    assert result.top_tokens.shape == (1, 3, 2)
    assert np.array_equal(tombola.top_k_window(LOGITS[0], k=1), LOGITS[0].argmax(1)[:, None])


def test_true_asks_for_an_optional_output():
    result = tombola.sample(LOGITS, seed=SEEDS, position=0, logprob=True, status=True, top_n=2, size=None)
    assert result._fields == ("tokens", "status", "logprob", "top_tokens", "top_logprobs")
    assert result.top_tokens.shape == (2, 3, 2) and result.status.dtype == np.int32
    assert np.array_equal(tombola.logprobs(LOGITS, result.tokens), result.logprob)
    assert np.array_equal(tombola.sample(LOGITS, result.tokens, SEEDS, 0, logprob=True), result.logprob)


def test_a_fill_takes_a_size_and_a_type():
    expected = np.empty((3, 4))
    tombola.normal(tombola.Generator(1), expected)
    assert np.array_equal(tombola.normal(tombola.Generator(1), size=(3, 4), dtype="float64"), expected)
    made = [tombola.normal(size=2), tombola.randint(size=2, high=9), tombola.bernoulli(p=np.full((2, 2), 0.5))]
    assert [(array.dtype, array.shape) for array in made] == [("f4", (2,)), ("i8", (2,)), (bool, (2, 2))]
    assert sorted(tombola.randperm(size=5)) == [0, 1, 2, 3, 4]
    out, mask = tombola.dropout(x=np.ones((2, 50), np.float16), p=0.5, mask=True)
    assert out.dtype == np.float16 and mask.dtype == bool and np.array_equal(out, 2 * mask)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: tombola.top_k(LOGITS), "top_k: pass values, or k= so that it can be made"),
        (lambda: tombola.normal(), "normal: pass out, or size= so that it can be made"),
        (lambda: tombola.top_k(LOGITS, k=-1), "top_k: cannot make values, indices: negative"),
        (lambda: tombola.top_k(LOGITS, k=2.5), "top_k: cannot make values, indices"),
        (lambda: tombola.top_k(LOGITS, kk=1), "top_k: there is no argument 'kk'"),
        (lambda: tombola.top_k([1.0], k=1), "top_k: x must be an array"),
        (lambda: tombola.normal(None, np.empty(3), size=3), "normal: size= describes no output that this call makes"),
        (lambda: tombola.normal(size=3, dtype=np.int8), "normal: out must be .*, got i8"),
        (lambda: tombola.normal(size=3, like=4), "normal: like must be an array"),
        (lambda: tombola.normal(size=3, cuda_stream=0), "normal: with cuda_stream, out must be passed"),
        (lambda: tombola.prepare(tombola.normal, device="tpu"), "device must be"),
        (lambda: tombola.normal.prepare(63), "CUDA d"),
    ],
)
def test_what_cannot_be_made_is_named(call, message):
    with pytest.raises(tombola.Error, match=message):
        call()


def test_preparing_needs_no_gpu():
    assert tombola.prepare(tombola.normal) is None and tombola.normal.prepare("cpu") is None


def test_the_stubs_declare_every_operator():
    tree = ast.parse(pathlib.Path(tombola.__file__).with_name("_stock.pyi").read_text())
    calls = {node.name[1:]: node.body[0].args for node in tree.body if getattr(node, "name", "").startswith("_")}
    assert set(calls) == {name for name in tombola.__all__ if isinstance(getattr(tombola, name), tombola.Operator)}
    assert [item.arg for item in calls["top_k"].args] == ["x", "values", "indices", "largest", "sorted"]
    assert "k" in [item.arg for item in calls["top_k"].kwonlyargs]
