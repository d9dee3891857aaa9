"""Entry points of the training commands, for the command line, experiments and sweeps."""

import gc
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sumpick.configs.arguments import ARGUMENTS_FILE_FLAG, Arguments
from sumpick.errors import UserError
from sumpick.precision import using_precision
from sumpick.runtime.cluster import run_with_signal_forwarding
from sumpick.storage.cache import create_cache_directory, get_cache_directory
from sumpick.training import fit, inference
from sumpick.training.context import RunContext
from sumpick.training.parser import parse_config

_COMMANDS: dict[str, Callable[[RunContext], Any]] = {
    "prepare": fit.prepare,
    "fit": fit.fit,
    "validate": inference.validate,
    "test": inference.test,
    "predict": inference.predict,
}


def execute_command(context: RunContext) -> Any:
    with using_precision(context.precision):
        return _COMMANDS[context.config.command](context)


def validate_arguments(command: str, arguments: Arguments) -> None:
    """Raise UserError on an unknown key, a value of the wrong type, an unimportable class or an unusable cache."""
    cache = get_cache_directory(parse_config(command, arguments)["data.cache_dir"])
    if not any(cache.glob("pools-*")):  # a read-only cache may already be complete
        create_cache_directory(cache)


def run_command(command: str, arguments: Arguments) -> None:
    """Run `command` in this process or, if it is distributed, in a child process.

    Lightning starts the other ranks by repeating the command line of the process, which must then be that of `command`.
    """
    gc.collect()  # the previous command's module and Trainer form a reference cycle
    context = RunContext(parse_config(command, arguments))
    config = context.config
    if (
        str(config["trainer.devices"]) == "1"
        and config["trainer.num_nodes"] == 1
        and config["trainer.strategy"] == "auto"
    ):
        execute_command(context)
    elif status := _run_child_process(command, arguments):
        raise UserError(f"Command `{command}` failed in {context.run.path} with exit status {status}.")


def _run_child_process(command: str, arguments: Arguments) -> int:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "arguments.json"
        path.write_text(json.dumps(dict(arguments), default=str), encoding="utf-8")
        return run_with_signal_forwarding([sys.executable, "-m", "sumpick", command, ARGUMENTS_FILE_FLAG, str(path)])
