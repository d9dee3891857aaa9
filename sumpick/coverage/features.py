"""Input features of the light model: counts, positions, punctuation, and a hash key for each word.

Stored weights were trained on exactly these columns. No feature depends on letter case, which many corpora lack.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.batch import DocumentBatch, Ranges, ScriptType
from sumpick.text.terms import Terms
from sumpick.text.words import is_default_language
from sumpick.types import Document

Arrays = dict[str, NDArray]

COLUMNS = {"document": 7, "sentences": 24, "token_features": 6, "words": 14, "pairs": 6}
"""Column count of each feature table. "words" has a row for each distinct word, "pairs" for each distinct bigram."""

NO_KEY = -1
"""Key of a word that always maps to the unknown-word embedding."""

# Size and position features are clipped, so that a book stays within the training distribution.
_MAX_WORDS, _MAX_POSITION = 20_000, 200
_ARTICLE_WORDS = 2000  # a longer document's counts are scaled down to this size
_ARTICLE_SENTENCES = 80
MIN_SENTENCE_WORDS = 6
_MIN_STOP_WORD_FRACTION = 0.2  # for English. English prose has about 0.5, and other languages under 0.1
_PUNCTUATION_CLASSES = ('"“”«»„「」', ":：", "?？", "!！", "(（[")
OPENING_QUOTES = "\"'“‘«„「『`"
_TERMINATORS = ".!?。！？\"'”’»)"


def detect_script_type(document: Document, terms: Terms) -> ScriptType:
    records, tokens = terms.word_records, terms.ids[: terms.lengths.sum()]
    stop_word_count = np.count_nonzero(records["is_stop"][tokens]) if is_default_language(document.language) else 0
    if stop_word_count >= _MIN_STOP_WORD_FRACTION * len(tokens):
        return "english"
    return "characters" if 2 * np.count_nonzero(records["length"][tokens] == 1) > len(tokens) else "words"


def compute_log_size(word_counts: NDArray | np.integer) -> NDArray:
    """Return log(min(`word_counts`, `_MAX_WORDS`) / 500), where 500 is the word count of a short article."""
    return np.log(np.minimum(word_counts, _MAX_WORDS) / 500)


def compute_features(batch: DocumentBatch, fade: float | NDArray = 0.0) -> Arrays:
    """Return a flattened table for each key of `COLUMNS`, and index arrays.

    "sizes" is a flattened [documents, 3] table of each document's number of sentences, words and pairs. All positions
    are offset by `fade` × the sentence count above `_ARTICLE_SENTENCES`, which weakens the lead bias.
    """
    builder = _FeatureBuilder(batch, fade)
    tables = {
        "document": builder.build_document(),
        "sentences": builder.build_sentences(),
        "token_features": builder.build_tokens(),
        "words": builder.build_words(),
        "pairs": builder.build_pairs(),
    }
    return flatten_tables(tables) | {
        "keys": get_word_keys(batch.word_records, builder.is_english),
        "sizes": np.array([batch.sentences.counts, batch.words.counts, batch.pairs.counts], np.int32).T.ravel(),
        "lengths": batch.tokens.counts.astype(np.int32),
        "tokens": batch.token_words.astype(np.int32),
        "pair_ids": batch.bigram_pairs.astype(np.int32),
        "pair_words": batch.pair_words.astype(np.int32).ravel(),
    }


def flatten_tables(tables: Mapping[str, Sequence[NDArray]]) -> Arrays:
    """Return each list of columns as a flattened, row-major float32 table."""
    return {name: np.array(columns, np.float32).T.ravel() for name, columns in tables.items()}


def get_word_keys(records: NDArray[np.void], is_english: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the vocabulary key of each word. A non-English word and an English word never share an embedding."""
    return np.where(is_english, records["key"], records["non_english_key"]).astype(np.int64)


