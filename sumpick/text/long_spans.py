"""Splitting of long or unpunctuated spans into chunks of about `_CHUNK_LENGTH` characters."""

import math
import re

from sumpick.text.layout import has_terminal_punctuation, strip_span
from sumpick.types import Span

MAX_SENTENCE = 1000
"""Maximum length in characters (about 170 English words). A longer span is split regardless of its punctuation."""

# Maximum characters in a span with no clause punctuation: without and with a final terminator, respectively.
_MAX_UNPUNCTUATED, _MAX_TERMINATED = 250, 500
_CHUNK_LENGTH = 130
_CLAUSE_PUNCTUATION = re.compile(r"[,;:，、；،]\s|[，、；]")
_AFTER_TERMINATOR = re.compile(r"(?<=[.!?])\s")
_BEFORE_CLAUSE = re.compile(
    r"(?i)(?<=[,;])\s"
    r"|\s(?=(?:and (?:then|so|i|we|you|they|he|she|it|the)|but|so|because|however|then|now|okay|anyway)\s)"
)
_WHITESPACE = re.compile(r"\s")


def split_long_span(text: str, start: int, end: int) -> list[Span]:
    """Return the stripped span, split into chunks of about `_CHUNK_LENGTH` characters if it exceeds `MAX_SENTENCE`.

    Without clause punctuation, the limit is `_MAX_UNPUNCTUATED`, or `_MAX_TERMINATED` if the span has a terminator.
    """
    start, end = strip_span(text, start, end)
    length, spans = end - start, []
    density = 3 if length > 0 and "\u3040" <= text[(start + end) // 2] <= "\u9fff" else 1  # a CJK character counts as 3
    if length > MAX_SENTENCE or (length * density > _MAX_UNPUNCTUATED and _is_unpunctuated(text[start:end], density)):
        while (chunk_count := math.ceil((end - start) * density / _CHUNK_LENGTH - 0.5)) > 1:
            boundary = _find_chunk_end(text, start, (end - start) // chunk_count)
            spans.append((start, start + len(text[start:boundary].rstrip())))
            start = boundary
            while text[start].isspace():
                start += 1
    return [*spans, (start, end)] if start < end else spans


def _is_unpunctuated(content: str, density: int) -> bool:
    max_length = _MAX_TERMINATED if has_terminal_punctuation(content) else _MAX_UNPUNCTUATED
    return len(content) * density > max_length and not _CLAUSE_PUNCTUATION.search(content)


def _find_chunk_end(text: str, start: int, length: int) -> int:
    """Return the sentence boundary, clause boundary or space that is nearest to `start + length`."""
    target = start + length
    for pattern in (_AFTER_TERMINATOR, _BEFORE_CLAUSE, _WHITESPACE):
        if offsets := [match.start() for match in pattern.finditer(text, start + length // 2, target + length // 2)]:
            return min(offsets, key=lambda offset: abs(offset - target))
    return target
