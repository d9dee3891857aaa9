"""The terms that the re-ranker adds to expected ROUGE. Their constants were chosen on people's ratings."""

from collections.abc import Sequence

import numpy as np

from sumpick.coverage.batch import Ranges
from sumpick.coverage.features import Arrays
from sumpick.rerank.features import COLUMNS, PAIR_COLUMN, PROBABILITY_COLUMN, STOP_WORD_COLUMN, PoolStatistics
from sumpick.rerank.support import Assessment
from sumpick.selection.scorers import sum_overlaps
from sumpick.types import Scores

_RECALL_WEIGHT = 0.1
_CONSENSUS_WEIGHT = 0.3
_MAX_RELATIVE_RECALL = 2.5  # so that a copy of the whole document gains little
_LENGTH_RATIO_RANGE = 1.6, 3.2  # of the longest candidate to the predicted reference length
_LENGTH_SPREAD_RANGE = 0.08, 0.2  # the standard deviation of the candidates' log lengths
_MAX_DENSE_TEXTS = 32

_RISK_WEIGHT = 0.01
_HIGH_RISK = 1.5  # faithful paraphrases are seldom above this
_HIGH_RISK_WEIGHT = 0.05
_MAX_TWIN_DISTANCE = 8  # words that are in only one of two twins
_MAX_TWIN_LENGTH_DIFFERENCE = 3
_TWIN_MARGIN = 0.001
_MAX_COMPARED = 100  # only the top candidates are compared pairwise


def adapt_length(statistics: PoolStatistics, length: float, weight: float) -> tuple[float, float, float]:
    """Return the adapted reference length, the pool's disagreement with the predicted `length`, and its median length.

    Disagreement is from 0 to `weight`. It grows as the candidates exceed `length`, and as their own lengths vary. In
    proportion to it, the expected length moves to the median.
    """
    pool_lengths = statistics.terms.lengths[statistics.text_indices]
    pool_lengths = pool_lengths[pool_lengths > 0]
    excess = np.interp(np.log(pool_lengths.max() / length), np.log(_LENGTH_RATIO_RANGE), (0, 1))
    spread = np.interp(np.log(pool_lengths).std(), _LENGTH_SPREAD_RANGE, (0, 1))
    disagreement = weight * ((excess + spread) / 2) ** 2
    median = np.median(pool_lengths)
    return length + min(disagreement, 1) * max(median - length, 0), disagreement, median


def adapt_to_pool(scores: Scores, statistics: PoolStatistics, tables: Arrays, length: float, weight: float) -> Scores:
    """Return the expected ROUGE `scores` [texts] at the adapted length, plus disagreement × recall and consensus."""
    lengths, rows, columns = tables["lengths"], tables["rows"], tables["columns"]
    multiplicities = np.bincount(statistics.text_indices) * (lengths > 0)
    count = int(multiplicities.sum())
    adapted, disagreement, median = adapt_length(statistics, length, weight)
    # The last factor keeps the scale of the scores.
    scores = scores * (lengths + length) / (lengths + adapted) * (median + adapted) / (median + length)

    terms = tables["terms"].reshape(-1, COLUMNS["terms"])
    is_content_word = (terms[:, PAIR_COLUMN] == 0) & (terms[:, STOP_WORD_COLUMN] == 0)
    recall = np.bincount(rows, (terms[:, PROBABILITY_COLUMN] * is_content_word)[columns], len(lengths))
    recall = np.minimum(recall * count / max(float(recall @ multiplicities), 1e-9), _MAX_RELATIVE_RECALL)
    consensus = _sum_text_overlaps(statistics, tables, multiplicities) / max(count - 1, 1)
    return scores + disagreement * (_RECALL_WEIGHT * recall + _CONSENSUS_WEIGHT * consensus)


