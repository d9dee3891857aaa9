"""Multiple references, precision and recall, sentence-level ROUGE-L, and reference-free metrics."""

import json
import random

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

from sumpick.evaluation.baselines import select_greedy_oracle
from sumpick.metrics import rouge as rouge_module
from sumpick.metrics.reference_free import score_reference_free
from sumpick.metrics.rouge import ROUGE_KEYS, rouge, rouge_in_full
from sumpick.metrics.rouge_metric import Rouge
from sumpick.records import read_records
from sumpick.text.sentences import make_document, to_sentence_lines

from tests.helpers.support import read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_encoders import read_sample

KEYS = (*ROUGE_KEYS, "rougeL")
REFERENCE_SCORER = RougeScorer(KEYS, use_stemmer=True)
CAT, DOG = "The cat sat on the mat.", "Dogs bark at night."


def score_with_rouge_score(prediction, references):
    scores = REFERENCE_SCORER.score_multi(
        [to_sentence_lines(text) for text in references], to_sentence_lines(prediction)
    )
    return 100 * np.array([scores[key] for key in KEYS])


def make_random_summary(rng):
    return "\n".join(" ".join(rng.choices("a b c d cats ran".split(), k=rng.randrange(1, 7))) for _ in range(2))


@pytest.mark.parametrize("table_limit", [10**8, 0])
def test_precision_recall_and_f1_match_score_multi(monkeypatch, table_limit):
    monkeypatch.setattr(rouge_module, "_MAX_TABLE_CELLS", table_limit)
    rng = random.Random(0)
    for _ in range(60):
        prediction, references = (
            make_random_summary(rng),
            [make_random_summary(rng) for _ in range(rng.randrange(1, 4))],
        )
        actual, per_reference = (
            rouge_in_full(prediction, references, keys=KEYS)[0],
            [score_with_rouge_score(prediction, [r]) for r in references],
        )
        # On the long-text code path, rounding may select a different reference among those with equal F1.
        columns = slice(None) if table_limit else 2
        np.testing.assert_allclose(
            actual[:, columns], score_with_rouge_score(prediction, references)[:, columns], atol=1e-9
        )
        mean = rouge_in_full([prediction], [references], combine="mean", keys=KEYS)[0]
        np.testing.assert_allclose(mean, np.mean(per_reference, axis=0), atol=1e-9)


def test_metric_accepts_reference_list_per_prediction():
    for combine, expected in (("best", 100), ("mean", 75)):
        metric = Rouge(combine=combine)
        metric.update([CAT, DOG], [[DOG, CAT], DOG])
        assert metric.compute()["rouge1"] == expected


@pytest.fixture
def evaluate(cli, tmp_path):
    predictions = write_jsonl(tmp_path / "p.jsonl", [{"summary": CAT}])
    return lambda *flags, path=predictions: json.loads(cli("evaluate", path, "--json", *flags).out)


@pytest.mark.parametrize(
    ("row", "flags"),
    [
        ({"summary": DOG, "references": ["", CAT]}, []),
        ({"references": [DOG, CAT]}, []),
        ({"summary": None, "References": [DOG, [CAT]]}, []),
        ({"source": ["A text."], "target": [DOG, CAT], "paper_id": "x"}, []),
        ({"source": ["A text."], "target": [DOG, CAT]}, ["--references-field", "target"]),
    ],
)
def test_record_supports_multiple_references(evaluate, tmp_path, row, flags):
    flags = ["--references", write_jsonl(tmp_path / "r.jsonl", [row]), *flags]
    best, mean = evaluate(*flags), evaluate(*flags, "--combine", "mean")
    assert (best["rouge2"], mean["rouge2"]) == (100, 50)
    assert "refs:2|combine:best" in best["signature"] and "refs:2|combine:mean" in mean["signature"]


def test_csv_reference_list_is_read_unless_summary_field_is_set(evaluate, tmp_path):
    (tmp_path / "r.csv").write_text(f'summary,references\n{DOG},"{[CAT]}"\n')
    assert evaluate("--references", tmp_path / "r.csv")["rouge1"] == 100
    single = evaluate("--references", tmp_path / "r.csv", "--summary-field", "summary")
    assert single["rouge1"] == 0 and "refs" not in single["signature"]


def test_ambiguous_target_error_suggests_both_flags(cli, tmp_path):
    file = write_jsonl(tmp_path / "r.jsonl", [{"source": "A text.", "target": [DOG, CAT]}])
    message = cli("evaluate", file, "--references", file, status=2).err
    assert "--summary-field target" in message and "--references-field target" in message


def test_bibliography_column_is_not_a_reference(cli, evaluate, tmp_path):
    (path := tmp_path / "r.csv").write_text(f"abstract,references\n,{CAT}\n")
    assert evaluate("--references", path)["rouge1"] == 0
    assert evaluate("--references", path, "--references-field", "references")["rouge1"] == 100
    path.write_text(f"id,references\n1,{CAT}\n")
    assert "line 2: 'references'" in cli("evaluate", path, "--references", path, status=2).err


def test_references_round_trip_through_to_json(tmp_path):
    rows = [{"id": "1", "document": "A.", "references": [CAT, DOG]}, {"id": "2", "document": "B.", "summary": CAT}]
    rows += [rows[1] | {"id": "3", "references": [DOG]}, rows[1] | {"id": "4", "references": [{"title": "A paper"}]}]
    records = list(read_records([write_jsonl(tmp_path / "r.jsonl", rows)]))
    assert [record.to_json() for record in records] == rows
    assert [record.all_references for record in records] == [(CAT, DOG), (CAT,), (CAT, DOG), (CAT,)]


