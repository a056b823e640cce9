"""A data set's folder: its splits, links and patterns, and its name in the Hugging Face cache."""

import json
import os

import pytest

from tests.ingest.stores import Store, ingest, jsonl, tar_of, write, zip_of


def splits_of(store):
    """The texts to train on, and those held out."""
    held = store.column("SELECT source_id IN validation_sources FROM documents ORDER BY id")
    pairs = list(zip(store.texts(), held, strict=True))
    return tuple(sorted(text for text, flag in pairs if flag == side) for side in (0, 1))


def lay_out(pm, names, folder="in"):
    """Each file holds one record, which is its name."""
    write(pm, {f"{folder}/{n}": n if n.endswith((".txt", ".py")) else jsonl([n]) for n in names})


# Files that are trained on, held out and left out.
LAYOUTS = {
    "sharded": [
        [f"data/{split}-00000-of-00001.jsonl"] for split in ("train", "validation", "test")
    ],
    "plain": (["train.jsonl"], ["dev.jsonl"], ["eval.jsonl", "test.jsonl"]),
    "words": (["a_Training2.jsonl", "contest.jsonl"], ["a.valid.jsonl"], ["a testing.jsonl"]),
    "folders": (["train/test.jsonl"], ["x_val/a.jsonl"], ["test/train.jsonl"]),
    "a name with a word": (["x_eval/train.jsonl"], [], ["x_eval/test.jsonl"]),
    "no name for train": (["all.jsonl"], [], ["test.jsonl"]),
    "own names": (
        ["data/train_sft-00000-of-00001-ab.jsonl"],
        [],
        ["data/test_sft-00000-of-00001-cd.jsonl", "data/spare-00000-of-00001.jsonl"],
    ),
    "text": (["ptb.train.txt"], ["ptb.valid.txt"], ["ptb.test.txt"]),
    "books": (["a long book.txt", "acid-test.txt", "another.txt", "train.txt"], [], []),
    "only shards": (["data/a-00000-of-00001.jsonl", "data/b-00000-of-00001.jsonl"], [], []),
    "only a test split": (["test-1.jsonl", "test-2.jsonl"], [], []),
    "only a validation split": (["val.jsonl"], [], []),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_kept_apart(pm, layout):
    train, validation, left_out = LAYOUTS[layout]
    lay_out(pm, train + validation + left_out)
    store = ingest(pm, "in")
    assert sorted(store.texts()) == sorted(train + validation)
    assert store.column("SELECT path FROM passed_over") == [f"in/{n}" for n in sorted(left_out)]
    if validation:
        assert splits_of(store) == (train, validation)
        assert store.summary["validation_documents"] == len(validation)


THREE = ["test.jsonl", "train.jsonl", "validation.jsonl"]


def test_the_summary_names_the_splits(pm):
    lay_out(pm, THREE)
    result = pm("ingest", "-o", "out.db", "in")
    assert "in: leaving out: test" in result.stderr
    assert "1 document held out for validation" in result.stdout
    assert "in/test.jsonl: the test split" in result.stdout
    assert "up to date" in pm("ingest", "-o", "out.db", "in").stdout
    assert "other options" in pm.fails("ingest", "-o", "out.db", "in", "--split", "all")


def test_one_split_or_all(pm):
    lay_out(pm, [*THREE, "spare.jsonl"])
    for name, texts in {
        "train": ["spare.jsonl", "train.jsonl"],
        "dev": ["validation.jsonl"],
        "test": ["test.jsonl"],
        "spare": ["spare.jsonl"],
        "all": ["spare.jsonl", *THREE],
    }.items():
        assert splits_of(ingest(pm, "in", "--split", name)) == (texts, [])
    message = pm.fails("ingest", "-o", "x.db", "in", "--split", "trian")
    assert 'no split "trian". Give --split one of: test, train, validation, all' in message


def test_a_declared_name_is_taken_whole(pm):
    names = [f"data/{split}-00000-of-00001.jsonl" for split in ("test", "test_hard")]
    lay_out(pm, names)
    assert ingest(pm, "in", "--split", "test").texts() == names[:1]
    assert ingest(pm, "in", "--split", "test_hard").texts() == names[1:]


def test_a_folder_with_no_train_split_needs_a_choice(pm):
    lay_out(pm, ["dev.jsonl", "test.jsonl"])
    assert "Give --split one of: dev, test, all" in pm.fails("ingest", "-o", "x.db", "in")


def test_named_files_and_members_are_split_only_on_request(pm):
    lay_out(pm, THREE)
    members = {f"set/{name}": jsonl([name]) for name in THREE}
    write(pm, {"a.zip": zip_of(members), "packed/a.tar": tar_of({"b.zip": zip_of(members)})})
    for inputs in ([f"in/{name}" for name in THREE], ["a.zip"], ["packed"]):
        warning = pm("ingest", "-o", "out.db", "--force", *inputs).stderr
        assert "the test split will be trained on too" in warning
        assert Store(pm.folder / "out.db").texts() == THREE
        for name in ("train", "test"):
            assert ingest(pm, *inputs, "--split", name).texts() == [f"{name}.jsonl"]


def test_the_validation_split_reaches_training(pm):
    train, held = [f"some words {i}" for i in range(9)], ["held", "out"]
    write(pm, {"in/train.jsonl": jsonl(train), "in/val.jsonl": jsonl(held)})
    whole = ingest(pm, "in", "--split", "all", output="all.db")
    assert ingest(pm, "in").summary["fingerprint"] != whole.summary["fingerprint"]
    pm("store", "verify", "out.db")
    for shard in (0, 1, 2):
        ingest(pm, "in", "--shard", f"{shard}/3", output=f"{shard}.db")
    pm("pack", "-o", "packs.db", "--length", 32, "0.db", "1.db", "2.db")
    for store in ("out.db", "packs.db"):
        for split, texts in (("train", train), ("val", held)):
            lines = pm("store", "dump", store, "--split", split).stdout.splitlines()
            assert (
                sorted(bytes(json.loads(line)["tokens"][:-1]).decode() for line in lines) == texts
            )
    assert pm.json("store", "export", "out.db", "-o", "train.jsonl")["sequences"] == len(train)
    model = ("--device", "cpu", "--layers", 1, "--width", 32, "--steps", 1)
    pm("train", "-o", "run", *model, "packs.db")
    assert Store(pm.folder / "run/run.db").column("SELECT max(tokens) FROM evals") == [
        len("heldout")
    ]


def test_a_file_that_a_walk_reaches_twice_is_read_once(pm):
    write(pm, {"in/a/blob": jsonl("a"), "in/c/d.jsonl": jsonl("d")})
    os.symlink("a/blob", pm.folder / "in/b.jsonl")
    os.symlink("c", pm.folder / "in/e")
    os.link(pm.folder / "in/c/d.jsonl", pm.folder / "in/f.jsonl")
    store = ingest(pm, "in")
    assert store.texts() == ["a", "d"]
    assert store.column("SELECT path FROM sources") == ["in/b.jsonl", "in/c/d.jsonl"]
    assert ingest(pm, "in/f.jsonl", "in/f.jsonl").texts() == ["d", "d"]


def lay_out_repository(pm, folder):
    files = {"new": THREE, "old": ["train.jsonl"]}
    for commit, names in files.items():
        (pm.folder / folder / "snapshots" / commit).mkdir(parents=True)
        for i, name in enumerate(names):
            write(pm, {f"{folder}/blobs/{commit}{i}": jsonl([f"{commit} {name}"])})
            os.symlink(f"../../blobs/{commit}{i}", pm.folder / folder / "snapshots" / commit / name)
    write(pm, {f"{folder}/refs/main": "new", f"{folder}/refs/v1": "old"})


def test_a_data_set_in_the_hub_cache(pm):
    folder = "home/hf/hub/datasets--owner--some_eval"
    lay_out_repository(pm, folder)
    env = {"HOME": pm.folder / "home", "HF_HOME": "~/hf", "HF_HUB_CACHE": ""}
    for name in (folder, "home/hf/hub", "owner/some_eval"):
        store = ingest(pm, name, env=env)
        assert store.texts() == ["new train.jsonl", "new validation.jsonl"]
        assert store.summary["validation_documents"] == 1
    assert ingest(pm, "owner/some_eval@v1", env=env).texts() == ["old train.jsonl"]
    message = pm.fails("ingest", "-o", "x.db", "owner/other@v2", env=env)
    assert "hf download owner/other --repo-type dataset --revision v2" in message
    assert "hf download" not in pm.fails("ingest", "-o", "x.db", "in/gone.jsonl", env=env)


def test_the_hint_for_a_tokenizer_fetches_no_weights(pm):
    write(pm, {"a.txt": "a"})
    env = {"HOME": pm.folder, "HF_HUB_CACHE": "~/x"}
    message = pm.fails("ingest", "-o", "x.db", "--tokenizer", "owner/large", "a.txt", env=env)
    assert f"({pm.folder}/x)" in message
    assert "hf download owner/large tokenizer.json tokenizer_config.json" in message


def test_several_configurations_are_named(pm):
    lay_out(pm, ["main/train.jsonl", "main/test.jsonl", "raw/train.jsonl"])
    assert "./main/ and ./raw/ (--include" in pm("ingest", "-o", "out.db", "in").stderr
    assert ingest(pm, "in", "--include", "main").texts() == ["main/train.jsonl"]


TREE = ["a.py", "lib/b.py", "lib/c.txt", "lib/deep/d.py", "test/e.py", "vendor/lib/f.py"]


@pytest.mark.parametrize(
    ("options", "letters"),
    [
        ("--include *.py", "abdef"),
        ("--include *.py --exclude vendor --exclude d.*", "abe"),
        ("--include a.py --include *.txt", "ac"),
        ("--include lib/*", "c"),
        ("--include lib/*.py", "bd"),
        ("--include lib/**/*.py", "bd"),
        ("--include **/lib/*.py", "bdf"),
        ("--format text --include lib/", "bcdf"),
        ("--format text --exclude ./lib", "aef"),
    ],
)
def test_patterns_in_a_tree_of_source_code(pm, options, letters):
    lay_out(pm, TREE)
    write(pm, {"in.tar": tar_of({name: name.encode() for name in TREE})})
    wanted = [name for name in TREE if name.split("/")[-1][0] in letters]
    for tree in ("in", "in.tar"):
        assert ingest(pm, tree, *options.split()).texts() == wanted


def test_patterns_that_match_nothing_are_named(pm):
    lay_out(pm, TREE)
    assert "matches no --include" in pm.fails("ingest", "-o", "x.db", "in", "--include", "*.rs")
