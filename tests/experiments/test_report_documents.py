"""The report's document pane in headless Chromium: ineligible text, speakers, and summaries without references."""

import pytest

from sumpick.evaluation.details import parse_details_document

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.browser import get_highlighted
from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_reports import parse_browser_data

pytestmark = pytest.mark.slow

UNUSUAL = [
    "It is <b>shut</b> for <i>now</i>.",
    "I <3 it <3 >_< >_<.",
    r"The load $w = \sum_{i} x_i$ is high.",
    "𝐁𝐨𝐥𝐝 𝐱 wins.",
]
MARKDOWN = "# Harbour news\n\nThe pier closed on Monday. Repairs take ten weeks.\n\n```\nmend_pier()\n```\n"


@pytest.fixture
def open_report(open_page, cli, tmp_path):
    """A function that runs `report`, asserts that it does not warn, and returns the example browser."""

    def run_report(*arguments):
        assert len(cli("report", *arguments, "-o", tmp_path / "report.html").err.splitlines()) == 1
        return open_page((tmp_path / "report.html").as_uri()).locator(".browser")

    return run_report


@pytest.mark.parametrize("sentence", UNUSUAL)
def test_unusual_sentence_is_shown_searchable_and_aligned(open_report, tmp_path, sentence):
    sentences = ["The pier is high and shut now.", *UNUSUAL]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"document": " ".join(sentences), "summary": sentence}])
    browser = open_report(write_jsonl(tmp_path / "p.jsonl", [{"summary": sentence}]), "--references", corpus)
    assert browser.locator(".sentence .text").all_text_contents() == sentences
    assert get_highlighted(browser) == [sentences.index(sentence)]
    assert browser.locator(".sentence.aligned .text").all_text_contents() == [sentence]
    browser.locator(".search").fill(sentence)
    assert browser.locator(".document mark").all_text_contents() == [sentence]
    browser.locator(".search").fill(r"\sum_{i}")
    assert browser.locator(".sentence.ineligible mark").all_text_contents() == [r"\sum_{i}"]


@pytest.mark.parametrize("flags", [(), ("--with-text",), ("--with-text", "--sentence-scores")])
def test_summary_without_reference_is_highlighted(open_report, cli, tmp_path, flags):
    source, predictions = tmp_path / "news.md", tmp_path / "lead.jsonl"
    source.write_text(MARKDOWN)
    predictions.write_text(cli("summarize", source, "--json", "--method", "lead", "--sentences", 1, *flags).out)
    browser = open_report(predictions, *(() if flags else ("--documents", source)))
    assert browser.locator(".highlighted .text").all_text_contents() == ["The pier closed on Monday."]
    assert "R-1" not in browser.page.locator("main").inner_text()
    gray, normal = (browser.locator(f".sentence{selector} .text").first for selector in (".ineligible", ".highlighted"))
    assert gray.text_content() == "Harbour news"
    assert len({each.evaluate("node => getComputedStyle(node).color") for each in (gray, normal)}) == 2
    browser.locator(".search").fill("mend_pier")
    assert browser.locator(".sentence mark").count() == 1


def test_dialogue_summaries_are_compared_with_speakers(open_report, cli, tmp_path):
    source = tmp_path / "call.txt"
    source.write_text("Ann: It shut. It is cracked.\nBo: Why is it so?\n")
    for count in (1, 2):
        result = cli("summarize", source, "--json", "--method", "lead", "--sentences", count)
        (tmp_path / f"{count}.jsonl").write_text(result.out)
    browser = open_report(tmp_path / "1.jsonl", tmp_path / "2.jsonl", "--documents", source)
    assert browser.locator(".highlighted .text").all_text_contents() == ["Ann: It shut.", "Ann: It is cracked."]
    assert "Only A: sentence 2" in browser.locator(".difference").text_content()


