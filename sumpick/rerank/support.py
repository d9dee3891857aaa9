"""`support`: how well a document supports a sentence or a candidate, from 0 to 1, whatever else is in the pool."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sumpick.coverage.backend import Array, Backend, Segments
from sumpick.coverage.features import Arrays
from sumpick.coverage.network import init_linear_layers
from sumpick.coverage.weights import read_arrays
from sumpick.rerank.alignment import FEATURE_COUNT, VECTOR_SIZE, Alignment, SourceIndex
from sumpick.rerank.claims import extract_claims, get_max_headline_length, is_keyword_list
from sumpick.rerank.tokens import CLASS_COUNT, has_english_function_words, is_english_document
from sumpick.runtime.streams import iterate_sized_batches
from sumpick.types import Document, Scores

SUPPORT_FILE = "model.support.safetensors"

_HIDDEN_SIZE = 32
_LAYER_SIZES = {
    "token": (FEATURE_COUNT, _HIDDEN_SIZE),
    "middle": (_HIDDEN_SIZE, _HIDDEN_SIZE),
    "token_out": (_HIDDEN_SIZE, 2),
}
_RISK_OFFSET = 3  # an untrained network gives a token a small risk
_MIN_CHECKED_TOKENS = 5  # a shorter candidate is never rejected by the network's outputs
_MAX_UNRELATED_FRACTION = 0.05  # of content tokens in the document
_MIN_LIST_FRACTION = 0.6  # the same; a summary in another language has no English function words either
_MAX_LIST_FLUENCY = 0.03
_FLUENCY_PRIOR = 1.5  # lists of words are rarer in use than in training
_LIST_LOGIT = -3  # a penalty, but not enough for a rejection
_BATCH_SIZE = 192  # sentences that are aligned together, which bounds memory
_CHARACTERS_PER_SENTENCE = 500  # of a document that count as one sentence towards `_BATCH_SIZE`
# A line break before a lowercase letter wraps a sentence. Initials and titles do not end one.
_SENTENCE_BREAK = re.compile(
    r"[.!?。！？\n](?:(?<=[。！？])|(?<=\n)\s*+(?![a-z])"
    r"|(?<!\n)(?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!Mrs\.)(?<!^\d\.)[\"”’')]*\s+)",
    re.MULTILINE,
)


class SentenceScores(NamedTuple):
    """Arrays [sentences] of the network's two outputs, and of the numbers of content tokens.

    `risks` is the negative log probability that a sentence agrees with the document. `fluency_logits` is the log odds
    that it is a sentence and not a list of words.
    """

    risks: Scores
    fluency_logits: Scores
    token_counts: Scores
    matched_counts: Scores

    @property
    def support(self) -> Scores:
        return np.exp(-self.risks - np.logaddexp(0, -self.fluency_logits))


class Assessment(NamedTuple):
    """The judgement of one candidate. `defect` is the reason to reject it, if any.

    `risk` is the Euclidean norm of its sentences' risks, so the worst one dominates, and `fluency` is the probability
    that it consists of sentences. `claims` is the text that was judged, from `extract_claims`.
    """

    risk: float = 0.0
    fluency: float = 0.0
    claims: str = ""
    defect: str | None = None

    @property
    def support(self) -> float:
        return 0.0 if self.defect else round(math.exp(-self.risk) * self.fluency, 9)


def split_candidate(text: str) -> list[str]:
    """Return the sentences of `text`. This is faster than `split_sentences`, and alignment tolerates its errors."""
    ends = [match.end() for match in _SENTENCE_BREAK.finditer(text)]
    return list(filter(None, (text[a:b].strip() for a, b in zip([0, *ends], [*ends, None], strict=True))))


def init_support_weights(seed: int = 0) -> Arrays:
    layers = init_linear_layers(_LAYER_SIZES, np.random.default_rng(seed))
    return layers | {"transitions": np.zeros((CLASS_COUNT**2, 1), np.float32)}


def read_support_weights(directory: Path) -> Arrays:
    def make_template(weights: Arrays) -> Arrays:
        count = len(weights["keys"])
        return init_support_weights() | {"keys": np.empty(count), "vectors": np.empty((count + 1, VECTOR_SIZE))}

    return read_arrays(directory, "a support network", make_template, SUPPORT_FILE)


def to_support_inputs(alignment: Alignment) -> Arrays:
    tokens = alignment.tokens
    return {
        "features": alignment.features,
        "token_counts": np.bincount(tokens.sentences, minlength=len(tokens.final_classes)),
        "transitions": tokens.transitions,
        "transition_counts": np.bincount(tokens.transition_sentences),
    }


def compute_support_outputs(
    weights: Mapping[str, Array], inputs: Arrays, backend: Backend, ends: Sequence[int] = ()
) -> tuple[Array, Array]:
    """Return the risks and the fluency logits, each [sentences, 1], for NumPy arrays or torch tensors.

    `ends` has the end token of each document, so that rounding does not depend on the other documents.
    """

    def apply_linear(name: str, values: Array) -> Array:
        return backend.linear(values, weights[name], weights[f"{name}_bias"], ends)

    count = len(inputs["token_counts"])
    tokens, transitions = (
        Segments(backend, np.arange(count).repeat(inputs[name]), count)
        for name in ("token_counts", "transition_counts")
    )
    states = backend.relu(apply_linear("token", backend.to_array(inputs["features"])))
    outputs = apply_linear("token_out", states + backend.relu(apply_linear("middle", states)))
    risks = tokens.sum_rows(backend.xp.log1p(backend.xp.exp((outputs[:, :1] - _RISK_OFFSET).clip(-30, 30))))
    fluency = tokens.sum_rows(outputs[:, 1:]) + transitions.sum_rows(weights["transitions"][inputs["transitions"]])
    return risks, fluency / backend.to_array(np.sqrt(inputs["transition_counts"], dtype=np.float32)[:, None])


def score_sentences(weights: Arrays, documents: Sequence[Document], groups: Sequence[Sequence[str]]) -> SentenceScores:
    """Return the concatenated scores of `groups`, which has a sequence of sentences for each of `documents`.

    A score depends only on its sentence and document.
    """
    parts = [np.zeros((4, 0))]
    sizes = [len(group) + len(d.text) // _CHARACTERS_PER_SENTENCE for d, group in zip(documents, groups, strict=True)]
    for indices in iterate_sized_batches(range(len(groups)), sizes, _BATCH_SIZE):
        source = SourceIndex([documents[i] for i in indices], weights)
        if len(indices) > 1:
            parts.append(_score_groups(weights, source, [groups[i] for i in indices]))
        else:
            chunks = batched(groups[indices[0]], _BATCH_SIZE, strict=False)
            parts += [_score_groups(weights, source, [chunk]) for chunk in chunks]
    return SentenceScores(*np.concatenate(parts, axis=1))


def _score_groups(weights: Arrays, source: SourceIndex, groups: Sequence[Sequence[str]]) -> Scores:
    """Return the fields of `SentenceScores` as a table [4, sentences]."""
    if not (sentences := list(chain.from_iterable(groups))):
        return np.zeros((4, 0))
    alignment = source.align_sentences(groups)
    inputs, ends = to_support_inputs(alignment), np.bincount(alignment.tokens.groups).cumsum().tolist()
    # In float64, the rounding errors that vary with the other sentences are negligible.
    inputs["features"] = inputs["features"].astype(np.float64, order="C")
    risks, logits = (values[:, 0] for values in compute_support_outputs(weights, inputs, Backend(), ends))
    counts = inputs["token_counts"]
    matched_counts = np.bincount(alignment.tokens.sentences, alignment.is_matched, len(sentences))
    logits = _correct_fluency_logits(logits, counts, sentences, alignment, source)
    return np.array([risks, logits, counts, matched_counts])


def _correct_fluency_logits(
    logits: Scores, token_counts: Scores, sentences: Sequence[str], alignment: Alignment, source: SourceIndex
) -> Scores:
    """Return `logits` [sentences], capped for evident lists of words. The network is trusted only in English."""
    tokens = alignment.tokens
    is_english = source.is_english[tokens.sentence_groups]
    is_english_list = np.bincount(tokens.sentences, alignment.is_listed, len(logits)) >= token_counts / 2
    lacks_function_words = np.bincount(tokens.sentences, tokens.follows_function_word, len(logits)) == 0
    is_other_list = lacks_function_words & source.has_function_words[tokens.sentence_groups]
    logits = np.where(is_english, logits + _FLUENCY_PRIOR, np.inf)
    for index in np.flatnonzero(np.where(is_english, is_english_list, is_other_list)).tolist():
        if token_counts[index] > get_max_headline_length(sentences[index]):
            logits[index] = min(logits[index], _LIST_LOGIT)
    return logits


def assess_candidates(
    weights: Arrays, documents: Sequence[Document], pools: Sequence[Iterable[str]]
) -> list[dict[str, Assessment]]:
    """Return the `Assessment` of each distinct text of each pool, and of its claims.

    `pools` has the texts of each of `documents`. Each distinct sentence of a pool is scored once.
    """
    claims = [{t: extract_claims(t, d.text) for t in set(texts)} for d, texts in zip(documents, pools, strict=True)]
    splits = [{text: split_candidate(text) for text in item.values()} for item in claims]
    groups = [sorted(set(chain.from_iterable(split.values()))) for split in splits]
    risks, logits, token_counts, matched_counts = score_sentences(weights, documents, groups)
    fluent_counts = token_counts * np.exp(-np.logaddexp(0, -logits))
    table = iter(np.column_stack([risks**2, token_counts, fluent_counts, matched_counts]).tolist())
    results = []
    for document, pool_claims, split, group in zip(documents, claims, splits, groups, strict=True):
        rows, is_english = dict(zip(group, islice(table, len(group)), strict=True)), is_english_document(document)
        assessments = {
            text: _assess_text(text, map(rows.__getitem__, parts), is_english) for text, parts in split.items()
        }
        results.append(assessments | {text: assessments[claim] for text, claim in pool_claims.items()})
    return results


def _assess_text(text: str, rows: Iterable[list[float]], is_english: bool) -> Assessment:
    """Return the assessment of `text` from each sentence's squared risk and all, fluent and matched token counts."""
    squared_risk, token_count, fluent_count, matched_count = map(sum, zip([0.0] * 4, *rows, strict=True))
    fluency, defect = fluent_count / max(token_count, 1), None
    if is_keyword_list(text, is_english):
        defect = "list of words"
    elif is_english and token_count >= _MIN_CHECKED_TOKENS:
        if matched_count <= _MAX_UNRELATED_FRACTION * token_count and has_english_function_words(text):
            defect = "unrelated to the document"
        elif matched_count >= _MIN_LIST_FRACTION * token_count and fluency < _MAX_LIST_FLUENCY:
            defect = "list of words"
    return Assessment(math.sqrt(squared_risk), fluency, text, defect)
