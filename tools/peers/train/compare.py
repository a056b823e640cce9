"""Runs pm-bench and mamba_ssm on the same GPU and the same lengths, and prints the ratios.

From the repository's root, after tools/peers/train/build.sh:

    python3 -m tools.peers.train.compare -o peer.json
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tools.peers.train.batching import DENSE_LENGTH
from tools.peers.train.ratios import MODES, Result, all_ratios, as_markdown, matching


class Size(NamedTuple):
    layers: int
    width: int
    rows: int  # dense sequences in the peer's best micro-batch on 80 GB; lowered if it crowds
    step_rows: int  # a step's tokens, on both sides, in dense sequences
    host_bound_tokens: int  # the peer's micro-batches get no quicker below this


SIZES = {
    "130m": Size(24, 768, 36, 144, 16384),
    "370m": Size(48, 1024, 24, 96, 12288),
    "790m": Size(48, 1536, 16, 64, 8192),
    "1.4b": Size(48, 2048, 11, 66, 6144),
    "2.8b": Size(64, 2560, 4, 40, 4096),
}
SIZES |= {"780m": SIZES["790m"], "1.3b": SIZES["1.4b"], "2.7b": SIZES["2.8b"]}  # Mamba-2's names
USUAL_MODELS = {"mamba": ["130m", "1.4b", "2.8b"], "mamba2": ["130m", "1.3b", "2.7b"]}
USUAL_MODES = {"mamba": ["dense", "sorted", "padded", "single"], "mamba2": ["dense", "packed"]}
PARTS = ["scan", "steps", "memory"]
PRECISIONS = ["bf16", "fp8"]
SCAN_TOKENS = 32768
SCAN_CHANNELS = {"mamba": (1536, 4096), "mamba2": (4096,)}
ROOT = Path(__file__).resolve().parents[3]


def peer_environment(site: Path) -> dict[str, str]:
    paths = [str(site.resolve()), str(ROOT), os.environ.get("PYTHONPATH")]
    # Expandable segments let the peer fill the card, whatever shapes came before.
    defaults = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
    return defaults | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def add_peer_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, help="the JSON file of all results")
    add("--site", type=Path, default=ROOT / "build/peer/site", help="what build.sh made")
    add("--tunings", default="", help="a file that keeps Triton's autotuning between runs")


class Comparison:
    """The two sides take turns, so that each has the GPU to itself."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.started = time.monotonic()
        self.run: Result = {"ours": [], "peer": []}

    def say(self, text: str) -> None:
        print(f"compare: {time.monotonic() - self.started:3.0f}s {text}", file=sys.stderr)

    def record(self, side: str, result: Result) -> None:
        """Saves after every result, so that a run cut short keeps what it has."""
        self.run[side].append(result)
        self.run["ratios"] = all_ratios(self.run)
        draft = self.options.output.with_name(self.options.output.name + ".writing")
        draft.write_text(json.dumps(self.run, indent=1) + "\n")
        draft.replace(self.options.output)
        shown = "kind model precision mode mix micro_tokens tokens_per_second error".split()
        self.say(" ".join([side, *(str(result[key]) for key in shown if key in result)]))

    def bench(self, *arguments: object) -> Result:
        line = [str(self.options.bench), *map(str, arguments)]
        done = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=False)
        failure = {"error": f"{' '.join(line)} ended with {done.returncode}"}
        return json.loads(done.stdout) if done.stdout.strip() else {"results": [failure]}

    def measure_ours(self, kind: str, *arguments: object) -> None:
        report = self.bench(*arguments, "--arch", self.options.arch, "--device", "cuda", "--json")
        for result in report.pop("results"):
            self.record("ours", {"kind": kind} | report | result)

    def step_options(self, name: str) -> list[object]:
        tokens = SIZES[name].step_rows * DENSE_LENGTH
        return ["--mix", "paper", "--batch-tokens", tokens, "--steps", self.options.steps]

    def peer_job(self) -> Result:
        models, scans = [], []
        for name in self.options.models:
            steps = self.bench("lengths", *self.step_options(name))["steps"]
            models.append(SIZES[name]._asdict() | {"name": name, "steps": steps})
        for channels in SCAN_CHANNELS[self.options.arch] if "scan" in self.options.parts else ():
            for mix, length in (("dense", DENSE_LENGTH), ("document", SCAN_TOKENS)):
                rows = SCAN_TOKENS // length
                scans.append({"mix": mix, "channels": channels, "rows": rows, "length": length})
        asked = {key: getattr(self.options, key) for key in ("arch", "modes", "tunings")}
        return asked | {"models": models, "scans": scans}

    def measure_both(self) -> None:
        """Ours is timed while the peer's kernels compile."""
        line = [sys.executable, "-m", "tools.peers.train.measure"]
        pipe, environment = subprocess.PIPE, peer_environment(self.options.site)
        job = json.dumps(self.peer_job())
        with subprocess.Popen(line, env=environment, stdin=pipe, stdout=pipe, text=True) as peer:
            assert peer.stdin and peer.stdout
            print(job, file=peer.stdin, flush=True)
            for text in peer.stdout:
                if text.startswith("{"):
                    self.record("peer", json.loads(text))
                elif text == "compiling\n":
                    self.say("the peer is compiling")
                    self.measure_our_speed()
                    peer.stdin.close()
        if peer.returncode != 0:
            self.record("peer", {"error": f"measure.py ended with {peer.returncode}"})

    def measure_memory(self) -> None:
        for peer in matching(self.run["peer"], kind="steps", mode="dense"):
            tokens = peer["micro_tokens"]
            shape = ["--mix", "dense", "--micro-tokens", tokens, "--batch-tokens", 2 * tokens]
            settings = ["--recompute", "none,inner", "--steps", 1, "--no-breakdown"]
            self.measure_ours("memory", "--model", peer["model"], *shape, *settings)

    def measure_our_speed(self) -> None:
        if "scan" in self.options.parts:
            channels = ",".join(map(str, SCAN_CHANNELS[self.options.arch]))
            shape = ["--channels", channels, "--tokens", SCAN_TOKENS]
            self.measure_ours("operators", "operators", *shape)
        for name in self.options.models if "steps" in self.options.parts else ():
            model = ["--model", name, "--precision", ",".join(self.options.precisions)]
            self.measure_ours("steps", *model, *self.step_options(name))

    def measure(self) -> None:
        self.measure_both()
        if "memory" in self.options.parts:
            self.measure_memory()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    add = parser.add_argument
    add_peer_options(parser)
    add("--arch", choices=USUAL_MODELS, default="mamba")
    add("--plot", type=Path, help="also draw the speeds here (needs matplotlib)")
    add("--bench", type=Path, default=ROOT / "build/bin/pm-bench")
    add("--models", nargs="+", choices=SIZES)
    add("--modes", nargs="+", choices=MODES, help="the peer's batches")
    add("--precisions", nargs="+", choices=PRECISIONS, default=["bf16"], help="of our steps")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--steps", type=int, default=2, help="timed steps of ours, and of the peer's dense mode")
    options = parser.parse_args()
    options.models = options.models or USUAL_MODELS[options.arch]
    options.modes = options.modes or USUAL_MODES[options.arch]
    if options.arch == "mamba" and "packed" in options.modes:
        parser.error("mamba_ssm packs only Mamba-2")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if "steps" not in options.parts:
        options.modes = ["dense"]
    if set(options.parts) == {"scan"}:
        options.models = []
    if not os.access(options.bench, os.X_OK):
        parser.error(f"{options.bench} is missing: run make")
    if not (options.site / "mamba_ssm").is_dir():
        parser.error(f"{options.site} holds no mamba_ssm: run tools/peers/train/build.sh")
    options.bench = options.bench.resolve()
    return options


def is_finding(failure: Result) -> bool:
    """At the peer's micro-batch, one of our settings may well not fit."""
    return failure.get("kind") == "memory" and "out of memory" in failure["error"]


def main() -> int:
    options = parse_options()
    comparison = Comparison(options)
    comparison.measure()
    run = comparison.run
    print(as_markdown(run["ratios"]), flush=True)
    failures = [result for result in run["ours"] + run["peer"] if "error" in result]
    for failure in failures:
        comparison.say(f"failed: {failure}")
    if options.plot:
        from tools.peers.train.plot import draw

        draw(run, options.plot)
    return 1 if any(not is_finding(failure) for failure in failures) else 0


if __name__ == "__main__":
    sys.exit(main())
