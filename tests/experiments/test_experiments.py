import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from sumpick.experiments.runner.experiment_file import TABLE_KINDS, list_experiments
from sumpick.experiments.runner.plan import Overrides, make_plan
from sumpick.experiments.runner.table_kinds import TABLE_BUILDERS
from sumpick.metrics.collection import MetricCollection

from tests.helpers.support import read_jsonl, write_corpus
from tests.helpers.tiny_tagger import save_tiny_tagger

PAPERS = [*(f"csss-table{n}" for n in range(1, 6)), *(f"simcls-table{n}" for n in (1, 3, 4))]


def parse_tables(markdown):
    """Return the caption of each Markdown table, and its rows keyed by their first cell."""
    blocks = markdown.strip().split("\n\n")
    grids = [[[cell.strip() for cell in line.split("|")[1:-1]] for line in grid.split("\n")] for grid in blocks[1::2]]
    rows = [{row[0]: dict(zip(grid[0], row, strict=True)) for row in grid[2:]} for grid in grids]
    return list(zip(blocks[::2], rows, strict=True))


def write_experiment(path, rows, title="Mine", **extra_keys):
    path.write_text(
        yaml.safe_dump({"title": title, "sections": [{"recipes": "cnndm", "rows": rows} | extra_keys]}, sort_keys=False)
    )
    return path


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("papers")


@pytest.fixture(scope="module")
def shared_flags(tiny_bert, corpus, output_directory, tmp_path_factory):
    tagger = save_tiny_tagger(tiny_bert, tmp_path_factory.mktemp("tagger"))
    models = ["--bertscore-model", tiny_bert, "--moverscore-model", tiny_bert, "--entity-model", tagger]
    scale = ["--corpus", corpus, "--encoder", tiny_bert, "--limit", 6, "--set", "matchsum", "data.batch_size=3"]
    return [*scale, *models, "--out", output_directory, "--trainer.logger", "false"]


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPERS)
def test_paper_table_runs_and_reuses_finished_steps(
    cli, name, shared_flags, output_directory, executed_steps, monkeypatch
):
    finished = {path.parent.name for path in output_directory.glob("*/step.json")}
    markdown = cli("run", name, *shared_flags).out
    assert finished.isdisjoint(executed_steps)
    assert markdown == (output_directory / f"{name}.md").read_text(encoding="utf-8")
    tables = parse_tables(markdown)
    assert (output_directory / f"{name}.tex").read_text(encoding="utf-8").count(r"\begin{table}") == len(tables)
    assert "This run is scaled down" in (output_directory / "report.html").read_text(encoding="utf-8")
    for (measured_caption, rows), (published_caption, _) in zip(tables[::2], tables[1::2], strict=True):
        assert "Measured on 6 test documents" in measured_caption and "scaled down" in measured_caption
        assert "mean pooling" in measured_caption
        assert ("linear schedule" in measured_caption) == (name != "csss-table1")
        assert published_caption.startswith("Published, not measured here")
        assert any("tie broken by the reference" in label for label in rows) == name.startswith("csss")

    executed_steps.clear()
    monkeypatch.setattr("sumpick.metrics.token_vectors.Encoder", None)
    monkeypatch.setattr("sumpick.experiments.analyses.tagger.ModelTagger", None)
    assert cli("run", name, *shared_flags).out == markdown
    assert not executed_steps


@pytest.mark.slow
def test_table_values_match_run_directories(cli, shared_flags, output_directory, tiny_bert):
    (_, rows), _ = parse_tables(cli("run", "simcls-table1", *shared_flags).out)
    details = read_jsonl(output_directory / "simcls_cnndm" / "details.jsonl")
    suite = MetricCollection(("rouge", "bertscore", "moverscore"), None, str(tiny_bert), None, str(tiny_bert))
    expected = suite.score([[row["summary"] for row in details]], [row["reference"] for row in details])[0][0]
    cells = [rows["SimCLS"][column].rstrip("†‡") for column in ("R-1", "R-2", "R-Lsum", "BERTScore", "MoverScore")]
    assert list(map(float, cells)) == pytest.approx(expected.mean(axis=0), abs=0.006)

    (_, rows), _ = parse_tables(cli("run", "csss-table5", *shared_flags).out)
    lengths = [len(row["spans"]) for row in read_jsonl(output_directory / "csss_xsum" / "predictions.jsonl")]
    assert rows["CSSS"]["Num = 1"] == f"{lengths.count(1) / 6:.1%}"
    assert rows["Oracle: greedy, one sentence"]["Num = 1"] == "100.0%"


