"""Metric functions and score fields in `evaluate`, `report` and `run`."""

import json
import re

import numpy as np
import pytest

from tests.helpers.judged import MARKER, METRIC_MODULE, make_judged_records, write_judged_corpus
from tests.helpers.support import read_summaries, write_corpus, write_jsonl

USER_MODULE = f"""{METRIC_MODULE}
    import numpy as np
    from sumpick.candidates import propose_supplied_pools
    from sumpick.selection import Pipeline

    def has_marker(summaries, references, documents):
        assert not any(references) and all(documents)
        return [{MARKER!r} in summary for summary in summaries]

    def prefer_word(word):
        def score(pools):
            return [np.array([c.text.count(word) for c in pool.candidates]) for pool in pools]
        return Pipeline(propose_supplied_pools, score)
"""
EXPERIMENT = f"""
decide: true
sections: [{{recipes: cnndm, rows: {{first: First, short: Short, marked: Marked, best: Best}}}}]
steps:
  first: {{control: first, of: short}}
  best: {{control: oracle_max, of: short}}
  short: {{metric: judges.brevity, controls: true}}
  marked: {{method: judges.prefer_word, options: {{word: {MARKER}}}}}
"""


def read_column(table, heading):
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in re.findall(r"(?m)^\|.*", table))
    return {row[1]: row[header.index(heading)] for row in rows}


def read_page_data(path):
    return json.loads(re.search('"application/json">(.*?)</script>', path.read_text(), re.DOTALL)[1])


def test_evaluate_and_report_take_functions_and_fields_without_references(cli, package, tmp_path):
    package(judges=USER_MODULE)
    records = make_judged_records("test", 0.001)
    source, mine = write_jsonl(tmp_path / "test.jsonl", records), tmp_path / "mine.jsonl"
    rows = [{"id": r["id"], "summary": r["candidates"][np.argmax(r["judge"])], "scores": r["judge"]} for r in records]
    write_jsonl(mine, rows)
    first = write_jsonl(tmp_path / "first.jsonl", [{"id": r["id"], "summary": r["candidates"][0]} for r in records])
    flags = ("--references", source, "--metrics", "field:judge,judges.has_marker")
    scores = json.loads(cli("evaluate", mine, "--against", first, *flags, "--json").out)
    expected = np.mean([record["judge"][0] for record in records])
    assert (scores["judge"], scores["against"]["judge"]) == pytest.approx((0.001, expected))
    assert (scores["has_marker"], scores["pairwise_accuracy"], scores["rank_correlation"]) == (1, 1, 1)
    assert scores["p_values"]["judge"] < 0.05
    assert "pairwise_accuracy" not in scores["against"]
    assert "pairwise accuracy 1.000" in cli("evaluate", mine, *flags).out

    cli("report", first, mine, *flags, "-o", tmp_path / "report.html")
    assert all(text in (tmp_path / "report.html").read_text() for text in ("Δjudge", "has_marker", "Rank correlation"))
    assert {example["outputs"][1]["quality"] for example in read_page_data(tmp_path / "report.html")["examples"]} == {
        0.001
    }

    assert "summary" in cli("evaluate", mine, "--references", source, "--metrics", "rouge2", status=2).err
    write_jsonl(mine, [rows[0] | {"summary": "Another text."}, *rows[1:]])
    assert "'Another text.'" in cli("evaluate", mine, *flags, status=2).err


@pytest.mark.parametrize("metric", ["field:judge", "judges.has_marker"])
def test_user_methods_are_rows_and_the_verdict_follows_the_metric(cli, package, tmp_path, metric):
    package(judges=USER_MODULE)
    (tmp_path / "mine.yaml").write_text(EXPERIMENT)
    name, out = metric.replace(".", ":").split(":")[1], tmp_path / "out"
    command = ("run", tmp_path / "mine.yaml", "--corpus", write_judged_corpus(tmp_path / "corpus"), "--out", out)
    table = cli(*command, "--data.metric", metric).out
    column = read_column(table, name)
    assert (column["Marked"], column["Best (oracle)"]) == ("1.0000‡", "1.0000")
    assert re.search(rf"Winner: Marked, by [\d.]+ {name} ", table)
    shortest = [min(map(len, record["candidates"])) for record in make_judged_records("test")]
    assert list(map(len, read_summaries(out / "short_cnndm" / "predictions.jsonl"))) == shortest
    assert read_page_data(out / "report.html")["metric"]["heading"] == name
    if metric.startswith("field:"):
        assert read_column(table, "Pairwise accuracy (judge)")["Marked"] == "1.000"

    package(judges=USER_MODULE.replace("c.text.count", "-c.text.count"))
    assert "judges.prefer_word" in cli(*command, "--data.metric", metric, status=2).err


