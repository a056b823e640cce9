"""However a run is interrupted, the same command takes it to the same bits."""

import os
import random
import shutil
import signal
import time

import pytest

from tests.train.run.runs import (
    ENDLESS,
    ON_CPU,
    SMALL,
    checkpoint,
    checkpoints,
    column,
    digests,
    flip_bit,
    outcome,
    settings,
    wait_for_words,
)

RECIPE = ("--steps", 60, "--lr", 0.01, "--save-every", 7, "--eval-every", 5)


@pytest.fixture(scope="module")
def unbroken(session_pm, split_store):
    session_pm("train", "-o", "unbroken", *ON_CPU, *RECIPE, split_store)
    return session_pm.folder / "unbroken"


@pytest.fixture
def run(pm, unbroken):
    """A copy of that run as a crash after step 56 would leave it, but with all of its rows."""
    run = shutil.copytree(unbroken, pm.folder / "run")
    shutil.rmtree(run / "model")
    shutil.rmtree(checkpoint(run, 60))
    return run


def test_killed_at_random_moments(pm, split_store, device):
    """Saves come so often that most kills land in one."""
    recipe = ("--steps", 120, "--save-every", 3, "--eval-every", 7, "--log-every", 1)
    line = (*SMALL, "--device", device, *recipe, split_store)
    pm("train", "-o", "unbroken", *line)
    dice = random.Random(1)
    kills = 8 if device == "cpu" else 3
    for _ in range(kills):
        step = max(checkpoints(pm.folder / "run"), default=0) + dice.randint(1, 9)
        with pm.start("train", "-o", "run", *line) as trainer:
            wait_for_words(trainer, f"step {min(step, 120)}/")
            time.sleep(dice.random() / 200)
            trainer.kill()
        if (pm.folder / "run/model").exists():
            break
    assert checkpoints(pm.folder / "run")
    pm("train", "-o", "run", *line)
    assert outcome(pm.folder / "run") == outcome(pm.folder / "unbroken")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_saves_and_leaves(pm, store, number):
    with pm.start("train", "-o", "run", *ON_CPU, *ENDLESS, store) as trainer:
        wait_for_words(trainer, "step 3/")
        trainer.send_signal(number)
        messages = trainer.communicate(timeout=60)[1]
    run = pm.folder / "run"
    [step] = checkpoints(run)
    assert trainer.returncode == 128 + number
    assert f"goes on from step {step}" in messages
    assert column(run, "step")[-1] == step
    assert settings(run)["state"] == "stopped"
    assert not (run / "model").exists()

    for name in ("run", "unbroken"):
        pm("train", "-o", name, *ON_CPU, *ENDLESS, "--steps", step + 5, store)
    assert outcome(run) == outcome(pm.folder / "unbroken")


def test_a_second_trainer_is_refused(pm, store):
    line = ("-o", "run", *ON_CPU, *ENDLESS, store)
    with pm.start("train", *line) as first:
        try:
            wait_for_words(first, "step 1/")
            first.send_signal(signal.SIGSTOP)
            assert "in use" in pm.fails("train", *line)
            assert "in use" in pm.fails("train", *line, "--force")
        finally:
            first.kill()
    assert (pm.folder / "run/run.json").exists()


def test_a_finished_run_is_up_to_date_and_untouched(pm, unbroken, split_store):
    def state():
        return {path: os.stat(path).st_mtime_ns for path in [unbroken, *unbroken.rglob("*")]}

    before = state()
    moved = shutil.copy(split_store, pm.folder / "moved.db")
    assert "up to date" in pm("train", "-o", unbroken, *ON_CPU, *RECIPE, moved).stdout
    summary = pm.json("train", "-o", unbroken, *ON_CPU, *RECIPE, split_store)
    assert summary["up_to_date"]
    assert summary["loss"] == column(unbroken, "loss")[-1]
    assert state() == before


def test_a_finished_run_can_be_extended(pm, store):
    line = (*ON_CPU, "--schedule", "constant", "--warmup", 3, store)
    pm("train", "-o", "run", "--epochs", 1, *line)
    summary = pm.json("train", "-o", "run", "--epochs", 2, *line)
    assert summary["resumed_from"] == summary["steps_per_epoch"]
    pm("train", "-o", "unbroken", "--epochs", 2, *line)
    assert outcome(pm.folder / "run") == outcome(pm.folder / "unbroken")
    assert "has reached step" in pm.fails("train", "-o", "run", "--steps", 2, *line)


