"""Location and creation of the cache directory."""

import os
import tempfile
from pathlib import Path

from sumpick.errors import UserError


def get_cache_directory(directory: str | Path | None) -> Path:
    if directory is not None:
        return Path(directory).expanduser()
    if "SUMPICK_CACHE" in os.environ:
        return Path(os.environ["SUMPICK_CACHE"])
    default = os.path.expanduser("~/.cache")  # noqa: PTH111 (Path.home raises if the user has no home directory)
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "sumpick"


def create_cache_directory(directory: Path) -> None:
    """Create `directory`, and raise `UserError` if it is not writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache directory {directory} ({error.strerror}). "
            "Set SUMPICK_CACHE or --data.cache_dir to a writable directory."
        ) from error
