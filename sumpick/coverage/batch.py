"""`DocumentBatch`, the sentences, tokens and terms of several documents as one set of arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from sumpick.text.terms import WORD_RECORD, Integers, Terms
from sumpick.types import Document

ScriptType = Literal["english", "words", "characters"]
"""The document's language class: English, another language written with spaces, or one written without."""


class Ranges:
    """A partition of rows into consecutive ranges of `counts` rows. `owners` [rows] is the range of each row."""

    def __init__(self, counts: Sequence[int] | Integers) -> None:
        self.counts = np.asarray(counts, np.intp)
        self.ends = self.counts.cumsum()
        self.starts, self.owners = self.ends - self.counts, np.arange(len(counts)).repeat(self.counts)

    def repeat_values(self, values: NDArray) -> NDArray:
        """Return the element of `values` [ranges] for each row."""
        return values.repeat(self.counts)

    def enumerate_rows(self) -> Integers:
        """Return the index of each row within its range."""
        return np.arange(len(self.owners)) - self.repeat_values(self.starts)

    def sum_rows(self, values: NDArray) -> NDArray:
        """Return the sum of `values` [rows] over each range. The order of summation is the same in any batch."""
        return np.bincount(self.owners, values, len(self.counts))

    def average_rows(self, values: NDArray) -> NDArray:
        return self.sum_rows(values) / np.maximum(self.counts, 1)

    def count_preceding(self, mask: NDArray[np.bool_]) -> Integers:
        """Return the number of earlier rows of each row's range that are in `mask` [rows]."""
        counts = mask.cumsum() - mask
        return counts - counts[self.repeat_values(self.starts)]

    def split_rows(self, values: NDArray) -> list[NDArray]:
        return [values[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]


class DocumentBatch:
    """Concatenated documents, each with at least one word. Every index refers to the whole batch.

    `sentences`, `words` and `pairs` have a range for each document, and `tokens` for each sentence. Words and pairs are
    distinct within a document. `token_words` [tokens] is each token's word, and `pair_words` [pairs, 2] each pair's
    words. `bigram_pairs` and `bigram_sentences` have the pair and the sentence of each bigram occurrence.
    """

    def __init__(self, documents: Sequence[Document], terms: Sequence[Terms], scripts: Sequence[ScriptType]) -> None:
        self.documents, self.terms, self.scripts = documents, terms, scripts
        self.is_english = np.array([script == "english" for script in scripts])
        self.texts = list(chain.from_iterable(document.sentences for document in documents))
        self.word_records = np.frombuffer(b"".join([item.word_records.tobytes() for item in terms]), WORD_RECORD)
        self.sentences = Ranges([len(item.lengths) for item in terms])
        self.words = Ranges([len(item.vocabulary) for item in terms])
        self.pairs = Ranges([len(item.pairs) for item in terms])
        self.tokens = Ranges(np.concatenate([item.lengths for item in terms]))
        self.token_counts = self.sentences.sum_rows(self.tokens.counts).astype(np.intp)

        items = list(zip(terms, self.token_counts.tolist(), strict=True))
        self.token_words = np.concatenate([item.ids[:count] for item, count in items])
        self.token_words += self.words.starts.repeat(self.token_counts)
        self.pair_words = np.concatenate([item.pairs for item in terms])
        self.pair_words += self.words.starts.repeat(2 * self.pairs.counts).reshape(-1, 2)
        self.bigram_sentences = np.arange(len(self.texts)).repeat(np.maximum(self.tokens.counts - 1, 0))
        self.bigram_pairs = np.concatenate([item.ids[count:] for item, count in items])
        self.bigram_pairs += (self.pairs.starts - self.words.counts)[self.sentences.owners][self.bigram_sentences]
