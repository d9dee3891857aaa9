"""`CombinedDocument`, which presents several documents to a system as one, and `CombinedSelection`."""

import zlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from sumpick.types import Block, BlockType, Document, Selection, Span, collapse_line_breaks

_SEPARATOR = "\n\n"


class SourceSpan(NamedTuple):
    """The location of a sentence: the `id` and 0-based input index of its source, and a `span` of the source's text."""

    id: str
    source_index: int
    span: Span


@dataclass(frozen=True)
class CombinedDocument(Document):
    """The concatenation of `sources`, in which a sentence that another source duplicates is ineligible.

    `source_order` lists the indices of `sources` as they are concatenated. It depends only on their content, so the
    order of the input affects nothing but the order of the summary. `origins` has the source index and the sentence
    index within that source for each eligible sentence. If `cite`, sentences are labelled with their source's ID.
    """

    sources: tuple[Document, ...] = ()
    source_order: tuple[int, ...] = ()
    origins: tuple[tuple[int, int], ...] = ()
    cite: bool = False

    @cached_property
    def attributed_sentences(self) -> tuple[str, ...]:
        labels = [f"[{collapse_line_breaks(source.id)}] " if self.cite else "" for source in self.sources]
        # A truncated sentence differs from that of the source, so only its speaker label is taken from there.
        return tuple(
            labels[source_index] + self.sources[source_index].get_label(index) + sentence
            for (source_index, index), sentence in zip(self.origins, self.sentences, strict=True)
        )

    @property
    def title(self) -> None:
        return None

    @cached_property
    def sections(self) -> tuple[tuple[str, ...], ...]:
        """The sections of each eligible sentence in its source, preceded by the source's title."""
        titles = [(title,) if (title := source.title) else () for source in self.sources]
        return tuple(titles[source] + self.sources[source].sections[index] for source, index in self.origins)

    @property
    def prose(self) -> str:
        return _SEPARATOR.join(source.prose for source in self.sources)

    def join(self, indices: Iterable[int]) -> str:
        return super().join(sorted(indices, key=self.origins.__getitem__))

    def locate_sentence(self, index: int) -> SourceSpan:
        source_index, sentence_index = self.origins[index]
        source, (start, end) = self.sources[source_index], self.spans[index]
        source_start = source.spans[sentence_index][0]
        return SourceSpan(source.id, source_index, (source_start, source_start + end - start))


def combine_documents(
    sources: Sequence[Document], id: str = "", query: str | None = None, cite: bool = False
) -> CombinedDocument:
    """Return the `CombinedDocument` of `sources`."""
    from sumpick.text.redundancy import find_redundant_sentences

    # Sorting by a hash, unlike sorting by text, is uncorrelated with the topic and style of a source.
    keys = [(zlib.crc32(source.text.encode(errors="replace")), source.text, source.id) for source in sources]
    order = sorted(range(len(sources)), key=keys.__getitem__)
    ordered = [sources[index] for index in order]
    offsets = accumulate((len(source.text) + len(_SEPARATOR) for source in ordered), initial=0)
    is_redundant = iter(find_redundant_sentences(ordered))
    spans, origins, blocks, ineligible = [], [], [], []
    for source_index, source, offset in zip(order, ordered, offsets, strict=False):
        for block in source.blocks or [Block(BlockType.PARAGRAPH, 0, len(source.text))]:
            blocks.append(block._replace(start=block.start + offset, end=block.end + offset))
        ineligible += [(start + offset, end + offset, reason) for start, end, reason in source.ineligible]
        for index, (start, end) in enumerate(source.spans):
            if next(is_redundant):
                ineligible.append((start + offset, end + offset, "duplicate"))
            else:
                spans.append((start + offset, end + offset))
                origins.append((source_index, index))
    return CombinedDocument(
        id,
        _SEPARATOR.join(source.text for source in ordered),
        tuple(spans),
        language=sources[0].language if sources else None,
        blocks=tuple(blocks),
        ineligible=tuple(sorted(ineligible)),
        has_markup=any(source.has_markup for source in sources),
        query=query,
        sources=tuple(sources),
        source_order=tuple(order),
        origins=tuple(origins),
        cite=cite,
    )


@dataclass(frozen=True)
class CombinedSelection(Selection):
    """A selection from a `CombinedDocument`. All of its spans index the texts of the sources."""

    @classmethod
    def from_selection(cls, selection: Selection) -> "CombinedSelection":
        return cls(*(getattr(selection, field.name) for field in fields(Selection)))

    @property
    def document(self) -> CombinedDocument:
        assert isinstance(self.pool.document, CombinedDocument)
        return self.pool.document

    @property
    def sources(self) -> tuple[SourceSpan, ...]:
        """The location of each line of the summary."""
        indices = () if self.index is None else self.candidates[self.index].sentences or ()
        return tuple(map(self.document.locate_sentence, sorted(indices, key=self.document.origins.__getitem__)))

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(source.span for source in self.sources)

    def describe_sentences(self) -> list[dict[str, object]]:
        """Return the objects of `Selection.describe_sentences` in input order, with `source` and `source_index`."""
        document = self.document
        lengths = (len(document.sources[index].text) + len(_SEPARATOR) for index in document.source_order)
        offsets = list(accumulate(lengths, initial=0))
        rows = Selection(self.pool, self.scores, self.index).describe_sentences()
        rows_by_source: list[list[dict[str, object]]] = [[] for _ in document.sources]
        for row, ((start, end), *_) in zip(rows, document.segments, strict=True):
            position = bisect_right(offsets, start) - 1
            index, offset = document.source_order[position], offsets[position]
            location = {"source": document.sources[index].id, "source_index": index}
            rows_by_source[index].append(row | location | {"span": (start - offset, end - offset)})
        return [row for source_rows in rows_by_source for row in source_rows]

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"sources": [source._asdict() for source in self.sources]}
