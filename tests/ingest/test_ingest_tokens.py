"""Special, added and end tokens, and how a completion joins its prompt."""

import json

import pytest

from tests.ingest.stores import END, ingest, ingest_file, jsonl, refusal, write

PAIR = ("--prompt-field", "q", "--completion-field", "a")
PARSE = ("--special-tokens", "parse")
SPECIALS = ["<s>", "</s>", "<|endoftext|>", "<eos>", "<other>"]
PAIRS = [
    ("un", "happy"),
    ("def f(x):\n", "    return x"),
    ("Answer:", " Paris"),
    ("Answer: ", "Paris"),
    ("", "alone"),
]


@pytest.fixture(scope="module")
def tokenizers():
    return pytest.importorskip("tokenizers")


def saved_tokenizer(store):
    [(text, config)] = store.rows("SELECT json, config_json FROM tokenizer")
    return text, json.loads(config)


def small_tokenizer(**parts):
    """Its ids are the places in SPECIALS, and then 5 for "a"."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": t, "special": True} | flags for i, t in enumerate(SPECIALS)]
    vocab = {token: i for i, token in enumerate([*SPECIALS, "a"])}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    return json.dumps({"version": "1.0", "added_tokens": added, "model": model} | parts)


@pytest.mark.parametrize("design", ["gpt-neox", "phi-3", "metaspace"])
def test_a_document_decodes_to_its_prompt_and_completion(pm, data, tokenizers, design):
    path = data / "tokenizers" / design.replace("metaspace", "phi-3") / "tokenizer.json"
    peer = tokenizers.Tokenizer.from_file(str(path))
    if design == "metaspace":
        peer.normalizer = tokenizers.normalizers.Sequence([])
        peer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace("▁", "first", split=False)
        peer.save(str(path := pm.folder / "tokenizer.json"))
    content = jsonl({"q": q, "a": a} for q, a in PAIRS)
    store = ingest_file(pm, "in.jsonl", content, *PAIR, "--bare", "--tokenizer", path)
    for (q, a), tokens, mask in zip(PAIRS, store.documents(), store.masks(), strict=True):
        assert peer.decode(tokens) == q + a
        assert mask == sorted(mask)
        given = tokens[: mask.index(1)]
        assert q.startswith(peer.decode(given))
        assert len(peer.decode(tokens[: len(given) + 1])) > len(q)
        if design == "gpt-neox":
            assert given == peer.encode(q).ids


def test_spellings_of_special_tokens_are_counted_or_parsed(pm):
    texts = ["a<|endoftext|>b<|endoftext|>c", "d<|endoftext|>", "<|endoftext"]
    store = ingest_file(pm, "in.jsonl", jsonl(texts))
    assert (store.texts(), store.summary["special_spellings"]) == (texts, 3)
    said = pm("ingest", "-o", "out.db", "in.jsonl").stdout
    assert "kept 3 special token spellings as text; --special-tokens parse" in said
    assert "with other options" in pm.fails("ingest", "-o", "out.db", "in.jsonl", *PARSE)
    store = ingest(pm, "in.jsonl", *PARSE)
    assert store.documents()[:2] == [[97, END, 98, END, 99, END], [100, END]]
    assert store.summary["special_spellings"] == 3


def test_a_spelling_is_found_at_every_place(pm):
    sizes = [(before, after) for before in range(70) for after in (0, 1, 31, 32, 33)]
    texts = ["<" * before + "<|" + "<" * after + "!" * (after > 1) for before, after in sizes]
    for token in ["<|", "|"]:
        tokenizer = json.loads(small_tokenizer())
        tokenizer["added_tokens"] = [{"id": 6, "content": token, "special": True}]
        write(pm, {"t.json": json.dumps(tokenizer)})
        store = ingest_file(pm, "in.jsonl", jsonl(texts), "--tokenizer", "t.json", *PARSE)
        assert store.tokens().count(6) == store.summary["special_spellings"] == len(sizes)


def test_a_rejected_record_counts_no_spellings(pm):
    content = jsonl([{"t": ["<|endoftext|>", {}]}, {"t": ["a"]}])
    store = ingest_file(pm, "in.jsonl", content, "--field", "t[]", "--on-error", "skip")
    assert (store.summary["rejects"], store.summary["special_spellings"]) == (1, 0)


@pytest.mark.parametrize("name", ["gpt-neox", "phi-3"])
def test_parsed_text_has_the_ids_of_tokenizers(pm, data, tokenizers, name):
    folder = data / "tokenizers" / name
    peer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = "<s>A cat <|user|> sat.<|endoftext|>  A dog<|padding|> ran.<|endoftext|>"
    store = ingest_file(pm, "in.jsonl", jsonl([text]), "--tokenizer", folder, *PARSE)
    assert store.documents() == [peer.encode(text, add_special_tokens=False).ids]


def test_parsing_reaches_messages_and_prompts(pm):
    turns = [{"role": "user", "content": "<|endoftext|>"}, {"role": "assistant", "content": "b"}]
    write(pm, {"in.jsonl": jsonl([{"messages": turns, "q": "<|endoftext|>", "a": "b"}])})
    for shape in [("--chat", "chatml"), PAIR]:
        for parse, ends in [((), 1), (PARSE, 2)]:
            store = ingest(pm, "in.jsonl", *shape, *parse)
            assert (store.tokens().count(END), store.summary["special_spellings"]) == (ends, 1)


def test_added_tokens_are_those_that_tokenizers_adds(pm, data, tokenizers):
    path = data / "tokenizers/gpt-neox/tokenizer.json"
    added = ['<|"né/w"|>', "<|endoftext|>", "hello", "  ", "<|more|>", '<|"né/w"|>']
    peer = tokenizers.Tokenizer.from_file(str(path))
    peer.add_special_tokens(added)
    text = 'a<|more|> hello  <|"né/w"|>b'
    options = [f"--add-token={token}" for token in added]
    store = ingest_file(
        pm, "in.jsonl", jsonl([text]), "--tokenizer", path, "--bare", *options, *PARSE
    )
    assert store.documents() == [peer.encode(text).ids]
    assert store.summary["vocab_size"] == peer.get_vocab_size()
    assert tokenizers.Tokenizer.from_str(saved_tokenizer(store)[0]).encode(text).ids == (
        store.tokens()
    )


def test_an_added_token_can_end_documents(pm):
    store = ingest_file(pm, "in.jsonl", jsonl(["<e>"]), "--add-token=<e>", "--eos-token=<e>")
    assert store.documents() == [[*b"<e>", 257]]
    assert "--add-token takes" in pm.fails(
        "ingest", "-o", "x.db", "in.jsonl", "--add-token=", status=2
    )


def test_the_advice_for_chatml_makes_the_end_of_a_turn_the_end_token(pm):
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    write(pm, {"in.jsonl": jsonl([{"messages": turns}])})
    chat = ("in.jsonl", "--chat", "chatml", "--tokenizer", "bytes", "--force")
    advice = pm("ingest", "-o", "out.db", *chat).stderr.split("Add ")[1].replace("'", "").split()
    assert pm("ingest", "-o", "out.db", *chat, *advice).stderr == ""
    store = ingest(pm, *chat, *advice)
    assert store.tokens() == [257, *b"user\na", 258, 10, 257, *b"assistant\nb", 258, 10]
    assert saved_tokenizer(store)[1]["eos_token"] == "<|im_end|>"


GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
FOLDERS = [
    ({"tokenizer_config": GENERIC, "special_tokens_map": {"eos_token": "</s>"}}, "</s>"),
    (
        {
            "tokenizer_config": GENERIC | {"eos_token": "</s>"},
            "special_tokens_map": {"eos_token": {"content": "<other>"}},
        },
        "<other>",
    ),
    (
        {
            "tokenizer_config": GENERIC | {"eos_token": "</s>", "added_tokens_decoder": {}},
            "special_tokens_map": {"eos_token": "<other>"},
        },
        "</s>",
    ),
    ({"tokenizer_config": {"tokenizer_class": "LlamaTokenizerFast"}}, "</s>"),
    ({"tokenizer_config": {"tokenizer_class": "GemmaTokenizerFast"}}, "<eos>"),
    ({"config": {"model_type": "roberta"}}, "</s>"),
    ({"config": {"model_type": "gpt2"}}, "<|endoftext|>"),
]


def write_folder(pm, name, files):
    write(pm, {f"{name}/{file}.json": json.dumps(content) for file, content in files.items()})
    write(pm, {f"{name}/tokenizer.json": small_tokenizer(), "in.jsonl": jsonl(["a"])})


@pytest.mark.parametrize(("files", "end"), FOLDERS)
def test_the_end_token_of_a_folder(pm, files, end):
    write_folder(pm, "folder", files)
    assert ingest(pm, "in.jsonl", "--tokenizer", "folder").tokens() == [5, SPECIALS.index(end)]


def test_auto_tokenizer_reads_those_folders_alike(pm):
    auto = pytest.importorskip("transformers").AutoTokenizer
    for number, (files, end) in enumerate(FOLDERS):
        write_folder(pm, f"folder{number}", files)
        assert auto.from_pretrained(pm.folder / f"folder{number}").eos_token == end, files


def test_the_end_token_of_a_post_processor(pm):
    roberta = {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]}
    template = {
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<eos>"}}],
        "special_tokens": {"<eos>": {"ids": [3]}},
    }
    for processor, wanted in [(roberta, [0, 5, 1]), (template, [5, 3])]:
        write(pm, {"t.json": small_tokenizer(post_processor=processor), "config.json": "# other"})
        assert ingest_file(pm, "in.jsonl", jsonl(["a"]), "--tokenizer", "t.json").tokens() == wanted


def test_templates_and_the_start_token_travel_with_the_store(pm):
    write_folder(pm, "folder", {"tokenizer_config": {"bos_token": "<s>", "chat_template": "old"}})
    named = [{"name": "default", "template": "a\nb"}, {"name": "tool_use", "template": "c"}]
    for files, wanted in [
        ({}, "old"),
        ({"folder/chat_template.jinja": "a\r\nb"}, "a\nb"),
        ({"folder/additional_chat_templates/tool_use.jinja": "c"}, named),
    ]:
        write(pm, files)
        store = ingest(pm, "in.jsonl", "--tokenizer", "folder")
        config = saved_tokenizer(store)[1]
        assert (config["chat_template"], config["bos_token"]) == (wanted, "<s>")
        assert store.tokens() == [5, 2]


@pytest.mark.parametrize("name", ["Unigram", "WordPiece"])
def test_other_models_are_refused_by_name_even_where_the_file_gives_none(pm, tokenizers, name):
    parts = json.loads(tokenizers.Tokenizer(getattr(tokenizers.models, name)()).to_str())
    del parts["model"]["type"]
    write(pm, {"t.json": json.dumps(parts)})
    assert f"the {name} model" in refusal(pm, "in.jsonl", jsonl(["a"]), "--tokenizer", "t.json")
