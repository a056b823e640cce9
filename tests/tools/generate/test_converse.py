"""Conversations with pm-generate, through a pipe and on a terminal."""

import json
import os
import pty
import select
import shutil
import signal

import pytest

from tests.support.commands import Commands
from tests.train.hub import model_files as files

THOUGHT = "<think>" + "hm" * 28 + "</think>"
# As reasoning models' templates do, it keeps only the last answer's thoughts.
FORGETFUL = (
    "{% for m in messages %}{{ m.role[0] }}:"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
    "{{ eos_token if m.role == 'assistant' else ';' }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
PLAIN = FORGETFUL.replace(" if loop.last else m.content.split('</think>')[-1]", "")


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    return {"messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Says again what it was told, which only an earlier turn can tell it."""
    pm = Commands(tmp_path_factory.mktemp("converse"))
    (pm.folder / "plain.jinja").write_text(PLAIN)
    records = [chat(word, "ok", "?", word) for word in "xy"] + [chat("?", "no"), chat("t", THOUGHT)]
    store = files.make_store(pm, "chats", records, ingest=["--chat", "plain.jinja"])
    recipe = "--model", "tiny", "--steps", 300, "--batch-tokens", 4096, "--lr", 1e-2
    return files.train(pm, "run", store, *recipe)


def converse(pm, model, lines, *options):
    result = pm("generate", model, "--interactive", "--json", *options, input=lines)
    return list(map(json.loads, result.stdout.splitlines()))


def test_the_state_is_kept_between_turns_until_it_is_cleared(pm, tuned, device):
    turns = converse(pm, tuned, "x\n\n?\n/clear\n?\n/clear\ny\r\n?", "--device", device)
    assert [turn["text"] for turn in turns] == ["ok", "x", "no", "ok", "y"]
    held = len("u:x;a:ok")
    assert [turn["cached_tokens"] for turn in turns] == [0, held, 0, 0, held]


@pytest.mark.parametrize(
    ("template", "history"), [(PLAIN, None), (FORGETFUL, "")], ids=["kept", "respelled"]
)
def test_an_answer_is_that_of_the_whole_conversation_read_at_once(pm, tuned, template, history):
    (pm.folder / "chat.jinja").write_text(template)
    first, second = converse(pm, tuned, "t\n?\\\n!\n", "--chat", "chat.jinja", "--max-tokens", 200)
    thought = first["text"]
    assert thought.endswith("</think>") and len(thought) > 60
    ids = [*f"u:t;a:{thought if history is None else history}".encode(), 256, *b"u:?\n!;a:"]
    whole = pm.json("generate", tuned, "--prompt-ids", ",".join(map(str, ids)), "--max-tokens", 200)
    assert (second["prompt_tokens"], second["tokens"]) == (len(ids), whole["tokens"])
    assert (second["cached_tokens"] > 0) == (history is None)


def test_without_a_chat_each_line_stands_alone(pm, tuned):
    turns = converse(pm, tuned, "u:x;a:\nu:?;a:\n", "--chat", "none")
    assert [turn["text"] for turn in turns] == ["ok", "no"]
    assert "only one of" in pm.fails("generate", tuned, "-i", "--prompt", "x", status=2)


def read_until(terminal, ending):
    shown = b""
    while ending not in shown:
        assert select.select([terminal], [], [], 120)[0], shown
        shown += os.read(terminal, 4096)
    return shown


def test_on_a_terminal_an_interrupt_ends_only_the_answer(pm, tuned):
    endless = shutil.copytree(tuned, pm.folder / "endless")
    files.edit_json(endless / "config.json", eos_token_id=None)
    (pm.folder / "chat.jinja").write_text(PLAIN.replace("eos_token", "'~~~'"))
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with pm.start("generate", endless, "--chat", "chat.jinja", "-n", "1G", **streams) as process:
        try:
            read_until(ours, b"> ")
            os.write(ours, b"\xff\n")
            assert b"Type it again" in read_until(ours, b"> ")
            os.write(ours, b"x\n")
            read_until(ours, b"ok")
            process.send_signal(signal.SIGINT)
            read_until(ours, b"\n> ")
            os.write(ours, b"\x04")
            assert process.wait(120) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
