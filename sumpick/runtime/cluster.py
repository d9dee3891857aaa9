"""Selection of a Trainer's devices and SLURM environment, and the launch of a distributed command."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from sumpick.errors import UserError
from sumpick.runtime.signals import REQUEUE_SIGNALS, handle_signals

GPU_ACCELERATORS = ("gpu", "cuda")


def select_rank_device(devices: Any, default: torch.device) -> torch.device:
    """Return this rank's GPU if the Trainer's `devices` lists GPU indices, or else `default`."""
    if default.type == "cuda" and (indices := _parse_device_indices(devices)):
        rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        return torch.device("cuda", indices[rank % len(indices)])
    return default


def select_devices(trainer: Mapping[str, Any], gpus: list[int]) -> dict[str, Any]:
    """Return the Trainer's `accelerator`, `devices` and SLURM `plugins`, given the indices of the usable `gpus`."""
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    reject_mps(accelerator)
    if accelerator == "auto":
        accelerator = "cuda" if gpus else "cpu"
    if indices := _parse_device_indices(devices):
        count = len(indices)
    elif str(devices).isdecimal():
        count = int(devices)
    else:  # auto, or -1
        count = max(len(gpus), 1)
    uses_gpu = accelerator in GPU_ACCELERATORS
    plugins = _select_slurm_plugins(count, trainer["num_nodes"], len(gpus) if uses_gpu else None)
    if uses_gpu:
        devices = indices or gpus[:count]
        if len(devices) < count or not set(devices) <= set(gpus):
            raise UserError(
                f"--trainer.devices requests {indices or count} GPUs, but the usable GPUs are {gpus}. "
                "Request fewer GPUs, or pass --trainer.accelerator cpu."
            )
    return {"accelerator": accelerator, "devices": devices, "plugins": plugins}


def reject_mps(accelerator: object) -> None:
    if accelerator == "mps":
        raise UserError(
            "The accelerator mps (Apple Silicon) lacks float64 and some of the required gradients. "
            'Pass accelerator="cpu" to the Trainer, or --trainer.accelerator cpu.'
        )


def _parse_device_indices(devices: Any) -> list[int]:
    """Return the GPU indices in `[1, 3]` or `1,3`, or an empty list if `devices` is a count."""
    if isinstance(devices, str) and "," in devices:
        return [int(index) for index in devices.split(",") if index.strip()]
    return list(devices) if isinstance(devices, list) else []


def _select_slurm_plugins(devices: int, nodes: int, gpus: int | None) -> list[Any]:
    """Return the environment plugin, if any. Lightning maps one task to one rank, so a single task needs a launcher."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    tasks = int(os.environ["SLURM_NTASKS"])
    without_srun = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    if nodes == 1 and (tasks == 1 or without_srun):
        return [LightningEnvironment()]
    sbatch_options = f"--nodes={nodes}, --ntasks-per-node={devices}"
    sbatch_options += "" if gpus is None else f", --gpus-per-node={devices}"
    if without_srun or tasks != devices * nodes or int(os.environ.get("SLURM_NNODES", nodes)) != nodes:
        raise UserError(
            f"The Trainer uses {devices} devices on each of {nodes} nodes, but SLURM started "
            f"{1 if without_srun else tasks} tasks. Request {sbatch_options} and start the command with srun, "
            "or change --trainer.devices and --trainer.num_nodes."
        )
    if gpus is not None and gpus < devices:
        raise UserError(
            f"This SLURM task has {gpus} visible GPUs, but --trainer.devices requires {devices}. "
            f"Remove --gpus-per-task and --gpu-bind, and request {sbatch_options}."
        )
    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(devices))  # Lightning rejects --ntasks without it
    return []


def run_with_signal_forwarding(argv: Sequence[str]) -> int:
    """Return the exit status of the child process `argv`, or exit if it was interrupted."""
    forwarded_signals = []

    def forward_signal(number: int, _: Any) -> None:
        forwarded_signals.append(number)
        child.send_signal(number)

    with (
        subprocess.Popen(argv, stdout=subprocess.DEVNULL) as child,
        handle_signals([signal.SIGTERM, *REQUEUE_SIGNALS], forward_signal),
    ):
        status = child.wait()
    if forwarded_signals or status in (128 + signal.SIGTERM, 128 + signal.SIGINT, -signal.SIGTERM):
        raise SystemExit(128 + signal.SIGTERM)
    return status
