"""Block roles that depend on the neighboring blocks: speaker turns, headings, captions and reference lists."""

import re
from collections import Counter
from itertools import groupby, pairwise

from sumpick.documents.blocks import is_heading_like
from sumpick.text.layout import has_terminal_punctuation
from sumpick.text.speakers import POSSIBLE_LABEL, SPEAKER_HEADER, SPEAKER_LABEL, has_label_delimiter
from sumpick.types import Block, BlockType

_FIELD_NAME = (
    r"(?i)(?:note|n\.?b|tip|hint|warning|caution|important|example|step|figure|fig|table|option|update|edit|source|usage"
    r"|from|to|cc|date|subject|title|type|name|default|value|description|status|input|output|result|return|parameter"
    r"|argument|author|see also|pro|con|error|solution|problem|method|reason|goal|version|chapter"
    r"|section|part|phase|event|property|attendee|location|time)s?\b[\W\d]*\w?"
)
_MAIL_ENDINGS = "signature", "disclaimer", "quoted mail", "quoted line"
_REFERENCES_HEADING = (
    r"(?i)[#=* ]*(?:[\dIVX]{1,4}\.? )?(?:(?:notes and |selected )?references(?: and notes| cited)?|bibliography"
    r"|(?:works|literature) cited|reference list|citations?|(?:literatur|quellen)verzeichnis|literatur|referenzen"
    r"|einzelnachweise|références|bibliographie|refer[eê]ncias|bibliograf[ií]a|(?:список )?литератур[аы]|kaynakça"
    r"|参考文献|참고 ?문헌)[:=* ]*"
)
_YEAR = r"\b(?:1[5-9]|20)\d\d[a-z]?\b"
_CITED_YEAR = rf"\.\s{_YEAR}[.;]|\({_YEAR}\)|[^\d],\s{_YEAR}\.$|^{_YEAR}\. "
_CITATION_FEATURE = r"https?://|\b(?:doi|et al|cit(?:e|ing))\b|\b[A-Z]\.[ ,]|^\[\w+\]|\d[-–]\d+\.$"
_NAME = r"[A-Z][\w'’-]{1,30}+"
_REFERENCE_ENTRY = re.compile(
    r"(?:\[\d{1,3}\] |\d{1,3}\. |[-•*] )?(?:"
    rf"{_NAME}, (?:[A-Z]\.[ -]?){{1,3}}(?:[^()]{{0,200}}\({_YEAR}\)\.|(?:[^()]{{0,200}}[A-Z]\.)?,? ?{_YEAR}\. )"  # APA
    rf"|(?<=\] )(?:[A-Z]\.|{_NAME},) .{{0,400}}{_YEAR}"  # IEEE
    rf"|{_NAME} [A-Z]{{1,3}}[,.] .{{0,400}}{_YEAR}(?: \w{{3}}(?: \d\d?)?)?; ?\d"  # Vancouver
    rf"|{_NAME}, {_NAME}(?: [A-Z])?\. .{{0,200}}(?:Press|Books|Publishers|Verlag), {_YEAR}\.$"  # MLA
    rf"|{_NAME}(?:,? (?:{_NAME}|[A-Z]\.|and)){{1,60}}\. {_YEAR}\. [A-Z])"  # ACL
)
# "Table 2 shows" starts a sentence. Group 1 matches if the block contains only the label.
_CAPTION = re.compile(
    r"\W{0,2}(?:Supplementary )?(?:Figure|Fig\.?|Table|Listing|Algorithm|FIGURE|FIG\.|TABLE|Abbildung|Abb\.|Tabelle"
    r"|Tableau|Figura|Tabla) [A-Z]?[\dIVX]{1,4}(?:\.\d{1,2})?"
    r"(?: ?[:|]\s| [–—-] (?![a-z])|\.\s(?![a-z])| [A-Z][a-z]|(\.?$))"
)


def assign_roles(text: str, blocks: list[Block], is_inferred: bool = False) -> list[Block]:
    """Mark the turns, reference lists and title in a copy of `blocks`; if `is_inferred`, also headings and captions."""
    blocks, texts = list(blocks), [text[block.start : block.end] for block in blocks]
    _mark_turns(blocks, texts)
    if is_inferred:
        _mark_captions_and_entries(text, blocks, texts)
        _mark_headings(text, blocks, texts)
    _mark_reference_lists(blocks, texts)
    first = next((index for index, block in enumerate(blocks) if block.is_prose), None)
    if first is not None and blocks[first].type is BlockType.HEADING and blocks[first].level == 1:
        blocks[first] = blocks[first]._replace(type=BlockType.TITLE)
    return blocks


