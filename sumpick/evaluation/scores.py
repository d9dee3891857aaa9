"""Aggregation of per-document scores into means, confidence intervals and paired differences."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.evaluation.details import get_candidate_scores, get_labels, get_references, get_summaries
from sumpick.metrics.agreement import compute_agreement
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS, score_reference_free
from sumpick.metrics.rouge import ROUGE_KEYS, format_rouge_signature, rouge
from sumpick.metrics.significance import SIGNIFICANCE_SIGNATURE, bootstrap_seeds, compute_interval, compute_p_values
from sumpick.storage.files import write_json
from sumpick.storage.migrations import RUN_FORMAT
from sumpick.storage.run_directory import Run

ScoreArray = NDArray[np.float64]
"""Scores with shape [documents, metrics], or [seeds, documents, metrics] for multiple training seeds."""


def compute_means(scores: ScoreArray, keys: Sequence[str] = ROUGE_KEYS) -> dict[str, Any]:
    """Return the mean of each metric, and its confidence interval under `intervals`.

    With multiple seeds, the intervals include the seed variance, and `deviations` has the standard deviations over
    seeds.
    """
    scores = np.array(scores, ndmin=3)
    metrics = _key_by_metric(keys, scores.mean(axis=(0, 1)))
    if len(scores) == 1:
        return metrics | {"intervals": _key_by_metric(keys, compute_interval(scores[0]))}
    deviations = scores.mean(axis=1).std(axis=0, ddof=1)
    return metrics | {
        "intervals": _key_by_metric(keys, bootstrap_seeds(scores)[0]),
        "deviations": _key_by_metric(keys, deviations),
    }


def compute_deltas(scores: ScoreArray, baseline: ScoreArray, keys: Sequence[str] = ROUGE_KEYS) -> dict[str, Any]:
    """Return the mean of `scores` - `baseline`, with intervals and p-values, paired by document and by seed."""
    differences = np.array(scores - baseline, ndmin=3)
    if len(differences) == 1:
        intervals, p_values = compute_interval(differences[0]), compute_p_values(differences[0])
    else:
        intervals, p_values = bootstrap_seeds(differences)
    return {
        "margins": _key_by_metric(keys, differences.mean(axis=(0, 1))),
        "margin_intervals": _key_by_metric(keys, intervals),
        "p_values": dict(zip(keys, p_values.tolist(), strict=True)),
    }


def _key_by_metric(keys: Sequence[str], values: NDArray[np.float64]) -> dict[str, Any]:
    return dict(zip(keys, values.tolist(), strict=True))


def round_scores(value: Any, coarse_keys: Sequence[str] = (), exact_keys: Sequence[str] = (), digits: int = 4) -> Any:
    """Round nested scores for JSON output to `digits` decimal places, or to one for the keys in `coarse_keys`.

    P-values and `exact_keys`, whose scale is unknown, are not rounded. Tables are formatted from the unrounded scores.
    """
    if isinstance(value, dict):
        return {
            key: item
            if key in ("p_values", *exact_keys)
            else round_scores(item, coarse_keys, exact_keys, 1 if key in coarse_keys else digits)
            for key, item in value.items()
        }
    return np.round(value, digits).tolist() if isinstance(value, float | list) else value


def score_runs(runs: Sequence[Run], language: str | None, metric: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Return the metrics of `runs`, which differ only in their seed. `metric` is from `Metric.to_json`.

    The key `controls` has the metrics of each baseline or oracle that is present in every row. Differences are relative
    to the first entry of `controls`, whose name is under `baseline`. ROUGE requires a reference in every row.
    """
    values, extras = defaultdict[str, list[dict[str, float]]](list), defaultdict(list)
    pools = []
    for row in itertools.chain.from_iterable(run.read_details() for run in runs):
        summaries, references = get_summaries(row), get_references(row)
        texts = list(summaries.values())
        row_rouges = rouge(texts, [references] * len(texts), language) if references else np.zeros((len(texts), 0))
        row_extras = score_reference_free(texts, row["document"], language)
        labels = get_labels(row, metric["signature"]) if metric else {}
        for name, row_rouge, extra in zip(summaries, row_rouges, row_extras, strict=True):
            if metric is None or name in labels:
                label = {metric["name"]: labels[name]} if metric else {}
                values[name].append(dict(zip(ROUGE_KEYS, row_rouge, strict=False)) | label)
                extras[name].append(extra)
        if metric:
            pools.append((get_candidate_scores(row), row["labels"][metric["signature"]]))
    names = [name for name in ("system", *BASELINE_LABELS) if len(values[name]) == len(values["system"])]
    keys = [key for key in values["system"][0] if all(key in item for item in values["system"])]
    shape = len(runs), -1, len(keys)
    scores = {name: np.reshape([[item[key] for key in keys] for item in values[name]], shape) for name in names}
    baseline, results = next(iter(names[1:]), None), {}
    for name, table in scores.items():
        # The baseline does not depend on the seed.
        results[name] = compute_means(table[0] if name == baseline else table, keys)
        results[name] |= _key_by_metric(REFERENCE_FREE_KEYS, np.mean(extras[name], axis=0))
        if baseline and name != baseline:
            results[name] |= compute_deltas(table, scores[baseline], keys)
    system = results.pop("system") | compute_agreement(pools)
    return {"count": scores["system"].shape[1], **system, "baseline": baseline, "controls": results}


def score_run(run: Run, language: str | None, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Compute metrics.json from details.jsonl, write it, and return its content unrounded.

    If the run has a metric, `metadata` has its `Metric.to_json` under `metric`.
    """
    summaries, references = zip(*((row["summary"], get_references(row)) for row in run.read_details()), strict=True)
    signatures = [format_rouge_signature(language, [summaries], references)] if all(references) else []
    signatures += [metric["signature"]] if (metric := metadata.get("metric")) else []
    scores = score_runs([run], language, metric)
    signature = "|".join([*signatures, SIGNIFICANCE_SIGNATURE])
    metrics = {"format_version": RUN_FORMAT, **metadata, "signature": signature, "language": language}
    write_json(run.metrics, metrics | round_scores(scores, REFERENCE_FREE_KEYS, [metric["name"]] if metric else []))
    return metrics | scores
