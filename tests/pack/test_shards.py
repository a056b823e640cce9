"""pm-pack checks that shards fit together."""

import json

import pytest

from tests.pack.stores import rows, texts


def shards(pm, data, files, *which):
    """Ingests each "I/N" of a data set of 120 documents, and returns the stores' names."""
    (pm.folder / data).mkdir(exist_ok=True)
    documents = ["in every data set", *texts(data, 119)]
    for file in range(files):
        lines = (json.dumps({"text": text}) + "\n" for text in documents[file::files])
        (pm.folder / data / f"{file}.jsonl").write_text("".join(lines))
    names = [f"{data}-{shard.replace('/', '-')}.db" for shard in which]
    for name, shard in zip(names, which, strict=True):
        pm("ingest", "-o", name, "--force", "--shard", shard, data)
    return names


def test_a_gap_is_reported_everywhere(pm):
    inputs = shards(pm, "a", 1, "0/4", "1/4", "3/4")
    for _ in ("made", "up to date"):
        result = pm("pack", "-o", "packs.db", "--json", *inputs)
        assert "WARNING: documents are missing" in result.stderr and ": 2/4." in result.stderr
        assert json.loads(result.stdout)["missing_shards"] == 1
    assert pm.json("pack", "--dry-run", *inputs)["missing_shards"] == 1
    assert rows(pm, "packs.db", "SELECT value FROM meta WHERE key = 'missing_shards'") == [(1,)]
    assert "without 1 shard" in pm("store", "stats", "packs.db").stdout


@pytest.mark.parametrize("files", [1, 3, 6])
@pytest.mark.parametrize("which", ["0/2 1/2 3/4", "0/2 1/2 1/2", "0/1 1/2", "4/5 2/3 0/3 1/3"])
def test_an_overlap_is_refused(pm, files, which):
    message = pm.fails("pack", "-o", "packs.db", *shards(pm, "a", files, *which.split()))
    assert "overlaps" in message and "both hold a/" in message
    assert not list(pm.folder.glob("packs.db*"))


def test_the_spelling_of_a_path_hides_no_overlap(pm):
    inputs = shards(pm, "a", 1, "0/2", "1/2")
    pm("ingest", "-o", "again.db", "--shard", "3/4", pm.folder / "a")
    assert "overlaps" in pm.fails("pack", "-o", "packs.db", *inputs, "again.db")


def test_whole_sets_of_several_data_sets_pass_in_silence(pm):
    a, b = (shards(pm, data, 1, "0/2", "1/2") for data in "ab")
    c = shards(pm, "c", 2, "2/3", "0/3", "1/3")
    result = pm("pack", "-o", "packs.db", "--json", *a, *c, *b)
    summary = json.loads(result.stdout)
    assert (summary["documents"], summary["missing_shards"], result.stderr) == (360, 0, "")
    assert pm.json("pack", "--dry-run", *a, *c, b[0])["missing_shards"] == 1
