"""Loading of a `Comparison` from a run directory or from predictions files."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.evaluation.details import DetailsRow, get_candidate_scores, get_references, parse_details_document
from sumpick.evaluation.pairing import (
    References,
    parse_candidate_scores,
    read_all_references,
    read_by_id,
    read_field_labels,
    read_prediction_records,
    read_references,
)
from sumpick.experiments.analyses.alignment import find_overlaps
from sumpick.experiments.analyses.comparison import Comparison, ScoredSummary, SystemOutputs
from sumpick.metrics.collection import MetricCollection
from sumpick.metrics.function import Metric
from sumpick.metrics.references import replace_separators
from sumpick.records import Fields, Record
from sumpick.storage.run_directory import Run
from sumpick.text.sentences import to_sentence_lines
from sumpick.types import Block, Candidate, Document, Span
from sumpick.verification.judgements import Judgement, parse_judgement

logger = logging.getLogger(__name__)


def read_run(run: Run, label: str, baselines: Sequence[str] = ()) -> Comparison:
    """Read the test outputs of `run`, and of each baseline or oracle named in `baselines` that `run` has stored."""
    metrics = run.read_metrics()
    documents, references, outputs, labels = [], [], [], []
    baseline_outputs: dict[str, list[ScoredSummary]] = {
        name: [] for name in baselines if name in metrics.get("controls", {})
    }
    try:
        for row in run.read_details():
            document = parse_details_document(row, metrics["language"])
            documents.append(document)
            references.append(get_references(row))
            outputs.append(_parse_output(row, document))
            labels.append(row.get("labels", {}))
            for name, parsed in baseline_outputs.items():
                parsed.append(_parse_baseline(row, name, document))
        if len(documents) != metrics["count"]:
            raise ValueError(f"expected {metrics['count']} documents, got {len(documents)}")
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise UserError(f"{run.details} is missing or corrupt ({error}). Rerun `sumpick test`.") from error
    # Only pools of ordered generated candidates have the `first` baseline. A method (`options`) scores them jointly.
    reranks = "first" in metrics.get("controls", {}) and "options" not in metrics
    origin = metrics.get("system") == BASELINE_LABELS["origin"]
    system_name = metrics.get("method", metrics.get("system", ""))
    systems = [SystemOutputs(label, outputs, bool(metrics.get("oracle")), reranks, origin, name=system_name)]
    for name, parsed in baseline_outputs.items():
        systems.append(
            SystemOutputs(BASELINE_LABELS[name], parsed, name.startswith("oracle"), is_origin=name == "origin")
        )
    corpus, leaks = Path(metrics.get("corpus", "")).name, metrics.get("leaks") or {}
    comparison = Comparison(corpus, documents, references, systems, leaks, labels)
    if metric := metrics.get("metric"):
        return replace(comparison, metrics=[Metric(metric["name"], metric["signature"])], primary_key=metric["name"])
    return comparison


def _parse_output(row: DetailsRow, document: Document) -> ScoredSummary:
    indices = {span: index for index, span in enumerate(document.spans)}
    sentences = tuple(indices[start, end] for start, end in row["spans"]) if "spans" in row else None
    candidates = tuple(
        Candidate(item["text"])
        if item["sentences"] is None
        else Candidate("", tuple(item["sentences"]), eligible=item.get("eligible", True))
        for item in row["candidates"]
    )
    scores = tuple(-math.inf if item["score"] is None else item["score"] for item in row["candidates"])
    judgements = _parse_judgements(row.get("evidence"), row["chosen"], document)
    by_text = get_candidate_scores(row) if "labels" in row else {}
    return ScoredSummary(row["summary"], sentences, candidates, scores, row["chosen"], (), judgements, by_text)


def _parse_judgements(evidence: Any, index: Any, document: Document) -> tuple[Judgement, ...]:
    """Return a verifier's judgements of the candidate at `index`, or () if `evidence` is absent or malformed."""
    try:
        return tuple(parse_judgement(row, document.text) for row in evidence[index])
    except (LookupError, TypeError, ValueError):
        return ()


def _parse_baseline(row: DetailsRow, name: str, document: Document) -> ScoredSummary:
    """Parse the summary of the baseline or oracle `name` in `row`.

    A candidate with the same text supplies the sentence indices, which are exact even if `document` repeats a sentence.
    """
    summary = row["controls"][name]
    for candidate in row["candidates"]:
        if candidate["text"] == summary and candidate["sentences"] is not None:
            return ScoredSummary(summary, tuple(candidate["sentences"]))
    return parse_summary(summary, document)


def parse_summary(summary: str, document: Document) -> ScoredSummary:
    """Parse a summary without offsets. It is extractive if all of its sentences occur in `document`."""
    sentences = document.attributed_sentences
    lines = [line.strip() for line in summary.split("\n") if line.strip()]
    if len(lines) == 1 and lines[0] not in sentences:
        lines = to_sentence_lines(summary, document.language).split("\n")
    return ScoredSummary(
        summary, tuple(map(sentences.index, lines)) if all(line in sentences for line in lines) else None
    )


