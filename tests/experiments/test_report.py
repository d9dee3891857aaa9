import base64
import json
import re
import shutil

import pytest

from sumpick.evaluation.baselines import select_lead_baseline
from sumpick.evaluation.details import make_details_row
from sumpick.evaluation.scores import score_run
from sumpick.experiments.report.curves import plot_training, read_series
from sumpick.storage.run_directory import Run
from sumpick.summarizer import Summarizer
from sumpick.text.sentences import make_document

from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_reports import MARKUP, make_logged_run, parse_browser_data
from tests.helpers.tiny_tagger import save_tiny_tagger

RECORDS = [*read_sample("test"), {"id": "<b>id</b>", "document": [MARKUP, "A plain one."], "summary": MARKUP}]
RECORDS[-1]["candidates"] = [MARKUP, "A plain one."]


def make_run(path, method, records=RECORDS, reranks=False, **metadata):
    """Create a tested run directory with the Lead baseline and an oracle."""
    run, summarizer = Run(path), Summarizer.of(method)
    run.write_metadata({})
    with run.open_result_writer(None) as writer:
        for record in records:
            document = make_document(record["document"], record["id"], record["candidates"])
            baselines = select_lead_baseline(document, 3) | {"oracle_max": record["summary"]}
            if reranks:
                baselines["first"] = record["candidates"][0]
            writer.write_rows([make_details_row(summarizer([document])[0], [record["summary"]], baselines)])
    score_run(run, None, {"system": method, "corpus": "sample"} | metadata)
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    make_run(directory / "lead", "lead")
    make_run(directory / "<u>ranker", "consensus", RECORDS[::-1], reranks=True)
    log = Run(make_run(directory / "coverage", "coverage")).metrics_csv
    log.parent.mkdir()
    log.write_text("step,train/loss,val/rouge1\n1,0.9,\n2,0.5,\n2,,30\n2,,99\n")
    return directory


@pytest.fixture
def report(cli, tmp_path):
    def write_report(*arguments):
        assert not cli("report", *arguments, "-o", tmp_path / "report.html").out
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write_report


def get_labels(page):
    return [[system["label"] for system in group["systems"]] for group in parse_browser_data(page)]


def test_parent_directory_expands_to_its_runs(report, runs):
    page = report(runs)
    assert get_labels(page) == [["lead", "<u>ranker", "coverage"]]
    for run in runs.iterdir():
        assert f"<b>{Run(run).read_metrics()['rouge1']:.2f}</b>" in page
    for title in ("Where chosen sentences stand", "Score by number of candidates", "Sentence alignment", "2 steps."):
        assert title in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert "<u>" not in page and "<img src=x" not in page


def test_consensus_has_no_pool_size_plot(report, tmp_path):
    run = make_run(tmp_path / "consensus", "consensus", reranks=True, options={})
    assert "Score by number of candidates" not in report(run)


def test_single_run_includes_baseline_and_oracle_rows(report, runs):
    page = report(runs / "coverage")
    assert get_labels(page) == [["Lead", "coverage", "best candidate (Max)"]]
    assert [system["oracle"] for system in parse_browser_data(page)[0]["systems"]] == [False, False, True]
    assert f"<b>{Run(runs / 'coverage').read_metrics()['margins']['rouge1']:+.2f}</b>" in page
    assert "▲▲" in page
    assert read_series(Run(runs / "coverage")) == {"train/loss": {1: 0.9, 2: 0.5}, "val/rouge1": {2: 30}}


@pytest.mark.parametrize("column", ["val/judge", "val/rouge1"])
def test_validation_curve_uses_the_metric_only_if_it_was_logged(tmp_path, column):
    run = Run(tmp_path)
    run.config.write_text("data: {init_args: {metric: 'field:judge'}}")
    run.metrics_csv.parent.mkdir()
    run.metrics_csv.write_text(f"step,train/loss,{column}\n1,0.9,30\n")
    assert read_series(run) == {"train/loss": {1: 0.9}, column: {1: 30}}


