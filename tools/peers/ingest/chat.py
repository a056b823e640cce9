"""Times pm-ingest --chat auto beside apply_chat_template with tokenizing, in one CPU thread.

pm-ingest is timed as a whole process: it loads the tokenizer, parses JSON lines, renders, finds the
targets, tokenizes and writes the store. transformers gets batches of conversations that are already
in memory, and makes no mask.
"""

import argparse
import itertools
import json
import lzma
import os
import random
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

os.environ["RAYON_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

PEER_BATCH = 256
TURN_CHARACTERS = {"system": (40, 200), "user": (40, 500), "assistant": (100, 1500)}

Conversation = list[dict[str, str]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="the .jsonl.xz that corpus.py writes; its text is cut into turns")
    add("tokenizer", type=Path, help="a tokenizer's folder with a chat template, such as Qwen3's")
    add("--bin", type=Path, default=os.environ.get("PM_BIN", "build/bin"), help="holds pm-ingest")
    add("--megabytes", type=float, default=40, help="how much of the corpus to take, at most")
    return parser.parse_args()


def make_conversations(corpus: Path, megabytes: float) -> Iterator[Conversation]:
    """One to four exchanges, half of them after a system turn. No text is used twice."""
    with lzma.open(corpus) as lines:
        text = "\n".join(json.loads(line)["text"] for line in lines)[: int(megabytes * 1e6)]
    draw, place = random.Random(0), 0
    while place < len(text) - 10000:
        conversation = []
        for role in ["system"] * draw.randint(0, 1) + ["user", "assistant"] * draw.randint(1, 4):
            size = draw.randint(*TURN_CHARACTERS[role])
            conversation.append({"role": role, "content": text[place : place + size]})
            place += size
        yield conversation


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_ingest(options: argparse.Namespace, folder: Path) -> tuple[float, int]:
    command = [options.bin / "pm-ingest", "-o", folder / "chat.db", folder / "chat.jsonl", "--json"]
    command += ["--tokenizer", options.tokenizer, "--chat", "auto", "--threads", "1"]
    before = children_seconds()
    summary = subprocess.run(
        [*command, "--special-tokens", "parse"], check=True, stdout=subprocess.PIPE
    )
    return children_seconds() - before, json.loads(summary.stdout)["tokens"]


def time_transformers(folder: Path, conversations: list[Conversation]) -> tuple[float, int]:
    """It loads the tokenizer and the template that the store holds."""
    import transformers

    with closing(sqlite3.connect(folder / "chat.db")) as store:
        tokenizer, config = store.execute("SELECT json, config_json FROM tokenizer").fetchone()
    (folder / "tokenizer.json").write_text(tokenizer, "utf-8")
    (folder / "tokenizer_config.json").write_text(config, "utf-8")
    peer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    peer.apply_chat_template(conversations[0])
    starts, started = range(0, len(conversations), PEER_BATCH), time.process_time()
    batches = (
        peer.apply_chat_template(
            conversations[start : start + PEER_BATCH],
            return_dict=False,
            tokenizer_kwargs={"return_attention_mask": False},
        )
        for start in starts
    )
    tokens = sum(map(len, itertools.chain.from_iterable(batches)))
    return time.process_time() - started, tokens


def main() -> None:
    options = parse_options()
    conversations = list(make_conversations(options.corpus, options.megabytes))
    megabytes = (
        sum(len(turn["content"].encode()) for turns in conversations for turn in turns) / 1e6
    )
    with tempfile.TemporaryDirectory() as name:
        lines = (json.dumps({"messages": turns}) + "\n" for turns in conversations)
        Path(name, "chat.jsonl").write_text("".join(lines))
        ours, tokens = time_ingest(options, Path(name))
        theirs, their_tokens = time_transformers(Path(name), conversations)
    if tokens != their_tokens:
        sys.exit(f"the token counts differ: {tokens} and {their_tokens}")
    print(f"One thread, {megabytes:.1f} MB in {len(conversations)} conversations, {tokens} tokens")
    for program, seconds in {"pm-ingest": ours, "transformers": theirs}.items():
        print(f"{program:14}{seconds:8.2f} CPU s{megabytes / seconds:8.1f} MB/s")
    print(f"pm-ingest is {theirs / ours:.1f}x as fast")


if __name__ == "__main__":
    main()
