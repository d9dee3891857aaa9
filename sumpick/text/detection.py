"""Detection of English among texts with non-ASCII letters, which English has only in names and loanwords."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

# Frequent words. Those in `_SHARED` are frequent both in English and in another language.
_ENGLISH = """the and of with that this these those from has have had been were are would could should which who whose
    what when where why how they their them there she his him you your our its it not but after before about into
    out up than more most some other said says say new first one two three year years people while during against
    between through because does did can being only now just off back down"""
_SHARED = "a an as at all also be by do for he her i if in is me my no on or over so to under was we will"
_OTHER = """der die das und ist nicht ein eine einen einem einer dem den des mit von zu zum zur auf aus bei nach im sich
    sind wird werden wurde auch wie oder ich wir sie er es le la les un une du et est dans pour sur avec qui que ne
    pas au aux ce cette il elle ils ont sont se sa ses el los las una del en por para con su sus y de da dos um uma em
    ao foi di che della gli het een niet zijn och att av og ikke til som ett ja ei je na ve jsou byl jak ale od po nie
    jest dla przez bir bu ile ve daha az egy hogy nem cu yn yr"""
_LOANWORDS = """café naïve naïvely naïveté résumé cliché clichéd fiancé fiancée décor début déjà à façade protégé
    protégée entrée exposé attaché soirée matinée née sauté sautéed purée soufflé rosé crème brûlée crêpe pâté canapé
    touché passé risqué blasé communiqué émigré élite rôle régime débâcle détente château doppelgänger über jalapeño
    piñata niño niña piña açaí coöperate"""

_WEIGHTS = dict.fromkeys(_ENGLISH.split(), 2.0) | dict.fromkeys(_OTHER.split(), -1.0)
_SHARED_WORDS = frozenset(_SHARED.split())
_LOANWORD_FORMS = frozenset(word + ending for word in _LOANWORDS.split() for ending in ("", "s"))
_NON_ENGLISH_THRESHOLD = -4.0
_WORD = re.compile(r"[^\W\d_]+")
_NON_ASCII_LETTER = re.compile(r"[^\0-\x7f](?<=\w)")  # testing the range first is faster
_PREFIX_LENGTH = 5000  # characters; enough to classify a text


def has_other_letters(text: str) -> bool:
    """Return whether `text` has a non-ASCII letter or digit, which rouge-score would drop."""
    return not text.isascii() and _NON_ASCII_LETTER.search(unicodedata.normalize("NFC", text)) is not None


def is_english(texts: Sequence[str]) -> bool:
    """Return whether the English scores of `texts` sum to >= 0, and each exceeds `_NON_ENGLISH_THRESHOLD`."""
    weights = [_score_english(text[:_PREFIX_LENGTH]) for text in texts]
    return sum(weights) >= 0 and min(weights, default=0) > _NON_ENGLISH_THRESHOLD


@lru_cache(maxsize=256)
def _score_english(text: str) -> float:
    """Return a score that is positive for English and negative for another language."""
    total, hint_count = 0.0, 0
    names, common_words = set(), set()
    for word in _WORD.findall(unicodedata.normalize("NFC", text)):
        lower = word.lower()
        if word.isascii():
            total += _WEIGHTS.get(lower, 0)
            hint_count += lower in _SHARED_WORDS or lower.endswith(("s", "ed", "ing"))
        elif lower in _LOANWORD_FORMS or not word.isalpha():
            continue
        elif not word[0].isupper():
            common_words.add(lower)
        elif not lower.replace("é", "e").isascii():  # English keeps the é of names such as Pelé
            names.add(lower)
    if total > 0 and text.islower():  # any word of lower-cased English may be a name
        names, common_words = common_words, set()
    return total + 0.5 * min(hint_count, 3) - 0.5 * len(names) - 1.5 * len(common_words)