def _sum_text_overlaps(statistics: PoolStatistics, tables: Arrays, multiplicities: np.ndarray) -> Scores:
    """Return `sum_overlaps` for each distinct text. For a small pool, comparing every pair is faster."""
    lengths, sums = tables["lengths"], np.zeros(len(multiplicities))
    if len(lengths) > _MAX_DENSE_TEXTS:
        words = np.split(statistics.terms.ids[: lengths.sum()], lengths.cumsum()[:-1])
        sums[statistics.text_indices] = sum_overlaps([words[i] for i in statistics.text_indices])
        return sums
    is_pair = tables["columns"] >= len(statistics.terms.vocabulary)
    for mask in (~is_pair, is_pair):
        overlaps = _count_overlaps(tables["rows"][mask], tables["columns"][mask], tables["counts"][mask], len(lengths))
        sizes = overlaps.diagonal()
        sums += overlaps / np.maximum(sizes[:, None] + sizes, 1) @ multiplicities - (sizes > 0) / 2
    return sums


def _count_overlaps(rows: np.ndarray, columns: np.ndarray, counts: np.ndarray, text_count: int) -> np.ndarray:
    """Return the multiset intersection sizes [texts, texts] of a sparse [texts, terms] count matrix in COO form."""
    # With a 0/1 column for each term's first, second and later occurrences, a dot product sums the minimum counts.
    max_counts, occurrences = np.zeros(columns.max(initial=0) + 1, counts.dtype), Ranges(counts)
    np.maximum.at(max_counts, columns, counts)
    cells = occurrences.repeat_values((max_counts.cumsum() - max_counts)[columns]) + occurrences.enumerate_rows()
    indicators = np.zeros((text_count, max_counts.sum()), np.float32)
    indicators[occurrences.repeat_values(rows), cells] = 1
    return (indicators @ indicators.T).astype(np.intp)


def apply_support_penalties(scores: Scores, tables: Arrays, assessments: Sequence[Assessment], weight: float) -> Scores:
    """Return `scores` [texts] less `weight` × the penalties for risk and disfluency.

    In addition, a text scores less than any twin with a lower risk, however many copies of it the pool has. Twins
    differ in a few words or only in word order, so expected ROUGE cannot tell which of them is true.
    """
    risks, fluencies = np.array([(item.risk, item.fluency) for item in assessments]).T
    penalties = _RISK_WEIGHT * risks + _HIGH_RISK_WEIGHT * np.maximum(risks - _HIGH_RISK, 0)
    scores = scores - weight * (penalties + np.maximum(1 - 2 * fluencies, 0))
    (acceptable,) = (fluencies > 0.5).nonzero()
    top = acceptable[np.argsort(-scores[acceptable], kind="stable")[:_MAX_COMPARED]]
    top = top[np.argsort(risks[top], kind="stable")]
    # Rounding errors do not order two twins.
    is_riskier = _find_twins(tables, top) & (risks[top, None] > risks[top] + 1e-6)
    limits = scores[top] - _TWIN_MARGIN
    for row in np.flatnonzero(is_riskier.any(axis=1)):
        scores[top[row]] = min(scores[top[row]], limits[is_riskier[row]].min())
    return scores


def _find_twins(tables: Arrays, indices: np.ndarray) -> np.ndarray:
    """Return a mask [indices, indices] of the pairs of texts that have nearly the same words."""
    rows, columns, lengths = tables["rows"], tables["columns"], tables["lengths"][indices]
    positions = np.full(len(tables["lengths"]), -1)
    positions[indices] = np.arange(len(indices))
    is_kept = (positions[rows] >= 0) & (tables["terms"][PAIR_COLUMN :: COLUMNS["terms"]] == 0)[columns]
    overlaps = _count_overlaps(positions[rows[is_kept]], columns[is_kept], tables["counts"][is_kept], len(indices))
    distances = lengths[:, None] + lengths - 2 * overlaps
    limits = np.minimum(_MAX_TWIN_DISTANCE, (lengths[:, None] + lengths) / 3)
    return (distances <= limits) & (np.abs(lengths[:, None] - lengths) <= _MAX_TWIN_LENGTH_DIFFERENCE)
