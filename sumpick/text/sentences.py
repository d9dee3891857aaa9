"""Sentence splitting of plain text, and construction of a `Document` from it."""

from collections.abc import Sequence

from sumpick.documents.builder import build_document
from sumpick.documents.plain import parse_plain_text
from sumpick.text.boundaries import split_block
from sumpick.text.layout import find_block_spans
from sumpick.text.words import check_language
from sumpick.types import Document, Span, collapse_line_breaks


def split_sentences(text: str, language: str | None = None) -> tuple[Span, ...]:
    """Return ordered, disjoint sentence spans that cover every non-whitespace character of `text`."""
    check_language(language)
    return tuple(span for start, end in find_block_spans(text) for span in split_block(text, start, end, language))


def to_sentence_lines(text: str, language: str | None = None) -> str:
    """Return `text` with one sentence per line, or unchanged if it already has line breaks."""
    if "\n" in text.strip():
        return text
    return "\n".join([collapse_line_breaks(text[start:end]) for start, end in split_sentences(text, language)])


def make_document(
    content: str | Sequence[str], id: str = "", candidates: Sequence[str] | None = None, language: str | None = None
) -> Document:
    """Return the document for a plain text, or for a list of sentences, which are used as given."""
    check_language(language)
    if isinstance(content, str):
        return build_document(parse_plain_text(content), id, candidates, language)
    spans, start = [], 0
    for sentence in content:
        if sentence.strip():
            spans.append((start + len(sentence) - len(sentence.lstrip()), start + len(sentence.rstrip())))
        start += len(sentence) + 1
    return Document(id, "\n".join(content), tuple(spans), None if candidates is None else tuple(candidates), language)
