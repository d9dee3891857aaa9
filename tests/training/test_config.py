"""Parsing of recipes, overlays, flags and argument dictionaries."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml

from sumpick import UserError, configs
from sumpick.configs.arguments import collect_arguments, merge_arguments, resolve_settings, split_config_flags
from sumpick.training.context import RunContext
from sumpick.training.parser import parse_config

from tests.helpers.support import make_recipe_arguments

RECIPES = [name for name, path in configs.list_packaged_configs().items() if configs.read_model_class(path)]


def parse_command_line(*argv):
    return parse_config("fit", collect_arguments(argv), split_config_flags(argv)[1])


@pytest.mark.parametrize("name", [name for name in RECIPES if name not in ("coverage_light", "generator", "rerank")])
def test_overlays_apply_to_every_recipe_and_flags_override_them(name):
    config = parse_command_line("--data.limit", "7", "-c", name, "-c", "small", "-c", "ddp_cpu", "-c", "wandb")
    assert config["model.learning_rate"] == (1e-4 if name.startswith(("bertsum", "coverage")) else 5e-5)
    assert (config["data.limit"], config["data.batch_size"], config["trainer.devices"]) == (7, 16, 2)


@pytest.mark.parametrize(
    ("corpus_name", "expected"), [("cnndm", (0.04, 15000, 500, 5)), ("tifu", (0.06, 2000, 100, 4))]
)
def test_csss_recipes_match_paper_settings(cli, corpus_name, expected):
    config = yaml.safe_load(cli("fit", "-c", f"csss_{corpus_name}", "-c", "ddp_2gpu", "--print_config").out)
    model, data, trainer = config["model"]["init_args"], config["data"]["init_args"], config["trainer"]
    assert (model["temperature"], trainer["max_steps"], trainer["val_check_interval"], data["m"]) == expected
    assert (data["batch_size"], trainer["devices"]) == (256, 2)


def test_configs_command_lists_and_prints_configs(cli):
    assert {line.split()[0] for line in cli("configs").out.splitlines()} > {*RECIPES, "small", "temperature"}
    assert yaml.safe_load(cli("configs", "ddp_2gpu").out)["trainer"]["devices"] == 2
    assert "missing" in cli("configs", "missing", status=2).err


@pytest.mark.parametrize(
    "flags",
    [
        "--model MatchSum --model.init_args.learning_rate 1e-4 --data.k [1,2] --trainer.max_steps 5",
        "--optimizer AdamW --lr_scheduler StepLR --lr_scheduler.step_size 2",
        "--trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor x --trainer.callbacks+ LearningRateMonitor",
    ],
)
def test_dictionary_and_command_line_give_equal_configs(flags):
    argv = ["-c", "csss_cnndm", "-c", "small", *flags.split()]
    assert parse_config("fit", collect_arguments(argv)).to_dict() == parse_command_line(*argv).to_dict()


def test_merge_arguments_concatenates_configs_and_overrides_flags():
    merged = merge_arguments({"config": ["a"], "data.m": 3}, {"config": ["b"], "data.m": 4})
    assert merged == {"config": ["a", "b"], "data.m": 4}


def test_config_is_immutable():
    config = parse_config("fit", {"config": ["csss_cnndm"]})
    config["data.k"].append(9)
    config.to_dict()["data"]["init_args"]["k"].append(9)
    assert config.with_settings({"data.k": [1]})["data.k"] == [1]
    assert config["data.k"] == config.settings["data.k"] == [2, 3]


@pytest.mark.parametrize("text", ["0.10", "no", "true", "1e3", "007"])
def test_string_flags_keep_their_text(text):
    keys = ("run_dir", "data.corpus", "data.language", "data.fields.document", "model.encoder")
    argv = ["-c", "csss_cnndm", *(f"--{key}={text}" for key in keys)]
    arguments = collect_arguments(argv)
    for settings in (parse_command_line(*argv), parse_config("fit", arguments), resolve_settings(arguments)):
        assert [settings[key] for key in keys] == [text] * len(keys)


def test_numeric_run_dir_loads_its_saved_config(cli, fit, tmp_path, monkeypatch):
    fit(name="0.10")
    monkeypatch.chdir(tmp_path)
    cli("test", "--run_dir", "0.10")
    assert (tmp_path / "0.10" / "metrics.json").exists()


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_split_limit_flag_overrides_config_limit_for_that_split_only(tiny_bert, corpus, tmp_path, split):
    (tmp_path / "limit.yaml").write_text("data: {init_args: {limit: 4}}")
    argv = make_recipe_arguments(
        "csss", tiny_bert, corpus, tmp_path / "run", "-c", tmp_path / "limit.yaml", f"--data.{split}_limit=2"
    )
    expected = {"train": 4, "validation": 4, "test": 4} | {split: 2}
    context = RunContext(parse_command_line(*argv))
    context.instantiate_modules()
    assert {name: len(list(context.datamodule.read_split(name))) for name in expected} == expected
    settings = resolve_settings(collect_arguments(argv))  # an experiment's methods read these
    assert settings["data.limit"] is None
    assert {name: settings[f"data.{name}_limit"] for name in expected} == expected


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("model.temprature", "model.temperature"),
        ("trainer.max_epoks", "trainer.max_epochs"),
        ("data.fields.docment", "data.fields.document"),
        ("rundir", "run_dir"),
    ],
)
def test_unknown_flag_error_suggests_closest_flag(cli, key, suggestion):
    error = cli("fit", "-c", "csss_cnndm", f"--{key}", "1", status=2).err
    assert f"--{key}" in error and f"--{suggestion}" in error and error.count("\n") == 1
    with pytest.raises(UserError, match=f"--{key}.*--{suggestion}"):
        parse_config("fit", {"config": ["csss_cnndm"], key: 1})


def test_class_help_lists_constructor_arguments(cli):
    assert "temperature" in cli("fit", "--model.help", "CSSS").out
    assert "--trainer.max_time" in cli("fit", "--help-all").out


def test_short_help_does_not_import_torch():
    script = "import sys; from sumpick.cli.main import main; main(['fit', '--help']); assert 'torch' not in sys.modules"
    assert b"--run_dir" in subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout


def test_arguments_file_is_equivalent_to_flags(cli, tiny_bert, corpus, tmp_path):
    argv = make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run", "--data.limit=3")
    (tmp_path / "arguments.json").write_text(json.dumps(collect_arguments(argv)))
    cli("test", "--arguments_file", tmp_path / "arguments.json")
    from_file = (tmp_path / "run" / "config.yaml").read_text()
    shutil.rmtree(tmp_path / "run")
    cli("test", *argv)
    assert (tmp_path / "run" / "config.yaml").read_text() == from_file


def test_file_named_like_a_field_is_not_an_input(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "summary").write_text("first version")
    fit("--data.fields.summary=summary")
    (tmp_path / "summary").write_text("second version")
    fit("--data.fields.summary=summary")
    assert "data.fields.summary" not in json.loads((tmp_path / "run" / "run.json").read_text())["fit"]["inputs"]


def test_run_modified_before_lock_is_rejected(fit, tiny_bert, corpus, tmp_path):
    context = RunContext(parse_command_line(*make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run")))
    context.instantiate_modules()
    fit("--model.temperature=0.1")
    with pytest.raises(UserError) as raised, context.open_trainer([]):
        pass
    assert str(tmp_path / "run") in str(raised.value)


@pytest.mark.parametrize(
    ("command", "suggestion"),
    [
        ("fit -c csss_cnndm --model.temprature 0.1", "--model.temperature"),
        ("test -c csss_cnndm --trainer.limit_tests 1", "--trainer.limit_test_batches"),
        ("fit -c csss_cnndm --run-dir x", "--run_dir"),
        ("run csss-table4 --corpus sample --data.limt 3", "--data.limit"),
        ("sweep temperature --data.corpos sample", "--data.corpus"),
    ],
)
def test_unknown_flag_is_rejected_with_a_suggestion_before_any_work(cli, tmp_path, monkeypatch, command, suggestion):
    monkeypatch.chdir(tmp_path)
    assert suggestion in cli(*command.split(), status=2).err
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
