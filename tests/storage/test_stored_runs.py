"""Runs, checkpoints and model directories written by release 0.2.0 still load and give the same summaries.

commands.json lists the command that wrote each one, and expected/ contains the release's outputs. Documents are lists
of sentences, so the results do not depend on the sentence splitter.
"""

import importlib
import json
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.helpers.stored import (
    STORED_DIRECTORY,
    assert_close_weights,
    enter_stored_copy,
    forbid_training,
    get_modification_times,
    get_selections,
    mark_generated_pools,
    read_files,
    read_stored_command,
)
from tests.helpers.support import load_checkpoint, parse_jsonl, read_jsonl, read_logged_metric

# `outside` is a run of the user-defined classes in stored_passages.py, and its run.json has their bytecode hashes.
RUNS = ["bertsum", "coverage", "coverage_light", "csss", "matchsum", "outside", "rerank", "simcls"]


@pytest.fixture(autouse=True)
def stored_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STORED_DIRECTORY / "version-2")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    importlib.import_module("stored_passages")
    return enter_stored_copy(2, tmp_path, monkeypatch)


@pytest.mark.parametrize("run", RUNS)
def test_model_directory_gives_stored_summaries(cli, run):
    source = "candidates.jsonl" if run == "rerank" else "articles.jsonl"
    actual = parse_jsonl(cli("summarize", source, "--model", f"{run}/model", "--json").out)
    expected = read_jsonl(Path("expected", f"{run}.jsonl"))
    assert get_selections(actual) == get_selections(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row.get("scores") == pytest.approx(expected_row.get("scores"), abs=1e-4)


def test_run_from_before_the_metric_setting_rejects_another_metric(cli):
    assert "data.metric" in cli("fit", "--run_dir", "simcls", "--data.metric", "rouge2", status=2).err


@pytest.mark.parametrize(
    ("run", "flags"),
    [
        *(pytest.param(run, [], id=f"{run}-model") for run in RUNS),
        *(pytest.param(run, ["--ckpt_path", "best"], id=f"{run}-best") for run in RUNS),
        pytest.param("csss", ["--ckpt_path", "last"], id="csss-last"),
    ],
)
def test_run_gives_stored_predictions_and_metrics(cli, run, flags):
    predictions, metrics = Path(run, "predictions.jsonl"), Path(run, "metrics.json")
    expected_predictions, expected_metrics = read_jsonl(predictions), json.loads(metrics.read_text())
    predictions.unlink()
    metrics.unlink()
    cli("test", "--run_dir", run, *flags)
    assert read_jsonl(predictions) == expected_predictions
    for key in ("rouge1", "rouge2", "count"):
        assert json.loads(metrics.read_text())[key] == pytest.approx(expected_metrics[key])


@pytest.mark.parametrize("run", RUNS)
def test_finished_run_is_not_trained_again(cli, monkeypatch, run):
    forbid_training(monkeypatch)
    model_times = get_modification_times(run, "*.safetensors")
    cli(*read_stored_command(run))
    assert get_modification_times(run, "*.safetensors") == model_times


@pytest.mark.parametrize("run", ["csss", "outside"])
def test_finished_run_continues_with_more_epochs(cli, run):
    cli("fit", "--run_dir", run, "--trainer.max_epochs=2")
    assert load_checkpoint(Path(run))["sumpick"]["step"] == 6


@pytest.mark.parametrize("run", ["csss", "outside", "interrupted-csss"])
def test_run_rejects_changed_seed(cli, run):
    assert "seed_everything" in cli(*read_stored_command(run), "--seed_everything=2", status=2).err


@pytest.mark.parametrize("run", ["interrupted-csss", "interrupted-coverage_light"])
def test_interrupted_run_resumes_to_stored_weights(cli, run):
    assert "step 4" in cli(*read_stored_command(run)).err
    assert_close_weights(load_checkpoint(Path(run))["state_dict"], load_file(f"expected/{run}.safetensors"))
    if run == "interrupted-csss":
        assert [step for step, _ in read_logged_metric(Path(run), "train/loss")] == [1, 2, 3, 4, 5, 6]


def test_runs_are_reported(cli):
    cli("report", *RUNS, "-o", "all.html")
    assert read_jsonl(Path("corpus/test.jsonl"))[0]["id"] in Path("all.html").read_text(encoding="utf-8")


def test_run_reuses_cached_generated_pools(cli):
    expected = mark_generated_pools("cache", "generated-*.jsonl")
    cli("prepare", *read_stored_command("simcls")[1:])
    assert read_files("cache", "generated-*.jsonl") == expected
