"""Appending to and truncating a run's metrics.csv."""

import csv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from sumpick.storage.files import atomic_write
from sumpick.storage.run_directory import Run


class RunCSVLogger(Logger):
    """Appends to the run's metrics.csv. Lightning's CSVLogger would delete the file on each resume."""

    name, version = "", ""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.path = run.metrics_csv

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing: config.yaml stores the hyperparameters."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        append_metrics(self.path, {"step": step} | {name: float(value) for name, value in metrics.items()})


def append_metrics(path: Path, row: Mapping[str, Any]) -> None:
    """Append `row`, after rewriting the file if `row` has new columns."""
    columns = _read_columns(path)
    if new_columns := [name for name in row if name not in columns]:
        columns += new_columns
        _rewrite_file(path, columns, keep=lambda _: True)
    with path.open("a", newline="", encoding="utf-8") as stream:
        csv.DictWriter(stream, columns).writerow(row)


def truncate_metrics(path: Path, step: int, validated_step: int) -> None:
    """Delete training rows after `step` and validation rows after `validated_step`: a resumed run logs them again."""

    def is_row_retained(row: dict[str, str]) -> bool:
        return float(row["step"]) <= (validated_step if row.get("val/score") else step)

    if path.exists():
        _rewrite_file(path, _read_columns(path) or ["step"], is_row_retained)


def _read_columns(path: Path) -> list[str]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as stream:
        return next(csv.reader(stream), [])


def _rewrite_file(path: Path, columns: Sequence[str], keep: Callable[[dict[str, str]], bool]) -> None:
    """Rewrite `path` with the rows that satisfy `keep`, except any that a killed process left incomplete."""
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
    with atomic_write(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, columns)
        writer.writeheader()
        writer.writerows(row for row in rows if None not in row and None not in row.values() and keep(row))
