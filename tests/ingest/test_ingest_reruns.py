"""Threads, shards, repeats, and running again after a finish, a failure or a kill."""

import contextlib
import gzip
import os
import random
import signal
import sqlite3
import subprocess
import time

import pytest

from tests.ingest.stores import TEXTS, Store, ingest, ingest_file, jsonl, write

PAIR = ("--prompt-field", "q", "--completion-field", "a")
COMMAND = ("ingest", "-o", "out.db")


def numbered(count, seed=0):
    rng = random.Random(seed)
    return [f"{rng.randrange(count)} " * rng.randrange(1, 3) * 20 for _ in range(count)]


def test_threads_change_nothing(pm):
    texts = numbered(10_000)
    write(pm, {"a.jsonl": jsonl(texts[:7000]), "b.jsonl": jsonl(texts[7000:])})
    prints = set()
    for threads in (1, 2, 7):
        store = ingest(pm, "a.jsonl", "b.jsonl", "--threads", threads, "--dedup")
        assert store.texts() == list(dict.fromkeys(texts))
        assert store.summary["duplicates"] == len(texts) - len(set(texts)) > 0
        prints.add(store.summary["fingerprint"])
    assert len(prints) == 1


def test_the_fingerprint_follows_content_order_and_boundaries(pm):
    corpora = [["a", "bc"], ["bc", "a"], ["ab", "c"], ["a", "bd"], ["a", "bc"]]
    prints = [
        ingest_file(pm, f"{i}.jsonl", jsonl(texts), "--bare").summary["fingerprint"]
        for i, texts in enumerate(corpora)
    ]
    assert len(set(prints)) == 4
    assert prints[0] == prints[4]


def test_the_first_of_several_faults_is_reported(pm):
    lines = jsonl(numbered(10_000)).splitlines()
    lines[4999] = lines[5000] = lines[9000] = b"{"
    write(pm, {"in.gz": gzip.compress(b"\n".join(lines), 1)[:-3]})
    assert "in.gz:5000: broken JSON" in pm.fails(*COMMAND, "in.gz", "--threads", 7)


@pytest.mark.parametrize(("files", "shards"), [(1, 3), (2, 5), (5, 2), (3, 3)])
def test_shards_share_every_document_once(pm, files, shards):
    texts = [str(i) for i in range(300)]
    write(pm, {f"in/{i}.jsonl": jsonl(texts[i::files]) for i in range(files)})
    write(pm, {"in/unnamed": jsonl(["extra"])})
    parts = []
    for shard in range(shards):
        write(pm, {f"in/{shard}-job.out": "log"})
        parts.append(ingest(pm, "in", "--shard", f"{shard}/{shards}", output=f"in/{shard}.db"))
    assert sorted(text for part in parts for text in part.texts()) == sorted([*texts, "extra"])
    assert min(part.summary["documents"] for part in parts) >= 300 // shards // 2


def test_an_idle_shard_is_a_store_too(pm):
    write(pm, {"in.jsonl": jsonl("a")})
    for shard in range(2):
        ingest(pm, "in.jsonl", "--shard", f"{shard}/2", output=f"{shard}.db")
    pm("pack", "-o", "packs.db", "0.db", "1.db")
    assert Store(pm.folder / "packs.db").column("SELECT count(*) FROM documents") == [1]


def stamp(pm):
    status = (pm.folder / "out.db").stat()
    return status.st_ino, status.st_mtime_ns, sorted(os.listdir(pm.folder))


def test_a_finished_store_is_left_alone(pm):
    write(pm, {"in.jsonl": jsonl(["ab"]), "copy.jsonl": jsonl(["ab"]), "more.jsonl": jsonl("abc")})
    pm(*COMMAND, "in.jsonl")
    before = stamp(pm)
    assert before[2] == ["copy.jsonl", "in.jsonl", "more.jsonl", "out.db"]
    for same in (["in.jsonl"], ["in.jsonl", "--threads", 3], ["copy.jsonl", "--field", "text"]):
        assert "up to date" in pm(*COMMAND, *same).stdout
    assert "other options. Add --force" in pm.fails(*COMMAND, "in.jsonl", "--bare")
    assert "other input. Add --force" in pm.fails(*COMMAND, "more.jsonl")
    times = (pm.folder / "in.jsonl").stat()
    write(pm, {"in.jsonl": jsonl(["xy"])})
    os.utime(pm.folder / "in.jsonl", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "other input" in pm.fails(*COMMAND, "in.jsonl")
    pm.fails(*COMMAND, "in.jsonl", "--force", "--field", "wrong")
    assert stamp(pm) == before
    assert ingest(pm, "in.jsonl").texts() == ["xy"]


def test_a_pipe_is_compared_by_its_content(pm):
    pm(*COMMAND, "-", input=jsonl("ab"))
    assert "up to date" in pm(*COMMAND, "-", input=jsonl("ab")).stdout
    assert "--force" in pm.fails(*COMMAND, "-", input=jsonl("ac"))


def test_other_files_are_not_overwritten(pm):
    write(pm, {"in.jsonl": jsonl("a"), "out.db": "precious"})
    assert "not a corpus store" in pm.fails(*COMMAND, "in.jsonl")
    assert "both an input and the output" in pm.fails(*COMMAND, "out.db", "--force")
    assert "folder" in pm.fails("ingest", "-o", ".", "in.jsonl", "--force")
    assert (pm.folder / "out.db").read_text() == "precious"


def wait_for_partial(pm, process, size):
    """Returns the unfinished store's size once it is above `size`, or None if the command ends."""
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            found = (pm.folder / "out.db.partial").stat().st_size
            if found > size:
                return found
        time.sleep(0.001)
    return None


def interrupt_after_a_commit(pm, arguments, signal_number):
    """Holds the command still until a commit is due, and ends it when it has written on."""
    for _ in range(10):  # on a busy machine it may finish before the test gets its turn
        process = pm.start(*COMMAND, *arguments)
        if wait_for_partial(pm, process, 2**20):
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.55)
            size = wait_for_partial(pm, process, 0) if not (pm.folder / "out.db").exists() else 0
            process.send_signal(signal.SIGCONT)
            wait_for_partial(pm, process, (size or 0) + 4 * 2**20)
            process.send_signal(signal_number)
        process.communicate()
        if not (pm.folder / "out.db").exists():
            return process.returncode
        (pm.folder / "out.db").unlink()
    pytest.fail("the command always finished before it could be interrupted")