def _mark_turns(blocks: list[Block], texts: list[str]) -> None:
    """Set the speakers, if labels start half of the paragraphs, or if most labels are recurring names."""
    indices = [i for i, block in enumerate(blocks) if block.type is BlockType.PARAGRAPH and not block.reason]
    delimited = [i for i in indices if has_label_delimiter(texts[i])]
    if len(delimited) < 2:
        return
    matches = {i: m for i in delimited if (m := SPEAKER_HEADER.match(texts[i]) or SPEAKER_LABEL.match(texts[i]))}
    names = {
        i: m[m.lastindex] for i, m in matches.items() if m.lastindex and not re.fullmatch(_FIELD_NAME, m[m.lastindex])
    }
    counts = Counter(names.values())
    # "He said: ..." is not a label, and neither is "Steps:" on a line of its own.
    names = {
        i: name
        for i, name in names.items()
        if (counts[name] > 1 or not texts[i].endswith(f"{name}:"))
        and (texts[i].islower() or not any(word.islower() and len(word) > 3 for word in name.split()[1:]))
    }
    repeated = [count for name in set(names.values()) if (count := counts[name]) > 1]
    headers = {index for index in names if matches[index].re is SPEAKER_HEADER}
    sentence_count = sum(i in headers or has_terminal_punctuation(texts[i]) for i in names)  # not "Added in: v1.2"
    is_conversation = len(repeated) > 1 and 2 * sum(repeated) > len(names) and 4 * sentence_count > len(names)
    if not is_conversation and (len(names) < 2 or 2 * (len(names) + len(headers)) < len(indices)):
        return
    # In a transcript, a turn extends to the next label. In a story that quotes a dialogue, narration follows it.
    starts_early = indices.index(min(names)) <= 3 + len(indices) // 20
    is_transcript = bool(repeated or headers) and starts_early and 10 * len(names) >= len(indices)
    first, last = min(names), max(names)
    # If every other turn is one paragraph, unlabeled text after the last label is narration.
    has_long_turns = bool(headers) or any(first < i < last and i not in names for i in indices)
    speaker = None
    for index, block in enumerate(blocks):
        if index in headers:
            speaker, blocks[index] = names[index], block._replace(type=BlockType.BOILERPLATE, reason="speaker label")
        elif index in names:
            blocks[index] = block._replace(type=BlockType.TURN, speaker=names[index], has_label=True)
            speaker = names[index] if is_transcript and has_long_turns and not names[index].islower() else None
        elif block.is_heading or (speaker and POSSIBLE_LABEL.match(texts[index])):
            speaker = None
        elif speaker and block.type is BlockType.PARAGRAPH:
            blocks[index] = block._replace(type=BlockType.TURN, speaker=speaker)
            speaker = speaker if is_transcript else None


def _mark_captions_and_entries(text: str, blocks: list[Block], texts: list[str]) -> None:
    is_under_label = False
    for index, (block, content) in enumerate(zip(blocks, texts, strict=True)):
        caption = _CAPTION.match(content)
        if (caption or is_under_label) and not block.ineligibility:
            blocks[index] = block._replace(type=BlockType.CAPTION)
        elif _REFERENCE_ENTRY.match(content[:800].replace("\n", " ")) and not block.ineligibility:
            blocks[index] = block._replace(type=BlockType.REFERENCE)
        is_under_label = bool(caption and caption[1] is not None and text.count("\n", block.end, block.end + 2) == 1)


def _mark_headings(text: str, blocks: list[Block], texts: list[str]) -> None:
    """Mark each sequence of up to 5 `is_heading_like` blocks as headings, if a sentence or a list follows it."""

    def is_candidate(index: int) -> bool:
        block = blocks[index]
        if block.reason or not is_heading_like(texts[index], 10 if index else 15):
            return False
        if block.type is BlockType.LIST_ITEM:  # "1. Introduction" is a heading unless it is part of a list
            neighbors = blocks[max(index - 1, 0) : index + 2]
            return texts[index][0].isdigit() and sum(other.type is block.type for other in neighbors) == 1
        is_separated = not index or text.count("\n", blocks[index - 1].end, block.start) > 1
        return block.type is BlockType.PARAGRAPH and (is_separated or has_terminal_punctuation(texts[index - 1]))

    for run in [list(group) for is_run, group in groupby(range(len(blocks) - 1), is_candidate) if is_run]:
        following = blocks[run[-1] + 1]
        is_followed = following.type is not BlockType.PARAGRAPH or has_terminal_punctuation(texts[run[-1] + 1])
        if is_followed and following.reason not in _MAIL_ENDINGS and len(run) <= 5:
            for index in run:
                blocks[index] = blocks[index]._replace(type=BlockType.HEADING, level=2 if index else 1)


def _mark_reference_lists(blocks: list[Block], texts: list[str]) -> None:
    """Mark the section under a `_REFERENCES_HEADING`, if at least half of its blocks are bibliography entries."""
    starts = [i for i, text in enumerate(texts) if len(text) < 40 and re.fullmatch(_REFERENCES_HEADING, text)]
    for start, limit in pairwise([*starts, len(blocks)]):
        if blocks[start].type is not BlockType.PARAGRAPH and not blocks[start].is_heading:
            continue
        # A heading that an entry follows is a page header or part of an entry.
        headings = (i for i in range(start + 1, limit) if blocks[i].is_heading)
        ends = (i for i in headings if not re.search(_CITED_YEAR, "".join(texts[i + 1 : i + 2])))
        section = range(start + 1, next(ends, limit))
        if section and 2 * sum(_is_bibliography_entry(texts[index]) for index in section) >= len(section):
            blocks[start] = blocks[start]._replace(type=BlockType.HEADING, level=blocks[start].level or 2)
            for index in section:
                blocks[index] = blocks[index]._replace(type=BlockType.REFERENCE)


def _is_bibliography_entry(text: str) -> bool:
    return bool(re.search(_CITED_YEAR, text) or re.search(_CITATION_FEATURE, text)) or not has_terminal_punctuation(
        text
    )
