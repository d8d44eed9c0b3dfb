"""The published stages, against Transformers' own processors and a plain model of llama.cpp's and SGLang's rules."""

import pathlib

import numpy as np
import pytest
import tombola
import torch
from transformers.generation import logits_process as hf

LIBRARY = pathlib.Path(tombola.__file__).parents[2] / "lib/libstage_chains.so"
SHAPES = [(1, 4), (7, 24), (300, 40), (9000, 8)]  # tokens and rows. The longest rows do not fit a list


@pytest.fixture(scope="module")
def chains():
    return tombola.load(LIBRARY)


def random_logits(rng, rows, n):
    """Flat and peaked rows, some with many ties and some with masked tokens."""
    logits = rng.normal(size=(rows, n)) * rng.choice([0.5, 2, 4], size=(rows, 1))
    logits[::3] = np.round(logits[::3] * 4) / 4
    logits[1::4, 1:][rng.random(logits[1::4, 1:].shape) < 0.3] = -np.inf
    return logits.astype(np.float32)


def random_history(rng, logits, room):
    """Each row repeats a few likely tokens, so that its end has occurred before."""
    best = np.argsort(-logits, axis=1)[:, :4]
    history = np.stack([rng.choice(tokens, size=room) for tokens in best])
    return history, rng.integers(0, room + 1, size=len(logits))


def random_parameters(rng, rows, **choices):
    """The first choice, which is off, in about half the rows."""
    picked = {}
    for name, values in choices.items():
        column = np.where(rng.random(rows) < 0.45, values[0], rng.choice(values[1:], size=rows))
        picked[name] = column.astype(np.int64 if isinstance(values[0], int) else np.float32)
    return picked


def run(operator, logits, **arguments):
    rows = len(logits)
    out = {"tokens": np.zeros(rows, np.int64), "logprobs": np.zeros_like(logits), "status": np.zeros(rows, np.int32)}
    operator(logits, seed=np.arange(rows, dtype=np.uint64), position=0, **out, **arguments)
    return out


def log_softmax(logits):
    return torch.log_softmax(torch.as_tensor(logits, dtype=torch.float64), -1).numpy()


def assert_row(out, row, expected, context, any_of_ties=False):
    if not np.isfinite(expected).any():
        assert out["status"][row] != 0, context
        return
    assert out["status"][row] == 0, context
    actual, expected = out["logprobs"][row], log_softmax(expected)
    assert np.isfinite(actual[out["tokens"][row]]), context
    if any_of_ties:
        actual, expected = np.sort(actual), np.sort(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, err_msg=str(context))


def transformers_chain(logits, history, sequences, p):
    keep = {"min_tokens_to_keep": int(p["min_keep"])}
    words = [[int(token) for token in sequence if token >= 0] for sequence in sequences if sequence[0] >= 0]
    ids, scores = torch.tensor(history)[None], torch.tensor(logits, dtype=torch.float64)[None]
    for is_on, make in [
        (p["ngram"] > 0, lambda: hf.NoRepeatNGramLogitsProcessor(int(p["ngram"]))),
        (True, lambda: hf.TemperatureLogitsWarper(float(p["temperature"]))),
        (p["top_k"] > 0, lambda: hf.TopKLogitsWarper(int(p["top_k"]))),
        (words, lambda: hf.NoBadWordsLogitsProcessor(words)),
        (p["top_p"] < 1, lambda: hf.TopPLogitsWarper(float(p["top_p"]), **keep)),
        (p["min_p"] > 0, lambda: hf.MinPLogitsWarper(float(p["min_p"]), **keep)),
        (p["typical"] < 1, lambda: hf.TypicalLogitsWarper(float(p["typical"]), **keep)),
        (p["epsilon"] > 0, lambda: hf.EpsilonLogitsWarper(float(p["epsilon"]), **keep)),
        (p["eta"] > 0, lambda: hf.EtaLogitsWarper(float(p["eta"]))),
    ]:
        if is_on and torch.isfinite(scores).any():
            scores = make()(ids, scores)
    return scores[0].numpy()