def test_spans_after_astral_characters_select_eligible_and_ineligible_text(open_report, tmp_path):
    text = " ".join([*reversed(UNUSUAL), UNUSUAL[0], "It opens in May."])
    spans = [(start := text.rindex(sentence), start + len(sentence)) for sentence in (UNUSUAL[2], UNUSUAL[0])]
    row = {"text": text, "summary": f"{UNUSUAL[2]}\n{UNUSUAL[0]}", "spans": spans}
    browser = open_report(write_jsonl(tmp_path / "p.jsonl", [row]))
    assert get_highlighted(browser) == [1, 4]
    assert browser.locator(".highlighted.ineligible .text").first.get_attribute("data-reason") == "formula"


@pytest.mark.parametrize("flags", [(), ("--with-text",), ("--with-text", "--sentence-scores")])
def test_summaries_of_several_formats_are_highlighted(open_report, cli, tmp_path, flags):
    names = ("html-sections.html", "pdf-exponent.pdf", "vtt-speakers.vtt", "docx-inline-equation.docx", "speakers.txt")
    inputs, predictions = [REPOSITORY_ROOT / "tests/data/documents" / name for name in names], tmp_path / "p.jsonl"
    predictions.write_text(cli("summarize", *inputs, "--json", "--sentences", 2, *flags).out, encoding="utf-8")
    browser = open_report(predictions, *(() if flags else ("--documents", *inputs)))
    for row in read_jsonl(predictions):
        assert browser.locator(".id").text_content() == row["id"]
        highlighted, lines = browser.locator(".highlighted .text").all_text_contents(), row["summary"].split("\n")
        # The text alone has no speaker labels if they were markup.
        assert all(line.endswith(text) for line, text in zip(lines, highlighted, strict=True))
        assert flags == ("--with-text",) or highlighted == lines
        browser.page.keyboard.press("ArrowRight")


def test_references_flag_accepts_corpus_without_references(cli, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"document": "It shut. It opened."}])
    arguments = ("report", write_jsonl(tmp_path / "p.jsonl", [{"summary": "It opened."}]), "-o", tmp_path / "r.html")
    assert "--summary-field" in cli(*arguments, "--references", corpus).err
    assert parse_browser_data((tmp_path / "r.html").read_text("utf-8"))[0]["examples"][0]["outputs"] == [
        {"aligned": [1]}
    ]
    assert "gold" in cli(*arguments, "--references", corpus, "--summary-field", "gold", status=2).err
    assert "--documents" in cli(*arguments, status=2).err


def test_stored_output_of_predict_is_highlighted(open_report):
    directory = REPOSITORY_ROOT / "tests/data/stored/version-2"
    browser = open_report(directory / "predicted.jsonl", "--documents", directory / "articles.jsonl")
    expected = read_jsonl(directory / "predicted.jsonl")[0]["summary"].split("\n")
    assert browser.locator(".highlighted .text").all_text_contents() == expected


def test_details_row_without_structure_keeps_text_between_sentences():
    document = parse_details_document(
        {"id": "1", "document": "It shut. x = 1 It opened.", "sentences": [[0, 8], [15, 25]]}
    )
    assert [(segment.text, segment.sentence_index) for segment in document.segments] == [
        ("It shut.", 0),
        ("x = 1", None),
        ("It opened.", 1),
    ]


def test_verifier_evidence_is_shown_as_text(open_report, cli, tiny_nli, tmp_path):
    claim, source = "The pier is <i>shut</i>.", "The pier is <b>shut</b> </script> for now."
    pools = write_jsonl(tmp_path / "pools.jsonl", [{"document": f"Rain fell. {source}", "candidates": [claim]}])
    predictions = tmp_path / "verified.jsonl"
    predictions.write_text(cli("summarize", pools, "--method", "rerank", "--verifier", tiny_nli, "--json").out)
    browser = open_report(predictions, "--documents", pools)
    browser.locator(".evidence summary").click()
    assert browser.locator(".evidence .text").all_text_contents() == [claim, source]
    browser.locator(".evidence li").focus()
    assert get_highlighted(browser) == [1]
