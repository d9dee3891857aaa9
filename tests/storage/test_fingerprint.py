"""Stored results are reused only while their settings and inputs are unchanged."""

import json
import re
import shutil

import pytest
import yaml

from sumpick.storage.fingerprint import Fingerprint, compute_package_hash

from tests.helpers.support import load_checkpoint, read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_encoders import save_tiny_encoder

pytestmark = pytest.mark.slow


def test_changes_are_listed_and_inputs_are_compared_by_content():
    previous = Fingerprint({"m": 5, "k": [2, 3], "encoder": "here", "removed": 1}, {"encoder": "a", "split": "b"})
    moved = Fingerprint({"m": 5, "k": (2, 3), "encoder": "there", "removed": 1}, {"encoder": "a", "split": "b"})
    assert not moved.describe_changes(previous) and moved.cache_key == previous.cache_key
    assert not (previous | Fingerprint(inputs={"encoder": None})).describe_changes(previous)
    changed = Fingerprint({"m": 6, "k": [2, 3], "encoder": "here", "new": 2}, {"encoder": "c", "split": "d"})
    changes = changed.describe_changes(previous)
    expected = {
        "m": r"m .*5.*6",
        "encoder": "here.*encoder",
        "new": "new.*2",
        "removed": "removed.*1",
        "split": "split",
    }
    assert changed.cache_key != previous.cache_key and changes.keys() == expected.keys()
    assert all(re.search(pattern, changes[key]) for key, pattern in expected.items())


