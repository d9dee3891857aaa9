"""`Scorer` functions that need no model: uniform, CSSS and consensus scores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.selection.choice import get_eligible_indices, get_tiebreak_key
from sumpick.selection.mbr import average_over_others
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Pool, Scores

_MAX_CHUNK_PAIRS = 2**18  # pairs of cells in memory at a time, on average


def score_uniformly(pools: Sequence[Pool]) -> list[Scores]:
    """Return a score of 0 for every candidate, so that selection depends only on `Candidate.preference`."""
    return [np.zeros(len(pool.candidates)) for pool in pools]


def compute_csss_scores(pool: Pool, vectors: NDArray[np.float64]) -> Scores:
    """Return each candidate's highest cosine similarity to a candidate with no shared sentence (CSSS, section 2.2).

    `vectors` is [candidates, hidden_size], normalized. A candidate with no disjoint candidate scores -inf. If every
    candidate scores -inf, tie-breaking selects the pruner's top sentences.
    """
    return np.where(_compute_disjoint_mask(pool), vectors @ vectors.T, -np.inf).max(axis=1, initial=-np.inf)


def _compute_disjoint_mask(pool: Pool) -> NDArray[np.bool_]:
    """Return a mask [candidates, candidates] of the pairs that share no sentence."""
    members = [candidate.sentences or () for candidate in pool.candidates]
    indices = sorted(set().union(*members))
    membership = np.array([[p in member for p in indices] for member in members], dtype=np.float32, ndmin=2)
    return membership @ membership.T == 0


def find_disjoint_pairs(pool: Pool) -> list[tuple[int, int]]:
    """Return the disjoint pairs of eligible indices in tie-breaking order. CSSS would select a pair's first index."""
    order = sorted(get_eligible_indices(pool), key=lambda i: get_tiebreak_key(pool.candidates[i]))
    firsts, seconds = np.triu(_compute_disjoint_mask(pool)[np.ix_(order, order)], 1).nonzero()
    return [(order[first], order[second]) for first, second in zip(firsts.tolist(), seconds.tolist(), strict=True)]


def score_consensus(pools: Sequence[Pool]) -> list[Scores]:
    """Return each candidate's mean overlap with the other candidates: `score_mbr`, without enumerating pairs.

    Overlap is the mean of unigram and bigram F1 on stemmed words. A rejected candidate counts as blank.
    """
    return [_compute_pool_consensus(pool) for pool in pools]


def _compute_pool_consensus(pool: Pool) -> Scores:
    texts = pool.accepted_texts
    # Sort, because language detection reads only a prefix and must not depend on the candidates' order.
    tokenize = get_word_tokenizer(["\n".join(sorted(texts))], pool.document.language)
    word_ids: dict[str, int] = {}
    unigrams = [
        np.array([word_ids.setdefault(word, len(word_ids)) for word in tokenize(text)], np.int64) for text in texts
    ]
    return average_over_others(pool, sum_overlaps(unigrams))


def sum_overlaps(texts: Sequence[NDArray[np.int64]]) -> Scores:
    """Return each text's overlap summed over the other texts, shape [texts]. A text is an array of word IDs."""
    return (_sum_pairwise_f1(texts) + _sum_pairwise_f1([ids[:-1] << 32 | ids[1:] for ids in texts])) / 2


def _sum_pairwise_f1(bags: Sequence[NDArray[np.int64]]) -> Scores:
    """Return each multiset's summed F1 with all other multisets in `bags`, shape [bags], without enumerating pairs.

    With repeats numbered as distinct items, each shared item adds 2 / (sum of the two sizes) to F1. The sum therefore
    depends only on how many bags of each size contain each item.
    """
    sizes = np.array([len(bag) for bag in bags], np.int64)
    if not sizes.any():
        return np.zeros(len(bags))
    # A cell is an (item, bag size) pair. The cells of one item are contiguous.
    codes = _number_repeats(bags) * (sizes.max() + 1) + sizes.repeat(sizes)
    cells, cell_indices, bag_counts = np.unique(codes, return_inverse=True, return_counts=True)
    items, cell_sizes = np.divmod(cells, sizes.max() + 1)
    item_cell_counts = np.bincount(items)
    item_starts, cell_scores = item_cell_counts.cumsum() - item_cell_counts, np.zeros(len(cells))
    chunk_count = 1 + item_cell_counts[items].sum() // _MAX_CHUNK_PAIRS
    for group in np.array_split(np.arange(len(cells)), chunk_count):
        size, counts = cell_sizes[group], item_cell_counts[items[group]]
        starts = counts.cumsum() - counts
        partners = (item_starts[items[group]] - starts).repeat(counts) + np.arange(counts.sum())
        f1_terms = 2 * bag_counts[partners] / (cell_sizes[partners] + size.repeat(counts))
        cell_scores[group] = np.add.reduceat(f1_terms, starts) - 1 / size  # exclude the bag's F1 with itself
    return np.bincount(np.arange(len(bags)).repeat(sizes), cell_scores[cell_indices], len(bags)).astype(np.float64)


def _number_repeats(bags: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Return the concatenated bags, with a dense ID for each (item, occurrence number within its bag) pair."""
    ordered = [np.sort(bag) for bag in bags]
    repeats = np.concatenate([np.arange(len(bag)) - bag.searchsorted(bag) for bag in ordered])
    items = np.unique(np.concatenate(ordered), return_inverse=True)[1]
    return np.unique(items * (repeats.max() + 1) + repeats, return_inverse=True)[1]
