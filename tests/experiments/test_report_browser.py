"""The report in headless Chromium, opened from a file with the network disabled."""

import base64
import io
import itertools
import shutil
from urllib.parse import urlencode

import numpy as np
import pytest
from matplotlib.image import imread

from sumpick.experiments.report import examples
from sumpick.experiments.report.curves import plot_training

from tests.helpers.browser import check_visibility, get_browsers, get_card, get_highlighted, get_view
from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_reports import (
    MARKUP,
    make_csss,
    make_logged_run,
    make_method,
    make_report,
    make_runs,
    parse_browser_data,
    select_generated_candidate,
    select_scattered_sentences,
)

pytestmark = pytest.mark.slow

ARABIC = "BBC قالت إن الجسر أغلق أمام السيارات اليوم."
SPECIAL_ID = "<b>a&b=c;d #%+ é</b>"
LONG = [f"Line {n} tells of the harbour, the weather and the boats that came in on that day." for n in range(80)]
NEWS = read_sample("test")[:6]
OTHERS = [
    {"id": "long", "document": LONG, "summary": LONG[40]},
    {"id": SPECIAL_ID, "document": [MARKUP, "A plain one."], "summary": MARKUP},
    {"id": "arabic", "document": [ARABIC, "Al Jazeera English قالت.", "وقال المجلس إنه سيفتح غدا."], "summary": ARABIC},
    {"id": "quote", "document": ["سلام is the word that they used for peace.", "It was late."], "summary": "Peace."},
    *NEWS[:2],  # the same ids occur in both corpora
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Path of a report with two corpora and a training curve."""
    directory = tmp_path_factory.mktemp("report")
    systems = {"lead": make_method("lead"), "csss": make_csss(), "pairs": make_csss(2)}
    systems["textrank"] = make_method("textrank")
    make_runs(directory / "news", "news", NEWS, systems)
    systems = {"lead-3": make_method("lead"), "<u>writer": select_generated_candidate}
    systems |= {"scattered": select_scattered_sentences, "short": make_csss()}
    make_runs(directory / "others", "others", OTHERS, systems)
    losses = ((n, 1 / n**0.2 if n < 80_000 else "nan") for n in range(100, 100_001, 100))
    make_logged_run(directory / "others" / "trained", losses)
    return make_report(directory / "report.html", directory / "news", directory / "others")


@pytest.fixture
def visit(open_page, report):
    """`open_page`, with the URL of `report` as the default."""
    return lambda url=None, **options: open_page(url or report.as_uri(), **options)


def test_url_restores_document_and_systems_in_new_page(visit):
    page = visit()
    news, others = get_browsers(page)
    initial = get_view(news)
    others.locator(".system-a").select_option("scattered")
    others.locator(".system-b").select_option("<u>writer")
    others.locator(".order").select_option("loss")
    for id in (NEWS[1]["id"], SPECIAL_ID):
        others.locator(".search").fill(id)
        expected = get_view(others)
        assert (expected["id"], expected["system-a"], expected["system-b"]) == (id, "scattered", "<u>writer")
        assert others.locator("h4 a").evaluate("link => link.href") == page.url
        fresh = get_browsers(visit(page.url))
        assert list(map(get_view, fresh)) == [initial, expected]
        assert set(check_visibility(fresh[1].locator(".highlighted"))) == {True}


def test_reload_and_history_navigation_restore_every_view(visit):
    page = visit()
    news, others = get_browsers(page)
    views = [[get_view(news), get_view(others)]]
    for action in (
        lambda: news.locator(".order").select_option("gain"),
        lambda: news.locator(".system-b").select_option("textrank"),
        lambda: news.locator(".search").press_sequentially("the"),
        lambda: news.locator(".next").click(),
        lambda: others.locator(".next").click(),
        lambda: get_card(others, "scattered").locator("button").click(),
    ):
        action()
        views.append([get_view(news), get_view(others)])
        assert views[-1] != views[-2]
    page.click("nav a[href='#training']")
    views.append(views[-1])
    page.reload()
    assert [get_view(news), get_view(others)] == views[-1]
    page.goto("about:blank")
    for view in reversed(views):
        page.go_back()
        assert [get_view(news), get_view(others)] == view
    page.go_forward()
    assert [get_view(news), get_view(others)] == views[1]


def test_changing_compared_systems_preserves_document(visit, report):
    data = parse_browser_data(report.read_text(encoding="utf-8"))[0]
    a, b = ([system["key"] for system in data["systems"]].index(name) for name in ("textrank", "csss"))
    gaps = {e["id"]: round(e["outputs"][a]["quality"] - e["outputs"][b]["quality"], 1) for e in data["examples"]}
    news, _ = get_browsers(visit(corpus="news", a="textrank", b="csss"))
    for order, extreme in (("gain", max), ("loss", min)):
        news.locator(".order").select_option(order)
        view = get_view(news)
        assert view["id"] == extreme(gaps, key=gaps.get)
        assert f"= {gaps[view['id']]:+.1f} R-1".replace("= -", "= −") in view["difference"]
    assert news.locator(".system button bdi").all_inner_texts()[:2] == ["textrank", "csss"]
    news.locator(".next").click()
    before = get_view(news)
    for name in ("lead", "csss", "textrank"):
        get_card(news, name).locator("button").click()
        assert (
            get_view(news) | {"highlight-label": ""} == before | {"highlight-label": ""}
            and f"choice of {name} " in get_view(news)["highlight-label"]
        )
        rows = {row["id"]: row["summary"] for row in read_jsonl(report.parent / "news" / name / "predictions.jsonl")}
        assert news.locator(".highlighted .text").all_inner_texts() == rows[before["id"]].split("\n")
    news.locator(".system-a").select_option("lead")
    news.locator(".system-b").select_option("textrank")
    assert get_view(news)["id"] == before["id"]


def test_search_highlights_matches_in_generated_summary(visit):
    _, others = get_browsers(visit(corpus="others"))
    count = len("\n".join(LONG))
    for query, marks in (
        (f"OVER  {count} roofs.", [f"over {count} roofs."]),
        (f"{count} zeppelin", ["Zeppelin", str(count)]),
    ):
        others.locator(".search").fill(query)
        assert (get_view(others)["id"], get_view(others)["counter"]) == ("long", "1 of 1")
        matches = get_card(others, "<u>writer").locator("p mark")
        assert matches.all_inner_texts() == marks and all(check_visibility(matches))
    others.locator(".search").fill("Line 33 ")
    assert check_visibility(others.locator(".document mark, .highlighted")) == [True] * (
        1 + len(get_highlighted(others))
    )
    others.locator(".search").fill("(.* [nothing\\")
    assert get_view(others)["counter"] == "No match" and "holds these words" in get_view(others)["notices"]


def test_omitted_document_shows_notice(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "MAX_EXAMPLES", 2)
    monkeypatch.setattr("sumpick.experiments.report.page.MAX_EXAMPLE_BYTES", 2000)
    documents = {"huge": LONG, "small": ["It was 17."], "17": ["One."], "a-long-name": ["One."]}
    records = [{"id": id, "document": document, "summary": "One."} for id, document in documents.items()]
    corpus = write_jsonl(tmp_path / "corpus.jsonl", records)
    url = make_report(tmp_path / "report.html", corpus, "--references", corpus).as_uri()
    page = visit(url, id="17")
    (browser,) = get_browsers(page)
    assert "at most 2 documents" in get_view(browser)["notices"] and not get_view(browser)["id"]
    for query, reason, expected_id in [
        ("huge", "no room", ""),
        ("17", "at most 2 documents", "small"),
        ("long-name", "“a-long-name” counts in the scores", ""),
        ("harbour", "the 3 documents left out", ""),
    ]:
        browser.locator(".search").fill(query)
        assert reason in get_view(browser)["notices"] and get_view(browser)["id"] == expected_id
    page.goto(f"{url}#id=nobody")
    assert "was not among those tested" in get_view(browser)["notices"]
    browser.locator(".next").click()
    assert (get_view(browser)["id"], get_view(browser)["notices"]) == ("small", "")


@pytest.mark.parametrize("width", [1280, 360])
def test_selected_sentences_are_visible_and_labelled_by_system(visit, width):
    page = visit(width=width, corpus="others", id="long", a="scattered")
    _, others = get_browsers(page)
    assert get_highlighted(others) == [10, 40, 70] and all(check_visibility(others.locator(".highlighted")))
    assert get_view(others)["highlight-label"] == "Highlighted: the choice of scattered (sentences 11, 41, 71)"
    assert page.evaluate("document.documentElement.scrollWidth") == width
    others.get_by_role("button", name="Show sentences 12 to 40").click()
    assert others.locator(".sentence").nth(20).is_visible()
    others.locator(".system-a").select_option("<u>writer")
    assert "the closest sentences to <u>writer" in get_view(others)["highlight-label"]
    assert get_highlighted(others)[-1] == 79 and all(check_visibility(others.locator(".highlighted")))


def test_tie_is_explained_and_candidate_list_remains_expanded(visit, report):
    page = visit(corpus="news", order="place", a="csss")
    news, _ = get_browsers(page)
    csss_card = get_card(news, "csss")
    csss_card.locator("summary").click()
    for row in read_jsonl(report.parent / "news" / "csss" / "details.jsonl")[:3]:
        winner = row["candidates"].pop(row["chosen"])
        (partner,) = (each for each in row["candidates"] if each["score"] == pytest.approx(winner["score"]))
        names = [", ".join(str(i + 1) for i in each["sentences"]) for each in (winner, partner)]
        assert csss_card.locator(".explanation").is_visible()
        explanation = csss_card.locator(".explanation").inner_text()
        assert f"winner is sentences {names[0]}," in explanation and f"ties with sentences {names[1]}." in explanation
        assert "always a tie" in explanation and "the pruner prefers" in explanation
        assert csss_card.locator("td:nth-child(2)").all_inner_texts()[:3] == ["winner", "tied", ""]
        csss_card.locator("tr.tied").focus()
        assert (
            get_highlighted(news) == partner["sentences"] and "a candidate of csss" in get_view(news)["highlight-label"]
        )
        page.keyboard.press("ArrowRight")
        assert "the choice of csss" in get_view(news)["highlight-label"]
    csss_card.locator("tr.tied").hover()
    assert "a candidate of csss" in get_view(news)["highlight-label"]
    page.mouse.move(0, 0)
    assert "the choice of csss" in get_view(news)["highlight-label"]


def test_score_gaps_and_ineligible_candidates_are_explained(visit, report):
    rows = read_jsonl(report.parent / "news" / "pairs" / "details.jsonl")
    page = visit(corpus="others", id="arabic")
    news, others = get_browsers(page)
    explanation = get_card(others, "<u>writer").locator(".explanation").text_content()
    assert "0.7500. That is 0.2500 above the next. 1 candidate cannot win, being blank." in explanation
    assert (
        "No candidate has a score, as every two share"
        in get_card(others, "short").locator(".explanation").text_content()
    )
    # With `sentences=2`, three-sentence candidates are ineligible and serve only as pair partners.
    for row in rows:
        for candidate in row["candidates"]:
            candidate["eligible"] = len(candidate["sentences"]) == 2
    run = shutil.copytree(report.parent / "news" / "pairs", report.parent / "asked" / "pairs")
    write_jsonl(run / "details.jsonl", rows)
    page.goto(make_report(run / "report.html", run.parent).as_uri())
    assert (
        "10 candidates cannot win, being not of the length"
        in get_card(news, "pairs").locator(".explanation").text_content()
    )


def test_arrow_keys_navigate_visible_corpus(visit):
    page = visit()
    news, others = get_browsers(page)
    for key in ("ArrowLeft", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft", "Shift+ArrowRight"):
        page.keyboard.press(key)
    assert (get_view(news)["counter"], get_view(others)["counter"]) == ("3 of 6", "1 of 6")
    others.evaluate("root => root.scrollIntoView()")
    for _ in range(3):  # key repeat
        page.keyboard.down("ArrowRight")
    page.keyboard.up("ArrowRight")
    page.reload()
    assert (get_view(news)["counter"], get_view(others)["counter"]) == ("3 of 6", "4 of 6")
    others.locator(".search").press("ArrowLeft")
    assert get_view(others)["counter"] == "4 of 6"
    others.locator(".search").press("Enter")
    button = get_card(others, "short").locator("button")
    button.press("Enter")
    assert "choice of short" in get_view(others)["highlight-label"] and get_view(others)["counter"] == "5 of 6"
    page.keyboard.press("ArrowRight")
    assert get_view(others)["counter"] == "6 of 6" and button.evaluate("button => button === document.activeElement")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_page_and_plots_apply_color_scheme(visit, scheme):
    page = visit(scheme=scheme)
    for selector in (".browser", "figure img"):
        brightness = imread(io.BytesIO(page.locator(selector).first.screenshot()))[..., :3].mean(axis=2)
        background = np.median(brightness)
        assert background < 0.2 if scheme == "dark" else background > 0.9
        assert (abs(brightness[-brightness.shape[0] // 8 :] - background) > 0.45).any()  # caption or axis label pixels


def test_text_direction_follows_majority_of_words(visit):
    page = visit(corpus="others", id="arabic", a="lead-3")
    _, others = get_browsers(page)
    texts = others.locator(".document .text, .reference .text, .focused p.text")
    directions = "all => all.map((text) => getComputedStyle(text).direction)"
    assert texts.evaluate_all(directions) == ["rtl"] * 5
    others.locator(".search").fill("quote")
    assert texts.evaluate_all(directions) == ["ltr"] * 4


def test_step_tick_labels_do_not_overlap(chromium, tmp_path):
    page = chromium.new_page(offline=True)
    for last in (9_000, 90_000, 100_000, 900_000, 30_000_000):
        plot = plot_training("run", make_logged_run(tmp_path / str(last), [(1, 2.0), (last, 0.001)]))
        page.set_content(base64.b64decode(plot.image.partition(",")[2]).decode())
        labels = page.locator("[id^=xtick] text")
        boxes = labels.evaluate_all("all => all.map((label) => label.getBoundingClientRect().toJSON())")
        assert len(boxes) > 1 and all(one["right"] + 6 < other["left"] for one, other in itertools.pairwise(boxes))
        assert last != 100_000 or labels.all_text_contents()[-1] == "100,000"
    page.close()


def test_corpus_and_url_text_is_escaped(visit, report):
    page = visit(corpus="others", id=SPECIAL_ID, search="<img src=x")
    _, others = get_browsers(page)
    assert get_view(others)["id"] == SPECIAL_ID and others.locator(".document mark").inner_text() == "<img src=x"
    assert others.locator(".document .text").first.inner_text() == others.locator(".reference p").inner_text() == MARKUP
    assert MARKUP in get_card(others, "<u>writer").locator("td.text").all_text_contents()
    names = ("id", "a", "b", "highlight", "order", "search", "copy")
    for view, quotes in [
        (urlencode({"corpus": "others"} | dict.fromkeys(names, MARKUP)), 4),
        (urlencode({"corpus": MARKUP}), 1),
        ("corpus=others&order=constructor&copy=-1&id=long&search=%E0%A4%A;;=", 0),
    ]:
        page.goto(f"{report.as_uri()}#{view}")
        assert page.locator(".note bdi").all_inner_texts() == [MARKUP] * quotes
        assert page.title().endswith("sumpick") and not page.locator(".browser img, .note img, main u").count()
    assert (get_view(others)["id"], get_view(others)["order"]) == ("long", "spread")


def test_all_references_are_rendered_and_searchable(visit, report, tmp_path):
    page = report.read_text(encoding="utf-8").replace('"references":["Peace."]', '"references":["Peace.","Calm."]')
    (tmp_path / "several.html").write_text(page, encoding="utf-8")
    _, others = get_browsers(visit((tmp_path / "several.html").as_uri(), corpus="others", search="calm."))
    assert others.locator(".reference").all_text_contents() == ["Reference 1 of 2Peace.", "Reference 2 of 2Calm."]


def test_url_disambiguates_duplicate_corpus_names_and_ids(visit, tmp_path):
    duplicates = [record | {"id": "twin"} for record in NEWS[:2]]
    directories = [
        make_runs(tmp_path / str(n), "news", r, {"lead": make_method("lead")})
        for n, r in enumerate([NEWS[:1], duplicates])
    ]
    page = visit(make_report(tmp_path / "report.html", *directories).as_uri())
    get_browsers(page)[1].locator(".next").click()
    assert [get_view(browser)["counter"] for browser in get_browsers(visit(page.url))] == ["1 of 1", "2 of 2"]
