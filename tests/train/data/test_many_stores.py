"""A run on more stores than it may hold open."""

import os
import resource
import shutil

import pytest

from tests.train.run.runs import ON_CPU, make_store, outcome, query, sentences, wait_for_words

ONE_THREAD = {"OMP_NUM_THREADS": 1}


def few_descriptors(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


@pytest.fixture(scope="module")
def originals(session_pm):
    return [
        make_store(session_pm, f"many-{seed}", sentences(seed, 12), pack=("--val", 0.3))
        for seed in (1, 2, 3)
    ]


@pytest.fixture
def stores(pm, originals):
    return [shutil.copy(originals[i % 3], pm.folder / f"{i}.db") for i in range(60)]


def test_closing_stores_between_reads_changes_no_bit(pm, stores):
    weights = ",".join(str(1 + i % 7) for i in range(len(stores)))
    line = (*ON_CPU, "--steps", 40, "--weights", weights, *stores)
    pm("train", "-o", "open", *line, env=ONE_THREAD)
    pm("train", "-o", "closed", *line, env=ONE_THREAD, preexec_fn=few_descriptors(40))
    ours, theirs = outcome(pm.folder / "closed"), outcome(pm.folder / "open")
    assert (ours["steps"], ours["evals"]) == (theirs["steps"], theirs["evals"])


def test_a_store_that_is_replaced_under_the_run_is_noticed(pm, stores):
    line = ("-o", "run", *ON_CPU, "--steps", "1M", *stores)
    job = pm.start("train", *line, env=ONE_THREAD, preexec_fn=few_descriptors(40))
    try:
        wait_for_words(job, "step 1/")
        os.replace(shutil.copy(stores[0], pm.folder / "new.db"), stores[-1])
        message = job.communicate(timeout=120)[1]
    finally:
        job.kill()
    assert job.returncode == 1 and "59.db: it was replaced" in message


def test_only_the_first_tokenizer_is_read(pm, stores):
    query(stores[1], "UPDATE tokenizer SET json = 'damaged'")
    pm("train", "-o", "run", *ON_CPU, "--dry-run", *stores)
    assert "checksum" in pm.fails("train", "-o", "run", *ON_CPU, "--dry-run", *stores[1:])
