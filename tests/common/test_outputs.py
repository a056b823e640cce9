"""What every command keeps to when it writes: inputs, links and other people's files stay."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.faults.stages import write_inputs
from tests.support.commands import Commands


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    pm = Commands(tmp_path_factory.mktemp("outputs"))
    write_inputs(pm.folder)
    (pm.folder / "tokenizer_config.json").write_text("{}")
    (pm.folder / "data").mkdir()
    for name in ("a", "b"):
        shutil.copy(pm.folder / "text.jsonl", pm.folder / f"data/{name}.jsonl")
    pm("ingest", "-o", "corpus.db", "text.jsonl")
    pm("pack", "-o", "packs.db", "corpus.db")
    return pm.folder


@pytest.fixture
def folder(pm, made):
    return shutil.copytree(made, pm.folder, dirs_exist_ok=True)


def all_bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "copied"),
    [
        ("ingest -o tokenizer.json --tokenizer tokenizer.json text.jsonl", None),
        ("ingest -o tokenizer.json --tokenizer . text.jsonl", None),
        ("ingest -o tokenizer_config.json --tokenizer tokenizer.json text.jsonl", None),
        ("ingest -o data/a.jsonl data", None),
        ("ingest -o q --format jsonl q.partial", "text.jsonl"),
        ("ingest -o q --format jsonl q.lock", "text.jsonl"),
        ("pack -o q q.partial", "corpus.db"),
        ("pack -o q q.lock", "corpus.db"),
        ("pack -o q q.partial-spill", "corpus.db"),
        ("store export --format jsonl -o q q.writing", "packs.db"),
        ("report -o q q.writing", "packs.db"),
    ],
)
def test_an_input_is_never_destroyed(pm, folder, line, copied):
    if copied:
        shutil.copy(folder / copied, folder / line.split()[-1])
    before = all_bytes(folder)
    assert "another name" in pm.fails(*line.split(), "--force")
    assert all_bytes(folder) == before


def test_files_that_only_have_a_side_files_name_stay(pm, folder):
    (folder / "uv.lock").write_text("version = 1")
    pm("pack", "-o", "uv", "corpus.db")
    (folder / "lab-journal").write_text("Monday")
    shutil.copy(folder / "corpus.db", folder / "q.partial")
    before = all_bytes(folder)
    assert "lab-journal" in pm.fails("pack", "-o", "lab", "corpus.db")
    assert "q.partial" in pm.fails("pack", "-o", "q", "corpus.db")
    assert all_bytes(folder) == before and folder / "uv.lock" in before


@pytest.mark.parametrize(
    "line",
    ["ingest -o corpus.db --chat chatml chat.jsonl", "pack -o packs.db --length 8 corpus.db"],
)
def test_a_replaced_stores_log_is_not_played_into_the_new_one(pm, folder, line):
    name = line.split()[2]
    with closing(sqlite3.connect(folder / name, isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode = WAL; CREATE TABLE mine(a); VACUUM")
        left = {path: path.read_bytes() for path in folder.glob(f"{name}-*")}
    for path, content in left.items():  # as a killed sqlite3 leaves them
        path.write_bytes(content)
    assert len(left) == 2
    pm(*line.split(), "--force")
    pm("store", "verify", name)
    assert not list(folder.glob(f"{name}-*"))


@pytest.mark.parametrize(
    "line",
    [
        "ingest -o {} text.jsonl",
        "pack -o {} corpus.db",
        "store export --format jsonl -o {} packs.db",
        "report -o {} packs.db",
    ],
)
def test_an_output_that_is_a_link_is_followed(pm, folder, line):
    (folder / "disk").mkdir()
    (folder / "data/link").symlink_to("../disk/real")
    for _ in ("nothing is there yet", "it is replaced"):
        pm(*line.format("data/link").split(), "--force")
        assert (folder / "data/link").is_symlink() and os.listdir(folder / "disk") == ["real"]
    again = pm(*line.format("disk/real").split())
    assert "up to date" in again.stdout + again.stderr


def test_an_output_that_is_a_descriptor_goes_where_the_shell_sent_it(pm, folder):
    """Through a link of the test's own, which a wrong build would replace."""
    (folder / "stdout").symlink_to("/dev/stdout")
    export = ("store", "export", "--format", "jsonl", "packs.db", "-o")
    pm(*export, "plain")
    with open(folder / "log", "wb", buffering=0) as log:
        log.write(b"before\n")
        pm(*export, "stdout", stdout=log)
        assert "regular file" in pm.fails("pack", "-o", "stdout", "corpus.db", stdout=log)
        log.write(b"after\n")
    assert (folder / "log").read_text() == f"before\n{(folder / 'plain').read_text()}after\n"


def test_a_circle_of_links_is_refused(pm, folder):
    (folder / "round").symlink_to("round")
    assert "circle" in pm.fails("pack", "-o", "round", "corpus.db")
