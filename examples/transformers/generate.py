"""Continues prompts with a Transformers model, sampling with Tombola. Needs `pip install torch transformers`."""

import argparse

import tombola.transformers
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--seed", type=int, default=0, help="of the first prompt; the others count on from it")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 is greedy")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(arguments.model).to("cuda" if torch.cuda.is_available() else "cpu")
    tombola.transformers.enable(model)

    batch = tokenizer(arguments.prompts, padding=True, return_tensors="pt").to(model.device)
    seeds = [arguments.seed + row for row in range(len(arguments.prompts))]
    sampling = {"temperature": arguments.temperature, "top_k": 50, "top_p": 0.9} if arguments.temperature else {}
    tokens = model.generate(
        **batch,
        do_sample=bool(sampling),
        seed=seeds,
        max_new_tokens=arguments.steps,
        pad_token_id=tokenizer.pad_token_id,
        **sampling,
    )
    for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
        print(text)


if __name__ == "__main__":
    main()
