import math
import random
from collections import Counter

import numpy as np
import pytest

from sumpick import rankers
from sumpick.candidates import TopKProposer
from sumpick.errors import UserError
from sumpick.rankers import PacSum, compute_lexrank, compute_textrank, lead
from sumpick.text.sentences import make_document
from sumpick.text.stopwords import STOP_WORDS
from sumpick.text.words import tokenize_words

RANKERS = [lead, compute_textrank, compute_lexrank, PacSum()]
VOCABULARY = ["the", "of", "and", *(f"w{i}" for i in range(14))]


def make_random_document(seed, size=12):
    rng = random.Random(seed)
    return make_document([" ".join(rng.choices(VOCABULARY, k=rng.randint(1, 7))) + "." for _ in range(size)])


def count_content_words(document):
    return [
        Counter(word for word in tokenize_words(sentence) if word not in STOP_WORDS) for sentence in document.sentences
    ]


def compute_tfidf_products(document):
    counts = count_content_words(document)
    idf = {word: math.log((1 + len(counts)) / sum(word in other for other in counts)) for bag in counts for word in bag}
    return np.array([[sum(a[word] * b[word] * idf[word] ** 2 for word in a) for b in counts] for a in counts])


def solve_pagerank(edges):
    size = len(edges)
    steps = np.array([row / row.sum() if row.any() else np.full(size, 1 / size) for row in edges])
    return np.linalg.solve(np.eye(size) - 0.85 * steps.T, np.full(size, 0.15))


@pytest.fixture(params=range(15))
def document(request, monkeypatch):
    monkeypatch.setattr(rankers, "_CHUNK_SIZE", 5)
    return make_random_document(request.param)


def test_textrank_matches_its_formula(document):
    def compute_weight(a, b):
        shared = len(a.keys() & b.keys())
        return shared / math.log(max(a.total() * b.total(), 2)) if a is not b else 0

    counts = count_content_words(document)
    edges = np.array([[compute_weight(a, b) for b in counts] for a in counts])
    assert compute_textrank([document])[0] == pytest.approx(solve_pagerank(edges), abs=1e-3)


def test_lexrank_matches_its_formula(document):
    products = compute_tfidf_products(document)
    norms = np.sqrt(products.diagonal())
    assert compute_lexrank([document])[0] == pytest.approx(
        solve_pagerank(products > 0.1 * np.outer(norms, norms)), abs=1e-3
    )


@pytest.mark.parametrize("encoded", [False, True])
def test_pacsum_matches_its_formula(document, encoded):
    vectors = np.random.default_rng(0).normal(size=(12, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    products = vectors @ vectors.T if encoded else compute_tfidf_products(document)
    others = products[~np.eye(12, dtype=bool)]
    edges = np.maximum(products - others.min() - 0.2 * np.ptp(others), 0)
    expected = [0.7 * edges[i, i + 1 :].sum() - 0.3 * edges[i, :i].sum() for i in range(12)]
    ranker = PacSum(beta=0.2, lambda1=0.3, embed=(lambda _: vectors) if encoded else None)
    assert ranker([document])[0] == pytest.approx(expected, abs=1e-4)


def test_lead_scores_are_reciprocal_ranks():
    assert lead([make_random_document(0, 3)])[0] == pytest.approx([1, 1 / 2, 1 / 3])


@pytest.mark.parametrize("ranker", RANKERS)
def test_rankers_return_a_finite_score_per_sentence(ranker):
    documents = [make_document(text) for text in ("", "...", "The. Of.", ["Same here."] * 3)]
    documents += [make_random_document(size, size) for size in (1, 2, 4, 30)]
    for document, ranks in zip(documents, ranker(documents), strict=True):
        assert ranks.shape == (len(document.spans),) and ranks.dtype == np.float64 and np.isfinite(ranks).all()


@pytest.mark.parametrize("ranker", [compute_textrank, PacSum(lambda1=0)])
@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Nichts geschah. Fähren meiden Häfen wegen Stürmen. Fähre hält. Hafen schließt. Sturm tobt.", "de"),
        ("今天很好。渡轮因风暴避开港口。渡轮停了。港口关闭。风暴来临。", None),
    ],
)
def test_central_sentence_ranks_first_in_other_languages(ranker, text, language):
    (pool,) = TopKProposer(ranker, 1)([make_document(text, language=language)])
    assert pool.candidates[0].sentences == (1,)


@pytest.mark.parametrize("ranker", [*RANKERS[1:], PacSum(embed=np.array)])
def test_oversized_graph_is_rejected(ranker, monkeypatch):
    monkeypatch.setattr(rankers, "MAX_GRAPH_SIZE", 11)
    with pytest.raises(UserError, match=r"\b12\b.*\b11\b"):
        ranker([make_random_document(0)])


@pytest.mark.parametrize("settings", [{"beta": 1}, {"beta": -0.1}, {"lambda1": 2}, {"lambda1": math.nan}])
def test_pacsum_rejects_out_of_range_settings(settings):
    with pytest.raises(UserError, match=f"`{next(iter(settings))}`"):
        PacSum(**settings)
