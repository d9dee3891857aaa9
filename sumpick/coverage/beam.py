"""Beam search for the sentence sets with the highest expected ROUGE, over a batch of shortlists at once.

Every sum runs over one shortlist's entries in a fixed order, so a result does not depend on the rest of the batch.
"""

import random
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.estimate import Floats
from sumpick.coverage.expectation import Shortlist

Mask = NDArray[np.bool_]


def search_beams(
    shortlists: Sequence[Shortlist],
    reference_lengths: Sequence[float],
    max_sizes: Sequence[int],
    beam_size: int,
    conflicts: Mask | None = None,
) -> list[tuple[Mask, Floats]]:
    """Return each shortlist's masks [candidates, n] and scores [candidates] from the last two steps of its search.

    Each step adds one sentence, until the best score stops increasing or the size in `max_sizes` is reached.
    `conflicts` [shortlists, n, n] marks the pairs of sentences that cannot be selected together.
    """
    beams = _Beams(shortlists, np.array(reference_lengths), beam_size, conflicts)
    steps, step_counts, size_limits = [], np.zeros(len(shortlists), np.intp), np.array(max_sizes)
    is_active, best_scores = np.ones(len(shortlists), bool), None
    while True:
        scores = beams.select_extensions()
        if best_scores is not None:
            is_active &= scores[:, 0] > best_scores
        if not is_active.any():
            break
        beams.apply_extensions()
        steps.append((beams.masks, scores))
        best_scores = scores[:, 0]
        step_counts += is_active
        is_active &= step_counts < size_limits
    results = []
    for index, (shortlist, count) in enumerate(zip(shortlists, step_counts.tolist(), strict=True)):
        masks, scores = (np.concatenate([step[i][index] for step in steps[:count][-2:]]) for i in (0, 1))
        is_valid = scores != -np.inf
        results.append((masks[is_valid, : len(shortlist.positions)], scores[is_valid]))
    return results


