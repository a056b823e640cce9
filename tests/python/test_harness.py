"""The harness's model `packmamba` against its model `hf`."""

import json
import os
import runpy
import shutil
import sys

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"  # read when its libraries are imported

from tests.train.hub import model_files as files  # noqa: E402
from tests.train.hub import oracle  # noqa: E402

lm_eval = pytest.importorskip("lm_eval")

from lm_eval.api.instance import Instance  # noqa: E402
from lm_eval.api.registry import get_model  # noqa: E402
from lm_eval.models.huggingface import HFLM  # noqa: E402
from lm_eval.tasks import TaskManager  # noqa: E402
from packmamba.harness import PackMambaLM  # noqa: E402

FAMILIES = {shape["model_type"]: name for name, shape in oracle.SHAPES.items()}
PAIRS = [
    ("the river", " runs"),
    ("", "no context"),
    ("a space at the end ", "moves"),
    ("the river", " runs"),
    ("the rive", "r runs"),  # the same tokens, of which more are scored
    ("<|endoftext|>spelled out", " é日本"),
    ("a context that is longer than the model is allowed to read", " is cut"),
]
METRICS = [("choice", "acc"), ("choice", "acc_norm"), ("rolling", "bits_per_byte")]
TEXTS = [("short",), ("",), ("a text of more than two windows, of which the last overlaps",)]


def hf(*arguments, **settings):
    """Its cache of logits misscores the shorter of two continuations that end the same tokens."""
    return HFLM(*arguments, **settings, logits_cache=False)


def requests(arguments):
    return [Instance("loglikelihood", {}, each, 0, ("a_task", 0, 1)) for each in arguments]


def assert_agree(ours, theirs, tolerance=1e-5):
    assert [score for score, _ in ours] == pytest.approx([s for s, _ in theirs], rel=tolerance)
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]


def assert_scores_alike(ours, theirs):
    assert ours.max_length == theirs.max_length
    assert_agree(ours.loglikelihood(requests(PAIRS)), theirs.loglikelihood(requests(PAIRS)))
    want = theirs.loglikelihood_rolling(requests(TEXTS))
    assert ours.loglikelihood_rolling(requests(TEXTS)) == pytest.approx(want, rel=1e-5)


@pytest.fixture(scope="module")
def model(session_pm):
    return files.trained_model(session_pm)[0]


@pytest.fixture(scope="module")
def tasks(session_pm):
    """A folder with a multiple-choice task and a rolling one."""
    folder, words = session_pm.folder / "tasks", files.WORDS.split()
    folder.mkdir(exist_ok=True)
    with (folder / "data.jsonl").open("w") as file:
        for n, text in enumerate(files.sentences(12, seed=5, most_words=6)):
            word = max(words[n % len(words) :][:3], key=len)
            choices = [word[-1], "q", f"{word[-1]} {words[n % 3]}"]
            print(json.dumps({"text": f"{text} {word[:-1]}", "choices": choices}), file=file)
    source = {
        "data_files": {"test": str(folder / "data.jsonl")},
        "cache_dir": str(folder / "cache"),
    }
    shared = {"dataset_path": "json", "dataset_kwargs": source, "test_split": "test"}
    choice = {"output_type": "multiple_choice", "doc_to_text": "text", "doc_to_choice": "choices"}
    choice |= {"doc_to_target": 0, "target_delimiter": ""}
    rolling = {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "text"}
    for name, task in {"choice": choice, "rolling": rolling}.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"task": name} | shared | task))
    return folder


def evaluate(name, model, tasks, device):
    lm = get_model(name)(pretrained=str(model), max_length=24, device=device)
    loaded = TaskManager(include_path=tasks, include_defaults=False).load(["choice", "rolling"])
    return lm_eval.evaluate(lm, loaded, bootstrap_iters=0)


@pytest.fixture(scope="module")
def their_results(model, tasks):
    return evaluate("hf", model, tasks, "cpu")


def test_tasks_get_the_scores_of_the_hf_model(model, tasks, their_results, device):
    ours, theirs = evaluate("packmamba", model, tasks, device), their_results
    tolerance = {"rel": 1e-4, "abs": 1e-5} if device == "cpu" else {"rel": 3e-2, "abs": 5e-2}

    def answers(results, task):
        return [each for sample in results["samples"][task] for each in sample["filtered_resps"]]

    for task in ("choice", "rolling"):
        assert len(answers(ours, task)) >= 12
        for got, want in zip(answers(ours, task), answers(theirs, task), strict=True):
            if task == "choice" and device != "cpu":  # bf16 may break a tie the other way
                got, want = got[0], want[0]
            assert got == pytest.approx(want, **tolerance)
    for task, metric in METRICS if device == "cpu" else METRICS[2:]:
        got, want = (results["results"][task][f"{metric},none"] for results in (ours, theirs))
        assert got == pytest.approx(want, rel=tolerance["rel"])
    assert {greedy for _, greedy in answers(ours, "choice")} == {False, True}


