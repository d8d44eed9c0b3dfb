"""tombola.transformers, with a small random GPT-2 and with the real one."""

import copy
import pathlib
import runpy
import sys

import pytest
import tombola
import tombola.transformers
import torch
import transformers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT = torch.tensor([[5, 6, 7]], device=DEVICE)


def tiny_gpt2(seed):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=60,
        n_embd=16,
        n_layer=1,
        n_head=2,
        initializer_range=0.4,
        bos_token_id=0,
        eos_token_id=None,
        pad_token_id=0,
    )
    return transformers.GPT2LMHeadModel(config).eval().to(DEVICE)


@pytest.fixture
def model():
    return tombola.transformers.enable(tiny_gpt2(0))


def sample(model, prompt=PROMPT, **settings):
    return model.generate(
        prompt, **{"do_sample": True, "max_new_tokens": 12, "attention_mask": torch.ones_like(prompt), **settings}
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.8, "min_p": 0.2},
        {"temperature": 1.5, "top_k": 0, "typical_p": 0.4},
        {"top_k": 0, "epsilon_cutoff": 0.03},
        {"top_k": 0, "eta_cutoff": 0.2},
        {"top_k": 6, "repetition_penalty": 3.0, "suppress_tokens": list(range(20, 40)), "renormalize_logits": True},
    ],
)
def test_draws_follow_the_scores_of_transformers(model, settings):
    draws = 4000
    settings = {**settings, "max_new_tokens": 1, "output_scores": True, "return_dict_in_generate": True}
    ours = sample(model, num_return_sequences=draws, seed=1, **settings)
    scores = sample(tombola.transformers.disable(model), **settings).scores[0][0]
    assert torch.allclose(ours.scores[0][0], scores, atol=1e-4)
    counts, expected = torch.bincount(ours.sequences[:, -1], minlength=60), draws * scores.softmax(0)
    assert (expected > 0).sum() > 2 and not counts[expected == 0].any()
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + 1).all()


def test_top_k_keeps_ties_as_transformers_does(model):
    def tie(ids, scores):
        return torch.zeros_like(scores).index_fill(1, PROMPT[0], 1)

    tokens = sample(model, top_k=2, logits_processor=[tie], num_return_sequences=9, seed=0)
    assert tokens[:, 3:].unique().tolist() == [5, 6, 7]


def test_a_sequence_follows_its_own_seed_in_any_batch(model):
    first, other, again = sample(model, PROMPT.repeat(3, 1), seed=[1, -2, 1]).tolist()
    assert first == again != other == sample(copy.deepcopy(model), seed=[-2])[0].tolist()
    assert len(sample(model, num_return_sequences=8, seed=3).unique(dim=0)) == 8
    transformers.set_seed(4)
    unseeded = [sample(model).tolist() for _ in range(2)]
    transformers.set_seed(4)
    assert unseeded[0] == sample(model).tolist() != unseeded[1]


def test_an_assistant_does_not_change_the_text(model):
    expected = sample(model, seed=5)
    assert torch.equal(sample(model, seed=5, assistant_model=tiny_gpt2(1)), expected)
    assert torch.equal(sample(model, seed=5, assistant_model=copy.deepcopy(model)), expected)
    assert torch.equal(sample(model, seed=5, prompt_lookup_num_tokens=3), expected)


def test_any_end_of_text_id_stops_a_sequence_and_a_streamer_sees_it(model):
    class Streamer(list):
        put, end = list.append, lambda self: None

    text, streamer = sample(model, seed=6)[0].tolist(), Streamer()
    stop = next(place for place in range(6, 15) if text[place] not in text[3:place])
    unused = next(token for token in range(1, 60) if token not in text)
    assert sample(model, seed=6, eos_token_id=[unused, text[stop]], streamer=streamer)[0].tolist() == text[: stop + 1]
    assert torch.cat(streamer[1:]).tolist() == text[3 : stop + 1]


def test_greedy_and_beam_search_are_left_alone(model):
    for settings in ({}, {"num_beams": 3}):
        assert torch.equal(
            sample(model, do_sample=False, **settings), sample(tiny_gpt2(0), do_sample=False, **settings)
        )


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"top_h": 0.4}, "no counterpart of TopHLogitsWarper"),
        ({"num_beams": 2}, "no beam sampling"),
        ({"watermarking_config": transformers.WatermarkingConfig()}, "watermarking_config"),
        ({"seed": [1, 2]}, "seed has 2 entries, but generate is making 1"),
        ({"logits_processor": [lambda ids, scores: scores * torch.nan]}, "row 0: a logit is NaN"),
    ],
)
def test_what_is_lacking_is_refused(model, settings, message):
    with pytest.raises(tombola.Error, match=message):
        sample(model, **settings)


def test_the_example_writes_one_text_for_a_seed(monkeypatch, capsys):
    name, prompt = "openai-community/gpt2", "The President of the United"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"GPT-2 could not be fetched: {error}")
    texts = []
    for others in ([], ["Once"]):
        monkeypatch.setattr(sys, "argv", ["generate.py", "--model", name, "--steps", "6", prompt, *others])
        runpy.run_path(
            str(pathlib.Path(__file__).parents[2] / "examples/transformers/generate.py"), run_name="__main__"
        )
        texts.append(capsys.readouterr().out.splitlines()[0])
    assert texts[0] == texts[1] and texts[0].startswith(prompt + " States")
