"""Sampling through `generate`, `GeneratedPools` and `Summarizer`, for both kinds of in-process model."""

import re
import shutil

import pytest

from sumpick import Summarizer
from sumpick.datamodules import GeneratedPools
from sumpick.generation.settings import GenerationSettings
from sumpick.systems.methods import load_model

from tests.helpers.support import read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_generators import make_random_text, save_tiny_causal_model, save_tiny_generator

ROWS = [{"id": f"d{i}", "document": make_random_text(i, 4 + 3 * i), "summary": "The city."} for i in range(4)]
SETTINGS = {
    "seq2seq": {"strategy": "sample", "max_length": 10, "candidates": 3},
    "decoder-only": {"prompt": "{document} {x}:", "max_length": 10, "candidates": 3},
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        "seq2seq": save_tiny_generator(tmp_path_factory.mktemp("bart")),
        "decoder-only": save_tiny_causal_model(tmp_path_factory.mktemp("llama")),
    }


@pytest.fixture
def output(tmp_path):
    return tmp_path / "pools.jsonl"


@pytest.fixture
def generate(cli, models, tmp_path, output):
    source = write_jsonl(tmp_path / "in.jsonl", ROWS)

    def run_generate(kind, *flags, status=0):
        options = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS[kind].items()]
        return cli("generate", source, "-o", output, "--generator", models[kind], *options, *flags, status=status)

    return run_generate


@pytest.mark.parametrize("kind", SETTINGS)
def test_samples_do_not_depend_on_resume_point_batch_or_shard(generate, output, kind):
    generate(kind, "--origin")
    expected, content = read_jsonl(output), output.read_bytes()
    output.write_bytes(content[: content.index(b"\n") + 20])
    generate(kind, "--origin", "--batch-size", 1, "--strategy", "sample", "--seed", 0)
    assert output.read_bytes() == content
    for name, value in {"seed": 1, "temperature": 0.5, "top_p": 0.5, "epsilon": 0.05}.items():
        flags = ["--origin", f"--{name.replace('_', '-')}", value]
        assert f" {name} " in generate(kind, *flags, status=2).err
        generate(kind, *flags, "-o", other := output.with_stem(name))
        assert read_jsonl(other) != expected
    output.unlink()
    generate(kind, "--origin", "--shard", "2/2")
    assert read_jsonl(output) == expected[1::2]


@pytest.mark.parametrize("kind", SETTINGS)
def test_datamodule_and_stored_model_generate_same_pools(generate, models, output, tiny_bert, tmp_path, kind):
    generate(kind)
    expected = [row["candidates"] for row in read_jsonl(output)]
    settings = GenerationSettings(str(models[kind]), **SETTINGS[kind])
    data = GeneratedPools(settings, shards=2, corpus=str(write_corpus(tmp_path / "corpus", ROWS)))
    assert [list(record.candidates) for record in data.read_pool_records("train")] == expected
    system = load_model(tiny_bert)
    system.proposer = data.proposer
    selections = Summarizer.load(Summarizer(system).save(tmp_path / "model"))([row["document"] for row in ROWS])
    assert [list(selection.pool.document.candidates) for selection in selections] == expected


def test_resume_rejects_changed_chat_template(generate, models, tmp_path):
    model = shutil.copytree(models["decoder-only"], tmp_path / "model")
    generate("decoder-only", "--generator", model)
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "chat template" in generate("decoder-only", "--generator", model, status=2).err


@pytest.mark.parametrize(
    ("kind", "flags", "pattern"),
    [
        ("seq2seq", "--temperature 0.5", r"temperature.*0\.5.*strategy"),
        ("seq2seq", "--top-p 0.9", r"top_p.*0\.9"),
        ("seq2seq", "--strategy beam --epsilon 0.02", r"epsilon.*0\.02"),
        ("seq2seq", "--seed 0", "seed.*0"),
        ("seq2seq", "--strategy sample --prompt {document}", "prompt"),
        ("seq2seq", "--strategy sample --diversity 2", "diversity.*2"),
        ("seq2seq", "--strategy sample --temperature 0", "temperature.* 0"),
        ("seq2seq", "--strategy sample --top-p 1.5", r"top_p.*1\.5"),
        ("seq2seq", "--strategy sample --epsilon nan", "epsilon.*nan"),
        ("seq2seq", "--strategy greedy", "strategy.*greedy"),
        ("seq2seq", "--concurrency 2", "concurrency.*2.*base_url"),
        ("seq2seq", "--temperature 0.5 --generator /no/such/model", "/no/such/model"),
        ("decoder-only", "--strategy beam", "strategy.*beam"),
        ("decoder-only", "--groups 2", "groups.*2"),
        ("decoder-only", "--length-penalty 2", "length_penalty.*2"),
        ("decoder-only", "--prompt {document}{document}", "prompt.* 2 "),
    ],
)
def test_option_that_is_invalid_for_strategy_is_rejected(cli, models, tmp_path, output, kind, flags, pattern):
    source = write_jsonl(tmp_path / "in.jsonl", ROWS)
    result = cli("generate", source, "-o", output, "--generator", models[kind], *flags.split(), status=2)
    assert re.search(pattern, result.err)
    assert not output.exists()
