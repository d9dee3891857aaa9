import pytest

from sumpick.text.sentences import make_document

from tests.helpers.texts import LATIN, SEPARATORS, list_sentences, make_random_text

PAPER = """A Study of Piers

Piers crack in winter (Lee, 2020). The load is $w = \\sum_{i} x_i$ here.

L = max(0, a - b) + c (2)

Figure 1: A pier at dawn. Its supports are cracked.

Pier Cracks Cost
North 3 2.5 40%

```
The code is not prose.
```

>>> load(pier)
The answer is not prose.

[![A badge](b.svg)](https://example.org) We *mend* them with ``steel`` and [care](https://example.org).

References

Ann Lee. 2020. Piers crack in the winter months. Journal of Piers.

Bo Ng and Cy Orr
2021. Steel mends them.

Appendix

We counted twice.

Lee, A. B. (2020). Piers crack in winter. Harbour Press.
"""


def test_references_captions_formulas_and_code_are_ineligible():
    document = make_document(PAPER)
    expected = ["Piers crack in winter (Lee, 2020).", "Pier Cracks Cost", "We mend them with steel and care."]
    assert list(document.sentences) == [*expected, "We counted twice."]
    assert (document.title, document.sections[-1]) == ("A Study of Piers", ("Appendix",))
    reasons = {segment.reason for segment in document.segments}
    assert reasons == {None, "title", "heading", "formula", "caption", "table", "code", "reference_entry"}
    assert PAPER[slice(*document.spans[2])] == "We *mend* them with ``steel`` and [care](https://example.org)."


@pytest.mark.parametrize(
    "ending",
    [
        "\n\nREFERENCES AND NOTES\n\nLee et al. Piers crack.",
        "\n\nСписок литературы\n\nИванов И. Мосты. М., 2020.",
        "\n\nReferences\n\nWe used these works.\n\nPiers crack in winter, by Lee (2020).",
        "\n\nReferences\n\n[1] Piers.\n\nJournal of Piers\n\nThe effect of salt on steel. Harbour Press, 2019.",
        " References Lee, A. (2020). Piers crack in winter. Ng, B. (2019). Steel mends them.",
        "\n\n1. Lee A, Ng B. Piers crack in winter. J Piers. 2020;3:1-9.",
        "\n\nNg, B. and Orr, C., 2019. Steel mends piers. Journal of Piers.",
        "\n\nLee, Ann. Piers Crack in Winter. London: Harbour Press, 2020.",
        "\n\nAnn Lee and Bo Ng. 2020. Piers crack in winter.",
        "\n\nFig. 1 Cracks in the north pier.\n\nFIG. 2. Costs.\n\nFigure 3 – Costs by year.",
        "\n\nTable 3\nCosts of each pier in the study.",
    ],
)
def test_reference_and_caption_styles_are_ineligible(ending):
    assert list_sentences(f"Piers crack.{ending}") == ["Piers crack."]


@pytest.mark.parametrize("heading", ["References", "Citation", "Literatur"])
def test_prose_under_references_heading_is_eligible(heading):
    expected = ["Send a letter.", "You need two references from employers.", "Figure 2. shows the rest."]
    assert list_sentences("\n\n".join([expected[0], heading, *expected[1:]])) == expected


def test_sentence_with_short_tex_symbol_is_eligible():
    text = r"We propose \emph{deep piers}~\citep{lee}. The load $\alpha$ must stay small. Let $w = x_{i}$ hold here."
    assert list_sentences(text) == ["We propose deep piers.", r"The load $\alpha$ must stay small."]


@pytest.mark.parametrize(
    "lines",
    [
        ["The arts (music) are funded.", "It takes O(|x|n) steps... | or fewer."],
        [
            "Hello Kitty turns fifty",
            "The cat is old.",
            "Best",
            "Selling toys",
            "The firm has earned billions from the cat, and more.",
        ],
    ],
)
def test_prose_that_resembles_boilerplate_or_mail_is_eligible(lines):
    segments = make_document("\n\n".join(lines)).segments
    assert [segment.text for segment in segments if segment.block.is_prose] == lines
    assert all(segment.block.is_heading for segment in segments if segment.reason)


