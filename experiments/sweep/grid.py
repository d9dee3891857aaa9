"""Parsing a sweep file and enumerating its trials."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sumpick import configs
from sumpick.configs.arguments import (
    collect_arguments,
    flatten_settings,
    get_flag_settings,
    has_recipe,
    resolve_settings,
    split_config_flags,
    to_list,
)
from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.metrics.function import DEFAULT_METRIC as DEFAULT_DATA_METRIC
from sumpick.metrics.function import get_metric_name
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.validation import validate_keys

SEED = "seed_everything"
DEFAULT_METRIC = {"name": "val/best_score", "goal": "maximize"}

_FILE_KEYS = ("name", "description", "program", "command", "method", "metric", "parameters", "project", "entity")
_METRIC_NAMES = (*(f"val/{key}" for key in ROUGE_KEYS), "val/score", "val/best_score")
_DIAGNOSTIC_NAMES = (
    "val/score_spread",
    *(f"val/{baseline}/{key}" for baseline in BASELINE_LABELS for key in ROUGE_KEYS),
)


def abbreviate_parameter(parameter: str) -> str:
    return "seed" if parameter == SEED else parameter.rpartition(".")[2]


@dataclass(frozen=True)
class Grid:
    """A sweep: `argv` is the `fit` command line as typed, and `parameters` maps each swept key to its values."""

    file: Mapping[str, Any]
    argv: Sequence[str]
    parameters: Mapping[str, Sequence[Any]]
    metric_name: str | None = None
    """The name of the trials' `data.metric`, if they share one."""

    def list_trials(self) -> dict[str, dict[str, Any]]:
        """Return the parameter values of each trial by directory name. The seed varies slowest."""
        names = sorted(self.parameters, key=lambda name: name != SEED)
        trials: dict[str, dict[str, Any]] = {}
        for point in itertools.product(*(self.parameters[name] for name in names)):
            values = {name: point[names.index(name)] for name in self.parameters}
            name = "_".join(
                re.sub(r"[^\w.+-]+", "-", f"{abbreviate_parameter(k)}-{v}").strip("-") for k, v in values.items()
            )
            if name in trials:
                raise UserError(f"Two trials have the directory name {name}. Remove the duplicate parameter value.")
            trials[name] = values
        return trials

    def to_wandb(self) -> dict[str, Any]:
        """Return the sweep file with a `command` that includes the recipe and the overrides."""
        parameters = {name: {"values": list(values)} for name, values in self.parameters.items()}
        metric = dict(self.file.get("metric", DEFAULT_METRIC))
        if metric["name"] == "val/score":
            metric["name"] = "val/best_score"  # the best checkpoint's score, by which a local sweep ranks trials
        command = ["sumpick", "fit", *self.argv, "${args}"]
        return {**self.file, "metric": metric, "parameters": parameters, "command": command}

    def validate_local_keys(self, path: Path) -> None:
        """Reject the keys of the sweep file `path` that only W&B implements."""
        validate_keys(f"{path}, as a local sweep,", self.file, _FILE_KEYS)
        validate_keys(f"{path}: `metric`, in a local sweep,", self.file.get("metric", ()), ("name", "goal"))


def read_grid(path: Path, config_names: Sequence[str], flags: Sequence[str]) -> Grid:
    """Read a sweep file into a `Grid`.

    A recipe in `config_names` replaces the file's `command`. A parameter that is set in `flags` is not swept.
    """
    file = configs.read_config(path)
    if file.get("method") != "grid" or not isinstance(file.get("parameters"), dict):
        raise UserError(f"{path} is not a grid sweep: it requires `method: grid` and a `parameters` mapping.")
    parameters = {}
    for name, setting in file["parameters"].items():
        setting = setting if isinstance(setting, dict) else {}
        values = setting.get("values", [setting["value"]] if "value" in setting else None)
        if not values or not isinstance(values, list):
            raise UserError(f"{path}: parameter {name} requires a non-empty list of `values`.")
        allowed = ("values" if "values" in setting else "value", "distribution")
        validate_keys(f"{path}: parameter {name}", setting, allowed)
        if name.replace(".init_args", "") not in get_flag_settings(collect_arguments(flags)):
            parameters[name] = values
    if not parameters:
        raise UserError(f"The flags override every parameter of {path}. Leave at least one parameter to sweep.")
    command = [str(argument) for argument in file.get("command", [])]
    if "fit" not in command and (command or file.get("program", "sumpick") != "sumpick"):
        raise UserError(f"{path}: `program` and `command` must run `sumpick fit`, got {command or file['program']}.")
    if command and not has_recipe({"config": config_names}):
        file_configs, file_flags = split_config_flags([a for a in command[command.index("fit") + 1 :] if "${" not in a])
        config_names, flags = [*file_configs, *config_names], [*file_flags, *flags]
    argv = [*(f"--config={name}" for name in config_names), *flags]
    settings = resolve_settings(collect_arguments(argv)) | flatten_settings(parameters)
    specs = to_list(settings.get("data.metric"))
    metric_name = None if len(specs) > 1 or specs[0] in (None, DEFAULT_DATA_METRIC) else get_metric_name(str(specs[0]))
    if "metric" in file:
        file["metric"] = _parse_metric(path, file["metric"], settings, metric_name)
    if len(specs) > 1 and file.get("metric", DEFAULT_METRIC)["name"] in ("val/score", "val/best_score"):
        raise UserError(
            f"{path} sweeps data.metric over {specs}, whose values of val/score are not comparable. "
            "Set `metric.name` to a score that every trial logs, such as val/rouge1."
        )
    return Grid(file, argv, parameters, metric_name)


def _parse_metric(path: Path, metric: Any, settings: Mapping[str, Any], metric_name: str | None) -> dict[str, Any]:
    """Validate `metric`, and set its `goal` explicitly: W&B's default, `minimize`, would select the worst score."""
    metric = metric if isinstance(metric, dict) else {}
    name = str(metric.get("name"))
    names = list(dict.fromkeys([*_METRIC_NAMES, *([f"val/{metric_name}"] if metric_name else [])]))
    # A user's module or callback may log any validation metric, which is then checked after the first trial.
    module = str(settings.get("model.class_path"))
    has_user_code = ("." in module and not module.startswith("sumpick.")) or any("callbacks" in key for key in settings)
    if name not in (*names, *_DIAGNOSTIC_NAMES) and not (has_user_code and name.startswith("val/")):
        raise UserError(f"{path}: `metric.name` must be one of {', '.join(names)}, got {name}.")
    goal = metric.get("goal", "maximize" if name in names else None)
    if goal not in ("maximize", "minimize"):
        raise UserError(f"{path}: `metric.goal` of {name} must be maximize or minimize, got {goal}.")
    return metric | {"goal": goal}
