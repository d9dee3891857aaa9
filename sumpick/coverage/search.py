"""`CoverageSearch`, which finds the sentence subset with the highest expected ROUGE."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, compress

import numpy as np
from numpy.typing import NDArray

from sumpick.candidates import check_pool_size, extract, select_top_sentences
from sumpick.coverage.beam import search_beams
from sumpick.coverage.estimate import DEFAULT_LENGTH, Estimate, Floats, favor_main_point
from sumpick.coverage.expectation import Shortlist, build_shortlist
from sumpick.errors import UserError
from sumpick.selection import select_best
from sumpick.selection.budget import AUTOMATIC_LENGTH, Budget, DocumentBudget
from sumpick.types import Document, Pool, Scores, Selection
from sumpick.validation import validate_range

_POOL_SIZE = 5  # top candidates returned in `Selection.pool`
_SENTENCE_WORDS = 18  # typical length of a summary sentence
_MAX_EXHAUSTIVE = 5  # sentences; longer summaries use greedy search
_GREEDY_FACTOR = 8  # shortlist sentences per requested sentence
_MAX_UNUSED_WORDS = 2 * _SENTENCE_WORDS
_BEAM_SIZE = 3
_BEAM_FACTOR = 4  # shortlist sentences, in addition to m, per reference sentence
_MAX_BEAM_SHORTLIST = 400


@dataclass(frozen=True)
class CoverageSearch:
    """Select sentences to maximize expected ROUGE-1 F1 + `bigram_weight` × ROUGE-2 F1, minus the penalties.

    The summary satisfies `budget`. If no sentence fits, the best sentence is truncated. Above about five sentences the
    search is greedy.

    If `budget` is empty, the reference is assumed to have `expected_length` words (default:
    `Estimate.length`). The search is then exhaustive over subsets of size `k` of the top `m` sentences; without `k`, a
    beam search also determines the size. A term's default repeat probability is `repeat` × its probability.
    """

    budget: Budget = AUTOMATIC_LENGTH
    expected_length: float | None = None
    k: tuple[int, ...] | None = None
    m: int = 10
    bigram_weight: float = 0.7
    repeat: float = 0.5

    def __post_init__(self) -> None:
        validate_range("(0, inf)", expected_length=self.expected_length)
        for name, limit in {"repeat": 1, "bigram_weight": math.inf}.items():
            if not 0 <= (value := getattr(self, name)) < limit:
                raise UserError(f"`{name}` must be >= 0 and < {limit}, got {value}.")
        if self.m < 1:
            raise UserError(f"`m` must be >= 1, got {self.m}.")
        if self.k is not None and (not self.k or min(self.k) < 1 or max(self.k) > self.m):
            raise UserError(f"Each value of `k` must be between 1 and `m` = {self.m}, got {list(self.k)}.")
        if (sentences := self.budget.sentences or 0) <= _MAX_EXHAUSTIVE:
            retained = max(self.m, sentences)
            check_pool_size(sum(math.comb(retained, k) for k in self._allowed_sizes), f"Combining {retained} sentences")

    @property
    def _allowed_sizes(self) -> Sequence[int]:
        """Allowed sentence counts of the exhaustive search; empty if unconstrained."""
        if self.budget.limits_size:
            return range(1, _MAX_EXHAUSTIVE + 2)
        return (self.k or ()) if self.budget.sentences is None else (self.budget.sentences,)

    def select_summaries(self, documents: Sequence[Document], estimates: Sequence[Estimate]) -> list[Selection]:
        """Return `select_summary` for each document. The beam search runs on all documents at once."""
        if self._allowed_sizes:
            return list(map(self.select_summary, documents, estimates))
        selections = [Selection(Pool(document, ()), (), None) for document in documents]
        shortlists, lengths, max_sizes = {}, [], []
        for index, (document, estimate) in enumerate(zip(documents, estimates, strict=True)):
            length = self._get_expected_length(estimate)
            count = self.m + min(math.ceil(_BEAM_FACTOR * length / _SENTENCE_WORDS), _MAX_BEAM_SHORTLIST)
            if retained := select_top_sentences(document, estimate.ranks, count):
                shortlists[index] = self._build_shortlist(estimate, retained, 0)
                lengths.append(length)
                max_sizes.append(min(len(retained), self._get_max_size(document)))
        results = search_beams(list(shortlists.values()), lengths, max_sizes, _BEAM_SIZE) if shortlists else []
        for (index, shortlist), (masks, scores) in zip(shortlists.items(), results, strict=True):
            selections[index] = _select_top_masks(documents[index], estimates[index], shortlist, masks, scores)
        return selections

    def select_summary(self, document: Document, estimate: Estimate) -> Selection:
        """Return a `Selection` for `document`. Its pool has the top candidates, including ties for the best score."""
        if not self._allowed_sizes:
            return self.select_summaries([document], [estimate])[0]
        budget = self.budget.resolve(document, estimate.terms.lengths)
        target = self._get_target_words(budget, estimate)
        # For `ratio` and `tokens`, the target is capped at the document's length, however large the limit is.
        document_fits = bool((self.budget.ratio or self.budget.tokens) and budget.costs.sum() <= budget.limit)
        is_greedy = document_fits or target > _MAX_EXHAUSTIVE * _SENTENCE_WORDS
        if self.budget and not is_greedy:  # a detail penalty would leave part of a word or token budget unused
            estimate = favor_main_point(estimate, penalize_details=not self.budget.limits_size)
        selection = self._search_sentences(budget, estimate, target, is_greedy)
        if not self.budget.limits_size:
            return selection
        # Models without structure features predate this fallback, and must keep their selections for `words`.
        if not is_greedy and selection.index is not None and (estimate.has_structure or not self.budget.words):
            # With short sentences, the few that the exhaustive search combines can leave most of the budget unused.
            cost = budget.costs[list(selection.candidates[selection.index].sentences or ())].sum()
            if target * (1 - cost / budget.limit) > max(target / 2, _MAX_UNUSED_WORDS):
                selection = self._search_sentences(budget, estimate, target, is_greedy=True)
        return budget.enforce_limit(selection, estimate.ranks)

    def score(self, pool: Pool, estimate: Estimate) -> Scores:
        """Return the search objective for each extractive candidate of `pool`, with shape [candidates]."""
        subsets = [candidate.sentences or () for candidate in pool.candidates]
        if not subsets:
            return np.zeros(0)
        target = self._get_target_words(self.budget.resolve(pool.document, estimate.terms.lengths), estimate)
        shortlist = self._build_shortlist(estimate, sorted(set().union(*subsets)), target)
        masks = np.array([[i in subset for i in shortlist.positions.tolist()] for subset in subsets], dtype=np.float64)
        return self._score_masks(shortlist, masks, estimate, target)

    def _get_target_words(self, budget: DocumentBudget, estimate: Estimate) -> float:
        """Return the requested length in words, or 0 if no length is requested."""
        if not self.budget.limits_size:
            return _SENTENCE_WORDS * (self.budget.sentences or 0)
        if self.budget.words:
            return self.budget.words
        total_cost = max(budget.costs.sum(), 1)
        return float(min(budget.limit, total_cost) * estimate.terms.lengths.sum() / total_cost)

    def _get_expected_length(self, estimate: Estimate) -> float:
        predicted = estimate.length or DEFAULT_LENGTH
        # Cap the prediction: against a long reference, a fixed sentence count would select the longest sentences.
        return self.expected_length or (min(predicted, DEFAULT_LENGTH) if self.budget else predicted)

    def _get_reference_length(self, estimate: Estimate, target: float) -> float:
        return max(self._get_expected_length(estimate), target)

    def _get_max_size(self, document: Document) -> int:
        """Return the maximum sentence count of a summary: with no requested length, half of the document."""
        total = len(document.spans)
        return total if self.budget else max(min(self._allowed_sizes, default=1), total // 2)

    def _get_shortlist_size(self, target: float, is_greedy: bool) -> int:
        if is_greedy:
            return self.m + math.ceil(_GREEDY_FACTOR * target / _SENTENCE_WORDS)
        return max(self.m, self.budget.sentences or 0)

    def _build_shortlist(self, estimate: Estimate, retained: list[int], target: float) -> Shortlist:
        scale = self._get_reference_length(estimate, target) / (estimate.length or self._get_expected_length(estimate))
        return build_shortlist(estimate, retained, scale, self.repeat, self.bigram_weight)

    def _score_masks(self, shortlist: Shortlist, masks: Floats, estimate: Estimate, target: float) -> Scores:
        # Unused words of a budget have no value, so every candidate is scored as if it had the full budget's length.
        lengths = target if self.budget.limits_size else masks @ shortlist.lengths
        total_lengths = lengths + self._get_reference_length(estimate, target)
        return 2 * shortlist.compute_matches(masks) / total_lengths - shortlist.compute_penalties(masks)

    def _search_sentences(
        self, budget: DocumentBudget, estimate: Estimate, target: float, is_greedy: bool
    ) -> Selection:
        """Return the best selection whose costs sum to at most the limit. `target` is the limit in words."""
        document = budget.document
        retained = budget.select_top_sentences(estimate.ranks, self._get_shortlist_size(target, is_greedy))
        # If only details fit, the empty selection makes `enforce_limit` truncate the main point instead.
        if not retained or (estimate.is_detail is not None and estimate.is_detail[retained].all()):
            return select_best(Pool(document, ()), np.zeros(0))
        shortlist = self._build_shortlist(estimate, retained, target)
        masks = _search_greedy(shortlist, budget, target) if is_greedy else self._list_masks(shortlist, budget)
        scores = self._score_masks(shortlist, masks, estimate, target)
        return _select_top_masks(document, estimate, shortlist, masks, scores)

    def _list_masks(self, shortlist: Shortlist, budget: DocumentBudget) -> Floats:
        """Return the candidate masks [candidates, n] of the exhaustive search."""
        costs = budget.costs[shortlist.positions]
        max_size = min(len(costs), self._get_max_size(budget.document))
        masks = _enumerate_masks(len(costs), tuple(sorted({min(size, max_size) for size in self._allowed_sizes})))
        return masks[masks @ costs <= budget.limit]


def _select_top_masks(
    document: Document, estimate: Estimate, shortlist: Shortlist, masks: NDArray, scores: Scores
) -> Selection:
    """Return the selection whose pool has the rows of `masks` [candidates, n] with the highest `scores`."""
    non_best_count = np.count_nonzero(scores < scores.max() - 1e-9)  # 0 if any is NaN; `select_best` then raises
    best = (-scores).argsort(kind="stable")[: max(_POOL_SIZE, len(scores) - non_best_count)]
    positions = shortlist.positions.tolist()
    candidates = (extract(document, compress(positions, row), estimate.ranks) for row in masks[best].tolist())
    return select_best(Pool(document, tuple(candidates), estimate.ranks), scores[best])


def _search_greedy(shortlist: Shortlist, budget: DocumentBudget, target: float) -> Floats:
    """Return a [1, n] mask. Each sentence is scored independently, against a one-sentence fraction of the reference."""
    penalties = (shortlist.penalties + shortlist.dangling_penalties) * (target / _SENTENCE_WORDS)
    scales = 2 / (shortlist.lengths + _SENTENCE_WORDS)
    return shortlist.search_greedy(budget.costs[shortlist.positions], budget.limit, scales, penalties)[None]


@lru_cache(maxsize=64)
def _enumerate_masks(count: int, sizes: tuple[int, ...]) -> Floats:
    """Return 0/1 masks [subsets, count] of all subsets of `range(count)` with a size in `sizes`."""
    subsets = [subset for size in sizes for subset in combinations(range(count), size)]
    return np.array([[i in subset for i in range(count)] for subset in subsets], dtype=np.float64)
