"""English sentence boundaries: nupunkt with a custom abbreviation list, and corrections to its output."""

import re
from functools import cache
from typing import Any

# nupunkt's bundled model was trained on legal text, and treats "me.", "day." and "story." as abbreviations.
_ABBREVIATIONS = (
    "mr mrs ms mx messrs dr prof rev fr hon st sr jr gov sen rep reps pres gen col lt maj capt cpl sgt pvt pfc spc adm "
    "cmdr brig det insp supt atty jan feb apr aug sep sept oct nov dec inc ltd co corp bros dept univ assn ave blvd rd "
    "mt ft vs v etc approx cf al fig figs eq eqs sec ch vol pp ph.d e.g i.e a.m p.m u.s calif fla ariz "
    "colo conn mich minn okla tenn eg ie viz esp incl excl resp govt asst assoc mme mlle msgr supp intl natl "
    "lieut cllr suppl exh"
)
# Abbreviations only before a number, because they are rare or are also ordinary words.
_NUMBER_PREFIXES = (
    "no nos p art arts mar jun jul para paras sect chap tab ref refs eqn pt pg ver ext tel est ca c max min op "
    "app thm def alg ex rm apt ste rs nr cl sch reg ed mon tue tues wed thu thur thurs fri"
)
# Words that start a new sentence after an abbreviation.
_STARTERS = "the|he|she|it|they|we|i|you|this|that|these|there|but|however|his|her|their|so"

_POSSIBLE_ABBREVIATIONS = frozenset(f"{_ABBREVIATIONS} {_NUMBER_PREFIXES}".split())
# After two letters, or after a word and a space as in tokenized text. The first 12 characters may be an enumerator.
_PERIOD_BEFORE_CAPITAL = re.compile(r"\.(?<=.{13})(?:(?<=[A-Za-z]{2}\.)|(?<=[A-Za-z\d] \.))(?= [\"“]?[A-Z])")
_SPEECH_TAG = re.compile(r" (?:\w+ ){0,2}?(?:said|says|asked|asks|replied|shouted|yelled|wrote|added)\b")
_NUMBERED = re.compile(rf"(?i)\b(?:{_NUMBER_PREFIXES.replace(' ', '|')})\. [(\[]?(?:\d|(?-i:[IVX]{{2,}}\b))")
_DOTTED = re.compile(rf"(?i)(?<=\b[a-z]\.[a-z]\.) (?!\W{{0,9}}(?:{_STARTERS})\b)")
_UNIT = re.compile(r"\d ?[a-z]{1,4}\. [a-z]$")
_NAME_CONTINUATION = re.compile(r"(?<=[a-z][!?]) [a-z]")
_DAYS = "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|January|February|March|April|May|June|July|August|[A-Z][a-z]+ber"
# Capitalized words that start a sentence, and are never part of a name.
_OPENERS = (
    "The|She|It|They|We|You|This|That|These|Those|There|But|However|His|Her|Their|Its|Our|My|Many|Most|Some|Nobody|When"
    "|After|If|In|On|At|As|For|Then|Now|What|Although|While|Both|All|Later"
)
_FINITE_VERB = (
    r"(?!united|based|led\b)[a-z]{2,}ed|was|were|is|are|has|have|had|will|rose|fell|grew|began|came|went|took|gave|said"
)
_BRAND = re.compile(
    rf"(?<=Panic!) At The|(?:(?<=Yahoo!)|(?<=Jeopardy!)|(?<=\bYum!)|(?<=\bE!)) (?!(?:{_OPENERS})\b)[A-Z]"
)
_SHORT_WORD_BEFORE_LOWERCASE = re.compile(r"(?:^|[ (])[A-Za-z][a-z]{1,3}(?<![aeiouy])\. (?!ht|ww)[a-z]{2}")
_ABBREVIATION_BEFORE_CAPITAL = re.compile(
    r"\.(?:(?<=[ .][A-Zm]\.)|(?<=etc\.|Inc\.|Ltd\.|orp\.| Co\.| [JS]r\.|Ave\.|lvd\.| Rd\.))(?= [A-Z])"
)
_FINAL_ABBREVIATION = re.compile(
    # A time, unless a day or a time zone follows, or the sentence starts with it.
    rf"(?<=[a-z] )\d[\d:.]{{0,4}} ?(?i:[ap]\.m|b\.c|a\.d)\."
    rf"(?= (?!{_DAYS}|Eastern|Central|Pacific|Mountain|[A-Z]\w+ (?:[Tt]ime|[A-Z]))"
    r"[A-Z][a-z])"
    # A letter that names a category and is not an initial.
    r"|\b(?i:vitamin|hepatitis|plan|type|group|grade|class|series|appendix|annex|exhibit|option|section|table|figure"
    r"|phase|model|war|building|block|gate|terminal|size|factor|point|generation) [A-Z]\.(?= [A-Z][a-z])"
    # A country that ends a phrase, before a subject and its verb. "The U.S. Navy said" names an organization.
    r"|\b(?:in|to|from|across|outside|throughout|into|for|within|inside|left|visited|entered|reached)"
    r" the (?:U\.S|U\.K|U\.S\.A|E\.U)\."
    r"(?= (?!Army|Navy|Senate|Congress|House|Embassy|Government|Treasury|Open|Constitution|Capitol|Marines|Parliament"
    rf"|Military|Mint|Census|Midwest|South|West|Northeast|Southwest)[A-Z][a-z]+ (?:{_FINITE_VERB})\b)"
    rf"|\b(?:Inc|Ltd|Corp|Co|Jr|Sr|Ave|Blvd|Rd|D\.C|N\.Y|L\.A)\.(?= [A-Z][a-z]+ (?:{_FINITE_VERB})\b)"
    rf"|(?:\b(?:Inc|Ltd|Corp|Co|Jr|Sr|Ave|Blvd|Rd)|[ .][A-Z])\.(?= (?:{_OPENERS}),? [A-Za-z\d])"
    r"|\betc\.(?= [A-Z][a-z])"
)
_TIME_PREPOSITION = re.compile(r"(?:^|[.!?] )(?:At|By|Around|About|Before|After|From|Until) (?:about |around )?$")


