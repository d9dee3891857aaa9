"""`Metric`, the one metric type of labels, oracles, checkpoints, sweeps, tables and MBR. It does not import torch."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from sumpick.errors import UserError
from sumpick.metrics.references import Combine, combine_scores
from sumpick.metrics.rouge import ROUGE_KEYS, rouge_in_full
from sumpick.storage.fingerprint import Fingerprint, compute_package_hash, hash_model
from sumpick.storage.source_hash import compute_code_cache_key, compute_source_hash, get_definition
from sumpick.types import Scores
from sumpick.verification import DEFAULT_VERIFIER

MetricFunction = Callable[[list[str], list[list[str]], list[str]], Sequence[float]]
"""Maps the parallel lists `summaries`, `references` and `documents` to one score per summary; higher is better."""

DEFAULT_METRIC = "rouge"
FIELD_PREFIX = "field:"
BERTSCORE_MODEL, BERTSCORE_LAYER = "google-bert/bert-large-uncased", 18
MOVERSCORE_MODEL = "distilbert/distilbert-base-uncased"

_BUILTIN_SPEC = re.compile(r"(?P<name>\w+)(?::(?P<model>.+?))?(?:@(?P<layer>\d+))?")


@dataclass(frozen=True)
class BuiltinMetric:
    """A built-in name: ROUGE averaged over `rouge_keys`, or a metric that runs a model.

    `factory` is the import path of a callable `(model)`, or `(model, layer=N)`, that returns a `MetricFunction`. It is
    imported on the first call of the metric.
    """

    rouge_keys: tuple[str, ...] = ()
    factory: str = ""
    default_model: str | None = None
    has_layers: bool = False
    requires_references: bool = True
    depends_on_batch: bool = False


BUILTIN_METRICS = {
    DEFAULT_METRIC: BuiltinMetric(ROUGE_KEYS),
    **{key: BuiltinMetric((key,)) for key in (*ROUGE_KEYS, "rougeL")},
    "bertscore": BuiltinMetric((), "sumpick.metrics.bertscore:BertScore", BERTSCORE_MODEL, has_layers=True),
    "moverscore": BuiltinMetric(
        (), "sumpick.metrics.moverscore:MoverScore", MOVERSCORE_MODEL, has_layers=True, depends_on_batch=True
    ),
    "entailment": BuiltinMetric(
        (), "sumpick.metrics.entailment:Entailment", DEFAULT_VERIFIER, requires_references=False
    ),
}


@dataclass(frozen=True)
class Metric:
    """A named `MetricFunction` whose results are validated. `spec` is the argument of `resolve_metric`.

    `function` is None if the scores are stored instead of computed: in a score field, or in a run's details.jsonl.
    """

    name: str
    spec: str
    function: Callable[..., Any] | None = field(default=None, compare=False)
    requires_references: bool = False
    model: str | None = None
    language: str | None = None
    is_rouge: bool = False
    depends_on_batch: bool = False

    @property
    def is_field(self) -> bool:
        return self.spec.startswith(FIELD_PREFIX)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """The hashes of the metric's model and of its source code, if it is user code."""
        code = self.function and compute_source_hash(get_definition(self.function))
        model = self.model and hash_model(self.model, fetch=True)
        return Fingerprint(inputs={f"the code or model of the metric {self.name}": code or model})

    @cached_property
    def cache_fingerprint(self) -> Fingerprint:
        """The key of cached scores. For user code it also covers globals, but not sumpick's source."""
        code = self.function and compute_code_cache_key(get_definition(self.function), self.function)
        inputs = {"the metric's state": code or compute_package_hash()}
        return self.fingerprint | Fingerprint({"metric": (self.spec, self.language)}, inputs)

    @cached_property
    def signature(self) -> str:
        """The key of this metric's scores in details.jsonl. Only scores with equal signatures are comparable."""
        (digest,) = self.fingerprint.inputs.values()
        return f"{self.spec}|{digest[:20]}" if digest else self.spec

    def to_stored(self) -> "Metric":
        """Return the metric that looks up this one's stored scores."""
        return Metric(self.name, self.signature)

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "signature": self.signature}

    def __call__(
        self, summaries: Sequence[str], references: Sequence[Sequence[str]], documents: Sequence[str]
    ) -> Scores:
        """Return the finite score of each summary, with shape [summaries]."""
        if self.function is None:
            raise UserError(f"The metric {self.spec} has stored scores only. Use a built-in name or an import path.")
        if not summaries:
            return np.zeros(0)
        result = self.function(list(summaries), [list(group) for group in references], list(documents))
        scores = _to_array(result)
        if scores is None or scores.shape != (len(summaries),):
            actual = f"{result!r:.80}" if scores is None or not scores.ndim else f"shape {scores.shape}"
            raise UserError(
                f"The metric {self.spec} must return {len(summaries)} scores, one per summary, got {actual}."
            )
        if not np.isfinite(scores).all():
            index = int(np.isfinite(scores).argmin())
            raise UserError(
                f"The metric {self.spec} returned {scores[index]} for the summary {summaries[index][:60]!r}. "
                "Return a finite score for every summary."
            )
        return scores

    def score_groups(
        self, groups: Iterable[Iterable[str]], references: Iterable[Sequence[str]], documents: Iterable[str]
    ) -> list[dict[str, float]]:
        """Return the scores by text for each document's group of summaries, from one call without duplicates."""
        unique = [sorted(set(group)) for group in groups]  # the stored order must not affect a batch-dependent metric
        inputs = [
            (text, [reference for reference in group_references if reference.strip()], document)
            for texts, group_references, document in zip(unique, references, documents, strict=True)
            for text in texts
        ]
        scores = iter(self(*zip(*inputs, strict=True)).tolist() if inputs else ())
        return [{text: next(scores) for text in texts} for texts in unique]


