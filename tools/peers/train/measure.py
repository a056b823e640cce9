"""Times mamba_ssm for compare.py: reads a job on stdin, and prints each result as a JSON line."""

import gc
import json
import math
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import causal_conv1d
import mamba_ssm
import torch
from mamba_ssm.models.config_mamba import MambaConfig
from mamba_ssm.modules import mamba_simple

from tools.peers.train import batching
from tools.peers.train.batching import DENSE_LENGTH, Batch, Step

GPU = "cuda"
STATES = 16
SCAN_REPEATS = 5

Result = dict[str, Any]


class Trainer:
    """The released model on its fused path: fp32 weights, bf16 autocast, clipping, fused AdamW."""

    def __init__(self, layers: int, width: int) -> None:
        config = MambaConfig(d_model=width, n_layer=layers)
        self.model = mamba_ssm.MambaLMHeadModel(config, device=GPU, dtype=torch.float32)
        self.parameters = list(self.model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.parameters, lr=1e-5, betas=(0.9, 0.95), weight_decay=0.1, fused=True
        )
        # The optimizer takes its memory now, so that a micro-batch too large fails in the warm-up.
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        self.optimizer.step()
        self.optimizer.zero_grad()
        # Ids fall off as one over their rank, as in pm-bench.
        self.text = (config.vocab_size ** torch.rand(1 << 20, device=GPU)).long() - 1

    def add_gradients(self, batch: Batch, step_tokens: int) -> torch.Tensor:
        ids = self.text[: batch.tokens].view(batch.rows, batch.length)
        targets = self.text[1 : batch.tokens + 1]
        with torch.autocast(GPU, dtype=torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self.model(ids).logits.flatten(0, 1), targets)
        (loss * (batch.real_tokens / step_tokens)).backward()
        return loss.detach()

    def take_step(self, step: Step) -> torch.Tensor:
        tokens = sum(batch.real_tokens for batch in step)
        losses = [self.add_gradients(batch, tokens) for batch in step]
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses[-1]

    def meet_shapes(self, batches: list[Batch]) -> None:
        """Two layers are enough to compile, tune and load every kernel that these shapes need."""
        layers = self.model.backbone.layers
        self.model.backbone.layers = layers[:2]
        try:
            for rows, length in dict.fromkeys((batch.rows, batch.length) for batch in batches):
                self.add_gradients(Batch(rows, length, 1), 1)
        finally:
            self.model.backbone.layers = layers
        self.optimizer.zero_grad()

    def warm_up(self, steps: list[Step]) -> None:
        batches = sorted((batch for step in steps for batch in step), key=lambda b: -b.tokens)
        self.meet_shapes(batches)
        # A short one goes first, so that the largest must fit beside the gradients.
        fused = mock.Mock(wraps=mamba_simple.mamba_inner_fn)
        with mock.patch.object(mamba_simple, "mamba_inner_fn", fused):
            self.add_gradients(batching.batch_of([256]), 256)
        if fused.call_count != len(self.model.backbone.layers):
            raise RuntimeError("mamba_ssm left its fused path: did causal-conv1d load?")
        fused.reset_mock()  # it holds its arguments
        self.take_step(batches[:1])

    def release_memory(self) -> None:
        self.optimizer.zero_grad()
        release_memory()


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def peak_bytes() -> int:
    """Live tensors at their peak, and the context. What the allocator only caches is left out."""
    free, total = torch.cuda.mem_get_info()
    return torch.cuda.max_memory_allocated() + total - free - torch.cuda.memory_reserved()


def time_steps(trainer: Trainer, steps: list[Step]) -> Result:
    trainer.warm_up(steps)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    retries = torch.cuda.memory_stats()["num_alloc_retries"]
    started = time.perf_counter()
    losses = [trainer.take_step(step) for step in steps]
    torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    if not math.isfinite(loss := losses[-1].item()):
        raise RuntimeError("the loss is not finite")
    batches = [batch for step in steps for batch in step]
    tokens = sum(batch.real_tokens for batch in batches)
    return {
        "steps": len(steps),
        "micro_batches": len(batches),
        "micro_tokens": max(batch.tokens for batch in batches),
        "tokens": tokens,
        "padded_tokens": sum(batch.tokens for batch in batches),
        "seconds": seconds,
        "tokens_per_second": tokens / seconds,
        "peak_bytes": peak_bytes(),
        "allocator_retries": torch.cuda.memory_stats()["num_alloc_retries"] - retries,
        "loss": loss,
    }


