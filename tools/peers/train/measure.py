"""Times mamba_ssm for compare.py.

It reads a job as a line on stdin, and prints each result as a JSON line. While its kernels compile
it leaves the GPU alone: it prints "compiling" then, and goes on once stdin is closed.
"""

import gc
import json
import math
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import causal_conv1d
import mamba_ssm
import torch
from mamba_ssm.modules import mamba2, mamba_simple
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

from tools.peers.train import batching, compiling
from tools.peers.train.batching import DENSE_LENGTH, Batch, Step
from tools.peers.train.model import GPU, new_model, sequence_indices

SCAN_REPEATS = 5
FUSED_PATHS = {
    "mamba": (mamba_simple, "mamba_inner_fn"),
    "mamba2": (mamba2, "mamba_split_conv1d_scan_combined"),
}

Result = dict[str, Any]
Scan = tuple[Callable[[], torch.Tensor], tuple[torch.Tensor, ...]]  # and what it differentiates


@cache
def boundaries(batch: Batch) -> dict[str, torch.Tensor]:
    """Made before the timed steps, as a data loader would."""
    if batch.starts is None:
        return {}
    return {"seq_idx": sequence_indices(batch.starts, batch.rows, batch.length)}


class Trainer:
    """The released model on its fused path: fp32 weights, bf16 autocast, clipping, fused AdamW."""

    def __init__(self, arch: str, layers: int, width: int) -> None:
        self.arch = arch
        self.model = new_model(arch, layers, width, 50277)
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
        self.text = (self.model.config.vocab_size ** torch.rand(1 << 20, device=GPU)).long() - 1

    def ids(self, batch: Batch) -> torch.Tensor:
        return self.text[: batch.tokens].view(batch.rows, batch.length)

    def add_gradients(self, batch: Batch, step_tokens: int) -> torch.Tensor:
        targets = self.text[1 : batch.tokens + 1]
        with torch.autocast(GPU, dtype=torch.bfloat16):
            # No name holds the logits, so that they are freed before backward.
            loss = torch.nn.functional.cross_entropy(
                self.model(self.ids(batch), **boundaries(batch)).logits.flatten(0, 1), targets
            )
        (loss * (batch.real_tokens / step_tokens)).backward()
        return loss.detach()

    def take_step(self, step: Step) -> torch.Tensor:
        tokens = sum(batch.real_tokens for batch in step)
        losses = [self.add_gradients(batch, tokens) for batch in step]
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses[-1]

    def meet_shapes(self, batches: list[Batch], with_head: bool = False) -> None:
        """Two layers call every kernel that these shapes need. The head calls none of Triton's."""
        layers = self.model.backbone.layers
        self.model.backbone.layers = layers[:2]
        try:
            for batch in {(batch.rows, batch.length): batch for batch in batches}.values():
                if with_head:
                    self.add_gradients(batch, batch.real_tokens)
                    continue
                with torch.autocast(GPU, dtype=torch.bfloat16):
                    hidden = self.model.backbone(self.ids(batch), **boundaries(batch))
                hidden.backward(torch.ones_like(hidden))
        finally:
            self.model.backbone.layers = layers
        self.optimizer.zero_grad()

    def warm_up(self, steps: list[Step]) -> None:
        batches = sorted((batch for step in steps for batch in step), key=lambda b: -b.tokens)
        for batch in batches:
            boundaries(batch)
        compiling.prepare([partial(self.meet_shapes, batches)])
        self.meet_shapes(batches, with_head=True)
        # Another goes first, so that the largest must fit beside the gradients.
        module, name = FUSED_PATHS[self.arch]
        fused, calls = getattr(module, name), []

        def counted(*arguments: Any, **settings: Any) -> Any:
            calls.append(name)
            return fused(*arguments, **settings)

        with mock.patch.object(module, name, counted):
            self.add_gradients(batches[-1], batches[-1].real_tokens)
        if len(calls) != len(self.model.backbone.layers):
            raise RuntimeError("mamba_ssm left its fused path: did causal-conv1d load?")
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


def steps_of(model: Result, mode: str) -> list[Step]:
    capacity = model["rows"] * DENSE_LENGTH
    return batching.plan(mode, model["steps"], capacity, model["host_bound_tokens"])


