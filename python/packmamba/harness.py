"""The model `packmamba` of lm-evaluation-harness: log-likelihood tasks, scored by pm-eval.

    python -m packmamba.harness --model packmamba --model_args pretrained=run/model --tasks piqa

It is the harness's `hf` model with the scoring replaced, so the two tokenize alike.
"""

import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import lm_eval.models  # noqa: F401  The harness lists its own models only while it knows no other.
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from lm_eval.api.registry import register_model
from lm_eval.models.huggingface import HFLM

from ._commands import run

__all__ = ["PackMambaLM"]

_LOG = logging.getLogger("lm_eval.packmamba")
_HANDED_ON = "max_length add_bos_token prefix_token_id chat_template_args trust_remote_code".split()
_WITHOUT_EFFECT = ("batch_size", "max_batch_size")
_WAYS_OUT = {
    "peft": "Give the adapter's folder as pretrained.",
    "revision": "Write pretrained=owner/name@revision.",
    "dtype": "A GPU computes in bf16, and the CPU in fp32.",
}
_MOST_ADAPTERS = 8  # as pm-eval

# The tokens, and how many at their end are scored.
Row = tuple[tuple[int, ...], int]


def _folder_of(name: str) -> Path:
    """Where pm-eval finds the model."""
    files = ("config.json", "adapter_config.json", "params.json")
    paths: list[Any] = [Path(name, inner, file) for inner in (".", "model") for file in files]
    if not os.path.exists(name) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@.+)?", name):
        repository, _, revision = name.partition("@")
        paths = [try_to_load_from_cache(repository, f, revision=revision or None) for f in files]
    for path in paths:
        if isinstance(path, (str, Path)) and os.path.isfile(path):
            return Path(path).parent
    raise FileNotFoundError(
        f"{name}: not the folder of a model, an adapter or a finished run, nor a name in the "
        "Hugging Face cache. Nothing is downloaded: get a name first with `hf download NAME`."
    )


def _folders_of(name: str) -> Iterator[Path]:
    """Any adapters' folders, and last the base model's."""
    for _ in range(_MOST_ADAPTERS + 1):
        yield (folder := _folder_of(name))
        adapter = folder / "adapter_config.json"
        if not adapter.is_file() or (folder / "config.json").is_file():
            return
        name = str(json.loads(adapter.read_bytes()).get("base_model_name_or_path"))


def _device_choice(device: str) -> tuple[str, dict[str, str]]:
    """pm-eval's --device, and its environment."""
    kind, _, number = device.partition(":")
    if device in ("auto", "cpu", "cuda"):
        return device, {}
    if device == "cuda:0":  # the harness's default, with which `hf` too falls back on the CPU
        return "auto", {}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if kind == "cuda" and number.isdigit():
        if visible is None:
            return kind, {"CUDA_VISIBLE_DEVICES": number}
        if int(number) < len(visible.split(",")):
            return kind, {"CUDA_VISIBLE_DEVICES": visible.split(",")[int(number)]}
    raise ValueError(f"{device=}: it must be auto, cpu, cuda, or cuda:N for a visible GPU")