def test_baseline_flag_orders_rows_without_duplicates(report, runs):
    expected = ["lead", "coverage", "best candidate (Max), for coverage"]
    assert get_labels(report(runs / "coverage", runs / "lead", "--baseline", "lead")) == [expected]


def test_runs_are_grouped_by_test_set(report, runs, tmp_path):
    make_run(tmp_path / "others" / "lead", "lead", RECORDS[:5])
    page = report(runs, tmp_path / "others")
    assert get_labels(page) == [[f"{runs.name}/lead", "<u>ranker", "coverage"], ["others/lead"]]
    assert "2 different sets of documents" in page


def test_predictions_file_is_grouped_with_runs(cli, report, runs, tiny_bert, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    (tmp_path / "one.jsonl").write_text(cli("summarize", corpus, "--method", "lead", "--sentences", 1, "--json").out)
    tagger = save_tiny_tagger(tiny_bert, tmp_path / "tagger")
    page = report(tmp_path / "one.jsonl", runs, "--references", corpus, "--entity-model", tagger)
    assert get_labels(page) == [["one.jsonl", "lead", "<u>ranker", "coverage"]]
    assert all(example["outputs"][0]["aligned"] == [0] for example in parse_browser_data(page)[0]["examples"])
    assert "Salient entities" in page


REPEATS = ["It rained.", "Then it stopped.", "It rained.", "We left early today."]


@pytest.mark.parametrize(
    ("summary", "spans", "expected"),
    [
        ("It rained.", [[28, 38]], {"aligned": [2]}),
        ("It rained.", "[[28, 38]]", {"aligned": [2]}),
        ("It rained. We left early today.", [[28, 59]], {"aligned": [2, 3]}),
        ("rained.", [[31, 38]], {"aligned": [2], "text": "rained."}),
        ("It rained.", None, {"aligned": [0]}),
    ],
)
@pytest.mark.parametrize("with_ids", [True, False])
def test_predictions_are_aligned_by_stored_spans(report, tmp_path, summary, spans, expected, with_ids):
    records = [{"id": id, "document": REPEATS, "summary": "It rained."} for id in ("x", "y")]
    rows = [{"summary": summary, "spans": spans}, {"summary": "It rained.", "spans": [[0, 10]]}]
    if with_ids:
        rows = [rows[1] | {"id": "y"}, rows[0] | {"id": "x"}]
    page = report(write_jsonl(tmp_path / "p.jsonl", rows), "--references", write_jsonl(tmp_path / "c.jsonl", records))
    x, y = (example["outputs"][0] for example in parse_browser_data(page)[0]["examples"])
    assert x == expected | {"quality": x["quality"]} and y["aligned"] == [0]


def test_invalid_spans_are_ignored(cli, tmp_path):
    invalid_spans = [[[11, 27]], [[28, 999]], [[-31, -21]], [[28.5, 38]], [28, 38], "all", 7, [[None, 10]], {"ab": 1}]
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"document": REPEATS, "summary": "Rain."}] * len(invalid_spans))
    predictions = write_jsonl(
        tmp_path / "p.jsonl", [{"summary": "It rained.", "spans": spans} for spans in invalid_spans]
    )
    warning = cli("report", predictions, "--references", corpus, "-o", tmp_path / "r.html").err
    assert "`spans`" in warning and re.search(r" 9\b", warning)
    examples = parse_browser_data((tmp_path / "r.html").read_text(encoding="utf-8"))[0]["examples"]
    assert [example["outputs"][0]["aligned"] for example in examples] == [[0]] * 9


