import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from sumpick.documents import pdf

from tests.helpers import saved_as

PROSE = [
    "The harbour board voted on Monday to close the north quay for eight months while its sea wall is rebuilt.",
    "Engineers told the board that winter storms had washed out the footing along ninety metres of the wall.",
]


def make_lines(texts, x=72, y=700, size=11):
    return [(x, y - 13 * index, 1, size, text) for index, text in enumerate(texts)]


def test_hyphenated_words_are_joined_and_columns_are_read_in_order(sentences):
    left = make_lines(["The council approved the recon-", "struction of the well-", "known pier on Monday, and the"])
    right = make_lines(["Coastal Works Fund will pay for", "all of it."], x=320)
    assert sentences("a.pdf", saved_as.make_pdf_from_pages([left + right])) == [
        "The council approved the reconstruction of the well-known pier on Monday, "
        "and the Coastal Works Fund will pay for all of it."
    ]


def test_wrapped_dash_is_not_a_bullet(sentences):
    texts = ["The council says that its newly-", "mended pier, which it had to shut", "- for a week - will open again."]
    assert sentences("a.pdf", saved_as.make_pdf_from_pages([make_lines(texts)])) == [
        "The council says that its newly-mended pier, which it had to shut - for a week - will open again."
    ]


@pytest.mark.parametrize(("raised", "expected"), [("6", "10⁶"), ("-12", "10⁻¹²"), ("k", "10^k"), ("th", "10th")])
@pytest.mark.parametrize("is_deferred", [False, True])
def test_superscript_is_preserved(sentences, raised, expected, is_deferred):
    first, script, last = (
        (72, 700, 1, 11, "The tests found 10"),
        (162.5, 704, 1, 7, raised),
        (176, 700, 1, 11, "cells."),
    )
    lines = [first, last, script] if is_deferred else [first, script, last]
    assert sentences("a.pdf", saved_as.make_pdf_from_pages([lines])) == [f"The tests found {expected} cells."]


@pytest.mark.parametrize(("x", "step"), [(40, 1), (40, 5), (500, 1)])
def test_line_numbers_are_removed(sentences, x, step):
    lines = []
    for index, line in enumerate(make_lines(textwrap.wrap(" ".join(PROSE * 4), 45)), 1):
        number = [] if index % step else [(x, line[1], 1, 9, str(index))]
        lines += [*number, line] if x < 72 else [line, *number]
    assert list(dict.fromkeys(sentences("a.pdf", saved_as.make_pdf_from_pages([lines])))) == PROSE


def test_list_item_keeps_its_first_line(sentences):
    lines = []
    for index, sentence in enumerate(PROSE):
        y = 700 - 39 * index
        lines += [(72, y, 1, 11, "!"), *make_lines(textwrap.wrap(sentence, 45), x=110, y=y)]
    assert sentences("a.pdf", saved_as.make_pdf_from_pages([lines])) == [f"• {sentence}" for sentence in PROSE]


def test_page_headers_and_footers_are_kept_but_ineligible(segments):
    actual = segments("a.pdf", saved_as.make_pdf("Harbour news", PROSE, height=80))
    assert [text for text, _, reason in actual if not reason] == PROSE
    assert {reason for _, _, reason in actual} == {None, "title", "page margin", "footnote", "code", "table"}


def test_pdfium_is_called_under_lock(monkeypatch):
    read_lines, states = pdf._PageReader.read_lines, []
    monkeypatch.setattr(
        pdf._PageReader, "read_lines", lambda self: states.append(pdf._PDFIUM_LOCK.locked()) or read_lines(self)
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(pdf.parse_pdf, [saved_as.make_pdf("News", PROSE)] * 20))
    assert states and all(states) and all(result == results[0] for result in results)


def test_author_affiliation_is_ineligible(sentences):
    affiliation = [(72, 740, 1, 11, "¹Acme Inc.")]
    assert sentences("a.pdf", saved_as.make_pdf_from_pages([affiliation + make_lines(PROSE, size=9)])) == PROSE


STRIKEOUT = "/Annots[<</Subtype/StrikeOut/Rect[137 697 154 709]/QuadPoints[137 709 154 709 137 697 154 697]>>]"


@pytest.mark.parametrize(
    ("operators", "page_entries", "is_read"),
    [
        ("", "", True),
        ("1 g", "", False),
        ("137 702.8 17 0.6 re f", "", False),
        ("135 703 m 154 703 l S", "", False),
        ("", STRIKEOUT, False),
        ("1 g 135 695 20 15 re f", "", False),
        ("0 0 1 rg 135 695 20 15 re f 1 g", "", True),
        ("1 g 3 Tr", "", True),
        ("137 698 17 0.6 re f", "", True),
        ("20 703 m 590 703 l S", "", True),
    ],
    ids="plain white rectangle line annotation white-on-white white-on-blue ocr underline grid".split(),
)
def test_white_and_struck_text_is_not_read(sentences, operators, page_entries, is_read):
    items = [(72, 700, 1, 11, "Tenants may"), f"q {operators}", (135, 700, 1, 11, " not"), "Q"]
    content = saved_as.make_pdf_from_pages([[*items, (157, 700, 1, 11, "keep pets.")]], page_entries=page_entries)
    assert sentences("a.pdf", content) == [f"Tenants may {'not ' * is_read}keep pets."]


def test_fraction_bar_is_not_strikethrough(segments):
    fraction = [(110, 704.5, 1, 7, "1"), "110 702.6 4 0.4 re f", (110, 696, 1, 7, "2")]
    content = saved_as.make_pdf_from_pages([[(72, 700, 1, 11, "It takes"), *fraction, (117, 700, 1, 11, "an hour.")]])
    assert {"¹", "2"} <= set("".join(text for text, _, _ in segments("a.pdf", content)))


def test_drawn_bullets_start_list_items(sentences):
    items = ["drain the tank before the first frost", "refill it when the weather is warmer"]
    bullets = [f"62 {y} 4 4 re f" for y in (701, 688)]
    content = saved_as.make_pdf_from_pages([[*bullets, *make_lines(items)]])
    assert sentences("a.pdf", content) == [f"• {item}" for item in items]
