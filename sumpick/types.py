"""`Document`, `Candidate`, `Pool` and `Selection`. None of these types has a reference summary or a ROUGE score."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Span = tuple[int, int]
Scores = NDArray[np.float64]

PADDING = "\u2000"
"""A space character that never occurs in normalized text. It replaces removed characters to preserve offsets."""

_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def collapse_line_breaks(text: str) -> str:
    """Return `text` without line breaks, so that a line break in a summary always separates two sentences."""
    return " ".join(text.split()) if not text.isprintable() and _LINE_BREAK.search(text) else text


class BlockType(StrEnum):
    """The role of a block in its document."""

    TITLE = "title"
    HEADING = "heading"
    PARAGRAPH = "paragraph"
    LIST_ITEM = "list_item"
    TURN = "speaker_turn"
    QUOTATION = "quotation"
    TABLE_CELL = "table_cell"
    CODE = "code"
    CAPTION = "caption"
    REFERENCE = "reference_entry"
    BOILERPLATE = "boilerplate"


_HEADING_TYPES = frozenset((BlockType.TITLE, BlockType.HEADING))
_INELIGIBLE_TYPES = _HEADING_TYPES | {BlockType.CODE, BlockType.CAPTION, BlockType.REFERENCE, BlockType.BOILERPLATE}


class Block(NamedTuple):
    """A typed span of a document that no sentence crosses. A block with a `reason` is ineligible for selection.

    `level` is the depth of a heading. `has_label` is set if the text of a turn starts with the name of its `speaker`.
    """

    type: BlockType = BlockType.PARAGRAPH
    start: int = 0
    end: int = 0
    reason: str | None = None
    level: int = 0
    speaker: str | None = None
    has_label: bool = False

    @property
    def is_heading(self) -> bool:
        return self.type in _HEADING_TYPES

    @property
    def ineligibility(self) -> str | None:
        """The reason that the block's sentences cannot be selected, or None if they are eligible."""
        return self.reason or (self.type.value if self.type in _INELIGIBLE_TYPES else None)

    @property
    def is_prose(self) -> bool:
        """Whether the block is included in `Document.prose`, the input of generators and document encoders."""
        return self.is_heading or not self.ineligibility


class Segment(NamedTuple):
    """A sentence, heading or code block.

    `sentence_index` is an index into `Document.sentences`, or None if the segment is ineligible.
    """

    span: Span
    text: str
    block: Block
    sentence_index: int | None
    reason: str | None


@dataclass(frozen=True)
class Document:
    """A text, its blocks, the spans of its eligible sentences, and any candidate summaries that came with it.

    `ineligible` has the start, end and reason of all other visible text. `PADDING` replaces removed markup, so the
    offsets are valid in a text or Markdown source too. A document made from a list of sentences has no `blocks`.
    `query` is the question or topic that the summary should address.
    """

    id: str
    text: str
    spans: tuple[Span, ...]
    candidates: tuple[str, ...] | None = None
    language: str | None = None
    blocks: tuple[Block, ...] = ()
    ineligible: tuple[tuple[int, int, str], ...] = ()
    has_markup: bool = False
    query: str | None = None

    @cached_property
    def sentences(self) -> tuple[str, ...]:
        """The eligible sentences."""
        return tuple(collapse_line_breaks(self.text[start:end].rstrip()) for start, end in self.spans)

    @cached_property
    def attributed_sentences(self) -> tuple[str, ...]:
        """The eligible sentences as printed in a summary, each prefixed with its speaker label, if any."""
        if not any(block.speaker for block in self.blocks):
            return self.sentences
        labeled = []
        for (start, _), sentence, block in zip(self.spans, self.sentences, self.get_blocks(self.spans), strict=True):
            is_bare = block.speaker and not (start == block.start and block.has_label)
            labeled.append(f"{block.speaker}: {sentence}" if is_bare else sentence)
        return tuple(labeled)

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        """A `Segment` for each span of visible text, eligible or not, in document order."""
        entries: list[tuple[Span, int | None, str | None]] = [(span, i, None) for i, span in enumerate(self.spans)]
        entries += [((start, end), None, reason) for start, end, reason in self.ineligible]
        entries.sort(key=lambda entry: entry[0])
        blocks = self.get_blocks([span for span, _, _ in entries])
        return tuple(
            Segment(span, self._get_span_text(*span), block, index, reason)
            for (span, index, reason), block in zip(entries, blocks, strict=True)
        )

    @property
    def title(self) -> str | None:
        return next((self._get_span_text(b.start, b.end) for b in self.blocks if b.type is BlockType.TITLE), None)

    @cached_property
    def sections(self) -> tuple[tuple[str, ...], ...]:
        """For each eligible sentence, the headings of the sections that contain it, outermost first."""
        headings = [block for block in self.blocks if block.type is BlockType.HEADING]
        paths: list[tuple[str, ...]] = [()]
        open_sections: dict[int, str] = {}
        for heading in headings:
            open_sections = {level: text for level, text in open_sections.items() if level < heading.level}
            open_sections[heading.level] = self._get_span_text(heading.start, heading.end)
            paths.append(tuple(open_sections.values()))
        starts = [heading.start for heading in headings]
        return tuple(paths[bisect_right(starts, start)] for start, _ in self.spans)

    @property
    def prose(self) -> str:
        """The input of generators and document encoders: all of a plain text, or the headings and eligible blocks."""
        if not self.has_markup:
            return self.text.replace(PADDING, "")
        return "\n\n".join(self.text[b.start : b.end] for b in self.blocks if b.is_prose).replace(PADDING, "")

    def get_blocks(self, spans: Sequence[Span]) -> list[Block]:
        """Return the block that contains each of `spans`. Without `blocks`, each span is a paragraph."""
        if not self.blocks:
            return [Block(BlockType.PARAGRAPH, start, end) for start, end in spans]
        starts = [block.start for block in self.blocks]
        return [self.blocks[bisect_right(starts, start) - 1] for start, _ in spans]

    def get_label(self, index: int) -> str:
        """Return the label that precedes sentence `index` in a summary, or an empty string."""
        return self.attributed_sentences[index].removesuffix(self.sentences[index])

    def join(self, indices: Iterable[int]) -> str:
        """Return the attributed sentences at `indices`, one per line."""
        return "\n".join([self.attributed_sentences[i] for i in indices])

    def structure_to_json(self) -> dict[str, Any]:
        """Return the fields that describe the structure, for storage."""
        return {"blocks": self.blocks, "ineligible": self.ineligible, "has_markup": self.has_markup}

    def restore_structure(self, stored: dict[str, Any]) -> "Document":
        """Return a copy with the structure that `structure_to_json` returned."""
        blocks = tuple(Block(BlockType(block_type), *values) for block_type, *values in stored["blocks"])
        ineligible = tuple((start, end, reason) for start, end, reason in stored["ineligible"])
        return replace(self, blocks=blocks, ineligible=ineligible, has_markup=stored["has_markup"])

    def _get_span_text(self, start: int, end: int) -> str:
        return collapse_line_breaks(self.text[start:end].replace(PADDING, "").strip())


