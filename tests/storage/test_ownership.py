"""Commands never overwrite unmanaged files, and back up the results that they replace."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from sumpick import Summarizer, UserError
from sumpick.storage.ownership import ManagedFile

from tests.helpers.support import (
    make_recipe_arguments,
    parse_printed_command,
    read_files,
    read_jsonl,
    read_summaries,
    write_corpus,
)

RUN_FILES = ["validation.json", "logs/metrics.csv", "details.jsonl", "step.json", "run.json", "checkpoints/last.ckpt"]


def write_user_file(path, text='{"user": true}'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def tested_run(tmp_path_factory, tiny_bert, corpus):
    from sumpick.cli.main import main

    run = tmp_path_factory.mktemp("tested_run")
    for command in ("fit", "test"):
        main([command, *make_recipe_arguments("bertsum", tiny_bert, corpus, run, "--model.layers=0")])
    return run


@pytest.fixture
def run(tested_run, tmp_path):
    return shutil.copytree(tested_run, tmp_path / "run")


@pytest.mark.parametrize("name", RUN_FILES)
def test_fit_rejects_directory_with_unmanaged_run_file(fit, tmp_path, name):
    before = read_files(write_user_file(tmp_path / "run" / name).parent)
    assert str(tmp_path / "run" / name) in fit(status=2).err
    assert read_files(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("split", "run_directory"), [("validation.json", "."), ("validation.jsonl", "."), ("dev.jsonl", "test")]
)
def test_fit_rejects_run_directory_inside_corpus(fit, corpus, tmp_path, split, run_directory):
    project = shutil.copytree(corpus, tmp_path / "project")
    (project / "validation.jsonl").rename(project / split)
    before = read_files(project)
    assert str(project / run_directory) in fit("--data.corpus", project, name=f"project/{run_directory}", status=2).err
    assert read_files(project) == before


@pytest.mark.parametrize("name", ["paper.tex", "paper.md", "paper.html", "report.html", "lead-3_cnndm/metrics.json"])
def test_experiment_does_not_overwrite_user_file(cli, tmp_path, name):
    write_user_file(tmp_path / "paper.yaml", "sections: [{recipes: cnndm, rows: {lead-3: Lead}}]")
    write_user_file(tmp_path / name)
    before = read_files(tmp_path)
    assert name in cli("run", tmp_path / "paper.yaml", "--corpus", "sample", "--out", tmp_path, status=2).err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["sweep.json", "sweep.md", "sweep.png"])
def test_sweep_does_not_overwrite_user_file(cli, tmp_path, name):
    before = read_files(write_user_file(tmp_path / name).parent)
    assert name in cli("sweep", "temperature", "--out", tmp_path, status=2).err
    assert read_files(tmp_path) == before


def test_report_replaces_only_unedited_report(cli, run, tmp_path):
    user_file, report = write_user_file(tmp_path / "corpus" / "test.csv"), tmp_path / "page.html"
    assert str(user_file) in cli("report", run, "-o", user_file, status=2).err
    assert user_file.read_text() == '{"user": true}'
    for _ in range(2):
        cli("report", run, "-o", report)
    report.write_text(report.read_text(encoding="utf-8") + "<p>My notes</p>", encoding="utf-8")
    assert str(report) in cli("report", run, "-o", report, status=2).err


def test_file_created_during_write_is_not_overwritten(tmp_path):
    with (
        pytest.raises(UserError, match=re.escape(str(tmp_path / "out"))),
        ManagedFile(tmp_path / "out").write_atomically() as temporary_path,
    ):
        temporary_path.write_text("result")
        write_user_file(tmp_path / "out", "user text")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user text"]


def test_save_rejects_unmanaged_directory_and_backs_up_previous_model(run, tmp_path):
    summarizer = Summarizer.load(run)
    with pytest.raises(UserError, match="notes"):
        summarizer.save(write_user_file(tmp_path / "notes" / "a.txt").parent)
    write_user_file(summarizer.save(tmp_path / "model") / "README.md", "My card")
    summarizer.save(tmp_path / "model")
    assert (tmp_path / "model.earlier-1" / "README.md").read_text() == "My card"


def test_predict_writes_only_its_output_file(cli, run, corpus, tmp_path):
    before, output = read_files(run), tmp_path / "new.jsonl"
    command = ["predict", "--run_dir", run, "--data.corpus", corpus / "train.jsonl"]
    assert "-o" in cli(*command, status=2).err
    for protected_path in (run / "predictions.jsonl", corpus / "validation.jsonl"):
        cli(*command, "-o", protected_path, status=2)
    assert "`candidates`" in cli(*command, "-o", output).err
    cli(*command, "-o", output)
    cli(*command, "-o", output, "--data.limit=2")
    assert [len(read_jsonl(path)) for path in sorted(tmp_path.glob("*.jsonl"))] == [13, 2]
    assert read_files(run) == before
    scores = json.loads(cli("evaluate", run, "--references", corpus / "test.jsonl", "--json").out)
    assert scores["rouge1"] == json.loads((run / "metrics.json").read_text())["rouge1"]


def test_test_command_archives_previous_results(cli, run, tmp_path):
    original = {name: (run / name).read_bytes() for name in ("predictions.jsonl", "details.jsonl", "metrics.json")}
    cli("test", "--run_dir", run)
    assert not (run / "earlier").exists()
    assert str(run / "earlier" / "1") in cli("test", "--run_dir", run, "--data.limit=2").err
    assert {name: (run / "earlier" / "1" / name).read_bytes() for name in original} == original
    assert len(read_summaries(run / "predictions.jsonl")) == 2
    cli("report", run / "earlier" / "1", "-o", tmp_path / "report.html")


@pytest.mark.parametrize(
    "flag",
    [
        *("model.learning_rate=1", "model.training_windows=2", "data.batch_size=3", "data.validation_limit=1"),
        *("trainer.max_epochs=9", "trainer.precision=bf16-mixed", "seed_everything=2", "optimizer=SGD"),
    ],
)
def test_test_command_rejects_training_flag(cli, run, flag):
    before = read_files(run)
    assert flag.partition("=")[0] in cli("test", "--run_dir", run, f"--{flag}", status=2).err
    assert read_files(run) == before


@pytest.mark.parametrize("name", ["model.safetensors", "heads.safetensors", "sumpick.json"])
def test_fit_exports_truncated_model_again(cli, run, corpus, name):
    original = (run / "model" / name).read_bytes()
    (run / "model" / name).write_bytes(original[: len(original) // 2])
    for command in (["test", "--run_dir", run], ["summarize", corpus / "test.jsonl", "--model", run]):
        assert str(run / "model") in cli(*command, status=2).err
    cli("fit", "--run_dir", run)
    assert (run / "model" / name).read_bytes() == original and (run / "metrics.json").exists()


def test_truncated_cache_is_rebuilt(cli, tiny_bert, corpus, tmp_path):
    flags = make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run", "--data.cache_dir", tmp_path / "cache")
    cli("prepare", *flags)
    original = {path: path.read_bytes() for path in (tmp_path / "cache").glob("*.arrow")}
    for number, (path, content) in enumerate(original.items()):
        path.write_bytes(content[: len(content) * number // len(original)])
    warnings = cli("prepare", *flags).err
    assert sum(str(path) in warnings for path in original) == len(original) == 7
    assert {path: path.read_bytes() for path in original} == original


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="requires /proc")
@pytest.mark.slow
def test_open_files_are_never_renamed(cli, fit, tmp_path, monkeypatch):
    def require_closed_files(move):
        def check_and_move(*paths):
            open_paths = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
            open_paths += [line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()]
            assert not [
                name for name in open_paths for path in paths if Path(name).is_relative_to(Path(path).resolve())
            ]
            return move(*paths)

        return check_and_move

    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, require_closed_files(getattr(Path, name)))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    flags = ["--data.cache_dir", tmp_path / "cache", "--trainer.logger=true", "--model.learning_rate=0.03"]
    for epochs in (2, 4):
        fit(*flags, f"--trainer.max_epochs={epochs}")
        cli("test", "--run_dir", tmp_path / "run", "--ckpt_path=best", f"--data.limit={epochs}")


def test_commands_in_messages_quote_directory_names(cli, fit, tmp_path):
    name, stop = "my run; $(touch x) 'a'", {"name": "SIGTERM", "step": 1, "ranks": [0]}
    interrupt = json.dumps([{"class_path": "tests.helpers.processes.Interrupt", "init_args": stop}])
    fit("--data.batch_size=5", f"--trainer.callbacks={interrupt}", name=name, status=143)
    cli(*parse_printed_command(cli("test", "--run_dir", tmp_path / name, status=2).err, "sumpick fit")[1:])
    cli(*parse_printed_command(cli("report", tmp_path / name, status=2).err, "sumpick test")[1:])
    assert (tmp_path / name / "metrics.json").exists()
    for arguments, prefix in ((["fit"], "sumpick configs"), (["fit", "-c", "csss_xsum", "--x=1"], "sumpick fit")):
        assert cli(*parse_printed_command(cli(*arguments, status=2).err, prefix)[1:]).out


@pytest.mark.slow
def test_baseline_of_unordered_candidates_is_random(cli, tiny_bert, corpus, tmp_path):
    records = [
        {"article": r["document"], "abstract": r["summary"], "candidates": [[[text], 0.5] for text in r["candidates"]]}
        for r in read_jsonl(corpus / "train.jsonl")
    ]
    pool_corpus = write_corpus(tmp_path / "pools", records[:4], records[4:6], records[6:])
    write_user_file(
        tmp_path / "mine.yaml", "sections: [{recipes: cnndm, rows: {origin: Origin, simcls-untrained: SimCLS}}]"
    )
    flags = ["--corpus", pool_corpus, "--encoder", tiny_bert, "--out", tmp_path / "out", "--trainer.logger=false"]
    assert "Random candidate" in cli("run", tmp_path / "mine.yaml", *flags).out
    metrics = json.loads((tmp_path / "out" / "simcls_cnndm" / "metrics.json").read_text())
    assert metrics["baseline"] == "random" and "first" not in metrics["controls"]
