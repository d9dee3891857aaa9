import random

import pytest

from sumpick.records import read_records

from tests.documents.conftest import ALL_SENTENCES
from tests.helpers.support import parse_jsonl

FIRST = "Tidewatch predicts the tides."


def test_spans_point_into_source(cli, save):
    source = (
        "# Pier\nThe **pier** is [shut](http://a.b/shut.html). See `a_b` &amp; *c*\\*.\n\n> - [ ] A quoted\n>   task.\n"
    )
    (row,) = parse_jsonl(cli("summarize", save("a.md", source), *ALL_SENTENCES, "--json").out)
    assert row["summary"] == "The pier is shut.\nSee a_b & c*.\nA quoted task."
    assert [source[start:end] for start, end in row["spans"]] == [
        "The **pier** is [shut](http://a.b/shut.html).",
        "See `a_b` &amp; *c*\\*.",
        "[ ] A quoted\n>   task.",
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("See [this](http://a.b/that)\n*that* page.", ["See this that page."]),
        ("See [[Page|the wiki]] :rocket: {{< note >}} on `a[b[0]]`.", ["See the wiki on a[b[0]]."]),
        ("- It shut.\n    {{< /tip >}}", ["It shut."]),
        ("Use `a.* B` or `x? Y` here.", ["Use a.* B or x? Y here."]),
        ("It is <del>not</del> 10<sup>6</sup> or 2<sup>k</sup> ~~now~~.", ["It is 10⁶ or 2^k."]),
        ("| Key | Use |\n|-|-|\n| `a` | It sets a \\| b for you. |", ["It sets a | b for you."]),
        ("<p align='center'>It is <b>fast</b> &amp; small.<!-- No. --></p>", ["It is fast & small."]),
        ("**Ann:** Hi. It shut.\n**Bo:** No.", ["Ann: Hi.", "Ann: It shut.", "Bo: No."]),
        (
            "Hi Bo,\n\nOn 3 May at 9:15, Ann wrote:\n\n> It shut.",
            ["Hi Bo,", "On 3 May at 9:15, Ann wrote:", "It shut."],
        ),
    ],
)
def test_inline_markup_is_rendered(sentences, source, expected):
    assert sentences("a.md", source) == expected


@pytest.mark.parametrize(
    "preamble",
    [
        "# Tidewatch",
        "Tidewatch\n=========\n\n## Why use it?",
        "---\ntitle: Tides. And more.\n---\n<h1 align='center'>Tidewatch</h1>",
        "**Table of Contents**\n\n- [Install](#install)\n- [Use](#use)",
        "Table of Contents\n\n1. [Install](#install)\n\n[Docs](a) | [Blog](b)\n\n[![Build](b.svg)](c)",
    ],
)
def test_lead_starts_at_first_prose_sentence(cli, save, preamble):
    path = save("a.md", f"{preamble}\n\n{FIRST} It is small.\n")
    assert cli("summarize", path, "--method", "lead", "--sentences", 1).out == f"{FIRST}\n"


def test_document_has_title_sections_and_ineligible_text(save):
    source = (
        "# Tides\n\nOne.\n\n## Use\n\n```\nrun()\n```\n\n### Flags\n\nTwo.\n\n## Help\n\nThree.[^1]\n\n[^1]: A note."
    )
    document = next(read_records([save("a.md", source)])).to_document()
    assert (document.title, document.sections) == ("Tides", ((), ("Use", "Flags"), ("Help",)))
    assert [(segment.text, segment.reason) for segment in document.segments if not segment.block.is_prose] == [
        ("run()", "code"),
        ("A note.", "footnote"),
    ]


