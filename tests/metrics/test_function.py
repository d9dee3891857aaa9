"""`resolve_metric`, the validation of a metric's results, and the agreement statistics."""

import itertools
import math
import pickle
from functools import partial

import numpy as np
import pytest

from sumpick import UserError
from sumpick.metrics.agreement import compute_agreement
from sumpick.metrics.collection import MetricCollection
from sumpick.metrics.function import resolve_metric

from tests.helpers.tiny_encoders import read_sample


@pytest.mark.parametrize("name", ["rouge1", "rouge2", "rougeLsum", "rougeL", "bertscore", "moverscore"])
def test_builtin_metric_matches_evaluate(tiny_bert, name):
    records = read_sample("test")[:4]
    summaries, references = [r["candidates"][0] for r in records], [[r["summary"], r["candidates"][1]] for r in records]
    collection = MetricCollection(
        (name,), bertscore_model=str(tiny_bert), bertscore_layer=1, moverscore_model=str(tiny_bert)
    )
    spec = {"bertscore": f"bertscore:{tiny_bert}@1", "moverscore": f"moverscore:{tiny_bert}"}.get(name, name)
    metric = pickle.loads(pickle.dumps(resolve_metric(spec)))
    assert (metric.name, metric.requires_references) == (name, True)
    assert metric(summaries, references, [""] * 4) == pytest.approx(
        collection.score([summaries], references)[0].ravel()
    )


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ([1.0], r"shape \(1,\)"),
        ([[1], [2]], r"shape \(2, 1\)"),
        (0.5, "0.5"),
        (None, "None"),
        ({"f1": [1, 2]}, "f1"),
        ([1, math.nan], "nan.*'b'"),
        ([math.inf, 1], "inf.*'a'"),
        (["good", "bad"], "good"),
    ],
)
def test_invalid_result_is_rejected(result, expected):
    with pytest.raises(UserError, match=expected):
        resolve_metric(lambda summaries, references, documents: result)(["a", "b"], [[], []], ["", ""])


@pytest.mark.parametrize("spec", ["bleu", "field:", "rouge1:model", "no_such_package.metric", "math.pi", "math.sqrt"])
def test_invalid_spec_is_rejected(spec):
    with pytest.raises(UserError, match=spec):
        resolve_metric(spec)


def test_fingerprint_covers_source_arguments_and_instance_state(package):
    source = """
        def score_scaled(summaries, references, documents, factor=1):
            return [factor * len(summary) for summary in summaries]

        class Judge:
            def __init__(self, factor):
                self.factor = factor

            def __call__(self, summaries, references, documents):
                return score_scaled(summaries, references, documents, self.factor)

        judge = Judge(1)
    """
    package(judges=source)
    import judges

    functions = [
        partial(judges.score_scaled, factor=1),
        partial(judges.score_scaled, factor=2),
        judges.Judge(1),
        judges.Judge(2),
    ]
    fingerprints = [resolve_metric(function).cache_fingerprint for function in functions]
    assert all(fingerprint.is_cacheable for fingerprint in fingerprints)
    assert len({fingerprint.cache_key for fingerprint in fingerprints}) == 4
    signature = resolve_metric("judges.judge").signature
    package(judges=source.replace("len(summary)", "-len(summary)"))
    assert resolve_metric("judges.judge").signature != signature
    assert not resolve_metric(eval("lambda s, r, d: s", {"__name__": "notebook"})).cache_fingerprint.is_cacheable


@pytest.mark.parametrize("seed", range(10))
def test_agreement_matches_a_loop_over_pairs(seed):
    from scipy.stats import spearmanr

    scores, labels = np.random.default_rng(seed).integers(4, size=(2, 9)).tolist()
    pairs = [(scores[i], scores[j]) for i, j in itertools.permutations(range(9), 2) if labels[i] > labels[j]]
    accuracy = np.mean([1 if better > worse else 0.5 if better == worse else 0 for better, worse in pairs])
    pools = [(dict(enumerate(scores)), dict(enumerate(labels))), ({0: 1, 1: 2}, {0: 5, 1: 5}), ({0: 1}, {})]
    expected = {"pairwise_accuracy": accuracy, "rank_correlation": spearmanr(scores, labels).statistic}
    assert compute_agreement(pools) == pytest.approx(expected)
