"""The LightningCLI entry point. Precedence, from lowest to highest: a run's saved config, each `-c`, the flags."""

import difflib
import logging
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from sumpick import configs
from sumpick.configs.arguments import (
    Arguments,
    expand_limit,
    flatten_settings,
    get_flag_settings,
    has_recipe,
    resolve_settings,
)
from sumpick.datamodules import GeneratedPools, PoolData, PrunedPools, References, Sentences
from sumpick.datamodules.corpora import HUB_IDS
from sumpick.errors import UserError
from sumpick.lightning_modules import SelectionModule
from sumpick.lightning_modules.mixed_imports import MIXED_IMPORT_REMEDY
from sumpick.models.hardware import get_trainer_precision
from sumpick.storage.bundled import BUNDLED
from sumpick.storage.run_directory import Run
from sumpick.storage.run_fingerprint import BASE_URL_KEY, MODEL_KEYS, import_class
from sumpick.training.checkpoints import CheckpointConfig
from sumpick.training.config import Config
from sumpick.training.lightning_internals import merge_unvalidated_settings
from sumpick.training.tracking import WandbConfig
from sumpick.training.trainer import get_local_device

# jsonargparse resolves short names of imported classes only.
_DATAMODULES = (GeneratedPools, PrunedPools, References, Sentences)

_TRAINER_DEFAULTS = {
    "devices": 1,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
    "enable_model_summary": False,
    "enable_checkpointing": False,
    "use_distributed_sampler": False,
    "overfit_batches": 0,
}
_SINGLE_DEVICE = {"accelerator": "auto", "strategy": "auto", "devices": 1, "num_nodes": 1}


def parse_config(command: str, arguments: Arguments, argv: Sequence[str] | None = None) -> Config:
    """Parse and validate `arguments`. The optional `argv` is their raw command line, which may include `--help`."""
    _silence_lightning()
    cli = RecipeCLI(command, arguments, argv)
    explicit_keys = frozenset(resolve_settings(arguments, packaged=False))
    config = Config(command, explicit_keys, cli.saved_config is not None, cli.parser, cli.config)
    precision = config["trainer.precision"] or get_trainer_precision(get_local_device(config["trainer"]))
    derived = _resolve_learning_rate(config, cli.flags) | _resolve_paths(config)
    return config.with_settings(derived | {"trainer.precision": precision})


