"""All uses of private APIs of pytorch_lightning and jsonargparse, whose versions pyproject.toml therefore bounds."""

import copy
from collections.abc import Mapping
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from pytorch_lightning import Trainer


def merge_unvalidated_settings(
    parser: ArgumentParser, settings: Mapping[str, Any], namespace: Namespace, defaults: bool = False
) -> Namespace:
    """Return `namespace` updated with `settings`. Required arguments may still be missing, as in any overlay."""
    return parser.parse_object(copy.deepcopy(dict(settings)), namespace, defaults=defaults, _skip_validation=True)


def disable_signal_handlers(trainer: Trainer) -> None:
    """Disable Lightning's SIGTERM handler, which exits with status 0 and no checkpoint, and hangs under DDP."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]


def _make_progress_state(total: int, current: int, **overrides: int) -> dict[str, Any]:
    names = ("ready", "started", "processed", "completed")
    counters = {"total": dict.fromkeys(names, total) | overrides, "current": dict.fromkeys(names, current) | overrides}
    return counters | {"is_last_batch": False}


def set_loop_progress(
    checkpoint: dict[str, Any], epoch: int, epoch_batches: int, total_batches: int, steps: int, started_epochs: int
) -> None:
    """Set the loop counters of `checkpoint` to the start of the next batch. The batch counts are of completed batches.

    Lightning's own values depend on the hook that saved them, so resuming would repeat or skip batches, or an epoch.
    """
    loop = checkpoint["loops"]["fit_loop"]
    loop["epoch_progress"] = _make_progress_state(epoch, epoch, ready=epoch + 1, started=min(started_epochs, epoch + 1))
    loop["epoch_loop.batch_progress"] = _make_progress_state(total_batches, epoch_batches)
    loop["epoch_loop.val_loop.batch_progress"] = _make_progress_state(0, 0)
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = steps


def rewind_to_validation(checkpoint: dict[str, Any]) -> None:
    """Make `fit` start with the validation before the next batch, so that validation and epoch-end hooks run."""
    loop, epoch = checkpoint["loops"]["fit_loop"], get_completed_epochs(checkpoint)
    progress = loop["epoch_loop.batch_progress"]
    if not progress["current"]["completed"]:
        total = progress["total"]["completed"]
        epoch_length = checkpoint["sumpick"].get("epoch_length") or total // epoch
        set_loop_progress(checkpoint, epoch - 1, epoch_length, total, checkpoint["global_step"], epoch)
    loop["epoch_loop.val_loop.batch_progress"] = _make_progress_state(0, 0, ready=1, started=1)


def end_restart(trainer: Trainer) -> None:
    """Clear the restart state of a resumed epoch. Otherwise Lightning skips ReduceLROnPlateau at the epoch's end."""
    trainer.fit_loop._restarting = False


def get_completed_epochs(checkpoint: dict[str, Any]) -> int:
    return checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"]
