"""Confidence intervals and significance tests over per-document scores. All are seeded and deterministic."""

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
PERMUTATIONS = 10_000
SIGNIFICANCE_SIGNATURE = f"interval:bootstrap-{RESAMPLES}-95%|test:paired-permutation-{PERMUTATIONS}-two-sided"
SEEDS_SIGNATURE = f"interval-and-test:bootstrap-{RESAMPLES}-95%-with-t-over-seeds"
_CHUNK_SIZE = 100  # resamples or permutations in memory at a time


def compute_interval(scores: NDArray[np.float64], seed: int = 0) -> NDArray[np.float64]:
    """Return the 95% percentile bootstrap interval [metrics, 2] of the mean of `scores` [documents, metrics]."""
    return np.percentile(_resample_means(scores, np.random.default_rng(seed)), [2.5, 97.5], axis=0).T


def _resample_means(scores: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    count, sums = len(scores), []
    chunk_size = _CHUNK_SIZE if count < 1000 else 1  # with more documents, the cost of a call is negligible
    offsets = count * np.arange(chunk_size)[:, None]  # so that one `bincount` counts every resample's documents
    for _ in range(RESAMPLES // chunk_size):
        indices = rng.integers(count, size=(chunk_size, count)) + offsets
        sums.append(np.bincount(indices.ravel(), minlength=indices.size).reshape(indices.shape) @ scores)
    return np.concatenate(sums) / count


def bootstrap_seeds(scores: NDArray[np.float64], seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean's 95% interval [metrics, 2] and p-values against 0 for `scores` [seeds, documents, metrics].

    Each bootstrap mean over documents is shifted by Student's t × the standard error over training seeds.
    Bootstrapping a few seeds instead would give far too narrow an interval.
    """
    rng, count = np.random.default_rng(seed), len(scores)
    standard_error = scores.mean(axis=1).std(axis=0, ddof=1) / np.sqrt(count)
    draws = _resample_means(scores.mean(axis=0), rng).repeat(PERMUTATIONS // RESAMPLES, axis=0)
    draws += rng.standard_t(count - 1, (len(draws), 1)) * standard_error
    tail_counts = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    return np.percentile(draws, [2.5, 97.5], axis=0).T, np.minimum((2 * tail_counts + 1) / (len(draws) + 1), 1)


def compute_p_values(differences: NDArray[np.float64], seed: int = 0) -> NDArray[np.float64]:
    """Return two-sided paired permutation p-values [metrics] for `differences` [documents, metrics].

    Under the null hypothesis, both signs of each document's difference are equally likely.
    """
    rng, total = np.random.default_rng(seed), differences.sum(axis=0)
    extreme_counts = np.zeros(differences.shape[1])
    for _ in range(PERMUTATIONS // _CHUNK_SIZE):
        flipped = rng.integers(2, size=(_CHUNK_SIZE, len(differences)), dtype=bool)
        extreme_counts += (np.abs(total - 2 * (flipped @ differences)) >= np.abs(total) - 1e-9).sum(axis=0)
    return (extreme_counts + 1) / (PERMUTATIONS + 1)
