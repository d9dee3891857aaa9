"""`Run`: the layout of a run directory, and access to its metadata and results."""

import filecmp
import json
import logging
import os
import platform
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import IO, Any

from sumpick.errors import UserError
from sumpick.runtime.shell import format_command
from sumpick.storage.files import atomic_write, read_versioned_json, to_json_line, write_json
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.locks import lock_directory
from sumpick.storage.migrations import RUN_FORMAT, migrate_run_metadata, migrate_step_manifest
from sumpick.storage.ownership import ManagedFile, find_unused_path, is_managed
from sumpick.version import __version__

logger = logging.getLogger(__name__)

_LIBRARIES = ("torch", "pytorch-lightning", "transformers", "datasets", "torchmetrics", "rouge-score-rs", "wandb")


class Run:
    """A run directory.

    A directory without run.json must not contain any path that a run writes. In an existing run, previous outputs are
    archived instead of overwritten.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metadata_file = self.path / "run.json"
        self.model = self.path / "model"
        self.last_checkpoint = self.path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = self.path / "checkpoints" / "best.ckpt"
        self.metrics_csv = self.path / "logs" / "metrics.csv"
        self.validation = self.path / "validation.json"
        self.predictions = self.path / "predictions.jsonl"
        self.details = self.path / "details.jsonl"
        self.metrics = self.path / "metrics.json"
        self.step_manifest = self.path / "step.json"  # the fingerprint of the experiment step that wrote the results
        self.result_paths = (self.step_manifest, self.metrics, self.details, self.predictions)
        self.export_paths = (self.model, self.validation)
        self.training_state_paths = (self.last_checkpoint, self.best_checkpoint, self.metrics_csv)

    @property
    def is_managed(self) -> bool:
        return self.path.is_dir() and is_managed(self.path, self.metadata_file)

    def resolve_checkpoint(self, name: str | None) -> Path | None:
        """Return the file that `--ckpt_path` names: `best`, `last` or a path."""
        aliases = {"last": self.last_checkpoint, "best": self.best_checkpoint}
        return aliases.get(name, Path(name).expanduser()) if name else None

    def read_metadata(self) -> dict[str, Any]:
        """Return run.json in the current format, or {} for a new run. Raises if a new run would overwrite a file."""
        if self.is_managed:
            return migrate_run_metadata(read_versioned_json(self.metadata_file, RUN_FORMAT))
        for path in (
            self.metadata_file,
            self.config,
            *self.export_paths,
            *self.training_state_paths,
            *self.result_paths,
        ):
            if path.exists() or path.is_symlink():
                raise UserError(
                    f"{path} would be overwritten, and {self.path} is not a run directory. Use another --run_dir."
                )
        return {}

    def write_metadata(self, metadata: Mapping[str, Any]) -> None:
        write_json(self.metadata_file, {**metadata, "format_version": RUN_FORMAT})

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Return a re-entrant lock on the directory, after checking that no unmanaged file would be overwritten."""
        self.read_metadata()
        return lock_directory(self.path)

    def read_step_fingerprint(self) -> Fingerprint | None:
        """Return the fingerprint of the experiment step that wrote the results, or None if there is no usable one."""
        return (
            migrate_step_manifest(read_versioned_json(self.step_manifest, RUN_FORMAT))
            if self.step_manifest.exists()
            else None
        )

    def write_step_fingerprint(self, fingerprint: Fingerprint) -> None:
        write_json(self.step_manifest, {"format_version": RUN_FORMAT, **fingerprint.to_json()})

    def archive_paths(self, paths: Iterable[Path]) -> "Run | None":
        """Move `paths` to a new run directory under earlier/, which `sumpick report` can read, and return that `Run`.

        Return None if none of `paths` exists.
        """
        if not (existing := [path for path in paths if path.exists()]):
            return None
        archive = Run(find_unused_path(lambda number: self.path / "earlier" / str(number)))
        archive.write_metadata({})
        if self.config.exists():
            shutil.copyfile(self.config, archive.config)
        for path in existing:
            target = archive.path / path.relative_to(self.path)
            target.parent.mkdir(exist_ok=True)
            path.rename(target)
        logger.info("Moved the previous %s to %s", ", ".join(path.name for path in existing), archive.path)
        return archive

    def format_command(self, name: str) -> str:
        """Return the shell command that runs the subcommand `name` on this directory."""
        return format_command("sumpick", name, "--run_dir", self.path)

    def read_metrics(self) -> dict[str, Any]:
        if not self.metrics.exists():
            raise UserError(f"{self.path} has no test results. Run `{self.format_command('test')}` first.")
        return read_versioned_json(self.metrics, RUN_FORMAT)

    def read_details(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of details.jsonl."""
        with self.details.open(encoding="utf-8") as stream:
            yield from map(json.loads, stream)

    @contextmanager
    def open_result_writer(self, language: str | None) -> Iterator["ResultWriter"]:
        """Yield a writer for test results. If the block succeeds, previous results that differ are archived."""
        with atomic_write(self.predictions) as predictions, atomic_write(self.details) as details:
            with predictions.open("w", encoding="utf-8") as stream, details.open("w", encoding="utf-8") as detailed:
                yield ResultWriter(stream, detailed)
            if not self._has_same_results(predictions, details, language):
                self.archive_paths(self.result_paths)

    def _has_same_results(self, predictions: Path, details: Path, language: str | None) -> bool:
        pairs = ((predictions, self.predictions), (details, self.details))
        if not all(old.exists() and filecmp.cmp(new, old, shallow=False) for new, old in pairs):
            return False
        return not self.metrics.exists() or self.read_metrics()["language"] == language


def create_run_metadata(seed: int) -> dict[str, Any]:
    """Return the initial content of run.json: `seed`, the library versions and a W&B run id."""
    versions = {"sumpick": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):  # wandb and datasets are optional for a local corpus without a logger
            versions[library] = version(library)
    return {"seed": seed, "versions": versions, "wandb_id": os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)}


def read_inherited_data_settings(directory: Path) -> dict[str, Any]:
    """Return the data settings that the runs in `directory` inherit from the release that created them."""
    runs = (Run(path.parent) for path in sorted(directory.glob("*/run.json")))
    inherited = (item for run in runs if run.is_managed for item in run.read_metadata().get("inherited", {}).items())
    return {key: value for key, value in inherited if key == "data.group_near_copies"}


@contextmanager
def open_prediction_writer(output: ManagedFile) -> Iterator["ResultWriter"]:
    """Yield a writer for the summaries of `predict`, which replace `output` if the block succeeds."""
    with output.write_atomically() as path, path.open("w", encoding="utf-8") as stream:
        yield ResultWriter(stream)


@dataclass
class ResultWriter:
    """Writes rows to predictions.jsonl and details.jsonl, and records their count and the ids of empty summaries."""

    predictions: IO[str]
    details: IO[str] | None = None
    row_count: int = 0
    empty_summary_ids: list[str] = field(default_factory=list)

    def write_rows(self, rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            self.predictions.write(to_json_line({key: row[key] for key in ("id", "summary", "spans") if key in row}))
            if self.details:
                self.details.write(to_json_line(row))
            self.row_count += 1
            if not row["summary"]:
                self.empty_summary_ids.append(row["id"])
