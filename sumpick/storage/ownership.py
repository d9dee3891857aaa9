"""The record of which files sumpick wrote. No other file is ever replaced.

A path is managed if a manifest identifies it. A file's manifest is the hidden `.NAME.sumpick`, with a hash of the
content, so an edited file is no longer managed. A directory's manifest is a file inside it, such as run.json.
"""

import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sumpick.errors import UserError
from sumpick.storage import hub
from sumpick.storage.files import atomic_write, read_versioned_json, write_json
from sumpick.storage.fingerprint import hash_file
from sumpick.storage.migrations import LEGACY_MODEL_CARD_PHRASE, MANIFEST_FORMAT, is_legacy_output

logger = logging.getLogger(__name__)


def get_manifest_path(path: Path, suffix: str = "sumpick") -> Path:
    return path.with_name(f".{path.name}.{suffix}")


def hash_first_line(line: bytes) -> str:
    return hashlib.blake2b(line, digest_size=8).hexdigest()


def is_managed(path: Path, manifest: Path) -> bool:
    """Return whether `manifest` shows that sumpick wrote `path`, or `path` predates manifests."""
    if not manifest.is_file():
        return is_legacy_output(path)
    if path.is_dir():  # other programs write a run.json too
        return manifest.name != "run.json" or b'"format_version"' in manifest.read_bytes()
    if manifest == get_manifest_path(path):
        return hash_file(path) in read_versioned_json(manifest, MANIFEST_FORMAT)["hashes"]
    with path.open("rb") as stream:  # an append-only file is identified by its first line, once that is complete
        line = stream.readline()
    try:
        return json.loads(manifest.read_bytes())["first_line"] == hash_first_line(line) or not line.endswith(b"\n")
    except (ValueError, KeyError, TypeError):
        return False


def check_replaceable(path: Path, manifest: Path) -> bool:
    """Return whether `path` exists and is not empty. Raise `UserError` if a non-empty `path` is not managed."""
    if not path.exists():
        return False
    if path.is_dir() != (manifest.parent == path) or not (path.is_dir() or path.is_file()):
        raise UserError(
            f"{path} is not a {'directory' if manifest.parent == path else 'regular file'}. Use another path."
        )
    has_content = any(path.iterdir()) if path.is_dir() else path.stat().st_size > 0
    if has_content and not is_managed(path, manifest):
        raise UserError(
            f"{path} would be overwritten, but sumpick did not write it or it has been edited since. "
            "Move it, or use another path."
        )
    return has_content


class ManagedFile:
    """An output file. The constructor validates `path`, so construct it before any expensive work.

    With `keep_previous`, a previous version that differs is backed up: use it for results that cannot be recomputed.
    """

    def __init__(self, path: str | Path, keep_previous: bool = False) -> None:
        self.path, self.keep_previous = Path(path).expanduser(), keep_previous
        self.manifest = get_manifest_path(self.path)
        self._get_previous_hash()

    def _get_previous_hash(self) -> str | None:
        if self.path.is_symlink():
            raise UserError(f"{self.path} is a symbolic link, not a regular file. Use another path.")
        return hash_file(self.path) if check_replaceable(self.path, self.manifest) else None

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        """Yield a temporary path, which replaces `path` if the block succeeds."""
        with atomic_write(self.path) as temporary_path:
            yield temporary_path
            previous_hash, new_hash = self._get_previous_hash(), hash_file(temporary_path)
            needs_backup = self.keep_previous or not self.manifest.exists()  # a legacy file may have been edited
            # Both hashes are recorded, so that the file stays managed if the process is killed before the rename.
            manifest = {"format_version": MANIFEST_FORMAT, "hashes": [new_hash, previous_hash]}
            write_json(self.manifest, manifest)
            if needs_backup and previous_hash not in (None, new_hash):
                write_json(get_manifest_path(_create_backup(self.path)), manifest)

    def write_text(self, text: str) -> None:
        with self.write_atomically() as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def write_managed_directory(path: Path, manifest_name: str) -> Iterator[Path]:
    """Yield a temporary directory that replaces `path` if the block succeeds. A non-empty `path` is backed up.

    The caller must write the file `manifest_name` into the temporary directory.
    """
    has_content = check_replaceable(path, path / manifest_name)
    if path.resolve() == Path.cwd():
        raise UserError(f"The working directory {path} cannot be replaced. Use a new directory.")
    with atomic_write(path.resolve()) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path
        if has_content:
            _create_backup(path.resolve())


def write_model_card(directory: Path, repository_id: str, text: str) -> None:
    """Write README.md into `directory` for an upload, unless the hub repository has a card that is not managed."""
    output = ManagedFile(directory / "README.md")
    if card := hub.download_file(repository_id, output.path.name):
        manifest = hub.download_file(repository_id, output.manifest.name)
        if not (is_managed(card, manifest) if manifest else LEGACY_MODEL_CARD_PHRASE in card.read_bytes()):
            logger.warning("The model card of %s is kept: sumpick did not write it, or it was edited.", repository_id)
            return
    output.write_text(text)


def _create_backup(path: Path) -> Path:
    backup = path.rename(find_unused_path(lambda number: path.with_stem(f"{path.stem}.earlier-{number}")))
    logger.info("Moved the previous %s to %s", path.name, backup)
    return backup


def find_unused_path(make_path: Callable[[int], Path]) -> Path:
    """Return the first of `make_path(1)`, `make_path(2)`, ... that does not exist."""
    return next(path for path in map(make_path, itertools.count(1)) if not path.exists())
