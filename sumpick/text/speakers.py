"""Speaker labels in dialogues and transcripts."""

import re

CLOCK_TIME = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d{1,3})?"
_TIMESTAMP = rf"[\[(]?{CLOCK_TIME}(?: ?[AaPp][Mm])?[\])]?"
_EMOJI = r"[\u2600-\u27bf\ufe0f\u200d\U0001f000-\U0001faff]"
_NAME = rf"#?[^\W\d_][\w.'’#-]{{0,30}}+(?:(?: |(?:,| \|) (?=[A-Z]))[\w.'’#-]{{1,30}}+){{0,3}}(?: ?{_EMOJI}{{1,8}})?"
_ABSTRACT_SECTION = (
    r"(?=[^:]{3,50}+:)(?i:(?:\w++,? ){0,3}(?:abstract|background|introduction|context|importance|rationale|motivation"
    r"|aim|objective|purpose|hypothesis|design|setting|participants|patients|subjects|intervention|material|outcome"
    r"|method(?:ology)?|measure(?:ment)?|result|finding|discussion|limitation|interpretation|implication|significance"
    r"|relevance|conclusion|summary|funding|registration|key ?word)s?) ?:\s"
)

SPEAKER_LABEL = re.compile(
    rf"(?:{_TIMESTAMP} +)?(?:>> ?|{_ABSTRACT_SECTION}|({_NAME})(?: \([^()\n]{{1,30}}\))? ?(?::\s|：)"
    r"|\[([A-Z][\w '’-]{1,30})\] |\[([^\W\d_][\w '’-]{1,30})\]: |<([^\W\d_][\w-]{1,30})> "
    r"|([A-Z][a-z]+(?: [A-Z][a-z]+| \d)?) [-–] )"
)
"""The prefix of a turn, such as `Ann: `, or of an abstract's section. The group that matches, if any, is the name."""

# The lookahead excludes a phrase such as "we meet at 10:30".
SPEAKER_HEADER = re.compile(
    rf"(?!.{{1,60}} [a-z]+ {CLOCK_TIME})({_NAME})(?: {{1,9}}{_TIMESTAMP}:?| -- [^\n.?!]{{3,80}}|:)$"
)
"""A line with only a name and a timestamp, a role or a colon. The turn follows it."""

POSSIBLE_LABEL = re.compile(
    rf"(?:{_TIMESTAMP} +)?(?:(?:[^\s:：]{{1,40}}+ ){{0,7}}[^\s:：]{{0,40}}+(?::\s|：)|>>|[QA]\. |<[^<>\s]{{1,40}}> )"
    rf"|[^\n]{{1,60}}\s{_TIMESTAMP}:?$"
)
"""A prefix or a line that may name a speaker in an unrecognized form. It ends the previous speaker's turn."""

_TIMED_HEADER = re.compile(rf"[^\n]{{1,60}}(?:  |\t){_TIMESTAMP}$")
_INLINE_LABEL = re.compile(r"#?[A-Z]\w{0,20}#?(?: [A-Z\d])?: ")


def has_label_delimiter(line: str) -> bool:
    """Return whether `line` has a delimiter that a speaker label or header needs, much faster than matching one."""
    return ":" in line or " -" in line or "]" in line or ">" in line or " –" in line or "：" in line


def find_inline_turns(line: str) -> list[int]:
    """Return the offsets of the speaker turns after the first in `line`, or [] unless the first speaker recurs."""
    first = _INLINE_LABEL.match(line)
    if not first or f" {first[0]}" not in line:
        return []
    labels = [label for label in _INLINE_LABEL.finditer(line, first.end()) if line[label.start() - 1] == " "]
    return [label.start() - 1 for label in labels] if any(label[0] != first[0] for label in labels) else []


def has_speaker_turns(lines: list[str]) -> bool:
    """Return whether a speaker label recurs in `lines`, or most of them start with one."""
    labels = map(SPEAKER_LABEL.match, filter(has_label_delimiter, lines))
    names = [label[label.lastindex or 0] for label in labels if label]
    return len(names) > 1 and (len(set(names)) < len(names) or 2 * len(names) > len(lines))


def is_speaker_header(line: str) -> bool:
    """Return whether `line` is a title-case `SPEAKER_HEADER`, or up to 60 characters, a gap and a timestamp."""
    return bool((line.istitle() and SPEAKER_HEADER.match(line)) or _TIMED_HEADER.match(line))
