"""Usage: resave_checkpoint.py CHECKPOINT OUT

Opens a checkpoint with stock transformers, whose warnings go to stderr, and saves it again in shards of each float
type, as OUT/float32, OUT/float16 and OUT/bfloat16.
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


def main(checkpoint: str, out: Path) -> None:
    loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, output_loading_info=True)
    model, report = loaded
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    config = model.config
    assert not any(report.values()), report
    assert model.dtype == torch.float32
    assert torch.equal(model.lm_head.weight, model.transformer.wte.weight)
    assert config.bos_token_id == config.eos_token_id == tokenizer.eos_token_id == len(tokenizer) - 1
    assert config.embd_pdrop == config.attn_pdrop == config.resid_pdrop == 0

    generate = transformers.pipeline("text-generation", model=checkpoint, device="cpu")
    assert generate("Hé")[0]["generated_text"].startswith("Hé")

    for dtype in ("float32", "float16", "bfloat16"):
        model.to(getattr(torch, dtype)).save_pretrained(out / dtype, max_shard_size="4KB")
        tokenizer.save_pretrained(out / dtype)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
