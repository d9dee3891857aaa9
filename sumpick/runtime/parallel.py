"""Ordered parallel maps over worker processes, with a bounded number of jobs in memory."""

import itertools
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sumpick.errors import UserError

_MIN_SERIAL_SECONDS = 0.1  # forking the workers takes about half as long
_SPAWN_COST = 10  # relative to forking
_MAX_WINDOWS_WORKERS = 61  # a limit of WaitForMultipleObjects

is_fork_allowed = False
"""Set by the `sumpick` command. A host program may have native threads, which Python cannot detect."""

_worker_function: Callable[[Any], Any]
"""The function that a worker process applies to each job."""


def get_worker_count() -> int:
    """Return the number of worker processes: SUMPICK_WORKERS if it is set, or else the number of available cores."""
    if value := os.environ.get("SUMPICK_WORKERS"):
        if not (value.isdecimal() and int(value)):
            raise UserError(f"SUMPICK_WORKERS must be a positive integer, got {value!r}.")
        return int(value)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """Map `function` over `jobs`, serially for the first `_MIN_SERIAL_SECONDS` and then in worker processes."""
    remaining, elapsed = iter(jobs), 0.0
    for job in remaining:
        if elapsed > _MIN_SERIAL_SECONDS * (1 if _can_fork() else _SPAWN_COST) and _is_main_thread():
            yield from process_map(function, itertools.chain([job], remaining), get_worker_count())
            return
        started = time.perf_counter()
        result = function(job)
        elapsed += time.perf_counter() - started
        yield result


def _is_main_thread() -> bool:
    """Return whether this is the main thread of the main process. Any other caller already runs in parallel."""
    import multiprocessing

    return not multiprocessing.parent_process() and threading.current_thread() is threading.main_thread()


def _can_fork() -> bool:
    """Return whether forking is safe. A lock that another thread holds would stay locked in the child."""
    return is_fork_allowed and sys.platform == "linux" and threading.active_count() == 1


def _create_pool(function: Callable[[Any], Any], workers: int) -> Any:
    if _can_fork():
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _initialize_worker, (function,))
    from joblib.externals import loky  # unlike multiprocessing's `spawn`, it does not rerun the user's script

    workers = min(workers, _MAX_WINDOWS_WORKERS) if sys.platform == "win32" else workers
    return loky.ProcessPoolExecutor(workers, initializer=_initialize_worker, initargs=(function,))


def process_map[Job, Result](function: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Iterator[Result]:
    """Map `function` over `jobs` in `workers` processes, or serially outside the main thread."""
    if workers < 2 or not _is_main_thread():
        yield from map(function, jobs)
        return
    from concurrent.futures import Future
    from concurrent.futures.process import BrokenProcessPool

    pool = None
    pending: deque[Future[Result]] = deque()
    errors: list[Exception] = []
    try:
        for job in _iterate_until_error(jobs, errors):
            pool = pool or _create_pool(function, workers)  # only now, since reading a job may start a thread
            pending.append(pool.submit(_run_job, job))
            while pending and (pending[0].done() or len(pending) > 3 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise UserError(
            "A worker process died, probably out of memory. Use fewer workers: SUMPICK_WORKERS=1, or --data.workers 1 "
            "for training."
        ) from None
    finally:
        for future in pending:
            future.cancel()
        if pool:
            pool.shutdown()
    if errors:
        raise errors[0]


def _iterate_until_error[Job](jobs: Iterable[Job], errors: list[Exception]) -> Iterator[Job]:
    """Yield from `jobs`, deferring any exception to `errors` so that earlier jobs still return results."""
    try:
        yield from jobs
    except Exception as error:
        errors.append(error)


def _run_job(job: Any) -> Any:
    return _worker_function(job)


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    """Leave signal handling to the parent, and exit when the parent exits: an orphan would keep the cache locked."""
    import multiprocessing

    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(signal, "SIGUSR1"):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)

    def exit_with_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        if os.name == "nt":
            parent.join()
        while os.name != "nt" and os.getppid() == parent.pid:  # here loky's workers cannot join their parent
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
