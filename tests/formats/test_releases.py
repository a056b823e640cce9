"""Every release must open what the earlier ones wrote, and refuse plainly what later ones write."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

RELEASES = sorted(Path(__file__).parent.glob("release-*.tar.xz"))
END_OF_TEXT = 256


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def kept(request, tmp_path):
    subprocess.run(["tar", "xf", request.param], cwd=tmp_path, check=True)
    return tmp_path


def read_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_release_is_kept():
    assert RELEASES


@pytest.mark.parametrize("store", ["corpus.db", "packs.db"])
def test_stores_give_back_their_text(pm, kept, store):
    pm("store", "verify", store)
    records = read_json_lines((kept / "text.jsonl").read_text(encoding="utf-8"))
    documents = read_json_lines(pm("store", "dump", store).stdout)
    assert [document["tokens"] for document in documents] == [
        [*(record["ask"] + record["answer"]).encode(), END_OF_TEXT] for record in records
    ]


def test_the_command_that_made_the_corpus_finds_it_up_to_date(pm, kept):
    fields = ("--prompt-field", "ask", "--completion-field", "answer")
    assert pm.json("ingest", "-o", "corpus.db", *fields, "text.jsonl")["up_to_date"]


def test_the_corpus_can_be_packed(pm, kept):
    pm("pack", "-o", "new.db", "corpus.db")
    assert pm("store", "dump", "new.db").stdout == pm("store", "dump", "packs.db").stdout


def test_the_model_scores_as_it_did(pm, kept):
    then = json.loads((kept / "eval.json").read_text())
    now = pm.json("eval", "--split", "train", "--device", "cpu", "run/model", "packs.db")
    assert (now["loss"], now["tokens"]) == (pytest.approx(then["loss"], rel=1e-5), then["tokens"])


def test_the_checkpoint_goes_on_as_it_did(pm, kept):
    then = json.loads((kept / "longer.json").read_text())
    options = (kept / "train-options.txt").read_text().split()
    now = pm.json("train", "-o", "run", *options, "--steps", 6, "packs.db")
    assert (now["resumed_from"], now["tokens"]) == (4, then["tokens"])
    assert now["loss"] == pytest.approx(then["loss"], rel=1e-4)
    pm("report", "-o", "report.html", "run")


@pytest.mark.parametrize(
    ("store", "line"),
    [
        ("corpus.db", "store stats corpus.db"),
        ("corpus.db", "pack -o new.db corpus.db"),
        ("packs.db", "train -o new --model tiny packs.db"),
        ("packs.db", "eval run/model packs.db"),
        ("run/run.db", "report -o report.html run"),
    ],
)
def test_a_newer_store_is_refused_with_both_formats_named(pm, kept, store, line):
    with closing(sqlite3.connect(kept / store)) as connection:
        connection.execute("PRAGMA user_version = 77")
    message = pm.fails(*line.split())
    assert "format 77" in message
    assert "format 1" in message
