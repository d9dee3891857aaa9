"""Utilities for documents with multiple reference summaries."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, get_args

import numpy as np

from sumpick.errors import UserError
from sumpick.types import Scores

Reference = str | Sequence[str]
"""One document's reference summary, or a sequence of them."""

Combine = Literal["best", "mean"]
"""Aggregation over multiple references: each metric's maximum, or the mean."""

_SEPARATOR = re.compile(r"[ \t]*<[nq]>[ \t]*")


def list_references(reference: Reference) -> tuple[str, ...]:
    return (reference,) if isinstance(reference, str) else tuple(reference)


def check_combine(combine: str) -> None:
    if combine not in get_args(Combine):
        raise UserError(f"`combine` must be {' or '.join(get_args(Combine))}, got {combine!r}.")


def combine_scores(
    score: Callable[..., Scores], systems: Sequence[Sequence[str]], references: Sequence[Reference], combine: Combine
) -> Scores:
    """Return [systems, documents] scores over all references, from a `score` that takes one reference per document."""
    counts = np.array([len(list_references(reference)) for reference in references])
    repeated = [
        [replace_separators(text) for text, count in zip(texts, counts, strict=True) for _ in range(count)]
        for texts in systems
    ]
    scores = score(repeated, [replace_separators(text) for group in references for text in list_references(group)])
    starts = counts.cumsum() - counts
    if combine == "mean":
        return np.add.reduceat(scores, starts, axis=1) / counts
    return np.maximum.reduceat(scores, starts, axis=1)


def format_signature(references: Sequence[Reference], combine: Combine) -> str:
    """Return the signature's `refs` and `combine` fields, or an empty string if every document has one reference."""
    counts = sorted({len(list_references(reference)) for reference in references})
    if not counts or counts[-1] == 1:
        return ""
    return f"|refs:{counts[0]}{f'-{counts[-1]}' if len(counts) > 1 else ''}|combine:{combine}"


def replace_separators(summary: str) -> str:
    """Replace sentence separators (Pegasus's <n>, PreSumm's <q>) with newlines, unless a </q> indicates HTML."""
    return _SEPARATOR.sub("\n", summary) if "<" in summary and "</q>" not in summary else summary
