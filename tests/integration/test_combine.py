"""`--combine`, and lists of whole documents."""

import itertools

import numpy as np
import pandas as pd
import pytest

from sumpick import Summarizer, UserError, summarize
from sumpick.coverage.merge import merge_estimates
from sumpick.experiments import combining
from sumpick.selection.combined import combine_documents
from sumpick.text import redundancy
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms

from tests.helpers.support import parse_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample

ARTICLES = [record["document"] for record in read_sample("test")]
REPORTS = [
    "The harbour bridge closed on Monday after inspectors found cracks in a support. Repairs will take ten weeks.",
    "The Harbour Bridge closed on Monday after inspectors found cracks in a support. The ferry will run every hour.",
    "The harbour bridge closed on Monday after inspectors found cracks in a support. Shops expect to lose trade.",
]
FILES = {
    "news.txt": REPORTS[0],
    "notes.md": f"# Bridge\n\n```\ncode()\n```\n\n{REPORTS[1]}\n",
    "chat.txt": "Ann: The bridge is shut. I will take the train.\nBo: The train is full.\nAnn: Then I walk.\nBo: Fine.",
    "blank.txt": " ",
}


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    return list(FILES)


def test_json_has_spans_into_each_source(cli, paths):
    flags = ["--combine", "--json", "--sentences", 20, "--with-text", "--sentence-scores"]
    (row,) = parse_jsonl(cli("summarize", *paths, *flags).out)
    assert row["texts"][0] == FILES["news.txt"] and {source["id"] for source in row["sources"]} == set(paths[:3])
    for line, source, span in zip(row["summary"].split("\n"), row["sources"], row["spans"], strict=True):
        assert line.endswith(FILES[source["id"]][slice(*span)])
        assert (paths[source["source_index"]], source["span"]) == (source["id"], span)
    assert "Ann: I will take the train." in row["summary"]
    assert [each["span"] for each in row["sentences"] if each["selected"]] == row["spans"]
    assert not any(each["reason"] == "duplicate" for each in row["sentences"])  # notes.md has a different title


def test_duplicate_has_a_span_in_its_source():
    rows = Summarizer.of()(REPORTS, combine=True).describe_sentences()
    texts = [REPORTS[row["source_index"]][slice(*row["span"])] for row in rows if row["reason"] == "duplicate"]
    assert [text.lower() for text in texts] == [REPORTS[0].split(" Repairs")[0].lower()] * 2


@pytest.mark.parametrize("limit", [6, 15, 40])
def test_plain_output_cites_sources_within_the_budget(cli, paths, limit):
    output = cli("summarize", *paths, "--combine", "--words", limit).out
    assert 0 < len(output.split()) <= limit
    for label, sentence in (line.split(" ", 1) for line in output.splitlines()):
        assert sentence.removeprefix("Ann: ") in FILES[label.strip("[]")]


@pytest.mark.parametrize("method", ["coverage", "lead", "lexrank", "pacsum"])
def test_shared_statement_appears_once(method):
    summary = summarize(REPORTS, combine=True, method=method, ratio=1)
    assert summary.count("closed on Monday") == 1 and len(summary.split("\n")) == 4


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ('The board said "yes" on Monday.', "The Board said  “yes” on Monday", True),
        ("The board approved the merger on Monday.", "The board rejected the merger on Monday.", False),
        ("Der Vorstand billigte die Fusion.", "Der Vorstand billigte die Fusion nicht.", False),
        ("Alice beat Maria in the final.", "Maria beat Alice in the final.", False),
        ("The plan costs $5 a month.", "The plan costs €5 a month.", False),
        ("Ann: I will pay.\nBo: No.\nAnn: Yes.\nBo: Why?", "Cy: I will pay.\nDi: No.\nCy: Yes.\nDi: Why?", False),
    ],
)
def test_only_a_sentence_with_identical_tokens_is_redundant(first, second, expected):
    for texts in itertools.permutations([first, second]):
        assert any(redundancy.find_redundant_sentences(list(map(make_document, texts)))) == expected


