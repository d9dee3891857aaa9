import itertools
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sumpick.candidates import Combinations
from sumpick.errors import UserError
from sumpick.evaluation.baselines import list_ngrams, select_greedy_oracle, select_tie_oracle
from sumpick.evaluation.examples import make_example
from sumpick.models.encoder import Encoder
from sumpick.models.scorers import DisjointScorer, DocumentScorer
from sumpick.rankers import lead
from sumpick.selection import compute_csss_scores, score_and_select, score_consensus, select_best
from sumpick.text.sentences import make_document
from sumpick.text.words import tokenize_words
from sumpick.types import Candidate, Pool

from tests.helpers.tiny_encoders import read_sample


def make_random_sentences(seed, count):
    generator, vocabulary = random.Random(seed), ["cat", "dog", "runs", "sleeps", "red", "big", "the"]
    return [" ".join(generator.choices(vocabulary, k=6)) + f" n{i}." for i in range(count)]


def make_pool_and_vectors(seed, count, **options):
    pool = Combinations(lead, **options)([make_document(make_random_sentences(seed, count))])[0]
    vectors = np.random.default_rng(seed).normal(size=(len(pool.candidates), 4))
    return pool, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(16))
def test_csss_scores_match_the_definition(seed):
    pool, vectors = make_pool_and_vectors(seed, seed % 8)
    expected = [
        max(
            (v @ w for b, w in zip(pool.candidates, vectors, strict=True) if not {*a.sentences} & {*b.sentences}),
            default=-np.inf,
        )
        for a, v in zip(pool.candidates, vectors, strict=True)
    ]
    np.testing.assert_allclose(compute_csss_scores(pool, vectors), expected)


@pytest.mark.parametrize("seed", range(16))
def test_pruner_preference_breaks_ties_and_tie_oracle_selects_the_partner(seed):
    pool, vectors = make_pool_and_vectors(seed, 9)
    selection = select_best(pool, compute_csss_scores(pool, vectors))
    pair = [
        c for c, score in zip(pool.candidates, selection.scores, strict=True) if score > max(selection.scores) - 1e-9
    ]
    assert len(pool.candidates) == 20 and len(pair) == 2
    loser, winner = sorted(pair, key=lambda c: sum(1 / (1 + i) for i in c.sentences))
    assert selection.summary == winner.text
    assert select_tie_oracle(selection, make_example(pool, loser.text)) == loser.text


def test_equal_preferences_select_the_lower_sentence_indices():
    pool = Pool(make_document("x"), (Candidate("a", (1, 2), 0.5), Candidate("b", (0, 3), 0.5)))
    assert select_best(pool, np.zeros(2)).summary == "b"


@pytest.mark.parametrize(("count", "requested"), [*itertools.product(range(1, 9), [None, 1, 2, 3, 4, 10])])
def test_summary_has_the_requested_sentence_count(count, requested):
    pool, vectors = make_pool_and_vectors(count, count, sentences=requested)
    selection = select_best(pool, compute_csss_scores(pool, vectors))
    selected = pool.candidates[selection.index].sentences
    if requested:
        assert len(selected) == min(requested, count)
        assert np.isfinite(selection.scores[selection.index]) or count < requested + min(requested, 2)
    elif count <= 3:
        assert selected == tuple(range(count))


def test_oversized_pool_is_rejected():
    with pytest.raises(UserError, match="155,117,520"):
        Combinations(lead, 30, (15,))


@pytest.mark.parametrize("name", ["csss", "matchsum", "consensus"])
def test_selection_is_invariant_to_candidate_order(tiny_bert, name):
    encoder = Encoder(str(tiny_bert))
    # Aggressive truncation makes many candidates identical, which exercises tie-breaking.
    scorer = {
        "csss": DisjointScorer(encoder, 20),
        "matchsum": DocumentScorer(encoder, 60, 20),
        "consensus": score_consensus,
    }
    pools = Combinations(lead)([make_document(record["document"]) for record in read_sample("test")])
    expected = [selection.summary for selection in score_and_select(pools, scorer[name])]
    for seed in range(3):
        shuffled = [replace(p, candidates=tuple(random.Random(seed).sample(p.candidates, 20))) for p in pools]
        assert [selection.summary for selection in score_and_select(shuffled, scorer[name])] == expected


def compute_f1(one, other):
    return 2 * (one & other).total() / max(one.total() + other.total(), 1)


def count_ngrams(texts, n):
    return Counter(gram for text in texts for gram in list_ngrams(tokenize_words(text), n))


@pytest.mark.parametrize("seed", range(8))
def test_consensus_matches_a_pairwise_loop(seed):
    texts = [*make_random_sentences(seed, 4), ""]
    expected = [
        sum(
            compute_f1(count_ngrams([a], n), count_ngrams([b], n))
            for j, b in enumerate(texts)
            if i != j
            for n in (1, 2)
        )
        / 6  # two n-gram sizes and three other candidates: a blank one does not count
        for i, a in enumerate(texts)
    ]
    np.testing.assert_allclose(score_consensus([Pool(make_document("x"), tuple(map(Candidate, texts)))])[0], expected)


def test_consensus_handles_the_maximum_pool_size():
    texts = ["cats chase mice"] * 6000 + ["cats sleep"] * 3999 + ["rain"]
    scores = score_consensus([Pool(make_document("x"), tuple(map(Candidate, texts)))])[0] * 2 * 9999
    assert scores[[0, 6000, 9999]] == pytest.approx([2 * 5999 + 0.4 * 3999, 2 * 3998 + 0.4 * 6000, 0])


def test_consensus_and_greedy_oracle_do_not_split_accented_words():
    texts = ["Người mẹ đến trường", "Ngài mơ đón trứng"]
    assert not score_consensus([Pool(make_document("x"), tuple(map(Candidate, texts)))])[0].any()
    assert select_greedy_oracle(make_document([texts[1], "Trời mưa ở trường"]), texts[0]) == [1]


@pytest.mark.parametrize("seed", range(12))
def test_greedy_oracle_matches_a_naive_implementation(seed):
    *sentences, first, second = make_random_sentences(seed, 9)
    reference, selected_indices = f"{first} {second}", []

    def compute_score(indices):
        return sum(
            compute_f1(count_ngrams([sentences[i] for i in indices], n), count_ngrams([reference], n)) for n in (1, 2)
        )

    for _ in range(3):
        best = max(
            (i for i in range(7) if i not in selected_indices), key=lambda i: compute_score([*selected_indices, i])
        )
        selected_indices += [best] * (compute_score([*selected_indices, best]) > compute_score(selected_indices))
    assert select_greedy_oracle(make_document(sentences), reference) == sorted(selected_indices)
