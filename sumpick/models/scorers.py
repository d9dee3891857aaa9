"""`DisjointScorer`, `DocumentScorer` and `SentenceEncoder`, which wrap an `Encoder`."""

from collections.abc import Sequence

import numpy as np

from sumpick.models.encoder import Encoder
from sumpick.runtime.context import ThreadLocalCounter
from sumpick.selection import compute_csss_scores
from sumpick.types import Pool, Scores


def split_by_pool(pools: Sequence[Pool], rows: np.ndarray) -> list[np.ndarray]:
    """Split `rows`, which has one row per candidate, into one array per pool."""
    return np.split(rows, np.cumsum([len(pool.candidates) for pool in pools]))[:-1]


class DisjointScorer:
    """CSSS's scorer: a candidate's maximum similarity to a candidate that shares no sentence with it.

    `truncated_count` is the number of documents with a candidate truncated to `max_length` tokens.
    """

    truncated_count = ThreadLocalCounter()

    def __init__(self, encoder: Encoder, max_length: int = 80) -> None:
        self.encoder = encoder
        self.max_length = encoder.check_length("max_length", max_length)

    def __call__(self, pools: Sequence[Pool]) -> list[Scores]:
        tokens, truncated = self.encoder.tokenize([c.text for pool in pools for c in pool.candidates], self.max_length)
        self.truncated_count += sum(bool(flags.any()) for flags in split_by_pool(pools, np.array(truncated)))
        vectors = split_by_pool(pools, self.encoder.embed_sequences(tokens))
        return [compute_csss_scores(pool, rows) for pool, rows in zip(pools, vectors, strict=True)]


class DocumentScorer:
    """The scorer of SimCLS (Eq. 1) and MatchSum: a candidate's similarity to its document.

    `truncated_count` is the number of documents whose text or any candidate was truncated.
    """

    truncated_count = ThreadLocalCounter()

    def __init__(self, encoder: Encoder, document_length: int | None = None, max_length: int | None = None) -> None:
        self.encoder = encoder
        self.document_length = encoder.check_length("document_length", document_length)
        self.max_length = encoder.check_length("max_length", max_length)

    def __call__(self, pools: Sequence[Pool]) -> list[Scores]:
        documents, is_long = self.encoder.tokenize([pool.document.prose for pool in pools], self.document_length)
        tokens, truncated = self.encoder.tokenize([c.text for pool in pools for c in pool.candidates], self.max_length)
        pool_flags = split_by_pool(pools, np.array(truncated))
        self.truncated_count += sum(flag or bool(flags.any()) for flag, flags in zip(is_long, pool_flags, strict=True))
        vectors = self.encoder.embed_sequences(documents + tokens)
        return [rows @ vectors[i] for i, rows in enumerate(split_by_pool(pools, vectors[len(pools) :]))]


class SentenceEncoder:
    """Encodes sentences as unit vectors for PacSum. `truncated_count` counts documents with a truncated sentence."""

    truncated_count = ThreadLocalCounter()

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        tokens, truncated = self.encoder.tokenize(sentences, self.encoder.check_length("max_length", None))
        self.truncated_count += any(truncated)
        return self.encoder.embed_sequences(tokens)
