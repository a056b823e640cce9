#!/usr/bin/env python3
"""Measures pm-pack on the PackMamba paper's mix of lengths, beside TRL and a plain copy.

    make test-programs && python3 tools/peers/pack.py [padding] [plan] [write]

`plan` compares with TRL if it can be imported. `write` needs four times its tokens' bytes of
free disk, and removes its files.
"""

import argparse
import json
import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

BIN = Path(os.environ.get("PM_BIN", Path(__file__).resolve().parents[2] / "build/bin"))
PROBE = BIN.parent / "tests/pack/probe_pack"
LENGTH, MEAN_LENGTH, MILLION = 4096, 646, 1_000_000
PAPER = {"best-fit": "", "greedy": "0.41%", "sequential": "19.1%"}


class Cost(NamedTuple):
    output: bytes
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def run(*command: object) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command[0]} failed")
    seconds = time.perf_counter() - started
    return Cost(output, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def plan(count: int, strategy: str = "best-fit") -> dict[str, Any]:
    cost = run(PROBE, "plan", count, strategy)
    return json.loads(cost.output) | {"peak_bytes": cost.peak_bytes}


def padding_percent(packs: int, tokens: int) -> float:
    return 100 * (1 - tokens / (packs * LENGTH))


def measure_padding() -> None:
    print(f"\nPadding of 1M documents at length {LENGTH}")
    for strategy, paper in PAPER.items():
        result = plan(MILLION, strategy)
        spare = result["packs"] - -(-result["tokens"] // LENGTH)
        percent = padding_percent(result["packs"], result["tokens"])
        note = f"; the paper has {paper}" if paper else ""
        print(f"  {strategy:10} {percent:8.4f}%, {spare:,} packs above the lower bound{note}")


def measure_trl(our_seconds: float) -> None:
    try:
        import numpy
        import pyarrow
        import trl
        from trl.data_utils import _pack_bfd
    except ImportError as error:
        print(f"  TRL skipped: {error}")
        return
    # Its packing function alone, on lists of nulls, so that it has no tokens to move.
    lengths = numpy.frombuffer(run(PROBE, "lengths", MILLION).output, numpy.uint32)
    offsets = numpy.concatenate([[0], lengths.cumsum()]).astype(numpy.int32)
    tokens = int(offsets[-1])
    table = pyarrow.table({"ids": pyarrow.ListArray.from_arrays(offsets, pyarrow.nulls(tokens))})
    for batch in (1000, MILLION):
        started = time.process_time()
        parts = (table.slice(first, batch) for first in range(0, MILLION, batch))
        packs = sum(len(_pack_bfd(part, LENGTH)) for part in parts)
        seconds = time.process_time() - started
        print(
            f"  TRL {trl.__version__} in batches of {batch:,}: {seconds:.2f} s, "
            f"{seconds / our_seconds:.0f}x ours, {padding_percent(packs, tokens):.4f}% padding"
        )


def measure_plan(largest: int) -> None:
    print("\nPlanning, in CPU time")
    for count in (largest // 10, largest):
        result = plan(count)
        print(
            f"  {count:>11,} documents: {result['seconds']:6.2f} s, "
            f"{1e9 * result['seconds'] / count:.0f} ns and "
            f"{result['peak_bytes'] / count:.1f} bytes each"
        )
    seconds = plan(MILLION)["seconds"]
    print(f"  {MILLION:>11,} documents: {seconds:6.3f} s")
    measure_trl(seconds)


def time_query(store: Path) -> float:
    started = time.perf_counter()
    with closing(sqlite3.connect(store)) as database:
        database.execute("SELECT * FROM pack_stats").fetchall()
    return time.perf_counter() - started


def measure_write(tokens: int, parent: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        corpus, copy, store = (Path(folder, name) for name in ("corpus.db", "copy", "packs.db"))
        run(PROBE, "corpus", tokens // MEAN_LENGTH, corpus)
        copies, writes = [], []
        for _ in range(rounds):
            store.unlink(missing_ok=True)
            copies.append(
                run("dd", f"if={corpus}", f"of={copy}", "bs=1M", "conv=fsync", "status=none")
            )
            copy.unlink()
            writes.append(run(BIN / "pm-pack", "-o", store, "--json", corpus))
        copied = min(cost.seconds for cost in copies)
        written = min(writes, key=lambda cost: cost.seconds)
        tokens = json.loads(written.output)["tokens"]
        print(
            f"\nWriting {tokens:,} tokens, best of {rounds}\n"
            f"  {written.seconds:.2f} s ({written.cpu_seconds:.2f} s of CPU), "
            f"{written.seconds / copied:.1f}x a synced copy ({copied:.2f} s)\n"
            f"  {written.peak_bytes / 2**20:.0f} MiB of memory; the store is "
            f"{100 * (store.stat().st_size / (2 * tokens) - 1):.1f}% larger than its tokens\n"
            f"  pack_stats answers in {1000 * time_query(store):.1f} ms; a rerun takes "
            f"{1000 * run(BIN / 'pm-pack', '-o', store, corpus).seconds:.0f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["padding", "plan", "write"])
    parser.add_argument("--documents", type=int, default=100 * MILLION, help="for plan")
    parser.add_argument("--tokens", type=int, default=2**30, help="for write")
    parser.add_argument("--rounds", type=int, default=3, help="for write")
    parser.add_argument("--folder", default=".", help="where write puts its files")
    options = parser.parse_args()
    if unknown := set(options.parts) - {"padding", "plan", "write"}:
        parser.error(f"no such part: {unknown.pop()}")
    if "padding" in options.parts:
        measure_padding()
    # Before TRL is loaded: a child's peak memory starts from its parent's.
    if "write" in options.parts:
        for tokens in (options.tokens // 4, options.tokens):
            measure_write(tokens, options.folder, options.rounds)
    if "plan" in options.parts:
        measure_plan(options.documents)


if __name__ == "__main__":
    main()
