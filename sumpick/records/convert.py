"""Conversion of `Row` to `Record`, with the same validation for every input format."""

import ast
import itertools
import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sumpick.documents import parse_document
from sumpick.documents.errors import MAX_DOCUMENT
from sumpick.documents.plain import detect_markup
from sumpick.errors import UserError
from sumpick.records.columns import DEFAULT_COLUMNS, find_candidate_columns, format_column_hint, normalize_name
from sumpick.records.record import (
    MAX_CANDIDATES,
    MAX_NESTING,
    SOURCES_COLUMN,
    Fields,
    InvalidCell,
    Record,
    Row,
    SourceGroup,
)
from sumpick.records.scores import reorder_scores
from sumpick.records.text_columns import SAMPLE_ROWS, ColumnSelector

logger = logging.getLogger(__name__)

_SURROGATE = re.compile("[\ud800-\udfff]")
_SERIALIZED_LIST = re.compile(r"""\s*\[\s*(?:(?:["'\[{]|null\b|None\b).*)?\]\s*""", re.DOTALL)
_INTEGRAL_FLOAT = re.compile(r"-?\d+\.0")


def to_records(
    rows: Iterable[Row], fields: Fields, required: Collection[str], name: str, is_only_source: bool = True
) -> Iterator[Record]:
    """Yield a `Record` for each of `rows`, which come from the source `name`.

    The default id is `name` if the row is an entire file, else the row number if `is_only_source`, else `name:number`.
    """
    rows = (_normalize_row(row, fields) for row in rows)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    selector = ColumnSelector([row for row in sample if not row.positional], fields, required)
    checks_markup = "document" in required and not fields.markup
    reported_markups = set[str]()  # each undeclared markup gets one warning, at its first record
    for row in itertools.chain(sample, rows):
        default_id = name if row.number is None else str(row.number) if is_only_source else f"{name}:{row.number}"
        columns = {column: column for column in row.values} if row.positional else selector.select_columns(row)
        default_id = _sanitize_value(default_id, row.location)
        if fields.reads_source_lists and (group := _build_source_group(row, columns, fields, required, default_id)):
            yield group
            continue
        record = _build_record(row, columns, fields, required, default_id)
        if fields.query and record.query is None:
            raise UserError(f"{row.location} is not a table, so it has no column {fields.query!r}. Use --query TEXT.")
        if (
            checks_markup
            and row.parsed is None
            and (markup := detect_markup(record.text))
            and markup not in reported_markups
        ):
            reported_markups.add(markup)
            remedy = f"To parse it, give --markup {markup} (in a recipe, --data.fields.markup; in Python, markup=)."
            logger.warning("%s looks like %s, but is read as plain text. %s", row.location, markup, remedy)
        if row.parsed is not None:
            yield replace(record, parsed=row.parsed)
        else:
            yield record if row.number is None else _parse_markup(record, fields.markup, row.location)


def _normalize_row(row: Row, fields: Fields) -> Row:
    """Return `row` with sanitized values, and with any columns of single candidates merged into one list."""
    values = _sanitize_value(row.values, row.location)
    if not row.positional and (names := find_candidate_columns(values, fields)):
        texts = [_parse_text(value, f"{row.location}: {c!r}") if (value := values.pop(c)) else "" for c in names]
        values[str(fields.candidates)] = texts
    return replace(row, values=values)


def _parse_markup(record: Record, markup: str | None, location: str) -> Record:
    if markup is None or markup == "text" or not record.document:
        return record
    if isinstance(record.document, str):
        parsed = parse_document(record.document, markup, location)
        return replace(record, document=parsed.prose, parsed=parsed)
    return replace(record, document=tuple(parse_document(text, markup, location).prose for text in record.document))


