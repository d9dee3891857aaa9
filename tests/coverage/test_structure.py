"""Tests of the light model's structure features, and of the default summaries of structured documents."""

import random
import zlib

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.coverage.batch import DocumentBatch
from sumpick.coverage.structure import STRUCTURE_COLUMNS, compute_structure, find_notices, has_outline
from sumpick.documents import parse_document
from sumpick.documents.builder import build_document
from sumpick.experiments.prose_lead import create_prose_lead
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms
from sumpick.text.words import get_word_tokenizer, tokenize_words

DESCRIPTION = "Tidewatch is a command-line tool that predicts the height of the tide at any harbour from past readings."
README = f"""# Tidewatch

WARNING: version 2 drops support for older Tidewatch databases.

{DESCRIPTION}

## Installation

Tidewatch needs a compiler. That should be enough to install Tidewatch locally.

## Options

The cache is cleared daily. The default timeout of the tide server is ten seconds.

## License

The MIT license applies to Tidewatch.
"""
PROPOSAL = """# Cache the readings

- Author: A. Writer
- Created: 2 May

## Motivation

Every prediction downloads a year of readings from the harbour server. The server rejects clients that do so too often.

## Summary

Store the readings of each harbour on disk, and download only the newer ones.

## Design

Each harbour has one file. A lock protects the file from concurrent writers.
"""


def parse_markdown(text):
    return build_document(parse_document(text, "markdown", "test"))


def compute_tables(document):
    arrays = compute_structure(
        DocumentBatch([document], [compute_terms(document)], ["english"]), [get_word_tokenizer([""])]
    )
    return arrays | {name: arrays[name].reshape(-1, count) for name, count in STRUCTURE_COLUMNS.items()}


@pytest.mark.parametrize("seed", range(10))
def test_heading_keys_match_section_paths(seed):
    rng, words = random.Random(seed), ["tide", "harbour", "ferry", "storm", "pier"]
    headings = [f"{'#' * rng.randint(2, 5)} {' '.join(rng.sample(words, 2))}" for _ in range(8)]
    blocks = [*headings, *["The pier is shut. It opens in May."] * 8, "```\ncode\n```"]
    document = parse_markdown("\n\n".join(rng.sample(blocks, len(blocks))))
    tables = compute_tables(document)
    section_keys = np.split(tables["heading_keys"], tables["heading_lengths"].cumsum()[:-1])
    expected = [[zlib.crc32(word.encode()) for word in tokenize_words(" ".join(path))] for path in document.sections]
    assert [section_keys[section].tolist() for section in tables["sections"]] == expected
    assert len(tables["sentence_structure"]) == 16 and np.isfinite(tables["sentence_structure"]).all()


def test_leading_notice_does_not_change_features_of_first_sentence():
    without_notice = "\n".join(line for line in README.split("\n") if "WARNING" not in line)
    actual, expected = (compute_tables(parse_markdown(text))["sentence_structure"] for text in (README, without_notice))
    assert actual[1].tolist() == expected[0].tolist() != actual[0].tolist()


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Copyright (C) 2020 The Harbour Trust.", True),
        ("For more details, read the manual.", True),
        ("I hope you had a good weekend.", True),
        ("Police issued an arrest warrant on Monday.", False),
        ("Thanks to a new pump, the dock drains in an hour.", False),
        ("Seeds are planted in May.", False),
    ],
)
def test_notice_detection(sentence, expected):
    assert find_notices([sentence]).tolist() == [expected]


@pytest.mark.parametrize("markup", ["markdown", None])
def test_readme_summary_is_its_description_without_details(markup):
    assert Summarizer.of()(README, markup=markup).summary == DESCRIPTION


def test_summary_section_is_selected_over_earlier_prose():
    assert Summarizer.of()(PROPOSAL, markup="markdown").summary.startswith("Store the readings")


def test_tight_budget_truncates_main_point_instead_of_selecting_detail():
    summary = Summarizer.of(words=12)(README, markup="markdown").summary
    assert DESCRIPTION.startswith(summary) and len(summary.split()) >= 10


@pytest.mark.parametrize(("marker", "expected"), [("", False), ("## ", True)])
def test_sparse_inferred_headings_are_no_outline(marker, expected):
    paragraph = "The pier was shut on Monday. " * 20
    document = make_document(f"{paragraph}\n\n{marker}Read More\n\n{paragraph}\n\n{marker}Share This\n\n{paragraph}")
    assert sum(block.is_heading for block in document.blocks) == 2
    assert has_outline(document) == compute_tables(document)["sections"].any() == expected


def test_prose_lead_skips_metadata_list():
    (selection,) = create_prose_lead(1).select([parse_markdown(PROPOSAL)])
    assert selection.summary.startswith("Every prediction")
