"""Tests of concurrent `run` and `sweep` commands with the same --out."""

import os
import subprocess

import pytest
from filelock import FileLock, Timeout

from sumpick.experiments.runner import methods, steps
from sumpick.storage.run_directory import Run

from tests.helpers.support import SUMPICK, read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_encoders import read_sample


def is_locked(directory):
    try:
        with FileLock(directory / ".lock", timeout=0):
            return False
    except Timeout:
        return True


def read_ids(path):
    return [row["id"] for row in read_jsonl(path)]


@pytest.fixture
def commands(tmp_path):
    """Two `run compare` command lines with the same --out and different corpora."""
    corpora = [write_corpus(tmp_path / split, read_sample(split)[:4]) for split in ("train", "test")]
    return [["run", "compare", "--only", "lead", "--corpus", corpus, "--out", tmp_path / "out"] for corpus in corpora]


def test_second_command_is_rejected_while_first_executes_a_step(cli, commands, tmp_path, monkeypatch):
    environment, run_method, second_results = dict(os.environ), steps.run_method, []

    def run_second_command_and_method(step):
        command = [*SUMPICK, *map(str, commands[1])]
        second_results.append(subprocess.run(command, env=environment, capture_output=True, text=True))
        run_method(step)

    monkeypatch.setattr(steps, "run_method", run_second_command_and_method)
    cli(*commands[0])
    (second,) = second_results
    assert second.returncode == 2 and str(tmp_path / "out" / "lead") in second.stderr.partition("sumpick:")[2]
    assert read_ids(tmp_path / "out" / "lead" / "predictions.jsonl") == read_ids(tmp_path / "train" / "test.jsonl")


def test_step_finished_by_another_command_before_locking_is_not_overwritten(cli, commands, tmp_path, monkeypatch):
    lock = Run.acquire_lock

    def run_first_command_and_lock(run):
        monkeypatch.setattr(Run, "acquire_lock", lock)
        cli(*commands[0])
        return lock(run)

    monkeypatch.setattr(Run, "acquire_lock", run_first_command_and_lock)
    assert "data.corpus" in cli(*commands[1], status=2).err
    assert read_ids(tmp_path / "out" / "lead" / "predictions.jsonl") == read_ids(tmp_path / "train" / "test.jsonl")


def test_method_fold_and_baseline_steps_write_results_and_manifest_under_lock(cli, tmp_path, monkeypatch):
    locked = {}

    def record_lock_state(function):
        def call_and_record(run, *arguments):
            function(run, *arguments)
            locked.setdefault(run.path.name, []).append(is_locked(run.path))

        return call_and_record

    for module in (methods, steps):
        monkeypatch.setattr(module, "score_run", record_lock_state(module.score_run))
    monkeypatch.setattr(Run, "write_step_fingerprint", record_lock_state(Run.write_step_fingerprint))
    corpus = write_jsonl(tmp_path / "corpus.jsonl", read_sample("test"))
    cli("run", "compare", "--only", "best", "--corpus", corpus, "--out", tmp_path / "out")
    names = ["best", "consensus", *(f"consensus-{fold}" for fold in range(1, 6))]
    assert locked == {name: [True, True] for name in names}


def test_finished_step_is_skipped_without_locking(cli, commands, tmp_path):
    cli(*commands[0])
    with FileLock(tmp_path / "out" / "lead" / ".lock"):
        cli(*commands[0])


@pytest.mark.slow
def test_sweep_locks_its_directory_during_trials_and_rejects_a_second_sweep(cli, tmp_path, monkeypatch):
    output_directory, locked = tmp_path / "out", []

    def record_lock_state_and_fail(*_):
        locked.append(is_locked(output_directory))
        raise ValueError("trial failed")

    monkeypatch.setattr("sumpick.experiments.sweep.trials.run_command", record_lock_state_and_fail)
    command = ["sweep", "temperature", "--model.temperature", 0.1, "--out", output_directory]
    cli(*command, status=2)
    assert locked == [True, True]
    with FileLock(output_directory / ".lock"):
        assert str(output_directory) in cli(*command, status=2).err
    assert len(locked) == 2
