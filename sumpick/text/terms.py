"""A document's words and bigrams as integer ids, for counting with NumPy."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from sumpick.text.cache import WordCache
from sumpick.text.stopwords import GRAMMAR, PERSONAL, STOP_WORDS
from sumpick.text.words import WordTokenizer, tokenize_words
from sumpick.types import Document

Integers = NDArray[np.intp]

_ID_BITS = 32
_ID_MASK = 2**_ID_BITS - 1

WORD_RECORD = np.dtype(
    [(name, "=u4") for name in ("key", "non_english_key", "length")]
    + [(name, "?") for name in ("is_stop", "is_grammar", "is_personal", "is_number")]
)
"""The properties of a stemmed word. The keys are CRCs with different seeds, and the word lists are English."""


@dataclass(frozen=True)
class Terms:
    """A term is a distinct word or a distinct bigram within a sentence. Bigram ids follow word ids.

    `ids` and `sentences` are [occurrences]: every word in reading order, then every bigram. `pairs` [bigrams, 2] gives
    each bigram's words, and `lengths` [sentences] counts words.
    """

    vocabulary: tuple[str, ...]
    pairs: Integers
    ids: Integers
    sentences: Integers
    lengths: Integers

    @property
    def size(self) -> int:
        return len(self.vocabulary) + len(self.pairs)

    @cached_property
    def word_records(self) -> NDArray[np.void]:
        """The `WORD_RECORD` of each word, with shape [words]."""
        return describe_words(self.vocabulary)

    def sum_by_term(self, values: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
        """Return each term's sum of `values` [occurrences], or by default its count, with shape [size]."""
        return np.bincount(self.ids, values, self.size).astype(np.float64, copy=False)

    def to_sparse_counts(self, mask: NDArray[np.bool_]) -> tuple[Integers, Integers, Integers]:
        """Return the sentence-by-term counts of `mask` [occurrences] in COO form: ascending rows, columns, values."""
        cells = (self.sentences << _ID_BITS | self.ids)[mask]
        cells.sort()
        (bounds,) = _mark_run_bounds(cells).nonzero()
        cells = cells[bounds[:-1]]
        return cells >> _ID_BITS, cells & _ID_MASK, bounds[1:] - bounds[:-1]


def describe_words(words: Sequence[str]) -> NDArray[np.void]:
    """Return the `WORD_RECORD` of each of the stemmed `words`."""
    return np.frombuffer(b"".join(map(_PACKED_RECORDS.__getitem__, words)), WORD_RECORD)


def _pack_record(word: str) -> bytes:
    flags = word in STOP_WORDS, word in GRAMMAR, word in PERSONAL, word[:1].isdigit()
    return struct.pack("=3I4?", zlib.crc32(word.encode()), zlib.crc32(word.encode(), 1), len(word), *flags)


_PACKED_RECORDS = WordCache(_pack_record)


def compute_terms(document: Document, tokenize: WordTokenizer | None = None) -> Terms:
    """Return the terms of the eligible sentences of `document`. `tokenize` defaults to `tokenize_words`."""
    if tokenize:
        return index_terms(tokenize.tokenize_texts(document.sentences))
    return index_terms([tokenize_words(sentence, document.language) for sentence in document.sentences])


def index_terms(tokens: Sequence[Sequence[str]]) -> Terms:
    """Return the terms of tokenized sentences."""
    word_ids: dict[str, int] = defaultdict(count().__next__)  # a new word gets the next id
    lengths = np.fromiter(map(len, tokens), np.intp, len(tokens))
    ids = np.fromiter(map(word_ids.__getitem__, chain.from_iterable(tokens)), np.intp, lengths.sum())
    vocabulary = tuple(word_ids)
    sentences = np.arange(len(tokens)).repeat(lengths)
    is_bigram = sentences[:-1] == sentences[1:]
    codes = (ids[:-1] << _ID_BITS | ids[1:])[is_bigram]
    order, pair_ids = codes.argsort(), np.empty(len(codes), np.intp)
    is_first = _mark_run_bounds(codes[order])[:-1]
    pair_ids[order], codes = is_first.cumsum() + (len(vocabulary) - 1), codes[order[is_first]]
    pairs = np.empty((len(codes), 2), np.intp)
    pairs[:, 0], pairs[:, 1] = codes >> _ID_BITS, codes & _ID_MASK
    all_sentences = np.concatenate([sentences, sentences[1:][is_bigram]])
    return Terms(vocabulary, pairs, np.concatenate([ids, pair_ids]), all_sentences, lengths)


def _mark_run_bounds(values: Integers) -> NDArray[np.bool_]:
    """Return a mask [values + 1] of the start of each run of equal values, and of the end.

    On the sorted terms of one article, this takes half the time of `np.unique`.
    """
    mask = np.empty(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=mask[1:-1])
    mask[0] = mask[-1] = True
    return mask
