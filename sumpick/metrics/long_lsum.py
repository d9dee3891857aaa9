"""Bit-parallel ROUGE-Lsum, equal to rouge-score's, for texts whose full LCS table would not fit in memory.

Each row of the longest-common-subsequence (LCS) table is one integer, with a bit per prediction word (Hyyrö, 2004).
A zero bit between sentences blocks carries, so that one addition updates all sentences.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np

Sentences = Sequence[Sequence[str]]
MaskLookup = Callable[[str], int]

_MAX_CACHED_BITS = 2**31  # total size of the cached word masks
_MIN_BLOCK_ROWS = 64  # a typical sentence fits in one block, so its rows are computed once


def compute_long_lsum(prediction: Sentences, reference: Sentences) -> float:
    """Return the F1 (0 to 1) of the union LCS of each `reference` sentence with `prediction` (Lin, 2004)."""
    indices: dict[str, list[int]] = defaultdict(list)
    ends, bit_count = [], 0
    for sentence in filter(None, prediction):
        for index, word in enumerate(sentence, bit_count + 1):
            indices[word].append(index)
        bit_count += len(sentence) + 1
        ends.append(bit_count - 1)

    @lru_cache(maxsize=_MAX_CACHED_BITS // (bit_count + 1))
    def get_mask(word: str) -> int:
        return _to_bitmask(indices[word])

    word_bits, last_words = _to_bitmask([index for each in indices.values() for index in each]), _to_bitmask(ends)
    lcs_counts: Counter[str] = Counter()
    for sentence in reference:
        shared = [word for word in sentence if word in indices]
        lcs_counts.update(_iterate_union_lcs(shared, get_mask, word_bits, last_words))
    hits = sum(min(count, len(indices[word])) for word, count in lcs_counts.items())
    return 2 * hits / max(sum(map(len, prediction)) + sum(map(len, reference)), 1)


def _to_bitmask(indices: Sequence[int]) -> int:
    if len(indices) < 8:
        return sum(1 << index for index in indices)
    bits = np.zeros(max(indices) + 1, bool)
    bits[indices] = True
    return int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")


def _iterate_union_lcs(sentence: Sequence[str], get_mask: MaskLookup, word_bits: int, cursors: int) -> Iterator[str]:
    """Yield the words of `sentence` that are in its LCS with any predicted sentence, in reverse order.

    `cursors` is a bit mask of the last word of each predicted sentence.
    """
    for word, match, left_moves in _backtrack_rows(sentence, get_mask, word_bits):
        cursors = _move_cursors(cursors, left_moves)
        if matched := cursors & match:
            cursors = (cursors ^ matched) | (matched >> 1)
            yield word


def _backtrack_rows(sentence: Sequence[str], get_mask: MaskLookup, word_bits: int) -> Iterator[tuple[str, int, int]]:
    """Yield (word, match mask, mask of cells where backtracking moves left) for each word, in reverse order.

    The forward pass stores only the first row of each block, so memory is O(sqrt(len(sentence))) rows.
    """
    size = max(math.isqrt(len(sentence)), _MIN_BLOCK_ROWS)
    blocks = [sentence[start : start + size] for start in range(0, len(sentence), size)]
    first_rows = [word_bits]
    for block in blocks[:-1]:
        row = first_rows[-1]
        for word in block:
            hit = row & get_mask(word)
            row = ((row + hit) | (row ^ hit)) & word_bits
        first_rows.append(row)
    for block in reversed(blocks):
        row, rows = first_rows.pop(), []
        for word in block:
            match = get_mask(word)
            hit = row & match
            added = row + hit
            row = added | (row ^ hit)
            rows.append((word, match, row ^ added))
            row &= word_bits
        yield from reversed(rows)


def _move_cursors(cursors: int, left_moves: int) -> int:
    """Move each cursor to the nearest bit at or below it that is not in `left_moves`, doubling the step size."""
    visited, runs, step = cursors, left_moves, 1
    while moving := visited & runs:
        visited |= moving >> step
        runs &= runs << step
        step *= 2
    return cursors if step == 1 else visited ^ (visited & left_moves)
