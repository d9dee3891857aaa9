"""`merge_estimates`, which derives the `Estimate` of a `CombinedDocument` from those of its sources."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.estimate import DEFAULT_LENGTH, Estimate, Floats, compute_sentence_utility
from sumpick.coverage.expectation import scale_odds
from sumpick.selection.combined import CombinedDocument
from sumpick.text.terms import Integers, Terms, index_terms

_MIN_SOURCE_LENGTH = 45  # words; a lower bound on the mean predicted length, which is very low for short passages
_EPSILON = 1e-12


def merge_estimates(document: CombinedDocument, estimates: Sequence[Estimate]) -> Estimate:
    """Return the estimate for `document`. `estimates` is parallel to `document.sources`.

    A term's probability is its mean over the n sources, with the odds multiplied by the number that contain it.
    The length is the sources' mean × √n, and scales the odds too. Repeat probabilities are averaged but not scaled, so
    that a longer summary has more distinct words.
    """
    source_indices = [index for index in document.source_order if document.sources[index].spans]
    parts = [estimates[index] for index in source_indices]
    if len(parts) < 2:
        return parts[0] if parts else Estimate(index_terms([]), *np.zeros((4, 0)))
    terms, term_ids = _merge_terms([part.terms for part in parts])
    ids, own = np.concatenate(term_ids), np.concatenate([part.probabilities for part in parts])
    means = np.bincount(ids, own) / len(parts)
    mean_length = float(np.mean([part.length or DEFAULT_LENGTH for part in parts]))
    length = max(mean_length, _MIN_SOURCE_LENGTH) * math.sqrt(len(parts))
    probabilities = scale_odds(means, length / mean_length * np.bincount(ids))

    first_indices = dict(zip(source_indices, accumulate((len(part.ranks) for part in parts), initial=0), strict=False))
    retained = np.array([first_indices[source] + index for source, index in document.origins], np.intp)
    terms = _select_sentences(terms, retained)

    def gather_sentences(arrays: Iterable[NDArray]) -> NDArray:
        return np.concatenate(list(arrays))[retained]

    utilities = gather_sentences(compute_sentence_utility(part.terms, part.probabilities) for part in parts)
    ranks = gather_sentences(part.ranks for part in parts) / (utilities + _EPSILON)
    # Unrelated sources and a longer summary both reduce a sentence's share of the F1, so its penalties shrink equally.
    penalty_scale = min(1, DEFAULT_LENGTH / length) * means[ids] @ own / (own @ own + _EPSILON)
    penalties = penalty_scale * gather_sentences(part.penalties for part in parts)
    dangling = penalty_scale * gather_sentences(part.dangling_penalties for part in parts)
    has_predecessor = np.diff(retained, prepend=-1) == 1  # False after a duplicate, which cannot be selected
    details = (np.zeros(len(part.ranks), bool) if part.is_detail is None else part.is_detail for part in parts)
    return Estimate(
        terms,
        ranks * compute_sentence_utility(terms, probabilities),
        probabilities,
        penalties + dangling * ~has_predecessor,
        dangling * has_predecessor,
        length,
        _average_repeat_probabilities(parts, term_ids),
        gather_sentences(details),
        has_structure=parts[0].has_structure,
    )


def _average_repeat_probabilities(parts: Sequence[Estimate], term_ids: Sequence[Integers]) -> Floats | None:
    """Return each word's mean over the `parts` that contain it, or None if they have no repeat probabilities."""
    pairs = [(p.repeat_probabilities, ids) for p, ids in zip(parts, term_ids, strict=True)]
    if not (known := [(values, ids[: len(values)]) for values, ids in pairs if values is not None]):
        return None
    values, word_ids = map(np.concatenate, zip(*known, strict=True))
    return np.bincount(word_ids, values) / np.bincount(word_ids)


def _merge_terms(parts: Sequence[Terms]) -> tuple[Terms, list[Integers]]:
    """Return the terms of the concatenation of `parts`, and for each part the new ID [terms] of each of its terms."""
    sentences = []
    for part in parts:
        words = map(part.vocabulary.__getitem__, part.ids.tolist())
        sentences += [list(islice(words, length)) for length in part.lengths.tolist()]
    terms = index_terms(sentences)
    # The parts and the result list the same occurrences in the same order: all words, then all bigrams.
    term_ids, word_start, bigram_start = [], 0, int(terms.lengths.sum())
    for part in parts:
        word_end = word_start + int(part.lengths.sum())
        bigram_end = bigram_start + len(part.ids) - int(part.lengths.sum())
        term_ids.append(np.zeros(part.size, np.intp))
        term_ids[-1][part.ids] = np.concatenate([terms.ids[word_start:word_end], terms.ids[bigram_start:bigram_end]])
        word_start, bigram_start = word_end, bigram_end
    return terms, term_ids


def _select_sentences(terms: Terms, indices: Integers) -> Terms:
    """Return the occurrences of the sentences at the ascending `indices`, with unchanged term IDs."""
    mask = np.isin(terms.sentences, indices)
    sentences = indices.searchsorted(terms.sentences[mask])
    return replace(terms, ids=terms.ids[mask], sentences=sentences, lengths=terms.lengths[indices])
