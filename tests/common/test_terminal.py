"""Escape codes in names and keys never reach the terminal."""

import json

from tests.train.run.runs import ON_CPU

ODD, SHOWN = "é\x1b]0;t\x07\x9b2J", r"é\x1b]0;t\x07\xc2\x9b2J"


def test_every_command_shows_them_escaped(pm):
    records = [json.dumps({"text": "some words", ODD: 1}), json.dumps({ODD: 1})]
    (pm.folder / f"{ODD}.jsonl").write_text("\n".join(records))
    corpus, packs = f"{ODD}.db", f"{ODD}-packs.db"
    for line in (
        ("ingest", "-o", corpus, f"{ODD}.jsonl"),
        ("ingest", "-o", corpus, "--force", "--on-error", "skip", f"{ODD}.jsonl"),
        ("ingest", "-o", corpus, "--on-error", "skip", "--json", f"{ODD}.jsonl"),
        ("pack", "-o", packs, corpus),
        ("pack", "-o", packs, corpus),
        ("store", "stats", packs),
        ("store", "verify", packs),
        ("store", "export", packs, "-o", ODD),
        ("train", "-o", ODD, *ON_CPU, "--steps", 1, packs),
        ("report", "-o", f"{ODD}.html", ODD),
    ):
        result = pm(*line, status=None)
        shown = result.stderr + ("" if "--json" in line else result.stdout)
        assert SHOWN in shown and not set(shown) & set("\x1b\x07\x9b"), line
