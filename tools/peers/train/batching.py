"""How the peer batches one step's documents. Sees lengths only."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

DENSE_LENGTH = 2048
LENGTH_UNIT = 8  # the peer's kernels are slower on other lengths
SINGLE_STEPS = 16  # as in pm-bench
BATCH_COST_TOKENS = 512  # what casting weights and adding gradients costs a micro-batch


@dataclass(frozen=True)
class Batch:
    rows: int
    length: int
    real_tokens: int
    starts: tuple[int, ...] | None = None  # if packed: where documents begin, over all its rows

    @property
    def tokens(self) -> int:
        return self.rows * self.length


Step = list[Batch]


def padded_length(length: int) -> int:
    return math.ceil(length / LENGTH_UNIT) * LENGTH_UNIT


def batch_of(lengths: list[int]) -> Batch:
    return Batch(len(lengths), padded_length(max(lengths)), sum(lengths))


def dense(lengths: list[int], capacity: int) -> Step:
    """The same tokens end to end, with no boundaries and no padding, in even micro-batches."""
    rows, rest = divmod(sum(lengths), DENSE_LENGTH)
    if rest:
        raise ValueError(f"a dense step needs a multiple of {DENSE_LENGTH} tokens")
    count = math.ceil(rows / (capacity // DENSE_LENGTH))
    return [batch_of([DENSE_LENGTH] * ((rows + index) // count)) for index in range(count)]


def packed(lengths: list[int], capacity: int) -> Step:
    """The dense batches, with their boundaries. A document is cut where a row ends, which spares
    the peer all padding."""
    starts, step, first = list(accumulate(lengths, initial=0)), [], 0
    for batch in dense(lengths, capacity):
        inside = tuple(at - first for at in starts if first <= at < first + batch.tokens)
        step.append(replace(batch, starts=inside))
        first += batch.tokens
    return step


def padded(lengths: list[int], capacity: int) -> Step:
    """In the order given, each micro-batch padded to its longest."""
    groups: list[list[int]] = [[]]
    for length in lengths:
        if groups[-1] and batch_of([*groups[-1], length]).tokens > capacity:
            groups.append([])
        groups[-1].append(length)
    return [batch_of(group) for group in groups]


def by_length(lengths: list[int], capacity: int, host_bound_tokens: int) -> Step:
    """Sorted, and cut where that costs least. Small batches pad little, but one with fewer than
    `host_bound_tokens` waits for the host."""
    ordered = sorted(lengths)
    best = [(0, 0)]  # for each prefix: its cost, and where its last batch starts
    for end in range(1, len(ordered) + 1):
        length = padded_length(ordered[end - 1])
        starts = range(max(0, end - max(1, capacity // length)), end)
        costs = (best[at][0] + max((end - at) * length, host_bound_tokens) for at in starts)
        cost, start = min(zip(costs, starts, strict=True))
        best.append((cost + BATCH_COST_TOKENS, start))
    step, end = [], len(ordered)
    while end:
        step.append(batch_of(ordered[best[end][1] : end]))
        end = best[end][1]
    return step


def every_third(lengths: list[int]) -> list[int]:
    """A third of the documents with the same spread of lengths, in their order."""
    ranked = sorted(range(len(lengths)), key=lengths.__getitem__)
    return [lengths[index] for index in sorted(ranked[1::3] or ranked)]


def plan(mode: str, steps: list[list[int]], capacity: int, host_bound_tokens: int) -> list[Step]:
    """The steps to time. The slower the mode, the fewer."""
    if mode == "dense":
        return [dense(lengths, capacity) for lengths in steps]
    if mode == "packed":
        return [packed(lengths, capacity) for lengths in steps]
    if mode == "sorted":
        return [by_length(steps[0], capacity, host_bound_tokens)]
    if mode == "padded":
        return [padded(every_third(steps[0]), capacity)]
    documents = [length for lengths in steps for length in lengths]
    return [[batch_of([length])] for length in documents[:SINGLE_STEPS]]
