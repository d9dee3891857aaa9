"""Unparsed arguments of a training command, as a dictionary. This module does not import torch.

The key `config` lists config files or packaged names, in order of precedence. Every other key is a flag name, such as
`data.limit`, and overrides the configs. A string value stays as typed until jsonargparse converts it to its type.
"""

import argparse
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import yaml

from sumpick import configs
from sumpick.errors import UserError

Arguments = Mapping[str, Any]

ARGUMENTS_FILE_FLAG = "--arguments_file"
"""Passes an arguments dictionary to a child process, as a JSON file."""

_SPLIT_LIMIT_KEYS = ("data.train_limit", "data.validation_limit", "data.test_limit")

_CLASS_KEYS = ("model", "data", "optimizer", "lr_scheduler")
# String settings that are read before jsonargparse has seen their types.
_STRING_KEY_PREFIXES = (
    *("run_dir", "ckpt_path", "model.encoder", "model.start", "model.estimator", "model.generator"),
    *("data.corpus", "data.language", "data.cache_dir", "data.fields.", "data.metric", "data.generation.prompt"),
)


def split_config_flags(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the values of `-c`, and the remaining arguments of `argv`."""
    parser = argparse.ArgumentParser("sumpick", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    known, flags = parser.parse_known_args(argv)
    return known.config, flags


def collect_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """Return command-line flags as an arguments dictionary, without validating their names or values."""
    config_names, flags = split_config_flags(argv)
    parser = argparse.ArgumentParser("sumpick", add_help=False, exit_on_error=False)
    for flag in {"--output", *(word.partition("=")[0] for word in flags if word.startswith("--"))} - {"--"}:
        key = flag.removeprefix("--").replace(".init_args", "")
        names = ("-o", flag) if key == "output" else (flag,)
        make_item = partial(lambda key, text: (key, text), key)
        parser.add_argument(*names, dest="items", action="append", nargs="?", const=(key, ""), type=make_item)
    try:
        items = parser.parse_args(flags).items or []
    except argparse.ArgumentError as error:
        raise UserError(f"{error}. Pass each setting as --NAME VALUE.") from error
    arguments: dict[str, Any] = {"config": config_names}
    for key, text in items:
        parent, _, name = key.rpartition(".")
        if key.endswith("+"):
            arguments[key] = [*arguments.get(key, []), *to_list(_decode_value(text))]
        elif appended := arguments.get(f"{parent}+"):  # an argument of the class that was appended last
            spec = appended[-1] if isinstance(appended[-1], dict) else {"class_path": appended[-1]}
            appended[-1] = spec | {"init_args": spec.get("init_args", {}) | {name: text}}
        else:
            arguments = merge_arguments(arguments, {key: text})
    return arguments


def merge_arguments(*dictionaries: Arguments) -> dict[str, Any]:
    """Concatenate the `config` lists and the appended (`key+`) lists. For any other key, the last value wins."""
    merged: dict[str, Any] = {"config": []}
    for key, value in (item for arguments in dictionaries for item in arguments.items()):
        previous = merged.pop(key, [])  # flags apply in key order
        merged[key] = [*previous, *to_list(value)] if key == "config" or key.endswith("+") else value
    return merged


def get_flag_settings(arguments: Arguments) -> dict[str, Any]:
    """Return the flags as flat settings, with numbers, booleans, lists and null decoded."""
    settings: dict[str, Any] = {}
    for key, value in arguments.items():
        name = key.replace(".init_args", "")
        if isinstance(value, str) and (value == "null" or not name.startswith(_STRING_KEY_PREFIXES)):
            value = _decode_value(value)
        if name.startswith("trainer.callbacks"):  # step.json stores these flags as a list of [name, value] pairs
            values = to_list(value) if name.endswith("+") else [value]
            settings["trainer.callbacks"] = [*settings.get("trainer.callbacks", []), *([name, v] for v in values)]
        elif key != "config":
            settings |= flatten_settings({name: value})
    return settings


def resolve_settings(arguments: Arguments, packaged: bool = True) -> dict[str, Any]:
    """Return the flat settings that the configs and flags specify, without the defaults of any class.

    With `packaged=False`, skip packaged configs, which leaves the settings that the user specified explicitly.
    """
    settings: dict[str, Any] = {}
    for name in arguments.get("config", ()):
        if packaged or not configs.is_packaged(name):
            settings |= flatten_settings(configs.read_config(configs.find_config(name)))
    flags = get_flag_settings(arguments)
    return settings | expand_limit(settings.get("data.limit"), flags) | flags


def expand_limit(limit: int | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return per-split limits that replace a config's `data.limit` if a flag sets the limit of a single split."""
    if limit is None or "data.limit" in flags or not flags.keys() & _SPLIT_LIMIT_KEYS:
        return {}
    return {"data.limit": None} | dict.fromkeys(_SPLIT_LIMIT_KEYS, limit)


def has_recipe(arguments: Arguments) -> bool:
    """Return whether any config names a LightningModule."""
    return any(configs.read_model_class(configs.find_config(name)) for name in arguments.get("config", ()))


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings keyed by their flag names."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}".replace(".init_args", "")
        if isinstance(value, dict):
            flat |= flatten_settings(value, f"{name}.")
        elif name in _CLASS_KEYS and isinstance(value, str) and not value.endswith((".yaml", ".yml", ".json")):
            flat[f"{name}.class_path"] = value
        else:
            flat[name] = value
    return flat


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _decode_value(text: str) -> Any:
    """Decode scalars as JSON, because YAML would read `no` as false."""
    with suppress(ValueError, yaml.YAMLError):
        return yaml.safe_load(text) if text.startswith(("[", "{")) else json.loads(text)
    return text
