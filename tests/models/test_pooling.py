import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from sumpick import Summarizer
from sumpick.errors import UserError
from sumpick.lightning_modules import CSSS
from sumpick.models.pooling import EmbeddingConfig, read_declared_pooling

TEXTS = ["The council met on Monday.", "Rain.", "The river rose, and the bridge was closed for a week."]


def copy_with_pooling(source, directory, config, *extra_modules):
    """Copy the encoder `source` to `directory` and add sentence-transformers' module and pooling configs."""
    shutil.copytree(source, directory, dirs_exist_ok=True)
    module_paths = [("Transformer", ""), ("Pooling", "1_Pooling"), *((kind, f"2_{kind}") for kind in extra_modules)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(module_paths)
    ]
    (directory / "modules.json").write_text(json.dumps(modules))
    (directory / "1_Pooling").mkdir()
    (directory / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 16, **config}))
    return str(directory)


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode_max_tokens": True}, "max"),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, "mean"),
        ({"pooling_mode": "weightedmean"}, "weightedmean"),
        ({"pooling_mode": ["lasttoken"]}, "lasttoken"),
    ],
)
def test_declared_pooling_matches_sentence_transformers(tiny_bert, tmp_path, config, pooling):
    from sentence_transformers import SentenceTransformer

    directory = copy_with_pooling(tiny_bert, tmp_path, config)
    encoder = Summarizer.load(directory).system.encoder
    assert encoder.pooling == pooling
    expected = SentenceTransformer(directory, device="cpu").encode(TEXTS, normalize_embeddings=True)
    np.testing.assert_allclose(encoder.embed_sequences(encoder.tokenize(TEXTS, 64)[0]), expected, atol=1e-5)


def test_declared_pooling_is_default_in_every_command(fit, tiny_bert, tmp_path):
    directory = copy_with_pooling(tiny_bert, tmp_path / "declared", {"pooling_mode": "max"}, "Normalize")
    for encoder, model_pooling, method_pooling in ((directory, "max", "max"), (str(tiny_bert), "cls", "mean")):
        assert Summarizer.load(encoder).system.encoder.pooling == model_pooling
        assert Summarizer.of("csss", encoder=encoder).system.encoder.pooling == method_pooling
    for name, flags in {"max": [], "cls": ["--model.pooling=cls"]}.items():
        fit("--model.encoder", directory, *flags, name=name)
        assert Summarizer.load(tmp_path / name).system.encoder.pooling == name


def test_unsupported_module_is_rejected(cli, tiny_bert, corpus, tmp_path):
    flags = ["--method", "csss", "--encoder", copy_with_pooling(tiny_bert, tmp_path, {}, "LSTM")]
    assert "LSTM" in cli("summarize", corpus / "validation.jsonl", *flags, status=2).err


def copy_with_embedding_config(source, directory, pooling="mean", include_prompt=False):
    """Copy the encoder `source`, and declare a length limit, lowercasing, a prompt and a Dense layer."""
    copy_with_pooling(source, directory, {"pooling_mode": pooling, "include_prompt": include_prompt}, "Dense")
    (directory / "2_Dense").mkdir()
    configs = {
        "sentence_bert_config.json": {"max_seq_length": 32, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "Query: "}, "default_prompt_name": "query"},
        "2_Dense/config.json": {"in_features": 16, "out_features": 8, "activation_function": "torch.nn.Tanh"},
    }
    for file, config in configs.items():
        (directory / file).write_text(json.dumps(config))
    weights = np.random.default_rng(0).normal(0, 0.3, (8, 17)).astype(np.float32)
    layer = {"linear.weight": weights[:, :16].copy(), "linear.bias": weights[:, 16].copy()}
    save_file(layer, directory / "2_Dense/model.safetensors")
    return str(directory)


@pytest.mark.parametrize(
    ("pooling", "include_prompt"), [("mean", True), ("mean", False), ("weightedmean", False), ("cls", False)]
)
def test_declared_embedding_config_matches_sentence_transformers(tiny_roberta, tmp_path, pooling, include_prompt):
    from sentence_transformers import SentenceTransformer

    directory = copy_with_embedding_config(tiny_roberta, tmp_path / "declared", pooling, include_prompt)
    document, *candidates = SentenceTransformer(directory, device="cpu").encode(
        [TEXTS[2], *TEXTS], normalize_embeddings=True
    )
    summarizer = Summarizer.load(directory)
    for loaded in (summarizer, Summarizer.load(summarizer.save(tmp_path / "saved"))):
        np.testing.assert_allclose(loaded(TEXTS[2], TEXTS).scores, np.array(candidates) @ document, atol=1e-5)
    assert Summarizer.of("csss", encoder=directory).system.max_length == 32


@pytest.mark.slow
def test_run_that_predates_embedding_config_resumes_without_it(fit, tiny_roberta, tmp_path, monkeypatch):
    flags = ["--model.encoder", copy_with_embedding_config(tiny_roberta, tmp_path / "declared")]
    fit(*flags, name="new")
    assert Summarizer.load(tmp_path / "new").system.encoder.embedding_config.prompt == "Query: "
    with monkeypatch.context() as patch:
        patch.setattr("sumpick.systems.encoding.read_embedding_config", lambda *_: EmbeddingConfig())
        fit(*flags, "--trainer.max_epochs=1", name="old")
    metadata = json.loads((tmp_path / "old/run.json").read_text())
    del metadata["embedding_config"]
    (tmp_path / "old/run.json").write_text(json.dumps(metadata))
    fit(*flags, "--trainer.max_epochs=2", name="old")
    assert Summarizer.load(tmp_path / "old").system.encoder.embedding_config == EmbeddingConfig()
    for name, prompt in {"new": "Query: ", "old": ""}.items():
        module = CSSS.load_from_checkpoint(tmp_path / name / "checkpoints/last.ckpt", weights_only=True)
        assert module.system.encoder.embedding_config.prompt == prompt


def test_unsupported_pooling_is_rejected_unless_overridden(fit, tiny_bert, tmp_path):
    directory = copy_with_pooling(tiny_bert, tmp_path / "declared", {"pooling_mode": ["cls", "max"]})
    with pytest.raises(UserError, match=r"config\.json.*cls and max"):
        Summarizer.load(directory)
    fit("--model.encoder", directory)


@pytest.mark.parametrize("file", ["modules.json", "1_Pooling/config.json"])
def test_corrupt_pooling_config_is_rejected(tiny_bert, tmp_path, file):
    directory = copy_with_pooling(tiny_bert, tmp_path, {})
    (tmp_path / file).write_text("[{")
    with pytest.raises(UserError, match=r"modules\.json.*JSONDecodeError"):
        read_declared_pooling(directory)


@pytest.mark.slow
def test_cached_pooling_is_read_offline_without_torch(tiny_bert, tmp_path, monkeypatch):
    model = tmp_path / "models--owner--name"
    copy_with_pooling(tiny_bert, model / "snapshots" / ("a" * 40), {"pooling_mode": "max"})
    (model / "refs").mkdir()
    (model / "refs/main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = "import sys; from sumpick.models.pooling import read_declared_pooling as o; "
    code += "print(o('owner/name'), o('owner/other'), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["max", "None", "False"]


@pytest.mark.parametrize("name", ["not--a..hub-id", "/no/such/directory"])
def test_invalid_model_name_has_no_declared_pooling(name):
    assert read_declared_pooling(name) is None