def _build_record(row: Row, columns: dict[str, str], fields: Fields, required: Collection[str], row_id: str) -> Record:
    values = row.values
    cells = {name: values[column] for name, column in columns.items()}
    if row.untyped:
        cells = {name: _parse_cell(name, cell) for name, cell in cells.items()}
    locations = {name: f"{row.location}: {columns.get(name, name)!r}" for name in DEFAULT_COLUMNS}
    is_explicit = bool(fields.references)
    references = _parse_references(cells.pop("references", None), locations["references"], is_explicit)
    # A list is the sentences of one summary, except in `target`, where SciTLDR lists several summaries.
    summary, column = cells.get("summary"), columns.get("summary", "")
    if not fields.summary and normalize_name(column) == "target" and isinstance(summary, list) and len(summary) > 1:
        if {"paper_id", "source_labels"} & values.keys():
            references = _parse_references(cells.pop("summary"), locations["summary"], True) + references
        elif "summary" in required:
            raise UserError(
                f"{locations['summary']} is a list. For one summary's sentences, use --summary-field {column}; for "
                f"several references, --references-field {column} (in a recipe, --data.fields.summary or .references)."
            )
    if "summary" in required and "summary" not in columns and "references" in columns and not references:
        raise UserError(f"{locations['references']} has no list of summaries. {format_column_hint('summary')}")
    if references and not str(cells.get("summary") or "").strip():
        cells["summary"], *references = references
    for name in required:
        if name != "document" and cells.get(name) is None:
            raise UserError(f"{locations[name]} has no value. Add one, or delete the row. {format_column_hint(name)}")
    # An invalid cell in an optional field is a missing value, except for an id, which identifies the output.
    parsed = {
        name: _parse_field(name, cell, locations[name])
        for name, cell in cells.items()
        if cell is not None and (name in (*required, "id", "candidates", "query") or not isinstance(cell, InvalidCell))
    }
    for name in cells.keys() & {"document", "query"}:
        parsed.setdefault(name, "")  # an empty cell is null in Parquet, and blank in CSV
    # Drop the tokenized columns too: `candidates` contains ROUGE scores, which would be written back.
    used = {*columns.values(), *(column.removesuffix("_untok") for column in columns.values())}
    if columns.get("references") == "references" and (not is_explicit or isinstance(values["references"], list)):
        used.remove("references")
    if "query" in columns:
        used.remove(columns["query"])
    extra = {column: value for column, value in values.items() if column not in used}
    record = Record(
        parsed.pop("id", "") or row_id, extra=extra, references=(*references,), location=row.location, **parsed
    )
    if not any(map(_is_candidate_score_pair, cells.get("candidates") or ())):
        return record
    names = {columns["candidates"], columns["candidates"].removesuffix("_untok")} & values.keys()
    return _sort_candidates(record, {name: _parse_cell("candidates", values[name]) for name in sorted(names)})


def _build_source_group(
    row: Row, columns: dict[str, str], fields: Fields, required: Collection[str], row_id: str
) -> SourceGroup | None:
    """Return the group of the texts or objects that the document column lists, or None if it has a single document."""
    column = columns["document"]
    items = _parse_cell("document", row.values[column]) if row.untyped else row.values[column]
    location = f"{row.location}: {column!r}"
    if normalize_name(column) == SOURCES_COLUMN:
        if not isinstance(items := items or [], list):
            raise UserError(
                f"{location} must be a list of documents, got {str(items)[:60]!r}. {format_column_hint('document')}"
            )
    elif row.positional or not fields.document or not isinstance(items, list):
        return None
    rows = (
        Row(item, f"{location}, item {number}", number)
        if isinstance(item, dict)
        else Row({"document": item}, f"{location}, item {number}", number, positional=True)
        for number, item in enumerate(items, 1)
    )
    try:
        sources = tuple(to_records(rows, Fields(markup=fields.markup), ("document",), location))
    except UserError as error:
        message = str(error)
        for name in DEFAULT_COLUMNS:  # the --NAME-field options apply to the record, not to its items
            message = message.replace(format_column_hint(name), f"In each item, put the {name} in the key `{name}`.")
        raise UserError(message) from None
    other_columns = {name: other for name, other in columns.items() if name != "document"}
    record = _build_record(row, other_columns, fields, required, row_id)
    return SourceGroup(**vars(record), sources=sources)


def _sort_candidates(record: Record, pairs: dict[str, Any]) -> Record:
    """Return `record` with its candidates and score fields sorted by text. `pairs` has the [text, score] columns.

    Candidates stored with scores may be sorted by them, which would leak the reference.
    """
    candidates = record.candidates or ()
    order = sorted(range(len(candidates)), key=candidates.__getitem__)
    stored = {
        name: [item[1] if _is_candidate_score_pair(item) else None for item in items]
        for name, items in pairs.items()
        if isinstance(items, list)
    }
    extra, stored = reorder_scores(record.extra, order), reorder_scores(stored, order)
    return replace(record, candidates=tuple(sorted(candidates)), extra=extra, stored_scores=stored, unordered=True)


