"""The encoder's attention, outputs and gradients on the default device."""

from functools import cache, partial

import numpy as np
import pytest
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from sumpick.experiments.benchmarks.worker import time_call
from sumpick.lightning_modules.gradient_cache import backpropagate_with_cache
from sumpick.lightning_modules.optimization import compile_for_training
from sumpick.models import packing
from sumpick.models.encoder import Encoder
from sumpick.models.extractor import Extractor
from sumpick.models.hardware import autocast, get_default_device, get_usable_gpus, resolve_precision
from sumpick.models.loading import load_pretrained
from sumpick.precision import using_precision
from sumpick.runtime.kernels import has_flash
from sumpick.systems.encoding import estimate_token_budget
from sumpick.text.sentences import make_document

from tests.gpu.inputs import get_sizes, is_full_size, make_sentences, make_token_sequences, sample_pool_lengths
from tests.gpu.measures import (
    ALL_PRECISIONS,
    TOLERANCE,
    compute_relative_error,
    measure_milliseconds,
    record_peak_memory,
)

pytestmark = pytest.mark.slow


def pop_gradient(model):
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])
    model.zero_grad()
    return gradient


def compute_loss(outputs):
    """Return a fixed random projection of `outputs`, scaled so that fp16 gradients do not overflow."""
    generator = torch.Generator(outputs.device).manual_seed(0)
    return (outputs.float() * torch.randn(outputs.shape, generator=generator, device=outputs.device)).sum() / 16


def run_forward_backward(model, forward, dtype):
    with autocast(get_default_device(), dtype):
        outputs = forward()
    compute_loss(outputs).backward()
    return outputs.detach(), pop_gradient(model)


def test_default_device_is_a_gpu_if_one_is_usable(device, record_property):
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        record_property("GPU", f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB")
    else:
        record_property("no GPU:", "sizes are tiny, and timings are not representative")
    record_property("default precision", resolve_precision("auto"))
    record_property("usable GPUs", len(get_usable_gpus()))
    record_property("torch", str(torch.__version__))  # pytest-xdist cannot serialize a TorchVersion
    record_property("transformers", transformers.__version__)
    assert (device.type == "cuda") == bool(get_usable_gpus())
    assert torch.ones(8, device=device).sum().item() == 8


@ALL_PRECISIONS
def test_packed_attention_matches_padded(inputs, device, dtype, record_property):
    """The bound on the error is twice that of the padded model in `dtype`, both relative to fp32."""
    encoder = Encoder(inputs.get_model("bert")).to(device)
    padded_model = load_pretrained(transformers.AutoModel, inputs.get_model("bert"), dtype=torch.float32).to(device)
    sequences = make_token_sequences(sample_pool_lengths(1))
    batch = pad_sequence([encoder.to_index_tensor(sequence) for sequence in sequences], True)

    def run_padded_model():
        return padded_model(batch, attention_mask=batch > 0).last_hidden_state[batch > 0]

    run_packed = partial(run_forward_backward, encoder, partial(encoder.compute_states, sequences), dtype)
    run_padded = partial(run_forward_backward, padded_model, run_padded_model, dtype)
    expected = run_forward_backward(padded_model, run_padded_model, torch.float32)
    errors, padded_errors = (list(map(compute_relative_error, run(), expected)) for run in (run_packed, run_padded))
    record_property("state error", f"{errors[0]:.0e} (padded: {padded_errors[0]:.0e})")
    record_property("gradient error", f"{errors[1]:.0e} (padded: {padded_errors[1]:.0e})")
    record_property("ms", f"{measure_milliseconds(run_packed)} (padded: {measure_milliseconds(run_padded)})")
    for error, padded_error in zip(errors, padded_errors, strict=True):
        assert error <= 2 * padded_error + TOLERANCE[torch.float32]


@ALL_PRECISIONS
def test_attention_dropout_mask_is_equal_in_both_passes(device, dtype, record_property):
    """The output is linear in `value`, so <output, output> = <gradient, value> if both passes use one mask."""
    lengths = sample_pool_lengths(2)
    layout = packing.SequenceLayout(lengths, torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device))
    torch.manual_seed(0)
    query, key, value = (
        torch.randn(sum(lengths), 12, 64, dtype=dtype, device=device).requires_grad_() for _ in range(3)
    )
    attend = partial(packing.compute_packed_attention, query, key, value, layout)
    output, without_dropout = attend(dropout=0.5), attend().detach().float()
    (gradient,) = torch.autograd.grad(output, value, output.detach())
    output = output.detach().float()
    error = compute_relative_error((gradient.float() * value).sum(), output.square().sum())
    scale = float((output * without_dropout).sum() / without_dropout.square().sum())
    record_property("kernel", "flash" if has_flash(query, key, value, 0.5) else "grouped by length")
    record_property("error", error)
    record_property("scale", scale)
    assert error < TOLERANCE[dtype]
    assert scale == pytest.approx(1, abs=0.05)
    assert compute_relative_error(output, without_dropout) > 0.3