@pytest.mark.parametrize(("n", "rows"), SHAPES)
def test_follows_transformers(chains, n, rows):
    rng = np.random.default_rng(n)
    logits = random_logits(rng, rows, n)
    history, lengths = random_history(rng, logits, 12)
    sequences = random_history(rng, logits, 9)[0].reshape(rows, 3, 3).astype(np.int32)
    sequences[np.arange(3) >= rng.choice([0, 1, 2, 2, 3, 3], size=(rows, 3, 1))] = -1
    parameters = random_parameters(
        rng,
        rows,
        ngram=[0, 1, 2, 3],
        temperature=[1.0, 0.5, 2.0],
        top_k=[0, 1, 5, 50, 5000],
        top_p=[1.0, 0.13, 0.91],
        min_p=[0.0, 0.02, 0.7],
        typical=[1.0, 0.21, 0.93],
        epsilon=[0.0, 0.0003, 0.31],
        eta=[0.0, 0.0006, 0.2],
        min_keep=[1, 2, 6, 100],
    )
    out = run(
        chains.like_transformers, logits, history=history, history_length=lengths, sequences=sequences, **parameters
    )
    for row in range(rows):
        own = {name: values[row] for name, values in parameters.items()}
        expected = transformers_chain(logits[row], history[row, : lengths[row]], sequences[row], own)
        assert_row(out, row, expected, (row, own), any_of_ties=row % 3 == 0)


def dry(logits, history, breakers, p):
    history = list(history if p["window"] < 0 else history[max(len(history) - p["window"], 0) :])
    limit = next((steps for steps, token in enumerate(reversed(history)) if token in breakers), len(history))
    longest = {}
    for end, token in enumerate(history[1:], 1):
        length = max(size for size in range(end + 1) if history[end - size : end] == history[len(history) - size :])
        longest[token] = max(longest.get(token, 0), min(length, limit))
    for token, length in longest.items():
        if length >= p["allowed_length"] and token not in breakers and token < len(logits):
            logits[token] -= p["dry"] * float(p["base"]) ** (length - p["allowed_length"])


def llama_chain(logits, history, breakers, p):
    logits = logits.astype(np.float64)
    logits[np.unique(history[history < len(logits)])] -= p["presence_penalty"]
    dry(logits, history, breakers, p)
    if p["sigmas"] > 0:
        logits[logits < logits.max() - p["sigmas"] * logits[np.isfinite(logits)].std()] = -np.inf

    order = np.argsort(-logits, kind="stable")
    ranked = np.exp(log_softmax(logits))[order]
    if p["top_p"] < 1:
        logits[order[np.cumsum(ranked) - ranked > p["top_p"]]] = -np.inf
    if p["top_k"] > 0:
        logits[order[p["top_k"] :]] = -np.inf

    dropped = max((np.exp(log_softmax(logits)) >= p["threshold"]).sum() - 1, 0)
    if p["chance"] > 0 and np.isfinite(logits).sum() - dropped >= p["min_keep"]:
        logits[order[:dropped]] = -np.inf

    temperature, kept = p["temperature"], log_softmax(logits)[np.isfinite(logits)]
    if p["range"] > 0 and len(kept) > 1:
        coldest, evenness = max(temperature - p["range"], 0), -(np.exp(kept) * kept).sum() / np.log(len(kept))
        temperature = coldest + (temperature + p["range"] - coldest) * evenness ** p["exponent"]
    return logits / temperature


@pytest.mark.parametrize(("n", "rows"), SHAPES)
def test_follows_llama_and_sglang(chains, n, rows):
    rng = np.random.default_rng(n)
    logits = random_logits(rng, rows, n)
    history, lengths = random_history(rng, logits, 40)
    history[::2, 20:] = history[::2, :20]
    breakers = np.where(rng.random((rows, 2)) < 0.2, history[:, :2], -1).astype(np.int32)
    beyond = history[:, 2:3] + np.arange(rows)[:, None] % 2 * n  # such ids have no logit, but match each other
    history = np.where(history == history[:, 2:3], beyond, history)
    parameters = random_parameters(
        rng,
        rows,
        presence_penalty=[0.0, 0.5],
        dry=[0.75, 0.0, 0.25],
        base=[1.75, 1.0, 1.25],
        allowed_length=[2, 0, 1, 4],
        window=[-1, 0, 9, 100],
        sigmas=[0.0, 1.1, 3.1],
        top_k=[0, 3, 40, 5000],
        top_p=[1.0, 0.43, 0.91],
        chance=[0.0, 1.0],
        threshold=[0.11, 0.002, 0.6],
        min_keep=[0, 2, 20],
        temperature=[1.0, 0.6],
        range=[0.0, 0.25, 0.5],
        exponent=[1.0, 0.5, 2.0],
    )
    out = run(chains.like_llama, logits, history=history, history_length=lengths, breakers=breakers, **parameters)
    for row in range(rows):
        own = {name: values[row] for name, values in parameters.items()}
        assert_row(out, row, llama_chain(logits[row], history[row, : lengths[row]], breakers[row], own), (row, own))


