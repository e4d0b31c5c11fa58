"""Compares ingot with tiktoken: the same ids, then the speed on the same documents and threads.

    python3 bench/tokenizer.py GPT2_FOLDER prose.txt code.txt

ingot's time is a whole `ingot prepare`, from start-up to synced shards. tiktoken's is encoding alone, with the
tokenizer loaded and the documents in memory, by the faster of its two ways.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tiktoken
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext.openai_public import r50k_pat_str

END_OF_TEXT = 50256
DOCUMENT_CHARACTERS = 20_000
HEADER_BYTES = 1024
CHARACTERS = [range(0xD800), range(0xE000, 0x110000)]


def open_tiktoken(folder: Path) -> tiktoken.Encoding:
    os.environ["TIKTOKEN_CACHE_DIR"] = ""
    ranks = data_gym_to_mergeable_bpe_ranks(str(folder / "merges.txt"), str(folder / "vocab.json"))
    return tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})


def seeded_text(encoding: tiktoken.Encoding, seed: int) -> str:
    """Tokens run together, white space, contractions, repeats, and characters from all of Unicode."""
    rng = random.Random(seed)
    makers: list[Callable[[], str]] = [
        lambda: encoding.decode([rng.randrange(END_OF_TEXT)]),
        lambda: encoding.decode([rng.randrange(END_OF_TEXT)]).strip() * rng.randint(1, 40),
        lambda: "".join(rng.choices("  \n\n\r\t\v\f\x1c\x85\xa0\u2003\u2028\u3000\ufeff", k=rng.randint(1, 4))),
        lambda: "'" + rng.choice(["s", "t", "re", "ve", "m", "ll", "d", "S", "l", "'", ""]),
        lambda: chr(rng.randrange(0x300)),
        lambda: chr(rng.choice(rng.choice(CHARACTERS))),
    ]
    return "".join(rng.choice(makers)() for _ in range(rng.randint(0, 30)))


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


class Comparison:
    def __init__(self, ingot: Path, folder: Path, scratch: Path) -> None:
        self.ingot, self.folder, self.scratch = ingot, folder, scratch
        self.encoding = open_tiktoken(folder)

    def prepare(self, threads: int) -> Path:
        out = Path(tempfile.mkdtemp(dir=self.scratch))
        command = [self.ingot, "prepare", self.scratch / "input.jsonl", "--out", out, "--tokenizer", self.folder]
        subprocess.run(
            [*map(str, command), "--val-fraction=0", f"--threads={threads}"], check=True, capture_output=True
        )
        return out

    def check(self, name: str, documents: list[str]) -> None:
        lines = (json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in documents)
        (self.scratch / "input.jsonl").write_text("".join(lines), encoding="utf-8")
        expected = array("H")
        for text in documents:
            expected.extend([END_OF_TEXT, *self.encoding.encode_ordinary(text)])
        shards = sorted(self.prepare(1).glob("*.bin"))
        if b"".join(shard.read_bytes()[HEADER_BYTES:] for shard in shards) != expected.tobytes():
            raise SystemExit(f"{name}: the ids differ")
        print(f"{name}: {len(expected):,} ids, all equal")

    def race(self, documents: list[str], threads: int) -> None:
        """Follows `check` on the same documents."""
        megabytes = sum(len(text.encode()) for text in documents) / 1e6
        ours = best_seconds(lambda: self.prepare(threads))
        with ThreadPoolExecutor(threads) as pool:
            theirs = min(
                best_seconds(lambda: self.encoding.encode_ordinary_batch(documents, num_threads=threads)),
                best_seconds(lambda: list(pool.map(self.encoding.encode_to_numpy, documents))),
            )
        speeds = f"ingot {megabytes / ours:.1f} MB/s, tiktoken {megabytes / theirs:.1f} MB/s"
        print(f"  {threads} thread(s): {speeds}, {theirs / ours:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="has GPT-2's merges.txt and vocab.json")
    parser.add_argument("texts", type=Path, nargs="*", help="each is repeated to fill --megabytes")
    parser.add_argument("--ingot", type=Path, default=Path(__file__).resolve().parents[1] / "build/ingot")
    parser.add_argument("--megabytes", type=int, default=40)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--unicode", action="store_true", help="also compare the ids around every code point")
    parser.add_argument("--vectors", type=int, help="only print this many seeded texts with tiktoken's ids")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(options.ingot, options.folder, Path(scratch))
        encoding = comparison.encoding
        for seed in range(options.vectors or 0):
            text = seeded_text(encoding, seed)
            print(json.dumps({"text": text, "ids": encoding.encode_ordinary(text)}))
        if options.unicode:
            comparison.check("every code point", [f"{chr(c)}'s \n\n{chr(c)}" for part in CHARACTERS for c in part])
            comparison.check("seeded texts", [seeded_text(encoding, seed) for seed in range(50_000)])
        for path in options.texts:
            text = path.read_text(encoding="utf-8-sig")
            documents = [text[at : at + DOCUMENT_CHARACTERS] for at in range(0, len(text), DOCUMENT_CHARACTERS)]
            documents *= max(1, round(options.megabytes * 1e6 / len(text.encode())))
            comparison.check(path.name, documents)
            for threads in options.threads:
                comparison.race(documents, threads)


if __name__ == "__main__":
    main()
