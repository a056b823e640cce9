"""--precision fp8: it learns as bf16 does, resumes to the same bits, and a resume may change it."""

import json
import shutil

import pytest

from tests.train.run.runs import ON_CPU, SMALL, checkpoint, column, outcome, settings

RECIPE = ("--steps", 12, "--lr", 0.01, "--save-every", 4, "--eval-every", 4)
KEY = "precision_from_step_"


@pytest.fixture(scope="module")
def line(split_store, fp8_device):
    return (*SMALL, *RECIPE, "--device", fp8_device, split_store)


@pytest.fixture(scope="module")
def unbroken(session_pm, line, fp8_device):
    """A run in each precision."""
    runs = {name: session_pm.folder / f"{name}-{fp8_device}" for name in ("bf16", "fp8")}
    for name, run in runs.items():
        assert session_pm.json("train", "-o", run, "--precision", name, *line)["precision"] == name
    return runs


def crashed(run, step, copy):
    """A copy of the run whose last checkpoint is that step's, but with all of its rows."""
    shutil.copytree(run, copy)
    shutil.rmtree(copy / "model")
    for later in range(step + 4, 13, 4):
        shutil.rmtree(checkpoint(copy, later))
    return copy


def changes(run):
    return {int(key[len(KEY) :]): name for key, name in settings(run).items() if KEY in key}


def test_fp8_learns_as_bf16_does(unbroken):
    bf16, fp8 = unbroken["bf16"], unbroken["fp8"]
    assert column(fp8, "loss")[-1] < column(fp8, "loss")[0] - 1
    for table in ("steps", "evals"):
        assert column(fp8, "loss", table) == pytest.approx(column(bf16, "loss", table), rel=0.01)
        assert column(fp8, "loss", table) != column(bf16, "loss", table)
    assert (changes(bf16), changes(fp8)) == ({}, {1: "fp8"})
    assert "precision" not in json.loads((checkpoint(bf16, 12) / "position.json").read_text())


def test_a_run_repeats_and_resumes_and_branches_to_the_same_bits(pm, line, unbroken):
    """Only the first of these is told the precision."""
    wanted = unbroken["fp8"]
    pm("train", "-o", "again", "--precision", "fp8", *line)
    assert outcome(pm.folder / "again") == outcome(wanted)

    run = crashed(wanted, 4, pm.folder / "run")
    summary = pm.json("train", "-o", run, *line)
    assert (summary["resumed_from"], summary["precision"]) == (4, "fp8")
    assert outcome(run) == outcome(wanted) and changes(run) == {1: "fp8"}

    pm("train", "-o", "branch", "--from", checkpoint(wanted, 4), *line)
    assert column(pm.folder / "branch", "loss") == column(wanted, "loss")[4:]


@pytest.mark.parametrize(("before", "after"), [("bf16", "fp8"), ("fp8", "bf16")])
def test_a_resume_changes_the_precision(pm, line, unbroken, before, after):
    first = unbroken[before]
    run = crashed(first, 4, pm.folder / "run")
    messages = pm("train", "-o", run, "--precision", after, *line).stderr
    assert f"precision {after}, from {before}, starting with step 5" in messages
    assert changes(run) == changes(first) | {5: after}
    got, unchanged = column(run, "loss"), column(first, "loss")
    assert got[:4] == unchanged[:4] and got[4] != unchanged[4]
    assert got == pytest.approx(unchanged, rel=0.01)

    later = crashed(run, 8, pm.folder / "later")
    assert pm.json("train", "-o", later, *line)["precision"] == after
    assert outcome(later) == outcome(run) and changes(later) == changes(run)

    # A change that no checkpoint holds is lost with its steps.
    earlier = crashed(run, 4, pm.folder / "earlier")
    assert pm.json("train", "-o", earlier, *line)["precision"] == before
    assert column(earlier, "loss") == unchanged and changes(earlier) == changes(first)


def test_a_finished_run_says_that_it_keeps_its_precision(pm, line, unbroken):
    run = shutil.copytree(unbroken["fp8"], pm.folder / "run")
    result = pm("train", "-o", run, "--precision", "bf16", "--json", *line)
    summary = json.loads(result.stdout)
    assert summary["up_to_date"] and summary["precision"] == "fp8"
    assert "its last step was in fp8" in result.stderr


def test_adapters_resume_to_the_same_bits(pm, split_store, fp8_device):
    pm("train", "-o", "base", *ON_CPU, "--steps", 2, split_store)
    line = ("--init", "base/model", "--lora", 4, "--batch-tokens", 100, *RECIPE)
    line += ("--precision", "fp8", "--device", fp8_device, split_store)
    summary = pm.json("train", "-o", "unbroken", *line)
    assert summary["loss"] < summary["first_loss"]
    run = crashed(pm.folder / "unbroken", 4, pm.folder / "run")
    assert pm.json("train", "-o", run, *line)["resumed_from"] == 4
    assert outcome(run) == outcome(pm.folder / "unbroken")
