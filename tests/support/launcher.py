"""Runs the built commands under mpirun."""

import shutil

import pytest

from tests.support.commands import Commands

# Open MPI leaks from plug-ins that it unloads, so no suppression can name them.
MPI_ENV = {"LSAN_OPTIONS": "detect_leaks=0"}
MPIRUN = [
    "mpirun",
    *("--allow-run-as-root", "--oversubscribe", "--bind-to", "none"),
    *("--mca", "mpi_yield_when_idle", "1"),
    *(word for name, value in MPI_ENV.items() for word in ("-x", f"{name}={value}")),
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
