"""Access to tests/data/stored, which contains the files that each release wrote. They are never regenerated."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import pytorch_lightning
import torch

from tests.helpers import DATA_DIRECTORY

STORED_DIRECTORY = DATA_DIRECTORY / "stored"
# Other files contain the original path too, but are hashed by content, or are not read for it.
_FILES_WITH_PATHS = ("run.json", "config.yaml", "step.json", "sumpick.json")


def enter_stored_copy(version, tmp_path, monkeypatch):
    """Copy the files of `version`, which were written in /stored, and make the copy the working directory."""
    directory = shutil.copytree(STORED_DIRECTORY / f"version-{version}", tmp_path / "stored")
    for name in _FILES_WITH_PATHS:
        for path in directory.rglob(name):
            path.write_bytes(path.read_bytes().replace(b"/stored/", f"{directory.as_posix()}/".encode()))
    monkeypatch.chdir(directory)
    return directory


def read_stored_command(name):
    """Return the arguments of the command that wrote the entry `name` of version-2."""
    return shlex.split(json.loads((STORED_DIRECTORY / "version-2" / "commands.json").read_text())[name])


def get_selections(rows):
    return [(row["id"], row["summary"], row.get("spans")) for row in rows]


def get_modification_times(directory, pattern):
    times = {path: path.stat().st_mtime_ns for path in Path(directory).rglob(pattern)}
    assert times, f"{directory} has no file that matches {pattern}"
    return times


def read_files(directory, pattern):
    return sorted(path.read_bytes() for path in Path(directory).glob(pattern))


def mark_generated_pools(directory, pattern):
    """Edit a candidate in line 2 of each file, which regeneration would undo, and return the files' contents."""
    for path in Path(directory).glob(pattern):
        lines = path.read_bytes().splitlines(keepends=True)
        lines[1] = lines[1].replace(b'"candidates": ["', b'"candidates": ["MARKER ')
        path.write_bytes(b"".join(lines))
    contents = read_files(directory, pattern)
    assert contents and all(b"MARKER" in content for content in contents)
    return contents


def forbid_training(monkeypatch):
    monkeypatch.setattr(pytorch_lightning.Trainer, "fit", lambda *_, **__: pytest.fail("Trainer.fit was called"))


def assert_close_weights(actual, expected):
    """Compare two state dicts of a run with learning rate 0.01, within the rounding differences between CPUs."""
    # Softmax ignores the key bias, so its gradient is only rounding error, which Adam amplifies.
    actual, expected = (
        {name: weight for name, weight in state.items() if not name.endswith("key.bias")}
        for state in (actual, expected)
    )
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=0)


def assert_default_run_directory(cli, monkeypatch, arguments, expected):
    """Assert that the default run directory of `fit` with `arguments` is `expected`.

    A run.json with an unknown format version is written there, so that `fit` fails before training.
    """
    Path(expected).mkdir(parents=True)
    Path(expected, "run.json").write_text('{"format_version": 999}')
    message = f"`fit` did not open {expected}"  # fails before any pretrained model is downloaded
    monkeypatch.setattr(pytorch_lightning.LightningModule, "__init__", lambda *_, **__: pytest.fail(message))
    error = cli("fit", *arguments, status=2).err
    assert str(Path(expected)) in error and "999" in error