def time_mode(trainer: Trainer, model: Result, mode: str) -> Result:
    """Shrinks the micro-batch until it fits with ease, and gives the fastest result on the way.

    On a nearly full card the allocator stops to free its cache, which costs the peer time. Later
    modes start from the size that this one ends with.
    """
    results = []
    while model["rows"] > 0:
        capacity = model["rows"] * DENSE_LENGTH
        steps = batching.plan(mode, model["steps"], capacity, model["host_bound_tokens"])
        try:
            results.append(time_steps(trainer, steps))
            if results[-1]["allocator_retries"] == 0:
                break
        except torch.cuda.OutOfMemoryError:
            pass
        print(f"{model['name']}, {mode}: {capacity} tokens crowd the card", file=sys.stderr)
        largest = max(batch.tokens for step in steps for batch in step)
        model["rows"] = math.ceil(largest / DENSE_LENGTH) * 9 // 10
        trainer.release_memory()
    if not results:
        raise RuntimeError("not even one sequence fits")
    return max(results, key=lambda result: result["tokens_per_second"])


def time_scan(channels: int, rows: int, length: int) -> Result:
    def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
        return (2 * torch.rand(shape, device=GPU, dtype=dtype) - 1).requires_grad_()

    u, delta, gate, d_out = (random(rows, channels, length) for _ in range(4))
    b, c = (random(rows, 1, STATES, length) for _ in range(2))
    a = (-random(channels, STATES, dtype=torch.float32).exp()).detach().requires_grad_()
    skip, bias = (random(channels, dtype=torch.float32) for _ in range(2))
    inputs = (u, delta, a, b, c, skip, gate, bias)
    marks = []
    for _ in range(SCAN_REPEATS + 1):
        marks.append([torch.cuda.Event(enable_timing=True) for _ in range(3)])
        marks[-1][0].record()
        out = mamba_ssm.selective_scan_fn(*inputs, delta_softplus=True)
        marks[-1][1].record()
        torch.autograd.grad(out, inputs, d_out)
        marks[-1][2].record()
    torch.cuda.synchronize()
    return {
        "forward_seconds": min(start.elapsed_time(middle) for start, middle, _ in marks[1:]) / 1e3,
        "backward_seconds": min(middle.elapsed_time(end) for _, middle, end in marks[1:]) / 1e3,
    }


def report(label: Result, measure: Callable[[], Result]) -> None:
    """One measurement's failure costs no other."""
    try:
        result = measure()
    except Exception as error:
        traceback.print_exc()
        result = {"error": f"{type(error).__name__}: {error}"[:500]}
    print(json.dumps(label | result), flush=True)


def time_model(model: Result, modes: list[str]) -> Result:
    trainer = Trainer(model["layers"], model["width"])
    for mode in modes:
        label = {"kind": "steps", "model": model["name"], "mode": mode}
        report(label, partial(time_mode, trainer, model, mode))
        trainer.release_memory()
    return {"parameters": sum(parameter.numel() for parameter in trainer.parameters)}


def describe() -> Result:
    packages = (mamba_ssm, causal_conv1d, torch)
    versions = {package.__name__: str(package.__version__) for package in packages}
    return versions | {"device": torch.cuda.get_device_name()}


def main() -> None:
    job = json.load(sys.stdin)
    torch.manual_seed(0)
    report({"kind": "versions"}, describe)
    for scan in job["scans"]:
        shape = (scan["channels"], scan["rows"], scan["length"])
        report({"kind": "scan"} | scan, partial(time_scan, *shape))
    for model in job["models"]:
        release_memory()
        report({"kind": "model", "model": model["name"]}, partial(time_model, model, job["modes"]))


if __name__ == "__main__":
    main()
