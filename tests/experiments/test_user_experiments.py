"""Tests of experiment files with a user's own steps and recipes."""

import numpy as np
import pytest
import yaml

from sumpick.evaluation.scores import compute_deltas, round_scores
from sumpick.evaluation.tables import format_delta


@pytest.fixture
def run(cli, tmp_path):
    def run_experiment(steps, *flags, status=0, **keys):
        rows = {"lead-3": "Lead"} | {name: name.title() for name in steps}
        file = {"sections": [{"recipes": "cnndm", "rows": rows}], "steps": steps} | keys
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(file, sort_keys=False))
        return cli("run", tmp_path / "mine.yaml", "--out", tmp_path / "out", *flags, status=status)

    return run_experiment


@pytest.fixture
def recipe(tmp_path, tiny_bert):
    arguments = {"encoder": str(tiny_bert), "learning_rate": 0.003, "pooling": "cls"}
    settings = {
        "model": {"class_path": "CSSS", "init_args": arguments},
        "data": {"class_path": "PrunedPools", "init_args": {"batch_size": 3}},
        "trainer": {"max_epochs": 2, "logger": False},
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(settings))
    return "own.yaml"


def test_data_options_keep_user_recipe_and_caption_states_limit(run, recipe, corpus, tiny_bert, tmp_path):
    caption = run({"own": {"recipe": recipe}}, "--corpus", corpus, "--limit", 4).out.splitlines()[0]
    config = yaml.safe_load((tmp_path / "out" / "own_cnndm" / "config.yaml").read_text())
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    assert (model["encoder"], model["learning_rate"]) == (str(tiny_bert), 0.003)
    assert (data["batch_size"], config["trainer"]["max_epochs"]) == (3, 2)
    assert "scaled down (data.limit)" in caption and "cls pooling" in caption


def test_caption_states_small_overlay(run, corpus, tiny_bert):
    steps = {"packaged": {"recipe": "csss", "train": False}}
    caption = run(steps, "--corpus", corpus, "--encoder", tiny_bert, "--trainer.logger=false").out.splitlines()[0]
    assert "scaled down (the small overlay)" in caption and "mean pooling" in caption and "schedule" not in caption


@pytest.mark.parametrize(
    ("step_keys", "file_keys", "flags", "is_small"),
    [
        ({}, {}, ["--corpus", "sample", "--encoder", "e/f"], False),
        ({"small": True}, {}, [], True),
        ({}, {"small": True}, [], True),
        ({"small": True}, {}, ["--full"], False),
    ],
)
def test_only_experiment_file_applies_small_to_user_recipe(run, recipe, step_keys, file_keys, flags, is_small):
    plan = run({"own": {"recipe": recipe} | step_keys}, "--plan", *flags, **file_keys).err
    assert ("'small'" in plan) == is_small


def test_scaled_down_run_keeps_user_copies_of_step(run):
    steps = {"cold": {"like": "csss-lead", "flags": {"data.m": 4}}, "other": {"like": "csss-lead", "encoder": "e/f"}}
    plan = run(steps, "--corpus", "sample", "--plan").err
    assert "'data.m': 4" in plan and "'model.encoder': 'e/f'" in plan


@pytest.mark.parametrize(
    "settings",
    [
        {"model": {"class_path": "missing.Thing"}},
        {"model": "CSSS", "data": {"class_path": "missing.Thing"}},
        {"model": "CSSS", "data": "PrunedPools", "trainer": {"callbacks": [{"class_path": "missing.Thing"}]}},
    ],
)
def test_unimportable_class_is_rejected_before_any_step(run, tmp_path, settings):
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(settings))
    assert "missing.Thing" in run({"own": {"recipe": "own.yaml"}}, "--corpus", "sample", status=2).err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("step", "file_keys", "expected"),
    [
        ({"method": "lead"}, {"seeds": [1, 2]}, "`seeds`"),
        ({"recipe": "csss", "flag": {"data.m": 4}}, {}, "`flag`"),
        ({"method": "lead", "flags": {"data.language": "de"}}, {}, "`flags`"),
        ({"method": "lead", "options": {"sentence": 2}}, {}, "`sentence`"),
        ({"method": "laed"}, {}, "laed"),
        ({"control": "oracle", "of": "csss"}, {}, "control: oracle"),
        ({"like": "lead-3", "train": False}, {}, "`train`"),
        ({"with_encoder": {"recipe": "csss", "tune": True}}, {}, "`tune`"),
    ],
)
def test_key_without_effect_is_rejected(run, step, file_keys, expected):
    assert expected in run({"own": step}, "--plan", status=2, **file_keys).err


def test_oracle_row_is_marked_in_markdown_and_latex(run, corpus, tmp_path):
    steps = {"pool": {"method": "consensus", "controls": True}, "best": {"control": "oracle_max", "of": "pool"}}
    markdown = run(steps, "--corpus", corpus).out
    assert "| Best (oracle) " in markdown and markdown.count("(oracle)") == 1
    assert "Best (oracle) &" in (tmp_path / "out" / "mine.tex").read_text(encoding="utf-8")


def test_difference_is_rounded_once():
    deltas = compute_deltas(np.full((2, 3), 0.37496), np.zeros((2, 3)))
    assert format_delta(deltas) == "+0.37 (+0.37 to +0.37)"
    assert round_scores(deltas)["margins"]["rouge1"] == 0.375
