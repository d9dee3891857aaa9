"""The `sumpick evaluate` command."""

import argparse
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from sumpick.cli.arguments import add_field_arguments, build_fields, validate_output_path
from sumpick.cli.metric_arguments import (
    METRIC_CHOICES,
    add_metric_arguments,
    check_metric_settings,
    get_metric_settings,
    parse_metric_names,
)
from sumpick.errors import UserError
from sumpick.evaluation.details import get_candidate_scores, make_unscored_error
from sumpick.evaluation.pairing import (
    References,
    parse_candidate_scores,
    read_all_references,
    read_field_labels,
    read_prediction_records,
)
from sumpick.evaluation.scores import compute_deltas, compute_means, round_scores
from sumpick.evaluation.tables import (
    TextTable,
    format_agreement,
    format_interval,
    format_score,
    get_digits,
    get_heading,
)
from sumpick.metrics.agreement import compute_agreement
from sumpick.metrics.collection import SEMANTIC_METRICS, MetricCollection
from sumpick.metrics.references import Combine, replace_separators
from sumpick.metrics.significance import SIGNIFICANCE_SIGNATURE
from sumpick.records import Fields, Record
from sumpick.storage.files import to_json_line
from sumpick.storage.ownership import ManagedFile
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sumpick evaluate",
        description="Score summaries against references, paired by id, or by order if the predictions have no ids. "
        "The column flags apply to the references.",
    )
    add = parser.add_argument
    add("predictions", type=Path, metavar="PREDICTIONS", help="id and summary records, one summary per line, or a run")
    references_help = "records with the same ids; repeat the flag for additional references"
    add("--references", type=Path, action="append", required=True, metavar="FILE", help=references_help)
    add("--against", type=Path, metavar="OTHER", help="another system's predictions, for a paired significance test")
    add("--metrics", nargs="+", default=["rouge"], metavar="M", help=f"any of {METRIC_CHOICES} (default: rouge)")
    combine_help = "aggregation over multiple references: each metric's maximum (default), or the mean"
    add("--combine", choices=get_args(Combine), default="best", help=combine_help)
    add("--per-document", type=Path, metavar="FILE", help="also write each document's id and scores, as JSON Lines")
    add("--language", metavar="L", help="language code for sentence splitting and stemming, such as de or zh")
    add("--json", action="store_true", help="print one JSON object")
    add_metric_arguments(parser)
    add_field_arguments(parser)
    return parser


def evaluate(argv: Sequence[str]) -> None:
    args = _build_parser().parse_args(argv)
    collection = _build_collection(args)
    if args.language is None and (run := Run(args.predictions)).metrics.exists():
        collection = replace(collection, language=run.read_metrics()["language"])
    source, files = args.references[0], [args.predictions, *([args.against] if args.against else [])]
    if args.per_document:
        validate_output_path(args.per_document, [*args.references, *files])
    output = ManagedFile(args.per_document) if args.per_document else None
    references = _read_references(args.references, build_fields(args), collection)
    records, score_fields = list(references.values()), [metric for metric in collection.functions if metric.is_field]
    labels = [read_field_labels(record, score_fields) for record in records]
    predictions = [read_prediction_records(path, references, source) for path in files]
    systems = [[replace_separators(record.summary or "") for record in items] for items in predictions]
    for path, texts in zip([source, *files], [[r.summary or "" for r in records], *systems], strict=True):
        if collection.requires_references and (blank_count := sum(not text.strip() for text in texts)):
            logger.warning("%d of the %d summaries in %s are empty and score 0.", blank_count, len(texts), path)
    if all(record.document is None for record in records):
        for metric in (m for m in collection.functions if m.function and not m.requires_references):
            logger.warning("%s has no documents, so the metric %s receives empty strings.", source, metric.spec)

    documents = [record.text for record in records]
    columns, signature = collection.compute_columns(systems, [r.all_references for r in records], documents, labels)
    keys, scores = list(columns), np.stack(list(columns.values()), axis=2)
    for metric in score_fields:
        if unscored := np.argwhere(np.isnan(columns[metric.name])).tolist():
            system, index = unscored[0]
            error = make_unscored_error(metric, records[index].id, systems[system][index])
            raise UserError(f"{files[system]}: {error}")
    results = [compute_means(table, keys) for table in scores]
    if score_fields:
        field_labels = [item[score_fields[0].signature] for item in labels]
        for result, path, file_records in zip(results, files, predictions, strict=True):
            candidate_scores = _read_candidate_scores(path, file_records, records)
            result.update(compute_agreement(zip(candidate_scores, field_labels, strict=True)))
    metrics = {"count": len(records), **results[0]}
    if args.against:
        metrics |= {"against": results[1], **compute_deltas(scores[0], scores[1], keys)}
    if output:
        rows = [dict(zip(keys, row, strict=True)) for row in scores.reshape(-1, len(keys)).tolist()]
        against = [{"against": row} for row in rows[len(records) :]] or [{}] * len(records)
        lines = ({"id": id} | row | other for id, row, other in zip(references, rows, against, strict=False))
        output.write_text("".join(map(to_json_line, lines)))
    metrics["signature"] = "|".join(filter(None, [signature, SIGNIFICANCE_SIGNATURE]))
    if args.json:
        exact_keys = [metric.name for metric in collection.functions]
        print(json.dumps(round_scores(metrics, exact_keys=exact_keys), ensure_ascii=False))
    else:
        notes = format_agreement(metrics, score_fields[0].name) if score_fields else []
        print(f"{_build_table(metrics, collection.keys, notes).to_markdown()}\n{metrics['signature']}")


