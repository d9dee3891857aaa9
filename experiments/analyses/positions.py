"""Histograms of summary sentence positions and sentence counts, in percent."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.evaluation.baselines import select_greedy_oracle
from sumpick.experiments.analyses.alignment import Positions
from sumpick.experiments.analyses.comparison import Comparison, ScoredSummary, SystemOutputs
from sumpick.runtime.progress import make_progress_bar
from sumpick.text.sentences import to_sentence_lines
from sumpick.types import Document

LONG_DOCUMENT_SENTENCES = 30
"""The sentence count above which a document is classified as long (SimCLS, section 3.6.2)."""


def build_greedy_oracle(comparison: Comparison, label: str, sentences: int, orders: Sequence[int]) -> SystemOutputs:
    outputs, documents = [], make_progress_bar(comparison.documents, "Oracle")
    for document, reference in zip(documents, comparison.references, strict=True):
        indices = tuple(select_greedy_oracle(document, reference, sentences, orders))
        outputs.append(ScoredSummary(document.join(indices), indices))
    return SystemOutputs(label, outputs, oracle=True)


def _compute_histogram(values: Sequence[int], bins: int) -> NDArray[np.float64]:
    """Return the percentage of `values` in each bin. The last bin includes all larger values."""
    return 100 * np.bincount(np.minimum(values, bins - 1).astype(int), minlength=bins) / max(len(values), 1)


def compute_position_histogram(selected: Positions, bins: int) -> NDArray[np.float64]:
    """Return the percentage of selected sentences at each index, clipped to `bins` - 1 (CSSS, Figure 2)."""
    return _compute_histogram([position for positions in selected for position in positions], bins)


def compute_decile_histogram(selected: Positions, documents: Sequence[Document]) -> NDArray[np.float64]:
    """Return the percentage of selected sentences in each position decile (SimCLS, Figure 3).

    Only `documents` with more than `LONG_DOCUMENT_SENTENCES` sentences are counted.
    """
    pairs = zip(selected, (len(document.spans) for document in documents), strict=True)
    return _compute_histogram(
        [10 * index // n for indices, n in pairs if n > LONG_DOCUMENT_SENTENCES for index in indices], 10
    )


def compute_length_histogram(system: SystemOutputs, max_count: int, language: str | None = None) -> NDArray[np.float64]:
    """Return the percentage of summaries with each sentence count, clipped to `max_count` (CSSS, Table 5)."""
    return _compute_histogram([count_sentences(output, language) for output in system.outputs], max_count + 1)


def count_sentences(output: ScoredSummary, language: str | None) -> int:
    if output.sentences is not None:
        return len(output.sentences)
    return sum(bool(line.strip()) for line in to_sentence_lines(output.summary, language).split("\n"))
