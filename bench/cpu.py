"""A step and a round of samples on the CPU, beside PyTorch and the memory's limit."""

from dataclasses import replace
from functools import partial

from harness import Bench, Checks, Shape, Verdict, ratio, sampling


def step(bench: Bench, shape: Shape, vocab: int, least: float) -> Verdict:
    steps = f"--steps={3 if vocab > 257 else 15}"
    peers = [
        bench.peer("speed", shape, "--device=cpu", f"--mode={mode}", f"--vocab={vocab}", steps)
        for mode in ("eager", "compile")
    ]
    ours = bench.timed(shape, "--device=cpu", "--profile", steps, f"--tokenizer={'gpt2' if vocab > 257 else 'bytes'}")
    passed, text = ratio(ours, min(peers, key=lambda peer: peer["ms"]), least)
    return passed, f"{text}; {ours['tokens_per_s']:,.0f} tokens/s"


def bandwidth(bench: Bench) -> Verdict:
    record = bench.run(bench.build / "bench/bandwidth").record()
    share = record["limit_ms"] / record["ms"]
    return share >= 0.8, f"{share:.0%} (wanted 80%): {record['ms']:.1f} ms a token, {record['limit_ms']:.1f} to read"


def jobs(bench: Bench) -> dict[str, Checks]:
    small = Shape(4, 4, 128, 16, 128)
    return {
        "cpu": {
            "355M at (1, 256)": partial(step, bench, Shape(24, 16, 1024, 1, 256), 50304, 1.3),
            "124M at (4, 256)": partial(step, bench, Shape(batch=4, seq=256), 50304, 1.3),
            "0.8M at (16, 128)": partial(step, bench, small, 257, 1.5),
            "1.5M, width 160, at (1, 2048)": partial(
                step, bench, replace(small, width=160, batch=1, seq=2048), 257, 1.5
            ),
            "11M at (8, 256)": partial(step, bench, Shape(6, 6, 384, 8, 256), 257, 1.5),
            "30M at (4, 256)": partial(step, bench, Shape(6, 6, 384, 4, 256), 50304, 1.5),
            "124M cached round, 4 rows": partial(sampling, bench, "cached", "cpu", 4, 2.0),
            "124M cached round, 1 row": partial(sampling, bench, "cached", "cpu", 1, 1.0),
            "1 row, of the memory's limit": partial(bandwidth, bench),
        },
    }
