"""Agreement between a selector's candidate scores and a metric's labels."""

from collections.abc import Iterable, Mapping

import numpy as np

from sumpick.types import Scores

AGREEMENT_KEYS = ("pairwise_accuracy", "rank_correlation")
AGREEMENT_HEADINGS = ("Pairwise accuracy", "Rank correlation")


def compute_ranks(values: Scores) -> Scores:
    """Return zero-based ascending ranks. Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1) / 2


def compute_agreement(pools: Iterable[tuple[Mapping[str, float], Mapping[str, float]]]) -> dict[str, float]:
    """Return the pairwise accuracy and Spearman's correlation, averaged over pools of (scores, labels) by text.

    Pairs of candidates with equal labels are excluded, and equal scores count as half correct. A pool is skipped if its
    labels are incomplete or all equal. If all pools are skipped, the result is empty.
    """
    rows = []
    for scores_by_text, labels_by_text in pools:
        texts = list(scores_by_text) if scores_by_text.keys() <= labels_by_text.keys() else []
        scores, labels = (
            compute_ranks(np.array([by_text[t] for t in texts])) for by_text in (scores_by_text, labels_by_text)
        )
        if (is_better := labels[:, None] > labels).any():
            correct = (scores[:, None] > scores)[is_better].mean() + (scores[:, None] == scores)[is_better].mean() / 2
            rows.append((correct, np.corrcoef(scores, labels)[0, 1] if np.ptp(scores) else 0.0))
    return dict(zip(AGREEMENT_KEYS, np.mean(rows, axis=0).tolist(), strict=True)) if rows else {}
