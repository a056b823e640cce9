"""A small run of every command, and what it means for two runs to have ended alike."""

import gzip
import hashlib
import io
import json
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Stage:
    name: str
    line: str
    output: str = ""  # what its files' names start with; without one, it is judged by its stdout
    own_file: str = ""  # that the user has put there before it


HISTORY_KEYS = (b"input_stamps_digest", b"resumed_from")
RESULT_KEYS = ("steps", "tokens", "first_loss", "loss", "val_loss", "best_val_loss")
TRAIN = "train --batch-tokens 64 --save-every 2 --eval-every 2 --keep 1 --device cpu"
NEW_MODEL = f"{TRAIN} --layers 1 --width 32 -o run"
BRANCH = f"{TRAIN} --from run/checkpoints/step-00000006 -o branch --steps 7"

# Each starts from what the ones before it left.
STAGES = [
    Stage("ingest", "ingest -o corpus.db text.jsonl", "corpus.db"),
    Stage("ingest-bpe", "ingest -o bpe.db --tokenizer tokenizer.json --dedup all.tgz", "bpe.db"),
    Stage("ingest-over", "ingest -o bpe.db --force --chat chatml chat.jsonl", "bpe.db"),
    Stage("ingest-splits", "ingest -o splits.db data-set", "splits.db"),
    Stage("pack", "pack -o packs.db --length 32 corpus.db", "packs.db"),
    Stage(
        "pack-over",
        "pack -o packs.db --force --length 32 --long carry --val 0.4 corpus.db",
        "packs.db",
    ),
    Stage("verify", "store verify packs.db"),
    Stage("dump", "store dump --text packs.db"),
    Stage("export", "store export -o flat --force packs.db", "flat"),
    Stage("train", f"{NEW_MODEL} --steps 4 packs.db", "run/"),
    Stage("extend", f"{NEW_MODEL} --steps 6 packs.db", "run/", "run/model/README.md"),
    Stage("branch", f"{BRANCH} packs.db", "branch/"),
    Stage("start-over", f"{BRANCH} --force --lr 0.1 packs.db", "branch/", "branch/model/notes"),
    Stage("fine-tune", f"{TRAIN} --init run/model -o tuned --steps 1 packs.db", "tuned/"),
    Stage("lora", f"{TRAIN} --init run/model --lora 2 -o adapted --steps 1 packs.db", "adapted/"),
    Stage("eval-adapter", "eval --device cpu adapted/adapter packs.db"),
    Stage("eval", "eval --device cpu run/model packs.db"),
    Stage("scores", "eval --device cpu --documents scores run/model packs.db", "scores"),
    Stage("generate", "generate --device cpu --prompt state --max-tokens 4 run/model"),
    Stage("report", "report -o report.html run", "report.html"),
]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_data_set(folder, words):
    folder.mkdir()
    table = pa.table({"text": words})
    with pa.ipc.new_stream(folder / "train.arrow", table.schema) as stream:
        stream.write_table(table)
    delta = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    pq.write_table(table, folder / "validation.parquet", **delta)
    (folder / "test.txt").write_text("left out")


def write_inputs(folder):
    words = "state never flows from one packed document into the next".split()
    text = json_lines({"text": " ".join(words[start:])} for start in range(len(words)))
    (folder / "text.jsonl").write_text(text)
    write_data_set(folder / "data-set", words)

    turns = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    (folder / "chat.jsonl").write_text(json_lines([{"messages": turns}]))

    table = b"text\nthe state\nthe state\n"
    with tarfile.open(folder / "all.tgz", "w:gz") as archive:
        for name, content in {"a.jsonl.gz": gzip.compress(text.encode()), "b.csv": table}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

    tokens = ["<|endoftext|>", *sorted(set("".join(words))), "Ġ", "th", "the"]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    tokenizer = {
        "added_tokens": [{"id": 0, "content": tokens[0], "special": True}],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": ["t h", "th e"],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def read_store(path):
    """Every row, less what tells when and in how many goes it was made."""
    rows = {}
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as store:
        store.text_factory = bytes
        for (table,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            name = table.decode()
            columns = [row[1].decode() for row in store.execute(f"PRAGMA table_info({name})")]
            kept = ", ".join(f'"{column}"' for column in columns if column != "seconds")
            rows[name] = store.execute(f"SELECT {kept} FROM {name}").fetchall()
    rows["meta"] = [row for row in rows["meta"] if row[0] not in HISTORY_KEYS]
    return rows


def content_of(path):
    if path.suffix == ".db":
        return read_store(path)
    if path.name == "run.json":
        run = json.loads(path.read_text())
        return run["identity"], [run.get("summary", {}).get(key) for key in RESULT_KEYS]
    return hashlib.sha256(path.read_bytes()).hexdigest()


def files_in(folder):
    """Without TensorBoard's files, which hold the time, and the empty lock that a kill leaves."""
    return {
        str(path.relative_to(folder)): path
        for path in folder.rglob("*")
        if path.is_file() and "tfevents" not in path.name and not path.name.endswith(".lock")
    }


def contents_of(folder):
    return {name: content_of(path) for name, path in files_in(folder).items()}
