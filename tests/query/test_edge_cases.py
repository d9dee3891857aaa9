"""Queries with duplicates across sources, named speakers and function words."""

import random
from dataclasses import replace

import numpy as np
import pytest

from sumpick import Summarizer, summarize
from sumpick.query.network import ASSOCIATION_COUNT, hash_words, load_bundled_weights
from sumpick.query.refinement import Refiner
from sumpick.query.selector import QuerySelector
from sumpick.selection.combined import combine_documents
from sumpick.text.sentences import make_document

pytestmark = pytest.mark.filterwarnings("error")

DUPLICATES = [
    "The board approved the merger with the rival airline on Monday.",
    "The board approved the merger with the rival airline, however.",
    "The board rejected the merger with the rival airline on Monday.",
]
CHAT = [
    "Anna: I think we should move the launch to March.",
    "Bob: Thanks Anna, the printer on the second floor is broken again.",
    "Carl: Lunch is at noon in the canteen today.",
    "Anna: The supplier cannot deliver the batteries before February.",
    "Bob: Our warehouse still has four hundred batteries.",
]
ENGLISH = (
    "Three bridges closed this month. The main road is open, and this article lists them. "
    "Mining stopped in May. The WHO gave no advice about it. Repairs will take ten weeks."
)
FRENCH = "Le pont est fermé depuis lundi. Les réparations de la chaussée dureront dix semaines. Un bac est prévu."
GERMAN = "Die Fahrbahn ist gesperrt. Die Kosten der Reparatur sind hoch. Der Bus wird von der Stadt bezahlt."
CHINESE = "大桥的裂缝是周一发现的。维修需要十周。司机必须绕行。"


def select_summary(text, query, **options):
    return Summarizer.of(**options)([text], query=query)[0]


@pytest.mark.parametrize("sources", [DUPLICATES, DUPLICATES[:2], DUPLICATES[::2]])
@pytest.mark.parametrize("has_associations", [False, True])
def test_combined_duplicates_have_finite_scores(sources, has_associations):
    system, weights = Summarizer.of().system, load_bundled_weights()
    if has_associations:
        weights = weights | {"associations": np.zeros((ASSOCIATION_COUNT, 1), "f"), "query_keys": hash_words(["fee"])}
    document = combine_documents(list(map(make_document, sources)), query="merger")
    selection = QuerySelector(system.search, weights).select_summary(document, *system.estimate_documents([document]))
    assert "merger" in selection.summary and np.isfinite(selection.scores).all()


@pytest.mark.parametrize(
    ("query", "expected_indices"),
    [("What did Anna say?", {0, 3}), ("Carl", {2}), ("What did Anna say about batteries?", {0, 3, 4})],
)
def test_named_speaker_excludes_unrelated_turns(query, expected_indices):
    lines = summarize("\n".join(CHAT), query=query).splitlines()
    assert lines and set(map(CHAT.index, lines)) <= expected_indices
    assert len(summarize("\n".join(CHAT), 4, query=query).splitlines()) == 4


def test_function_word_names_speaker_only_if_capitalized():
    chat = "\n".join(CHAT).replace("Carl", "Will")
    assert summarize(chat, query="What did Will say?") == CHAT[2].replace("Carl", "Will")
    assert select_summary(chat, "When will the volcano erupt?").matches_query is False


@pytest.mark.parametrize(
    ("text", "language", "query"),
    [
        (ENGLISH, None, "Summarize this"),
        (ENGLISH, "en", "Please summarise this article"),
        (ENGLISH, None, "What is it about?"),
        (ENGLISH, None, "Give me a short summary of the main points"),
        (ENGLISH, None, "theme"),
        (FRENCH, None, "Quelle est la capitale de la Chine ?"),
        (FRENCH, "fr", "Quelle est la capitale de la Chine ?"),
        (GERMAN, None, "Was ist die Hauptstadt von China?"),
        (CHINESE, None, "法国的首都是什么？"),
    ],
)
def test_function_words_do_not_match(text, language, query):
    selection = select_summary(text, query, language=language)
    assert (selection.summary, selection.matches_query) == (summarize(text, language=language), False)


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        (ENGLISH, "mining", "Mining"),
        (ENGLISH, "WHO", "WHO"),
        (ENGLISH, "May", "May"),
        (FRENCH, "Combien de temps dureront les réparations ?", "dix"),
        ("His son resigned. Prices rose.", "son", "son"),
    ],
)
def test_content_words_match(text, query, expected):
    selection = select_summary(text, query, sentences=1)
    assert selection.matches_query and expected in selection.summary


def test_cross_encoder_is_not_called_without_content_words():
    system, document = Summarizer.of().system, replace(make_document(ENGLISH), query="Summarize this")
    refiner = Refiner.from_bundled_weights(lambda *_: pytest.fail("`score_pairs` was called"))
    selector = QuerySelector(system.search, load_bundled_weights(), refiner)
    assert selector.select_summary(document, *system.estimate_documents([document])) is None


@pytest.mark.parametrize("seed", range(3))
def test_random_inputs_have_finite_scores_within_budget(seed):
    rng = random.Random(seed)
    texts = [*DUPLICATES, *CHAT, "\n".join(CHAT), ENGLISH, FRENCH, GERMAN, CHINESE, "", "...", "a", "🙂", "पुल बंद है।"]
    for _ in range(25):
        sources = ["\n".join(rng.choices(texts, k=rng.randint(1, 2))) for _ in range(rng.randint(1, 4))]
        query = " ".join(rng.choices([*" ".join(sources).split(), "Anna", "the", "?"], k=rng.randint(1, 4)))
        options = rng.choice([{}, {}, {"sentences": 2}, {"words": rng.randint(1, 30)}, {"ratio": 0.3}])
        summarizer = Summarizer.of(language=rng.choice([None, None, "fr", "zh"]), **options)
        combined = summarizer(sources, query=query, combine=True, cite=rng.random() < 0.5)
        for selection in [combined, *summarizer(sources, query=query)]:
            assert np.isfinite(selection.scores).all()
            assert len(selection.summary.split()) <= options.get("words", np.inf)
