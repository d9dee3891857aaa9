"""The metrics of an experiment's section: those of its steps, its `metrics`, and `--metrics`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sumpick.datamodules.store import score_with_cache
from sumpick.evaluation.pairing import read_field_labels
from sumpick.experiments.analyses.comparison import Comparison, merge_labels
from sumpick.experiments.runner.methods import read_step_records, resolve_step_metric
from sumpick.experiments.runner.plan import Section
from sumpick.metrics.collection import METRICS, MetricCollection
from sumpick.metrics.function import Metric
from sumpick.metrics.references import list_references


def list_step_metrics(section: Section) -> list[Metric]:
    """Return the `data.metric` of each row that has one, in row order. The first one ranks the systems."""
    steps = (step.source if step.kind == "control" and step.source else step for _, step in section.rows)
    return [metric for step in steps if (metric := resolve_step_metric(step))]


def build_section_suite(section: Section, suite: MetricCollection) -> MetricCollection:
    """Return `suite` with the section's `metrics`. A step's metric replaces a built-in one with the same name."""
    own = {metric.spec: metric for metric in list_step_metrics(section)}
    requested = ["rouge", *map(str, section.settings.get("metrics", [])), *suite.names, "words"]
    replaced = {metric.name for metric in own.values() if metric.name in METRICS and metric.name != "rouge"}
    # `rouge1` is computed like `rouge`. Other metrics keep their own model and fingerprint.
    names = [metric.name if spec in METRICS and not metric.model else metric for spec, metric in own.items()]
    return replace(suite, names=tuple(dict.fromkeys([*names, *(n for n in requested if n not in {*own, *replaced})])))


def validate_section_metrics(section: Section, suite: MetricCollection) -> None:
    """Raise `UserError` on a metric that cannot score the first test record, before any step runs."""
    fields = [metric for metric in build_section_suite(section, suite).functions if metric.is_field]
    if fields and (step := next((step for _, step in section.rows if step.kind != "control"), None)):
        read_field_labels(next(read_step_records(step, "test")), fields)


def add_metric_scores(comparison: Comparison, metrics: Sequence[Metric], cache: Path) -> Comparison:
    """Return `comparison` with every system's summaries labelled by `metrics`, which replace `comparison.metrics`."""
    groups = [sorted(set(texts)) for texts in zip(*(system.summaries for system in comparison.systems), strict=True)]
    references, documents = list(map(list_references, comparison.references)), [d.prose for d in comparison.documents]
    labels = comparison.labels
    for metric in (metric for metric in metrics if metric.function):
        scores = score_with_cache(cache, metric, groups, references, documents)
        labels = merge_labels([{metric.signature: by_text} for by_text in scores], labels)
    return replace(comparison, labels=labels, metrics=[metric.to_stored() for metric in metrics])
