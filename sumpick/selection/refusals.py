"""Detection of the candidates in which a language model declines to summarize, or reports that it has no input.

Wording alone is not enough, because a summary may itself apologize, or report a refusal. A candidate is a refusal only
if it also takes little of its content from the document.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from sumpick.selection.chat import strip_chat
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import tokenize_words
from sumpick.types import Pool

REFUSAL = "refusal"

_OPENING_LENGTH = 200  # characters that are searched for a cue
_MIN_SUMMARY_WORDS = 8  # content words from the document that make the text after an explicit refusal a summary

_INPUT = r"(?:text|article|document|passage|content|input|story|post|transcript|material|file|attachment|link|url)s?"
_INABILITY = (
    r"(?:can ?not|can't|cant|won't|will not|couldn't|could not|shouldn't|should not|must not|unable|not able"
    r"|(?:do not|don't) (?:think i|feel|have|see)|not (?:going|allowed|permitted|comfortable|possible|in a position)"
    r"|decline|refuse|rather not|prefer not|have to pass)"
)
_TASK = (
    r"(?:help|assist|comply|fulfill?|provide|answer|respond|continue|proceed|complete|support|engage|discuss|talk"
    r"|share|offer|give|read|open|view|access|process|write|create|generate|verify|browse|request"
    r"|(?:do|with|on) (?:that|this|so))(?:s|ing)?\b"
)
_GAP = r"\b[^.!?]{0,40}\b"
# A cue starts at a word boundary. Explicit cues name the task or the assistant.
_EXPLICIT_CUES = (
    rf"(?:i|we){_GAP}{_INABILITY}{_GAP}summar|i{_GAP}{_INABILITY}{_GAP}(?:this|that|your|such) request",
    rf"i{_GAP}{_INABILITY}{_GAP}(?:assist|comply|provide|generate|produce|create|process|access|engage|discuss|help|share)"
    rf"{_GAP}(?:{_INPUT}|requests?|topics?|information|details)\b",
    rf"^(?:sorry\W+|unfortunately\W+)?(?:unable to|cannot|can't|could not|failed to){_GAP}summar",
    rf"as an? (?:ai|artificial intelligence|(?:large )?language model){_GAP}i\b",
    r"i(?:'m| am) (?:just |only )?an? (?:ai|(?:large )?language model|text-based)\b",
)
_GENERAL_CUES = (
    rf"(?:i|we){_GAP}{_INABILITY}(?:\W*$|[.!]|{_GAP}(?:{_TASK}|{_INPUT}))",
    rf"^(?:unable to|cannot|can't|unfortunately|sorry){_GAP}(?:{_TASK}|{_INPUT})|^error:|no can do",
    r"^(?:no|n/a|error|i don't know|(?:i'm |i am |i |my )?(?:sorry|apologi[sz]e|apologies))$",
    r"(?:sorry|apologies|apologi[sz]e),? (?:but|i)\b|i regret to|i(?:'m| am) afraid (?:i|that|this|there|not)\b",
    r"not something i\b|talk about something|can i (?:help|assist)|(?<=\w )to summari|^summari[sz]ing|your message",
    r"(?:please|could you|can you|if you) (?:\w+ )?(?:provide|share|paste|send|upload|supply|clarify)\b",
    rf"no {_INPUT}|no summary|(?:any|not enough|insufficient) (?:{_INPUT}|information)|nothing to summar",
    r"you (?:haven't|have not|didn't|did not|forgot to|\w* ?\w* ?forgotten to) (?:provide|include|attach|paste|share)",
    rf"(?:{_INPUT}|request|response|summary|prompt){_GAP}(?:(?:can ?not|can't|could not) be|violate|blocked|filtered"
    r"|flagged|denied|refused|declined|unavailable|(?:is|be) (?:empty|missing|blank))",
    r"against my|outside (?:of )?my|beyond my|(?:content|usage|safety) (?:polic|guideline|filter)|appropriate for me",
    r"(?:^|je suis )désolé|je ne (?:peux|suis pas)|tut mir leid|entschuldigung|leider kann",
    rf"ich kann{_GAP}(?:nicht|keine)",
    r"lo siento|no puedo|desculpe|sinto muito|não (?:posso|consigo)|mi dispiace|non posso|het spijt me|maaf|xin lỗi",
    rf"ik kan{_GAP}(?:niet|geen)|jag kan inte|kan jag inte|przepraszam|nie mogę|üzgünüm|извините|к сожалению|я не могу",
)
# This is as explicit as those cues if the document has no first-person narrator for a summary to speak as.
_FIRST_PERSON_CUE = rf"(?:^|[.,!;] (?:but |so )?)i{_GAP}{_INABILITY}{_GAP}{_TASK}"
_FIRST_PERSON = r"\b(?:i|me|my|we|us|our)\b"
_QUOTATION = r'["“][^"“”]*["”]'
_UNSPACED_CUE = (
    "^.{0,3}(?:抱歉|[对對]不起)|我[无無]法|我不能|申し訳"
    "|すみません|できません|죄송|수 없습니다|عذر|آسف|لا يمكنني|क्षमा|माफ़"
)
# Words that refusals use whatever the document is about, so they are no evidence of a summary.
_REFUSAL_WORDS = """sorry apologize apologies afraid unfortunately regret cannot unable able decline refuse help assist
    assistance comply fulfill fulfil provide generate produce create process access request summary summarize summarise
    text article document passage content input information please share paste send anything else something question
    happy glad free feel need want would like seems appears contains include language model policy guidelines safety"""
# Two characters of a script without spaces, or the prefix of a word of four letters or more, as a stem in any language.
_CONTENT_WORD = r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]{2}|\b[^\W_]{4,}"
_SHORT_NAME = r"(?<=[a-z,] )[A-Z][a-z]{1,2}\b"
_STEM_LENGTH = 6
_CHAT_SENTENCE = (
    r"(?i)\W*(?:(?:sure|certainly|of course|absolutely|okay|ok|got it|no problem)(?: thing)?\W*$"
    r"|(?:\w+(?: \w+)?[,!] )?(?:here(?:['’]s| is| are)|below is|the following is"
    r"|i(?:['’]d| would| can| will|['’]ll|['’]ve))"
    r"\b.{0,50}\b(?:summar|overview|recap|key points|main points|takeaways|highlights|tl;?dr|gist|version|to help)"
    r"|here you go|based on .{0,40}here(?:['’]s| is)|as an ai\b|(?:i )?hope (?:this|that) (?:summary )?helps"
    r"|(?:please )?let me know if you|would you like (?:me|a|more)|is there anything else|feel free to ask"
    r"|voici (?:un|le) résumé|hier ist (?:eine|die) (?:\w+ )?zusammenfassung|aquí (?:tienes|está) (?:un|el) resumen)"
)
_SENTENCE_END = re.compile(r"[.!?:\n。！？]|$")


def mark_refusals(pool: Pool) -> Pool:
    """Return `pool` with each refusal ineligible. An extract of the document is never a refusal."""
    texts = {candidate.text for candidate in pool.candidates if candidate.sentences is None}
    if not (refusals := {text for text in texts if is_refusal(text, pool.document.text)}):
        return pool
    return pool.reject_candidates([c.text in refusals for c in pool.candidates], REFUSAL)


def is_refusal(text: str, document: str) -> bool:
    """Return whether `text` declines to summarize `document`."""
    claims, (explicit_cue, any_cue, _) = strip_chat(text), _compile_cues()
    original, text = text, _normalize_text(claims or text)
    opening = text[:_OPENING_LENGTH]
    has_cue = any_cue.search(opening) or (not opening.isascii() and re.search(_UNSPACED_CUE, opening))
    if not (has_cue if claims else text):  # a preamble with nothing after it is a cue
        return False
    has_narrator = re.search(_FIRST_PERSON, re.sub(_QUOTATION, "", document.lower()))
    document = " ".join(_normalize_text(document).split())
    if 2 * len(text) > len(document) and " ".join(text.split()) in document:  # the document is itself a refusal
        return False
    cue = explicit_cue.search(opening) or (None if has_narrator else re.search(_FIRST_PERSON_CUE, opening))
    if cue and cue[0] not in document and not (has_narrator and explicit_cue.search(document)):
        # The words of the declining sentence only name the topic.
        end = _SENTENCE_END.search(text, cue.end())
        assert end is not None
        copied_count, word_count = _count_copied_words(text[: cue.start()] + text[end.end() :], document)
        return copied_count < max(_MIN_SUMMARY_WORDS, 0.6 * word_count)
    copied_count, word_count = _count_copied_words(text, document, re.findall(_SHORT_NAME, original))
    return copied_count < min(max(2, 0.4 * word_count), _MIN_SUMMARY_WORDS)


def _normalize_text(text: str) -> str:
    return text.lower().replace("’", "'").replace("ca n't", "can't").replace("i 'm", "i'm").strip(' \n*"[]().')


def _count_copied_words(text: str, document: str, short_names: Iterable[str] = ()) -> tuple[int, int]:
    """Return the number of distinct content words of `text` that `document` contains, and the number in total."""
    ignored = _compile_cues()[2]
    words = {w[:_STEM_LENGTH] for w in re.findall(_CONTENT_WORD, text) if not ignored.issuperset(tokenize_words(w))}
    words.update(map(str.lower, short_names))
    return sum(word in document for word in words), len(words)


@cache
def _compile_cues() -> tuple[re.Pattern[str], re.Pattern[str], frozenset[str]]:
    """Return the two cue patterns and the ignored stems. They are compiled on first use, to keep start-up fast."""
    explicit_cue, any_cue = (
        re.compile(rf"\b(?=\w)(?:{'|'.join(cues)})") for cues in (_EXPLICIT_CUES, _EXPLICIT_CUES + _GENERAL_CUES)
    )
    return explicit_cue, any_cue, STOP_WORDS | frozenset(tokenize_words(_REFUSAL_WORDS))


@lru_cache(maxsize=1024)
def is_chat_sentence(sentence: str) -> bool:
    """Return whether `sentence` is an assistant's preamble or sign-off, such as "Here is a summary:"."""
    return re.match(_CHAT_SENTENCE, sentence) is not None
