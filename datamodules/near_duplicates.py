"""Near-duplicate detection, in time and memory linear in the number of documents.

A sketch contains the hashes of a document's word trigrams: all of them if it is short, otherwise the lowest (Broder,
1997) and those at both ends. They are in text order, which distinguishes scattered edits from a different passage.

Splits depend on the result, so it must not vary with the platform or a library version: the hash is XXH3, whose values
are frozen, and characters are classified by fixed ranges, not by Unicode tables.
"""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint32]
Mask = NDArray[np.bool_]
Int64s = NDArray[np.int64]

_SKETCH_TRIGRAMS = 128  # trigrams in a sketch
_END_TRIGRAMS = 12  # trigrams retained at each end, for a short text next to a long disclaimer
SKETCH_SIZE = 1 + _SKETCH_TRIGRAMS

_MAX_DOCUMENT_FREQUENCY = 5  # text in more documents, next to unique text, is boilerplate
_MIN_PASSAGE_LENGTH = 8  # consecutive trigrams; a phrase or an edited word has fewer
_MIN_WORDS = 6  # words; a shorter text matches only exactly
_MIN_EDITED_WORDS = 12  # words; a shorter text tolerates no edits
_MAX_EDITS = 5  # words that may differ, if they are no more than a third of the text
_MAX_CHANGE = 0.15  # fraction of a longer text that may differ
_MIN_COVERAGE = 0.25  # fraction of the longer text that the shorter must cover
_MIN_LINKS = 2  # trigrams that must link two documents before they are compared
_PARTITION_COUNT = 16  # trigrams are sorted one partition at a time, to save memory

_ASCII_SEPARATORS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_SEPARATORS = re.compile(
    "[\x80-\xbf×÷\u02bc\u0589\u060c\u061b\u061f\u06d4\u0964\u0965\u0f0b-\u0f14\u1361-\u1368\u2000-\u2bff\u2e00-\u2e7f"
    "\u3000-\u3004\u3008-\u3020\u30fb\ud800-\udfff\ufe00-\ufe6f\ufeff\ufffd\U0001f000-\U0001faff]"
)
_IDEOGRAPHS = re.compile("([\u3400-\u9fff\ua000-\ua48f\U00020000-\U0003ffff])")
# Thai, Lao, Myanmar, Khmer and kana have no spaces. Splitting before every third letter of the alphabet gives pieces
# of about word length, which an edit elsewhere does not shift.
_UNSPACED = (range(0xE00, 0xF00), range(0x1000, 0x10A0), range(0x1780, 0x1800), range(0x3040, 0x3100))
_PIECE_STARTS = re.compile("([" + "".join(chr(code) for block in _UNSPACED for code in block[::3]) + "])")


def compute_sketch(text: str) -> Hashes:
    """Return the sketch of `text`, with shape [SKETCH_SIZE].

    The first value is a cutoff: every trigram hash up to it is retained. The retained hashes follow, padded with zeros.
    """
    result = np.zeros(SKETCH_SIZE, np.uint32)
    words = _tokenize_words(text)
    if not words:
        return result
    # With the padding, each word occurs in three trigrams.
    hashed = np.fromiter(map(xxh3_64_intdigest, [b"", b"", *words, b"", b""]), np.uint64, len(words) + 4)
    mixed = hashed[:-2] * np.uint64(0x9E3779B97F4A7C15) + hashed[1:-1] * np.uint64(0xC2B2AE3D27D4EB4F) + hashed[2:]
    trigrams = np.maximum((mixed >> np.uint64(32)).astype(np.uint32), 1)
    trigrams = trigrams[np.sort(np.unique(trigrams, return_index=True)[1])]
    result[0] = 0xFFFFFFFF
    if len(trigrams) > _SKETCH_TRIGRAMS:
        ranks = trigrams.copy()
        ranks[:_END_TRIGRAMS] = ranks[-_END_TRIGRAMS:] = 0
        result[0] = np.partition(ranks, _SKETCH_TRIGRAMS - 1)[_SKETCH_TRIGRAMS - 1]
        trigrams = trigrams[ranks <= result[0]]
    result[1 : 1 + len(trigrams)] = trigrams
    return result


def _tokenize_words(text: str) -> list[bytes]:
    normalized = text
    if not text.isascii():
        normalized = unicodedata.normalize("NFKC", text).replace("İ", "i").replace("ı", "i").replace("’", "'")
        normalized = _PIECE_STARTS.sub(r" \1", _IDEOGRAPHS.sub(r" \1 ", _SEPARATORS.sub(" ", normalized.casefold())))
    encoded = normalized.encode().lower().replace(b" n't", b"n't")
    for bracket in (b"-lrb-", b"-rrb-", b"-lsb-", b"-rsb-"):  # Penn Treebank escapes
        encoded = encoded.replace(bracket, b" ")
    return encoded.translate(_ASCII_SEPARATORS).split() or [token.encode(errors="replace") for token in text.split()]


def find_duplicates(known: Hashes, others: Hashes) -> Mask:
    """Return whether each sketch in `others` is in the duplicate group of a sketch in `known`, with shape [others]."""
    groups = group_duplicates(np.concatenate([known, others]))
    return np.isin(groups[len(known) :], groups[: len(known)])


