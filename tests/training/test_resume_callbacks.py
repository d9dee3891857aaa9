"""Stateful callbacks and schedulers act in a resumed run as they do in an uninterrupted one."""

import json

import pytest

from tests.helpers.support import has_same_weights, load_checkpoint, read_logged_metric

pytestmark = pytest.mark.slow

# Three steps per epoch. The Lead baseline's score is constant, so it never improves after the first validation.
FLAGS = ["--data.batch_size=5", "--trainer.max_epochs=4", "--trainer.logger=true"]
EARLY_STOPPING = {"EarlyStopping": {"monitor": "val/lead/rouge1", "patience": 1}}
EVERY_SECOND_STEP = ["--trainer.val_check_interval=2", "--trainer.check_val_every_n_epoch=null"]
PLATEAU = ["--lr_scheduler=pytorch_lightning.cli.ReduceLROnPlateau", "--lr_scheduler.monitor=val/lead/rouge1"]
PLATEAU += ["--lr_scheduler.patience=0"]


def make_callbacks_flag(specs):
    return "--trainer.callbacks=" + json.dumps([{"class_path": k, "init_args": v} for k, v in specs.items()])


@pytest.mark.parametrize(
    ("callbacks", "flags", "stop_steps", "final_step"),
    [
        (EARLY_STOPPING, [], [3, 6], 6),
        (EARLY_STOPPING, EVERY_SECOND_STEP, [2], 4),
        (EARLY_STOPPING, ["--trainer.min_steps=8"], [7], 8),
        ({}, PLATEAU, [6, 7], 12),
        ({}, [*PLATEAU, *EVERY_SECOND_STEP], [8, 9], 12),
        ({"GradientAccumulationScheduler": {"scheduling": {1: 2}}}, [], [3, 4], 9),
    ],
)
def test_resumed_run_matches_uninterrupted_run(fit, tmp_path, monkeypatch, callbacks, flags, stop_steps, final_step):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for step in stop_steps:
        stop = {"tests.helpers.processes.Interrupt": {"name": "SIGTERM", "step": step, "ranks": [0]}}
        fit(*FLAGS, *flags, make_callbacks_flag(callbacks | stop), status=143)
    for name in ("run", "uninterrupted"):
        fit(*FLAGS, *flags, make_callbacks_flag(callbacks), name=name)
        assert load_checkpoint(tmp_path / name)["sumpick"]["step"] == final_step
    for column in ("train/loss", "train/learning_rate", "val/score"):
        assert read_logged_metric(tmp_path / "run", column) == read_logged_metric(tmp_path / "uninterrupted", column)
    assert has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")
