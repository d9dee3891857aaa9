"""`ColumnSelector`, which selects the document and summary columns by content, once per source."""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any

from sumpick.errors import UserError
from sumpick.records.columns import DEFAULT_COLUMNS, format_column_hint, match_columns, normalize_name
from sumpick.records.record import SOURCES_COLUMN, Fields, InvalidCell, Row

SAMPLE_ROWS = 32  # one batch, so that the sample does not delay a stream
_MAX_TITLE_LENGTH = 200
_FILE_NAME_OR_URL = re.compile(
    r"(?i)(?:\S+ ){0,5}\S*\.(?:pdf|docx?|txt|md|html?|eml|msg|rtf|odt|pptx?|xlsx?|xml|json|png|jpe?g|tiff?)|https?://\S+"
)
_TOKEN_OR_MIME_TYPE = re.compile(r"[!-~]*|\w+/[\w.+-]+;.*")
_DEFAULT_NAMES = frozenset(name for names in DEFAULT_COLUMNS.values() for name in names)


class Content(IntEnum):
    """The kind of a cell or column. A label is blank, or an identifier, file name or URL; a phrase is like a title."""

    LABEL = 0
    PHRASE = 1
    PROSE = 2


class ColumnSelector:
    """Maps fields to the columns of one source. The content of its first rows, `sample`, resolves ambiguous names."""

    def __init__(self, sample: Sequence[Row], fields: Fields, required: Collection[str]) -> None:
        self.fields, self.required = fields, required
        self._cells: dict[str, list[Any]] = {}
        for row in sample:
            for column, cell in row.values.items():
                if _get_cell_text(cell):
                    self._cells.setdefault(normalize_name(column), []).append(cell)
        self._rejected: dict[str, str] = {}  # the column that was selected instead of each one
        self._cache: dict[tuple[str, ...], dict[str, list[str]]] = {}
        for row in sample:
            self._rank_columns(row, match_columns(row.values, fields, (), row.location))

    def select_columns(self, row: Row) -> dict[str, str]:
        """Return the column of each field in `row`. Raises `UserError` if a field has two plausible columns."""
        header = tuple(row.values)
        if is_new := header not in self._cache:
            if len(self._cache) > 256:  # JSON keys may differ in every row
                self._cache.clear()
            self._cache[header] = self._rank_columns(
                row, match_columns(header, self.fields, self.required, row.location)
            )
        matches = self._cache[header]
        for name in ("document", "summary"):
            if name in self.required and name in matches:
                self._check_row(row, name, *matches[name])
        if is_new and "document" in self.required and not self.fields.document:
            self._check_document_column(row, matches["document"][0])
        return {name: columns[0] for name, columns in matches.items()}

    def _rank_columns(self, row: Row, matches: dict[str, list[str]]) -> dict[str, list[str]]:
        """Return `matches` with the best column first. An ambiguous field that is not required is omitted."""
        for name in ("document", "summary"):
            if len(columns := matches.get(name, [])) < 2:
                continue
            if normalize_name(columns[0]) == "summary":  # predictions may be stored beside a `reference`
                del columns[1:]
            # A summary may be a headline, so a phrase is as plausible as prose.
            limit = Content.PROSE if name == "document" else Content.PHRASE
            contents = {column: min(self._classify_column(column), limit) for column in columns}
            columns.sort(key=lambda column: -contents[column])
            best, *ties = (column for column in columns if contents[column] == contents[columns[0]])
            # A column named `document` also wins a tie if it is clearly the longest.
            is_longest = all(self._count_characters(best) > 2 * self._count_characters(other) for other in ties)
            if not ties or _is_generated(best, row) or (normalize_name(best) == name and is_longest):
                self._rejected |= dict.fromkeys(map(normalize_name, columns[1:]), best)
            elif name in self.required:
                raise _make_ambiguity_error(row, name, best, ties[0])
            else:
                del matches[name]
        return matches

    def _check_document_column(self, row: Row, column: str) -> None:
        """Raise `UserError` if `column` is unlikely to contain the documents.

        That is the case if `column` is not prose while an unrecognized column is, or if it contains file names or URLs.
        """
        if self.fields.reads_source_lists and normalize_name(column) == SOURCES_COLUMN:
            return
        content = self._classify_column(column)
        if content is Content.PROSE or (content is Content.PHRASE and _is_generated(column, row)):
            return
        known = _DEFAULT_NAMES.union(map(normalize_name, self.fields.get_columns().values()))
        for other in row.values:
            is_text = normalize_name(other) not in known and isinstance(row.values[other], str)
            is_longer = self._count_characters(other) > 3 * content * self._count_characters(column)
            if is_text and is_longer and self._classify_column(other) is Content.PROSE:
                raise _make_ambiguity_error(row, "document", column, other)
        texts = [_get_cell_text(cell) for cell in self._cells.get(normalize_name(column), [])]
        if content is Content.LABEL and texts and all(" " not in t and _FILE_NAME_OR_URL.fullmatch(t) for t in texts):
            raise UserError(
                f"{row.location}: column {column!r} contains file names or URLs, such as {texts[0][:60]!r}. "
                f"{format_column_hint('document')} To read the files, pass them or their directory as the input."
            )

    def _check_row(self, row: Row, name: str, column: str, *alternatives: str) -> None:
        """Raise `UserError` if `row` contradicts the column that the sample selected for the field `name`.

        Either `row` has only a column that the sample rejected, or one of `alternatives` has longer prose than
        `column`.
        """
        if not alternatives and (selected := self._rejected.get(normalize_name(column))):
            raise _make_ambiguity_error(row, name, selected, column)
        for other in () if _is_generated(column, row) else alternatives:
            length = len(_get_cell_text(row.values[other]))
            is_prose = (
                length > len(_get_cell_text(row.values[column])) and _classify_cell(row.values[other]) is Content.PROSE
            )
            # A column of titles may contain a short sentence.
            if is_prose and (length > _MAX_TITLE_LENGTH or self._classify_column(other) is Content.LABEL):
                raise _make_ambiguity_error(row, name, column, other)

    def _classify_column(self, column: str) -> Content:
        """Return the upper quartile of the `Content` levels of the non-blank cells in `column`."""
        contents = sorted(map(_classify_cell, self._cells.get(normalize_name(column), [""])))
        return contents[3 * len(contents) // 4]

    def _count_characters(self, column: str) -> int:
        return sum(len(_get_cell_text(cell)) for cell in self._cells.get(normalize_name(column), []))


def _is_generated(column: str, row: Row) -> bool:
    """Return whether `column` is the `document` in an output of `sumpick generate`, which keeps unused columns."""
    return column == "document" and {"id", "candidates"} <= row.values.keys()


def _classify_cell(cell: Any) -> Content:
    text = _get_cell_text(cell)
    if (len(text) > _MAX_TITLE_LENGTH and " " in text) or isinstance(cell, InvalidCell):
        return Content.PROSE
    if _FILE_NAME_OR_URL.fullmatch(text[:2000]):
        return Content.LABEL
    if len(text) > _MAX_TITLE_LENGTH or text.endswith(tuple('.!?。"”')):
        return Content.PROSE
    return Content.LABEL if _TOKEN_OR_MIME_TYPE.fullmatch(text) else Content.PHRASE


def _get_cell_text(cell: Any) -> str:
    if isinstance(cell, list):
        return " ".join(map(_get_cell_text, cell)).strip()
    return cell.strip() if isinstance(cell, str) else ""


def _make_ambiguity_error(row: Row, name: str, *columns: str) -> UserError:
    first, second = (f"{column!r} ({_get_cell_text(row.values.get(column))[:40]!r})" for column in columns)
    return UserError(f"{row.location}: the {name} could be in column {first} or {second}. {format_column_hint(name)}")
