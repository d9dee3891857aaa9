"""Incomplete models are rejected, and loaded models can be pickled to another process."""

import io
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from sumpick.errors import UserError
from sumpick.experiments.analyses.tagger import ModelTagger
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.lightning_modules.optimization import compile_for_training
from sumpick.metrics.token_vectors import TokenVectors
from sumpick.models.encoder import Encoder
from sumpick.models.extractor import Extractor
from sumpick.systems.bertsum import BertSumSystem
from sumpick.systems.serialization import load_system, save_system
from sumpick.text.sentences import make_document

from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator

LOADERS = {
    "encoder": Encoder,
    "bertscore": TokenVectors,
    "tagger": ModelTagger,
    "generator": lambda name: Generator(GenerationSettings(name)).tokenize(["city"]),
}


@pytest.fixture
def bert(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "bert")


@pytest.fixture(params=LOADERS)
def model(request, bert, tmp_path):
    """A valid model directory, and a function that loads it."""
    directory = save_tiny_generator(tmp_path / "bart") if request.param == "generator" else bert
    if request.param == "tagger":
        tags = {0: "O", 1: "B-PER"}
        tagger = transformers.AutoModelForTokenClassification.from_config(
            transformers.AutoConfig.from_pretrained(bert, id2label=tags)
        )
        tagger.save_pretrained(bert)
    return directory, lambda: LOADERS[request.param](str(directory))


def rewrite_weights(directory, transform):
    weights = {key: value.clone() for key, value in load_file(directory / "model.safetensors").items()}
    save_file(transform(weights), directory / "model.safetensors", {"format": "pt"})


