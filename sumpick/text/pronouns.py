"""Rule-based detection of English sentences that depend on the preceding sentence for a pronoun's antecedent."""

import re

from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import tokenize_words

_WORD = re.compile(r"[^\W_]+")
_DEMONSTRATIVE = re.compile(
    r"\W*(?:(?:but|and|so|then|yet|now|however)\W+)?"
    r"(?:this(?! (?:week|month|year|morning|season))|that|these|those(?! who)|such|both|neither"
    r"|the (?:two|pair|couple|latter))\b",
    re.IGNORECASE,
)
_PRONOUN_CLASSES = {
    **dict.fromkeys(("he", "him", "his", "she", "her", "hers"), "person"),
    **dict.fromkeys(("they", "them", "their", "theirs"), "plural"),
    **dict.fromkeys(("it", "its"), "thing"),
}
_PERSON_NOUNS = frozenset(
    """man woman boy girl child baby teen teenager mother father mom dad wife husband son daughter brother sister friend
    widow student teacher doctor nurse driver pilot officer soldier suspect victim witness judge lawyer spokesman
    spokeswoman president minister mayor senator governor leader manager boss coach player star actor actress singer
    author artist owner worker customer patient passenger user person old""".split()
)
_PLURAL_WORDS = frozenset("and people police men women children couple family team staff crew group".split())
# A capitalized word after one of these is a place, a date or an organization more often than a person.
_NON_PERSON_PREFIXES = frozenset("in at on from to near across outside since last next the a an".split())
_ADVERBIALS = frozenset(
    """monday tuesday wednesday thursday friday saturday sunday today yesterday meanwhile later earlier instead
    afterwards besides furthermore moreover nevertheless overall""".split()
)
# An object pronoun cannot refer to the subject of its own clause, as in "Chelsea signed him".
_OBJECT_PRONOUNS, _MIN_OBJECT_DISTANCE = ("him", "them"), 5


def needs_antecedent(sentence: str, common_words: frozenset[str]) -> bool:
    """Return whether `sentence` starts with a demonstrative, or has a pronoun with no possible antecedent before it.

    `common_words` has the words that occur in lower case in the document, and therefore are not names.
    """
    if _DEMONSTRATIVE.match(sentence):
        return True
    first_mentions: dict[str, int] = {}
    previous, is_name = "", False
    for index, word in enumerate(_WORD.findall(sentence)):
        lower = word.lower()
        if (pronoun_class := _PRONOUN_CLASSES.get(lower)) and not word.isupper():
            distance = index - first_mentions.get(pronoun_class, index)
            if distance < (_MIN_OBJECT_DISTANCE if lower in _OBJECT_PRONOUNS else 1):
                return True
            first_mentions[pronoun_class] = -_MIN_OBJECT_DISTANCE
        is_adverb = lower in _ADVERBIALS or (index == 0 and sentence.startswith(f"{word},") and lower.endswith("ly"))
        is_content = not is_adverb and not STOP_WORDS.issuperset(tokenize_words(lower))
        if not (word[0].isupper() and previous[:1].isupper() and index > 1):  # else the same name continues
            is_name = word.istitle() and is_content and previous.lower() not in _NON_PERSON_PREFIXES
        if lower in _PERSON_NOUNS or (is_name and lower not in common_words):
            first_mentions.setdefault("person", index)
        if lower in _PLURAL_WORDS or (is_content and lower.endswith("s")):
            first_mentions.setdefault("plural", index)
        if is_content:
            first_mentions.setdefault("thing", index)
        previous = word
    return False


def find_common_words(text: str) -> frozenset[str]:
    """Return the words that occur in lower case in `text`."""
    return frozenset(word for word in set(_WORD.findall(text)) if word.islower())
