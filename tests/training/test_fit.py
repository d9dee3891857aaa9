"""Input validation, edge cases and failure handling of `fit`."""

import json
import math
import pickle
import re
from functools import cache, partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from sumpick.lightning_modules import optimization

from tests.helpers.support import (
    assert_same_gradient,
    has_same_weights,
    load_checkpoint,
    make_recipe_arguments,
    read_jsonl,
    read_logged_metric,
    write_corpus,
)
from tests.helpers.tiny_encoders import save_tiny_encoder


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--model.temperature=0"], "temperature"),
        (["--model.temperature=-1"], "temperature"),
        (["--model.max_length=3000"], "512"),
        (["--data.m=30", "--data.k=[15]"], "155,117,520"),
        (["--data.m=3", "--data.k=[2]"], "PrunedPools"),
        (["--model.encoder=./missing_directory"], "missing_directory"),
        (["--data.corpus=./missing_directory"], "missing_directory"),
        (["--data.pruner=./missing_directory"], "missing_directory"),
        (["--model.temprature=1"], "temprature"),
        (["--data", "Sentences"], "PrunedPools"),
        (["--trainer.devices=0"], "Trainer"),
        (["--ckpt_path=last"], "ckpt_path"),
        (["--seed_everything=-1"], "-1"),
        (["--checkpoint.every_n_steps=0"], "every_n_steps"),
        (["-c", "missing"], "missing"),
    ],
)
def test_invalid_flag_exits_before_creating_run_directory(fit, tmp_path, flags, expected):
    error = fit(*flags, status=2).err
    assert expected in error and "Traceback" not in error
    assert not (tmp_path / "run").exists()


def test_fit_requires_references_and_multiple_candidates(fit, corpus, tmp_path):
    records = read_jsonl(corpus / "train.jsonl")
    without_references = write_corpus(
        tmp_path / "without_references", [{"document": record["document"]} for record in records]
    )
    assert "summary" in fit("--data.corpus", without_references, status=2).err
    single = write_corpus(tmp_path / "single", [r | {"candidates": r["candidates"][:1]} for r in records])
    assert str(single) in fit("--data.corpus", single, system="simcls", status=2).err


def test_fit_and_test_accept_duplicate_empty_and_missing_candidates(cli, fit, corpus, tmp_path):
    records = read_jsonl(corpus / "train.jsonl")[:5]
    records[0]["candidates"] = [records[0]["origin"]] * 16
    records[1]["candidates"] = ["", " ", "The only real one."]
    records[2]["candidates"] = []
    records[3]["document"] = ""
    fit("--data.corpus", write_corpus(tmp_path / "odd", records), "--trainer.logger=true", system="simcls")
    assert math.isfinite(read_logged_metric(tmp_path / "run", "train/loss")[0][1])
    cli("test", "--run_dir", tmp_path / "run", "--trainer.logger=false")
    summaries = [row["summary"] for row in read_jsonl(tmp_path / "run" / "predictions.jsonl")]
    assert summaries[:4] == [records[0]["origin"], "The only real one.", "", ""]