@pytest.mark.parametrize("prefix", ["#", "# Plans\n\n##"])
def test_identical_sentence_is_cited_under_the_heading_of_the_query(prefix):
    names, sentence = ["Basic", "Premium"], "The plan includes phone support and daily backups."
    rows = [{"id": name, "text": f"{prefix} {name} plan\n\n{sentence}"} for name in names]
    for name in names:
        summary = summarize(rows, combine=True, cite=True, markup="markdown", query=f"Does {name} include backups?")
        assert summary == f"[{name}] {sentence}"


def test_merged_estimate_has_the_terms_of_the_combined_document():
    sources = list(map(make_document, REPORTS))
    document, estimates = combine_documents(sources), Summarizer.of().system.estimate_coverage(sources)
    merged, expected = merge_estimates(document, estimates), compute_terms(document)

    def list_occurrences(terms):
        names = [*terms.vocabulary, *((terms.vocabulary[a], terms.vocabulary[b]) for a, b in terms.pairs)]
        return [(names[term], sentence) for term, sentence in zip(terms.ids, terms.sentences, strict=True)]

    assert list_occurrences(merged.terms) == list_occurrences(expected)
    shared, unique = (merged.probabilities[merged.terms.vocabulary.index(word)] for word in ("crack", "shop"))
    assert shared > unique and np.array_equal(merged.terms.lengths, expected.lengths)


@pytest.mark.parametrize("options", [{}, {"words": 60}, {"method": "pacsum"}, {"query": "How long will it take?"}])
def test_selection_is_invariant_to_source_order(options):
    orders = itertools.permutations([*ARTICLES[:2], REPORTS[0]])
    assert len({frozenset(summarize(texts, combine=True, **options).split("\n")) for texts in orders}) == 1


@pytest.mark.parametrize("method", ["coverage", "lead"])
def test_each_unrelated_source_contributes_in_input_order(method):
    selection = Summarizer.of(method, sentences=6)(ARTICLES[:3], combine=True)
    indices = [source.source_index for source in selection.sources]
    assert indices == sorted(indices) and set(indices) == {0, 1, 2}
    assert [ARTICLES[index][start:end] for _, index, (start, end) in selection.sources] == selection.summary.split("\n")


@pytest.mark.parametrize("query", [None, "bridge repairs"])
def test_ratio_is_relative_to_all_sources(query):
    word_count = len(" ".join(ARTICLES[:4]).split())
    summary = summarize(ARTICLES[:4], combine=True, cite=True, ratio=0.3, query=query)
    assert 0.22 * word_count < len(summary.split()) <= 0.3 * word_count


def test_single_source_has_its_usual_summary():
    assert (
        summarize([ARTICLES[0], None], combine=True) == summarize(ARTICLES[0], combine=True) == summarize(ARTICLES[0])
    )
    assert summarize([], combine=True) == summarize(["", None], combine=True) == ""


@pytest.mark.parametrize("query", [None, "ferry"])
def test_unused_query_column_has_a_warning(query, caplog):
    summarize([{"text": text, "query": "shops"} for text in REPORTS], combine=True, query=query)
    assert ("column `query`" in caplog.text) == (query is None)


def test_each_record_with_a_list_gets_its_own_summary(cli, tmp_path):
    passages = [{"id": f"p{index}", "text": text} for index, text in enumerate(REPORTS)]
    rows = [
        {"id": "a", "question": "How often will the ferry run?", "documents": passages},
        {"id": "b", "question": "What do shops expect?", "documents": REPORTS},
        {"id": "c", "question": "Why?", "documents": []},
    ]
    flags = ["--combine", "--json", "--query-field", "question", "--sentences", 1]
    output = cli("summarize", write_jsonl(tmp_path / "in.jsonl", rows), *flags).out
    sources = [(row["id"], [source["id"] for source in row["sources"]]) for row in parse_jsonl(output)]
    assert sources == [("a", ["p1"]), ("b", ["3"]), ("c", [])]
    assert summarize(rows[:1], combine=True) == [summarize(REPORTS, combine=True)]
    frame = pd.DataFrame(rows)
    frame.rename(columns={"documents": "hits"}).to_csv(tmp_path / "in.csv")
    assert cli("summarize", tmp_path / "in.csv", *flags, "--document-field", "hits").out == output
    assert summarize(frame, 1, combine=True, query=frame["question"]) == [row["summary"] for row in parse_jsonl(output)]


