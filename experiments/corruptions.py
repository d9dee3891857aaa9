"""Seeded corruptions of a faithful sentence, which are the negative examples of the support network."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import tokenize_words

# Each maps a pattern to its possible replacements.
_NEGATION_REMOVALS = {
    r"\b(?:won['’]t|wo n't)": ["will"],
    r"\b(?:can['’]t|cannot|ca n't)": ["can"],
    r"\b(?:did|does|do)(?: not| ?n['’]t) ": [""],
    r"(?<!wo)(?<!ca)(?<! )(?: not| ?n['’]t| never| no longer| nicht)\b": [""],
    r"\b[Nn]o (?=[a-z])": ["", "a ", "some "],
    r"\bwithout\b": ["with"],
    r"\b(?:[Nn]obody|[Nn]o one|[Nn]one|nothing)\b": ["some", "many"],
    r"\b(?:failed|refused)(?= to)": ["managed", "agreed"],
    r"\bun(?=able|likely|aware|known|clear|harmed|affected)|\bk(?=ein)": [""],
    r"\bn(?:e |['’])(\w+) (?:pas|jamais)": [r"\1"],
}
_NEGATION_INSERTIONS = {
    r"\b(is|are|was|were|has|have|had|would|could|should)\b": [r"\1 not", r"\1 not", r"\1n't", r"\1 never"],
    r"\b(will|can|may|must)\b": [r"\1 not", r"\1 never", r"\1 no longer"],
    r"(?<=[a-z] )([a-z]{3,})ed\b": [r"did not \1", r"didn't \1", r"never \1ed", r"failed to \1", r"un\1ed"],
    r"(?<=[a-z] )([a-z]{3,})s(?= (?:the|a|an|to|that|his|her|he|she|it)\b)": [r"does not \1", r"doesn't \1"],
    r"(?<=[a-z][ds] )(?:an?|some) ": ["no "],
    r"\b(ist|sind|war|wurde|hat)\b": [r"\1 nicht"],
    r"\b(est|sont|ont|sera|était)\b": [r"n'\1 pas"],
}
_NAME = re.compile(r"\b[A-ZÀ-Þ][\w-]+(?: [A-ZÀ-Þ][\w-]+)*")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*|\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve)\b")
_WORD = re.compile(r"\b[a-z]{4,}\b")
_PROTECTED_WORD = re.compile("un|fail|refus|reject|den[iy]|cannot|no|longer|nicht|kein|jamais")
_PHRASE_START = re.compile(r" (?=(?:in|on|at|for|with|from|after|during|because|when|while|which|who) )")
_REPLACEMENT_RATES = (0, 0.15, 0.3, 0.45, 0.6)
_CONNECTIVES = (", and ", " and ", ", but ", ", while ", ", though ", ", so ", " after ")
_CHAT_SENTENCES = """Sure!
Certainly!
Here is a summary of the article:
Here's a concise summary of the text:
Of course!
Sure, here are the key points:
I hope this helps!
Let me know if you want more detail.
Would you like me to expand on it?
Below is a brief overview of the document.""".splitlines()
_REFUSALS = """I'm sorry, I can't help with that.
I cannot summarize this document.
Please provide the text.
I am unable to assist with this request.
There is no article to summarize.""".splitlines()


def has_negation(sentence: str) -> bool:
    return any(re.search(pattern, sentence) for pattern in _NEGATION_REMOVALS)


@cache
def _is_content_word(word: str) -> bool:
    return not STOP_WORDS.issuperset(tokenize_words(word))


def paraphrase_sentences(rng: random.Random, sentences: Sequence[str], synonyms: Mapping[str, list[str]]) -> str:
    """Return one sentence that joins `sentences`, with phrases dropped or moved and words replaced.

    A word becomes one of its `synonyms`, or an unknown word. Names, numbers and negations are not replaced.
    """
    rate, clauses = rng.choice(_REPLACEMENT_RATES), []
    for sentence in sentences:
        first, *others = _PHRASE_START.split(sentence.rstrip(" ."))
        phrases = [first, *(phrase for phrase in others if rng.random() > rate or has_negation(phrase))]
        if len(phrases) > 1 and rng.random() < rate:
            phrases.insert(0, phrases.pop())
        clauses.append(" ".join(phrases))

    def replace_word(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() >= rate or not _is_content_word(word) or _PROTECTED_WORD.match(word) or _NUMBER.match(word):
            return word
        return rng.choice(synonyms[word]) if synonyms.get(word) and rng.random() < 0.6 else f"zq{word}"

    text = clauses[0]
    for clause in clauses[1:]:
        is_name = _is_content_word(clause.partition(" ")[0])
        text += rng.choice(_CONNECTIVES) + (clause if is_name else clause[:1].lower() + clause[1:])
    return _WORD.sub(replace_word, text) + "."


@dataclass(frozen=True)
class Corrupter:
    """Corrupts the sentences of one document's summary. `unrelated` is a sentence about another document.

    A method returns its argument unchanged if it does not apply.
    """

    rng: random.Random
    document: str
    unrelated: str

    def flip_negation(self, sentence: str) -> str:
        rules = _NEGATION_REMOVALS if has_negation(sentence) else _NEGATION_INSERTIONS
        if not (matches := [(match, rules[rule]) for rule in rules for match in re.finditer(rule, sentence)]):
            return sentence
        match, replacements = self.rng.choice(matches)
        return sentence[: match.start()] + match.expand(self.rng.choice(replacements)) + sentence[match.end() :]

    def exchange_names(self, sentence: str) -> str:
        return self._exchange_matches(sentence, _NAME)

    def exchange_numbers(self, sentence: str) -> str:
        return self._exchange_matches(sentence, _NUMBER)

    def replace_name(self, sentence: str) -> str:
        return self._replace_match(sentence, _NAME)

    def replace_number(self, sentence: str) -> str:
        return self._replace_match(sentence, _NUMBER)

    def replace_word(self, sentence: str) -> str:
        return self._replace_match(sentence, _WORD)

    def splice_clause(self, sentence: str) -> str:
        """Return `sentence` with its end replaced by the end of `unrelated`."""
        words, others = sentence.split(), self.unrelated.split()
        return " ".join(words[: self.rng.randint(0, len(words))] + others[len(others) // 3 :])

    def replace_with_unrelated(self, sentence: str) -> str:
        return self.unrelated

    def truncate_sentence(self, sentence: str) -> str:
        words = sentence.split()
        ends = [i + 1 for i, word in enumerate(words[:-1]) if word in ("the", "a", "of", "to", "and", "in", "that")]
        return " ".join(words[: self.rng.choice(ends)]) if ends else sentence

    def replace_with_chat(self, sentence: str) -> str:
        return self.rng.choice(_CHAT_SENTENCES + _REFUSALS)

    def shuffle_words(self, sentence: str) -> str:
        words = sentence.rstrip(".").split()
        return " ".join(self.rng.sample(words, len(words))) + self.rng.choice(["", "."]) if len(words) > 5 else sentence

    def list_keywords(self, sentence: str) -> str:
        """Return the content words of `sentence` or of the document's opening, in their order or shuffled."""
        rng, text = self.rng, self.rng.choice([sentence, self.document[: self.rng.randint(100, 600)]])
        words, fraction = re.findall(r"\w[\w,.-]*\w", text), rng.uniform(0.5, 1)
        is_english = not all(map(_is_content_word, words))
        keywords = [w for w in words if (_is_content_word(w) if is_english else len(w) > 3) and rng.random() < fraction]
        if rng.random() < 0.3:
            keywords = [word for word in keywords if len(word) > 4]
        if rng.random() < 0.5:
            rng.shuffle(keywords)
        if rng.random() < 0.25:
            index = rng.randint(0, len(keywords))
            keywords[index:index] = rng.sample("the of in to a and for was on".split(), rng.randint(2, 6))
        separator = rng.choice([" ", " ", ", ", "; "])
        return separator.join(keywords[:30]) + rng.choice(["", "."]) if len(keywords) > 4 else sentence

    def _find_matches(self, text: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        """Return the matches of `pattern`, except stop words and words capitalized only to start a sentence."""
        matches = [match for match in pattern.finditer(text) if _is_content_word(match[0])]
        return [m for m in matches if pattern is not _NAME or f" {m[0].lower()}" not in self.document]

    def _exchange_matches(self, sentence: str, pattern: re.Pattern[str]) -> str:
        if len(matches := self._find_matches(sentence, pattern)) < 2:
            return sentence
        a, b = sorted(self.rng.sample(matches, 2), key=re.Match.start)
        if sentence[a.end() : b.start()].strip() in ("and", "or", ","):  # the members of a list are interchangeable
            return sentence
        return sentence[: a.start()] + b[0] + sentence[a.end() : b.start()] + a[0] + sentence[b.end() :]

    def _replace_match(self, sentence: str, pattern: re.Pattern[str]) -> str:
        """Return `sentence` with one match replaced by another, usually from the document."""
        start = self.rng.randrange(max(len(self.document) - 1000, 1))
        text = self.unrelated if self.rng.random() < 0.25 else self.document[start : start + 1000].partition(" ")[2]
        words = set(sentence.lower().split())
        others = [m[0] for m in self._find_matches(text, pattern) if words.isdisjoint(m[0].lower().split())]
        if not others or not (matches := self._find_matches(sentence, pattern)):
            return sentence
        match = self.rng.choice(matches)
        return sentence[: match.start()] + self.rng.choice(others) + sentence[match.end() :]


Corruption = Callable[[Corrupter, str], str]

# Each corruption's probability of being tried on a sentence.
FACTUAL_CORRUPTIONS: dict[Corruption, float] = {
    Corrupter.flip_negation: 0.5,
    Corrupter.exchange_names: 0.7,
    Corrupter.exchange_numbers: 1.0,
    Corrupter.replace_name: 0.8,
    Corrupter.replace_number: 1.0,
    Corrupter.replace_word: 0.1,
    Corrupter.splice_clause: 0.25,
    Corrupter.replace_with_unrelated: 0.1,
    Corrupter.truncate_sentence: 0.05,
    Corrupter.replace_with_chat: 0.05,
}
FLUENCY_CORRUPTIONS: dict[Corruption, float] = {Corrupter.shuffle_words: 0.15, Corrupter.list_keywords: 0.3}
