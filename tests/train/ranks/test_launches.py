"""Real mpirun launches give one rank's steps, losses and weights."""

import os
import subprocess

import pytest

from tests.support.commands import BIN, ROOT, TEST_BIN
from tests.support.launcher import MPI_ENV, MPIRUN, OnRanks
from tests.train.run.runs import column, make_store, query, sentences, tensors

RECIPE = ("--layers", 2, "--width", 32, "--steps", 6, "--lr", 3e-3, "--epsilon", 1e-4)


class ProgramOnRanks(OnRanks):
    def path(self, name):
        return TEST_BIN / "train/ranks" / name


def passed_on_each_rank(pm, ranks, program, device="cpu", *arguments):
    """A failure aborts its rank, so that the others do not wait for it."""
    env = {"PM_TEST_DEVICE": device, "CMOCKA_TEST_ABORT": 1, "CMOCKA_MESSAGE_OUTPUT": "stdout"}
    result = ProgramOnRanks(pm, ranks)(program, *arguments, env=env | {"OMP_NUM_THREADS": 1})
    return (result.stdout + result.stderr).count("[       OK ]") / ranks


# On a GPU, one rank goes through NCCL, and several share the card through host memory.
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_the_engine_matches_the_reference(pm, device, ranks):
    assert passed_on_each_rank(pm, ranks, "test_ranks", device) == 3


def test_the_engine_in_fp8_is_near_the_reference_and_resumes(pm, fp8_device):
    assert passed_on_each_rank(pm, 3, "test_ranks", fp8_device, "fp8") == 2


def test_the_calls_to_nccl_keep_its_rules(pm):
    assert passed_on_each_rank(pm, 3, "test_nccl_links") == 4


@pytest.fixture(scope="module")
def uneven_store(session_pm):
    """Masked, with one carried document that is far longer than a rank's share of any step."""
    prompts = [*sentences(5, 7), " ".join(sentences(6, 90))]
    records = [{"q": q, "a": a} for q, a in zip(prompts, sentences(7, 8), strict=True)]
    fields = ("--prompt-field", "q", "--completion-field", "a")
    return make_store(session_pm, "uneven", records, ingest=fields, pack=("--long", "carry"))


def train(pm, store, device):
    line = ("-o", "run", *RECIPE, "--batch-tokens", 150, "--micro-tokens", 512, "--device", device)
    validation = ("--val-store", store, "--eval-every", 3)
    return pm.json("train", *line, *validation, "--force", store, env={"OMP_NUM_THREADS": 1})


@pytest.fixture(scope="module")
def lone(session_pm, uneven_store, device):
    train(session_pm, uneven_store, device)
    return (session_pm.folder / "run").rename(session_pm.folder / f"lone-{device}")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_training_matches_one_rank(pm, uneven_store, lone, device, ranks):
    assert train(OnRanks(pm, ranks), uneven_store, device)["ranks"] == ranks
    run, rounding = pm.folder / "run", 1e-5 if device == "cpu" else 5e-3
    assert column(run, "tokens") == column(lone, "tokens")
    for name, table in (("loss", "steps"), ("grad_norm", "steps"), ("loss", "evals")):
        close = pytest.approx(column(lone, name, table), rel=4 * rounding)
        assert column(run, name, table) == close
    wanted = tensors(lone / "model")
    for name, values in tensors(run / "model").items():
        assert max(abs(a - b) for a, b in zip(values, wanted[name], strict=True)) < rounding

    if device == "cpu" and ranks > 1:
        [(longest,)] = query(uneven_store, "SELECT max(length) FROM documents")
        assert max(column(run, "busiest_rank_tokens")) < longest < max(column(run, "tokens"))
    if ranks == 4:
        assert min(column(run, "micro_batches")) < ranks, "a rank should have been idle"


def test_a_launcher_that_mpi_cannot_join_is_refused(pm, uneven_store):
    OnRanks(pm, 1)
    env = MPI_ENV | {"SLURM_STEP_NUM_TASKS": 4}
    message = pm.fails("train", "-o", "run", uneven_store, env=env)
    assert "4 processes were launched" in message and "--mpi=pmix" in message
    assert not (pm.folder / "run").exists()


# Runs a step's tasks in turn, or pm-train under mpirun. The first training is cut short as Slurm
# does it: by SIGUSR1 to the step alone, or by SIGTERM to the batch shell too.
STAND_IN_SRUN = """#!/bin/bash
tasks=0
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
for ((task = 0; task < tasks; task++)); do SLURM_PROCID=$task SLURM_NTASKS=$tasks "$@" || exit; done
((tasks > 0)) && exit
echo "$@" >trained
[[ -e requeued ]] && exec $MPIRUN -np 2 "$@"
[[ $QUEUE == RUNNING* ]] && exit 138
kill -TERM $PPID
"""
STAND_INS = {
    "srun": STAND_IN_SRUN,
    "squeue": '#!/bin/sh\necho "$QUEUE"\n',
    "scontrol": '#!/bin/sh\nif [ $1 = show ]; then echo $SHOWN; else echo "$@" >requeued; fi\n',
}


def submit(pm, state, used, preempt_time="None"):
    """The replies are in the form that Slurm 22.05 gives."""
    for name, text in STAND_INS.items():
        (pm.folder / name).write_text(text)
        (pm.folder / name).chmod(0o755)
    for seed in (1, 2):
        lines = (f'{{"text": "{text}"}}\n' for text in sentences(seed, 30))
        (pm.folder / f"part {seed}.jsonl").write_text("".join(lines))
    env = os.environ | {
        "PATH": f"{pm.folder}:{BIN}:{os.environ['PATH']}",
        "MPIRUN": " ".join(MPIRUN),
        "QUEUE": f"{state}|{used:>12}|{'1:00:00':>12}",
        "SHOWN": f"PreemptEligibleTime=2030-01-01T10:00:00 PreemptTime={preempt_time}",
        "RECIPE": "--layers 1 --width 32 --steps 2 --device cpu",
        "SLURM_JOB_ID": "17",
        "SLURM_JOB_NUM_NODES": "2",
        "SLURM_CPUS_ON_NODE": "2",
        "SLURM_CPUS_PER_TASK": "1",
    }
    job = [ROOT / "docs/slurm.sh", "work", "bytes", "part 1.jsonl", "part 2.jsonl"]
    return subprocess.run(job, cwd=pm.folder, env=env, capture_output=True, timeout=120)


def test_the_slurm_script_requeues_and_finishes(pm):
    OnRanks(pm, 2)
    for status in (138, 0):
        result = submit(pm, "RUNNING", "50:00")
        assert result.returncode == status, result.stderr
    assert (pm.folder / "requeued").read_text() == "requeue 17\n"
    assert query(pm.folder / "work/packs.db", "SELECT count(*) FROM documents") == [(60,)]
    assert (pm.folder / "work/run/model/config.json").exists()
    assert "--device cuda --layers" in (pm.folder / "trained").read_text()


@pytest.mark.parametrize(
    ("used", "preempt_time", "comes_back"),
    [("59:00", "2030-01-01T10:59:00", True), ("1:00:21", "None", True), ("59:00", "None", False)],
    ids=["preempted", "out of time", "cancelled"],
)
def test_the_slurm_script_requeues_unless_it_was_cancelled(pm, used, preempt_time, comes_back):
    assert submit(pm, "COMPLETING", used, preempt_time).returncode == 143
    assert (pm.folder / "requeued").exists() == comes_back
