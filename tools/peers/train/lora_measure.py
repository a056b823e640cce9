"""Times PEFT for lora.py: reads a job as JSON on stdin, and prints each result as a JSON line."""

import bisect
import gc
import json
import math
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from peft.helpers import disable_input_dtype_casting

from tools.peers.train import batching
from tools.peers.train.batching import DENSE_LENGTH, Batch, Step

Result = dict[str, Any]


class Trainer:
    """A bf16 base with fp32 adapters, or fp32 weights: autocast, clipping and fused AdamW."""

    def __init__(self, job: Result) -> None:
        self.device, self.tunings = job["device"], job["tunings"]
        config = transformers.AutoConfig.from_pretrained(job["config"])
        dtype = torch.bfloat16 if job["rank"] else torch.float32
        with torch.device(self.device):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        if job["rank"]:
            lora = peft.LoraConfig(
                r=job["rank"], lora_alpha=2 * job["rank"], target_modules=job["targets"].split(",")
            )
            self.model = peft.get_peft_model(self.model, lora)
        self.model.train()
        self.is_mamba1 = config.model_type == "falcon_mamba"
        self.mixers = [module for module in self.model.modules() if hasattr(module, "A_log")]
        self.parameters = [tensor for tensor in self.model.parameters() if tensor.requires_grad]
        self.optimizer = torch.optim.AdamW(
            self.parameters, lr=1e-5, betas=(0.9, 0.95), weight_decay=0.1, fused=True
        )
        # Ids fall off as one over their rank, as in pm-bench.
        tokens = max(job["step_rows"] * job["length"], job["document_tokens"])
        self.text = (config.vocab_size ** torch.rand(tokens, device=self.device)).long() - 1

    def set_checkpointing(self, wanted: bool) -> None:
        if wanted:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            self.model.gradient_checkpointing_disable()

    def add_gradients(self, batch: Batch, share: float) -> torch.Tensor:
        ids = self.text[: batch.tokens].view(batch.rows, batch.length)
        # By default PEFT copies each adapter's input to fp32, only for autocast to copy it back.
        with disable_input_dtype_casting(self.model):
            with torch.autocast(self.device, torch.bfloat16):
                loss = self.model(input_ids=ids, labels=ids, use_cache=False).loss
            (loss * share).backward()
        return loss.detach()

    def take_step(self, step: Step) -> torch.Tensor:
        rows = sum(batch.rows for batch in step)
        losses = [self.add_gradients(batch, batch.rows / rows) for batch in step]
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses[-1]

    def meet_shapes(self, batches: list[Batch]) -> None:
        """One mixer calls every Triton kernel that these shapes need."""
        embedding = self.model.get_input_embeddings().weight
        for batch in set(batches):
            hidden = embedding.new_ones(batch.rows, batch.length, embedding.shape[1])
            with torch.autocast(self.device, torch.bfloat16):
                out = self.mixers[0](hidden.requires_grad_())
            out.backward(torch.ones_like(out))
        self.optimizer.zero_grad()

    def compile_kernels(self, batches: list[Batch]) -> None:
        from tools.peers.train import compiling

        if self.tunings:
            compiling.load_tunings(Path(self.tunings))
        compiling.prepare([partial(self.meet_shapes, batches)])
        if self.tunings:
            compiling.save_tunings(Path(self.tunings))

    def warm_up(self, step: Step) -> None:
        """transformers falls back to a slow loop in silence, so the fused calls are counted."""
        # A step's two ends have both its sizes, and the second must fit beside the gradients.
        ends = step[:1] + step[1:][-1:]
        if self.device == "cpu":
            self.take_step(ends)
            return
        self.compile_kernels(ends)
        from mamba_ssm.ops.selective_scan_interface import MambaInnerFn
        from mamba_ssm.ops.triton.ssd_combined import MambaSplitConv1dScanCombinedFn

        function = MambaInnerFn if self.is_mamba1 else MambaSplitConv1dScanCombinedFn
        fused = function.apply
        calls: list[None] = []

        def counted(*arguments: Any) -> Any:
            calls.append(None)
            return fused(*arguments)

        with mock.patch.object(function, "apply", counted):
            self.take_step(ends)
        if len(calls) < len(ends) * len(self.mixers):
            raise RuntimeError("transformers left mamba_ssm's fused path: did its kernels load?")


