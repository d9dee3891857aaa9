"""Comparing systems in the report, in headless Chromium: differences, explanations, search and narrow screens."""

import json
import re

import numpy as np
import pytest

from sumpick.evaluation.scores import compute_deltas
from sumpick.experiments.analyses.comparison import Comparison, ScoredSummary, SystemOutputs
from sumpick.experiments.report import examples
from sumpick.experiments.report.page import PageContents, render_page
from sumpick.metrics.collection import MetricCollection
from sumpick.text.sentences import make_document
from sumpick.types import Candidate, Pool, Selection

from tests.helpers.browser import get_card, get_highlighted, get_view
from tests.helpers.support import write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_reports import make_csss, make_method, make_report, make_runs

pytestmark = pytest.mark.slow

NEWS = read_sample("test")[:8]
SENTENCES = ["The bridge closed on Monday.", "Inspectors found a crack.", "Repairs take ten weeks."]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    systems = {name: make_method(name) for name in ("lead", "coverage", "textrank")} | {"csss": make_csss()}
    directory = make_runs(tmp_path_factory.mktemp("runs"), "news", NEWS, systems)
    make_report(directory / "report.html", directory)
    return directory


def parse_overall_statistics(page):
    """Return the displayed mean difference, the ends of its interval, and the p-value."""
    text = page.locator(".overall").inner_text().replace("−", "-")
    return list(map(float, re.findall(r"[+-]?\d+\.\d+", text)))


def test_overall_difference_covers_omitted_documents(open_page, cli, runs, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 2)
    corpus = write_jsonl(tmp_path / "corpus.jsonl", NEWS)
    page = open_page(make_report(tmp_path / "report.html", runs).as_uri())
    assert page.locator(".counter").inner_text() == "1 of 2"
    for a, b in (("coverage", "textrank"), ("textrank", "coverage"), ("lead", "csss")):
        page.select_option(".system-a", a)
        page.select_option(".system-b", b)
        result = json.loads(cli("evaluate", runs / a, "--against", runs / b, "--references", corpus, "--json").out)
        expected = [result["margins"]["rouge1"], *result["margin_intervals"]["rouge1"], result["p_values"]["rouge1"]]
        assert parse_overall_statistics(page) == pytest.approx(expected, abs=0.0051)
        assert "all 8 documents" in page.locator(".overall").inner_text()


def test_overall_difference_includes_seed_variance(open_page, tmp_path):
    documents, references = [make_document(r["document"], r["id"]) for r in NEWS], [r["summary"] for r in NEWS]
    seeds = [[document.sentences[n] for document in documents] for n in range(5)]
    systems = [
        SystemOutputs(name, list(map(ScoredSummary, seeds[n])), other_seeds=seeds[3:] if name == "seeded" else ())
        for n, name in enumerate(("base", "fixed", "seeded"))
    ]
    html = render_page(PageContents("Seeds", [Comparison("news", documents, references, systems)]))
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    scores = MetricCollection().score(seeds, references)[0]
    for a, differences in (("seeded", scores[2:] - scores[1]), ("base", scores[0] - scores[1])):
        page = open_page((tmp_path / "report.html").as_uri(), a=a, b="fixed")
        expected = compute_deltas(differences, np.zeros(1))["margin_intervals"]["rouge1"]
        assert parse_overall_statistics(page)[1:3] == pytest.approx(expected, abs=0.0051)
        assert ("3 seeds" in page.locator(".overall").inner_text()) == (a == "seeded")


def test_arrow_key_steps_in_new_order_while_menu_has_focus(open_page, runs):
    page = open_page((runs / "report.html").as_uri())
    browser = page.locator(".browser")

    def choose_and_step(menu, value):
        browser.locator(menu).focus()
        browser.locator(menu).select_option(value)
        before = get_view(browser)
        page.keyboard.press("ArrowRight")
        after = get_view(browser)
        assert all(before[name] == after[name] for name in ("order", "system-a", "system-b"))
        assert before["id"] != after["id"]
        return before["counter"], after["counter"]

    assert choose_and_step(".order", "place") == ("1 of 8", "2 of 8") and get_view(browser)["id"] == NEWS[1]["id"]
    assert choose_and_step(".system-b", "csss") == ("2 of 8", "3 of 8")
    assert choose_and_step(".order", "gain") == ("1 of 8", "2 of 8")
    page.keyboard.press("ArrowLeft")
    browser.locator(".system-a").select_option("csss")
    assert choose_and_step(".system-b", "coverage") == ("8 of 8", "1 of 8")  # A and B are now swapped
    for _ in range(9):
        page.keyboard.press("ArrowRight")
    assert get_view(browser)["counter"] == "8 of 8"
    page.keyboard.press("ArrowDown")
    assert get_view(browser)["system-b"] == "csss"


def test_score_is_defined_for_each_system(open_page, runs):
    browser = open_page((runs / "report.html").as_uri()).locator(".browser")
    for name, expected in (("csss", "cosine similarity"), ("coverage", "ROUGE-1 and ROUGE-2")):
        get_card(browser, name).locator("summary").click()
        assert expected in get_card(browser, name).locator(".caption").inner_text()


