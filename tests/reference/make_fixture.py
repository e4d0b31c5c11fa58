#!/usr/bin/env python3
"""Writes tests/fixtures: what transformers and PyTorch make of a small GPT-2 with awkward sizes.

  initial/    random weights, gains and biases included
  gradients/  of the mean loss on the first batch, stored as a model
  adamw/      the weights after ten steps of AdamW
  muon/       the same with torch.optim.Muon on the blocks' matrices, Q, K and V apart, and Newton-Schulz in fp32
  expected.json  the batches, each token's loss, each step's loss and gradient norm, and greedy continuations
  fp8/        initial/, gradients/ and the first batch's losses again, at the multiples of 32 that fp8 needs

Usage: make_fixture.py FOLDER
"""

import copy
import json
import sys
from pathlib import Path
from unittest import mock

import torch
from transformers import GPT2Config, GPT2LMHeadModel

VOCAB, ROWS, STEPS, RATE, DECAY = 67, 3, 10, 3e-3, 0.1
PROMPT_LENGTHS, NEW_TOKENS = (1, 9, 4, 30, 2), 12


def random_model(context: int, width: int, heads: int, spread: float) -> GPT2LMHeadModel:
    config = GPT2Config(
        vocab_size=VOCAB,
        n_positions=context,
        n_embd=width,
        n_layer=2,
        n_head=heads,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=VOCAB - 1,
        eos_token_id=VOCAB - 1,
    )
    model = GPT2LMHeadModel(config).eval()
    for parameter in model.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    return model


def token_losses(model: GPT2LMHeadModel, batch: torch.Tensor) -> torch.Tensor:
    logits = model(batch[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten(), reduction="none")


def save(model: GPT2LMHeadModel, folder: Path) -> None:
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)


def train(model: GPT2LMHeadModel, batches: torch.Tensor, use_muon: bool) -> dict[str, list[float]]:
    named = dict(model.named_parameters())
    hidden = {name: p for name, p in named.items() if use_muon and ".h." in name and p.dim() == 2}
    rest = [p for name, p in named.items() if name not in hidden]
    groups = [
        {"params": [p for p in rest if p.dim() == 2], "weight_decay": DECAY},
        {"params": [p for p in rest if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, RATE, (0.9, 0.95), 1e-8)]
    parts = {name: p.data.chunk(3 if "c_attn" in name else 1, dim=1) for name, p in hidden.items()}
    if use_muon:
        matrices = [part for whole in parts.values() for part in whole]
        optimizers.append(torch.optim.Muon(matrices, RATE, DECAY, adjust_lr_fn="match_rms_adamw"))
    history: dict[str, list[float]] = {"losses": [], "norms": []}
    for batch in batches:
        model.zero_grad()
        loss = token_losses(model, batch).mean()
        torch.autograd.backward(loss)
        history["losses"].append(loss.item())
        history["norms"].append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        for name, whole in parts.items():
            for part, gradient in zip(whole, hidden[name].grad.chunk(len(whole), dim=1), strict=True):
                part.grad = gradient.clone()
        # Muon casts to torch.bfloat16 for Newton-Schulz, which would blur the oracle by percents.
        with mock.patch.object(torch, "bfloat16", torch.float32):
            for optimizer in optimizers:
                optimizer.step()
    return history


def greedy(model: GPT2LMHeadModel, prompt: torch.Tensor, penalty: float) -> list[int]:
    model.generation_config.eos_token_id = None
    rows = model.generate(
        prompt[None],
        attention_mask=torch.ones_like(prompt[None]),
        do_sample=False,
        max_new_tokens=NEW_TOKENS,
        repetition_penalty=penalty,
        pad_token_id=0,
    )
    return [int(token) for token in rows[0, len(prompt) :]]


def random_batches(model: GPT2LMHeadModel, steps: int, rows: int) -> torch.Tensor:
    return torch.randint(VOCAB, (steps, rows, model.config.n_positions + 1))


def write_fixture(folder: Path, model: GPT2LMHeadModel, batches: torch.Tensor, expected: dict[str, object]) -> None:
    """Writes the model, its gradients on the first batch, and `expected` with the batches and their first losses."""
    save(model, folder / "initial")
    losses = token_losses(model, batches[0])
    torch.autograd.backward(losses.mean())
    for parameter in model.parameters():
        parameter.data = parameter.grad
    save(model, folder / "gradients")
    record = {"batches": batches.tolist(), "token_losses": losses.tolist(), **expected}
    (folder / "expected.json").write_text(json.dumps(record, separators=(",", ":")) + "\n")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    model = random_model(context=83, width=24, heads=3, spread=0.2)
    batches = random_batches(model, STEPS, ROWS)
    prompts = [torch.randint(VOCAB, (length,)) for length in PROMPT_LENGTHS]
    expected: dict[str, object] = {
        "rate": RATE,
        "decay": DECAY,
        "prompts": [p.tolist() for p in prompts],
        "greedy": [greedy(model, p, 1.0) for p in prompts],
        "penalised": [greedy(model, p, 1.5) for p in prompts],
    }
    for name in ("adamw", "muon"):
        trained = copy.deepcopy(model)
        expected[name] = train(trained, batches, name == "muon")
        save(trained, folder / name)
    write_fixture(folder, model, batches, expected)

    # Larger weights would amplify fp8's rounding until it hid a mistake. Every target's gradient is about 1 / tokens,
    # so they would all round the same way unless that is a power of two.
    model = random_model(context=64, width=32, heads=2, spread=0.05)
    write_fixture(folder / "fp8", model, random_batches(model, steps=1, rows=4), {})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
