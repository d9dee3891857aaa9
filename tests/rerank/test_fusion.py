"""`--method fuse`. All texts are model-written."""

import itertools
import random

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.coverage.beam import search_beams
from sumpick.coverage.expectation import Shortlist
from sumpick.text.pronouns import find_common_words, needs_antecedent
from sumpick.text.words import tokenize_words

from tests.helpers.support import parse_jsonl, write_jsonl

STORY = (
    "The Elm Street bridge was shut on Monday after engineers found cracks in three of its beams. Mayor Ana Ruiz said "
    "that repairs will take ten weeks. She apologized to drivers, who must use the ring road. Engineer Tom Hale warned "
    "that heavy trucks caused the damage. He has asked the council for a weight limit. The weather was mild."
)
CLOSURE = "The Elm Street bridge was shut on Monday after engineers found cracks."
PARAPHRASE = "Cracks have shut the bridge on Elm Street."
REPAIRS, APOLOGY = "Mayor Ana Ruiz said repairs will take ten weeks.", "She apologized to drivers."
CAUSE, LIMIT = "Tom Hale warned that heavy trucks caused the damage.", "He has asked the council for a weight limit."
WEATHER = "The weather was mild."
REFUSAL = "I'm sorry, but I can't summarize this text."


def fuse(candidates, text=STORY):
    return Summarizer.of("fuse")(text, candidates)


def test_command_combines_sentences_of_different_candidates(cli, tmp_path):
    candidates = [f"{CLOSURE} {CAUSE}", f"Here is a summary:\n- {PARAPHRASE}\n- {REPAIRS}", f"{REPAIRS} {CAUSE}"]
    candidates += [REFUSAL] * 4
    file = write_jsonl(tmp_path / "a.jsonl", [{"document": STORY, "candidates": candidates}])
    (row,) = parse_jsonl(cli("summarize", file, "--method", "fuse", "--json").out)
    assert row["summary"].split("\n")[:2] in ([CLOSURE, REPAIRS], [CLOSURE, CAUSE])
    assert REPAIRS in row["summary"].split("\n") and PARAPHRASE not in row["summary"]
    assert row["candidates"][row["index"]] == row["summary"] and 0.5 < row["support"][row["index"]] <= 1


@pytest.mark.parametrize("seed", range(12))
def test_random_pools_keep_antecedents_repeat_nothing_and_ignore_order(seed):
    rng = random.Random(seed)
    groups = [[CLOSURE], [PARAPHRASE], [REPAIRS, APOLOGY], [CAUSE, LIMIT], [WEATHER], [REPAIRS]]
    pool = [" ".join(itertools.chain(*rng.sample(groups, rng.randint(1, 3)))) for _ in range(rng.randint(2, 6))]
    pool += [LIMIT, APOLOGY] * 3
    lines = fuse(pool).summary.split("\n")
    assert set(lines) <= set(itertools.chain(*groups)) and not {CLOSURE, PARAPHRASE} <= set(lines)
    for previous, line in itertools.pairwise([None, *lines]):
        assert previous == {APOLOGY: REPAIRS, LIMIT: CAUSE}.get(line, previous)
    trigrams = [words[i : i + 3] for words in map(tokenize_words, lines) for i in range(len(words) - 2)]
    assert len(set(map(tuple, trigrams))) == len(trigrams)
    assert fuse(rng.sample(pool, len(pool))).summary.split("\n") == lines


@pytest.mark.parametrize("false", [REPAIRS.replace("will", "will not"), REPAIRS.replace("ten", "40")])
def test_false_sentence_of_the_majority_is_left_out(false):
    lines = fuse([f"{CLOSURE} {false}"] * 5 + [f"{CLOSURE} {REPAIRS}"]).summary.split("\n")
    assert lines == [CLOSURE, REPAIRS]


def test_inline_preamble_keeps_its_sentence():
    assert fuse([f"Here is a summary: {CLOSURE} {REPAIRS}"]).summary.split("\n")[0] == CLOSURE


def test_opening_sentences_follow_the_document_order():
    late = "An engineer warned that heavy trucks caused the damage."
    summary = fuse([f"{late} {REPAIRS} {APOLOGY}", f"{CLOSURE} {REPAIRS} {APOLOGY}"]).summary
    assert summary.split("\n")[:2] == [CLOSURE, late]


def test_cut_off_sentence_is_left_out():
    assert fuse([f"{CLOSURE} Mayor Ana Ruiz said that repairs will take"] * 2).summary == CLOSURE


def test_pool_without_a_usable_sentence_is_reranked():
    assert fuse(["Elm Street bridge shut for ten weeks", REFUSAL]).summary == "Elm Street bridge shut for ten weeks"
    selection = fuse([REFUSAL, ""])
    assert selection.summary == "" and "refusal" in selection.reason


def test_other_languages_keep_each_sentence_after_its_predecessor():
    first, second = "Der Stadtrat tagte gestern.", "Er sperrt die Brücke für zehn Wochen."
    text = f"Die Brücke hat Risse. Die Brücke bleibt zehn Wochen gesperrt. {first} {second}"
    lines = fuse([f"{first} {second}", f"Die Brücke hat Risse. {first} {second}"], text).summary.split("\n")
    assert lines[lines.index(second) - 1] == first


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("He resigned on Monday.", True),
        ("Police said he had left.", True),
        ("In Leeds, she won again.", True),
        ("Meanwhile, she denied it.", True),
        ("Finally, it reopened.", True),
        ("Chelsea signed him.", True),
        ("This will cost more.", True),
        ("The mayor thanked them.", True),
        ("Ana Ruiz said she would resign.", False),
        ("The driver said his brakes failed.", False),
        ("The council changed its rules.", False),
        ("This week, IT staff said they would strike.", False),
    ],
)
def test_needs_antecedent(sentence, expected):
    assert needs_antecedent(sentence, find_common_words("The police came.")) is expected


@pytest.mark.parametrize("seed", range(10))
def test_beam_search_with_conflicts_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 2, (6, 20))
    rows, columns = counts.nonzero()
    zeros, entries = np.zeros(6), (rows, columns, counts[rows, columns])
    shortlist = Shortlist(np.arange(6), counts.sum(1), zeros, zeros, *entries, rng.random(20), np.full(20, 0.3))
    upper = np.triu(rng.random((6, 6)) < 0.4, 1)
    conflicts = np.eye(6) + upper + upper.T

    def score_masks(masks):
        return shortlist.compute_matches(masks) / (masks @ shortlist.lengths + 40)

    subsets = np.array(list(itertools.product((0.0, 1.0), repeat=6)))
    allowed = np.array([mask for mask in subsets if mask @ upper @ mask == 0])
    ((masks, _),) = search_beams([shortlist], [40], [6], 64, conflicts[None] > 0)
    masks = masks.astype(float)
    assert all(mask @ upper @ mask == 0 for mask in masks)
    assert score_masks(masks).max() == pytest.approx(score_masks(allowed).max())
