"""Continues prompts with a Transformers model, sampling with Tombola. Needs `pip install torch transformers`."""

from __future__ import annotations

import argparse
from typing import Any

import tombola
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.no_grad()
def generate(model: Any, batch: Any, seeds: list[int], steps: int, **options: float) -> torch.Tensor:
    """Gives the new tokens of a batch that is padded on the left. `options` go to `tombola.sample`."""
    ids, attention = batch["input_ids"], batch["attention_mask"]
    rows, width = ids.shape
    # Negative entries of the history are padding.
    history = torch.cat([ids.masked_fill(attention == 0, -1), ids.new_full((rows, steps), -1)], dim=1).int()
    seed, tokens = torch.tensor(seeds, device=ids.device), ids.new_empty(rows)
    ended, end, cache = torch.zeros_like(tokens, dtype=torch.bool), model.config.eos_token_id, None

    for step in range(steps):
        positions = (attention.cumsum(dim=1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model(ids, attention_mask=attention, position_ids=positions, past_key_values=cache)
        tombola.sample(output.logits[:, -1], tokens, seed, step, history=history, prompt_length=width, **options)
        tombola.synchronize()
        ended |= tokens == end
        history[:, width + step] = tokens.masked_fill_(ended, end)
        ids, cache = tokens[:, None], output.past_key_values
        attention = torch.cat([attention, attention.new_ones(rows, 1)], dim=1)
    return history[:, width:]


def load(name: str) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return tokenizer, AutoModelForCausalLM.from_pretrained(name).to("cuda" if torch.cuda.is_available() else "cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--seed", type=int, default=0, help="of the first prompt; the others count on from it")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy")
    arguments = parser.parse_args()

    tokenizer, model = load(arguments.model)
    batch = tokenizer(arguments.prompts, padding=True, return_tensors="pt").to(model.device)
    seeds = [arguments.seed + row for row in range(len(arguments.prompts))]
    tokens = generate(model, batch, seeds, arguments.steps, temperature=arguments.temperature, top_k=50, top_p=0.9)
    for prompt, text in zip(arguments.prompts, tokenizer.batch_decode(tokens, skip_special_tokens=True)):
        print(prompt + text)


if __name__ == "__main__":
    main()
