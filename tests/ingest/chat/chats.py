"""Conversations for the tests of chat data, and a way to read what pm-ingest made of them."""

import itertools
import json

from tests.ingest.stores import ingest, ingest_file, jsonl, write

SPECIALS = {256: "<|endoftext|>", 257: "<s>", 258: "</s>"}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, arguments, number="call00001"):
    return {"id": number, "type": "function", "function": {"name": name, "arguments": arguments}}


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": 'The "tide" table <for> a port & its café',
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "Its name", "enum": ["Aldby", "É"]},
                    "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
                    "depth": {"type": "number", "description": "Metres", "default": 1.5},
                },
                "required": ["port"],
            },
        },
    }
]
ARGUMENTS = {"port": "Aldby", "days": [1, 2], "depth": 0.25}
QUESTION, ANSWER = turn("user", "High tide at Aldby?"), turn("assistant", "At 06:10.")
RESULT = turn("tool", "06:10", name="tide", tool_call_id="call00001")

CONVERSATIONS = {
    "one exchange": {"messages": [QUESTION, ANSWER]},
    "a system turn and several turns": {
        "messages": [
            turn("system", "Be brief."),
            turn("user", " Say “naïve”, then\n日本語 \U0001f600. "),
            turn("assistant", "naïve\n\n日本語"),
            turn("user", "naïve\n\n日本語"),
            turn("assistant", "<b>Again</b> & 'again'."),
        ]
    },
    "a tool": {
        "messages": [
            QUESTION,
            turn("assistant", "", tool_calls=[call("tide", ARGUMENTS)]),
            RESULT,
            ANSWER,
        ],
        "tools": TOOLS,
    },
    "two calls, and more turns": {
        "messages": [
            turn("system", "Use the table."),
            QUESTION,
            turn(
                "assistant",
                "",
                tool_calls=[call("tide", ARGUMENTS), call("tide", {"port": "É"}, "call00002")],
            ),
            RESULT,
            RESULT | {"content": "07:45", "tool_call_id": "call00002"},
            ANSWER,
            turn("user", "Thanks."),
            turn("assistant", "Good sailing."),
        ],
        "tools": TOOLS,
    },
    "reasoning": {
        "messages": [
            QUESTION,
            ANSWER | {"reasoning_content": "Look it up."},
            turn("user", "And low tide?"),
            turn("assistant", "At 12:20.", reasoning_content="Add six hours."),
        ]
    },
    "reasoning within the text": {
        "messages": [QUESTION, turn("assistant", "<think>\nLook it up.\n</think>\n\nAt 06:10.")]
    },
    "thinking turned off": {"messages": [QUESTION, ANSWER], "enable_thinking": False},
}


def write_tokenizer(pm, folder="tokenizer", **config):
    """Bytes, with <s> and </s> for the start and the end."""
    store = ingest_file(pm, "seed.txt", "x", "--add-token", "<s>", "--add-token", "</s>")
    (spelled,) = store.column("SELECT json FROM tokenizer")
    write(
        pm,
        {
            f"{folder}/tokenizer.json": spelled,
            f"{folder}/tokenizer_config.json": json.dumps(TOKENS | config),
        },
    )


def spell(ids):
    parts = (SPECIALS[id].encode() if id > 255 else bytes([id]) for id in ids)
    return b"".join(parts).decode()


def targets(ids, mask):
    runs = itertools.groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [spell(id for id, _ in run) for learned, run in runs if learned]


def ingest_chats(pm, template, records, *arguments):
    """With the tokenizer of write_tokenizer. `template` is Jinja, or a built-in style's name."""
    write(pm, {"chats.jsonl": jsonl(records), "chat.jinja": template})
    chat = template if template in ("auto", "chatml", "zephyr") else "chat.jinja"
    common = ("--tokenizer", "tokenizer", "--threads", 1, "--chat", chat)
    return ingest(pm, "chats.jsonl", *common, *arguments)


def by_line(store):
    """The text and the targets of each document, by its line."""
    rows = zip(store.documents(), store.masks(), strict=True)
    lines = store.column("SELECT line FROM documents ORDER BY id")
    return dict(zip(lines, [(spell(ids), targets(ids, mask)) for ids, mask in rows], strict=True))