def test_seed_determines_weights_through_dropout(fit, dropout_bert, tmp_path):
    for name, seed in (("a", 3), ("b", 3), ("c", 4)):
        # One batch of one document, so that the seed can matter only through dropout.
        fit("--model.encoder", dropout_bert, "--data.limit=1", f"--seed_everything={seed}", name=name)
    assert has_same_weights(tmp_path / "a", tmp_path / "b") and not has_same_weights(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize("system", ["csss", "simcls", "coverage"])
def test_micro_batches_match_full_batch_gradient(fit, tmp_path, system):
    fit(system=system, name="full_batch")
    fit("--model.tokens_in_memory=100", system=system, name="micro_batches")
    assert_same_gradient(tmp_path / "full_batch", tmp_path / "micro_batches")


def test_compiled_blocks_match_eager_gradient(fit, tmp_path, monkeypatch):
    graphs = []

    def record_graph(graph, _):  # traces the graph without invoking a C++ compiler
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    # An earlier test in this process may have cached functions that were compiled with another backend.
    monkeypatch.setattr(optimization, "_compile_forward", cache(optimization._compile_forward.__wrapped__))
    torch.compiler.reset()
    fit(system="simcls", name="eager")
    fit("--model.compile=true", system="simcls", name="compiled")
    assert 0 < len(graphs) <= 6
    assert_same_gradient(tmp_path / "eager", tmp_path / "compiled")


def test_run_without_steps_accepts_new_settings(fit):
    assert "val_check_interval" in fit("--trainer.val_check_interval=2", status=2).err
    fit()


def test_flags_override_configured_limits(cli, fit, corpus, tmp_path):
    run = tmp_path / "run"
    fit("--data.limit=4", "--trainer.max_steps=3")
    assert load_checkpoint(run)["sumpick"]["step"] == 3
    cli("test", "--run_dir", run, "--data.test_limit=6")
    assert len(read_jsonl(run / "predictions.jsonl")) == 6
    (tmp_path / "new").mkdir()
    for name in ("a", "b", "c", "dev", "test"):
        (tmp_path / "new" / f"{name}.txt").write_text("One sentence. And another.")
    cli("predict", "--run_dir", run, "--data.corpus", tmp_path / "new", "-o", tmp_path / "new.jsonl")
    assert len(read_jsonl(tmp_path / "new.jsonl")) == 5


def test_evaluate_uses_run_language(cli, tiny_bert, corpus, tmp_path):
    cli("test", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path, "--data.language=de"))
    scores = json.loads(cli("evaluate", tmp_path, "--references", corpus / "test.jsonl", "--json").out)
    assert scores["rouge1"] == json.loads((tmp_path / "metrics.json").read_text())["rouge1"]
    assert "lang:de" in scores["signature"]


def test_bf16_with_low_temperature_and_clipping_stays_finite(fit, tmp_path):
    fit("--trainer.precision=bf16-mixed", "--model.temperature=0.01", "--trainer.gradient_clip_val=1")
    assert all(weight.isfinite().all() for weight in load_checkpoint(tmp_path / "run")["state_dict"].values())


def test_divergence_stops_run_and_keeps_finite_checkpoint(fit, tmp_path):
    flags = ["--model.learning_rate=1e30", "--data.batch_size=3", "--checkpoint.every_n_steps=1"]
    assert "--model.learning_rate" in fit(*flags, "--trainer.logger=true", status=2).err
    assert not math.isfinite(read_logged_metric(tmp_path / "run", "train/loss")[-1][1])
    assert all(weight.isfinite().all() for weight in load_checkpoint(tmp_path / "run")["state_dict"].values())
    assert not (tmp_path / "run" / "model").exists()


def test_collapsed_encoder_logs_warning(fit, tmp_path):
    directory = save_tiny_encoder(tmp_path / "collapsed")
    weights = load_file(directory / "model.safetensors")
    weights["encoder.layer.1.output.LayerNorm.weight"].zero_()
    weights["encoder.layer.1.output.LayerNorm.bias"].fill_(1)
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    assert "collapsed" in fit("--model.encoder", directory, "--trainer.limit_train_batches=0").err
    assert json.loads((tmp_path / "run" / "validation.json").read_text())["val/score_spread"] < 1e-6


@pytest.mark.parametrize("system", ["csss", "bertsum"])
def test_high_learning_rate_logs_collapse_warning_in_fit_and_test(cli, fit, tmp_path, system):
    assert "collapsed" not in fit(system=system, name="default_rate").err
    flags = ["--model.learning_rate=1", "--data.batch_size=2", "--trainer.max_epochs=3"]
    assert "collapsed" in fit(*flags, system=system).err
    assert "collapsed" in cli("test", "--run_dir", tmp_path / "run").err


