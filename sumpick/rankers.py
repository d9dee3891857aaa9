"""Sentence rankers that need no training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.text.stopwords import is_stop_word
from sumpick.text.terms import Integers, compute_terms
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Document, Scores
from sumpick.validation import validate_range

MAX_GRAPH_SIZE = 18_000
"""The maximum sentence count of a graph, about 300,000 words. Its float32 matrix then takes 1.3 GB."""

_DAMPING = 0.85
_LEXRANK_THRESHOLD = 0.1
_CHUNK_SIZE = 512

Matrix = NDArray[np.float32]
Edges = Callable[[Scores], Scores]
"""A function that multiplies a symmetric matrix [sentences, sentences] by a vector."""


def lead(documents: Sequence[Document]) -> list[Scores]:
    """Return 1 / (1 + index) for each sentence, so that earlier sentences rank higher."""
    return [1 / (1 + np.arange(len(document.spans), dtype=np.float64)) for document in documents]


def compute_textrank(documents: Sequence[Document]) -> list[Scores]:
    """Return TextRank scores (Mihalcea and Tarau 2004, section 4.1).

    An edge's weight is the number of shared content words divided by the sum of the sentences' log lengths.
    """
    return [_compute_pagerank(_make_overlap_edges(document), len(document.spans)) for document in documents]


def compute_lexrank(documents: Sequence[Document]) -> list[Scores]:
    """Return LexRank scores: PageRank over edges with a TF-IDF cosine above 0.1 (Erkan and Radev 2004, section 3.2)."""
    return [_compute_pagerank(_make_cosine_edges(document), len(document.spans)) for document in documents]


@dataclass(frozen=True)
class PacSum:
    """Ranks sentences by directed centrality (Zheng and Lapata 2019, section 2.2).

    Edges are the similarities minus (min + `beta` × range), clipped at 0. A score is (1 - `lambda1`) × the edges to
    later sentences - `lambda1` × the edges to earlier ones. `embed` maps sentences to unit vectors [sentences,
    hidden_size]; the default is TF-IDF. The defaults were tuned on CNN/DailyMail validation.
    """

    beta: float = 0.0
    lambda1: float = 0.7
    embed: Callable[[Sequence[str]], NDArray] | None = None

    def __post_init__(self) -> None:
        validate_range("[0, 1)", beta=self.beta)
        validate_range("[0, 1]", lambda1=self.lambda1)

    def __call__(self, documents: Sequence[Document]) -> list[Scores]:
        return [self._rank_sentences(document) for document in documents]

    def _rank_sentences(self, document: Document) -> Scores:
        if len(document.spans) < 2:
            return np.zeros(len(document.spans))
        edges = self._compute_similarities(document)
        np.fill_diagonal(edges, edges[0, 1])  # exclude self-similarity from the range
        edges -= edges.min() + self.beta * np.ptp(edges)
        np.maximum(edges, 0, out=edges)
        later = np.array([row[i + 1 :].sum(dtype=np.float64) for i, row in enumerate(edges)])
        earlier = np.array([row[:i].sum(dtype=np.float64) for i, row in enumerate(edges)])
        return (1 - self.lambda1) * later - self.lambda1 * earlier

    def _compute_similarities(self, document: Document) -> Matrix:
        if self.embed is None:
            return _compute_tfidf_products(document, normalize=False)
        _check_graph_size(document)
        vectors = np.asarray(self.embed(document.sentences), dtype=np.float32)
        return vectors @ vectors.T


def _check_graph_size(document: Document) -> None:
    if len(document.spans) > MAX_GRAPH_SIZE:
        raise UserError(
            f"Document {document.id!r} has {len(document.spans):,} sentences; graph methods support at most "
            f"{MAX_GRAPH_SIZE:,}. Split it, or use the coverage method."
        )


def _count_content_words(document: Document) -> tuple[Integers, Integers, Integers]:
    """Return the sparse content-word counts as (sentence indices, word IDs, counts)."""
    _check_graph_size(document)
    terms = compute_terms(document, get_word_tokenizer([document.text], document.language))
    content = np.zeros(terms.size, dtype=bool)
    content[: len(terms.vocabulary)] = ~is_stop_word(terms.vocabulary, document.language)
    return terms.to_sparse_counts(content[terms.ids])


def _make_overlap_edges(document: Document) -> Edges:
    """Return a function that multiplies TextRank's edge matrix by a vector, without materializing the matrix.

    A shared word's weight depends only on the two sentence lengths, so inputs are summed per word and length.
    """
    rows, columns, counts = _count_content_words(document)
    size = len(document.spans)
    log_lengths, length_ids = np.unique(np.log(np.maximum(np.bincount(rows, counts, size), 1)), return_inverse=True)
    # The lower bound handles two one-word sentences, whose log lengths are both 0.
    weights = 1 / np.maximum(log_lengths[:, None] + log_lengths, np.log(2))
    shared = np.bincount(columns)[columns] > 1
    words, columns = np.unique(columns[shared], return_inverse=True)
    rows = rows[shared]
    cells = columns * len(log_lengths) + length_ids[rows]
    self_weights = np.bincount(rows, minlength=size) * weights[length_ids, length_ids]

    def multiply_vector(vector: Scores) -> Scores:
        sums = np.bincount(cells, vector[rows], len(words) * len(log_lengths)).reshape(len(words), len(log_lengths))
        return np.bincount(rows, (sums @ weights).ravel()[cells], size) - self_weights * vector

    return multiply_vector


def _compute_tfidf_products(document: Document, normalize: bool) -> Matrix:
    """Return the dot products of TF-IDF vectors, or cosines if `normalize`. The IDF is computed over sentences."""
    rows, columns, counts = _count_content_words(document)
    size = len(document.spans)
    weights = counts.astype(np.float64) * np.log((1 + size) / np.bincount(columns)[columns])
    if normalize:
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return _compute_gram_matrix(rows, columns, weights, size)


def _make_cosine_edges(document: Document) -> Edges:
    cosines = _compute_tfidf_products(document, normalize=True)
    for chunk in _iterate_row_slices(len(cosines)):
        cosines[chunk] = cosines[chunk] > _LEXRANK_THRESHOLD
    return lambda vector: (cosines @ vector.astype(np.float32)).astype(np.float64)


def _compute_gram_matrix(rows: Integers, columns: Integers, values: Scores, size: int) -> Matrix:
    """Return X Xᵀ [size, size] for a sparse X, accumulated per word over the sentences that contain it."""
    products = np.zeros((size, size), dtype=np.float32)
    order = np.argsort(columns, kind="stable")
    order = order[np.bincount(columns)[columns[order]] > 1]
    for entries in np.split(order, np.flatnonzero(np.diff(columns[order])) + 1):
        word_rows, weights = rows[entries], values[entries].astype(np.float32)
        for chunk in _iterate_row_slices(len(word_rows)):
            products[word_rows[chunk, None], word_rows] += weights[chunk, None] * weights
    np.fill_diagonal(products, np.bincount(rows, values**2, size))
    return products


def _iterate_row_slices(size: int) -> Iterator[slice]:
    """Return slices of `_CHUNK_SIZE` rows that cover `size` rows, to limit the size of temporary arrays."""
    return (slice(start, start + _CHUNK_SIZE) for start in range(0, size, _CHUNK_SIZE))


def _compute_pagerank(edges: Edges, size: int) -> Scores:
    """Return PageRank scores [sentences] with mean 1. An isolated sentence distributes its score uniformly."""
    degrees = edges(np.ones(size))
    isolated = degrees == 0
    degrees[isolated] = 1
    ranks = np.ones(size)
    for _ in range(100):
        inflow = edges(ranks / degrees) + ranks[isolated].sum() / max(size, 1)
        ranks, previous = 1 - _DAMPING + _DAMPING * inflow, ranks
        if np.abs(ranks - previous).max(initial=0) < 1e-5:
            break
    # Round, so that identical sentences tie regardless of summation order.
    return ranks.round(5)
