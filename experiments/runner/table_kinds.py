"""The table types of an experiment section. Each builder takes the section and one comparison per seed."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sumpick.evaluation.scores import compute_deltas, compute_means
from sumpick.evaluation.tables import TextTable, format_delta, format_delta_heading, format_score, get_heading
from sumpick.experiments.analyses.alignment import align_sentences, compute_sentence_scores
from sumpick.experiments.analyses.comparison import Comparison, merge_seeds
from sumpick.experiments.analyses.entities import compute_entity_scores
from sumpick.experiments.analyses.positions import build_greedy_oracle, compute_length_histogram, count_sentences
from sumpick.experiments.runner.corpus_statistics import build_statistics_table
from sumpick.experiments.runner.methods import build_summarizer, read_step_records
from sumpick.experiments.runner.plan import Section, Step
from sumpick.experiments.runner.section_metrics import build_section_suite
from sumpick.metrics.agreement import AGREEMENT_HEADINGS
from sumpick.metrics.collection import METRICS, SEMANTIC_METRICS, MetricCollection
from sumpick.metrics.function import Metric
from sumpick.metrics.reference_free import REFERENCE_FREE_KEYS
from sumpick.precision import get_requested_precision
from sumpick.storage.files import compute_digest, read_versioned_json, write_json
from sumpick.storage.fingerprint import Fingerprint, hash_model
from sumpick.storage.migrations import RUN_FORMAT
from sumpick.summarizer import Summarizer
from sumpick.version import __version__

_TIMED_DOCUMENT_COUNT = 96


@dataclass(frozen=True)
class MetricContext:
    """The metrics to report, the entity model, and the cache directory of model-based scores."""

    cache_directory: Path
    suite: MetricCollection
    entity_model: str

    def compute_cached_scores(
        self, settings: dict, models: Sequence[str], comparison: Comparison, compute: Callable
    ) -> dict:
        """Return `compute(comparison)`, cached on disk so that a finished experiment loads no metric model."""
        summaries = [outputs for system in comparison.systems for outputs in (system.summaries, *system.other_seeds)]
        texts = [[document.text for document in comparison.documents], comparison.references, summaries]
        environment = {"version": __version__, "precision": get_requested_precision(), "language": comparison.language}
        inputs = {f"the model {name}": hash_model(name, fetch=True) for name in models}
        key = Fingerprint(settings | environment, {"texts": compute_digest(texts)} | inputs).cache_key
        if not (path := self.cache_directory / f"{key}.json").exists():
            write_json(path, {"format_version": RUN_FORMAT, **compute(comparison)})
        return read_versioned_json(path, RUN_FORMAT)


def build_score_table(section: Section, by_seed: Sequence[Comparison], context: MetricContext) -> TextTable:
    """Build the table of ROUGE and the section's metrics, with differences from the first row."""
    comparison = merge_seeds(by_seed, [step.seeded for _, step in section.rows])
    requested = [name for name in build_section_suite(section, context.suite).names if name in METRICS]
    lexical = comparison.make_suite(MetricCollection(tuple(name for name in requested if name not in SEMANTIC_METRICS)))
    keys, (scores, _) = lexical.keys, comparison.score_all_seeds(lexical)
    signatures = [metric.signature for metric in lexical.functions]
    if semantic := tuple(str(name) for name in requested if name in SEMANTIC_METRICS):
        semantic_result = _compute_semantic_scores(replace(context.suite, names=semantic), comparison, context)
        keys, scores = (*keys, *semantic), np.concatenate([scores, semantic_result["scores"]], axis=2)
        signatures.append(semantic_result["signature"])
    quality_keys = [key for key in keys if key not in REFERENCE_FREE_KEYS]
    extra_keys = [key for key in REFERENCE_FREE_KEYS if key in keys]
    delta_keys = [key for key in dict.fromkeys([comparison.primary_key, "rouge1"]) if key and key in keys]
    score_field = next((metric for metric in comparison.metrics if metric.is_field), None)
    tables, timed = comparison.split_by_system(scores), section.settings.get("timed")
    rows: list[list[str]] = []
    for index, ((_, step), system, table) in enumerate(zip(section.rows, comparison.systems, tables, strict=True)):
        metrics = compute_means(table, keys) | (compute_deltas(table, tables[0], keys) if rows else {})
        markers = {} if system.oracle else _get_significance_markers(metrics)
        cells = [format_score(metrics, key) + markers.get(key, "") for key in quality_keys]
        cells += _format_agreement(by_seed, index, score_field) if score_field else []
        cells += [*(format_score(metrics, key) for key in extra_keys), *(format_delta(metrics, k) for k in delta_keys)]
        trained = f"{count:,}" if (count := step.run.read_metrics().get("training_documents")) else ""
        rows.append([system.label, *cells, trained, *([_measure_throughput(step)] if timed else [])])
    header = ["System", *map(get_heading, quality_keys)]
    header += [f"{name} ({score_field.name})" for name in AGREEMENT_HEADINGS] if score_field else []
    header += [*map(get_heading, extra_keys), *map(format_delta_heading, delta_keys), "Trained on"]
    caption = f"Margins are over {comparison.systems[0].label}; † is above it at the 5% level, and ‡ at 1%."
    caption += f" Signature: {'|'.join(signatures)}." if signatures else ""
    return TextTable(caption, [*header, "Documents/s"] if timed else header, rows)