def resolve_metric(
    spec: str | MetricFunction | Metric, language: str | None = None, combine: Combine = "best"
) -> Metric:
    """Return the metric for a function, an import path, `field:NAME`, or a built-in `NAME[:MODEL][@LAYER]`.

    `language` and `combine`, the aggregation over multiple references, apply only to built-in metrics.
    """
    if not isinstance(spec, str):
        return spec if isinstance(spec, Metric) else _wrap_function(spec)
    name, match = get_metric_name(spec), _BUILTIN_SPEC.fullmatch(spec)
    if name and spec.startswith(FIELD_PREFIX):
        return Metric(name, spec)
    if match and name in BUILTIN_METRICS and name.lower() == match["name"].lower():
        layer = None if match["layer"] is None else int(match["layer"])
        return _create_builtin_metric(name, match["model"], layer, language, combine)
    if not is_import_path(spec):
        raise UserError(
            f"A metric must be one of {', '.join(BUILTIN_METRICS)}, an import path such as package.module.function, "
            f"or field:NAME for a column of scores, got {spec!r}."
        )
    try:
        function = resolve_name(spec)
    except Exception as error:  # importing runs the user's module
        raise UserError(
            f"Cannot import the metric {spec} ({type(error).__name__}: {error}). "
            "Install its package, or add its directory to PYTHONPATH."
        ) from error
    return _wrap_function(function, spec)


def resolve_data_metric(spec: str | MetricFunction | None, language: str | None = None) -> Metric | None:
    """Return the metric of `--data.metric`, or None for the default: the ROUGE that each system's paper uses."""
    metric = None if spec is None else resolve_metric(spec, language)
    return None if metric is None or metric.spec == DEFAULT_METRIC else metric


def get_metric_name(spec: str) -> str:
    """Return the `Metric.name` of `spec` without importing anything."""
    if spec.startswith(FIELD_PREFIX):
        return spec.removeprefix(FIELD_PREFIX)
    match, names = _BUILTIN_SPEC.fullmatch(spec), {name.lower(): name for name in BUILTIN_METRICS}
    return (match and names.get(match["name"].lower())) or re.split("[.:]", spec)[-1]


def is_import_path(text: str) -> bool:
    return bool(re.fullmatch(r"\w+([.:]\w+)+", text))


def get_bertscore_layer(model: str) -> int | None:
    """Return the default BERTScore layer for `model`, or None for its last layer."""
    return BERTSCORE_LAYER if BERTSCORE_MODEL in (model, f"google-bert/{model}") else None


def format_spec(name: str, model: str | None, layer: int | None) -> str:
    return name + (f":{model}" if model else "") + ("" if layer is None else f"@{layer}")


def _create_builtin_metric(
    name: str, model: str | None, layer: int | None, language: str | None, combine: Combine
) -> Metric:
    builtin, spec = BUILTIN_METRICS[name], format_spec(name, model, layer)
    if (model and not builtin.factory) or (layer is not None and not builtin.has_layers):
        raise UserError(f"The metric {name} takes no {'layer' if builtin.factory else 'model or layer'}, got {spec!r}.")
    function: Callable[..., Any] = partial(_score_rouge, builtin.rouge_keys, language, combine)
    if model := model or builtin.default_model:
        layer = get_bertscore_layer(model) if layer is None and name == "bertscore" else layer
        function = _ModelFunction(builtin, model, layer, combine)
    is_rouge = bool(builtin.rouge_keys)
    return Metric(
        name, spec, function, builtin.requires_references, model, language, is_rouge, builtin.depends_on_batch
    )


def _score_rouge(
    keys: Sequence[str], language: str | None, combine: Combine, summaries: list[str], references: list, _: list[str]
) -> Scores:
    groups = [group or [""] for group in references]
    return rouge_in_full(summaries, groups, language, combine=combine, keys=keys)[..., 2].mean(axis=1)


@dataclass(frozen=True)
class _ModelFunction:
    """A built-in metric that loads its model on the first call, so that cached scores need no model."""

    builtin: BuiltinMetric
    model: str
    layer: int | None
    combine: Combine

    @cached_property
    def scorer(self) -> Any:
        return resolve_name(self.builtin.factory)(self.model, **({} if self.layer is None else {"layer": self.layer}))

    def __call__(self, summaries: list[str], references: list[list[str]], documents: list[str]) -> Any:
        if self.builtin.has_layers:  # BERTScore and MoverScore compare each summary with one reference
            return combine_scores(self.scorer, [summaries], [group or [""] for group in references], self.combine)[0]
        return self.scorer(summaries, references, documents)


def _wrap_function(function: Any, spec: str | None = None) -> Metric:
    definition = get_definition(function)
    name = get_metric_name(spec) if spec else getattr(function, "__name__", definition.__name__).strip("<>")
    spec = spec or f"{definition.__module__}.{name}"
    try:
        with suppress(ValueError):  # a compiled function may have no signature
            inspect.signature(function).bind([], [], [])
        is_valid = not isinstance(function, type)
    except TypeError:
        is_valid = False
    if not is_valid:
        raise UserError(
            f"The metric {spec} must be a function of (summaries, references, documents), got {function!r:.80}."
        )
    return Metric(name, spec, function, bool(getattr(function, "requires_references", False)))


def _to_array(result: Any) -> Scores | None:
    """Return `result` as an array, or None if it is not numeric. A tensor may be on any device."""
    with suppress(TypeError, ValueError):
        if not isinstance(result, Mapping | str | None):
            values = list(result) if isinstance(result, Iterator) else result
            return np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=np.float64)
    return None
