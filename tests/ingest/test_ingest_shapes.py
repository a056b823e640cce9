"""Records in the shapes that people have: repeated fields, packed rows, and keys left over."""

import json
import random

import pytest

from tests.ingest.stores import END, ingest, ingest_file, jsonl, refusal, write

ALPACA = ("--prompt-field", "instruction", "--prompt-field", "input")
ALPACA += ("--completion-field", "output")
IDS = ("--vocab-size", 16)


def pairs(store):
    """The prompt and the completion of each document of bytes."""
    for tokens, mask in zip(store.documents(), store.masks(), strict=True):
        assert tokens[-1] == END and mask == sorted(mask)
        yield bytes(tokens[: mask.index(1)]).decode(), bytes(tokens[mask.index(1) : -1]).decode()


def write_parquet(pm, name, records):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist(records), pm.folder / name)


def test_alpaca_in_each_format(pm):
    records = [
        {"instruction": "Add.", "input": "1 2", "output": "3", "id": "a"},
        {"instruction": "Count.", "input": "", "output": "1"},
        {"instruction": "Sing.", "input": None, "output": "la"},
        {"instruction": "Stop.", "output": "ok"},
    ]
    table = "output,id,input,instruction\n3,a,1 2,Add.\n1,,,Count.\nla,,,Sing.\nok,,,Stop.\n"
    write(pm, {"in.jsonl": jsonl(records), "in.json": json.dumps(records), "in.csv": table})
    write_parquet(pm, "in.parquet", records)
    for name in ["in.jsonl", "in.json", "in.csv", "in.parquet"]:
        store = ingest(pm, name, *ALPACA)
        wanted = [("Add.\n\n1 2", "3"), ("Count.", "1"), ("Sing.", "la"), ("Stop.", "ok")]
        assert list(pairs(store)) == wanted
        assert store.summary["unused_keys"] == ["id"]


def test_parts_are_joined_in_the_order_of_the_options(pm):
    content = jsonl([{"a": "x", "b": ["y", "", "z"], "c": "w"}, {"a": "", "b": [], "c": "v"}])
    fields = ("--field", "c", "--field", "b[]", "--field", "a")
    assert ingest_file(pm, "in.jsonl", content, *fields).texts() == ["w\n\ny\n\nz\n\nx", "v"]
    answers = ("--prompt-field", "c", "--completion-field", "a", "--completion-field", "b[]")
    store = ingest(pm, "in.jsonl", *answers)
    assert (list(pairs(store)), store.summary["empty"]) == ([("w", "x\n\ny\n\nz")], 1)
    message = pm.fails("ingest", "-o", "out.db", "in.jsonl", *answers[:4])
    assert "with other options" in message


def test_fields_that_cannot_be_joined(pm):
    misspelled = jsonl([{"instruction": "a", "inputs": "b", "output": "c"}])
    assert 'no record has the field "input"' in refusal(pm, "in.jsonl", misspelled, *ALPACA)
    assert 'no field "instruction"' in refusal(pm, "in.jsonl", jsonl([{"output": "c"}]), *ALPACA)
    assert 'no field "input"' in refusal(pm, "in.csv", "instruction,output\na,b\n", *ALPACA)
    number = jsonl([{"instruction": "a", "input": 1, "output": "c"}])
    assert '"input" is a number' in refusal(pm, "in.jsonl", number, *ALPACA)
    for arguments, words in [(["--field=a"] * 17, "16"), (["--field=a"] * 2 + [*IDS], "once")]:
        assert words in pm.fails("ingest", "-o", "x.db", "in.jsonl", *arguments, status=2)


@pytest.mark.parametrize(
    "keys", ["instruction input output", "instruction context response", "prompt completion"]
)
def test_the_hint_reads_a_well_known_shape(pm, keys):
    *prompt, completion = keys = keys.split()
    table = ",".join(keys) + "\n" + ",".join(keys) + "!\n"
    record = {key: key for key in prompt} | {completion: completion + "!"}
    for name, content in [("in.jsonl", jsonl([record])), ("in.csv", table)]:
        hint = refusal(pm, name, content).split("Try ")[1].rstrip(".\n").split()
        assert list(pairs(ingest(pm, name, *hint))) == [("\n\n".join(prompt), completion + "!")]


@pytest.mark.parametrize(
    ("beside", "documents", "masks"),
    [
        ({"loss_mask": [0, 0, 1, 1]}, [[5, 6, 7, 8]], [[0, 0, 1, 1]]),
        ({"loss_mask": [0.0, 1.0, 1.0, 0.0]}, [[5, 6, 7, 8]], [[0, 1, 1, 0]]),
        (
            {"assistant_masks": [1, 0, 1, 1], "labels": [5, 6, 7, -100]},
            [[5, 6, 7, 8]],
            [[1, 0, 1, 0]],
        ),
        ({"input_ids": [5.0, 10.0], "labels": [-100.0, 10.0]}, [[5, 10]], [[0, 1]]),
        ({"position_ids": [0, 1, 2, 0]}, [[5, 6, 7], [8]], None),
        ({"position_ids": [7, 8, 2, 3]}, [[5, 6], [7, 8]], None),
        ({"seq_lengths": [1, 0, 3]}, [[5], [6, 7, 8]], None),
        ({"seq_idx": [0, 0, 1, 2]}, [[5, 6], [7], [8]], None),
        ({"attention_mask": [1, 2, 2, 0]}, [[5], [6, 7]], None),
        ({"attention_mask": [0, 0, 1, 1], "position_ids": [1, 1, 0, 1]}, [[7, 8]], None),
        ({"attention_mask": [0, 1, 1, 1], "seq_lengths": [2, 1]}, [[6, 7], [8]], None),
        ({"attention_mask": [1, 0, 1, 1], "seq_lengths": [1, 3]}, [[5], [7, 8]], None),
        ({"seq_lengths": [2, 2], "loss_mask": [0, 1, 1, 1]}, [[5, 6], [7, 8]], [[0, 1], [1, 1]]),
        (
            {"seq_lengths": [2, 2], "labels": [-100, 6, -100, -100]},
            [[5, 6], [7, 8]],
            [[1, 1], [0, 0]],
        ),
    ],
)
def test_masks_and_boundaries_beside_ids(pm, beside, documents, masks):
    record = {"input_ids": [5, 6, 7, 8]} | beside
    write(pm, {"in.jsonl": jsonl([record])})
    write_parquet(pm, "in.parquet", [record])
    for name in ["in.jsonl", "in.parquet"]:
        store = ingest(pm, name, *IDS)
        assert store.documents() == documents
        assert store.masks() == (masks or [[1] * len(document) for document in documents])
        assert store.summary["unused_keys"] == []


