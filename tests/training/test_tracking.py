"""Tests of W&B logging and of sweeps."""

import json
import re
import struct
import sys
import weakref
from pathlib import Path

import pytest
import yaml
from wandb.proto.wandb_internal_pb2 import Record

from sumpick import configs
from sumpick.experiments.sweep.figure import plot_sweep
from sumpick.lightning_modules import CSSS
from sumpick.training.tracking import WandbConfig, get_wandb_mode

from tests.helpers.fake_wandb import serve_fake_wandb
from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import make_recipe_arguments, parse_printed_command, read_jsonl, read_logged_metric

pytestmark = pytest.mark.slow

BLOCK_SIZE, FILE_HEADER_SIZE, CHUNK_HEADER = 32768, 7, struct.Struct("<IHB")


def read_wandb_records(path):
    """Yield the records of a .wandb file: blocks of chunks, where chunk types 1 and 4 terminate a record."""
    data, offset, record = path.read_bytes(), FILE_HEADER_SIZE, b""
    while offset + CHUNK_HEADER.size <= len(data):
        if BLOCK_SIZE - offset % BLOCK_SIZE < CHUNK_HEADER.size:
            offset += BLOCK_SIZE - offset % BLOCK_SIZE
            continue
        _, length, kind = CHUNK_HEADER.unpack_from(data, offset)
        offset += CHUNK_HEADER.size + length
        record += data[offset - length : offset]
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_offline_run_logs_config_metrics_and_table(tiny_bert, corpus, tmp_path):
    flags = ["--trainer.logger=null", "--model.temperature=0.07", "--data.batch_size=5", "--wandb.artifact=true"]
    assert "wandb sync" in wait_for_process(
        start_process("fit", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path, *flags))
    )
    (directory,) = (tmp_path / "wandb").glob("offline-run-*")
    records = list(read_wandb_records(next(directory.glob("*.wandb"))))

    config = decode_items(item for r in records for item in (*r.run.config.update, *r.config.update))
    assert config["model"]["init_args"]["temperature"] == 0.07
    assert (config["data"]["init_args"]["m"], config["trainer"]["max_epochs"]) == (5, 1)
    history = [decode_items(record.history.item) for record in records]
    losses = [row["train/loss"] for row in history if "train/loss" in row]
    assert (
        losses == pytest.approx([loss for _, loss in read_logged_metric(tmp_path, "train/loss")]) and len(losses) == 3
    )
    expected_keys = {
        "train/learning_rate",
        "train/documents_per_second",
        "val/score_spread",
        "val/rouge1",
        "val/lead/rouge1",
    }
    assert expected_keys <= set().union(*history)
    metric = configs.read_config(configs.find_config("temperature"))["metric"]["name"]
    assert metric in decode_items(item for record in records for item in record.summary.update)
    table = json.loads(next((directory / "files" / "media" / "table").rglob("*.json")).read_text())
    assert [row[table["columns"].index("reference")] for row in table["data"]] == [
        record["summary"] for record in read_jsonl(corpus / "validation.jsonl")
    ]
    assert "model" in {record.artifact.type for record in records}


@pytest.mark.parametrize(
    ("online", "environment", "mode"),
    [(False, {}, "offline"), (True, {}, "online"), (False, {"WANDB_SWEEP_ID": "x"}, "online")],
)
def test_wandb_is_offline_unless_configured_or_run_by_agent(monkeypatch, online, environment, mode):
    monkeypatch.delenv("WANDB_MODE")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert get_wandb_mode(WandbConfig(online)) == mode


def test_printed_sync_command_uploads_all_segments_as_one_run(cli, fit, tmp_path):
    fit("--trainer.logger=true", name="my run")
    program, *arguments = parse_printed_command(cli("test", "--run_dir", tmp_path / "my run").err, "wandb sync")
    with serve_fake_wandb() as server:
        wait_for_process(
            start_process(*arguments, program=[sys.executable, "-m", program], WANDB_MODE="online", **server.variables)
        )
    assert {"train/loss", "val/rouge1", "test/rouge1"} <= set().union(*map(json.loads, server.history))
    assert sum("RunResumeStatus" in query for query in server.queries) == 2  # one resume query per offline segment


def test_finished_agent_trial_logs_stored_score_and_prints_url(fit, tiny_bert, corpus, tmp_path):
    fit()
    agent = {"WANDB_MODE": "online", "WANDB_SWEEP_ID": "grid", "WANDB_RUN_ID": "trial7"}
    with serve_fake_wandb() as server:
        arguments = make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run", "--trainer.logger=true")
        output = wait_for_process(start_process("fit", *arguments, **agent, **server.variables))
    assert "/lab/sumpick/runs/trial7" in output
    assert not any("train/loss" in row for row in server.history)
    stored = json.loads((tmp_path / "run" / "validation.json").read_text())
    assert json.loads(server.history[-1])["val/best_score"] == stored["val/score"]