@pytest.mark.slow
def test_finished_experiment_and_plan_do_not_import_torch(cli, shared_flags, tmp_path):
    cli("run", "simcls-table3", *shared_flags)
    code = "import sys; from sumpick.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    for arguments in (["simcls-table3", *shared_flags], ["csss-table2", "--plan"]):
        command = [sys.executable, "-c", code, "run", *map(str, arguments)]
        child = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert child.returncode == 0, child.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_baseline_falls_back_to_first_candidate_without_origin(cli, shared_flags, output_directory, corpus, tmp_path):
    cli("run", "simcls-table1", *shared_flags)
    records = [{k: v for k, v in record.items() if k != "origin"} for record in read_jsonl(corpus / "test.jsonl")]
    flags = ["--corpus", write_corpus(tmp_path / "own", records), "--out", tmp_path / "out"]
    result = cli(
        "run", "simcls-table1", *shared_flags, *flags, "--weights", "simcls", output_directory / "simcls_cnndm"
    )
    (caption, rows), _ = parse_tables(result.out)
    assert "generate --origin" in caption and "Margins are over First candidate" in caption
    assert next(iter(rows)) == "First candidate" and "SimCLS (transfer)" in rows
    assert not (tmp_path / "out" / "origin_cnndm").exists()


@pytest.mark.slow
def test_interrupted_experiment_resumes(cli, tiny_bert, corpus, tmp_path, executed_steps, monkeypatch):
    experiment_file = write_experiment(
        tmp_path / "mine.yaml", {"lead-3": "Lead", "csss-lead": "CSSS", "csss-lead-tie": "Oracle"}
    )
    command = [
        "run",
        experiment_file,
        "--corpus",
        corpus,
        "--encoder",
        tiny_bert,
        "--limit",
        4,
        "--out",
        tmp_path / "out",
    ]
    command += ["--trainer.logger=false"]

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("sumpick.training.inference.score_run", raise_interrupt)
        cli(*command, status=130)
    checkpoint = tmp_path / "out" / "csss-lead_cnndm" / "checkpoints" / "last.ckpt"
    checkpoint_time = checkpoint.stat().st_mtime_ns
    executed_steps.clear()
    result = cli(*command)
    assert executed_steps == ["csss-lead_cnndm", "csss-lead-tie_cnndm"]
    assert "lead-3_cnndm: done" in result.err and checkpoint.stat().st_mtime_ns == checkpoint_time


def test_default_plan_uses_full_size_recipes():
    arguments = {step.name: step.arguments for step in make_plan("csss-table2", Overrides()).steps}
    assert not any("small" in values.get("config", ()) for values in arguments.values())
    assert arguments["csss-roberta"]["model.encoder"] == "FacebookAI/roberta-base"
    assert re.search(r"bertsum_cnndm.model$", arguments["csss"]["data.pruner"])
    assert "csss-roberta" not in [step.name for step in make_plan("csss-table2", Overrides(limit=5)).steps]


@pytest.mark.parametrize("name", list_experiments())
def test_packaged_experiment_has_topologically_sorted_plan(name):
    plan = make_plan(name, Overrides())
    assert all(step.source is None or step.source in plan.steps[:index] for index, step in enumerate(plan.steps))
    for section in plan.sections if name in PAPERS else ():
        assert len({len(row) for row in section.settings["published"]["rows"]}) == 1
    assert tuple(TABLE_BUILDERS) == TABLE_KINDS


