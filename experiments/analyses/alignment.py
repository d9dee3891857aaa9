"""Alignment of summary sentences to document sentences (SimCLS, section 3.6.2)."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.evaluation.baselines import list_ngrams
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.metrics.references import list_references
from sumpick.runtime.progress import make_progress_bar
from sumpick.text.sentences import to_sentence_lines
from sumpick.text.words import get_word_tokenizer
from sumpick.types import Document, Span

Positions = Sequence[Sequence[int]]
"""A sequence of sentence indices for each document."""

_NGRAM_ORDERS = (1, 2)


class Aligner:
    """Aligns a sentence to the document sentence with the highest ROUGE-1 + ROUGE-2 F1. Ties go to the lowest index.

    `sentences` replaces the eligible sentences of `document` as the alignment targets.
    """

    def __init__(self, document: Document, sentences: Sequence[str] | None = None) -> None:
        self.language = document.language
        self.tokenize = get_word_tokenizer([document.text], document.language)
        tokens = [self.tokenize(sentence) for sentence in sentences or document.sentences]
        self.lengths = np.array([len(sentence) for sentence in tokens])
        self.postings: dict[tuple[str, ...], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for index, sentence in enumerate(tokens):
            for gram in (gram for n in _NGRAM_ORDERS for gram in list_ngrams(sentence, n)):
                self.postings[gram][index] += 1

    def __call__(self, summary: str) -> tuple[int, ...]:
        """Return the aligned index of each sentence of `summary` that has a word in common with the document."""
        matches = (
            self._match_sentence(self.tokenize(line)) for line in to_sentence_lines(summary, self.language).split("\n")
        )
        return tuple(position for position in matches if position is not None)

    def _match_sentence(self, tokens: list[str]) -> int | None:
        scores = np.zeros(len(self.lengths))
        for n in _NGRAM_ORDERS:
            grams, overlap = list_ngrams(tokens, n), [0] * len(scores)
            for gram, count in Counter(grams).items():
                for index, sentence_count in self.postings.get(gram, {}).items():
                    overlap[index] += min(count, sentence_count)
            scores += 2 * np.array(overlap) / np.maximum(np.maximum(self.lengths - n + 1, 0) + len(grams), 1)
        return int(scores.argmax()) if scores.any() else None


def find_overlaps(spans: Sequence[Span], targets: Sequence[Span]) -> tuple[int, ...]:
    """Return the distinct indices of the `targets` that overlap any of `spans`, in the order of `spans`."""
    indices = (i for start, end in spans for i, target in enumerate(targets) if start < target[1] and target[0] < end)
    return tuple(dict.fromkeys(indices))


@dataclass(frozen=True)
class Alignment:
    """The aligned document sentence indices of the references and of each system."""

    references: Positions
    systems: Sequence[Positions]


def align_sentences(comparison: Comparison) -> Alignment:
    rows = []
    for index, document in enumerate(make_progress_bar(comparison.documents, "Aligning")):
        aligner = Aligner(document)
        expected = tuple(i for reference in list_references(comparison.references[index]) for i in aligner(reference))
        outputs = (system.outputs[index] for system in comparison.systems)
        rows.append([expected, *(aligner(o.summary) if o.sentences is None else o.sentences for o in outputs)])
    references, *systems = zip(*rows, strict=True)
    return Alignment(references, systems)


def compute_precision_recall_f1(overlap: NDArray, predicted: NDArray, expected: NDArray) -> NDArray[np.float64]:
    """Return precision, recall and F1 in [0, 100], with shape [..., 3], from count arrays. 0/0 is defined as 0."""
    ratios = [overlap / np.maximum(predicted, 1), overlap / np.maximum(expected, 1)]
    return 100 * np.stack([*ratios, 2 * overlap / np.maximum(predicted + expected, 1)], axis=-1)


def count_overlaps(systems: Sequence[Sequence[set]], expected: Sequence[set]) -> NDArray[np.int64]:
    """Return the sizes of the intersection, the predicted set and the expected set: [3, systems, documents]."""
    sizes = [[(len(p & e), len(p), len(e)) for p, e in zip(system, expected, strict=True)] for system in systems]
    return np.array(sizes).transpose(2, 0, 1)


def compute_sentence_scores(alignment: Alignment) -> NDArray[np.float64]:
    """Return precision, recall and F1 of the aligned sentences, macro-averaged over documents: [systems, 3]."""
    references, *systems = (list(map(set, positions)) for positions in (alignment.references, *alignment.systems))
    return compute_precision_recall_f1(*count_overlaps(systems, references)).mean(axis=1)
