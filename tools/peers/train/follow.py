"""Trains mamba_ssm's Mamba-2 as one of our runs was trained, for convergence.py.

python3 -m tools.peers.train.follow FOLDER TUNINGS prints each step's loss as a JSON line.
"""

import json
import sqlite3
import sys
from contextlib import closing
from itertools import accumulate
from pathlib import Path

import torch
from safetensors.torch import load_file

from tools.peers.train import compiling
from tools.peers.train.model import GPU, new_model, sequence_indices

CHUNK_TOKENS = 256
NO_TARGET = -1

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # ids, targets and seq_idx


def load_model(folder: Path) -> torch.nn.Module:
    config = json.loads((folder / "config.json").read_text())
    model = new_model(
        "mamba2", config["num_hidden_layers"], config["hidden_size"], config["vocab_size"]
    )
    weights = load_file(folder / "model.safetensors")
    table = weights.pop("backbone.embeddings.weight")
    model.load_state_dict(weights | {"backbone.embedding.weight": table, "lm_head.weight": table})
    return model


def load_batches(path: Path) -> list[Batch]:
    """Each step is one row. A document without targets pads all to one length."""
    steps = [json.loads(line) for line in path.read_text().splitlines()]
    longest = max(sum(len(document["ids"]) for document in step) for step in steps)
    length = -(-longest // CHUNK_TOKENS) * CHUNK_TOKENS
    batches = []
    for step in steps:
        ids, targets = (
            [n for document in step for n in document[key]] for key in ("ids", "targets")
        )
        ends = accumulate(len(document["ids"]) for document in step)
        padding = length - len(ids)
        batches.append(
            (
                torch.tensor([ids + [0] * padding], device=GPU),
                torch.tensor(targets + [NO_TARGET] * padding, device=GPU),
                sequence_indices([end for end in ends if end < length], 1, length),
            )
        )
    return batches


def new_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    """As pm-train's defaults."""
    groups: dict[bool, list[torch.Tensor]] = {True: [], False: []}
    for name, parameter in model.named_parameters():
        groups[name.endswith(("_proj.weight", "conv1d.weight"))].append(parameter)
    settings = [{"params": group, "weight_decay": 0.1 * decays} for decays, group in groups.items()]
    return torch.optim.AdamW(settings, betas=(0.9, 0.95), eps=1e-8, fused=True)


def find_gradients(model: torch.nn.Module, batch: Batch) -> torch.Tensor:
    ids, targets, seq_idx = batch
    model.zero_grad()
    with torch.autocast(GPU, dtype=torch.bfloat16):
        logits = model(ids, seq_idx=seq_idx).logits[0]
        loss = torch.nn.functional.cross_entropy(logits, targets, ignore_index=NO_TARGET)
    loss.backward()
    return loss.detach()


def main() -> None:
    folder, tunings = Path(sys.argv[1]), sys.argv[2]
    model, batches = load_model(folder / "start/model"), load_batches(folder / "steps.jsonl")
    with closing(sqlite3.connect(folder / "ours-0/run.db")) as database:
        rates = [rate for (rate,) in database.execute("SELECT lr FROM steps ORDER BY step")]
    if tunings:
        compiling.load_tunings(Path(tunings))
    compiling.prepare([lambda: find_gradients(model, batches[0])])
    optimizer = new_optimizer(model)
    for batch, rate in zip(batches, rates, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = rate
        loss = find_gradients(model, batch)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        print(json.dumps({"loss": loss.item()}), flush=True)


if __name__ == "__main__":
    main()
