"""Rows from JSON, JSON Lines, Parquet and Excel files."""

import itertools
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.records.captions import is_caption, parse_captions, parse_segments
from sumpick.records.convert import make_nesting_error
from sumpick.records.decoding import join_lines, open_bytes, read_bytes
from sumpick.records.headers import (
    HEAD_ROWS,
    Cells,
    HeaderCheck,
    build_rows,
    count_nonempty_cells,
    find_header,
    is_header,
)
from sumpick.records.record import MAX_PARSED, Row

logger = logging.getLogger(__name__)

_JSON = json.JSONDecoder(strict=False)  # a raw tab in a string is unambiguous
_NON_WHITESPACE = re.compile(r"\S")


def read_json_rows(lines: Iterator[str], name: str, merge_captions: bool = False) -> Iterator[Row]:
    """Yield rows from JSON objects or arrays of objects, whether the file suffix is `.json` or `.jsonl`.

    With `merge_captions`, a file of timed captions is one row, and a record's `segments` may be its document.
    """
    values = _read_json_values(lines, name)
    head = list(itertools.islice(values, 1))
    if merge_captions and head and is_caption(next(iter(_list_items(head[0][1])), None)):
        head += values
        if parsed := parse_captions([caption for _, value in head for caption in _list_items(value)]):
            yield Row({"document": parsed.prose}, name, None, positional=True, parsed=parsed)
            return
    numbers = itertools.count(1)
    for line, value in itertools.chain(head, values):
        for item in _list_items(value):
            number = next(numbers)
            location = f"{name}, line {line}" if item is value else f"{name}, record {number}"
            if not isinstance(item, dict):
                raise UserError(f'{location}: a record must be a JSON object, such as {{"document": "..."}}.')
            if merge_captions and (parsed := parse_segments(item)):
                others = {key: item[key] for key in item if key not in ("text", "segments", "word_segments")}
                yield Row(others | {"document": parsed.prose}, location, number, parsed=parsed)
            else:
                yield Row(item, location, number)


def _list_items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _read_json_values(lines: Iterator[str], name: str) -> Iterator[tuple[int, Any]]:
    non_blank = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    for index, (number, text) in enumerate(non_blank):
        if index == 0 and _is_incomplete_json(text):
            text = join_lines(itertools.chain([text], lines), name, MAX_PARSED, "Save it as JSON Lines.")
        yield from _parse_json_values(text, name, number)


def _is_incomplete_json(line: str) -> bool:
    """Return whether `line` is a valid but incomplete prefix of a JSON value."""
    try:
        _JSON.decode(line)
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError) and error.pos == len(line)
    return False


def _parse_json_values(text: str, name: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value in `text` with its line number. `line` is the number of the first line."""
    text = text.rstrip()
    start = end = 0
    while match := _NON_WHITESPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            value, end = _JSON.raw_decode(text, start)
        except RecursionError:
            raise make_nesting_error(f"{name}, line {line}") from None
        except ValueError as error:
            line += text.count("\n", start, getattr(error, "pos", start))
            cause = f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UserError(f"{name}, line {line}: not valid JSON ({cause}). Correct or remove the record.") from None
        yield line, value


def read_parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as stream:
        try:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=256, use_threads=False)
            for number, values in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(values, f"{path}, row {number}", number)
        except (pyarrow.ArrowException, ValueError) as error:
            raise UserError(f"{path} cannot be read as Parquet ({error}). Export it again.") from None


def read_xlsx_rows(path: Path, check: HeaderCheck) -> Iterator[Row]:
    """Yield the rows of every sheet that has the required columns, numbered consecutively."""
    from sumpick.records.xlsx import read_sheets

    numbers = itertools.count(1)
    skipped: dict[str, Cells] = {}
    has_rows = False
    for title, cells in read_sheets(read_bytes(path), str(path)):
        grid = enumerate(cells, 1)
        head = list(itertools.islice(((number, row) for number, row in grid if count_nonempty_cells(row)), HEAD_ROWS))
        if not head:
            continue
        location = f"{path}, sheet {title!r}, row"
        start = find_header([(number, _resize_row(row, 0) or row) for number, row in head], check, location)
        if not is_header(head[start][1], check):
            skipped[title] = head[start]
            continue
        header = head[start][0], _resize_row(head[start][1], 0)
        head_rows = dict(head)
        buffered = ((number, head_rows.get(number, [])) for number in range(header[0] + 1, head[-1][0] + 1))
        # Cells to the right of the header are notes, and are dropped.
        length = len(header[1])
        body = ((number, _resize_row(row[:length], length)) for number, row in itertools.chain(buffered, grid))
        has_rows = True
        yield from build_rows(header, body, check, location, numbers)
    if skipped and not has_rows:
        title, (number, names) = max(skipped.items(), key=lambda sheet: count_nonempty_cells(sheet[1][1]))
        check(names, f"{path}, sheet {title!r}, row {number}")
    if skipped:
        logger.warning("Skipping sheet(s) %s in %s: required columns are missing.", ", ".join(map(repr, skipped)), path)


def _resize_row(cells: list[str], length: int) -> list[str]:
    """Trim trailing blank `cells`, then pad to `length`. Return an empty row if all `cells` are blank."""
    last = max((i for i, cell in enumerate(cells, 1) if cell.strip()), default=0)
    return cells[:last] + [""] * (length - last) if last else []
