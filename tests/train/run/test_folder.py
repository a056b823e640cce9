"""A run's folder is shared with its user, and holds one run: nothing else in it is lost or used."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tests.support.commands import ROOT
from tests.train.run.runs import (
    ENDLESS,
    ON_CPU,
    checkpoint,
    checkpoints,
    column,
    digests,
    query,
    settings,
    tensors,
    wait_for_words,
    write_tensors,
)

EVERY_TWO = ("--save-every", 2, "--eval-every", 2)


@pytest.fixture(scope="module")
def trained(session_pm, split_store):
    session_pm("train", "-o", "four", *ON_CPU, *EVERY_TWO, "--steps", 4, split_store)
    return session_pm.folder / "four"


@pytest.fixture
def run(pm, trained):
    return shutil.copytree(trained, pm.folder / "run")


@pytest.fixture
def line(split_store):
    return ("train", "-o", "run", *ON_CPU, split_store)


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "name", ["model/config.json", "best/x", "checkpoints/step-00000001/x", "run.json", "run.db"]
)
def test_force_deletes_nothing_where_there_is_no_run(pm, line, name):
    put(pm.folder / "run" / name, '{"mine": 1}')
    put(pm.folder / "run/.partial/config.json")
    before = digests(pm.folder / "run")
    for force in ((), ("--force",)):
        message = pm.fails(*line, *force)
        assert "Move it away" in message and "--force" not in message
    assert digests(pm.folder / "run") == before


def test_force_keeps_the_users_files_in_a_run_and_its_input(pm, run, split_store):
    names = ("model/README.md", "best/x/y", "checkpoints/notes", "checkpoints/step-9/config.json")
    mine = [put(run / name) for name in names]
    packs = shutil.copy(split_store, run / "checkpoints/packs.db")
    pm("train", "-o", "run", *ON_CPU, "--steps", 1, "--seed", 1, "--force", packs)
    assert [path.read_text() for path in mine] == ["mine"] * 4 and packs.exists()
    assert len(list(run.glob("checkpoints/step-0*"))) == 1 and column(run, "step") == [1]


def test_a_run_whose_run_json_is_damaged_can_be_started_over(pm, run, line):
    put(run / "run.json", "{")
    assert "--force" in pm.fails(*line, "--steps", 1)
    pm(*line, "--steps", 1, "--force")
    assert checkpoints(run) == [1]


def test_extending_keeps_what_the_user_added(pm, run, line):
    mine = [put(run / name) for name in ("model/README.md", "model/.git/HEAD", "best/README.md")]
    put(checkpoint(run, 2) / "scores.json")
    weights = (run / "model/model.safetensors").read_bytes()
    pm(*line, "--steps", 8, "--keep", 1)
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert (run / "model/model.safetensors").read_bytes() != weights
    assert sorted(os.listdir(run / "checkpoints")) == ["kept-00000002", "step-00000008"]
    assert os.listdir(run / "checkpoints/kept-00000002") == ["scores.json"]


@pytest.mark.parametrize("more", [("--steps", 8), ("--force",)])
def test_a_model_that_another_program_put_in_a_run_is_not_replaced(pm, run, line, more):
    put(run / "model/config.json", '{"model_type": "llama"}')
    before = digests(run)
    assert "did not write" in pm.fails(*line, *more)
    assert digests(run) == before


def test_a_shorter_run_does_not_replace_a_longer_ones_model(pm, run, line):
    pm(*line, "--steps", 8, "--save", "model")
    pm(*line, "--steps", 9, "--save", "none")
    before = digests(run)
    for steps in (4, 6):
        assert "has reached step 8" in pm.fails(*line, "--steps", steps)
    assert digests(run) == before


@pytest.mark.parametrize("other", [("--seed", 1, "--steps", 6), ("--steps", 6), ("--steps", 3)])
def test_another_runs_checkpoint_is_refused(pm, run, line, other):
    pm(*line, "-o", "other", *other)
    shutil.copytree(pm.folder / "other/checkpoints", run / "checkpoints", dirs_exist_ok=True)
    before = digests(run)
    for force in ((), ("--force",)):
        assert "of another run" in pm.fails(*line, "--steps", 8, "--keep", 1, *force)
    assert digests(run) == before


def test_a_released_run_keeps_its_unmarked_checkpoints_and_no_other_run_takes_them(pm):
    subprocess.run(["tar", "xf", ROOT / "tests/formats/release-0.1.0.tar.xz"], cwd=pm.folder)
    line = ("train", *(pm.folder / "train-options.txt").read_text().split(), "packs.db")
    run, new = pm.folder / "run", pm.folder / "new"
    pm(*line, "-o", new, "--steps", 2)
    shutil.copytree(checkpoint(run, 4), checkpoint(new, 4))
    assert "of another run" in pm.fails(*line, "-o", new, "--steps", 6)
    assert pm.json(*line, "-o", run, "--steps", 4)["up_to_date"]
    pm(*line, "-o", run, "--steps", 5)
    pm(*line, "-o", run, "--steps", 6, "--keep", 2)
    assert checkpoints(run) == [5, 6]


@pytest.mark.parametrize("saves", [("--save-every", 1), ()], ids=["saving", "not saving"])
def test_a_trainer_stops_when_its_folder_has_become_another_runs(pm, store, saves):
    run = pm.folder / "run"
    with pm.start("train", "-o", run, *ON_CPU, *ENDLESS, *saves, store) as old:
        try:
            wait_for_words(old, "step 3/")
            old.send_signal(signal.SIGSTOP)
            os.waitpid(old.pid, os.WUNTRACED)
            shutil.rmtree(run)
            pm("train", "-o", run, *ON_CPU, "--steps", 2, "--seed", 1, store)
            before = digests(run)
            old.send_signal(signal.SIGCONT)
            message = old.communicate(timeout=20)[1]
        finally:
            old.kill()
    assert old.returncode == 1 and "the folder was removed" in message
    assert {name: sum for name, sum in digests(run).items() if ".partial" not in name} == before


def test_checkpoints_and_models_may_be_links_to_another_disk(pm, line, other_disk):
    run = pm.folder / "run"
    run.mkdir()
    for name in ("checkpoints", "model"):
        (other_disk / name).mkdir()
        (run / name).symlink_to(other_disk / name)
    for more in (("--steps", 2), ("--steps", 6, "--keep", 1), ("--steps", 3, "--force")):
        pm(*line, *more)
        assert os.listdir(other_disk / "checkpoints") == [checkpoint(run, more[1]).name]
        assert (run / "checkpoints").is_symlink() and (run / "model").is_symlink()
        assert (other_disk / "model/config.json").exists() and len(os.listdir(other_disk)) == 2

    (other_disk / "checkpoints").rename(other_disk / "unmounted")
    assert "run/checkpoints: cannot list" in pm.fails(*line, "--steps", 9)


def test_columns_that_the_user_added_to_the_record_stay(pm, run, line):
    for table in ("steps", "evals", "meta"):
        query(run / "run.db", f"ALTER TABLE {table} ADD COLUMN note TEXT")
    query(run / "run.db", "UPDATE steps SET note = 'spike' WHERE step = 2")
    pm(*line, "--steps", 5)
    assert column(run, "note") == [None, "spike", None, None, None]
    assert settings(run)["state"] == "finished"


def test_a_dry_run_says_what_the_command_would_do(pm, run, line):
    before = digests(run)
    put(shutil.copytree(run, pm.folder / "garbled") / "run.db")
    for refused in (("--seed", 1), ("--steps", 3), ("-o", "run/run.json/a/b"), ("-o", "garbled")):
        assert pm.fails(*line, *refused, "--dry-run") == pm.fails(*line, *refused)
    assert pm.json(*line, "--steps", 4, "--dry-run")["up_to_date"]
    assert "would delete" in pm(*line, "--force", "--dry-run").stderr
    planned = pm.json(*line, "--steps", 30, "--dry-run")
    assert digests(run) == before and not planned["up_to_date"]
    real = pm.json(*line, "--steps", 30)
    for key in ("steps", "resumed_from", "warmup_steps", "micro_tokens", "recompute", "lr"):
        assert planned[key] == real[key]
    assert json.loads((run / "run.json").read_text())["model_steps"] == 30


def test_a_change_anywhere_in_the_init_model_makes_another_run(pm, trained, store):
    base = shutil.copytree(trained / "model", pm.folder / "base")
    line = ("train", "-o", "run", "--init", base, "--device", "cpu", "--steps", 1, store)
    pm(*line)
    weights = tensors(base)
    weights["backbone.embeddings.weight"][-1] += 1
    write_tensors(base, weights)
    assert "another run, with init_checksum" in pm.fails(*line)


def test_a_released_fine_tuning_run_is_up_to_date_and_resumes(pm):
    """Its run.json is that of today's, less what was added since."""
    subprocess.run(["tar", "xf", ROOT / "tests/formats/release-0.1.0.tar.xz"], cwd=pm.folder)
    line = ("train", "-o", "tuned", "--init", "run/model", "--device", "cpu", "packs.db")
    pm(*line, "--steps", 1)
    saved = json.loads((pm.folder / "tuned/run.json").read_text())
    assert saved["identity"]["init_fingerprint"] == "c69c41c199b78b56"  # as that release has it
    del saved["identity"]["init_checksum"], saved["model_steps"]
    put(pm.folder / "tuned/run.json", json.dumps(saved))
    assert pm.json(*line, "--steps", 1)["up_to_date"]
    assert pm.json(*line, "--steps", 2)["resumed_from"] == 1
