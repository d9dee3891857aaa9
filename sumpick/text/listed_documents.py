"""Sentence splitting for a list of whole documents or paragraphs that was passed as a list of sentences."""

import re
from dataclasses import replace

from sumpick.text.sentences import split_sentences
from sumpick.text.words import count_words
from sumpick.types import Document, Span

_MIN_SENTENCE_WORDS = 4  # shorter sentences, such as "Hi Bob!", do not indicate a document
_MAX_SENTENCES_PER_ITEM = 4  # the most that a different sentence splitter plausibly leaves in one item
_MAX_SHORT_LENGTH = 200  # characters
_MAX_TURN_LENGTH = 1000  # characters, if the speakers alternate
_INTERNAL_BOUNDARY = re.compile(r"[.!?…。！？؟।\n]..", re.DOTALL)
_SPEAKER_LABEL = re.compile(r"\S{1,30}?(?: \S{1,30}?){0,2}?(?:: |：)")


def split_listed_documents(document: Document) -> Document:
    """Return `document` with the items that are documents split into sentences, if it was made from a list.

    An item with several sentences is a document if such items contain most of the text, or if it has more than
    `_MAX_SENTENCES_PER_ITEM`. If no item is, `document` itself is returned.
    """
    if document.blocks:
        return document
    items = [document.text[start:end] for start, end in document.spans]
    labels = [match[0] for item in items if (match := _SPEAKER_LABEL.match(item))]
    max_turn_length = _MAX_TURN_LENGTH if 1 < len(set(labels)) < len(labels) else _MAX_SHORT_LENGTH
    sentence_spans, sentence_counts, multi_sentence_length = [], [], 0
    for start, end in document.spans:
        sentence_spans.append(spans := _split_item(document, start, end, max_turn_length))
        sentence_counts.append(sum(count_words(document.text[slice(*span)]) >= _MIN_SENTENCE_WORDS for span in spans))
        if sentence_counts[-1] > 1:
            multi_sentence_length += end - start
    is_document_list = 2 * multi_sentence_length > sum(map(len, items))
    result: list[Span] = []
    for item_span, spans, count in zip(document.spans, sentence_spans, sentence_counts, strict=True):
        result += spans if spans and (is_document_list or count > _MAX_SENTENCES_PER_ITEM) else [item_span]
    return document if len(result) == len(document.spans) else replace(document, spans=tuple(result))


def _split_item(document: Document, start: int, end: int, max_turn_length: int) -> list[Span]:
    """Return the sentence spans of an item, or [] if it is one speaker turn, or short with no internal boundary."""
    item = document.text[start:end]
    is_single_turn = len(item) <= max_turn_length and _SPEAKER_LABEL.match(item) and "\n" not in item
    if is_single_turn or (len(item) <= _MAX_SHORT_LENGTH and not _INTERNAL_BOUNDARY.search(item)):
        return []
    return [(start + first, start + last) for first, last in split_sentences(item, document.language)]
