"""`MetricCollection`, which computes metrics by name. torch is imported only for a semantic metric."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.metrics.agreement import AGREEMENT_KEYS
from sumpick.metrics.function import (
    BERTSCORE_MODEL,
    FIELD_PREFIX,
    MOVERSCORE_MODEL,
    Metric,
    get_bertscore_layer,
    get_metric_name,
    resolve_metric,
)
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS, score_reference_free
from sumpick.metrics.references import (
    Combine,
    Reference,
    combine_scores,
    format_signature,
    list_references,
    replace_separators,
)
from sumpick.metrics.rouge import ROUGE_KEYS, format_rouge_signature, rouge_in_full
from sumpick.runtime.parallel import parallel_map
from sumpick.runtime.streams import iterate_batches
from sumpick.text.words import check_language

Floats = NDArray[np.float64]
Labels = Mapping[str, Mapping[str, float]]
"""One document's stored scores, by `Metric.signature` and summary text."""

SEMANTIC_METRICS = ("bertscore", "moverscore")
METRICS = ("rouge", *ROUGE_KEYS, "rougeL", *SEMANTIC_METRICS, *REFERENCE_FREE_KEYS)
HEADINGS = {
    "rouge1": "R-1",
    "rouge2": "R-2",
    "rougeLsum": "R-Lsum",
    "rougeL": "R-L",
    "bertscore": "BERTScore",
    "moverscore": "MoverScore",
    "words": "Words",
    "repetition": "Repeated %",
    "unsupported": "Unsupported %",
}
_RESERVED_NAMES = {
    *(*ROUGE_KEYS, "rougeL", *REFERENCE_FREE_KEYS, *AGREEMENT_KEYS, "score_spread", "best_score", "best_step", "id"),
    *("count", "intervals", "deviations", "margins", "margin_intervals", "p_values", "against", "baseline", "controls"),
    *("format_version", "signature", "language", "metric", "system", "method", "options", "oracle", "trained", "cut"),
    *("encoder", "training_documents", "corpus", "leaks", "folds", "seeds"),
}
_DOCUMENT_BATCH_SIZE = 128


def check_metric_name(metric: Metric) -> None:
    """Reject a function or a field whose name is another key of metrics.json or of `evaluate --json`."""
    if metric.name in _RESERVED_NAMES and (metric.is_field or metric.name != metric.spec):
        kind = "column" if metric.is_field else "function"
        raise UserError(f"The metric {metric.spec} has the reserved name {metric.name!r}. Rename the {kind}.")


def find_stored_scores(labels: Labels, signature: str) -> Mapping[str, float]:
    """Return the scores under `signature`, or {}. A field's name is matched as in `read_score_field`."""
    if signature in labels or not signature.startswith(FIELD_PREFIX):
        return labels.get(signature, {})
    name = get_metric_name(signature).strip().casefold()
    fields = (key for key in labels if key.startswith(FIELD_PREFIX))
    return next((labels[key] for key in fields if get_metric_name(key).strip().casefold() == name), {})


def find_label(scores: Mapping[str, float], summary: str) -> float:
    """Return the score of `summary`, or NaN. A predictions file may have changed its whitespace and separators."""
    if summary in scores:
        return scores[summary]
    words = replace_separators(summary).split()
    return next((score for text, score in scores.items() if replace_separators(text).split() == words), math.nan)


