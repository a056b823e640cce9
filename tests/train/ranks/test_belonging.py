"""Ranks that do not belong together are refused, and none waits for ever."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.launcher import MPIRUN, OnRanks
from tests.train.run.runs import ON_CPU, make_store, sentences, settings, wait_for_words

ONE_THREAD = {"OMP_NUM_THREADS": 1}


class OnUnlikeRanks(OnRanks):
    """Each rank gets the common arguments, and then its own."""

    def __init__(self, pm, *own_arguments):
        super().__init__(pm, len(own_arguments))
        self.pm, self.own_arguments = pm, own_arguments

    def line(self, name, *arguments):
        lines = [["-np", "1", *self.pm.line(name, *arguments, *own)] for own in self.own_arguments]
        return [*MPIRUN, *[word for line in lines for word in (":", *line)][1:]]


@pytest.fixture(scope="module")
def stores(session_pm):
    return [make_store(session_pm, f"belonging-{seed}", sentences(seed, 20)) for seed in (1, 2)]


@pytest.mark.parametrize(
    ("own", "words"),
    [
        (("--seed", 7), "--seed: rank 2 has 7, but rank 0 has 1."),
        (("--lr", 0.02), "--lr: rank 2 has 0.02, but rank 0 has the default."),
        (("-o", "other"), "--output: rank 2 has other, but rank 0 has run."),
        (("--dry-run",), "--dry-run: rank 2 has it on, but rank 0 has it off."),
    ],
)
def test_ranks_with_other_options_are_refused(pm, stores, own, words):
    line = ("-o", "run", *ON_CPU, "--steps", 2, "--seed", 1, stores[0])
    message = OnUnlikeRanks(pm, (), (), own).fails("train", *line, env=ONE_THREAD, timeout=60)
    assert message.count(words) == 1 and "--alone" in message
    assert not list(pm.folder.iterdir())


def test_a_local_copy_of_a_store_must_be_current(pm, stores):
    ranks = OnUnlikeRanks(pm, (stores[0],), ("copy.db",))
    line = ("-o", "run", *ON_CPU, "--steps", 2)
    shutil.copy(stores[1], pm.folder / "copy.db")
    message = ranks.fails("train", *line, env=ONE_THREAD)
    assert "differ in store_fingerprints" in message and not (pm.folder / "run").exists()
    assert all(pm.json("store", "stats", store)["fingerprint"] in message for store in stores)
    shutil.copy(stores[0], pm.folder / "copy.db")
    assert ranks.json("train", *line, env=ONE_THREAD)["ranks"] == 2


def test_a_sweep_runs_alone(pm, stores):
    ranks = OnUnlikeRanks(pm, *[("-o", seed, "--seed", seed) for seed in (1, 2)])
    ranks("train", *ON_CPU, "--steps", 2, "--alone", stores[0], env=ONE_THREAD)
    for seed in "12":
        assert (settings(pm.folder / seed)["seed"], settings(pm.folder / seed)["ranks"]) == (
            seed,
            "1",
        )


def test_torchrun_is_named(pm, stores):
    env = {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": 8, "RANK": 3, "LOCAL_RANK": 3}
    line = ("train", "-o", "run", *ON_CPU, "--dry-run", stores[0])
    message = pm(*line, env=env).stderr
    assert "torchrun" in message and "mpirun -np 8" in message
    assert "torchrun" not in pm(*line, "--alone", env=env).stderr


def rank_processes(launcher):
    tasks = Path(f"/proc/{launcher.pid}/task").glob("*/children")
    children = [int(word) for task in tasks for word in task.read_text().split()]
    return sorted(
        children, key=lambda pid: b"WORLD_RANK=1" in Path(f"/proc/{pid}/environ").read_bytes()
    )


def test_a_rank_that_stops_answering_ends_the_job(pm, stores):
    line = ("-o", "run", *ON_CPU, "--steps", "1M", "--rank-timeout", 0.1, stores[0])
    job = OnRanks(pm, 2).start("train", *line, env=ONE_THREAD, stdout=subprocess.DEVNULL)
    try:
        wait_for_words(job, "step 1/")
        os.kill(rank_processes(job)[1], signal.SIGSTOP)
        message = job.communicate(timeout=120)[1]
    finally:
        job.terminate()
    assert job.returncode == 1
    assert "rank 0 on " in message and "the other ranks have not answered" in message
