import gzip
import json
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest

from sumpick.candidates import TopKProposer
from sumpick.coverage import CoverageSearch, Estimate
from sumpick.coverage.beam import search_beams
from sumpick.coverage.expectation import build_shortlist
from sumpick.coverage.penalties import compute_penalties
from sumpick.errors import UserError
from sumpick.metrics.rouge import rouge
from sumpick.rankers import lead
from sumpick.selection.budget import Budget
from sumpick.systems.coverage import CoverageSystem
from sumpick.systems.methods import load_method
from sumpick.text.sentences import make_document
from sumpick.text.terms import compute_terms
from sumpick.text.words import tokenize_words

ARTICLE = [
    "The harbour authority closed the northern pier on Monday after divers found cracks in its supports.",
    "Gulls wheeled overhead as a few anglers packed up their rods and went home for lunch.",
    "Repairs to the northern pier will cost two million and keep ferries away until May.",
    "The cracks in the supports were caused by a winter storm, the harbour authority said.",
    "A cafe nearby sells postcards, buckets and very good lemon cake.",
]


def make_random_document(seed, size):
    rng = random.Random(seed)
    vocabulary = ["the", "of", "and", *(f"w{i}" for i in range(60))]
    weights = [1 / (1 + i) for i in range(len(vocabulary))]
    return make_document(
        [" ".join([*rng.choices(vocabulary, weights, k=rng.randint(3, 20)), f"s{i}."]) for i in range(size)]
    )


def make_estimate(document, get_probability, ranks=None):
    """Return an estimate whose probabilities are `get_probability(term)`, where a term is a word or a word pair."""
    terms, zeros = compute_terms(document), np.zeros(len(document.spans))
    pairs = [(terms.vocabulary[left], terms.vocabulary[right]) for left, right in terms.pairs]
    probabilities = np.array([get_probability(term) for term in (*terms.vocabulary, *pairs)])
    return Estimate(terms, zeros + (1 if ranks is None else ranks), probabilities, zeros, zeros)


def get_random_probability(term):
    return random.Random(str(term)).random()


def compute_matches_naively(document, positions, repeat, bigram_weight):
    tokens = [tokenize_words(document.sentences[i]) for i in positions]
    counts = Counter(term for row in tokens for term in [*row, *pairwise(row)])
    return sum(
        (1 if isinstance(term, str) else bigram_weight)
        * get_random_probability(term)
        * (repeat * get_random_probability(term)) ** nth
        for term, count in counts.items()
        for nth in range(count)
    )


def select_summaries(documents, **options):
    return load_method("coverage", **options).select(documents)


def select_indices(document, **options):
    (selection,) = select_summaries([document], **options)
    return selection.candidates[selection.index].sentences


@pytest.mark.parametrize("seed", range(10))
def test_exhaustive_search_matches_brute_force(seed):
    document = make_random_document(seed, 9)
    ranks, penalties, dangling = np.random.default_rng(seed).random((3, 9)) / 10
    estimate = replace(
        make_estimate(document, get_random_probability, ranks), penalties=penalties, dangling_penalties=dangling
    )

    def compute_score(positions):
        length = sum(len(tokenize_words(document.sentences[i])) for i in positions)
        penalty = sum(penalties[i] + dangling[i] * (i - 1 not in positions) for i in positions)
        return 2 * compute_matches_naively(document, positions, 0.6, 0.8) / (length + 30) - penalty

    selection = CoverageSearch(expected_length=30, k=(2, 3, 4), m=7, repeat=0.6, bigram_weight=0.8).select_summary(
        document, estimate
    )
    retained = sorted(np.argsort(-ranks)[:7].tolist())
    assert selection.candidates[selection.index].sentences == max(
        (positions for size in (2, 3, 4) for positions in combinations(retained, size)), key=compute_score
    )
    assert selection.scores == pytest.approx([compute_score(candidate.sentences) for candidate in selection.candidates])


