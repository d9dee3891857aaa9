"""Checks and normalization of a whole candidate, which the support network cannot do one sentence at a time."""

import re

from sumpick.selection.chat import strip_chat
from sumpick.text.stopwords import STOP_WORDS

_ITEM_LIMITS = (3, 2), (5, 4)  # a list has at least this many items, with a mean of fewer than this many words
_MAX_ITEM_WORDS = 5
_MIN_UNPUNCTUATED_WORDS = 10  # a headline may have fewer words than this and no function word
_FIRST_UNSPACED_CHARACTER = "\u0e00"
_LOWERCASE_WORD = re.compile(r" [a-z]{5}")
_CAPITALIZED_WORD = re.compile(r"(?<=[\w,;] )[A-Z][a-z]+")
_ITEM_SEPARATOR = re.compile(r"[,;.](?!\d)|[\n#|•·]")
_ITEM_NUMBER = re.compile(r"(?m)^ *\d{1,2}[.)] ")
_VERB = re.compile(r" (?:is|are|was|were|has|have|had|will|can|\w\w+ed)\b")  # after a subject
_WORD = re.compile(r"[^\W\d_]+")


def extract_claims(text: str, document: str) -> str:
    """Return the text that is scored for a candidate: without chat or item numbers, and not in title case."""
    text = strip_chat(text) or text
    if "\n" in text or text.startswith("1"):
        text = _ITEM_NUMBER.sub("- ", text)
    if _LOWERCASE_WORD.search(text):
        return text
    recased = {word for word in _CAPITALIZED_WORD.findall(text) if f" {word}" not in document}
    if not any(f" {word.lower()}" in document for word in recased):  # only names are capitalized
        return text
    return _CAPITALIZED_WORD.sub(lambda match: match[0].lower() if match[0] in recased else match[0], text)


def get_max_headline_length(sentence: str) -> int:
    """Return the number of content tokens up to which `sentence` may omit function words, as a headline does."""
    if sentence[0].islower():
        return 5 if sentence.endswith(".") else 2
    return 5 if STOP_WORDS.isdisjoint(sentence.split()) else _MIN_UNPUNCTUATED_WORDS - 1


def is_keyword_list(text: str, is_english: bool) -> bool:
    """Return whether `text` is a series of items that are too short to be clauses, or a long run of content words."""
    has_function_word = " the " in text or not STOP_WORDS.isdisjoint(text.lower().split())
    has_period = text.rstrip("\"”’'*) ").endswith(".")
    if has_function_word and has_period:
        return False
    items = list(filter(None, map(_WORD.findall, _ITEM_SEPARATOR.split(text))))
    words = [word for item in items for word in item]
    if not words or max(words) >= _FIRST_UNSPACED_CHARACTER:
        return False
    if len(items) == 1:
        return is_english and not has_function_word and not has_period and len(words) >= _MIN_UNPUNCTUATED_WORDS
    is_line = "\n" not in text
    is_headline = is_line and len(items[-1]) > 2 and all(item[0][0].isupper() for item in items[:-1])  # "A, B face C"
    has_clause = any(len(item) > _MAX_ITEM_WORDS or _VERB.search(" ".join(item)) for item in items)
    if is_headline or has_clause or (has_period and len(items[0]) > 1):
        return False
    limits = _ITEM_LIMITS if is_line and is_english else _ITEM_LIMITS[:1]
    return any(len(items) >= count and len(words) < length * len(items) for count, length in limits)
