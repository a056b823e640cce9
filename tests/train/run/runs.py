"""Small stores to train on, and ways to look into a run's folder."""

import hashlib
import json
import random
import sqlite3
import struct
import subprocess
from array import array
from contextlib import closing

from tests.support.commands import TEST_BIN

SMALL = ("--layers", 2, "--width", 32, "--batch-tokens", 100)
ON_CPU = (*SMALL, "--device", "cpu")
ENDLESS = ("--steps", 10**6, "--warmup", 0, "--schedule", "constant", "--log-every", 1)
WORDS = ["state", "space", "scan", "pack", "token", "gate", "long", "short", "the", "of"]


def sentences(seed, count, longest=12):
    """Distinct texts, each short enough for one pack of 96 bytes unless `longest` is raised."""
    dice = random.Random(seed)
    return [
        f"{number} " + " ".join(dice.choices(WORDS, k=dice.randint(1, longest)))
        for number in range(count)
    ]


def make_store(pm, name, records, ingest=(), pack=()):
    """A record that is no dictionary is a text."""
    lines = (json.dumps(r if isinstance(r, dict) else {"text": r}) + "\n" for r in records)
    (pm.folder / f"{name}.jsonl").write_text("".join(lines))
    pm("ingest", "-o", f"{name}-corpus.db", *ingest, f"{name}.jsonl")
    length = () if "--length" in pack else ("--length", 96)
    pm("pack", "-o", f"{name}.db", *length, *pack, f"{name}-corpus.db")
    return pm.folder / f"{name}.db"


def query(database, sql, *values):
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        return connection.execute(sql, values).fetchall()


def column(run, name, table="steps"):
    return [row[0] for row in query(run / "run.db", f"SELECT {name} FROM {table} ORDER BY step")]


def settings(run):
    return dict(query(run / "run.db", "SELECT key, value FROM meta"))


def checkpoints(run):
    return sorted(int(path.name[5:]) for path in run.glob("checkpoints/step-*"))


def checkpoint(run, step):
    return run / f"checkpoints/step-{step:08}"


def digests(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


def outcome(run):
    """All that must not depend on how often the run was interrupted."""
    kept = ("model/", "best/", f"checkpoints/step-{checkpoints(run)[-1]:08}/")
    return {
        "files": {name: value for name, value in digests(run).items() if name.startswith(kept)},
        "steps": query(run / "run.db", "SELECT step, loss, lr, grad_norm, tokens FROM steps"),
        "evals": query(run / "run.db", "SELECT * FROM evals"),
    }


def tensor_places(content):
    """Where each tensor lies in the bytes of a safetensors file."""
    start = 8 + struct.unpack_from("<Q", content)[0]
    head = json.loads(content[8:start])
    head.pop("__metadata__", None)
    return {name: slice(*(start + at for at in head[name]["data_offsets"])) for name in head}


def tensors(folder):
    """A folder's fp32 weights by name."""
    content = (folder / "model.safetensors").read_bytes()
    return {name: array("f", content[place]) for name, place in tensor_places(content).items()}


def write_tensors(folder, weights):
    content = bytearray((folder / "model.safetensors").read_bytes())
    for name, place in tensor_places(content).items():
        content[place] = weights[name].tobytes()
    (folder / "model.safetensors").write_bytes(content)


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def damage_pack(store, pack_id):
    [(tokens,)] = query(store, "SELECT tokens FROM pack_tokens WHERE pack_id = ?", pack_id)
    flipped = bytes([tokens[0] ^ 1]) + tokens[1:]
    query(store, "UPDATE pack_tokens SET tokens = ? WHERE pack_id = ?", flipped, pack_id)


def wait_for_words(process, words):
    """Reads the process's messages up to the first that holds `words`."""
    seen = ""
    for line in process.stderr:
        seen += line
        if words in line:
            return
    raise AssertionError(f"the command ended without saying {words!r}:\n{seen}")


def loaded_steps(stores, seed, batch_tokens, steps_done, last_step):
    """What the trainer's loader gives for the steps after `steps_done`."""
    line = [TEST_BIN / "train/data/probe_steps", seed, batch_tokens, steps_done, last_step, *stores]
    printed = subprocess.run(list(map(str, line)), capture_output=True, text=True, check=True)
    return [json.loads(step) for step in printed.stdout.splitlines()]
