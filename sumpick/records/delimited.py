"""Rows from CSV and TSV files."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sumpick.errors import UserError
from sumpick.records.columns import DEFAULT_COLUMNS, normalize_name
from sumpick.records.headers import (
    HEAD_ROWS,
    Cells,
    HeaderCheck,
    build_rows,
    count_nonempty_cells,
    find_header,
    is_header,
)
from sumpick.records.record import MAX_PARSED, Fields, Row

_DELIMITERS = "\t;,|"
_DELIMITER_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_MAX_HEADER_LENGTH = 10_000
_COLUMN_NAME = re.compile(r"[^\s.!?:]{1,40}(?: [^\s.!?]{1,20}){0,3}|Unnamed: \d+|\w+(?:\.\w+)+")


def read_csv_rows(lines: Iterator[str], name: str, check: HeaderCheck) -> Iterator[Row]:
    csv.field_size_limit(MAX_PARSED)
    head = _read_head(lines)
    if not any(line.strip() for line in head):
        return
    if declaration := _DELIMITER_DECLARATION.fullmatch(head[0]):
        delimiter, head[0] = declaration[1], "\n"
    else:
        delimiter = _detect_delimiter(head, name, check)
    grid = [(number, _split_line(line, delimiter)) for number, line in enumerate(head, 1)]
    if not any(count_nonempty_cells(cells) for _, cells in grid):
        return
    start = find_header(grid, check, f"{name}, line")
    is_spaced = f"{delimiter} " in head[start]
    rows = _parse_lines(itertools.chain(head[start:], lines), delimiter, is_spaced, name, start + 1)
    yield from build_rows(next(rows), rows, check, f"{name}, line", itertools.count(1))


def is_table(head: Sequence[str], fields: Fields) -> bool:
    """Return whether the lines `head` are a table header and rows, rather than prose."""
    csv.field_size_limit(MAX_PARSED)
    lines = [line for line in head if line.strip()]
    if (lines and _DELIMITER_DECLARATION.fullmatch(lines[0])) or _is_tab_separated(lines):
        return True
    # A title may precede the header, which must then contain known column names.
    return any(
        _starts_with_header(lines[start:], delimiter, fields, start == 0)
        for start in range(min(len(lines), 3))
        for delimiter in _DELIMITERS
    )


def _is_tab_separated(lines: Sequence[str]) -> bool:
    """Return whether `lines` are TSV, with any column names under 60 characters: prose rarely has tabs on all lines."""
    rows = [line.rstrip("\n").split("\t") for line in lines]
    if len(rows) < 3 or len(rows[0]) < 2 or any(len(row) != len(rows[0]) for row in rows):
        return False
    # In a transcript or a numbered list, the first line resembles the others.
    is_data_row = rows[0][0].endswith((":", ")")) or rows[0][-1].endswith(".") or rows[0][0] in (r[0] for r in rows[1:])
    return not is_data_row and all(cell[:1].isalpha() and len(cell) < 60 for cell in rows[0])


def _starts_with_header(lines: Sequence[str], delimiter: str, fields: Fields, is_first: bool) -> bool:
    cells = _split_line(lines[0], delimiter)
    names = {normalize_name(cell) for cell in cells}
    if names & {normalize_name(column) for column in fields.get_columns().values()}:
        return is_first or len(cells) > 1
    if count_nonempty_cells(cells) < 2 or not all(
        _COLUMN_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip()
    ):
        return False
    known = [name for name, default_names in DEFAULT_COLUMNS.items() if names.intersection(default_names)]
    is_spaced = f"{delimiter} " in lines[0]  # typical of prose
    if len(known) > 1 and not is_spaced:
        return True
    cell_counts: list[int] = []
    with suppress(csv.Error):
        cell_counts += map(len, csv.reader(lines[1:], delimiter=delimiter, skipinitialspace=is_spaced))
    is_quoted = "document" in known and cell_counts[:2] == [len(cells)] * 2 and '"' in lines[1]
    if not cell_counts or (is_spaced and len(known) < 2 and not is_quoted):
        return False
    if "document" in known:
        return cell_counts[0] == len(cells) or (is_first and len(cells) > 2)
    is_regular = set(cell_counts[:-1] or cell_counts) == {len(cells)}  # the last row may be truncated
    return is_first and is_regular and cells[-1][:1].isalpha() and (len(cells) > 2 or " " not in lines[0])


def _read_head(lines: Iterator[str]) -> list[str]:
    head, count = [], 0
    for line in lines:
        head.append(line)
        count += re.search(r"\w", line) is not None
        if count == HEAD_ROWS:
            break
    return head


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:_MAX_HEADER_LENGTH].rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])


def _detect_delimiter(head: list[str], name: str, check: HeaderCheck) -> str:
    """Return the delimiter that yields the required columns. Punctuation in prose would mislead a frequency count."""
    splits = [{delimiter: _split_line(line, delimiter) for delimiter in _DELIMITERS} for line in head if line.strip()]
    for split in splits:
        if matching := [symbol for symbol, cells in split.items() if len(cells) > 1 and is_header(cells, check)]:
            return max(matching, key=lambda symbol: len(split[symbol]))
    default = "\t" if ".tsv" in Path(name.lower()).suffixes else ","
    if is_header(splits[0][default], check):
        return default
    # No header matches. The delimiter that splits the most lines gives the clearest error.
    return max(default + _DELIMITERS, key=lambda d: (len(splits[0][d]) > 1, sum(len(s[d]) > 1 for s in splits)))


def _parse_lines(lines: Iterator[str], delimiter: str, is_spaced: bool, name: str, number: int) -> Iterator[Cells]:
    """Yield each row with its starting line number, the header first."""
    pushback: deque[str] = deque()
    consumed: list[str] = []

    def read_line() -> str | None:
        line = pushback.popleft() if pushback else next(lines, None)
        if line is not None:
            consumed.append(line)
        return line

    def is_tsv_row(line: str) -> bool:
        return delimiter == "\t" and line.count("\t") + 1 == column_count

    column_count = 0
    while True:
        consumed.clear()
        reader = csv.reader(iter(read_line, None), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if not is_tsv_row(consumed[0]):
                raise UserError(
                    f"{name}, line {number}: a quoted cell is malformed ({error}). "
                    'Quote the entire cell, and escape each quote inside it as "".'
                ) from None
            cells = []
        if cells is None:
            return
        # Most programs write TSV without quoting, so a leading quotation mark may be part of the cell's text.
        if '"' in consumed[0] and is_tsv_row(consumed[0]):
            are_all_rows = len(consumed) > 1 and column_count > 1 and all(map(is_tsv_row, consumed))
            if len(cells) != column_count or are_all_rows:
                cells = consumed[0].rstrip("\n").split("\t")
                pushback.extendleft(reversed(consumed[1:]))
                del consumed[1:]
        yield number, cells
        number, column_count = number + len(consumed), column_count or len(cells)
