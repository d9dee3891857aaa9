"""Matching of column names to record fields."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sumpick.errors import UserError
from sumpick.records.record import SOURCES_COLUMN, Fields

# SimCLS's files contain each text twice; the `_untok` column is the untokenized one.
DEFAULT_COLUMNS = {
    "id": ("id",),
    "document": (
        *("document", "article_untok", "article", "selftext_without_tldr", "text", "src"),
        *("content", "body", "dialogue", "source"),
    ),
    "summary": ("summary", "abstract_untok", "highlights", "abstract", "tldr", "tgt", "target", "reference"),
    "candidates": ("candidates_untok", "candidates"),
    "origin": ("origin",),
    "references": ("references",),
    "query": (),  # never detected, because a query changes the summary
}


def normalize_name(column: str) -> str:
    return column.strip().casefold()


def match_columns(
    columns: Collection[str], fields: Fields, required: Collection[str], location: str
) -> dict[str, list[str]]:
    """Return the columns that match each field by name. Raises `UserError` if no column matches a required field."""
    explicit = fields.get_columns()
    available = [column for column in columns if normalize_name(column) not in map(normalize_name, explicit.values())]
    if not {"source", "target"} <= set(map(normalize_name, columns)):
        # Unless both are present, these columns usually contain a publisher or a class label.
        available = [column for column in available if normalize_name(column) not in ("source", "target")]
    # An explicit summary column is the only reference, unless the references column is explicit too.
    ignores_references = "summary" in explicit and "references" not in explicit
    references = [] if ignores_references else _find_columns([explicit.get("references", "references")], columns)
    matched = {}
    required_if_explicit = ("id", "candidates", "query", *(["references"] if "summary" in required else []))
    for name, defaults in DEFAULT_COLUMNS.items():
        if name == "references":
            matches = references
        elif name in explicit:
            matches = [explicit[name]] if explicit[name] in columns else _find_columns([explicit[name]], columns)
        else:
            is_list = name == "document" and fields.reads_source_lists
            matches = _find_columns([SOURCES_COLUMN] * is_list, available) or _find_columns(defaults, available)
        if matches:
            names = list(map(normalize_name, matches))
            if names[1:2] == names[:1]:
                raise UserError(
                    f"{location}: both {matches[0]!r} and {matches[1]!r} match the field `{name}`. "
                    f"{format_column_hint(name)}"
                )
            matched[name] = [column for column in matches if f"{normalize_name(column)}_untok" not in names]
        elif name == "summary" and "summary" not in explicit and references:
            continue  # `references` replaces the summary
        # A model trained with an explicit summary column must still read data that has no summaries.
        elif name in required or (name in explicit and name in required_if_explicit):
            expected = repr(explicit[name]) if name in explicit else f"for the {name}"
            column_list = ", ".join(repr(column[:40]) for column in list(columns)[:30]) or "none"
            raise UserError(
                f"{location}: no column {expected}. Columns found: {column_list}. {format_column_hint(name)}"
            )
    if "candidates" not in matched:
        matched.pop("origin", None)  # with no candidates, it is some other kind of origin
    return matched


def find_candidate_columns(columns: Collection[str], fields: Fields) -> list[str]:
    """Return the columns that `fields.candidates` lists, separated by commas, or [] if any column is missing."""
    if not fields.candidates or "," not in fields.candidates or _find_columns([fields.candidates], columns):
        return []
    matches = [_find_columns([name], columns) for name in fields.candidates.split(",")]
    return list(dict.fromkeys(names[0] for names in matches)) if all(matches) else []


def find_query(columns: Mapping[str, Any]) -> str | None:
    """Return the text in the column named `query`, which only training detects."""
    return next((v for name, v in columns.items() if normalize_name(name) == "query" and isinstance(v, str)), None)


def format_column_hint(name: str) -> str:
    return f"Specify the column with --{name}-field (in a recipe, --data.fields.{name})."


def _find_columns(names: Iterable[str], columns: Collection[str]) -> list[str]:
    return [column for name in names for column in columns if normalize_name(column) == normalize_name(name)]