@pytest.mark.parametrize(
    ("beside", "words"),
    [
        ({"loss_mask": [1, 0.5, 1]}, 'item 2 of "loss_mask" is neither 0 nor 1'),
        ({"loss_mask": [1, 1]}, "as long as the ids"),
        ({"position_ids": [0, 1, 5]}, "jumps from 1 to 5"),
        ({"position_ids": [0, -1, 0]}, "from 0 up"),
        ({"seq_lengths": [2, 2]}, "does not add up"),
        ({"seq_lengths": [3, 10**17]}, "does not add up"),
        ({"seq_lengths": [[1], 2]}, "from 0 up"),
        ({"seq_lengths": "[1, 2]"}, "not a list"),
        ({"seq_idx": "[0, 0, 1]"}, "not a list"),
    ],
)
def test_masks_and_boundaries_that_make_no_sense(pm, beside, words):
    assert words in refusal(pm, "in.jsonl", jsonl([{"input_ids": [5, 6, 7]} | beside]), *IDS)


def with_targets(store):
    """Nothing predicts a document's first token, whatever its mask says."""
    return zip(store.documents(), (mask[1:] for mask in store.masks()), strict=True)


def test_an_export_comes_back_as_it_went(pm):
    draw = random.Random(1)
    records = [
        {"q": "q" * draw.choice([0, 2, 9]), "a": "a" * draw.randint(1, 90)} for _ in range(60)
    ]
    pair = ("--prompt-field", "q", "--completion-field", "a")
    first = ingest_file(pm, "in.jsonl", jsonl(records), *pair)
    pm("pack", "-o", "packs.db", "--length", 64, "--long", "carry", "out.db")
    for name in ["out.db", "packs.db"]:
        pm("store", "export", name, "-o", "export.jsonl", "--force")
        again = ingest(pm, "export.jsonl", "--tokenizer", "bytes", output="again.db")
        assert sorted(with_targets(again)) == sorted(with_targets(first))
        if name == "out.db":
            pm("store", "export", "again.db", "-o", "again.jsonl")
            exports = {(pm.folder / f).read_bytes() for f in ["export.jsonl", "again.jsonl"]}
            assert len(exports) == 1


def test_a_lone_index_or_length_is_a_key_that_is_not_used(pm):
    content = jsonl([{"input_ids": [5, 6], "seq_idx": 7, "seq_lengths": 2}])
    store = ingest_file(pm, "in.jsonl", content, *IDS)
    assert store.summary["unused_keys"] == ["seq_idx", "seq_lengths"]


def test_a_prompt_and_a_completion_as_columns_of_a_chat(pm):
    question, answer = {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}
    wanted = ingest_file(pm, "in.jsonl", jsonl([{"messages": [question, answer]}]), "--chat=chatml")
    for prompt, completion in [("2+2?", "4"), ([question], [answer])]:
        write_parquet(pm, "in.parquet", [{"prompt": prompt, "completion": completion, "id": 1}])
        summary = ingest(pm, "in.parquet", "--chat=chatml").summary
        assert summary["fingerprint"] == wanted.summary["fingerprint"]
        assert summary["unused_keys"] == ["id"]


def test_keys_that_are_not_used_are_listed(pm):
    records = [
        {"id": 1, "page": {"body": "a", "title": "t"}, "none": None, "meta": {"url": "u"}},
        {"page": {"body": "b"}, "new\n\x1b[31m": 0, "id": 2},
    ]
    wanted = ["id", "page.title", "meta", "new??[31m"]
    store = ingest_file(pm, "in.jsonl", jsonl(records), "--field", "page.body")
    assert store.summary["unused_keys"] == wanted
    again = pm("ingest", "-o", "out.db", "in.jsonl", "--field", "page.body").stdout
    assert "up to date" in again and f"keys not used: {', '.join(wanted)}\n" in again
    items = jsonl([{"items": [{"text": "a"}, {"text": "b", "score": 1}]}])
    store = ingest_file(pm, "in.jsonl", items, "--field", "items[].text")
    assert store.summary["unused_keys"] == ["items[].score"]


def test_the_list_of_unused_keys_is_bounded_and_the_same_on_any_threads(pm):
    write(pm, {"in.jsonl": jsonl({"text": "a" * 9000, f"{n}" + "é" * 50: 1} for n in range(200))})
    one, many = (ingest(pm, "in.jsonl", "--threads", n).summary["unused_keys"] for n in (1, 3))
    assert one == many
    assert (one[0], one[-1]) == ("0" + "é" * 39, "...")
    assert len(one) < 20