@pytest.mark.parametrize("seed", range(5))
def test_wide_beam_search_matches_brute_force_until_score_stops_increasing(seed):
    document = make_random_document(seed, 8)
    penalties, dangling = np.random.default_rng(seed).random((2, 8)) / 10
    estimate = replace(
        make_estimate(document, get_random_probability), penalties=penalties, dangling_penalties=dangling
    )

    def compute_score(positions):
        length = sum(len(tokenize_words(document.sentences[i])) for i in positions)
        penalty = sum(penalties[i] + dangling[i] * (i - 1 not in positions) for i in positions)
        return 2 * compute_matches_naively(document, positions, 0.5, 1) / (length + 60) - penalty

    best = [max(combinations(range(8), size), key=compute_score) for size in range(1, 9)]
    expected = next(subset for subset, longer in pairwise(best) if compute_score(longer) <= compute_score(subset))
    ((masks, scores),) = search_beams([build_shortlist(estimate, list(range(8)), 1, 0.5, 1)], [60], [8], beam_size=70)
    subsets = [tuple(row.nonzero()[0]) for row in masks]
    assert subsets[scores.argmax()] == expected and len(set(subsets)) == len(subsets)
    assert scores == pytest.approx(list(map(compute_score, subsets)))


def test_score_uses_estimated_length_and_repeat_probabilities():
    document = make_document(["a a a.", *(f"b{i} c{i} d{i}." for i in range(39))])
    estimate = make_estimate(document, lambda term: 0.5 * isinstance(term, str))
    assert CoverageSearch(k=(1,)).select_summary(document, replace(estimate, length=7)).scores[0] == pytest.approx(
        2 * 1.5 / 10
    )
    repeated = replace(estimate, repeat_probabilities=np.full(118, 0.9), length=7, ranks=-np.arange(40.0))
    (score,) = CoverageSearch(k=(1,), m=1).select_summary(document, repeated).scores
    assert score == pytest.approx(2 * 0.5 * (1 + 0.9 + 0.81) / 10)


def test_requested_length_caps_estimated_length():
    document = make_document(["a b.", " ".join(f"c{i}" for i in range(40)) + "."])
    estimate = replace(
        make_estimate(document, lambda term: 0.9 if term in ("a", "b") else 0.06 * isinstance(term, str)), length=500
    )
    assert CoverageSearch(k=(1,)).select_summary(document, estimate).summary != "a b."
    assert CoverageSearch(Budget(sentences=1)).select_summary(document, estimate).summary == "a b."


@pytest.mark.parametrize("seed", range(5))
def test_lazy_greedy_search_matches_naive_greedy_search(seed):
    document = make_random_document(seed, 12)
    scales, penalties = np.random.default_rng(seed).random((2, 12))
    selected = []

    def compute_gain(i):
        added = compute_matches_naively(document, [*selected, i], 0.5, 1) - compute_matches_naively(
            document, selected, 0.5, 1
        )
        return added * scales[i] - penalties[i]

    for _ in range(4):
        selected.append(max(set(range(12)) - set(selected), key=compute_gain))
    shortlist = build_shortlist(make_estimate(document, get_random_probability), list(range(12)), 1, 0.5, 1)
    masks = shortlist.search_greedy(np.ones(12), 4, scales, penalties)
    assert masks.nonzero()[0].tolist() == sorted(selected)
    assert shortlist.compute_matches(masks[None]) == pytest.approx(
        [compute_matches_naively(document, selected, 0.5, 1)]
    )


def test_tie_breaking_considers_candidates_beyond_pool_size():
    document = make_document([f"a{i} b{i}." for i in range(10)])
    selection = CoverageSearch(Budget(sentences=2)).select_summary(
        document, make_estimate(document, lambda _: 0.5, np.arange(10))
    )
    assert selection.candidates[selection.index].sentences == (8, 9)


