"""Rows of every type that data sets have, and the probe that reads them back."""

import json
import random
import subprocess

import pytest

from tests.support.commands import TEST_BIN

pa = pytest.importorskip("pyarrow")

MESSAGE = pa.struct([("role", pa.string()), ("content", pa.large_string())])
SCHEMA = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        ("text", pa.string()),
        ("messages", pa.list_(MESSAGE)),
        ("input_ids", pa.list_(pa.int32())),
        ("labels", pa.large_list(pa.field("element", pa.int8(), nullable=False))),
        ("meta", pa.struct([("score", pa.float64()), ("tags", pa.list_(pa.list_(pa.string())))])),
        ("kept", pa.bool_()),
        ("big", pa.uint32()),
        ("weight", pa.float32()),
        ("nothing", pa.null()),
    ]
)


def make_rows(count):
    rng = random.Random(1)

    def maybe(value):
        return None if rng.random() < 0.15 else value

    def some(make):
        return [make() for _ in range(rng.choice([0, 1, 2, 9]))]

    def text():
        return maybe("".join(rng.choices('ab "\\\n\r\t\0\x1f\x7fé語😀', k=rng.choice([0, 3, 70]))))

    def message():
        return maybe({"role": rng.choice(["user", "assistant"]), "content": text()})

    return [
        {
            "id": (i - 5) * 2**40,
            "text": "long " * 3000 if i == 7 else text(),
            "messages": maybe(some(message)),
            "input_ids": maybe(some(lambda: maybe(rng.randrange(200_000)))),
            "labels": maybe(some(lambda: rng.choice([-100, 5]))),
            "meta": maybe({"score": maybe(rng.random()), "tags": some(lambda: maybe(some(text)))}),
            "kept": maybe(rng.random() < 0.5),
            "big": maybe(2**32 - 1 - i),
            "weight": maybe(i / 4),
            "nothing": None,
        }
        for i in range(count)
    ]


ROWS = make_rows(600)


def run(path, *columns):
    probe = TEST_BIN / "ingest/columns/probe_columns"
    return subprocess.run([probe, path, *columns], capture_output=True, timeout=60)


def read(path, *columns):
    result = run(path, *columns)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.split(b"\n")[:-1]]


def refusal(path, *columns):
    result = run(path, *columns)
    assert result.returncode == 1
    return result.stderr.decode()
