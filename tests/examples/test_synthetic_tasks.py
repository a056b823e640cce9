"""The synthetic tasks' records, and their examples at a size that a CPU learns in seconds."""

import json
import os
import re
import subprocess

from tests.support.commands import BIN, ROOT

CUE, NOISE, MASKED = 15, 0, -100


def records(task, *options):
    line = [BIN.parent / "examples/synthetic", "--task", task, *map(str, options)]
    return [json.loads(record) for record in subprocess.check_output(line).splitlines()]


def test_induction_records():
    places = set()
    for record in records("induction-heads", "--length", 8, "--count", 300):
        *read, answer = record["input_ids"]
        places.add(read.index(CUE))
        assert len(read) == 8 and read.count(CUE) == 2 and read[-1] == CUE
        assert answer == read[read.index(CUE) + 1]
        assert record["labels"] == [MASKED] * 8 + [answer]
    assert places == set(range(6))


def test_copying_records():
    lengths = set()
    for record in records("selective-copying", "--min-length", 16, "--length", 20, "--count", 99):
        read, answer = record["input_ids"][:-16], record["input_ids"][-16:]
        lengths.add(len(read) - 1)
        assert [token for token in read if token != NOISE] == [*answer, CUE]
        assert record["labels"] == [MASKED] * len(read) + answer
    assert lengths == set(range(16, 21))


def accuracies(example, folder, *options, **settings):
    line = [ROOT / "examples" / example, folder, *map(str, options)]
    shown = subprocess.check_output(line, env=os.environ | settings | {"PM_BIN": BIN}, text=True)
    return {int(n): float(percent) for n, percent in re.findall(r"length (\d+): (.*)%", shown)}


def test_induction_heads_are_learned(tmp_path, device):
    options = "--steps", 200, "--batch-tokens", 1, "--warmup", 20, "--lr", 3e-3
    sizes = {"LENGTH": "16", "RECORDS": "10000", "TESTS": "16:500 32:500"}
    by_seed = (
        accuracies("induction-heads.sh", tmp_path, *options, **sizes, SEEDS=seed, DEVICE=device)
        for seed in "012345"
    )
    found = next(found for found in by_seed if found[16] >= 99)
    assert found[32] >= 80


def test_selective_copying_is_learned(tmp_path, device):
    sizes = {"RECALL": "3", "STAGES": "6:10000:1:150:1e-2 12:10000:1:100:5e-3"}
    found = accuracies("selective-copying.sh", tmp_path, **sizes, DEVICE=device)
    assert found[6] >= 95 and found[12] >= 95
