"""Input features of the relevance network. Stored weights were trained on exactly these columns.

Scores are relative to the document's best, so that they are comparable across languages and document lengths.
"""

import re

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.batch import Ranges
from sumpick.coverage.estimate import Floats
from sumpick.query.matching import Mask, QueryMatches, compute_bm25, compute_idf
from sumpick.text.terms import Integers, Terms
from sumpick.text.words import is_default_language
from sumpick.types import Document

FEATURE_COUNT = 37

_BM25_PARAMETERS = {"k1": 0.6, "b": 0.3}  # a sentence is short, so repetition and length matter little
_BIGRAM_WEIGHT = 0.3
_WINDOW_RADII = (25, 100, 300)  # words
_SUBJECT_LENGTH = 3  # the first words of a sentence, which usually name its subject
_NUMERIC_QUESTION = re.compile(r"(?i)^when\b|\bhow (?:many|much|long|old|large|big)\b|\b(?:what|which) (?:year|date)")


def compute_features(document: Document, terms: Terms, matches: QueryMatches) -> NDArray[np.float32]:
    """Return [sentences, `FEATURE_COUNT`] features. The document needs at least one word."""
    builder = _FeatureBuilder(document, terms, matches)
    columns = builder.build_matches() + builder.build_context() + builder.build_structure() + builder.build_feedback()
    columns += builder.build_priors()
    features = np.empty((FEATURE_COUNT, len(terms.lengths)), np.float32)
    features[: len(columns)] = columns
    features[len(columns) :] = np.array(builder.build_document())[:, None]
    return features.T


def scale_to_maximum(scores: Floats) -> Floats:
    return scores / (scores.max() + 1e-9)


def compute_reciprocal_ranks(scores: Floats) -> Floats:
    """Return 1 / the number of `scores` that are at least as high as each one."""
    return 1 / (len(scores) - np.sort(scores).searchsorted(scores))


def get_neighbor_scores(scores: Floats) -> list[NDArray]:
    """Return the score of the previous and of the next sentence, with zeros outside the document."""
    padded = np.concatenate([[0], scores, [0]])
    return [padded[:-2], padded[2:]]


def sum_windows(values: Floats, lengths: Integers, radius: int) -> Floats:
    """Return the sums of `values` [rows, sentences] over the sentences within `radius` words of each sentence."""
    centers = lengths.cumsum() - lengths / 2
    sums = np.zeros((len(values), len(lengths) + 1))
    np.cumsum(values, axis=1, out=sums[:, 1:])
    starts, ends = centers.searchsorted(centers - radius), centers.searchsorted(centers + radius, "right")
    return sums.take(ends, axis=1) - sums.take(starts, axis=1)


def average_windows(values: NDArray, weights: NDArray, lengths: Integers, radius: int) -> Floats:
    """Return the mean of `values` [sentences], weighted by `weights`, within `radius` words of each sentence."""
    sums, totals = sum_windows(np.array([values * weights, weights], np.float64), lengths, radius)
    return sums / (totals + 1e-9)


