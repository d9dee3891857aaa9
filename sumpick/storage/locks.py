"""Inter-process locks on output directories and files."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sumpick.errors import UserError
from sumpick.storage.files import compute_digest

logger = logging.getLogger(__name__)

_INHERITED_LOCKS = "SUMPICK_INHERITED_LOCKS"
_owner_threads: dict[str, int] = {}


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, or raise `UserError` if it is locked. The owner and its children may re-enter.

    A child process locks a second file, so that the directory stays locked if its parent is killed.
    """
    key, inherited = compute_digest(str(directory.resolve())), os.environ.get(_INHERITED_LOCKS, "")
    if _owner_threads.get(key) == threading.get_ident():
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    is_child, child_file = key in inherited and key not in _owner_threads, directory / ".child.lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(child_file if is_child else directory / ".lock", timeout=0))
            if not is_child and child_file.exists():
                FileLock(child_file, timeout=0).acquire().lock.release()
        except Timeout:
            raise UserError(
                f"Directory {directory} is locked by another process. Wait for that process, or stop it."
            ) from None
        _owner_threads[key], os.environ[_INHERITED_LOCKS] = threading.get_ident(), f"{inherited} {key}"
        try:
            yield
        finally:
            del _owner_threads[key]
            os.environ[_INHERITED_LOCKS] = inherited


def wait_for_lock(path: Path) -> AbstractContextManager[object]:
    """Block until the lock on the file `path` is acquired, and return a context manager that releases it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        logger.warning("Waiting for another process, which is writing %s.", path)
        return lock.acquire()
