"""Tokenization into the stemmed words that ROUGE, consensus and coverage count."""

import re
import sys
import threading
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from rouge_score_rs.tokenizers import DefaultTokenizer

from sumpick.errors import UserError
from sumpick.text.cache import WordCache
from sumpick.text.detection import has_other_letters, is_english
from sumpick.types import Span

# Two-letter ISO 639-1 codes, and the three-letter ones of languages that have none.
_LANGUAGES = (
    "af am ar as az ba be bg bn bo br bs ca ceb cs cy da de dv dz el en eo es et eu fa fi fil fo fr fy ga gd gl gu ha "
    "he hi hr ht hu hy id ig is it ja jv ka kk km kn ko ku ky la lb lo lt lv mg mi mk ml mn mr ms mt my nb ne nl nn no "
    "oc om or pa pl ps pt ro ru rw sa sd si sk sl sn so sq sr st su sv sw ta te tg th ti tk tl tr tt ug uk ur uz vi xh "
    "yi yo yue zh zu"
)

_ENGLISH = DefaultTokenizer(use_stemmer=True)
# The characters that rouge-score keeps after lowercasing: the Kelvin sign becomes k, and İ becomes i and a separator.
_ASCII_WORD = "[A-Za-z0-9\u212a]+İ?|İ"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]"
_LETTER = r"[\p{L}\p{Nd}\p{Nl}]"
_LATIN_RANGES = re.compile("[\0-\u02ff\u1e00-\u1eff\u2000-\u20ff]*")
_TURKISH = re.compile("[ıİğĞşŞ]")
_LOWERCASE_TABLE = bytes(code if bytes([code]).isalnum() or code == 0 else ord(" ") for code in range(256)).lower()

stem_english = WordCache(lambda word: sys.intern(_ENGLISH.tokenize(word)[0])).__getitem__
"""Return the Porter stem of an ASCII word."""


def check_language(language: str | None) -> None:
    if language is not None and language not in _LANGUAGES.split():
        raise UserError(f"Unknown language {language!r}. Omit `language`, or pass one of: {_LANGUAGES}.")


def is_default_language(language: str | None) -> bool:
    """Return whether `language` is None or "en", both of which select the English tokenizer and sentence splitter."""
    return language is None or language == "en"


def tokenize_words(text: str, language: str | None = None) -> list[str]:
    """Return the lowercased, stemmed words of `text`; one per character in scripts written without spaces.

    If `language` is None or "en", Latin script gives rouge-score's tokens, which are split at accented letters.
    Stored models were trained on them. To compare texts in an unknown language, use `get_word_tokenizer`.
    """
    if not is_default_language(language):
        tokens = [_normalize_word(word, language) for word in _compile_word_pattern(False).findall(text)]
        stemmer = _load_stemmer(language, threading.get_ident())
        return tokens if stemmer is None else [stemmer.stemWord(word) or word for word in tokens]
    if _is_latin(text):
        return list(map(stem_english, _to_lowercase_words(text.replace("\0", " ")).split()))
    return [
        (_ENGLISH.tokenize(word) or [_normalize_word(word, language)])[0]
        for word in _compile_word_pattern(True).findall(text)
    ]


def tokenize_whole_words(text: str) -> list[str]:
    """Tokenize as `tokenize_words` does, except that a word with an accented letter is neither split nor stemmed."""
    tokens = (
        _normalize_word(word, "tr" if _TURKISH.search(word) else None)
        for word in _compile_word_pattern(False).findall(text)
    )
    return [stem_english(word) if word.isascii() and word.isalnum() else word for word in tokens]


def needs_whole_words(texts: Sequence[str], language: str | None = None) -> bool:
    """Return whether `language` is None and rouge-score's rules would split the words of non-English `texts`."""
    return language is None and any(map(has_other_letters, texts)) and not is_english(texts)


