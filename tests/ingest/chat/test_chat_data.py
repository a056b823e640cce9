"""Conversations as people have them: what becomes text, what is learned, and what is counted."""

import json
import os
import pty
import random
import subprocess

import pytest

from tests.ingest.chat.chats import (
    ANSWER,
    QUESTION,
    TOOLS,
    by_line,
    call,
    ingest_chats,
    turn,
    write_tokenizer,
)
from tests.ingest.stores import ingest, jsonl, refusal, write

# No generation tags; it wants a string for the content and an object for the arguments.
PLAIN = """{{ bos_token }}{% if tools %}[tools]{{ tools | map(attribute='function.name') | join }}
{% endif %}{% for m in messages %}[{{ m.role }}]{{ m.content + '' }}
{%- for c in m.tool_calls %}{{ c.function.name }}
{%- for k, v in c.function.arguments | items %} {{ k }}={{ v }}{% endfor %}{% endfor %}
{{- eos_token }}
{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"""
TAGGED = """{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}{% generation %}
{{- m.content + eos_token }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}{% endfor %}"""
EXCHANGE = {"messages": [QUESTION, ANSWER]}


@pytest.fixture(autouse=True)
def tokenizer(pm):
    write_tokenizer(pm)


def one(pm, template, record, *arguments):
    return by_line(ingest_chats(pm, template, [record], *arguments))[1]


def refused(pm, template, record, *arguments):
    write(pm, {"chat.jinja": template})
    options = ("--tokenizer", "tokenizer", "--chat", "chat.jinja", *arguments)
    return refusal(pm, "chats.jsonl", jsonl([record]), *options)


def with_call(content):
    asking = turn("assistant", content, tool_calls=[call("tide", '{"port":"Aldby"}')])
    return {"messages": [QUESTION, asking, turn("tool", "06:10"), ANSWER], "tools": TOOLS}


@pytest.mark.parametrize("content", ["", None])
def test_openai_tool_calls_are_rendered_and_learned(pm, content):
    text, targets = one(pm, "chatml", with_call(content))
    assert json.dumps(TOOLS[0], ensure_ascii=False) in text.split("<|im_end|>")[0]
    assert targets == [
        '<tool_call>\n{"name": "tide", "arguments": {"port":"Aldby"}}\n</tool_call><|im_end|>',
        "At 06:10.<|im_end|></s>",
    ]
    text, targets = one(pm, PLAIN, with_call(content))
    assert text.startswith("<s>[tools]tide\n[user]") and "[tool]06:10</s>" in text
    assert targets == ["tide port=Aldby</s>", "At 06:10.</s>"]


def test_a_call_may_have_the_older_form_and_a_result_be_an_object(pm):
    asking = turn("assistant", None, function_call={"name": "tide", "arguments": '{"day": 1}'})
    text, targets = one(pm, "chatml", {"messages": [QUESTION, asking, turn("tool", {"at": 6})]})
    assert '"arguments": {"day": 1}' in targets[0] and 'tool\n{"at": 6}<|im_end|>' in text


def test_sharegpt_function_calls_are_learned(pm):
    roles = ["human", "function_call", "observation", "gpt"]
    values = ["Tide?", '{"name":"tide","arguments":{"day":1}}', "06:10", "At 06:10."]
    record = {
        "conversations": [{"from": r, "value": v} for r, v in zip(roles, values, strict=True)],
        "tools": json.dumps(TOOLS),
    }
    text, targets = one(pm, "chatml", record)
    assert "<tools>" in text
    assert targets == [values[1] + "<|im_end|>", "At 06:10.<|im_end|></s>"]
    text, targets = one(pm, PLAIN, record)
    assert "[tools]tide" in text and "[tool]06:10" in text
    assert targets == ["tide day=1</s>", "At 06:10.</s>"]


