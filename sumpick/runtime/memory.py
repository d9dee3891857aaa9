"""The memory that this process can still allocate."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP_FILE, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_available_memory(process_count: int = 1) -> int:
    """Return the bytes available to each of `process_count` equal processes, within a container's or job's limit."""
    used = process_count * psutil.Process().memory_info().rss
    available = min([psutil.virtual_memory().available, *(limit - used for limit in _read_cgroup_limits())])
    return max(available, 0) // process_count


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and its ancestors, in cgroup v1 or v2."""
    for line in _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            group = Path(name.lstrip("/"))
            for directory in (group, *group.parents):
                for file in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                    with suppress(OSError, ValueError):  # the file is missing, or contains "max"
                        yield int((_CGROUP_ROOT / controllers / directory / file).read_text())
