"""Compatibility with a plain Trainer and with the standard LightningCLI options."""

import csv
import json
import logging
import re
import sys
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import GradientAccumulationScheduler, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from sumpick import Summarizer, UserError
from sumpick.datamodules import GeneratedPools, PrunedPools, Sentences
from sumpick.lightning_modules import CSSS, MatchSum, TrainedCoverage
from sumpick.metrics.rouge import rouge

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import (
    QUIET_TRAINER_ARGUMENTS,
    has_same_weights,
    load_checkpoint,
    read_jsonl,
    read_logged_metric,
    write_jsonl,
)

pytestmark = pytest.mark.slow

STEPS = ["--data.batch_size=5", "--model.learning_rate=0.003", "--trainer.logger=true"]  # three steps per epoch


@pytest.fixture(autouse=True)
def no_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")


def make_callbacks_flag(**specs):
    return "--trainer.callbacks=" + json.dumps([{"class_path": k, "init_args": v} for k, v in specs.items()])


def test_trainer_returns_and_logs_scores_matching_exported_model(dropout_bert, corpus, tmp_path):
    module, data = CSSS(encoder=dropout_bert), PrunedPools(corpus=corpus)
    trainer = Trainer(**QUIET_TRAINER_ARGUMENTS | {"logger": CSVLogger(tmp_path), "num_sanity_val_steps": 2})
    trainer.fit(module, data)
    (validated,), (tested,) = (method(module, data, verbose=False) for method in (trainer.validate, trainer.test))
    with (Path(trainer.logger.log_dir) / "metrics.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert [float(row["val/rouge1"]) for row in rows if row["val/rouge1"]] == pytest.approx(
        [validated["val/rouge1"]] * 2
    )
    assert float(rows[-1]["test/rougeLsum"]) == pytest.approx(tested["test/rougeLsum"])
    assert "temperature: 0.04" in (Path(trainer.logger.log_dir) / "hparams.yaml").read_text()

    records = read_jsonl(corpus / "test.jsonl")
    for summarizer in (module.summarizer(), Summarizer.load(module.export(tmp_path / "model"))):
        actual = [selection.summary for selection in summarizer([record["document"] for record in records])]
        scores = rouge(actual, [record["summary"] for record in records]).mean(axis=0)
        assert [tested[f"test/{key}"] for key in ("rouge1", "rouge2", "rougeLsum")] == pytest.approx(scores)


@pytest.mark.parametrize("pools", [PrunedPools, GeneratedPools, Sentences])
def test_in_memory_corpus_has_same_splits_as_files(corpus, tmp_path, pools):
    splits = {name: read_jsonl(corpus / f"{name}.jsonl") for name in ("train", "validation", "test")}
    rows = [row for split in splits.values() for row in split]
    rows[0] = rows[0] | {"document": None}
    table = datasets.Dataset.from_list(rows)

    def compute_digests(source):
        data = pools(corpus=source)
        return [data.get_statistics(split).digest for split in ("train", "validation", "test", "predict")]

    expected = compute_digests(write_jsonl(tmp_path / "all.jsonl", rows))
    for source in (rows, table, pd.DataFrame(rows), table.to_pandas(), datasets.DatasetDict(train=table)):
        assert compute_digests(source) == expected
    by_split = datasets.DatasetDict({name: datasets.Dataset.from_list(split) for name, split in splits.items()})
    assert compute_digests(by_split) == compute_digests(corpus)
    for invalid in (["A text."], {"document": ["A text."]}, 3):
        with pytest.raises(UserError, match="DataFrame"):
            pools(corpus=invalid)


class GradientRecorder(Callback):
    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.steps.append(torch.cat([w.grad.flatten() for w in module.parameters() if w.grad is not None]))


def collect_gradients(module_class, pools, encoder, corpus, batch_size, extra=(), **options):
    seed_everything(1, verbose=False)
    module, recorder = module_class(encoder=encoder, learning_rate=1e-12), GradientRecorder()
    data = pools(corpus=corpus, train_limit=12, batch_size=batch_size)
    Trainer(**QUIET_TRAINER_ARGUMENTS, callbacks=[recorder, *extra], limit_val_batches=0, **options).fit(module, data)
    return torch.stack(recorder.steps)


@pytest.mark.parametrize(
    "options", [{"accumulate_grad_batches": 2}, {"extra": [GradientAccumulationScheduler({0: 2})]}]
)
def test_accumulated_gradient_matches_large_batch(tiny_bert, corpus, options):
    arguments = (MatchSum, PrunedPools, tiny_bert, corpus)
    torch.testing.assert_close(
        collect_gradients(*arguments, 3, **options), collect_gradients(*arguments, 6), atol=1e-6, rtol=1e-3
    )


