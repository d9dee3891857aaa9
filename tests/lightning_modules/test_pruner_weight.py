"""MatchSum trained on its pruner's expected ROUGE."""

import pytest

from sumpick.evaluation.examples import make_example
from sumpick.lightning_modules import MatchSum
from sumpick.lightning_modules.features import sequences_of
from sumpick.systems.proposers import PruningProposer
from sumpick.text.sentences import make_document

from tests.helpers.support import has_same_weights
from tests.helpers.tiny_encoders import read_sample


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_candidates_are_ranked_by_interpolated_rouge(tiny_bert, weight):
    module = MatchSum(str(tiny_bert), max_length=400, pruner_weight=weight)
    for record in read_sample("test")[:4]:
        (pool,) = PruningProposer("coverage", preference="expected_rouge")([make_document(record["document"])])
        example = make_example(pool, record["summary"])
        qualities = {}
        for candidate, scores in zip(pool.candidates, example.rouge, strict=True):
            tokens = module.encoder.tokenize([candidate.text], 400)[0][0]
            qualities[tokens.tobytes()] = (1 - weight) * sum(scores) / 300 + weight * candidate.preference
        (row,) = module.features([example])
        actual = [qualities[sequences_of(row)[index].tobytes()] for index in row["places"][2:]]
        assert actual == pytest.approx(sorted(qualities.values(), reverse=True))


@pytest.mark.slow
def test_pruner_weight_changes_weights_despite_cached_pools(fit, tmp_path):
    fit("--data.pruner=coverage", system="matchsum", name="baseline")
    fit("--data.pruner=coverage", "--model.pruner_weight=0.8", system="matchsum", name="distilled")
    assert not has_same_weights(tmp_path / "baseline", tmp_path / "distilled")


@pytest.mark.parametrize(
    ("system", "flags", "message"),
    [
        ("matchsum", "--model.pruner_weight=1.5", "`pruner_weight` must be in [0, 1], got 1.5"),
        ("matchsum", "--model.pruner_weight=1 --data.pruner=lead", "`pruner_weight` (1"),
        ("matchsum", "--model.pruner_weight=1 --data.pruner=coverage --data.preference=sum", "`pruner_weight` (1"),
        ("simcls", "--model.pruner_weight=1", "`pruner_weight` (1"),
    ],
)
def test_invalid_pruner_weight_is_rejected(fit, system, flags, message):
    assert message in fit(*flags.split(), system=system, status=2).err
