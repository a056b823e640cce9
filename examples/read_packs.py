"""Reads a pack store into PyTorch batches: python read_packs.py packs.db

It stays for the scripts that import it. packmamba.PackDataset replaces it: this one verifies no
checksum, and splits carried documents.
"""

import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch


def batches(path: str, packs_per_batch: int = 8) -> Iterator[dict[str, torch.Tensor]]:
    store = sqlite3.connect(Path(path).resolve().as_uri() + "?immutable=1", uri=True)
    (width,) = store.execute("SELECT value FROM meta WHERE key = 'token_bytes'").fetchone()
    pack_ids = [row[0] for row in store.execute("SELECT id FROM packs WHERE split = 'train'")]
    for first in range(0, len(pack_ids), packs_per_batch):
        span = pack_ids[first], pack_ids[min(first + packs_per_batch, len(pack_ids)) - 1]
        where = "WHERE pack_id BETWEEN ? AND ? ORDER BY pack_id"
        tokens, wanted = [], []
        for blob, mask in store.execute(f"SELECT tokens, mask FROM pack_tokens {where}", span):
            tokens.append(np.frombuffer(blob, f"<u{width}").astype(np.int64))
            bits = np.frombuffer(mask or b"\xff" * len(blob), np.uint8)
            wanted.append(np.unpackbits(bits, count=len(tokens[-1]), bitorder="little"))
        lengths = [n for (n,) in store.execute(f"SELECT length FROM segments {where}, start", span)]
        cu_seqlens = torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32)
        input_ids = torch.from_numpy(np.concatenate(tokens))
        labels = input_ids.masked_fill(torch.from_numpy(np.concatenate(wanted) == 0), -100)
        labels[cu_seqlens[:-1]] = -100  # nothing predicts a document's first token
        yield {"input_ids": input_ids[None], "labels": labels[None], "cu_seqlens": cu_seqlens}


if __name__ == "__main__":
    print(next(batches(sys.argv[1])))
