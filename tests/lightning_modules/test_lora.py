import shutil
import sys

import numpy as np
import peft
import pytest
import torch
from pytorch_lightning import Trainer
from safetensors.torch import load_file

from sumpick import Summarizer
from sumpick.datamodules import GeneratedPools
from sumpick.errors import UserError
from sumpick.lightning_modules import SimCLS
from sumpick.models.adapters import add_lora, merge_adapters
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import inference_context
from sumpick.systems.simcls import SimCLSSystem

from tests.helpers.support import QUIET_TRAINER_ARGUMENTS, has_same_weights, load_checkpoint, read_jsonl

FLAGS = ("--model.lora_rank=2", "--model.learning_rate=0.01", "--data.limit=4", "--data.batch_size=2")
# `init_lora_weights=False` makes an adapter change the output before training, and again if it is applied twice.
LORA = {"r": 2, "target_modules": ["query", "dense", "word_embeddings"], "init_lora_weights": False}
WRAPPERS = {
    "get_peft_model": lambda model: peft.get_peft_model(model, peft.LoraConfig(**LORA)),
    "add_adapter": lambda model: model.add_adapter(peft.LoraConfig(**LORA, modules_to_save=["value"])) or model,
    "prompt": lambda model: peft.get_peft_model(
        model, peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=2)
    ),
}
ADAPTED_MODULE = """
    from peft import LoraConfig, get_peft_model

    from sumpick.lightning_modules import SimCLS

    class Adapted(SimCLS):
        def __init__(self, lora_rank: int = 2, **kwargs):
            super().__init__(**kwargs)
            self.encoder.model = get_peft_model(self.encoder.model, LoraConfig(r=lora_rank))
"""


class WrappedSystem(SimCLSSystem):
    def __init__(self, encoder, wrapper, **settings):
        super().__init__(encoder, **settings)
        self.encoder.model = WRAPPERS[wrapper](self.encoder.model)


class WrappedModule(SimCLS):
    system_class = WrappedSystem

    def __init__(self, wrapper, **settings):
        super().__init__(**settings)


def score_candidates(summarizer, corpus):
    return np.concatenate([selection.scores for selection in summarizer(read_jsonl(corpus / "validation.jsonl"))])


def assert_same_test_scores(cli, run):
    scores = []
    for flags in ([], ["--ckpt_path", "best"]):
        cli("test", "--run_dir", run, *flags)
        details = max(run.rglob("details.jsonl"), key=lambda path: path.stat().st_mtime_ns)
        scores.append([candidate["score"] for row in read_jsonl(details) for candidate in row["candidates"]])
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("system", ["simcls", "csss", "bertsum"])
def test_only_adapters_and_heads_train_and_export_merges_them(fit, tiny_bert, tmp_path, system):
    fit(*FLAGS, system=system)
    initial, exported = (load_file(path / "model.safetensors") for path in (tiny_bert, tmp_path / "run" / "model"))
    trained = {
        name.partition("encoder.model.")[2].replace(".base_layer", ""): weight
        for name, weight in load_checkpoint(tmp_path / "run")["state_dict"].items()
    }
    assert all(trained[name].equal(weight) for name, weight in initial.items())
    assert exported.keys() == initial.keys()
    changed = {name for name, weight in initial.items() if not exported[name].equal(weight)}
    assert changed == {name for name, weight in initial.items() if name.startswith("encoder.") and weight.ndim == 2}


def test_exported_model_scores_as_the_checkpoint_without_peft(fit, corpus, tmp_path, monkeypatch):
    fit(*FLAGS, system="simcls")
    module = SimCLS.load_from_checkpoint(tmp_path / "run" / "checkpoints" / "best.ckpt")
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    expected = score_candidates(module.summarizer(), corpus)
    monkeypatch.setitem(sys.modules, "peft", None)
    np.testing.assert_allclose(score_candidates(Summarizer.load(tmp_path / "run"), corpus), expected, atol=1e-5)
    error = fit(*FLAGS, system="simcls", name="other", status=2).err
    assert "lora_rank" in error and "sumpick[lora]" in error


def test_exported_model_and_checkpoint_give_the_same_test_scores(cli, fit, tmp_path, monkeypatch):
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    fit(*FLAGS, system="simcls")
    assert_same_test_scores(cli, tmp_path / "run")


@pytest.mark.slow
def test_resumed_run_matches_an_uninterrupted_run(fit, tmp_path):
    flags = (*FLAGS, "--model.schedule=inverse_sqrt", "--model.warmup=1")
    fit(*flags, "--trainer.max_epochs=2", system="simcls", name="whole")
    fit(*flags, system="simcls")
    shutil.copytree(tmp_path / "run", tmp_path / "half")
    fit(*flags, "--trainer.max_epochs=2", system="simcls")
    assert has_same_weights(tmp_path / "run", tmp_path / "whole")
    assert not has_same_weights(tmp_path / "run", tmp_path / "half")


def test_system_without_an_encoder_rejects_lora(cli, corpus, tmp_path):
    result = cli("fit", "-c", "rerank", "--data.corpus", corpus, "--run_dir", tmp_path, "--model.lora_rank=3", status=2)
    assert "`lora_rank` (3)" in result.err


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_each_precision_applies_the_adapters(tiny_bert, precision):
    encoder = Encoder(str(tiny_bert))
    tokens = encoder.tokenize(["the bridge is closed", "a second text"], 32)[0]
    add_lora(encoder.model, 2)

    def compute_vectors(precision):
        with inference_context(encoder.device, precision):
            return encoder.vectors(tokens)

    initial = compute_vectors(precision)  # fills the caches of packed and quantized weights
    torch.manual_seed(0)
    for name, weight in encoder.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.3)
    actual = compute_vectors(precision)
    encoder.model = merge_adapters(encoder.model)
    expected = compute_vectors("fp32")
    assert (actual - expected).norm() < 0.2 * (initial - expected).norm()


@pytest.mark.parametrize("wrapper", ["get_peft_model", "add_adapter"])
def test_own_peft_wrapping_is_exported_and_loaded(tiny_bert, corpus, tmp_path, monkeypatch, wrapper):
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    module = WrappedModule(wrapper, encoder=str(tiny_bert), learning_rate=0.01)
    Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, GeneratedPools(corpus=str(corpus), limit=2))
    actual = score_candidates(Summarizer.load(module.export(tmp_path / "model")), corpus)
    np.testing.assert_allclose(actual, score_candidates(module.summarizer(), corpus), atol=1e-4)


@pytest.mark.slow
def test_module_that_applies_peft_is_tested_from_its_model_and_checkpoint(cli, fit, package, tmp_path, monkeypatch):
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")
    package(adapted=ADAPTED_MODULE)
    fit("--model", "adapted.Adapted", *FLAGS[1:], system="simcls")
    assert_same_test_scores(cli, tmp_path / "run")


def test_adapters_that_cannot_be_merged_are_rejected_before_training(tiny_bert, corpus):
    module = WrappedModule("prompt", encoder=str(tiny_bert))
    with pytest.raises(UserError, match="PromptTuningConfig"):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, GeneratedPools(corpus=str(corpus), limit=2))
    assert module.global_step == 0
