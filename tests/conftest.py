"""Fixtures for the end-to-end tests."""

import os
import subprocess

import pytest

from tests.support.commands import DATA, TEST_BIN, Commands

# Threads that spin while they wait make a busy machine many times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def pm(tmp_path):
    """Runs commands in the test's own folder."""
    return Commands(tmp_path)


@pytest.fixture(scope="session")
def session_pm(tmp_path_factory):
    """Runs commands for fixtures that several tests share."""
    return Commands(tmp_path_factory.mktemp("session"))


@pytest.fixture(scope="session")
def data():
    """The folder of optional data sets, $PM_DATA."""
    if not DATA.is_dir():
        pytest.skip("no data sets: set PM_DATA to their folder, or to none to go without")
    return DATA


@pytest.fixture(scope="session")
def gpu_features():
    """Skips where the CUDA back end cannot open."""
    program = TEST_BIN / "support/probe_cuda"
    if not program.exists():
        pytest.skip(f"{program} is not built: run make test-programs")
    probe = subprocess.run([program], capture_output=True, text=True)
    if probe.returncode == 1:
        pytest.skip(f"needs a GPU: {probe.stderr.strip()}")
    probe.check_returncode()
    return probe.stdout.split()


@pytest.fixture(scope="session")
def cuda(gpu_features):
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Each back end's name for --device."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture(scope="session")
def fp8_device(request, device):
    """The same, for `--precision fp8`."""
    if device == "cuda" and "fp8" not in request.getfixturevalue("gpu_features"):
        pytest.skip("needs a GPU that has FP8")
    return device