def time_mode(trainer: Trainer, model: Result, mode: str) -> Result:
    """Shrinks the micro-batch until it fits with ease, and gives the fastest result on the way.

    On a nearly full card the allocator stops to free its cache, which costs the peer time. Later
    modes start from the size that this one ends with.
    """
    results = []
    while model["rows"] > 0:
        capacity = model["rows"] * DENSE_LENGTH
        steps = steps_of(model, mode)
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


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return (2 * torch.rand(shape, device=GPU, dtype=dtype) - 1).requires_grad_()


def random_rates(*shape: int) -> torch.Tensor:
    return (-random(*shape, dtype=torch.float32).exp()).detach().requires_grad_()


def selective_scan(channels: int, rows: int, length: int) -> Scan:
    u, delta, gate = (random(rows, channels, length) for _ in range(3))
    b, c = (random(rows, 1, 16, length) for _ in range(2))
    skip, bias = (random(channels, dtype=torch.float32) for _ in range(2))
    inputs = (u, delta, random_rates(channels, 16), b, c, skip, gate, bias)
    return partial(mamba_ssm.selective_scan_fn, *inputs, delta_softplus=True), inputs


def ssd(channels: int, rows: int, length: int) -> Scan:
    heads = channels // 64
    b, c = (random(rows, length, 1, 128) for _ in range(2))
    skip, bias = (random(heads, dtype=torch.float32) for _ in range(2))
    inputs = (
        random(rows, length, heads, 64),
        random(rows, length, heads),
        random_rates(heads),
        b,
        c,
    )
    settings = {"chunk_size": 256, "D": skip, "dt_bias": bias, "dt_softplus": True}
    return partial(mamba_chunk_scan_combined, *inputs, **settings), (*inputs, skip, bias)


def time_scan(arch: str, scan: Result, repeats: int = SCAN_REPEATS) -> Result:
    make = ssd if arch == "mamba2" else selective_scan
    forward, inputs = make(scan["channels"], scan["rows"], scan["length"])
    d_out = random(*inputs[0].shape)
    marks = []
    for _ in range(repeats + 1):
        marks.append([torch.cuda.Event(enable_timing=True) for _ in range(3)])
        marks[-1][0].record()
        out = forward()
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


def time_model(arch: str, model: Result, modes: list[str]) -> Result:
    trainer = Trainer(arch, model["layers"], model["width"])
    for mode in modes:
        label = {"kind": "steps", "model": model["name"], "mode": mode}
        report(label, partial(time_mode, trainer, model, mode))
        trainer.release_memory()
    return {"parameters": sum(parameter.numel() for parameter in trainer.parameters)}


def describe() -> Result:
    packages = (mamba_ssm, causal_conv1d, torch)
    versions = {package.__name__: str(package.__version__) for package in packages}
    return versions | {"device": torch.cuda.get_device_name()}


def meet_model(arch: str, model: Result, modes: list[str]) -> None:
    trainer = Trainer(arch, 2, model["width"])
    for mode in modes:
        trainer.meet_shapes([batch for step in steps_of(model, mode) for batch in step])


def compile_kernels(job: Result) -> Result:
    works: list[Callable[[], object]] = [
        partial(time_scan, job["arch"], scan, 1) for scan in job["scans"]
    ]
    works += [partial(meet_model, job["arch"], model, job["modes"]) for model in job["models"]]
    try:
        wanted = compiling.kernels_to_tune(works)
    finally:
        release_memory()
        print("compiling", flush=True)
    compiling.compile_all(wanted)
    sys.stdin.read()
    compiling.compile_all(compiling.tune(works))
    if job["tunings"]:
        compiling.save_tunings(Path(job["tunings"]))
    return {}


def main() -> None:
    job = json.loads(sys.stdin.readline())
    torch.manual_seed(0)
    if job["tunings"]:
        compiling.load_tunings(Path(job["tunings"]))
    report({"kind": "versions"}, describe)
    report({"kind": "compiled"}, partial(compile_kernels, job))
    sys.stdin.read()
    for scan in job["scans"]:
        report({"kind": "scan"} | scan, partial(time_scan, job["arch"], scan))
    for model in job["models"]:
        release_memory()
        label = {"kind": "model", "model": model["name"]}
        report(label, partial(time_model, job["arch"], model, job["modes"]))


if __name__ == "__main__":
    main()
