"""Detection of the numbers and capitalized names in a summary that its document does not contain."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from sumpick.text.numbers import NUMBER_WORDS, find_numbers, uses_decimal_comma
from sumpick.text.stopwords import STOP_WORDS

# A word of two letters or more that does not start with a-z. A leading character class makes the search faster.
_CAPITALIZED_WORD = re.compile(r"[^a-z\W\d_](?<![^\W_].)[^\W\d_]+")
_SENTENCE_PREFIX = re.compile(r"""(?:^|[.!?:•*"“‘(]|\s['-])[\s"'”’)*-]*$""")
_TITLES = "Mr Mrs Ms Dr Prof St Sen Rep Gov Gen Rev".split()
_TITLE_PREFIX = re.compile(rf"\b(?:{'|'.join(_TITLES)})\. $")
_AMBIGUOUS_NUMBER_WORDS = ("one", "first", "second")


class Fact(NamedTuple):
    """A number or a name. `is_confident` is False for a sentence-initial word, which is always capitalized."""

    text: str
    is_unsupported: bool
    is_confident: bool = True


class FactChecker:
    """Checks summaries against a document's `text`. `tokenize` returns stemmed words."""

    def __init__(self, text: str, tokenize: Callable[[str], list[str]]) -> None:
        self.text, self.tokenize = unicodedata.normalize("NFC", text), tokenize
        self._lower_text = f" {self.text.lower()} "
        # The candidates of one document share many lines and words.
        self._fact_cache: dict[str, list[Fact]] = {}
        self._name_cache: dict[tuple[str, bool], Fact | None] = {}

    @cached_property
    def _stems(self) -> frozenset[str]:
        return frozenset(self.tokenize(self.text))

    @cached_property
    def _decimal_comma(self) -> bool:
        return uses_decimal_comma(self.text)

    @cached_property
    def _values(self) -> frozenset[object]:
        return self._collect_numeric_values(self.text)

    @cached_property
    def _unwrapped_values(self) -> frozenset[object]:
        """The numeric values with line breaks read as spaces, as in a wrapped "2 million". A fallback for `_values`."""
        return self._collect_numeric_values(" ".join(self.text.split()))

    def _collect_numeric_values(self, text: str) -> frozenset[object]:
        return frozenset(value for number in find_numbers(text, self._decimal_comma) for value in number.values)

    def find_facts(self, summary: str) -> list[Fact]:
        """Return the numbers and then the names of each line of `summary`."""
        facts = []
        for line in unicodedata.normalize("NFC", summary).split("\n"):
            if line not in self._fact_cache:
                self._fact_cache[line] = [*self._check_numbers(line), *self._check_names(line)]
            facts += self._fact_cache[line]
        return facts

    def _check_numbers(self, line: str) -> Iterator[Fact]:
        for text, values in find_numbers(line, self._decimal_comma):
            if text not in _AMBIGUOUS_NUMBER_WORDS:
                yield Fact(text, self._values.isdisjoint(values) and self._unwrapped_values.isdisjoint(values))

    def _check_names(self, line: str) -> Iterator[Fact]:
        for match in _CAPITALIZED_WORD.finditer(line):
            key = match[0], _is_sentence_initial(line, match.start())
            if key not in self._name_cache:
                self._name_cache[key] = self._check_name(*key)
            if fact := self._name_cache[key]:
                yield fact

    def _check_name(self, word: str, is_initial: bool) -> Fact | None:
        if not word[0].isupper() or word in _TITLES or word.lower() in NUMBER_WORDS:
            return None
        # Within a sentence, May and Will are names. US is skipped, as it has too many spellings.
        if (is_initial or word.isupper()) and STOP_WORDS.issuperset(self.tokenize(word)):
            return None
        return Fact(word, not self._has_name(word), not is_initial or not word[1:].islower())

    def _has_name(self, word: str) -> bool:
        """Return whether the document has `word` between non-letters, as EC in EC2, or else has its stem."""
        text, lower, start = self._lower_text, word.lower(), 0
        while (start := text.find(lower, start + 1)) >= 0:
            if not text[start - 1].isalpha() and not text[start + len(lower)].isalpha():
                return True
        return self._stems.issuperset(self.tokenize(word))


def _is_sentence_initial(line: str, start: int) -> bool:
    if start == 0 or (
        start > 1 and line[start - 1] == " " and line[start - 2].isalnum()
    ):  # fast path without a regex search
        return start == 0
    before = line[max(start - 8, 0) : start]
    return bool(_SENTENCE_PREFIX.search(before)) and not _TITLE_PREFIX.search(before)