class RecipeCLI(LightningCLI):
    """Parses the config and sets the seed. `Config.instantiate_objects` creates the objects once the run is read."""

    def __init__(self, command: str, arguments: Arguments, argv: Sequence[str] | None) -> None:
        self.command, self.arguments, self.flags = command, arguments, get_flag_settings(arguments)
        self.saved_config = self._find_saved_config()
        try:
            super().__init__(
                SelectionModule,
                PoolData,
                subclass_mode_model=True,
                subclass_mode_data=True,
                trainer_defaults=_TRAINER_DEFAULTS,
                seed_everything_default=1,
                parser_kwargs={"prog": f"sumpick {command}", "exit_on_error": False},
                args=None if argv is None else list(argv),
                run=False,
                load_from_checkpoint_support=False,
            )
        except ArgumentError as error:
            raise UserError(f"{self._describe_error(error)}`sumpick {command} --help` lists the flags.") from error
        except ValueError as error:  # for example, a seed that is out of range
            raise UserError(str(error)) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str | None, help="Run directory. Default: runs/SYSTEM-HASH.")
        if self.command != "prepare":
            purpose = "resume from" if self.command == "fit" else "load the weights from"
            parser.add_argument("--ckpt_path", type=str | None, help=f"Checkpoint to {purpose}: best, last or a path.")
        if self.command == "predict":
            parser.add_argument("-o", "--output", type=str | None, help="JSON Lines file to write.")
        parser.add_class_arguments(CheckpointConfig, "checkpoint")
        parser.add_class_arguments(WandbConfig, "wandb")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.get_defaults()
        if self.saved_config:
            self._merge_file(self.saved_config)
            if self.command != "fit":  # the devices that trained the run may not be available now
                self._merge_settings({"trainer": _SINGLE_DEVICE})
        for name in self.arguments.get("config", ()):
            if name == "small" and configs.is_packaged(name):
                self._merge_small_overlay()
            else:
                self._merge_file(configs.find_config(name))
        if self.config.get("model"):
            self._clear_conflicting_settings()
        elif not any(key.startswith(("help", "model", "data.help")) for key in self.flags):
            reason = f"--run_dir {self.flags['run_dir']} contains no run. " if "run_dir" in self.flags else ""
            raise UserError(f"{reason}Pass a recipe with -c, such as csss_cnndm. `sumpick configs` lists them.")
        for key, value in self.arguments.items() if args is None else ():
            if key != "config":
                self._merge_settings({key: value})
        self.config = parser.parse_args(args or [], self.config)

    def instantiate_classes(self) -> None:
        """Defer to `Config.instantiate_objects`."""

    def _find_saved_config(self) -> Path | None:
        """Return the config.yaml of `--run_dir`, or None if a recipe is passed to `fit` or for an untrained run."""
        if self.flags.get("run_dir") is None or not (run := Run(self.flags["run_dir"])).config.exists():
            return None
        is_trained = "fit" in run.read_metadata()
        return run.config if not has_recipe(self.arguments) or (is_trained and self.command != "fit") else None

    def _merge_settings(self, settings: Mapping[str, Any]) -> None:
        """Merge `settings` into the groups that they name (any, for `config`): jsonargparse checks every key again."""
        names = {str(key).partition(".")[0] for key in settings}
        groups = {name: value for name, value in vars(self.config).items() if names & {name, "config"}}
        merged = merge_unvalidated_settings(self.parser, settings, Namespace(**groups))
        self.config = Namespace(**vars(self.config) | vars(merged))

    def _merge_file(self, path: Path) -> None:
        settings = configs.read_config(path)
        for class_path in configs.find_class_paths(settings):
            import_class(class_path)  # raises a clearer error than jsonargparse does
        with chdir(path.parent):  # as in jsonargparse, nested config paths are relative to the file
            self._merge_settings(settings)

    def _merge_small_overlay(self) -> None:
        """Merge the module's `small_overlay`, without the settings that the module does not accept."""
        self._merge_settings(
            {group: self.flags[key] for group in ("model", "data") if (key := f"{group}.class_path") in self.flags}
        )
        if not (class_path := self.config.get("model.class_path")):
            raise UserError("The overlay `small` must follow a recipe, as in `-c csss_cnndm -c small`.")
        module_class = import_class(class_path)
        overlay = configs.read_config(configs.find_config(module_class.small_overlay))
        accepted = ArgumentParser().add_class_arguments(module_class, fail_untyped=False)
        overlay["model"]["init_args"] = {k: v for k, v in overlay["model"]["init_args"].items() if k in accepted}
        self._merge_settings(overlay)

    def _clear_conflicting_settings(self) -> None:
        """Clear the configured settings that would silently take precedence over a flag."""
        cleared = expand_limit(self.config.get("data.init_args.limit"), self.flags)
        if "trainer.max_steps" in self.flags:
            cleared["trainer.max_epochs"] = None
        if "trainer.max_epochs" in self.flags:
            cleared["trainer.max_steps"] = -1
        if self.command == "predict" and "data.corpus" in self.flags:
            cleared["data.limit"] = None  # it applied to another corpus
        self._merge_settings(cleared)

    def _describe_error(self, error: ArgumentError) -> str:
        """Return jsonargparse's message or, for an unknown flag, one line with the closest valid flag."""
        match = re.search(r"(?:unrecognized arguments: --|[Oo]ption ')([\w.+-]+)", str(error))
        if not (match and (unknown := next((key for key in self.flags if f".{key}".endswith(f".{match[1]}")), None))):
            is_mixed = "lightning.pytorch" in sys.modules or re.search(r"\blightning\.pytorch", str(error))
            return f"{error}\n" + (f"{MIXED_IMPORT_REMEDY} " if is_mixed else "")
        defaults = merge_unvalidated_settings(self.parser, {}, self.config, defaults=True)
        valid_keys = flatten_settings(defaults.as_dict()).keys() - {unknown}
        suggestions = "".join(f"Did you mean --{key}? " for key in difflib.get_close_matches(unknown, valid_keys, 1))
        return f"Unknown flag --{unknown}. {suggestions}"


def _resolve_learning_rate(config: Config, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Default `optimizer.lr` to the module's learning rate: torch's default is too high for a pretrained encoder."""
    unused = ["model.warmup", "model.schedule"] if config["optimizer"] or config["lr_scheduler"] else []
    settings = {}
    if config["optimizer"] and "optimizer.lr" in config.explicit_keys:
        unused.append("model.learning_rate")
    elif "optimizer.class_path" in config.explicit_keys and config["model.learning_rate"]:
        settings["optimizer.lr"] = config["model.learning_rate"]
    for key in unused:
        if key in flags:
            raise UserError(f"--{key} has no effect with this --optimizer or --lr_scheduler. Remove either flag.")
    return settings


def _resolve_paths(config: Config) -> dict[str, str]:
    """Return absolute paths for the local inputs, so that the saved config is valid in any working directory."""
    return {
        key: str(Path(value).expanduser().resolve())
        for key in (*MODEL_KEYS, "data.corpus", "data.cache_dir")
        if isinstance(value := config[key], str)
        and value not in (*HUB_IDS, "sample", "lead", BUNDLED)
        and (key, value) != ("data.pruner", "coverage")
        and not (key == "data.generation.generator" and config[BASE_URL_KEY])  # a name on the server
        and Path(value).expanduser().exists()
    }


def _silence_lightning() -> None:
    for name in ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # a profiler logs its report
    # Their warnings concern DataLoaders, eval mode and sync_dist, all of which sumpick handles.
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric|torchmetrics|jsonargparse")
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="sumpick.training")  # of jsonargparse 5
    if os.environ.get("LOCAL_RANK", "0") != "0":
        logging.getLogger("sumpick").setLevel(logging.ERROR)
