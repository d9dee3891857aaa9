"""Input features of the re-ranker: each pool term's frequency among candidates and probability under the light model.

Stored weights were trained on exactly these columns. No feature depends on the order of the candidates.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.estimate import DEFAULT_LENGTH, Estimate
from sumpick.coverage.features import Arrays, compute_log_size
from sumpick.text.terms import Integers, Terms, index_terms
from sumpick.text.words import get_word_tokenizer, is_default_language
from sumpick.types import Document

COLUMNS = {"pool": 12, "terms": 22}
PAIR_COLUMN, PROBABILITY_COLUMN, STOP_WORD_COLUMN = 0, 3, 16  # of "terms"


class PoolStatistics:
    """A pool's distinct `texts`, sorted, and their `terms`. `text_indices` [candidates] maps candidates to texts."""

    def __init__(self, document: Document, candidates: Sequence[str]) -> None:
        self.document, self.texts = document, sorted(set(candidates))
        ids = {text: index for index, text in enumerate(self.texts)}
        self.text_indices = np.array([ids[text] for text in candidates], np.intp)
        self.tokenize = get_word_tokenizer([document.text], document.language)
        self.words = self.tokenize.tokenize_texts(self.texts)
        self.terms = index_terms(self.words)  # as in ROUGE-2, a bigram may span two sentences

    def compute_features(self, estimate: Estimate) -> Arrays:
        """Return flattened feature tables and the texts' sparse term counts (COO). The pool needs at least one word."""
        terms, size = self.terms, len(self.terms.vocabulary)
        rows, columns, counts = terms.to_sparse_counts(np.ones(len(terms.ids), bool))
        multiplicities = np.bincount(self.text_indices) * (terms.lengths > 0)
        weights = multiplicities / multiplicities.sum()
        frequency = np.bincount(columns, weights[rows], terms.size)
        mean_counts = np.bincount(columns, weights[rows] * counts, terms.size)
        is_pair = np.arange(terms.size) >= size
        # Word ids of each term; for a unigram, both are the word itself.
        first, second = (np.concatenate([np.arange(size), words]) for words in terms.pairs.T)

        indices = map_term_ids(estimate.terms, terms)
        copied = indices >= 0
        probability = np.append(estimate.probabilities, 0)[indices]
        logit = np.log(probability + 1e-3) - np.log1p(-probability)
        word_repeats = np.zeros(0) if estimate.repeat_probabilities is None else estimate.repeat_probabilities
        repeat = np.append(word_repeats, 0)[np.where(is_pair, -1, indices)]
        records, has_word_lists = terms.word_records, is_default_language(self.document.language)
        is_stop = records["is_stop"] & has_word_lists
        # Mean log offset of each word from the start of its text.
        offsets = np.arange(terms.lengths.sum()) - (terms.lengths.cumsum() - terms.lengths).repeat(terms.lengths)
        depth = np.bincount(terms.ids[: len(offsets)], np.log1p(offsets)) / terms.sum_by_term()[:size]

        def average_term_word_values(values: NDArray) -> NDArray:
            return np.add(values[first], values[second], dtype=np.float64) / 2

        personal = average_term_word_values(records["is_personal"] & has_word_lists)
        term_columns = [
            is_pair,
            copied,
            logit / 2 + 2,
            2 * probability,
            2 * repeat,
            np.log1p(np.append(estimate.terms.sum_by_term(), 0)[indices]),
            2 * frequency - 1,
            np.log(frequency) / 2 + 1,
            frequency > 1 - 1e-9,
            np.bincount(columns, minlength=terms.size) == 1,
            np.log(mean_counts / frequency),
            2 * np.minimum(frequency[first], frequency[second]) - 1,
            2 * np.maximum(frequency[first], frequency[second]) - 1,
            np.minimum(logit[first], logit[second]) / 2 + 2,
            np.maximum(logit[first], logit[second]) / 2 + 2,
            average_term_word_values(copied),
            is_stop[first],
            is_stop[second],
            average_term_word_values(records["is_grammar"] & has_word_lists),
            personal,
            average_term_word_values(records["is_number"]),
            average_term_word_values(depth) - 3,
        ]

        def average_over_occurrences(values: NDArray, mask: NDArray) -> float:
            """Return the mean of `values` [terms] over the occurrences of the terms in `mask`."""
            return float((mean_counts * values) @ mask / max(mean_counts @ mask, 1e-9))

        log_lengths = np.log(np.maximum(terms.lengths, 1) / DEFAULT_LENGTH)
        pool_columns = [
            4 * average_over_occurrences(copied, ~is_pair) - 3,
            4 * average_over_occurrences(copied, is_pair) - 2,
            4 * average_over_occurrences(frequency, ~is_pair) - 2,
            4 * average_over_occurrences(frequency, is_pair) - 2,
            4 * average_over_occurrences(probability, ~is_pair) - 1,
            np.log1p(100 * average_over_occurrences(personal, ~is_pair)),
            np.log1p(100 * has_word_lists * _compute_personal_fraction(estimate.terms)),
            np.log(np.minimum(multiplicities.sum(), 32) / 8),
            weights @ log_lengths,
            2 * np.sqrt(weights @ (log_lengths - weights @ log_lengths) ** 2),
            np.log((estimate.length or DEFAULT_LENGTH) / DEFAULT_LENGTH),
            compute_log_size(estimate.terms.lengths.sum()) if estimate.terms.size else 0.0,
        ]
        return {
            "pool": np.array(pool_columns, np.float32),
            "terms": np.array(term_columns, np.float32).T.ravel(),
            "lengths": terms.lengths.astype(np.int32),
            "rows": rows.astype(np.int32),
            "columns": columns.astype(np.int32),
            "counts": counts.astype(np.int32),
        }


def _compute_personal_fraction(terms: Terms) -> float:
    counts = terms.sum_by_term()[: len(terms.vocabulary)]
    return float(counts @ terms.word_records["is_personal"] / max(counts.sum(), 1))


def map_term_ids(known: Terms, terms: Terms) -> Integers:
    """Return the id in `known` of each of `terms`, or -1 if it is absent, with shape [terms]."""
    ids = dict(zip(known.vocabulary, itertools.count(), strict=False))
    words = np.fromiter(map(ids.get, terms.vocabulary, itertools.repeat(-1)), np.intp, len(terms.vocabulary))
    # `known.pairs` is sorted, so binary search on the pair codes is valid.
    first, second = words[terms.pairs.T]
    codes = np.append(known.pairs[:, 0] * len(ids) + known.pairs[:, 1], -1)
    queries = first * len(ids) + second
    indices = codes[:-1].searchsorted(queries)
    is_known = (codes[indices] == queries) & (first >= 0) & (second >= 0)
    return np.concatenate([words, np.where(is_known, indices + len(ids), -1)])
