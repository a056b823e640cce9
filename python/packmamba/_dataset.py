"""A pack store as a PyTorch data set: which chains make up each item, and the item's tensors."""

import math
import os
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from ._store import Pack, Split

IGNORED = -100
_FILLER = Pack(np.zeros(2, np.uint16), np.array([False, False]), np.array([True, False]))


def _whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    if not isinstance(value, (int, np.integer)) or not least <= value <= most:
        limit = f"to {most}" if most < math.inf else "up"
        raise ValueError(f"{name}={value!r}: it must be a whole number from {least} {limit}")
    return int(value)


def _place_in_job() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # before init_process_group
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def _item(packs: list[Pack]) -> dict[str, Tensor]:
    tokens, masks, starts = map(np.concatenate, zip(*packs or [_FILLER], strict=True))
    tokens, offsets, documents = tokens.astype(np.int64), starts.nonzero()[0], starts.cumsum() - 1
    arrays = {
        "input_ids": tokens[None],
        "labels": np.where(masks & ~starts, tokens, IGNORED)[None],
        "position_ids": (np.arange(len(tokens)) - offsets[documents])[None],
        "seq_idx": documents.astype(np.int32)[None],
        "cu_seqlens": np.append(offsets, len(tokens)).astype(np.int32),
    }
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


class PackDataset(IterableDataset):
    """An item is a whole batch of documents end to end, so a DataLoader needs `batch_size=None`.

    It has `input_ids`, `labels`, `position_ids` and `seq_idx`, each [1, tokens], and `cu_seqlens`.
    Labels are not shifted, and are -100 where pm-train has no target. A carried document comes
    whole, and its chain counts as one of the `packs_per_batch`.

    An epoch gives each pack once, to one rank. Every rank gets as many items: one for which no
    pack is left at the end gets two tokens without a target. Workers do not change the order.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str = "train",
        *,
        packs_per_batch: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise ValueError(f"{rank=} with {world_size=}: give both, or neither")
        if rank is None:
            rank, world_size = _place_in_job()
        self.world_size = _whole("world_size", world_size, 1)
        self.rank = _whole("rank", rank, 0, self.world_size - 1)
        self.packs_per_batch = _whole("packs_per_batch", packs_per_batch, 1)
        self.shuffle, self.seed = shuffle, _whole("seed", seed, 0, 2**32 - 1)
        self._split = Split(path, split)
        self.vocab_size = self._split.vocab_size
        # The epoch and its first item, shared so that persistent workers see them change.
        self._place = torch.zeros(2, dtype=torch.int64, device="cpu").share_memory_()

    def set_epoch(self, epoch: int, start: int = 0) -> None:
        """Later passes have this epoch's order, and leave out the first `start` items."""
        place = _whole("epoch", epoch, 0, 2**32 - 1), _whole("start", start, 0, self._steps())
        self._place[0], self._place[1] = place

    def _steps(self) -> int:
        return -(-len(self._split) // (self.packs_per_batch * self.world_size))

    def __len__(self) -> int:
        return self._steps() - int(self._place[1])

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        epoch, start = self._place.tolist()
        order = np.arange(len(self._split))
        if self.shuffle:  # NumPy promises that RandomState, unlike its successors, never changes
            np.random.RandomState([self.seed, epoch]).shuffle(order)
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        size = self.packs_per_batch * self.world_size
        groups = (
            order[step * size : (step + 1) * size][self.rank :: self.world_size]
            for step in range(start + first, self._steps(), stride)
        )
        return map(_item, self._split.read(groups))
