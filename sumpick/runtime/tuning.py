"""Process-wide settings. Only the `sumpick` command applies them: the Python API leaves its host program unchanged."""

import ctypes
import os
import platform
import threading
from pathlib import Path

from tqdm import tqdm

from sumpick.runtime import parallel

_KERNEL_CACHE_SIZE = 64
_MALLOC_OPTIONS = {"MALLOC_TRIM_THRESHOLD_": (-1, 2**27), "MALLOC_MMAP_THRESHOLD_": (-3, 2**25)}  # mallopt(3)


def tune_process() -> None:
    """Configure memory allocation and worker processes. Call it before torch reads its environment variables.

    oneDNN and torch each cache kernels for the last 1,024 shapes, but unpadded batches rarely repeat a shape. The other
    variables avoid page faults, which took 20% of the run time: large tensors use huge pages where Linux supports them,
    and glibc retains freed memory for reuse.
    """
    parallel.is_fork_allowed = True
    tqdm.monitor_interval = 0  # its monitor thread would prevent forking
    tqdm.set_lock(threading.RLock())  # its default lock imports multiprocessing and starts a resource tracker process
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(_KERNEL_CACHE_SIZE))
    if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        for name, (option, size) in _MALLOC_OPTIONS.items():
            if name not in os.environ:
                ctypes.CDLL(None).mallopt(option, size)
                os.environ[name] = str(size)  # for subprocesses
