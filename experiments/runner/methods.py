"""Execution of method steps, with optional tuning of the summary length on the validation split."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sumpick.datamodules.corpora import Split, drop_blank_references, get_required_fields
from sumpick.datamodules.labels import label_by_metric, label_supplied_pools
from sumpick.datamodules.leaks import UsedSplits, build_used_splits, count_leaks
from sumpick.errors import UserError
from sumpick.evaluation.details import add_missing_labels, make_details_row, read_stored_labels
from sumpick.evaluation.pairing import read_field_labels
from sumpick.evaluation.scores import score_run
from sumpick.experiments.runner.plan import Step
from sumpick.experiments.runner.user_methods import create_user_system, resolve_user_method
from sumpick.metrics.collection import check_metric_name
from sumpick.metrics.function import Metric, resolve_data_metric, resolve_metric
from sumpick.records import Record
from sumpick.runtime.streams import iterate_batches
from sumpick.storage.cache import get_cache_directory
from sumpick.summarizer import Summarizer, warn_empty_or_truncated

_SENTENCE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50)
_PATIENCE = 2  # early stopping: sentence counts to evaluate after the best one
_MIN_TUNING_DOCUMENTS, _MAX_TUNING_DOCUMENTS = 100, 300


def load_splits(step: Step) -> UsedSplits:
    settings = step.settings
    return build_used_splits(settings, get_cache_directory(settings.get("data.cache_dir")))


def resolve_step_metric(step: Step) -> Metric | None:
    """Return the `data.metric` of `step`, or None for the default."""
    settings = step.settings
    metric = resolve_data_metric(settings.get("data.metric"), settings.get("data.language"))
    if metric:
        check_metric_name(metric)
    return metric


def read_step_records(step: Step, split: Split, splits: UsedSplits | None = None) -> Iterator[Record]:
    """Return the records of `split`. Pass `splits` to reuse the automatic split of a single file.

    A cross-validated step has no test split of its own, so that of its first fold is read.
    """
    splits = splits or load_splits(step.folds[0] if step.folds and split == "test" else step)
    metric = resolve_step_metric(step)
    records = splits.corpus.read_split(split, splits.limits[split], get_required_fields(metric, splits.corpus.fields))
    return drop_blank_references(records, metric)


def build_summarizer(step: Step, options: dict[str, Any]) -> Summarizer:
    language = step.settings.get("data.language")
    if factory := resolve_user_method(step.spec):
        return Summarizer(create_user_system(factory, step.spec, options), language)
    return Summarizer.of(step.spec["method"], language=language, **options)


def tune_options(step: Step) -> dict[str, Any]:
    """Return the `options` of `step`.

    If the step sets `tune`, add the sentence count with the highest score by the step's metric, or else by ROUGE-1,
    unless the method's default length scores higher.
    """
    options = step.spec.get("options", {})
    if not step.spec.get("tune"):
        return options
    splits, language = load_splits(step), step.settings.get("data.language")
    metric = resolve_step_metric(step) or resolve_metric("rouge1", language)
    records = list(itertools.islice(read_step_records(step, "validation", splits), _MAX_TUNING_DOCUMENTS))
    with suppress(UserError):  # a method does not train, so the train split, if any, can pad a small validation split
        records += itertools.islice(
            read_step_records(step, "train", splits), max(_MIN_TUNING_DOCUMENTS - len(records), 0)
        )
    documents, references = [record.to_document(language) for record in records], [r.all_references for r in records]

    def score_options(trial_options: dict[str, Any]) -> float:
        summaries = [selection.summary for selection in build_summarizer(step, trial_options).system.select(documents)]
        return metric(summaries, references, [document.prose for document in documents]).mean()

    scores: list[float] = []
    for length in _SENTENCE_COUNTS:
        scores.append(score_options(options | {"sentences": length}))
        if len(scores) - scores.index(max(scores)) > _PATIENCE:
            break
    best = options | {"sentences": _SENTENCE_COUNTS[scores.index(max(scores))]}
    return options if score_options(options) > max(scores) else best


def run_method(step: Step) -> None:
    options, splits, metric = tune_options(step), load_splits(step), resolve_step_metric(step)
    summarizer = build_summarizer(step, options)
    language = summarizer.language
    with step.run.open_result_writer(language) as writer:
        for records in iterate_batches(read_step_records(step, "test", splits)):
            documents = [record.to_document(language) for record in records]
            selections = summarizer.system.select(documents)
            if step.spec.get("controls"):
                examples = label_supplied_pools(language, True, records)
                examples = label_by_metric(metric, examples, records, splits.cache) if metric else examples
                controls = [(example.baselines, example.summary_scores) for example in examples]
            else:
                controls = [({}, read_field_labels(record, [metric] if metric else [])) for record in records]
            rows = [
                make_details_row(selection, record.all_references, baselines, read_stored_labels(record) | {**labels})
                for selection, record, (baselines, labels) in zip(selections, records, controls, strict=True)
            ]
            if metric:
                add_missing_labels(metric, rows, documents)
            writer.write_rows(rows)
    warn_empty_or_truncated(writer.row_count, writer.empty_summary_ids, summarizer.system.truncated_count)
    metadata = {"system": step.name, "method": step.spec["method"], "options": options}
    metadata |= {"corpus": splits.corpus.name, "leaks": count_leaks(splits, "test", splits)}
    score_run(step.run, language, metadata | ({"metric": metric.to_json()} if metric else {}))
