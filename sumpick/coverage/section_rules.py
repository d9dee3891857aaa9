"""Rules about sections, for the models without structure features: encoders, and earlier releases' light models."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sumpick.text.terms import Integers
from sumpick.types import Document

LICENSE_NOTICE = re.compile(r"copyright (?:\(c\)|©|\d{4})|permission is granted to copy|copy of the licen[sc]e")
# Headings of sections about the project or paper rather than its topic. Group `last` extends to the document's end.
_BOILERPLATE_HEADING = re.compile(
    r"[\W\d]*(?:install(?:ation|ing)?\b.{0,30}|building\b.{0,20}|(?:how to )?contribut\w+|licen[sc](?:e|ing)"
    r"|acknowledge?ments?|credits|sponsors|support|getting help|code of conduct|citing.{0,20}"
    r"|requirements|dependencies|development|(?:running )?test(?:s|ing)|develop"
    r"|contact|community|authors|documentation|related work"
    r"|(?P<last>change ?log|changes|change history|release (?:notes|information|history)"
    r"|(?:appendix \w )?gnu free documentation license))\W*"
)
_TOPIC_STATEMENT = re.compile(
    r"^(?!it |there |that |if )(?:[^\s,]+ ){1,6}(?:\([^()]{1,40}\) )?"
    r"(?:is (?:an?|the|yet another)|provides|aims to|lets you) "
    r"|\bwe (?:present|propose|introduce|describe)\b"
    r"|^this (?:\w+ ){1,3}(?:describes|presents|proposes|introduces|explains|covers|implements|contains|attempts)\b"
)
_MAX_HEADING_WORDS = 8
LEAD_SENTENCES = 8  # counting terminated sentences only


def find_topic_statement(texts: list[str], is_candidate: NDArray[np.bool_]) -> list[int]:
    """Return the index of the first leading candidate that states the document's topic, as a list of 0 or 1 items."""
    indices = np.flatnonzero(is_candidate)[:LEAD_SENTENCES].tolist()
    return [index for index in indices if _TOPIC_STATEMENT.search(texts[index])][:1]


def find_headings(document: Document, terminated: NDArray[np.bool_], lengths: Integers) -> NDArray[np.bool_]:
    """Return a [sentences] mask of the headings that have no heading `Block`, as when the input is a sentence list."""
    mask = ~terminated & (lengths <= _MAX_HEADING_WORDS)
    for i in np.flatnonzero(mask):
        sentence = document.sentences[i]
        mask[i] = sentence[0] not in "-*•" and sentence[-1] not in ",;:" and ": " not in sentence
    return mask


def find_boilerplate(document: Document, texts: list[str], headings: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return a [sentences] mask of the sentences under a boilerplate heading, either a block or one of `headings`."""
    mask = _find_boilerplate_sections(document.sections)
    starts = np.flatnonzero(headings).tolist()
    for start, end in pairwise([*starts, len(texts)]):
        if match := _BOILERPLATE_HEADING.fullmatch(texts[start]):
            # First in the document or directly after a heading, it is the title or a table-of-contents entry.
            if match["last"] and start > 0 and not headings[start - 1]:
                mask[start:] = True
                break
            mask[start:end] = True
    return mask


def _find_boilerplate_sections(sections: Sequence[tuple[str, ...]]) -> NDArray[np.bool_]:
    """Return a [sentences] mask of the sentences in a section with a boilerplate heading, such as "License"."""
    matches = {name: _BOILERPLATE_HEADING.fullmatch(name.lower()) for path in set(sections) for name in path}
    mask = np.array([any(matches[name] for name in path) for path in sections])
    final_names = {name for name, match in matches.items() if match and match["last"]}
    if start := next((index for index, path in enumerate(sections) if final_names.intersection(path)), 0):
        mask[start:] = True
    return mask
