"""The default re-ranker's support, its rejections, and its adaptation to the pool. All texts are model-written."""

import random
from pathlib import Path

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.experiments.ratings import read_rated_corpora
from sumpick.rerank.support import read_support_weights, score_sentences, split_candidate
from sumpick.storage.bundled import BUNDLED_RERANKER_DIRECTORY
from sumpick.systems.serialization import load_system
from sumpick.text.sentences import make_document

from tests.helpers.tiny_encoders import read_sample

TWINS = read_rated_corpora(Path(__file__).parents[1] / "data" / "twins" / "development")
STORY = (
    "The Elm Street bridge was shut on Monday after engineers found cracks in three of its beams. Mayor Ana Ruiz said "
    "that repairs will take ten weeks. Drivers must use the ring road, which adds four miles. Engineer Tom Hale warned "
    "that heavy trucks caused the damage. The council will not charge tolls on the ring road."
)
FAITHFUL = "Cracked beams have closed a bridge for ten weeks, according to Ana Ruiz."
KEYWORDS = "bridge Elm Street cracks beams shut Monday engineers repairs weeks Ruiz drivers"
UNRELATED = "The home team won the final with a late goal, and the fans sang all night."


def rerank(candidates, text=STORY):
    return Summarizer.of("rerank")(text, candidates)


@pytest.mark.parametrize(
    ("faithful", "twin"),
    [
        ("The bridge was closed on Monday.", "The bridge was not closed on Monday."),
        ("The ring road will have no tolls.", "The ring road will have tolls."),
        ("Tom Hale blamed heavy trucks for the damage.", "Ana Ruiz blamed heavy trucks for the damage."),
        (
            "Three beams are cracked, and repairs need ten weeks.",
            "Ten beams are cracked, and repairs need three weeks.",
        ),
    ],
)
@pytest.mark.parametrize("copies", [1, 15])
def test_faithful_candidate_outscores_any_number_of_twins(faithful, twin, copies):
    selection = rerank([faithful, *[twin] * copies])
    assert selection.index == 0 and selection.support[0] > selection.support[1]


@pytest.mark.parametrize(("corruption", "minimum"), [("negation", 0.85), ("entity", 0.75), ("number", 0.75)])
def test_accuracy_on_development_twins_does_not_regress(corruption, minimum):
    rows = TWINS[corruption]
    selections = Summarizer.of("rerank")([row["document"] for row in rows], [row["candidates"] for row in rows])
    assert np.mean([selection.index == 0 for selection in selections]) >= minimum


def test_paraphrase_outscores_keywords_and_refusals():
    for row in TWINS["number"]:
        faithful = row["candidates"][0]
        words = [word.strip(".,:") for word in row["document"].split() if len(word) > 5][:12]
        junk = [
            " ".join(words),
            ", ".join(words),
            "\n".join(words),
            "Sure! Here is a summary:",
            "I can't help with that.",
        ]
        assert rerank([faithful, *junk, *junk], row["document"]).index == 0, row["id"]


@pytest.mark.parametrize(
    "text",
    [
        "bridge, cracks, repairs",
        "- bridge\n- cracks\n- ring road\n- repairs",
        "1. Elm Street bridge\n2. Cracks\n3. Ring road\n4. Tolls",
        "#bridge #cracks #repairs #tolls",
        "Bridge. Cracks. Repairs. Ten weeks.",
        "Keywords: Elm Street, bridge, cracks, cause of damage",
        "Elm Street bridge; three beams; ten weeks of repairs; the ring road; heavy trucks",
    ],
)
def test_keyword_list_is_rejected(text):
    assert "list of words: 1" in rerank([text]).reason


@pytest.mark.parametrize("prefix", ["Here is a summary:\n\n", "Sure! Summary: ", "## Summary\n", "**Key points**\n1. "])
def test_chat_keeps_support_and_ranks_between_clean_copy_and_false_twin(prefix):
    text = "The bridge was shut on Monday. Repairs will take ten weeks."
    selection = rerank([text, prefix + text, text.replace("ten", "nine"), text.replace("was", "was not")])
    assert selection.scores[0] > selection.scores[1] > max(selection.scores[2:])
    assert selection.support[1] == pytest.approx(selection.support[0])


def test_headline_has_high_support_in_either_case():
    headline = "Elm Street bridge shut after cracks found"
    title_support, sentence_support = rerank([headline.title(), headline]).support
    assert title_support == sentence_support > 0.5