def compute_outputs(inputs, device):
    """Return the embeddings under each pooling, packed and padded, and the outputs of both extractor heads."""
    sequences, outputs = make_token_sequences(sample_pool_lengths(1)), {}
    encoder = Encoder(inputs.get_model("bert")).to(device)
    for pooling in ("cls", "mean", "max"):
        encoder.pooling = pooling
        outputs[pooling] = encoder.embed_sequences(sequences)
    outputs["padded"] = Encoder(inputs.get_model("mpnet")).to(device).embed_sequences(sequences)
    torch.manual_seed(0)
    extractor = Extractor(encoder, terms=True).to(device)
    documents = [make_document(make_sentences(seed)) for seed in range(2)]
    outputs["sentences"] = np.concatenate(extractor.rank_sentences(documents))
    outputs["terms"] = np.concatenate([estimate.probabilities for estimate in extractor.estimate_coverage(documents)])
    return {name: torch.from_numpy(values) for name, values in outputs.items()}


@cache
def compute_cpu_outputs(inputs):
    with using_precision("fp32"):
        return compute_outputs(inputs, torch.device("cpu"))


@ALL_PRECISIONS
def test_outputs_match_cpu(inputs, device, dtype, record_property):
    actual, expected = compute_outputs(inputs, device), compute_cpu_outputs(inputs)
    errors = {name: compute_relative_error(actual[name], expected[name]) for name in expected}
    record_property("errors", ", ".join(f"{name} {error:.0e}" for name, error in errors.items()))
    assert all(error < TOLERANCE[dtype] for error in errors.values())


class FixedPackEncoder(Encoder):
    """An encoder whose micro-batches, and so its dropout masks, do not depend on the memory limit."""

    @property
    def pack_size(self):
        return 2 * sample_pool_lengths(1)[0]


@ALL_PRECISIONS
def test_gradient_caching_replays_dropout(inputs, device, dtype, record_property):
    encoder = FixedPackEncoder(inputs.get_model("bert")).to(device).train()
    sequences = make_token_sequences(sample_pool_lengths(4))

    def backpropagate_loss(loss):
        with autocast(device, torch.float32):
            (1024 * loss).backward()  # as the fp16 gradient scaler does

    def compute_gradient(seed, tokens_in_memory):
        torch.manual_seed(seed)
        with autocast(device, dtype):
            backpropagate_with_cache(encoder, sequences, compute_loss, backpropagate_loss, tokens_in_memory)
        return pop_gradient(encoder)

    expected = compute_gradient(0, sum(map(len, sequences)))
    error, other_seed_error = (
        compute_relative_error(compute_gradient(seed, encoder.pack_size), expected) for seed in (0, 1)
    )
    record_property("error", f"{error:.0e} (with another seed: {other_seed_error:.0e})")
    assert error < min(TOLERANCE[dtype], other_seed_error / 4)


def test_default_tokens_in_memory_fit(inputs, device, dtype, record_property):
    encoder = Encoder(inputs.get_model("bert")).to(device).train()
    token_count, length = estimate_token_budget(encoder), sample_pool_lengths(1)[0]
    sequences = make_token_sequences([length] * (token_count // length))
    with record_peak_memory(device, record_property):
        seconds, (_, gradient) = time_call(
            partial(run_forward_backward, encoder, partial(encoder.vectors, sequences), dtype)
        )
    record_property("tokens", f"{token_count:,}")
    record_property("tokens/s", f"{token_count / seconds:,.0f}")
    assert gradient.isfinite().all()


def test_compiled_gradient_matches_eager(inputs, device, dtype, record_property):
    encoder = Encoder(inputs.get_model("bert-without-dropout")).to(device).train()
    sequences = make_token_sequences(sample_pool_lengths(get_sizes().batch_size))
    run_step = partial(run_forward_backward, encoder, partial(encoder.vectors, sequences), dtype)
    (_, expected), eager_milliseconds = run_step(), measure_milliseconds(run_step)
    compile_for_training(encoder)
    # On a CPU, compilation would take a minute in a C++ compiler.
    with torch.compiler.set_stance("default" if is_full_size() else "force_eager"):
        error = compute_relative_error(run_step()[1], expected)
        record_property("ms", f"{measure_milliseconds(run_step)} (eager: {eager_milliseconds})")
    record_property("error", error)
    assert error < TOLERANCE[dtype]