@dataclass(frozen=True)
class WordTokenizer:
    """`tokenize_whole_words` if `keeps_whole_words`, or else `tokenize_words` of the NFC form of a text."""

    language: str | None = None
    keeps_whole_words: bool = False

    def __call__(self, text: str) -> list[str]:
        if self.keeps_whole_words:
            return tokenize_whole_words(text)
        return tokenize_words(unicodedata.normalize("NFC", text), self.language)

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[str]]:
        """Return the words of each of `texts`. In Latin script, one pass removes the punctuation of all of them."""
        joined = unicodedata.normalize("NFC", "\0".join(texts))
        if not self.keeps_whole_words and is_default_language(self.language) and _is_latin(joined):
            parts = _to_lowercase_words(joined).split("\0")
            if len(parts) == len(texts):  # otherwise a text contains the separator
                return [list(map(stem_english, part.split())) for part in parts]
        return list(map(self, texts))


def get_word_tokenizer(texts: Sequence[str], language: str | None = None) -> WordTokenizer:
    """Return the tokenizer that ROUGE would use for `texts` or their substrings."""
    return WordTokenizer(language, needs_whole_words(texts, language))


def count_words(text: str) -> int:
    """Return the number of whitespace-separated words. In a script without spaces, each character is a word."""
    if _is_latin(text):
        return len(text.split())
    import regex

    # Adjacent punctuation is part of the word. The lookbehind keeps the time linear on a run of punctuation.
    pattern = rf"(?:(?<!\p{{P}})\p{{P}}++)?{_UNSPACED}[\p{{M}}\p{{P}}]*"
    return len(regex.sub(pattern, " x ", text).split())


def truncate_words(text: str, count: int, language: str | None = None) -> str:
    """Return the longest prefix of `text` with at most `count` words, by both whitespace and ROUGE tokenization."""
    if needs_whole_words([text], language):
        starts = [match.start() for match in _compile_word_pattern(False).finditer(text)]
    else:
        starts = [start for start, _ in find_word_spans(text, language)]
    spaced = [match.start() for match in re.finditer(r"\S+", text)]
    end = min([len(text), *starts[count : count + 1], *spaced[count : count + 1]])
    # Truncate at a space, unless that would remove more than half of the prefix.
    at_space = max((start for start in [*spaced, len(text)] if start <= end), default=0)
    return text[: at_space if 2 * at_space >= end else end].rstrip()


def find_word_spans(text: str, language: str | None = None) -> list[Span]:
    """Return the character span in `text` of each token of `tokenize_words(text, language)`."""
    is_ascii = is_default_language(language) and text.isascii()
    return [
        match.span()
        for match in (
            re.compile(_ASCII_WORD) if is_ascii else _compile_word_pattern(is_default_language(language))
        ).finditer(text)
    ]


def _to_lowercase_words(text: str) -> str:
    """Return the Latin-script `text` in lowercase, with a space for each character that rouge-score drops but NUL."""
    return text.replace("İ", "i ").encode("ascii", "replace").translate(_LOWERCASE_TABLE).decode()


def _is_latin(text: str) -> bool:
    return text.isascii() or _LATIN_RANGES.fullmatch(text) is not None


def _normalize_word(word: str, language: str | None) -> str:
    if language in ("tr", "az"):
        word = word.replace("İ", "i").replace("I", "ı")
    # Stemmers expect `lower`, not `casefold`: the German stemmer handles ß, and the Greek stemmer ς.
    return unicodedata.normalize("NFKC", word).lower().replace(" ", "")


@cache
def _compile_word_pattern(default: bool) -> Any:
    import regex

    letter = rf"[{_LETTER}--[\p{{Latin}}\p{{Common}}]]" if default else _LETTER
    spaced = f"[{letter}--{_UNSPACED}]"
    any_script = rf"[{_LETTER}&&{_UNSPACED}]\p{{M}}*|{spaced}[{spaced}\p{{M}}]*"
    return regex.compile(f"{_ASCII_WORD}|{any_script}" if default else any_script, regex.V1)


@lru_cache(maxsize=256)
def _load_stemmer(language: str, thread_id: int) -> Any:
    """Return the Snowball stemmer of `language`, or None. It is not thread-safe, so it is cached by `thread_id`."""
    import Stemmer

    check_language(language)
    try:
        return Stemmer.Stemmer("no" if language in ("nb", "nn") else language)
    except KeyError:
        return None
