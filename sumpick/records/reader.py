"""Resolution of input paths to files, and dispatch to the parser of each format."""

import io
import itertools
import logging
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from sumpick.documents import BINARY_MARKUPS, MARKUPS, parse_document
from sumpick.documents.errors import MAX_DOCUMENT
from sumpick.errors import UserError
from sumpick.records.aligned import read_aligned_rows, strip_lines
from sumpick.records.columns import find_candidate_columns, match_columns
from sumpick.records.convert import to_records
from sumpick.records.decoding import (
    COMPRESSIONS,
    STDIN,
    decode_lines,
    get_display_name,
    join_lines,
    read_bytes,
    read_lines,
)
from sumpick.records.delimited import is_table, read_csv_rows
from sumpick.records.directories import is_redirected_output, select_primary_files, walk_input_files
from sumpick.records.record import DEFAULT_FIELDS, Fields, Record, Row
from sumpick.records.tables import read_json_rows, read_parquet_rows, read_xlsx_rows

logger = logging.getLogger(__name__)

_MARKUP_BY_SUFFIX = {suffix: markup for markup, suffixes in MARKUPS.items() for suffix in suffixes}
FORMATS = {
    **dict.fromkeys(_MARKUP_BY_SUFFIX, "text"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".source": "aligned",
}
_JSON_START = re.compile(r'(\[\s*)?\{\s*"')
_DECLARATIONS = {"html": re.compile(r"(?i)<!doctype html|<html\b"), "vtt": re.compile(r"WEBVTT\s")}


def read_records(
    inputs: Sequence[str | Path], fields: Fields = DEFAULT_FIELDS, required: Collection[str] = ("document",)
) -> Iterator[Record]:
    """Yield a `Record` for each entry in the files and directories `inputs`. "-", or no input, is standard input.

    Every record has the fields in `required`. If only the summary is required, a text file contains one summary per
    line, and a directory contains one summary per file.
    """
    paths = [Path(name) for name in inputs] or [STDIN]
    if not inputs and sys.stdin.isatty():
        raise UserError("No input was given. Pass a file or a directory, or pipe text to standard input.")
    for path in paths:
        if path != STDIN and not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
    # A shell glob matches the file that the output is redirected to, if it remains from an earlier command.
    if not (other_paths := [path for path in paths if path == STDIN or not is_redirected_output(path)]):
        raise UserError(f"{paths[0]} is both the input and the output. Redirect the output to another file.")
    paths, is_single_path = other_paths, len(other_paths) == 1
    for path in paths:
        in_directory = path != STDIN and path.is_dir()
        files = list_input_files(path) if in_directory else [path]
        for file in files:
            name = (file.relative_to(path if in_directory else path.parent) if is_single_path else file).as_posix()
            rows = _read_rows(file, fields, required, in_directory, is_only_file=is_single_path and len(files) == 1)
            name = "stdin" if file == STDIN else name
            yield from to_records(rows, fields, required, name, is_single_path and not in_directory)


def read_content(content: str | bytes, fields: Fields, name: str, file_name: str = "") -> Record:
    """Return the record of one in-memory file. Its markup is `fields.markup`, or else implied by `file_name`."""
    markup = fields.markup or _MARKUP_BY_SUFFIX.get(Path(file_name).suffix.lower(), "text")
    if isinstance(content, bytes) and markup not in (*BINARY_MARKUPS, "eml"):
        content = join_lines(decode_lines(io.BytesIO(content), name, fields.encoding), name, MAX_DOCUMENT, "Split it.")
    if isinstance(content, str) and markup == "text" and fields.markup is None:
        markup = _detect_declared_markup(content[:1000].lstrip()) or markup
    rows = _read_document_rows(content, markup, file_name or name, fields, ("document",), is_only_file=False)
    return next(to_records(rows, fields, ("document",), Path(file_name).name or name))


def _detect_declared_markup(start: str) -> str | None:
    return next((markup for markup, pattern in _DECLARATIONS.items() if pattern.match(start)), None)


def get_format(path: Path) -> str | None:
    """Return the format implied by the suffix of `path`: a table format, or "text" for a document in any markup."""
    return FORMATS.get(_get_suffix(path))


def _get_suffix(path: Path) -> str:
    for wrappers in (COMPRESSIONS, [".tokenized"]):
        if path.suffix.lower() in wrappers:
            path = path.with_suffix("")
    return path.suffix.lower()


def list_input_files(directory: Path) -> list[Path]:
    """Return the supported files under `directory` in natural order, and warn once about unsupported ones."""
    files = select_primary_files(walk_input_files(directory))
    supported = [file for file in files if get_format(file)]
    if not supported:
        raise UserError(f"{directory} contains no supported file. Supported suffixes: {', '.join(FORMATS)}.")
    if skipped := [file for file in files if not get_format(file)]:
        logger.warning("Skipping %d unsupported file(s) in %s, such as %s.", len(skipped), directory, skipped[0].name)
    return supported


def _read_rows(
    path: Path, fields: Fields, required: Collection[str], in_directory: bool, is_only_file: bool
) -> Iterator[Row]:
    name, kind = get_display_name(path), get_format(path)
    markup, suffix_markup = fields.markup, _MARKUP_BY_SUFFIX.get(_get_suffix(path), "text")
    # An explicit markup overrides a text suffix, except in a directory, whose files may differ in format.
    if suffix_markup != "text" and (markup is None or in_directory or suffix_markup in BINARY_MARKUPS):
        markup = suffix_markup

    def check_header(header: list[str], location: str) -> None:
        if find_candidate_columns(header, fields):
            header = [*header, str(fields.candidates)]
        try:
            match_columns(header, fields, required, location)
        except UserError as error:
            if get_format(path) in (None, "text"):
                raise UserError(f"{error} To read it as a single document, use --markup text.") from None
            raise

    if kind == "parquet":
        rows = read_parquet_rows(path)
    elif kind == "xlsx":
        rows = read_xlsx_rows(path, check_header)
    elif kind == "aligned":
        rows = read_aligned_rows(path, required, fields.encoding)
    elif kind in (None, "text") and (markup in BINARY_MARKUPS or (markup == "eml" and kind == "text")):
        rows = _read_document_rows(read_bytes(path), markup, name, fields, required, is_only_file)
    else:
        lines = read_lines(path, fields.encoding)
        if kind in (None, "text") and suffix_markup == "text" and fields.markup != "text":
            # Detect the format by content: records can be piped, and Excel saves a tab-separated table as `.txt`.
            head = list(itertools.islice(lines, 20))
            start, lines = "".join(head).lstrip(), itertools.chain(head, lines)
            kind = "json" if _JSON_START.match(start) else "csv" if is_table(head, fields) else "text"
            markup = markup or _detect_declared_markup(start)
        if kind == "json":
            rows = read_json_rows(lines, name, set(required) == {"document"} and not fields.get_columns())
        elif kind == "csv":
            rows = read_csv_rows(lines, name, check_header)
        elif set(required) == {"summary"} and not in_directory and markup in (None, "text", "markdown"):
            summaries = enumerate(strip_lines(lines), 1)
            rows = (Row({"summary": text}, f"{name}, line {n}", n, positional=True) for n, text in summaries)
        else:
            content = join_lines(lines, name, MAX_DOCUMENT, "Split the file.")
            rows = _read_document_rows(content, markup, name, fields, required, is_only_file)
    first = next(rows, None)
    if first is None:
        raise UserError(f"{name} is empty: it has no text or records. Check the file, or omit it.")
    return itertools.chain([first], rows)


def _read_document_rows(
    content: str | bytes, markup: str | None, name: str, fields: Fields, required: Collection[str], is_only_file: bool
) -> Iterator[Row]:
    """Yield the single row of a file that contains one document or one summary."""
    if fields.document and is_only_file:
        raise UserError(f"{name} was read as plain text, with no column {fields.document!r}. Check its first line.")
    if is_only_file and not content.strip():  # among several files, it is a valid blank document
        return
    field, *others = sorted(required or ["document"], key=lambda field: field != "document")
    if others:
        raise UserError(f"{name} is plain text, with no {others[0]}. Use a CSV or JSON Lines file with that column.")
    parsed = None if markup is None or markup == "text" else parse_document(content, markup, name, fields.encoding)
    values = {field: content if parsed is None else parsed.prose}
    yield Row(values, name, None, positional=True, parsed=parsed if field == "document" else None)
