"""Header detection and row construction for CSV and Excel tables."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from sumpick.errors import UserError
from sumpick.records.record import Row

Cells = tuple[int, list[str]]
"""The starting line number and the cells of a row."""
HeaderCheck = Callable[[list[str], str], object]
"""Takes the column names and their location, and raises `UserError` if a required column is missing."""

HEAD_ROWS = 10  # non-blank rows that are searched for the header
_NOT_A_COLUMN_NAME = re.compile(r"^\d|\d{4}$|\.$")


def count_nonempty_cells(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def is_header(cells: list[str], check: HeaderCheck) -> bool:
    try:
        check([cell.strip() for cell in cells], "")
    except UserError:
        return False
    return True


def find_header(head: Sequence[Cells], check: HeaderCheck, location: str) -> int:
    """Return the index of the header row in `head`, skipping title rows, which have fewer cells."""
    counts = [count_nonempty_cells(cells) for _, cells in head]
    first = next(i for i, count in enumerate(counts) if count)
    valid = [i for i, (_, cells) in enumerate(head) if counts[i] and is_header(cells, check)]
    running_maxima = [i for i in range(len(head)) if counts[i] > max(counts[:i], default=0)]
    matches = [i for i in valid if i in running_maxima or max(counts[: i + 1]) == 1]
    if matches:
        # A title may equal a column name, such as "Text".
        return next((i for i in matches if counts[i] > 1), matches[0])
    if valid and all(cell.strip() and len(cell) < 30 for cell in head[valid[0]][1][: counts[valid[0]]]):
        number, cells = head[valid[0]]
        is_separated = not counts[valid[0] - 1] or number > head[valid[0] - 1][0] + 1
        if is_separated and _are_column_names(cells):
            return valid[0]
        later_counts = {len(cells) for _, cells in head[valid[0] :] if count_nonempty_cells(cells)}
        if later_counts != {len(head[first][1])} or (
            _are_column_names(cells) and not _are_column_names(head[first][1])
        ):
            raise UserError(
                f"{location} {head[first][0]} appears to be a title above the header. Delete the title row."
            )
    # Return the most likely header, so that the error lists its columns.
    return max((i for i in running_maxima if counts[first] == 1 and _are_column_names(head[i][1])), default=first)


def _are_column_names(cells: list[str]) -> bool:
    return all(len(cell.split()) <= 3 and not _NOT_A_COLUMN_NAME.search(cell.strip()) for cell in cells)


def build_rows(
    header: Cells, body: Iterable[Cells], check: HeaderCheck, location: str, numbers: Iterator[int]
) -> Iterator[Row]:
    """Yield the rows of `body`, keyed by `header`. Messages append the line or row number to `location`."""
    names = [column.strip() for column in header[1]]
    for column, count in Counter(filter(None, names)).items():
        if count > 1:
            raise UserError(
                f"{location} {header[0]}: two columns are named {column[:40]!r}. Rename one of the columns."
            )
    check(names, f"{location} {header[0]}")
    column_count = max(index for index, column in enumerate(names, 1) if column)
    for line, cells in _filter_data_rows(body, names):
        if len(cells) < column_count or count_nonempty_cells(cells[column_count:]):
            raise UserError(
                f"{location} {line} has {len(cells)} cells, but the header has {column_count}. "
                "Provide one cell per column, and quote any cell that contains the delimiter."
            )
        values = {column: cell for column, cell in zip(names, cells, strict=False) if column}
        yield Row(values, f"{location} {line}", next(numbers), untyped=True)


def _filter_data_rows(body: Iterable[Cells], names: list[str]) -> Iterator[Cells]:
    """Yield the data rows. Blank rows are skipped, except in a single-column table, where they are blank records."""
    if len(names) > 1:  # a repeated header comes from concatenated files
        yield from (
            (n, cells) for n, cells in body if count_nonempty_cells(cells) and list(map(str.strip, cells)) != names
        )
        return
    blank_count = 0
    for line, cells in body:
        if cells:
            yield from ((blank, [""]) for blank in range(line - blank_count, line))
            yield line, cells
        blank_count = 0 if cells else blank_count + 1