@pytest.fixture
def open_pool(open_page, tmp_path):
    """A function that opens "Why this one" for a pool of (text, score) pairs, of which the first is selected."""

    def open_explanation(*scored):
        def select_first_candidate(document):
            texts, scores = zip(*scored, strict=True)
            return Selection(Pool(document, tuple(map(Candidate, texts))), scores, 0)

        make_runs(
            tmp_path,
            "news",
            [{"id": "1", "document": SENTENCES, "summary": "Closed."}],
            {"own": select_first_candidate},
        )
        browser = open_page(make_report(tmp_path / "report.html", tmp_path).as_uri()).locator(".browser")
        browser.locator("summary").click()
        return browser

    return open_explanation


def test_equal_texts_are_not_reported_as_tie(open_pool):
    browser = open_pool(("It closed.", 0.75), ("A crack.", 0.5), ("It closed.", 0.75), ("It  closed.", 0.75 - 1e-7))
    text = browser.locator("details").inner_text()
    assert "occurs 3 times" in text and "0.2500 above the next" in text and not re.search(r"\btie", text)
    assert browser.locator("td:nth-child(2)").all_inner_texts() == ["winner", "same text", "same text", ""]


def test_tie_counts_distinct_texts(open_pool):
    browser = open_pool(("A crack.", 0.5), ("It closed.", 0.5), ("It closed.", 0.5))
    assert "ties with 1 other candidate." in browser.locator(".explanation").inner_text()


def test_generated_candidate_highlights_aligned_sentences(open_pool):
    browser = open_pool(("The bridge shut.", 0.75), ("They found a crack. It takes ten weeks.", 0.5))
    row = browser.locator("tr.lower")
    for enter, leave in ((row.hover, lambda: browser.page.mouse.move(0, 0)), (row.focus, row.blur)):
        enter()
        assert get_highlighted(browser) == [1, 2] and "a candidate of own" in get_view(browser)["highlight-label"]
        leave()
        assert get_highlighted(browser) == [0]


def test_search_folds_case_diacritics_and_punctuation(open_page, tmp_path):
    cases = [  # sentence, query, highlighted text
        ("It wasn't late.", "wasn’t", "wasn't"),
        ("He didn’t go.", "DIDN'T", "didn’t"),
        ("İzmir and İstanbul are far.", "istanbul", "İstanbul"),
        ("Diyarbakır is hot.", "DIYARBAKIR", "Diyarbakır"),
        ("ذَهَبَ الوَلَدُ إلى البيت.", "الولد الى", "الوَلَدُ إلى"),
        ("قرأ كتاب التاريخ.", "كِتَاب", "كتاب"),
        ("A ﬁne cafe\u0301 in the Straße.", "café in the strasse", "cafe\u0301 in the Straße"),
        ("😀 𝐁𝐨𝐥𝐝 and 𝐬𝐭𝐲𝐥𝐞𝐝 text.", "styled", "𝐬𝐭𝐲𝐥𝐞𝐝"),
        ("A “well\u2011kept” se\u00adcret.", '"well-kept" secret', "“well\u2011kept” se\u00adcret"),
        ("Ο ΔΡΟΜΟΣ ΕΚΛΕΙΣΕ.", "δρόμος", "ΔΡΟΜΟΣ"),
        ("यह काम है।", "काम", "काम"),
        ("यह कम है।", "कम", "कम"),  # a vowel sign distinguishes these two words
    ]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"document": [case[0]], "summary": "None."} for case in cases])
    page = open_page(make_report(tmp_path / "report.html", corpus, "--references", corpus).as_uri())
    for sentence, query, expected in cases:
        page.fill(".search", query)
        assert page.locator(".counter").inner_text() == "1 of 1", query
        assert page.locator(".document mark").all_text_contents() == [expected]
        assert page.locator(".sentence .text").text_content() == sentence


def test_difference_is_rounded_after_subtraction(open_page, tmp_path):
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"document": "Any text.", "summary": "a b"}])
    # ROUGE-1 is 33.33 and 66.67, whose rounded values differ by 33.4.
    files = [write_jsonl(tmp_path / f"{n}.jsonl", [{"summary": text}]) for n, text in enumerate(["a", "a x y z"])]
    browser = open_page(make_report(tmp_path / "r.html", *files, "--references", corpus).as_uri()).locator(".browser")
    assert "= −33.3 R-1 (33.3 against 66.7)" in get_view(browser)["difference"]
    assert "up to 33.3" in browser.locator("h4").inner_text()


def test_scores_are_visible_and_separated_at_320_pixels(open_page, runs):
    page = open_page((runs / "report.html").as_uri(), width=320)
    get_card(page.locator(".browser"), "csss").locator("summary").click()
    for selector in ("html", ".scroll", ".summaries"):
        assert page.locator(selector).first.evaluate("node => node.scrollWidth <= node.clientWidth"), selector
    cells = page.locator(".scores tbody tr").nth(1).locator("td")
    assert cells.count() == 8 and all(cell.is_visible() for cell in cells.all())
    headings = cells.evaluate_all("all => all.map((cell) => getComputedStyle(cell, '::before').content)")
    assert [each.strip('"') for each in headings[:7]] == page.locator(".scores thead th").all_text_contents()[1:8]
    intervals = cells.locator("small").evaluate_all("""all => all.map((small) => {
        const range = new Range();
        range.selectNodeContents(small);
        const slack = small.parentNode.getBoundingClientRect().right - range.getBoundingClientRect().right;
        return [range.getClientRects().length, slack, parseFloat(getComputedStyle(small).fontSize)];
    })""")
    assert len(intervals) == 4 and all(lines == 1 and slack >= 8 and size >= 11 for lines, slack, size in intervals)
