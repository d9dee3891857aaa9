"""Baselines and oracles on a system's candidate pools. Oracles use the reference, and tables label them as such."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.candidates import select_top_sentences
from sumpick.evaluation.examples import Example
from sumpick.metrics.references import Reference, list_references
from sumpick.rankers import lead
from sumpick.selection import find_disjoint_pairs, get_best_indices, get_eligible_indices, get_tiebreak_key, select_best
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Document, Pool, Selection

# Display labels by key. The first key present in a run is the baseline for its score differences.
BASELINE_LABELS = {
    "origin": "Origin (beam search)",
    "first": "First candidate",
    "lead": "Lead",
    "pruner": "Pruner's top sentences",
    "random": "Random candidate",
    "random_pair": "Random pair, same tie rule",
    "consensus": "Consensus",
    "rerank": "Rerank, pretrained",
    "oracle_tie": "Oracle: tie broken by the reference",
    "oracle_min": "Oracle: worst candidate (Min)",
    "oracle_max": "Oracle: best candidate (Max)",
    "oracle_greedy": "Oracle: greedy",
}


def select_lead_baseline(document: Document, sentences: int) -> dict[str, str]:
    return {"lead": document.join(select_top_sentences(document, lead([document])[0], sentences))}


def select_pool_baselines(example: Example) -> dict[str, str]:
    """Return the summaries of a random candidate, and of the worst and best candidates if `example` has labels."""
    baselines = {"random": _select_random_candidate(example.pool)}
    if example.has_labels:
        baselines["oracle_min"] = select_best(example.pool, -example.labels).summary
        baselines["oracle_max"] = select_best(example.pool, example.labels).summary
    return baselines


def _select_random_candidate(pool: Pool) -> str:
    candidates = sorted((pool.candidates[i] for i in get_eligible_indices(pool)), key=get_tiebreak_key)
    return candidates[zlib.crc32(pool.document.text.encode()) % len(candidates)].text if candidates else ""


def select_random_pair(pool: Pool) -> str:
    """Return the summary that CSSS's tie rule selects from a pseudo-random pair of disjoint candidates."""
    if not (pairs := find_disjoint_pairs(pool)):
        return select_best(pool, np.zeros(len(pool.candidates))).summary
    return pool.candidates[pairs[zlib.crc32(pool.document.text.encode()) % len(pairs)][0]].text


def select_tie_oracle(selection: Selection, example: Example) -> str:
    """Return the summary with the highest label among the candidates tied for the best score."""
    scores = np.full(len(selection.scores), -np.inf)
    tied = get_best_indices(selection.pool, selection.scores)
    scores[tied] = example.rouge1_labels[tied]
    return select_best(selection.pool, scores).summary


def select_greedy_oracle(
    document: Document, reference: Reference, sentences: int = 3, orders: Sequence[int] = (1, 2)
) -> list[int]:
    """Return ascending sentence indices, added greedily while the sum of ROUGE-n F1 over `orders` increases.

    With multiple references, return the selection that reaches the highest score.
    """
    results = (_run_greedy_search(document, text, sentences, orders) for text in list_references(reference))
    return max(results, key=lambda pair: pair[0])[1]


def _run_greedy_search(
    document: Document, reference: str, sentences: int, orders: Sequence[int]
) -> tuple[float, list[int]]:
    tokenize = get_word_tokenizer([reference, document.text], document.language)
    tokens, target = [tokenize(sentence) for sentence in document.sentences], tokenize(reference)
    tables = [_count_ngrams(tokens, target, n) for n in orders]
    selected: list[int] = []
    best = 0.0
    while len(selected) < min(sentences, len(tokens)):
        scores = np.zeros(len(tokens))
        for (rows, columns, counts), lengths, limits in tables:
            matched = np.minimum(np.bincount(columns, counts * np.isin(rows, selected), len(limits)), limits)
            overlap = matched.sum() + np.bincount(rows, np.minimum(counts, (limits - matched)[columns]), len(tokens))
            scores += 2 * overlap / np.maximum(lengths + lengths[selected].sum() + limits.sum(), 1)
        scores[selected] = 0
        if scores.max() <= best:
            break
        best = scores.max()
        selected.append(int(scores.argmax()))
    return best, sorted(selected)


def list_ngrams(tokens: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[i:] for i in range(n)), strict=False))


def _count_ngrams(tokens: list[list[str]], target: list[str], n: int) -> tuple[NDArray, NDArray, NDArray]:
    """Return the sentences' counts of `target` n-grams, each sentence's n-gram total, and the counts in `target`.

    The first result is sparse, [3, entries] of (sentence, n-gram, count), as a dense table is too large for long texts.
    """
    target_counts = Counter(list_ngrams(target, n))
    columns = {gram: column for column, gram in enumerate(target_counts)}
    counts = Counter((i, columns[g]) for i, words in enumerate(tokens) for g in list_ngrams(words, n) if g in columns)
    entries = np.array([(*cell, count) for cell, count in counts.items()], np.intp).reshape(-1, 3).T
    lengths = np.array([max(len(sentence) - n + 1, 0) for sentence in tokens])
    return entries, lengths, np.array(list(target_counts.values()))
