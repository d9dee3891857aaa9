"""bf16 and int8 on a CPU: precision selection, persistence across resumption, and error relative to fp32."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from torch.nn.functional import scaled_dot_product_attention

from sumpick.generation.caches import DenseCache, PagedCache, Workspace
from sumpick.generation.decoders import start_decoder
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models import hardware
from sumpick.models.encoder import Encoder
from sumpick.precision import using_precision
from sumpick.runtime import kernels
from sumpick.runtime.attention import PackedKVCache, compute_self_attention
from sumpick.runtime.threads import raise_if_cancelled, thread_map

from tests.helpers.support import read_jsonl, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator

requires_int8 = pytest.mark.skipif(not kernels.has_onednn(), reason="this CPU has no AVX2")
requires_bf16 = pytest.mark.skipif(not kernels.has_native_bf16(), reason="this CPU has no bf16 instructions")
TEXTS = [record["document"][: 40 + 60 * i] for i, record in enumerate(read_sample("test"))]


@pytest.fixture
def set_native_bf16(monkeypatch):
    """Unset SUMPICK_PRECISION and return a function that mocks whether the CPU supports bf16."""
    monkeypatch.delenv("SUMPICK_PRECISION")
    monkeypatch.setenv("SUMPICK_DEVICE", "cpu")
    return lambda is_supported: monkeypatch.setattr(hardware, "has_native_bf16", lambda: is_supported)


@pytest.fixture
def two_threads():
    previous = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(previous)


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return str(save_tiny_generator(tmp_path_factory.mktemp("bart")))


def test_auto_precision_depends_on_cpu_and_metrics_use_fp32(set_native_bf16, monkeypatch):
    cpu = torch.device("cpu")
    for is_supported, expected in ((True, "bf16"), (False, "fp32")):
        set_native_bf16(is_supported)
        assert (hardware.resolve_precision(), hardware.get_metric_precision(cpu)) == (expected, "fp32")
    with using_precision("int8"):
        assert hardware.get_metric_precision(cpu) == "fp32"
        monkeypatch.setattr(hardware, "has_int8", lambda: False)
        assert hardware.resolve_precision() == "fp32"


@pytest.mark.slow
def test_resumed_run_keeps_initial_precision(cli, tiny_bert, corpus, tmp_path, monkeypatch, set_native_bf16):
    monkeypatch.chdir(tmp_path)
    flags = ["-c", "csss_cnndm", "-c", "small", "--model.encoder", tiny_bert, "--data.corpus", corpus]
    set_native_bf16(False)
    cli("fit", *flags, "--trainer.logger", "false")
    (run,) = (tmp_path / "runs").iterdir()
    cli("test", "--run_dir", run)
    previous = (run / "details.jsonl").read_bytes()
    set_native_bf16(True)
    assert run.name in cli("fit", *flags, "--trainer.logger", "false").err
    cli("fit", "--run_dir", run, "--trainer.max_epochs", 1)
    cli("test", "--run_dir", run)
    assert (run / "details.jsonl").read_bytes() == previous and list((tmp_path / "runs").iterdir()) == [run]
    if kernels.has_native_bf16():  # a new run executes bf16 instructions
        cli("fit", *flags, "--trainer.logger", "false", "--run_dir", "new")
        assert yaml.safe_load((tmp_path / "new/config.yaml").read_text())["trainer"]["precision"] == "bf16-mixed"


def test_resumed_generation_keeps_initial_precision(cli, bart, tmp_path, set_native_bf16):
    source = write_jsonl(tmp_path / "in.jsonl", [{"document": make_random_text(seed, 20)} for seed in range(6)])
    output = tmp_path / "out.jsonl"
    command = ["generate", source, "-o", output, "--generator", bart, "--candidates", 4]
    set_native_bf16(False)
    cli(*command)
    expected = read_jsonl(output)
    output.write_text(output.read_text().splitlines(keepends=True)[0])
    set_native_bf16(True)
    cli(*command)
    assert read_jsonl(output) == expected
    assert json.loads((tmp_path / ".out.jsonl.settings").read_text())["inputs"]["the number format"] == "float32"


@requires_int8
def test_int8_linear_is_close_to_fp32_and_batch_independent():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(96, 40), torch.randn(7, 96) * torch.logspace(-3, 3, 7)[:, None]
    x[3] = 0
    actual, expected = kernels.Int8Linear(layer)(x), layer(x).detach()
    assert ((actual - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()
    assert torch.equal(kernels.Int8Linear(layer)(x[:1]), actual[:1])


INT8_OVERFLOW_SCRIPT = """
import torch
from sumpick.runtime import kernels

