"""pm-eval's scores by document and by source, bits per byte, and text in place of a store."""

import json
import math
import shutil
import signal
import subprocess
import time

import pytest

from tests.train.hub import model_files as files


@pytest.fixture
def model(session_pm):
    return files.trained_model(session_pm)[0]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def scored(pm, *arguments, **settings):
    total = pm.json("eval", *arguments, "--documents", "scores.jsonl", **settings)
    return total, list(map(json.loads, (pm.folder / "scores.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("long", ["split", "carry"])
def test_the_lines_add_up_and_each_is_its_documents_own(pm, model, device, long):
    texts = [*files.sentences(20, seed=7), " ".join(files.sentences(20, seed=8))]
    packing = ["--length", 100, "--long", long]
    store = files.make_store(pm, "all", texts, pack=packing)
    total, lines = scored(pm, model, store, "--device", device, "--micro-tokens", 128)
    assert [line["id"] for line in lines] == [line["line"] for line in lines] == [*range(1, 22)]
    sums = {
        key: sum(line[key] for line in lines) for key in ("tokens", "loss_sum", "hits", "bytes")
    }
    assert (sums["tokens"], sums["bytes"]) == (total["tokens"], total["bytes"])
    assert sums["loss_sum"] / sums["tokens"] == pytest.approx(total["loss"], rel=1e-12)
    assert 0 < sums["hits"] == round(total["accuracy"] * total["tokens"]) < total["tokens"]
    for index in (3, 20):
        alone = files.make_store(pm, f"alone{index}", [texts[index]], pack=packing)
        wanted, line = pm.json("eval", model, alone, "--device", device), lines[index]
        tolerance = 1e-5 if device == "cpu" else 2e-2
        assert line["tokens"] == wanted["tokens"]
        assert line["loss_sum"] / line["tokens"] == pytest.approx(wanted["loss"], rel=tolerance)
        assert line["hits"] / line["tokens"] == pytest.approx(wanted["accuracy"], abs=2 * tolerance)


def test_the_splits_share_out_the_documents(pm, model):
    texts = files.sentences(40, seed=9)
    store = files.make_store(pm, "both", texts, pack=["--val", 0.3, "--length", 128])
    lines = [
        line for split in ("val", "train") for line in scored(pm, model, store, "--split", split)[1]
    ]
    sizes = {line["id"]: line["tokens"] for line in lines}
    assert len(lines) == 40 and sizes == {n + 1: len(text.encode()) for n, text in enumerate(texts)}


def test_text_scores_as_its_carried_store_does(pm, model):
    texts = ["é", " ".join(files.sentences(150, seed=6)), *files.sentences(5, seed=4)]
    store = files.make_store(pm, "test", texts, pack=["--length", 300, "--long", "carry"])
    (pm.folder / "scratch").mkdir()
    wanted = pm.json("eval", model, store)
    found = pm.json("eval", model, "test.jsonl", env={"TMPDIR": pm.folder / "scratch"})
    piped = pm.json("eval", model, "-", input=(pm.folder / "test.jsonl").read_text())
    assert list((pm.folder / "scratch").iterdir()) == []
    assert found["by_position"][-1]["first"] == 4096
    for key in ("loss", "tokens", "documents", "bits_per_byte"):
        assert found[key] == piped[key] == pytest.approx(wanted[key], rel=1e-5)
    # With no start token, a document's first byte is not predicted; its end token has no bytes.
    size = sum(len(text.encode()) - 1 for text in texts)
    assert found["bytes"] == size
    assert found["bits_per_byte"] == pytest.approx(
        found["loss"] * found["tokens"] / math.log(2) / size
    )


def test_each_source_scores_as_it_does_alone(pm, model):
    write_lines(pm.folder / "b.jsonl", [{"text": text} for text in files.sentences(9, seed=2)])
    (pm.folder / "a.txt").write_text("Quite unlike what it has learned: 12345.")
    both = pm.json("eval", model, "b.jsonl", "a.txt")
    assert [part["source"] for part in both["by_source"]] == ["a.txt", "b.jsonl"]
    for part in both["by_source"]:
        alone = pm.json("eval", model, part.pop("source"))
        assert part == pytest.approx({key: alone[key] for key in part}, rel=1e-5)
    assert (
        f"{both['by_source'][0]['bits_per_byte']:.4f}  a.txt"
        in pm("eval", model, "b.jsonl", "a.txt").stdout
    )

    for shard in range(2):
        pm("ingest", "-o", f"{shard}.db", "--shard", f"{shard}/2", "b.jsonl")
    pm("pack", "-o", "shards.db", "0.db", "1.db")
    assert [part["documents"] for part in pm.json("eval", model, "shards.db")["by_source"]] == [9]


def test_a_data_set_gives_its_validation_split_and_named_files_all(pm, model):
    (pm.folder / "set").mkdir()
    names = [f"set/{split}.jsonl" for split in ("test", "train", "validation")]
    for name in names:
        write_lines(pm.folder / name, [{"text": name}])
    whole, named = pm("eval", model, "set", "--json"), pm("eval", model, *names, "--json")
    assert [part["source"] for part in json.loads(whole.stdout)["by_source"]] == names[2:]
    assert [part["source"] for part in json.loads(named.stdout)["by_source"]] == names
    assert "1 file was passed over" in whole.stderr and "warning" not in named.stderr


def test_only_answers_are_scored(pm, model):
    write_lines(pm.folder / "pairs.jsonl", [{"q": "the river", "a": " café"}])
    result = pm.json("eval", model, "pairs.jsonl", "--prompt-field", "q", "--completion-field", "a")
    assert (result["tokens"], result["bytes"]) == (7, 6)
    assert "go together" in pm.fails("eval", model, "pairs.jsonl", "--prompt-field", "q", status=2)
    assert "--field" in pm.fails("eval", model, "pairs.jsonl")


def test_bare_ids_have_no_bytes(pm, model):
    store = files.make_store(pm, "ids", [{"input_ids": [5] * 9}], ingest=["--vocab-size", 257])
    total, lines = scored(pm, model, store)
    assert total["bits_per_byte"] is None and "bytes" not in lines[0]
    assert "tokenized already" in pm.fails("eval", model, store, "--field", "x", status=2)
    assert "scored alone" in pm.fails("eval", model, store, "ids.jsonl", status=2)


@pytest.mark.parametrize(
    ("data", "output"),
    [
        ("in.db", "in.db"),
        ("in.db", "link"),
        ("in.db", "model/config.json"),
        ("in.db", "model/model.safetensors"),
        ("in.jsonl", "in.jsonl"),
        ("folder", "folder/in.jsonl"),
    ],
)
def test_no_input_is_overwritten(pm, model, data, output):
    shutil.copytree(model, pm.folder / "model")
    (pm.folder / "link").symlink_to(files.make_store(pm, "in", ["the river"]))
    (pm.folder / "folder").mkdir()
    shutil.copy(pm.folder / "in.jsonl", pm.folder / "folder")
    before = (pm.folder / output).read_bytes()
    assert "input" in pm("eval", "model", data, "--documents", output, status=None).stderr
    assert (pm.folder / output).read_bytes() == before


def test_a_stop_while_reading_leaves_nothing(pm, model):
    (scratch := pm.folder / "scratch").mkdir()
    process = pm.start("eval", model, "-", env={"TMPDIR": scratch}, stdin=subprocess.PIPE)
    while process.poll() is None and not any(scratch.iterdir()):
        time.sleep(0.01)
    process.terminate()
    assert "nothing was scored" in process.communicate('{"text": "a"}\n')[1]
    assert process.returncode == 128 + signal.SIGTERM and not any(scratch.iterdir())


def test_sentencepiece_s_leading_space_is_no_byte_of_the_text(pm, data):
    texts = ["The river", "café 五 🦆\n\ttabs", "two  spaces"]
    store = files.make_store(pm, "in", texts, ingest=["--tokenizer", data / "tokenizers/phi-3"])
    model = files.train(pm, "run", store, "--layers", 1, "--width", 32, "--steps", 1)
    lines = scored(pm, model, "in.jsonl")[1]
    assert [line["bytes"] for line in lines] == [len(text.encode()) for text in texts]
