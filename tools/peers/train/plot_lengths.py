"""Draws memory and speed against a document's length, from the JSON of pm-bench --document-tokens.

python3 -m tools.peers.train.plot_lengths lengths.svg 130m.json 1.4b.json
"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from tools.peers.train.ratios import Result, matching

COLOURS = ("#1b7f5c", "#b5472a", "#3563a8")
GIB = 1 << 30


def short(tokens: int) -> str:
    return f"{tokens / (1 << 20):g}M" if tokens >= 1 << 20 else f"{tokens / 1024:g}K"


def draw_model(memory: Any, speed: Any, results: list[Result], colour: str) -> list[int]:
    """Returns the lengths that it drew."""
    rows = sorted(matching(results, mix="document"), key=lambda row: row["longest_document"])
    packs = matching(results, mix="paper")
    if not rows or not packs:
        raise SystemExit("plot_lengths: each model needs --mix paper and --document-tokens")
    model, lengths = rows[0]["model"].upper(), [row["longest_document"] for row in rows]
    for key, place, line in (("peak_bytes", "GPU", "o-"), ("planned_host_bytes", "host", ".--")):
        sizes = [row[key] / GIB for row in rows]
        memory.plot(lengths, sizes, line, color=colour, label=f"{model}, {place}")
    shares = [100 * row["tokens_per_second"] / packs[0]["tokens_per_second"] for row in rows]
    speed.plot(lengths, shares, "o-", color=colour, label=model)
    return lengths


def draw(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    memory, speed = figure.subplots(1, 2)
    lengths: set[int] = set()
    for index, model in enumerate(dict.fromkeys(row["model"] for row in results)):
        colour = COLOURS[index % len(COLOURS)]
        lengths.update(draw_model(memory, speed, matching(results, model=model), colour))
    for axes, title in ((memory, "Memory, GiB"), (speed, "Tokens/s, % of ordinary packs")):
        axes.set_xscale("log", base=2)
        axes.set_xticks(sorted(lengths), map(short, sorted(lengths)))
        axes.set(title=title, xlabel="tokens in the document", ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, ncols=2)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "packmamba"}):
        figure.savefig(path, dpi=130, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="its ending chooses the format")
    parser.add_argument("results", type=Path, nargs="+")
    options = parser.parse_args()
    files = [json.loads(path.read_text()) for path in options.results]
    draw([row for file in files for row in file["results"]], options.picture)


if __name__ == "__main__":
    main()