@pytest.mark.parametrize(
    ("template", "label"),
    [
        ("[{}] ", "[{}] "),
        ("<{}> ", "<{}> "),
        ("{} - ", "{} - "),
        ("{} [00:00:05]: ", "{}: "),
        ("[03/05/2021, 10:02:11] {}: ", "{}: "),
        ("5/3/21, 10:02 AM - {}: ", "{}: "),
        (">> ", ""),
    ],
)
def test_speaker_label_styles_start_turns(template, label):
    turns = [("Ann", "we should mend the pier and"), ("Bob", "no we should not"), ("Ann", "why not")]
    text = "\n".join(template.format(name) + words for name, words in turns)
    assert list_sentences(text) == [label.format(name) + words for name, words in turns]


def test_text_without_prose_is_entirely_eligible():
    assert list_sentences("> All of it.\n> Is quoted.") == ["> All of it.", "> Is quoted."]


@pytest.mark.parametrize("case", [str, str.lower])
def test_sentence_never_crosses_turns(case):
    turns = [
        "Ann: so {vocalsound} we could ,",
        "[00:01:02] Grad B: yes [inaudible] and the",
        "Ann: pier is shut . Good",
    ]
    expected = ["Ann: so we could ,", "Grad B: yes and the", "Ann: pier is shut .", "Ann: Good"]
    assert list_sentences(case("\n".join(turns))) == [case(sentence) for sentence in expected]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("Ann Lee  0:03\nwe could mend the pier\nSpeaker 2 (00:09):\nyes and the ferry", ("Ann Lee: ", "Speaker 2: ")),
        ("0:03\nwe could mend the\n0:05\npier\n\n00:00:09 yes and the ferry", ("", "")),
    ],
)
def test_timestamps_are_masked_and_speaker_headers_label_turns(text, labels):
    assert list_sentences(text) == [f"{labels[0]}we could mend the pier", f"{labels[1]}yes and the ferry"]


def test_call_transcript_is_not_mail():
    lines = [
        "Good morning, everyone.",
        "Sales rose.",
        "Thank you.",
        "Ann Lee",
        "Costs fell by a tenth.",
        "Any questions?",
    ]
    assert list_sentences("\n\n".join(lines)) == [line for line in lines if line != "Ann Lee"]


def test_name_and_role_line_labels_following_paragraphs():
    text = "Ann Lee -- Chief Executive\n\nSales rose.\n\nCosts fell.\n\nBo Ng -- Analyst\n\nWhy?"
    assert list_sentences(text) == ["Ann Lee: Sales rose.", "Ann Lee: Costs fell.", "Bo Ng: Why?"]


def test_memo_headers_are_ineligible():
    assert list_sentences("MEMO\nTo: All staff\nFrom: Ann Lee\nDate: 3 May\nSubject: Review\n\nIt moves.") == [
        "It moves."
    ]


def test_transcript_turn_continues_across_paragraphs():
    text = "ANN: It shut.\n\nIt is cracked.\n\nBO: Why?\n\nANN: Storms. He said: wait.\n\nBO: Fine."
    assert list_sentences(text) == [
        *("ANN: It shut.", "ANN: It is cracked.", "BO: Why?", "ANN: Storms.", "ANN: He said: wait.", "BO: Fine.")
    ]


@pytest.mark.parametrize(
    "paragraphs",
    [
        [
            "Note: It shut.",
            "It is cracked.",
            "Warning: Keep off.",
            "Note: It is old.",
            "Warning: It is wet.",
            "Go home.",
        ],
        [*["It was late."] * 5, "Ann: Go.", "Bo: No.", "Ann: Go.", "Bo: No.", "They went home."],
    ],
)
def test_narration_has_no_speaker_label(paragraphs):
    assert list_sentences("\n\n".join(paragraphs)) == paragraphs


def test_restructured_text_is_rendered():
    text = "Piers\n=====\n\nSee :rfc:`822` and :ref:`the notes <n>`.\n\n.. note:: It shut.\n\n.. image:: a.png\n"
    assert list_sentences(text) == ["See RFC 822 and the notes.", "It shut."]


