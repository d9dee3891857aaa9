"""Beam search and sampling on the default device."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from sumpick.experiments.benchmarks.worker import time_call
from sumpick.generation.decoders import start_decoder
from sumpick.generation.factory import create_generator
from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models.hardware import disable_cudnn_attention

from tests.gpu.inputs import get_sizes, make_token_sequences
from tests.gpu.measures import TOLERANCE, compute_relative_error, record_peak_memory

pytestmark = pytest.mark.slow

MAX_LENGTH = 16


def run_search(generator):
    """Return the logits after fixed tokens, with one beam finished, and the beams of diverse and ordinary search."""
    length, plan = get_sizes().source_length, generator.decoding_config
    sources = [row.tolist() for row in make_token_sequences([length // 4, length // 7])]
    searches = [replace(s, max_length=min(s.max_length, MAX_LENGTH)) for s in (plan.diverse, plan.origin)]
    rows = torch.arange(len(sources) * plan.diverse.rows, device=generator.device)
    with torch.inference_mode(), disable_cudnn_attention():
        decoder = start_decoder(generator.model, sources, searches[0])
        logits = torch.cat([decoder.decode_step(rows + 7 * step, rows[1:]) for step in range(4)]).cpu()
    return logits, [pool for search in searches for pool in generator.generate_sequences(sources, search)]


@cache
def run_cpu_search(model_directory):
    return run_search(Generator(GenerationSettings(model_directory, precision="fp32"), "cpu"))


@pytest.mark.parametrize(
    ("model_name", "precision"),
    [("bart", "fp32"), ("bart", "bf16"), ("bart", "fp16"), ("pegasus", "auto"), ("t5", "auto")],
    indirect=["precision"],
)
def test_beam_search_matches_cpu(inputs, device, model_name, record_property):
    """Random weights produce many near ties, so in half precision only the logits are compared, not the beams."""
    model_directory = inputs.get_model(model_name)
    generator = Generator(GenerationSettings(model_directory), device)
    (logits, pools), (expected_logits, expected_pools) = run_search(generator), run_cpu_search(model_directory)
    error, dtype = compute_relative_error(logits, expected_logits), generator.model.dtype
    equal_count = sum(beam in expected for pool, expected in zip(pools, expected_pools, strict=True) for beam in pool)
    beam_count = sum(map(len, expected_pools))
    record_property("dtype", str(dtype).removeprefix("torch."))
    record_property("logit error", error)
    record_property("equal beams", f"{equal_count} of {beam_count}")
    assert error < TOLERANCE[dtype]
    assert sum(map(len, pools)) == beam_count
    assert dtype != torch.float32 or equal_count >= 0.75 * beam_count


def draw_samples(model_directory, device, precision):
    """Return the samples of two documents, with enough EOS tokens that rows finish at different steps."""
    settings = GenerationSettings(model_directory, 8, precision=precision, strategy="sample", top_p=0.9, epsilon=1e-6)
    generator, sizes = create_generator(settings, device), get_sizes()
    sources = [row.tolist() for row in make_token_sequences([sizes.source_length // 4, sizes.source_length // 7])]
    eos_ids = tuple(range(sizes.vocabulary_size // 10))
    sampling = replace(generator.decoding_config.diverse, max_length=MAX_LENGTH, eos_ids=eos_ids)
    return [sample for pool in generator.generate_sequences(sources, sampling) for sample in pool]


@pytest.mark.parametrize("model_name", ["bart", "t5", "llama"])
def test_samples_match_cpu(inputs, device, model_name, record_property):
    """Random numbers are drawn on the host, so only rounding can change a sample, and all tokens after that one."""
    expected = draw_samples(inputs.get_model(model_name), "cpu", "fp32")
    assert len(set(map(len, expected))) > 1
    for precision, minimum_share in (("fp32", 0.85), ("auto", 0.25)):
        samples = draw_samples(inputs.get_model(model_name), device, precision)
        equal_count = sum(actual == sample for actual, sample in zip(samples, expected, strict=True))
        record_property(f"equal samples, {precision}", f"{equal_count} of {len(expected)}")
        assert equal_count >= minimum_share * len(expected)


def test_default_generation_batch_fits(inputs, device, record_property):
    """This is the worst case for memory: every source has the maximum length, and random weights rarely emit EOS."""
    generator = Generator(GenerationSettings(inputs.get_model("bart")))
    batch_size, plan = generator.max_batch_size, generator.decoding_config
    sources = [row.tolist() for row in make_token_sequences([plan.source_length] * batch_size)]
    with record_peak_memory(device, record_property):
        seconds, pools = time_call(lambda: generator.generate_sequences(sources, plan.diverse))
    record_property("documents", batch_size)
    record_property("documents/s", batch_size / seconds)
    assert len(pools) == batch_size and all(pools)


@pytest.mark.parametrize("model_name", ["bart", "t5"])
def test_decoding_disables_cudnn_attention_on_a_gpu(inputs, device, model_name):
    generator, states = Generator(GenerationSettings(inputs.get_model(model_name))), set()
    for module in (generator.model.get_encoder(), generator.model.lm_head):
        module.register_forward_hook(lambda *_: states.add(torch.backends.cuda.cudnn_sdp_enabled()))
    search = replace(generator.decoding_config.diverse, max_length=4)
    generator.generate_sequences([make_token_sequences([8])[0].tolist()], search)
    assert states == {device.type != "cuda"} and torch.backends.cuda.cudnn_sdp_enabled()
