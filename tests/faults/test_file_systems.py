"""File systems that lack locks, or fail a read."""

import subprocess

from tests.faults.stages import contents_of, write_inputs
from tests.support.commands import INJECTOR, Commands
from tests.train.run.runs import ON_CPU, checkpoints, make_store, sentences


def test_a_file_system_without_locks_gives_the_same_results(pm):
    write_inputs(pm.folder)
    train = "train -o run --layers 1 --width 32 --device cpu packs.db --steps"
    lines = ["ingest -o corpus.db text.jsonl", "pack -o packs.db corpus.db", f"{train} 2"]
    for name, env in {"with": {}, "without": INJECTOR | {"PM_FAULT": "locks:1"}}.items():
        there = Commands(pm.folder / name)
        there.folder.mkdir()
        (there.folder / "text.jsonl").write_bytes((pm.folder / "text.jsonl").read_bytes())
        for line in (*lines, f"{train} 3", "report -o /dev/null run"):
            there(*line.split(), env=env, stdout=subprocess.DEVNULL)
    assert contents_of(pm.folder / "without") == contents_of(pm.folder / "with")


def test_a_checkpoint_that_cannot_be_read_is_not_called_damaged(pm):
    """Each read fails in turn, up to the last that the checkpoints take."""
    store = make_store(pm, "text", sentences(1, 40), pack=("--val", 0.2))
    line = ("train", "-o", "run", *ON_CPU, "--save-every", 2, "--eval-every", 2, store)
    pm(*line, "--steps", 4)
    hits = 0
    for call in range(1, 500):
        env = INJECTOR | {"PM_FAULT": f"read:{call}"}
        result = pm(*line, "--steps", 5, status=None, env=env)
        assert "checkpoint is damaged" not in result.stderr
        assert checkpoints(pm.folder / "run")[:2] == [2, 4]
        hits += "step-00000004/optimizer/variance" in result.stderr
        if hits:
            break
    assert hits and result.returncode == 1 and "run again" in result.stderr
