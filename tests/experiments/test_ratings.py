"""The command that measures rating gains, and the corruptions that train the support network."""

import random

import pytest

from sumpick.experiments.corruptions import Corrupter
from sumpick.experiments.ratings import main

from tests.helpers.support import write_jsonl

DOCUMENT = "The bridge was shut on Monday. Ana Ruiz told Tom Hale that repairs will take 10 weeks and cost 3 million."
CANDIDATES = ["The bridge was shut.", "The bridge was shut on Monday.", "Repairs start on Monday."]


def test_gains_and_pair_accuracy_match_the_definition(tmp_path, capsys):
    row = {"document": DOCUMENT, "candidates": CANDIDATES}
    # Consensus selects index 1. The centered ratings are (-1, 1, 0) and (-1, -1, 2), with deviations 0.82 and 1.41.
    write_jsonl(tmp_path / "a" / "x.jsonl", [row | {"human": {"p": [1, 3, 2], "q": [0, 0, 3], "best": [9, 0, 0]}}] * 2)
    write_jsonl(tmp_path / "b" / "x.jsonl", [row | {"human": {"p": [1, 3, 2]}}])
    twins = {"candidates": [CANDIDATES[1], "The bridge was not shut on Monday."], "human": {"consistent": [1, 0]}}
    write_jsonl(tmp_path / "c" / "x.jsonl", [row | twins])
    main([str(tmp_path), "consensus", "rerank"])
    rows = [[cell.strip() for cell in line.split("|")[1:]] for line in capsys.readouterr().out.splitlines()]
    table = {label: [cell.partition(" ")[0] for cell in cells] for label, *cells in rows}
    assert [table[label][0] for label in ("a (2 pools)", "b (1 pools)", "**Mean**")] == ["+0.26", "+1.22", "+0.74"]
    assert table["a (2 pools)"][2] == "+0.71" and table["c pairs, selected"][:2] == ["50%", "100%"]


def test_record_without_ratings_is_reported_with_its_line(tmp_path, capsys):
    write_jsonl(tmp_path / "a" / "x.jsonl", [{"document": DOCUMENT, "candidates": CANDIDATES, "human": {"p": [1]}}])
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path), "consensus"])
    assert "x.jsonl, line 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("corrupt", "sentence", "expected"),
    [
        (Corrupter.flip_negation, "The bridge won't open.", "The bridge will open."),
        (Corrupter.exchange_names, "Ana Ruiz warned Tom Hale.", "Tom Hale warned Ana Ruiz."),
        (Corrupter.exchange_names, "Ana Ruiz and Tom Hale met.", "Ana Ruiz and Tom Hale met."),
        (Corrupter.exchange_numbers, "It takes 10 weeks and 3 million.", "It takes 3 weeks and 10 million."),
        (Corrupter.replace_number, "It takes 10 weeks.", "It takes 3 weeks."),
    ],
)
def test_corruption_changes_only_its_fact(corrupt, sentence, expected):
    assert corrupt(Corrupter(random.Random(0), DOCUMENT, "It has 3 lanes."), sentence) == expected
