"""The content words of a query, which determine whether it matches a document. They are not network features.

Function words are compared before stemming, because the stem of "mining" is the stop word "mine".
"""

import re
import unicodedata

from sumpick.text.stopwords import STOP_WORD_FORMS
from sumpick.text.words import WordTokenizer, is_default_language
from sumpick.types import Document

REQUEST_WORDS = "summarize summarise summary discuss discussion describe explain talk say tell mention please"

_FUNCTION_WORD_LISTS = {
    "ar": "في من على إلى عن مع ما ماذا متى أين كيف لماذا كم هل هو هي هذا هذه ذلك التي الذي أن إن كان كانت لا لم قد و "
    "أو لخص",
    "de": "der die das den dem des ein eine einen einem einer eines und oder aber nicht ist sind war waren wird werden "
    "wurde wurden hat haben hatte kann von vom zu zum zur mit auf aus bei nach in im an am um für über als auch dass "
    "sich ich du er sie es wir dies diese dieser dieses was wer wen wem wie wo wann warum worum welche welcher welches "
    "viel viele bitte fasse zusammen",
    "es": "el la los las lo un una unos unas de del a al en con por para sobre y o pero no es son era fue está están "
    "ha han hay se su sus le me este esta esto ese esa eso que qué quien quién cual cuál cuáles como cómo cuando "
    "cuándo donde dónde cuánto cuánta cuántos cuántas más resume",
    "fr": "le la les l un une des du de d à au aux en dans sur pour par avec et ou mais ne n pas est sont était a ont "
    "y se s sa son ses leur ce c cet cette ces ceci cela ça je j il elle on nous vous ils elles t que qu qui quoi quel "
    "quelle quels quelles où quand comment combien pourquoi plus résume résumez",
    "hi": "का की के को में से पर ने और या है हैं था थी थे यह वह इस उस एक क्या कौन कब कहाँ कैसे क्यों किस कितना कितनी कितने नहीं",
    "it": "il lo la i gli le l un uno una di del dello della dei degli delle dell a al alla da dal dalla in nel nella "
    "con su per e o ma non è sono era ha hanno si suo sua questo questa che chi cosa qual quale quali come dove quando "
    "quanto quanti perché più riassumi",
    "ja": "の は が を に へ と で も か す ま し た て い る な だ こ れ ど ん 何",
    "nl": "de het een van in op aan met voor naar bij over en of maar niet is zijn was waren wordt werd heeft hebben "
    "te er dat dit die deze ik je hij zij ze we wat wie waar wanneer waarom hoe hoeveel welk welke samen",
    "pt": "o a os as um uma de do da dos das em no na nos nas ao à com por para sobre e ou mas não é são era foi está "
    "tem se seu sua este esta isto isso que quem qual quais como onde quando quanto quantos mais resuma",
    "ru": "и а но или не в во на с со к о об от до из за по у для это этот эта он она оно они я мы вы его её их был "
    "была было были есть ли же что кто где когда как почему сколько какой какая какое какие",
    "tr": "bir bu şu o ve ile veya ama için gibi da de mi mı mu mü ne nedir neden nasıl nerede neresi kim kimdir hangi "
    "kaç kadar daha en çok olarak olan bunu özetle",
    "zh": "的 了 是 在 和 与 有 吗 呢 吧 啊 这 那 哪 什 么 谁 怎 为 个 些 我 你 他 她 它 们 不 也 都 请 把 被 里",
}
_FUNCTION_WORDS = {language: frozenset(words.split()) for language, words in _FUNCTION_WORD_LISTS.items()}
_UNSPACED = r"\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963])+")  # \w excludes Devanagari vowel signs
_SUMMARY_REQUEST = re.compile(
    r"(?i)\b(?:(?:give|write|provide)\b.{0,30})?\b(?:summary|overview|gist)\b|\btl;?dr\b|\bsum (?:\w+ )?up\b"
    r"|\b(?:main|key) (?:point|idea|takeaway)s?\b|\bbriefly\b"
    r"|\b(?:this|whole|entire|(?:summari[sz]e|(?<=summary )of) the)"
    r" (?:whole |entire )?(?:article|document|text|paper|page|meeting|conversation)\b"
)
_PREFIX_LENGTH = 2000  # characters; enough to identify a language
_MIN_FUNCTION_WORD_COUNT = 2  # distinct words; one may be an English homograph, such as "son"


def detect_function_words(document: Document) -> frozenset[str]:
    """Return the function words of `document.language`, or else of English and of the language that fits best."""
    if not is_default_language(document.language):
        return _FUNCTION_WORDS.get(document.language or "", frozenset())
    text = unicodedata.normalize("NFC", f"{document.query} {document.text[:_PREFIX_LENGTH]}")
    words = set(_WORD.findall(text.lower()))
    best = max(STOP_WORD_FORMS, *_FUNCTION_WORDS.values(), key=lambda forms: len(forms & words))
    is_detected = document.language is None and len(best & words) >= _MIN_FUNCTION_WORD_COUNT
    return STOP_WORD_FORMS | best if is_detected else STOP_WORD_FORMS


def find_content_words(document: Document, tokenize: WordTokenizer, function_words: frozenset[str]) -> set[str]:
    """Return the tokens of `document.query`, except `function_words` and the words that only request a summary.

    A capitalized function word is retained if the document uses it as a name, such as "WHO", "May" or "Will".
    """
    query = unicodedata.normalize("NFC", document.query or "").strip()

    def remove_function_word(match: re.Match[str]) -> str:
        word = match[0]
        if word.lower() not in function_words:
            return word
        is_acronym = len(word) > 1 and word.isupper()
        if word == "I" or not word[0].isupper() or not (match.start() or is_acronym or word == query):
            return " "
        is_speaker = any(word in block.speaker.split() for block in document.blocks if block.speaker)
        is_name = is_speaker or re.search(rf"\b{word}\b" if is_acronym else rf"[a-z,] {word}\b", document.text)
        return word if is_name else " "

    content = _WORD.sub(remove_function_word, _SUMMARY_REQUEST.sub(" ", query))
    return set(tokenize(content)) - set(tokenize(REQUEST_WORDS))
