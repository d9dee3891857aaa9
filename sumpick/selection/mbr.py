"""Minimum Bayes risk: a candidate's score is its mean utility, with each other candidate in turn as the reference."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from sumpick.types import Pool, Scores

Utility = Callable[[list[str], list[list[str]], list[str]], Iterable[float]]
"""A metric function of summaries, references and documents."""

_BATCH_SIZE = 2**16  # pairs per call of the utility; bounds the memory of large pools


def score_mbr(utility: Utility, pools: Sequence[Pool]) -> list[Scores]:
    """Return each candidate's mean `utility`. Distinct pairs are scored once, in an order that depends on content."""
    counts = [Counter(sorted(filter(str.strip, pool.accepted_texts))) for pool in pools]
    sums = [dict.fromkeys(pool_counts, 0.0) for pool_counts in counts]
    for batch in itertools.batched(_iterate_pairs(pools, counts), _BATCH_SIZE):
        unique = list(dict.fromkeys(pair for _, pair, _ in batch))
        summaries, references, documents = map(list, zip(*unique, strict=True))
        values = dict(zip(unique, utility(summaries, [[text] for text in references], documents), strict=True))
        for index, pair, weight in batch:
            sums[index][pair[0]] += weight * values[pair]
    return [
        average_over_others(pool, np.array([pool_sums.get(text, 0.0) for text in pool.accepted_texts]))
        for pool, pool_sums in zip(pools, sums, strict=True)
    ]


def _iterate_pairs(pools: Sequence[Pool], counts: list[Counter[str]]) -> Iterator[tuple[int, tuple[str, ...], int]]:
    """Yield a pool's index, a (summary, reference, document), and the number of other candidates equal to reference."""
    for index, (pool, pool_counts) in enumerate(zip(pools, counts, strict=True)):
        for summary, reference in itertools.product(pool_counts, repeat=2):
            if weight := pool_counts[reference] - (summary == reference):
                yield index, (summary, reference, pool.document.text), weight


def average_over_others(pool: Pool, sums: Scores) -> Scores:
    """Return mean utilities from each candidate's sum over the others. Blank and rejected candidates do not count."""
    return sums / max(sum(bool(text.strip()) for text in pool.accepted_texts) - 1, 1)
