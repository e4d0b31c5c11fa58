"""Prints transformers' greedy continuation of a prompt for each model folder, as ingot's `sample` records."""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def main(prompt: str, *folders: str) -> None:
    for folder in folders:
        model = AutoModelForCausalLM.from_pretrained(folder)
        ids = torch.tensor([AutoTokenizer.from_pretrained(folder)(prompt).input_ids])
        settings = model.generation_config
        has_length = settings.max_new_tokens is not None or settings.max_length not in (None, 20)
        length = {} if has_length else {"max_length": model.config.n_positions}
        row = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **length)[0]
        tokens = row[ids.shape[1] :].tolist()
        ends = settings.eos_token_id if isinstance(settings.eos_token_id, list) else [settings.eos_token_id]
        print(json.dumps({"event": "sample", "tokens": tokens[:-1] if tokens[-1] in ends else tokens}))


if __name__ == "__main__":
    main(*sys.argv[1:])
