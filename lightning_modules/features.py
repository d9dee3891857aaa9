"""Helpers for `features`: ranking a pool, counting reference terms, and flattening token sequences."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sumpick.evaluation.examples import Example, Features
from sumpick.models.packing import Tokens
from sumpick.selection import get_eligible_indices, get_tiebreak_key
from sumpick.text.terms import Terms


def rank_candidates(example: Example, labels: np.ndarray | None = None) -> tuple[list[str], np.ndarray]:
    """Return the eligible candidates' texts and labels, best first. `labels` defaults to `example.labels`.

    Ties are ordered by content. Both results are empty if the labels are ROUGE and the reference is blank.
    """
    if example.metric_labels is None and not (example.reference or "").strip():
        return [], np.zeros(0)
    values, candidates = example.labels if labels is None else labels, example.pool.candidates
    order = sorted(get_eligible_indices(example.pool), key=lambda i: (-values[i], get_tiebreak_key(candidates[i])))
    return [candidates[i].text for i in order], values[order]


def count_reference_terms(terms: Terms, reference: list[str]) -> np.ndarray:
    """Return the count of each unigram and bigram of `terms` in `reference`, with shape [terms]."""
    vocabulary, unigrams, bigrams = terms.vocabulary, Counter(reference), Counter(pairwise(reference))
    pairs = [bigrams.get((vocabulary[left], vocabulary[right]), 0) for left, right in terms.pairs.tolist()]
    return np.array([unigrams.get(word, 0) for word in vocabulary] + pairs, dtype=np.int32)


def as_features(sequences: Sequence[Tokens], is_truncated: bool = False) -> Features:
    lengths = np.array([len(sequence) for sequence in sequences], dtype=np.int32)
    return {"tokens": np.concatenate(sequences), "lengths": lengths, "cut": np.array([is_truncated], dtype=np.int32)}


def sequences_of(features: Features) -> list[Tokens]:
    return np.split(features["tokens"], features["lengths"].cumsum()[:-1])
