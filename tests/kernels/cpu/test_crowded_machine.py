"""The CPU back end where address space or cores are scarce."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.train.run.runs import ON_CPU, make_store, sentences, wait_for_words


@pytest.fixture(scope="module")
def store(session_pm):
    return make_store(session_pm, "crowded", sentences(1, 30))


def address_space(megabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))


@pytest.mark.parametrize("megabytes", range(100, 1300, 100))
def test_a_limit_on_address_space_ends_in_a_model_or_a_message(pm, store, megabytes):
    limited = {"env": {"OMP_NUM_THREADS": 2}, "preexec_fn": address_space(megabytes), "timeout": 30}
    pm("train", "--version", **limited)
    line = ("-o", "run", "--model", "tiny", "--device", "cpu", "--steps", 2, store)
    result = pm("train", *line, "--batch-tokens", 1000, status=None, **limited)
    assert result.returncode in (0, 1), result.stderr
    if megabytes <= 400:
        assert "out of memory" in result.stderr and "ulimit -v" in result.stderr
    if megabytes == 1200:
        assert result.returncode == 0, result.stderr


def times_slept(process):
    """By the busiest of its threads but the first, which is OpenMP's second."""
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    helpers = [task for task in tasks if task.name != str(process.pid)]
    busiest = max(helpers, key=lambda task: int((task / "schedstat").read_text().split()[0]))
    return int((busiest / "status").read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0])


def test_threads_on_busy_cores_sleep_while_they_wait(pm, store, monkeypatch):
    cores = sorted(os.sched_getaffinity(0))[:2]
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    on_cores = {"preexec_fn": lambda: os.sched_setaffinity(0, cores)}
    hogs = [subprocess.Popen([sys.executable, "-c", "while 1: 0"], **on_cores) for _ in cores]
    line = ("-o", "run", *ON_CPU, "--steps", "1M", "--log-every", 20, store)
    job = pm.start("train", *line, env={"OMP_NUM_THREADS": 2}, **on_cores)
    try:
        wait_for_words(job, "step 20/")
        before = times_slept(job)
        wait_for_words(job, "step 40/")
        assert times_slept(job) - before > 20 * 40
    finally:
        for process in (job, *hogs):
            process.kill()
            process.communicate()
