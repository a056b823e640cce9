"""pm-store, and the recipes and the example of docs/stores.md."""

import json
import os
import re
import struct
from itertools import accumulate

import pytest

from tests.pack.stores import CHAT, END, dump, ingest, random_corpus, rows, snapshot, texts
from tests.support.commands import ROOT


def pack(pm, corpus, *options):
    pm("pack", "-o", "packs.db", *options, corpus)
    return "packs.db"


def exported(pm, store, *options):
    pm("store", "export", store, "-o", "out.jsonl", "--force", *options)
    return [json.loads(line) for line in (pm.folder / "out.jsonl").read_text().splitlines()]


def test_stats_agree_for_both_kinds(pm):
    corpus = ingest(pm, ["a", "bc", "0123456789"], name="odd\x1b[31m")
    stores = (pm.folder / corpus).rename(pm.folder / "corpus.db").name, pack(pm, "corpus.db")
    for store, kind in zip(stores, ("corpus", "packs"), strict=True):
        stats = pm.json("store", "stats", store)
        assert (stats["kind"], stats["documents"], stats["tokens"]) == (kind, 3, 16)
        assert [bucket["min_length"] for bucket in stats["length_histogram"]] == [2, 3, 8]
        assert stats["largest_sources"] == [
            {"path": "odd\x1b[31m.jsonl", "documents": 3, "tokens": 16}
        ]
        table = pm("store", "stats", store).stdout
        assert re.search(r"8 - +11 +1  #+\n", table)
        assert r"odd\x1b[31m.jsonl" in table


def test_text_comes_back_across_cuts(pm):
    originals = ["日本語のテキスト", 'quote " and\nnewline']
    store = pack(pm, ingest(pm, originals, "--bare"), "--length", 4)
    assert [document["text"] for document in dump(pm, store, "--text")] == originals


@pytest.mark.parametrize("place", ["token", "mask", "boundary"])
def test_a_flipped_bit_stops_verify_and_training_at_its_pack(pm, place):
    records = [{"q": text, "a": "yes"} for text in texts(1, 20, 20)]
    store = pack(pm, ingest(pm, records, *CHAT), "--length", 64)
    if place == "boundary":
        flipped = "(length | 1) - (length & 1)"
        rows(pm, store, f"UPDATE segments SET length = {flipped} WHERE pack_id = 3 AND start = 0")
    else:
        [(tokens, mask)] = rows(pm, store, "SELECT tokens, mask FROM pack_tokens WHERE pack_id = 3")
        content = bytearray((pm.folder / store).read_bytes())
        content[content.index(tokens + mask) + (len(tokens) if place == "mask" else 10)] ^= 4
        (pm.folder / store).write_bytes(content)
    assert "pack 3 " in pm.fails("store", "verify", store)
    assert "pack 3 " in pm.fails("store", "export", store, "-o", "out")
    assert "pack 3 " in pm.fails("train", "-o", "run", "--model", "tiny", "--device", "cpu", store)
    assert not (pm.folder / "run/model").exists() and not list(pm.folder.glob("out*"))


def test_verify_checks_a_corpus_store(pm):
    corpus = pm.folder / ingest(pm, ["first", "second"])
    assert "ok" in pm("store", "verify", corpus).stdout
    corpus.write_bytes(corpus.read_bytes().replace(b"s\0e\0c\0", b"s\0e\0b\0"))
    assert "document 2" in pm.fails("store", "verify", corpus)


@pytest.mark.parametrize(
    ("vocabulary", "code", "type_"), [(65499, "H", 8), (65500, "i", 4), (150000, "i", 4)]
)
def test_megatron_export_byte_for_byte(pm, vocabulary, code, type_):
    documents = [[1, vocabulary - 1], [0, 2, 3], list(range(9))]
    corpus = ingest(pm, [{"input_ids": ids} for ids in documents], "--vocab-size", vocabulary)
    pm("store", "export", pack(pm, corpus, "--length", 4), "-o", "out.bin")
    width = struct.calcsize(code)
    assert (pm.folder / "out.bin").read_bytes() == struct.pack(f"<14{code}", *sum(documents, []))
    assert (pm.folder / "out.idx").read_bytes() == struct.pack(
        "<9sQBQQ3i3q4q", b"MMIDIDX", 1, type_, 3, 4, 2, 3, 9, 0, 2 * width, 5 * width, 0, 1, 2, 3
    )


def test_megatrons_own_reader_opens_the_export(pm):
    megatron = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    pm("store", "export", pack(pm, ingest(pm, ["a", "bc"])), "-o", "out")
    dataset = megatron.IndexedDataset(str(pm.folder / "out"))
    assert [sequence.tolist() for sequence in dataset[:]] == [[97, END], [98, 99, END]]
    assert dataset.sequence_lengths.tolist() == [2, 3]
    assert dataset.document_indices.tolist() == [0, 1, 2]


@pytest.mark.skipif("PM_TEST_LARGE" not in os.environ, reason="needs 5 GB: set PM_TEST_LARGE=1")
def test_megatron_offsets_stay_exact_past_2_gib(pm):
    count = 1_700_000
    corpus = random_corpus(pm, count)
    pm("store", "export", corpus, "-o", "out", timeout=1200)
    lengths = [n for (n,) in rows(pm, corpus, "SELECT length FROM documents ORDER BY id")]
    *offsets, size = accumulate((2 * length for length in lengths), initial=0)
    assert (pm.folder / "out.bin").stat().st_size == size and offsets[-1] > 2**31
    index = struct.unpack_from(f"<{count}i{count}q", (pm.folder / "out.idx").read_bytes(), 34)
    (pm.folder / "out.bin").unlink()
    (pm.folder / corpus).unlink()
    assert list(index) == lengths + offsets