def test_finished_run_is_not_modified_and_rejects_changes(cli, fit, corpus, tmp_path):
    run, records = tmp_path / "run", read_jsonl(corpus / "train.jsonl")
    corpus_path = write_corpus(tmp_path / "data", records)
    fit("--data.corpus", corpus_path)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert str(run / "model") in fit("--data.corpus", corpus_path).err
    assert str(run / "model") in cli("fit", "--run_dir", run).err
    error = fit("--data.corpus", corpus_path, "--model.temperature=0.1", status=2).err
    assert re.search(r"model\.temperature.*0\.04.*0\.1", error)
    write_corpus(corpus_path, records[1:])
    assert "train split" in fit("--data.corpus", corpus_path, status=2).err
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_unmanaged_directory_is_not_overwritten(fit, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.yaml").write_text("unrelated: true")
    assert str(tmp_path / "run" / "config.yaml") in fit(status=2).err
    assert (tmp_path / "run" / "config.yaml").read_text() == "unrelated: true"


def test_full_disk_keeps_last_checkpoint_and_run_resumes(cli, fit, tmp_path, monkeypatch):
    flags, save = ["--data.batch_size=3", "--checkpoint.every_n_steps=1"], torch.save

    def save_until_disk_is_full(state, stream):
        if state["sumpick"]["step"] == 3:
            stream.write(b"half a checkpoint")
            raise OSError(28, "No space left on device")
        save(state, stream)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save_until_disk_is_full)
        assert "No space left" in fit(*flags, status=2).err
    assert [path.name for path in (tmp_path / "run" / "checkpoints").iterdir()] == ["last.ckpt"]
    assert "sumpick fit --run_dir" in cli("test", "--run_dir", tmp_path / "run", status=2).err
    assert "step 2" in fit(*flags).err
    fit(*flags, name="uninterrupted")
    assert has_same_weights(tmp_path / "run", tmp_path / "uninterrupted")


def test_checkpoint_with_pickled_code_is_rejected_without_executing(cli, fit, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    fit()
    torch.save({"sumpick": {"format_version": 1}, "x": Payload()}, tmp_path / "bad.ckpt", pickle_module=pickle)
    error = cli("test", "--run_dir", tmp_path / "run", "--ckpt_path", tmp_path / "bad.ckpt", status=2).err
    assert "bad.ckpt" in error and not (tmp_path / "ran").exists()


def test_flags_override_checkpoint_settings_or_are_rejected(cli, fit, tiny_roberta, tmp_path):
    run = tmp_path / "run"
    fit(system="bertsum")
    cli("test", "--run_dir", run, "--ckpt_path=best", "--model.sentences=1")
    assert {len(row["spans"]) for row in read_jsonl(run / "predictions.jsonl")} == {1}
    assert "model.encoder" in cli("test", "--run_dir", run, "--model.encoder", tiny_roberta, status=2).err


def test_untrained_results_are_labeled_and_archived_by_fit(cli, fit, tiny_bert, corpus, tmp_path):
    run = tmp_path / "run"
    assert "CSSS, untrained" in cli("test", *make_recipe_arguments("csss", tiny_bert, corpus, run)).out
    fit()
    assert not (run / "metrics.json").exists()
    assert json.loads((run / "earlier" / "1" / "metrics.json").read_text())["trained"] is False


def test_unsupervised_recipe_exports_unmodified_encoder(cli, tiny_bert, corpus, tmp_path):
    flags = ["--model.encoder", tiny_bert, "--data.corpus", corpus, "--run_dir", tmp_path, "--trainer.logger=false"]
    cli("fit", "-c", "csss_unsupervised", "-c", "small", "--data.pruner", "coverage", *flags)
    source = corpus / "test.jsonl"
    expected = cli("summarize", source, "--method", "csss", "--encoder", tiny_bert).out
    assert cli("summarize", source, "--model", tmp_path / "model").out == expected


def test_predictions_are_written_when_scoring_fails(cli, tiny_bert, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("sumpick.evaluation.scores.compute_interval", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("test", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path))
    assert len(read_jsonl(tmp_path / "predictions.jsonl")) == 35
