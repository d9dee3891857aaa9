"""The rows of details.jsonl."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sumpick.errors import UserError
from sumpick.metrics.function import FIELD_PREFIX, Metric
from sumpick.records import Record
from sumpick.records.scores import list_score_fields
from sumpick.types import Document, Selection

DetailsRow = dict[str, Any]


def make_details_row(
    selection: Selection,
    references: Sequence[str],
    baselines: Mapping[str, str],
    labels: Mapping[str, Mapping[str, float]] | None = None,
) -> DetailsRow:
    """Return the row of one document. A candidate that cannot be selected has a null score.

    `labels` has the scores of summaries by `Metric.signature` and text.
    """
    document = selection.pool.document
    has_structure = document.ineligible or any(block.speaker for block in document.blocks)
    candidates = [
        {"text": candidate.text, "sentences": candidate.sentences, "score": score if math.isfinite(score) else None}
        | ({} if candidate.eligible else {"eligible": False})
        for candidate, score in zip(selection.candidates, selection.scores, strict=True)
    ]
    return selection.to_json() | {
        "document": document.text,
        "sentences": document.spans,
        **({"structure": document.structure_to_json()} if has_structure else {}),
        "reference": references[0] if references else None,
        **({"references": references[1:]} if len(references) > 1 else {}),
        "candidates": candidates,
        "chosen": selection.index,
        **({} if selection.evidence is None else {"evidence": selection.evidence}),
        "controls": dict(baselines),
        **({"labels": {signature: dict(scores) for signature, scores in labels.items()}} if labels else {}),
    }


def read_stored_labels(record: Record) -> dict[str, dict[str, float]]:
    """Return the scores of each score field of `record`, by `Metric.signature` and text."""
    return {FIELD_PREFIX + name: scores for name, scores in list_score_fields(record).items()}


def get_summaries(row: DetailsRow) -> dict[str, str]:
    """Return the summary of the system, under `system`, and of each baseline or oracle."""
    return {"system": row["summary"], **row["controls"]}


def get_labels(row: DetailsRow, signature: str) -> dict[str, float]:
    """Return the score of each entry of `get_summaries` that the metric with `signature` has scored."""
    scores = row.get("labels", {}).get(signature, {})
    return {name: scores[text] for name, text in get_summaries(row).items() if text in scores}


def get_candidate_scores(row: DetailsRow) -> dict[str, float]:
    """Return the selector's score of each eligible candidate, by text."""
    eligible = (item for item in row["candidates"] if item["score"] is not None and item.get("eligible", True))
    return {item["text"]: item["score"] for item in eligible if item["text"].strip()}


def add_missing_labels(metric: Metric, rows: Sequence[DetailsRow], documents: Sequence[Document]) -> None:
    """Score the summaries in `rows` that have no label by `metric`, and add the scores to `rows`."""
    known = [row.setdefault("labels", {}).setdefault(metric.signature, {}) for row in rows]
    missing = [set(get_summaries(row).values()) - scores.keys() for row, scores in zip(rows, known, strict=True)]
    if metric.is_field:
        for row, scores in zip(rows, known, strict=True):
            if row["summary"] not in scores:
                raise make_unscored_error(metric, row["id"], row["summary"])
        return
    computed = metric.score_groups(missing, map(get_references, rows), [document.prose for document in documents])
    for scores, new_scores in zip(known, computed, strict=True):
        scores.update(new_scores)


def make_unscored_error(metric: Metric, document_id: str, summary: str) -> UserError:
    return UserError(
        f"{metric.spec} has no score for the summary {summary[:60]!r} of document {document_id!r}, which is not one of "
        "the record's scored `candidates`. Use a system that selects among them, or a metric function."
    )


def parse_details_document(row: DetailsRow, language: str | None = None) -> Document:
    """Return the `Document` of `row`.

    Rows from older releases have no `structure` key. For such a row, the text between sentences is marked ineligible.
    """
    text, spans = row["document"], tuple((start, end) for start, end in row["sentences"])
    document = Document(row["id"], text, spans, language=language)
    if "structure" in row:
        return document.restore_structure(row["structure"])
    gaps = zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)], strict=True)
    return replace(document, ineligible=tuple((a, b, "not prose") for a, b in gaps if text[a:b].strip()))


def get_references(row: DetailsRow) -> tuple[str, ...]:
    return () if row["reference"] is None else (row["reference"], *row.get("references", ()))


def make_baseline_row(row: DetailsRow, name: str) -> DetailsRow:
    """Return a copy of `row` in which the summary of the baseline or oracle `name` replaces the system's summary."""
    summary = row["controls"][name]
    keys = ("document", "sentences", "structure", "reference", "references", "labels")
    copied: DetailsRow = {key: row[key] for key in keys if key in row}
    document = parse_details_document(row)
    first_spans = dict(zip(reversed(document.attributed_sentences), reversed(document.spans), strict=True))
    spans = {"spans": [first_spans[line] for line in summary.split("\n") if line]} if row.get("spans") else {}
    return {"id": row["id"], "summary": summary, **spans, **copied, "candidates": [], "chosen": None, "controls": {}}
