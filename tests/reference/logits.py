"""Usage: logits.py MODEL PROMPT...

Prints a record for each prompt: its ids, transformers' logits after it, and the first greedy tokens.
"""

import json
import sys
from typing import Any

import torch
import transformers

NEW_TOKENS = 8


def main(name: str, *prompts: str) -> None:
    torch.set_grad_enabled(False)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    for prompt in prompts:
        ids = tokenizer.encode(prompt)
        tokens = list(ids)
        for _ in range(NEW_TOKENS):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
        logits = model(torch.tensor([ids])).logits[0, -1].tolist()
        print(json.dumps({"event": "sample", "ids": ids, "logits": logits, "tokens": tokens[len(ids) :]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
