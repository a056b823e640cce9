"""JSON, tables and plain text as people save them, against Python's own readers."""

import csv
import gzip
import io
import json
import random

import pytest

from tests.ingest.stores import END, TEXTS, ingest, ingest_file, jsonl, refusal

RECORDS = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]
MARK = "\ufeff"


def table(rows, **options):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


def table_of_texts(texts=TEXTS, header=("id", "text"), **options):
    return table([header, *enumerate(texts)], **options)


LINES = jsonl(RECORDS, ensure_ascii=False).decode()
CSV = table_of_texts()
SAME_TEXTS = {
    "escaped.jsonl": jsonl(RECORDS).decode(),
    "raw.jsonl": LINES,
    "blank-rows.jsonl": "\n \n" + LINES.replace("\n", "\n\n"),
    "joined.jsonl": "".join(MARK + line for line in LINES.split("\n")),
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "strings.json": json.dumps(TEXTS),
    "arrays-joined.json": json.dumps(RECORDS[:2]) + MARK + "[]\n" + json.dumps(RECORDS[2:]),
    "objects-joined.json": "".join(json.dumps(record, indent=1) for record in RECORDS),
    "lines-then-array.jsonl": jsonl(RECORDS[:2]).decode() + json.dumps(RECORDS[2:]),
    "wrapped.json": "".join(json.dumps(record, separators=(",\n", ":")) for record in RECORDS),
    "lines-named.json": LINES,
    "lines-named.txt": LINES,
    "array-named.jsonl": json.dumps(RECORDS, indent=2),
    "comma.csv": CSV,
    "all-quoted.csv": table_of_texts(quoting=csv.QUOTE_ALL),
    "semicolon.csv": "sep=;\n" + table_of_texts(delimiter=";"),
    "tab.csv": table_of_texts(delimiter="\t"),
    "pipe.csv": table_of_texts(delimiter="|"),
    "tab.tsv": table_of_texts(delimiter="\t"),
    "tab-named.txt": table_of_texts(delimiter="\t"),
    "no-suffix": CSV,
    "title.csv": "Our export, of May\n\n" + CSV,
    "title-like-header.csv": "Text,\n,\n" + CSV,
    "other-case.csv": table_of_texts(header=("ID", " Text ")),
    "exact-case-wins.csv": table_of_texts(header=("Text", "text")),
    "unnamed-index.csv": table_of_texts(header=("", "text")),
    "one-column.csv": table([["text"], *([text] for text in TEXTS)]),
    "one-column-titled.csv": "# Made in May\n# By us\n" + table([["text"], *([t] for t in TEXTS)]),
    "blank-rows.csv": "\n" + CSV.replace("words\n", "words\n\n,\n \n").rstrip("\n"),
    "joined.csv": table_of_texts(TEXTS[:2]) + MARK + table_of_texts(TEXTS[2:]),
    "joined-reordered.csv": table_of_texts(TEXTS[:2])
    + table([("text", "id"), *((text, 0) for text in TEXTS[2:])]),
}
SAVINGS = {
    "utf-8": str.encode,
    "mark and CR LF": lambda text: (MARK + text.replace("\n", "\r\n")).encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32, compressed": lambda text: gzip.compress(text.encode("utf-32")),
}


@pytest.mark.parametrize("name", SAME_TEXTS)
def test_each_form_gives_the_same_documents(pm, name):
    for saving, save in SAVINGS.items():
        assert ingest_file(pm, name, save(SAME_TEXTS[name])).texts() == TEXTS, saving


@pytest.mark.parametrize(
    ("form", "texts", "lines"),
    [
        ("text", ["one\n two \n \n\nthré\n"], [1]),
        ("lines", ["one", " two ", "thré"], [1, 2, 5]),
        ("paragraphs", ["one\n two ", "thré"], [1, 5]),
    ],
)
def test_plain_text(pm, form, texts, lines):
    for save in SAVINGS.values():
        store = ingest_file(pm, "in.txt", save("one\n two \n \n\nthré\n"), "--format", form)
        assert store.texts() == texts
        assert store.column("SELECT line FROM documents") == lines


