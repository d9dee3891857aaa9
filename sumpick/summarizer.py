"""The Python API: the `Summarizer` class and the `summarize` function."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from io import IOBase
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np

from sumpick.errors import UserError
from sumpick.records import Fields, Record
from sumpick.records.columns import find_query
from sumpick.records.memory import (
    build_records,
    is_file_content,
    is_missing,
    parse_candidate_lists,
    parse_queries,
    to_items,
)
from sumpick.records.record import CombiningFields, SourceGroup
from sumpick.records.sources import group_sources
from sumpick.runtime.parallel import parallel_map
from sumpick.runtime.streams import iterate_batches
from sumpick.selection.budget import AUTOMATIC_LENGTH, Budget
from sumpick.selection.combined import CombinedDocument, CombinedSelection
from sumpick.systems import System
from sumpick.systems.methods import add_verifier, load_method, load_model
from sumpick.systems.serialization import save_system
from sumpick.text.listed_documents import split_listed_documents
from sumpick.text.words import check_language
from sumpick.types import Document, Selection

logger = logging.getLogger(__name__)

_UNUSED_CANDIDATES = (
    "Ignoring the `candidates` of document %r, because this method extracts sentences. To select among them, use the "
    "method rerank or consensus, or a SimCLS model."
)
_UNUSED_QUERY_COLUMN = "Ignoring the column `query`. To use it, give --query-field query (in Python, query=data[name])."
_SPLIT_ITEMS = (
    "The %d items of `text` were split into %d sentences, and summarized as one text. If they are separate documents, "
    "pass combine=True for one summary, or call Summarizer.of()(texts) for one each."
)
_BUDGET_TOO_SMALL = "%d of %d summaries are empty, because no word fits in %s. Increase it. Documents: %s"
_UNMATCHED_QUERIES = "%d of %d documents match no content word of their query, and are summarized without it: %s"


class Summarizer:
    """A `System` and the language of its input. Create one with `Summarizer.of` or `Summarizer.load`.

    `budget` is the one already applied to `system`, and is used only in warnings.
    """

    def __init__(self, system: System, language: str | None = None, budget: Budget = AUTOMATIC_LENGTH) -> None:
        check_language(language)
        self.system, self._budget = system, budget
        self.language = language or system.language

    @classmethod
    def of(
        cls,
        method: str = "coverage",
        *,
        sentences: int | None = None,
        words: int | None = None,
        ratio: float | None = None,
        tokens: int | None = None,
        tokenizer: str | Path | None = None,
        encoder: str | None = None,
        language: str | None = None,
        expected_length: float | None = None,
        k: Sequence[int] | None = None,
        utility: str | Callable[..., Sequence[float]] | None = None,
        verifier: str | None = None,
    ) -> "Summarizer":
        """Return a summarizer for a built-in `method`. Only csss, an `encoder` and a `verifier` import torch.

        The length is exactly `sentences` sentences, or at most `words` words, `ratio` × the document's words, or
        `tokens` tokens of `tokenizer`, which is a hub ID or a tokenizer.json file.
        `expected_length` and `k` control the summary length that coverage selects; see `sumpick.coverage.search`.
        For coverage, `encoder` is a cross-encoder that rescores the best matches of a query.
        `verifier` is an NLI model that checks the sentences of rerank's candidates.
        `utility` is the metric of mbr: a built-in name, an import path or a function. Its default is ROUGE.
        """
        lengths = {"sentences": sentences, "words": words, "ratio": ratio, "tokens": tokens, "tokenizer": tokenizer}
        options = {"encoder": encoder, "expected_length": expected_length, "k": k, "utility": utility, **lengths}
        options["verifier"] = verifier
        system = load_method(method, **{name: v for name, v in options.items() if v is not None})
        return cls(system, language, Budget.from_options(sentences, words, ratio, tokens, tokenizer))

    @classmethod
    def load(
        cls,
        model: str | Path,
        *,
        sentences: int | None = None,
        words: int | None = None,
        ratio: float | None = None,
        tokens: int | None = None,
        tokenizer: str | Path | None = None,
        language: str | None = None,
        verifier: str | None = None,
    ) -> "Summarizer":
        """Load a model directory or hub ID. Any other Hugging Face encoder is loaded as a SimCLS scorer."""
        budget = Budget.from_options(sentences, words, ratio, tokens, tokenizer)
        system = load_model(model, budget)
        return cls(system if verifier is None else add_verifier(system, verifier), language, budget)

    def save(self, folder: str | Path) -> Path:
        """Write a model directory and return its path."""
        self.system.language = self.language
        return save_system(self.system, folder)

    def push_to_hub(self, name: str, *, private: bool = True, about: str = "") -> str:
        """Upload the model with a model card and return its URL. `about` describes its data, licence and scores."""
        from sumpick.systems.card import push_system

        self.system.language = self.language
        return push_system(self.system, name, private, about)

    @overload
    def __call__(
        self,
        texts: str | bytes | Path | IOBase | None,
        candidates: Sequence[str] | None = None,
        *,
        query: str | None = None,
        markup: str | None = None,
        encoding: str | None = None,
    ) -> Selection: ...

    @overload
    def __call__(
        self,
        texts: Iterable[Any],
        candidates: Iterable[Sequence[str]] | None = None,
        *,
        query: str | Iterable[str | None] | None = None,
        markup: str | None = None,
        encoding: str | None = None,
    ) -> list[Selection]: ...

    @overload
    def __call__(
        self,
        texts: Any,
        *,
        query: Any = None,
        combine: bool,
        cite: bool = False,
        markup: str | None = None,
        encoding: str | None = None,
    ) -> Any: ...

    def __call__(
        self,
        texts: Any,
        candidates: Any = None,
        *,
        query: Any = None,
        combine: bool = False,
        cite: bool = False,
        markup: str | None = None,
        encoding: str | None = None,
    ) -> Selection | list[Selection]:
        """Return a `Selection` for a single item, or one per item of a list, column, DataFrame or Dataset.

        An item is a text, a list of sentences, a Path, bytes, a file object, or a row with the default columns.
        `candidates` supplies each item's candidate summaries for re-ranking. `markup` is the input format, such as
        html or pdf. `encoding` overrides the detected encoding of files and bytes.
        `query` is the question or topic to address: one string, or one for each item.
        With `combine`, return one `CombinedSelection` of all items, or one per row if each has a list of `documents`.
        `cite` then starts each sentence with its source's ID.
        """
        if cite and not combine:
            raise UserError("`cite` requires `combine`. Pass combine=True.")
        if is_single := _is_single_document(texts):
            texts, candidates = [texts], None if candidates is None else [candidates]
        items, fields = to_items(texts), (CombiningFields if combine else Fields)(markup=markup, encoding=encoding)
        records = build_records([None if isinstance(item, Document) else item for item in items], fields)
        sources = [item if isinstance(item, Document) else record for item, record in zip(items, records, strict=True)]
        if candidates is not None:
            pools = parse_candidate_lists(candidates, len(sources))
            sources = [replace(source, candidates=pool) for source, pool in zip(sources, pools, strict=True)]
        if query is not None:
            queries = parse_queries(query, len(sources))
            sources = [replace(source, query=text) for source, text in zip(sources, queries, strict=True)]
        if combine:
            is_single = not any(isinstance(source, SourceGroup) for source in sources)
        selections = list(self.stream(group_sources(sources, cite) if combine else sources))
        return selections[0] if is_single else selections

    def stream(self, documents: Iterable[Document | Record]) -> Iterator[Selection]:
        """Yield selections in input order, keeping only a few batches of documents in memory."""
        document_count, truncated_count, has_warned = 0, 0, False
        empty_ids, over_budget_ids, unmatched_ids = list[str](), list[str](), list[str]()
        for selections, batch_truncated_count in self._select_batches(iterate_batches(documents)):
            truncated_count += batch_truncated_count
            for selection in selections:
                document_count += 1
                if selection.index is None:
                    is_over_budget = self._budget.limits_size and selection.pool.document.spans
                    (over_budget_ids if is_over_budget else empty_ids).append(selection.id)
                if selection.matches_query is False:
                    unmatched_ids.append(selection.id)
                if selection.pool.document.candidates and selection.spans and not has_warned:
                    logger.warning(_UNUSED_CANDIDATES, selection.id)
                    has_warned = True
                yield selection
        warn_empty_or_truncated(document_count, empty_ids, truncated_count)
        if over_budget_ids:
            ids = _format_ids(over_budget_ids)
            logger.warning(_BUDGET_TOO_SMALL, len(over_budget_ids), document_count, self._budget, ids)
        if unmatched_ids:
            logger.warning(_UNMATCHED_QUERIES, len(unmatched_ids), document_count, _format_ids(unmatched_ids))

    def _select_batches(self, batches: Iterator[list[Document | Record]]) -> Iterator[tuple[list[Selection], int]]:
        first_batch = next(batches, [])
        if any(map(_has_unused_query, first_batch)):
            logger.warning(_UNUSED_QUERY_COLUMN)
        has_candidates = all(source.candidates is not None for source in first_batch)
        map_batches = parallel_map if self.system.supports_workers(has_candidates) else map
        return map_batches(self._select_batch, itertools.chain([first_batch] if first_batch else [], batches))

    def _select_batch(self, batch: list[Document | Record]) -> tuple[list[Selection], int]:
        """Return the selections and the number of truncated documents. A stream may change threads between batches."""
        if any(isinstance(source, SourceGroup) for source in batch):
            self.system.check_combining()
        documents = [
            split_listed_documents(source.to_document(self.language)) if isinstance(source, Record) else source
            for source in batch
        ]
        for query in (document.query for document in documents if document.query is not None):
            self.system.check_query(query)
        initial_count = self.system.truncated_count
        selections = [
            CombinedSelection.from_selection(s) if isinstance(s.pool.document, CombinedDocument) else s
            for s in self.system.select(documents)
        ]
        return selections, self.system.truncated_count - initial_count


@overload
def summarize(
    text: str | bytes | Path | IOBase | list[str] | tuple[str, ...] | None, sentences: int | None = None, **options: Any
) -> str: ...


@overload
def summarize(text: Iterable[Any], sentences: int | None = None, **options: Any) -> list[str]: ...


def summarize(
    text: Any,
    sentences: int | None = None,
    *,
    query: Any = None,
    combine: bool = False,
    cite: bool = False,
    markup: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> str | list[str]:
    """Return the summary of a text, file, bytes or list of sentences, or one per row of a column or table.

    A summary has one sentence per line. `options` are those of `Summarizer.of`, including `method`.
    With `combine`, the items of `text` are documents with one summary; see `Summarizer.__call__`.
    """
    if isinstance(text, np.ndarray) and not combine:
        raise UserError(
            "`text` is a NumPy array, which is ambiguous. Pass list(array) for the sentences of one text, or call "
            "Summarizer.of()(array) for many texts."
        )
    summarizer = Summarizer.of(sentences=sentences, **options)
    is_sentence_list = not combine and isinstance(text, list | tuple) and all(isinstance(item, str) for item in text)
    texts = [text] if is_sentence_list else text
    result = summarizer(texts, query=query, combine=combine, cite=cite, markup=markup, encoding=encoding)
    if isinstance(result, Selection):
        return result.summary
    if not is_sentence_list:
        return [selection.summary for selection in result]
    if len(result[0].pool.document.spans) > len(text):
        logger.warning(_SPLIT_ITEMS, len(text), len(result[0].pool.document.spans))
    return result[0].summary


def _is_single_document(text: Any) -> bool:
    return isinstance(text, str | PathLike | Document) or is_file_content(text) or is_missing(text)


def _has_unused_query(source: Document | Record) -> bool:
    """Return whether `source` has no query, although it or one of its `sources` has a column named `query`."""
    if not isinstance(source, Record) or source.query is not None:
        return False
    members = source.sources if isinstance(source, SourceGroup) else ()
    return bool(find_query(source.extra)) or any(map(_has_unused_query, members))


def _format_ids(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (" ..." if len(ids) > 5 else "")


def warn_empty_or_truncated(total: int, empty_ids: Sequence[str], truncated_count: int) -> None:
    if empty_ids:
        message = "%d of %d documents have no acceptable candidate, so the summary is empty: %s"
        logger.warning(message, len(empty_ids), total, _format_ids(empty_ids))
    if truncated_count:
        logger.warning(
            "%d of %d documents were truncated to the model's maximum sequence length.", truncated_count, total
        )