def test_restructured_text_footnotes_and_literal_markers_are_masked():
    text = "It is fast [1]_, see [CIT2002]_.\n\nRun it so::\n\n    x\n\nDone.\n\n.. [1] It was timed.\n   Twice.\n"
    assert list_sentences(text) == ["It is fast, see [CIT2002].", "Run it so:", "Done."]


def test_centered_lines_at_the_start_are_the_title():
    document = make_document(f"\n{'Pier License':^72}\n{'Version 2.0, May 2004':^72}\n\n  You may moor here.\n")
    assert (document.title, document.sentences) == ("Pier License Version 2.0, May 2004", ("You may moor here.",))


ATTRIBUTION = "On 3 May at 9:15, Bo <bo@example.org> wrote:"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"It shut.\n\nThanks,\nAnn\n\n{ATTRIBUTION}\n> Is it open?\n", ["It shut."]),
        (f"Hi Bo,\n\nIt shut.\n\n{ATTRIBUTION}\n\nIs it open?\n", ["It shut."]),
        ("Hi Bo,\n\nIt shut.\n\n-----Original Message-----\nFrom: Bo\nSent: Monday\n\nIs it open?\n", ["It shut."]),
        (f"{ATTRIBUTION}\n> Is it open?\n\nIt shut.\n", ["It shut."]),
        (
            f"A mail leaked.\n\n{ATTRIBUTION}\n\nShut it.\n\nBo resigned.\n",
            ["A mail leaked.", "Shut it.", "Bo resigned."],
        ),
    ],
)
def test_reply_without_headers_is_mail_but_a_story_is_not(text, expected):
    assert list_sentences(text) == expected


def test_segments_cover_all_visible_text():
    pieces = [
        *LATIN,
        *SEPARATORS,
        "\n> ",
        "\nAnn: ",
        "\nReferences\n",
        "\n```\n",
        "\n|a|\n|-|-|\n",
        "\nFigure 1: ",
        "=",
    ]
    for seed in range(500):
        text = ("From: a\nSubject: b\n\n" if seed % 4 == 0 else "") + make_random_text(seed, pieces)
        document = make_document(text)
        assert "".join("".join(segment.text for segment in document.segments).split()) == "".join(document.text.split())


def test_clause_number_stays_with_its_sentence():
    clauses = ['1.1. "Tenant" means the occupant.', "10.2.1. The rent is due monthly."]
    assert list_sentences("\n\n".join(clauses)) == clauses


def test_restructured_text_comment_and_fields_are_ineligible():
    text = ":Author: Ann Lee\n:Version: 1.0\n\n.. This is a comment.\n   It continues.\n\nThe pier shut.\n"
    assert list_sentences(text) == ["The pier shut."]


def test_man_page_has_headings_code_and_unpadded_sentences(segments):
    source = (
        "TIDE(1)     General Commands Manual     TIDE(1)\n\nNAME\n       tide - predict the tides\n\n"
        "SYNOPSIS\n       tide [options]\n\n"
        "DESCRIPTION\n       tide  reads  a  system-de‐\n       fined table of harbours.\n"
    )
    assert [(text, reason) for text, _, reason in segments("a.txt", source)][1:] == [
        ("NAME", "heading"),
        ("tide - predict the tides", None),
        ("SYNOPSIS", "heading"),
        ("tide [options]", "code"),
        ("DESCRIPTION", "heading"),
        ("tide reads a system-defined table of harbours.", None),
    ]


def test_heading_excludes_underline(segments):
    assert segments("a.rst", "Tides\n=====\n\nIt shut.")[0] == ("Tides", "heading", "heading")


def test_recurring_field_names_are_not_speakers(segments):
    fields = ["Added in: v1.2", "Stability: 2", "Added in: v1.4", "Stability: 1"]
    source = "".join(f"{field}\n\n" + "It predicts the tides.\n\n" * 2 for field in fields)
    assert {block_type for _, block_type, _ in segments("a.md", source)} == {"paragraph"}


def test_annotations_and_inline_markup_are_masked(sentences):
    source = "(Laughter) It is \x1b[1mnow\x1b[0m <inaudible> ~~not~~ 10\\ :sup:`6` [[Ton|tons]]."
    assert sentences("a.txt", source) == ["It is now 10⁶ tons."]
