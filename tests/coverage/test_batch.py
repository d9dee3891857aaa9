"""The routines that process a batch of documents as one set of arrays."""

import random

import numpy as np
import pytest

from sumpick import Summarizer
from sumpick.coverage import light
from sumpick.coverage.backend import Backend
from sumpick.coverage.batch import Ranges
from sumpick.coverage.network import _index_neighbors
from sumpick.systems.light import LightCoverageSystem

from tests.helpers.support import read_jsonl

EDGE_CASES = [
    "",
    "?!",
    "Rain",
    ["It rained.", "?", "We left: the road was shut."],
    "今天下雨了。我们没有出门。大家都在家里看书。明天会更好。",
    "Die Kinder warten lange, bis der Zug endlich kommt. Dann fahren sie über die Brücke.",
    "Ann: Is the bridge open?\nBob: No, it is shut.\nAnn: Then we take the ferry.\nBob: I agree.",
    "Bob: The ferry is late.\nAnn: We can wait.\nBob: It rains.\nAnn: I have a coat.",
    "```\nrain()\n```\n\nHello there.\n\nDear reader.",
    "# Rain gauge\n\n## Summary\n\nNote: it is new.\n\nGauge is a rain meter.\n\n- It has:\n- a cup.\n\n"
    "## Abstract\n\nIt is small.\n\n### Overview\n\nThe gauge measures rain.\n\n```\ngauge()\n```",
]


@pytest.fixture(scope="module")
def random_summarizer():
    """Return a light model with random weights, whose scores depend on every feature."""
    system, rng = LightCoverageSystem(start=None, fade=0.5, growth=0.5), np.random.default_rng(0)
    for name, values in system.initial_weights.items():
        if name != "keys":
            values[:] = rng.normal(0, 0.1, values.shape)
    return Summarizer(system)


@pytest.mark.parametrize("has_random_weights", [False, True])
def test_selection_does_not_depend_on_batch(corpus, random_summarizer, has_random_weights, monkeypatch):
    summarizer = random_summarizer if has_random_weights else Summarizer.of()
    articles = [record["document"] for record in read_jsonl(corpus / "train.jsonl")[:8]]
    texts = [*EDGE_CASES, *articles, " ".join(articles * 3)]
    documents = [summarizer([text], markup="markdown" if "```" in text else None)[0].pool.document for text in texts]
    expected = [summarizer(document) for document in documents]
    for seed, max_words in enumerate([10**6, 10**6, 300]):
        monkeypatch.setattr(light, "_MAX_BATCH_WORDS", max_words)
        order = random.Random(seed).sample(range(len(texts)), len(texts))
        for index, actual in zip(order, summarizer([documents[i] for i in order]), strict=True):
            assert actual == expected[index]
            assert np.array_equal(actual.pool.sentence_scores, expected[index].pool.sentence_scores)


def test_beam_scores_match_direct_scores(corpus):
    system = Summarizer.of().system
    for selection in Summarizer(system)([record["document"] for record in read_jsonl(corpus / "train.jsonl")[:8]]):
        (estimate,) = system.estimate_coverage([selection.pool.document])
        assert selection.scores == pytest.approx(system.search.score(selection.pool, estimate), abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_ranges_match_loops(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4, 8)
    ranges, mask = Ranges(counts), rng.random(counts.sum()) < 0.5
    parts = [part.tolist() for part in np.split(mask, counts.cumsum()[:-1])]
    assert [part.tolist() for part in ranges.split_rows(mask)] == parts
    assert ranges.enumerate_rows().tolist() == [i for part in parts for i in range(len(part))]
    assert ranges.count_preceding(mask).tolist() == [sum(part[:i]) for part in parts for i in range(len(part))]
    assert ranges.average_rows(mask).tolist() == [sum(part) / max(len(part), 1) for part in parts]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("column_count", [1, 2, 3, 8])
def test_sum_segments_matches_loop(dtype, column_count):
    rng = np.random.default_rng(0)
    values, ids = rng.integers(-9, 9, (column_count, 40)).astype(dtype).T, rng.integers(0, 6, 40)
    actual = Backend().sum_segments(values, ids, 7)
    assert actual.dtype == dtype and np.array_equal(actual, [values[ids == i].sum(axis=0) for i in range(7)])


def test_neighbor_indices_stop_at_segment_boundaries():
    assert _index_neighbors(np.array([0, 0, 0, 2, 3, 3])).reshape(-1, 2).T.tolist() == [
        [12, 0, 2, 12, 12, 8],
        [3, 5, 12, 12, 11, 12],
    ]
