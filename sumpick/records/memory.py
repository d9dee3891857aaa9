"""Records from in-memory data: texts, paths, a column, a DataFrame or a Dataset."""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.records.columns import format_column_hint
from sumpick.records.convert import to_records
from sumpick.records.decoding import MAX_FILE
from sumpick.records.reader import get_format, read_content, read_records
from sumpick.records.record import Fields, Record, Row

logger = logging.getLogger(__name__)

_CORPUS_TYPES = "a path, a hub id, a DataFrame, a Dataset, a list of dicts, or a dict of those by split"


def is_missing(cell: Any) -> bool:
    """Return whether `cell` is None, NaN, NA or NaT. NA and NaT are matched by name, to avoid importing pandas."""
    return (
        cell is None or (isinstance(cell, float) and math.isnan(cell)) or type(cell).__name__ in ("NAType", "NaTType")
    )


def is_file_content(item: Any) -> bool:
    """Return whether `item` is a bytes-like object or a file object."""
    return isinstance(item, bytes | bytearray | memoryview) or (hasattr(item, "read") and hasattr(item, "close"))


def to_items(data: Any) -> list[Any]:
    """Return the cells of a column, or the rows of a table as dicts."""
    if hasattr(data, "with_format"):  # a Dataset, whose format may return each row as a table
        data = data.with_format(None)
    if hasattr(data, "to_pylist"):  # Arrow
        return list(data.to_pylist())
    if hasattr(data, "iter_rows"):  # Polars
        return list(data.iter_rows(named=True))
    if hasattr(data, "itertuples"):  # pandas, where iteration would yield the column names
        return [dict(zip(data.columns, row, strict=True)) for row in data.itertuples(index=False, name=None)]
    if isinstance(data, Mapping):
        raise UserError(f"Expected one split or column, got a {type(data).__name__}. Pass data[name].")
    if not isinstance(data, Iterable):
        raise UserError(f"Expected a text, a Path, a column, a DataFrame or a Dataset, got {type(data).__name__}.")
    return list(data)


def build_records(items: Sequence[Any], fields: Fields) -> list[Record]:
    """Return one record per item: a text, a list of sentences, a row, a path, bytes, a file object or a record."""
    is_loaded = [isinstance(item, PathLike | Record) or is_file_content(item) for item in items]
    rows = (_make_row(None if is_loaded[n - 1] else item, n) for n, item in enumerate(items, 1))
    try:
        records = list(to_records(rows, fields, ("document",), "data"))
    except UserError as error:
        raise UserError(
            str(error).replace(format_column_hint("document"), "Pass the text column: data[name].")
        ) from None
    for index, item in enumerate(items):
        if isinstance(item, PathLike):
            records[index] = _read_single_record(Path(item), fields)
        elif isinstance(item, Record):
            records[index] = item
        elif is_loaded[index]:
            records[index] = _read_file_content(item, fields, index + 1)
    return records


def parse_candidate_lists(candidates: Any, count: int) -> list[tuple[str, ...] | None]:
    """Return the candidates of `count` texts, given one list per text or a table with one column per candidate."""
    pools = [_to_list(pool.values() if isinstance(pool, Mapping) else pool) for pool in to_items(candidates)]
    normalized = [None if is_missing(pool) else pool for pool in pools]
    if len(normalized) != count or not all(pool is None or _is_text_list(pool) for pool in normalized):
        raise UserError(f"`candidates` must contain one list of strings for each of the {count} texts.")
    return [None if pool is None else tuple("" if is_missing(text) else text for text in pool) for pool in normalized]


def parse_queries(query: Any, count: int) -> list[str]:
    """Return the queries of `count` texts, given one string or one for each text. A missing value becomes ""."""
    if isinstance(query, str) and not query.strip():
        raise UserError(f"`query` must not be blank, got {query!r}. Pass a question or a topic, or omit it.")
    is_column = isinstance(query, Iterable) and not isinstance(query, str | bytes | Mapping | set)
    queries = to_items(query) if is_column else [query] * count
    if len(queries) != count or not _is_text_list(queries):
        raise UserError(f"`query` must be a string, or one string for each of the {count} texts, got {query!r:.60}.")
    return ["" if is_missing(text) else text.encode(errors="replace").decode() for text in queries]


def _is_text_list(pool: Any) -> bool:
    return isinstance(pool, list) and all(isinstance(text, str) or is_missing(text) for text in pool)


def _make_row(item: Any, number: int) -> Row:
    if isinstance(item, str) and len(item) < 256 and "\n" not in item and _is_input_file(Path(item)):
        logger.warning("%r is summarized as a text. To read the file of that name, pass Path(%r).", item, item)
    if isinstance(item, Mapping):
        return Row(normalize_cells(item), f"Row {number}", number)
    return Row(normalize_cells({"document": item}), f"Row {number}", number, positional=True)


def normalize_cells(row: Mapping[str, Any]) -> dict[str, Any]:
    cells = {column: cell.tolist() if hasattr(cell, "tolist") else cell for column, cell in row.items()}  # NumPy, torch
    return {column: None if is_missing(cell) else _to_list(cell) for column, cell in cells.items()}


def _is_input_file(path: Path) -> bool:
    return bool(path.name) and path.name.isascii() and get_format(path) is not None and path.is_file()


def _to_list(cell: Any) -> Any:
    """Convert any iterable other than a string or a mapping to a list."""
    return list(cell) if isinstance(cell, Iterable) and not isinstance(cell, str | bytes | Mapping) else cell


def _read_file_content(item: Any, fields: Fields, number: int) -> Record:
    content = item.read(MAX_FILE + 1) if hasattr(item, "read") else bytes(item)
    if len(content) > MAX_FILE:
        raise UserError(f"Row {number} exceeds the limit of {MAX_FILE:,} bytes. Split it.")
    file_name = name if isinstance(name := getattr(item, "name", None), str) else ""
    record = read_content(content, fields, f"Row {number}", file_name)
    return record if file_name else replace(record, id=str(number))


def _read_single_record(path: Path, fields: Fields) -> Record:
    first, *others = itertools.islice(read_records([path], fields), 2)
    if others:
        raise UserError(f"{path} contains several documents. Pass sumpick.records.read_records([path]) instead.")
    return first


def read_in_memory_splits(source: Any) -> dict[str, list[Row]]:
    """Return a snapshot of the rows of each split. A single table is one split."""
    if isinstance(source, Mapping):
        return {str(split): _read_table_rows(table, f"The {split} split") for split, table in source.items()}
    return {"train": _read_table_rows(source, f"The {type(source).__name__}")}


def _read_table_rows(table: Any, name: str) -> list[Row]:
    rows = []
    for number, values in enumerate(to_items(table) if isinstance(table, Iterable) else [table], 1):
        if not isinstance(values, Mapping):
            raise UserError(
                f"{name}, row {number} is a {type(values).__name__}, with no columns. `corpus` must be {_CORPUS_TYPES}."
            )
        rows.append(Row(normalize_cells(values), f"{name}, row {number}", number))
    return rows
