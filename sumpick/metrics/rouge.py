"""ROUGE-1, -2 and -Lsum: rouge-score's stemmed F1, from 0 to 100, without splitting words at non-ASCII letters."""

import itertools
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rouge_score_rs.rouge_scorer import RougeScorer

from sumpick.errors import UserError
from sumpick.metrics.long_lsum import compute_long_lsum
from sumpick.metrics.references import Combine, Reference, check_combine, format_signature, replace_separators
from sumpick.text.detection import has_other_letters
from sumpick.text.sentences import to_sentence_lines
from sumpick.text.words import check_language, needs_whole_words, tokenize_whole_words, tokenize_words
from sumpick.version import __version__

Texts = str | Iterable[str]
"""One summary, or a list or column of summaries."""

References = str | Iterable[Reference]
"""A reference, or a list of references, for each prediction."""

ROUGE_KEYS = ("rouge1", "rouge2", "rougeLsum")
MAX_WORD_PAIRS = 20_000_000_000
"""Limit on prediction words × reference words, to which the time of ROUGE-Lsum is proportional."""

_MAX_TABLE_CELLS = 10**8  # product of the character counts; limits the scorer's LCS table to 100 MB


def rouge(
    predictions: Texts, references: References, language: str | None = None, *, combine: Combine = "best"
) -> NDArray[np.float64]:
    """Return F1 with shape [pairs, 3], ordered as `ROUGE_KEYS`. A text without newlines is sentence-split first.

    `predictions` and `references` are paired by index. A single string is scored against all `references`.
    """
    return rouge_in_full(predictions, references, language, combine=combine)[..., 2]


def rouge_in_full(
    predictions: Texts,
    references: References,
    language: str | None = None,
    *,
    combine: Combine = "best",
    keys: Sequence[str] = ROUGE_KEYS,
) -> NDArray[np.float64]:
    """Return precision, recall and F1 with shape [pairs, keys, 3]. `keys` may also include sentence-level `rougeL`.

    The best reference is selected by F1 for each key separately, as in rouge-score's `score_multi`.
    """
    check_language(language)
    check_combine(combine)
    if unknown := set(keys) - {*ROUGE_KEYS, "rougeL"}:
        raise UserError(f"`keys` must be among {', '.join(ROUGE_KEYS)} and rougeL, got {min(unknown)!r}.")
    rows: list[Any] = []
    for prediction, group in _pair_inputs(predictions, references):
        results = [_score_pair(prediction, reference, language, tuple(keys)) for reference in group]
        if len(results) == 1:
            rows.append(results[0])
        elif combine == "mean":
            rows.append(np.mean(results, axis=0))
        else:
            rows.append([max(scores, key=lambda score: score[2]) for scores in zip(*results, strict=True)])
    return 100 * np.array(rows, dtype=np.float64).reshape(-1, len(keys), 3)


def format_rouge_signature(
    language: str | None, systems: Iterable[Texts], references: Sequence[Reference], combine: Combine = "best"
) -> str:
    """Return the signature of `rouge` on `systems`. If `language` is None, it includes the detected tokenization."""
    rules = language or "default"
    if language is None:
        pairs = ((text, ref) for texts in systems for text, group in _pair_inputs(texts, references) for ref in group)
        modes = {needs_whole_words(pair) for pair in pairs if any(map(has_other_letters, pair))}
        rules += "|words:" + ("mixed" if len(modes) == 2 else "whole" if True in modes else "english")
    suffix = format_signature(references, combine)
    return f"rouge|f1|stem:yes|lang:{rules}|lsum:lines-or-split{suffix}|sumpick:{__version__}"


def _pair_inputs(predictions: Texts, references: References) -> Iterable[tuple[str, list[str]]]:
    predicted = [_check_summary(*item, "predictions") for item in enumerate(_to_list(predictions, "predictions"))]
    groups = [
        [_check_summary(index, text, "references") for text in (_is_list(item) and list(item)) or [item]]
        for index, item in enumerate(_to_list(references, "references"))
    ]
    if isinstance(predictions, str) and groups:
        groups = [list(itertools.chain.from_iterable(groups))]
    if len(predicted) != len(groups):
        raise UserError(
            f"`predictions` has {len(predicted):,} summaries, but `references` has {len(groups):,}. "
            "Pass one reference, or one list of references, for each prediction."
        )
    return zip(predicted, groups, strict=True)


def _is_list(value: object) -> bool:
    """Return whether `value` is an ordered collection. A DataFrame or dict iterates over keys; a set is unordered."""
    return isinstance(value, Iterable) and not (isinstance(value, str | Mapping | Set) or hasattr(value, "columns"))


def _to_list(texts: Any, name: str) -> list[Any]:
    if isinstance(texts, str):
        return [texts]
    if not _is_list(texts):
        raise UserError(f"`{name}` must be a string, a list of strings or a column, got {type(texts).__name__}.")
    return list(texts)


def _check_summary(index: int, item: object, name: str) -> str:
    if not isinstance(item, str):
        raise UserError(f'`{name}[{index}]` contains {item!r:.60}. Each summary must be a string; use "" for none.')
    return item


@cache
def _get_scorer(keys: tuple[str, ...]) -> RougeScorer:
    return RougeScorer(list(keys), use_stemmer=False)


def _score_pair(prediction: str, reference: str, language: str | None, keys: tuple[str, ...]) -> list[Sequence[float]]:
    keep_words = needs_whole_words((prediction, reference), language)
    predicted, target = _stem_text(prediction, language, keep_words), _stem_text(reference, language, keep_words)
    if len(predicted) * len(target) <= _MAX_TABLE_CELLS:
        scores = _get_scorer(keys).score(target, predicted)
        return [scores[key] for key in keys]
    sentences = [[line.split() for line in text.split("\n")] for text in (predicted, target)]
    prediction_words, reference_words = (sum(map(len, text)) for text in sentences)
    if prediction_words * reference_words > MAX_WORD_PAIRS:
        raise UserError(
            f"The reference {reference[:40]!r}... has {reference_words:,} words and its prediction {prediction_words:,}"
            f", but ROUGE-Lsum supports a product of at most {MAX_WORD_PAIRS:,}. Score shorter texts."
        )
    scores = _get_scorer(("rouge1", "rouge2")).score(target, predicted)
    # ROUGE-L equals ROUGE-Lsum with each text as a single sentence.
    for key, texts in {"rougeLsum": sentences, "rougeL": [[predicted.split()], [target.split()]]}.items():
        if key in keys:
            f1 = compute_long_lsum(*texts)
            hits = f1 * (prediction_words + reference_words) / 2
            scores[key] = (hits / max(prediction_words, 1), hits / max(reference_words, 1), f1)
    return [scores[key] for key in keys]


@lru_cache(maxsize=256)
def _stem_text(text: str, language: str | None, keep_words: bool) -> str:
    lines = to_sentence_lines(unicodedata.normalize("NFC", replace_separators(text)), language).split("\n")
    return "\n".join([_stem_line(line, language, keep_words) for line in lines])


@lru_cache(maxsize=1024)
def _stem_line(line: str, language: str | None, keep_words: bool) -> str:
    # Cached because a pool's candidates share sentences. The scorer drops characters outside a-z and 0-9, so
    # non-ASCII words are hex-encoded.
    tokens = tokenize_whole_words(line) if keep_words else tokenize_words(line, language)
    return " ".join([word if word.isascii() else "0x" + word.encode().hex() for word in tokens])


def clear_stem_caches() -> None:
    """Clear the stemming caches, so that each benchmark repetition does the full work."""
    _stem_text.cache_clear()
    _stem_line.cache_clear()