def group_duplicates(sketches: Hashes) -> Int64s:
    """Return the transitive duplicate group of each sketch, with shape [documents].

    Ids start at 0 and do not depend on the input order, except for blank documents, which each form their own group.
    """
    sketches = np.ascontiguousarray(sketches, dtype="<u4").reshape(-1, SKETCH_SIZE)
    blank = sketches[:, 0] == 0
    # Sorting by bytes makes the result independent of the input order.
    distinct, inverse = np.unique(sketches.view(f"V{4 * SKETCH_SIZE}").ravel(), return_inverse=True)
    group_ids = _group_distinct_sketches(distinct.view("<u4").reshape(-1, SKETCH_SIZE))[inverse]
    group_ids[blank] = len(distinct) + np.arange(blank.sum())
    return np.unique(group_ids, return_inverse=True)[1].astype(np.int64)


def _group_distinct_sketches(sketches: Hashes) -> Int64s:
    """Return, for each sketch, the lowest row index in its duplicate group, with shape [documents]."""
    cutoffs, trigrams = sketches[:, 0].tolist(), sketches[:, 1:]
    rare = (trigrams > 0) & ~_find_frequent_trigrams(trigrams, np.ones(len(trigrams), bool))
    # Many versions of one story share text too, but have no unique passage.
    common = _find_frequent_trigrams(trigrams, np.count_nonzero(_filter_passages(rare), axis=1) > 0)
    boilerplate = _filter_passages(common)
    has_more = ((trigrams > 0) & ~boilerplate).any(axis=1, keepdims=True)
    compared = np.where(boilerplate & has_more, 0, trigrams)
    parents = list(range(len(sketches)))

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for one, other in _find_candidate_pairs(np.where(common & has_more, 0, trigrams), rare.sum(axis=1)):
        first, second = sorted([find_root(one), find_root(other)])
        if first != second and _is_near_duplicate(compared[one], compared[other], min(cutoffs[one], cutoffs[other])):
            parents[second] = first
    return np.array([find_root(row) for row in range(len(parents))], np.int64)


def _filter_passages(mask: Mask) -> Mask:
    """Return `mask`, [documents, trigrams], with each run of True shorter than `_MIN_PASSAGE_LENGTH` set to False."""
    starts = np.lib.stride_tricks.sliding_window_view(mask, _MIN_PASSAGE_LENGTH, axis=1).all(axis=2)
    result = np.zeros_like(mask)
    for shift in range(_MIN_PASSAGE_LENGTH):
        result[:, shift : shift + starts.shape[1]] |= starts
    return result


def _iterate_occurrences(trigrams: Hashes) -> Iterator[tuple[Int64s, Int64s, Int64s]]:
    """Yield, per partition, the row, column and first-occurrence index of each trigram, sorted by hash and row."""
    partitions = np.where(trigrams > 0, trigrams.astype(np.uint8) % _PARTITION_COUNT, _PARTITION_COUNT)
    for partition in range(_PARTITION_COUNT):
        rows, columns = np.nonzero(partitions == partition)
        values = trigrams[rows, columns]
        order = np.argsort(values, kind="stable")
        values = values[order]
        yield rows[order], columns[order], np.searchsorted(values, values)


def _find_frequent_trigrams(trigrams: Hashes, counted: Mask) -> Mask:
    """Return whether each trigram occurs in more than `_MAX_DOCUMENT_FREQUENCY` of the `counted` documents."""
    is_frequent = np.zeros(trigrams.shape, bool)
    for rows, columns, firsts in _iterate_occurrences(trigrams):
        is_frequent[rows, columns] = np.bincount(firsts, counted[rows])[firsts] > _MAX_DOCUMENT_FREQUENCY
    return is_frequent


def _find_candidate_pairs(trigrams: Hashes, rare_counts: Int64s) -> Iterator[tuple[int, int]]:
    """Return the pairs of row indices that are paired by at least `_MIN_LINKS` shared trigrams.

    The documents that contain a trigram are sorted by `rare_counts`. Each is paired with its predecessor and with the
    first, which is most likely the original. This bounds the number of pairs per document.
    """
    order, count = np.argsort(rare_counts, kind="stable"), len(trigrams)
    codes = []
    for rows, _, firsts in _iterate_occurrences(trigrams[order]):
        offsets = np.arange(len(rows)) - firsts
        codes.append((rows * count + rows[firsts])[offsets > 1])
        codes.append((rows * count + np.roll(rows, 1))[offsets > 0])
    pairs, link_counts = np.unique(np.concatenate(codes), return_counts=True)
    ones, others = np.divmod(pairs[link_counts >= _MIN_LINKS], max(count, 1))
    return zip(order[ones].tolist(), order[others].tolist(), strict=True)


def _is_near_duplicate(one: Hashes, other: Hashes, cutoff: int) -> bool:
    """Return whether the texts with the trigram hashes `one` and `other` are near-duplicates.

    One text must be contained in the other, up to a few edits, and cover at least `_MIN_COVERAGE` of the containing
    text.
    """
    first, second = ([value for value in hashes.tolist() if 0 < value <= cutoff] for hashes in (one, other))
    if max(len(first), len(second)) < 2 * _END_TRIGRAMS:
        # With so little non-boilerplate text, the ends are more informative than the sample.
        first, second = (hashes[hashes > 0].tolist() for hashes in (one, other))
    shared = set(first).intersection(second)
    for inner, outer in ((first, second), (second, first)):
        # A word is changed if none of its three trigrams is shared. In a sampled sketch, this weights a passage
        # by its fraction of the text, and scattered edits less.
        missing = [value not in shared for value in inner]
        words, changed = len(inner) - 2, sum(map(all, zip(missing, missing[1:], missing[2:], strict=False)))
        allowed = 0 if words < _MIN_EDITED_WORDS else max(min(_MAX_EDITS, words / 3), _MAX_CHANGE * words)
        if words >= _MIN_WORDS and changed <= allowed and words - changed >= _MIN_COVERAGE * (len(outer) - 2):
            return True
    return False
