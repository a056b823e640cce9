"""Runs the built commands under mpirun."""

import shutil

import pytest

from tests.support.commands import Commands

MPIRUN = [
    "mpirun",
    *("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", "1"),
    # Open MPI leaks from plug-ins that it unloads, so no suppression can name them.
    *("-x", "LSAN_OPTIONS=detect_leaks=0"),
]


class OnRanks(Commands):
    """`OnRanks(pm, 4)` is used as `pm` is. Skips the test where there is no mpirun."""

    def __init__(self, pm, ranks):
        if not shutil.which("mpirun"):
            pytest.skip("mpirun is not installed")
        super().__init__(pm.folder)
        self.ranks = ranks

    def line(self, name, *arguments):
        return [*MPIRUN, "-np", str(self.ranks), *super().line(name, *arguments)]
