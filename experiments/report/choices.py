"""Per-candidate selection results, from which the example browser generates its explanations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from sumpick.experiments.analyses.comparison import ScoredSummary, SystemOutputs
from sumpick.selection import TIE_TOLERANCE
from sumpick.types import Document

MAX_CANDIDATES = 20
METRIC_DIGITS = 6  # the page rounds further, after subtracting
_STATUSES = ("chosen", "tied", "duplicate", "lower", "ineligible")
_EXPECTED_ROUGE = "the weighted sum of the ROUGE-1 and ROUGE-2 (each from 0 to 1) that the model expects"
_SCORE_DEFINITIONS = {
    **dict.fromkeys(("coverage", "coverage_light"), f"{_EXPECTED_ROUGE}, less readability penalties"),
    **dict.fromkeys(("simcls", "matchsum"), "the cosine similarity of the candidate to the document"),
    "rerank": f"{_EXPECTED_ROUGE}, less a penalty for numbers and names that the document lacks",
    "csss": "the highest cosine similarity of the candidate to another that shares no sentence with it",
    "mbr": "the mean utility of the candidate, with each of the others as the reference",
    "cross_encoder": "the logit of an encoder that reads the document and the candidate together",
    "consensus": "the mean unigram and bigram overlap (F1, from 0 to 1) of the candidate with the others",
}


def get_score_definition(system: SystemOutputs) -> str:
    return _SCORE_DEFINITIONS.get(system.name, "the system's rating of the candidate, on a scale of its own")


def get_statuses(output: ScoredSummary) -> list[str]:
    """Return each candidate's status: "chosen", "tied" with it, "lower", or "ineligible" regardless of score."""
    if output.selected_index is None:
        return ["ineligible"] * len(output.candidates)
    best, length = output.scores[output.selected_index], len(output.candidates[output.selected_index].sentences or ())
    # A higher-scoring extract loses only if it does not have the requested sentence count.
    has_length_constraint = max(output.scores) > best + TIE_TOLERANCE
    statuses = []
    for index, (candidate, score) in enumerate(zip(output.candidates, output.scores, strict=True)):
        if candidate.sentences is None:
            ineligible = not candidate.text.strip()
        else:
            ineligible = has_length_constraint and len(candidate.sentences) != length
        if index == output.selected_index:
            statuses.append("chosen")
        elif ineligible or not candidate.eligible or score > best + TIE_TOLERANCE:
            statuses.append("ineligible")
        else:
            statuses.append("tied" if score >= best - TIE_TOLERANCE else "lower")
    return statuses


def is_pairwise(system: SystemOutputs) -> bool:
    """Return whether two disjoint extracts always tie for the highest score, as in CSSS."""
    scored = [output for output in system.outputs if len(output.scores) > 1 and math.isfinite(max(output.scores))]
    return bool(scored) and all(map(_has_disjoint_best, scored))


def _has_disjoint_best(output: ScoredSummary) -> bool:
    threshold = max(output.scores) - TIE_TOLERANCE
    pairs = zip(output.candidates, output.scores, strict=True)
    first, *others = (set(candidate.sentences or ()) for candidate, score in pairs if score >= threshold)
    return bool(first) and any(map(first.isdisjoint, others))


def explain_selection(
    output: ScoredSummary,
    document: Document,
    score_texts: Callable[[Sequence[str]], Sequence[float]],
    positions: Sequence[int],
    align: Callable[[str], Sequence[int]],
) -> dict[str, Any]:
    """Return pool statistics and the top `candidates`, each as [positions or text, score, quality, status].

    `positions` maps each sentence index to its position on the page. A generated candidate has a fifth item, its
    positions from `align`. Another candidate with the selected text has the status "duplicate". `gap` is the selected
    candidate's score minus the runner-up's, or None unless that is lower.
    """
    statuses = get_statuses(output)
    texts = [item.text if item.sentences is None else document.join(item.sentences) for item in output.candidates]
    words = [tuple(text.split()) for text in texts]
    for i, status in enumerate(statuses):
        if status in ("tied", "lower") and words[i] == words[statuses.index("chosen")]:
            statuses[i] = "duplicate"
    ranked = sorted(range(len(statuses)), key=lambda i: (_STATUSES.index(statuses[i]), -output.scores[i]))
    top = ranked[:MAX_CANDIDATES]
    rows = []
    for i, quality in zip(top, score_texts([texts[i] for i in top]), strict=True):
        values = [_round_score(output.scores[i]), _round_score(quality, METRIC_DIGITS), statuses[i]]
        sentences = [positions[j] for j in output.candidates[i].sentences or ()]
        rows.append([sentences, *values] if sentences else [texts[i], *values, align(texts[i])])
    best, runner_up = ranked[0], next((i for i in ranked[1:] if statuses[i] != "duplicate"), ranked[0])
    gap = _round_score(output.scores[best] - output.scores[runner_up]) if statuses[runner_up] == "lower" else None
    return {
        "candidates": rows,
        "poolSize": len(statuses),
        "tied": len({words[i] for i, status in enumerate(statuses) if status == "tied"}),
        "duplicates": statuses.count("duplicate"),
        "ineligible": statuses.count("ineligible"),
        "gap": gap,
    }


def _round_score(score: float, digits: int = 4) -> float | None:
    return round(score, digits) if math.isfinite(score) else None
