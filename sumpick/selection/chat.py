"""Removal of the parts of a language model's reply that are no claims: its preamble, headings and sign-off."""

import re
from functools import cache, lru_cache

_SUMMARY = (
    r"(?:summar\w+|overview|recap|(?:key|main) (?:points|facts)|takeaways|highlights|tl;?dr|gist|keywords"
    r"|résumé|zusammenfassung|resumen)"
)
_PRESENTATION = (
    r"(?:based on [^.:\n]{0,40})?"
    r"(?:(?:here|below|the following)(?:['’]s| is| are| you go)|voici|hier ist|aquí (?:tienes|está))\b"
)
_CLAUSE = r"[^.!:\n]{0,120}"
_PREAMBLES = (
    r"<think>(?s:.*?)</think>",
    r"(?:sure(?: thing)?|certainly|of course|absolutely|ok(?:ay)?|got it|no problem|(?:great|good) question)"
    r"[,.!:](?: so\b,?)?",
    rf"{_PRESENTATION}(?:{_CLAUSE}:|{_CLAUSE}{_SUMMARY}{_CLAUSE}(?:[.!\n]|$))",
    rf"i(?:['’]d|['’]ll|['’]ve| would| can| will) {_CLAUSE}(?:summari[sz]|happy to help){_CLAUSE}[.!:\n]",
    rf"(?:[\w-]+ ){{0,2}}{_SUMMARY}(?: (?:of|in) {_CLAUSE})?[*_]*:|{_SUMMARY}[*_]*\n",
)
# A heading is followed by more text. A bold line that ends as a sentence does is not one.
_HEADING = r"(?m)^ *(?:#{1,6} .*|\*\*[^*\n]*[^*\n.!?]\*\*:? *)\n\s*(?=\S)"
_SIGN_OFF = (
    r"[.!?\n][\s*_]*(?i:(?:i )?hope (?:this|that) (?:summary )?helps|(?:please )?let me know if you"
    r"|would you like (?:me|a|more)\b|is there anything else|feel free to ask)[^.!?\n]*\W*$"
)


@lru_cache(maxsize=2048)
def strip_chat(text: str) -> str:
    """Return `text` without its preamble, heading lines and sign-off. The result is empty if it has nothing else."""
    preamble, heading, sign_off = _compile_patterns()
    if "\n" in text:
        text = heading.sub("", text)
    if match := preamble.match(text):
        text = text[match.end() :]
    while match := sign_off.search(text):
        text = text[: match.start() + 1]
    return text.strip()


@cache
def _compile_patterns() -> tuple[re.Pattern[str], ...]:
    """Return the preamble, heading and sign-off patterns. They are compiled on first use, to keep start-up fast."""
    preamble = rf"(?i)(?:[\s*_#]*+(?:{'|'.join(_PREAMBLES)})[*_]*+(?:\s+|$|(?<=[\n>])))+"
    return tuple(map(re.compile, (preamble, _HEADING, _SIGN_OFF)))
