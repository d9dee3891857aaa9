"""Files written by release 0.1.0 still load and give the same summaries.

`csss` is a tested run with a coverage model as its pruner. `stopped` was interrupted, and `unbroken` is the same run
without the interruption.
"""

import json
import shutil
from importlib import resources
from pathlib import Path

import pytest
import torch

from sumpick.datamodules import GeneratedPools
from sumpick.generation.settings import GenerationSettings

from tests.helpers.stored import (
    assert_default_run_directory,
    enter_stored_copy,
    forbid_training,
    get_modification_times,
    get_selections,
    mark_generated_pools,
    read_files,
)
from tests.helpers.support import (
    load_checkpoint,
    make_near_duplicates,
    parse_jsonl,
    read_jsonl,
    read_logged_metric,
    write_jsonl,
)
from tests.helpers.tiny_generators import save_tiny_generator

ARTICLES = resources.files("sumpick.experiments.sample") / "test.jsonl"
SYSTEMS = ["bertsum", "coverage", "csss", "matchsum", "simcls"]
FLAGS = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", "encoder", "--data.corpus", "sample"]
FLAGS += ["--data.train_limit=6", "--data.validation_limit=2", "--data.test_limit=2", "--data.batch_size=2"]
FLAGS += ["--model.learning_rate=0.01", "--trainer.logger=false"]


@pytest.fixture(autouse=True)
def stored_directory(tmp_path, monkeypatch):
    return enter_stored_copy(1, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("model", "predictions"),
    [
        *((f"{system}/model", f"{system}/predictions.jsonl") for system in SYSTEMS),
        ("csss/model/pruner", "csss/pruner-predictions.jsonl"),
    ],
)
def test_model_directory_gives_stored_summaries(cli, model, predictions):
    expected = get_selections(read_jsonl(Path(predictions)))
    actual = get_selections(parse_jsonl(cli("summarize", ARTICLES, "--model", model, "--json").out))
    assert actual[: len(expected)] == expected


@pytest.mark.parametrize("system", SYSTEMS)
def test_run_is_reported_and_tested_from_model_and_checkpoint(cli, system):
    expected = read_jsonl(Path(system, "predictions.jsonl"))
    cli("report", system, "-o", "report.html")
    assert expected[0]["id"] in Path("report.html").read_text(encoding="utf-8")
    for flags in ([], ["--ckpt_path", "best"]):
        Path(system, "predictions.jsonl").unlink()
        cli("test", "--run_dir", system, *flags)
        assert read_jsonl(Path(system, "predictions.jsonl")) == expected


def test_coverage_run_keeps_penalties_disabled(cli):
    cli("fit", "--run_dir", "coverage")
    assert "penalty_weight" in cli("fit", "--run_dir", "coverage", "--model.penalty_weight=1", status=2).err

    def read_scores():
        return [c["score"] for row in read_jsonl(Path("coverage/details.jsonl")) for c in row["candidates"]]

    expected = read_scores()
    shutil.rmtree("coverage/model")  # which has the setting too
    Path("coverage/details.jsonl").unlink()
    cli("test", "--run_dir", "coverage", "--ckpt_path", "best")
    assert read_scores() == pytest.approx(expected, abs=1e-3)


def test_finished_run_rejects_changed_pruner(cli, monkeypatch):
    forbid_training(monkeypatch)
    cli("fit", "--run_dir", "matchsum")
    shutil.copyfile("coverage/model/model.safetensors", "bertsum/model/model.safetensors")
    assert "data.pruner" in cli("fit", "--run_dir", "matchsum", status=2).err


def test_interrupted_run_resumes_to_uninterrupted_weights(cli):
    result = cli("fit", *FLAGS, "--trainer.max_epochs=2", "--trainer.logger=true", "--run_dir", "stopped")
    assert "step 4" in result.err
    actual, expected = (load_checkpoint(Path(name))["state_dict"] for name in ("stopped", "unbroken"))
    # Softmax ignores the key bias, so its gradient is only rounding error, which Adam amplifies.
    for name in [name for name in expected if name.endswith("key.bias")]:
        del actual[name], expected[name]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)  # one step moves a weight by up to 0.01
    assert [step for step, _ in read_logged_metric(Path("stopped"), "train/loss")] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        ("csss_cnndm", "csss-84d4429a0b"),
        ("simcls_xsum", "simcls-0969e37e0f"),
        ("coverage_tifu", "trainedcoverage-690fc29629"),
    ],
)
def test_default_run_directory_is_unchanged(cli, monkeypatch, recipe, name):
    assert_default_run_directory(cli, monkeypatch, ["-c", recipe, "-c", "small"], f"runs/{name}")


def test_run_keeps_stored_split_of_single_file(cli, monkeypatch):
    forbid_training(monkeypatch)
    write_jsonl(Path("twins.jsonl"), make_near_duplicates(30))
    expected = read_jsonl(Path("split/predictions.jsonl"))
    flags = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", "encoder", "--data.corpus", "twins.jsonl"]
    cli("fit", *flags, "--run_dir", "split")
    Path("split/predictions.jsonl").unlink()
    cli("test", "--run_dir", "split")
    assert read_jsonl(Path("split/predictions.jsonl")) == expected
    assert json.loads(Path("split/metrics.json").read_text())["leaks"]["train"] > 0


def test_experiment_gives_same_table_without_training(cli, monkeypatch):
    forbid_training(monkeypatch)
    table = Path("experiment/mine.md").read_text().replace("+16.57", "+16.56")  # that release rounded it twice
    edited = Path("experiment/mine.tex").read_text() + "A manual edit."
    Path("experiment/mine.tex").write_text(edited)
    command = ["run", "mine.yaml", "--corpus", "sample", "--encoder", "encoder", "--limit", 2, "--out", "experiment"]
    assert cli(*command, "--trainer.logger=false").out.splitlines()[1:] == table.splitlines()[1:]
    assert Path("experiment/mine.earlier-1.tex").read_text() == edited
    result_times = get_modification_times("experiment", "predictions.jsonl")
    cli(*command, "--trainer.logger=false")
    assert get_modification_times("experiment", "predictions.jsonl") == result_times


def test_sweep_is_reported_and_skips_finished_trial(cli, monkeypatch):
    forbid_training(monkeypatch)
    table = Path("sweep/sweep.md").read_text()
    cli("report", "sweep", "-o", "sweep.html")
    assert cli("sweep", "grid.yaml", *FLAGS, "--out", "sweep").out == table


def test_generated_pools_are_reused_until_generator_changes(cli, monkeypatch):
    command = ["generate", "bare/test.jsonl", "-o", "pools.jsonl", "--generator", "generator", "--candidates", 2]
    expected = mark_generated_pools(".", "pools.jsonl")
    cli(*command)
    assert read_files(".", "pools.jsonl") == expected

    expected = mark_generated_pools("cache", "generated-*.jsonl")
    data = GeneratedPools(GenerationSettings("generator", candidates=2), corpus="bare", cache_dir="cache")
    assert "MARKER" in data.load_pools("test").get_batch(0)["texts"].to_pylist()[1][0]
    assert read_files("cache", "generated-*.jsonl") == expected

    save_tiny_generator(Path("generator"), seed=1)
    assert "generator" in cli(*command, status=2).err
