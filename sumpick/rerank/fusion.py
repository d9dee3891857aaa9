"""`--method fuse`: a search for the sentences, from all of a pool's candidates, with the highest expected ROUGE.

The search combines units. A unit is a self-contained sentence and the consecutive sentences that depend on it.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from sumpick.coverage.backend import Backend
from sumpick.coverage.beam import search_beams
from sumpick.coverage.estimate import Estimate, Floats
from sumpick.coverage.expectation import Shortlist, scale_odds
from sumpick.coverage.network import UNIT_LENGTH
from sumpick.rerank.blend import adapt_length
from sumpick.rerank.features import PoolStatistics, map_term_ids
from sumpick.rerank.network import Inputs, compute_logits
from sumpick.rerank.scorer import Reranker
from sumpick.rerank.tokens import is_english_document
from sumpick.selection import select_best
from sumpick.selection.chat import strip_chat
from sumpick.text.layout import LIST_MARKER, has_terminal_punctuation
from sumpick.text.pronouns import find_common_words, needs_antecedent
from sumpick.text.sentences import split_sentences
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import tokenize_words
from sumpick.types import Candidate, Document, Pool, Selection

_BEAM_SIZE = 16
_MIN_RELATIVE_LENGTH = 0.8  # of the expected reference to the median candidate
_MAX_UNITS = 200  # the most frequent units; bounds the cost of a large pool
_MAX_CONTENT_OVERLAP = 0.5  # the fraction of the shorter text's content words at which two texts are paraphrases


def fuse_pools(reranker: Reranker, pools: Sequence[Pool]) -> list[Selection]:
    """Return a selection for each pool, whose only candidate is the fused summary.

    If a pool has no acceptable unit, the selection is that of `reranker` among the original candidates.
    """
    return [
        _fuse_pool(reranker, screened, estimate) or reranker.pick([pool])[0]
        for pool, (screened, _), estimate in zip(
            pools, reranker.screen_pools(pools), reranker.estimate_documents(pools), strict=True
        )
    ]


def find_units(document: Document, candidates: Sequence[str]) -> list[str]:
    """Return the distinct units of `candidates`, one sentence per line, ordered by their mean position.

    Ties follow the order of the most similar document sentences. Pronouns are detected only in English. In other
    languages, each sentence depends on the preceding one.
    """
    is_english = is_english_document(document)
    common_words, positions = find_common_words(document.text), defaultdict(list)
    for candidate in candidates:
        unit: list[str] = []
        for index, sentence in enumerate(_iterate_sentences(strip_chat(candidate), document.language)):
            if sentence and not (needs_antecedent(sentence, common_words) if is_english else index):
                unit = [sentence]
            elif sentence and unit:
                unit.append(sentence)
            else:
                unit = []
                continue
            positions["\n".join(unit)].append(index + 1 - len(unit))
    sentence_words = [set(tokenize_words(sentence, document.language)) for sentence in document.sentences]

    def get_sort_key(text: str) -> tuple[float, int, str]:
        words = set(tokenize_words(text.partition("\n")[0], document.language)) - STOP_WORDS
        return fmean(positions[text]), int(np.argmax([len(words & other) for other in sentence_words])), text

    ordered = sorted(positions, key=get_sort_key)
    retained = set(heapq.nlargest(_MAX_UNITS, ordered, key=lambda text: len(positions[text])))
    return [text for text in ordered if text in retained]


def _iterate_sentences(candidate: str, language: str | None) -> Iterator[str]:
    """Yield each sentence of `candidate` without its list marker, or "" for a fragment or a list heading."""
    for start, end in split_sentences(candidate, language):
        sentence = " ".join(candidate[start:end].split())
        marker = LIST_MARKER.match(sentence)
        has_start = not sentence.split()[0].islower() or candidate.islower()
        has_end = marker or has_terminal_punctuation(sentence) or sentence[-1] in '"”'
        is_usable = has_start and has_end and not sentence.rstrip("*").endswith(":")
        yield sentence[marker.end() if marker else 0 :] if is_usable else ""


def find_conflicts(texts: Sequence[Sequence[str]]) -> Floats:
    """Return a 0/1 matrix [texts, texts] of the pairs of tokenized texts that share a trigram or most content words."""
    trigrams = [set(zip(words, words[1:], words[2:], strict=False)) for words in texts]
    contents = [set(words) - STOP_WORDS for words in texts]
    conflicts = np.eye(len(texts))
    for i, j in itertools.combinations(range(len(texts)), 2):
        limit = _MAX_CONTENT_OVERLAP * min(len(contents[i]), len(contents[j]))
        if len(contents[i] & contents[j]) >= limit or not trigrams[i].isdisjoint(trigrams[j]):
            conflicts[i, j] = conflicts[j, i] = 1
    return conflicts


def _fuse_pool(reranker: Reranker, pool: Pool, estimate: Estimate) -> Selection | None:
    document, statistics = pool.document, PoolStatistics(pool.document, pool.accepted_texts)
    units = [
        unit
        for unit in find_units(document, pool.accepted_texts)
        if np.triu(find_conflicts([statistics.tokenize(line) for line in unit.split("\n")]), 1).sum() == 0
    ]
    ((unit_pool, assessments),) = reranker.screen_pools([Pool(document, tuple(map(Candidate, units)))])
    units = [text for text in unit_pool.accepted_texts if statistics.tokenize(text)]
    if not units:
        return None
    unit_statistics = PoolStatistics(document, units)
    shortlist, length = _build_shortlist(reranker, statistics, unit_statistics, estimate)
    # Each unit has the penalties that it would have as a candidate in a pool of the units.
    unit_scores = 2 * shortlist.compute_matches(np.eye(len(unit_statistics.texts))) / (shortlist.lengths + length)
    penalized = reranker.apply_penalties(
        unit_scores, unit_statistics, unit_statistics.compute_features(estimate), assessments
    )
    shortlist = replace(shortlist, penalties=unit_scores - penalized)
    conflicts = find_conflicts(unit_statistics.words)[None] > 0
    ((masks, scores),) = search_beams([shortlist], [length], [len(units)], _BEAM_SIZE, conflicts)
    summary = "\n".join(itertools.compress(units, masks[scores.argmax(), unit_statistics.text_indices]))
    fused_pool = Pool(document, (Candidate(summary),))
    ((_, assessments),) = reranker.screen_pools([fused_pool])
    support = assessments and (assessments.get(summary, assessments[""]).support,)
    return replace(select_best(fused_pool, scores.max(keepdims=True)), support=support or None)


def _build_shortlist(
    reranker: Reranker, pool: PoolStatistics, units: PoolStatistics, estimate: Estimate
) -> tuple[Shortlist, float]:
    """Return a shortlist of `units` with the term probabilities of `pool`, and the expected reference length."""
    logits = compute_logits(reranker.weights, Inputs(Backend(), [pool.compute_features(estimate)]))
    predicted_length = UNIT_LENGTH * float(np.exp(logits.length[0, 0]))
    length, _, median_length = adapt_length(pool, predicted_length, reranker.pool_weight)
    length = max(length, _MIN_RELATIVE_LENGTH * median_length)
    # The last row is for terms that only a unit has, as after the removal of a list marker.
    table = np.vstack([1 / (1 + np.exp(-logits.terms.astype(np.float64))), [0, 0]])
    terms, indices = units.terms, np.arange(len(units.texts))
    probabilities, repeats = scale_odds(table[map_term_ids(pool.terms, terms)], length / predicted_length).T.copy()
    probabilities[len(terms.vocabulary) :] *= reranker.bigram_weight
    entries, zeros = terms.to_sparse_counts(np.ones(len(terms.ids), bool)), np.zeros(len(indices))
    return Shortlist(indices, terms.lengths, zeros, zeros, *entries, probabilities, repeats), length
