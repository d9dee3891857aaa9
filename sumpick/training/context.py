"""`RunContext`, the state of one training command in one run directory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch.distributed
import yaml
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from sumpick.configs.arguments import flatten_settings
from sumpick.datamodules.base import DataSplit
from sumpick.datamodules.corpora import is_split_path
from sumpick.errors import UserError
from sumpick.lightning_modules.optimization import override_optimizer
from sumpick.models.hardware import resolve_precision, using_device
from sumpick.models.pooling import ignore_embedding_config
from sumpick.precision import get_requested_precision
from sumpick.runtime.signals import TrainingInterrupted
from sumpick.storage.files import write_text
from sumpick.storage.metrics_log import RunCSVLogger
from sumpick.storage.migrations import has_outdated_parsed_text
from sumpick.storage.run_directory import Run, create_run_metadata
from sumpick.storage.run_fingerprint import BASE_URL_KEY, MODEL_KEYS, find_default_run, get_stored_fingerprint
from sumpick.systems.serialization import read_architecture_config
from sumpick.training.config import Config
from sumpick.training.tracking import open_wandb_run
from sumpick.training.trainer import create_trainer, get_local_device, resolve_device_options

_INFERENCE_PRECISIONS = {"32-true": "fp32", "bf16-mixed": "bf16", "16-mixed": "fp16"}


class RunContext:
    """The state of a command. `metadata` is the content of run.json, and `precision` is the inference precision."""

    def __init__(self, config: Config) -> None:
        self.config, self.device = config, get_local_device(config["trainer"])
        is_precision_unset = get_requested_precision() == "auto" and "trainer.precision" not in config.explicit_keys
        precisions = _INFERENCE_PRECISIONS if is_precision_unset else ()
        self.run = Run(config["run_dir"]) if config["run_dir"] else find_default_run(config.settings, precisions)
        self._initial_metadata = self.run.read_metadata()
        self.metadata = dict(self._initial_metadata)
        self.wandb_run: Any = None
        if not self.metadata:
            self._validate_run_path()
        inherited = self.metadata.get("inherited", {})
        if self._is_new_run:  # the encoder may have changed
            inherited = self.metadata["inherited"] = {k: v for k, v in inherited.items() if not k.startswith("model.")}
        self._inherit_settings(inherited)
        if (self.metadata or config.extends_saved_config) and BASE_URL_KEY not in config.explicit_keys:
            self.config = self.config.omit_base_url()  # a run directory may not choose the server
        # A run keeps its initial precisions on any machine, unless the user overrides them.
        stored = get_stored_fingerprint(self.metadata).settings.get("trainer.precision")
        if stored and is_precision_unset:
            self.config = self.config.with_settings({"trainer.precision": stored})
        if stored and get_requested_precision() == "auto":
            self.precision = self.metadata.get("precision") or _INFERENCE_PRECISIONS.get(stored, "auto")
        else:
            self.precision = resolve_precision("auto", self.device)

    @property
    def _is_new_run(self) -> bool:
        return "fit" not in self.metadata and not self.config.extends_saved_config

    def _validate_run_path(self) -> None:
        """Reject a new run directory whose files would be read as part of an input."""
        run_path = self.run.path.resolve()
        for key in (*MODEL_KEYS, "data.corpus"):
            path = Path(str(self.config[key]))
            if run_path == path or (key == "data.corpus" and run_path.parent == path and is_split_path(run_path)):
                raise UserError(f"{self.run.path} would be read as part of --{key}. Choose another --run_dir.")

    def _inherit_settings(self, settings: Mapping[str, Any]) -> None:
        """Apply `settings` over packaged configs and class defaults, but not over explicit settings."""
        if inherited := {key: value for key, value in settings.items() if key not in self.config.explicit_keys}:
            self.config = self.config.with_settings(inherited)
            self.metadata["inherited"] = self.metadata.get("inherited", {}) | inherited

    def instantiate_modules(self, overrides: Mapping[str, Any] | None = None) -> None:
        """Create `model` and `datamodule`, with unsaved `overrides`. A new run inherits its encoder's settings."""
        if self.config.command != "prepare":
            resolve_device_options(self.config["trainer"])  # fail before building pools, which can take hours
        if (encoder := self.config["model.encoder"]) and self._is_new_run:
            with suppress(UserError):  # an unsupported pooling, which the recipe's setting replaces
                self._inherit_settings(flatten_settings(read_architecture_config(encoder), "model."))
        if "fit" not in self.metadata:  # a run from before sentence-transformers' settings were read lacks this key
            self.metadata["embedding_config"] = True
        with ignore_embedding_config("embedding_config" not in self.metadata):
            self.objects = self.config.with_settings(overrides or {}).instantiate_objects()
        self.model, self.datamodule = self.objects.model, self.objects.data
        self.model.attach_datamodule(self.datamodule)
        if self.config.optimization:
            override_optimizer(self.model, self.config.optimization)

    def prepare_data(self, splits: Sequence[DataSplit]) -> None:
        """Fill the cache before the process group starts, so that no rank times out waiting for another."""
        is_outdated = has_outdated_parsed_text(get_stored_fingerprint(self._initial_metadata))
        if is_outdated and self.datamodule.corpus.has_no_splits and set(splits) != {"predict"}:
            raise UserError(
                f"{self.run.path} was trained by sumpick 0.2.0 with --data.fields.markup. A single file is now split "
                "differently, so its test split could contain training documents. Set --data.corpus to a directory "
                "with a file for each split, or train in a new --run_dir."
            )
        with using_device(self.device):
            self.datamodule.prepare(splits, self.model)

    def save_config(self) -> None:
        self.run.write_metadata(self.metadata)
        write_text(self.run.config, yaml.safe_dump(self.config.to_dict(), sort_keys=False, allow_unicode=True))

    @contextmanager
    def open_trainer(self, callbacks: list[Callback], log: bool = True) -> Iterator[Trainer]:
        """Yield a Trainer. Meanwhile, rank 0 holds the run directory's lock and, if `log` is true, the W&B run."""
        self.metadata = create_run_metadata(self.config["seed_everything"]) | self.metadata
        trainer = create_trainer(self.objects.trainer, self.run, callbacks, [RunCSVLogger(self.run)] if log else [])
        try:
            with ExitStack() as stack:
                if trainer.is_global_zero:
                    stack.enter_context(self.run.acquire_lock())
                    if self.run.read_metadata() != self._initial_metadata:
                        raise UserError(f"Another process modified {self.run.path}. Run the command again.")
                    if not self.run.config.exists():
                        self.save_config()
                    if log and trainer.loggers and not self.config["trainer.fast_dev_run"]:
                        run_id, settings = self.metadata["wandb_id"], self.config.to_dict()
                        self.wandb_run = stack.enter_context(
                            open_wandb_run(self.objects.wandb, self.run, run_id, settings)
                        )
                        trainer.loggers = [*trainer.loggers, WandbLogger(experiment=self.wandb_run)]
                yield trainer
        except (MisconfigurationException, RuntimeError) as error:
            # EarlyStopping raises a plain RuntimeError for a mistyped `monitor`.
            if isinstance(error, MisconfigurationException) or str(error).startswith("Early stopping conditioned on"):
                raise UserError(str(error)) from error
            raise
        except TrainingInterrupted:
            # A launcher kills all ranks once one fails, so none may exit while rank 0 is closing W&B.
            if trainer.world_size > 1 and torch.distributed.is_initialized():
                trainer.strategy.barrier()
                environment = getattr(trainer.strategy, "cluster_environment", None)
                if isinstance(environment, LightningEnvironment) and trainer.local_rank > 0:
                    raise SystemExit(0) from None  # the parent rank reports the interruption
            raise
