"""Retrieval of the source sentences that are the evidence for a summary sentence."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumpick.text.long_spans import MAX_SENTENCE, split_long_span
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import get_word_tokenizer
from sumpick.types import PADDING, Block, Document, Span

MAX_EVIDENCE_LENGTH = 650
"""Maximum characters of source text in a premise. Only the best passage and its antecedent may exceed it."""

_MAX_PASSAGES = 6
_STOP_WORD_WEIGHT = 0.1
_COVERED_WEIGHT = 0.3  # the factor on a word's weight for each passage that contains it
_MIN_GAIN = 0.04  # the fraction of the sentence's weight that each further passage must add, and that must be uncovered
_LEADING_PRONOUN = re.compile(r"\W*(?:\w+\W+){0,3}?(?:he|she|it|they|his|her|its|their|this|these)\b", re.IGNORECASE)


class Evidence(NamedTuple):
    """A premise, with speaker labels, and the spans of its passages in `Document.text`, in document order."""

    text: str
    spans: tuple[Span, ...]


class _Passage(NamedTuple):
    span: Span
    text: str
    block: Block

    @property
    def label(self) -> str:
        """The speaker label that `text` lacks, or an empty string."""
        has_label = self.block.has_label and self.span[0] == self.block.start
        return "" if has_label or not self.block.speaker else f"{self.block.speaker}: "


class EvidenceIndex:
    """An inverted index of all the visible text of a document, including titles, tables and other ineligible text."""

    def __init__(self, document: Document) -> None:
        self._passages = list(_iterate_passages(document))
        self._lengths = np.array([len(passage.text) for passage in self._passages])
        self._tokenize = get_word_tokenizer([document.text], document.language)
        self._postings: dict[str, list[int]] = defaultdict(list)
        for index, passage in enumerate(self._passages):
            for word in set(self._tokenize(passage.label + passage.text)):
                self._postings[word].append(index)

    def retrieve_evidence(self, sentence: str) -> Evidence:
        """Return the passages that greedily cover the IDF-weighted words of `sentence`, or else the first passage."""
        indices = self._select_passages(sentence) if self._passages else []
        passages = [self._passages[index] for index in indices]
        previous_blocks = [None, *(passage.block for passage in passages)]
        texts = (p.text if p.block == b else p.label + p.text for p, b in zip(passages, previous_blocks, strict=False))
        return Evidence(" ".join(texts), tuple(passage.span for passage in passages))

    def _select_passages(self, sentence: str) -> list[int]:
        words, count = sorted(set(self._tokenize(sentence)) & self._postings.keys()), len(self._passages)
        weights, occurs = np.zeros(len(words)), np.zeros((len(words), count), bool)
        for row, word in enumerate(words):
            idf = math.log((count + 1) / (len(self._postings[word]) + 0.5))
            weights[row] = idf * (_STOP_WORD_WEIGHT if word in STOP_WORDS else 1)
            occurs[row, self._postings[word]] = True
        selected, min_gain = np.zeros(count, bool), _MIN_GAIN * weights.sum()
        for step in range(_MAX_PASSAGES):
            remaining = MAX_EVIDENCE_LENGTH - self._lengths[selected].sum() if step else math.inf
            # Rounding makes ties independent of the summation order.
            gains = np.where(~selected & (self._lengths <= remaining), weights @ occurs, 0).round(9)
            best = int(gains.argmax())
            uncovered_weight = weights[~occurs[:, selected].any(axis=1)].sum()
            if step and min(gains[best], uncovered_weight) <= min_gain:
                break
            start = best - 1 if best and _LEADING_PRONOUN.match(self._passages[best].text) else best
            start = start if self._lengths[start : best + 1].sum() <= remaining else best
            selected[start : best + 1] = True
            weights[occurs[:, start : best + 1].any(axis=1)] *= _COVERED_WEIGHT
        return np.flatnonzero(selected).tolist()


def _iterate_passages(document: Document) -> Iterator[_Passage]:
    """Yield each segment of `document`. An unsplit one, such as a code block, is split if it exceeds `MAX_SENTENCE`."""
    for segment in document.segments:
        is_long = len(segment.text) > MAX_SENTENCE
        for span in split_long_span(document.text, *segment.span) if is_long else [segment.span]:
            yield _Passage(span, get_passage_text(document.text, span), segment.block)


def get_passage_text(document_text: str, span: Span) -> str:
    return " ".join(document_text[slice(*span)].replace(PADDING, "").split())