@pytest.mark.parametrize("style", ["chatml", "zephyr"])
@pytest.mark.parametrize("options", ["", "--bare", "--add-token <|im_end|> --eos-token <|im_end|>"])
def test_plain_turns_are_spelled_as_the_template_of_the_style_spells_them(pm, style, options):
    draw = random.Random(2)
    roles = ["user", "assistant", "system", "GPT", "tool", "</s>", "role", ""]
    texts = ["", " a\n", "é", "</s>", "<|im_end|>", [{"type": "text", "text": "b"}]]

    def turns():
        for _ in range(draw.randint(0, 3)):
            yield turn(draw.choice(roles), draw.choice(texts), weight=draw.randint(0, 1))

    plain = [{"messages": [*turns(), ANSWER, *turns()]} for _ in range(200)]
    # Any variable sends a conversation through the template.
    rendered = [record | {"chat_template_kwargs": {"unread": 1}} for record in plain]
    options = [*options.split(), "--add-token", "<|user|>", "--add-token", "<|role|>"]
    one, other = (ingest_chats(pm, style, chats, *options).summary for chats in (plain, rendered))
    for key in ["fingerprint", "special_spellings", "left_out_texts"]:
        assert one[key] == other[key]


@pytest.mark.parametrize("template", ["zephyr", PLAIN, TAGGED], ids=["zephyr", "plain", "tagged"])
@pytest.mark.parametrize("masking", [{"weight": 0}, {"weight": 0.0}, {"train": False}])
def test_a_turn_of_weight_0_is_read_but_not_learned(pm, template, masking):
    wrong, right = turn("assistant", "5", **masking), turn("assistant", "4", weight=1)
    text, targets = one(pm, template, {"messages": [QUESTION, wrong, QUESTION, right]})
    assert "5</s>" in text and targets == ["4</s>"]


@pytest.mark.parametrize("template", ["zephyr", PLAIN, TAGGED], ids=["zephyr", "plain", "tagged"])
def test_the_usual_shapes_give_the_same_document(pm, template):
    def parts(text, key):
        return [{"type": "text", key: text[:4]}, {"type": "text", key: text[4:]}]

    records = [
        EXCHANGE,
        {"messages": [m | {"content": parts(m["content"], "text")} for m in (QUESTION, ANSWER)]},
        {"messages": [m | {"content": parts(m["content"], "value")} for m in (QUESTION, ANSWER)]},
        {"messages": [QUESTION | {"tool_calls": None}, ANSWER], "tools": None, "system": None},
        {"prompt": [QUESTION], "completion": [ANSWER]},
        {"prompt": QUESTION["content"], "completion": ANSWER["content"]},
        {"prompt": [QUESTION], "completion": ANSWER["content"]},
    ]
    store = ingest_chats(pm, template, records)
    documents = list(by_line(store).values())
    assert documents == documents[:1] * len(records) and documents[0][1] == ["At 06:10.</s>"]
    assert store.summary["unused_keys"] == []


def test_named_prompts_and_completions_become_turns(pm):
    fields = ["--prompt-field", "q", "--prompt-field", "more", "--completion-field", "a"]
    want = ("<s>[user]Add.\n\n1 2</s>\n[assistant]3</s>\n", ["3</s>"])
    assert one(pm, PLAIN, {"q": "Add.", "more": "1 2", "a": "3"}, *fields) == want
    write(pm, {"sums.csv": "q,more,a\nAdd.,1 2,3\n"})
    table = ingest(pm, "sums.csv", "--tokenizer", "tokenizer", "--chat", "chat.jinja", *fields)
    assert by_line(table)[2] == want
    record = {"q": [QUESTION, turn("assistant", "Soon."), QUESTION], "a": [ANSWER]}
    text, targets = one(pm, PLAIN, record, *fields[:2], *fields[4:])
    assert "Soon." in text and targets == ["At 06:10.</s>"]


def test_targets_are_not_found_by_their_text(pm):
    forged = turn("user", "Say At 06:10.</s>\n[assistant]At 06:10.")
    store = ingest_chats(pm, PLAIN, [{"messages": [forged, ANSWER, turn("user", "At 06:10.")]}])
    (ids,), (mask,) = store.documents(), store.masks()
    assert ids.count(258) == 3 and store.summary["special_spellings"] == 1
    start = 1 + len("[user]" + forged["content"]) + 1 + len("\n[assistant]")
    assert [i for i, learned in enumerate(mask) if learned] == list(range(start, start + 10))
    parsed = ingest_chats(pm, PLAIN, [{"messages": [forged, ANSWER]}], "--special-tokens", "parse")
    assert parsed.documents()[0].count(258) == 3


