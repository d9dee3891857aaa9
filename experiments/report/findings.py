"""Plots and bar tables for the analyses of one comparison."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sumpick.experiments.analyses.alignment import Alignment
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.experiments.analyses.pool_size import compute_rouge_by_pool_size
from sumpick.experiments.analyses.positions import (
    LONG_DOCUMENT_SENTENCES,
    build_greedy_oracle,
    compute_decile_histogram,
    compute_length_histogram,
    compute_position_histogram,
)
from sumpick.experiments.report.plots import REFERENCE_COLOR, Line, Plot, draw_line_chart

_MAX_POSITION = 15
_MAX_SENTENCES = 5


@dataclass(frozen=True)
class BarTable:
    """A table whose `values` [systems, columns], from 0 to 100, are drawn as bars."""

    title: str
    caption: str
    columns: Sequence[str]
    values: NDArray[np.float64]


def plot_analyses(comparison: Comparison, alignment: Alignment, colors: Sequence[str]) -> Iterator[Plot]:
    """Yield the position and pool-size plots. Of the oracles, only the greedy oracle is plotted, as in the papers."""
    series = [
        (system, color, chosen)
        for system, color, chosen in zip(comparison.systems, colors, alignment.systems, strict=True)
        if not system.oracle
    ]

    x = np.arange(1, _MAX_POSITION + 1)
    oracle = build_greedy_oracle(comparison, "Oracle: greedy, by ROUGE-2", 3, (2,))
    lines = [
        Line(system.label, color, x, compute_position_histogram(chosen, _MAX_POSITION))
        for system, color, chosen in series
    ]
    oracle_y = compute_position_histogram([output.sentences or () for output in oracle.outputs], _MAX_POSITION)
    lines.append(Line(oracle.label, REFERENCE_COLOR, x, oracle_y, dashed=True))
    ticks = {n: str(n) for n in range(1, _MAX_POSITION, 2)} | {_MAX_POSITION: f"{_MAX_POSITION}+"}
    caption = "A generated sentence counts as the one that it overlaps most. After CSSS, Figure 2."
    yield Plot("Where chosen sentences stand", caption, draw_line_chart(lines, "Sentence", "Share (%)", ticks), lines)

    if long_count := sum(len(document.spans) > LONG_DOCUMENT_SENTENCES for document in comparison.documents):
        x, documents = np.arange(10, 101, 10), comparison.documents
        lines = [
            Line(system.label, color, x, compute_decile_histogram(chosen, documents))
            for system, color, chosen in series
        ]
        reference_y = compute_decile_histogram(alignment.references, documents)
        lines.append(Line("Reference", REFERENCE_COLOR, x, reference_y, dashed=True))
        caption = f"Documents of more than {LONG_DOCUMENT_SENTENCES} sentences: {long_count:,}. After SimCLS, Figure 3."
        image = draw_line_chart(lines, "Position (%)", "Share (%)")
        yield Plot("Position bias in long documents", caption, image, lines)

    curves = [
        (system, color, *compute_rouge_by_pool_size(comparison, system))
        for system, color, _ in series
        if system.is_reranker
    ]
    if curves:
        lines = [Line(system.label, color, sizes, scores[:, 0]) for system, color, sizes, scores in curves]
        base = next((index for index, system in enumerate(comparison.systems) if system.is_origin), 0)
        if not (baseline := comparison.systems[base]).is_reranker:
            x_range, mean = [1, max(sizes[-1] for _, _, sizes, _ in curves)], comparison.rouge[base, :, 0].mean()
            lines.append(Line(baseline.label, colors[base], x_range, [mean, mean], dashed=True))
        caption = "The choice among the first so many candidates. After SimCLS, Figure 2."
        yield Plot("Score by number of candidates", caption, draw_line_chart(lines, "Candidates", "ROUGE-1"), lines)


def build_length_table(comparison: Comparison) -> BarTable:
    values = np.array(
        [compute_length_histogram(system, _MAX_SENTENCES, comparison.language) for system in comparison.systems]
    )
    used = np.flatnonzero(values.any(axis=0))
    columns = [f"{n}{'+' * (n == _MAX_SENTENCES)}" for n in used.tolist()]
    return BarTable(
        "Sentences in a summary", "The share of summaries (%). After CSSS, Table 5.", columns, values[:, used]
    )