def test_prose_is_not_taken_for_a_table_or_for_json(pm):
    for text in ["images, text, sound\nred, green, blue\n", "[1] A note\n", "{{a}}\n", "BZh! PAR1"]:
        assert ingest_file(pm, "in.txt", text).texts() == [text]


def random_text(rng, alphabet, longest):
    return "x" + "".join(rng.choices(alphabet, k=rng.choice([rng.randrange(40), longest])))


@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "tsv", "lines", "paragraphs"])
def test_records_that_straddle_batches(pm, form):
    rng = random.Random(form)
    alphabet = 'ab ,\t"\\{}[]é\U0001f600' + ("" if form in ("lines", "paragraphs") else "\n")
    texts = [random_text(rng, alphabet, 60) for _ in range(8000)]
    texts[5000] = "y" + "".join(rng.choices(alphabet, k=600_000))
    content = {
        "jsonl": lambda: jsonl(texts).decode(),
        "json": lambda: json.dumps([{"text": text} for text in texts], indent=1),
        "csv": lambda: table_of_texts(texts),
        "tsv": lambda: table_of_texts(texts, delimiter="\t"),
        "lines": lambda: "\n".join(texts),
        "paragraphs": lambda: "\n\n".join(texts),
    }[form]()
    store = ingest_file(pm, "in", SAVINGS["utf-16"](content), "--format", form)
    assert store.texts() == texts
    lines_below = {"jsonl": 1, "json": 3, "lines": 0, "paragraphs": 0}
    below = lines_below.get(form, 1 + texts[-1].count("\n"))
    assert store.column("SELECT max(line) FROM documents") == [content.count("\n") + 1 - below]


def random_value(rng, depth):
    kind = rng.randrange(5 if depth else 3)
    if kind == 0:
        return rng.choice([None, True, False, 0, -12, 1.5e-9, 10**30, float("nan"), float("-inf")])
    if kind < 3:
        return "".join(rng.choices('a/"\\\b\f\n\r\t\0\x7fé\u2028\U0001f600\ud800\udc00', k=5))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    return items if kind == 3 else {str(random_value(rng, 0)): item for item in items}


def text_by_python(line):
    try:
        text = json.loads(line).get("text")
    except ValueError:
        return None
    if not isinstance(text, str):
        return None
    return "".join("\ufffd" if "\ud800" <= char <= "\udfff" else char for char in text)


def test_json_is_accepted_and_refused_as_python_does(pm):
    rng, lines = random.Random(2), []
    for _ in range(4000):
        text = "x" + str(random_value(rng, 0))
        line = json.dumps({"a": random_value(rng, 3), "text": text, "z": 0})
        at = rng.randrange(6, len(line) - 1)
        if rng.random() < 0.7:
            line = line[:at] + rng.choice(["", *' ,:"\\u0-.e[]{\t']) + line[at + rng.randrange(2) :]
        lines.append(line)
    store = ingest_file(pm, "in.jsonl", "\n".join(lines), "--on-error", "skip")
    wanted = {number: text_by_python(line) for number, line in enumerate(lines, 1)}
    found = dict(zip(store.column("SELECT line FROM documents"), store.texts(), strict=True))
    assert found == {number: text for number, text in wanted.items() if text}
    rejected = set(store.column("SELECT line FROM rejects"))
    assert rejected == {number for number, text in wanted.items() if text is None}
    assert 1000 < len(rejected) < 3000


def test_bad_text_is_replaced_as_python_does_and_counted(pm):
    rng = random.Random(3)
    alphabet = b"a\x80\x9f\xa0\xbe\xc0\xc2\xe0\xed\xef\xf0\xf4\xf5\xff"
    lines = [b"x" + bytes(rng.choices(alphabet, k=8)) for _ in range(500)]
    wanted = [line.decode(errors="replace") for line in lines]
    contents = {
        "lines": b"\n".join(lines),
        "csv": b"\n".join([b"text", *lines]),
        "jsonl": b"\n".join(b'{"text": "%s"}' % line for line in lines),
    }
    for form, content in contents.items():
        store = ingest_file(pm, "in", content, "--format", form)
        assert store.texts() == wanted
        assert store.summary["invalid_utf8"] == "".join(wanted).count("\ufffd")
    store = ingest_file(pm, "in.jsonl", r'{"text": "\ud83d \ud83d\ude00 \ude00"}')
    assert store.texts() == ["\ufffd \U0001f600 \ufffd"]
    assert store.summary["lone_surrogates"] == 2
    assert "replaced 2 lone surrogates" in pm("ingest", "-o", "out.db", "in.jsonl").stdout
    broken_utf16 = "a\ud800b".encode("utf-16", "surrogatepass")
    assert ingest_file(pm, "in.txt", broken_utf16).texts() == ["a\ufffdb"]


