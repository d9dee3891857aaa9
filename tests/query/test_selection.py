import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

from sumpick import Summarizer, UserError, summarize
from sumpick.models.passage_scorer import PassageScorer
from sumpick.query import DEFAULT_CROSS_ENCODER
from sumpick.query.refinement import SHORTLIST_SIZE

from tests.helpers.support import parse_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample

SENTENCES = [
    "The harbour bridge closed on Monday after inspectors found a crack in a beam.",
    "Engineers expect the work to last ten weeks.",
    "Repairs will cost the council 4 million euros.",
    "A free ferry will carry commuters across the river every twenty minutes.",
    "Shopkeepers on the east bank fear losing their summer trade.",
    "The mayor apologised at a meeting on Tuesday evening.",
]
TEXT = " ".join(SENTENCES)


@pytest.fixture
def article(tmp_path):
    (path := tmp_path / "article.txt").write_text(TEXT)
    return path


def test_query_selects_answer_with_span_and_scores(cli, article):
    assert cli("summarize", article, "--query", "How much will repairs cost?").out == SENTENCES[2] + "\n"
    flags = "--query", "ferry", "--sentences", 2, "--json", "--sentence-scores"
    (row,) = parse_jsonl(cli("summarize", article, *flags).out)
    assert [TEXT[start:end] for start, end in row["spans"]] == row["summary"].splitlines()
    assert len(row["spans"]) == 2 and row["matches_query"] is True
    scores = [sentence["score"] for sentence in row["sentences"]]
    assert np.argmax(scores) == 3 and sum(scores) == pytest.approx(1)


def test_each_text_has_its_own_query(cli, tmp_path):
    queries, expected = ["ferry", "shopkeepers", None], [SENTENCES[3], SENTENCES[4], summarize(TEXT, 1)]
    summarizer = pickle.loads(pickle.dumps(Summarizer.of(sentences=1)))
    assert [selection.summary for selection in summarizer([TEXT] * 3, query=queries)] == expected
    write_jsonl(path := tmp_path / "rows.jsonl", [{"text": TEXT, "query": query} for query in queries])
    rows = parse_jsonl(cli("summarize", path, "--query-field", "query", "--sentences", 1, "--json").out)
    assert [(row["summary"], row["matches_query"]) for row in rows] == [
        *zip(expected, [True, True, False], strict=True)
    ]
    result = cli("summarize", path, "--sentences", 1)
    assert result.out.split("\n\n")[0] == expected[2] and "--query-field query" in result.err


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("大桥周一关闭。检查人员发现了裂缝。维修需要十周。司机必须绕行。", "维修要多久？", "十周"),
        ("สะพานปิดในวันจันทร์\n\nผู้ตรวจสอบพบรอยแตก\n\nการซ่อมแซมใช้เวลาสิบสัปดาห์", "ซ่อมแซมนานเท่าไร", "สิบสัปดาห์"),
        ("أغلق الجسر يوم الاثنين. وجد المفتشون صدعا. تستغرق الإصلاحات عشرة أسابيع.", "مدة إصلاحات", "عشرة"),
        ("पुल सोमवार को बंद हुआ। निरीक्षकों को दरार मिली। मरम्मत में दस हफ्ते लगेंगे।", "मरम्मत कितनी लंबी है?", "दस"),
        ("Die Brücke ist gesperrt. Die Reparaturkosten sind hoch. Autos fahren außen herum.", "Reparatur", "hoch"),
    ],
)
def test_query_in_other_languages(text, query, expected):
    assert expected in summarize(text, 1, query=query)


def test_headings_and_speakers_are_evidence():
    page = "# Plan\n## Dates\nWork starts in May.\n## Funding\nThe state pays half.\n## Risks\nFloods may delay it."
    assert summarize(page, 1, query="funding", markup="markdown") == "The state pays half."
    chat = (
        "Ann: The venue should be the old town hall.\nBob: The venue should be a hotel near the airport.\n"
        "Ann: We can decide next week.\nBob: Fine, send me an invitation."
    )
    for name, expected in {"Ann": "town hall", "Bob": "airport"}.items():
        assert expected in summarize(chat, 1, query=f"What did {name} say about the venue?")