def test_the_command_line_gets_them_too(model, tasks, their_results, tmp_path, monkeypatch):
    # Listing the harness's own tasks would take longer than all of this file.
    listing = TaskManager(include_path=tasks, include_defaults=False)
    monkeypatch.setattr("lm_eval.tasks.TaskManager", lambda **_: listing)
    monkeypatch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)
    monkeypatch.delitem(sys.modules, "packmamba.harness")
    monkeypatch.delitem(lm_eval.api.registry.model_registry._objs, "packmamba")
    line = ["--model", "packmamba", "--model_args", f"pretrained={model.parent},max_length=24"]
    line += ["--tasks", "choice", "--device", "cpu", "--output_path", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["harness", *line])
    runpy.run_module("packmamba.harness", run_name="__main__")
    [saved] = tmp_path.rglob("results*.json")
    got, want = json.loads(saved.read_text())["results"], their_results["results"]
    for task, metric in METRICS[:2]:
        assert got[task][f"{metric},none"] == want[task][f"{metric},none"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_scores_as_hf(tmp_path, model, family):
    theirs = oracle.new_model(FAMILIES[family])
    theirs.save_pretrained(tmp_path)
    tokenizer = oracle.transformers.AutoTokenizer.from_pretrained(model)
    for length in (None, 24):
        ours = PackMambaLM(tmp_path, model, "cpu", max_length=length)
        assert_scores_alike(ours, hf(theirs, tokenizer=tokenizer, max_length=length))


@pytest.mark.parametrize("settings", [{"add_bos_token": True}, {"prefix_token_id": 10}], ids=str)
def test_start_tokens_are_those_of_hf(tmp_path, model, settings):
    tokenizer = oracle.transformers.AutoTokenizer.from_pretrained(model, bos_token="<|endoftext|>")
    tokenizer.save_pretrained(tmp_path)
    shared = {"pretrained": str(model), "tokenizer": str(tmp_path), "device": "cpu"}
    ours = PackMambaLM(**shared, **settings)
    assert_scores_alike(ours, hf(**shared, **settings))
    pairs = requests(PAIRS)
    assert ours.loglikelihood(pairs) != PackMambaLM(**shared).loglikelihood(pairs)


def test_an_adapter_scores_as_in_hf(pm, session_pm, model):
    peft = pytest.importorskip("peft")
    recipe = ("--lora", 2, "--lora-targets", "in_proj", "--steps", 3, "--batch-tokens", 256)
    files.train(
        pm, "run", files.trained_model(session_pm)[1], "--init", model, *recipe, "--lr", 0.1
    )
    adapter = pm.folder / "run/adapter"
    # With peft=, the hf model would cut the vocabulary's spare rows out of the softmax.
    theirs = hf(peft.PeftModel.from_pretrained(oracle.load(model), adapter), tokenizer=str(model))
    assert_scores_alike(PackMambaLM(adapter, device="cpu"), theirs)
    (adapter / "tokenizer.json").unlink()  # the base's then serves
    assert_scores_alike(PackMambaLM(adapter, device="cpu"), theirs)


def test_a_request_longer_than_a_pack_is_scored_whole(model):
    pairs, settings = requests([("the river " * 409, "runs on and on")]), {"max_length": 5000}
    ours = PackMambaLM(model, device="cpu", micro_tokens=1024, **settings)
    theirs = hf(str(model), device="cpu", **settings)
    assert_agree(ours.loglikelihood(pairs), theirs.loglikelihood(pairs))


@pytest.mark.parametrize("name", ["config.json", "params.json"])
def test_the_original_formats_get_the_default_length(tmp_path, model, name):
    (tmp_path / name).write_text('{"d_model": 64, "n_layer": 2}')
    assert PackMambaLM(tmp_path, model).max_length == 2048


def test_a_name_is_found_in_the_cache(tmp_path, model, monkeypatch):
    repository, commit = tmp_path / "models--owner--name", "a" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/v1").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    cached, plain = (PackMambaLM(name, device="cpu") for name in ("owner/name@v1", model))
    assert cached.loglikelihood(requests(PAIRS)) == plain.loglikelihood(requests(PAIRS))
    with pytest.raises(FileNotFoundError, match="owner/name: .*hf download"):
        PackMambaLM("owner/name")


def test_what_cannot_be_honoured_is_refused_by_name(model, tmp_path, monkeypatch):
    for name, value in {"peft": "x", "dtype": "float16", "device": "mps", "colour": 1}.items():
        with pytest.raises(ValueError, match=f"^{name}"):
            PackMambaLM(model, **{name: value})
    ours = PackMambaLM(model, max_length=4, device="cpu")
    with pytest.raises(NotImplementedError, match="a_task: generate_until.*--model hf"):
        ours.generate_until(requests([("a", {})]))
    for pair in [("a", "too long"), ("a", ""), (" ", "b")]:
        with pytest.raises(ValueError, match="the context has.*max_length=4"):
            ours.loglikelihood(requests([pair]))
    with pytest.raises(RuntimeError, match="pm-eval: .*memory"):
        PackMambaLM(model, memory_limit="1KiB").loglikelihood(requests(PAIRS))
    shutil.copy(model / "config.json", tmp_path)
    with pytest.raises(ValueError, match="no tokenizer.json.*tokenizer="):
        PackMambaLM(tmp_path)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="one process"):
        PackMambaLM(model)
