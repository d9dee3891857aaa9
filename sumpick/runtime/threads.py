"""`thread_map`, which divides torch's intra-op threads among concurrent jobs, as small operations leave them idle."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache

import torch

_pool_lock = threading.Lock()  # creating a pool temporarily changes the thread count that a new thread starts with
_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


def thread_map[Job, Result](function: Callable[[Job], Result], jobs: Sequence[Job], max_workers: int) -> list[Result]:
    with _pool_lock:
        thread_count, cancel_event = torch.get_num_threads(), threading.Event()
        worker_count = min(thread_count, max_workers) if len(jobs) > 1 else 1
        pool = _get_thread_pool(worker_count, thread_count, os.getpid()) if worker_count > 1 else None
    if pool is None:
        return list(map(function, jobs))

    def run_job(job: Job) -> Result:
        _cancel_event.set(cancel_event)
        return function(job)

    try:
        return list(pool.map(run_job, jobs))
    finally:
        cancel_event.set()


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a job whose `thread_map` call has ended, as after Ctrl-C or another job's error."""
    if (cancel_event := _cancel_event.get()) and cancel_event.is_set():
        raise CancelledError


@cache
def _get_thread_pool(worker_count: int, thread_count: int, _process_id: int) -> ThreadPoolExecutor:
    """Return a cached pool, since kernel caches are per thread. `_process_id` gives a forked process a new one."""
    pool, all_started = ThreadPoolExecutor(worker_count), threading.Barrier(worker_count)

    def initialize_worker(worker_index: int) -> None:
        torch.get_num_threads()  # the first call in a thread initializes it from the process-wide setting
        torch.set_num_threads((thread_count + worker_index) // worker_count)
        all_started.wait()

    list(pool.map(initialize_worker, range(worker_count)))
    torch.set_num_threads(thread_count)  # restore the default for threads that start later
    return pool
