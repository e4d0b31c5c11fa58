#!/usr/bin/env python3
"""Runs ingot beside the PyTorch peer on this machine, and ends on one table. A failed check hides no other.

  compare.py gpu-check     the GPU tests, compute-sanitizer, an exact resume, learning and speed in bf16
  compare.py gpu-targets   speed in bf16 and fp8, fp8's loss, the fast recipe and HellaSwag
  compare.py gpu-sampling  the padded and the cached sampler
  compare.py gpu-sizes     gpt2-medium and gpt2-large
  compare.py cpu           training and decoding on the CPU

The GPU jobs train on the Python sources installed beside this interpreter, so they need no network if the tokenizer is
in the Hugging Face cache or --tokenizer names its folder. Logs stay in BUILD/compare.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Verdict = tuple[bool | None, str]  # None: could not be checked here
Checks = dict[str, Callable[[], Verdict]]


@dataclass(frozen=True)
class Shape:
    layers: int = 12
    heads: int = 12
    width: int = 768
    batch: int = 64
    seq: int = 1024

    def options(self) -> list[str]:
        return [f"--{name}={value}" for name, value in vars(self).items()]


@dataclass(frozen=True)
class Bench:
    build: Path
    tokenizer: str
    rehearse: bool  # tiny shapes with the peer on the CPU, to try this script on the host shim

    @property
    def folder(self) -> Path:
        return self.build / "compare"

    @property
    def steps(self) -> int:
        return 60 if self.rehearse else 600

    def shape(self, shape: Shape) -> Shape:
        return Shape(1, 2, 32, 4, 32) if self.rehearse else shape

    def run(self, *command: object, stdin: str = "") -> str:
        words = [str(word) for word in command]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=300, check=False)
        with (self.folder / "commands.log").open("a") as log:
            log.write(f"$ {' '.join(words)}\n{done.stdout}{done.stderr}\n")
        if done.returncode:
            print(done.stdout[-1500:], done.stderr[-1500:], flush=True)
            raise RuntimeError(f"{Path(words[0]).name} exited with {done.returncode}")
        return done.stdout

    def ingot(self, *arguments: object, stdin: str = "") -> str:
        return self.run(self.build / "ingot", *arguments, stdin=stdin)

    def peer(self, job: str, shape: Shape, *more: object) -> Record:
        place = ["--device=cpu", "--mode=eager", "--vocab=320"] if self.rehearse else []
        result: Record = json.loads(
            self.run(sys.executable, Path(__file__).with_name("torch_gpt2.py"), job, *shape.options(), *more, *place)
        )
        return result

    def timed(self, shape: Shape, *more: object) -> Record:
        """The first record of `ingot bench`."""
        small = ["--tokenizer=bytes"] if self.rehearse else []
        result: Record = json.loads(self.ingot("bench", "--json", *shape.options(), *more, *small).splitlines()[0])
        return result


@cache
def corpus(bench: Bench) -> Path:
    sources = sorted(
        p
        for p in Path(sysconfig.get_path("purelib")).rglob("*.py")
        if "transformers/models" not in str(p) and 1000 < p.stat().st_size < 200_000
    )
    texts = list(
        dict.fromkeys(
            p.read_text(errors="replace").replace("    ", "\t") for p in sources[: 200 if bench.rehearse else None]
        )
    )
    random.Random(0).shuffle(texts)
    lines = bench.folder / "corpus.jsonl"
    lines.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    bench.ingot(
        "prepare", lines, "--out", bench.folder / "corpus", "--tokenizer", bench.tokenizer, "--val-fraction=0.02"
    )
    return bench.folder / "corpus"


def train(bench: Bench, name: str, *more: object) -> dict[str, list[Record]]:
    """Starts or continues a run of GPT-2 124M, and returns its records by event."""
    shape, run = bench.shape(Shape()), bench.folder / name
    bench.ingot(
        "train",
        "--resume",
        run,
        "--data",
        corpus(bench),
        "--device=cuda",
        *shape.options(),
        f"--steps={bench.steps}",
        f"--val-tokens={16 * shape.batch * shape.seq}",
        "--val-every=300",
        "--sample-every=300",
        "--keep=1",
        "--checkpoint-every=0",
        *more,
    )
    events: dict[str, list[Record]] = {}
    for line in (run / "metrics.jsonl").read_text().splitlines():
        record = json.loads(line)
        events.setdefault(record["event"], []).append(record)
    return events


@cache
def peer_learning(bench: Bench) -> Record:
    return bench.peer("learn", bench.shape(Shape()), "--data", corpus(bench), f"--steps={bench.steps}")


def test_program(bench: Bench, name: str) -> Verdict:
    output = bench.run(bench.build / "tests" / name)
    return "SKIPPED" not in output or bench.rehearse, f"{output.count('[       OK ]')} passed"


def sanitizer(bench: Bench, tool: str) -> Verdict:
    if not shutil.which("compute-sanitizer"):
        return None, "compute-sanitizer is not on PATH"
    # Races are looked for in our own kernels alone; the libraries' trip the tool and take minutes.
    only = ["--kernel-name-exclude", "regex=cudnn|cutlass|xmma|nvjet|gemm|gemv"] if tool == "racecheck" else []
    for precision in ("bf16", "fp8"):
        bench.run(
            "compute-sanitizer",
            f"--tool={tool}",
            "--error-exitcode=9",
            "--report-api-errors=no",
            *only,
            bench.build / "ingot",
            "train",
            "--data",
            __file__,
            "--tokenizer=bytes",
            "--out",
            bench.folder / f"{tool}-{precision}",
            *Shape(1, 2, 96, 2, 48).options(),
            "--steps=2",
            "--max-new-tokens=2",
            "--val-tokens=96",
            "--device=cuda",
            f"--precision={precision}",
        )
    return True, "no errors"


def exact_resume(bench: Bench) -> Verdict:
    train(bench, "straight", "--stop-after=30")
    train(bench, "bf16", "--stop-after=15")
    train(bench, "bf16", "--stop-after=30")
    same = all(
        (bench.folder / "straight/latest" / name).read_bytes() == (bench.folder / "bf16/latest" / name).read_bytes()
        for name in ("model.safetensors", "optimizer.safetensors")
    )
    return same, f"stopped at 15; at 30 the bytes {'are equal' if same else 'differ'}"


def learning(bench: Bench) -> Verdict:
    events, theirs = train(bench, "bf16"), peer_learning(bench)["loss"]
    ours = events["val"][-1]["loss"]
    return (
        ours <= 1.02 * theirs,
        f"{ours:.4f} against {theirs:.4f}; samples padded {events['padding'][-1]['overhead']:.1f}x",
    )


def fp8_learning(bench: Bench) -> Verdict:
    narrow, wide = train(bench, "fp8", "--precision=fp8")["val"][-1]["loss"], train(bench, "bf16")["val"][-1]["loss"]
    return narrow <= 1.01 * wide, f"{narrow:.4f} against bf16's {wide:.4f}"


def fast_recipe(bench: Bench) -> Verdict:
    events, theirs = (
        train(bench, "fast", "--recipe=fast", f"--steps={bench.steps * 3 // 8}", "--precision=fp8"),
        peer_learning(bench),
    )
    loss, seconds = events["val"][-1]["loss"], sum(record["step_ms"] for record in events["train"]) / 1e3
    return (
        loss <= theirs["loss"] and 4 * seconds <= theirs["seconds"],
        f"{loss:.4f} in {seconds:.1f} s against {theirs['loss']:.4f} in {theirs['seconds']:.1f} s",
    )


def start_up(bench: Bench) -> Verdict:
    command = [
        bench.build / "ingot",
        "train",
        "--data",
        corpus(bench),
        "--out",
        bench.folder / "start",
        "--device=cuda",
        *bench.shape(Shape()).options(),
    ]
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as process:
        stepped = any(line.startswith("step ") for line in process.stdout or [])
        seconds = time.perf_counter() - start
        process.kill()
    return stepped and seconds < 10, f"{seconds:.1f} s to the first step"


def ratio(ours: Record, theirs: Record, least: float) -> Verdict:
    times = theirs["ms"] / ours["ms"]
    return times >= least, f"{times:.2f}x (wanted {least}x): {ours['ms']:.1f} ms against {theirs['ms']:.1f}"


@cache
def peer_speed(bench: Bench, shape: Shape, accumulate: int) -> Record:
    return bench.peer("speed", shape, f"--accumulate={accumulate}")


def gpu_speed(bench: Bench, shape: Shape, precision: str, least: float) -> Verdict:
    shape, accumulate = bench.shape(shape), 8
    ours = bench.timed(
        shape,
        "--device=cuda",
        "--profile",
        f"--precision={precision}",
        f"--tokens-per-step={accumulate * shape.batch * shape.seq}",
    )
    passed, text = ratio(ours, peer_speed(bench, shape, accumulate), least)
    return passed, f"{text}; {ours['tokens_per_s']:,.0f} tokens/s in {ours['bytes'] / 1e9:.1f} GB"


def sampling(bench: Bench, sampler: str, device: str, rows: int, least: float) -> Verdict:
    shape, both = bench.shape(Shape()), [f"--device={device}", f"--samples={rows}"]
    return ratio(
        bench.timed(shape, f"--sampler={sampler}", *both),
        bench.peer("padded" if sampler == "padded" else "generate", shape, *both),
        least,
    )


def hellaswag_time(bench: Bench) -> Verdict:
    dice = random.Random(0)

    def words(least: int, most: int) -> str:
        return " ".join(dice.choices(["a", "is", "on", "to"], k=1 if bench.rehearse else dice.randint(least, most)))

    items = bench.folder / "items.jsonl"
    items.write_text(
        "".join(
            json.dumps({"ctx": words(15, 90), "endings": [words(8, 50) for _ in range(4)], "label": 0}) + "\n"
            for _ in range(10 if bench.rehearse else 10_000)
        )
    )
    train(bench, "bf16")
    start = time.perf_counter()
    bench.ingot("eval", "--from", bench.folder / "bf16", "--device=cuda", "--hellaswag", items)
    seconds = time.perf_counter() - start
    return seconds < 3, f"{seconds:.1f} s, loading and compiling included"


def cpu_speed(bench: Bench, shape: Shape, vocab: int, least: float) -> Verdict:
    steps = f"--steps={5 if vocab > 257 else 15}"
    peers = [
        bench.peer("speed", shape, "--device=cpu", f"--mode={mode}", f"--vocab={vocab}", steps)
        for mode in ("eager", "compile")
    ]
    ours = bench.timed(shape, "--device=cpu", "--profile", steps, f"--tokenizer={'gpt2' if vocab > 257 else 'bytes'}")
    passed, text = ratio(ours, min(peers, key=lambda peer: peer["ms"]), least)
    return passed, f"{text}; {ours['tokens_per_s']:,.0f} tokens/s"


def list_checks(bench: Bench) -> dict[str, Checks]:
    sizes = {"124M": Shape(), "medium": Shape(24, 16, 1024, 32), "large": Shape(36, 20, 1280, 16)}
    small = Shape(4, 4, 128, 16, 128)
    return {
        "gpu-check": {
            **{name: partial(test_program, bench, name) for name in ("test_cuda_ops", "test_cuda_training")},
            **{tool: partial(sanitizer, bench, tool) for tool in ("memcheck", "racecheck")},
            "exact resume": partial(exact_resume, bench),
            "validation loss": partial(learning, bench),
            "124M bf16": partial(gpu_speed, bench, sizes["124M"], "bf16", 1.0),
            "start-up": partial(start_up, bench),
        },
        "gpu-targets": {
            "124M bf16": partial(gpu_speed, bench, sizes["124M"], "bf16", 1.1),
            "two ranks on one card": partial(test_program, bench, "test_cuda_ranks"),
            "124M fp8": partial(gpu_speed, bench, sizes["124M"], "fp8", 1.5),
            "fp8 validation loss": partial(fp8_learning, bench),
            "fast recipe": partial(fast_recipe, bench),
            "HellaSwag": partial(hellaswag_time, bench),
        },
        "gpu-sampling": {
            "padded round": partial(sampling, bench, "padded", "cuda", 4, 1.5),
            "cached round": partial(sampling, bench, "cached", "cuda", 4, 5.0),
        },
        "gpu-sizes": {
            f"{name} {precision}": partial(gpu_speed, bench, sizes[name], precision, least)
            for name in ("medium", "large")
            for precision, least in (("bf16", 1.05), ("fp8", 1.4))
        },
        "cpu": {
            "124M at (4, 256)": partial(cpu_speed, bench, Shape(batch=4, seq=256), 50304, 1.3),
            "0.8M at (16, 128)": partial(cpu_speed, bench, small, 257, 1.5),
            "1.5M, width 160, at (1, 2048)": partial(
                cpu_speed, bench, replace(small, width=160, batch=1, seq=2048), 257, 1.5
            ),
            "11M at (8, 256)": partial(cpu_speed, bench, Shape(6, 6, 384, 8, 256), 257, 1.5),
            "30M at (4, 256)": partial(cpu_speed, bench, Shape(6, 6, 384, 4, 256), 50304, 1.5),
            "124M cached round, 4 rows": partial(sampling, bench, "cached", "cpu", 4, 2.0),
            "124M cached round, 1 row": partial(sampling, bench, "cached", "cpu", 1, 1.0),
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=list_checks(Bench(Path(), "", False)))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--tokenizer", default="gpt2")
    parser.add_argument("--rehearse", action="store_true", help="tiny shapes, whose verdicts mean nothing")
    options = parser.parse_args()
    bench = Bench(options.build.resolve(), options.tokenizer, options.rehearse)
    shutil.rmtree(bench.folder, ignore_errors=True)
    bench.folder.mkdir()
    rows = []
    for name, check in list_checks(bench)[options.job].items():
        start = time.perf_counter()
        try:
            passed, text = check()
        except (RuntimeError, OSError, KeyError, ValueError, subprocess.TimeoutExpired) as error:
            passed, text = False, repr(error)
        word = "skip" if passed is None else "ok" if passed else "FAIL"
        rows.append(f"{word:<5}{name:<31}{time.perf_counter() - start:4.0f} s  {text}")
        print(rows[-1], file=sys.stderr, flush=True)
    print("", *rows, sep="\n")
    return int(any(row.startswith("FAIL") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
