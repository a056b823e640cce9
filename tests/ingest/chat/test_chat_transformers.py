"""Chat templates against transformers: trl's and axolotl's, and Jinja piece by piece."""

import importlib.metadata
import json
import re

import pytest

from tests.ingest.chat.chats import (
    CONVERSATIONS,
    TOKENS,
    by_line,
    ingest_chats,
    write_tokenizer,
)
from tests.ingest.stores import ingest, jsonl, write
from tests.support.commands import Commands

GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


@pytest.fixture(scope="module")
def render():
    """Gives the text and the generated parts of apply_chat_template, or None where it fails."""
    utilities = pytest.importorskip("transformers.utils.chat_template_utils")

    def run(template, record):
        variables = {key: value for key, value in record.items() if key != "messages"}
        marked = GENERATION_TAG.search(template) is not None
        try:
            (text,), spans = utilities.render_jinja_template(
                [record["messages"]],
                chat_template=template,
                return_assistant_tokens_mask=marked,
                **variables | TOKENS,
            )
        except Exception:
            return None
        parts, last_end = [], None
        for start, end in spans[0] if marked else []:
            parts.append((parts.pop() if start == last_end else "") + text[start:end])
            last_end = end
        return text, [part for part in parts if part]

    return run


@pytest.fixture(scope="module")
def shipped():
    """The templates by name, read where they are installed."""
    folders = {"trl": "trl/chat_templates", "axolotl": "axolotl/utils/chat_templates/templates"}
    templates = {}
    for package, folder in folders.items():
        try:
            paths = importlib.metadata.distribution(package).locate_file(folder).glob("*.jinja")
        except importlib.metadata.PackageNotFoundError:
            pytest.skip(f"{package} is not installed")
        templates |= {f"{package}/{path.stem}": path.read_text() for path in sorted(paths)}
    assert len(templates) > 140
    return templates


@pytest.fixture(scope="module")
def bytes_pm(tmp_path_factory):
    pm = Commands(tmp_path_factory.mktemp("templates"))
    write_tokenizer(pm)
    return pm


def results(pm, template):
    try:
        found = by_line(ingest_chats(pm, template, CONVERSATIONS.values(), "--on-error", "skip"))
    except AssertionError as failure:
        assert "every record was empty or rejected" in str(failure)
        found = {}
    return {name: found.get(line) for line, name in enumerate(CONVERSATIONS, 1)}


def without_tags(template):
    """An `if` in their place keeps the white space round them as it was."""
    return GENERATION_TAG.sub(
        lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], template
    )


# Makers' tags that enclose more than the model writes: how such an answer opens, and a template of
# TRL's own with the same rendering whose tags leave that out.
WIDER_TAGS = {
    "trl/laguna": (r"<assistant>\n(<think>.*?)?</think>", "trl/laguna_training"),
    "trl/laguna_v2": (r"<assistant>\n(<think>.*?)?</think>", "trl/laguna_v2_training"),
    "trl/laguna_v3": (r"<assistant></think>", "trl/laguna_v3_training"),
    "trl/laguna_v4": (r"<assistant></?think>", "trl/laguna_v4_training"),
    "trl/muse_spark": (r"<\|start\|>assistant", "trl/muse_spark_training"),
    "trl/qwen3_6_v2": (r"<think>", "trl/qwen3_6_training"),
    "trl/qwen3_8_v2": (r"<think>", "trl/qwen3_8_training"),
    "trl/lfm2_2_5_v3": (r"<think>", "trl/olmo3_think_training"),
}


def without_prompt(name, case, answer):
    if name not in WIDER_TAGS:
        return answer
    closed = name.startswith("trl/qwen") and case == "thinking turned off"
    opening = r"<think>\n\n</think>" if closed else WIDER_TAGS[name][0]
    return re.sub("^" + opening, "", answer, flags=re.DOTALL)


