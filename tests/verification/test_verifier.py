"""`--verifier` and the metric `entailment`, through the commands."""

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.metrics.function import resolve_metric
from sumpick.storage.bundled import BUNDLED_RERANKER_DIRECTORY
from sumpick.verification import DEFAULT_VERIFIER
from sumpick.verification.nli import NliModel

from tests.helpers.support import parse_jsonl, write_jsonl
from tests.helpers.tiny_reports import parse_browser_data

DOCUMENT = "The ferry to Orlin resumed on Monday. Fares rose by ten percent. The old pier stays closed until May."
SHARED = "The ferry to Orlin resumed on Monday."
CANDIDATES = [
    f"{SHARED} Fares fell by ten percent.",
    f"{SHARED} Fares went up by ten percent.",
    "",
    "I'm sorry, I can't.",
]


@pytest.fixture
def pool_file(tmp_path):
    return write_jsonl(tmp_path / "pools.jsonl", [{"id": "a", "document": DOCUMENT, "candidates": CANDIDATES}])


@pytest.fixture
def judge_by_keyword(monkeypatch):
    """Return a function that makes the model contradict the hypotheses with `keyword`, and returns a log of them."""

    def set_keyword(keyword):
        seen = []

        def classify(self, premises, hypotheses, precision):
            seen.extend(hypotheses)
            return np.array([[0.001, 0.009, 0.99] if keyword in text else [0.99, 0.009, 0.001] for text in hypotheses])

        monkeypatch.setattr(NliModel, "__call__", classify)
        return seen

    return set_keyword


@pytest.mark.parametrize(("keyword", "expected_index"), [("fell", 1), ("went", 0)])
def test_judgement_decides_the_selection(cli, tiny_nli, pool_file, judge_by_keyword, keyword, expected_index):
    seen = judge_by_keyword(keyword)
    (row,) = parse_jsonl(cli("summarize", pool_file, "--method", "rerank", "--verifier", tiny_nli, "--json").out)
    assert row["index"] == expected_index
    assert 1 >= row["support"][expected_index] > 0.5 > row["support"][1 - expected_index] >= row["support"][2] == 0
    assert len(seen) == 3  # the shared sentence is checked once, and the refusal never
    assert row["evidence"][2:] == [[], []]
    first, second = row["evidence"][1 - expected_index]
    assert (first["sentence"], first["judgement"], second["judgement"]) == (SHARED, "entailment", "contradiction")
    assert [DOCUMENT[start:end] for start, end in second["spans"]] == [second["text"]] == ["Fares rose by ten percent."]


def test_support_is_independent_of_the_pool_and_of_the_loader(tiny_nli):
    summarizer = Summarizer.of("rerank", verifier=str(tiny_nli))
    whole, alone, reordered, blank = summarizer(
        [DOCUMENT, DOCUMENT, DOCUMENT, " "], [CANDIDATES, CANDIDATES[1:2], CANDIDATES[::-1], CANDIDATES]
    )
    assert alone.support == pytest.approx(whole.support[1:2])
    assert reordered.scores[::-1] == pytest.approx(whole.scores)
    assert (blank.summary, blank.support) == ("", ())
    loaded = Summarizer.load(BUNDLED_RERANKER_DIRECTORY, verifier=str(tiny_nli))(DOCUMENT, CANDIDATES)
    assert loaded.support == pytest.approx(whole.support, abs=1e-5)


def test_metric_scores_each_summary_against_its_own_document(tiny_nli):
    metric = resolve_metric(f"entailment:{tiny_nli}")
    summaries, documents = [*CANDIDATES[:3], SHARED, SHARED], [DOCUMENT, "Rain fell.", DOCUMENT, DOCUMENT, ""]
    scores = metric(summaries, [[]] * 5, documents)
    expected = [metric([summary], [[]], [text])[0] for summary, text in zip(summaries, documents, strict=True)]
    assert scores == pytest.approx(expected, abs=1e-5)
    assert len(set(scores)) >= 4 and scores[2] == scores[4] == 0


def test_evaluate_needs_no_references(cli, tiny_nli, tmp_path, pool_file, judge_by_keyword):
    judge_by_keyword("fell")
    predictions = write_jsonl(tmp_path / "p.jsonl", [{"id": "a", "summary": SHARED}])
    output = cli("evaluate", predictions, "--references", pool_file, "--metrics", f"entailment:{tiny_nli}").out
    assert "entailment" in output.lower() and str(tiny_nli) in output


def test_unsupported_models_and_methods_are_rejected(cli, tiny_bert, tiny_nli, pool_file):
    error = cli("summarize", pool_file, "--method", "rerank", "--verifier", tiny_bert, status=2).err
    assert str(tiny_bert) in error and "id2label" in error and "LABEL_0" in error
    for system in (("--method", "lead"), ("--model", tiny_bert)):
        error = cli("summarize", pool_file, *system, "--verifier", tiny_nli, status=2).err
        assert "`verifier`" in error and "rerank" in error


def test_report_ignores_malformed_evidence(cli, tmp_path, pool_file):
    row = {"id": "a", "summary": CANDIDATES[0], "index": 0, "evidence": [[{"sentence": 1}]]}
    cli("report", write_jsonl(tmp_path / "p.jsonl", [row]), "--documents", pool_file, "-o", tmp_path / "report.html")
    (data,) = parse_browser_data((tmp_path / "report.html").read_text())
    assert "judgements" not in data["examples"][0]["outputs"][0]


@pytest.mark.slow
def test_default_model_detects_a_contradiction(real_data):
    selection = Summarizer.of("rerank", verifier=DEFAULT_VERIFIER)(DOCUMENT, CANDIDATES)
    assert selection.index == 1
    assert [sentences[1]["judgement"] for sentences in selection.evidence[:2]] == ["contradiction", "entailment"]
