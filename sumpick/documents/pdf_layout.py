"""Grouping of PDF lines into paragraphs, headings, page headers and footers, footnotes, tables and code."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from sumpick.documents.blocks import FOOTNOTE, TABLE_DATA, is_heading_like, to_superscript
from sumpick.text.layout import LIST_MARKER, has_terminal_punctuation
from sumpick.types import Block, BlockType

_PAGE_NUMBER = re.compile(r"(?i)\W*(?:page |seite )?(?:\d+|[ivx]{1,5})(?: ?(?:of|von|/) ?\d+)?\W*")
_LINE_NUMBERS = [re.compile(r"^(\d{1,4})(?: |$)"), re.compile(r" (\d{1,4})$")]
_FOOTNOTE_MARKER = re.compile(r"^\d{1,3}(?!\d)|[⁰¹²³⁴-⁹]+|^[*†‡∗]")
_AFFILIATION = re.compile(r"[¹²³⁴-⁹] ?(?:[A-Z][a-z]{2}\S*+)(?: (?:[A-Z]\S*+|of|for|and))*+")  # "¹Acme Inc."
_DROP_CAP = re.compile(r"[\"“‘«]?[^\W\d_]")


class Line(NamedTuple):
    """A line, measured in points. `left` and `right` are mirrored for right-to-left text."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    is_monospaced: bool
    cell_gap_count: int


def group_lines(pages: list[list[Line]]) -> Iterator[tuple[str, Block]]:
    """Yield the text and block of each paragraph. Ineligible lines follow the paragraph that they interrupt."""
    body_size = _find_mode((line.size, len(line.text)) for page in pages for line in page)
    is_typewritten = _find_mode((line.is_monospaced, len(line.text)) for page in pages for line in page)
    pages = list(map(_strip_line_numbers, pages))
    table_rows = set(_find_table_rows([line for page in pages for line in page]))
    body: list[Line] = []
    interruptions: dict[int, list[tuple[str, Block]]] = {}
    for page, margins in zip(pages, _find_margins(pages, body_size), strict=True):
        footnotes = _find_footnotes([line for line in page if line not in margins], body_size)
        markers = {to_superscript(marker) for line in footnotes for marker in _FOOTNOTE_MARKER.findall(line.text)}
        for line in page:
            if line in margins or re.search(r"(?:\. ?){5}", line.text):
                block = Block(BlockType.BOILERPLATE, reason="page margin" if line in margins else "navigation")
            elif line in footnotes or (page is pages[0] and _AFFILIATION.fullmatch(line.text)):
                block = FOOTNOTE
            elif line.is_monospaced and not is_typewritten:
                block = Block(BlockType.CODE)
            elif line in table_rows:
                block = TABLE_DATA
            else:
                body.append(_strip_footnote_markers(line, markers))
                continue
            interruptions.setdefault(len(body), []).append((line.text, block))
    steps = [(round(a.baseline - b.baseline), len(a.text)) for a, b in pairwise(body) if a.size == b.size == body_size]
    spacing = _find_mode([step for step in steps if step[0] > 0] or [(1.2 * body_size, 1)]) / (body_size or 1)
    vocabulary = set(re.findall(r"\w+", " ".join(line.text.partition(" ")[2] for line in body).lower()))
    pieces: list[str] = []
    pending = interruptions.get(0, [])
    for index, line in enumerate(body):
        if not pieces:
            yield from pending
            pending = []
        pieces.append(line.text)
        pending += interruptions.get(index + 1, [])
        after = body[index + 1] if index + 1 < len(body) else None
        if after and _DROP_CAP.fullmatch(line.text) and line.size > 1.5 * after.size and after.left > line.left:
            word = after.text.split()[0].strip(".,").lower()
            is_word = line.text[-1] in "AI" and word in vocabulary and line.text[-1].lower() + word not in vocabulary
            pieces.append(" " * is_word)
        elif after and _continues_paragraph(line, after, body[max(index - 3, 0) : index + 4], spacing):
            pieces.append("\n" if re.search(r"[^\W\d_][-‐]$", line.text[-2:]) else " ")
        else:
            text, pieces = "".join(pieces), []
            if line.size > 1.15 * body_size and is_heading_like(text, 20):
                yield text, Block(BlockType.HEADING, level=1 if line.size > 1.4 * body_size else 2)
            else:
                yield text, Block(BlockType.LIST_ITEM if LIST_MARKER.match(text) else BlockType.PARAGRAPH)
    yield from pending


def _find_mode[Value](weighted: Iterable[tuple[Value, int]]) -> Value:
    counts: Counter[Value] = Counter()
    for value, weight in weighted:
        counts[value] += weight
    return counts.most_common(1)[0][0]


