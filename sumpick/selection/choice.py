"""`select_best`, which converts a `Pool` and its scores to a `Selection`, and the tie-breaking order."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sumpick.types import Candidate, Pool, Scorer, Scores, Selection

# Scores are float64. A smaller difference than this is due to summation order.
TIE_TOLERANCE = 1e-12


def get_eligible_indices(pool: Pool) -> list[int]:
    """Return the indices of the candidates that are eligible and not blank."""
    return [i for i, candidate in enumerate(pool.candidates) if candidate.eligible and candidate.text.strip()]


def get_best_indices(pool: Pool, scores: Sequence[float]) -> list[int]:
    eligible = get_eligible_indices(pool)
    best = max((scores[i] for i in eligible), default=0.0)
    return [i for i in eligible if scores[i] >= best - TIE_TOLERANCE]


def get_tiebreak_key(candidate: Candidate) -> tuple[float, tuple[int, ...], str]:
    """Return the tie-breaking key (preference, sentence indices, text), which does not depend on the pool order."""
    return -candidate.preference, candidate.sentences or (), candidate.text


def select_best(pool: Pool, scores: Scores) -> Selection:
    """Return the selection of the highest-scoring eligible candidate. Every system selects through this function."""
    if np.isnan(scores).any():
        raise FloatingPointError(f"A candidate of document {pool.document.id!r} scored NaN: the model has diverged.")
    values = tuple(scores.tolist())
    index = min(get_best_indices(pool, values), key=lambda i: get_tiebreak_key(pool.candidates[i]), default=None)
    return Selection(pool, values, index, reason=_describe_rejections(pool) if index is None else None)


def _describe_rejections(pool: Pool) -> str | None:
    """Return the reason that no candidate of `pool` is eligible, or None if it has no candidates."""
    counts = Counter(c.reason or ("ineligible" if c.text.strip() else "blank") for c in pool.candidates)
    reasons = ", ".join(f"{reason}: {count}" for reason, count in sorted(counts.items()))
    return f"No candidate is acceptable ({reasons})." if counts else None


def score_and_select(pools: Sequence[Pool], scorer: Scorer) -> list[Selection]:
    return [select_best(pool, scores) for pool, scores in zip(pools, scorer(pools), strict=True)]
