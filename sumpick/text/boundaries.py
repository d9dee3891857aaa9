"""Sentence boundaries within a block: nupunkt for English, sentencex for other languages, and corrections to both."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import pairwise

from sumpick.text.english import find_english_ends
from sumpick.text.layout import ALPHANUMERIC, BULLETS, LIST_MARKER
from sumpick.text.long_spans import split_long_span
from sumpick.text.speakers import find_inline_turns
from sumpick.text.words import is_default_language
from sumpick.types import Span

# The patterns for other scripts are slow to compile, so they are compiled on first use.
_NON_LATIN = re.compile(r"[^\0-\u036f\u2000-\u20ff]")
_CLOSERS = "”’»」』》〉）)\\]"
_OTHER_TERMINATORS = "。｡！？।॥؟۔։።፧။។៕།᙮᠃꓿\u037e"
# Unambiguous terminators: those of other scripts, a Latin one directly after Chinese or Japanese, and the
# semicolon after Greek, where it is the question mark.
_UNAMBIGUOUS_TERMINATOR = (
    rf"[{_OTHER_TERMINATORS}][{_OTHER_TERMINATORS}!?{_CLOSERS}]*+|[!?.](?<=[\u3040-\u9fff].)[!?.{_CLOSERS}]*+(?![A-Za-z0-9])"
    r"|;(?<=[ά-ώ];)(?= [Ά-Ϋ])"
)
# Thai has no terminator. A space ends a sentence, but also delimits names and numbers, so each side needs 12 letters.
_THAI_BREAK = r" (?<=[\u0e01-\u0e45\u0e47-\u0e4e]{12} )(?!และ|หรือ|ซึ่ง|ที่|เพื่อ|โดย)(?=[\u0e01-\u0e4e]{12})"
_CJK_QUOTATION = (
    r"「[^「」]{1,200}」|『[^『』]{1,200}』|《[^《》]{1,60}》|〈[^〈〉]{1,60}〉|（[^（）]{1,100}）"
    r'|“[^“”]{1,200}”|‘[^‘’]{1,200}’|"[^"]{1,200}"'
)
_CJK = r"[\u3040-\u9fff]"
# After a quotation: a Japanese particle, or a few Chinese characters that name the speaker.
_CJK_CONTINUATION = (
    r"と|って|など|[をがはのにもや]|で(?!も)|的|[\u4e00-\u9fff]{0,12}(?:说|說|道|问|問|表示|称|稱|回答|[记記]者)[。，]"
)

_UPPER = "A-ZÀ-ÖØ-Þ"
_LOWER = "a-zß-öø-ÿ"
_NOTE = r"\[(?:\d[\d, –-]{0,12}|[a-z]|(?:note|citation) \w{1,8})\]"
# "in spring.[1] It" and "pressure.4,5 Side": the footnote marker belongs to the preceding sentence.
_FOOTNOTE = re.compile(
    r"[.!?][\"”’)]?(?=[\[(\d¹²³⁰⁴-⁹†‡])"
    rf"(?:{_NOTE}(?: ?{_NOTE}){{0,8}}(?::\s?\d{{1,4}})?|\(\d{{1,2}}\)|[¹²³⁰⁴-⁹†‡][¹²³⁰⁴-⁹˒,⁻]{{0,8}}"
    rf"|(?:(?<=[{_LOWER}]{{3}}\.)|(?<=[A-Z]{{4}}\.)|(?<=[)”\"%]\.)|(?<=\.[\"”]))\d{{1,3}}(?:[,–-]\d{{1,3}}){{0,5}})"
    rf"(?= +[\"“(]?[{_UPPER}А-Я]|(?<=\]) \d)"
)
# "on Monday.Engineers found". A dotted identifier has more periods, uppercase letters or brackets around it.
_NO_SPACE = re.compile(
    rf"[.!?](?:(?<=[{_LOWER}]{{2}}.)|(?<=\d\d.)|(?<=[\"”»)%].))[\"”»]?"
    rf"(?!Com\b)(?=[\"“«]?(?:[{_UPPER}][{_LOWER}]{{1,30}}(?:-[{_LOWER}]{{1,30}})?[ ,'’]|[AI] [a-z]|[{_UPPER}]['’]))"
)
# A necessary condition for `_FOOTNOTE` and `_NO_SPACE`.
_ATTACHED_TERMINATOR = re.compile(r"[.!?][\"”’»)]?+[^ .a-z]")
_WORD_BEFORE = re.compile(r"(?:^|[\s\"“«('’-])([^\W_]+)[\"”»)%]?$")
_MODULE_NAMES = frozenset(
    "asp torch nn np numpy pandas pd pl os io abc typing self system java collections pathlib datetime threading "
    "logging argparse http net fs js tf keras models datasets transformers requests unittest".split()
)
_TITLES = frozenset(
    "mr mrs ms dr prof st mt fig no vs mme mlle hr fr sr sra srta dra profa av avv bd sig dott dhr mevr doç "
    "д-р проф акад ул डॉ श्री प्रो د أ أ.د".split()
)
_NUMBERED = frozenset(("p", "pp", "s", "art", "abb", "nr", "tab", "vol", "pág", "рис", "с", "стр", "табл", "ст"))
_MONTH = re.compile(
    r" (?:Januar|Februar|März|April|Mai|Ju[nl]i|August|September|Oktober|November|Dezember|Jahrhundert)"
)
_BULLET = re.compile(rf" (?=[{BULLETS}] )")
_FIRST_ITEMS = ": 1.", "; 1."

_CONTINUATION = re.compile(r"\s{0,9}[,;:)\]、，]")
_ITEM_NUMBER = re.compile(r"\s*\d{1,2}(?:\.\d{1,2}){0,3} ?\.")
_TERMINATOR = re.compile(r"[.!?…]")
# A terminator, a colon, or any character outside ASCII and common English punctuation.
_POSSIBLE_END = re.compile(r"[^ \"-\-/-9;->@-~‘’“”–—£€]")
# nupunkt and sentencex take quadratic time on a long run of punctuation, or a long token that contains periods.
_LONG_RUN = re.compile(r"\W{40,}+|(?<!\S)[!-~]{300,}+")
_PUNCTUATION_TABLE = bytes(ord("x" if chr(code).isalnum() else "!") for code in range(256))
_NON_SPACE_TABLE = bytes(ord(" " if chr(code) == " " else "!") for code in range(256))
_CHUNK_LENGTH = 10_000


def split_block(text: str, start: int, end: int, language: str | None) -> list[Span]:
    """Return the sentence spans of the block `text[start:end]`, in which line breaks count as spaces."""
    block = text[start:end]
    if not _POSSIBLE_END.search(block.rstrip(".!?\"'”’ ")) and is_default_language(language):
        return split_long_span(text, start, end)  # most paragraphs of a news story are one sentence
    bounds = pairwise([0, *_find_sentence_ends(block, language), end - start])
    return [span for left, right in bounds for span in split_long_span(text, start + left, start + right)]


def _find_sentence_ends(block: str, language: str | None) -> list[int]:
    text = block.replace("\n", " ").replace("\r", " ").replace("\xa0", " ")
    ends = {*_predict_sentence_ends(text, language), *find_inline_turns(text)}
    if _ATTACHED_TERMINATOR.search(text):
        for match in _FOOTNOTE.finditer(text):
            if not _is_after_title(text, match.start()):
                ends.difference_update(range(match.start(), match.end()))
                ends.add(match.end())
        ends.update(_find_unspaced_ends(text))
    if not text.isascii() and (text.lstrip()[:1] in BULLETS or ": •" in text):
        ends.update(match.start() for match in _BULLET.finditer(text))
    if not text.isascii() and _NON_LATIN.search(text):
        for pattern in (_UNAMBIGUOUS_TERMINATOR, _THAI_BREAK):
            ends.update(match.end() for match in re.finditer(pattern, text))
        if re.search(_CJK, text):
            ends = _drop_quoted_ends(text, sorted(ends))
    return _drop_fragment_ends(text, sorted(ends))


def _predict_sentence_ends(text: str, language: str | None) -> list[int]:
    if _may_have_long_run(text):
        text = _LONG_RUN.sub(lambda run: run[0][:10] + "x" * (len(run[0]) - 20) + run[0][-10:], text)
    if is_default_language(language):
        return find_english_ends(text) if _TERMINATOR.search(text.rstrip(".!?\"'” ")) else []
    import sentencex

    text = re.sub(r"[^\S ]", " ", text)  # sentencex panics on multi-byte whitespace before an initial
    ends: list[int] = []
    start = 0
    while start < len(text):
        chunk = text[start : start + _CHUNK_LENGTH]
        chunk_ends = [start + sentence["end_index"] for sentence in sentencex.get_sentence_boundaries(language, chunk)]
        # A chunk's last sentence is truncated, so the next chunk starts with it.
        ends += chunk_ends[:-1]
        start = (
            ends[-1]
            if len(chunk_ends) > 1 and start + _CHUNK_LENGTH < len(text) and ends[-1] > start
            else start + _CHUNK_LENGTH
        )
    trimmed = (end - len(before) + len(before.rstrip()) for end in ends for before in [text[max(end - 40, 0) : end]])
    return [end for end in trimmed if not _continues_sentence(text, end)]


def _may_have_long_run(text: str) -> bool:
    """Return whether `_LONG_RUN` can match, much faster than searching for it."""
    ascii_text = text.encode("ascii", "replace")
    return b"!" * 40 in ascii_text.translate(_PUNCTUATION_TABLE) or b"!" * 300 in ascii_text.translate(_NON_SPACE_TABLE)


def _continues_sentence(text: str, end: int) -> bool:
    """Return whether offset `end` follows one of `_TITLES` or an initial, or precedes lowercase in mixed-case text."""
    if not text.endswith((".", "!"), 0, end):
        return False
    following = text[end : end + 3].lstrip()[:1]
    word = text[max(end - 8, 0) : end - 1].rpartition(" ")[2]
    if (len(word) == 1 and word.isupper()) or (following.isdigit() and word.lower() in _NUMBERED):
        return True
    if word.isdigit() and len(word) < 3 and _MONTH.match(text, end):
        return True
    return _is_after_title(text, end - 1) or (following.islower() and not text[max(end - 200, 0) : end].islower())


def _is_after_title(text: str, offset: int) -> bool:
    return text[max(offset - 8, 0) : offset].rpartition(" ")[2].lstrip("(").lower() in _TITLES


def _find_unspaced_ends(text: str) -> Iterator[int]:
    """Yield the sentence end of each terminator without a following space. It excludes an opening quote."""
    quote_count = counted_until = 0
    for match in _NO_SPACE.finditer(text):
        quote_count, counted_until = quote_count + text.count('"', counted_until, match.start()), match.start()
        word = _WORD_BEFORE.search(text[max(match.start() - 30, 0) : match.start()])
        if word and word[1].lower() not in _TITLES and word[1].lower() not in _MODULE_NAMES:
            is_opening = match[0].endswith('"') and quote_count % 2 == 0
            yield match.end() - 1 if is_opening else match.end()


def _drop_quoted_ends(text: str, ends: list[int]) -> set[int]:
    """Return the offsets in `ends` that are not inside a Chinese or Japanese quotation or title."""
    retained = set(ends)
    for match in re.finditer(_CJK_QUOTATION, text):
        if not re.search(_CJK, match[0]):
            continue
        start, end = match.span()
        inside = ends[bisect_left(ends, start + 1) : bisect_left(ends, end + 1)]
        retained.difference_update(inside)
        is_continued = match[0][0] in "《〈" or re.match(_CJK_CONTINUATION, text[end : end + 20])
        if match[0][-2] in "。！？!?" and not is_continued:
            retained.add(end)
    return retained


def _drop_fragment_ends(text: str, ends: list[int]) -> list[int]:
    """Return `ends` without those that would isolate punctuation, an item number or the rest of a clause."""
    marker = LIST_MARKER.match(text, len(text) - len(text.lstrip()))
    retained, start = [], marker.end() if marker else 0
    for end, after in zip(ends, [*ends[1:], len(text)], strict=False):
        if end <= start or not ALPHANUMERIC.search(text, end, after) or _CONTINUATION.match(text, end):
            continue
        if (end - start < 20 and _ITEM_NUMBER.fullmatch(text, start, end)) or text.endswith(_FIRST_ITEMS, 0, end):
            continue
        if text.endswith((" '", ' "'), 0, end) and not _is_closing_quote(text[start:end]):
            end -= 2
        retained.append(end)
        start = end
    return retained


def _is_closing_quote(sentence: str) -> bool:
    """Return whether the final, space-separated quotation mark of tokenized `sentence` has an opening one."""
    before, mark, _ = f" {sentence[:-1]}".rpartition(f" {sentence[-1]} ")
    return bool(mark) and not before.endswith((",", "?", "!"))
