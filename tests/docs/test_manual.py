"""Runs the commands and queries that the manual shows, on small stand-ins for the files they name.

Training is cut to two steps of the tiny model in one process; pm-bench only parses its options.
"""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import BIN, ROOT, Commands

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
HUB_NAME = re.compile(r"(state-spaces|EleutherAI)/[\w.-]+")
TEXT_FILE = re.compile(r"[^-].*\.(jsonl|csv|parquet|txt)(\.gz|\.zst|\.xz)?")
SHRINK = {"--model": "tiny", "--device": "cpu", "--batch-tokens": "256", "--warmup": "0"}
TURNS = [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": "Twelve."}]
TEMPLATE = "{% for turn in messages %}{{ turn.content + eos_token }}{% endfor %}"
RECORDS = "".join(
    json.dumps(
        dict.fromkeys(["text", "body", "question", "answer", "prompt", "completion"], f"Line {n}.")
        | dict.fromkeys(["instruction", "input", "output"], f"Part {n}.")
        | {"messages": [TURNS[0] | {"content": f"What is {n}?"}, TURNS[1]]}
    )
    + "\n"
    for n in range(200)
)


def blocks_of(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def commands_of(block):
    """Those that call one of ours or sqlite3, each as a list of words and without any launcher."""
    pending = ""
    for line in block.replace("\\\n", " ").splitlines(keepends=True):
        start = re.match(
            r"(?:\$ )?(?:(?:mpirun|srun) .*?)?(?:build/bin/)?(?=pm-\w+ |sqlite3 )", line
        )
        if not pending and not start:
            continue
        pending += line if pending else line[start.end() :]
        try:
            words = shlex.split(re.sub(r"\$SLURM\w+", "0", pending), comments=True)
        except ValueError:  # a quotation goes on
            continue
        pending = ""
        yield words[: min([i for i, word in enumerate(words) if word in ("|", ">")] + [len(words)])]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A folder in which the three steps have been run."""
    pm = Commands(tmp_path_factory.mktemp("manual"))
    (pm.folder / "data").mkdir()
    (pm.folder / "data/a.jsonl").write_text(RECORDS)
    for tokenizer in ("bytes", "tokenizer.json"):
        pm("ingest", "-o", "corpus.db", "--force", "--tokenizer", tokenizer, "data")
        pm("pack", "-o", "packs.db", "--force", "--length", 64, "--val", 0.1, "corpus.db")
        recipe = ("--model", "tiny", "--steps", 2, "--save-every", 1)
        pm("train", "-o", "run", "--force", *recipe, "packs.db")
        shutil.copy(pm.folder / "run/model/tokenizer.json", pm.folder)
    (pm.folder / "chat_template.jinja").write_text(TEMPLATE)
    return pm.folder


def stand_in(word, program, folder, world):
    """Returns the word, or its replacement, after making any input that it names."""
    path = folder / word
    if HUB_NAME.fullmatch(word) or "/checkpoints/" in word:
        return str(world / "run/model")
    if word.endswith("tokenizer.json"):
        return "tokenizer.json"
    if TEXT_FILE.fullmatch(word):
        return "data/a.jsonl"
    if "*" in word:
        return str(min(folder.glob(word)))
    if word.endswith(".db") and not path.exists():
        shutil.copy(world / ("corpus.db" if program == "pm-pack" else "packs.db"), path)
    if word.startswith("run-") and not path.exists():
        shutil.copytree(world / "run", path)
    return word


def adapt(words, folder, world):
    program, adapted = words[0], words[:1]
    if program == "pm-bench":
        return [*words, "--help"]
    for before, word in zip(words, words[1:], strict=False):
        if before in ("-o", "--documents"):
            subprocess.run(["rm", "-rf", "--", Path(word).name], cwd=folder, check=True)
            adapted.append(Path(word).name)
        elif before == "--from":
            adapted.append(str(world / "run/checkpoints/step-00000001"))
        elif before in ("--steps", "--epochs", "--tokens"):
            adapted[-1:] = ["--steps", "2"]
        elif before == "--gpu":  # a build without CUDA cannot plan for one
            adapted.pop()
        elif before in SHRINK:
            adapted.append(SHRINK[before])
        else:
            adapted.append(word if " " in word else stand_in(word, program, folder, world))
    if program == "pm-train" and "--steps" not in adapted:
        adapted += ["--steps", "2"]
    return adapted


def shown_blocks():
    for page in PAGES:
        for number, block in enumerate(blocks_of(page, "sh", "console", "")):
            if commands := list(commands_of(block)):
                yield pytest.param(commands, id=f"{page.relative_to(ROOT)}-{number}")


@pytest.mark.parametrize("commands", list(shown_blocks()))
def test_the_commands_run(tmp_path, world, commands):
    folder = shutil.copytree(world, tmp_path / "work")
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for words in commands:
        if words[0] == "sqlite3" and not shutil.which("sqlite3"):
            pytest.skip("no sqlite3 command")
        line = adapt(words, folder, world)
        result = subprocess.run(line, cwd=folder, env=env, input=b"", capture_output=True)
        assert result.returncode == 0, f"{shlex.join(line)}\n{result.stderr.decode()}"


@pytest.mark.parametrize("query", [block for page in PAGES for block in blocks_of(page, "sql")])
def test_the_queries_run_on_some_store(world, query):
    errors = []
    for name in ("corpus.db", "packs.db", "run/run.db"):
        with closing(sqlite3.connect(f"file:{world / name}?mode=ro", uri=True)) as store:
            try:
                store.executescript(query)
            except sqlite3.Error as error:
                errors.append(error)
    assert len(errors) < 3, errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_source_paths_lead_somewhere(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text)
    sources = re.findall(
        r"(?<![\w/])(?:common|schema|ingest|pack|kernels|train|tools|tests)/[\w/-]+\.\w+", text
    )
    missing = [link for link in links if not (page.parent / link).exists()]
    missing += [source for source in sources if not (ROOT / source).exists()]
    assert missing == []