class _FeatureBuilder:
    """Statistics shared by the features. Each `build_` method returns columns of about unit scale."""

    def __init__(self, document: Document, terms: Terms, matches: QueryMatches) -> None:
        self.document, self.terms, self.matches, self.lengths = document, terms, matches, terms.lengths
        self.count, token_count = len(terms.lengths), terms.lengths.sum()
        self.ids, self.sentences = terms.ids[:token_count], terms.sentences[:token_count]
        # In a combined document, a word of the vocabulary may occur only in a removed duplicate.
        self.word_counts = np.bincount(self.ids, minlength=len(terms.vocabulary)).clip(1)
        self.is_content = ~(terms.word_records["is_stop"] & is_default_language(document.language))
        self.word_weights = self.is_content * compute_idf(self.word_counts, self.count)
        self.is_subject = Ranges(self.lengths).enumerate_rows() < _SUBJECT_LENGTH
        self.subject_weights = self._sum_words(self.word_weights, self.is_subject) + 1

        self.term_scores = compute_bm25(matches.counts, self.lengths, **_BM25_PARAMETERS)
        self.bigram_scores = compute_bm25(matches.bigram_counts, self.lengths, **_BM25_PARAMETERS).sum(axis=0)
        self.scores = scale_to_maximum(self.term_scores.sum(axis=0) + _BIGRAM_WEIGHT * self.bigram_scores)
        self.best = int(self.scores.argmax())
        self.query_idf = compute_idf(np.minimum(matches.counts, 1).sum(axis=1), self.count)
        self.matched_fractions = self._compute_matched_fractions(matches.counts)

    def _sum_words(self, values: NDArray, mask: Mask | slice = slice(None)) -> NDArray:
        """Return the sum of `values` [vocabulary] over the tokens in `mask` of each sentence."""
        return np.bincount(self.sentences[mask], values[self.ids[mask]], self.count)

    def _compute_matched_fractions(self, counts: Floats) -> Floats:
        """Return the IDF-weighted fraction of the query's words that each column of `counts` contains."""
        return self.query_idf @ np.minimum(counts, 1) / (self.query_idf.sum() + 1e-9)

    def build_matches(self) -> list[NDArray]:
        similarities, total = self.matches.similarities, self.term_scores.sum(axis=0).max() + 1e-9
        return [
            self.scores,
            compute_reciprocal_ranks(self.scores),
            self.matched_fractions,
            self.bigram_scores / (self.bigram_scores.max() + 3),
            scale_to_maximum(self._sum_words((similarities == 1) * self.word_weights) / np.sqrt(self.lengths + 10)),
            # The query words that the best sentence lacks.
            np.maximum(self.term_scores - self.term_scores[:, self.best, None], 0).sum(axis=0) / total,
            self._sum_words(similarities * self.word_weights, self.is_subject) / self.subject_weights,
            self.matches.is_speaker,
        ]

    def build_context(self) -> list[NDArray]:
        windows = []
        for radius in _WINDOW_RADII:
            counts = sum_windows(self.matches.counts, self.lengths, radius)
            # A word that is concentrated in one passage identifies that passage, even if it is frequent there.
            idf = -np.log((np.minimum(counts, 1) @ self.lengths + radius) / (self.lengths.sum() + 2 * radius))
            scores = (idf + 0.1 * self.query_idf) @ (counts / (counts + 1 + radius / 100))
            windows.append(scale_to_maximum(average_windows(scores, np.ones(self.count), self.lengths, radius // 2)))
        ends = self.lengths.cumsum()
        distances = ends - ends[np.argmax(windows[1] + windows[2])]
        return [
            *get_neighbor_scores(self.scores),
            *windows,
            *(scores**4 for scores in windows[1:]),
            np.exp(-np.abs(distances - 150) / 400),  # a topic is named before it is discussed
            average_windows(self.matches.is_speaker, self.lengths, self.lengths, _WINDOW_RADII[1]),
        ]

    def build_structure(self) -> list[NDArray]:
        block_starts = np.array([block.start for block in self.document.blocks], np.intp)
        block_ids = block_starts.searchsorted([start for start, _ in self.document.spans], "right")
        is_first = block_ids != np.concatenate([[-1], block_ids[:-1]])
        firsts, matches = np.flatnonzero(is_first), self.matches
        block_scores = compute_bm25(np.add.reduceat(matches.counts, firsts, 1), np.add.reduceat(self.lengths, firsts))
        return [
            scale_to_maximum(block_scores.sum(axis=0))[is_first.cumsum() - 1] * (len(firsts) > 1),
            is_first & (len(firsts) > 1),
            self._compute_matched_fractions(matches.heading_counts),
            np.minimum(matches.heading_counts, 1).sum(axis=0) / np.maximum(matches.heading_lengths, 1),
            matches.heading_lengths > 0,
        ]

    def build_feedback(self) -> list[NDArray]:
        """Return each sentence's overlap with the best other sentences, in words that are not in the query."""
        weights = self.word_weights * (1 - self.matches.similarities)
        token_scores = (self.scores**4)[self.sentences]
        _, cells, counts = np.unique(self.sentences * len(weights) + self.ids, return_inverse=True, return_counts=True)
        other_scores = np.bincount(self.ids, token_scores)[self.ids] - token_scores * counts[cells]
        overlaps = other_scores.clip(0, 1) * weights[self.ids]
        norms = np.sqrt(self._sum_words(self.word_weights**2)) + 3
        return [
            scale_to_maximum(np.bincount(self.sentences, overlaps * weights[self.ids], self.count) / norms),
            np.bincount(self.sentences, overlaps * self.is_subject, self.count) / self.subject_weights,
        ]

    def build_priors(self) -> list[NDArray]:
        has_number = self._sum_words(self.terms.word_records["is_number"]) > 0
        return [
            np.log((self.lengths + 1) / (self.lengths.mean() + 1)),
            self._sum_words(self.is_content) / (self.lengths + 2),
            self._sum_words(self.is_content, self.is_subject) / _SUBJECT_LENGTH,
            self._sum_words(self.is_content * np.log(self.word_counts)) / (self.lengths + 5),
            has_number,
            has_number & bool(_NUMERIC_QUESTION.search(self.document.query or "")),
            np.arange(self.count) / self.count,
        ]

    def build_document(self) -> list[float]:
        return [
            min(max(np.log(self.count / 100), -2), 2.5) / 2,
            self.matched_fractions[self.best],
            np.log(min(len(self.matches.words), 20) + 1) / 2,
            any(block.speaker for block in self.document.blocks),
            self.is_content[self.ids].mean() > 0.8,  # a language other than English
            len(self.document.text) < 2 * len(self.ids),  # a script without spaces
        ]
