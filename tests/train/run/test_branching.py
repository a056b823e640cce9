"""--from keeps a checkpoint's weights, optimizer state and place in the data."""

import json
import shutil
import subprocess

import pytest

from tests.support.commands import ROOT
from tests.support.launcher import OnRanks
from tests.train.run.runs import ON_CPU, checkpoint, column, digests, flip_bit, query, settings

# Nothing here is a default, so that a branch has it all to inherit.
RECIPE = (
    *("--steps", 24, "--seed", 5, "--lr", 0.01, "--min-lr", 0.002, "--warmup", 0.25),
    *("--schedule", "wsd", "--decay-steps", 9, "--weight-decay", 0.3, "--clip", 0.5),
    *("--beta1", 0.8, "--beta2", 0.9, "--epsilon", 1e-6, "--weights", f"{1 / 3},{2 / 3}"),
)
KEEP_ALL = ("--save-every", 4, "--keep", 99)
CPU = ("--device", "cpu")


@pytest.fixture(scope="module")
def stores(store, split_store):
    return (store, split_store)


@pytest.fixture(scope="module")
def parent(session_pm, stores):
    session_pm("train", "-o", "parent", *ON_CPU, *RECIPE, *KEEP_ALL, "--micro-tokens", 32, *stores)
    return session_pm.folder / "parent"


def bits(run, after):
    last = max(run.glob("checkpoints/step-*"))
    rows = "SELECT step, loss, lr, grad_norm, tokens, epoch FROM steps WHERE step > ?"
    return digests(run / "model"), digests(last / "optimizer"), query(run / "run.db", rows, after)


@pytest.mark.parametrize("options", [CPU, (*ON_CPU, *RECIPE)], ids=["inherited", "repeated"])
def test_with_nothing_changed_it_ends_with_its_parents_bits(pm, parent, stores, options):
    before = digests(parent)
    line = ("train", "-o", "branch", "--from", checkpoint(parent, 8), *options, *stores)
    assert "changed" not in pm(*line, *KEEP_ALL).stderr
    assert bits(pm.folder / "branch", 0) == bits(parent, 8)
    assert pm.json(*line)["up_to_date"] and digests(parent) == before

    pm("train", "-o", "twig", "--from", checkpoint(pm.folder / "branch", 16), *options, *stores)
    assert bits(pm.folder / "twig", 0) == bits(parent, 16)


def test_an_annealing_branch_is_the_run_that_was_planned_so_from_the_start(pm, parent, stores):
    anneal = ("--steps", 16, "--decay-steps", 4)
    said = pm("train", "-o", "branch", "--from", checkpoint(parent, 12), *CPU, *anneal, *stores)
    assert "changed: decay_steps 4, from 9" in said.stderr
    planned = (*ON_CPU, *RECIPE, *anneal, "--warmup", 6, "--micro-tokens", 32)
    pm("train", "-o", "planned", *planned, *stores)
    assert bits(pm.folder / "branch", 0) == bits(pm.folder / "planned", 12)


def test_it_resumes_after_its_parent_is_pruned_and_is_no_other_run(pm, parent, stores):
    shutil.copytree(checkpoint(parent, 8), pm.folder / "origin")
    change = (*CPU, "--lr", 0.001, "--schedule", "constant", "--weights", "5,1", *stores)
    pm("train", "-o", "unbroken", "--from", "origin", *change, "--steps", 14)
    line = ("train", "-o", "branch", "--from", "origin/", *change)
    pm(*line, "--steps", 11)
    assert "from_fingerprint" in pm.fails(*line, "--from", checkpoint(parent, 4))
    shutil.rmtree(pm.folder / "origin")
    assert pm.json(*line, "--steps", 14)["resumed_from"] == 11
    assert bits(pm.folder / "branch", 0) == bits(pm.folder / "unbroken", 0)
    assert column(pm.folder / "branch", "lr") == [0.001] * 6
    for more in (("--from", "elsewhere"), ("--force",)):
        assert "no such checkpoint" in pm.fails(*line, *more)