@dataclass(frozen=True)
class MetricCollection:
    """The metrics in `names`: those of `METRICS`, and any `Metric` or argument of `resolve_metric`.

    If `bertscore_model` or `moverscore_model` is None, the metric uses its default model. For a custom model, a
    `bertscore_layer` or `moverscore_layer` of None means the last layer.
    """

    names: tuple[str | Metric, ...] = ("rouge",)
    language: str | None = None
    bertscore_model: str | None = None
    bertscore_layer: int | None = None
    moverscore_model: str | None = None
    moverscore_layer: int | None = None
    combine: Combine = "best"

    def __post_init__(self) -> None:
        check_language(self.language)
        if not self.names:
            raise UserError(f"No metric was given. Use any of {', '.join(METRICS)}.")
        for metric in self.functions:
            check_metric_name(metric)
        keys = [name for name in self.names if name in SEMANTIC_METRICS] + [metric.name for metric in self.functions]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise UserError(f"Two metrics have the name {repeated[0]!r}. Rename one, or evaluate them separately.")

    @cached_property
    def functions(self) -> list[Metric]:
        """The metrics that are not in `METRICS`."""
        return [resolve_metric(name, self.language, self.combine) for name in self.names if name not in METRICS]

    @property
    def keys(self) -> tuple[str, ...]:
        names = (name.name if isinstance(name, Metric) else get_metric_name(name) for name in self.names)
        groups = (ROUGE_KEYS if spec == "rouge" else [name] for spec, name in zip(self.names, names, strict=True))
        return tuple(dict.fromkeys(key for group in groups for key in group))

    @property
    def rouge_keys(self) -> tuple[str, ...]:
        names = {*self.names, *(ROUGE_KEYS if "rouge" in self.names else ())}
        return tuple(key for key in self.keys if key in names and key in (*ROUGE_KEYS, "rougeL"))

    @property
    def requires_references(self) -> bool:
        has_semantic_metric = any(name in SEMANTIC_METRICS for name in self.names)
        return bool(self.rouge_keys) or has_semantic_metric or any(m.requires_references for m in self.functions)

    def get_model_and_layer(self, name: str) -> tuple[str, int | None]:
        """Return the model and layer of the semantic metric `name`, with defaults applied."""
        if name == "moverscore":
            return self.moverscore_model or MOVERSCORE_MODEL, self.moverscore_layer
        model = self.bertscore_model or BERTSCORE_MODEL
        return model, get_bertscore_layer(model) if self.bertscore_layer is None else self.bertscore_layer

    def score(
        self,
        systems: Sequence[Sequence[str]],
        references: Sequence[Reference],
        documents: Sequence[str] | None = None,
        labels: Sequence[Labels] = (),
    ) -> tuple[Floats, str]:
        """Return scores [systems, documents, keys] and the signature.

        A metric with no function is looked up in each document's `labels`, and is NaN for a summary that has none.
        """
        columns, signature = self.compute_columns(systems, references, documents, labels)
        return np.stack([columns[key] for key in self.keys], axis=2), signature

    def compute_columns(
        self,
        systems: Sequence[Sequence[str]],
        references: Sequence[Reference],
        documents: Sequence[str] | None = None,
        labels: Sequence[Labels] = (),
    ) -> tuple[dict[str, Floats], str]:
        """Return [systems, documents] scores by key, including such keys as `rouge1_recall`, and the signature."""
        texts = documents if documents and "unsupported" in self.names else [""] * len(references)
        groups = list(zip(*systems, strict=True))
        systems = [list(map(replace_separators, summaries)) for summaries in systems]
        jobs = iterate_batches(zip(texts, references, *systems, strict=True), _DOCUMENT_BATCH_SIZE)
        table = np.concatenate(list(parallel_map(self._score_lexical_metrics, jobs)), axis=1)
        names = [f"{key}{suffix}" for key in self.rouge_keys for suffix in ("_precision", "_recall", "")]
        columns = dict(zip([*names, *REFERENCE_FREE_KEYS], table.transpose(2, 0, 1), strict=False))
        signatures = []
        if self.rouge_keys:
            signatures.append(format_rouge_signature(self.language, systems, references, self.combine))
        for name in self.names:
            if isinstance(name, str) and name in SEMANTIC_METRICS:
                columns[name], signature = self._score_semantic_metric(name, systems, references)
                signatures.append(signature + format_signature(references, self.combine))
        for metric in self.functions:
            if metric.function:
                scores = metric.score_groups(groups, map(list_references, references), documents or [""] * len(groups))
            else:
                scores = [dict(find_stored_scores(item, metric.signature)) for item in labels or [{}] * len(groups)]
            rows = [
                [find_label(by_text, text) for text in group] for by_text, group in zip(scores, groups, strict=True)
            ]
            columns[metric.name] = np.array(rows).T
            signatures.append(
                metric.signature + (format_signature(references, self.combine) if metric.requires_references else "")
            )
        return {key: columns[key] for key in dict.fromkeys([*self.keys, *names])}, "|".join(signatures)

    def _score_lexical_metrics(self, batch: list[tuple]) -> Floats:
        """Return [systems, documents, columns]. Iterates by document, so that each reference is stemmed once."""
        rows = []
        for document, reference, *summaries in batch:
            parts = [np.zeros((len(summaries), 0))]
            if keys := self.rouge_keys:
                references = [reference] * len(summaries)
                scores = rouge_in_full(summaries, references, self.language, combine=self.combine, keys=keys)
                parts.append(scores.reshape(len(summaries), -1))
            if set(self.names) & set(REFERENCE_FREE_KEYS):
                parts.append(score_reference_free(summaries, document, self.language))
            rows.append(np.concatenate(parts, axis=1))
        return np.stack(rows, axis=1)

    def _score_semantic_metric(
        self, name: str, systems: Sequence[Sequence[str]], references: Sequence[Reference]
    ) -> tuple[Floats, str]:
        from sumpick.metrics.bertscore import BertScore
        from sumpick.metrics.moverscore import MoverScore

        metric = (BertScore if name == "bertscore" else MoverScore)(*self.get_model_and_layer(name))
        return combine_scores(metric, systems, references, self.combine), metric.signature