torch.manual_seed(0)
layer, x = torch.nn.Linear(96, 40), torch.randn(7, 96).sign()
layer.weight.data.sign_()
torch.testing.assert_close(kernels.Int8Linear(layer)(x), layer(x))
print(kernels.has_int8())
"""


@pytest.mark.slow
@requires_int8
def test_int8_does_not_overflow_without_vnni(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert subprocess.check_output([sys.executable, "-c", INT8_OVERFLOW_SCRIPT], text=True) == "True\n"


@pytest.mark.parametrize("scale", [1, 300])  # 300 overflows exp2
@pytest.mark.parametrize("length", [1, 9, 400])
def test_cpu_attention_matches_torch(scale, length):
    query, key, value = torch.randn(3, 2, 3, length, 8, generator=torch.Generator().manual_seed(length)).double()
    inputs = (query * scale, key + 50, value)
    expected = scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(compute_self_attention(*inputs, torch.float64), expected)
    queries, keys, values = (x[0] for x in inputs)
    actual = PackedKVCache(keys, values, 400, torch.float32)(queries.float().transpose(0, 1)).transpose(0, 1)
    torch.testing.assert_close(actual.double(), expected[0], atol=1e-3, rtol=0)


def test_paged_and_dense_caches_match():
    """Rows copy histories and finish at random over three pages; the second batch reuses the workspace."""
    torch.manual_seed(0)
    workspace = Workspace()
    for lengths in [(5, 9, 3), (7, 2, 3)]:
        sources = [[torch.randn(2, 2, length, 4) for length in lengths]]
        caches = PagedCache(sources, 3, 70, torch.float32, workspace), DenseCache(sources, 3, 70)
        rows, live = 9, torch.arange(9)
        for step in range(70):
            query, key, value = torch.randn(3, len(live), 2, 4)
            next_live = torch.randperm(rows)[: 3 + step % 5].sort().values if step % 3 else live
            source_rows = live[torch.randint(len(live), next_live.shape)]
            results, bias = [], torch.randn(2, step + 1) if step % 2 else None
            for cache in caches:
                cache.advance_position(live)
                results.append([cache.attend_to_past(0, query, key, value, bias), cache.attend_to_source(0, query)])
                cache.copy_rows(source_rows, next_live)
                if step == 40:
                    cache.select_documents(torch.tensor([0, 2]))
            live = next_live
            if step == 40:
                rows, live = 6, torch.cat([live[live < 3], live[live >= 6] - 3])
            torch.testing.assert_close(*results)


@requires_int8
def test_int8_generator_logits_are_close_to_fp32(bart):
    logits = []
    for precision in ("fp32", "int8"):
        model = Generator(GenerationSettings(bart, 2, precision=precision), "cpu")
        with torch.inference_mode():
            decoder = start_decoder(
                model.model, model.tokenize([make_random_text(0, 30)]), model.decoding_config.diverse
            )
            logits.append(torch.cat([decoder.decode_step(torch.arange(2) + 9 * i, torch.arange(2)) for i in range(4)]))
    assert 0 < (logits[0] - logits[1]).abs().mean() < 0.15 * logits[0].std()
    assert len(model([make_random_text(1, 20)])[0]) == 2


@pytest.mark.parametrize(
    "precision", [pytest.param("int8", marks=requires_int8), pytest.param("bf16", marks=requires_bf16)]
)
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_low_precision_encoder_is_close_to_fp32_after_weight_updates(tiny_roberta, precision, pooling):
    encoder = Encoder(str(tiny_roberta), pooling)
    tokens = encoder.tokenize(TEXTS, 64)[0]

    def compute_max_error():
        with using_precision(precision):
            approximate = encoder.embed_sequences(tokens)
        return np.linalg.norm(approximate - encoder.embed_sequences(tokens), axis=1).max()

    assert 0 < compute_max_error() < 0.1
    first, optimizer = (
        encoder.embed_sequences(tokens),
        torch.optim.Adam(encoder.model.encoder.parameters(), 0.3, fused=True),
    )
    encoder.vectors(tokens)[:, 0].sum().backward()
    optimizer.step()
    assert np.linalg.norm(first - encoder.embed_sequences(tokens), axis=1).min() > 0.3 > compute_max_error()
    encoder.load_state_dict(Encoder(str(tiny_roberta), pooling).state_dict())
    assert compute_max_error() < 0.1
    assert np.array_equal(pickle.loads(pickle.dumps(encoder)).embed_sequences(tokens), first)


def test_results_do_not_depend_on_thread_count(tiny_bert, bart, two_threads):
    encoder, texts = Encoder(str(tiny_bert)), [make_random_text(seed, 10 + seed) for seed in range(5)]
    tokens = encoder.tokenize([record["document"] for record in read_sample("train")], 128)[0]
    generator = Generator(GenerationSettings(bart, 4), "cpu")
    vectors, pools = encoder.embed_sequences(tokens), generator(texts)
    assert thread_map(lambda _: torch.get_num_threads(), range(4), 2) == [1] * 4 and torch.get_num_threads() == 2
    torch.set_num_threads(1)
    np.testing.assert_allclose(vectors, encoder.embed_sequences(tokens), atol=1e-6)
    assert pools == generator(texts)


def test_job_error_cancels_other_jobs(two_threads):
    def run_job(should_fail):
        while not should_fail:
            raise_if_cancelled()
        raise ValueError("first")

    with pytest.raises(ValueError, match="first"):
        thread_map(run_job, [True, False], 2)
    assert thread_map(abs, [-1, -2, -3], 2) == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("system", ["coverage", "simcls"])
def test_model_round_trips_without_importing_transformers(fit, tmp_path, corpus, system):
    fit(system=system)
    program = (
        "import sys; from sumpick import Summarizer; from sumpick.records import read_records\n"
        "model = Summarizer.load(sys.argv[1]); print([s.scores for s in model(list(read_records([sys.argv[2]])))])\n"
        "model.save(sys.argv[3]); assert 'transformers' not in sys.modules"
    )
    first, second = tmp_path / "run/model", tmp_path / "second"
    outputs = [
        subprocess.check_output([sys.executable, "-c", program, source, corpus / "validation.jsonl", target])
        for source, target in ((first, second), (second, tmp_path / "third"))
    ]
    assert outputs[0] == outputs[1]
    assert {file.name for file in first.iterdir()} == {file.name for file in second.iterdir()}
    encoders = [Encoder(str(directory)) for directory in (first, second)]
    assert np.array_equal(*(encoder.embed_sequences(encoder.tokenize(TEXTS, 64)[0]) for encoder in encoders))


@requires_int8
def test_int8_encoder_is_close_to_fp32_with_large_feed_forward_weights(tiny_bert):
    torch.manual_seed(0)
    encoder = Encoder(str(tiny_bert))
    for layer in encoder.model.encoder.layer:
        for dense in (layer.intermediate.dense, layer.output.dense):
            torch.nn.init.normal_(dense.weight, std=dense.in_features**-0.5)
            torch.nn.init.normal_(dense.bias, std=0.5)
    tokens = encoder.tokenize(TEXTS, 64)[0]
    with using_precision("int8"):
        approximate = encoder.embed_sequences(tokens)
    assert 0 < np.linalg.norm(approximate - encoder.embed_sequences(tokens), axis=1).max() < 0.03
