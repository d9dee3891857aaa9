"""Safe reading, atomic writing and archiving of checkpoint files."""

import shutil
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from sumpick.errors import UserError
from sumpick.storage.files import atomic_write, check_version
from sumpick.storage.migrations import CHECKPOINT_FORMAT
from sumpick.storage.run_directory import Run


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load tensors and primitive values only, so that no pickled code runs."""
    if not path.is_file():
        raise UserError(f"Checkpoint {path} does not exist.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = checkpoint["sumpick"]["format_version"]
    except Exception as error:  # a corrupt file can raise many exception types
        raise UserError(f"{path} is corrupt or is not a sumpick checkpoint ({type(error).__name__}).") from error
    check_version(path, version, CHECKPOINT_FORMAT)
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    try:
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as stream:
            torch.save(checkpoint, stream)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot write {path} ({error.__context__ or error}). Any previous checkpoint is intact. "
            "Free some disk space, and run the same command again."
        ) from error


class AtomicCheckpointIO(TorchCheckpointIO):
    """A `TorchCheckpointIO` that writes checkpoints atomically.

    Lightning's default moves the file from the temporary directory, which is not atomic across file systems.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))


def archive_stale_outputs(run: Run, is_extended: bool, start: Path | None, step: int) -> None:
    """Archive the outputs of `run` that will not match the weights that training is about to produce.

    `start` is the checkpoint that training starts from, at `step`. It is None for last.ckpt or for new weights.
    """
    has_same_weights = run.model.exists() and not is_extended and not start
    stale = [run.model] if has_same_weights else [*run.export_paths, *run.result_paths]
    is_same_run = start is not None and start.resolve().is_relative_to(run.last_checkpoint.parent.resolve())
    if start:
        stale += [run.last_checkpoint, run.metrics_csv]
        best = run.best_checkpoint
        if best.exists() and not (is_same_run and read_checkpoint(best)["sumpick"]["step"] <= step):
            stale.append(best)
    archive = run.archive_paths(stale)
    if archive and archive.metrics_csv.exists() and is_same_run:
        shutil.copyfile(archive.metrics_csv, run.metrics_csv)