def test_a_table_with_cr_line_ends_may_hold_lf(pm):
    assert ingest_file(pm, "in.csv", 'id,text\r1,"a\nb"\r2,c\r').texts() == ["a\nb", "c"]
    assert ingest_file(pm, "in.csv", "id,text\n1,a\rb\n").texts() == ["a\rb"]


def test_text_may_hold_a_nul(pm):
    assert ingest_file(pm, "in.csv", "id,text\n1,padded\0\n").texts() == ["padded\0"]


def test_a_named_encoding(pm):
    content = "text\n“café”".encode("cp1252")
    assert ingest_file(pm, "in.csv", content, "--encoding", "cp1252").texts() == ["“café”"]
    assert "--encoding" in pm("ingest", "-o", "other.db", "in.csv").stdout


def test_a_named_encoding_wins_over_letters_that_look_like_a_mark(pm):
    for text in ["ÿþab", "þÿ"]:
        store = ingest_file(pm, "in.txt", text.encode("latin1"), "--encoding", "latin1")
        assert store.texts() == [text]
    for name in ["UTF-16", "UTF-16LE"]:
        assert ingest_file(pm, "in.txt", "é".encode("utf-16"), "--encoding", name).texts() == ["é"]


FASTA = "; a comment > all\n>one first\nACGT\nacgn\n\n>none\n>two\nMK V*\n;note\nLL>three\nN"


def test_fasta_has_one_document_a_record(pm):
    for saving, save in SAVINGS.items():
        store = ingest_file(pm, "in.fna", save(FASTA))
        assert store.texts() == ["ACGTacgn", "MKV*LL", "N"], saving
        assert store.column("SELECT line FROM documents") == [2, 7, 10]
        assert (store.summary["empty"], store.summary["text_sources"]) == (1, 0)
    assert ingest_file(pm, "in.fa", "سلام\n").texts() == ["سلام\n"]


def test_fasta_records_that_straddle_batches(pm):
    rng = random.Random(5)
    texts = ["".join(rng.choices("ACGT", k=size)) for size in [700] * 900 + [600_000, 1]]
    lines = (">x\n" + "".join(f"{t[i : i + 60]}\n" for i in range(0, len(t), 60)) for t in texts)
    assert ingest_file(pm, "in", MARK.join(lines), "--format", "fasta").texts() == texts


def test_quotes_in_tsv_may_be_literal(pm):
    texts = ['"Well," he said', 'a 5" nail', '"never closed']
    content = "text\tid\n" + "".join(f"{text}\t1\n" for text in texts)
    assert ingest_file(pm, "in.tsv", content).texts() == texts


def literal_tsv(texts):
    return "id\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts))


OPEN_QUOTE = ['"Come in, he called.', "Nobody came.", 'Later: no."']


@pytest.mark.parametrize("lines_before", [0, 40_000])
@pytest.mark.parametrize("sign", ['"Why?" she asked', 'a 5" nail'])
def test_a_quote_in_tsv_joins_no_rows(pm, sign, lines_before):
    for texts in ([*OPEN_QUOTE, '"Halt!"', sign], [sign, *OPEN_QUOTE, '"Halt!"']):
        texts = ["plain"] * lines_before + texts
        assert ingest_file(pm, "in.tsv", literal_tsv(texts)).texts() == texts


def test_what_shows_the_kind_of_tsv_may_lie_in_the_next_batch(pm):
    texts = ["a" * 250_000, '"Halt!"', "b" * 20_000, '"Why?" she asked']
    assert ingest_file(pm, "in.tsv", literal_tsv(texts)).texts() == texts