@pytest.mark.parametrize(
    ("losses", "note", "crosses"),
    [
        ("1 0.5 nan nan", "Training loss is NaN from step 3 on", 2),
        ("nan nan", "Training loss is NaN from step 1 on", 2),
        ("1 inf 0.5", "Training loss is infinite at step 2", 1),
        ("1 nan 0.5 inf 0.2", "Training loss is NaN or infinite at 2 steps, first at step 2", 2),
        pytest.param("1 " * 700 + "nan " + "1 " * 700, "Training loss is NaN at step 701", 1, id="within a bin"),
        ("1 0.5", "2 steps.", 0),
    ],
)
def test_non_finite_loss_is_marked_in_plot(tmp_path, losses, note, crosses):
    plot = plot_training("run", make_logged_run(tmp_path, enumerate(losses.split(), 1)))
    svg = base64.b64decode(plot.image.partition(",")[2]).decode()
    assert note in plot.caption and len(re.findall(r"<use [^>]*#dc2626", svg)) == crosses


def test_sweep_directory_adds_plot(report, tmp_path):
    name = "model.init_args.temperature"
    scores = {f"val/{key}": 30.0 for key in ("rouge1", "rouge2", "rougeLsum", "score")}
    trials = [{"name": str(t), "values": {name: t}, "status": "finished", "validation": scores} for t in (0.02, 0.07)]
    Run(tmp_path / "sweep" / "0.02").write_metadata({})
    (tmp_path / "sweep" / "sweep.json").write_text(
        json.dumps({"format_version": 1, "parameters": [name], "trials": trials})
    )
    (image,) = re.findall(r'base64,([^"]+)"', report(tmp_path / "sweep"))
    assert all(text in base64.b64decode(image).decode() for text in ("Temperature τ", "0.07"))


def test_invalid_arguments_are_rejected_without_overwriting_inputs(cli, runs, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", RECORDS)
    before = corpus.read_bytes(), (runs / "lead" / "details.jsonl").read_bytes()
    Run(tmp_path / "untested").write_metadata({})
    truncated = shutil.copytree(runs / "lead", tmp_path / "cut")
    write_jsonl(truncated / "details.jsonl", read_jsonl(truncated / "details.jsonl")[:-1])
    (tmp_path / "empty").mkdir()
    for arguments, expected in [
        ([tmp_path / "absent"], tmp_path / "absent"),
        ([tmp_path / "empty"], tmp_path / "empty"),
        ([tmp_path / "untested"], tmp_path / "untested"),
        ([truncated], truncated / "details.jsonl"),
        ([runs / "lead" / "predictions.jsonl"], "--references"),
        ([runs, "--references", corpus], "--references"),
        ([runs, "--baseline", "nobody"], "--baseline 'nobody'"),
        ([runs, "-o", tmp_path], f"--output {tmp_path}"),
        ([runs, "-o", runs / "lead" / "details.jsonl"], runs / "lead" / "details.jsonl"),
        ([runs / "lead" / "predictions.jsonl", "--references", corpus, "-o", corpus], corpus),
    ]:
        assert str(expected) in cli("report", "-o", tmp_path / "report.html", *arguments, status=2).err
    assert before == (corpus.read_bytes(), (runs / "lead" / "details.jsonl").read_bytes())
    assert not (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_report_of_11490_documents_is_under_10_mb(report, tmp_path):
    # A few long words make each document large but fast to analyze.
    sentences = [f"Item {n} is {'long' * 80}." for n in range(31)]
    records = [{"id": n, "document": sentences, "summary": f"Item {n % 31}."} for n in range(11_490)]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", records)
    files = [
        write_jsonl(tmp_path / f"{k}.jsonl", [{"id": n, "summary": f"Item {k}."} for n in range(11_490)])
        for k in (1, 2)
    ]
    page = report(*files, "--references", corpus)
    assert len(page.encode()) < 10_000_000
    examples = parse_browser_data(page)[0]["examples"]
    assert f"the {len(examples)} of 11,490 documents" in page and "Position bias in long documents" in page
    assert {example["range"] for example in examples} == {50}
    omitted = parse_browser_data(page)[0]["omitted"]
    ids = [example["id"] for example in examples] + omitted["overSize"] + omitted["overCount"]
    assert sorted(map(int, ids)) == list(range(11_490))