def test_search_can_select_high_sentence_index():
    document = make_random_document(0, 200)
    key = tokenize_words(document.sentences[180])
    estimate = make_estimate(document, lambda term: float(term in [*key, *pairwise(key)]), np.arange(200) == 180)
    assert CoverageSearch(Budget(sentences=1)).select_summary(document, estimate).summary == document.sentences[180]


def test_nan_probability_raises():
    document = make_random_document(0, 8)
    with pytest.raises(FloatingPointError):
        CoverageSearch().select_summary(document, make_estimate(document, lambda term: np.nan if term == "s7" else 0.5))


@pytest.mark.parametrize("count", [1, 3, 5, 6, 10, 50])
def test_summary_has_requested_sentence_count_or_all_sentences(count):
    sizes = [1, 2, 4, 5, 30, 200]
    selections = select_summaries([make_random_document(size, size) for size in sizes], sentences=count)
    assert [len(selection.spans) for selection in selections] == [min(count, size) for size in sizes]


@pytest.mark.parametrize("budget", [12, 25, 60, 90, 91, 300])
def test_summary_uses_between_half_and_all_of_word_budget(budget):
    for selection in select_summaries([make_random_document(seed, 60) for seed in range(10)], words=budget):
        # Beside the main point, no other sentence may fit.
        assert min(budget / 2, budget - 18) <= len(selection.summary.split()) <= budget


@pytest.mark.parametrize("budget", [1, 3, 100])
def test_top_sentence_is_truncated_if_none_fits_budget(budget):
    document = make_document(["pier " * 150, "ferry " * 120, "gull " * 130])
    (selection,) = select_summaries([document], words=budget)
    ((start, end),) = selection.spans
    assert selection.summary == document.text[start:end]
    assert selection.summary.split() == select_summaries([document], sentences=1)[0].summary.split()[:budget]


@pytest.mark.parametrize(
    ("text", "expected_prefix"),
    [
        ("The storm shut the\nold harbour on Monday.", "The storm shut the"),
        ("The storm shut north-west ports on Monday.", "The storm shut"),
        ("Rain - wind - and hail shut the port.", "Rain - wind -"),
        ("Người dân được sơ tán trước khi bão đến.", "Người dân được sơ"),
        ("今天的暴雨使港口关闭了。", "今天的暴"),
    ],
)
def test_summarize_truncates_sentence_to_word_budget(cli, tmp_path, text, expected_prefix):
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert cli("summarize", tmp_path / "a.txt", "--words", 4).out.strip() == expected_prefix


@pytest.mark.parametrize("options", [{}, {"sentences": 4}, {"sentences": 9}, {"words": 200}])
def test_search_handles_duplicate_empty_and_punctuation_only_input(options):
    texts = [[ARTICLE[0], ARTICLE[0].upper(), *ARTICLE], " ", "?! ...", "Hi", "é"]
    repeated, blank, punctuation, short, accent = select_summaries([make_document(text) for text in texts], **options)
    assert repeated.summary.lower().count(ARTICLE[0].lower()) == 1
    assert blank.candidates == punctuation.candidates == ()
    assert (blank.summary, short.summary, accent.summary) == ("", "Hi", "é")


def test_short_document_is_halved_and_excludes_off_topic_sentences():
    assert select_indices(make_document(ARTICLE)) in [(0, 2), (0, 3), (2, 3)]


@pytest.mark.parametrize(
    "sentence",
    [
        "The northern pier (left) and its supports are pictured on Monday after the winter storm.",
        "Harbour authority closes northern pier after winter storm cracks supports",
        "Will repairs to the northern pier keep the ferries away until May?",
        "It was closed on Monday, and repairs to the supports will cost two million.",
        "However, repairs to the supports of the northern pier will cost two million.",
        'The northern pier and its supports need repairs after the winter storm."',
    ],
)
def test_readability_penalty_excludes_sentence(sentence):
    document = make_document([*ARTICLE, sentence])
    penalties, dangling = compute_penalties(
        document, np.array([len(tokenize_words(each)) for each in document.sentences])
    )
    assert (penalties + dangling).nonzero()[0].tolist() == [5]
    assert 5 not in select_indices(document)


