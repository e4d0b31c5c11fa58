"""Checks a JSON list of examples against transformers: a text's ids from a folder, and from ingot's saved copy."""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer


def main(path: str) -> None:
    wrong = []
    for check in json.loads(Path(path).read_text(encoding="utf-8")):
        given, saved = (AutoTokenizer.from_pretrained(check[key]) for key in ("folder", "saved"))
        for tokenizer in given, saved:
            ids = " ".join(map(str, tokenizer(check["text"]).input_ids))
            if ids != check["ids"]:
                wrong.append(f"{tokenizer.name_or_path}: {ids}")
        if (saved.eos_token_id, saved.pad_token_id) != (check["end_of_text"], given.pad_token_id):
            wrong.append(f"{saved.name_or_path}: eos {saved.eos_token_id}, pad {saved.pad_token_id}")
    if wrong:
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    main(sys.argv[1])
