import gzip
import random
import unicodedata

import numpy as np
import pandas as pd
import pytest
from rouge_score.rouge_scorer import RougeScorer

from sumpick.errors import UserError
from sumpick.metrics import long_lsum
from sumpick.metrics.rouge import ROUGE_KEYS, rouge
from sumpick.metrics.rouge_metric import Rouge

from tests.helpers.support import parse_jsonl

WORDS = ["the", "cats", "cat", "running", "runs", "ran", "dying", "generously", "café", "naïve", "U.S.", "3.5"]
WORDS += ["don't", "co-op", "—", "Skies", "agreed", "1,000", "$5"]


def compute_expected_scores(predictions, references):
    scorer = RougeScorer(list(ROUGE_KEYS), use_stemmer=True)
    scores = [
        scorer.score(reference, prediction) for prediction, reference in zip(predictions, references, strict=True)
    ]
    return [[100 * score[key].fmeasure for key in ROUGE_KEYS] for score in scores]


def make_random_summaries(seed, count):
    rng = random.Random(seed)
    lengths = ([rng.randint(1, 12) for _ in range(rng.randint(2, 4))] for _ in range(count))
    return ["\n".join(" ".join(rng.choices(WORDS, k=length)) for length in lines) for lines in lengths]


def test_rouge_matches_rouge_score_package():
    pairs = make_random_summaries(0, 200), make_random_summaries(1, 200)
    np.testing.assert_allclose(rouge(*pairs), compute_expected_scores(*pairs), atol=1e-10)


@pytest.mark.slow
def test_rouge_matches_rouge_score_package_on_reddit(real_data):
    with gzip.open(real_data / "reddit_pools" / "validation.jsonl.gz", "rt", encoding="utf-8") as stream:
        records = parse_jsonl("".join(next(stream) for _ in range(150)))
    pairs = [(c, r["candidates"][0]) for r in records for c in r["candidates"][1:4]]
    pairs = [pair for pair in pairs if all("\n" in text and text.isascii() for text in pair)]
    assert len(pairs) > 200
    np.testing.assert_allclose(
        rouge(*zip(*pairs, strict=True)), compute_expected_scores(*zip(*pairs, strict=True)), atol=1e-10
    )


def test_summary_without_newlines_is_sentence_split():
    assert rouge(["The dog slept. The cat ran away."], ["The cat ran away. The dog slept."])[0, 2] == 100


@pytest.mark.parametrize("text", ["今天天气很好。我们去公园。", "Правительство объявило меры.", "सरकार ने नए उपाय किए।"])
def test_non_latin_text_matches_only_itself(text):
    assert rouge([text, text], [text, "Η κυβέρνηση ανακοίνωσε μέτρα."]).tolist() == [[100] * 3, [0] * 3]


DISJOINT_PAIRS = [
    ("Người mẹ đến trường hôm nay.", "Ngài mơ đón trứng hầm này."),
    ("HÀ NỘI MƯA LỚN", "HỒ NÚI MÙA LẠNH"),
    ("Příliš žluťoučký kůň úpěl.", "Půlí žlábek, káže pál."),
    ("Bären fressen Honig.", "Türen quietschen laut."),
    ("Die Größe der Häuser", "Das Grün für Hüte"),
    ("Les élèves préfèrent l'été.", "Ces rêves prêtés fâchent."),
    ("El niño comió más.", "La niña comía maíz."),
    ("Żółta łódź płynie.", "Złota łąka pędzi."),
    ("Küçük çocuk göle düştü.", "Kış çiçeği güle döndü."),
    ("Pan vid l a n", "Pán viděl ráno těžký náklad"),
    ("This is a test of the plan, and I like it.", "Mùa mưa đến, người ta đi lại khó khăn."),
]


@pytest.mark.parametrize(("one", "other"), DISJOINT_PAIRS)
def test_accented_words_are_not_split_in_nfc_or_nfd(one, other):
    assert not rouge([one, other], [other, one]).any()
    for text in (one, other):
        assert rouge(unicodedata.normalize("NFD", text), text).tolist() == [[100] * 3]


def test_non_english_scores_match_expected_values():
    assert rouge("Kůň žere trávu", "Kůň žere oves rád")[0] == pytest.approx([400 / 7, 40, 400 / 7])
    assert rouge("IŞIK İSTANBUL", "ışık İstanbul")[0, 0] == 100
    assert rouge("２０２４年ＡＩ", "2024年AI")[0, 0] == 100


