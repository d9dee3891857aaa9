"""The routines of the re-ranker that process a batch of pools as one set of arrays."""

import random

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.rerank.alignment import SourceIndex
from sumpick.rerank.blend import _count_overlaps
from sumpick.rerank.support import read_support_weights
from sumpick.storage.bundled import BUNDLED_RERANKER_DIRECTORY
from sumpick.text.sentences import make_document

from tests.helpers.support import read_jsonl

EDGE_CASES = [
    ("Rain", ["Rain.", "It did not rain.", "?"]),
    ("?!", ["The bridge was shut."]),
    ("The bridge was shut on Monday, and it will not open for ten weeks.", []),
    ("The bridge was shut on Monday, and it will not open for ten weeks.", ["", "of the"]),
    ("Die Kinder warten lange, bis der Zug kommt. Er ist nicht voll.", ["Der Zug ist voll.", "Kinder Zug warten voll"]),
    ("今天下雨了。我们没有出门。", ["今天没有下雨。", "我们出门。"]),
]


@pytest.fixture(scope="module")
def documents(corpus):
    """Return documents whose candidates are their own sentences, reversed ones and those of other documents."""
    articles = [make_document(record["document"]) for record in read_jsonl(corpus / "train.jsonl")[:6]]
    pools = [
        (article.text, [*article.sentences[:4], " ".join(article.sentences[0].split()[::-1]), *other.sentences[:2]])
        for article, other in zip(articles, articles[::-1], strict=True)
    ]
    return [make_document(text, candidates=candidates) for text, candidates in [*pools, *EDGE_CASES]]


@pytest.mark.parametrize("seed", range(3))
def test_selection_does_not_depend_on_batch(documents, seed):
    summarizer, shuffled = Summarizer.of("rerank"), random.Random(seed).sample(documents, len(documents))
    assert summarizer(shuffled) == list(map(summarizer, shuffled))


def test_alignment_does_not_depend_on_other_documents(documents):
    weights = read_support_weights(BUNDLED_RERANKER_DIRECTORY)

    def compute_features(batch):
        return SourceIndex(batch, weights).align_sentences([document.candidates for document in batch]).features

    assert np.array_equal(compute_features(documents), np.concatenate([compute_features([d]) for d in documents]))


@pytest.mark.parametrize("seed", range(5))
def test_overlaps_match_sums_of_minimum_counts(seed):
    counts = np.random.default_rng(seed).integers(-2, 4, (5, 3 * seed)).clip(0)
    actual = _count_overlaps(*counts.nonzero(), counts[counts > 0], len(counts))
    assert np.array_equal(actual, np.minimum(counts[:, None], counts).sum(axis=2))
