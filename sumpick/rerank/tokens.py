"""Tokenization for alignment. Unlike ROUGE's, it keeps case, punctuation, negation and the value of each number.

Stored support weights were trained on exactly these tokens and classes.
"""

import re
import struct
import unicodedata
import zlib
from collections.abc import Sequence
from enum import IntEnum
from functools import cache, partial

import numpy as np

from sumpick.text.cache import WordCache
from sumpick.text.numbers import NUMBER_WORDS, find_numbers
from sumpick.text.words import is_default_language, stem_english
from sumpick.types import Document

ROW_LENGTH = 20
"""The maximum number of content tokens in a row. A longer sentence takes several rows."""


class Kind(IntEnum):
    """The role of a token. Kinds from `WORD` on are content tokens, which are aligned."""

    END = 0
    PUNCTUATION = 1
    FUNCTION = 2
    WORD = 3
    NUMBER = 4
    NEGATION = 5


# Word classes, whose bigrams tell a sentence from a list of words. The first three are END, clause and sentence marks.
_CLOSED_CLASSES = (
    "\n",
    ", ; : ， 、",
    ". ! ? 。",
    "a an the",
    "this these those some any each every both another such other many several",
    "his her its their my our your",
    "he she it they we i you there",
    "him them us me himself herself itself themselves",
    "of",
    "to",
    "by",
    "in on at for with from into about as than through during between among across since until within per via onto",
    "and",
    "or",
    "but while although though because if so when whereas however yet",
    "that which who whom whose what where how why whether",
    "is are was were am be been being re m",
    "has have had having ve",
    "will would can could may might must shall should do does did ll d ca wo",
    "s",
    "also still now then just very too already even here out up off",
)
_CLASS_IDS = {word: index for index, words in enumerate(_CLOSED_CLASSES) for word in words.split(" ")}
_SUFFIXES = {"": 0, "s": 1, "ed": 2, "ng": 3, "ly": 4}
_OPEN_CLASS = len(_CLOSED_CLASSES)
_NUMBER_CLASS, _NEGATION_CLASS, _IMPLICIT_NEGATION_CLASS, _CAPITALIZED_CLASS, _SHORT_CLASS, _FOREIGN_CLASS = range(
    _OPEN_CLASS + len(_SUFFIXES), _OPEN_CLASS + len(_SUFFIXES) + 6
)
CLASS_COUNT = _FOREIGN_CLASS + 1
BY_CLASS = _CLASS_IDS["by"]
_STARTS_CLAUSE = np.isin(np.arange(CLASS_COUNT), [_CLASS_IDS[word] for word in ("\n", ",", ".", "and", "but")])
_IS_PREPOSITION = np.isin(np.arange(CLASS_COUNT), [_CLASS_IDS[word] for word in ("\n", ",", "to", "by", "in")])
_PREPOSITION_RANGE = 4  # tokens

_NEGATIONS = frozenset("not no never cannot none nobody nothing neither nor without nowhere".split())
_FOREIGN_NEGATIONS = frozenset(
    "nicht kein keine keinen keiner nie ohne pas jamais aucun aucune sans no not nunca sin non senza não niet geen "
    "не нет без 不 没 沒 未 无 無".split()
)
_IMPLICIT_NEGATION = re.compile(
    r"un|(?:fail|reject|lack|prohibit)(?:s|ed|ing)?|(?:refus|exclud)(?:e|es|ed|ing)|den(?:y|ies|ied)|banned|forbidden"
    r"|unable|impossible|hardly|barely|rarely"
)
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"
_SCALES = "thousand|million|billion|trillion|bn"
_SPACE_BEFORE_SCALE = re.compile(rf" (?<=\d )(?=(?:{_SCALES})\b)")
# This is compiled on first use, because its large character classes would slow down every command.
_TOKEN = (
    r"un(?!der|i|anim|veil|cover|l[eo]|fold)(?=[a-z]{2,}(?:ed|able|ely|ful)\b|(?:safe|clear|aware|known|fair)\b)"
    rf"|[^\W\d_{_UNSPACED}](?:[^\W\d_{_UNSPACED}]|[\u0900-\u0963\u0980-\u0dff])*+(?:['’]t\b)?"
    rf"|[$£€]\d[\d.]*[mk]\b|(?:(?<!\S)-)?\d+(?:[.,]\d+)*(?:(?:{_SCALES})\b)?"
    rf"|[\n,;:.!?%，、。{_UNSPACED}]"
)
_FREQUENT_ENGLISH = frozenset("the and of to that with you it is was for this be have are will has at from".split())
_MIN_ENGLISH_FRACTION = 0.07
_STEM_LENGTH = 6


