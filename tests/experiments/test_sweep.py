"""Tests of the sweep file's keys. Training is replaced by fixed validation scores, except with --test."""

import base64
import json
import re

import pytest
import yaml

from sumpick.experiments.sweep.figure import plot_sweep
from sumpick.storage.migrations import RUN_FORMAT
from sumpick.storage.run_directory import Run

# Each metric and goal has its own winner. The keys are values of data.m.
SCORES = {
    3: {"val/rouge1": 42.0, "val/rouge2": 11.0, "val/rougeLsum": 30.0, "val/score": 28.0},
    4: {"val/rouge1": 41.0, "val/rouge2": 13.0, "val/rougeLsum": 30.0, "val/score": 27.0},
    5: {"val/rouge1": 40.0, "val/rouge2": 12.0, "val/rougeLsum": 30.0, "val/score": 29.0},
}


@pytest.fixture
def trained(monkeypatch):
    """The arguments of each trial that was trained."""
    calls = []

    def write_scores(command, arguments):
        calls.append(arguments)
        run = Run(arguments["run_dir"])
        run.write_metadata({})
        scores = SCORES[arguments["data.m"]] | {"val/custom": -arguments["data.m"]}
        run.validation.write_text(json.dumps({"format_version": RUN_FORMAT, **scores}))

    monkeypatch.setattr("sumpick.experiments.sweep.trials.run_command", write_scores)
    return calls


@pytest.fixture
def sweep(cli, tmp_path):
    def run_sweep(keys, *flags, status=0):
        file = {"method": "grid", "parameters": {"data.m": {"values": list(SCORES)}}} | keys
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump(file))
        return cli(
            "sweep", tmp_path / "grid.yaml", "-c", "csss_cnndm", "--out", tmp_path / "out", *flags, status=status
        )

    return run_sweep


@pytest.mark.parametrize(
    ("metric", "winner", "heading", "wandb_metric"),
    [
        ({"name": "val/rouge2"}, 4, "R-2", {"name": "val/rouge2", "goal": "maximize"}),
        ({"name": "val/rouge2", "goal": "minimize"}, 3, "R-2", {"name": "val/rouge2", "goal": "minimize"}),
        ({"name": "val/score"}, 5, "val/score", {"name": "val/best_score", "goal": "maximize"}),
        (None, 5, "val/score", {"name": "val/best_score", "goal": "maximize"}),
    ],
)
def test_metric_and_goal_select_winner_in_every_output(
    cli, sweep, trained, tmp_path, metric, winner, heading, wandb_metric
):
    keys, name = ({"metric": metric}, metric["name"]) if metric else ({}, "val/score")
    printed, stored = sweep(keys), json.loads((tmp_path / "out" / "sweep.json").read_text())
    assert stored["best"] == {"values": {"data.m": winner}, "score": SCORES[winner][name], "name": f"m-{winner}"}
    assert f"Best: m {winner}." in printed.out and f"{heading} over seeds" in printed.out
    assert f"m-{winner}" in printed.err.splitlines()[-1]
    assert list(plot_sweep(stored).axes[0].lines[0].get_ydata()) == [scores[name] for scores in SCORES.values()]
    assert yaml.safe_load(sweep(keys, "--for-wandb").out)["metric"] == wandb_metric

    cli("report", tmp_path / "out", "-o", tmp_path / "page.html")
    (image,) = re.findall(r'base64,([^"]+)"', (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert ("ROUGE-2" in base64.b64decode(image).decode()) == (heading == "R-2")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"metric": {"name": "val/rogue2"}}, "val/rogue2"),
        ({"metric": {"name": "test/rouge1"}}, "test/rouge1"),
        ({"metric": {"name": "val/rouge2", "goal": "max"}}, "metric.goal"),
        ({"metric": {"name": "val/score_spread"}}, "metric.goal"),
        ({"metric": {"name": "val/rouge2", "target": 20}}, "`target`"),
        ({"metrics": {"name": "val/rouge2"}}, "`metrics`"),
        ({"early_terminate": {"type": "hyperband"}}, "`early_terminate`"),
        ({"program": "train.py"}, "train.py"),
        ({"parameters": {"data.m": {"values": [3], "max": 5}}}, "`max`"),
        ({"parameters": {"data.m": {"value": 3}, "model.temprature": {"value": 1}}}, "model.temprature"),
        (
            {"parameters": {"data.m": {"value": 3}, "model.class_path": {"values": ["CSSS", "missing.Module"]}}},
            "missing.Module",
        ),
    ],
)
def test_invalid_sweep_file_is_rejected_before_training(sweep, trained, tmp_path, keys, expected):
    assert expected in sweep(keys, status=2).err
    assert not trained and not (tmp_path / "out").exists()


def test_keys_of_wandb_are_passed_on(sweep, trained):
    assert yaml.safe_load(sweep({"run_cap": 2}, "--for-wandb").out)["run_cap"] == 2
    sweep({"project": "mine"})
    assert [arguments["wandb.project"] for arguments in trained] == ["mine"] * 3


def test_user_module_metric_is_checked_after_first_trial(sweep, trained, package, tmp_path):
    package(mine="from sumpick.lightning_modules import CSSS\nclass Mine(CSSS):\n    pass")
    (tmp_path / "mine.yaml").write_text("model: {class_path: mine.Mine}")
    flags = ["-c", tmp_path / "mine.yaml"]
    assert "val/other" in sweep({"metric": {"name": "val/other", "goal": "minimize"}}, *flags, status=2).err
    assert len(trained) == 1
    assert "Best: m 5." in sweep({"metric": {"name": "val/custom", "goal": "minimize"}}, *flags).out


def test_test_table_has_interval_of_sweep_metric(sweep, tiny_bert, corpus, tmp_path):
    keys = {"metric": {"name": "val/rouge2"}, "parameters": {"data.m": {"value": 4}}}
    flags = ["-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus, "--data.limit=4"]
    printed = sweep(keys, *flags, "--trainer.logger=false", "--test").out
    metrics = Run(tmp_path / "out" / "m-4").read_metrics()
    assert f"{metrics['margins']['rouge1']:+.2f}" != f"{metrics['margins']['rouge2']:+.2f}"
    assert "ΔR-2 (95% interval)" in printed and f"{metrics['margins']['rouge2']:+.2f} (" in printed


def test_a_metric_that_was_not_logged_falls_back_to_the_score(sweep, trained, tmp_path):
    assert "val/score over seeds" in sweep({}, "--data.metric", "field:judge").out
    stored = json.loads((tmp_path / "out" / "sweep.json").read_text())
    assert list(plot_sweep(stored).axes[0].lines[0].get_ydata()) == [scores["val/score"] for scores in SCORES.values()]
