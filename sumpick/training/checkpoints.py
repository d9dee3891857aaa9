"""`CheckpointCallback`, which writes checkpoints from which a run resumes exactly after any interruption."""

import logging
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    StochasticWeightAveraging,
    WeightAveraging,
)

from sumpick.errors import UserError
from sumpick.runtime.signals import STOP_SIGNALS, TrainingInterrupted, handle_signals, process_stop_signal
from sumpick.storage.checkpoints import read_checkpoint, write_checkpoint
from sumpick.storage.metrics_log import truncate_metrics
from sumpick.storage.run_directory import Run
from sumpick.training.lightning_internals import end_restart, rewind_to_validation, set_loop_progress
from sumpick.training.tracking import get_validation_metrics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckpointConfig:
    """When to write checkpoints/last.ckpt, in addition to before each validation and on SIGTERM, SIGUSR1 or Ctrl-C.

    Args:
        every_minutes: Minutes of training between checkpoints.
        every_n_steps: Steps between checkpoints.
    """

    every_minutes: float = 5.0
    every_n_steps: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and value <= 0:
                raise UserError(f"--checkpoint.{name} must be > 0, got {value}.")


def load_weights(module: Any, checkpoint: dict[str, Any], path: Path) -> None:
    try:
        module.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise UserError(f"The weights in {path} do not match the model that these settings define.") from error
    module.steps_trained = checkpoint["sumpick"]["step"]


def has_weight_averaging(trainer: Any) -> bool:
    return any(isinstance(callback, WeightAveraging | StochasticWeightAveraging) for callback in trainer.callbacks)


class CheckpointCallback(Callback):
    """Writes last.ckpt, to resume from, and best.ckpt, the weights with the best validation score."""

    def __init__(self, run: Run, config: CheckpointConfig, optimization: Mapping[str, Any]) -> None:
        self.run, self.config, self.optimization = run, config, optimization
        self.step, self.validated_step = 0, -1
        # As of the last optimizer step, because a checkpoint stores no partly accumulated gradient.
        self._loop_progress: tuple[int, int, int, int] | None = None
        self._is_accumulating = self._validate_first = False
        self._validated_weights: dict[str, torch.Tensor] | None = None
        self._signal = self._started_epochs = 0
        self._restored_state: dict[str, Any] = {}
        self._saved_step, self._saved_time = 0, time.monotonic()

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Record stop signals, to be synchronized between batches: a collective operation in a handler would hang."""
        with handle_signals(STOP_SIGNALS, self._record_signal):
            yield
        if self._signal:  # too late to interrupt this run, but it still stops a sweep
            raise SystemExit(process_stop_signal(self._signal))

    def _record_signal(self, number: int, _: object) -> None:
        self._signal = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C exits immediately

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Restore the state that Lightning does not restore when it resumes."""
        metrics = self._restored_state.get("metrics", {})
        trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for callback in trainer.callbacks if self.step else ():  # type: ignore[attr-defined]
            if isinstance(callback, GradientAccumulationScheduler):
                callback.on_train_epoch_start(trainer)
            elif isinstance(callback, EarlyStopping) and callback.stopping_reason_message:
                trainer.should_stop = True  # the stop was deferred by `min_epochs` or `min_steps`

    def on_train_epoch_end(self, trainer: Trainer, _: LightningModule) -> None:
        end_restart(trainer)

    def _handle_checkpoint_requests(self, trainer: Trainer, is_due: bool = False) -> None:
        """Save if a checkpoint is due or a signal has arrived on any rank. After a signal, interrupt all ranks."""
        flags = torch.tensor([self._signal, is_due], device=trainer.strategy.root_device)
        number, is_due = trainer.strategy.reduce(flags, reduce_op="max").tolist()
        if number or is_due:
            self._save_last_checkpoint(trainer, validate_first=False)
        if number:
            if trainer.is_global_zero:
                logger.warning("Stopped after step %d. Run the same command to resume.", self.step)
            raise TrainingInterrupted(process_stop_signal(number))

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._started_epochs, interval = trainer.current_epoch + 1, self.config.every_n_steps
        is_overdue = time.monotonic() - self._saved_time > 60 * self.config.every_minutes
        self._handle_checkpoint_requests(trainer, is_overdue or bool(interval and self.step % interval == 0))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._is_accumulating = trainer.global_step == self.step
        if not self._is_accumulating:
            self.step = trainer.global_step
            epochs, batches = divmod(batch_idx + 1, int(trainer.num_training_batches))
            total_batches = trainer.fit_loop.total_batch_idx + 1
            self._loop_progress = (trainer.current_epoch + epochs, batches, total_batches, self.step)

    def on_train_end(self, trainer: Trainer, _: LightningModule) -> None:
        self._save_last_checkpoint(trainer, validate_first=False)

    def on_validation_start(self, trainer: Trainer, _: LightningModule) -> None:
        self._save_last_checkpoint(trainer, validate_first=not self._is_accumulating)
        if trainer.is_global_zero and self.step == self._restored_state.get("step"):  # it may already be logged
            truncate_metrics(self.run.metrics_csv, self.step, self.step - 1)

    def on_validation_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if has_weight_averaging(trainer):  # the averaged weights are swapped out before their score is known
            self._validated_weights = {name: weight.cpu().clone() for name, weight in module.state_dict().items()}

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._handle_checkpoint_requests(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self.validated_step = self.step
            if trainer.is_global_zero:
                self._save_checkpoint_if_best(trainer, module)

    def _save_checkpoint_if_best(self, trainer: Trainer, module: Any) -> None:
        # The best score is stored with its weights, so a killed run cannot leave them inconsistent.
        scores, best = get_validation_metrics(trainer), self.run.best_checkpoint
        previous = read_checkpoint(best)["sumpick"]["scores"]["val/score"] if best.exists() else None
        # The tolerance for rounding error shrinks with the score, since a metric may have any scale.
        if previous is None or scores["val/score"] > previous + min(1e-4, 1e-5 * abs(previous)):
            checkpoint = {
                "state_dict": self._validated_weights or module.state_dict(),
                "hyper_parameters": module.get_primitive_hparams(),
                "pytorch-lightning_version": pytorch_lightning.__version__,
                "sumpick": module.get_checkpoint_metadata() | {"step": self.step, "scores": scores},
            }
            write_checkpoint(checkpoint, best)

    def _save_last_checkpoint(self, trainer: Trainer, validate_first: bool) -> None:
        if self.step == self._saved_step:
            return
        if not all(weight.isfinite().all() for weight in trainer.lightning_module.parameters()):
            raise FloatingPointError(
                f"Training diverged: the weights are not finite after step {self.step}. "
                "The last finite checkpoint is kept. Lower --model.learning_rate."
            )
        for trainer_logger in trainer.loggers:
            trainer_logger.save()
        self._validate_first = validate_first
        trainer.save_checkpoint(self.run.last_checkpoint, weights_only=False)
        self._validate_first = False
        self._saved_step, self._saved_time = self.step, time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, _: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["sumpick"] = {
            "validate_first": self._validate_first,
            "optimization": self.optimization,
            "epoch_length": trainer.num_training_batches,
            "metrics": {name: value.tolist() for name, value in trainer.callback_metrics.items()},
        }
        if self._loop_progress:
            set_loop_progress(checkpoint, *self._loop_progress, self._started_epochs)

    def on_load_checkpoint(self, trainer: Trainer, _: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._restored_state = checkpoint["sumpick"]
        self.step = self._saved_step = self._restored_state["step"]
        if self._restored_state.get("validate_first"):
            rewind_to_validation(checkpoint)
