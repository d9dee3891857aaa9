"""Extraction of numbers by value: numerals in any script, and English words."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from sumpick.text.detection import is_english

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen""".split()
_SMALL_ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_TENS_ORDINALS = "twentieth thirtieth fortieth fiftieth sixtieth seventieth eightieth ninetieth".split()
_EXPONENTS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_WORD_VALUES = {word: value for names in (_SMALL, _SMALL_ORDINALS) for value, word in enumerate(names)}
_WORD_VALUES |= {word: 10 * tens for names in (_TENS, _TENS_ORDINALS) for tens, word in enumerate(names, 2)}
_WORD_VALUES |= {"dozen": 12} | {word: 10**exponent for word, exponent in _EXPONENTS.items()}
_EXPONENTS |= {"mn": 6, "mln": 6, "bn": 9, "bln": 9, "tn": 12}
_LETTER_EXPONENTS = {"k": 3, "m": 6, "b": 9}

NUMBER_WORDS = frozenset(_WORD_VALUES)

_GAP = r"(?: ?- ?|[^\S\n])"
_GROUPED = r"\d{1,3}(?:(?:['’\xa0\u2009\u202f]| (?=0))\d{3}(?!\d))+(?:[.,]\d+)?"
_NUMERAL = rf"(?P<numeral>10⁻?[⁰¹²³⁴-⁹]+|{_GROUPED}|\d+(?:[.,]\d+)*)"
_COMPOUND = rf"(?P<tens>{'|'.join(_TENS)}){_GAP}(?P<units>{'|'.join(_SMALL[1:10] + _SMALL_ORDINALS[1:10])})"
_WORD = rf"(?P<word>{'|'.join(sorted(NUMBER_WORDS))})"
_SCALES = "|".join(_EXPONENTS)
_SCALE = rf"(?P<hundred>{_GAP}hundred)?{_GAP}?(?P<scale>{_SCALES})\b| ?(?P<letter>[kmb])\b"
_RANGE_SCALE = rf"(?= ?(?:[-–]|to|or|and) ?[$£€]?[\w.,]{{1,20}}?{_GAP}?(?P<range_scale>{_SCALES})\b)"
_NUMBER = re.compile(rf"(?:{_NUMERAL}|\b(?:{_COMPOUND}|{_WORD})\b)(?:{_SCALE}|{_RANGE_SCALE})?")
# Digits, or the prefix of a number word. A leading character class makes the search much faster.
_INITIALS = "".join(sorted({word[0] for word in NUMBER_WORDS}))
_NEXT_LETTERS = "|".join(sorted({word[1:4] for word in NUMBER_WORDS}))
_NUMBER_START = re.compile(rf"[{_INITIALS}\d](?<![a-z][a-z])(?:(?<=\d)\d*|{_NEXT_LETTERS})")
# The sign, currency and leading decimal point. A hyphen is a sign only at the start of a word, unlike in 5-10 or F-16.
_PREFIX = re.compile(r"(?<![^\s(\[“=:~<>$£€])([-−–]|(?<!or )minus |negative )?([$£€] ?)?(\.)?\Z")
_PREFIX_ENDINGS = (*"-−–$£€.", "$ ", "£ ", "€ ", "minus ", "negative ")
_GROUP_SPACE = re.compile(r"(?<=\d) (?=\d{3}(?!\d))")
_GROUP_SEPARATOR = re.compile(r"['’\s]")
_THOUSANDS = re.compile(r"(?!0)\d{1,3}(?P<separator>[.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")
_DECIMAL = re.compile(r"\d+(?:\.\d+)?")
_VERSION_PREFIX = re.compile(r"(?:\bv|version |release |[A-Z]\w*[ -])\Z")
_EUROPEAN_LETTER = re.compile("[a-z\xe0-\u052f]")  # Latin, Greek and Cyrillic


class Number(NamedTuple):
    """A number and its possible `values`: `100m` is 100,000,000 or 100 meters. A version is a string value."""

    text: str
    values: tuple[Decimal | str, ...]


def uses_decimal_comma(text: str) -> bool:
    """Return whether `text` is in a European language other than English, where 1.125 means 1125."""
    sample = text[:300]
    return not is_english([sample]) and 2 * len(_EUROPEAN_LETTER.findall(sample)) > sum(map(str.isalpha, sample))


def find_numbers(text: str, decimal_comma: bool = False) -> Iterator[Number]:
    """Yield the numbers in `text`. `decimal_comma` resolves ambiguous numerals, such as 1.125 and 1,125."""
    text = _GROUP_SPACE.sub("\u202f", text) if decimal_comma else text
    lower = text.replace("İ", "I").lower()  # only İ changes length when lowercased
    for match in _find_matches(lower):
        start = match.start()
        prefix = _PREFIX.search(lower, max(start - 12, 0), start) if lower.endswith(_PREFIX_ENDINGS, 0, start) else None
        if not prefix and not match["range_scale"] and (match[0].isdecimal() or match[0] in _WORD_VALUES):
            yield Number(match[0], (Decimal(_WORD_VALUES.get(match[0], match[0])),))  # fast path for an integer
            continue
        sign, currency, point = prefix.groups("") if prefix else ("", "", "")
        if match["numeral"]:
            digits = _normalize_numeral("0." + match["numeral"] if point else match["numeral"], decimal_comma)
        else:
            digits = str(sum(_WORD_VALUES.get(word, 0) for word in match.group("word", "tens", "units")))
            sign, point = sign if sign == "minus " else "", ""  # only "minus " negates a number word
        signed = f"-{digits}" if sign else digits
        values: tuple[Decimal | str, ...] = (signed,)
        if _DECIMAL.fullmatch(digits):
            values = tuple(Decimal(f"{signed}e{exponent}") for exponent in _list_exponents(match, bool(currency)))
            if digits.endswith("0") and "." in digits[:-2] and match[0] == match["numeral"]:
                # 3.10 equals 3.1 as a decimal, but not as a version.
                values = (signed,) if _VERSION_PREFIX.search(text, max(start - 30, 0), start) else (signed, *values)
        yield Number(f"{sign}{point}{match[0]}", values)


def _find_matches(text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of `_NUMBER.finditer(text)`, using `_NUMBER_START` as a prefilter for speed."""
    end = 0
    for candidate in _NUMBER_START.finditer(text):
        if candidate.start() >= end and (match := _NUMBER.match(text, candidate.start())):
            end = match.end()
            yield match


def _list_exponents(match: re.Match[str], is_currency: bool) -> list[int]:
    """Return each power of ten that may multiply the number in `match`."""
    if match["scale"]:
        return [_EXPONENTS[match["scale"]] + (2 if match["hundred"] else 0)]
    if match["letter"]:
        return [_LETTER_EXPONENTS[match["letter"]]] + ([] if is_currency else [0])
    return [0, _EXPONENTS[match["range_scale"]]] if match["range_scale"] else [0]  # the 5 of "5 to 6 million"


def _normalize_numeral(numeral: str, decimal_comma: bool) -> str:
    """Return `numeral` without thousands separators, and with a decimal point instead of a decimal comma."""
    if numeral.isdecimal():
        return numeral
    numeral = _GROUP_SEPARATOR.sub("", numeral)
    if match := _THOUSANDS.fullmatch(numeral):
        is_ambiguous = numeral.count(",") + numeral.count(".") == 1
        if not is_ambiguous or match["separator"] == ("." if decimal_comma else ","):
            numeral = numeral.replace(match["separator"], "")
    return numeral.replace(",", ".")
