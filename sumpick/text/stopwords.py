"""Stemmed English stop words, listed from the closed word classes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.text.words import is_default_language, tokenize_words

_GRAMMAR = "the a an of to in on at for with from by and after is was has have been be will his her s"
_PERSONAL = "i me my we our you your"
_OTHER = """mine myself us ours yours yourself he him himself she hers herself it its itself they them their theirs
    themselves this that these those there here what which who whom whose when where how why while whether
    but however also because if though although or nor not no as than then so
    am are were being had having do does did done can could may might must shall should would
    m re ve ll d t n don didn doesn isn wasn ca wo
    about above across against along among around before behind below between beyond down during into near off
    onto out over since through toward towards under until up upon within without
    all another any both each either every few many more most much neither other others own same several some
    such again already always even ever never now often only quite rather still too yet
    said says told added asked think know really very just yes oh well like lot thing things got get going
    mr mrs ms"""

GRAMMAR = frozenset(tokenize_words(_GRAMMAR))
"""Function words that occur in nearly every summary."""

PERSONAL = frozenset(tokenize_words(_PERSONAL))

STOP_WORDS = GRAMMAR | PERSONAL | frozenset(tokenize_words(_OTHER))

STOP_WORD_FORMS = frozenset(f"{_GRAMMAR} {_PERSONAL} {_OTHER}".split())
"""`STOP_WORDS` before stemming."""


def is_stop_word(
    vocabulary: Sequence[str], language: str | None, among: frozenset[str] = STOP_WORDS
) -> NDArray[np.bool_]:
    """Return a [words] mask of the stemmed `vocabulary` words in `among`; all False unless `language` is English."""
    stop_words = among if is_default_language(language) else frozenset()
    return np.fromiter(map(stop_words.__contains__, vocabulary), bool, len(vocabulary))