def test_default_summary_of_readme_states_topic_and_skips_boilerplate_sections(cli, save):
    topic = "Tidewatch is a small library that predicts the tides of any harbour."
    sections = {
        "Tidewatch": f"Sailors have always needed tide tables. {topic}",
        "Use": "The tide tables cover every harbour for a whole year. Call tide_tables() for the harbour tide tables.",
        "Installation": "The tide tables and harbour tables need a compiler for the tide library.",
        "Changelog": "### 2.0\n\n" + " ".join(f"Version {n} fixes the harbour tide tables." for n in range(9)),
    }
    readme = "".join(f"## {heading}\n\n{body}\n\n" for heading, body in sections.items())
    summary = cli("summarize", save("README.md", readme)).out
    assert topic in summary and not any(word in summary for word in ("Version", "compiler", "()"))


@pytest.mark.parametrize("seed", range(10))
def test_random_markdown_keeps_words_and_offsets(save, seed):
    rng, numbers = random.Random(seed), iter(range(1000))
    inline = ["{}", "*{}*", "__{}__", "`{}`", "[{}](u.v/w1.w2)", "[{}][r]", "<b>{}</b>", "![w9](i.png){}", "~~w8~~{}"]
    prefixes = [("", "\n"), ("> ", "\n> "), ("- ", "\n  "), ("1. ", "\n   "), ("-\t", "\n\t")]
    blocks, expected = ["[r]: http://w3.w4"], []
    for _ in range(12):
        words = [f"W{next(numbers)}" for _ in range(rng.randrange(2, 6))]
        first, continuation = rng.choice(prefixes)
        marked = [rng.choice(inline).format(word) + rng.choice([" ", " ", continuation]) for word in words[:-1]]
        blocks += [f"{first}{''.join(marked)}{words[-1]}.", rng.choice(["```\nw5.\n```", "***", "$$\nw\n$$"])]
        expected.append(" ".join(words) + ".")
    source = "\n\n".join(blocks)
    (record,) = read_records([save("a.md", source)])
    document = record.to_document()
    assert list(document.sentences) == expected == record.text.split("\n\n")
    assert document.prose == record.text and len(document.text) == len(source)
    for (start, end), sentence in zip(document.spans, expected, strict=True):
        assert all(word in source[start:end] for word in sentence.split()) and source[end - 1] == "."
        assert "\n\n" not in source[start:end]


@pytest.mark.parametrize(
    "source",
    [
        "<del>\n\nOld text.\n\n```\nold()\n```\n\n</del>\n\nIt is shut.",
        "<div hidden>\n\n<div>\n\nOld text.\n\n</div>\n\n# Old heading\n\n</div>\n\nIt is shut.",
        "<div style='opacity:0'>Old text.</div><p>It is <s>not</s> shut.</p>",
        'It is <span style="display: none">not <span>yet</span> *quite*</span> shut.',
        "<img hidden src='a.png'>\n\nIt is ~not~ shut.",
        "<s>Old text.\n\nIt is shut.",
        "---\r\n# A comment\r\ntags:\r\n- Old text.\r\n\r\nlast update: 1\r\n---\r\nIt is shut.",
    ],
)
def test_hidden_text_and_front_matter_are_not_read(segments, source):
    assert segments("a.md", source) == [("It is shut.", "paragraph", None)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("---\n\nIt shut.\n\n---\n\nIt opened.", ["It shut.", "It opened."]),
        ("---\n\nNote: it shut.\n\n---\n\nIt opened.", ["Note: it shut.", "It opened."]),
        ("<p>\n  <i>It is fast.</i>\n  <br/>\n  <a href='a'>About</a>\n</p>", ["It is fast."]),
        ("<div><h1>Foo</h1>Foo is fast.</div>", ["Foo is fast."]),
        ("<details>\n<summary>More</summary>\nIt shut.\n</details>", ["It shut."]),
        ("<table><tr><td>7</td><td>The pier shut on Monday.</td></tr></table>", ["The pier shut on Monday."]),
        ('!!! note "Careful"\n\n    It is *shut*.\n\nIt opened.\n\n    run()', ["It is shut.", "It opened."]),
        (
            "Use List<String> if x<y and y>z, for ~5 to ~10 items.",
            ["Use List<String> if x<y and y>z, for ~5 to ~10 items."],
        ),
    ],
)
def test_visible_prose_is_eligible(sentences, source, expected):
    assert sentences("a.md", source) == expected