@pytest.mark.parametrize("change", ["seed", "stores"])
def test_with_other_data_the_epoch_still_has_each_pack_once(pm, store, masked_store, change):
    """A step is one chain, so its tokens and targets tell which."""
    line = ("train", *ON_CPU, "--batch-tokens", 1, "--save-every", 9)
    stores = (store,) if change == "seed" else (masked_store, store)
    pm(*line, "-o", "start", "--steps", 9, store)
    origin = ("--from", checkpoint(pm.folder / "start", 9), "--seed", int(change == "seed"))
    pm(*line, "-o", "branch", *origin, "--epochs", 1, *stores)
    pm(*line, "-o", "whole", "--epochs", 1, "--save-every", 0, *stores)
    start, branch, whole = (
        query(pm.folder / name / "run.db", "SELECT tokens, targets FROM steps")
        for name in ("start", "branch", "whole")
    )
    assert sorted(start + branch) == sorted(whole) and start + branch != whole


def test_tokens_count_from_the_start_of_the_parent(pm, parent, stores):
    line = ("train", "-o", "branch", "--from", checkpoint(parent, 8), *CPU, *stores)
    tokens = column(parent, "tokens")
    summary = pm.json(*line, "--tokens", sum(tokens[:10]))
    assert (summary["steps"], summary["tokens"]) == (10, sum(tokens[:10]))
    assert settings(pm.folder / "branch")["from_tokens"] == str(sum(tokens[:8]))


def test_a_branch_runs_on_several_ranks(pm, parent, stores):
    OnRanks(pm, 2)("train", "-o", "branch", "--from", checkpoint(parent, 20), *CPU, *stores)
    wanted = column(parent, "loss")[20:]
    assert column(pm.folder / "branch", "loss") == pytest.approx(wanted, rel=1e-4)


def test_a_released_checkpoint_can_be_branched(pm):
    subprocess.run(["tar", "xf", ROOT / "tests/formats/release-0.1.0.tar.xz"], cwd=pm.folder)
    origin = ("--from", checkpoint(pm.folder / "run", 4))
    now = pm.json("train", "-o", "branch", *origin, *CPU, "--steps", 6, "packs.db")
    then = json.loads((pm.folder / "longer.json").read_text())
    assert (now["loss"], now["tokens"]) == (pytest.approx(then["loss"], rel=1e-4), then["tokens"])
    other = ("train", "-o", "other", *origin, *CPU, "--steps", 6, "packs.db", "packs.db")
    assert "does not say where it was" in pm.fails(*other)


def test_what_cannot_be_branched_is_refused_by_name(pm, parent, stores):
    eight = checkpoint(parent, 8)
    flip_bit(shutil.copytree(eight, pm.folder / "bad") / "optimizer/variance.safetensors", -9)
    for arguments, status, words in [
        ((parent, *stores), 1, f"such as --from {checkpoint(parent, 24)}"),
        ((parent / "model", *stores), 1, "--init"),
        (("bad", *stores), 1, "checksum does not match"),
        ((eight, "--steps", 8, *stores), 2, "nothing to train"),
        ((eight, "--tokens", 10, *stores), 2, "nothing to train"),
        ((eight, "--layers", 3, "--width", 32, *stores), 2, "keeps its model"),
        ((eight, *reversed(stores)), 2, "Give --weights"),
        ((eight, "-o", parent, "--force", *stores), 1, "would write over"),
    ]:
        assert words in pm.fails("train", "-o", "run", *CPU, "--from", *arguments, status=status)
        assert not (pm.folder / "run").exists()


@pytest.mark.parametrize(
    "edit",
    [
        ('"epoch":', '"epoch":-'),
        ('"epoch_tokens":', '"epoch_tokens":99999'),
        ('"pass":', '"pass":9999999999999'),
        ('"used":"', '"used":"x'),
        ('"stores":', '"shops":'),
        ('"steps":', '"steps":-'),
        ('"schedule":"', '"schedule":"x'),
        ('"data":', '"date":'),
    ],
    ids=lambda edit: edit[1],
)
def test_a_garbled_recipe_is_refused(pm, parent, stores, edit):
    """It is read before the checksums, which a branch that resumes never reads."""
    recipe = shutil.copytree(checkpoint(parent, 8), pm.folder / "bad") / "recipe.json"
    text = json.dumps(json.loads(recipe.read_text()), separators=(",", ":"))
    assert edit[0] in text
    recipe.write_text(text.replace(*edit))
    message = pm.fails("train", "-o", "run", "--from", "bad", *CPU, *stores)
    assert "recipe.json" in message and not (pm.folder / "run").exists()
