"""Times pm-ingest end to end beside `tokenizers` and tiktoken, then on more and more threads.

pm-ingest is timed as a whole process: it loads the tokenizer, parses JSON lines, tokenizes, and
writes and syncs the store. The peers are timed on encoding alone, with the texts already in memory.
"""

import argparse
import json
import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ["RAYON_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"
PEER_BATCH = 256


class Timing(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    tokens: int
    peak_bytes: int = 0
    fingerprint: str = ""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="the .jsonl.xz that corpus.py writes")
    add("tokenizer", type=Path, help="gpt-neox's tokenizer.json")
    add("--bin", type=Path, default=os.environ.get("PM_BIN", "build/bin"), help="holds pm-ingest")
    add("--parts", default="peers,scaling", help="which to run (default: both)")
    add("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    add(
        "--repeats",
        type=int,
        default=3,
        help="each figure is the best of these; tokenizers runs once",
    )
    add("--scaling-mb", type=float, default=1000, help="the corpus is repeated to this size")
    add("--threads", default="1,2,4,8,16", help="the thread counts for scaling")
    add("--folder", type=Path, help="where files go meanwhile (default: the temporary folder)")
    return parser.parse_args()


def time_ingest(options: argparse.Namespace, lines: Path, threads: int) -> Timing:
    with tempfile.TemporaryDirectory(dir=lines.parent) as folder:
        command = [options.bin / "pm-ingest", "-o", f"{folder}/corpus.db", "--bare", "--json"]
        command += ["--tokenizer", options.tokenizer, "--threads", str(threads), lines]
        with open(f"{folder}/out", "w+b") as out, open(f"{folder}/log", "w+b") as log:
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=out, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(Path(log.name).read_text())
        summary = json.loads(Path(out.name).read_text())
    cpu_seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    return Timing(seconds, cpu_seconds, summary["tokens"], peak, summary["fingerprint"])


def time_peer(count_tokens: Callable[[list[str]], int], texts: list[str]) -> Timing:
    wall, cpu = time.perf_counter(), time.process_time()
    starts = range(0, len(texts), PEER_BATCH)
    tokens = sum(count_tokens(texts[start : start + PEER_BATCH]) for start in starts)
    return Timing(time.perf_counter() - wall, time.process_time() - cpu, tokens)


def open_tokenizers(path: Path) -> Callable[[list[str]], int]:
    import tokenizers

    peer = tokenizers.Tokenizer.from_file(str(path))
    peer.encode_special_tokens = True
    return lambda batch: sum(map(len, peer.encode_batch_fast(batch, add_special_tokens=False)))


def open_tiktoken(path: Path) -> Callable[[list[str]], int]:
    """It has no normalizer and no added tokens, so it does less work, and its ids differ."""
    import tiktoken

    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible}
    byte_of |= {chr(0x100 + index): byte for index, byte in enumerate(hidden)}
    vocab: dict[str, Any] = json.loads(path.read_text("utf-8"))["model"]["vocab"]
    ranks = {bytes(byte_of[c] for c in token): rank for token, rank in vocab.items()}
    peer = tiktoken.Encoding("peer", pat_str=GPT2_PATTERN, mergeable_ranks=ranks, special_tokens={})
    return lambda batch: sum(len(peer.encode_to_numpy(t, disallowed_special=())) for t in batch)


def compare_with_peers(options: argparse.Namespace, lines: Path) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with lines.open("rb") as file:
        texts = [json.loads(line)["text"] for line in file]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    tiktoken_peer = open_tiktoken(options.tokenizer)
    runs: dict[str, list[Timing]] = {"pm-ingest": [], "tiktoken": []}
    for _ in range(options.repeats):
        runs["pm-ingest"].append(time_ingest(options, lines, 1))
        runs["tiktoken"].append(time_peer(tiktoken_peer, texts))
    runs["tokenizers"] = [time_peer(open_tokenizers(options.tokenizer), texts)]
    if runs["pm-ingest"][0].tokens != runs["tokenizers"][0].tokens:
        sys.exit(f"the token counts differ: {runs}")
    clock = f"{options.clock}_seconds"
    best = {name: min(getattr(run, clock) for run in timings) for name, timings in runs.items()}
    print(f"One core, {megabytes:.1f} MB of text, {len(texts)} documents, {options.clock} time")
    print(f"{'':12}{'tokens':>12}{'seconds':>9}{'MB/s':>8}  pm-ingest is")
    for name, seconds in best.items():
        figures = f"{runs[name][0].tokens:12}{seconds:9.2f}{megabytes / seconds:8.1f}"
        print(f"{name:12}{figures}  {seconds / best['pm-ingest']:.1f}x")


def time_plain_write(folder: Path, size: int) -> float:
    block = os.urandom(1 << 20)
    with tempfile.TemporaryFile(dir=folder) as file:
        started = time.perf_counter()
        for _ in range(size >> 20):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
        return time.perf_counter() - started


def show_scaling(options: argparse.Namespace, lines: Path) -> None:
    large = lines.with_name("large.jsonl")
    with large.open("wb") as output:
        while output.tell() < options.scaling_mb * 1e6:
            with lines.open("rb") as copy:
                shutil.copyfileobj(copy, output)
        output.flush()
        os.fsync(output.fileno())
        megabytes = output.tell() / 1e6
    print(f"{megabytes:.0f} MB of JSON lines on {len(os.sched_getaffinity(0))} cores, wall time")
    print(
        f"{'threads':>7}{'seconds':>9}{'MB/s':>8}{'speed-up':>10}{'busy cores':>12}{'peak MB':>9}"
    )
    runs = []
    for threads in map(int, options.threads.split(",")):
        run = min(
            time_ingest(options, large, threads) for _ in range(min(options.repeats, threads))
        )
        runs.append(run)
        seconds = run.wall_seconds
        print(
            f"{threads:7}{seconds:9.2f}{megabytes / seconds:8.0f}"
            f"{runs[0].wall_seconds / seconds:9.1f}x{run.cpu_seconds / seconds:12.1f}"
            f"{run.peak_bytes / 1e6:9.0f}",
            flush=True,
        )
    if len({run.fingerprint for run in runs}) > 1:
        sys.exit("the fingerprint depends on the number of threads")
    floor = time_plain_write(lines.parent, 2 * runs[0].tokens)
    print(f"Writing and syncing the tokens as a plain file takes {floor:.2f} seconds.\n")


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        lines = Path(folder) / "corpus.jsonl"
        with lzma.open(options.corpus) as packed, lines.open("wb") as plain:
            shutil.copyfileobj(packed, plain)
        # Scaling goes first: a child's peak memory starts from its parent's, which the peers swell.
        if "scaling" in options.parts:
            show_scaling(options, lines)
        if "peers" in options.parts:
            compare_with_peers(options, lines)


if __name__ == "__main__":
    main()