def test_shipped_templates_give_the_text_and_the_mask_of_transformers(bytes_pm, render, shipped):
    rendered = untagged = 0
    for name, template in shipped.items():
        ours = results(bytes_pm, template)
        compared = name.startswith("trl/") and GENERATION_TAG.search(template)
        found = results(bytes_pm, without_tags(template)) if compared else None
        for case, record in CONVERSATIONS.items():
            theirs = render(template, record)
            assert (ours[case] is None) == (theirs is None), (name, case)
            if theirs is None:
                continue
            rendered += 1
            assert ours[case][0] == theirs[0], (name, case)
            if GENERATION_TAG.search(template):
                assert ours[case][1] == theirs[1], (name, case)
            if found:
                untagged += 1
                wanted = [without_prompt(name, case, part).strip() for part in theirs[1]]
                assert [part.strip() for part in found[case][1]] == wanted, (name, case)
    assert rendered > 1000 and untagged > 700


@pytest.mark.parametrize("name", WIDER_TAGS)
def test_wider_tags_cannot_be_told_from_the_rendering(render, shipped, name):
    """Two templates write the same prompt and answer, and their tags disagree."""
    messages = CONVERSATIONS["reasoning within the text"]["messages"]
    seen = []
    for template in (shipped[name], shipped[WIDER_TAGS[name][1]]):
        prompt, _ = render(template, {"messages": messages[:1], "add_generation_prompt": True})
        text, (answer,) = render(template, {"messages": messages})
        if "lfm2" in name:  # OLMo has its own system turn and last token
            prompt = prompt[prompt.index("<|im_start|>user") :]
            text = text[text.index("<|im_start|>user") : text.index("06:10.")]
        seen.append((prompt, text, answer[: answer.index("06:10.")].strip()))
    wide, narrow = seen
    assert wide[:2] == narrow[:2]
    assert wide[2] != narrow[2] == without_prompt(name, "", wide[2]).strip()


FAMILIES = [
    "trl/nemotron_3_nano",
    "axolotl/falcon_h1",
    "axolotl/jamba",
    "axolotl/mistral_v3_tekken",
    "trl/llama3_1",
    "trl/qwen3_training",
    "trl/smollm2",
]


@pytest.mark.parametrize("name", ["gpt-neox", "qwen3", "phi-3"])
def test_the_ids_are_those_of_transformers(pm, data, render, shipped, name):
    transformers = pytest.importorskip("transformers")
    write(pm, {"chats.jsonl": jsonl(CONVERSATIONS.values())})
    tokenizer = None
    for family in FAMILIES + ([] if name == "gpt-neox" else ["auto"]):
        write(pm, {"chat.jinja": shipped.get(family, "")})
        options = ["--tokenizer", data / "tokenizers" / name, "--on-error", "skip"]
        chat = family if family == "auto" else "chat.jinja"
        store = ingest(pm, "chats.jsonl", *options, "--chat", chat, "--threads", 1)
        ((spelled, config),) = store.rows("SELECT json, config_json FROM tokenizer")
        if tokenizer is None:
            write(pm, {"saved/tokenizer.json": spelled, "saved/tokenizer_config.json": config})
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(pm.folder / "saved")
        tokenizer.chat_template = template = json.loads(config)["chat_template"]
        marked = GENERATION_TAG.search(template) is not None
        records = list(CONVERSATIONS.values())
        lines = store.column("SELECT line FROM documents ORDER BY id")
        assert len(lines) >= 5, family
        for line, ids, mask in zip(lines, store.documents(), store.masks(), strict=True):
            record = dict(records[line - 1])
            theirs = tokenizer.apply_chat_template(
                record.pop("messages"), **record, return_assistant_tokens_mask=marked
            )
            assert ids == theirs["input_ids"], (family, line)
            assert not marked or mask == theirs["assistant_masks"], (family, line)


