"""Reading of prediction and reference files, and pairing of their records."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from sumpick.errors import UserError
from sumpick.metrics.function import Metric
from sumpick.records import Fields, Record, read_records
from sumpick.records.columns import format_column_hint
from sumpick.records.decoding import get_display_name, read_lines
from sumpick.records.reader import get_format
from sumpick.records.scores import parse_scores, read_score_field
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)

_MAX_LISTED_IDS = 5


class References(dict[str, Record]):
    """Records by id, in file order, and the `fields` used to read them."""

    def __init__(self, records: Sequence[Record], fields: Fields) -> None:
        super().__init__((record.id, record) for record in records)
        self.fields = fields


def read_references(path: Path, fields: Fields, required: Collection[str] = ("summary",)) -> References:
    return read_by_id([path], fields, required)


def read_by_id(paths: Sequence[Path], fields: Fields, required: Collection[str]) -> References:
    """Return the records of all `paths`, with the ids that `summarize` gives them for the same arguments."""
    records = list(read_records(paths, fields, required))
    if repeated := [id for id, count in Counter(record.id for record in records).items() if count > 1]:
        names = " + ".join(map(str, paths))
        raise UserError(f"{names} has duplicate {_format_ids(repeated)}. Use a unique id for each record.")
    return References(records, fields)


def read_all_references(paths: Sequence[Path], fields: Fields, required: Collection[str] = ("summary",)) -> References:
    """Return the records of `paths[0]`, with the summaries in the other files as additional references."""
    references = read_references(paths[0], fields, required)
    for path in paths[1:]:
        additional = _pair_records(path, read_references(path, replace(fields, document=None)), references, paths[0])
        for (id, record), other in zip(references.items(), additional, strict=True):
            texts = [text for text in (*record.all_references, *other.all_references) if text.strip()] or [""]
            references[id] = replace(record, summary=texts[0], references=tuple(texts[1:]))
    return references


def read_field_labels(record: Record, metrics: Sequence[Metric]) -> dict[str, dict[str, float]]:
    """Return the scores of the score fields among `metrics`, by `Metric.signature` and text."""
    return {metric.signature: read_score_field(record, metric.name) for metric in metrics if metric.is_field}


def parse_candidate_scores(prediction: Record, record: Record) -> dict[str, float]:
    """Return the selector's scores by text that `summarize --json` printed for the candidates of `record`, or {}."""
    texts, scores = prediction.candidates or record.candidates or (), parse_scores(prediction.extra.get("scores")) or ()
    pairs = zip(texts, scores, strict=True) if len(texts) == len(scores) else ()
    return {text: score for text, score in pairs if score is not None and text.strip()}


def read_prediction_records(path: Path, references: References, source: Path) -> list[Record]:
    """Return the predictions in `path`, in the order of `references`, which were read from `source`."""
    if Run(path).metadata_file.exists():
        path = Run(path).predictions
    try:
        records = read_references(path, Fields(encoding=references.fields.encoding))
    except UserError as error:
        hint = "Predictions have the columns `id` and `summary`; the column flags apply to the references."
        raise UserError(str(error).replace(format_column_hint("summary"), hint)) from None
    return _pair_records(path, records, references, source)


def _pair_records(path: Path, records: References, references: References, source: Path) -> list[Record]:
    """Return `records` in the order of `references`, matched by id, or by position if `records` have no ids.

    Row numbers that the reader assigned are never matched against explicit ids.
    """
    if list(records) == list(references):
        return list(records.values())
    if _has_default_ids(path, records):
        return _pair_by_order(path, list(records.values()), len(references), source, records.fields.encoding)
    errors = []
    if missing := [id for id in references if id not in records]:
        errors.append(f"{path} is missing {_format_ids(missing)} of {source}")
    if extra := [id for id in records if id not in references]:
        errors.append(f"{path} has extra {_format_ids(extra)}, not in {source}")
    if len(records) == len(references) and _has_default_ids(source, references):
        raise UserError(
            f"{path} has {_format_ids(list(records))}, but {source} has no ids to join them on. "
            "Add ids to the references, or remove them from the predictions to pair by order."
        )
    if errors:
        raise UserError(f"{'; '.join(errors)}. The ids must match. Records without ids are numbered from 1.")
    return [records[id] for id in references]


def _has_default_ids(path: Path, records: References) -> bool:
    """Return whether the ids of `records` are row numbers assigned by the reader, rather than stored in `path`."""
    if any(id != str(number) for number, id in enumerate(records, 1)):
        return False
    if not path.is_file():
        raise UserError(
            f"The ids of {get_display_name(path)} are missing or differ from the other input's. "
            "Pass it as a regular file."
        )
    try:
        next(read_records([path], records.fields, ("id", "summary")))
    except UserError:
        return True
    return False


def _pair_by_order(
    path: Path, records: Sequence[Record], count: int, source: Path, encoding: str | None
) -> list[Record]:
    missing = count - len(records)
    if missing < 0 or missing > _count_trailing_blanks(path, records[-1], encoding):
        raise UserError(
            f"{path} has {len(records):,} summaries and no ids, but {source} has {count:,}. Provide one per "
            "reference, in the same order, with a blank line for an empty summary."
        )
    logger.info("%s has no ids, so its summaries are paired by order with %s.", path, source)
    return [*records, *[Record("", summary="")] * missing]


def _count_trailing_blanks(path: Path, last: Record, encoding: str | None) -> int:
    """Return the number of trailing blank lines, which the reader skips, in a file containing only summaries."""
    if get_format(path) not in (None, "text", "csv") or last.extra or last.document is not None:
        return 0
    blanks = 0
    for line in read_lines(path, encoding):
        blanks = blanks + 1 if line.strip() in ("", '""') else 0
    return blanks


def _format_ids(ids: Sequence[str]) -> str:
    suffix = f" and {len(ids) - _MAX_LISTED_IDS:,} more" if len(ids) > _MAX_LISTED_IDS else ""
    return f"id{'s' * (len(ids) > 1)} {', '.join(map(repr, ids[:_MAX_LISTED_IDS]))}{suffix}"
