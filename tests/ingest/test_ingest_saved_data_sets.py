"""The folders that the `datasets` library really writes."""

import shutil

import pytest

from tests.ingest.stores import TEXTS, ingest, ingest_file, jsonl, write

datasets = pytest.importorskip("datasets")

SPLITS = {"train": TEXTS, "validation": ["held out"], "test": ["unseen"], "spare": ["other"]}


def assert_split(store):
    assert store.texts() == [*TEXTS, "held out"]
    assert store.summary["validation_documents"] == 1


def test_save_to_disk(pm):
    parts = {name: datasets.Dataset.from_dict({"text": texts}) for name, texts in SPLITS.items()}
    shards = dict.fromkeys(SPLITS, 1) | {"train": 2}
    datasets.DatasetDict(parts).save_to_disk(pm.folder / "saved", num_shards=shards)
    train = datasets.load_from_disk(pm.folder / "saved")["train"]
    train.map(lambda row: {"text": "mapped"}).shuffle(seed=1)
    assert list(pm.folder.glob("saved/train/cache-*.arrow"))
    assert_split(ingest(pm, "saved"))
    assert ingest(pm, "saved", "--split", "spare").texts() == ["other"]
    assert ingest(pm, "saved/test").texts() == ["unseen"]


def test_the_cache_of_load_dataset(pm):
    files = {f"MyQAEval/data/{name}-00000-of-00001.jsonl": jsonl(SPLITS[name]) for name in SPLITS}
    write(pm, files)
    cache = pm.folder / "hf/datasets"
    datasets.load_dataset(str(pm.folder / "MyQAEval"), cache_dir=cache)
    (prepared,) = (path for path in cache.iterdir() if path.is_dir())
    assert_split(ingest(pm, prepared))
    prepared = prepared.rename(cache / f"Owner___{prepared.name}")
    write(pm, {"hf/hub/datasets--Owner--MyQAEval/snapshots/main/README.md": "About"})
    env = {"HF_HOME": pm.folder / "hf", "HF_HUB_CACHE": "", "HF_DATASETS_CACHE": ""}
    assert_split(ingest(pm, "Owner/MyQAEval", env=env))
    shutil.copytree(prepared / "default", prepared / "second")
    assert "2 configurations" in pm.fails("ingest", "-o", "x.db", "Owner/MyQAEval", env=env)


def with_tool(name, arguments):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    properties = {key: {"type": "string"} for key in arguments}
    return {
        "messages": [
            {"role": "user", "content": "Look it up."},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": "7"},
            {"role": "assistant", "content": "Seven."},
        ],
        "tools": [{"type": "function", "function": {"name": name, "parameters": properties}}],
    }


TEMPLATE = """{{ tools | tojson }}{% for turn in messages %}<{{ turn.role }}>
{%- if turn.role == 'assistant' %}{% generation %}{{ turn | tojson }}{% endgeneration %}
{%- else %}{{ turn | tojson }}{% endif %}{% endfor %}"""


def test_conversations_with_tools_come_back_as_they_were(pm):
    records = [with_tool("weather", {"city": "Oslo"}), with_tool("sum", {"a": 2.0, "b": [1]})]
    write(pm, {"t.jinja": TEMPLATE})
    wanted = ingest_file(pm, "in.jsonl", jsonl(records), "--chat", "t.jinja")
    assert b'"arguments": {"a": 2.0, "b": [1]}' in bytes(t for t in wanted.tokens() if t < 256)
    pa = pytest.importorskip("pyarrow")
    as_structs = datasets.Dataset(pa.Table.from_pylist(records))
    as_json = datasets.Dataset.from_json(str(pm.folder / "in.jsonl"), cache_dir=pm.folder / "cache")
    for name, data_set in (("structs", as_structs), ("json", as_json)):
        data_set.save_to_disk(pm.folder / name)
        data_set.to_parquet(pm.folder / f"{name}.parquet")
        for saved in (name, f"{name}.parquet"):
            store = ingest(pm, saved, "--chat", "t.jinja", output="saved.db")
            assert (store.documents(), store.masks()) == (wanted.documents(), wanted.masks()), saved
