"""SLURM, GPU selection and worker processes. SLURM is simulated by its documented variables and a fake `scontrol`."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import socket
from functools import partial

import pytest
import torch

from sumpick import UserError
from sumpick.datamodules import GeneratedPools, PrunedPools, Sentences
from sumpick.models.hardware import get_default_device
from sumpick.runtime.parallel import process_map
from sumpick.training.trainer import get_local_device, resolve_device_options

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import has_same_weights, load_checkpoint, make_recipe_arguments

TRAINING_DOCS = (REPOSITORY_ROOT / "docs" / "training.md").read_text(encoding="utf-8")
STEPS = ["--data.batch_size=5", "--trainer.max_epochs=2"]


def make_interrupt_flag(name, step, ranks):
    stop = {
        "class_path": "tests.helpers.processes.Interrupt",
        "init_args": {"name": name, "step": step, "ranks": ranks},
    }
    return f"--trainer.callbacks={json.dumps([stop])}"


def make_slurm_environment(tasks, task=0, nodes=1, **extra_variables):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    variables = {"NTASKS": tasks, "PROCID": task, "LOCALID": task, "NNODES": nodes, "NODEID": 0, "JOB_ID": 4242}
    variables |= {"JOB_NAME": "mine", "NODELIST": "127.0.0.1", "STEP_ID": 0, **extra_variables}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()} | {"MASTER_PORT": str(port)}


@pytest.fixture
def scontrol(tmp_path, monkeypatch):
    """Install a fake `scontrol`, and return the file that records its arguments."""
    program = tmp_path / "bin" / "scontrol"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(tmp_path / "calls"))}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "calls"


@pytest.fixture
def environment(monkeypatch):
    """Return a function that sets variables in a copy of the environment, which is discarded after the test."""
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return os.environ.update


@pytest.mark.slow
def test_documented_slurm_job_saves_requeues_and_resumes(fit, scontrol, tiny_bert, corpus, tmp_path):
    script = re.search(r"```shell\n(#!/bin/bash\n.*?)```", TRAINING_DOCS, re.DOTALL)[1]
    header = dict(re.findall(r"#SBATCH --([\w-]+)=?(\S*)", script))
    tasks, signal_name = int(header["ntasks-per-node"]), "SIG" + header["signal"].partition("@")[0]
    assert header["gpus-per-node"] == str(tasks) and "requeue" in header and header["nodes"] == "1"
    command = shlex.split(re.search(r"^srun sumpick (.*)", script, re.MULTILINE)[1].replace("ddp_2gpu", "ddp_cpu"))
    command += ["-c", "small", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run", *STEPS)[4:]]

    def run_tasks(*flags, succeeds):
        job = make_slurm_environment(tasks, NTASKS_PER_NODE=tasks)
        ranks = [start_process(*command, *flags, **job | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"]
        return "".join(wait_for_process(rank, succeeds) for rank in ranks)

    run_tasks(make_interrupt_flag(signal_name, 2, [0, 1]), succeeds=False)
    assert scontrol.read_text() == "requeue 4242\n" and load_checkpoint(tmp_path / "run")["sumpick"]["step"] == 2
    assert "step 2" in run_tasks(succeeds=True)
    assert load_checkpoint(tmp_path / "run")["sumpick"]["step"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_single_slurm_task_starts_requested_ranks(fit, tiny_bert, corpus, tmp_path, devices):
    flags = [*STEPS, "-c", "ddp_cpu", f"--trainer.devices={devices}", "--trainer.accumulate_grad_batches=2"]
    arguments = make_recipe_arguments(
        "matchsum",
        tiny_bert,
        corpus,
        tmp_path / "ranks",
        *flags,
        "--trainer.callbacks=tests.helpers.processes.WorldSizePrinter",
    )
    assert f"{devices} ranks" in wait_for_process(
        start_process("fit", *arguments, **make_slurm_environment(1, NTASKS_PER_NODE=1))
    )
    fit(*STEPS, "--trainer.accumulate_grad_batches=2", system="matchsum")
    one, other = (load_checkpoint(tmp_path / name)["optimizer_states"][0]["state"] for name in ("run", "ranks"))
    for index in one:
        torch.testing.assert_close(other[index]["exp_avg"], one[index]["exp_avg"], atol=2e-5, rtol=1e-3)


def test_sigusr1_requeues_array_task_during_preparation_and_training(fit, scontrol, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "7")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(PrunedPools, "load_pools", lambda *_: signal.raise_signal(signal.SIGUSR1))
        fit(*STEPS, status=143)
    fit(*STEPS, make_interrupt_flag("SIGUSR1", 4, [0]), status=143)
    assert scontrol.read_text() == "requeue 7_3\n" * 2
    fit(*STEPS)
    fit(*STEPS, name="uninterrupted")
    assert has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")


@pytest.mark.parametrize(
    ("job", "devices", "nodes", "gpus", "message"),
    [
        (
            make_slurm_environment(2, nodes=2, NTASKS_PER_NODE=1),
            2,
            2,
            [0, 1],
            "--nodes=2, --ntasks-per-node=2, --gpus-per-node=2",
        ),
        (make_slurm_environment(2, NTASKS_PER_NODE=2), 2, 1, [0], "--gpus-per-task"),
        (make_slurm_environment(2), 1, 1, [0, 1], "2 tasks"),
        ({}, 2, 1, [1], r"--trainer.devices.*\[1\]"),
    ],
)
def test_invalid_device_request_error_names_required_options(
    environment, monkeypatch, job, devices, nodes, gpus, message
):
    environment(job)
    monkeypatch.setattr("sumpick.training.trainer.get_usable_gpus", lambda: gpus)
    with pytest.raises(UserError, match=message):
        resolve_device_options({"accelerator": "gpu", "devices": devices, "num_nodes": nodes})


def test_slurm_plugin_is_used_only_without_srun(environment):
    trainer = {"accelerator": "cpu", "devices": 2, "num_nodes": 1}
    environment(make_slurm_environment(2), ENVIRONMENT="BATCH")
    assert not resolve_device_options(trainer)["plugins"] and os.environ["SLURM_NTASKS_PER_NODE"] == "2"
    del os.environ["SLURM_STEP_ID"]
    assert resolve_device_options(trainer)["plugins"]


def test_device_options_skip_unusable_gpus(monkeypatch):
    for usable, requested, expected in (
        ([1, 2], 1, ("cuda", [1])),
        ([1, 2], "auto", ("cuda", [1, 2])),
        ([], 1, ("cpu", 1)),
    ):
        monkeypatch.setattr("sumpick.training.trainer.get_usable_gpus", partial(list, usable))
        options = resolve_device_options({"accelerator": "auto", "devices": requested, "num_nodes": 1})
        assert (options["accelerator"], options["devices"]) == expected


def test_cpu_accelerator_also_applies_to_pruner(cli, fit, tmp_path, monkeypatch):
    fit("--model.layers=0", system="bertsum", name="pruner")
    monkeypatch.setenv("SUMPICK_DEVICE", "cuda:9")  # any use of this device fails
    with pytest.raises(UserError):
        get_default_device()
    fit("--data.pruner", tmp_path / "pruner", "--trainer.accelerator=cpu", "--data.cache_dir", tmp_path / "cache")
    cli("test", "--run_dir", tmp_path / "run", "--trainer.accelerator=cpu")
    assert get_local_device({"accelerator": "cpu", "devices": 1}).type == "cpu"


@pytest.mark.slow
def test_interruption_waits_for_wandb_teardown_and_stops_sweep(tiny_bert, corpus, tmp_path):
    (tmp_path / "grid.yaml").write_text("method: grid\nparameters: {model.temperature: {values: [0.1, 0.2]}}")
    flags = make_recipe_arguments("csss", tiny_bert, corpus, "", *STEPS, "-c", "ddp_cpu")
    del flags[8:12]  # remove --run_dir and --trainer.logger
    stops = [
        {"class_path": "tests.helpers.processes.SlowWandbTeardown"},
        *json.loads(make_interrupt_flag("SIGTERM", 1, [1]).partition("=")[2]),
    ]
    sweep = start_process(
        "sweep", tmp_path / "grid.yaml", *flags, f"--trainer.callbacks={json.dumps(stops)}", "--out", tmp_path
    )
    output = wait_for_process(sweep, succeeds=False)
    assert sweep.returncode == 143 and "W&B has closed" in output and "Trial 2" not in output


def test_killed_worker_raises_user_error():
    def kill_on_fifth_job(job):  # local, so that workers do not import this module and torch
        if job == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return job

    with pytest.raises(UserError, match=r"(?i)worker"):
        list(process_map(kill_on_fifth_job, range(20), 2))


@pytest.mark.slow
def test_spawned_worker_does_not_import_torch(corpus):
    from sumpick.datamodules.labels import label_and_pack_examples

    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for datamodule_class in (PrunedPools, GeneratedPools, Sentences):
            data = datamodule_class(corpus=corpus, limit=2)
            arguments = data.labeller("test"), True, list(data.read_split("test"))
            assert data.supports_workers and len(pool.apply(label_and_pack_examples, arguments)) == 2
        assert not pool.apply(eval, ("{'torch', 'transformers'} & __import__('sys').modules.keys()",))