@pytest.fixture(scope="module")
def long_input(session_pm):
    """Some 30 MB in several files, with repeats, rejects and bad text all along."""
    files = {
        f"long/{i}.jsonl.gz": gzip.compress(
            b"".join(
                jsonl({"q": "?", "a": a} for a in (f"{i} {j}" + "x" * 8000, str(j), "\ud800", ""))
                + b"junk\n"
                for j in range(1200)
            ),
            1,
        )
        for i in range(3)
    }
    write(session_pm, files | {"long/README": "notes"})
    arguments = (session_pm.folder / "long", "--dedup", "--on-error", "skip", *PAIR)
    return arguments, ingest(session_pm, *arguments, output="long.db")


@pytest.mark.parametrize(("threads", "signal_number"), [(1, signal.SIGKILL), (3, signal.SIGTERM)])
def test_an_interrupted_run_goes_on_to_the_same_store(pm, long_input, threads, signal_number):
    arguments, whole = long_input
    status = interrupt_after_a_commit(pm, (*arguments, "--threads", threads), signal_number)
    assert status == (-9 if signal_number == signal.SIGKILL else 128 + signal_number)
    for name in ("out.db", "out.db.partial"):
        assert "unfinished" in pm.fails("pack", "-o", "packs.db", name)
    assert "--force" in pm.fails(*COMMAND, *arguments, "--bare")

    summary = pm.json(*COMMAND, *arguments)
    assert 0 < summary["resumed_documents"] < summary["documents"]
    for key in ("fingerprint", "empty", "duplicates", "rejects", "lone_surrogates", "text_bytes"):
        assert summary[key] == whole.summary[key]
    for table in ("sources", "documents", "token_blocks", "rejects", "passed_over"):
        sql = f"SELECT * FROM {table}"
        same = Store(pm.folder / "out.db").rows(sql) == whole.rows(sql)
        assert same, table
    pm("store", "verify", "out.db")
    assert os.listdir(pm.folder) == ["out.db"]


def test_input_that_changed_after_a_kill_is_read_again(pm):
    content = jsonl(["a" * 10_000] * 3000)
    write(pm, {"in.jsonl": content})
    interrupt_after_a_commit(pm, ["in.jsonl"], signal.SIGKILL)
    write(pm, {"in.jsonl": content.replace(b"aa", b"bb", 1)})
    summary = pm.json(*COMMAND, "in.jsonl")
    assert summary["resumed_documents"] == 0
    assert summary["fingerprint"] == ingest(pm, "in.jsonl").summary["fingerprint"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_silent_pipe_can_be_stopped_and_has_the_output_to_itself(pm, threads):
    process = pm.start(*COMMAND, "-", "--threads", threads, stdin=subprocess.PIPE)
    assert wait_for_partial(pm, process, 0)
    assert "in use" in pm.fails(*COMMAND, "-", "--force", input=jsonl("a"))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert "stopped by SIGINT" in process.communicate()[1]
    assert os.listdir(pm.folder) == []


@pytest.mark.parametrize(
    "arguments",
    [
        "--shard 2/2",
        "--shard 1",
        "--shard 0/2x",
        "--prompt-field a",
        "--chat auto --bare",
        "--vocab-size 4 --tokenizer bytes",
        "--format lines --field a",
        "--encoding klingon",
    ],
)
def test_wrong_usage(pm, arguments):
    pm.fails(*COMMAND, "-", *arguments.split(), status=2)


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE documents SET length = length + 3 - 2 * id WHERE id < 3",
        "UPDATE documents SET length = 1 << 40 WHERE id = 2",
        "UPDATE documents SET length = -1 WHERE id = 2",
        "UPDATE documents SET masked = 1 - masked WHERE id = 2",
        "UPDATE documents SET source_id = 2 WHERE id = 2",
        "UPDATE documents SET hash_low = 0 WHERE id = 2",
        "UPDATE documents SET line = 'x' WHERE id = 2",
        "DELETE FROM documents WHERE id = 2",
        "DELETE FROM token_blocks",
        "INSERT INTO token_blocks VALUES (9, x'0100', NULL)",
        "UPDATE token_blocks SET tokens = zeroblob(length(tokens))",
        "UPDATE token_blocks SET tokens = substr(tokens, 2)",
        "UPDATE token_blocks SET mask = NULL",
        "UPDATE token_blocks SET mask = x'ff'",
        "UPDATE meta SET value = 1 << 50 WHERE key = 'documents'",
        "UPDATE meta SET value = printf('%032d', 0) WHERE key = 'fingerprint'",
    ],
)
def test_a_damaged_store_is_refused(pm, sql):
    content = jsonl({"q": "?", "a": text} for text in TEXTS)
    store = ingest_file(pm, "in.jsonl", content, *PAIR)
    with contextlib.closing(sqlite3.connect(store.path)) as database, database:
        database.execute(sql)
    assert "damaged" in pm.fails("store", "verify", "out.db")