def truncate_file(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def test_weights_with_wrong_prefix_are_rejected(model):
    directory, load = model
    load()
    rewrite_weights(directory, lambda weights: {f"scorer.{key}": value for key, value in weights.items()})
    with pytest.raises(UserError, match=r"missing.*scorer\."):
        load()


def test_missing_weight_is_rejected(model):
    directory, load = model
    rewrite_weights(
        directory, lambda weights: {k: v for k, v in weights.items() if k != max(k for k in weights if ".1." in k)}
    )
    with pytest.raises(UserError, match=r"missing 1 .*\.1\."):
        load()


@pytest.mark.parametrize("architecture", ["pegasus", "bart"])
def test_only_sinusoidal_position_tables_may_be_missing(cli, tmp_path, architecture):
    directory = save_tiny_generator(tmp_path / "generator", architecture)
    records = write_jsonl(tmp_path / "records.jsonl", [{"document": make_random_text(0, 30)}])
    command = ("generate", records, "--generator", directory, "--candidates", 4, "-o")
    cli(*command, tmp_path / "complete.jsonl")
    rewrite_weights(directory, lambda weights: {k: v for k, v in weights.items() if "embed_positions" not in k})
    result = cli(*command, tmp_path / "rebuilt.jsonl", status=0 if architecture == "pegasus" else 2)
    if architecture == "pegasus":
        assert read_jsonl(tmp_path / "rebuilt.jsonl") == read_jsonl(tmp_path / "complete.jsonl")
    else:
        assert "embed_positions" in result.err


def test_generator_uses_cpu_instead_of_mps():
    assert Generator(GenerationSettings(), "mps").device.type == "cpu"


def test_missing_pooler_warns_only_if_used(bert, tiny_bert, caplog):
    rewrite_weights(
        bert, lambda weights: {f"bert.{key}": value for key, value in weights.items() if "pooler" not in key}
    )
    encoder, reference_encoder = Encoder(str(bert), "cls"), Encoder(str(tiny_bert), "cls")
    tokens = encoder.tokenize(["the river rose"], 16)[0]
    assert np.array_equal(encoder.embed_sequences(tokens), reference_encoder.embed_sequences(tokens))
    assert not any(record.name == "sumpick.models.loading" for record in caplog.records)
    Encoder(str(bert), "pooler")
    assert any(record.name == "sumpick.models.loading" and str(bert) in record.message for record in caplog.records)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"])
def test_truncated_file_is_named_in_error(model, name):
    directory, load = model
    truncate_file(directory / name)
    with pytest.raises(UserError, match=f"{name}.*corrupt"):
        load()


def test_truncated_generation_config_is_rejected(tmp_path):
    truncate_file(save_tiny_generator(tmp_path) / "generation_config.json")
    with pytest.raises(UserError, match=r"generation_config\.json.*corrupt"):
        LOADERS["generator"](str(tmp_path))


def test_truncated_pytorch_bin_is_named_in_error(bert):
    torch.save(load_file(bert / "model.safetensors"), bert / "pytorch_model.bin")
    (bert / "model.safetensors").unlink()
    Encoder(str(bert))
    truncate_file(bert / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"pytorch_model\.bin.*corrupt"):
        Encoder(str(bert))


def test_git_lfs_pointer_is_reported(bert):
    (bert / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(UserError, match="Git LFS pointer"):
        Encoder(str(bert))


def test_mismatched_config_is_rejected(bert):
    config = json.loads((bert / "config.json").read_text())
    (bert / "config.json").write_text(json.dumps(config | {"intermediate_size": 48}))
    with pytest.raises(UserError, match=r"\[32\].*config.json.*\[48\]"):
        Encoder(str(bert))


def test_directory_without_tokenizer_is_rejected(model):
    directory, load = model
    for file in directory.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match=r"tokenizer\.json"):
        load()


def test_oversized_tokenizer_is_rejected(tiny_bert, tmp_path):
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(save_tiny_generator(tmp_path))
    with pytest.raises(UserError, match=r"[\d,]+ tokens.* \d+ embeddings"):
        LOADERS["generator"](str(tmp_path))


def test_missing_truncated_or_mismatched_heads_are_rejected(tiny_bert, tmp_path):
    directory = save_system(BertSumSystem(tiny_bert), tmp_path / "model")
    with pytest.raises(UserError, match=r"layers\W+2"):
        BertSumSystem(directory, layers=1).load_heads()
    truncate_file(directory / "heads.safetensors")
    with pytest.raises(UserError, match=r"heads\.safetensors"):
        load_system(directory)
    (directory / "heads.safetensors").unlink()
    with pytest.raises(UserError, match=r"heads\.safetensors"):
        load_system(directory)


def test_sentencepiece_only_tokenizer_loads(tmp_path):
    """DeBERTa-v3 is distributed in this layout."""
    import sentencepiece

    lines, model_file = [" ".join(record["document"].split()) for record in read_sample("train")], io.BytesIO()
    special = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    options = {f"{kind}_piece": piece for kind, piece in special.items()}
    options |= {f"{kind}_id": number for number, kind in enumerate(special)}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model_file, vocab_size=300, minloglevel=2, num_threads=1, **options
    )
    (tmp_path / "spm.model").write_bytes(model_file.getvalue())
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.DebertaV2Model(transformers.DebertaV2Config(vocab_size=310, **sizes)).save_pretrained(tmp_path)

    encoder, text = Encoder(str(tmp_path)), "The river rose. The bridge was closed."
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model_file.getvalue()).encode(text)
    assert encoder.tokenize([text], 64)[0][0].tolist() == [1, *pieces, 2]
    assert Extractor(encoder).rank_sentences([make_document(text)])[0].shape == (2,)
    truncate_file(tmp_path / "spm.model")
    with pytest.raises(UserError, match=r"spm\.model.*corrupt"):
        Encoder(str(tmp_path))
    (tmp_path / "spm.model").unlink()
    with pytest.raises(UserError, match=r"tokenizer\.json"):
        Encoder(str(tmp_path))


@pytest.mark.slow
def test_pickled_models_give_same_output_in_new_process(tiny_bert, tmp_path):
    encoder, text = Encoder(str(tiny_bert)), read_sample("test")[0]["document"]
    compile_for_training(encoder)
    generator = Generator(GenerationSettings(str(save_tiny_generator(tmp_path)), 4), "cpu")
    calls = [
        (encoder.embed_sequences, encoder.tokenize([text, "rain"], 64)[0]),
        (Extractor(encoder).rank_sentences, [make_document(text)]),
        (generator, [make_random_text(0, 30)]),
    ]
    expected = [function(argument) for function, argument in calls]
    code = "import pickle, sys; pickle.dump([f(x) for f, x in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(calls))
    np.testing.assert_equal(pickle.loads(output), expected)
