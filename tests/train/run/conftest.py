"""Stores that the trainer's tests share. No test changes them."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.train.run.runs import make_store, sentences


@pytest.fixture(scope="session")
def store(session_pm):
    return make_store(session_pm, "plain", sentences(1, 60))


@pytest.fixture(scope="session")
def split_store(session_pm):
    """With a validation split."""
    return make_store(session_pm, "split", sentences(2, 70), pack=("--val", 0.15))


@pytest.fixture(scope="session")
def masked_store(session_pm):
    """Long prompts, so that small micro-batches have no target, and some carried documents."""
    prompts, answers = sentences(3, 30, longest=40), sentences(4, 30, longest=3)
    records = [{"q": q, "a": a} for q, a in zip(prompts, answers, strict=True)]
    fields = ("--prompt-field", "q", "--completion-field", "a")
    return make_store(session_pm, "masked", records, ingest=fields, pack=("--long", "carry"))


@pytest.fixture
def other_disk():
    """A folder that nothing can be renamed into from the test's own, where there is such a one."""
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as path:
        yield Path(path)