def _strip_line_numbers(page: list[Line]) -> list[Line]:
    """Remove marginal line numbers, which, unlike list numbers, increase with the line index and occur mid-sentence."""
    for pattern in _LINE_NUMBERS:
        numbers = {i: int(match[1]) for i, line in enumerate(page) if (match := pattern.search(line.text))}
        pairs = ((i, j) for i, j in pairwise(numbers) if numbers[j] - numbers[i] in (1, 5, 10))
        steps = [(i, j) for i, j in pairs if numbers[j] - numbers[i] == j - i or page[j].text.isdigit()]
        texts = {i: pattern.sub("", page[i].text) for step in steps for i in step}
        if len(steps) > 1 and 4 * sum(not text[:1].isupper() for text in texts.values()) >= len(texts):
            page = [
                line._replace(text=texts[i], cell_gap_count=0) if i in texts else line for i, line in enumerate(page)
            ]
            page = [line for line in page if line.text]
    return page


def _strip_footnote_markers(line: Line, markers: set[str]) -> Line:
    pattern = r"(?:(?<=[^\W\d_]{3})|(?<=[.,;:)”’\"]))[⁰¹²³⁴-⁹]+"  # an exponent follows a digit or a short unit
    return (
        line._replace(text=re.sub(pattern, lambda m: "" if m[0] in markers else m[0], line.text)) if markers else line
    )


def _find_margins(pages: list[list[Line]], body_size: float) -> Iterator[set[Line]]:
    """Yield each page's headers and footers: edge lines that recur, contain a cell gap or are page numbers."""

    def get_signature(line: Line) -> tuple[str, int]:
        return re.sub(r"\d+", "", line.text).strip(), round(line.baseline / 3)

    edges = [_find_edge_lines(page, body_size) for page in pages]
    repeats = Counter(signature for lines in edges for signature in set(map(get_signature, lines)))
    # A header with a chapter name varies, but its page number has a constant baseline.
    numbered = Counter(
        get_signature(line)[1] for lines in edges for line in lines if re.search(r"^\d+ | \d+$", line.text)
    )

    def is_margin(line: Line) -> bool:
        is_repeated = repeats[get_signature(line)] > 1 or numbered[get_signature(line)[1]] > max(2, len(pages) / 3)
        return is_repeated or line.cell_gap_count > 0 or _PAGE_NUMBER.fullmatch(line.text) is not None

    return (set(filter(is_margin, lines)) for lines in edges)


def _find_edge_lines(page: list[Line], body_size: float) -> list[Line]:
    """Return up to 2 top and 2 bottom lines that have a smaller font, or a gap above 1.7 × `body_size`."""
    ordered, edges = sorted(page, key=lambda line: line.baseline), []
    for inwards in (ordered, ordered[::-1]):
        for count, (line, inner) in enumerate(pairwise(inwards[:3]), 1):
            if line.size > 1.15 * body_size:
                break
            if abs(line.baseline - inner.baseline) > 1.7 * body_size or line.size < 0.93 * inner.size:
                edges += inwards[:count]
    return page if len(page) == 1 else edges


def _find_footnotes(page: list[Line], body_size: float) -> set[Line]:
    """Return the lines in a smaller font below all body text, if the first has a footnote marker."""
    lowest = min((line.baseline for line in page if line.size > 0.93 * body_size), default=0)
    notes = [line for line in page if line.baseline < lowest]
    return set(notes) if notes and _FOOTNOTE_MARKER.search(notes[0].text) else set()


def _find_table_rows(lines: list[Line]) -> list[Line]:
    """Return the `lines` with a positive `cell_gap_count` that are within 4 lines of another such line."""
    has_gap = [line.cell_gap_count > 0 for line in lines]
    return [line for i, line in enumerate(lines) if has_gap[i] and sum(has_gap[max(i - 4, 0) : i + 5]) > 1]


def _continues_paragraph(line: Line, after: Line, nearby: list[Line], spacing: float) -> bool:
    if abs(line.size - after.size) > 0.06 * line.size:
        return False
    is_terminated = has_terminal_punctuation(line.text)
    if not is_terminated and after.text[0].islower():
        return True
    # A number or a dash may also start a line only because the line was wrapped there.
    is_ambiguous = after.text[0].isdigit() or (re.match("[-–—] [a-z]", after.text) and not LIST_MARKER.match(line.text))
    if LIST_MARKER.match(after.text) and (is_terminated or not is_ambiguous):
        return False
    # Within a paragraph, a line ends only where the next word would not have fitted. A new page has a negative step.
    right = max(
        other.right for other in nearby if other is line or -3.5 * line.size < other.left - line.left < line.size
    )
    next_word = (after.right - after.left) * (len(after.text.split()[0]) + 3) / len(after.text)
    is_full = line.right + next_word > right - 0.15 * (right - line.left) and len(line.text) > 20
    return is_full and line.baseline - after.baseline < 1.25 * spacing * line.size
