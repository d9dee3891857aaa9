"""Fingerprints, which detect stale caches, runs, experiment steps, sweep trials and generated pools."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from sumpick.storage import hub
from sumpick.storage.files import compute_digest

UNCACHEABLE_PREFIX = "uncacheable-"
_MODEL_FILE_SUFFIXES = (".bin", ".json", ".model", ".safetensors", ".txt")
# Matches `key=value` for a column name, an enumeration or a built-in model, even if a file has the same name.
_NON_PATH_SETTING = re.compile(
    r"(\b(fields\.\w+|data\.metric)=.*|\b(language|objective|pooling|precision|preference|schedule)=[\w-]+"
    r"|\b(pruner|start|estimator)=(lead|coverage|shipped))$"
)


@dataclass(frozen=True)
class Fingerprint:
    """The JSON-serializable `settings` that a result was computed from, and a content hash of each of its `inputs`.

    An input with the key of a setting is compared instead of that setting, so a file may be moved. An input that is
    missing or None is unknown, and never counts as a change.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Fingerprint":
        """Return a fingerprint of `settings` and of each file or model directory that one of them names."""
        return cls(settings, dict(item for key, value in settings.items() for item in _hash_paths(key, value)))

    def __or__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint({**self.settings, **other.settings}, {**self.inputs, **other.inputs})

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps({"settings": self.settings, "inputs": self.inputs}, default=str))

    @property
    def is_cacheable(self) -> bool:
        """False if an input is code whose source is unavailable."""
        return not any(str(value).startswith(UNCACHEABLE_PREFIX) for value in self.inputs.values())

    @property
    def cache_key(self) -> str:
        """The hash of this fingerprint. Another fingerprint with this key as an input inherits `is_cacheable`."""
        settings = {key: value for key, value in self.to_json()["settings"].items() if not self.inputs.get(key)}
        return ("" if self.is_cacheable else UNCACHEABLE_PREFIX) + compute_digest(settings, self.inputs)

    def describe_changes(self, previous: "Fingerprint") -> dict[str, str]:
        """Return a description of the change for each key that differs from `previous`."""
        settings, changes = self.to_json()["settings"], {}
        for key in dict.fromkeys([*settings, *previous.settings, *self.inputs]):
            old, new = previous.settings.get(key), settings.get(key)
            if previous.inputs.get(key) and self.inputs.get(key):
                is_changed = previous.inputs[key] != self.inputs[key]
            else:
                is_changed = old != new
            if is_changed and old != new:
                changes[key] = f"{key} was {old}, and is now {new}"
            elif is_changed:
                changes[key] = f"{key} has changed" if new is None else f"the content of {new} ({key}) has changed"
        return changes


def _hash_paths(key: str, value: Any) -> Iterator[tuple[str, str | None]]:
    """Yield the key and content hash of each file or model directory that the setting `key` names."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _hash_paths(f"{key}.{name}", item)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _hash_paths(f"{key}[{index}]", item)
    elif isinstance(value, str | Path) and value and not _NON_PATH_SETTING.search(f"{key}={value}"):
        with suppress(OSError, ValueError, RuntimeError):  # most strings are not paths, and some are invalid as one
            path = Path(value).expanduser()
            if path.is_file():
                yield key, hash_files([path])
            elif any((path / name).is_file() for name in ("config.json", "sumpick.json", "run.json")):
                yield key, hash_model(path)


@cache
def compute_package_hash() -> str:
    """Return a hash of sumpick's source code for cache keys, excluding `cli`, `experiments` and `training`.

    The version number is insufficient, because the source of a clone can change while its version does not.
    """
    root = Path(__file__).parents[1]
    packages = [
        path for path in root.iterdir() if path.is_dir() and path.name not in ("cli", "experiments", "training")
    ]
    # In a clone without symbolic links, these two are siblings of the package.
    packages += [root.parent / name for name in ("datamodules", "lightning_modules") if not (root / name).is_dir()]
    return hash_files(sorted([*root.glob("*.py"), *(file for package in packages for file in package.rglob("*.py"))]))


def hash_files(files: Iterable[Path]) -> str:
    """Return a hash of the content of `files`, in order and regardless of their names."""
    return compute_digest([hash_file(file) for file in files])[:12]


def hash_file(path: Path) -> str:
    status = path.stat()
    return _hash_file_version(path.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=4096)
def _hash_file_version(path: Path, _version: tuple[int, ...]) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def hash_model(name: str | Path, fetch: bool = False) -> str | None:
    """Return a hash of a local model's files, or a hub model's commit. A run directory resolves to its model."""
    if hub.is_hub_id(str(name)):
        return hub.get_commit(str(name), fetch=fetch)
    directory = Path(name).expanduser()
    if (directory / "run.json").is_file():
        directory = directory / "model"
    if not directory.is_dir():
        return None
    files = [file for file in sorted(directory.iterdir()) if file.suffix in _MODEL_FILE_SUFFIXES and file.is_file()]
    return hash_files([*files, *sorted(directory.glob("*_Pooling/config.json"))])
