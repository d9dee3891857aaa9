from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from rouge_score.tokenizers import DefaultTokenizer

from sumpick.errors import UserError
from sumpick.text.cache import WordCache
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms
from sumpick.text.words import WordTokenizer, check_language, find_word_spans, tokenize_words

from tests.helpers.texts import LATIN, OTHER, SEPARATORS, make_random_text


def test_latin_tokens_match_rouge_score():
    reference_tokenizer = DefaultTokenizer(use_stemmer=True)
    for seed in range(300):
        text = make_random_text(seed, LATIN + SEPARATORS)
        assert tokenize_words(text) == tokenize_words(text, "en") == reference_tokenizer.tokenize(text)
        assert tokenize_words(text + " 字") == [*reference_tokenizer.tokenize(text), "字"]


@pytest.mark.parametrize("language", [None, "de", "tr", "zh"])
def test_word_spans_match_tokens(language):
    for seed in range(200):
        text = make_random_text(seed, LATIN + OTHER + SEPARATORS if seed % 2 else LATIN[:5] + SEPARATORS[:15])
        actual = [tokenize_words(text[start:end], language) for start, end in find_word_spans(text, language)]
        assert actual == [[word] for word in tokenize_words(text, language)]


def test_other_scripts_and_languages_are_tokenized():
    assert tokenize_words("Cats, Привет! 你好 नमस्ते ที่นี่") == ["cat", "привет", "你", "好", "नमस्ते", "ที่", "นี่"]
    assert (
        tokenize_words("Die Häuser", "de")
        == tokenize_words("die Ha\u0308user", "de")
        == tokenize_words("die Haus", "de")
    )
    assert tokenize_words("ＡＩ模型", "zh") == ["ai", "模", "型"]


def test_unknown_language_is_rejected():
    for call in (
        check_language,
        lambda code: tokenize_words("a", code),
        lambda code: make_document(["a"], language=code),
    ):
        with pytest.raises(UserError, match="'german'"):
            call("german")


def test_terms_count_words_and_bigrams_within_sentences():
    for seed in range(50):
        document = make_document(make_random_text(seed, ["a ", "b ", "c ", "字", ". ", "\n\n"]))
        terms = compute_terms(document)
        names = [*terms.vocabulary, *((terms.vocabulary[a], terms.vocabulary[b]) for a, b in terms.pairs)]
        tokens = [tokenize_words(sentence) for sentence in document.sentences]
        expected = Counter((i, term) for i, row in enumerate(tokens) for term in [*row, *pairwise(row)])
        entries = zip(*terms.to_sparse_counts(np.ones(len(terms.ids), dtype=bool)), strict=True)
        assert {(row, names[column]): count for row, column, count in entries} == expected


@pytest.mark.parametrize("tokenize", [WordTokenizer(), WordTokenizer("de"), WordTokenizer(keeps_whole_words=True)])
def test_tokenize_texts_matches_separate_calls(tokenize):
    for seed in range(200):
        pieces = [*LATIN, *SEPARATORS, "İ", "e\u0301", *([], [], OTHER, ["\0"])[seed % 4]]
        texts = [make_random_text(10 * seed + index, pieces) for index in range(seed % 5)]
        assert tokenize.tokenize_texts(texts) == list(map(tokenize, texts))


def test_word_cache_is_bounded():
    cache = WordCache(str.upper, max_size=3)
    assert [(cache[word], len(cache)) for word in "abacd"] == [("A", 1), ("B", 2), ("A", 2), ("C", 3), ("D", 1)]
