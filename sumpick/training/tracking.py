"""Experiment tracking: one metrics.csv and one W&B run for each run directory, however often it is resumed."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import WandbLogger

from sumpick.errors import UserError
from sumpick.evaluation.predictions import get_output_rows
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.runtime.environment import using_environment_defaults
from sumpick.runtime.shell import format_command
from sumpick.storage.run_directory import Run

logger = logging.getLogger(__name__)

SAMPLE_COUNT = 8


@dataclass(frozen=True)
class WandbConfig:
    """Weights & Biases settings.

    Args:
        online: Send the run to the server, including sample texts. Otherwise it is written to the run directory.
        project: Project name. Default: $WANDB_PROJECT, or sumpick.
        entity: User or team name. Default: the account's default entity.
        artifact: Log the exported model as an artifact.
    """

    online: bool = False
    project: str | None = None
    entity: str | None = None
    artifact: bool = False


def get_wandb_mode(settings: WandbConfig) -> Any:
    """Return the W&B mode. WANDB_MODE takes precedence over `settings`."""
    return os.environ.get("WANDB_MODE") or ("online" if settings.online or is_wandb_agent_trial() else "offline")


def is_wandb_agent_trial() -> bool:
    return "WANDB_SWEEP_ID" in os.environ


@contextmanager
def open_wandb_run(settings: WandbConfig, run: Run, run_id: str, config: dict[str, Any]) -> Iterator[Any]:
    """Start or resume W&B run `run_id`, or the run that a W&B agent has assigned, and finish it on exit."""
    import wandb

    # By default, W&B stages sample texts, models and debug logs in the home directory.
    variables = {f"WANDB_{name.upper()}_DIR": str(run.path.resolve() / "wandb" / name) for name in ("data", "cache")}
    if (mode := get_wandb_mode(settings)) != "online":
        variables["WANDB_ERROR_REPORTING"] = "false"
    with using_environment_defaults(variables):
        try:
            wandb_run = wandb.init(
                name=run.path.resolve().name,
                dir=run.path,
                id=os.environ.get("WANDB_RUN_ID") or run_id,
                project=settings.project or os.environ.get("WANDB_PROJECT", "sumpick"),
                entity=settings.entity,
                config=config,
                mode=mode,
                resume="allow",  # also offline, or syncing a later segment would replace the earlier ones
                settings={"console": "off"},
            )
        except wandb.Error as error:
            raise UserError(f"Cannot start W&B: {error} Run `wandb login`, or remove `-c wandb`.") from error
        if mode == "online":
            logger.info("W&B is logging to %s", wandb_run.url)
        status = 1
        try:
            yield wandb_run
            status = 0
        finally:
            if wandb_run.offline:
                segments = sorted((run.path / "wandb").glob("offline-run-*"))
                logger.info("W&B logged offline. To upload: %s", format_command("wandb", "sync", *segments))
            wandb_run.finish(status)
            wandb.teardown()  # otherwise later commands and their ranks would share this W&B service process


def get_validation_metrics(trainer: Trainer) -> dict[str, float]:
    if "val/score" not in trainer.callback_metrics:
        raise UserError("val/score was not logged. An overridden `on_validation_epoch_end` must call super().")
    return {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("val/")}


def log_samples(trainer: Trainer, stage: str, rows: Sequence[dict], step: int) -> None:
    """Log the first `SAMPLE_COUNT` of `rows` as a W&B Table."""
    columns = ["id", "document", "reference", "summary"]
    for trainer_logger in trainer.loggers:
        if isinstance(trainer_logger, WandbLogger):
            table = [[(row[column] or "")[:2000] for column in columns] for row in rows[:SAMPLE_COUNT]]
            trainer_logger.log_table(f"{stage}/samples", columns, table, step=step)


class ValidationLogger(Callback):
    """Logs each validation's scores to the terminal, and its first summaries to W&B."""

    _rows: Sequence[dict] = ()

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if batch_idx == 0:
            self._rows = get_output_rows(outputs)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and not trainer.sanity_checking:
            metrics, step = get_validation_metrics(trainer), pl_module.steps_trained
            log_samples(trainer, "val", self._rows, step)
            metric = trainer.datamodule.label_metric  # type: ignore[attr-defined]
            parts = [f"{metric.name} {metrics['val/score']:.4f}"] if metric else []
            if all(f"val/{key}" in metrics for key in ROUGE_KEYS):
                parts.append("ROUGE " + " / ".join(f"{metrics[f'val/{key}']:.2f}" for key in ROUGE_KEYS))
            logger.info("Validation after step %d: %s", step, ", ".join(parts))