def test_an_extended_run_does_not_warm_up_again(pm, store):
    pm("train", "-o", "run", *ON_CPU, "--steps", 10, store)
    assert pm.json("train", "-o", "run", *ON_CPU, "--steps", 120, store)["warmup_steps"] == 1


def test_the_memory_plan_is_kept_unless_another_is_asked_for(pm, store):
    line = ("-o", "run", *ON_CPU, store)
    pm("train", *line, "--steps", 2, "--micro-tokens", 32, "--recompute", "layer")
    kept = pm.json("train", *line, "--steps", 4)
    assert (kept["micro_tokens"], kept["recompute"]) == (32, "layer")
    assert pm.json("train", *line, "--steps", 6, "--micro-tokens", 64)["micro_tokens"] == 64


def test_a_lost_model_is_written_again_in_any_type(pm, unbroken, split_store):
    run = shutil.copytree(unbroken, pm.folder / "run")
    shutil.rmtree(run / "model")
    assert pm.json("train", "-o", "run", *ON_CPU, *RECIPE, split_store)["resumed_from"] == 60
    assert outcome(run) == outcome(unbroken)
    pm("train", "-o", "run", *ON_CPU, *RECIPE, "--save-dtype", "bf16", split_store)
    assert b'"BF16"' in (run / "model/model.safetensors").read_bytes()


DAMAGE = {
    "weights": lambda folder: flip_bit(folder / "model.safetensors", -5),
    "momentum": lambda folder: flip_bit(folder / "optimizer/momentum.safetensors", -900),
    "variance lost": lambda folder: (folder / "optimizer/variance.safetensors").unlink(),
    "position": lambda folder: flip_bit(folder / "position.json", 20),
    "config": lambda folder: flip_bit(folder / "config.json", 30),
    "checksums cut": lambda folder: os.truncate(folder / "checksums.txt", 40),
    "checksums empty": lambda folder: os.truncate(folder / "checksums.txt", 0),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_falls_back(pm, run, unbroken, split_store, damage):
    DAMAGE[damage](checkpoint(run, 56))
    messages = pm("train", "-o", "run", *ON_CPU, *RECIPE, split_store).stderr
    assert "damaged" in messages and "step-00000056" in messages
    assert settings(run)["resumed_from"] == "49"
    assert outcome(run) == outcome(unbroken)
    assert (run / "checkpoints/damaged-00000056").is_dir()


def test_with_every_checkpoint_damaged_nothing_is_touched(pm, run, split_store):
    for step in checkpoints(run):
        DAMAGE["weights"](checkpoint(run, step))
    before = digests(run)
    message = pm.fails("train", "-o", "run", *ON_CPU, *RECIPE, split_store)
    assert "every checkpoint is damaged" in message
    assert digests(run) == before


def test_resuming_drops_the_rows_past_the_checkpoint(pm, run, split_store):
    pm("train", "-o", "run", *ON_CPU, *RECIPE, "--steps", 57, split_store)
    assert column(run, "step") == list(range(1, 58))
    assert column(run, "step", "evals")[-2:] == [55, 57]


@pytest.mark.parametrize(
    ("change", "named"),
    [(("--seed", 1), "seed"), (("--lr", 0.02), "lr"), (("--batch-tokens", 99), "batch_tokens")],
)
def test_another_run_is_not_overwritten(pm, run, split_store, change, named):
    before = digests(run)
    message = pm.fails("train", "-o", "run", *ON_CPU, *RECIPE, *change, split_store)
    assert f"another run, with {named} " in message and "--force" in message
    assert digests(run) == before


def test_force_starts_over_and_removes_only_the_runs_own_files(pm, run, store):
    (run / "notes.txt").write_text("mine")
    line = ("-o", "run", *ON_CPU, "--steps", 2, store)
    assert "store_fingerprints" in pm.fails("train", *line)
    pm("train", *line, "--force")
    assert checkpoints(run) == [2] and column(run, "step") == [1, 2]
    assert not (run / "best").exists() and len(list(run.glob("events.*"))) == 1
    assert (run / "notes.txt").read_text() == "mine"


def test_a_strangers_model_and_one_without_checkpoints_are_safe(pm, store):
    (pm.folder / "theirs/model").mkdir(parents=True)
    (pm.folder / "theirs/model/net.py").touch()
    assert "Move it away" in pm.fails("train", "-o", "theirs", *ON_CPU, store)
    pm("train", "-o", "ours", *ON_CPU, "--steps", 2, "--save", "model", store)
    assert "no checkpoint" in pm.fails("train", "-o", "ours", *ON_CPU, "--steps", 4, store)
