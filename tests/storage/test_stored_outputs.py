"""Experiments, sweeps, generated pools and output files written by release 0.2.0 are recognised and not recomputed."""

import sys
from pathlib import Path

import pytest

from tests.helpers.stored import (
    STORED_DIRECTORY,
    enter_stored_copy,
    forbid_training,
    get_modification_times,
    mark_generated_pools,
    read_files,
    read_stored_command,
)
from tests.helpers.support import read_jsonl

SWEEP_DIRECTORY = Path("runs", "sweep-grid-781e7877")  # the default directory of the stored command


@pytest.fixture(autouse=True)
def stored_directory(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(STORED_DIRECTORY / "version-2")  # for the experiment's user-defined classes
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    forbid_training(monkeypatch)
    directory = enter_stored_copy(2, tmp_path, monkeypatch)
    # The upgrade step: release 0.2.0 applied `small` to a user's recipe without this key.
    experiment = directory / "mine.yaml"
    experiment.write_text(experiment.read_text().replace("judge.yaml}", "judge.yaml, small: true}"))
    return directory


def parse_table_rows(markdown):
    return [line for line in markdown.splitlines() if line.startswith("|")]


@pytest.mark.parametrize(
    ("name", "table"), [("experiment", Path("experiment/mine.md")), ("sweep", SWEEP_DIRECTORY / "sweep.md")]
)
def test_finished_command_gives_same_table_without_recomputing(cli, name, table):
    expected = parse_table_rows(table.read_text(encoding="utf-8"))
    result_times = get_modification_times(".", "predictions.jsonl")
    assert parse_table_rows(cli(*read_stored_command(name)).out) == expected
    assert get_modification_times(".", "predictions.jsonl") == result_times
    cli("report", table.parent, "-o", "new.html")


def test_experiment_rejects_changed_step_settings(cli):
    assert "data.m" in cli(*read_stored_command("experiment"), "--set", "csss", "data.m=4", status=2).err


@pytest.mark.parametrize(("name", "output"), [("predict", "predicted.jsonl"), ("report", "report.html")])
def test_output_with_matching_checksum_is_overwritten(cli, name, output):
    modification_time = Path(output).stat().st_mtime_ns
    cli(*read_stored_command(name))
    assert Path(output).stat().st_mtime_ns != modification_time


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("experiment", Path("experiment/mine.tex")),
        ("sweep", SWEEP_DIRECTORY / "sweep.md"),
        ("predict", Path("predicted.jsonl")),
        ("report", Path("report.html")),
    ],
)
def test_edited_output_is_not_overwritten(cli, name, output):
    edited = output.read_bytes() + b"\n"
    output.write_bytes(edited)
    assert output.name in cli(*read_stored_command(name), status=2).err
    assert output.read_bytes() == edited


def test_finished_pools_are_not_generated_again(cli):
    expected = mark_generated_pools(".", "pools.jsonl")
    cli(*read_stored_command("pools"))
    assert read_files(".", "pools.jsonl") == expected


def test_partial_pools_are_completed(cli):
    (content,) = mark_generated_pools(".", "partial.jsonl")
    assert content.count(b"\n") == 2 and not content.endswith(b"\n")  # line 3 is truncated
    cli(*read_stored_command("partial"))
    actual, expected = read_jsonl(Path("partial.jsonl")), read_jsonl(Path("pools.jsonl"))
    expected[1]["candidates"][0] = "MARKER " + expected[1]["candidates"][0]
    assert actual == expected


@pytest.mark.parametrize("name", ["pools", "partial"])
def test_pools_reject_changed_settings(cli, name):
    error = cli(*read_stored_command(name), "--diversity", "0.25", status=2).err
    assert "diversity" in error and "0.25" in error
