"""Atomic writes and versioned JSON files."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sumpick.errors import UserError


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    _remove_path(temporary_path)
    try:
        yield temporary_path
        for file in (temporary_path, *temporary_path.rglob("*")):
            if file.is_file():
                with file.open("ab") as stream:
                    os.fsync(stream.fileno())
        if temporary_path.is_dir():
            _remove_path(path)
        temporary_path.replace(path)
    finally:
        _remove_path(temporary_path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def append_lines(path: Path, lines: list[bytes]) -> None:
    with path.open("ab") as stream:
        stream.writelines(lines)
        stream.flush()
        os.fsync(stream.fileno())


def to_json_line(value: Any) -> str:
    """Return `value` as a line of JSON Lines, with control characters and Unicode line separators escaped."""
    line = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"


def compute_digest(*values: object) -> str:
    """Return the first 24 hex digits of the SHA-256 hash of JSON-serializable `values`, for use in file names."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def check_version(path: Path, version: object, max_version: int) -> None:
    if not isinstance(version, int) or not 1 <= version <= max_version:
        raise UserError(f"{path} has format version {version}, expected 1 to {max_version}. Upgrade sumpick.")


def read_versioned_json(path: Path, max_version: int) -> dict[str, Any]:
    """Return the JSON object in `path`, whose `format_version` must be <= `max_version`."""
    try:
        stored = dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is corrupt ({error}). Restore it from a backup.") from error
    check_version(path, stored.get("format_version"), max_version)
    return stored
