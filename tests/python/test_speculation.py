"""GPT-2 writes the same text with and without drafts from DistilGPT-2."""

import pytest
import tombola
import torch
import transformers

PROMPT = "The first thing that a visitor to the city sees is"
LENGTH, DRAFTS = 14, 3


@pytest.fixture(scope="module")
def models():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
        target = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
        draft = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"a model could not be fetched: {error}")
    return tokenizer(PROMPT).input_ids, target, draft


@torch.inference_mode()
def last_logits(model, text, count):
    return model(torch.tensor([text]), logits_to_keep=count).logits[0]


@pytest.mark.parametrize("stable", [False, True])
def test_speculation_does_not_change_the_text(models, stable):
    prompt, target, draft = models
    request = {"seed": 7, "stable": stable, "temperature": 0.7, "top_p": 0.9, "prompt_length": len(prompt)}
    request |= {"repetition_penalty": 1.2, "frequency_penalty": 0.3}

    def after(text):
        return request | {"position": len(text), "history": torch.tensor([text])}

    # A model's last bits depend on how many tokens it is given at once, so both runs take their logits from here.
    logits_after = {}
    text, counts = list(prompt), []
    while len(text) < len(prompt) + LENGTH:
        guess = list(text)
        for _ in range(DRAFTS):
            guess.append(tombola.sample(last_logits(draft, guess, 1), **after(guess)).item())
        logits = last_logits(target, guess, DRAFTS + 1)
        logits_after |= {tuple(guess[: len(text) + depth]): logits[depth : depth + 1] for depth in range(DRAFTS + 1)}
        tokens, count = tombola.sample_speculative(
            logits, torch.tensor([0, DRAFTS + 1]), torch.tensor(guess[-DRAFTS - 1 :]),
            groups=1, steps=DRAFTS + 1, **after(text),
        )  # fmt: skip
        text += tokens[0, : count.item()].tolist()
        counts.append(count.item())

    for length in range(len(prompt), len(text)):
        assert tombola.sample(logits_after[tuple(text[:length])], **after(text[:length])).item() == text[length]
    assert min(counts) <= DRAFTS and max(counts) > 1, "some drafts should pass, and some fail"
