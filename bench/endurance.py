"""What only a long run shows."""

import random
import time
from functools import partial
from pathlib import Path

from harness import Bench, Checks, Shape, Verdict, documents, same_checkpoint

KILLS, STEPS = 200, 20_000


def line(bench: Bench, name: str) -> list[object]:
    """A run that also validates, samples and saves often."""
    text = bench.folder / "endurance.txt"
    text.write_text("".join(documents(100)))
    return [
        *("train", "--resume", bench.folder / name, "--data", text, "--tokenizer=bytes", "--device=cpu"),
        *Shape(2, 2, 64, 4, 64).options(),
        *("--val-every=10", "--val-tokens=256", "--sample-every=20", "--max-new-tokens=4"),
    ]


def kills(bench: Bench) -> Verdict:
    """With a save every third step, a good part of the kills land in one."""
    dice, more = random.Random(0), ["--steps=1000000", "--checkpoint-every=3", "--optimizer=muon"]
    command, in_a_save = line(bench, "killed"), 0
    for _ in range(KILLS):
        with bench.start(*command, *more) as process:
            time.sleep(dice.uniform(0, 0.3))
            if process.poll() is not None:
                return False, f"a resume exited with {process.returncode}"
            process.kill()
        in_a_save += (bench.folder / "killed/.ingot-tmp").exists()
    last = max(int(path.name[5:]) for path in (bench.folder / "killed").glob("step-*")) + 10
    for name in ("killed", "spared"):
        bench.ingot(*line(bench, name), *more, f"--stop-after={last}", f"--checkpoint-every={last}")
    same = same_checkpoint(bench.folder / "killed", bench.folder / "spared")
    return same, f"{in_a_save} left a save unfinished; at step {last} the bytes {'are equal' if same else 'differ'}"


def resident_memory(bench: Bench) -> Verdict:
    """Read just before every 2,000th step's save, when no report is being drawn."""
    sizes = []
    with bench.start(*line(bench, "long"), f"--steps={STEPS}", "--log-every=1") as process:
        for text in process.stdout or []:
            if text.startswith("step ") and int(text[5:].split("/")[0]) % 2000 == 1900:
                sizes.append(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 2**20)
    flat = not process.returncode and max(sizes) - sizes[0] < 1
    return flat, "MiB: " + " ".join(f"{size:.1f}" for size in sizes)


def jobs(bench: Bench) -> dict[str, Checks]:
    return {
        "endurance": {
            f"{KILLS} kills": partial(kills, bench),
            f"memory over {STEPS:,} steps": partial(resident_memory, bench),
        }
    }
