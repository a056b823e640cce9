"""Parquet and Arrow give the store that the same records give as JSON lines."""

import gzip

import pytest

from tests.ingest.stores import TEXTS, ingest, ingest_file, jsonl, refusal, tar_of, write

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def as_arrow(table, new=pa.ipc.new_stream, codec=None):
    out = pa.BufferOutputStream()
    with new(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table, 2)
    return out.getvalue().to_pybytes()


def as_parquet(table, **options):
    out = pa.BufferOutputStream()
    pq.write_table(table, out, **options)
    return out.getvalue().to_pybytes()


SAVINGS = {
    "in.arrow": as_arrow,
    "in.feather": lambda table: as_arrow(table, pa.ipc.new_file, "zstd"),
    "in.parquet": as_parquet,
}
TURNS = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
SHAPES = {
    "text": ([{"text": text} for text in TEXTS], []),
    "ids": ([{"input_ids": [5, 70000, 7], "labels": [-100, 70000, 7]}], ["--vocab-size", 70001]),
    "chat": ([{"messages": TURNS}, {"messages": TURNS * 2}], ["--chat", "chatml"]),
    "paths": ([{"m": [{"t": "a"}, {"t": None}]}], ["--field", "m[].t"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_from_each_format(pm, shape):
    records, options = SHAPES[shape]
    wanted = ingest_file(pm, "in.jsonl", jsonl(records), *options).summary["fingerprint"]
    table = pa.Table.from_pylist([record | {"image": b"\xff"} for record in records])
    for name, save in SAVINGS.items():
        summary = ingest_file(pm, name, save(table), *options).summary
        assert (summary["fingerprint"], summary["unused_keys"]) == (wanted, ["image"]), name


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_in_a_delta_encoding(pm, encoding):
    texts = [*TEXTS, "same start", "same stars"]
    content = as_parquet(pa.table({"text": texts}), use_dictionary=False, column_encoding=encoding)
    assert ingest_file(pm, "in.parquet", content).texts() == texts


def test_arrow_piped_packed_and_joined(pm):
    halves = [as_arrow(pa.table({"text": part})) for part in (TEXTS[:3], TEXTS[3:])]
    whole = b"".join(halves)
    store = ingest(pm, "-", input=gzip.compress(whole))
    assert store.texts() == TEXTS
    assert store.column("SELECT line FROM documents") == [1, 2, 3, 4, 5]
    assert ingest_file(pm, "in.tar", tar_of({"a.arrow": whole})).texts() == TEXTS
    write(pm, {"in/a.arrow": halves[0], "in/b": halves[1], "in/c.jsonl": jsonl("c")})
    assert ingest(pm, "in").texts() == [*TEXTS[:3], "c"]
    assert ingest(pm, "in", "--format", "arrow").texts() == TEXTS


def test_a_json_column_is_text_or_has_fields(pm):
    table = pa.table({"answer": pa.array(['{"a": "b"}'], pa.json_())})
    for name, save in SAVINGS.items():
        assert ingest_file(pm, name, save(table), "--field", "answer").texts() == ['{"a": "b"}']
        assert ingest(pm, name, "--field", "answer.a").texts() == ["b"]


def test_arrow_refusals(pm):
    whole = as_arrow(pa.table({"body": TEXTS}))
    assert "this file has: body" in refusal(pm, "a.arrow", whole)
    assert "a.arrow:6: damaged Arrow" in refusal(pm, "a.arrow", whole[:-8], "--field", "body")
    assert "damaged Arrow" in refusal(pm, "a.arrow", whole + b"junk", "--field", "body")
    assert "does not begin as Arrow" in refusal(pm, "a.arrow", b"<html>")
    assert "Feather version 1" in refusal(pm, "a.feather", b"FEA1\0\0\0\0")


@pytest.mark.parametrize("name", ["in.feather", "in.parquet"])
def test_a_row_has_a_limit_on_its_values(pm, name):
    count = 17 << 20
    items = pa.Array.from_buffers(pa.int8(), count, [None, pa.py_buffer(bytes(count))])
    content = SAVINGS[name](pa.table({"input_ids": pa.ListArray.from_arrays([0, count], items)}))
    assert "limit of 16,777,216 values" in refusal(pm, name, content, "--vocab-size", 2)
