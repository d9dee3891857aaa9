"""`Estimate`: the probability that the reference summary contains each unigram and bigram of a document."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sumpick.coverage.features import MIN_SENTENCE_WORDS, detect_script_type
from sumpick.coverage.penalties import compute_depths, compute_penalties, compute_structured_penalties
from sumpick.coverage.structure import has_outline
from sumpick.errors import UserError
from sumpick.text.terms import Terms
from sumpick.text.words import is_default_language
from sumpick.types import Document, Scores

Floats = NDArray[np.float64]

_WELL_FORMED_THRESHOLD = 0.03  # below every penalty except "label"
_OPENING_BONUS = 0.01
_PARAGRAPH_OPENING_BONUS = 0.03  # the training data with paragraphs but no outline, such as XSum, lacks its leads
_OFF_TOPIC_PENALTY = 0.06
_DETAIL_PENALTY, _DEPTH_PENALTY = 0.15, 0.15
_FOCUSED_LENGTHS = 60, 100  # predicted words, between which those two penalties fall from their maximum to 0
_DETAIL_RANKS = 0.3, 0.65  # fractions of the top rank, between which the detail penalty falls from its maximum to 0
_MAIN_POINT_BONUS, _TIGHT_BUDGET_BONUS = 0.03, 0.25
_MIN_OPENING_RANK = 0.4  # as a fraction of the top rank
_MAX_PENALTY_SCALE = 2

DEFAULT_LENGTH = 35.0
"""Default summary length, in words."""


@dataclass(frozen=True)
class Estimate:
    """Predictions for one document. Penalties are in ROUGE F1 units (0 to 1), subtracted from a candidate's score.

    `ranks` [sentences] are pruning scores. `probabilities` [terms] is P(the reference contains the term), and
    `repeat_probabilities` [words] is P(one more occurrence | the previous one). `penalties` [sentences] apply to each
    selected sentence; `dangling_penalties` [sentences] only if the preceding one is not selected. `length` is in words.
    `main_point` is the index of the sentence that a short summary retains, and `is_detail` [sentences] marks those that
    are no substitute for it. `has_structure` is whether the model has structure features.
    """

    terms: Terms
    ranks: Scores
    probabilities: Floats
    penalties: Scores
    dangling_penalties: Scores
    length: float | None = None
    repeat_probabilities: Floats | None = None
    is_detail: NDArray[np.bool_] | None = None
    main_point: int | None = None
    has_structure: bool = False


def compute_sentence_utility(terms: Terms, probabilities: Floats) -> Scores:
    """Return expected matches / (words + 15), with shape [sentences]. The offset discounts very short sentences."""
    return np.bincount(terms.sentences, probabilities[terms.ids], len(terms.lengths)) / (terms.lengths + 15)


def check_penalty_weight(weight: float) -> None:
    if not 0 <= weight < np.inf:
        raise UserError(f"`penalty_weight` must be finite and >= 0, got {weight}.")


def apply_readability_penalties(
    estimate: Estimate, document: Document, weight: float, has_structure: bool = False
) -> Estimate:
    """Return a copy of `estimate` with the readability penalties, multiplied by `weight`.

    Each sentence's value in `ranks`, which must be positive, decays exponentially with its penalties. `has_structure`
    is whether the model has structure features, which replace the rules about sections.
    """
    if not (weight and estimate.terms.size):
        return replace(estimate, has_structure=has_structure)
    compute = compute_structured_penalties if has_structure else compute_penalties
    penalties, dangling = (weight * raw for raw in compute(document, estimate.terms.lengths))
    # Favor the first well-formed sentence: it introduces the entities that later sentences refer to.
    is_outlined = has_structure and has_outline(document)
    has_paragraphs_only = has_structure and not is_outlined and len(document.blocks) > 1
    bonus = _PARAGRAPH_OPENING_BONUS if has_paragraphs_only else _OPENING_BONUS
    opening = np.flatnonzero(penalties < weight * _WELL_FORMED_THRESHOLD)[:1]
    penalties[opening] -= weight * bonus
    penalties += weight * _OFF_TOPIC_PENALTY * _find_off_topic(document, estimate.terms)
    length = estimate.length or DEFAULT_LENGTH
    # A document with an outline states its main point early. Details are penalized unless its summary is long.
    focus = weight * np.interp(length, _FOCUSED_LENGTHS, (1, 0)) if is_outlined else 0
    if focus:
        penalties += focus * _DEPTH_PENALTY * compute_depths(estimate.terms.lengths >= MIN_SENTENCE_WORDS)
    ranks = estimate.ranks * np.exp(-5 * (penalties + dangling / 2))
    if focus:
        penalties += focus * _DETAIL_PENALTY * np.interp(ranks / ranks.max(), _DETAIL_RANKS, (1, 0))
        penalties[ranks.argmax()] -= focus * _MAIN_POINT_BONUS
    if has_structure:
        is_detail = ranks < _DETAIL_RANKS[0] * ranks.max()
        # In running text, such as news, the opening states the event, although a later sentence may rank higher.
        is_running_text = not (is_outlined or any(block.speaker for block in document.blocks))
        is_relevant = (ranks[opening] > _MIN_OPENING_RANK * ranks.max()).any()
        main_point = opening[0] if is_running_text and is_relevant else ranks.argmax()
        estimate = replace(estimate, main_point=int(main_point), is_detail=is_detail, has_structure=True)
    # A sentence contributes less to the F1 of a longer summary, so its penalties are scaled down equally.
    scale = min(_MAX_PENALTY_SCALE if focus else 1, DEFAULT_LENGTH / length)
    penalties, dangling = scale * penalties, scale * dangling
    return replace(estimate, ranks=ranks, penalties=penalties, dangling_penalties=dangling)


def favor_main_point(estimate: Estimate, penalize_details: bool) -> Estimate:
    """Return a copy of `estimate` for a tight budget, in which the main point ranks first and has a large bonus."""
    if estimate.main_point is None or estimate.is_detail is None:
        return estimate
    ranks = estimate.ranks.copy()
    penalties = estimate.penalties + penalize_details * _DETAIL_PENALTY * estimate.is_detail
    ranks[estimate.main_point] = np.nextafter(ranks.max(), np.inf)
    penalties[estimate.main_point] -= _TIGHT_BUDGET_BONUS
    return replace(estimate, ranks=ranks, penalties=penalties)


def _find_off_topic(document: Document, terms: Terms) -> NDArray[np.bool_]:
    """Return a [sentences] mask of the sentences that share no content word with any other sentence.

    In a script without spaces, bigrams are compared instead of content words.
    """
    token_count = terms.lengths.sum()
    if detect_script_type(document, terms) == "characters":
        ids, sentences = terms.ids[token_count:], terms.sentences[token_count:]
    else:
        is_stop = terms.word_records["is_stop"] & is_default_language(document.language)
        (content,) = (~is_stop)[terms.ids[:token_count]].nonzero()
        ids, sentences = terms.ids[content], terms.sentences[content]
    last_sentence = np.empty(terms.size, np.intp)
    last_sentence[ids] = sentences
    is_shared, is_off_topic = np.zeros(terms.size, bool), np.ones(len(terms.lengths), bool)
    is_shared[ids[last_sentence[ids] != sentences]] = True
    is_off_topic[sentences[is_shared[ids]]] = False
    return is_off_topic
