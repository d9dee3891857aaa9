"""`ResumePoint`, the state that `fit` starts from: new weights, the run's last checkpoint, or `--ckpt_path`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.storage.checkpoints import read_checkpoint
from sumpick.storage.fingerprint import hash_file
from sumpick.storage.run_fingerprint import ConfigMismatchError
from sumpick.training.checkpoints import load_weights
from sumpick.training.context import RunContext
from sumpick.training.lightning_internals import get_completed_epochs

logger = logging.getLogger(__name__)

_WARM_START_HINT = "To load only the weights, pass a model directory as --model.encoder or --model.start."


@dataclass(frozen=True)
class ResumePoint:
    """The start of `fit`. `explicit_path` is a `--ckpt_path` other than last.ckpt; it makes later outputs stale."""

    step: int = -1
    explicit_path: Path | None = None


def find_resume_point(
    context: RunContext, length_changes: Sequence[str], has_train_split: bool, is_exported: bool
) -> ResumePoint | None:
    """Return the point to start from, or None if the run is finished."""
    run, last = context.run, context.run.last_checkpoint
    if path := run.resolve_checkpoint(context.config["ckpt_path"]):
        if not path.is_file():
            raise UserError(f"Checkpoint {path} does not exist. Remove --ckpt_path to train from the start.")
        has_started = last.exists() and context.metadata.get("started_from") == hash_file(path)
        if path.resolve() != last.resolve() and not has_started:
            return _load_explicit_checkpoint(context, path)
    if is_exported and not (length_changes and has_train_split):
        return None
    if last.exists():
        checkpoint = read_checkpoint(last)
        step = checkpoint["sumpick"]["step"]
        if length_changes:
            _validate_new_length(context, checkpoint, "; ".join(length_changes))
        logger.info("Resuming %s after step %d.", run.path, step)
        return ResumePoint(step)
    if has_train_split and (run.best_checkpoint.exists() or run.model.exists()):
        raise UserError(f"Cannot resume, because {last} is missing. Restore it, or use another --run_dir.")
    is_restart = "fit" in context.metadata and has_train_split
    logger.info("Restarting %s, which has no checkpoint." if is_restart else "Training in %s", run.path)
    return ResumePoint()


def _load_explicit_checkpoint(context: RunContext, path: Path) -> ResumePoint:
    checkpoint = read_checkpoint(path)
    state = checkpoint["sumpick"]
    if "optimizer_states" not in checkpoint:
        raise UserError(f"Cannot resume from {path}, which has no optimizer state. {_WARM_START_HINT}")
    if state.get("optimization", {}) != context.config.optimization:
        raise UserError(
            f"{path} was saved with a different --optimizer or --lr_scheduler "
            f"({state.get('optimization') or 'the defaults'}). Pass the saved values. {_WARM_START_HINT}"
        )
    load_weights(context.model, checkpoint, path)
    context.metadata["started_from"] = hash_file(path)
    logger.info("Training in %s, from step %d of %s.", context.run.path, state["step"], path)
    return ResumePoint(state["step"], path)


def _validate_new_length(context: RunContext, checkpoint: dict[str, Any], changes: str) -> None:
    config, steps, epochs = context.config, checkpoint["sumpick"]["step"], get_completed_epochs(checkpoint)
    max_epochs = config["trainer.max_epochs"]
    if 0 <= config["trainer.max_steps"] < steps or (max_epochs is not None and 0 <= max_epochs < epochs):
        raise ConfigMismatchError(
            f"{context.run.path} has already trained for {steps} steps and {epochs} epochs, but {changes}. "
            "Increase the value to resume, or use another --run_dir."
        )
    if config.optimization:
        note = "The optimizer and scheduler resume from their saved state."
    else:
        note = (
            "The learning rate schedule is recomputed for the new length, so the rate may rise again, "
            "and the weights will differ from those of a run that had this length from the start."
        )
    logger.info("Extending the run: %s. %s", changes, note)
