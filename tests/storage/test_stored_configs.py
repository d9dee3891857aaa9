"""Recipes resolve to the same configs and default directories as in release 0.2.0."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.helpers.stored import STORED_DIRECTORY, assert_default_run_directory
from tests.helpers.support import read_jsonl

EXPECTED_DIRECTORY = STORED_DIRECTORY / "version-2" / "expected"
RECIPES = [pytest.param(row, id=row["arguments"]) for row in read_jsonl(EXPECTED_DIRECTORY / "recipes.jsonl")]
TRAINER_DEFAULTS = json.loads((EXPECTED_DIRECTORY / "trainer.json").read_text())  # omitted from recipes.jsonl
EXPERIMENTS = json.loads((EXPECTED_DIRECTORY / "experiments.json").read_text())


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_contains_settings(actual, expected, key=""):
    """Assert that `actual` has every nested value of `expected`. Later releases may add keys."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains_settings(actual[name], value, f"{key}.{name}")
    else:
        assert actual == expected, key


@pytest.mark.parametrize("recipe", RECIPES)
def test_default_run_directory_is_unchanged(cli, monkeypatch, recipe):
    assert_default_run_directory(cli, monkeypatch, shlex.split(recipe["arguments"]), recipe["run_directory"])


@pytest.mark.parametrize("recipe", RECIPES)
def test_resolved_config_is_unchanged(cli, recipe):
    actual = yaml.safe_load(cli("fit", *shlex.split(recipe["arguments"]), "--print_config").out)
    expected = recipe["config"] | {"trainer": TRAINER_DEFAULTS | recipe["config"]["trainer"]}
    # These two are completed after parsing. The name of the default run directory depends on both.
    del expected["trainer"]["precision"], expected["optimizer"]
    assert_contains_settings(actual, expected)


@pytest.mark.parametrize(("arguments", "expected"), EXPERIMENTS.items(), ids=list(EXPERIMENTS))
def test_default_experiment_directories_are_unchanged(cli, arguments, expected):
    plan = cli("run", *arguments.split(), "--plan").err
    assert set(map(Path, expected)) <= set(map(Path, re.findall(r"runs[/\\][^\s:]+", plan)))
