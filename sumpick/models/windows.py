"""Extractor inputs: a document's sentences, packed into as many encoder windows as necessary."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.models.encoder import Encoder
from sumpick.runtime.streams import batch_by_token_count, iterate_batches
from sumpick.text.terms import Terms
from sumpick.text.words import find_word_spans
from sumpick.types import Document

Arrays = dict[str, NDArray]
STATISTIC_COUNT = 6
_SENTENCE_BATCH_SIZE = 256  # bounds memory: an encoding is much larger than its ids


def make_windows(
    encoder: Encoder, document: Document, window: int, locate_words: bool, max_windows: int | None = None
) -> Arrays:
    """Return the input arrays for a non-empty `document`, in at most `max_windows` windows.

    `tokens` and `segments` have shape [tokens], with CLS and SEP around each sentence. `windows` contains the window
    lengths, `starts` [sentences] the index of each CLS, and `words` [words] the index of each word's first token. `cut`
    is 1 if any text was truncated.
    """
    cls_id, sep_id = encoder.cls_sep_ids
    if cls_id is None or sep_id is None or encoder.backend is None:
        raise UserError(f"An extractor requires a fast tokenizer with CLS and SEP tokens; {encoder.name} has none.")
    rows, first_tokens, token_count = [], [], 0
    for sentences in iterate_batches(document.sentences, _SENTENCE_BATCH_SIZE):
        for sentence, encoding in zip(sentences, encoder.encode_with_offsets(sentences), strict=True):
            rows.append(np.array([cls_id, *encoding.ids[: window - 2], sep_id], np.int32))
            token_count += len(encoding)
            if locate_words:
                word_starts = [start for start, _ in find_word_spans(sentence, document.language)]
                first_tokens.append(np.searchsorted([end for _, end in encoding.offsets], word_starts, "right"))
    windows = list(batch_by_token_count([len(row) for row in rows], window))[:max_windows]
    rows = rows[: windows[-1].stop]
    lengths = np.array([len(row) for row in rows])
    starts = lengths.cumsum() - lengths
    arrays = {
        "tokens": np.concatenate(rows),
        "segments": np.concatenate([np.arange(w.stop - w.start) % 2 for w in windows]).repeat(lengths),
        "windows": np.array([lengths[w].sum() for w in windows]),
        "starts": starts,
        "cut": np.array([lengths.sum() - 2 * len(rows) < token_count]),
    }
    if locate_words:
        offsets = zip(first_tokens, starts, lengths, strict=False)
        arrays["words"] = np.concatenate([start + np.minimum(first + 1, size - 1) for first, start, size in offsets])
    return {name: values.astype(np.int32) for name, values in arrays.items()}


def truncate_document(document: Document, arrays: Arrays) -> Document:
    """Return `document` restricted to the sentences that `arrays` contains."""
    count = len(arrays["starts"])
    return document if count == len(document.spans) else replace(document, spans=document.spans[:count])


def compute_term_features(terms: Terms, words: NDArray) -> Arrays:
    """Return the term, sentence and two token indices of each word or bigram occurrence, and term statistics.

    `statistics` has shape [terms * STATISTIC_COUNT]. These are document-level features that no window provides.
    """
    count = len(words)
    bigram_starts = np.flatnonzero(np.diff(terms.sentences[:count]) == 0)
    first = np.full(terms.size, len(terms.lengths))
    np.minimum.at(first, terms.ids, terms.sentences)
    frequency = np.log(terms.sum_by_term())
    unigrams = np.arange(len(terms.vocabulary))
    unigram_ids = np.concatenate([np.stack([unigrams, unigrams], axis=1), terms.pairs])
    statistics: Sequence[NDArray] = (
        frequency,
        frequency[unigram_ids].min(axis=1),
        frequency[unigram_ids].max(axis=1),
        np.log(terms.sum_by_term(1 / (1.0 + terms.sentences))) / 2 + 1,
        np.log1p(first) - 2,
        np.full(terms.size, np.log(max(count, 1) / 500)),
    )
    return {
        "terms": terms.ids.astype(np.int32),
        "sentences": terms.sentences.astype(np.int32),
        "left": np.concatenate([words, words[bigram_starts]]),
        "right": np.concatenate([words, words[bigram_starts + 1]]),
        "bigram": (np.arange(terms.size) >= len(unigrams)).astype(np.int32),
        "statistics": np.stack(statistics, axis=1).astype(np.float32).ravel(),
    }
