"""`ParsedText`, which every adapter returns, and the masking and block functions that adapters share."""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sumpick.text.layout import find_block_spans, has_terminal_punctuation, strip_span
from sumpick.types import Block, BlockType

MASK = "\uffff"
"""A Unicode noncharacter that overwrites markup and hidden text, so that offsets into the source stay valid."""
UNREADABLE = "\ufffc"
"""Placeholder for content with no plain-text form, such as a fraction. It makes its sentence ineligible."""

NAVIGATION = Block(BlockType.BOILERPLATE, reason="navigation")
FOOTNOTE = Block(BlockType.REFERENCE, reason="footnote")
TABLE_DATA = Block(BlockType.TABLE_CELL, reason="table")
BLOCKS_BY_TAG = {
    **{f"h{level}": Block(BlockType.HEADING, level=level) for level in range(1, 7)},
    "pre": Block(BlockType.CODE),
    "figcaption": Block(BlockType.CAPTION),
    "td": Block(BlockType.TABLE_CELL),
    "th": TABLE_DATA,
}
"""The blocks of the HTML tags that pages, Markdown tokens and the HTML in Markdown have in common."""

# Noncharacters replace the terminators inside inline code until sentences have been split.
_CODE_ESCAPES = {".": "\ufdd0", "!": "\ufdd1", "?": "\ufdd2"}
_BY_ASCENDING_FREQUENCY = f":{string.ascii_uppercase}-.\n{string.ascii_lowercase} "
_SPACE_BEFORE_GAP = re.compile(rf" (?={MASK}++(?: |[.,;:!?)]{{1,3}}(?:\s|$|{MASK})))")
_NON_HEADING = re.compile(r"[\n<>={}]|://|(?:[,;]| and| or| but| the| of| to| a)$")
_SUPERSCRIPTS = str.maketrans("0123456789+-−–=()n", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾ⁿ")
_SUPERSCRIPT_SUFFIX = re.compile(r"st|nd|rd|th|[eè]?re?|[eè]me|e|[oa]|TM|[\W⁰¹²³⁴-⁹]*")


@dataclass(frozen=True)
class ParsedText:
    """A masked source text, and its blocks, whose offsets refer to `source` with every `MASK` removed.

    `is_inferred` is set if the format has no structure, so that code and tables must be recognized by their text.
    """

    source: str
    blocks: list[Block]
    is_inferred: bool = False
    is_plain: bool = False

    @property
    def prose(self) -> str:
        """The headings and eligible blocks, separated by blank lines."""
        text = unescape_code(self.source.replace(MASK, ""))
        return "\n\n".join(text[block.start : block.end] for block in self.blocks if block.is_prose)


def join_blocks(items: Iterable[tuple[str, Block]]) -> tuple[str, list[Block]]:
    """Concatenate the non-blank texts of `items`, and return the result and the blocks with their offsets in it."""
    blocks: list[Block] = []
    texts, offset = [], 0
    for text, block in items:
        if text := remove_masked_text(text).replace("\xad", "").strip():
            texts.append(text)
            blocks += split_at_line_breaks(text, offset, block)
            offset += len(text) + 2
    return "\n\n".join(texts), blocks


def split_at_line_breaks(text: str, offset: int, block: Block) -> Iterator[Block]:
    """Yield `block`, whose `text` starts at `offset`, split at the line breaks that do not wrap a sentence."""
    is_atomic = "\n" not in text or block.is_heading or block.type is BlockType.CODE
    for span in [(0, len(text))] if is_atomic else find_block_spans(text):
        start, end = strip_span(text, *span)
        if start < end:
            is_data = block.type is BlockType.TABLE_CELL and not block.reason and not _is_prose_cell(text[start:end])
            yield Block(block.type, offset + start, offset + end, "table" if is_data else block.reason, *block[4:])


def _is_prose_cell(text: str) -> bool:
    size = len(text.encode(errors="replace"))  # bytes, since a CJK character is equivalent to about 3 letters
    return (size >= 15 and has_terminal_punctuation(text) and text[-1] != ":") or (size >= 70 and text.count(" ") > 8)


def is_heading_like(text: str, max_words: int = 10) -> bool:
    """Return whether `text` is a line of at most `max_words` words, with no terminator or lowercase first letter."""
    if len(text) > 100 or has_terminal_punctuation(text) or text.count(" ") >= max_words or text[:1].islower():
        return False
    return not _NON_HEADING.search(text) and any(map(str.isalpha, text))


def make_trigger_filter[Item](entries: Iterable[tuple[Iterable[str], Item]]) -> Callable[[str], list[Item]]:
    """Return a function that lists each item of `entries` for which one of its trigger substrings occurs in a text."""
    # A search for the rarest character is much faster than one for the substring, and usually fails.
    table = [(min(t, key=_BY_ASCENDING_FREQUENCY.find), t, item) for triggers, item in entries for t in triggers]
    return lambda text: list({item: None for rarest, trigger, item in table if rarest in text and trigger in text})


def overwrite_lines(text: str, character: str) -> str:
    """Replace everything in `text` but its newlines with `character`."""
    return "\n".join([character * len(line) for line in text.split("\n")])


def mask_stray_spaces(text: str) -> str:
    """Mask each space that would be doubled, or precede punctuation, once the masked text after it is removed."""
    return _SPACE_BEFORE_GAP.sub(MASK, text) if MASK in text else text


def remove_masked_text(text: str) -> str:
    """Remove each `MASK`, and the spaces that `mask_stray_spaces` finds."""
    return mask_stray_spaces(text).replace(MASK, "")


def mask_matches(pattern: re.Pattern[str], text: str) -> str:
    """Overwrite each match of `pattern` with `MASK`."""
    return pattern.sub(lambda match: MASK * len(match[0]), text)


def escape_code(code: str) -> str:
    """Return inline `code` with its terminators replaced by `_CODE_ESCAPES`, which prevents sentence splitting."""
    for terminator, escape in _CODE_ESCAPES.items():
        code = code.replace(terminator, escape)
    return code


def unescape_code(text: str) -> str:
    """Invert `escape_code`."""
    for terminator, escape in _CODE_ESCAPES.items():
        text = text.replace(escape, terminator)
    return text


def to_superscript(text: str) -> str:
    """Return `text` in Unicode superscripts, or else prefixed with a caret. Ordinal suffixes and symbols are kept."""
    if all(ord(character) in _SUPERSCRIPTS for character in text.replace(",", "").strip()):
        return text.translate(_SUPERSCRIPTS)
    return text if _SUPERSCRIPT_SUFFIX.fullmatch(text.strip()) else f"^{text}"