def run_consensus(cli, directory, records, *flags):
    """Return the table of an experiment on `records` with the rows Consensus and Second."""
    (directory / "mine.yaml").write_text(
        "decide: true\nsections: [{recipes: cnndm, rows: {consensus: Consensus, second: Second}}]\n"
        "steps: {consensus: {method: consensus, controls: true}, second: {control: oracle_max, of: consensus}}"
    )
    corpus = write_corpus(directory / "corpus", records, records, records)
    return cli("run", directory / "mine.yaml", "--corpus", corpus, "--out", directory / "out", *flags).out


def make_referenced_records():
    """Return judged records whose reference is the first candidate with its words reversed."""
    return [r | {"summary": " ".join(r["candidates"][0].split()[::-1])} for r in make_judged_records("test")[:4]]


@pytest.mark.parametrize("flags", [(), ("--data.fields.summary", "summary")])
def test_blank_references_are_missing_under_a_reference_free_metric(cli, tmp_path, flags):
    records = [record | {"summary": " "} if i else record for i, record in enumerate(make_referenced_records())]
    table = run_consensus(cli, tmp_path, records, "--data.metric", "field:judge", *flags)
    assert read_column(table, "judge")["Second (oracle)"].startswith("1.0000") and "R-1" not in table
    run = tmp_path / "out" / "consensus_cnndm"
    assert "rouge1" not in json.loads((run / "metrics.json").read_text())
    report = ("report", run / "predictions.jsonl", "--references", tmp_path / "corpus" / "test.jsonl")
    for arguments, has_rouge in {(): True, ("--metrics", "field:judge"): False, (run,): False}.items():
        cli(*report[:2], *arguments, *report[2:], "-o", tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text()
        assert (">R-Lsum<" in page, page.count('"application/json">')) == (has_rouge, 1)


def test_run_reports_by_a_rouge_variant(cli, tmp_path):
    table = run_consensus(cli, tmp_path, make_referenced_records(), "--data.metric", "rougeL")
    page_data = read_page_data(tmp_path / "out" / "report.html")
    assert page_data["metric"]["heading"] == "R-L"
    mean = np.mean([example["outputs"][0]["quality"] for example in page_data["examples"]])
    assert mean == pytest.approx(float(read_column(table, "R-L")["Consensus"]), abs=0.06)


def test_stored_field_names_are_case_insensitive(cli, tmp_path):
    table = run_consensus(cli, tmp_path, make_referenced_records(), "--metrics", "field:Judge,field:judge")
    assert read_column(table, "Judge") == read_column(table, "judge")
    assert read_column(table, "Pairwise accuracy (Judge)")["Consensus"]


@pytest.mark.slow
def test_compare_cross_validates_one_file_by_a_field(cli, tmp_path):
    records = [record | {"summary": ""} for record in make_judged_records("train")[:10]]
    flags = ("--corpus", write_jsonl(tmp_path / "judged.jsonl", records), "--data.metric", "field:judge")
    table = cli("run", "compare", *flags, "--out", tmp_path / "out").out
    first, *_, best = (float(cell.strip("†‡")) for cell in read_column(table, "judge").values())
    assert (first, best) == pytest.approx((np.mean([record["judge"][0] for record in records]), 1))
    assert all(text in table for text in ("10 test documents", "5 folds", " judge (95% interval"))
    assert "Rerank, trained" in table.partition("Omitted")[2].splitlines()[0]
    page_data = read_page_data(tmp_path / "out" / "report.html")
    assert (page_data["metric"]["heading"], len(page_data["examples"])) == ("judge", 10)


@pytest.mark.parametrize("metric", ["field:judge", "rouge1"])
def test_a_row_cannot_select_by_references_or_score_fields(cli, tmp_path, metric):
    (tmp_path / "mine.yaml").write_text(EXPERIMENT.replace("judges.brevity", f"'{metric}'"))
    assert metric in cli("run", tmp_path / "mine.yaml", "--corpus", "sample", "--out", tmp_path / "out", status=2).err


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "omitted"), [("field:judge", "Lead"), ("judges.brevity", "Coverage, trained")])
def test_compare_omits_rows_that_need_references_or_scores(cli, package, tmp_path, metric, omitted):
    package(judges=USER_MODULE)
    flags = ("--corpus", write_judged_corpus(tmp_path / "corpus"), "--limit", 4, "--data.metric", metric)
    table = cli("run", "compare", *flags, "--out", tmp_path / "out").out
    column = read_column(table, name := re.split("[.:]", metric)[1])
    scores = {label: float(cell.strip("†‡")) for label, cell in column.items() if "Oracle" not in label}
    assert f"Winner: {max(scores, key=scores.get)}, by" in table
    assert f" {name} (95% interval" in table
    assert omitted in table.partition("Omitted")[2].splitlines()[0]
    assert not any(label.startswith(omitted) for label in column)
