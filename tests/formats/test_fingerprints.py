"""A command that gave a right result in version 0.1.0 gives the fingerprint that it gave then."""

import pytest

from tests.ingest.stores import ingest, ingest_file, jsonl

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