@pytest.fixture
def run(cli, tmp_path, monkeypatch, tiny_bert, corpus):
    """A function that calls `sumpick run` in a directory with copies of the encoder and the corpus."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_bert, "encoder")
    shutil.copytree(corpus, "news")

    def run_experiment(rows, *flags, status=0, **section):
        table = {"sections": [{"recipes": "cnndm", "rows": {row: row for row in rows}} | section]}
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump(table, sort_keys=False))
        arguments = ["mine.yaml", "--encoder", "encoder", "--limit", 4, "--out", "runs/mine"]
        if rows != ["lead-3"]:
            arguments.append("--trainer.logger=false")
        return cli("run", *arguments, *flags, status=status)

    return run_experiment


def test_experiment_rejects_edited_config_corpus_or_encoder(run, tmp_path):
    rows, flags = ["lead-3", "csss-lead"], ["-c", "extra.yaml", "--data.corpus", "news"]
    (tmp_path / "extra.yaml").write_text("model: {init_args: {temperature: 0.1}}")
    assert re.search(r"\b4 .*news", run(rows, *flags).out)
    assert run(rows, *flags).err.count(": done") == 2

    (tmp_path / "extra.yaml").write_text("model: {init_args: {temperature: 0.2}}")
    assert re.search(r"model\.temperature.*0\.1.*0\.2", run(rows, *flags, status=2).err)
    (tmp_path / "extra.yaml").write_text("# Equivalent to the first config.\nmodel.temperature: 0.1")
    save_tiny_encoder(tmp_path / "encoder", dropout=0.3)
    assert "model.encoder" in run(rows, *flags, status=2).err
    write_jsonl(tmp_path / "news" / "test.jsonl", read_jsonl(tmp_path / "news" / "test.jsonl")[::-1])
    assert "data.corpus" in run(rows, *flags, status=2).err


def test_user_config_applies_to_methods(run, tmp_path):
    (tmp_path / "extra.yaml").write_text("data: {init_args: {corpus: news, language: de}}")
    assert "news" in run(["lead-3"], "-c", "extra.yaml").out
    assert json.loads((tmp_path / "runs/mine/lead-3_cnndm/metrics.json").read_text())["language"] == "de"


def test_dependent_steps_rerun_when_their_source_changes(run, tmp_path):
    rows, out = ["bertsum", "csss", "csss-max"], tmp_path / "runs" / "mine"
    first = run(rows, "--corpus", "news").out
    shutil.rmtree(out / "bertsum_cnndm")
    flags = ["--corpus", "news", "--set", "bertsum", "seed_everything=5"]
    updated = run(rows, *flags).out
    assert updated == run(rows, *flags, "--out", "fresh").out != first
    assert (out / "csss_cnndm" / "earlier" / "1" / "model").exists()
    shutil.move(out, "moved")
    assert run(rows, *flags, "--out", "moved").err.count(": done") == 3


def test_more_epochs_resume_experiment_step(run, tmp_path):
    run(["csss-lead", "csss-lead-tie"], "--corpus", "news")
    result = run(["csss-lead", "csss-lead-tie"], "--corpus", "news", "--trainer.max_epochs=2")
    assert re.search(r"trainer\.max_epochs \D*1\D+2", result.err)
    assert (tmp_path / "runs/mine/csss-lead_cnndm/earlier/1/model").exists()
    assert load_checkpoint(tmp_path / "runs/mine/csss-lead_cnndm")["sumpick"]["step"] == 2


def test_semantic_scores_are_recomputed_when_model_changes(run, tmp_path):
    flags = ["--corpus", "news", "--bertscore-model", save_tiny_encoder(tmp_path / "judge")]
    before = run(["lead-3"], *flags, metrics=["bertscore"]).out
    save_tiny_encoder(tmp_path / "judge", "roberta")
    after = run(["lead-3"], *flags, metrics=["bertscore"]).out
    assert before != after == run(["lead-3"], *flags, "--out", "fresh", metrics=["bertscore"]).out


def test_working_directory_can_be_the_corpus(run, tmp_path):
    write_corpus(tmp_path, read_jsonl(tmp_path / "news" / "train.jsonl"))
    assert run(["lead-3"], "--corpus", ".").out == (second_run := run(["lead-3"], "--corpus", ".")).out
    assert ": done" in second_run.err


def test_sweep_rejects_changed_encoder(cli, tiny_bert, corpus, tmp_path):
    encoder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    (tmp_path / "grid.yaml").write_text("method: grid\nparameters: {model.temperature: {value: 0.1}}")
    command = ["sweep", tmp_path / "grid.yaml", "-c", "csss_cnndm", "-c", "small", "--model.encoder", encoder]
    command += ["--data.corpus", corpus, "--trainer.logger=false", "--out", tmp_path / "out"]
    cli(*command)
    save_tiny_encoder(encoder, dropout=0.3)
    assert "model.encoder" in cli(*command, status=2).err


def test_file_named_like_a_column_or_an_option_is_not_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"data.fields.summary": "summary", "model.pooling": "mean", "data.language": "en", "pruner": "lead"}
    for name in settings.values():
        (tmp_path / name).write_text("notes")
    assert Fingerprint.from_settings(settings).inputs == {}
    assert Fingerprint.from_settings({"model.word_list": "summary"}).inputs.keys() == {"model.word_list"}


def test_file_named_summary_does_not_invalidate_run(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "summary").write_text("first")
    fit("--data.fields.summary=summary")
    metadata = json.loads((tmp_path / "run" / "run.json").read_text())
    assert "data.fields.summary" not in metadata["fit"]["inputs"]
    metadata["fit"]["inputs"]["data.fields.summary"] = "0123456789ab"  # as earlier releases stored it
    (tmp_path / "run" / "run.json").write_text(json.dumps(metadata))
    (tmp_path / "summary").write_text("second")
    fit("--data.fields.summary=summary")


def test_paths_with_tilde_or_inside_containers_are_hashed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "model").mkdir()
    settings = {"corpus": "~/a.jsonl", "files": {"train": ["~/a.jsonl"]}, "start": "~/model", "user": "~no-such-user"}
    fingerprints = []
    for content in ("1", "2"):
        for name in ("a.jsonl", "model/sumpick.json"):
            (tmp_path / name).write_text(content)
        fingerprints.append(Fingerprint.from_settings(settings))
    assert fingerprints[1].describe_changes(fingerprints[0]).keys() == {"corpus", "files.train[0]", "start"}


def test_experiment_rejects_edited_corpus_with_tilde(run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run(["lead-3"], "--corpus", "~/news")
    write_jsonl(tmp_path / "news" / "test.jsonl", read_jsonl(tmp_path / "news" / "test.jsonl")[::-1])
    assert "data.corpus" in run(["lead-3"], "--corpus", "~/news", status=2).err


def test_package_hash_covers_nested_packages(tmp_path, monkeypatch):
    nested = tmp_path / "sumpick" / "documents" / "adapters" / "html.py"
    nested.parent.mkdir(parents=True)
    monkeypatch.setattr("sumpick.storage.fingerprint.__file__", str(tmp_path / "sumpick/storage/fingerprint.py"))
    hashes = set()
    for source in ("LIMIT = 1", "LIMIT = 20"):
        nested.write_text(source)
        hashes.add(compute_package_hash.__wrapped__())
    assert len(hashes) == 2