def test_csss_accumulates_mean_of_batch_gradients(tiny_bert, corpus):
    arguments = (CSSS, PrunedPools, tiny_bert, corpus, 3)
    expected = collect_gradients(*arguments).unflatten(0, (2, 2)).mean(1)
    torch.testing.assert_close(collect_gradients(*arguments, accumulate_grad_batches=2), expected, atol=1e-5, rtol=1e-3)


class CustomStep(MatchSum):
    def training_step(self, batch, batch_index):
        return self.loss(batch.items) / batch.total


class ScaledStep(MatchSum):
    def training_step(self, batch, batch_index):
        return -super().training_step(batch, batch_index)


def test_overridden_training_step_works_unless_it_scales_loss(tiny_bert, corpus):
    arguments = (PrunedPools, tiny_bert, corpus, 4)
    torch.testing.assert_close(
        collect_gradients(CustomStep, *arguments), collect_gradients(MatchSum, *arguments), atol=1e-6, rtol=1e-3
    )
    with pytest.raises(UserError, match="`loss`"):
        collect_gradients(ScaledStep, *arguments)


def test_summarizer_keeps_training_proposer(tiny_bert, corpus):
    module, trainer = MatchSum(encoder=tiny_bert), Trainer(**QUIET_TRAINER_ARGUMENTS)
    trainer.fit(module, PrunedPools(corpus=corpus, m=8, k=[1], language="de"))
    trainer.predict(module, PrunedPools(corpus=corpus, limit=2))
    summarizer = module.summarizer()
    assert (summarizer.system.proposer.m, summarizer.language) == (8, "de")


def test_two_rank_script_exports_one_model(tiny_bert, corpus, tmp_path):
    script = f"""
from pytorch_lightning import Trainer
from sumpick.datamodules import PrunedPools
from sumpick.lightning_modules import CSSS
module = CSSS(encoder={str(tiny_bert)!r})
Trainer(**{QUIET_TRAINER_ARGUMENTS}, strategy="ddp", devices=2).fit(module, PrunedPools(corpus={str(corpus)!r}))
module.export({str(tmp_path / "models" / "exported")!r})
"""
    (tmp_path / "script.py").write_text(script)
    wait_for_process(start_process(tmp_path / "script.py", program=[sys.executable]))
    assert [Summarizer.load(path).system.name for path in (tmp_path / "models").iterdir()] == ["csss"]


def test_averaged_weights_are_exported_with_matching_score(cli, fit, tmp_path):
    fit(
        *STEPS,
        "--model.learning_rate=0.03",
        "--trainer.max_epochs=3",
        make_callbacks_flag(EMAWeightAveraging={"decay": 0.7}),
    )
    stored = json.loads((tmp_path / "run" / "validation.json").read_text())
    validated = json.loads(cli("validate", "--run_dir", tmp_path / "run").out)
    assert validated["val/score_spread"] == pytest.approx(stored["val/score_spread"], rel=1e-4)
    assert "val_loss" in fit(make_callbacks_flag(EarlyStopping={"monitor": "val_loss"}), name="typo", status=2).err


@pytest.mark.parametrize("step", [2, 3, 4])
def test_trainer_resumes_from_model_checkpoint(dropout_bert, corpus, tmp_path, step):
    def train_module(*extra, **options):
        seed_everything(1, verbose=False)
        module = TrainedCoverage(encoder=dropout_bert, layers=0, learning_rate=0.003)
        trainer = Trainer(
            **QUIET_TRAINER_ARGUMENTS | {"max_epochs": 2, "enable_checkpointing": bool(extra)}, callbacks=list(extra)
        )
        trainer.fit(module, Sentences(corpus=corpus, batch_size=2, limit=6), **options)
        return module

    uninterrupted = train_module(ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    torch.testing.assert_close(
        train_module(ckpt_path=tmp_path / f"step={step}.ckpt").state_dict(), uninterrupted.state_dict()
    )
    loaded = TrainedCoverage.load_from_checkpoint(tmp_path / "step=6.ckpt", weights_only=True)
    text = read_jsonl(corpus / "test.jsonl")[0]["document"]
    assert loaded.summarizer()(text).scores == uninterrupted.summarizer()(text).scores


@pytest.mark.filterwarnings("error:You have overridden")
def test_checkpoint_restores_proposer_and_language(tiny_bert, corpus, tmp_path):
    module, trainer = CSSS(encoder=tiny_bert), Trainer(**QUIET_TRAINER_ARGUMENTS)
    trainer.fit(module, PrunedPools(corpus=corpus, m=4, k=[1], language="de"))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = CSSS.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True).summarizer()
    text = read_jsonl(corpus / "test.jsonl")[0]["document"]
    assert loaded.language == "de" and len(loaded(text).candidates) == 4
    assert loaded(text).scores == module.summarizer()(text).scores


