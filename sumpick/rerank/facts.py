"""Penalties for the numbers and names in a candidate that do not occur in its document."""

from collections import Counter
from functools import cache

import numpy as np

from sumpick.rerank.features import PoolStatistics
from sumpick.text.facts import FactChecker
from sumpick.types import Scores

_MIN_SIMILAR_F1 = 0.8  # unigram F1, excluding facts, from which two candidates are near-duplicates
_MAX_CLAUSE_WORDS = 8  # extra words allowed alongside a fact
_MAX_COMPARED = 100  # only the top candidates are compared pairwise


def apply_fact_penalties(scores: Scores, statistics: PoolStatistics, penalty: float) -> Scores:
    """Return `scores` [texts] after penalizing the numbers and names that the document does not support.

    Each confidently detected unsupported fact subtracts `penalty`. In addition, a text scores at least `penalty` less
    than any similar text whose unsupported facts are a proper subset of the first text's. This second rule applies
    however many candidates contain the fact. A flat penalty large enough to guarantee that order would also favor
    uninformative candidates.
    """
    checker = FactChecker(statistics.document.text, statistics.tokenize)
    facts = [checker.find_facts(text) for text in statistics.texts]
    unsupported = [{fact.text for fact in row if fact.is_unsupported} for row in facts]
    if not any(unsupported):
        return scores
    scores = scores - penalty * np.array(
        [len({f.text for f in row if f.is_unsupported and f.is_confident}) for row in facts]
    )
    top = np.argsort(-scores, kind="stable")[:_MAX_COMPARED].tolist()

    @cache
    def count_non_fact_words(i: int) -> Counter[str]:
        return Counter(statistics.words[i]) - Counter(statistics.tokenize(" ".join(fact.text for fact in facts[i])))

    for i in sorted(top, key=lambda i: len(unsupported[i])):
        for j in top:
            needs_demotion = unsupported[j] < unsupported[i] and scores[j] - penalty < scores[i]
            if needs_demotion and _is_similar(count_non_fact_words(i), count_non_fact_words(j)):
                scores[i] = scores[j] - penalty
    return scores


def _is_similar(candidate: Counter[str], other: Counter[str]) -> bool:
    """Return whether `candidate` is `other` plus <= `_MAX_CLAUSE_WORDS` words, or their F1 is >= `_MIN_SIMILAR_F1`."""
    overlap = (candidate & other).total()
    if overlap == other.total() > 0 and candidate.total() - overlap <= _MAX_CLAUSE_WORDS:
        return True
    return 2 * overlap >= _MIN_SIMILAR_F1 * (candidate.total() + other.total())