def _find_punctuation(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Return a [punctuation classes, texts] mask of whether each text contains a character of each class."""
    mask, joined = np.zeros((len(_PUNCTUATION_CLASSES), len(texts)), bool), "".join(texts)
    for row, characters in zip(mask, _PUNCTUATION_CLASSES, strict=True):
        for character in filter(joined.__contains__, characters):
            row |= [character in text for text in texts]
    return mask


def _compute_positions(sentences: Ranges, is_complete: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the number of complete sentences before each sentence, so that titles and bylines do not count."""
    is_unpunctuated = sentences.average_rows(is_complete) < 0.25  # such as a transcript
    return sentences.count_preceding(is_complete | sentences.repeat_values(is_unpunctuated))


class _FeatureBuilder:
    """Statistics shared by the feature tables. Each `build_` method returns a table's columns, of about unit scale."""

    def __init__(self, batch: DocumentBatch, fade: float | NDArray) -> None:
        self.batch, self.texts, self.ids = batch, batch.texts, batch.token_words
        words, records, sentences = batch.words, batch.word_records, batch.sentences
        self.counts, self.pair_counts = (np.bincount(ids).astype(float) for ids in (self.ids, batch.bigram_pairs))
        scales = np.minimum(1, _ARTICLE_WORDS / batch.token_counts)
        self.scale = words.repeat_values(scales)
        self.log_counts = np.log1p((self.counts - 1) * self.scale)
        self.log_pair_counts = np.log1p((self.pair_counts - 1) * batch.pairs.repeat_values(scales))
        self.first, self.last = np.full(len(records), len(self.texts)), np.zeros(len(records), np.intp)
        np.minimum.at(self.first, self.ids, batch.tokens.owners)
        np.maximum.at(self.last, self.ids, batch.tokens.owners)
        self.is_new = self.first[self.ids] == batch.tokens.owners

        is_unspaced = words.repeat_values(np.array([script == "characters" for script in batch.scripts]))
        letters = np.where(is_unspaced, 1.0, records["length"])
        mean_letters = words.sum_rows(letters * self.counts) / batch.token_counts
        self.relative_size = np.minimum(letters / words.repeat_values(mean_letters), 3)
        self.is_english, self.is_number = words.repeat_values(batch.is_english), records["is_number"].copy()
        # In other languages written with spaces, function words are the short ones.
        self.is_stop = np.where(self.is_english, records["is_stop"], (self.relative_size < 0.75) & ~self.is_number)
        self.is_grammar, self.is_personal = (records[name] & self.is_english for name in ("is_grammar", "is_personal"))
        self.has_personal = batch.tokens.sum_rows(self.is_personal[self.ids]) > 0

        self.punctuation = _find_punctuation(self.texts)
        self.terminated = np.array([text[-1] in _TERMINATORS for text in self.texts])
        offsets = (fade * np.maximum(sentences.counts - _ARTICLE_SENTENCES, 0)).astype(np.intp)
        positions = _compute_positions(sentences, self.terminated & (batch.tokens.counts >= MIN_SENTENCE_WORDS))
        self.position = np.minimum(positions + sentences.repeat_values(offsets), _MAX_POSITION)
        self.scaled_position = np.log1p(self.position) / 2 - 1

    def build_document(self) -> list[NDArray]:
        batch, log_size = self.batch, compute_log_size(self.batch.token_counts)
        sizes = log_size, np.maximum(log_size, 0), np.log(batch.token_counts / batch.sentences.counts / 20)
        fractions = map(batch.sentences.average_rows, (self.has_personal, *self.punctuation[:2]))
        return [*sizes, batch.is_english, *fractions]

    def build_sentences(self) -> list[NDArray]:
        batch, average, is_content = self.batch, self.batch.tokens.average_rows, ~self.is_stop
        lengths, index = batch.tokens.counts, batch.sentences.enumerate_rows()
        count = batch.sentences.repeat_values(batch.sentences.counts)
        content, content_log_counts = is_content[self.ids], (is_content * self.log_counts)[self.ids]
        return [
            self.scaled_position,
            self.position == 0,
            self.position == 1,
            index / count - 0.5,
            1 / (count - index),
            np.log((lengths + 1) / 20),
            lengths < 8,
            *self.punctuation,
            np.array([text[0] in OPENING_QUOTES for text in self.texts]),
            ~self.terminated,
            np.log1p([text.count(",") for text in self.texts]),
            self.has_personal,
            4 * average(content) - 2,
            4 * average(self.is_number[self.ids]),
            4 * average(self.is_new & content),
            4 * average(self.is_new * content_log_counts),
            2 * average(content_log_counts),
            4 * average((is_content & (self.first != self.last))[self.ids]) - 1,
            4 * average((is_content & (self.position[self.first] < 2))[self.ids] & ~self.is_new),
            np.log1p(np.bincount(batch.bigram_sentences, (self.pair_counts > 1)[batch.bigram_pairs], len(lengths))),
        ]

    def build_tokens(self) -> list[NDArray]:
        tokens = self.batch.tokens
        offset = tokens.enumerate_rows()
        remaining = tokens.repeat_values(tokens.counts) - offset
        repeated = np.zeros(len(offset) + 1)  # of the bigram that ends at each token
        repeated[1:][remaining > 1] = self.log_pair_counts[self.batch.bigram_pairs]
        return [np.log1p(offset) - 2, offset == 0, 1 / remaining, self.is_new, repeated[1:], repeated[:-1]]

    def build_words(self) -> list[NDArray]:
        batch, repeat_values = self.batch, self.batch.words.repeat_values
        discounted_counts = np.bincount(self.ids, batch.tokens.repeat_values(1 / (1 + self.position)))
        token_counts = repeat_values(np.minimum(batch.token_counts, _ARTICLE_WORDS))
        sentence_counts = repeat_values(batch.sentences.counts)
        return [
            self.log_counts,
            self.counts == 1,
            np.log(self.counts * self.scale * 500 / token_counts).clip(-3, np.inf) / 2,
            np.log(discounted_counts * self.scale).clip(-6, np.inf) / 2 + 1,
            self.scaled_position[self.first],
            self.position[self.first] == 0,
            (self.last - repeat_values(batch.sentences.starts)) / sentence_counts - 0.5,
            (self.last - self.first) / sentence_counts,
            self.is_stop,
            self.is_stop * self.log_counts,
            self.is_grammar,
            self.is_personal,
            self.is_number,
            self.relative_size - 1,
        ]

    def build_pairs(self) -> list[NDArray]:
        first, second = self.batch.pair_words.T.copy()
        return [
            self.log_pair_counts,
            self.pair_counts == 1,
            np.log(self.pair_counts / self.counts[first]).clip(-6, np.inf) / 2,
            np.log(self.pair_counts / self.counts[second]).clip(-6, np.inf) / 2,
            self.is_stop[first],
            self.is_stop[second],
        ]
