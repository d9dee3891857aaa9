"""Training on the default device, through the command line."""

import json
import math
import os
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import torch
from pytorch_lightning import Callback
from safetensors.torch import load_file

from sumpick.cli.main import main
from sumpick.models.hardware import get_trainer_precision, get_usable_gpus

from tests.gpu.inputs import get_sizes, is_full_size
from tests.gpu.measures import compute_relative_error
from tests.helpers.support import SUMPICK, make_recipe_arguments, read_jsonl

pytestmark = pytest.mark.slow

# The relative difference allowed between two runs' weight updates: GPU reductions are nondeterministic, and Adam
# amplifies the noise.
UPDATE_TOLERANCE = 0.03


class Terminate(Callback):
    """Sends SIGTERM after `step`. A run that restarts from step 0 instead of resuming is terminated again."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def runs(tmp_path):
    """A directory for runs, deleted after the test because checkpoints take gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def make_fit_command(inputs, system, encoder, run_directory, *flags):
    batch_size = f"--data.batch_size={get_sizes().batch_size}"
    return ["fit", *make_recipe_arguments(system, encoder, inputs.get_corpus(), run_directory, batch_size, *flags)]


def run_in_process(arguments):
    with mock.patch.dict(os.environ):  # Lightning writes its seed and ranks to the environment
        main(arguments)


def run_subprocess(arguments):
    return subprocess.run([*SUMPICK, *arguments], stdin=subprocess.DEVNULL).returncode


def read_weight_update(encoder, run_directory):
    before, after = (load_file(path / "model.safetensors") for path in (Path(encoder), run_directory / "model"))
    return torch.cat([(after[name] - before[name]).flatten() for name in sorted(before)])


def train_reference(inputs, encoder, run_directory):
    """Return the weight update of an uninterrupted CSSS run on one device."""
    run_in_process(make_fit_command(inputs, "csss", encoder, run_directory, "--trainer.devices=1"))
    return read_weight_update(encoder, run_directory)


@pytest.mark.parametrize("precision", ["fp32"], indirect=True)
def test_resume_after_sigterm_matches_uninterrupted_run(inputs, runs, record_property):
    encoder, step = inputs.get_model("bert"), get_sizes().steps // 2
    expected = train_reference(inputs, encoder, runs / "reference")
    callbacks = json.dumps([{"class_path": f"{__name__}.Terminate", "init_args": {"step": step}}])
    flags = ["--trainer.devices=1", f"--trainer.callbacks={callbacks}"]
    command = make_fit_command(inputs, "csss", encoder, runs / "resumed", *flags)
    assert run_subprocess(command) == 128 + signal.SIGTERM
    assert run_subprocess(command) == 0
    error = compute_relative_error(read_weight_update(encoder, runs / "resumed"), expected)
    record_property("update error", error)
    assert error < UPDATE_TOLERANCE


def test_all_reduce_on_one_rank(device, record_property):
    backend = "nccl" if device.type == "cuda" else "gloo"
    record_property("backend", backend)
    torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        values = torch.arange(1024.0, device=device)
        torch.distributed.all_reduce(values)
        assert values.tolist() == list(range(1024))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("precision", ["fp32"], indirect=True)
def test_ddp_matches_one_process(inputs, runs, record_property):
    """Dropout is disabled, because each rank samples different masks."""
    encoder, rank_count = inputs.get_model("bert-without-dropout"), 2 if len(get_usable_gpus()) > 1 else 1
    expected = train_reference(inputs, encoder, runs / "reference")
    flags = ["-c", "ddp_2gpu" if is_full_size() else "ddp_cpu", f"--trainer.devices={rank_count}"]
    assert run_subprocess(make_fit_command(inputs, "csss", encoder, runs / "ddp", *flags)) == 0
    error = compute_relative_error(read_weight_update(encoder, runs / "ddp"), expected)
    record_property("ranks", rank_count)
    record_property("update error", error)
    assert error < UPDATE_TOLERANCE


@pytest.mark.parametrize(
    ("system", "precision"), [("csss", "fp16"), ("simcls", "bf16"), ("coverage", "auto")], indirect=["precision"]
)
def test_fit_and_test(inputs, runs, device, system, record_property):
    """Half of a batch fits in memory, so CSSS uses gradient caching, in fp16 with the gradient scaler."""
    encoder, sizes, run_directory = inputs.get_model("bert"), get_sizes(), runs / "run"
    flags = ["--trainer.devices=1", f"--model.tokens_in_memory={4 * sizes.batch_size * sizes.sentence_length}"]
    run_in_process(make_fit_command(inputs, system, encoder, run_directory, *flags))
    update_norm = float(read_weight_update(encoder, run_directory).norm())
    run_in_process(["test", f"--run_dir={run_directory}"])
    record_property("precision", get_trainer_precision(device))
    record_property("update norm", update_norm)
    assert 0 < update_norm < math.inf
    assert sum(bool(row["summary"]) for row in read_jsonl(run_directory / "predictions.jsonl")) == sizes.test_documents
