"""Command-line arguments shared by the commands that read records."""

import argparse
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from sumpick.documents import MARKUPS
from sumpick.errors import UserError
from sumpick.records import Fields, Record, read_records
from sumpick.records.aligned import find_companion
from sumpick.records.directories import is_managed_output
from sumpick.records.reader import get_format

_FIELDS = {
    "id": "the record id (default: id, or else the row number or file name)",
    "document": "the document text (default: document, article, text, src or similar)",
    "summary": "the summary (default: summary, highlights, abstract, tgt or similar)",
    "references": "a list of additional references (default: references, unless --summary-field is set)",
}


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a document (text, Markdown, HTML, PDF, .docx, .eml, .srt, .vtt), a table (JSON Lines, JSON, CSV, TSV, "
        ".xlsx, Parquet), or a directory of them (default or -: standard input)",
    )
    add_field_arguments(parser)


def add_field_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("columns", "Common column names are detected automatically, ignoring case.")
    for name, description in _FIELDS.items():
        group.add_argument(f"--{name}-field", metavar="NAME", help=f"the column with {description}")
    parser.set_defaults(query_field=None)  # only summarize has the flag
    candidates_help = "the column with a list of candidates (default: candidates); or repeat it, once per candidate"
    group.add_argument("--candidates-field", metavar="NAME", action="append", help=candidates_help)
    group.add_argument("--markup", choices=MARKUPS, help="the format of standard input, or of the text in records")
    group.add_argument(
        "--encoding", metavar="NAME", help="the encoding of text files, such as cp1252 (default: detected)"
    )


def build_fields(args: argparse.Namespace) -> Fields:
    candidates = ",".join(args.candidates_field) if args.candidates_field else None
    return Fields(
        args.id_field,
        args.document_field,
        args.summary_field,
        candidates,
        args.markup,
        args.references_field,
        args.encoding,
        args.query_field,
    )


def read_input_records(args: argparse.Namespace, need: Collection[str] = ("document",)) -> Iterator[Record]:
    return read_records(args.inputs, build_fields(args), need)


def validate_output_path(output: Path, inputs: Iterable[str | Path]) -> None:
    """Raise if `output` is the same file as an input, or would be read as an input from an input directory."""
    for path in map(Path, inputs):
        is_inside = path.is_dir() and output.resolve().is_relative_to(path.resolve())
        # An HTML report contains a generator marker, and the reader skips it.
        would_be_read = get_format(output) and output.suffix != ".html"
        if is_inside and (output.exists() or would_be_read) and not is_managed_output(output):
            raise UserError(f"{output} is inside the input directory {path}. Use a different output path.")
        companions = [find_companion(path, role) for role in ("target", "out")] if get_format(path) == "aligned" else []
        if output.exists() and any(file and file.exists() and output.samefile(file) for file in (path, *companions)):
            raise UserError(f"{output} is also an input and would be overwritten. Use a different output path.")