def has_english_function_words(text: str) -> bool:
    """Return whether the start of `text` has the function words of English prose."""
    words = text[:2000].lower().split()
    return sum(map(_FREQUENT_ENGLISH.__contains__, words)) > _MIN_ENGLISH_FRACTION * len(words)


def is_english_document(document: Document) -> bool:
    return is_default_language(document.language) and has_english_function_words(document.text)


def _encode_text(text: str, is_english: bool) -> bytes:
    """Return the int64 codes of the tokens of `text`. Caching its chunks is faster than searching the whole text."""
    chunks = _SPACE_BEFORE_SCALE.sub("", unicodedata.normalize("NFC", text)).replace("not only", "also").split(" ")
    return b"".join(map(_CHUNK_CODES[is_english].__getitem__, chunks))


def _encode_chunk(is_english: bool, chunk: str) -> bytes:
    """Return the int64 codes of the tokens of a text without spaces."""
    if chunk.isalpha() and chunk.isascii() and "un" not in chunk:
        return _TOKEN_CODES[is_english][chunk]
    return b"".join(map(_TOKEN_CODES[is_english].__getitem__, _compile_token_pattern().findall(chunk)))


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    return re.compile(_TOKEN)


def _encode_token(is_english: bool, token: str) -> bytes:
    """Return the token's key, class, kind and capitalization, packed into 32, 8, 4 and 4 bits of an int64."""
    word, kind = token.lower().replace("’", "'"), Kind.WORD
    word_class = _CLASS_IDS.get(word, -1)
    if 0 <= word_class < 3:
        kind = Kind.PUNCTUATION if word_class else Kind.END
    elif word.endswith("n't") or word in (_NEGATIONS if is_english else _FOREIGN_NEGATIONS):
        word, kind, word_class = "not", Kind.NEGATION, _NEGATION_CLASS
    elif is_english and _IMPLICIT_NEGATION.fullmatch(token):
        word, kind, word_class = "not", Kind.NEGATION, _IMPLICIT_NEGATION_CLASS
    elif (word in NUMBER_WORDS or not word[0].isalpha()) and (number := next(find_numbers(word, not is_english), None)):
        value = number.values[-1]
        word, word_class = value if isinstance(value, str) else f"{float(value):.15g}", _NUMBER_CLASS
        kind = Kind.WORD if token.lower() in ("one", "first", "second") else Kind.NUMBER
    elif is_english and word_class > 0 and not (len(token) > 1 and token.isupper()):
        kind = Kind.FUNCTION
    elif not is_english and len(word) <= 3 and word[0] < "\u0590" and not token.isupper():
        kind, word_class = Kind.FUNCTION, _SHORT_CLASS
    else:
        suffix_class = _OPEN_CLASS + (_SUFFIXES.get(word[-2:]) or word.endswith("s"))
        word_class = _FOREIGN_CLASS if not is_english else _CAPITALIZED_CLASS if token[0].isupper() else suffix_class
        word = (
            "percen"
            if word == "%"
            else (stem_english(word) if word.isascii() and word.isalpha() else word)[:_STEM_LENGTH]
        )
    return struct.pack("=q", zlib.crc32(word.encode()) << 16 | word_class << 8 | kind << 4 | token[0].isupper())


_CHUNK_CODES = {is_english: WordCache(partial(_encode_chunk, is_english)) for is_english in (False, True)}
_TOKEN_CODES = {is_english: WordCache(partial(_encode_token, is_english)) for is_english in (False, True)}


