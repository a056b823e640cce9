"""Compares our Mamba-2's losses with mamba_ssm's, from one start and on the same batches.

Rounding alone sends two correct runs apart, so each side runs several times: ours with different
micro-batches, and mamba_ssm's, whose atomics differ from run to run, side by side.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from statistics import mean

from tools.peers.train.compare import ROOT, add_peer_options, peer_environment

Curves = dict[str, list[list[float]]]  # for each side, the losses of each of its runs


def run_ours(options: argparse.Namespace) -> None:
    folder, train = options.folder, [options.commands / "pm-train", "--device", options.device]
    order = ["--batch-tokens", options.batch_tokens, "--steps", options.steps]

    def call(*line: object) -> bytes:
        return subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, check=True).stdout

    # One step at a rate of almost nothing writes the starting weights.
    start = ["--arch", "mamba2", "--model", options.model, "--steps", 1, "--lr", 1e-12]
    call(*train, "-o", folder / "start", *start, *order[:2], "--save", "model", options.store)
    steps = call(
        options.commands / "pm-bench", "lengths", "--store", options.store, "--ids", *order
    )
    (folder / "steps.jsonl").write_bytes(steps)
    recipe = ["--init", folder / "start", "--lr", options.lr, *order, "--save", "none"]
    for run in range(options.our_runs):
        micro_tokens = ["--micro-tokens", 2 * options.batch_tokens // (1 + 2 * run)]
        call(*train, "-o", folder / f"ours-{run}", *recipe, *micro_tokens, options.store)


def run_peer(options: argparse.Namespace) -> bool:
    line = [sys.executable, "-m", "tools.peers.train.follow", str(options.folder), options.tunings]
    peers = []
    for run in range(options.peer_runs):
        with open(options.folder / f"peer-{run}.jsonl", "w") as losses:
            peers.append(subprocess.Popen(line, env=peer_environment(options.site), stdout=losses))
    statuses = [peer.wait() for peer in peers]
    return not any(statuses)


def read_curves(folder: Path) -> Curves:
    curves: Curves = {"ours": [], "peer": []}
    for path in sorted(folder.glob("ours-*/run.db")):
        with closing(sqlite3.connect(path)) as database:
            rows = database.execute("SELECT loss FROM steps ORDER BY step")
            curves["ours"].append([float("nan") if loss is None else loss for (loss,) in rows])
    for path in sorted(folder.glob("peer-*.jsonl")):
        lines = path.read_text().splitlines()
        curves["peer"].append([json.loads(line)["loss"] for line in lines if line.startswith("{")])
    return {side: [curve for curve in runs if curve] for side, runs in curves.items()}


def summary(curves: Curves) -> str:
    """Over the steps that every run has reached."""
    steps = min(len(curve) for runs in curves.values() for curve in runs)
    last = max(steps // 10, 1)
    lines = [
        f"| Run | First loss | Mean of the last {last} of {steps} steps |",
        "| --- | --- | --- |",
    ]
    for side, name in (("ours", "PackMamba"), ("peer", "mamba_ssm")):
        for curve in curves[side]:
            lines.append(f"| {name} | {curve[0]:.4f} | {mean(curve[steps - last : steps]):.4f} |")
    return "\n".join(lines)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="convergence", description=__doc__)
    add_peer_options(parser)
    add = parser.add_argument
    add("store", type=Path, help="a pack store of real text")
    add("--folder", type=Path, default=ROOT / "build/convergence", help="for the runs")
    add("--commands", type=Path, default=ROOT / "build/bin")
    add("--device", default="cuda", help="of our side")
    add("--model", default="130m")
    add("--steps", type=int, default=500)
    add("--batch-tokens", type=int, default=32768)
    add("--lr", type=float, default=1.5e-3)
    add("--our-runs", type=int, default=3, help="0 reuses those in the folder")
    add("--peer-runs", type=int, default=3, help="likewise")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.our_runs:
        run_ours(options)
    finished = run_peer(options)
    curves = read_curves(options.folder)
    options.output.write_text(json.dumps(curves) + "\n")
    print(summary(curves))
    return 0 if finished else 1


if __name__ == "__main__":
    sys.exit(main())
