"""A command that gave a right result in version 0.1.0 gives the fingerprint that it gave then."""

import pytest

from tests.ingest.stores import ingest, ingest_file, jsonl, write

COMMANDS = [
    ("udhr.jsonl", "254b005a966690dd5ea36cc7ec66f114"),
    ("udhr.zstd.parquet --tokenizer qwen3", "78854b1ba010ef8910ae2d52dc438d85"),
    ("wikitext2-valid.jsonl.gz --tokenizer phi-3 --dedup", "e36461a55580f99fb3b616c8772ddf99"),
    ("banking77-test.csv --tokenizer gpt-neox --shard 1/3", "3e2e11bacf117395ca94b1def7be0772"),
    (
        "banking77-test.csv --prompt-field text --completion-field category",
        "aad61b42a6f694b95a1f0acbe25d201f",
    ),
    (
        "gsm8k-test.jsonl --tokenizer gpt-neox --prompt-field question --completion-field answer",
        "cea66d9931e133291668a4efecaf07e2",
    ),
    (
        "humaneval.jsonl.gz --tokenizer qwen3 --prompt-field prompt --completion-field test --bare",
        "b39cd1e6365ba00706535a97abc1d79d",
    ),
    (
        "oasst-chat.jsonl --tokenizer phi-3 --field messages[].content --eos-token </s>",
        "70a3b53a6a63662b16a12665941d7377",
    ),
    ("oasst-chat.jsonl --tokenizer gpt-neox --chat chatml", "959e37eed3ae4bb311cf6d75760d312d"),
    ("oasst-chat.jsonl --tokenizer phi-3 --chat zephyr", "0be123ab75a923bc32c6c66b9d5f2d99"),
    ("oasst-sharegpt.json.gz --tokenizer qwen3 --chat chatml", "3a2acb15a34f6798a6761e6468a0ea3a"),
]
RECORDS = [
    {"input_ids": [5, 6, 7], "labels": [-100, 6, 7]},
    {"input_ids": [0, 3, 4], "attention_mask": [0, 1, 1], "completion_mask": [0, 0, 1]},
    {"input_ids": [1, 2], "assistant_masks": [0, 1], "position_ids": [0, 1]},
    {"text": "<|endoftext|> stays text"},
]


@pytest.mark.parametrize(("line", "fingerprint"), COMMANDS, ids=[line for line, _ in COMMANDS])
def test_real_corpora(pm, data, line, fingerprint):
    corpus, *options = line.split()
    for folder in (data / "tokenizers").iterdir():
        (pm.folder / folder.name).symlink_to(folder)
    assert ingest(pm, data / "corpora" / corpus, *options).summary["fingerprint"] == fingerprint


def test_ready_ids_and_spelled_markers(pm):
    store = ingest_file(pm, "in.jsonl", jsonl(RECORDS), "--tokenizer", "bytes")
    assert store.summary["fingerprint"] == "5a1db5502358857ed568d0cad698a30a"


def fingerprints(pm, files, *options):
    write(pm, files)
    return {ingest(pm, name, *options).summary["fingerprint"] for name in files}


def test_rows_of_one_document_keep_their_first_label(pm):
    row = {"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}
    padded = {"input_ids": [5, 0, 6, 7], "labels": [-100, -100, 6, 7]}
    padded["attention_mask"] = [1, 0, 1, 1]
    rows = [
        row | {"position_ids": [0, 1, 2]},
        row | {"seq_idx": [4, 4, 4]},
        row | {"seq_idx": 4},
        row | {"seq_lengths": [3]},
        row | {"seq_lengths": 3},
        padded | {"position_ids": [0, 1, 1, 2]},
        padded | {"position_ids": [0, 1, 2, 3]},
    ]
    files = {f"{i}.jsonl": jsonl([row]) for i, row in enumerate(rows)}
    assert fingerprints(pm, files, "--vocab-size", 8) == {"f3602d965ca7c6c14d4604533bf2df29"}


QUESTION, ANSWER = {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}
EXCHANGE_FINGERPRINT = "72a6c5c756cd77b0d75dc8a4613dc25c"


def test_blanks_where_a_table_has_no_calls_tools_or_weights(pm):
    blanks = ["", " ", "null", [], {}, "{}", float("nan")]
    blanks += [{"name": None, "arguments": ""}, [{"function": {"name": None}}]]
    records = [
        {"messages": [QUESTION, ANSWER | {key: blank}]}
        for key in ["tool_calls", "function_call", "weight"]
        for blank in blanks
    ]
    records += [
        {"messages": [QUESTION, ANSWER], key: blank}
        for key in ["tools", "chat_template_kwargs"]
        for blank in blanks[:-1]
    ]
    records += [{"messages": [QUESTION | {"weight": 0.5}, ANSWER | {"weight": "1"}]}]
    files = {"in.jsonl": jsonl(records)}
    assert fingerprints(pm, files, "--chat", "chatml", "--dedup") == {EXCHANGE_FINGERPRINT}


def test_a_column_that_the_chat_style_has_no_use_for(pm):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = arrow.table({"messages": [[QUESTION, ANSWER]], "notes": ["n"]})
    parquet.write_table(table, pm.folder / "in.parquet", compression={"notes": "brotli"})
    assert ingest(pm, "in.parquet", "--chat=chatml").summary["fingerprint"] == EXCHANGE_FINGERPRINT


@pytest.mark.parametrize("named", ["CP1252", "UTF-8", "UTF-16BE"])
def test_marked_files_among_those_of_a_named_encoding(pm, named):
    marked = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
    files = {f"{name}.txt": "\ufeffcafé".encode(name) for name in marked}
    files |= {f"plain.{suffix}": "café".encode(named) for suffix in ["txt", "fa", "fas"]}
    assert fingerprints(pm, files, "--encoding", named) == {"bee3d43dabe85dca1ff6f47d178cc663"}
