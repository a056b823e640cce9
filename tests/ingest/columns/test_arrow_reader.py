"""The Arrow reader against the files that pyarrow writes."""

import datetime
import decimal
import random

import pytest

from tests.ingest.columns.rows import ROWS, SCHEMA, read, refusal, run

pa = pytest.importorskip("pyarrow")


@pytest.fixture
def write(tmp_path):
    def write_table(table, new=pa.ipc.new_stream, batch_rows=None, **options):
        path = tmp_path / "data.arrow"
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, batch_rows)
        return path

    return write_table


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file], ids=["stream", "file"])
@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
@pytest.mark.parametrize("batch_rows", [None, 37])
def test_rows_come_back(write, new, codec, batch_rows):
    path = write(pa.Table.from_pylist(ROWS, SCHEMA), new, batch_rows, compression=codec)
    assert read(path) == ROWS
    assert read(path, "kept", "text") == [
        {"text": row["text"], "kept": row["kept"]} for row in ROWS
    ]


TEXTS = [row["text"] for row in ROWS[:60]]
COLUMNS = {
    "views": (TEXTS, pa.string_view()),
    "views in lists": ([TEXTS[:9], None, [], TEXTS], pa.large_list(pa.string_view())),
    "dictionary": (TEXTS, pa.dictionary(pa.int8(), pa.string())),
    "dictionary within": (
        [[{"role": "user"}, {"role": None}], [{"role": "tool"}, {"role": "user"}]],
        pa.list_(pa.struct([("role", pa.dictionary(pa.int32(), pa.string()))])),
    ),
    "fixed lists": ([[1, -2], None, [-32768, None]], pa.list_(pa.int16(), 2)),
    "widest": ([0, 2**64 - 1], pa.uint64()),
    "lowest": ([-(2**63), -1], pa.int64()),
    "no members": ([{}, None], pa.struct([])),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("codec", [None, "lz4"])
def test_other_layouts(write, name, codec):
    values, kind = COLUMNS[name]
    table = pa.table({"a": pa.array(values, kind), "b": range(len(values))})
    path = write(table, batch_rows=25, compression=codec)
    assert read(path) == table.to_pylist()
    assert read(path, "b") == table.select(["b"]).to_pylist()


def test_maps_times_and_json_are_spelled_as_from_parquet(tmp_path, write):
    columns = {
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32())),
        "day": [datetime.date(1969, 12, 30)],
        "time": pa.array([5], pa.timestamp("us")),
        "json": pa.array([['{"a": [1]} ', '"b"', '1], "c": [2', "", None]], pa.list_(pa.string())),
    }
    columns["json"] = columns["json"].cast(pa.list_(pa.json_()))
    spelled = [{"a": [1]}, "b", '1], "c": [2', "", None]
    wanted = [{"map": [{"key": "a", "value": 1}], "day": -2, "time": 5, "json": spelled}]
    assert read(write(pa.table(columns))) == wanted
    pytest.importorskip("pyarrow.parquet").write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == wanted


def test_each_batch_may_have_another_dictionary(write):
    parts = [pa.table({"a": pa.array(part).dictionary_encode()}) for part in (["x"], ["x", "y"])]
    table = pa.concat_tables(parts)
    assert read(write(table)) == table.to_pylist()
    assert "deltas are not implemented" in refusal(write(table, emit_dictionary_deltas=True))


def test_a_schema_with_no_size_before_it_as_polars_writes(write):
    path = write(pa.Table.from_pylist(ROWS[:9], SCHEMA), pa.ipc.new_file)
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + whole[16:])
    assert read(path) == ROWS[:9]


def test_a_dictionary_after_its_rows_is_named(write):
    path = write(pa.table({"a": pa.array(["x"]).dictionary_encode(), "b": [1]}))
    whole = path.read_bytes()
    schema, words, rows = (m.serialize() for m in pa.ipc.MessageReader.open_stream(whole))
    path.write_bytes(b"".join([schema, rows, words, whole[-8:]]))
    assert "follows its rows" in refusal(path)
    assert read(path, "b") == [{"b": 1}]


def test_empty_batches_and_files(write):
    table = pa.Table.from_pylist(ROWS[:3], SCHEMA)
    gaps = pa.concat_tables([table[:0], table[:1], table[:0], table[1:], table[:0]])
    assert read(write(gaps)) == ROWS[:3]
    assert read(write(table[:0], pa.ipc.new_file)) == []


LACKING = {
    "decimal": pa.array([decimal.Decimal("1.5")]),
    "float16": pa.array([1.0]).cast(pa.float16()),
    "fixed_size_binary": pa.array([b"ab"], pa.binary(2)),
    "list_view": pa.array([[1]], pa.list_view(pa.int8())),
    "run_end_encoded": pa.RunEndEncodedArray.from_arrays([1], ["a"]),
    "union": pa.UnionArray.from_dense(
        pa.array([0], "int8"), pa.array([0], "int32"), [pa.array([1])]
    ),
}


@pytest.mark.parametrize("name", LACKING)
def test_what_is_lacking_is_named_but_only_when_selected(write, name):
    path = write(pa.table({"odd": LACKING[name], "text": ["b"]}))
    assert f'column "odd": the type {name}' in refusal(path)
    assert read(path, "text") == [{"text": "b"}]


def test_a_row_and_a_batch_have_limits(write):
    assert "the row is over" in refusal(write(pa.table({"big": ["x" * 2**20]})))
    table = pa.table({"big": ["x" * 2**19] * 33, "small": range(33)})
    for codec in (None, "zstd"):
        assert "smaller batches" in refusal(write(table, compression=codec))
        assert len(read(write(table, compression=codec), "small")) == 33


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file], ids=["stream", "file"])
def test_a_file_cut_anywhere_is_an_error(write, new):
    path = write(pa.table({"text": ["a", "b"], "id": [1, 2]}), new, 1)
    whole = path.read_bytes()
    for size in [*range(8, len(whole), 8), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(path, "text")


def test_no_flipped_bit_is_a_crash(write):
    path = write(pa.Table.from_pylist(ROWS[:5], SCHEMA))
    whole, statuses = path.read_bytes(), set()
    for bit in random.Random(1).sample(range(8 * len(whole)), 150):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        statuses.add(run(path).returncode)
    assert statuses == {0, 1}
