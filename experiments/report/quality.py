"""`Quality`: the scores that the report shows for one corpus, and the metric of its differences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.evaluation.scores import ScoreArray
from sumpick.evaluation.tables import get_digits, get_heading
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.metrics.collection import MetricCollection, find_label, find_stored_scores
from sumpick.metrics.function import Metric
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS
from sumpick.metrics.rouge import ROUGE_KEYS, rouge_in_full


@dataclass(frozen=True)
class Quality:
    """Each system's scores [seeds, documents, keys], which are NaN where a stored metric has no score.

    Differences and examples use the metric `key`. `metric` is that metric, unless it is one of `METRICS`.
    """

    comparison: Comparison
    keys: Sequence[str]
    tables: Sequence[ScoreArray]
    signature: str
    key: str
    metric: Metric | None

    @property
    def heading(self) -> str:
        return get_heading(self.key)

    @property
    def digits(self) -> int:
        """The decimal places of an interval or of one document's score."""
        return get_digits(self.key) - 1

    @property
    def primary_tables(self) -> list[NDArray[np.float64]]:
        """Each system's scores by `key`, with shape [seeds, documents]."""
        return [table[..., self.keys.index(self.key)] for table in self.tables]

    def score_candidates(self, index: int, texts: Sequence[str]) -> list[float]:
        """Return the scores by `key` of candidates of document `index`: ROUGE, or else their labels or NaN."""
        comparison = self.comparison
        if self.key in (*ROUGE_KEYS, "rougeL"):
            references = [comparison.references[index]] * len(texts)
            return rouge_in_full(texts, references, comparison.language, keys=[self.key])[:, 0, 2].tolist()
        stored = comparison.labels[index] if comparison.labels else {}
        labels = find_stored_scores(stored, self.metric.signature) if self.metric else {}
        return [find_label(labels, text) for text in texts]


def measure_quality(comparison: Comparison, requested: MetricCollection) -> Quality | None:
    """Score `comparison` by ROUGE, the `requested` metrics and its own. Return None if none of them applies."""
    suite = comparison.make_suite(requested)
    if not (quality_keys := [key for key in suite.keys if key not in REFERENCE_FREE_KEYS]):
        return None
    scores, signature = comparison.score_all_seeds(suite)
    is_missing = dict(zip(suite.keys, np.isnan(scores).transpose(2, 0, 1), strict=True))
    for metric in requested.functions:
        if is_missing[metric.name].any(axis=1).all():
            raise UserError(
                f"--metrics {metric.spec} scores no system on {comparison.corpus}. The records must have that column, "
                "and the summaries must be among their `candidates`."
            )
    preferred = [key for key in (*requested.keys, comparison.primary_key, *quality_keys) if key in quality_keys]
    key = str(next((key for key in preferred if not is_missing[str(key)].any()), preferred[0]))
    primary = next((metric for metric in suite.functions if metric.name == key), None)
    return Quality(comparison, suite.keys, comparison.split_by_system(scores), signature, key, primary)