def context_bytes() -> int:
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def limit_memory(limit_bytes: int) -> None:
    """The limit includes the CUDA context, as ours does. 0 is none."""
    gc.collect()
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    share = min((limit_bytes - context_bytes()) / total, 1.0) if limit_bytes else 1.0
    torch.cuda.set_per_process_memory_fraction(share)
    torch.cuda.reset_peak_memory_stats()


def allocator_retries(device: str) -> int:
    return torch.cuda.memory_stats()["num_alloc_retries"] if device != "cpu" else 0


def time_steps(trainer: Trainer, step: Step, steps: int) -> Result:
    trainer.warm_up(step)
    trainer.parameters[0].sum().item()  # waits for the device
    retries = allocator_retries(trainer.device)
    started = time.perf_counter()
    loss = [trainer.take_step(step) for _ in range(steps)][-1].item()
    seconds = time.perf_counter() - started
    if not math.isfinite(loss):
        raise RuntimeError("the loss is not finite")
    on_gpu = trainer.device != "cpu"
    return {
        "micro_tokens": step[-1].tokens,
        "tokens_per_second": steps * sum(batch.tokens for batch in step) / seconds,
        "peak_bytes": torch.cuda.max_memory_allocated() + context_bytes() if on_gpu else None,
        "allocator_retries": allocator_retries(trainer.device) - retries,
        "trained_parameters": sum(tensor.numel() for tensor in trainer.parameters),
    }


def time_if_it_fits(trainer: Trainer, step: Step, steps: int, limit_bytes: int) -> Result | None:
    trainer.optimizer.zero_grad()
    if trainer.device != "cpu":
        limit_memory(limit_bytes)
    try:
        return time_steps(trainer, step, steps)
    except torch.cuda.OutOfMemoryError:
        return None


def time_largest(trainer: Trainer, job: Result, limit_bytes: int) -> Result:
    """Shrinks the micro-batch until it fits without the allocator having to free its cache, and
    gives the fastest result on the way. A step is cut evenly, so only some sizes can occur."""
    counts = range(math.ceil(job["step_rows"] / job["peer_rows"]), job["step_rows"] + 1)
    results = []
    for rows in sorted({math.ceil(job["step_rows"] / count) for count in counts}, reverse=True):
        dense = batching.dense([job["step_rows"] * DENSE_LENGTH], rows * DENSE_LENGTH)
        step = [replace(batch, length=job["length"]) for batch in dense]
        if result := time_if_it_fits(trainer, step, job["steps"], limit_bytes):
            results.append(result)
            if result["allocator_retries"] == 0:
                break
    if not results:
        return {"error": "not even one sequence fits"}
    return max(results, key=lambda result: result["tokens_per_second"])


def time_longest(trainer: Trainer, job: Result) -> Result:
    """The longest document that fits with checkpointing, to the nearest sequence's length."""
    trainer.set_checkpointing(True)
    results = {}

    def is_too_long(length: int) -> bool:
        if result := time_if_it_fits(trainer, [Batch(1, length, length)], 1, 0):
            results[length] = result | {"longest_document": length}
        return result is None

    bisect.bisect(
        range(job["length"], job["document_tokens"] + 1, job["length"]), 0, key=is_too_long
    )
    return results[max(results)] if results else {"error": "not even one sequence fits"}


def main() -> None:
    job = json.load(sys.stdin)
    torch.manual_seed(0)
    trainer = Trainer(job)
    versions = {module.__name__: module.__version__ for module in (peft, transformers, torch)}
    for limit_bytes in job["limits"]:
        # Checkpointing runs every layer twice, so it is tried only where nothing fits without it.
        for checkpointing in (False, True):
            trainer.set_checkpointing(checkpointing)
            result = time_largest(trainer, job, limit_bytes)
            if "error" not in result:
                break
        label = {"limit_bytes": limit_bytes, "checkpointing": checkpointing, "versions": versions}
        print(json.dumps(label | result), flush=True)
    if job["document_tokens"]:
        label = {"limit_bytes": 0, "one_document": True, "checkpointing": True}
        print(json.dumps(label | time_longest(trainer, job)), flush=True)


if __name__ == "__main__":
    main()