class Tokens:
    """The content tokens of groups of sentences. Each attribute is [content tokens], unless stated otherwise.

    `is_english` has a value for each group. `groups` is each token's group, and `row_groups` [rows] each row's.
    `keys` identify stems and numeric values. `prefixes` is the key of the function word or mark before a token, or 0.
    `prepositions` is the key of the nearest preposition, comma or sentence start shortly before a token, or 0.
    `rows` and `columns` locate a token in the tables that `to_table` returns. `transitions` and `transition_sentences`
    have an entry for each pair of consecutive tokens of any kind, and `final_classes` and `sentence_groups` one for
    each sentence.
    """

    def __init__(self, groups: Sequence[Sequence[str]], is_english: Sequence[bool]) -> None:
        texts = (" \n ".join([*(sentence.replace("\n", " ") for sentence in group), ""]) for group in groups)
        codes = np.frombuffer(b"".join([_encode_text("\n", True), *map(_encode_text, texts, is_english)]), np.int64)
        keys, classes, kinds = codes >> 16, codes >> 8 & 255, codes >> 4 & 15
        sentence_ids = (kinds == Kind.END).cumsum() - 1
        self.transitions, self.transition_sentences = classes[:-1] * CLASS_COUNT + classes[1:], sentence_ids[:-1]
        self.final_classes = classes[:-1][kinds[1:] == Kind.END]

        (content,) = (kinds >= Kind.WORD).nonzero()
        self.keys, self.kinds, self.sentences = keys[content], kinds[content], sentence_ids[content]
        self.sentence_groups = np.arange(len(groups)).repeat(list(map(len, groups)))
        self.groups = self.sentence_groups[self.sentences]
        self.is_capitalized = (codes[content] & 1 == 1) & (self.kinds == Kind.WORD)
        self.is_implicit = classes[content] == _IMPLICIT_NEGATION_CLASS
        self.is_initial, self.is_attached = kinds[content - 1] == Kind.END, kinds[content - 1] >= Kind.WORD
        self.follows_function_word = kinds[content - 1] == Kind.FUNCTION
        self.prefixes, self.prefix_classes = keys[content - 1] * ~self.is_attached, classes[content - 1]
        last_preposition = np.maximum.accumulate(np.arange(len(codes)) * _IS_PREPOSITION[classes])[content]
        self.prepositions = keys[last_preposition] * (content - last_preposition <= _PREPOSITION_RANGE)
        self.clauses = _STARTS_CLAUSE[classes].cumsum()[content]

        # The rows of a long sentence have equal lengths, so that none of them lacks context.
        lengths = np.bincount(self.sentences, minlength=len(self.sentence_groups))
        row_counts = -(-lengths // ROW_LENGTH)
        offsets = np.arange(len(content)) - (lengths.cumsum() - lengths)[self.sentences]
        local_rows, self.columns = np.divmod(offsets, (-(-lengths // np.maximum(row_counts, 1)))[self.sentences])
        self.rows = (row_counts.cumsum() - row_counts)[self.sentences] + local_rows
        self.row_count, self.row_groups = int(row_counts.sum()), self.sentence_groups.repeat(row_counts)

    def to_table(self, values: np.ndarray, padding: int = 0) -> np.ndarray:
        """Return `values` [content tokens] as a table [rows, ROW_LENGTH]."""
        table = np.full((self.row_count, ROW_LENGTH), padding, values.dtype)
        table[self.rows, self.columns] = values
        return table

    def compute_negation_scopes(self) -> np.ndarray:
        """Return [2, content tokens]: the proximity, from 0 to 1, of an earlier and a later negation in the clause."""
        (negations,) = (self.kinds == Kind.NEGATION).nonzero()
        scopes, indices = np.zeros((2, len(self.keys)), np.float32), np.arange(len(self.keys))
        if len(negations):
            earlier = negations[np.maximum(negations.searchsorted(indices, "right") - 1, 0)]
            later = negations[np.minimum(negations.searchsorted(indices), len(negations) - 1)]
            for scope, nearest, distances in zip(
                scopes, (earlier, later), (indices - earlier, later - indices), strict=True
            ):
                scope[:] = (
                    (self.clauses[nearest] == self.clauses) * (distances >= 0) * 3 / (np.abs(distances).clip(1) + 2)
                )
        return scopes