class _NoWeights(torch.nn.Module):
    """What the `hf` model keeps in place of a transformers model."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def tie_weights(self) -> None:
        pass


@register_model("packmamba")
class PackMambaLM(HFLM):
    """`pretrained` is whatever pm-eval takes. `micro_tokens` and `memory_limit` are its options."""

    def __init__(
        self,
        pretrained: str | os.PathLike[str],
        tokenizer: Any = None,
        device: str = "auto",
        micro_tokens: int | str | None = None,
        memory_limit: int | str | None = None,
        **arguments: Any,
    ) -> None:
        for name in sorted(arguments.keys() - {*_HANDED_ON, *_WITHOUT_EFFECT}):
            known = ", ".join(["tokenizer", "device", "micro_tokens", "memory_limit", *_HANDED_ON])
            way_out = _WAYS_OUT.get(name, f"These are: {known}.")
            raise ValueError(f"{name} is not supported by the packmamba model. {way_out}")
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ValueError(
                "the packmamba model runs in one process. Start it without a launcher, "
                "and for more GPUs give each its own tasks with --device cuda:N."
            )
        choice, self._environment = _device_choice(str(device))
        options = {
            "--device": choice,
            "--micro-tokens": micro_tokens,
            "--memory-limit": memory_limit,
        }
        self._options = [f"{key}={value}" for key, value in options.items() if value is not None]
        self._folders = [folder.absolute() for folder in _folders_of(str(pretrained))]
        if tokenizer is None:
            tokenizer = next((f for f in self._folders if (f / "tokenizer.json").is_file()), None)
        if tokenizer is None:
            raise ValueError(
                f"{pretrained}: no tokenizer.json to read text with. Name one with tokenizer= "
                "(the published models use EleutherAI/gpt-neox-20b)."
            )
        super().__init__(
            str(self._folders[0]),
            backend="causal",
            tokenizer=str(tokenizer) if isinstance(tokenizer, os.PathLike) else tokenizer,
            device="cpu",
            batch_size=sys.maxsize,  # all windows of a rolling task in one run of pm-eval
            **{name: value for name, value in arguments.items() if name in _HANDED_ON},
        )
        _LOG.info("The CPU only tokenizes; pm-eval scores, with %s", " ".join(self._options))

    def _get_config(self, *_: Any, **__: Any) -> None:
        """Only max_length comes from it, and the original formats have none."""
        base = self._folders[-1]
        if "model_type" in transformers.PretrainedConfig.get_config_dict(base)[0]:
            self._config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
        else:
            self._config = transformers.PretrainedConfig()

    def _create_model(self, *_: Any, **__: Any) -> None:
        self._model = _NoWeights(self._config)

    def get_model_info(self) -> dict[str, str]:
        return {"model_folder": str(self._folders[0])}

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> NoReturn:
        tasks = ", ".join(sorted({str(request.task_name) for request in requests}))
        raise NotImplementedError(
            f"{tasks}: generate_until is not supported by the packmamba model, which only scores "
            "text. Run such tasks with --model hf."
        )

    def _loglikelihood_tokens(
        self, requests: list[tuple[Any, list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        most = self.max_length
        rows: list[Row] = []
        for texts, context, continuation in requests:
            if not context or not 1 <= len(continuation) <= most:
                raise ValueError(
                    f"{texts!r:.200}: the context has {len(context)} tokens and the continuation "
                    f"{len(continuation)}. Each needs one, and the continuation may have at most "
                    f"max_length={most}. Change the task's text, or raise max_length."
                )
            rows.append((tuple(context + continuation)[-(most + 1) :], len(continuation)))
        if cut := sum(len(request[1]) + len(request[2]) > most + 1 for request in requests):
            _LOG.warning("%d contexts lose their start to max_length=%d", cut, most)
        scores = self._score(list(dict.fromkeys(rows))) if rows else {}
        for (texts, *_tokens), row in zip(requests, rows, strict=True):
            if texts is not None:
                self.cache_hook.add_partial("loglikelihood", texts, scores[row])
        return [scores[row] for row in rows]

    def _score(self, rows: list[Row]) -> dict[Row, tuple[float, bool]]:
        with tempfile.TemporaryDirectory(prefix="packmamba-") as folder:
            names = ("requests.jsonl", "corpus.db", "packs.db", "scores.jsonl")
            records, corpus, packs, scores = (Path(folder, name) for name in names)
            with records.open("w") as file:
                for ids, scored in rows:
                    mask = [0] * (len(ids) - scored) + [1] * scored
                    print(json.dumps({"input_ids": ids, "loss_mask": mask}), file=file)
            vocab_size = max(max(ids) for ids, _ in rows) + 1
            run("pm-ingest", "-o", corpus, "--vocab-size", vocab_size, records)
            run("pm-pack", "-o", packs, "--long", "carry", corpus)
            line = (*self._options, "--documents", scores, self._folders[0], packs)
            run("pm-eval", *line, echo=True, env=os.environ | self._environment)
            found = map(json.loads, scores.read_text().splitlines())
            return {
                row: (-score["loss_sum"], score["hits"] == row[1])
                for row, score in zip(rows, found, strict=True)
            }


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