def test_encoder_system_applies_readability_penalties(tiny_bert):
    document = make_document([*ARTICLE[:2], "Pictured: the pier", "It was closed by the harbour authority on Monday."])
    estimate, bare = (
        CoverageSystem(tiny_bert, penalty_weight=weight).estimate_coverage([document])[0] for weight in (2, 0)
    )
    assert estimate.penalties == pytest.approx([-2 * 0.01, 2 * 0.06, 2 * (0.08 + 0.06 + 0.02), 0])
    assert estimate.dangling_penalties.tolist() == [0, 0, 0, 0.12] and not (
        bare.penalties.any() or bare.dangling_penalties.any()
    )


@pytest.mark.parametrize(
    ("text", "language"),
    [
        (
            "Die Hafenbehörde sperrte am Montag die alte Brücke wegen tiefer Risse. Möwen kreisten über einigen müden "
            "Anglern beim Mittagessen. Die Risse der Brücke will die Hafenbehörde bis Mai reparieren. Ein kleines Café "
            "verkauft Postkarten und guten Kuchen.",
            "de",
        ),
        (
            "港务局周一因裂缝关闭了北码头。海鸥在几位钓鱼人上空盘旋。港务局将在五月前修复北码头的裂缝。附近咖啡馆出售明信片和蛋糕。",
            None,
        ),
    ],
)
def test_selects_on_topic_sentences_in_german_and_chinese(text, language):
    assert select_indices(make_document(text, language=language), sentences=2) == (0, 2)


def test_long_document_summary_covers_every_section():
    document = make_random_document(0, 3000)
    assert {position // 600 for position in select_indices(document, sentences=30)} == set(range(5))
    (estimate,) = load_method("coverage").estimate_coverage([document])
    assert {position // 300 for position in np.argsort(-estimate.ranks)[:10]} == set(range(10))


@pytest.mark.parametrize(
    "setting", [{"expected_length": 5}, {"k": (1,)}, {"m": 2, "k": (2,)}, {"bigram_weight": 0}, {"repeat": 0.95}]
)
def test_every_setting_changes_selection(setting):
    documents = [make_random_document(seed, 20) for seed in range(10)]
    pairs = [(document, make_estimate(document, get_random_probability)) for document in documents]
    assert [CoverageSearch(**setting).select_summary(*p).summary for p in pairs] != [
        CoverageSearch().select_summary(*p).summary for p in pairs
    ]


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"expected_length": 0}, "`expected_length`.* 0"),
        ({"repeat": 1.5}, r"`repeat`.* 1\.5"),
        ({"repeat": 1}, "`repeat`"),
        ({"k": (11,)}, r"`k`.*\[11\]"),
        ({"m": 30, "k": (15,)}, "155,117,520"),
    ],
)
def test_invalid_settings_are_rejected(settings, pattern):
    with pytest.raises(UserError, match=pattern):
        CoverageSearch(**settings)


def test_default_method_imports_no_large_library():
    script = (
        "import sys; from sumpick.systems.methods import load_method;"
        "from sumpick.text.sentences import make_document;"
        "load_method('coverage').select([make_document('It rained. We left.')]);"
        "print(*{'torch', 'scipy', 'nltk', 'rouge_score'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.slow
def test_default_method_outperforms_lead_3_on_cnndm(real_data):
    with gzip.open(real_data / "cnndm" / "validation.jsonl.gz") as lines:
        records = [json.loads(line) for line in lines]
    documents, references = [make_document(r["document"]) for r in records], [r["summary"] for r in records]
    actual = rouge([selection.summary for selection in select_summaries(documents)], references)
    baseline = rouge([pool.candidates[0].text for pool in TopKProposer(lead, 3)(documents)], references)
    assert ((actual - baseline).mean(axis=0) > [2, 1, 2]).all()
