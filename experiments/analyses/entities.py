"""Precision and recall of salient named entities in summaries (SimCLS, section 3.6.1)."""

import logging
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.experiments.analyses.alignment import compute_precision_recall_f1, count_overlaps
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.metrics.references import list_references
from sumpick.text.sentences import to_sentence_lines

logger = logging.getLogger(__name__)

DEFAULT_ENTITY_MODEL = "dslim/bert-base-NER"

Tagger = Callable[[Sequence[str]], list[list[str]]]
"""A function that returns the entity mentions of each sentence, verbatim."""


def compute_entity_scores(comparison: Comparison, tagger: Tagger) -> NDArray[np.float64]:
    """Return precision, recall and F1 of the salient entities, micro-averaged over documents: [systems, 3].

    An entity is salient if it occurs in both the document and a reference. The comparison is case-insensitive, but the
    default tagger requires cased text.
    """
    references = [
        "\n".join(to_sentence_lines(reference, comparison.language) for reference in list_references(alternatives))
        for alternatives in comparison.references
    ]
    if sum(reference.islower() for reference in references) > len(references) / 2:
        logger.warning(
            "The references are lowercase, so a cased tagger such as %s will miss entities.", DEFAULT_ENTITY_MODEL
        )

    def tag_summaries(texts: Iterable[str]) -> list[set[str]]:
        return _extract_entities([to_sentence_lines(text, comparison.language).split("\n") for text in texts], tagger)

    reference_entities = tag_summaries(references)
    # Skip sentences that contain no reference entity as a substring: they cannot contain a salient entity.
    relevant = [
        [sentence for sentence in document.sentences if any(entity in _normalize_text(sentence) for entity in expected)]
        for document, expected in zip(comparison.documents, reference_entities, strict=True)
    ]
    salient = list(map(set.intersection, _extract_entities(relevant, tagger), reference_entities))
    counts = count_overlaps([tag_summaries(system.summaries) for system in comparison.systems], salient)
    return compute_precision_recall_f1(*counts.sum(axis=2))


def _extract_entities(texts: Sequence[Sequence[str]], tagger: Tagger) -> list[set[str]]:
    """Return the set of normalized entities in each list of sentences."""
    sentences = list(dict.fromkeys(sentence for text in texts for sentence in text))
    mentions = dict(zip(sentences, tagger(sentences), strict=True))
    return [{_normalize_text(entity) for sentence in text for entity in mentions[sentence]} for text in texts]


def _normalize_text(text: str) -> str:
    return " ".join(text.casefold().split())