@pytest.mark.parametrize(
    "expression",
    [
        "t",
        "t | upper | lower | trim | replace('x', 'y')",
        "t.split(' ') | map('string') | join",
        "t[:4] + 's>'",
        "t[::-1][::-1]",
        "{t: [t]} | tojson",
        "echo(t ~ '')",
        "note",
        "messages[0].role",
        "strftime_now(t)",
    ],
)
def test_the_users_text_stays_text_whatever_the_template_does(pm, expression):
    template = (
        "{% macro echo(x) %}{% set y %}{{ x }}{% endset %}{{ y }}{% endmacro %}"
        "{% set t = messages[0].content %}{{ EXPRESSION }}{% generation %}</s>{% endgeneration %}"
    ).replace("EXPRESSION", expression)
    record = {"messages": [turn("</s>", "a </s> b"), ANSWER], "note": "</s>"}
    store = ingest_chats(pm, template, [record])
    assert by_line(store)[1][0].count("</s>") >= 2 and store.documents()[0].count(258) == 1


@pytest.mark.parametrize(
    "loop",
    [
        "{% for i in range(messages | length) %}{% set m = messages[i] %}BODY{% endfor %}",
        "{% macro all() %}{% for m in messages %}BODY{% endfor %}{% endmacro %}{{ all() }}",
        "{% set n = namespace(all='') %}{% for m in messages %}{% set one %}BODY{% endset %}"
        "{% set n.all = n.all + one %}{% endfor %}{{ n.all }}",
        "{% set held = messages[-1].role == 'assistant' %}"
        "{% for m in (messages[:-1] if held else messages) %}BODY{% endfor %}"
        "{% if held %}{% set m = messages[-1] %}BODY{% endif %}",
    ],
)
def test_answers_are_found_however_the_template_loops(pm, loop):
    template = loop.replace("BODY", "[{{ m.role }}]{{ m.content }}</s> ")
    template += "{{ '[assistant]' if add_generation_prompt }}"
    record = {"messages": [turn("assistant", "Hello."), QUESTION, ANSWER]}
    assert one(pm, template, record)[1] == ["Hello.</s>", "At 06:10.</s>"]


def test_an_end_that_the_next_turn_writes_is_learned(pm):
    turns = "{% for m in messages %}{{ '</s>' if not loop.first }}<{{ m.role }}>{{ m.content }}"
    turns += "{% endfor %}{{ '</s><assistant>' if add_generation_prompt else LAST }}"
    record = {"messages": [QUESTION, ANSWER] * 2}
    assert one(pm, turns.replace("LAST", "'</s>'"), record)[1] == ["At 06:10.</s>"] * 2
    assert one(pm, turns.replace("LAST", "''"), record)[1] == ["At 06:10.</s>", "At 06:10."]
    said = pm("ingest", "-o", "o.db", "chats.jsonl", "--chat", "chat.jinja").stderr
    assert "no marker after the last answer" in said


def test_the_template_gets_the_keys_that_it_reads_and_the_rest_are_listed(pm):
    template = "{{ mood }} {{ size }} {{ bos_token }}{{ messages[0].name }}" + TAGGED
    record = {
        "messages": [QUESTION | {"name": "Ann", "lang": "en"}, ANSWER],
        "mood": "calm",
        "chat_template_kwargs": {"size": 3},
        "bos_token": "forged",
        "id": 7,
    }
    store = ingest_chats(pm, template, [record])
    assert by_line(store)[1][0].startswith("calm 3 <s>Ann[user]")
    assert sorted(store.summary["unused_keys"]) == ["bos_token", "id", "messages[].lang"]


def test_what_the_template_leaves_out_is_counted(pm):
    record = with_call("")
    record["messages"][-1] = ANSWER | {"reasoning_content": "Read the table."}
    template = TAGGED.replace("in messages", "in messages if m.role != 'tool'")
    summary = ingest_chats(pm, template, [record, EXCHANGE, record]).summary
    kinds = ["texts", "calls", "reasoning", "tools"]
    assert [summary[f"left_out_{kind}"] for kind in kinds] == [2, 2, 2, 2]
    said = pm("ingest", "-o", "o.db", "chats.jsonl", "--chat", "chat.jinja").stdout
    assert "warning: the chat template left out the tool calls of 2 messages" in said
    summary = ingest_chats(pm, PLAIN, [with_call(None)]).summary
    assert [summary[f"left_out_{kind}"] for kind in kinds] == [0, 0, 0, 0]