def test_table_shows_significance_and_escapes_labels(cli, corpus, tmp_path):
    experiment_file = write_experiment(
        tmp_path / "mine.yaml", {"lead-1": "<b>50% & $x$_1", "lead-3": "Lead-3"}, title="<i>Mine</i>"
    )
    result = cli("run", experiment_file, "--corpus", corpus, "--out", tmp_path / "out")
    ((caption, rows),) = parse_tables(result.out)
    one, three = (json.loads((tmp_path / "out" / f"lead-{n}_cnndm" / "metrics.json").read_text()) for n in (1, 3))
    assert rows["Lead-3"]["R-1"] == f"{three['rouge1']:.2f}‡"
    assert rows["Lead-3"]["ΔR-1 (95% interval)"].startswith(f"{three['rouge1'] - one['rouge1']:+.2f}")
    assert r"\<b\>50% \& \$x\$\_1" in rows and "scaled down" not in caption
    assert r"\textless{}b\textgreater{}50\% \& \$x\$\_1" in (tmp_path / "out" / "mine.tex").read_text(encoding="utf-8")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "&lt;i&gt;Mine" in page and "<i>Mine" not in page and "<b>50%" not in page


def test_run_rejects_step_with_changed_settings_or_corpus(cli, corpus, tmp_path):
    corpus_copy = shutil.copytree(corpus, tmp_path / "corpus")
    command = ["run", "csss-table1", "--only", "lead-3", "--corpus", corpus_copy, "--out", tmp_path / "out"]
    cli(*command, "--limit", 3)
    assert re.search(r"data\.limit\D+3\D+4.*--out", cli(*command, "--limit", 4, status=2).err)
    write_corpus(corpus_copy, read_jsonl(corpus_copy / "train.jsonl"))
    assert "data.corpus" in cli(*command, "--limit", 3, status=2).err


def test_run_rejects_unknown_flag_before_any_step(cli, tmp_path):
    methods = write_experiment(tmp_path / "methods.yaml", {"lead-3": "Lead"})
    for arguments in (["csss-table1"], ["csss-table1", "--only", "lead-3"], [methods]):
        result = cli("run", *arguments, "--corpus", "sample", "--out", tmp_path / "out", "--data.limt=3", status=2)
        assert "limt" in result.err.partition("sumpick:")[2]
    assert not (tmp_path / "out").exists()


def test_run_warns_about_options_for_other_experiments(cli):
    result = cli("run", "csss-table5", "--plan", "--weights", "simcls", "somewhere", "--entity-model", "tagger")
    assert "--entity-model, --weights simcls" in result.err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["csss-table9"], "'csss-table9'"),
        (["csss-table1", "--only", "matchsum"], "matchsum"),
        (["csss-table1", "--set", "cs", "a=1"], " cs."),
        (["csss-table1", "--weights", "lead-3", "run"], " lead-3."),
    ],
)
def test_run_rejects_unknown_experiment_and_step_names(cli, arguments, expected):
    assert expected in cli("run", *arguments, "--plan", status=2).err


@pytest.mark.parametrize(
    ("rows", "extra_keys", "expected"),
    [
        (["lead-3"], {}, "section 1"),
        ({"laed": "Lead"}, {}, "'laed'"),
        ({"lead-3": "Lead"}, {"table": "pie"}, "table: pie"),
        ({"lead-3": "Lead"}, {"metrics": ["bleu"]}, "bleu"),
        ({"lead-3": "Lead"}, {"table": "sentence_counts", "metrics": ["words"]}, "`metrics`"),
        ({"lead-3": "Lead"}, {"tabel": "scores"}, "rows_with_candidates"),
    ],
)
def test_run_rejects_invalid_experiment_file(cli, tmp_path, rows, extra_keys, expected):
    assert expected in cli("run", write_experiment(tmp_path / "mine.yaml", rows, **extra_keys), "--plan", status=2).err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("csss-table1", "papers"),
        ("quickstart --limit 3", "quickstart-35481638"),
        ("csss-table1 --full", "papers-38f45719"),
        ("csss-table2 --corpus sample --encoder e/f --limit 4 --weights csss runs/x", "papers-7fcb3154"),
        ("baselines --data.language de", "papers-a90c977f"),
        ("baselines --set csss data.m=3 --set matchsum a=1 --set csss data.k=[1]", "papers-28b3091c"),
    ],
)
def test_default_output_directory_name_is_stable(cli, tmp_path, monkeypatch, arguments, expected):
    monkeypatch.chdir(tmp_path)
    assert str(Path("runs", expected, "lead-3")) in cli("run", *arguments.split(), "--plan").err
