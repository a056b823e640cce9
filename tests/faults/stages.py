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
LORA = f"{TRAIN} --init run/model --lora 2 -o adapted"
CHAT = "--add-token <|end|> chat.jsonl"

# Each starts from what the ones before it left.
STAGES = [
    Stage("ingest", "ingest -o corpus.db text.jsonl", "corpus.db"),
    Stage("ingest-bpe", "ingest -o bpe.db --tokenizer tokenizer.json --dedup all.tgz", "bpe.db"),
    Stage("ingest-over", f"ingest -o bpe.db --force --chat chatml --shard 0/2 {CHAT}", "bpe.db"),
    Stage(
        "ingest-template",
        f"ingest -o chat.db --chat chat_template.jinja --shard 1/2 {CHAT}",
        "chat.db",
    ),
    Stage("ingest-splits", "ingest -o splits.db --tokenizer bytes data-set", "splits.db"),
    Stage("pack", "pack -o packs.db --length 32 corpus.db", "packs.db"),
    Stage(
        "pack-over",
        "pack -o packs.db --force --length 32 --long carry --val 0.4 corpus.db",
        "packs.db",
    ),
    Stage("pack-shards", "pack -o chats.db --length 512 chat.db bpe.db", "chats.db"),
    Stage("verify", "store verify packs.db"),
    Stage("dump", "store dump --text packs.db"),
    Stage("export", "store export -o flat --force packs.db", "flat"),
    Stage("train", f"{NEW_MODEL} --steps 4 packs.db", "run/"),
    Stage("extend", f"{NEW_MODEL} --steps 6 packs.db", "run/", "run/model/README.md"),
    Stage("branch", f"{BRANCH} packs.db", "branch/"),
    Stage("start-over", f"{BRANCH} --force --lr 0.1 packs.db", "branch/", "branch/model/notes"),
    Stage("fine-tune", f"{TRAIN} --init run/model -o tuned --steps 1 packs.db", "tuned/"),
    Stage("lora", f"{LORA} --steps 1 chats.db", "adapted/"),
    Stage("lora-to-fp8", f"{LORA} --steps 2 --precision fp8 chats.db", "adapted/"),
    Stage("hybrid", f"{TRAIN} --config hybrid.json -o hybrid --steps 1 packs.db", "hybrid/"),
    Stage("eval-adapter", "eval --device cpu adapted/adapter chats.db"),
    Stage("eval", "eval --device cpu run/model packs.db"),
    Stage("scores", "eval --device cpu --documents scores hybrid text.jsonl", "scores"),
    Stage("generate", "generate --device cpu --prompt state --max-tokens 4 run/model"),
    Stage("converse", "generate --device cpu --prompt one --max-tokens 2 adapted/adapter"),
    Stage("report", "report -o report.html run", "report.html"),
]

TEMPLATE = """{% for m in messages %}{{ m.role | upper }}: {{ m.content.strip() }}
{%- for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}{{ eos_token }}
{%- endfor %}{{ 'ASSISTANT: ' if add_generation_prompt }}"""

HYBRID = {
    "model_type": "nemotron_h",
    "hybrid_override_pattern": "M*-",
    "vocab_size": 264,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "mamba_num_heads": 2,
    "mamba_head_dim": 32,
    "ssm_state_size": 64,
    "n_groups": 1,
}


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
    (folder / "train.fasta").write_text(">one\nACGT\nAC\n")
    (folder / "train.tsv").write_text('text\tunused\n"quoted" text\t1\n')
    packed = {"input_ids": [1, 2, 3, 4], "labels": [-100, 2, -100, 4], "seq_lengths": [2, 2]}
    (folder / "train.jsonl").write_text(json_lines([packed]))


def write_chats(folder):
    call = {"function": {"name": "f", "arguments": '{"x": 1}'}}
    turns = [{"role": "user", "content": "one"}, {"role": "assistant", "content": "two"}]
    calling = [turns[0], turns[1] | {"tool_calls": [call]}]
    chats = [{"messages": turns}] * 2 + [{"messages": calling, "tools": [{"name": "f"}]}] * 2
    (folder / "chat.jsonl").write_text(json_lines(chats))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_inputs(folder):
    words = "state never flows from one packed document into the next".split()
    text = json_lines({"text": " ".join(words[start:])} for start in range(len(words)))
    (folder / "text.jsonl").write_text(text)
    write_data_set(folder / "data-set", words)
    write_chats(folder)
    (folder / "hybrid.json").write_text(json.dumps(HYBRID))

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
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        (folder / name).write_text(json.dumps({"eos_token": tokens[0]}))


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