def _format_agreement(by_seed: Sequence[Comparison], index: int, metric: Metric) -> list[str]:
    """Format the agreement of system `index` with `metric`. The cells are blank if it scored no candidates."""
    values = [list(item.compute_agreement(item.systems[index], metric).values()) for item in by_seed]
    return _format_cells(np.array(values), 3) if all(values) else [""] * len(AGREEMENT_HEADINGS)


def _compute_semantic_scores(suite: MetricCollection, comparison: Comparison, context: MetricContext) -> dict[str, Any]:
    def compute_scores(comparison: Comparison) -> dict[str, Any]:
        scores, signature = comparison.score_all_seeds(suite)
        return {"scores": scores.tolist(), "signature": signature}

    models = [suite.get_model_and_layer(str(name))[0] for name in suite.names]
    return context.compute_cached_scores(asdict(suite), models, comparison, compute_scores)


def _get_significance_markers(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the marker of each metric that is significantly above the baseline."""
    p_values = {key: p for key, p in metrics.get("p_values", {}).items() if metrics["margins"][key] > 0}
    return {key: "‡" if p < 0.01 else "†" for key, p in p_values.items() if p < 0.05}


def _measure_throughput(step: Step) -> str:
    """Return end-to-end documents per second, including pruning and excluding model loading and warm-up."""
    if step.kind not in ("method", "fit"):
        return ""
    options = step.run.read_metrics().get("options", {})
    summarizer = build_summarizer(step, options) if step.kind == "method" else Summarizer.load(step.run.model)
    records = itertools.islice(read_step_records(step, "test"), _TIMED_DOCUMENT_COUNT)
    texts = [record.document or "" for record in records]
    summarizer(texts[:2])
    start_time = time.perf_counter()
    summarizer(texts)
    return f"{len(texts) / (time.perf_counter() - start_time):,.1f}"


def _format_cells(by_seed: np.ndarray, digits: int, unit: str = "") -> list[str]:
    """Format the mean of each column of `by_seed`, [seeds, columns], with the standard deviation if seeds differ."""
    if not np.ptp(by_seed, axis=0).any():
        return [f"{value:.{digits}f}{unit}" for value in by_seed[0]]
    pairs = zip(by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1), strict=True)
    return [f"{mean:.{digits}f} ± {deviation:.{digits}f}{unit}" for mean, deviation in pairs]


def build_sentence_count_table(section: Section, by_seed: Sequence[Comparison], context: MetricContext) -> TextTable:
    """Build the distribution of summary sentence counts (CSSS, Table 5)."""
    oracle, language = build_greedy_oracle(by_seed[0], "Oracle: greedy, one sentence", 1, (1, 2)), by_seed[0].language
    seeds = [[*comparison.systems, oracle] for comparison in by_seed]
    outputs = (output for systems in seeds for system in systems for output in system.outputs)
    max_count = max(2, *(count_sentences(output, language) for output in outputs))
    percent = np.array(
        [[compute_length_histogram(system, max_count, language) for system in systems] for systems in seeds]
    )
    counts = range(0 if percent[..., 0].any() else 1, max_count + 1)
    rows = [[system.label, *_format_cells(percent[:, i, counts.start :], 1, "%")] for i, system in enumerate(seeds[0])]
    return TextTable("Percentage of summaries with Num sentences.", ["System", *(f"Num = {n}" for n in counts)], rows)


def build_fine_grained_table(section: Section, by_seed: Sequence[Comparison], context: MetricContext) -> TextTable:
    """Build the table of entity-level and sentence-level scores (SimCLS, Table 3)."""

    def compute_scores(item: Comparison) -> dict[str, Any]:
        from sumpick.experiments.analyses.tagger import ModelTagger

        return {"scores": compute_entity_scores(item, ModelTagger(context.entity_model)).tolist()}

    entities = [context.compute_cached_scores({}, [context.entity_model], c, compute_scores) for c in by_seed]
    levels = {
        "Entity": np.array([result["scores"] for result in entities]),
        "Sentence": np.array([compute_sentence_scores(align_sentences(item)) for item in by_seed]),
    }
    rows = [
        [f"{level}: {system.label}", *_format_cells(table[:, index], 2)]
        for level, table in levels.items()
        for index, system in enumerate(by_seed[0].systems)
    ]
    caption = f"Entities are from {Path(context.entity_model).name}, and count only where the text is cased."
    return TextTable(caption, ["Level and system", "Precision", "Recall", "F"], rows)


TABLE_BUILDERS = {
    "scores": build_score_table,
    "sentence_counts": build_sentence_count_table,
    "fine_grained": build_fine_grained_table,
    "statistics": build_statistics_table,
}