@pytest.mark.parametrize(
    ("texts", "as_csv"),
    [(OPEN_QUOTE, ["Come in, he called.\n1\tNobody came.\n2\tLater: no."]), (['"a"', "b"], "ab")],
)
def test_tsv_that_can_be_read_both_ways_needs_the_option(pm, texts, as_csv):
    message = refusal(pm, "in.tsv", literal_tsv(texts), "--on-error", "skip")
    assert "in.tsv:2:" in message
    assert "--quotes csv or --quotes none" in message
    assert ingest(pm, "in.tsv", "--quotes", "none").texts() == texts
    assert ingest(pm, "in.tsv", "--quotes", "csv").texts() == list(as_csv)


@pytest.mark.parametrize(
    "content",
    ['id\ttext\n1\t"a,"\n2\tb\n', '"id"\t"text"\n1\t"a,"\n2\t"b"', 'id\ttext\n1\t"a,"\n2\t"b"\n'],
)
def test_tsv_as_writers_quote_it(pm, content):
    assert ingest_file(pm, "in.tsv", content).texts() == ["a,", "b"]


def test_the_quotes_option_holds_for_any_delimiter(pm):
    assert "--quotes none" in refusal(pm, "in.csv", 'id,text\n1,"a" b\n')
    assert ingest(pm, "in.csv", "--quotes", "none").texts() == ['"a" b']
    assert "begins with a quote" in refusal(pm, "in.tsv", literal_tsv(['"a" b']), "--quotes", "csv")


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("n,kind,body\n1,map,north\n2,text,hello\n3,map,south\n", "n, kind, body"),
        ("Our list\n\nkind;body\ntext;hello\nmap;south\n", "kind, body"),
        ("n,kind,\n\n1,Text,\n\n2,map,\n", "n, kind"),
        ("n\tbody\n1\tsound,text,maps\n2\tmore\n", "n, body"),
        ('n,body\n1,"first\ntext\nlast"\n2,more\n', "n, body"),
        ("kind\nmap\ntext\nsound\n", "kind"),
    ],
)
def test_a_record_is_not_taken_for_the_header(pm, content, columns):
    assert f"header has: {columns}" in refusal(pm, "in.csv", content)


@pytest.mark.parametrize("title", ["Our export, of May\n", "Made by,us\nIn,May\n\n", "# a,b\n"])
def test_the_lines_above_a_header_are_counted(pm, title):
    store = ingest_file(pm, "in.csv", title + CSV)
    assert store.texts() == TEXTS
    assert store.summary["title_lines"] == len(title.strip().split("\n"))


NESTED = {"a": {"b": "1"}, "c.d": "2", "m": [{"t": ["3", "4"]}, {"t": None}, {"t": ["5"]}]}


@pytest.mark.parametrize(("path", "texts"), [("a.b", "1"), ("c.d", "2"), ("m[].t[]", "345")])
def test_field_paths(pm, path, texts):
    assert ingest_file(pm, "in.jsonl", jsonl([NESTED]), "--field", path).texts() == list(texts)


def test_empty_texts_are_counted_and_the_end_token_is_in_the_length(pm):
    store = ingest_file(pm, "in.jsonl", jsonl(["a", "", {"text": None}, "bc"]))
    assert store.documents() == [[97, END], [98, 99, END]]
    assert store.summary["empty"] == 2
    assert ingest(pm, "in.jsonl", "--bare").documents() == [[97], [98, 99]]


def nested(depth):
    return '{"text": "a", "deep": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"


