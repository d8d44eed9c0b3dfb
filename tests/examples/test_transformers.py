import pathlib
import sys

import pytest
import torch

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "examples/transformers"))
from generate import generate, load  # noqa: E402

PROMPTS = ["The President of the United", "For breakfast I like to eat a bowl of", "Once"]
STEPS = 12


@pytest.fixture(scope="module")
def gpt2():
    try:
        tokenizer, model = load("openai-community/gpt2")
    except OSError as error:
        pytest.exit(f"skipped: GPT-2 could not be fetched: {error}", returncode=77)
    return model, lambda prompts: tokenizer(prompts, padding=True, return_tensors="pt").to(model.device)


def test_greedy_output_equals_that_of_transformers(gpt2):
    model, encode = gpt2
    ours = generate(model, encode(PROMPTS), [0, 0, 0], STEPS, temperature=0)
    theirs = model.generate(**encode(PROMPTS), do_sample=False, max_new_tokens=STEPS, pad_token_id=50256)
    assert torch.equal(ours.long(), theirs[:, -STEPS:])


def test_so_does_greedy_output_with_a_penalty(gpt2):
    model, encode = gpt2
    batch = encode(["The cat sat on the mat. The cat sat on"])
    ours = generate(model, batch, [0], STEPS, temperature=0, repetition_penalty=1.3)
    theirs = model.generate(**batch, do_sample=False, max_new_tokens=STEPS, repetition_penalty=1.3, pad_token_id=50256)
    assert torch.equal(ours.long(), theirs[:, -STEPS:])


def test_each_row_follows_its_own_seed(gpt2):
    model, encode = gpt2
    first, other, again = generate(model, encode(["Once upon a"] * 3), [1, 2, 1], STEPS, top_k=50).tolist()
    assert first == again != other
