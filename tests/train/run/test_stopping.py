"""Every ordinary way of stopping a job saves it."""

import os
import pty
import signal
import subprocess
import time

import pytest

from tests.support.launcher import OnRanks
from tests.train.run.runs import ENDLESS, ON_CPU, checkpoints, column, settings, wait_for_words


@pytest.fixture
def line(store):
    return ("train", "-o", "run", *ON_CPU, *ENDLESS, store)


def assert_saved(pm):
    run = pm.folder / "run"
    assert checkpoints(run) == column(run, "step")[-1:] != []
    assert settings(run)["state"] == "stopped"


def ends_with(process, status):
    try:
        assert process.wait(timeout=60) == status
    finally:
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR2, signal.SIGXCPU])
def test_a_schedulers_signal(pm, line, number):
    with pm.start(*line) as trainer:
        wait_for_words(trainer, "step 3/")
        trainer.send_signal(number)
        assert f"stopped by {number.name}" in trainer.stderr.read()
        ends_with(trainer, 128 + number)
    assert_saved(pm)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_a_pipeline_with_tee(pm, line, number):
    with (
        pm.start(*line, stderr=subprocess.STDOUT, process_group=0) as trainer,
        subprocess.Popen(
            ["tee", pm.folder / "log"],
            stdin=trainer.stdout,
            stdout=subprocess.PIPE,
            process_group=trainer.pid,
        ) as tee,
    ):
        trainer.stdout.close()
        next(text for text in tee.stdout if b"step 3/" in text)
        os.killpg(trainer.pid, number)
        tee.stdout.close()
        ends_with(trainer, 128 + number)
    assert_saved(pm)


def test_a_reader_that_leaves(pm, line):
    with pm.start(*line) as trainer:
        wait_for_words(trainer, "step 3/")
        trainer.stderr.close()
        ends_with(trainer, 128 + signal.SIGPIPE)
    assert_saved(pm)


def test_a_lost_terminal(pm, line):
    window, terminal = pty.openpty()
    with pm.start(*line, preexec_fn=lambda: os.login_tty(terminal)) as trainer:
        os.close(terminal)
        with open(window, "rb") as shown:
            next(text for text in shown if b"step 3/" in text)
        ends_with(trainer, 128 + signal.SIGHUP)
    assert_saved(pm)


def test_nohup_is_obeyed(pm, line):
    with pm.start(
        *line, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    ) as trainer:
        wait_for_words(trainer, "step 3/")
        trainer.send_signal(signal.SIGHUP)
        trainer.terminate()
        assert "stopped by SIGTERM" in trainer.stderr.read()


@pytest.mark.parametrize("seconds_apart", [0, 1])
def test_only_a_second_ctrl_c_of_its_own_ends_it_at_once(pm, line, seconds_apart):
    """timeout sends its signal twice. A full pipe holds the trainer up in between."""
    reader, writer = os.pipe()
    with pm.start(*line, stderr=writer) as trainer, open(reader, "rb") as messages:
        next(text for text in messages if b"step 3/" in text)
        fill(f"/proc/self/fd/{writer}")
        os.close(writer)
        trainer.send_signal(signal.SIGINT)
        time.sleep(seconds_apart + 0.01)
        trainer.send_signal(signal.SIGINT)
        messages.read()
        ends_with(trainer, -signal.SIGINT if seconds_apart else 128 + signal.SIGINT)


def fill(pipe):
    with open(pipe, "wb", buffering=0) as again:
        os.set_blocking(again.fileno(), False)
        while again.write(b"\n"):
            pass


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM])
def test_a_signal_to_mpirun(pm, line, number):
    patience = {"OMPI_MCA_odls_base_sigkill_timeout": 2}
    with OnRanks(pm, 2).start(*line, env=patience) as launcher:
        wait_for_words(launcher, "step 3/")
        launcher.send_signal(number)
        launcher.communicate(timeout=60)
    assert_saved(pm)