REFUSALS = [
    (
        "a.jsonl",
        jsonl([{"id": "7", "content": "some words"}]),
        [],
        'a.jsonl:1: no field "text" (this record has: id, content). Try --field content.',
    ),
    ("a.jsonl", jsonl([{"Text": "a", "url": "longer"}]), [], "Try --field Text."),
    ("a.jsonl", jsonl([{"messages": []}]), [], "Try --chat"),
    ("a.jsonl", jsonl([NESTED]), ["--field", "a.x"], '"a.x" (this object has: b). Try --field a.b'),
    ("a.jsonl", jsonl([NESTED]), ["--field", "m.t"], '"m" is a list, not an object. Write []'),
    ("a.jsonl", jsonl([{"text": 7}]), [], "is a number, not text"),
    ("a.jsonl", jsonl("ab") + b'{"text": "c\n', [], "a.jsonl:3: broken JSON"),
    ("a.txt", "{'text': 'a'}", [], "a key in double quotes"),
    ("a.json", '[\n{"text":\n"a" "b"}]', [], "a.json:3: broken JSON at byte 5"),
    ("a.json", '[{"text": "a"},\n', ["--on-error", "skip"], "truncated"),
    ("a.json", '[{"text": "a"}, {"te', ["--on-error", "skip"], "truncated"),
    ("a.json", '[{"text": "a"} {"text": "b"}]', [], "expected a comma"),
    ("a.jsonl", nested(513), [], "limit of 512"),
    ("a.json", "[" * 100_000, [], "limit of 512"),
    ("a.csv", "Title\nid;body\n1;some words\n", [], "header has: id, body). Try --field body."),
    ("a.csv", "text,text\na,b\n", [], "two columns"),
    (
        "a.csv",
        'id,text\n1,"a\nb"\n2,c,d\n',
        [],
        "a.csv:4: the row has 3 cells, but the header has 2",
    ),
    ("a.csv", "text,id\na,1\ncut sh", [], "a.csv:3: the row has 1 cell"),
    ("a.csv", 'id,text\n1,"cut sh', [], "a.csv:2: cell 2 begins with a quote"),
    ("a.fasta", "@read\nACGT\n+\nIIII\n", [], "a.fasta:1: FASTA begins with a line such as >name"),
    ("a.txt", "abcd".encode("utf-16")[:-1], [], "truncated"),
    (
        "a.jsonl",
        jsonl([{"body": "a"}]),
        ["--on-error", "skip"],
        'reject: a.jsonl:1: no field "text"',
    ),
]


@pytest.mark.parametrize(
    ("name", "content", "arguments", "words"), REFUSALS, ids=[case[3] for case in REFUSALS]
)
def test_refusals_name_the_place_and_the_cause(pm, name, content, arguments, words):
    assert words in refusal(pm, name, content, *arguments)


def test_the_deepest_json_that_is_allowed(pm):
    assert ingest_file(pm, "in.jsonl", nested(512)).texts() == ["a"]


def test_skipped_records_are_listed_and_leave_no_part_behind(pm):
    content = jsonl([{"t": ["a"]}, {"t": ["b", "", 3]}]) + b"junk\n" + jsonl([{"t": ["c"]}])
    store = ingest_file(pm, "in.jsonl", content, "--field", "t[]", "--on-error", "skip")
    assert store.texts() == ["a", "c"]
    assert (store.summary["rejects"], store.summary["empty"]) == (2, 0)
    assert store.rows("SELECT * FROM rejects") == [
        (1, 2, 'the field "t[]" is a number, not text'),
        (1, 3, "broken JSON at byte 1: expected a value, found j"),
    ]


def test_a_record_has_a_limit_on_its_values(pm):
    items = gzip.compress(b"0," * 2**20) * 17
    content = gzip.compress(b'{"a": [') + items + gzip.compress(b'0], "text": "a"}\n' + jsonl("b"))
    assert "in.gz:1: the record holds more than the limit of 16,777,216 values" in refusal(
        pm, "in.gz", content
    )
    assert ingest(pm, "in.gz", "--on-error", "skip").texts() == ["b"]


def test_a_record_has_a_limit(pm):
    mebibyte = gzip.compress(b"a" * 2**20)
    content = gzip.compress(b'{"text": "') + mebibyte * 257 + gzip.compress(b'"}\n' + jsonl("b"))
    assert "in.gz:1: the record is longer than the limit of 256 MiB" in refusal(
        pm, "in.gz", content
    )
    store = ingest(pm, "in.gz", "--on-error", "skip")
    assert store.texts() == ["b"]
    assert store.column("SELECT line FROM rejects UNION ALL SELECT line FROM documents") == [1, 2]
