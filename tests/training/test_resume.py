"""An interrupted and resumed run matches an uninterrupted one, including dropout."""

import json

import pytest

from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import load_checkpoint, make_recipe_arguments, read_logged_metric

pytestmark = pytest.mark.slow

# Three steps per epoch, nine in total.
FLAGS = ["--data.batch_size=5", "--trainer.max_epochs=3", "--model.learning_rate=0.003", "--trainer.logger=true"]
EVERY_FOURTH_STEP = ["--trainer.val_check_interval=4", "--trainer.check_val_every_n_epoch=null"]


def make_interrupt_flag(name, step, ranks=(0,), validating=False):
    arguments = {"name": name, "step": step, "ranks": ranks, "validating": validating}
    return "--trainer.callbacks=" + json.dumps(
        [{"class_path": "tests.helpers.processes.Interrupt", "init_args": arguments}]
    )


def assert_same_run(interrupted, uninterrupted):
    for name in ("last", "best"):
        one, other = load_checkpoint(interrupted, name), load_checkpoint(uninterrupted, name)
        assert one["sumpick"]["step"] == other["sumpick"]["step"]
        assert all(weight.equal(other["state_dict"][key]) for key, weight in one["state_dict"].items())
    assert (interrupted / "model" / "model.safetensors").read_bytes() == (
        uninterrupted / "model" / "model.safetensors"
    ).read_bytes()
    for column in ("train/loss", "train/learning_rate", "val/rouge1"):
        assert read_logged_metric(interrupted, column) == read_logged_metric(uninterrupted, column)
    assert [step for step, _ in read_logged_metric(interrupted, "train/loss")] == list(range(1, 10))


# Each stop is (signal, step after which it is sent, whether it is sent during validation, step in last.ckpt).
@pytest.mark.parametrize(
    ("system", "flags", "stops"),
    [
        (
            "csss",
            [],
            [("SIGTERM", 2, False, 2), ("SIGTERM", 3, False, 3), ("SIGKILL", 6, False, 3), ("SIGKILL", 9, True, 9)],
        ),
        (
            "simcls",
            [*EVERY_FOURTH_STEP, "--checkpoint.every_n_steps=3"],
            [("SIGKILL", 4, False, 3), ("SIGINT", 6, False, 6), ("SIGKILL", 9, False, 8)],
        ),
        ("coverage", EVERY_FOURTH_STEP, [("SIGTERM", 5, False, 5), ("SIGTERM", 9, False, 9)]),
    ],
)
def test_single_process_resumes_exactly(cli, dropout_bert, corpus, tmp_path, system, flags, stops):
    interrupted, uninterrupted = (
        make_recipe_arguments(system, dropout_bert, corpus, tmp_path / name, *FLAGS, *flags)
        for name in ("interrupted", "uninterrupted")
    )
    for name, step, validating, saved_step in stops:
        process = start_process("fit", *interrupted, make_interrupt_flag(name, step, validating=validating))
        output = wait_for_process(process, succeeds=False)
        assert process.returncode == {"SIGTERM": 143, "SIGINT": 130, "SIGKILL": -9}[name], output
        assert load_checkpoint(tmp_path / "interrupted")["sumpick"]["step"] == saved_step
    assert f"step {saved_step}" in wait_for_process(start_process("fit", *interrupted))
    # Term indices must not depend on the string hash seed, which the fork server's programs share.
    environment = {"PYTHONHASHSEED": "random"} if system == "coverage" else {}
    wait_for_process(start_process("fit", *uninterrupted, **environment))
    assert_same_run(tmp_path / "interrupted", tmp_path / "uninterrupted")
    assert (
        len(
            {
                directory.name.rpartition("-")[2]
                for directory in (tmp_path / "interrupted" / "wandb").glob("offline-run-*")
            }
        )
        == 1
    )


def test_two_ranks_resume_exactly(dropout_bert, corpus, tmp_path):
    interrupted, uninterrupted = (
        make_recipe_arguments("csss", dropout_bert, corpus, tmp_path / name, *FLAGS, "-c", "ddp_cpu")
        for name in ("interrupted", "uninterrupted")
    )
    for name, step, ranks, saved_step in [
        ("SIGTERM", 1, [1], 1),
        ("SIGTERM", 3, [0, 1], 3),
        ("SIGTERM", 5, [0], 5),
        ("SIGKILL", 8, [0], 6),
    ]:
        wait_for_process(start_process("fit", *interrupted, make_interrupt_flag(name, step, ranks)), succeeds=False)
        assert load_checkpoint(tmp_path / "interrupted")["sumpick"]["step"] == saved_step
    wait_for_process(start_process("fit", *interrupted))
    wait_for_process(start_process("fit", *uninterrupted))
    assert_same_run(tmp_path / "interrupted", tmp_path / "uninterrupted")
