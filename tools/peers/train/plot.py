"""Draws the results of compare.py: python3 -m tools.peers.train.plot peer.json speed.svg"""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from tools.peers.train.ratios import MODES, Result, matching

OUR_COLOUR, PEER_COLOUR = "#1b7f5c", "#9aa3ad"


def draw_model(axes: Any, model: str, rows: list[Result], modes: list[str]) -> None:
    speeds = {row["mode"]: row["peer"] for row in rows}
    axes.barh(0, rows[0]["ours"], color=OUR_COLOUR)
    text = {"va": "center", "textcoords": "offset points", "xytext": (4, 0)}
    headline = "".join(f"  {row['ratio']:.2f}x" for row in rows if row["mode"] == "dense")
    axes.annotate(f"{rows[0]['ours']:,.0f}{headline}", (rows[0]["ours"], 0), weight="bold", **text)
    for place, mode in enumerate(modes, start=1):
        if mode in speeds:
            axes.barh(place, speeds[mode], color=PEER_COLOUR)
            axes.annotate(f"{speeds[mode]:,.0f}", (speeds[mode], place), **text)
    labels = ["PackMamba, packed", *(f"mamba_ssm, {MODES[mode]}" for mode in modes)]
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xticks=[], ylim=(len(labels) - 0.5, -0.5), title=model.upper())
    axes.set_xlim(0, 1.8 * max(rows[0]["ours"], *speeds.values()))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(run: Result, path: Path) -> None:
    rows = [row for row in run["ratios"]["steps"] if row.get("precision") != "fp8"]
    models = list(dict.fromkeys(row["model"] for row in rows))
    if not models:
        raise SystemExit("plot: these results have no model that both sides ran in bf16")
    modes = [mode for mode in MODES if matching(rows, mode=mode)]
    figure = Figure(figsize=(2.6 + 2.8 * len(models), 2.8), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, model in zip(panels, models, strict=True):
        draw_model(axes, model, matching(rows, model=model), modes)
    device = matching(run["ours"], kind="steps")[0]["device"]
    figure.suptitle(f"Real tokens/s on documents of 57 to 2,048 tokens, {device}", wrap=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "packmamba"}):
        figure.savefig(path, dpi=130, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its ending chooses the format")
    options = parser.parse_args()
    draw(json.loads(options.results.read_text()), options.picture)


if __name__ == "__main__":
    main()
