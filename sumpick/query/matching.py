"""`QueryMatches`: the occurrences of a query's words in a document, and BM25 over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.batch import Ranges
from sumpick.coverage.estimate import Floats
from sumpick.query.content import REQUEST_WORDS, detect_function_words, find_content_words
from sumpick.text.stopwords import STOP_WORDS, is_stop_word
from sumpick.text.terms import Integers, Terms, index_terms
from sumpick.text.words import WordTokenizer, get_word_tokenizer, tokenize_words
from sumpick.types import Document

Mask = NDArray[np.bool_]

_IGNORED_WORDS = STOP_WORDS | frozenset(tokenize_words(REQUEST_WORDS))
_REPORTING_VERBS = frozenset(tokenize_words("say said ask think tell mention talk discuss suggest propose write"))
_MAX_QUERY_TERMS = 64  # words, and bigrams; bounds the size of the [query terms, sentences] matrices
_MIN_SIMILARITY = 0.4  # Dice coefficient of character trigrams
_MAX_INEXACT_SIMILARITY = 0.9
_MIN_MATCH_SIMILARITY = 0.3  # a rhyme, such as "cost" and "lost", is not a match on its own


@dataclass(frozen=True)
class QueryMatches:
    """The query's distinct content `words`, and where they occur.

    `similarities` [vocabulary] is each word's highest similarity to a query word. `counts` [query words, sentences]
    includes similar spellings, and `bigram_counts` is [query bigrams, sentences]. `heading_counts` [query words,
    sentences] and `heading_lengths` [sentences] describe the headings above each sentence, or else the title.
    `is_speaker` [sentences] is whether the query names the sentence's speaker.

    The other fields are not network features, and ignore function words. `has_content` is whether the query has a
    content word, and `has_match` whether one matches a sentence, a heading or a speaker. If the query names a speaker,
    `is_in_scope` [sentences] is False for the sentences of other speakers that match no content word.
    """

    words: tuple[str, ...]
    similarities: Floats
    counts: Floats
    bigram_counts: Floats
    heading_counts: Floats
    heading_lengths: Integers
    is_speaker: Mask
    has_content: bool
    has_match: bool
    is_in_scope: Mask

    def __bool__(self) -> bool:
        return self.has_match


def match_query(document: Document, terms: Terms) -> QueryMatches:
    """Return the matches of `document.query` in `terms`, which must come from `get_word_tokenizer`."""
    tokenize = get_word_tokenizer([document.text], document.language)
    tokens = tokenize(document.query or "")
    word_ids = dict(zip(terms.vocabulary, range(len(terms.vocabulary)), strict=True))
    words = list(dict.fromkeys(tokens))
    is_ignored = is_stop_word(words, document.language, _IGNORED_WORDS)
    words = [word for word, ignored in zip(words, is_ignored, strict=True) if not ignored] or words
    words = sorted(words, key=word_ids.__contains__, reverse=True)[:_MAX_QUERY_TERMS]

    bigrams = [
        word_ids[first] * len(word_ids) + word_ids[second]
        for first, second in dict.fromkeys(pairwise(tokens))
        if first in word_ids and second in word_ids and (first in words or second in words)
    ]
    is_bigram = np.array(bigrams[:_MAX_QUERY_TERMS])[:, None] == terms.pairs[:, 0] * len(word_ids) + terms.pairs[:, 1]

    is_speaker, label_lengths = _match_speakers(document, tokenize, tokens)
    # A speaker label is not content: "Industrial Designer:" must not match the query "design".
    is_text = _mask_labels(terms, label_lengths) if label_lengths.any() else None
    similarities = compute_similarities(words, terms.vocabulary)
    heading_counts, heading_lengths = _match_headings(document, tokenize, words)

    function_words = detect_function_words(document)
    content = find_content_words(document, tokenize, function_words)
    # A function word of the document matches only exactly: "theme" must not match "them".
    is_function_word = is_stop_word(terms.vocabulary, None, _stem_words(function_words, tokenize))
    is_similar = similarities >= np.where(is_function_word, 1, _MIN_MATCH_SIMILARITY)
    is_found = (count_by_sentence(terms, is_similar, mask=is_text) > 0) | (heading_counts >= _MIN_MATCH_SIMILARITY)
    is_found[[word not in content for word in words]] = False
    is_named = is_speaker
    if is_speaker.any():  # the article in "Is there a ferry?" does not name the speaker "A"
        is_named = is_speaker & _match_speakers(document, tokenize, [t for t in tokens if t in content])[0]
    is_heading = bool(words) and (heading_counts >= 1).all(axis=0).any()  # such as the query "Discussion"
    # "What did Anna say?" requests her turns, and not those that mention her.
    subjects = {first for first, second in pairwise(tokens) if second in _REPORTING_VERBS}
    is_related = is_found[[word not in subjects for word in words]].any(axis=0)
    return QueryMatches(
        tuple(words),
        similarities.max(axis=0, initial=0),
        count_by_sentence(terms, similarities, mask=is_text),
        count_by_sentence(terms, is_bigram, len(word_ids), is_text),
        heading_counts,
        heading_lengths,
        is_speaker,
        has_content=bool(content),
        has_match=bool(is_found.any() or is_named.any() or is_heading),
        is_in_scope=is_named | is_related | ~is_named.any(),
    )


@lru_cache(maxsize=32)
def _stem_words(words: frozenset[str], tokenize: WordTokenizer) -> frozenset[str]:
    return frozenset(tokenize(" ".join(words)))


def _mask_labels(terms: Terms, label_lengths: Integers) -> Mask:
    """Return whether each word and each bigram starts after its sentence's label, with shape [occurrences]."""
    counts = terms.lengths, np.maximum(terms.lengths - 1, 0)
    return np.concatenate([Ranges(lengths).enumerate_rows() >= label_lengths.repeat(lengths) for lengths in counts])


