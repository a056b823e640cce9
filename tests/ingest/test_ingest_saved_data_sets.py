"""The folders that the `datasets` library really writes."""

import shutil

import pytest

from tests.ingest.stores import TEXTS, ingest, jsonl, write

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