def test_agent_trials_use_separate_run_directories(cli, tiny_bert, corpus, tmp_path, monkeypatch):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    flags = ["-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    sweep = yaml.safe_load(cli("sweep", "temperature", *flags, "--for-wandb").out)
    packaged = configs.read_config(configs.find_config("temperature"))
    assert sweep["parameters"] == packaged["parameters"] and sweep["command"][2] == f"--config={packaged['command'][3]}"
    assert {0.04, 0.06} <= set(sweep["parameters"]["model.init_args.temperature"]["values"])
    monkeypatch.chdir(tmp_path)
    for number, temperature in enumerate((0.04, 0.06)):
        trial_config = {"model.init_args.temperature": {"value": temperature}, "seed_everything": {"value": 2}}
        assert trial_config.keys() == sweep["parameters"].keys()
        agent_arguments = create_sweep_command_args({"args": trial_config})["args"]
        assert sweep["command"][-1] == "${args}"
        wait_for_process(start_process(*sweep["command"][1:-1], *agent_arguments, WANDB_RUN_ID=f"trial{number}"))
    runs = {json.loads((run / "run.json").read_text())["wandb_id"]: run for run in Path("runs").iterdir()}
    temperatures = [
        configs.read_config(runs[f"trial{n}"] / "config.yaml")["model"]["init_args"]["temperature"] for n in (0, 1)
    ]
    assert temperatures == [0.04, 0.06]


def test_sweep_tolerates_failed_trial_selects_on_validation_and_skips_finished_trials(cli, tiny_bert, corpus, tmp_path):
    parameters = {"model.init_args.temperature": {"values": [0.02, -1, 0.5]}, "seed_everything": {"values": [1, 2]}}
    (tmp_path / "grid.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": parameters}))
    out, flags = (
        tmp_path / "out",
        ["-c", "csss_tifu", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus],
    )
    flags += ["--data.batch_size=5", "--model.learning_rate=0.03", "--trainer.logger=false"]
    command = ["sweep", tmp_path / "grid.yaml", *flags, "--data.cache_dir", tmp_path / "cache", "--out", out]
    first = cli(*command)
    assert len(list((tmp_path / "cache").rglob("pools-*.arrow"))) == 2  # shared by all trials
    assert "temperature--1_seed-1" in first.out

    sweep = json.loads((out / "sweep.json").read_text())
    assert [trial["status"] for trial in sweep["trials"]] == ["finished", "failed", "finished"] * 2
    scores = {
        t: [
            json.loads((out / f"temperature-{t}_seed-{s}" / "validation.json").read_text())["val/rouge1"]
            for s in (1, 2)
        ]
        for t in (0.02, 0.5)
    }
    assert sum(scores[0.02]) != sum(scores[0.5])
    assert sweep["best"]["values"] == {"model.init_args.temperature": max(scores, key=lambda t: sum(scores[t]))}
    assert list(plot_sweep(sweep).axes[0].lines[0].get_ydata()) == pytest.approx([sum(s) / 2 for s in scores.values()])
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG") and (out / "sweep.md").read_text() == first.out

    assert "35 test documents" in cli(*parse_printed_command(first.err, "sumpick test")[1:]).out
    checkpoint_times = {file: file.stat().st_mtime_ns for file in out.glob("*/checkpoints/last.ckpt")}
    assert cli(*command).out == first.out and len(checkpoint_times) == 4
    assert all(file.stat().st_mtime_ns == time for file, time in checkpoint_times.items())
    assert re.search(r"data\.m\D+4\D+5", cli(*command, "--data.m=5", status=2).err)


def test_sweep_frees_model_between_trials(cli, tiny_bert, corpus, tmp_path, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def count_modules(module):
        alive.add(module)
        counts.append(len(alive))

    monkeypatch.setattr(CSSS, "on_fit_start", count_modules)
    (tmp_path / "grid.yaml").write_text("method: grid\nparameters: {seed_everything: {values: [1, 2, 3]}}")
    flags = ["-c", "csss_tifu", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus, "--data.limit=2"]
    cli("sweep", tmp_path / "grid.yaml", *flags, "--trainer.logger=false", "--out", tmp_path / "out")
    assert counts == [1, 1, 1]


def test_sweep_flag_fixes_parameter_and_non_grid_method_is_rejected(cli, tmp_path):
    sweep = yaml.safe_load(cli("sweep", "temperature", "-c", "csss_xsum", "--seed_everything", 7, "--for-wandb").out)
    assert list(sweep["parameters"]) == ["model.init_args.temperature"]
    assert sweep["command"] == ["sumpick", "fit", "--config=csss_xsum", "--seed_everything", "7", "${args}"]
    (tmp_path / "bayes.yaml").write_text("method: bayes\nparameters: {}")
    assert "method: grid" in cli("sweep", tmp_path / "bayes.yaml", status=2).err
