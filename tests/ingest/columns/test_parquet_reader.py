"""The Parquet reader against the files that pyarrow and DuckDB write."""

import decimal
import random

import pytest

from tests.ingest.columns.rows import ROWS, SCHEMA, read, refusal, run

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def write(tmp_path):
    def write_table(table, **options):
        pq.write_table(table, tmp_path / "data.parquet", **options)
        return tmp_path / "data.parquet"

    return write_table


LAYOUTS = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "many pages and groups": {"data_page_size": 64, "write_batch_size": 7, "row_group_size": 250},
    "dictionary overflows": {"dictionary_pagesize_limit": 200, "write_batch_size": 16},
    "old format": {"version": "1.0", "use_compliant_nested_type": False},
    "checksums and index": {"write_page_checksum": True, "write_page_index": True},
}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    ("codec", "layout"),
    [("snappy", layout) for layout in LAYOUTS]
    + [(codec, "many pages and groups") for codec in ("none", "gzip", "zstd", "lz4")],
)
def test_rows_come_back(write, codec, version, layout):
    table = pa.Table.from_pylist(ROWS, SCHEMA)
    path = write(table, compression=codec, data_page_version=version, **LAYOUTS[layout])
    assert read(path) == ROWS


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("page_bytes", [64, 1 << 20])
@pytest.mark.parametrize(
    ("strings", "integers"),
    [("DELTA_BYTE_ARRAY", "DELTA_BINARY_PACKED"), ("DELTA_LENGTH_BYTE_ARRAY", "BYTE_STREAM_SPLIT")],
)
def test_delta_and_split_encodings(write, strings, integers, page_bytes, version):
    table = pa.Table.from_pylist(ROWS, SCHEMA)
    by_type = {"BYTE_ARRAY": strings, "INT32": integers, "INT64": integers, "BOOLEAN": "PLAIN"}
    leaves = pq.ParquetFile(write(table)).schema
    encodings = {leaf.path: by_type.get(leaf.physical_type, "BYTE_STREAM_SPLIT") for leaf in leaves}
    pages = {"data_page_size": page_bytes, "write_batch_size": 7, "data_page_version": version}
    assert read(write(table, use_dictionary=False, column_encoding=encodings, **pages)) == ROWS


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("count", [1, 2, 33, 129, 257, 1000])
def test_deltas_of_every_width(write, bits, count):
    rng = random.Random(count)
    numbers = [rng.getrandbits(bits - i // 32 * 2 % bits) - 2 ** (bits - 1) for i in range(count)]
    table = pa.table({"n": pa.array(numbers, f"int{bits}")})
    path = write(table, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")
    assert [row["n"] for row in read(path)] == numbers


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_what_duckdb_writes(tmp_path, version):
    duckdb = pytest.importorskip("duckdb")
    path = tmp_path / "duck.parquet"
    with duckdb.connect() as database:
        database.register("rows", pa.Table.from_pylist(ROWS, SCHEMA))
        options = f"parquet_version {version}, dictionary_size_limit 3"
        database.sql(f"COPY rows TO '{path}' ({options})")
    assert read(path) == ROWS
    group = pq.ParquetFile(path).metadata.row_group(0)
    encodings = {name for i in range(group.num_columns) for name in group.column(i).encodings}
    assert ("DELTA_LENGTH_BYTE_ARRAY" in encodings) == (version == "v2")


def test_empty_row_groups_and_files(tmp_path, write):
    table = pa.Table.from_pylist(ROWS[:3], SCHEMA)
    with pq.ParquetWriter(tmp_path / "gaps.parquet", SCHEMA) as writer:
        for part in (table[:0], table[:1], table[:0], table[1:], table[:0]):
            writer.write_table(part)
    assert read(tmp_path / "gaps.parquet") == ROWS[:3]
    assert read(write(table[:0])) == []


def test_a_map_is_a_list_of_pairs(write):
    table = pa.table({"map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int32()))})
    assert read(write(table)) == [{"map": [{"key": "a", "value": 1}]}, {"map": []}]


def test_invalid_utf8_is_passed_on(write):
    assert run(write(pa.table({"text": [b"a\xffb"]}))).stdout == b'{"text":"a\xffb"}\n'


@pytest.mark.parametrize(
    ("column", "options", "name"),
    [
        (["a" * 999], {"compression": {"odd": "brotli"}}, "Brotli"),
        ([decimal.Decimal("1.5")], {}, "FIXED_LEN_BYTE_ARRAY"),
    ],
)
def test_what_is_lacking_is_named_but_only_when_selected(write, column, options, name):
    path = write(pa.table({"odd": column, "text": ["b"]}), use_dictionary=False, **options)
    assert 'column "odd"' in refusal(path)
    assert name in refusal(path)
    assert read(path, "text") == [{"text": "b"}]


@pytest.mark.parametrize("value", ["x" * 2**20, [0] * 2**20], ids=["text", "list"])
def test_a_row_over_the_limit(write, value):
    assert "the limit" in refusal(write(pa.table({"big": [value]})))


def test_a_cut_file_is_an_error(write):
    path = write(pa.Table.from_pylist(ROWS[:20], SCHEMA))
    whole = path.read_bytes()
    for size in (0, 4, 11, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(path)


def test_with_checksums_no_flipped_bit_changes_a_value(write):
    rows = [{"text": f"row {i}"} for i in range(12)]
    options = {"write_page_checksum": True, "write_statistics": False, "compression": "none"}
    path = write(pa.Table.from_pylist(rows), store_schema=False, **options)
    whole, refused = path.read_bytes(), 0
    for place in range(4, len(whole)):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        result = run(path)
        assert result.returncode in (0, 1)
        refused += result.returncode
        if result.returncode == 0:  # a column's name has no checksum
            values = [line.split(b":")[-1] for line in result.stdout.splitlines()]
            assert values == [f'"{row["text"]}"}}'.encode() for row in rows]
    assert refused > len(whole) // 2
