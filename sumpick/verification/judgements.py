"""The claims of a summary, an NLI model's `Judgement` of each, and their aggregation. It does not import torch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sumpick.selection.chat import strip_chat
from sumpick.text.layout import ALPHANUMERIC, LIST_MARKER
from sumpick.text.sentences import split_sentences, to_sentence_lines
from sumpick.verification.evidence import Evidence, get_passage_text

LABELS = ("entailment", "neutral", "contradiction")


class Judgement(NamedTuple):
    """A summary sentence, its evidence, and the probability of each of `LABELS`."""

    sentence: str
    evidence: Evidence
    probabilities: tuple[float, ...]

    @property
    def label(self) -> str:
        return LABELS[int(np.argmax(self.probabilities))]

    def to_json(self) -> dict[str, Any]:
        return {
            "sentence": self.sentence,
            "judgement": self.label,
            "probabilities": dict(zip(LABELS, self.probabilities, strict=True)),
            "text": self.evidence.text,
            "spans": self.evidence.spans,
        }


def parse_judgement(row: dict[str, Any], document_text: str) -> Judgement:
    """Return the judgement that `to_json` stored. Spans whose text is not in the evidence are dropped."""
    text, probabilities = str(row["text"]), tuple(float(row["probabilities"][label]) for label in LABELS)
    if not all(0 <= probability <= 1 for probability in probabilities):
        raise ValueError(f"`probabilities` must be in [0, 1], got {probabilities}.")
    passages = {(start, end): get_passage_text(document_text, (start, end)) for start, end in row["spans"]}
    spans = tuple(span for span, passage in passages.items() if passage and passage in text)
    return Judgement(str(row["sentence"]), Evidence(text, spans), probabilities)


def split_claims(summary: str, language: str | None = None) -> list[str]:
    """Return the sentences of `summary` without list markers, and without a preamble such as "Here is a summary:"."""
    text = to_sentence_lines(strip_chat(summary), language)
    sentences = (" ".join(text[start:end].split()) for start, end in split_sentences(text, language))
    claims = (s[marker.end() :] if (marker := LIST_MARKER.match(s)) else s for s in sentences)
    return [claim for claim in claims if ALPHANUMERIC.search(claim)]


def compute_entailment(judgements: Sequence[Judgement]) -> float:
    """Return a summary's score from 0 to 1: the average of its sentences' mean and minimum scores, or 0 if it is blank.

    A sentence scores P(entailment) + P(neutral) / 2. The minimum keeps a long summary from diluting one false sentence.
    """
    scores = np.array([item.probabilities for item in judgements]).reshape(-1, len(LABELS)) @ (1, 0.5, 0)
    return float(scores.mean() + scores.min()) / 2 if judgements else 0.0