def test_best_checkpoint_matches_exported_model(fit, corpus, tmp_path):
    fit()
    loaded = CSSS.load_from_checkpoint(tmp_path / "run/checkpoints/best.ckpt", weights_only=True).summarizer()
    text = read_jsonl(corpus / "test.jsonl")[0]["document"]
    assert loaded(text).scores == Summarizer.load(tmp_path / "run")(text).scores


def test_compiled_module_trains_like_eager_module(tiny_bert, corpus):
    eager, compiled = CSSS(encoder=tiny_bert), CSSS(encoder=tiny_bert)
    for module in (eager, torch.compile(compiled, backend="eager")):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, PrunedPools(corpus=corpus))
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())


def test_module_rejects_incompatible_or_missing_datamodule(tiny_bert, corpus, tmp_path):
    with pytest.raises(UserError, match="PrunedPools"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(CSSS(encoder=tiny_bert), GeneratedPools(corpus=corpus))
    with pytest.raises(UserError, match="`datamodule`"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(CSSS(encoder=tiny_bert), train_dataloaders=[1, 2])
    with pytest.raises(UserError, match="`data`"):
        MatchSum(encoder=tiny_bert).export(tmp_path / "model")


def test_fit_resumes_from_explicit_ckpt_path(cli, fit, dropout_bert, tmp_path):
    flags = [*STEPS, "--model.encoder", dropout_bert, "--trainer.max_epochs=2"]
    saver = {"monitor": "val/rouge1", "mode": "max", "filename": "{step}", "save_top_k": -1}
    result = fit(*flags, make_callbacks_flag(ModelCheckpoint=saver, TQDMProgressBar={}))
    run, step_3_checkpoint = tmp_path / "run", tmp_path / "run" / "checkpoints" / "lightning" / "step=3.ckpt"
    assert "Epoch 1" in result.out
    fit(*flags, "--ckpt_path", step_3_checkpoint, name="resumed")
    assert has_same_weights(run, tmp_path / "resumed")
    assert read_logged_metric(tmp_path / "resumed", "train/loss") == read_logged_metric(run, "train/loss")[3:]
    assert "step" not in fit(*flags, "--ckpt_path", step_3_checkpoint, name="resumed").err
    cli("test", "--run_dir", run, "--ckpt_path", step_3_checkpoint)

    fit(*flags, "--ckpt_path", step_3_checkpoint, "--model.learning_rate=0.3", name="faster")
    assert read_logged_metric(tmp_path / "faster", "train/learning_rate")[0][1] == pytest.approx(0.3 * 3 / 6)
    losses = read_logged_metric(run, "train/loss")
    fit(*flags, "--ckpt_path", step_3_checkpoint)  # in the same run, whose later outputs are archived
    assert read_logged_metric(run, "train/loss") == losses and has_same_weights(run, run / "earlier" / "1")
    assert "best.ckpt" in fit(*flags, "--ckpt_path", "best", status=2).err
    other = ["--ckpt_path", step_3_checkpoint, "--optimizer", "SGD"]
    assert "--optimizer" in fit(*flags, *other, name="sgd", status=2).err


def test_optimizer_and_lr_scheduler_flags_replace_defaults(fit, tmp_path):
    run, flags = tmp_path / "run", ["--data.batch_size=5", "--trainer.logger=true", "--trainer.max_epochs=2"]
    scheduler_flags = ["--lr_scheduler", "StepLR", "--lr_scheduler.step_size=1", "--lr_scheduler.gamma=0.5"]
    sgd = ["--optimizer", "SGD", "--optimizer.lr=0.25", "--optimizer.momentum=0.9"]
    fit(*flags, *sgd, *scheduler_flags)
    assert [rate for _, rate in read_logged_metric(run, "train/learning_rate")] == [0.25] * 3 + [0.125] * 3
    assert "momentum_buffer" in load_checkpoint(run)["optimizer_states"][0]["state"][0]
    assert re.search(r"optimizer\.class_path.*torch\.optim\.SGD", fit(*flags, *scheduler_flags, status=2).err)
    assert "--model.learning_rate" in fit(*sgd, "--model.learning_rate=1", name="both", status=2).err

    plateau = ["--lr_scheduler", "pytorch_lightning.cli.ReduceLROnPlateau", "--lr_scheduler.monitor=val/score"]
    for name, extra_flags in (("adamw", ["--optimizer", "AdamW"]), ("plateau", plateau)):
        fit(*flags, *extra_flags, name=name)
        assert [rate for _, rate in read_logged_metric(tmp_path / name, "train/learning_rate")] == pytest.approx(
            [5e-5] * 6
        )


def test_max_time_exports_model_and_larger_value_resumes(fit, tmp_path):
    flags = [*STEPS, "--trainer.max_epochs=2"]
    assert "--trainer.max_time" in fit(*flags, '--trainer.max_time={"milliseconds": 1}').err
    assert load_checkpoint(tmp_path / "run", "best")["sumpick"]["step"] < 6 and (tmp_path / "run" / "model").exists()
    fit(*flags, "--trainer.max_time=00:01:00:00")
    fit(*flags, name="uninterrupted")
    assert has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")


def test_learning_rate_stays_at_peak_without_step_limit(fit, tmp_path):
    early_stopping = make_callbacks_flag(EarlyStopping={"monitor": "val/lead/rouge1", "patience": 1})
    fit(*STEPS, "--trainer.max_epochs=-1", early_stopping)
    assert [rate for _, rate in read_logged_metric(tmp_path / "run", "train/learning_rate")] == pytest.approx(
        [0.003] * 6
    )
    assert "EarlyStopping" in fit(*STEPS, "--trainer.max_epochs=-1", status=2).err


def test_larger_max_epochs_extends_finished_run(cli, fit, tmp_path):
    run = tmp_path / "run"
    fit(*STEPS, "--trainer.max_epochs=3")
    cli("test", "--run_dir", run)
    losses, scores = read_logged_metric(run, "train/loss"), (run / "metrics.json").read_text()
    assert "trainer.max_epochs" in fit(*STEPS, "--trainer.max_epochs=5").err
    assert read_logged_metric(run, "train/loss")[:9] == losses and len(read_logged_metric(run, "train/loss")) == 15
    assert dict(read_logged_metric(run, "train/learning_rate"))[10] == pytest.approx(0.003 * 6 / 14)
    assert [step for step, _ in read_logged_metric(run, "val/score")] == [3, 6, 9, 12, 15]
    assert (run / "earlier/1/metrics.json").read_text() == scores and not (run / "metrics.json").exists()
    assert "trainer.max_epochs" not in fit(*STEPS, "--trainer.max_epochs=5").err
    assert "15 steps" in fit(*STEPS, "--trainer.max_epochs=4", status=2).err


def test_extended_run_with_length_independent_schedule_matches_longer_run(fit, dropout_bert, tmp_path):
    flags = [*STEPS, "--model.encoder", dropout_bert, "--model.schedule=inverse_sqrt", "--model.warmup=2"]
    for name, steps in (("run", 4), ("run", 7), ("uninterrupted", 7)):
        fit(*flags, f"--trainer.max_steps={steps}", name=name)
    assert has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")


@pytest.mark.parametrize(("step", "validating"), [(1, False), (2, False), (2, True), (3, False)])
def test_run_with_gradient_accumulation_resumes_exactly(fit, dropout_bert, tmp_path, step, validating):
    flags = ["--model.encoder", dropout_bert, "--data.batch_size=3", "--trainer.accumulate_grad_batches=2"]
    flags += ["--trainer.max_epochs=2", "--trainer.val_check_interval=4", "--trainer.check_val_every_n_epoch=null"]
    stop = {
        "tests.helpers.processes.Interrupt": {"name": "SIGTERM", "step": step, "ranks": [0], "validating": validating}
    }
    fit(*flags, make_callbacks_flag(**stop), status=143)
    fit(*flags)
    fit(*flags, name="uninterrupted")
    assert (
        has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")
        and load_checkpoint(tmp_path / "run")["sumpick"]["step"] == 6
    )


@pytest.mark.parametrize("flag", ["overfit_batches=1", "enable_checkpointing=true"])
def test_fit_accepts_standard_trainer_flags(fit, tmp_path, flag):
    fit(f"--trainer.{flag}", "--trainer.use_distributed_sampler=true", "--trainer.num_sanity_val_steps=1")
    assert Summarizer.load(tmp_path / "run").system.name == "csss"


def test_fast_dev_run_writes_no_run_directory(fit, tmp_path):
    fit("--trainer.fast_dev_run=true")
    assert not (tmp_path / "run").exists()
    fit()
    assert Summarizer.load(tmp_path / "run").system.name == "csss"


def test_profiler_reports_training_step(fit, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "handlers", [caplog.handler])
    fit("--trainer.profiler", "simple")
    assert "training_step" in caplog.text


def test_private_lightning_names_are_in_one_file():
    root = REPOSITORY_ROOT
    private = re.compile(r"(trainer|strategy|loop|logger|tracker|parser)\._[a-z]|_signal_connector|_batches_that")
    imports = re.compile(r"from (pytorch_lightning|lightning_fabric)\S* import .*\b_[a-zA-Z]")
    directories = [root / name for name in ("sumpick", "lightning_modules", "datamodules", "experiments")]
    texts = {path: path.read_text(encoding="utf-8") for directory in directories for path in directory.rglob("*.py")}
    assert [path.name for path, text in texts.items() if private.search(text) or imports.search(text)] == [
        "lightning_internals.py"
    ]