@dataclass(frozen=True)
class Candidate:
    """A candidate summary.

    `sentences` contains ascending sentence indices, or is None for a generated candidate. `preference` is the pruner's
    score, which breaks ties. A candidate that is not `eligible` is only used to score other candidates, unless it
    has a `reason`, such as "refusal": then it is rejected, and does not affect any other candidate's score.
    """

    text: str
    sentences: tuple[int, ...] | None = None
    preference: float = 0.0
    eligible: bool = True
    reason: str | None = None


@dataclass(frozen=True)
class Pool:
    """The candidates for one document, and the score of each eligible sentence if the proposer ranked them."""

    document: Document
    candidates: tuple[Candidate, ...]
    sentence_scores: Scores | None = field(default=None, compare=False, repr=False)

    @property
    def accepted_texts(self) -> list[str]:
        """The text of each candidate, or an empty string if the candidate is rejected."""
        return ["" if candidate.reason else candidate.text for candidate in self.candidates]

    def reject_candidates(self, mask: Iterable[bool], reason: str) -> "Pool":
        """Return a copy whose candidates in `mask` are ineligible for `reason`, unless they already have a reason."""
        pairs = zip(self.candidates, mask, strict=True)
        marked = (replace(c, eligible=False, reason=c.reason or reason) if rejected else c for c, rejected in pairs)
        return replace(self, candidates=tuple(marked))


@dataclass(frozen=True)
class Selection:
    """A pool, each candidate's score, and the selected index, which is None if no candidate is eligible.

    `support` is how well the document supports each candidate, from 0 to 1, if the system estimates it. `reason` says
    why none of the candidates was selected. `evidence` has a verifier's JSON-serializable findings for each candidate.
    `matches_query` is False if nothing matched the document's query, so that the summary does not depend on it.
    """

    pool: Pool
    scores: tuple[float, ...]
    index: int | None
    support: tuple[float, ...] | None = None
    reason: str | None = None
    evidence: tuple[Any, ...] | None = None
    matches_query: bool | None = None

    @property
    def id(self) -> str:
        return self.pool.document.id

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.pool.candidates

    @property
    def summary(self) -> str:
        """The selected text, one sentence per line."""
        return "" if self.index is None else self.candidates[self.index].text

    @property
    def spans(self) -> tuple[Span, ...] | None:
        """The character offsets of the summary's sentences, or None for a generated summary."""
        indices = () if self.index is None else self.candidates[self.index].sentences
        return None if indices is None else tuple(self.pool.document.spans[i] for i in indices)

    def describe_sentences(self) -> list[dict[str, object]]:
        """Return a JSON object for each segment of the document. Only ranked, eligible sentences have a score."""
        scores, selected = self.pool.sentence_scores, set(self.spans or ())
        return [
            {
                "span": span,
                "text": text,
                "score": None if scores is None or index is None else float(scores[index]),
                "block_type": block.type.value,
                "eligible": reason is None,
                "reason": reason,
                "speaker": block.speaker,
                "selected": span in selected,
            }
            for span, text, block, index, reason in self.pool.document.segments
        ]

    def to_json(self) -> dict[str, object]:
        """Return the JSON row for `summarize --json` and predictions.jsonl."""
        row: dict[str, object] = {"id": self.id, "summary": self.summary, "spans": self.spans, "reason": self.reason}
        row["matches_query"] = self.matches_query
        return {key: value for key, value in row.items() if value is not None}


Ranker = Callable[[Sequence[Document]], list[Scores]]
"""Returns a score for each sentence of each document; higher is better."""

Proposer = Callable[[Sequence[Document]], list[Pool]]
"""Returns a pool of candidates for each document."""

Scorer = Callable[[Sequence[Pool]], list[Scores]]
"""Returns a score for each candidate of each pool; higher is better."""
