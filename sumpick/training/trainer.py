"""Construction of the Trainer."""

from collections.abc import Mapping
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar
from pytorch_lightning.plugins.environments import ClusterEnvironment

from sumpick.errors import UserError
from sumpick.models.hardware import get_default_device, get_usable_gpus
from sumpick.runtime.cluster import GPU_ACCELERATORS, select_devices, select_rank_device
from sumpick.runtime.trainer_progress import StderrProgressBar
from sumpick.storage.checkpoints import AtomicCheckpointIO
from sumpick.storage.run_directory import Run
from sumpick.training.lightning_internals import disable_signal_handlers


def get_local_device(trainer: Mapping[str, Any]) -> torch.device:
    """Return this rank's device before a Trainer exists, so that pruners and generators can use it."""
    is_cpu = trainer["accelerator"] == "cpu"
    return torch.device("cpu") if is_cpu else select_rank_device(trainer["devices"], get_default_device())


def resolve_device_options(trainer: Mapping[str, Any]) -> dict[str, Any]:
    return select_devices(trainer, get_usable_gpus() if trainer["accelerator"] in ("auto", *GPU_ACCELERATORS) else [])


def create_trainer(configured: Any, run: Run, callbacks: list[Any], loggers: list[Any]) -> Trainer:
    """Return a Trainer built from the `configured` arguments, with `callbacks` and `loggers` appended."""
    callbacks = [*_to_object_list(configured.callbacks), *callbacks]
    if configured.enable_progress_bar is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(StderrProgressBar())
    if configured.enable_checkpointing and not any(isinstance(c, ModelCheckpoint) for c in callbacks):
        callbacks.append(ModelCheckpoint())
    savers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
    for saver in savers:
        saver.dirpath = saver.dirpath or str(run.last_checkpoint.parent.resolve() / "lightning")
    options: dict[str, Any] = resolve_device_options(configured)
    options |= {"callbacks": callbacks, "enable_checkpointing": bool(savers)}
    plugins = _to_object_list(configured.plugins)
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins = [*plugins, *options["plugins"]]
    options |= {"plugins": plugins, "default_root_dir": configured.default_root_dir or str(run.path)}
    options["logger"] = configured.logger is not False and ([*_to_object_list(configured.logger), *loggers] or False)
    if configured.max_epochs is None and configured.max_steps == -1 and configured.max_time is None:
        options["max_epochs"] = 1
    try:
        trainer = Trainer(**{**configured, **options})
    except Exception as error:  # Lightning raises several exception types for invalid arguments
        raise UserError(f"Invalid Trainer arguments: {error}") from error
    trainer.strategy.checkpoint_io = AtomicCheckpointIO()
    disable_signal_handlers(trainer)
    return trainer


def _to_object_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if isinstance(value, bool | None) else [value]
