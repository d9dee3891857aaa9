"""Training, validation and testing with `--data.metric`."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from sumpick.datamodules import GeneratedPools
from sumpick.datamodules.store import unpack_examples
from sumpick.evaluation.examples import make_example
from sumpick.lightning_modules import SimCLS
from sumpick.text.sentences import make_document
from sumpick.types import Candidate, Pool

from tests.helpers.judged import MARKER, METRIC_MODULE, make_judged_records
from tests.helpers.support import (
    make_recipe_arguments,
    read_jsonl,
    read_logged_metric,
    read_summaries,
    write_corpus,
    write_jsonl,
)

JUDGE_FLAGS = (
    "--data.metric",
    "field:judge",
    "--model.learning_rate",
    "3e-3",
    "--data.batch_size",
    "8",
    "--model.margin",
    "0.2",
)


def write_in_vocabulary_corpus(directory, sign):
    """Split the sample's training documents, since the tiny encoder's vocabulary lacks the words of the others."""
    records = make_judged_records("train", sign, pools_per_document=4)
    return write_corpus(
        directory, [record for i, record in enumerate(records) if i % 40 >= 12], records[:12], records[:12]
    )


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_simcls_learns_a_score_field_without_references(cli, tiny_bert, tmp_path, sign):
    corpus, run = write_in_vocabulary_corpus(tmp_path / "corpus", sign), tmp_path / "run"
    flags = (*JUDGE_FLAGS, "--trainer.logger", "true")
    cli("fit", *make_recipe_arguments("simcls", tiny_bert, corpus, run, *flags))
    table = cli("test", "--run_dir", run).out
    metrics, summaries = read_json(run / "metrics.json"), read_summaries(run / "predictions.jsonl")
    marked = np.mean([MARKER in summary for summary in summaries])
    assert marked > 0.9 if sign > 0 else marked < 0.1
    assert metrics["judge"] == pytest.approx(sign * marked)
    assert read_logged_metric(run, "test/judge")[0][1] == pytest.approx(metrics["judge"])
    assert metrics["pairwise_accuracy"] > 0.9
    assert [metrics["controls"][name]["judge"] for name in ("oracle_min", "oracle_max")] == sorted([0, sign])
    assert "rouge1" not in metrics
    assert "Δjudge" in table
    cli("report", run, "-o", tmp_path / "report.html")
    assert "Δjudge" in (tmp_path / "report.html").read_text()
    scores = json.loads(
        cli("evaluate", run, "--references", corpus / "test.jsonl", "--metrics", "field:judge", "--json").out
    )
    assert all(scores[key] == metrics[key] for key in ("judge", "pairwise_accuracy", "rank_correlation"))

    # A changed field invalidates the run.
    write_in_vocabulary_corpus(corpus, -sign)
    assert "field:judge" in cli("fit", *make_recipe_arguments("simcls", tiny_bert, corpus, run, *flags), status=2).err


@pytest.mark.slow
def test_exported_checkpoint_and_sweep_winner_are_the_best_by_the_field(cli, tiny_bert, tmp_path):
    # The validation split has the opposite preference, so less training is better. The scale is below 1e-4.
    corpus = write_corpus(
        tmp_path / "corpus", make_judged_records("train", 1, 4), make_judged_records("validation", -1e-5)
    )
    (tmp_path / "grid.yaml").write_text("{method: grid, parameters: {model.learning_rate: {values: [0.003, 1.0e-7]}}}")
    flags = ["--data.metric", "field:judge", "--data.batch_size", 8, "--trainer.val_check_interval", 7]
    flags += ["-c", "simcls_cnndm", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    table = cli("sweep", tmp_path / "grid.yaml", *flags, "--out", tmp_path / "sweep", "--test").out
    sweep, best_scores = read_json(tmp_path / "sweep" / "sweep.json"), {}
    for trial in sweep["trials"]:
        curve = read_logged_metric(tmp_path / "sweep" / trial["name"], "val/judge")
        step, best_scores[trial["name"]] = max(curve, key=lambda point: point[1])
        assert read_json(tmp_path / "sweep" / trial["name"] / "validation.json")["step"] == step
    assert len(set(best_scores.values())) == 2
    assert sweep["best"]["name"] == max(best_scores, key=best_scores.get)
    assert "val/judge" in table
    assert "Δjudge" in table


def test_score_fields_never_reach_selection(cli, tiny_bert, tmp_path):
    records, rng, selections = make_judged_records("test"), random.Random(0), []
    scrambled = [record | {"judge": [rng.random() for _ in range(4)]} for record in records]
    deleted = [{key: record[key] for key in ("id", "document", "candidates")} for record in records]
    for name, variant in {"original": records, "scrambled": scrambled, "deleted": deleted}.items():
        corpus, run = write_corpus(tmp_path / name, variant), tmp_path / f"{name}-run"
        arguments = make_recipe_arguments("simcls", tiny_bert, corpus, run, "--data.metric", "field:judge")
        if name == "deleted":
            cli("predict", *arguments, "-o", run / "output.jsonl")
        else:
            cli("test", *arguments)
        outputs = [read_summaries(run / ("output.jsonl" if name == "deleted" else "predictions.jsonl"))]
        for method in ("consensus", "rerank"):
            outputs.append(cli("summarize", corpus / "test.jsonl", "--method", method, "--json").out)
        selections.append(outputs)
    assert selections[0] == selections[1] == selections[2]


@pytest.mark.parametrize("system", ["matchsum", "csss"])
def test_a_function_drives_labels_oracles_and_scores(cli, fit, package, tmp_path, system):
    package(judges=METRIC_MODULE)
    fit("--data.metric", "judges.brevity", "--data.cache_dir", tmp_path / "cache", "--data.limit", 5, system=system)
    cli("test", "--run_dir", tmp_path / "run")
    metrics, rows = read_json(tmp_path / "run" / "metrics.json"), read_jsonl(tmp_path / "run" / "details.jsonl")
    assert metrics["brevity"] == pytest.approx(-np.mean([len(row["summary"]) for row in rows]) / 1000)
    assert metrics["rouge1"] > 0
    for row in rows:
        lengths = [len(candidate["text"]) for candidate in row["candidates"]]
        assert [len(row["controls"][name]) for name in ("oracle_max", "oracle_min")] == [min(lengths), max(lengths)]
    validation = read_json(tmp_path / "run" / "validation.json")
    assert validation["val/score"] == validation["val/brevity"] < 0
    assert len((tmp_path / "calls.txt").read_text().split()) == 3  # one batch per split


def test_labels_are_cached_by_the_source_of_the_metric(package, corpus, tmp_path):
    def load_labels(source):
        package(judges=source)
        data = GeneratedPools(corpus=str(corpus), metric="judges.brevity", cache_dir=str(tmp_path / "cache"))
        labels = unpack_examples(data.load_pools("train").get_batch(0))[0].labels
        return labels.tolist(), len((tmp_path / "calls.txt").read_text().split())

    labels, call_count = load_labels(METRIC_MODULE)
    assert call_count == 1
    assert load_labels(METRIC_MODULE + "    # a comment\n") == (labels, 1)
    assert load_labels(METRIC_MODULE.replace("-len", "len")) == ([-label for label in labels], 2)


def test_a_blank_reference_is_none_only_under_a_reference_free_metric(tmp_path):
    records = [record | {"summary": " "} for record in make_judged_records("test")[:1]]
    corpus = write_corpus(tmp_path / "corpus", records, records, records)
    for metric, expected in {"field:judge": None, "rouge1": " ", None: " "}.items():
        assert next(GeneratedPools(corpus=corpus, metric=metric).read_split("test")).summary == expected


def test_other_columns_reach_the_example(tmp_path):
    records = [record | {"topic": {"name": record["id"]}, "summary": "A."} for record in make_judged_records("test")]
    data = GeneratedPools(corpus=str(write_corpus(tmp_path, records)))
    example = unpack_examples(data.load_pools("train").get_batch(0))[3]
    assert example.extra == {"judge": records[3]["judge"], "topic": records[3]["topic"]}
    assert example.labels.tolist() == example.rouge.mean(axis=1).tolist()

    write_jsonl(tmp_path / "train.jsonl", [record | {"topic": "changed"} for record in records])
    data = GeneratedPools(corpus=str(tmp_path))
    assert unpack_examples(data.load_pools("train").get_batch(0))[3].extra["topic"] == "changed"


@pytest.mark.parametrize(
    ("system", "flags", "expected"),
    [
        ("coverage", ["rouge2"], ["TrainedCoverage", "--data.metric rouge2"]),
        ("csss", ["field:judge"], ["field:judge", "PrunedPools"]),
        ("simcls", ["field:judge"], ["train.jsonl, line 1", "'judge'"]),
        ("simcls", ["field:count"], ["'count'", "reserved"]),
        ("matchsum", ["rouge2", "--model.pruner_weight", "0.5", "--data.pruner", "coverage"], ["pruner_weight"]),
    ],
)
def test_an_unusable_metric_is_rejected_before_any_work(fit, tmp_path, system, flags, expected):
    error = fit("--data.cache_dir", tmp_path / "cache", "--data.metric", *flags, system=system, status=2).err
    assert all(part in error for part in expected)
    assert not list(tmp_path.glob("cache/*"))
    assert not (tmp_path / "run").exists()


def test_equal_scores_and_a_missing_reference_give_no_gradient(tiny_bert):
    def compute_loss(labels, reference=None, **options):
        pool = Pool(make_document("The police closed the bridge."), tuple(map(Candidate, ["a", "the", "in"])))
        module = SimCLS(str(tiny_bert), margin=1.0, **options)
        rows = module.features([replace(make_example(pool, reference), metric_labels=np.array(labels))])
        return module.loss(rows).item() if rows else None

    assert compute_loss([2.0, 2.0, 2.0]) is None
    assert compute_loss([2.0, 2.0, 2.0], "bridge", gold_weight=0.0) == 0
    assert compute_loss([2.0, 2.0, 1.0], gold_weight=100.0) == compute_loss([2.0, 2.0, 1.0], gold_weight=0.0) > 0