@pytest.mark.parametrize(
    ("prediction", "reference"),
    [
        ("Beyonce opens a cafe", "Beyoncé opens café"),
        ("Beyoncé sang", "Pokémon fan Beyoncé"),
        ("A naïve résumé", "naïve résumés win"),
        ("Müller scored", "Müller scores twice"),
        ("Erdoğan met Wałęsa in Łódź", "Erdoğan to visit Łódź and São Paulo"),
        ("jörg düsterwald paints models", "the art is by jörg düsterwald , from köln"),
        ("Crème brûlée at the café", "The café serves crème brûlée and piña coladas"),
    ],
)
def test_accented_english_matches_rouge_score_package(prediction, reference):
    expected = compute_expected_scores([prediction], [reference])
    np.testing.assert_allclose(rouge(prediction, reference), expected)
    np.testing.assert_allclose(rouge(unicodedata.normalize("NFD", prediction), reference), expected)


def test_language_en_matches_rouge_score_package_on_latin_script():
    pairs = list(zip(*DISJOINT_PAIRS[:3], strict=True))
    np.testing.assert_allclose(rouge(*pairs, "en"), compute_expected_scores(*pairs))


@pytest.mark.parametrize("block", [2, 64])
def test_bit_parallel_lsum_matches_rouge_score_package(monkeypatch, block):
    monkeypatch.setattr(long_lsum, "_MIN_BLOCK_ROWS", block)
    rng, scorer = random.Random(block), RougeScorer(["rougeLsum"])
    for _ in range(300):
        letters = "abcdefghijklmnopqrst"[: rng.randint(1, 20)]
        pair = [[rng.choices(letters, k=rng.randint(0, 30)) for _ in range(rng.randint(0, 4))] for _ in "pr"]
        prediction, reference = ("\n".join(map(" ".join, text)) for text in pair)
        assert long_lsum.compute_long_lsum(*pair) == pytest.approx(
            scorer.score(reference, prediction)["rougeLsum"].fmeasure
        )


def test_strings_columns_and_iterators_are_paired_by_order():
    assert rouge("the cat", "the dog").tolist() == [[50, 0, 50]]
    frame = pd.DataFrame({"predicted": ["the cat", "rain"], "gold": ["the dog", "rain"]}, index=[7, 3])
    assert rouge(frame.predicted, frame.gold)[:, 0].tolist() == [50, 100]
    assert rouge(iter(frame.predicted), frame.gold.to_numpy())[:, 0].tolist() == [50, 100]
    result = Rouge()("the cat", "the dog")
    assert (result["rouge1"], result["count"]) == (50, 1)


@pytest.mark.parametrize(
    ("predictions", "pattern"),
    [
        (["a", "b", "c"], "`predictions`.* 3 .*`references`.* 2"),
        (["ab"], "`predictions`.* 1 "),
        (pd.Series(["a", None]), r"predictions\[1\]"),
        ([["a"], ["b"]], r"predictions\[0\].*\['a'\]"),
        (pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]}), "`predictions`.* DataFrame"),
        ({"a": "x", "b": "y"}, "`predictions`.* dict"),
        (None, "`predictions`.* NoneType"),
    ],
)
def test_invalid_predictions_are_rejected(predictions, pattern):
    with pytest.raises(UserError, match=pattern):
        rouge(predictions, ["a", "b"])


@pytest.mark.parametrize("reference", [None, [], ["a", None], [["a"]], {"a": "b"}])
def test_invalid_reference_is_rejected(reference):
    with pytest.raises(UserError, match=r"references\[1\]"):
        rouge(["a", "b"], ["a", reference])


def test_empty_or_disjoint_summary_scores_zero():
    assert not rouge(["", "...", "cat", ""], ["dog", "dog", "dog", ""]).any()


def test_metric_averages_over_documents_not_batches():
    predictions, references, metric = make_random_summaries(2, 7), make_random_summaries(3, 7), Rouge()
    for batch in (slice(0, 1), slice(1, 1), slice(1, 7)):
        metric.update(predictions[batch], references[batch])
    result = metric.compute()
    assert [result[key] for key in ROUGE_KEYS] == pytest.approx(
        np.mean(compute_expected_scores(predictions, references), 0)
    )
    assert result["count"] == 7