def _read_references(paths: Sequence[Path], fields: Fields, collection: MetricCollection) -> References:
    """Return the records of `paths`. They need summaries and documents only if a metric requires them."""
    has_document_metric = any(metric.model and not metric.requires_references for metric in collection.functions)
    required = ("document",) if has_document_metric or "unsupported" in collection.names else ()
    if collection.requires_references or fields.summary or len(paths) > 1:
        return read_all_references(paths, fields, ("summary", *required))
    if paths[0].is_file() or paths[0].is_dir():  # a pipe can be read only once
        with suppress(UserError):
            return read_all_references(paths, fields, ("summary", *required))
    has_field = any(metric.is_field for metric in collection.functions)
    return read_all_references(paths, fields, required or ("candidates" if has_field else "document",))


def _read_candidate_scores(path: Path, predictions: Sequence[Record], records: Sequence[Record]) -> list[dict]:
    """Return the selector's scores by text for each of `predictions`, which were read from `path`."""
    if not Run(path).details.exists():
        return list(map(parse_candidate_scores, predictions, records))
    by_id = {row["id"]: get_candidate_scores(row) for row in Run(path).read_details()}
    return [by_id.get(prediction.id, {}) for prediction in predictions]


def _build_collection(args: argparse.Namespace) -> MetricCollection:
    names = parse_metric_names(args.metrics)
    collection = MetricCollection(names, args.language, combine=args.combine, **get_metric_settings(args))
    check_metric_settings(args, names)
    if args.language and set(names) <= set(SEMANTIC_METRICS):
        raise UserError("--language requires rouge in --metrics.")
    return collection


def _build_table(metrics: Mapping[str, Any], keys: Sequence[str], notes: Sequence[str]) -> TextTable:
    header, rows = ["Metric", "Score", "95% interval"], []
    header += ["Other", "Margin", "95% interval", "p"] if "against" in metrics else []
    for key in keys:
        digits = max(get_digits(key), 2)
        row = [get_heading(key), format_score(metrics, key, digits), format_interval(metrics["intervals"][key], digits)]
        if "against" in metrics:
            row += [format_score(metrics["against"], key, digits), f"{metrics['margins'][key]:+.{digits}f}"]
            row += [format_interval(metrics["margin_intervals"][key], digits, "+"), f"{metrics['p_values'][key]:.4f}"]
        rows.append(row)
    if any(f"{key}_recall" in metrics for key in keys):
        header += ["Precision", "Recall"]
        for row, key in zip(rows, keys, strict=True):
            row += [format_score(metrics, f"{key}_{suffix}", 2) for suffix in ("precision", "recall")]
    return TextTable(" ".join([f"{metrics['count']:,} document{'s' * (metrics['count'] > 1)}.", *notes]), header, rows)
