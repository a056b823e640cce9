"""Trains each model in bf16 and in FP8 on one store, and compares their validation losses.

The two runs of a seed have the same starting weights and the same batches. Runs that the output
file already holds count too, so the work can be done in parts.
"""

import argparse
import json
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from itertools import product
from pathlib import Path
from statistics import mean

from tools.peers.train.compare import PRECISIONS, ROOT, USUAL_MODELS
from tools.peers.train.ratios import Result, matching, table

RECIPE = ("tokens", "batch_tokens", "lr")
OUTLIER_CHANNEL, OUTLIER = 7, 1000


def fingerprint(store: Path) -> str:
    address = f"{store.resolve().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            [(value,)] = database.execute("SELECT value FROM meta WHERE key = 'fingerprint'")
    except (sqlite3.Error, ValueError) as error:
        raise SystemExit(f"precision: {store}: {error}. Give a store from pm-pack") from None
    return str(value)


def copy_with_outliers(source: Path, copy: Path) -> None:
    """One channel of each norm in the blocks grows, and the column that reads it shrinks."""
    from safetensors.numpy import load_file, save_file

    shutil.copytree(source, copy)
    tensors = load_file(source / "model.safetensors")
    for name in tensors:
        if name.startswith("backbone.layers.") and name.endswith("norm.weight"):
            place = name.removesuffix("norm.weight")
            reader = "out_proj.weight" if place.endswith("mixer.") else "mixer.in_proj.weight"
            tensors[name][OUTLIER_CHANNEL] *= OUTLIER
            tensors[place + reader][:, OUTLIER_CHANNEL] /= OUTLIER
    save_file(tensors, copy / "model.safetensors", {"format": "pt"})


def train(options: argparse.Namespace, choices: Result) -> Result:
    """Gives pm-train's summary."""
    arch, seed, precision = choices["arch"], choices["seed"], choices["precision"]
    keeps = options.keep and seed == options.seeds[0] and precision == "bf16"
    line = [options.commands / "pm-train", "--device", options.device, "--json", "--eval-every", 0]
    line += ["--seed", seed, "--precision", precision, "--save", "model" if keeps else "none"]
    for key in RECIPE:
        line += ["--" + key.replace("_", "-"), getattr(options, key)]
    with tempfile.TemporaryDirectory() as folder:
        start, run = Path(folder, "start"), Path(folder, "run")
        if options.outliers:
            copy_with_outliers(options.outliers / arch, start)
        line += (
            ["--init", start] if options.outliers else ["--arch", arch, "--model", options.model]
        )
        line += ["-o", run, options.store]
        done = subprocess.run(list(map(str, line)), stdout=subprocess.PIPE, check=False)
        if keeps and done.returncode == 0:
            shutil.copytree(run / "model", options.keep / arch, dirs_exist_ok=True)
    if done.returncode != 0:
        return {"error": f"pm-train ended with status {done.returncode}"}
    summary: Result = json.loads(done.stdout)
    if summary["val_loss"] is None:
        return {"error": "no validation loss: does the store come from pm-pack --val?"}
    return summary


def gaps(runs: list[Result]) -> list[Result]:
    """FP8's mean validation loss over bf16's, on the seeds that have both."""
    found = []
    for arch in USUAL_MODELS:
        bf16, fp8 = (
            {run["seed"]: run["val_loss"] for run in matching(runs, arch=arch, precision=precision)}
            for precision in PRECISIONS
        )
        if seeds := sorted(bf16.keys() & fp8.keys()):
            losses = {"bf16": mean(map(bf16.__getitem__, seeds))}
            losses["fp8"] = mean(map(fp8.__getitem__, seeds))
            gap = losses["fp8"] / losses["bf16"] - 1
            found.append({"arch": arch, "seeds": seeds, "gap": gap} | losses)
    return found


def as_markdown(runs: list[Result]) -> str:
    each = [
        [r["arch"], str(r["seed"]), r["precision"], f"{r['tokens']:,}", f"{r['most_passes']:.2f}"]
        + [f"{r['val_loss']:.4f}"]
        for r in matching(runs)
    ]
    means = [
        [r["arch"], str(len(r["seeds"])), f"{r['bf16']:.4f}", f"{r['fp8']:.4f}", f"{r['gap']:+.2%}"]
        for r in gaps(runs)
    ]
    tables = [
        table(["Model", "Seed", "Precision", "Tokens", "Epochs", "Validation loss"], each),
        table(["Model", "Seeds", "Mean in bf16", "In FP8", "Gap"], means),
    ]
    return "\n".join(filter(None, tables))


def earlier_runs(path: Path, recipe: Result) -> list[Result]:
    saved = json.loads(path.read_text()) if path.exists() else {"recipe": recipe, "runs": []}
    if saved.get("recipe") != recipe:
        raise SystemExit(f"precision: {path} is of another store or recipe: choose another -o")
    return list(saved["runs"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="precision", description=__doc__)
    add = parser.add_argument
    add("store", type=Path, help="a pack store of real text, with a validation split")
    add("-o", "--output", type=Path, required=True, help="the JSON file of all results")
    add("--commands", type=Path, default=ROOT / "build/bin", help="the folder of pm-train")
    add("--device", default="cuda")
    add("--archs", nargs="+", choices=USUAL_MODELS, default=list(USUAL_MODELS))
    add("--seeds", nargs="+", type=int, default=[0, 1])
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--model", default="130m")
    add("--tokens", type=int, default=50_000_000)
    add("--batch-tokens", type=int, default=65536)
    add("--lr", type=float, default=1e-3)
    add("--keep", type=Path, help="a folder for each architecture's first model in bf16")
    add("--outliers", type=Path, help="go on from the models kept there, each with a large channel")
    options = parser.parse_args()
    if not (options.commands / "pm-train").is_file():
        parser.error(f"{options.commands} holds no pm-train: run make")
    if not options.output.parent.is_dir():
        parser.error(f"{options.output.parent} is no folder: choose another -o")
    return options


def main() -> int:
    options = parse_options()
    recipe = {key: getattr(options, key) for key in ("model", *RECIPE)}
    recipe |= {"store": fingerprint(options.store), "outliers": bool(options.outliers)}
    runs, failed = earlier_runs(options.output, recipe), False
    for seed, arch, precision in product(options.seeds, options.archs, options.precisions):
        choices = {"arch": arch, "seed": seed, "precision": precision}
        run = train(options, choices) | choices
        failed |= "error" in run
        print(
            f"{arch}, seed {seed}, {precision}: {run.get('error') or run['val_loss']}", flush=True
        )
        runs = [other for other in runs if not choices.items() <= other.items()] + [run]
        options.output.write_text(json.dumps({"recipe": recipe, "runs": runs, "gaps": gaps(runs)}))
    print(as_markdown(runs))
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
