"""Discovery of the input files in a directory."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from sumpick.errors import UserError
from sumpick.records.aligned import find_companion
from sumpick.storage.ownership import get_manifest_path, is_managed


def walk_input_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, following symlinks and skipping hidden files and sumpick's outputs."""

    def raise_error(error: OSError) -> None:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}. Check its permissions, or move it.")

    visited: set[Path] = set()
    root = directory.resolve()
    for parent, subdirectories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        current = Path(parent)
        visited.add(current.resolve())
        retained = []
        for name in sorted(subdirectories):
            path, target = current / name, (current / name).resolve()
            # A symlink into the directory, or to an ancestor, would yield files twice.
            is_duplicate = target in visited or (
                path.is_symlink() and (target.is_relative_to(root) or root.is_relative_to(target))
            )
            if not is_duplicate and _is_input_path(path):
                retained.append(name)
                visited.add(target)
        subdirectories[:] = retained
        yield from (path for name in files if (path := current / name).is_file() and _is_input_path(path))


def _is_input_path(path: Path) -> bool:
    return not path.name.startswith((".", "~$")) and not is_managed_output(path) and not is_redirected_output(path)


def is_redirected_output(path: Path) -> bool:
    """Return whether `path` is the regular file that standard output or standard error writes to."""
    for descriptor in (1, 2):
        with suppress(OSError):  # it may be closed
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return path.is_file()
    return False


def is_managed_output(path: Path) -> bool:
    """Return whether `path` is a run directory, a model directory, or a file with a manifest."""
    if os.path.exists(get_manifest_path(path)):  # noqa: PTH110 (it accepts an overlong name)
        return True
    manifests = (path / name for name in ("run.json", "sumpick.json"))
    return path.is_dir() and any(manifest.is_file() and is_managed(path, manifest) for manifest in manifests)


def select_primary_files(files: Iterable[Path]) -> list[Path]:
    """Return `files` in natural order (2 before 10), without tokenized copies and companions of `.source` files."""
    primary = (
        file
        for file in files
        if find_companion(file, "source") in (None, file)
        and not (file.suffix == ".tokenized" and file.with_suffix("").exists())
    )
    return sorted(primary, key=lambda file: (re.sub(r"\d+", lambda n: n[0].zfill(20), file.as_posix()), file))