def _match_speakers(document: Document, tokenize: WordTokenizer, query: list[str]) -> tuple[Mask, Integers]:
    """Return whether `query` names the speaker of each sentence, and the word count of each sentence's label.

    A speaker is named by the full name, or else by a word of it that no other speaker has, such as a first name.
    """
    names = {speaker: tokenize(speaker) for speaker in {block.speaker for block in document.blocks} if speaker}
    if not names:
        return np.zeros(len(document.spans), bool), np.zeros(len(document.spans), np.intp)
    named = {speaker for speaker, name in names.items() if name and f" {' '.join(name)} " in f" {' '.join(query)} "}
    if not named:
        owners = ([speaker for speaker in names if word in names[speaker]] for word in set(query) - STOP_WORDS)
        named = {speakers[0] for speakers in owners if len(speakers) == 1}
    blocks = document.get_blocks(document.spans)
    label_lengths = [
        len(names[block.speaker]) if block.speaker and block.has_label and start == block.start else 0
        for block, (start, _) in zip(blocks, document.spans, strict=True)
    ]
    return np.array([block.speaker in named for block in blocks]), np.array(label_lengths, np.intp)


def list_headings(document: Document) -> list[str]:
    """Return the headings above each sentence as one string, or the title if there are none."""
    if not any(block.is_heading for block in document.blocks):
        return [""] * len(document.spans)
    title = document.title or ""
    return [", ".join(path) or title for path in document.sections]


def _match_headings(document: Document, tokenize: WordTokenizer, words: list[str]) -> tuple[Floats, Integers]:
    indices: dict[str, int] = {}
    rows = [indices.setdefault(heading, len(indices)) for heading in list_headings(document)]
    if not any(indices):
        return np.zeros((len(words), len(rows))), np.zeros(len(rows), np.intp)
    terms = index_terms(tokenize.tokenize_texts(list(indices)))
    return count_by_sentence(terms, compute_similarities(words, terms.vocabulary))[:, rows], terms.lengths[rows]


def count_by_sentence(terms: Terms, weights: NDArray, first_id: int = 0, mask: Mask | None = None) -> Floats:
    """Return the sum of each row of `weights` over each sentence's terms, with shape [rows, sentences].

    The columns of `weights` are the terms from `first_id` on. `mask` [occurrences] selects the occurrences.
    """
    is_matched = np.zeros(terms.size, bool)
    is_matched[first_id : first_id + weights.shape[1]] = weights.any(axis=0)
    indices = np.flatnonzero(is_matched[terms.ids] if mask is None else is_matched[terms.ids] & mask)
    shape = len(weights), len(terms.lengths)
    cells = np.arange(shape[0])[:, None] * shape[1] + terms.sentences[indices]
    sums = np.bincount(cells.ravel(), weights[:, terms.ids[indices] - first_id].ravel(), shape[0] * shape[1])
    return sums.reshape(shape).astype(np.float64, copy=False)


def compute_similarities(words: Sequence[str], vocabulary: Sequence[str]) -> Floats:
    """Return [words, vocabulary] similarities from 0 to 1, from shared character trigrams. Only equal words score 1.

    This matches inflections and compounds without a stemmer. A word with a digit matches only itself.
    """
    similarities = np.zeros((len(words), len(vocabulary)))
    if not similarities.size:
        return similarities
    (query_codes, query_owners), (codes, owners) = _encode_trigrams(words), _encode_trigrams(vocabulary)
    query_indices, indices = np.divmod(np.flatnonzero(query_codes[:, None] == codes), max(len(codes), 1))
    cells, counts = np.unique(query_owners[query_indices] * len(vocabulary) + owners[indices], return_counts=True)
    rows, columns = np.divmod(cells, len(vocabulary))
    dice = 2 * counts / (np.bincount(query_owners)[rows] + np.bincount(owners)[columns])
    values = np.minimum((dice - _MIN_SIMILARITY) / (1 - _MIN_SIMILARITY), _MAX_INEXACT_SIMILARITY)
    for row, column, value in zip(*(array[values > 0].tolist() for array in (rows, columns, values)), strict=True):
        if words[row] == vocabulary[column]:
            similarities[row, column] = 1
        elif not any(map(str.isdigit, words[row])):
            similarities[row, column] = value
    return similarities


def _encode_trigrams(words: Sequence[str]) -> tuple[NDArray[np.int64], Integers]:
    """Return an integer code for each character trigram of the space-padded `words`, and the index of its word."""
    points = np.frombuffer(f" {' '.join(words)} ".encode("utf-32-le"), np.uint32).astype(np.int64)
    is_space = points[1:-1] == ord(" ")
    return (points[:-2] << 42 | points[1:-1] << 21 | points[2:])[~is_space], is_space.cumsum()[~is_space]


def compute_idf(frequencies: NDArray, unit_count: int) -> Floats:
    """Return BM25's inverse document frequency of terms that occur in `frequencies` of `unit_count` units."""
    return np.log((unit_count + 1) / (np.minimum(frequencies, unit_count) + 0.5))


def compute_bm25(counts: Floats, lengths: NDArray, k1: float = 1.2, b: float = 0.75) -> Floats:
    """Return each term's BM25 score [terms, units], for `counts` [terms, units] in units of `lengths` words."""
    idf = compute_idf(np.minimum(counts, 1).sum(axis=1, keepdims=True), len(lengths))
    return idf * counts * (k1 + 1) / (counts + k1 * (1 - b + b * lengths / (lengths.mean() or 1)))
