"""Compares the vectorized routines of query-focused selection with simple reference implementations."""

import math
import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from sumpick.query.features import FEATURE_COUNT, compute_features, sum_windows
from sumpick.query.matching import compute_bm25, compute_similarities, match_query
from sumpick.query.search import QuerySearch
from sumpick.selection.budget import Budget
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms

WORDS = ["bridge", "ferry", "toll", "river", "crane", "steel", "mayor", "budget", "cable", "winter"]


def make_random_document(seed):
    rng = random.Random(seed)
    sentences = [" ".join(rng.choices(WORDS, k=rng.randint(1, 9))) for _ in range(rng.randint(1, 20))]
    return replace(make_document(list(dict.fromkeys(sentences))), query=" ".join(rng.sample(WORDS, 3)))


@pytest.mark.parametrize("seed", range(10))
def test_counts_bm25_and_windows_match_reference(seed):
    document = make_random_document(seed)
    terms, sentences = compute_terms(document), [sentence.split() for sentence in document.sentences]
    matches, lengths = match_query(document, terms), terms.lengths
    words = [next(word for word in WORDS if word.startswith(stem[:4])) for stem in matches.words]
    counts = np.array([[sentence.count(word) for sentence in sentences] for word in words], float)
    assert matches.counts.tolist() == counts.tolist()
    first, second, third = document.query.split()
    bigram_counts = [sum(pair in ((first, second), (second, third)) for pair in pairwise(s)) for s in sentences]
    assert matches.bigram_counts.sum(axis=0).tolist() == bigram_counts

    for row, scores in zip(counts, compute_bm25(counts, lengths), strict=True):
        idf = math.log(1 + (len(row) - np.count_nonzero(row) + 0.5) / (np.count_nonzero(row) + 0.5))
        assert scores == pytest.approx(idf * row * 2.2 / (row + 1.2 * (0.25 + 0.75 * lengths / lengths.mean())))
    centers = lengths.cumsum() - lengths / 2
    assert sum_windows(counts, lengths, 8) == pytest.approx(counts @ (abs(centers[:, None] - centers) <= 8))
    features = compute_features(document, terms, matches)
    assert features.shape == (len(sentences), FEATURE_COUNT) and np.isfinite(features).all()


@pytest.mark.parametrize("seed", range(10))
def test_lazy_greedy_search_matches_reference(seed):
    document = make_random_document(seed)
    terms = compute_terms(document)
    values = np.random.default_rng(seed).random(len(terms.lengths))
    idf = np.log((len(values) + 1) / (np.minimum(terms.sum_by_term(), len(values)) + 0.5))
    ids, expected, covered = [terms.ids[terms.sentences == i] for i in range(len(values))], [], set()
    for _ in range(min(4, len(values))):
        overlaps = np.array([sum(idf[term] for term in row if term in covered) / idf[row].sum() for row in ids])
        gains = values * np.maximum(1 - (overlaps / 0.8) ** 3, 0.03)
        expected.append(max(sorted(set(range(len(values))) - set(expected)), key=gains.__getitem__))
        covered.update(ids[expected[-1]])
    search = QuerySearch(Budget(sentences=4).resolve(document), terms, values, np.zeros(len(terms.vocabulary)))
    assert search.fill_budget() == expected


def test_similar_spellings_match_except_in_numbers():
    similarities = compute_similarities(["brücke", "20210"], ["brücke", "brücken", "fähre", "20211", "20210"])
    assert 0.3 < similarities[0, 1] < 1
    similarities[0, 1] = 0
    assert similarities.tolist() == [[1, 0, 0, 0, 0], [0, 0, 0, 0, 1]]
