"""Dehyphenation of words that are split at a line break."""

import re
from collections.abc import Callable

LINE_END_HYPHEN = re.compile(r"[-‐](?<=[^\W\d_].)[ \t]*\r?\n[ \t]*(?=[^\W\d_])")
_WORD = re.compile(r"[^\W\d_]+(?:[-‐][^\W\d_]+)*")
_LAST_WORD = re.compile(r"(?:[^\W\d_]|[-‐])+$")
_MAX_WORD_LENGTH = 40
_COMPOUND_PREFIXES = frozenset(
    "all anti cross eight ex far first five four full half high ill large long low nine non one open real second self "
    "seven short six small so third thirty three twenty two well".split()
)
_COMPOUND_SUFFIXES = frozenset(
    "based class driven free friendly known level like made old owned purpose range related scale specific term "
    "time wide year".split()
)
# "pre- and post-war"
_CONJUNCTIONS = frozenset(("and", "or", "to", "und", "oder"))


def make_dehyphenator(document: str) -> Callable[[str], str]:
    """Return a function that dehyphenates a sentence, using the spellings found elsewhere in `document`."""
    vocabulary = set(_WORD.findall(document.lower()))

    def choose_separator(match: re.Match[str]) -> str:
        last = _LAST_WORD.search(match.string[max(match.start() - _MAX_WORD_LENGTH, 0) : match.start()])
        following = _WORD.match(match.string, match.end())
        assert last and following
        left, right = last[0].lower(), following[0].lower()
        if f"{left}-{right}" in vocabulary:
            return "-"
        if left + right in vocabulary:
            return ""
        if right in _CONJUNCTIONS:
            return "- "
        is_name = following[0][0].isupper() != last[0][-1].isupper()
        is_compound = match[0][0] in left + right or left in _COMPOUND_PREFIXES or right in _COMPOUND_SUFFIXES
        is_participle = len(left) > 4 and left.endswith("ly") and right.endswith("ed")  # "newly-mended"
        return "-" if is_name or is_compound or is_participle else ""

    return lambda sentence: LINE_END_HYPHEN.sub(choose_separator, sentence)
