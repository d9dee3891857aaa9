"""Rule-based readability penalties for sentences, in ROUGE F1 units (0 to 1)."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage import section_rules
from sumpick.coverage.features import MIN_SENTENCE_WORDS, OPENING_QUOTES
from sumpick.coverage.structure import find_notices, has_outline
from sumpick.text.layout import LIST_MARKER, has_terminal_punctuation
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.terms import Integers
from sumpick.text.words import tokenize_words
from sumpick.types import Document, Scores

Flags = dict[str, Any]
"""A [sentences] mask or list for some keys of `_PENALTIES`."""

# Separate patterns: `re` finds a literal prefix many times faster than an alternation.
_CAPTIONS_AND_NOTICES = [
    re.compile(pattern)
    for pattern in (
        r"\( ?(?:(?:far |second |top |bottom )?(?:left|right)|above|below|cent(?:re|er)|inset|[lr]|file \w+) ?\)",
        r", (?:left|right|centre) ?,",
        "pictured",
        "scroll down",
        "click here",
        "contributed to this",
        "all rights reserved",
        "https?://",
    )
]
_CAPTION_PREFIX = re.compile(
    r"\W*(?:photo|image|picture|caption|figure|read|read more|related|watch|video|edit|update)[ \d]*:"
)
_ANAPHORA = re.compile(
    r"\W*(?:(?:but|and|so|then|yet|now|however)\W+)?"
    r"(?:he|she|they|his|her|their|it|its|this(?! (?:week|month|year|morning|paper|work|article))"
    r"|that|these|those|such|both|one of these"
    r"|the (?:\d+\W+year\W+old|pair|duo|couple|latter|move|incident))\b"
)
_CONNECTIVE = re.compile(
    r"\W*(?:but|and|or|however|yet|so|then|also|meanwhile|instead|still|nevertheless|therefore|moreover|furthermore"
    r"|indeed|anyway|even so|in addition|as a result|for (?:example|instance))\b"
)
# "This guide" refers to the document itself.
_STRICT_ANAPHORA = re.compile(
    r"(?!\W*this (?:document|page|guide|post|manual|chapter|tutorial|proposal|report|module|package|library|project)\b)"
    + _ANAPHORA.pattern
)
_STRICT_CONNECTIVE = re.compile(
    _CONNECTIVE.pattern + r"|\W*(?:(?:by|in) contrast|as for|thus|hence|otherwise|similarly|likewise|additionally"
    r"|particularly|in particular|specifically|previously|finally|secondly|another|here|(?:now|next|second)(?=,))\b"
)
_CODE = re.compile(r"[a-z]_[a-z]|\w\(\)|\s--[a-z]|\w=\S|\bpip install|\b[a-z]+\.[a-z]+\(|\s/\w+/")
_MARKUP = [re.compile(pattern) for pattern in (r"</?[a-z][^<>]{0,200}>", r"\]\(", "&[a-z]{2,6};", r"\{[{%]")]
_CROSS_REFERENCE = re.compile(
    r"^\W*(?:see|refer to|check out|please (?:see|refer|read))\b|^for .{0,80}, (?:please )?(?:see|refer|visit)\b"
    r"|\b(?:fig\.|figure|table|tab\.|section|appendix|equation) \(?\d"
    r"|\bthe following\b(?! (?:day|week|month|year|morning|season))"
)

_PENALTIES = {"caption": 0.08, "fragment": 0.06, "quotation": 0.03, "question": 0.03, "label": 0.02, "run-on": 0.03}
_PENALTIES |= {"code": 0.06, "markup": 0.2, "reference": 0.06, "unfinished": 0.06, "boilerplate": 0.15, "depth": 0.06}
_PENALTIES |= {"notice": 0.25}
_ANAPHORA_PENALTY, _CONNECTIVE_PENALTY, _CONTINUATION_PENALTY = 0.06, 0.04, 0.02
_TOPIC_BONUS = 0.18
_MIN_NEW_WORDS = 2


def compute_penalties(document: Document, lengths: Integers) -> tuple[Scores, Scores]:
    """Return two [sentences] arrays: the penalties, and the extra penalties if the preceding sentence is not selected.

    These are for a model without structure features. In a document with headings, they include `section_rules`, and the
    sentence that states the topic gets a negative penalty.
    """
    texts, terminated, flags = _flag_sentences(document, lengths)
    headings = section_rules.find_headings(document, terminated, lengths)
    # A manual, README or paper states its topic first, and details later.
    has_sections = np.count_nonzero(headings) + sum(block.is_heading for block in document.blocks) > 2
    if has_sections:
        flags |= _flag_technical_sentences(texts, terminated)
        flags["reference"] |= [bool(section_rules.LICENSE_NOTICE.search(text)) for text in texts]
        flags["boilerplate"] = section_rules.find_boilerplate(document, texts, headings)
        flags["depth"] = compute_depths(terminated)
    penalties = _sum_penalties(flags)
    if has_sections:
        is_candidate = terminated & (penalties < _PENALTIES["reference"])
        penalties[section_rules.find_topic_statement(texts, is_candidate)] -= _TOPIC_BONUS
    return penalties, _compute_dangling_penalties(texts, _ANAPHORA, _CONNECTIVE)


def compute_structured_penalties(document: Document, lengths: Integers) -> tuple[Scores, Scores]:
    """Return the same two arrays as `compute_penalties`, for a model that has learned which sections matter."""
    texts, terminated, flags = _flag_sentences(document, lengths)
    dangling = _compute_dangling_penalties(texts, _STRICT_ANAPHORA, _STRICT_CONNECTIVE)
    if len(document.blocks) > 1:
        flags["notice"] = find_notices(document.sentences)
    if any(block.speaker for block in document.blocks):  # a turn has a label, and its question is often the topic
        is_prose = np.array([not block.speaker for block in document.get_blocks(document.spans)])
        flags |= {name: is_prose & flags[name] for name in ("label", "question")}
    if has_outline(document):
        flags |= _flag_technical_sentences(texts, terminated)
        blocks = document.get_blocks(document.spans)
        starts_block = np.array([True, *(previous is not block for previous, block in pairwise(blocks))])
        # A README or manual page opens with a description that is often no complete sentence, or only its title.
        first = flags["notice"].argmin()
        if _count_new_words(document, first) < _MIN_NEW_WORDS:
            flags["notice"][first] = True
        elif starts_block[first] and texts[first][-1] != ":":
            flags["fragment"][first] = flags["unfinished"][first] = False
        dangling += _CONTINUATION_PENALTY * ~starts_block
    return _sum_penalties(flags), dangling


def compute_depths(is_counted: NDArray[np.bool_]) -> Scores:
    """Return a [sentences] array that is 0 for the first `LEAD_SENTENCES` counted ones, and 1 from 8 times as many."""
    return np.clip(np.log2(np.maximum(np.cumsum(is_counted), 1) / section_rules.LEAD_SENTENCES) / 3, 0, 1)


def _count_new_words(document: Document, index: int) -> int:
    """Return the number of distinct content words of sentence `index` that are not in the title."""
    title_words = tokenize_words(document.title or "", document.language)
    return len(set(tokenize_words(document.sentences[index], document.language)).difference(title_words, STOP_WORDS))


def _flag_sentences(document: Document, lengths: Integers) -> tuple[list[str], NDArray[np.bool_], Flags]:
    """Return the lowercased sentences, a mask of the terminated ones, and the flags that apply in any document."""
    texts = [sentence.lower() for sentence in document.sentences]
    terminated = np.array([has_terminal_punctuation(text) and text[-1] != ":" for text in texts])
    flags = {
        "caption": _search_any(_CAPTIONS_AND_NOTICES, texts) | [bool(_CAPTION_PREFIX.match(text)) for text in texts],
        "fragment": (lengths < MIN_SENTENCE_WORDS) | ~terminated,
        "quotation": [text[0] in OPENING_QUOTES or _has_unpaired_quote(text) for text in texts],
        "question": ["?" in text[-3:] or "？" in text[-3:] for text in texts],
        "label": [": " in text for text in texts],
        "run-on": lengths > max(45, 2 * lengths.mean()),
        "markup": _search_any(_MARKUP, texts),
    }
    return texts, terminated, flags


def _flag_technical_sentences(texts: list[str], terminated: NDArray[np.bool_]) -> Flags:
    return {
        "code": [bool(_CODE.search(text)) for text in texts],
        "reference": np.array([bool(_CROSS_REFERENCE.search(text)) for text in texts]),
        "unfinished": ~terminated | [bool(LIST_MARKER.match(text)) for text in texts],
    }


def _sum_penalties(flags: Flags) -> Scores:
    return np.array([_PENALTIES[name] for name in flags]) @ np.array(list(flags.values()))


def _compute_dangling_penalties(texts: list[str], anaphora: re.Pattern[str], connective: re.Pattern[str]) -> Scores:
    penalties = (
        _ANAPHORA_PENALTY if anaphora.match(text) else _CONNECTIVE_PENALTY if connective.match(text) else 0.0
        for text in texts[1:]
    )
    return np.array([0.0, *penalties])


def _search_any(patterns: list[re.Pattern[str]], sentences: list[str]) -> NDArray[np.bool_]:
    """Return a [sentences] mask of the sentences that match any pattern.

    The joined text is searched first, so that most patterns need no search per sentence.
    """
    mask, joined = np.zeros(len(sentences), bool), "\n".join(sentences)
    for pattern in patterns:
        if pattern.search(joined):
            mask |= [bool(pattern.search(sentence)) for sentence in sentences]
    return mask


def _has_unpaired_quote(sentence: str) -> bool:
    """Return whether `sentence` is part of a longer quotation, whose speaker is named in another sentence."""
    count = sentence.count('"') + sentence.count("“") + sentence.count("”")
    return (count + f"{sentence} ".count(" ' ") if "'" in sentence else count) % 2 == 1
