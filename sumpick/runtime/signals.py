"""Stop signals, and requeueing of SLURM jobs. This module does not import torch."""

import logging
import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

logger = logging.getLogger(__name__)

REQUEUE_SIGNALS = [signal.SIGUSR1] if hasattr(signal, "SIGUSR1") else []
"""The signal that `#SBATCH --signal` usually sends before the time limit. Windows does not have it."""

STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, *REQUEUE_SIGNALS]


class TrainingInterrupted(SystemExit):
    """Raised on all ranks at the same batch after any rank receives a stop signal."""


@contextmanager
def handle_signals(numbers: Iterable[int], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    previous_handlers = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def requeue_on_signal() -> Iterator[None]:
    """Requeue the SLURM job and exit immediately on a requeue signal, for commands that resume without a checkpoint."""

    def exit_process(number: int, _: Any) -> NoReturn:
        raise SystemExit(process_stop_signal(number))

    with handle_signals(REQUEUE_SIGNALS, exit_process):
        yield


def process_stop_signal(number: int) -> int:
    """Return the exit status for signal `number`. On a requeue signal, rank 0 first requeues the SLURM job."""
    if number not in REQUEUE_SIGNALS:
        return 128 + number
    job_id = os.environ.get("SLURM_JOB_ID")
    if array_id := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job_id = f"{array_id}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if job_id and all(os.environ.get(rank, "0") == "0" for rank in ("SLURM_PROCID", "LOCAL_RANK")):
        try:
            subprocess.run(["scontrol", "requeue", job_id], check=True)
            logger.warning("Requeued SLURM job %s.", job_id)
        except (OSError, subprocess.CalledProcessError) as error:
            logger.warning("Cannot requeue SLURM job %s (%s). Submit the job again.", job_id, error)
    return 128 + signal.SIGTERM
