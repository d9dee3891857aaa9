"""Masking of the inline markup in plain text: emphasis, code, links, sound annotations and timestamps."""

import re
from collections.abc import Callable

from sumpick.documents.blocks import MASK, escape_code, make_trigger_filter, to_superscript
from sumpick.text.speakers import CLOCK_TIME

_NOISES = (
    "inaudible|unintelligible|indistinct|cross ?talk|laughter|laughs?|laughing|chuckles|applause|background noise"
    "|coughs|sighs|cheering|clears throat"
)
_AMBIGUOUS_NOISES = "Music|Silence|Pause|Noise"  # in parentheses and lowercase, these are ordinary words
_DATE_TIME = rf"\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}},? {CLOCK_TIME}(?:\s[AaPp][Mm])?"
_WORDS = r"(?P<words>[^\s`*](?:[^`*\n]|\n(?!\s*\n)){0,200}?)(?<!\s)"  # a wrapped line may break inside markup
ADMONITION = r"(?:note|warning|important|tip|hint|caution|attention)::"
MAN_PAGE_TRIGGER = "\n\nNAME\n   "
WIKI_LINK = r"(?<!\S)\[\[(?:[^\[\]|\n]{1,80}\|)?(?P<words>[^\W\d_][^\[\]\n]{0,80})\]\]"
_TARGET = r"(?:\s{1,20}<[^<>`]{1,500}>)?"

# Each pattern is applied only if its trigger substring occurs. All but its `words` group is masked.
_RULES = [
    ("\xad", r"\xad\n?"),
    ("\x1b", r"\x1b\[[\d;]{0,20}m"),  # terminal colors
    (MAN_PAGE_TRIGGER, r"(?<=\S ) ++(?=\S)"),  # the padding of justified lines
    ("{", r"\{(?:vocalsound|nonvocalsound|disfmarker|gap|pause|comment)\} ?"),
    ("[", rf"\[(?i:{_NOISES}|{_AMBIGUOUS_NOISES})[ \d:]{{0,10}}\] ?"),
    ("<", rf"<(?i:{_NOISES})> ?"),
    ("(", rf"\((?:(?i:{_NOISES})|{_AMBIGUOUS_NOISES}|{_AMBIGUOUS_NOISES.upper()})\) ?"),
    ("![", r"\[?!\[[^\[\]\n]{0,200}\]\([^\s()]{1,500}\)(?:\]\([^\s()]{1,500}\))?"),
    ("](", r"\[(?<![\w\]]\[)(?P<words>[^\[\]]{1,200})\]\([^\s()]{1,500}\)"),
    ("[[", WIKI_LINK),
    ("`_", rf"`(?<![\w`]`){_WORDS}{_TARGET}`__?"),
    (":`", rf"(?:\\ )?:(?P<role>[a-z:_-]{{2,16}}):`[~!]?{_WORDS}{_TARGET}`"),
    ("`", r"(?<![\w`])(?P<code>``?)(?P<words>[^\s`](?:[^`\n]|\n(?!\s*\n)){0,200}?)(?<!\s)(?P=code)(?![\w`])"),
    ("~~", r"(?<![\w~])~~[^\s~][^~\n]{0,200}(?<!\s)~~(?!~) ?"),
    ("*", rf"(?<![\w*])(?P<stars>\*\*?)(?=[^\W_]){_WORDS}(?P=stars)(?![\w*])"),
    ("\n.. _", r"(?<!\S)(?P<words>[A-Za-z][\w.-]{0,40}[A-Za-z\d])_(?![\w(])"),
    ("\n.. |", r"(?<!\.\. )\|(?P<words>\w[\w -]{0,40})\|_?"),
    ("]_", r" \[(?:\d{1,3}|#[\w-]{0,40}|\*)\]_(?!\w)"),  # a footnote marker
    ("]_", r"(?<!\S)(?P<words>\[\w[\w.-]{0,40}\])_(?!\w)"),  # a citation
    ("::", rf"(?<!\S)\.\. {ADMONITION} ?"),
    ("::\n\n", r"(?:(?<=[^\s:]:):|(?<!\S)::| ::)(?=\n\n|\Z)"),  # introduces a literal block
    ("\\", r"\\(?:emph|text(?:it|bf|sc|tt)|url)\{(?P<words>[^{}$]{1,200})\}"),
    ("\\cite", r"[~ ]?\\cite[a-z]{0,6}\{[^{}]{1,300}\}"),
]
_find_applicable_rules = make_trigger_filter(([trigger], pattern) for trigger, pattern in _RULES)
_ANY_TIME = re.compile(r":(?<=\d:)\d\d")
_TIMESTAMP = (
    rf"(?m) \[{CLOCK_TIME}\](?=: )|^(?:{CLOCK_TIME} --> {CLOCK_TIME}$|\[{_DATE_TIME}\] |{_DATE_TIME} - "
    rf"|[\[(]{CLOCK_TIME}[\])] +|\d\d:(?=\d\d:){CLOCK_TIME} +|[\[(]?{CLOCK_TIME}[\])]?\n)"
)


def make_markup_masker(document: str) -> Callable[[str], str]:
    """Return a function that masks the inline markup in a part of `document`, preserving its length."""
    patterns = [re.compile(pattern) for pattern in _find_applicable_rules(document)]
    if "\n" in document and _ANY_TIME.search(document):
        patterns.append(re.compile(_TIMESTAMP))

    def mask_markup(text: str) -> str:
        for pattern in patterns:
            text = pattern.sub(_render_match, text)
        return text

    return mask_markup


def _render_match(match: re.Match[str]) -> str:
    groups = match.groupdict()
    words, role = groups.get("words", ""), groups.get("role")
    if role in ("sup", "superscript"):
        words = to_superscript(words)
    elif role and words.replace("-", "").isdigit() and role not in ("sub", "math", "code", "literal"):
        words = f"{role.upper() if len(role) <= 3 else role} {words}"  # :pep:`601` is rendered as "PEP 601"
    elif role or "code" in groups:
        words = escape_code(words)
    end = match.end("words") - match.start() if words else 0
    return words.rjust(end, MASK).ljust(len(match[0]), MASK)