def test_pool_without_acceptable_candidate_gives_empty_summary_and_reasons():
    selection = rerank([KEYWORDS, UNRELATED, "I cannot summarize this."])
    assert (selection.summary, selection.support) == ("", (0, 0, 0))
    assert all(reason in selection.reason for reason in ("list of words: 1", "unrelated", "refusal: 1"))


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        (STORY, "Motorists face a lengthy detour while a damaged crossing is mended."),
        (STORY, "Le pont d'Elm Street est fermé pendant dix semaines, selon Ana Ruiz."),
        (STORY, "Bridge shut Monday, repairs ten weeks, ring road free."),
        (STORY, "* Bridge shut Monday\n* Cracks in three beams\n* Repairs: ten weeks"),
        (STORY, "Ruiz, Hale, Council blame heavy trucks"),
        (STORY, "Bridge closed, repairs needed, drivers diverted"),
        ("We have run out of milk and eggs, and the bread is stale.", "Buy milk, eggs, bread."),
        (STORY, "Elm Street bridge shut for ten weeks after cracks found"),
        ("Die Brücke ist seit Montag gesperrt, weil Prüfer Risse fanden.", "Wegen Schäden bleibt der Übergang zu."),
        ("Jembatan itu ditutup sejak Senin karena retak parah.", "Jembatan retak parah ditutup sejak Senin."),
        ("大桥周一关闭。维修需要十周。", "大桥因维修关闭十周。"),
    ],
)
def test_faithful_summary_is_not_rejected(text, summary):
    assert rerank([summary], text).summary == summary


@pytest.mark.parametrize("seed", range(3))
def test_support_depends_only_on_candidate_and_document(seed, monkeypatch):
    rng, records = random.Random(seed), read_sample("train")
    record = rng.choice(records)
    texts = [*record["candidates"], record["summary"], rng.choice(records)["summary"], "not " * 50, "", "..."]
    together = rerank(texts, record["document"]).support
    monkeypatch.setattr("sumpick.rerank.support._BATCH_SIZE", 1)
    assert together == pytest.approx([rerank([text], record["document"]).support[0] for text in texts], abs=1e-8)
    assert all(0 <= value <= 1 for value in together)


def test_sentence_support_locates_the_false_sentence():
    weights = read_support_weights(BUNDLED_RERANKER_DIRECTORY)
    sentences = split_candidate("Dr. Ruiz expects repairs to take\nten weeks. The bridge was not shut on Monday.")
    faithful, false = score_sentences(weights, [make_document(STORY)], [sentences]).support
    assert faithful > 0.5 > false


def test_rejected_candidates_do_not_change_other_scores():
    texts = [FAITHFUL, "The bridge was shut on Monday.", "Drivers must use the ring road."]
    selection = rerank([*texts, KEYWORDS, *["I'm sorry, I can't help with that."] * 5])
    assert selection.scores[:3] == pytest.approx(rerank(texts).scores)
    assert max(selection.scores[3:]) < min(selection.scores[:3])


def test_pool_of_long_candidates_raises_expected_length():
    def get_selected_length(pool_weight):
        system, total = load_system(BUNDLED_RERANKER_DIRECTORY, pool_weight=pool_weight), 0
        for record in read_sample("test")[:4]:
            sentences = make_document(record["document"]).sentences
            texts = [" ".join(sentences[:count]) for count in (2, 4, 5, 6, 7)]
            total += len(Summarizer(system)(record["document"], texts).summary)
        return total

    assert get_selected_length(1.0) > 1.3 * get_selected_length(0.0)


def test_saved_model_keeps_its_support_weights(cli, tmp_path):
    directory = Summarizer.load(BUNDLED_RERANKER_DIRECTORY).save(tmp_path / "model")
    assert Summarizer.load(directory)(STORY, [FAITHFUL, KEYWORDS]) == rerank([FAITHFUL, KEYWORDS])
    (directory / "model.support.safetensors").unlink()
    (tmp_path / "a.txt").write_text(STORY)
    assert "model.support.safetensors" in cli("summarize", tmp_path / "a.txt", "--model", directory, status=2).err


@pytest.mark.parametrize("seed", range(3))
def test_dense_consensus_matches_that_of_large_pools(seed, monkeypatch):
    rng = random.Random(seed)
    words = STORY.split()
    texts = [" ".join(words[start : start + rng.randrange(1, 50)]) for start in rng.choices(range(20), k=6)]
    dense = rerank([*texts, texts[0], ""]).scores
    monkeypatch.setattr("sumpick.rerank.blend._MAX_DENSE_TEXTS", 0)
    assert dense == pytest.approx(rerank([*texts, texts[0], ""]).scores)