def find_english_ends(text: str) -> list[int]:
    """Return the ascending offsets at which sentences end in the single-line `text`."""
    # Punkt treats a lowercase word as a continuation, so lowercased text is passed to it in uppercase.
    is_lowercased = text.islower() and len(capitals := text.upper()) == len(text)
    masked, certain_ends = _mask_certain_ends(capitals if is_lowercased else text)
    if certain_ends and not any(map(masked[:-1].__contains__, ".!?…")):
        return [*certain_ends, len(text.rstrip())]
    ends = {end for _, end in _load_tokenizer().span_tokenize(masked)}
    ends = {end for end in ends if not _DOTTED.match(text, end) and not _continues_sentence(text, end, is_lowercased)}
    if not is_lowercased:
        ends -= _find_unlisted_abbreviations(text, ends)
    ends.update(
        match.end()
        for match in _ABBREVIATION_BEFORE_CAPITAL.finditer(text)
        if _is_final_abbreviation(text, match.end())
    )
    return sorted(ends.union(certain_ends))


def _mask_certain_ends(text: str) -> tuple[str, list[int]]:
    """Return `text` with a comma for each period that certainly ends a sentence, and the offsets of those ends.

    Punkt and the corrections, which are slow, then examine only the other terminators.
    """
    ends = []

    def mask_period(match: re.Match[str]) -> str:
        word = text[text.rfind(" ", 0, match.start()) + 1 : match.start()]
        if word and (not word.isalpha() or word.lower() in _POSSIBLE_ABBREVIATIONS):
            return "."
        ends.append(match.end())
        return ","

    return _PERIOD_BEFORE_CAPITAL.sub(mask_period, text), ends


def _find_unlisted_abbreviations(text: str, ends: set[int]) -> set[int]:
    """Return the `ends` between a word of 2 to 4 letters and a lowercase letter, if other sentences are capitalized."""
    before_lowercase = {end for end in ends if text[end + 1 : end + 2].islower()}
    matched = {end for end in before_lowercase if _SHORT_WORD_BEFORE_LOWERCASE.search(text, max(end - 6, 0), end + 3)}
    return matched if matched == before_lowercase and text.lstrip('"“ ')[:1].isupper() else set()


def _is_final_abbreviation(text: str, end: int) -> bool:
    for match in _FINAL_ABBREVIATION.finditer(text, max(end - 30, 0), end + 50):
        if match.end() == end:
            return not _TIME_PREPOSITION.search(text[max(match.start() - 20, 0) : match.start()])
    return False


def _continues_sentence(text: str, end: int, is_lowercased: bool) -> bool:
    following = text[end + 1 : end + 2]
    if following.isdigit() or following in "([IVX":
        word = max(text.rfind(" ", max(end - 8, 0), end), end - 8, 0)
        if (numbered := _NUMBERED.search(text, word, end + 6)) and numbered.start() < end:
            return True
    if not is_lowercased:
        if not following.islower():
            return text[end - 1] == "!" and _BRAND.match(text, end) is not None
        if _UNIT.search(text[max(end - 8, 0) : end + 2]):
            return True
        # "Oklahoma! arrives". In chat, where a sentence may start in lowercase, the previous word is lowercase too.
        return (
            bool(_NAME_CONTINUATION.match(text, end)) and text[max(end - 30, 0) : end].rpartition(" ")[2][0].isupper()
        )
    # Continuations in lowercased text: an ellipsis, or a quoted question followed by its speech tag.
    last = text[max(end - 3, 0) : end]
    quoted = last[-1] in "\"'”’" and ("?" in last or "!" in last)
    return last.endswith(("..", "…")) or (quoted and _SPEECH_TAG.match(text, end) is not None)


@cache
def _load_tokenizer() -> Any:
    from nupunkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters(abbrev_types=set(_ABBREVIATIONS.split()), sent_starters=set(_STARTERS.split("|")))
    return PunktSentenceTokenizer(parameters, include_common_abbrevs=False)