def test_second_sentence_covers_the_rest_of_the_query_and_is_no_restatement():
    sentences = [*SENTENCES[:4], "A free ferry will carry commuters across the river, every twenty minutes or so."]
    lines = summarize(sentences, 2, query="free ferry for commuters, and the cost").splitlines()
    assert lines[0] == SENTENCES[2] and "ferry" in lines[1]


def test_budgets_hold_and_are_filled():
    rng = random.Random(0)
    for record in read_sample("validation"):
        text, limit = record["document"], rng.randint(40, 80)
        query = " ".join(rng.sample(text.split(), 4))
        assert 0.6 * limit <= len(summarize(text, words=limit, query=query).split()) <= limit
        assert 0 < len(summarize(text, ratio=0.3, query=query).split()) <= 0.3 * len(text.split())
        assert len(summarize(text, 3, query=query).splitlines()) == 3
        assert len(summarize(text, k=[2, 4], query=query).splitlines()) in (2, 4)


def test_answer_longer_than_budget_is_truncated_rather_than_replaced():
    assert summarize(TEXT, words=9, query="free ferry for commuters") == " ".join(SENTENCES[3].split()[:9])


@pytest.mark.parametrize("query", ["volcano", "lost", "???", "火山"])
def test_unmatched_query_gives_summary_without_query_and_warning(cli, article, query):
    result = cli("summarize", article, "--query", query, "--json")
    (row,) = parse_jsonl(result.out)
    assert (row["summary"], row["matches_query"]) == (summarize(TEXT), False)
    assert "query" in result.err and "article.txt" in result.err
    assert summarize("", query=query) == ""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--query", " "], "`query`"),
        (["--query", "ferry", "--method", "lead"], "`query` ('ferry')"),
        (["--query-field", "question"], "question"),
        (["--encoder", "some/model"], "`encoder` (some/model)"),
    ],
)
def test_invalid_flags_are_rejected(cli, article, flags, expected):
    result = cli("summarize", article, *flags, status=2)
    assert expected in result.err and not result.out


@pytest.mark.parametrize("query", [["ferry"], ["ferry", 3], 3, b"ferry"])
def test_invalid_queries_are_rejected(query):
    with pytest.raises(UserError, match=r"`query`.* 2 texts"):
        Summarizer.of()([TEXT, TEXT], query=query)


def test_cross_encoder_scores_a_shortlist(cli, article, tiny_bert, tiny_nli, monkeypatch):
    assert (
        cli("summarize", article, "--query", "volcano", "--encoder", tiny_nli, "--sentences", 1).out[:-1] in SENTENCES
    )
    assert str(tiny_bert) in cli("summarize", article, "--query", "ferry", "--encoder", tiny_bert, status=2).err
    calls = []

    def score_passages(self, query, passages):
        calls.append((query, len(passages)))
        return np.array([8.0 if "apologised" in passage else -10.0 for passage in passages])

    monkeypatch.setattr(PassageScorer, "__call__", score_passages)
    sentences = [*SENTENCES, *(f"Route {number} is diverted." for number in range(40))]
    assert summarize(sentences, 1, query="Who was sorry on Monday evening?", encoder=str(tiny_nli)) == SENTENCES[5]
    assert calls == [("Who was sorry on Monday evening?", SHORTLIST_SIZE)]


@pytest.mark.slow
def test_pretrained_cross_encoder_finds_paraphrase(real_data):
    assert summarize(TEXT, 1, query="Is there a boat service?", encoder=DEFAULT_CROSS_ENCODER) == SENTENCES[3]


@pytest.mark.slow
def test_query_does_not_import_torch():
    code = f"import sumpick, sys; sumpick.summarize({TEXT!r}, query='ferry'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