class _Beams:
    """The state of the search. Tables are [shortlists, beams, n], where n is the size of the largest shortlist.

    `totals` [3, shortlists, beams, 1] has each beam's expected matches, length with the reference, and penalty. A beam
    whose matches are -inf is unused, as when there are fewer distinct sets than beams.
    """

    def __init__(
        self, shortlists: Sequence[Shortlist], reference_lengths: Floats, beam_size: int, conflicts: Mask | None
    ) -> None:
        sizes = np.array([len(shortlist.positions) for shortlist in shortlists])
        count, size = len(sizes), int(sizes.max())
        is_sentence = (np.arange(size) < sizes[:, None])[:, None]

        def concatenate_field(name: str) -> NDArray:
            return np.concatenate([getattr(shortlist, name) for shortlist in shortlists])

        padded = np.zeros((4, count, 1, size))
        padded[:, is_sentence] = list(
            map(concatenate_field, ("positions", "lengths", "penalties", "dangling_penalties"))
        )
        positions, lengths, penalties, dangling = padded
        self.conflicts, self.shortlist_indices = conflicts, np.arange(count)[:, None]
        self.adjacency_credits = dangling[..., 1:] * (positions[..., 1:] == positions[..., :-1] + 1)
        self.masks = np.zeros((count, beam_size, size), bool)
        self.excluded, self.set_keys = self.masks | ~is_sentence, np.zeros((count, beam_size, 1), np.uint64)
        self.totals = np.zeros((3, count, beam_size, 1))
        self.totals[0, :, 1:], self.totals[1] = -np.inf, reference_lengths[:, None, None]

        # The entries of all count matrices, with term indices that are unique in the batch.
        entry_counts = [len(shortlist.rows) for shortlist in shortlists]
        term_counts = np.array([len(shortlist.probabilities) for shortlist in shortlists])
        owners, rows = np.arange(count).repeat(entry_counts), concatenate_field("rows")
        columns = concatenate_field("columns") + (term_counts.cumsum() - term_counts)[owners]
        probabilities, repeats = concatenate_field("probabilities"), concatenate_field("repeats")[columns]
        # The matches if the next occurrence has probability 1, and the factor by which that probability then decays.
        decays = repeats ** concatenate_field("counts")
        gains = (1 - decays) / (1 - repeats)
        # Most terms occur in one sentence only, so their gains are constant. Only the other terms have a state.
        is_shared = np.bincount(columns, minlength=len(probabilities)) > 1
        constant_gains = probabilities[columns] * gains * ~is_shared[columns]
        sums = np.bincount(owners * size + rows, constant_gains, is_sentence.size)
        self.increments = np.array([sums.reshape(lengths.shape), lengths, penalties + dangling])
        (entries,), (terms,) = is_shared[columns].nonzero(), is_shared.nonzero()
        self.columns, self.gains, self.decays = (
            is_shared.cumsum()[columns[entries]] - 1,
            gains[entries],
            decays[entries],
        )
        self.term_owners = term_counts.cumsum().searchsorted(terms, "right")
        # [beams, terms]: the probability that a term's next occurrence matches the reference.
        self.probabilities = probabilities[terms][None].repeat(beam_size, axis=0)
        # [beams, entries]: the flat index of each entry's sentence in the tables.
        self.cells = (owners[entries] * beam_size + np.arange(beam_size)[:, None]) * size + rows[entries]

    def select_extensions(self) -> Floats:
        """Select the best distinct extended sets, and return their descending scores [shortlists, beams]."""
        count, beam_size, size = self.masks.shape
        self.extended_totals = matches, lengths, penalties = self.totals + self.increments
        gains = self.probabilities.take(self.columns, axis=1) * self.gains
        matches += np.bincount(self.cells.ravel(), gains.ravel(), matches.size).reshape(matches.shape)
        penalties[..., 1:] -= self.masks[..., :-1] * self.adjacency_credits
        penalties[..., :-1] -= self.masks[..., 1:] * self.adjacency_credits
        scores = np.where(self.excluded, -np.inf, 2 * matches / lengths - penalties).reshape(count, -1)
        self.extended_keys = keys = (self.set_keys ^ _make_sentence_keys(size)).reshape(count, -1)
        starts, best, best_scores = self.shortlist_indices * scores.shape[1], [], []
        for _ in range(beam_size):
            best.append(cells := starts + scores.argmax(axis=1, keepdims=True))
            best_scores.append(scores.take(cells))
            scores[keys == keys.take(cells)] = -np.inf
        self.best_cells, self.best_scores = np.concatenate(best, axis=1), np.concatenate(best_scores, axis=1)
        return self.best_scores

    def apply_extensions(self) -> None:
        """Replace the beams with the sets that `select_extensions` selected."""
        _, beam_size, size = self.masks.shape
        parents, added = np.divmod(self.best_cells, size)
        self.totals = self.extended_totals.reshape(3, -1).take(self.best_cells[..., None], axis=1)
        self.totals[0][self.best_scores == -np.inf] = -np.inf
        self.set_keys, is_added = (
            self.extended_keys.take(self.best_cells[..., None]),
            added[..., None] == np.arange(size),
        )
        self.masks = self.masks.reshape(-1, size).take(parents, axis=0) | is_added
        self.excluded = self.excluded.reshape(-1, size).take(parents, axis=0) | is_added
        if self.conflicts is not None:
            self.excluded |= self.conflicts[self.shortlist_indices, added]
        term_count = len(self.term_owners)
        sources = (parents.T % beam_size * term_count).take(self.term_owners, axis=1) + np.arange(term_count)
        self.probabilities = self.probabilities.take(sources)
        beams, entries = is_added.take(self.cells).nonzero()
        self.probabilities[beams, self.columns[entries]] *= self.decays[entries]


@lru_cache(maxsize=64)
def _make_sentence_keys(count: int) -> NDArray[np.uint64]:
    """Return a fixed random key for each of `count` sentences. The XOR of a set's keys identifies the set."""
    rng = random.Random(0)
    return np.array([rng.getrandbits(64) for _ in range(count)], np.uint64)