def test_jsonl_export_keeps_a_chain_on_one_line(pm):
    corpus = ingest(pm, [{"q": "abc", "a": "de"}, {"q": "f", "a": "g"}], *CHAT)
    first = {
        "input_ids": [97, 98, 99, 100, 101, END],
        "position_ids": [0, 1, 2, 3, 4, 5],
        "labels": [-100, -100, -100, 100, 101, END],
    }
    second = {"input_ids": [102, 103, END], "position_ids": [0, 1, 2], "labels": [-100, 103, END]}
    assert exported(pm, corpus) == [first, second]
    store = pack(pm, corpus, "--length", 5)
    assert exported(pm, store) == [{key: first[key] + second[key] for key in first}]
    assert "no masks" in pm("store", "export", store, "-o", "out").stderr


@pytest.mark.parametrize("output", ["out", "out.jsonl"])
def test_export_leaves_out_validation_and_replaces_nothing_unasked(pm, output):
    store = pack(pm, ingest(pm, texts(1, 60)), "--length", 100, "--val", 0.3)
    tokens = dict(rows(pm, store, "SELECT split, tokens FROM pack_stats"))
    export = ("store", "export", store, "-o", output)
    assert pm.json(*export)["tokens"] == tokens["train"]
    before = snapshot(pm.folder)
    assert pm.json(*export)["up_to_date"]
    assert "--force" in pm.fails(*export, "--split", "all")
    assert snapshot(pm.folder) == before
    assert pm.json(*export, "--split", "val", "--force")["tokens"] == tokens["val"]


def test_wrong_use(pm):
    corpus = ingest(pm, [{"input_ids": [1, 2]}], "--vocab-size", 3)
    store = pack(pm, corpus)
    for arguments, status, words in [
        (("show", store), 2, "not one of stats"),
        (("stats", store, "--text"), 2, "go with dump"),
        (("dump", store, "-o", "x"), 2, "go with export"),
        (("verify", store, "--split", "val"), 2, "--split goes with"),
        (("export", store), 2, "-o is missing"),
        (("stats", "corpus.jsonl"), 1, "not a PackMamba store"),
        (("dump", store, "--pack", 2), 1, "its packs are 1 to 1"),
        (("dump", corpus, "--pack", 1), 1, "no packs"),
        (("dump", store, "--text"), 1, "no text"),
        (("export", store, "-o", "x", "--split", "val"), 1, "nothing to export"),
        (("export", store, "-o", store, "--format", "jsonl", "--force"), 1, "this is a store"),
    ]:
        assert words in pm.fails("store", *arguments, status=status)


def test_every_recipe_in_the_manual_gives_rows(pm):
    records = [{"q": text, "a": "yes"} for text in texts(1, 60) * 2]
    (pm.folder / "bad.jsonl").write_text("not json\n")
    corpus = ingest(pm, records, *CHAT, "--on-error", "skip", "--format", "jsonl", "bad.jsonl")
    store = pack(pm, corpus, "--length", 40, "--val", 0.3)
    pm("pack", "-o", "dropped.db", "--length", 40, "--long", "drop", corpus)
    pm("train", "-o", "run", "--model", "tiny", "--steps", 2, "--device", "cpu", store)
    recipes = re.findall(
        r'^sqlite3 -box (\S+) "(.+?)"$', (ROOT / "docs/stores.md").read_text(), re.M | re.S
    )
    assert len(recipes) >= 12
    for name, sql in recipes:
        found = rows(pm, "dropped.db" if "FROM dropped" in sql else name, sql)
        assert found and None not in found[0], sql


def test_the_pytorch_example_agrees_with_the_export(pm):
    pytest.importorskip("torch")
    from examples.read_packs import batches

    masked = ingest(pm, [{"q": text, "a": "yes"} for text in texts(1, 10)], *CHAT, name="masked")
    store = pack(pm, ingest(pm, texts(2, 30)), masked, "--length", 50, "--long", "split")
    lines, read = exported(pm, store), list(batches(pm.folder / store, 4))
    assert len(read) == -(-len(lines) // 4)
    for index, batch in enumerate(read):
        want = {key: sum((line[key] for line in lines[4 * index :][:4]), []) for key in lines[0]}
        starts = [at for at, position in enumerate(want["position_ids"]) if position == 0]
        assert batch["input_ids"].tolist() == [want["input_ids"]]
        assert batch["labels"].tolist() == [want["labels"]]
        assert batch["cu_seqlens"].tolist() == [*starts, len(want["labels"])]


def test_checksums_are_as_the_manual_says(pm):
    xxh3 = pytest.importorskip("xxhash").xxh3_64_intdigest
    store = pack(pm, ingest(pm, [{"q": "abc", "a": "de"}, {"q": "f", "a": "g"}], *CHAT))
    sql = "SELECT id, split = 'val', tokens, targets, chain_id, segments, checksum FROM packs"
    [(*row, checksum)] = rows(pm, store, sql)
    segments = [
        value for segment in rows(pm, store, "SELECT * FROM segments") for value in segment[1:]
    ]
    [blobs] = rows(pm, store, "SELECT tokens, mask FROM pack_tokens")
    parts = [struct.pack("<6q", *row), struct.pack("<10q", *segments), *blobs]
    *_, last = accumulate(parts, lambda seed, part: xxh3(part, seed), initial=0)
    assert last == checksum % 2**64


def test_an_export_named_for_another_format_names_the_formats(pm):
    corpus = ingest(pm, ["a", "bc"])
    message = pm("store", "export", corpus, "-o", "e.parquet").stderr
    assert "warning" in message and "megatron and jsonl" in message and "e.parquet.bin" in message
    assert "warning" not in pm("store", "export", corpus, "-o", "wiki.v2").stderr
