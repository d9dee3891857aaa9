"""Reference-free metrics: length, repetition and unsupported facts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.text.facts import FactChecker
from sumpick.text.words import get_word_tokenizer

REFERENCE_FREE_KEYS = ("words", "repetition", "unsupported")


def score_reference_free(summaries: Sequence[str], document: str, language: str | None) -> NDArray[np.float64]:
    """Return [summaries, 3]: the word count, the percentage of repeated trigrams, and the percentage of numbers and
    names that do not occur in `document`. A percentage with a zero denominator is 0.
    """
    checker, rows = FactChecker(document, get_word_tokenizer([document], language)), []
    for summary in summaries:
        words = get_word_tokenizer([summary], language)(summary)
        trigrams = list(zip(words, words[1:], words[2:], strict=False))
        repeats = len(trigrams) - len(set(trigrams))
        flags = [fact.is_unsupported for fact in checker.find_facts(summary) if fact.is_confident] if document else []
        rows.append([len(words), 100 * repeats / max(len(trigrams), 1), 100 * sum(flags) / max(len(flags), 1)])
    return np.array(rows, np.float64).reshape(-1, len(REFERENCE_FREE_KEYS))