def _parse_field(name: str, value: Any, location: str) -> Any:
    _reject_invalid_cell(value, location)
    if name == "candidates":
        return _parse_candidates(value, location)
    if name == "id":
        if isinstance(value, list | dict):
            raise UserError(
                f"{location} must be a string or a number, got {type(value).__name__}. {format_column_hint('id')}"
            )
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    text = _parse_text(value, location)
    return tuple(value) if name == "document" and isinstance(value, list) else text


def _parse_references(value: Any, location: str, is_explicit: bool) -> list[str]:
    """Return the non-blank reference summaries in `value`.

    Unless `is_explicit`, a `value` that is not a list of texts is assumed to be a bibliography, and ignored.
    """
    items = value if isinstance(value, list) else [value]
    if not is_explicit and (items is not value or any(isinstance(item, dict | int | float) for item in items)):
        return []
    return [text for item in items if item is not None and (text := _parse_text(item, location)).strip()]


def _sanitize_value(value: Any, location: str, depth: int = 0) -> Any:
    """Return `value` in a form that is serializable as UTF-8 JSON: without lone surrogates, NaN or dates."""
    if isinstance(value, str):
        return value if value.isascii() or isinstance(value, InvalidCell) else _SURROGATE.sub("\ufffd", value)
    if depth > MAX_NESTING:
        raise make_nesting_error(location)
    if isinstance(value, dict):
        return {
            _sanitize_value(str(key), location): _sanitize_value(item, location, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_sanitize_value(item, location, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):  # NumPy arrays and scalars, as found in pandas cells
        return _sanitize_value(value.tolist(), location, depth + 1)
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):  # older Parquet writers store text as bytes
            return value.decode()
    return value if value is None or isinstance(value, int) else str(value)


def make_nesting_error(location: str) -> UserError:
    return UserError(f"{location}: nesting depth exceeds the limit of {MAX_NESTING}. Flatten the values.")


def _parse_cell(name: str, cell: Any) -> Any:
    """Parse a list or an integer id that JSON or pandas serialized into the CSV `cell`."""
    if not isinstance(cell, str) or isinstance(cell, InvalidCell):
        return cell
    if name == "id":
        return cell.strip().removesuffix(".0") if _INTEGRAL_FLOAT.fullmatch(cell.strip()) else cell.strip()
    if _SERIALIZED_LIST.fullmatch(cell):
        for parse in (json.loads, _parse_python_list):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _sanitize_value(parse(cell), name)
    return None if name == "candidates" and not cell.strip() else cell


def _parse_python_list(cell: str) -> Any:
    # NumPy prints a list with no commas, which Python would read as one long string.
    value = ast.literal_eval(cell.strip())
    if len(value) == 1 and repr(value) != cell.strip():
        raise ValueError(cell)
    return value


def _reject_invalid_cell(value: Any, location: str) -> None:
    if isinstance(value, InvalidCell):
        raise UserError(f"{location} ({value[:60]}) {value.cause}.")


def _parse_text(value: Any, location: str) -> str:
    _reject_invalid_cell(value, location)
    if isinstance(value, list) and all(isinstance(sentence, str) for sentence in value):
        value = "\n".join(value)
    elif isinstance(value, list | dict | bool) or value is None:
        excerpt = json.dumps(value, ensure_ascii=False)[:60]
        raise UserError(f"{location} must be text or a list of sentences, got {excerpt}. Correct the record.")
    text = str(value)
    if len(text) > MAX_DOCUMENT:
        raise UserError(f"{location} has {len(text):,} characters; the limit is {MAX_DOCUMENT:,}. Split the text.")
    return text


def _parse_candidates(value: Any, location: str) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise UserError(
            f'{location} must be a list of summaries, such as ["One.", "Another."], got {str(value)[:60]!r}. '
            "Correct the record, or repeat --candidates-field for each candidate column."
        )
    if len(value) > MAX_CANDIDATES:
        raise UserError(
            f"{location} has {len(value):,} candidates; the limit is {MAX_CANDIDATES:,}. Remove some candidates."
        )
    # A null becomes a blank candidate, which is never selected, so that the indices of the others do not change.
    items = (item[0] if _is_candidate_score_pair(item) else item for item in value)
    return tuple("" if item is None else _parse_text(item, location) for item in items)


def _is_candidate_score_pair(candidate: Any) -> bool:
    return isinstance(candidate, list) and len(candidate) == 2 and isinstance(candidate[1], int | float | None)
