"""Reads the chains of one split of a pack store, as docs/stores.md describes them."""

import os
import sqlite3
import struct
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from ._commands import run

SPLITS = ("train", "val")


class Pack(NamedTuple):
    """Each array has an entry for each token."""

    tokens: np.ndarray
    masks: np.ndarray
    starts: np.ndarray  # whether a document starts here


class Split:
    """Holds no open file, so a copy in another process works as it is."""

    def __init__(self, path: str | os.PathLike[str], name: str) -> None:
        if name not in SPLITS:
            raise ValueError(f"split={name!r}: it must be 'train' or 'val'")
        self.path, self.name = Path(path).absolute(), name
        # pm-store refuses what is no store, and one that is unfinished or of another format.
        facts = run("pm-store", "stats", self.path)
        if facts["kind"] != "packs":
            raise RuntimeError(
                f"{self.path}: this is a {facts['kind']} store, but a pack store is needed here. "
                "pm-pack makes one."
            )
        self.vocab_size: int = facts["vocab_size"]
        self.fingerprint: str = facts["fingerprint"]
        totals = facts["splits"].get(name, {})
        if not totals.get("packs"):
            way_out = "Pack again with --val 0.01" if name == "val" else "Use split='val'"
            raise RuntimeError(f"{self.path}: no {name} split. {way_out}.")
        first = 1 if name == "train" else facts["packs"] - totals["packs"] + 1
        with self._open() as store:
            heads = store.execute(
                "SELECT id FROM packs WHERE split = ? AND chain_id = id ORDER BY id", (name,)
            )
            firsts = np.fromiter((head for (head,) in heads), np.int64)
            (last,) = store.execute("SELECT max(id) FROM packs").fetchone()
        if (len(firsts), *firsts[:1], last) != (totals["chains"], first, facts["packs"]):
            raise self._damaged("its packs do not add up to its totals")
        self._bounds = np.append(firsts, first + totals["packs"])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def read(self, groups: Iterable[np.ndarray]) -> Iterator[list[Pack]]:
        """The packs of each group of chains, which count from 0."""
        with self._open() as store:
            for chains in groups:
                spans = [range(*self._bounds[chain : chain + 2]) for chain in chains]
                yield [self._read_pack(store, pack) for span in spans for pack in span]

    def _damaged(self, cause: object) -> RuntimeError:
        return RuntimeError(
            f"{self.path}: the store is damaged: {cause}. "
            "Restore a copy, or run pm-pack --force again."
        )

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self.path.open("rb").close()  # SQLite would not say why it cannot
        uri = self.path.as_uri() + "?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as store:
                store.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
                found = store.execute("SELECT value FROM meta WHERE key = 'fingerprint'")
                if found.fetchone() != (self.fingerprint,):
                    raise RuntimeError(
                        f"{self.path}: it was replaced while in use. Make a new PackDataset."
                    )
                yield store
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None

    def _read_pack(self, store: sqlite3.Connection, pack: int) -> Pack:
        found = store.execute(
            "SELECT p.tokens, targets, chain_id, segments, checksum, t.tokens, mask"
            " FROM packs p JOIN pack_tokens t ON pack_id = id WHERE id = ?",
            (pack,),
        ).fetchone()
        if found is None:
            raise self._damaged(f"pack {pack} is missing")
        *row, checksum, tokens, mask = found
        segments = store.execute(
            "SELECT start, length, document_id, document_start, carried FROM segments"
            " WHERE pack_id = ? ORDER BY start",
            (pack,),
        ).fetchall()
        try:
            table = b"".join(struct.pack("<5q", *segment) for segment in segments)
            digest = xxh3_64_intdigest(struct.pack("<6q", pack, SPLITS.index(self.name), *row))
            for part in (table, tokens) if mask is None else (table, tokens, mask):
                digest = xxh3_64_intdigest(memoryview(part), digest)
            sound = digest == checksum % 2**64
        except (TypeError, struct.error):  # a value of another type
            sound = False
        if not sound:
            raise self._damaged(f"pack {pack} fails its checksum")

        ids = np.frombuffer(tokens, "<u2" if self.vocab_size <= 65536 else "<u4")
        masks, starts = np.ones(len(ids), bool), np.zeros(len(ids), bool)
        if mask is not None:
            masks[:] = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")[: len(ids)]
        starts[[start for start, *_, offset, carried in segments if not (carried and offset)]] = 1
        return Pack(ids, masks, starts)