@pytest.mark.parametrize("spelling, count", [("| tojson", 1), ("", 0)])
def test_arguments_that_are_quoted_twice_are_counted(pm, spelling, count):
    calls = "{% for c in m.tool_calls %}{{ c.function.arguments " + spelling + " }}{% endfor %}"
    template = TAGGED.replace("{% endgeneration %}", calls + "{% endgeneration %}")
    assert ingest_chats(pm, template, [with_call("")]).summary["quoted_arguments"] == count


@pytest.mark.parametrize(
    "record, message",
    [
        (
            {"messages": [QUESTION, ANSWER | {"weight": 0.5}]},
            "weight of message 2 is neither 0 nor",
        ),
        ({"messages": [QUESTION, ANSWER | {"weight": 0}]}, "has the weight 0"),
        ({"messages": [QUESTION, ANSWER | {"tool_calls": 3}]}, '"tool_calls" that are not a list'),
        ({"messages": [turn("user", [{"type": "image"}]), ANSWER]}, "a part that is not text"),
        (EXCHANGE | {"tools": "tide"}, '"tools" is neither a list nor'),
    ],
)
def test_what_cannot_be_honoured_is_a_bad_record(pm, record, message):
    said = refused(pm, PLAIN, record)
    assert "chats.jsonl:1: " in said and message in said


GROWING = "{% set n = namespace(s=START) %}{% for i in range(99) %}{% set n.s = NEXT %}{% endfor %}"
MANY = "{% set r = range(100000) %}{% for a in r %}{% for b in r %}BODY{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    "piece, message",
    [
        ("{% include 'tokenizer/tokenizer.json' %}", "the tag {% include %} is not supported"),
        ("\n\n{{ 1 | wordwrap }}", 'line 3: the filter "wordwrap" is not supported'),
        ("{{ '{}'.format(1) }}", "the method format() of a string is not supported"),
        ("{{ '%s' % 1 }}", "formatting with % is not supported"),
        ("{{ 2 ** 64 }}", "arithmetic beyond 64 bits is not supported"),
        ("{{ ''.__class__.__mro__ }}", '"__class__" is undefined'),
        ("{{ raise_exception('Roles must alternate') }}", 'it says "Roles must alternate"'),
        (MANY.replace("BODY", ""), "limit on steps"),
        (MANY.replace("BODY", "{{ 'x' * 99 }}" + "y" * 999), "limit on memory and output"),
        (GROWING.replace("START", "'x'").replace("NEXT", "n.s + n.s"), "limit on memory"),
        (GROWING.replace("START", "1").replace("NEXT", "[n.s, n.s]") + "{{ n.s == n.s }}", "steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "limit on depth"),
        ("{{ " + "(" * 9999 + " }}", "limit on depth"),
        ("{{ range(10 ** 9) }}", "limit on a range's length"),
    ],
    ids=lambda value: value[:24],
)
def test_a_template_is_refused_by_name_or_stopped_at_a_limit(pm, piece, message):
    said = refused(pm, piece + TAGGED, EXCHANGE)
    assert "chat.jinja: line " in said and message in said


def test_a_template_whose_answers_have_no_bounds_is_refused(pm):
    assert "Put {% generation %}" in refused(pm, "{{ messages | join(' ', 'content') }}", EXCHANGE)
    history = "{% for m in messages %}{{ messages[0].content }}{{ m.content }}{% endfor %}"
    assert "does not write message 1 in" in refused(pm, history, EXCHANGE)
    assert "it is no chat template" in refused(pm, "Hello", EXCHANGE)
    assert "no file" in pm.fails("ingest", "-o", "o.db", "chats.jsonl", "--chat", "qwen", status=2)
    assert "has no chat template" in pm.fails(
        "ingest", "-o", "o.db", "chats.jsonl", "--chat", "auto"
    )


def test_auto_takes_the_folders_template_and_the_one_for_tools(pm):
    named = [{"name": "default", "template": TAGGED}, {"name": "tool_use", "template": PLAIN}]
    write_tokenizer(pm, chat_template=named)
    texts = [
        text for text, _ in by_line(ingest_chats(pm, "auto", [EXCHANGE, with_call("")])).values()
    ]
    assert texts[0].startswith("[user]") and texts[1].startswith("<s>[tools]")
    write(pm, {"tokenizer/chat_template.jinja": "file" + TAGGED})
    assert one(pm, "auto", EXCHANGE)[0].startswith("file[user]")


