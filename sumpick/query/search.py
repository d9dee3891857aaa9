"""Greedy selection of sentences by relevance, coverage and redundancy."""

import heapq
import math
from collections.abc import Iterator, Sequence

import numpy as np

from sumpick.coverage.estimate import Floats
from sumpick.query.matching import compute_idf
from sumpick.selection.budget import MIN_UTILIZATION, DocumentBudget
from sumpick.text.terms import Integers, Terms

QUERY_WORD_WEIGHT = 3  # in a sentence's novelty, so that each part of a query is covered before one is repeated
MAX_OVERLAP = 0.8  # a restatement
_MIN_NOVELTY = 0.03
COST_EXPONENT = 0.6  # 1 would maximize the expected evidence, but prefers fragments
MIN_RELATIVE_GAIN = 0.25  # without a budget: of the first sentence's gain
MIN_FILLER_PRIORITY = 0.3  # of the priority of the best sentence that did not fit
_SHORTLIST_FACTOR = 3  # shortlist sentences per sentence that fits in the limit
_MIN_SHORTLIST = 30


class QuerySearch:
    """One greedy search. A sentence's gain is its entry in `values` [sentences] × its novelty.

    Novelty is 1 - (overlap / `MAX_OVERLAP`)³, where overlap is the IDF-weighted fraction of the sentence's words and
    bigrams that the selected sentences contain. The cube spares sentences that only share a topic.
    `similarities` [vocabulary] marks the words of the query.
    """

    def __init__(self, budget: DocumentBudget, terms: Terms, values: Floats, similarities: Floats) -> None:
        self.budget, self.terms, self.values = budget, terms, values
        self.selected: list[int] = []
        self._weights = compute_idf(terms.sum_by_term(), len(values))  # 0 once a term is covered
        self._weights[: len(similarities)] *= 1 + (QUERY_WORD_WEIGHT - 1) * similarities
        self._totals = np.bincount(terms.sentences, self._weights[terms.ids], len(values)) + 1e-9
        order = np.argsort(terms.sentences, kind="stable")
        self._ids, self._starts = terms.ids[order], terms.sentences[order].searchsorted(np.arange(len(values) + 1))

    def fill_budget(self) -> list[int]:
        """Return sentence indices in order of selection, or [] if a prefix of the best sentence is worth more."""
        costs, limit, values = self.budget.costs, self.budget.limit, self.values
        priorities = values / np.maximum(costs, 1) ** COST_EXPONENT
        fitting_count = int(costs[np.argsort(-priorities, kind="stable")].cumsum().searchsorted(limit))
        remaining, min_priority = limit, 0.0
        for index, priority in self._iterate_sentences(priorities, _SHORTLIST_FACTOR * fitting_count):
            if remaining < 1 or (priority < min_priority and limit - remaining > MIN_UTILIZATION * limit):
                break
            if costs[index] <= remaining:
                self._add_sentence(index)
                remaining -= costs[index]
            elif not min_priority:
                min_priority = MIN_FILLER_PRIORITY * priority
        best = values.argmax()
        is_prefix_better = costs[best] > limit and values[best] * limit / costs[best] > values[self.selected].sum()
        return [] if is_prefix_better else self.selected

    def select_relevant(self, word_count: float, sizes: Sequence[int] | None = None) -> list[int]:
        """Return sentence indices until the gain drops or the summary has `word_count` words.

        If `sizes` is set, the sentence count is one of them.
        """
        min_gain = MIN_RELATIVE_GAIN * self.values.max()
        for index, gain in self._iterate_sentences(self.values, math.ceil(word_count / 4)):
            count, is_complete = len(self.selected), word_count <= 0 or gain < min_gain
            if count and (count == max(sizes or [0]) or (is_complete and count in (sizes or [count]))):
                break
            self._add_sentence(index)
            word_count -= self.terms.lengths[index]
        return self.selected

    def _get_term_ids(self, index: int) -> Integers:
        return self._ids[self._starts[index] : self._starts[index + 1]]

    def _add_sentence(self, index: int) -> None:
        self.selected.append(index)
        self._weights[self._get_term_ids(index)] = 0

    def _iterate_sentences(self, priorities: Floats, count: int) -> Iterator[tuple[int, float]]:
        """Yield the index and priority × novelty of the best remaining sentence, of at least the top `count`.

        Novelty never increases, so only the top of the heap needs updating (lazy greedy).
        """
        heap = [(-priorities[i], i) for i in self.budget.select_top_sentences(priorities, count + _MIN_SHORTLIST)]
        while heap:  # a sorted list is a heap
            _, index = heapq.heappop(heap)
            overlap = 1 - self._weights[self._get_term_ids(index)].sum() / self._totals[index]
            priority = priorities[index] * max(1 - (overlap / MAX_OVERLAP) ** 3, _MIN_NOVELTY)
            if heap and (-priority, index) > heap[0]:
                heapq.heappush(heap, (-priority, index))
            else:
                yield index, priority
