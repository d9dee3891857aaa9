"""Training that starts from a trained model."""

import json

import pytest
from safetensors.torch import load_file

from sumpick import Summarizer
from sumpick.lightning_modules import CSSS

from tests.helpers.support import make_recipe_arguments

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("system", ["bertsum", "coverage"])
def test_warm_start_keeps_heads_and_architecture(fit, tmp_path, system):
    fit("--model.layers=1", "--model.window=64", "--model.learning_rate=0.01", system="bertsum", name="first")
    fit("--model.encoder", tmp_path / "first" / "model", "--trainer.limit_train_batches=0", system=system)
    before, after = (load_file(tmp_path / name / "model" / "heads.safetensors") for name in ("first", "run"))
    assert all(after[name].equal(weight) for name, weight in before.items())
    assert json.loads((tmp_path / "run" / "model" / "sumpick.json").read_text())["shape"] == {
        "pooling": "cls",
        "window": 64,
        "layers": 1,
    }
    flags = ["--model.encoder", tmp_path / "first", "--model.layers=2"]
    assert str(tmp_path / "first") in fit(*flags, system=system, name="deeper", status=2).err


def test_warm_start_inherits_pooling_unless_overridden(cli, fit, corpus, tmp_path):
    fit("--model.pooling=pooler", name="first")
    for name, flags, pooling in (("inherited", [], "pooler"), ("overridden", ["--model.pooling=cls"], "cls")):
        arguments = make_recipe_arguments("matchsum", tmp_path / "first", corpus, tmp_path / name, *flags)
        cli("fit", *arguments)
        assert Summarizer.load(tmp_path / name).system.encoder.pooling == pooling
        assert "step" not in cli("fit", *arguments).err
    assert CSSS(encoder=tmp_path / "first").encoder.pooling == "pooler"
