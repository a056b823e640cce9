"""A fault of the machine is reported as one."""

from tests.pack.stores import ingest
from tests.support.commands import INJECTOR


def test_a_failed_read_is_not_blamed_on_the_store(pm):
    store = "packs.db"
    pm("pack", "-o", store, ingest(pm, ["a"]))
    inject = INJECTOR | {"PM_FAULT_CALLS": "calls"}
    pm("store", "verify", store, env=inject | {"PM_FAULT": "read:0"})
    reads = len((pm.folder / "calls").read_text().split())
    assert reads > 0
    for read in range(reads):
        message = pm.fails("store", "verify", store, env=inject | {"PM_FAULT": f"read:{read + 1}"})
        assert "damaged" not in message