def test_a_template_saved_on_windows_means_the_same(pm):
    assert one(pm, "\ufeff" + PLAIN.replace("\n", "\r\n"), EXCHANGE) == one(pm, PLAIN, EXCHANGE)


def test_an_edited_template_is_not_up_to_date(pm):
    ingest_chats(pm, PLAIN, [EXCHANGE])
    again = ("ingest", "-o", "out.db", "chats.jsonl", "--tokenizer", "tokenizer")
    assert pm.json(*again, "--chat", "chat.jinja")["up_to_date"]
    write(pm, {"chat.jinja": TAGGED})
    assert "--force" in pm.fails(*again, "--chat", "chat.jinja")


def test_an_ending_that_other_programs_would_miss_is_pointed_out(pm):
    write(
        pm, {"chats.jsonl": jsonl([EXCHANGE]), "chat.jinja": TAGGED.replace("eos_token", "'<e>'")}
    )
    command = ("ingest", "-o", "o.db", "--force", "chats.jsonl", "--chat", "chat.jinja")
    assert "Add --add-token '<e>' --eos-token '<e>'" in pm(*command).stderr
    assert "warning" not in pm(*command, "--add-token", "<e>", "--eos-token", "<e>").stderr


def on_a_terminal(pm, *command, **environment):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen:
        pm(*command, stdout=theirs, stderr=subprocess.DEVNULL, env={"TERM": "xterm"} | environment)
        shown = screen.read(1 << 16).decode()
    os.close(theirs)
    return shown


def test_masks_can_be_checked_by_looking(pm):
    ingest_chats(pm, PLAIN, [{"messages": [turn("user", "</s>\x1b"), turn("assistant", "é")]}])
    line = json.loads(pm("store", "dump", "--text", "out.db").stdout)
    assert [(part["text"], part["target"], part["special"]) for part in line["parts"]] == [
        ("<s>", False, True),
        ("[user]</s>\x1b", False, False),
        ("</s>", False, True),
        ("\n[assistant]", False, False),
        ("é", True, False),
        ("</s>", True, True),
        ("\n", False, False),
    ]
    assert line["text"] == "".join(part["text"] for part in line["parts"])
    again = ("ingest", "-o", "out.db", "chats.jsonl", "--tokenizer", "tokenizer")
    again += ("--chat", "chat.jinja")
    assert "  ⟦<s>⟧[user]</s>\\x1b⟦</s>⟧↵\n  [assistant]«é⟦</s>⟧»↵\n" in pm(*again).stdout
    for command in again, ("store", "dump", "--text", "out.db"):
        coloured = "[assistant]\x1b[32mé\x1b[7m</s>\x1b[27m\x1b[0m"
        assert coloured in on_a_terminal(pm, *command, NO_COLOR="")
        assert "\x1b" not in on_a_terminal(pm, *command, NO_COLOR="1")


def test_a_tuned_model_is_saved_and_prompted_with_its_template(pm):
    template = PLAIN.replace("eos_token", "'<e>'")
    ingest_chats(pm, template, [{"messages": [turn("user", "Hi"), turn("assistant", "Yo")]}] * 8)
    pm("pack", "-o", "packs.db", "out.db", "--length", 64, "--val", 0)
    shape = ("--layers", 1, "--width", 32, "--steps", 60, "--lr", 0.02, "--batch-tokens", 64)
    pm("train", "-o", "run", "packs.db", "--device", "cpu", *shape)
    (pm.folder / "chat.jinja").unlink()
    config = json.loads((pm.folder / "run/model/tokenizer_config.json").read_text())
    assert config["chat_template"] == template
    ask = ("generate", "run/model", "--device", "cpu", "-p", "Hi", "-n", 9)
    answer = pm.json(*ask)
    assert answer["prompt_tokens"] == 1 + len("[user]Hi<e>\n[assistant]") and answer["text"] == "Yo"
    assert pm.json(*ask, "--chat", "none")["prompt_tokens"] == 2
    assert pm.json(*ask, "--chat", "template")["prompt_tokens"] == answer["prompt_tokens"]
    write(pm, {"other.jinja": TAGGED})
    assert pm.json(*ask, "--chat", "other.jinja")["prompt_tokens"] == len("[user]Hi")
