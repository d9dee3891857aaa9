"""`Fields`, `Row` and `Record`, and the size limits of input."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from sumpick.documents import check_markup
from sumpick.documents.blocks import ParsedText
from sumpick.documents.builder import build_document
from sumpick.errors import UserError
from sumpick.selection.combined import combine_documents
from sumpick.text.listed_documents import split_listed_documents
from sumpick.text.sentences import make_document
from sumpick.text.words import check_language
from sumpick.types import Document

MAX_PARSED = 200_000_000  # characters in a line, a CSV cell or a JSON array
MAX_CANDIDATES = 10_000
MAX_NESTING = 50


@dataclass(frozen=True)
class Fields:
    """Column names that override the defaults, and the markup and encoding of the documents.

    Args:
        id: The column that identifies a record.
        document: The column with the text to summarize.
        summary: The column with the reference summary.
        candidates: The column with a list of candidate summaries, or comma-separated columns with one each.
        markup: The format of the documents, such as html or markdown, if no file suffix specifies it.
        references: The column with a list of additional reference summaries.
        encoding: The encoding of text files, such as cp1252. It is detected by default.
        query: The column with the question or topic that each summary should address.
    """

    id: str | None = None
    document: str | None = None
    summary: str | None = None
    candidates: str | None = None
    markup: str | None = None
    references: str | None = None
    encoding: str | None = None
    query: str | None = None

    reads_source_lists: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_markup(self.markup)
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise UserError(f"--encoding must name a text encoding, such as cp1252, got {self.encoding!r}.") from None

    def get_columns(self) -> dict[str, str]:
        """Return the explicitly configured column names, by field."""
        return {k: column for k, column in vars(self).items() if column is not None and k not in ("markup", "encoding")}


DEFAULT_FIELDS = Fields()
SOURCES_COLUMN = "documents"


class CombiningFields(Fields):
    """Fields for which a list in `SOURCES_COLUMN`, or in an explicit `document` column, contains whole documents."""

    reads_source_lists = True


class InvalidCell(str):
    """A spreadsheet cell with no usable value, such as #N/A. `cause` is reported only if a field reads the cell."""

    __slots__ = ("cause",)
    cause: str

    def __new__(cls, text: str, cause: str) -> Self:
        cell = super().__new__(cls, text)
        cell.cause = cause
        return cell


@dataclass(frozen=True)
class Row:
    """A parsed row. `location` identifies it in messages; `number` is 1-based, or None for an entire file.

    If `untyped`, all values are strings, as in CSV, including serialized lists and numbers. If `positional`, the row
    has no header, so `Fields` does not apply. An entire file with markup is already `parsed`.
    """

    values: dict[str, Any]
    location: str
    number: int | None
    untyped: bool = False
    positional: bool = False
    parsed: ParsedText | None = None


@dataclass(frozen=True)
class Record:
    """A document with its associated fields. `origin` is the generator's standard beam search output.

    `unordered` means that the generator's order of the candidates is unknown. If the input has markup, `document`
    is its prose, and `parsed` has all of its blocks.
    """

    id: str
    document: str | tuple[str, ...] | None = None
    summary: str | None = None
    candidates: tuple[str, ...] | None = None
    origin: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)
    unordered: bool = field(default=False, compare=False)
    references: tuple[str, ...] = ()
    """Reference summaries in addition to `summary`."""
    parsed: ParsedText | None = field(default=None, compare=False, repr=False)
    stored_scores: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The scores of SimCLS's and BRIO's [candidate, score] pairs, by column. They are never written back."""
    location: str = field(default="", compare=False, repr=False)
    query: str | None = None
    """The value of the column `Fields.query`, which also stays in `extra`."""

    @property
    def has_reference(self) -> bool:
        """Whether `summary` is present and not blank."""
        return bool(self.summary and self.summary.strip())

    @property
    def all_references(self) -> tuple[str, ...]:
        return () if self.summary is None else (self.summary, *self.references)

    @property
    def text(self) -> str:
        """The document as one string. A list of sentences is joined with newlines."""
        return "\n".join(self.document) if isinstance(self.document, tuple) else self.document or ""

    def to_document(self, language: str | None = None) -> Document:
        """Return the record as a `Document`, which excludes the references and `origin`."""
        if self.parsed is not None:
            check_language(language)
            document = build_document(self.parsed, self.id, self.candidates, language)
        else:
            document = make_document(self.document or "", self.id, self.candidates, language)
        return document if self.query is None else replace(document, query=self.query)

    def to_json(self) -> dict[str, Any]:
        """Return all fields under their standard names. A colliding extra column is renamed `original_NAME`."""
        base = {name: getattr(self, name) for name in ("id", "document", "summary", "candidates", "origin")}
        # `references` is written back unchanged as an extra column, which may include the summary.
        stored = self.extra.get("references")
        if isinstance(stored, list) and list(self.all_references) == stored:
            base["summary"] = None
        elif self.references and "references" not in map(str.casefold, self.extra):
            base["references"] = self.references
        extra = {f"original_{name}" if name.casefold() in base else name: value for name, value in self.extra.items()}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in base.items() if v is not None} | extra


@dataclass(frozen=True)
class SourceGroup(Record):
    """Documents with one combined summary. If `cite`, each of its sentences is labelled with its source's ID."""

    sources: tuple[Record | Document, ...] = ()
    cite: bool = False

    def to_document(self, language: str | None = None) -> Document:
        documents = [
            split_listed_documents(source.to_document(language)) if isinstance(source, Record) else source
            for source in self.sources
        ]
        return combine_documents(documents, self.id, self.query, self.cite)
