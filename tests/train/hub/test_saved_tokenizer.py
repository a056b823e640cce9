"""The tokenizer that a run saves, and --init with a tokenizer that adds tokens."""

import shutil
import statistics

import pytest

from tests.train.hub import model_files as files
from tests.train.hub.model_files import EMBEDDING, HEAD

TEXTS = files.sentences(4, seed=2)
TURNS = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
OWN = {"chat_template": "{{ bos_token }}own", "bos_token": "<|endoftext|>"}
STILL = ("--steps", 1, "--lr", 1e-30, "--warmup", 0)  # no weight moves
KNOWN = 257


@pytest.fixture
def base(pm, session_pm):
    """A model of bytes as others publish one, with a template in a file of its own."""
    folder = shutil.copytree(files.trained_model(session_pm)[0], pm.folder / "base")
    config = files.read_json(folder / "config.json")
    del config["packmamba"]
    files.write_json(folder / "config.json", config)
    files.edit_json(folder / "tokenizer_config.json", bos_token=OWN["bos_token"])
    (folder / "chat_template.jinja").write_text(OWN["chat_template"])
    return folder


@pytest.mark.parametrize(
    ("records", "ingest"),
    [
        (TEXTS, ["--tokenizer", "base"]),
        (TEXTS, ["--tokenizer", "bytes", "--bare"]),
        ([{"input_ids": [1, 2, 3]}], ["--vocab-size", KNOWN]),
    ],
)
def test_the_models_tokenizer_comes_through(pm, base, records, ingest):
    store = files.make_store(pm, "data", records, ingest)
    saved = files.train(pm, "run", store, "--init", base, *STILL)
    config = files.read_json(saved / "tokenizer_config.json")
    assert config == config | OWN | {"eos_token": "<|endoftext|>"}
    assert files.read_json(saved / "tokenizer.json") == files.read_json(base / "tokenizer.json")
    assert files.read_json(saved / "generation_config.json")["eos_token_id"] == 256
    assert pm.json("generate", saved, "--prompt", "ab", "--max-tokens", 1)["prompt_tokens"] == 2


def test_a_model_tuned_on_ids_keeps_its_start_token(pm, base):
    processor = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "start"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"start": {"ids": [256]}},
    }
    sequence = {"type": "Sequence", "processors": [{"type": "ByteLevel"}, processor]}
    files.edit_json(base / "tokenizer.json", post_processor=sequence)
    store = files.make_store(pm, "data", [{"input_ids": [256, 2, 3]}], ["--vocab-size", KNOWN])
    saved = files.train(pm, "run", store, "--init", base, *STILL)
    assert pm.json("generate", saved, "--prompt", "ab", "--max-tokens", 1)["prompt_tokens"] == 3


@pytest.mark.parametrize("packed_together", [False, True])
def test_a_mixture_keeps_the_template_of_any_store(pm, base, packed_together):
    files.make_store(pm, "plain", TEXTS)
    files.make_store(pm, "own", TEXTS[:2], ["--tokenizer", base])
    files.make_store(pm, "chat", [{"messages": TURNS}], ["--chat", "zephyr"])
    train = ("train", "-o", "run", "--force", "--device", "cpu", "--model", "tiny", *STILL)
    pm(*train, "chat.db")
    zephyr = files.read_json(pm.folder / "run/model/tokenizer_config.json")["chat_template"]
    assert zephyr != OWN["chat_template"]
    for names, template in [("plain own", OWN["chat_template"]), ("own chat plain", zephyr)]:
        stores = [f"{name}.db" for name in names.split()]
        if packed_together:
            pm("pack", "-o", "all.db", "--force", *(f"{n}-corpus.db" for n in names.split()))
            stores = ["all.db"]
        pm(*train, *stores)
        config = files.read_json(pm.folder / "run/model/tokenizer_config.json")
        assert config["chat_template"] == template
        assert config["bos_token"] == OWN["bos_token"]


def rows_of(tensor):
    values, width = tensor.values(), tensor.shape[1]
    return [values[start : start + width] for start in range(0, len(values), width)]


@pytest.mark.parametrize(("added", "rows", "untied"), [(2, 264, False), (9, 272, True)])
def test_added_tokens_start_at_the_mean_of_the_others(pm, base, device, added, rows, untied):
    before = files.read_safetensors(base / "model.safetensors")
    if untied:
        head = before[EMBEDDING].holding([value + 1 for value in before[EMBEDDING].values()])
        stored, before[HEAD] = head.narrowed("BF16")
        files.write_safetensors(base / "model.safetensors", before | {HEAD: stored})
        files.edit_json(base / "config.json", tie_word_embeddings=False)
    options = ["--tokenizer", base, "--special-tokens", "parse"]
    options += [f"--add-token=<{n}>" for n in range(added)]
    store = files.make_store(pm, "data", [f"a<{added - 1}>b"], options)
    saved = files.train(pm, "run", store, "--init", base, *STILL, device=device)
    after = files.read_safetensors(saved / "model.safetensors")
    assert files.read_json(saved / "config.json")["vocab_size"] == rows
    assert after.keys() == before.keys()
    for name, tensor in before.items():
        if name not in (EMBEDDING, HEAD):
            assert after[name].values() == pytest.approx(tensor.values(), abs=1e-20)
            continue
        old, new = rows_of(tensor), rows_of(after[name])
        mean = [statistics.fmean(column) for column in zip(*old[:KNOWN], strict=True)]
        spare = old[KNOWN + added :] if len(old) == rows else [mean] * (rows - KNOWN - added)
        for found, wanted in zip(new, old[:KNOWN] + [mean] * added + spare, strict=True):
            assert found == pytest.approx(wanted, rel=1e-6, abs=1e-20)
    longer = ("--init", base, "--steps", 2, *STILL[2:], "--device", device)
    assert pm.json("train", "-o", "run", *longer, store)["resumed_from"] == 1
    assert pm.json("eval", "--split", "train", saved, store)["tokens"] > 0
    assert "differs from the model's" in pm.fails("eval", "--split", "train", base, store)


def test_a_tokenizer_that_also_changes_a_token_is_refused(pm, base):
    tokenizer = files.read_json(base / "tokenizer.json")
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    files.write_json(pm.folder / "other.json", tokenizer)
    store = files.make_store(pm, "data", TEXTS, ["--tokenizer", "other.json", "--add-token=<x>"])
    assert "differs from the model's" in pm.fails("train", "-o", "run", "--init", base, store)


def test_tokens_added_to_a_model_that_has_no_tokenizer(pm, base):
    (base / "tokenizer.json").unlink()
    store = files.make_store(pm, "data", TEXTS, [f"--add-token=<{n}>" for n in range(9)])
    said = pm("train", "-o", "run", "--init", base, *STILL, store).stderr
    assert "adds 2 tokens to the 264" in said
