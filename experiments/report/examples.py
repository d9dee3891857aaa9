"""The example browser's JSON data: documents by decreasing score range across systems, up to a size limit."""

import json
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from sumpick.experiments.analyses.alignment import Aligner, Alignment, find_overlaps
from sumpick.experiments.analyses.comparison import Comparison
from sumpick.experiments.report.choices import METRIC_DIGITS, explain_selection
from sumpick.experiments.report.quality import Quality
from sumpick.metrics.references import list_references
from sumpick.types import Segment
from sumpick.verification.judgements import Judgement

MAX_EXAMPLES = 1000
_ID_BUDGET_FRACTION = 0.2


def serialize_examples(
    comparison: Comparison,
    quality: Quality | None,
    alignment: Alignment,
    key: str,
    systems: Sequence[dict[str, Any]],
    budget: int,
) -> tuple[str, int]:
    """Return JSON of at most about `budget` bytes, and its document count. `key` identifies the corpus in URLs.

    The ids of omitted documents are listed too, until the size reaches `budget`.
    """
    shape = len(comparison.systems), len(comparison.documents)
    scores = (
        np.array([table[0] for table in quality.primary_tables]).round(METRIC_DIGITS)
        if quality
        else np.full(shape, np.nan)
    )
    non_oracle = [not system.oracle for system in comparison.systems]
    compared = scores[non_oracle] if sum(non_oracle) > 1 else scores
    ranges = np.nan_to_num(np.fmax.reduce(compared) - np.fmin.reduce(compared))
    order = np.argsort(-ranges, kind="stable").tolist()
    ids = [comparison.documents[i].id for i in order[MAX_EXAMPLES:]]
    cumulative_sizes = np.cumsum(list(map(_count_bytes, ids)))
    over_count = ids[: cumulative_sizes.searchsorted(int(budget * _ID_BUDGET_FRACTION), side="right")]
    budget -= _count_bytes(over_count)
    examples, over_size = [], []
    for index in order[:MAX_EXAMPLES]:
        example = _build_example(comparison, quality, alignment, index, scores[:, index]) | {"range": ranges[index]}
        if (size := _count_bytes(example)) <= budget:
            examples.append(example)
            budget -= size
        else:
            over_size.append(example["id"])
    count = len(order) - len(examples)
    omitted = {"count": count, "overSize": over_size, "overCount": over_count, "limit": MAX_EXAMPLES}
    metric = quality and {"heading": quality.heading, "digits": quality.digits}
    data = {"key": key, "metric": metric, "systems": systems, "examples": examples, "omitted": omitted}
    return _to_script_json(data), len(examples)


def _to_script_json(value: Any) -> str:
    """Return JSON with `<` escaped, so that it cannot close the enclosing <script> element."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _count_bytes(value: Any) -> int:
    return len(_to_script_json(value).encode()) + 1


def _serialize_judgement(judgement: Judgement, segments: Sequence[Segment]) -> dict[str, Any]:
    row = judgement.to_json()
    positions = find_overlaps(row.pop("spans"), [segment.span for segment in segments])
    return row | {"probabilities": [round(value, 2) for value in judgement.probabilities], "positions": positions}


def _build_example(
    comparison: Comparison, quality: Quality | None, alignment: Alignment, index: int, scores: np.ndarray
) -> dict[str, Any]:
    """Return the data of document `index`. All positions refer to `sentences`, which includes the ineligible text."""
    document, references = comparison.documents[index], list_references(comparison.references[index])
    segments = document.segments
    positions = [position for position, segment in enumerate(segments) if not segment.reason]
    texts = [s.text if s.sentence_index is None else document.attributed_sentences[s.sentence_index] for s in segments]
    # `alignment` covers only eligible sentences, but a summary may also come from ineligible text.
    align = cache(Aligner(document, texts))  # re-rankers share their candidates
    outputs = []
    for number, system in enumerate(comparison.systems):
        output = system.outputs[index]
        result: dict[str, Any]
        if output.spans:
            result = {"aligned": find_overlaps(output.spans, [segment.span for segment in segments])}
        elif document.ineligible and output.sentences is None:
            result = {"aligned": align(output.summary)}
        else:
            result = {"aligned": [positions[i] for i in alignment.systems[number][index]]}
        if output.sentences is None:
            result |= {"text": output.summary, "generated": True}
        elif " ".join(texts[i] for i in result["aligned"]).split() != output.summary.split():
            result["text"] = output.summary  # otherwise, the page rebuilds it from `aligned`
        if output.judgements:
            result["judgements"] = [_serialize_judgement(item, segments) for item in output.judgements]
        if not np.isnan(scores[number]):
            result["quality"] = scores[number]
        if quality and len(output.candidates) > 1:
            result |= explain_selection(output, document, partial(quality.score_candidates, index), positions, align)
        outputs.append(result)
    return {
        "id": document.id,
        "index": index,
        "sentences": texts,
        "reasons": {position: segment.reason for position, segment in enumerate(segments) if segment.reason},
        "references": references,
        "aligned": [i for text in references for i in align(text)],
        "outputs": outputs,
    }
