"""What packing and exporting read and write grows with the work, and lies where the manual says."""

import subprocess

import pytest

from tests.pack.stores import ingest
from tests.support.commands import Commands


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Enough documents that the index cannot be sorted in memory."""
    pm = Commands(tmp_path_factory.mktemp("growth"))
    (pm.folder / "lines.txt").write_text("".join(f"{number}\n" for number in range(300_000)))
    pm("ingest", "-o", "corpus.db", "--format", "lines", "lines.txt")
    return pm.folder / "corpus.db"


@pytest.mark.parametrize(("variable", "is_used"), [("TMPDIR", False), ("SQLITE_TMPDIR", True)])
def test_the_index_is_sorted_beside_the_output(pm, corpus, variable, is_used):
    scratch = pm.folder / "scratch"
    scratch.mkdir()
    before = scratch.stat().st_mtime_ns
    pm("pack", "-o", "packs.db", corpus, env={variable: scratch})
    assert (scratch.stat().st_mtime_ns != before) == is_used


def bytes_read(pm, *arguments):
    """A shell's counters take in those of the children that it has waited for."""
    line = ["sh", "-c", '"$@" >/dev/null && cat /proc/$$/io', "sh", *pm.line(*arguments)]
    counters = subprocess.run(line, cwd=pm.folder, capture_output=True, text=True, check=True)
    return int(counters.stdout.split("rchar:")[1].split()[0])


def test_export_and_dump_do_not_read_a_pack_for_each_document(pm):
    corpus = ingest(pm, [f"{number:0600}" for number in range(5000)])
    read = {}
    for length in ("1K", "256K"):
        pm("pack", "-o", f"{length}.db", "--length", length, corpus)
        read[length, "export"] = bytes_read(pm, "store", "export", f"{length}.db", "-o", length)
        read[length, "dump"] = bytes_read(pm, "store", "dump", "--text", f"{length}.db")
    assert (pm.folder / "1K.bin").read_bytes() == (pm.folder / "256K.bin").read_bytes()
    for action in ("export", "dump"):
        assert read["256K", action] < 2 * read["1K", action]
