"""Helpers that start `sumpick` subprocesses, and callbacks that run inside them."""

import os
import signal
import subprocess
import sys
import time

from pytorch_lightning import Callback

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.support import SUMPICK
from tests.helpers.warm_python import get_warm_python

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


class Interrupt(Callback):
    """Sends signal `name` to each of `ranks` after `step` or, if `validating`, during the validation after `step`."""

    def __init__(self, name: str, step: int, ranks: list[int], validating: bool = False):
        self.number, self.step, self.ranks, self.validating = getattr(signal, name), step, ranks, validating

    def _send_signal(self, trainer, validating):
        if (trainer.global_step, validating) == (self.step, self.validating) and trainer.global_rank in self.ranks:
            os.kill(os.getpid(), self.number)

    def on_train_batch_end(self, trainer, *_):
        self._send_signal(trainer, False)

    def on_validation_batch_start(self, trainer, *_, **__):
        self._send_signal(trainer, True)


class WorldSizePrinter(Callback):
    def on_train_start(self, trainer, _):
        print(trainer.world_size, "ranks")


class SlowWandbTeardown(Callback):
    """Delays W&B's teardown beyond the 5-second interval at which Lightning polls its child processes."""

    def on_train_start(self, trainer, _):
        if trainer.is_global_zero:
            import wandb

            teardown = wandb.teardown
            wandb.teardown = lambda: (time.sleep(8), teardown(), print("W&B has closed", file=sys.stderr))


def start_process(*arguments, program=SUMPICK, **environment):
    """Start `program` with `arguments`. A Python program starts from the fork server, with torch already imported."""
    if program[0] == sys.executable:
        program = [get_warm_python(), *program[1:]]
    paths = os.pathsep.join(filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")]))
    # A Trainer leaves these variables in the environment of the test process.
    inherited = {k: v for k, v in os.environ.items() if k not in ("LOCAL_RANK", "MASTER_PORT", "PL_GLOBAL_SEED")}
    return subprocess.Popen(
        [*program, *map(str, arguments)],
        env=inherited | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"} | LOOPBACK | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_for_process(process, succeeds=True):
    """Wait for `process` and its child ranks to exit, and return the output. On timeout, kill them and fail."""
    try:
        output, _ = process.communicate(timeout=240)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    assert (process.returncode == 0) == succeeds, output
    return output