def read_prediction_files(
    files: Mapping[Path, str],
    reference_paths: Sequence[Path],
    document_paths: Sequence[Path],
    fields: Fields,
    language: str | None,
    suite: MetricCollection,
) -> list[Comparison]:
    """Read each file of `files` (path to label).

    The documents come from `reference_paths[0]`, or from all `document_paths`, whose references are ignored. With
    neither, they are those that `summarize --json --with-text` wrote to the first file. The score fields of
    `suite` are read from the same records. If its functions need no references, a blank one is treated as missing.
    """
    source = next(iter([*reference_paths, *document_paths, *files]))
    if is_embedded := not (reference_paths or document_paths):
        records = read_references(source, Fields(encoding=fields.encoding))
        documents = [_parse_embedded_document(record, source, language) for record in records.values()]
    else:
        paths = document_paths or reference_paths
        records = read_by_id(paths, fields, ("document",)) if document_paths else _read_corpus(paths, fields)
        documents = [record.to_document(language) for record in records.values()]
    keeps_blanks = suite.requires_references or not suite.functions
    references = [
        record.all_references if reference_paths and (keeps_blanks or record.has_reference) else ()
        for record in records.values()
    ]
    labels = [read_field_labels(record, suite.functions) for record in records.values()]
    name, comparisons = "Documents" if is_embedded or len(document_paths) > 1 else source.name, []
    for path, label in files.items():
        is_read = is_embedded and path == source  # a pipe can be read only once
        predictions = list(records.values()) if is_read else read_prediction_records(path, records, source)
        outputs = _parse_predictions(predictions, documents, path, source)
        if any(labels):
            scores = map(parse_candidate_scores, predictions, records.values())
            outputs = [replace(output, scores_by_text=item) for output, item in zip(outputs, scores, strict=True)]
        comparisons.append(Comparison(name, documents, references, [SystemOutputs(label, outputs)], labels=labels))
    return comparisons


def _read_corpus(paths: Sequence[Path], fields: Fields) -> References:
    """Return the records of `paths`. Either every record has a reference summary, or no record does."""
    try:
        return read_all_references(paths, fields, ("document", "summary"))
    except UserError:
        if len(paths) > 1 or fields.summary or not (paths[0].is_file() or paths[0].is_dir()):
            raise
        records = read_references(paths[0], fields, ("document",))
        if any(record.summary is not None for record in records.values()):
            raise
    logger.info("%s has no reference summaries, so ROUGE is omitted. Set their column with --summary-field.", paths[0])
    return records


def _parse_embedded_document(record: Record, path: Path, language: str | None) -> Document:
    """Return the `Document` embedded in the prediction `record`.

    Its structure is exact if the predictions file `path` was written with `--sentence-scores`.
    """
    if record.document is None:
        raise UserError(
            f"{path} has no documents. Pass the source documents with --documents, or with --references to also score "
            "the summaries; or regenerate the predictions file with `summarize --json --with-text`."
        )
    try:
        rows = [(*row["span"], row["reason"], row["speaker"], row["text"]) for row in record.extra["sentences"]]
        blocks = tuple(
            Block(start=start, end=end, speaker=speaker, has_label=str(speaker) in text[: len(str(speaker)) + 1])
            for start, end, _, speaker, text in rows
        )
    except (KeyError, TypeError, ValueError):
        return record.to_document(language)
    spans = tuple((start, end) for start, end, reason, *_ in rows if not reason)
    return Document(record.id, record.text, spans, None, language, blocks, tuple(row[:3] for row in rows if row[2]))


def _parse_predictions(
    predictions: Sequence[Record], documents: Sequence[Document], path: Path, source: Path
) -> list[ScoredSummary]:
    outputs, mismatched_ids = [], []
    for record, document in zip(predictions, documents, strict=True):
        summary, stored = replace_separators(record.summary or ""), record.extra.get("spans")
        if spans := _parse_spans(stored, summary, document.text):
            outputs.append(ScoredSummary(summary, find_overlaps(spans, document.spans), spans=spans))
        else:
            judgements = _parse_judgements(record.extra.get("evidence"), record.extra.get("index"), document)
            outputs.append(replace(parse_summary(summary, document), judgements=judgements))
            if stored and summary:
                mismatched_ids.append(document.id)
    if mismatched_ids:
        message = "%s: ignoring the `spans` of %d summaries, such as id %r, that do not match the text in %s."
        logger.warning(message, path, len(mismatched_ids), mismatched_ids[0], source)
    return outputs


def _parse_spans(stored: Any, summary: str, text: str) -> tuple[Span, ...]:
    """Return the spans in `stored`, or () if they are malformed or the slices of `text` do not match `summary`."""
    try:
        spans = tuple((start, end) for start, end in (json.loads(stored) if isinstance(stored, str) else stored))
        if not all(0 <= start < end <= len(text) for start, end in spans):
            return ()
        parts = ["".join(text[start:end].split()) for start, end in spans]
    except (TypeError, ValueError, RecursionError):
        return ()
    # Each line of a dialogue's summary may start with a speaker label that is outside its span.
    lines = [":" + "".join(line.split()) for line in summary.split("\n")]
    is_labeled = len(lines) == len(parts) and all(map(str.endswith, lines, (f":{part}" for part in parts)))
    return spans if is_labeled or "".join(parts) == "".join(summary.split()) else ()
