"""A run's length in tokens and in fractions, and validation for each store."""

import itertools
import signal
import time

import pytest

from tests.train.run.runs import ON_CPU, column, make_store, query, sentences, wait_for_words

PROGRESS_SECONDS = 5


@pytest.fixture(scope="module")
def two_epochs(session_pm, store):
    """The tokens so far, after each step."""
    session_pm("train", "-o", "two-epochs", *ON_CPU, "--epochs", 2, "--save", "none", store)
    return list(itertools.accumulate(column(session_pm.folder / "two-epochs", "tokens")))


def plan(pm, store, *options):
    return pm.json("train", "-o", "run", *ON_CPU, "--dry-run", *options, store)


def test_a_run_ends_with_the_first_step_that_reaches_its_length(pm, store, two_epochs):
    def steps_to(tokens):
        return 1 + sum(so_far < tokens for so_far in two_epochs)

    fifth, epoch = two_epochs[4], two_epochs[-1] // 2
    for text, tokens in {1: 1, fifth: fifth, fifth + 1: fifth + 1, "2.3K": 2300}.items():
        assert plan(pm, store, "--tokens", text)["steps"] == steps_to(tokens)
    for epochs in (1e-9, 0.25, 1, 1.5):
        assert plan(pm, store, "--epochs", epochs)["steps"] == steps_to(round(epochs * epoch))
    assert pm.json("train", "-o", "run", *ON_CPU, "--tokens", fifth, store)["tokens"] == fifth


def test_counts_of_tokens_are_decimal(pm, store):
    spellings = ("1300000", "1.3M", "0.0013B", "0.0013g", "1.3e-6T")
    assert len({plan(pm, store, "--tokens", text)["steps"] for text in spellings}) == 1


def test_a_warmup_below_one_is_a_share_of_the_run(pm, store):
    for text, steps in {0.01: 30, 0.5: 1500, 1: 1, "2K": 2048, 0: 0}.items():
        assert plan(pm, store, "--steps", 3000, "--warmup", text)["warmup_steps"] == steps


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--tokens", "1M", "--epochs", 1), "only one"),
        (("--tokens", "300B"), "million epochs"),
        (("--tokens", "1.5"), "a count"),
        (("--tokens", "3MB"), "a count"),
        (("--epochs", 0), "above 0"),
        (("--warmup", 1.5), "whole number"),
    ],
)
def test_a_length_that_makes_no_sense(pm, store, options, words):
    assert words in pm.fails("train", "-o", "run", *ON_CPU, *options, store, status=2)


def test_log_every_zero_prints_no_step(pm, store):
    """Progress would show after some seconds, which the trainer spends suspended."""
    line = (
        "train",
        "-o",
        "run",
        *ON_CPU,
        "--steps",
        10**6,
        "--log-every",
        0,
        "--save-every",
        5,
        store,
    )
    with pm.start(*line) as trainer:
        wait_for_words(trainer, "saved")
        trainer.send_signal(signal.SIGSTOP)
        time.sleep(PROGRESS_SECONDS)
        trainer.send_signal(signal.SIGCONT)
        lines = [trainer.stderr.readline() for _ in range(3)]
        trainer.kill()
    assert all("saved" in text for text in lines)


@pytest.mark.parametrize("given", [False, True], ids=["own splits", "--val-store"])
def test_each_stores_loss_is_its_own_and_they_add_up(pm, store, split_store, given):
    other = make_store(pm, "other", sentences(9, 40, longest=4), pack=("--val", 0.3))
    held = (split_store, other)
    stores = ("--val-store", held[0], "--val-store", held[1], store) if given else (store, *held)
    line = ("train", "-o", "run", *ON_CPU, "--eval-every", 2, *stores)
    pm(*line, "--steps", 3)
    pm(*line, "--steps", 4)
    record = pm.folder / "run/run.db"
    pooled = (
        "SELECT step, sum(loss * tokens) / sum(tokens), sum(tokens) FROM source_evals GROUP BY 1"
    )
    wanted = query(record, "SELECT step, loss, tokens FROM evals")
    assert len(wanted) == 3
    assert query(record, pooled) == [pytest.approx(row, rel=1e-12) for row in wanted]
    for path in held:
        alone = pm.json("eval", "--device", "cpu", "--split", "val", "run/model", path)
        row = "SELECT loss FROM source_evals WHERE step = 4 AND source = ?"
        assert query(record, row, str(path)) == [(pytest.approx(alone["loss"], rel=1e-5),)]


def test_validating_on_the_training_data_is_warned_of(pm, store, split_store):
    for held, warned in ((store, True), (split_store, False)):
        said = pm("train", "-o", "run", *ON_CPU, "--dry-run", "--val-store", held, held).stderr
        assert ("on the training data" in said) == warned