def test_all_reference_files_are_used(evaluate, tmp_path):
    cat, dog = (write_jsonl(tmp_path / f"{text[0]}.jsonl", [{"summary": text}]) for text in (CAT, DOG))
    for first, second in ((cat, dog), (dog, cat)):
        assert evaluate("--references", first, "--references", second, "--combine", "mean")["rouge1"] == 50


@pytest.mark.parametrize("marker", ["<n>", "<q>", " <n> "])
def test_sentence_separators_are_treated_as_newlines(evaluate, tmp_path, marker):
    marked = write_jsonl(tmp_path / "marked.jsonl", [{"summary": f"{DOG[:-1]}{marker}{CAT[:-1]}"}])
    unmarked = write_jsonl(tmp_path / "plain.jsonl", [{"summary": f"{CAT}\n{DOG}"}])
    for predictions, references in ((marked, unmarked), (unmarked, marked)):
        actual = evaluate("--references", references, path=predictions)
        assert (actual["rouge1"], actual["rougeLsum"]) == (100, 100)


def test_per_document_output_has_precision_recall_and_rouge_l(cli, evaluate, tmp_path):
    reference = "The mat is where\nthe cat sat."
    file, output = write_jsonl(tmp_path / "r.jsonl", [{"summary": reference}]), tmp_path / "each.jsonl"
    actual = evaluate("--references", file, "--metrics", "rouge", "rougeL", "--per-document", output)
    names = [f"{key}{suffix}" for key in KEYS for suffix in ("_precision", "_recall", "")]
    expected = dict(zip(names, score_with_rouge_score(CAT, [reference]).ravel(), strict=True))
    assert read_jsonl(output) == [pytest.approx({"id": "1"} | expected)]
    assert {name: actual[name] for name in names} == pytest.approx(expected, abs=1e-4)
    assert str(file) in cli("evaluate", file, "--references", file, "--per-document", file, status=2).err


def test_reference_free_metrics_match_expected_values(evaluate, tmp_path):
    summaries = ["It rained in Oslo. It rained in Rome for 3 days.", "", "It rained."]
    actual = score_reference_free(summaries, "It rained in Oslo for three days.", None)
    np.testing.assert_allclose(actual, [[11, 100 / 9, 100 / 3], [0, 0, 0], [2, 0, 0]])
    file = write_jsonl(tmp_path / "r.jsonl", [{"document": "It rained in Oslo.", "summary": summaries[0]}])
    actual = evaluate("--references", file, "--metrics", "repetition,unsupported", path=file)
    assert (actual["repetition"], actual["unsupported"]) == pytest.approx((100 / 9, 200 / 3), abs=1e-3)


def test_labels_use_best_matching_reference():
    document = make_document(f"Rain fell all day. {CAT} {DOG}")
    assert select_greedy_oracle(document, ("Rain is forecast for the coast.", DOG)) == [2]
    assert rouge(document.sentences, [("Snow.", CAT)] * 3)[:, 0].tolist() == [0, 100, 0]


@pytest.mark.slow
@pytest.mark.parametrize("system", ["csss", "coverage"])
def test_run_and_report_use_all_references(cli, fit, tmp_path, system):
    records = [r | {"summary": "Zebras graze.", "references": [r["summary"]]} for r in read_sample("train")[:9]]
    corpus, run = write_corpus(tmp_path / "several", records[:4], records[4:6], records[6:]), tmp_path / "run"
    fit("--data.corpus", corpus, system=system)
    cli("test", "--run_dir", run)
    metrics = json.loads((run / "metrics.json").read_text())
    scored = json.loads(cli("evaluate", run, "--references", corpus / "test.jsonl", "--json").out)
    assert metrics["rouge1"] == scored["rouge1"] > 10 and "refs:2" in metrics["signature"]
    assert json.loads((run / "validation.json").read_text())["val/rouge1"] > 10
    cli("report", run, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f"<b>{metrics['rouge1']:.2f}</b>" in page and json.dumps(records[6]["references"][0])[:30] in page


@pytest.mark.slow
@pytest.mark.parametrize("file", ["scitldr/test.jsonl.gz", "dialogsum/test.jsonl.gz", "formats/scitldr.jsonl"])
def test_real_corpora_match_rouge_score_package(cli, real_data, tmp_path, file):
    source, predictions = real_data / file, tmp_path / "p.jsonl"
    predictions.write_text(cli("summarize", source, "--method", "lead", "--sentences", 2, "--json").out)
    cli("evaluate", predictions, "--references", source, "--metrics", "rouge,rougeL", "--per-document", tmp_path / "s")
    records = list(read_records([source]))
    assert max(len(record.all_references) for record in records) > 1
    for row, prediction, record in zip(read_jsonl(tmp_path / "s"), read_jsonl(predictions), records, strict=True):
        actual = [[row[f"{key}{suffix}"] for suffix in ("_precision", "_recall", "")] for key in KEYS]
        np.testing.assert_allclose(
            actual, score_with_rouge_score(prediction["summary"], record.all_references), atol=1e-9
        )
