"""`Reranker`, which scores candidates by expected ROUGE, less penalties for what their document does not support."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from sumpick.coverage.backend import Backend
from sumpick.coverage.batch import Ranges
from sumpick.coverage.estimate import Estimate
from sumpick.coverage.features import Arrays
from sumpick.coverage.light import LightEstimator
from sumpick.coverage.network import UNIT_LENGTH
from sumpick.coverage.weights import read_arrays
from sumpick.rerank.blend import adapt_to_pool, apply_support_penalties
from sumpick.rerank.facts import apply_fact_penalties
from sumpick.rerank.features import PoolStatistics
from sumpick.rerank.network import Inputs, compute_expected_rouge, compute_logits, init_weights
from sumpick.rerank.support import Assessment, assess_candidates
from sumpick.runtime.streams import iterate_sized_batches
from sumpick.selection import select_best
from sumpick.selection.refusals import mark_refusals
from sumpick.types import Pool, Scores, Selection

_MAX_BATCH_ENTRIES = 16_000  # nonzero term counts of the pools that are scored together
_CHAT_PENALTY = 0.0005  # less than the margin between twins, so that a false twin never wins by it


@dataclass(frozen=True)
class Reranker:
    """Selects by expected ROUGE-1 F1 + `bigram_weight` × ROUGE-2 F1, each from 0 to 1, with the terms of `blend`.

    Without `support_network` and `pool_weight`, only the fact penalties are applied, and no candidate is rejected.
    """

    weights: Arrays
    estimator: LightEstimator
    bigram_weight: float
    fact_penalty: float
    pool_weight: float = 0.0
    support_weight: float = 0.0
    support_network: Arrays | None = None

    def pick(self, pools: Sequence[Pool]) -> list[Selection]:
        """Return a selection for each pool. Not even its rounding depends on the other pools."""
        screened = self.screen_pools(pools)
        estimates = self.estimate_documents(pools)
        stats = [PoolStatistics(pool.document, _get_claims(pool, assessments)) for pool, assessments in screened]
        tables = [s.compute_features(e) if s.terms.size else None for s, e in zip(stats, estimates, strict=True)]
        nonempty = [item for item in tables if item is not None]
        batches = iterate_sized_batches(nonempty, [len(item["rows"]) for item in nonempty], _MAX_BATCH_ENTRIES)
        predictions = chain.from_iterable(map(self._predict_rouge, batches))
        selections = []
        for (pool, assessments), statistics, arrays in zip(screened, stats, tables, strict=True):
            scores = np.zeros(len(statistics.texts))
            if arrays is not None:
                scores, length = next(predictions)
                if self.pool_weight:
                    scores = adapt_to_pool(scores, statistics, arrays, length, self.pool_weight)
                scores = self.apply_penalties(scores, statistics, arrays, assessments)
            selections.append(_select_candidate(pool, assessments, scores[statistics.text_indices]))
        return selections

    def estimate_documents(self, pools: Sequence[Pool]) -> list[Estimate]:
        # Readability penalties apply to the document's sentences, not to generated candidates.
        return replace(self.estimator, penalty_weight=0)([pool.document for pool in pools])

    def screen_pools(self, pools: Sequence[Pool]) -> list[tuple[Pool, dict[str, Assessment] | None]]:
        """Return each pool with its unacceptable candidates rejected, and the assessments of its texts."""
        if self.support_network is None:
            return [(pool, None) for pool in pools]
        pools = list(map(mark_refusals, pools))
        documents, texts = [pool.document for pool in pools], [["", *pool.accepted_texts] for pool in pools]
        assessments = assess_candidates(self.support_network, documents, texts)
        return list(zip(map(_reject_defects, pools, assessments), assessments, strict=True))

    def _predict_rouge(self, tables: list[Arrays]) -> Iterator[tuple[Scores, float]]:
        """Return each pool's expected ROUGE [texts] and predicted reference length."""
        inputs = Inputs(Backend(), tables)
        logits = compute_logits(self.weights, inputs)
        scores = compute_expected_rouge(inputs, logits, self.bigram_weight)[:, 0].astype(np.float64)
        texts = Ranges([len(item["lengths"]) for item in tables])
        lengths = [UNIT_LENGTH * math.exp(value) for value in logits.length[:, 0].tolist()]
        return zip(texts.split_rows(scores), lengths, strict=True)

    def apply_penalties(
        self, scores: Scores, statistics: PoolStatistics, tables: Arrays, assessments: dict[str, Assessment] | None
    ) -> Scores:
        """Return `scores` [texts] less the penalties for what the document does not support."""
        if assessments:
            ordered = [assessments[text] for text in statistics.texts]
            scores = apply_support_penalties(scores, tables, ordered, self.support_weight)
        return apply_fact_penalties(scores, statistics, self.fact_penalty) if self.fact_penalty else scores


def _reject_defects(pool: Pool, assessments: dict[str, Assessment]) -> Pool:
    defects = [assessments[text].defect for text in pool.accepted_texts]
    for defect in filter(None, set(defects)):
        pool = pool.reject_candidates([item == defect for item in defects], defect)
    return pool


def _get_claims(pool: Pool, assessments: dict[str, Assessment] | None) -> list[str]:
    return [assessments[text].claims if assessments else text for text in pool.accepted_texts]


def _select_candidate(pool: Pool, assessments: dict[str, Assessment] | None, scores: Scores) -> Selection:
    """Return the selection of `pool`. With `assessments`, it has `support`, and rejected candidates score lowest."""
    if assessments is None:
        return select_best(pool, scores)
    texts = pool.accepted_texts
    scores -= _CHAT_PENALTY * np.array([assessments[text].claims != text.strip() for text in texts])
    scores[[not text.strip() for text in texts]] = scores.min(initial=0) - 1
    return replace(select_best(pool, scores), support=tuple(assessments[text].support for text in texts))


def read_weights(directory: Path) -> Arrays:
    return read_arrays(directory, "a re-ranker", lambda _: init_weights())
