"""ROUGE of a re-ranker as a function of the candidate count (SimCLS, Figure 2)."""

import numpy as np
from numpy.typing import NDArray

from sumpick.experiments.analyses.comparison import Comparison, SystemOutputs
from sumpick.metrics.rouge import rouge
from sumpick.runtime.progress import make_progress_bar
from sumpick.selection import select_best
from sumpick.types import Pool

_MAX_SIZE_COUNT = 32


def compute_rouge_by_pool_size(comparison: Comparison, system: SystemOutputs) -> tuple[list[int], NDArray[np.float64]]:
    """Return the pool sizes and the mean ROUGE, [sizes, 3], of selecting among the first `size` candidates."""
    max_size = max(1, *(len(output.candidates) for output in system.outputs))
    sizes = np.unique(np.linspace(1, max_size, _MAX_SIZE_COUNT).round().astype(int)).tolist()
    total = np.zeros((len(sizes), 3))
    cases = zip(comparison.documents, comparison.references, system.outputs, strict=True)
    for document, reference, output in make_progress_bar(cases, "Scoring pool sizes", len(system.outputs)):
        scores = np.array(output.scores)
        summaries = [select_best(Pool(document, output.candidates[:size]), scores[:size]).summary for size in sizes]
        unique = list(dict.fromkeys(summaries))
        indices = [unique.index(summary) for summary in summaries]
        total += rouge(unique, [reference] * len(unique), document.language)[indices]
    return sizes, total / len(system.outputs)