def test_xtc_excludes_with_its_chance(chains):
    logits = np.tile(np.float32([1, 0]), (400, 1))
    excluded = np.isinf(run(chains.like_llama, logits, chance=0.25)["logprobs"][:, 0]).sum()
    assert 70 < excluded < 130  # 100, within 3.5 standard deviations


@pytest.mark.parametrize("name", ["like_transformers", "like_llama"])
def test_stages_that_are_off_change_nothing(chains, name):
    logits = random_logits(np.random.default_rng(0), 2, 300)
    out = run(getattr(chains, name), logits)
    for row in range(2):
        assert_row(out, row, logits[row], row)


@pytest.mark.parametrize(
    ("name", "on", "bad"),
    [
        ("like_transformers", {}, {"ngram": [-1], "top_p": [-1, 2, np.nan], "min_p": [-1, 2, np.nan]}),
        ("like_transformers", {}, {"typical": [-1, 2, np.nan], "epsilon": [-1, 2, np.nan], "eta": [-1, 2, np.nan]}),
        ("like_llama", {}, {"dry": [-1, np.inf, np.nan], "sigmas": [np.inf, np.nan], "top_p": [-1, 2, np.nan]}),
        ("like_llama", {}, {"chance": [-1, 2, np.nan], "range": [-1, np.inf, np.nan], "temperature": [-1, np.nan]}),
        ("like_llama", {"dry": 1, "chance": 1}, {"base": [0.5, np.nan], "allowed_length": [-1], "threshold": [-1, 2]}),
        ("like_llama", {"range": 2}, {"temperature": [-1, np.nan], "exponent": [-1, np.nan]}),
    ],
)
def test_a_bad_parameter_marks_its_own_row(chains, name, on, bad):
    bad_parameter = 2
    for parameter, values in bad.items():
        column = np.array([1, *values], np.int64 if parameter in ("ngram", "allowed_length") else np.float32)
        logits, history = np.tile(np.float32([0, 1, 2]), (len(column), 1)), np.zeros((len(column), 4), np.int64)
        out = run(getattr(chains, name), logits, history=history, **{**on, parameter: column})
        assert list(out["status"]) == [0] + [bad_parameter] * len(values), parameter


def test_repetition_needs_a_history(chains):
    logits = np.zeros((1, 3), np.float32)
    assert run(chains.like_llama, logits, dry=1.0)["status"][0] != 0
    assert run(chains.like_transformers, logits, ngram=2)["status"][0] != 0


def test_bounds_skip_no_tile_that_holds_a_kept_token(chains):
    n, highest = 9000, np.iinfo(np.int64).max
    logits = np.tile(np.random.default_rng(1).normal(size=n).astype(np.float32), (7, 1))
    x, index = np.where(np.arange(n) % 3 == 0, -9, logits[0]).astype(np.float64), np.arange(n)
    cases = [
        (0, 12, 0, np.exp(x) >= 12),
        (1, 0.98, 0, np.tanh(-x) > 0.98),
        (2, 0, 0, x < 0),
        (3, -4, 0, 1 - 2 * x < -4),
        (4, 0, -300, index < 300),
        (4, 0, 5000, index == 4800),
        (4, 0, highest - 8900, index > 8900),  # the sum wraps within a tile
    ]
    rule, least, shift, kept = zip(*cases)
    out = run(chains.by_bounds, logits, rule=np.int64(rule), least=np.float32(least), shift=np.int64(shift))
    for row, is_kept in enumerate(kept):
        assert_row(out, row, np.where(is_kept, x, -np.inf), row)


def test_a_fused_map_does_not_hide_a_bad_logit(chains):
    bad_logit, logits = 4, np.float32([[np.nan, 1], [np.inf, 1], [-np.inf, 1]])
    out = run(chains.by_bounds, logits)
    assert list(out["status"]) == [bad_logit, bad_logit, 0]
    assert list(out["logprobs"][2]) == [-np.inf, 0]


def test_a_fused_filter_drops_its_tokens(chains):
    logits = np.float32([[9, 1, 9, 2], [9, -np.inf, 9, -np.inf], [np.nan, 1, 0, 0]])
    out, nothing_allowed, bad_logit = run(chains.by_hash, logits), 5, 4
    assert list(out["status"]) == [0, nothing_allowed, bad_logit]
    assert list(out["logprobs"][0]) == [0, 1, 0, 2]