@pytest.mark.parametrize(
    ("texts", "options", "pattern"),
    [
        (REPORTS, {"method": "consensus"}, "`combine`.*coverage"),
        (REPORTS, {"query": ["ferry", "shops", "ferry"]}, "`query`.*'ferry'.*'shops'"),
        (REPORTS[0], {"combine": False, "cite": True}, "`cite`.*`combine`"),
        ([{"documents": REPORTS}, "A text."], {}, "`documents`.*'1'.*'2'"),
        ([{"documents": [{"page_content": "A text."}]}], {}, "item 1.*'page_content'.*key `document`"),
        ([{"documents": 3, "text": "A text."}], {}, "'documents'.*'3'"),
    ],
)
def test_invalid_input_is_rejected(texts, options, pattern):
    with pytest.raises(UserError, match=pattern):
        summarize(texts, **{"combine": True} | options)


@pytest.mark.parametrize("texts", [ARTICLES[:1], REPORTS, ["大桥关闭。司机绕行。", "渡轮停航。港口关闭。"]])
def test_summarize_splits_documents_passed_as_sentences(texts, caplog):
    assert summarize(texts, 1, method="lead") == make_document(texts[0]).sentences[0]
    assert "combine=True" in caplog.text


@pytest.mark.parametrize(
    "items",
    [
        ['He said: "No. Never. Go home."', *make_document(ARTICLES[0]).sentences],
        [REPORTS[0], *make_document(ARTICLES[0]).sentences],
        ["Anna: Hi Bob! Are we meeting tomorrow?", "Bob: Yes. At ten.", "Anna: Great. See you."],
        ["Hi Bob! Are we meeting tomorrow?", "Yes. At ten.", "Great. See you."],
        ["Anna: I went to the shop. They had no milk left.", "Bob: I can buy some. The market is open."],
        [f"Anna: {REPORTS[0]} {REPORTS[1]}", "Bob: Why?", "Anna: Cracks."],
    ],
)
def test_list_of_sentences_or_turns_is_used_as_given(items, caplog):
    assert summarize(items, 2, method="lead") == "\n".join(items[:2]) and not caplog.text


def test_one_document_among_sentences_is_split():
    sentences = [sentence for article in ARTICLES[1:4] for sentence in make_document(article).sentences]
    assert summarize([ARTICLES[0], *sentences], 1, method="lead") == make_document(ARTICLES[0]).sentences[0]


def test_paragraphs_of_a_combined_source_are_split():
    selection = Summarizer.of(sentences=1)([REPORTS[:2], REPORTS[2]], combine=True)
    assert len(selection.describe_sentences()) == 6 and selection.summary.count(".") == 1


def test_documents_in_a_record_are_split_into_sentences():
    (selection,) = Summarizer.of("lead", sentences=2)([{"document": ARTICLES[:2]}])
    assert selection.summary == summarize(ARTICLES[0], 2, method="lead")


def test_experiment_reports_the_paired_difference(tmp_path, capsys):
    rows = [{"documents": ARTICLES[i : i + 2], "summary": ARTICLES[i + 1][:200]} for i in range(4)]
    combining.main([str(write_jsonl(tmp_path / "in.jsonl", rows))])
    baseline, combined = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    assert float(combined[6].split()[0]) == pytest.approx(float(combined[2]) - float(baseline[2]), abs=0.02)
    assert float(combined[2]) > 0
