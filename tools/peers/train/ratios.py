"""Pairs our measurements with the peer's from the same run."""

from typing import Any

Result = dict[str, Any]

MODES = {
    "dense": "dense, no boundaries",
    "packed": "packed, with seq_idx",
    "sorted": "sorted by length",
    "padded": "padded",
    "single": "one document a step",
}
# The peer's scan includes the softplus.
SCAN_PARTS = ("softplus", "scan_forward", "scan_backward", "ssd_forward", "ssd_backward")


def matching(results: list[Result], **wanted: Any) -> list[Result]:
    return [
        result
        for result in results
        if "error" not in result and all(result.get(key) == wanted[key] for key in wanted)
    ]


def step_ratios(run: Result) -> list[Result]:
    return [
        {
            "model": ours["model"],
            "precision": ours.get("precision", "bf16"),
            "mode": peer["mode"],
            "ours": ours["tokens_per_second"],
            "peer": peer["tokens_per_second"],
            "ratio": ours["tokens_per_second"] / peer["tokens_per_second"],
        }
        for ours in matching(run["ours"], kind="steps")
        for peer in matching(run["peer"], kind="steps", model=ours["model"])
    ]


def scan_seconds(result: Result) -> float:
    return sum(row["seconds"] for row in result["operators"] if row["name"] in SCAN_PARTS)


def scan_ratios(run: Result) -> list[Result]:
    ratios = []
    for peer in matching(run["peer"], kind="scan"):
        shape = {"mix": peer["mix"], "channels": peer["channels"]}
        theirs = peer["forward_seconds"] + peer["backward_seconds"]
        for ours in matching(run["ours"], kind="operators", **shape):
            seconds = scan_seconds(ours)
            ratios.append(shape | {"ours": seconds, "peer": theirs, "ratio": theirs / seconds})
    return ratios


def mix_ratios(run: Result) -> list[Result]:
    """What short documents cost our own scan."""
    return [
        {
            "mix": ours["mix"],
            "channels": ours["channels"],
            "ours": scan_seconds(ours),
            "ratio": scan_seconds(ours) / scan_seconds(dense),
        }
        for dense in matching(run["ours"], kind="operators", mix="dense")
        for ours in matching(run["ours"], kind="operators", channels=dense["channels"])
        if ours["mix"] in ("paper", "chat")
    ]


def memory_ratios(run: Result) -> list[Result]:
    return [
        {
            "model": ours["model"],
            "micro_tokens": ours["micro_tokens"],
            "recompute": ours["recompute"],
            "tokens_per_second": ours["tokens_per_second"],
            "ours": ours["peak_bytes"],
            "peer": peer["peak_bytes"],
            "ratio": ours["peak_bytes"] / peer["peak_bytes"],
        }
        for peer in matching(run["peer"], kind="steps", mode="dense")
        for ours in matching(
            run["ours"], kind="memory", model=peer["model"], micro_tokens=peer["micro_tokens"]
        )
    ]


def all_ratios(run: Result) -> dict[str, list[Result]]:
    return {
        "steps": step_ratios(run),
        "scan": scan_ratios(run),
        "mixes": mix_ratios(run),
        "memory": memory_ratios(run),
    }


def table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows] if rows else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def model_title(row: Result) -> str:
    return f"{row['model']}{', our FP8 against its bf16' if row['precision'] == 'fp8' else ''}"


def as_markdown(ratios: dict[str, list[Result]]) -> str:
    steps = [
        [model_title(r), MODES[r["mode"]], f"{r['ours']:,.0f}", f"{r['peer']:,.0f}"]
        + [f"{r['ratio']:.2f}x"]
        for r in ratios["steps"]
    ]
    scans = [
        [r["mix"], f"{r['channels']:,}", f"{r['ours'] * 1e3:.2f}", f"{r['peer'] * 1e3:.2f}"]
        + [f"{r['ratio']:.2f}x"]
        for r in ratios["scan"]
    ]
    mixes = [
        [r["mix"], f"{r['channels']:,}", f"{r['ours'] * 1e3:.2f}", f"{r['ratio']:.0%}"]
        for r in ratios["mixes"]
    ]
    memory = [
        [r["model"], f"{r['micro_tokens']:,}", r["recompute"], f"{r['tokens_per_second']:,.0f}"]
        + [f"{r['ours'] / 2**30:.1f}", f"{r['peer'] / 2**30:.1f}", f"{r['ratio']:.0%}"]
        for r in ratios["memory"]
    ]
    memory_columns = ["Model", "Micro-batch", "Recompute", "Our tokens/s", "Our GiB", "Its GiB"]
    tables = [
        table(["Model", "mamba_ssm's batches", "Our tokens/s", "Its tokens/s", "Speed"], steps),
        table(["Scan, both ways", "Channels", "Our ms", "Its ms", "Speed"], scans),
        table(["Our scan, both ways", "Channels", "ms", "Of dense"], mixes),
        table([*memory_columns, "Memory"], memory),
    ]
    return "\n".join(filter(None, tables))
