"""Conservative inference of the structure of plain text, including reStructuredText conventions."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from sumpick.documents.blocks import FOOTNOTE, MASK, TABLE_DATA, ParsedText, make_trigger_filter, mask_matches
from sumpick.documents.inline_markup import ADMONITION, MAN_PAGE_TRIGGER, make_markup_masker
from sumpick.documents.mail import classify_mail_lines, group_mail_lines, is_mail
from sumpick.documents.roles import assign_roles
from sumpick.text.layout import LIST_MARKER, find_block_spans, strip_span
from sumpick.text.speakers import find_inline_turns
from sumpick.types import Block, BlockType

_FENCED_CODE = r"^[ \t]*(?P<fence>```|~~~)[^`~\n]*\n(?:(?![ \t]*(?P=fence)).*\n)*+[ \t]*(?P=fence).*"
_YAML_KEY = r"""["']?[\w$][\w.:/-]{0,80}(?: [\w-]{1,30})?["']? ?:(?=\s)"""
# A TOML table or a YAML mapping. Other text after an opening `---` follows a thematic break.
FRONT_MATTER = (
    r"\A\+\+\+\r?\n(?s:.*?)\n\+\+\+(?=\r?$)"
    rf"|\A---++ *\r?\n(?:#.*\n|\r?\n(?![A-Z]))*+{_YAML_KEY}.*\n"
    rf"(?:(?:{_YAML_KEY}|[ \t#\]}}]|-(?!--)).*\n|\r?\n)*+(?:---+|\.\.\.) *(?=\r?$)"
)
_METADATA = r"\A(?=(?:.+\n){0,3}Title: )(?:[\w-]+:.*\n(?:[ \t]+\S.*\n)*+){3,}+"
_MEMO_HEADER = r"^(?=(?:.+\n){0,4}From: )(?=(?:.+\n){0,4}Subject: )(?:(?:From|To|Cc|Date|Sent|Subject): .*\n?){2,}+"
_TABLE = r"^(?=[^|\n]*+\|).*+\n[ \t]*+\|?(?: *+:?-++:? *+\|)++[ :|-]*+$(?:\n(?=.*\|).*)*+"
_GRID_TABLE = r"^[ \t]*\+[-=+]{4,}+$(?:\n[ \t]*[|+].*)*+"
_INDENTED = r"(?:\n(?:[ \t].*|(?=\n)))*+"
_DIRECTIVE = rf"^\.\. (?!{ADMONITION})(?:[\w|:. -]{{1,60}}::|_.{{1,80}}:).*{_INDENTED}"
_COMMENT = r"(?<![^\n]\n)^\.\. (?!.*::)[A-Z].*(?:\n[ \t]+\S.*)*+"
_FOOTNOTE_BODY = rf"^\.\. \[[\w#*.-]{{1,40}}\] .*{_INDENTED}"
_FIELD_LIST = r"^(?::[A-Z][\w -]{1,30}: .*(?:\n|\Z)){2,}+"
_LITERAL_BLOCK = rf"(?<=::)(?<!note::)(?<!warning::)\n(?=\n[ \t]){_INDENTED}"
_PROMPT = r"^[ \t]*>>> .*(?:\n[^\S\n]*+\S.*)*+|^[ \t]*\$ [a-z./].*"
# A single line that starts with "> 5", or that continues a sentence, is a comparison and not a quotation.
_QUOTED_LINES = r"^[ \t]*>[> A-Z].*(?:\n[ \t]*>.*)++|(?<![\w,(]\n)^[ \t]*>(?! ?[\d.$€£=])[> A-Z].*"
_ATTRIBUTION = r"^(?=.*(?:\d:\d\d|\w@\w)).{1,150}(?:> wrote:$| wrote:(?=\n\n?>))"
_CENTERED_TITLE = r"\A\n*+(?= *+[A-Z])(?: {10,}+\S.{0,60}(?<![.,;:!?])\n){1,4}(?=\n)"
_UNDERLINED = r"(?<![^\n]\n)^(?:(?:={3,}|-{3,})\n)?[^\W_].{0,99}(?<![.,;:])\n(?:={3,}|-{3,}|~{3,}|\^{3,})$"
_MAN_PAGE_MARGIN = r"^\S.{0,80}   [\w.:+-]{1,60}\(\d\w*\)$"
_RUN_IN_REFERENCES = r"(?<=[.!?] )(?:References|REFERENCES|Bibliography) (?=\[1\] |1\. [A-Z]|[A-Z]\w+, [A-Z]\.).*"

# Each pattern is applied only if one of its trigger substrings occurs. All but the last require a line break.
_REGIONS = [
    (("```", "~~~"), _FENCED_CODE, Block(BlockType.CODE)),
    (("---\n", "+++\n", "Title: "), f"{FRONT_MATTER}|{_METADATA}", Block(BlockType.BOILERPLATE, reason="metadata")),
    (("Subject: ",), _MEMO_HEADER, Block(BlockType.BOILERPLATE, reason="mail header")),
    (("-|", "- |", ":|", ": |", "+-"), f"{_TABLE}|{_GRID_TABLE}", TABLE_DATA),
    (("::", "\n.. _", ">>> ", "$ "), f"{_DIRECTIVE}|{_LITERAL_BLOCK}|{_PROMPT}", Block(BlockType.CODE)),
    (("\n.. ",), _COMMENT, Block(BlockType.BOILERPLATE, reason="comment")),
    (("\n.. [",), _FOOTNOTE_BODY, FOOTNOTE),
    (("\n:",), _FIELD_LIST, Block(BlockType.BOILERPLATE, reason="metadata")),
    (("> ", "\n>"), _QUOTED_LINES, Block(BlockType.QUOTATION, reason="quoted line")),
    ((" wrote:\n",), _ATTRIBUTION, Block(BlockType.BOILERPLATE, reason="mail header")),
    ((" " * 10,), _CENTERED_TITLE, Block(BlockType.HEADING, level=1)),
    (("\n===", "\n---", "\n~~~", "\n^^^"), _UNDERLINED, Block(BlockType.HEADING, level=2)),
    ((MAN_PAGE_TRIGGER,), _MAN_PAGE_MARGIN, Block(BlockType.BOILERPLATE, reason="page margin")),
    ((MAN_PAGE_TRIGGER,), r"^[A-Z][A-Z -]{2,40}(?=\n   )", Block(BlockType.HEADING, level=2)),
    ((MAN_PAGE_TRIGGER,), rf"(?<=^SYNOPSIS){_INDENTED}", Block(BlockType.CODE)),
    ((" References ", " REFERENCES ", " Bibliography "), _RUN_IN_REFERENCES, Block(BlockType.REFERENCE)),
]
_find_applicable_regions = make_trigger_filter((region[0], index) for index, region in enumerate(_REGIONS))
_HEADING_MARKER = re.compile(r"(#{1,6})\s|(={2,6}) ")
_UNDERLINE = re.compile(r"(?m)^ *+[=~^-]{3,}+$")
_CAPTION_TURN = re.compile(r"(?<!\S)>> ")
_MARKUP_PATTERNS = {
    "html": (("<",), r"\A\s*<(?:p|div|h\d|span|ul|article)\b[^<>]*>|<br ?/?>|</(?<=[.!?]</)(?:p|div|li)>"),
    "markdown": (("```", "[!["), r"\n```\w|\[!\["),
    "srt": ((" --> ",), r"\d\d,\d{3} --> \d"),
    "eml": (("Original Message",), r"--- ?Original Message ?---"),
}
_find_possible_markups = make_trigger_filter((triggers, markup) for markup, (triggers, _) in _MARKUP_PATTERNS.items())


def parse_plain_text(text: str) -> ParsedText:
    """Infer the blocks of `text`. Mail rules apply only if `is_mail(text)`."""
    if is_mail(text):
        source, blocks = infer_blocks(group_mail_lines(text, classify_mail_lines(text.split("\n"))), text)
    elif text.startswith(">> ") and "\n> " not in text:  # broadcast captions start each turn with ">>"
        source, blocks = infer_blocks([(_CAPTION_TURN.sub(f"{MASK}\n\n", text), None)], text)
    else:
        source, blocks = infer_blocks([(text, None)], text)
    return ParsedText(source, assign_roles(source.replace(MASK, ""), blocks, True), is_inferred=True, is_plain=True)


def infer_blocks(parts: Iterable[tuple[str, Block | None]], document: str) -> tuple[str, list[Block]]:
    """Return the masked concatenation of the `parts` of `document`, and its blocks, inferring any that is None."""
    mask_markup = make_markup_masker(document)
    blocks: list[Block] = []
    pieces, offset = [], 0
    for part, known_block in parts:
        for text, block in [(part, known_block)] if known_block else _split_regions(part):
            if block and block.is_heading:
                text = mask_matches(_UNDERLINE, text)
            pieces.append(mask_markup(text) if not block or block.is_heading else text)
            visible = pieces[-1].replace(MASK, "")
            if block is None:
                blocks += _infer_paragraphs(visible, offset)
            elif visible.strip():
                start, end = strip_span(visible, 0, len(visible))
                blocks.append(block._replace(start=offset + start, end=offset + end))
            offset += len(visible)
    return "".join(pieces), blocks


def detect_markup(text: str) -> str | None:
    """Return the markup whose pattern matches in the first 20,000 characters of `text`, or None. Used for warnings."""
    for markup in _find_possible_markups(text):
        if re.compile(_MARKUP_PATTERNS[markup][1]).search(text, 0, 20_000):
            return None if markup == "eml" and is_mail(text) else markup
    return None


def _split_regions(text: str) -> Iterator[tuple[str, Block | None]]:
    """Yield consecutive parts of `text`: each match of `_REGIONS` with its block, and the text between with None."""
    indices = [index for index in _find_applicable_regions(text) if "\n" in text or index == len(_REGIONS) - 1]
    end = 0
    for match in re.finditer("|".join(f"(?P<_{i}>{_REGIONS[i][1]})" for i in indices), text, re.M) if indices else ():
        yield text[end : match.start()], None
        yield match[0], _REGIONS[int(str(match.lastgroup)[1:])][2]
        end = match.end()
    yield text[end:], None


def _infer_paragraphs(text: str, offset: int) -> Iterator[Block]:
    """Yield the paragraphs, list items and marked headings of `text`, which starts at `offset`."""
    for left, right in find_block_spans(text):
        turns = text.find(": ", left, left + 30) >= 0 and find_inline_turns(text[left:right])
        for span in pairwise([left, *(left + turn for turn in turns), right]) if turns else [(left, right)]:
            start, end = strip_span(text, *span)
            if heading := _HEADING_MARKER.match(text, start):
                yield Block(BlockType.HEADING, offset + start, offset + end, level=len(heading[1] or heading[2]))
            else:
                block_type = BlockType.LIST_ITEM if LIST_MARKER.match(text, start) else BlockType.PARAGRAPH
                yield Block(block_type, offset + start, offset + end)
