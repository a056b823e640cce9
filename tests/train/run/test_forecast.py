"""What the plan says a run will take: of its stores, of the disk, of a GPU's memory and of time."""

import json
import random

import pytest

from tests.train.run.runs import ON_CPU, make_store, query, sentences

PLAN = ("train", "-o", "run", "--dry-run")
GIB = 1 << 30


def tokens_of(store):
    return query(store, "SELECT tokens FROM splits WHERE split = 'train'")[0][0]


def test_the_plan_says_how_often_each_store_is_read(pm, store):
    small = make_store(pm, "small", [text.upper() for text in sentences(5, 6)])
    line = (*ON_CPU, "--steps", 60, "--weights", "1,1", store, small)
    result = pm(*PLAN, "--json", *line)
    plan = json.loads(result.stdout)
    trained = pm("train", "-o", "run", "--json", *line)
    assert plan["planned_tokens"] == json.loads(trained.stdout)["tokens"]
    half = plan["planned_tokens"] / 2
    assert plan["stores"] == [
        {"path": str(path), "passes": pytest.approx(half / tokens_of(path))}
        for path in (small, store)
    ]
    for message in (result.stderr, trained.stderr):
        assert f"warning: the run reads {small} {plan['most_passes']:.1f} times." in message
    assert f"{half / tokens_of(store):.2f} times {store}" in trained.stderr


def test_only_repeats_that_were_not_asked_for_are_warned_of(pm, store):
    asked = pm(*PLAN, *ON_CPU, "--epochs", 9, store)
    assert "9.00 times the store" in asked.stdout and "warning" not in asked.stderr
    for times, warns in ((3.9, False), (4.2, True)):
        result = pm(*PLAN, *ON_CPU, "--tokens", int(times * tokens_of(store)), store)
        assert ("warning" in result.stderr) == warns


def test_the_disk_figure_is_what_the_run_writes_at_most(pm, split_store):
    line = (*ON_CPU, "--steps", 5, "--save-every", 1, "--keep", 2, split_store)
    planned = pm.json(*PLAN, *line)["disk_bytes"]
    pm("train", "-o", "run", *line)
    sizes = [path.stat().st_size for path in (pm.folder / "run").rglob("*.safetensors")]
    newest = max((pm.folder / "run/checkpoints").glob("step-*"))
    one_more = sum(path.stat().st_size for path in newest.rglob("*.safetensors"))
    assert planned == pytest.approx(sum(sizes) + one_more, rel=0.05)
    assert pm.json(*PLAN, "--force", *ON_CPU, "--save", "none", split_store)["disk_bytes"] == 0


def test_planned_ranks_share_the_optimizer(pm, store):
    one, four = (pm.json(*PLAN, *ON_CPU, "--ranks", ranks, store) for ranks in (1, 4))
    assert four["ranks"] == 4 and four["optimizer_bytes"] < one["optimizer_bytes"]
    assert one["estimated_seconds"] is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (("--gpu", "h100"), "need --dry-run"),
        (("--ranks", 8), "need --dry-run"),
        (("--dry-run", "--gpu", "h1000"), "h100, h200, "),
        (("--dry-run", "--gpu", "h100", "--device", "cpu"), "--device cpu"),
    ],
)
def test_wrong_usage(pm, store, line, words):
    assert words in pm.fails("train", "-o", "run", *line, store, status=2)
    assert not (pm.folder / "run").exists()


@pytest.fixture(scope="module")
def ids_store(session_pm):
    """The published vocabulary, in documents of the PackMamba paper's mean length."""
    dice = random.Random(0)
    records = [{"input_ids": [dice.randrange(50277)] * 646} for _ in range(900)]
    options = ("--field", "input_ids", "--vocab-size", 50277)
    store = make_store(session_pm, "ids", records, ingest=options, pack=("--length", 4096))
    probe = session_pm(*PLAN, "--gpu", "h100", store, status=None)
    if "no CUDA back end" in probe.stderr:
        pytest.skip("needs a GPU build: this one was made without nvcc")
    return store


def plan_for(pm, store, *line):
    return pm.json(*PLAN, "--batch-tokens", "512K", "--steps", 100, *line, store)


def test_an_h100_is_planned_as_it_was_measured(pm, ids_store):
    """The speeds and sizes are those of docs/performance.md."""
    for model, micro_tokens, gib, speed in (
        ("130m", 73728, 38.3, 436175),
        ("1.4b", 22528, 77.4, 55012),
    ):
        plan = plan_for(
            pm, ids_store, "--gpu", "h100", "--model", model, "--micro-tokens", micro_tokens
        )
        assert plan["device_bytes"] / GIB == pytest.approx(gib, rel=0.05)
        assert plan["planned_tokens"] / plan["estimated_seconds"] == pytest.approx(speed, rel=0.15)
    assert "an estimate" in pm(*PLAN, "--gpu", "h100", ids_store).stdout
    assert not (pm.folder / "run").exists()


def test_the_plan_follows_the_card_and_the_ranks(pm, ids_store):
    h100, eight, a100 = (
        plan_for(pm, ids_store, "--model", "1.4b", "--gpu", gpu, "--ranks", ranks)
        for gpu, ranks in (("h100", 1), ("h100", 8), ("a100-40gb", 1))
    )
    assert 6 < h100["estimated_seconds"] / eight["estimated_seconds"] < 8.2
    assert eight["context_bytes"] - h100["context_bytes"] == GIB + 7 * (48 << 20)
    assert (
        a100["device_bytes"] < 40 * GIB
        and a100["estimated_seconds"] > 2 * h100["estimated_seconds"]
    )
    assert "out of memory on 16GiB" in pm.fails(
        *PLAN, "--model", "1.4b", "--gpu", "16GiB", ids_store
    )
    assert plan_for(pm, ids_store, "--model", "1.4b", "--gpu", "16GiB", "--ranks", 8)["ranks"] == 8


def test_fp8_is_planned_with_its_copies_and_refused_on_a_card_without_it(pm, ids_store):
    line = ("--model", "1.4b", "--micro-tokens", "16K", "--recompute", "none", "--gpu", "h100")
    bf16, fp8 = (plan_for(pm, ids_store, *line, "--precision", name) for name in ("bf16", "fp8"))
    large_weights = 48 * 6 * 2048**2
    more = fp8["parameter_bytes"] - bf16["parameter_bytes"]
    assert more == pytest.approx(2 * large_weights, rel=0.01)
    assert fp8["estimated_seconds"] < bf16["estimated_seconds"]
    message = pm.fails(*PLAN, "--gpu", "a100-80gb", "--precision", "fp8", ids_store)
    assert "a100-80gb cannot run --precision fp8" in message
