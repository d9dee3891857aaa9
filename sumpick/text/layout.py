"""Classification of line breaks as block boundaries or hard wrapping."""

import re
from collections.abc import Iterator
from itertools import accumulate, compress, pairwise

from sumpick.text.speakers import POSSIBLE_LABEL, SPEAKER_LABEL, has_speaker_turns, is_speaker_header
from sumpick.types import Span

ALPHANUMERIC = re.compile(r"[^\W_]")
BULLETS = "•◦▪‣●○■►➢"
LIST_MARKER = re.compile(rf"[-*+·–—{BULLETS}]\s|\(?\d{{1,2}}[.)]\s|\(?[a-z]\)\s|#{{1,6}}\s")
"""A bullet, an item number, or the hashes of a Markdown heading."""

_STANDALONE_LINE = re.compile(r"#{1,6}\s|\||```|~~~|[-=*_~^ ]{3,}+$|={2,6} ")
_TERMINATOR = re.compile(r"[.!?…:。！？।؟۔։።\u037e][\"'”’»)\]」』*_ ]{0,7}(?:\[\w{1,3}\]|[¹²³⁰⁴-⁹])*$")
_TITLES = " Mr.", " Mrs.", " Ms.", " Dr."
# No sentence or headline ends with one of these words.
_UNFINISHED = (*_TITLES, *(f" {word}" for word in "the a an of and or by with from to for at its their".split()))
_HYPHENATED = re.compile(r"[^\W\d_]-")
_WRAP_WIDTHS = range(30, 131)


def find_block_spans(text: str) -> Iterator[Span]:
    """Yield the spans of the paragraphs, headings, list items, speaker turns and unwrapped lines in `text`."""
    all_lines = text.splitlines()
    starts = accumulate(map(len, text.splitlines(keepends=True)), initial=0)
    spans = [(start, start + len(line)) for start, line in zip(starts, all_lines, strict=False) if line.strip()]
    lines = list(filter(None, map(str.rstrip, all_lines)))
    is_adjacent = [text[end:start] in ("\n", "\r\n", "\r") for (_, end), (start, _) in pairwise(spans)]
    # A line that ends with a period continues only after one of `_TITLES`.
    pairs = [p for p in compress(pairwise(lines), is_adjacent) if p[0][-1] != "." or p[0].endswith(_TITLES)]
    is_cased = bool(pairs) and text != text.lower()
    if not any(_continues_sentence(line, after.lstrip(), is_cased) for line, after in pairs):  # no line is wrapped
        yield from spans
        return
    has_turns = has_speaker_turns(lines)
    # For each line but the last: the next line, or "" if a blank line, markup or a new speaker separates them.
    next_lines = [
        after.lstrip() if flag and not _is_boundary(line, after, has_turns) else ""
        for flag, (line, after) in zip(is_adjacent, pairwise(lines), strict=True)
    ]
    continues = [_continues_sentence(line, after, is_cased) for line, after in zip(lines, next_lines, strict=False)]
    widths = [len(line) for line, flag in zip(lines, continues, strict=False) if flag and len(line) in _WRAP_WIDTHS]
    widths.sort()
    width = (widths[len(widths) // 2] + widths[~(len(widths) // 2)]) / 2 if widths else 0  # the median
    first = 0
    for index, (line, after) in enumerate(zip(lines, next_lines, strict=False)):
        # In wrapped text, a line is full if the next word would not have fitted on it.
        is_full = after and width < len(line) + 1 + len(after.split(maxsplit=1)[0]) and len(line) < 1.25 * width
        if not (continues[index] or is_full):
            yield spans[first][0], spans[index][1]
            first = index + 1
    yield spans[first][0], spans[-1][1]


def has_terminal_punctuation(line: str) -> bool:
    """Return whether `line` ends with a sentence terminator or a colon, before any closing quote or footnote marker."""
    return line.endswith(".") or _TERMINATOR.search(line[-16:]) is not None


def strip_span(text: str, start: int, end: int) -> Span:
    """Return the span without its outer whitespace. For a blank span, the result has start >= end."""
    content = text[start:end]
    return end - len(content.lstrip()), start + len(content.rstrip())


def _is_boundary(line: str, after: str, has_turns: bool) -> bool:
    line, after = line.lstrip(), after.lstrip()
    if has_turns and (SPEAKER_LABEL.match(after) or (not after[0].islower() and POSSIBLE_LABEL.match(after))):
        return True
    for each in (line, after):
        if len(each) < 60 and ":" in each and is_speaker_header(each):
            return not _is_unfinished(line)
    return bool(_STANDALONE_LINE.match(line) or _STANDALONE_LINE.match(after) or LIST_MARKER.match(after))


def _is_unfinished(line: str) -> bool:
    return line.endswith(_UNFINISHED) or _HYPHENATED.match(line[-2:]) is not None


def _continues_sentence(line: str, after: str, is_cased: bool) -> bool:
    if after and _is_unfinished(line):
        return True
    if not after or has_terminal_punctuation(line):
        return False
    if line.endswith((",", "，", "、")) or (is_cased and after[0].islower()) or after[0] in "<>":
        return True
    # Without case information, a headline is shorter than the next line and a wrapped line is not.
    return not after[0].isupper() and len(line) in _WRAP_WIDTHS and len(after) <= len(line) + 12
