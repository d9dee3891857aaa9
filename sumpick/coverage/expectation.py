"""Expected term overlap between a candidate and a reference modeled by term probabilities."""

import heapq
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.estimate import Estimate, Floats
from sumpick.text.terms import Integers


def compute_expected_matches(probabilities: Floats, repeats: Floats, counts: NDArray) -> Floats:
    """Return the expected matches of c occurrences of a term: p + pr + ... + pr^(c-1) = p (1 - r^c) / (1 - r)."""
    return probabilities * (1 - repeats**counts) / (1 - repeats)


@dataclass(frozen=True)
class Shortlist:
    """The n sentences retained by pruning, with their term counts as a sparse [n, terms] matrix in COO format.

    `positions` (ascending), `lengths` and both penalties are [n]; `rows`, `columns` and `counts` are [entries];
    `probabilities` (bigram weight applied) and `repeats` (repeat probabilities) are [terms]. Masks are 0/1 floats.
    """

    positions: Integers
    lengths: Integers
    penalties: Floats
    dangling_penalties: Floats
    rows: Integers
    columns: Integers
    counts: Integers
    probabilities: Floats
    repeats: Floats

    def compute_matches(self, masks: Floats) -> Floats:
        """Return the expected matches of each row of `masks` [candidates, n], with shape [candidates]."""
        if len(masks) == 1:  # the greedy search's result, whose shortlist is too large for a dense matrix
            term_counts = np.bincount(self.columns, masks[0, self.rows] * self.counts, len(self.probabilities))
            return compute_expected_matches(self.probabilities, self.repeats, term_counts).sum(keepdims=True)
        # Most terms occur in one sentence only, so their gains are additive. Only the others are counted per candidate.
        is_shared = np.bincount(self.columns)[self.columns] > 1
        unique_gains = self._compute_gains(self.probabilities, ~is_shared)
        terms, columns = np.unique(self.columns[is_shared], return_inverse=True)
        counts = np.zeros((len(self.positions), len(terms)))
        counts[self.rows[is_shared], columns] = self.counts[is_shared]
        shared_gains = compute_expected_matches(self.probabilities[terms], self.repeats[terms], masks @ counts)
        return masks @ np.bincount(self.rows[~is_shared], unique_gains, len(self.positions)) + shared_gains.sum(axis=1)

    def _compute_gains(self, probabilities: Floats, entries: slice | NDArray[np.bool_]) -> Floats:
        """Return the additional expected matches of the matrix `entries`.

        `probabilities` [terms] is the probability that the next occurrence of each term matches the reference.
        """
        columns = self.columns[entries]
        return compute_expected_matches(probabilities[columns], self.repeats[columns], self.counts[entries])

    def search_greedy(self, costs: Floats, budget: float, scales: Floats, penalties: Floats) -> Floats:
        """Return an [n] mask of the sentences that a greedy search selects, with total `costs` at most `budget`.

        Each step adds the sentence that maximizes additional expected matches × `scales` - `penalties`.
        """
        mask, probabilities = np.zeros(len(costs)), self.probabilities.copy()
        bounds = self.rows.searchsorted(np.arange(len(costs) + 1))
        # Lazy greedy: marginal gains only decrease, so a sentence that is still first after an update is the best.
        queue = [(-np.inf, i) for i in range(len(costs))]
        while queue:
            _, i = heapq.heappop(queue)
            if costs[i] > budget:
                continue
            entries = slice(bounds[i], bounds[i + 1])
            updated = penalties[i] - scales[i] * self._compute_gains(probabilities, entries).sum(), i
            if queue and updated > queue[0]:
                heapq.heappush(queue, updated)
                continue
            probabilities[self.columns[entries]] *= self.repeats[self.columns[entries]] ** self.counts[entries]
            mask[i] = 1
            budget -= costs[i]
        return mask

    def compute_penalties(self, masks: Floats) -> Floats:
        """Return the total penalty of each row of `masks` [candidates, n], with shape [candidates]."""
        # A sentence avoids its dangling penalty if the preceding sentence is selected.
        credits = (masks[:, 1:] * masks[:, :-1]) @ (self.dangling_penalties[1:] * (np.diff(self.positions) == 1))
        return masks @ (self.penalties + self.dangling_penalties) - credits


def build_shortlist(estimate: Estimate, indices: list[int], scale: float, repeat: float, weight: float) -> Shortlist:
    """Return the shortlist of sentence `indices`, for a reference `scale` times as long as the estimated one.

    `scale` multiplies the odds and divides the penalties. `weight` multiplies the bigram probabilities.
    """
    terms = estimate.terms
    positions = np.sort(indices)
    rows, columns, counts = terms.to_sparse_counts(
        np.bincount(positions, minlength=len(terms.lengths))[terms.sentences] > 0
    )
    probabilities = scale_odds(estimate.probabilities, scale)
    repeats = repeat * probabilities
    if estimate.repeat_probabilities is not None:
        repeats[: len(estimate.repeat_probabilities)] = scale_odds(estimate.repeat_probabilities, scale)
    probabilities[len(terms.vocabulary) :] *= weight
    penalties = estimate.penalties[positions] / scale, estimate.dangling_penalties[positions] / scale
    entries = positions.searchsorted(rows), columns, counts
    return Shortlist(positions, terms.lengths[positions], *penalties, *entries, probabilities, repeats)


def scale_odds(probabilities: Floats, factor: float | Floats) -> Floats:
    return factor * probabilities / (1 + (factor - 1) * probabilities)
