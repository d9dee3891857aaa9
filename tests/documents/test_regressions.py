"""Regression tests for document parsing. The files in tests/data/documents are model-generated."""

import re

import pytest

from tests.documents.conftest import ALL_SENTENCES
from tests.helpers import DATA_DIRECTORY

DIRECTORY = DATA_DIRECTORY / "documents"
LEASE = "The tenant may keep pets in the flat, and the rent is 950 pounds a month."
EXPECTED = {
    "deleted-text.docx": [LEASE],
    "deleted-text.html": [
        "The monthly price of the plan is now $30 for all new customers.",
        "The offer applies to students too.",
    ],
    "deleted-text.md": ["The release is ready, and ships on Friday."],
    "inline-code.rst": ["Modules will be moved under a compression.* package.", "The old names keep working."],
    "role.rst": ["This change was proposed in the past by PEP 601."],
    "prose-table.html": [
        "This page explains our refund rules for all customers.",
        "Can I get a refund?",
        "Yes.",
        "You can get a full refund within 30 days if the goods are unused.",
        "After that we offer a credit note only.",
    ],
    "text-greater-than.txt": [
        "The trial enrolled 400 patients in March.",
        "Survival was much longer in those whose dose was > 5 mg a day than in the others.",
        "The drug was approved.",
    ],
}


@pytest.fixture
def read_sentences(cli):
    def run_command(path):
        result = cli("summarize", path, *ALL_SENTENCES)
        assert not result.err
        return result.out.splitlines()

    return run_command


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.expected")), ids=lambda path: path.stem)
def test_output_matches_expected_patterns(read_sentences, path):
    """A `+` pattern must match a sentence, and a `-` pattern must not."""
    actual = read_sentences(path.with_suffix(""))
    for line in path.read_text("utf-8").splitlines():
        assert any(re.search(line[1:], sentence) for sentence in actual) == (line[0] == "+"), line


@pytest.mark.parametrize("name", EXPECTED)
def test_output_equals_expected_sentences(read_sentences, name):
    assert read_sentences(DIRECTORY / name) == EXPECTED[name]


@pytest.mark.parametrize("name", ["quotes-mail", "quotes-headers", "divider", "job-references"])
def test_plain_text_that_resembles_mail_or_references_keeps_every_sentence(read_sentences, name):
    path = DIRECTORY / f"text-{name}.txt"
    paragraphs = [paragraph for paragraph in path.read_text().strip().split("\n\n") if paragraph.endswith(".")]
    actual = " ".join(read_sentences(path))
    assert len(paragraphs) > 1 and all(paragraph in actual for paragraph in paragraphs)


@pytest.mark.parametrize("method", ["coverage", "lead", "textrank", "lexrank", "pacsum"])
def test_selected_sentence_has_its_speaker(cli, method):
    path = DIRECTORY / "speakers.txt"
    turns = [line.partition(": ") for line in path.read_text().splitlines()]
    lines = cli("summarize", path, "--method", method, "--sentences", 3).out.splitlines()
    for speaker, _, sentence in (line.partition(": ") for line in lines):
        assert any(speaker == name and sentence in text for name, _, text in turns)
    assert len(lines) == 3


@pytest.mark.parametrize(
    ("encoding", "expected"), [("cp1254", "Erdoğan met Şahin in İzmir"), ("mac-roman", "Mr Müller paid at the café")]
)
def test_short_legacy_file_requires_encoding_flag(cli, encoding, expected):
    path = DIRECTORY / f"short-{encoding}.txt"
    assert "--encoding" in cli("summarize", path, status=2).err
    assert expected in cli("summarize", path, *ALL_SENTENCES, "--encoding", encoding).out


def test_markup_in_later_record_logs_warning(cli):
    error = cli("summarize", DIRECTORY / "late_html.jsonl").err
    assert "line 2" in error and "--markup html" in error


def test_hidden_spreadsheet_row_is_skipped(cli):
    output = cli("summarize", DIRECTORY / "hidden_row.xlsx", *ALL_SENTENCES).out
    assert "The bridge was closed" in output and "Withdrawn" not in output


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("apple_mail_en.eml", r"^Aenean quis diam urna\.$", "@|>"),
        ("new_outlook_2019_es.eml", r"^Aenean quis diam urna\.$", "@|Asunto"),
        ("drop_cap.docx", r"^Drop cap\.$", r"^rop|^D$"),
        ("no_break_hyphen_and_cr.docx", r"^line one$", "oneline"),
        ("right_to_left_01.pdf", r"^تعتبر .* الإنتاجية .* للمشكلات\.$", "اإل|األ|مشكالت"),
        ("dmca.pdf", r"Title II, .*Limitation Act,” creates .* activities\.$", r"^(Treaties Impl|Act,”)"),
    ],
)
def test_public_files_yield_complete_sentences(read_sentences, real_data, name, present, absent):
    path = real_data.parent / "cases" / "public" / name
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    actual = "\n".join(read_sentences(path))
    assert re.search(present, actual, re.MULTILINE) and not re.search(absent, actual, re.MULTILINE)
