"""A lead baseline for structured documents, whose first sentences are often metadata or a table of contents."""

from collections.abc import Sequence

from sumpick.candidates import TopKProposer
from sumpick.rankers import lead
from sumpick.selection import Pipeline, score_uniformly
from sumpick.selection.system import System
from sumpick.types import BlockType, Document, Scores

_NON_PROSE_TYPES = (BlockType.LIST_ITEM, BlockType.TABLE_CELL)
_MIN_PROSE_WORDS = 4


def create_prose_lead(sentences: int = 2) -> System:
    """Return a system that selects the first `sentences` sentences of prose, skipping lists, tables and fragments."""
    return Pipeline(TopKProposer(_rank_prose, sentences), score_uniformly)


def _rank_prose(documents: Sequence[Document]) -> list[Scores]:
    return [ranks + _find_prose(document) for document, ranks in zip(documents, lead(documents), strict=True)]


def _find_prose(document: Document) -> list[bool]:
    pairs = zip(document.get_blocks(document.spans), document.sentences, strict=True)
    return [block.type not in _NON_PROSE_TYPES and len(text.split()) >= _MIN_PROSE_WORDS for block, text in pairs]
