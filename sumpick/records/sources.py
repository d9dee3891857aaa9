"""Grouping of the input for a combined summary."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from sumpick.errors import UserError
from sumpick.records.record import SOURCES_COLUMN, Record, SourceGroup
from sumpick.types import Document

COMBINED_ID = "combined"


def group_sources(records: Iterable[Record | Document], cite: bool = False) -> Iterator[SourceGroup]:
    """Yield each of `records` if they are lists of documents, or else one group of all of them."""
    remaining = iter(records)
    first = next(remaining, None)
    has_source_lists, sources = isinstance(first, SourceGroup), []
    for record in chain([first] if first else [], remaining):
        if isinstance(record, SourceGroup) != has_source_lists:
            raise UserError(
                f"`combine` requires a list of `{SOURCES_COLUMN}` in every record or in none, but only one of the "
                f"records {first and first.id!r} and {record.id!r} has one. Summarize them separately."
            )
        if isinstance(record, SourceGroup):
            yield replace(record, cite=cite)
        else:
            sources.append(record)
    if has_source_lists:
        return
    queries = list(dict.fromkeys(source.query for source in sources if source.query))
    query, others = next(iter(queries), None), queries[1:]
    if others:
        raise UserError(
            f"`combine` requires one `query` for all documents, got {query!r:.60} and {others[0]!r:.60}. "
            f"For a summary per query, give each record a list of `{SOURCES_COLUMN}`."
        )
    yield SourceGroup(COMBINED_ID, query=query, sources=tuple(sources), cite=cite)
