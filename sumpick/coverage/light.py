"""`LightEstimator`, which predicts term probabilities and the summary length in NumPy."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.backend import Backend
from sumpick.coverage.batch import DocumentBatch
from sumpick.coverage.estimate import Estimate, Floats, apply_readability_penalties, compute_sentence_utility
from sumpick.coverage.features import Arrays, compute_features, compute_log_size, detect_script_type
from sumpick.coverage.network import UNIT_LENGTH, Inputs, Network, has_structure
from sumpick.coverage.structure import compute_structure, has_outline
from sumpick.runtime.streams import iterate_sized_batches
from sumpick.text.terms import Terms, compute_terms
from sumpick.text.words import WordTokenizer, get_word_tokenizer
from sumpick.types import Document

_MAX_UNSECTIONED = 400  # sentences
_SECTION_COUNT = 10
_MAX_CHUNK_WORDS = 250_000  # a word needs about 750 bytes
_MAX_BATCH_WORDS = 8_000  # larger arrays miss the CPU cache, and are returned to the system when freed
_LOGIT_RANGE = -30, 10  # keeps probabilities strictly between 0 and 1


class _TokenizedDocument(NamedTuple):
    document: Document
    tokenize: WordTokenizer
    terms: Terms


@dataclass(frozen=True)
class LightEstimator:
    """Predicts an `Estimate` for each document from the outputs of the base and residual networks.

    Logits are base + `trust` × residual, and the log length is base + `length_trust` × residual. `trust` and
    `length_trust` are in [0, 1].

    `brevity` scales the predicted length. Above 80 sentences, `fade` offsets the sentence positions. Above 500 words,
    `growth` is added to the exponent in summary length ∝ document length ** exponent.
    """

    weights: Arrays
    trust: float
    length_trust: float
    brevity: float
    fade: float
    growth: float
    penalty_weight: float

    def __call__(self, documents: Sequence[Document]) -> list[Estimate]:
        """Return an `Estimate` for each document. Not even its rounding depends on the other documents."""
        tokenizers = [get_word_tokenizer([document.text], document.language) for document in documents]
        items = list(map(_TokenizedDocument, documents, tokenizers, map(compute_terms, documents, tokenizers)))
        nonempty = [item for item in items if item.terms.size]
        word_counts = [int(item.terms.lengths.sum()) for item in nonempty]
        batches = iterate_sized_batches(nonempty, word_counts, _MAX_BATCH_WORDS)
        results = itertools.chain.from_iterable(map(self._estimate_group, batches))
        estimates = [next(results) if item.terms.size else _make_empty_estimate(item.terms) for item in items]
        is_structured = has_structure(self.weights)
        apply_penalties = partial(apply_readability_penalties, weight=self.penalty_weight, has_structure=is_structured)
        return list(map(_normalize_by_section, map(apply_penalties, estimates, documents)))

    def _estimate_group(self, items: list[_TokenizedDocument]) -> list[Estimate]:
        if items[0].terms.lengths.sum() > _MAX_CHUNK_WORDS:
            return [self._estimate_in_chunks(*items[0])]
        return self._estimate_batch(items)

    def _estimate_batch(self, items: list[_TokenizedDocument]) -> list[Estimate]:
        documents, tokenizers, terms = zip(*items, strict=True)
        batch = DocumentBatch(documents, terms, list(map(detect_script_type, documents, terms)))
        # With an outline, structure features locate the main point, and its position still matters in a long document.
        is_faded = [not (has_structure(self.weights) and has_outline(document)) for document in batch.documents]
        arrays, heading_rows = compute_features(batch, self.fade * np.array(is_faded)), None
        if has_structure(self.weights):
            arrays |= compute_structure(batch, tokenizers)
            heading_rows = find_embedding_rows(self.weights["keys"], arrays["heading_keys"])
        inputs = Inputs(Backend(), [arrays], find_embedding_rows(self.weights["keys"], arrays["keys"]), heading_rows)
        base, residual = Network(self.weights, inputs)()
        log_lengths = (base.length + self.length_trust * residual.length)[:, 0].astype(np.float64)
        log_lengths += self.growth * np.maximum(compute_log_size(batch.token_counts), 0)
        lengths, offsets = self.brevity * UNIT_LENGTH * np.exp(log_lengths), log_lengths.astype(np.float32)
        words = _apply_sigmoid((base.words + self.trust * residual.words).T.copy() + batch.words.repeat_values(offsets))
        pairs = _apply_sigmoid((base.pairs + self.trust * residual.pairs)[:, 0] + batch.pairs.repeat_values(offsets))
        oracle = _apply_sigmoid((base.sentences + self.trust * residual.sentences)[:, 0])
        return list(
            map(
                _make_estimate,
                terms,
                *map(batch.words.split_rows, words),
                batch.pairs.split_rows(pairs),
                batch.sentences.split_rows(oracle),
                lengths.tolist(),
            )
        )

    def _estimate_in_chunks(self, document: Document, tokenize: WordTokenizer, terms: Terms) -> Estimate:
        """Return the mean of the estimates for chunks of about `_MAX_CHUNK_WORDS` words or fewer, to bound memory."""
        word_count = int(terms.lengths.sum())
        count = math.ceil(word_count / _MAX_CHUNK_WORDS)
        edges = terms.lengths.cumsum().searchsorted(np.linspace(0, word_count, count + 1)[1:-1]).tolist()
        ranks, probabilities, repeats, length = [], np.zeros(terms.size), np.zeros(len(terms.vocabulary)), 0.0
        for start, end in itertools.pairwise([0, *edges, len(document.spans)]):
            chunk = replace(document, spans=document.spans[start:end])
            (result,) = self._estimate_batch([_TokenizedDocument(chunk, tokenize, compute_terms(chunk, tokenize))])
            assert result.repeat_probabilities is not None and result.length is not None
            # The chunk and the document list the same occurrences in the same order, with different term ids.
            term_ids = np.zeros(result.terms.size, np.intp)
            term_ids[result.terms.ids] = terms.ids[(start <= terms.sentences) & (terms.sentences < end)]
            probabilities[term_ids] += result.probabilities / count
            repeats[term_ids[: len(result.repeat_probabilities)]] += result.repeat_probabilities / count
            length += result.length / count
            ranks.append(result.ranks)
        zeros = np.zeros(len(document.spans))
        return Estimate(terms, np.concatenate(ranks), probabilities, zeros, zeros, length, repeats)


def _make_empty_estimate(terms: Terms) -> Estimate:
    zeros = np.zeros(len(terms.lengths))
    return Estimate(terms, zeros, np.zeros(0), zeros, zeros)


def _make_estimate(
    terms: Terms, words: Floats, repeats: Floats, pairs: Floats, oracle: Floats, length: float
) -> Estimate:
    probabilities, zeros = np.concatenate([words, pairs]), np.zeros(len(oracle))
    ranks = compute_sentence_utility(terms, probabilities) * np.sqrt(oracle)
    return Estimate(terms, ranks, probabilities, zeros, zeros, length, repeats)


def find_embedding_rows(vocabulary: NDArray, keys: NDArray) -> NDArray:
    """Return the 1-based index of each of `keys` in the sorted `vocabulary`, or 0 for an unknown key."""
    rows = vocabulary.searchsorted(keys, side="right")
    return np.where(vocabulary[rows - 1] == keys, rows, 0) if len(vocabulary) else rows


def _apply_sigmoid(logits: NDArray) -> Floats:
    return 1 / (1 + np.exp(-logits.astype(np.float64).clip(*_LOGIT_RANGE)))


def _normalize_by_section(estimate: Estimate) -> Estimate:
    """Divide the ranks by the maximum of each of `_SECTION_COUNT` sections, so that pruning retains every section.

    With at most `_MAX_UNSECTIONED` sentences, `estimate` is returned unchanged.
    """
    if len(estimate.ranks) <= _MAX_UNSECTIONED:
        return estimate
    sections = np.array_split(estimate.ranks, _SECTION_COUNT)
    return replace(estimate, ranks=np.concatenate([section / (section.max() or 1) for section in sections]))