DATA = {
    "words": ["pear", "Fig", "apple", "fig"],
    "people": [{"name": "B", "age": 3}, {"name": "a", "age": 20, "pet": {"kind": "cat"}}],
    "text": ' Straße,\tΟΔΟΣ ǆ İ (a-b) it\'s "so"\x1f\u00a0',
    "odd": ["\x00\x7f\x80\u00ad\u2028\U0001f600\b\\", "'", "'\"", True, None, [], {}],
    "numbers": [0.1, 1e16, 1e15, 1e-5, -0.0, 2.50, 1 / 3, 10**30, -7, float("inf")],
    "schema": {"type": "array", "items": {"type": "string"}, "_order": 2},
    "nothing": [],
}
PIECES = [
    # White space
    "a\n  {% if true %}\n  b\n  {% endif %}\n c {# note #}\n d\n",
    "a \n {%- if true -%} \n b {%+ if true +%}\n c {{- ' d ' -}} \n e{% endif %}{% endif %}",
    "a\r\n\t{#- note -#}\r\n b\r c {{ 1 }}\n  {{ 2 }} {% if true %} 3{% endif %} { {x} }}\n\n",
    r"""{{ 'a' "b" '\x41\101\u00e9\U0001f600\\\n\'%}}}' }}{{ {'a': {'b': 1}}['a'] }}""",
    # Numbers and operators
    "{{ 7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 2 ** 3 ** 2, -2 ** 2, 1 + 2 * 3 - 1.5, +1e3 }}",
    "{{ 1 ~ 2 * 3 ~ none ~ missing ~ true, 'ab' * 2, 2 * [1], [1] + [2], (1,) + (), true + 1 }}",
    "{{ 1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, 'a' >= 'B', [1, 2] < [1, 3], (1,) == [1], {} == {} }}",
    "{{ 0 or '' or 'x', 1 and [], not 1 == 2, 'a' in 'cat', 1 not in [2], 'type' in schema }}",
    "{{ 'a' if nothing }}|{{ 'a' if nothing else 'b' if words else 'c' }}|{{ 1 in missing }}",
    "{{ numbers }}{{ numbers | tojson }}",
    "{{ ' 12 ' | int, '1.9' | int, 'x' | int(5), -1.9 | int, '2' | float, [] | float, -3 | abs }}",
    # Items and attributes
    "{{ words[-1], words[9], words.0, words[1:], words[::-2], words[-9:2], words[3:1:-1] }}",
    "{{ text[5], text[-3], text[4:12], text[::-3], text[99], text | length, text | list }}",
    "{{ schema.items is mapping, schema['items'], schema._order, schema.pop is defined }}",
    "{{ people[0]['items'] is defined, none.a is defined, text.title is defined, (1).a }}",
    "{{ schema.get('x'), schema.get('x', 1), schema.keys() | list, schema.values() | length }}",
    # Text
    "{{ text | upper, text | lower, text | capitalize, text | title, text.title(), text | trim }}",
    "{{ text.split(), text.split(None, 2), text.split(' ', 1), text.rsplit(' ', 2), ''.split() }}",
    "{{ text.strip(' S\u00a0'), text.lstrip(), text.rstrip(), text.find('Ο'), text.rfind('a') }}",
    "{{ text.replace('a', 'ää', 1), 12 | replace(1, none), text.count(' '), '-'.join(words) }}",
    "{{ text.startswith(('x', ' S')), text.endswith('x'), text.removeprefix(' St') }}",
    "{{ 'a\n\nb\r\nc' | indent }}|{{ 'a\n\nb\n' | indent('>', true, true) }}",
    "{{ '<' + '>' | safe + text }}{{ '<' ~ '>' | safe }}{{ text | e | e }}",
    "{{ odd }}{{ odd | tojson }}{{ odd | tojson(ensure_ascii=true) }}{{ odd | string | length }}",
    "{{ people | tojson(indent=2, sort_keys=true) }}{{ [nothing, {}] | tojson(indent='\t') }}",
    "{{ {1: 2, none: (3,)} | tojson(separators=(',', ':')) }}{{ [1] | tojson(indent=0) }}",
    "{{ missing | default('a'), '' | default('b'), '' | d('c', true), none | default('d') }}",
    # Lists
    "{{ words | sort, words | sort(true), words | sort(case_sensitive=true), words | max }}",
    "{{ people | sort(attribute='name'), people | min(attribute='age'), schema | dictsort }}",
    "{{ words | unique | list, words | reverse | first, words | last, nothing | first }}",
    "{{ people | map(attribute='pet', default=0) | list, words | map('replace', 'p', '') | join }}",
    "{{ people | selectattr('pet') | map(attribute='pet.kind') | list, people | sum('age') }}",
    "{{ people | rejectattr('age', '>', 5) | join(', ', 'name'), odd | select | list | length }}",
    "{{ range(5) | reject('odd') | list, range(5, 0, -2) | list, none | select | list }}",
    "{% set g = words | select %}{{ g | first, g | list, g | list, g is sequence, not g }}",
    "{% for x in odd + [1, 1.5, missing] %}{{ [x is string, x is number, x is integer, x is float,"
    " x is boolean, x is none, x is mapping, x is sequence, x is iterable, x is true,"
    " x is sameas true, x is not defined, x is in [1], x is callable] }}{% endfor %}",
    # Statements
    "{% for w in words if w != 'Fig' %}{{ loop.index, loop.revindex, loop.length, loop.first,"
    " loop.last, loop.previtem, loop.nextitem }}{% endfor %}",
    "{% set n = namespace(on=true) %}{% for w in words if n.on %}{{ w }}{% set n.on = false %}"
    "{% endfor %}{% for w in nothing %}a{% else %}b{% endfor %}",
    "{% for w in words %}{% if loop.first %}{% continue %}{% elif loop.index > 2 %}{% break %}"
    "{% endif %}{% for c in w %}{{ loop.index0 }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set x = 1 %}{% for w in words %}{{ x }}{% set x = x + 1 %}{{ x }}{% endfor %}{{ x, w }}",
    "{% for k, (a, b) in {'k': (1, 2)}.items() %}{{ k, a, b }}{% endfor %}"
    "{% set a, b = 'xy' %}{{ b }}",
    "{% set s | upper %}a{% set t = 1 %}{% endset %}{{ s }}{{ t }}"
    "{% filter trim %} b {% endfilter %}",
    "{% macro m(a, b=a * 2) %}{{ a, b, late, w }}{{ m(a - 1) if a }}{% endmacro %}"
    "{% set late = 1 %}"
    "{% for w in [1] %}{{ m(2) }}{{ m(b=1, a=0) }}{{ m(*[0, 5]) }}{{ m(**{'a': 0}) }}{% endfor %}",
    "{{ dict(schema, type=1), namespace({'a': 1}).a, tools, documents, add_generation_prompt }}",
    # Where Jinja fails
    "{{ missing.a }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + missing }}",
    "{{ -'a' }}",
    "{{ 1 // 0 }}",
    "{{ 1 < 'a' }}",
    "{{ 1 in 'a' }}",
    "{{ words.append(1) }}",
    "{{ words | select | length }}",
    "{{ missing | tojson }}",
    "{{ text | items | list }}",
    "{% for a in none %}{% endfor %}",
    "{% set a, b = words %}",
    "{% set schema.a = 1 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{{ raise_exception('no') }}",
    "{% if true %}",
    "{% endfor %}",
    "{{ 'a }}",
    "{{ (1 }}",
]


@pytest.mark.parametrize("piece", PIECES, ids=range(len(PIECES)))
def test_jinja_means_what_it_means_to_transformers(bytes_pm, render, piece):
    template = "{% generation %}{{ messages | length }}{% endgeneration %}:" + piece
    record = CONVERSATIONS["one exchange"] | DATA
    theirs = render(template, record)
    assert (theirs is None) == (PIECES.index(piece) >= PIECES.index("{{ missing.a }}"))
    if theirs is None:
        with pytest.raises(AssertionError, match=r"chat\.jinja: line 1: (?!.*not supported)"):
            ingest_chats(bytes_pm, template, [record])
    else:
        assert by_line(ingest_chats(bytes_pm, template, [record]))[1] == theirs
