"""Batched iteration over a corpus."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

# All commands score documents in the same batches on any number of devices, so that rounding is identical.
BATCH_SIZE = 32


def iterate_batches[Item](items: Iterable[Item], size: int = BATCH_SIZE) -> Iterator[list[Item]]:
    return map(list, itertools.batched(items, size))


def batch_by_token_count(sizes: Sequence[int], budget: int) -> Iterator[slice]:
    """Yield consecutive slices whose `sizes` sum to at most `budget`, or that contain a single larger item."""
    start = total = 0
    for end, size in enumerate(sizes):
        if total + size > budget and end > start:
            yield slice(start, end)
            start, total = end, 0
        total += size
    if sizes:
        yield slice(start, len(sizes))


def iterate_sized_batches[Item](items: Sequence[Item], sizes: Iterable[int], max_size: int) -> Iterator[list[Item]]:
    """Yield the `items` of each slice from `batch_by_token_count`."""
    return (list(items[span]) for span in batch_by_token_count(list(sizes), max_size))
