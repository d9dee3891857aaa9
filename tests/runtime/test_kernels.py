"""Private torch operators are confined to one module, and the public fallbacks give the same results."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from sumpick.generation.generator import Generator
from sumpick.generation.settings import GenerationSettings
from sumpick.models.encoder import Encoder
from sumpick.models.packing import SequenceLayout, compute_packed_attention
from sumpick.runtime import attention, kernels

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator

PRIVATE = re.compile(r"\btorch(\.\w+)*\.(ops\b|_(?!_))|^\s*from torch[\w.]* import .*\b(ops\b|_(?!_))", re.MULTILINE)


def test_only_kernels_module_uses_private_operators():
    directories = ("sumpick", "lightning_modules", "datamodules", "experiments")
    files = [file for directory in directories for file in (REPOSITORY_ROOT / directory).rglob("*.py")]
    assert [file.name for file in files if PRIVATE.search(file.read_text(encoding="utf-8"))] == ["kernels.py"]


def clear_capability_caches():
    kernels.has_onednn.cache_clear()
    kernels.has_packed_heads.cache_clear()


def raise_overload_error(*_):
    raise RuntimeError("No matching overload")


@pytest.fixture(
    params=[{}, {"_linear_pointwise": raise_overload_error, "_reorder_linear_weight": raise_overload_error}],
    ids=["missing", "changed"],
)
def disable_onednn(request, monkeypatch):
    def disable_operators():
        monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**request.param))
        clear_capability_caches()

    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("this CPU always uses the public operators")
    assert kernels.has_onednn()
    yield disable_operators
    clear_capability_caches()


def test_encoder_gradient_matches_without_onednn(tiny_bert, disable_onednn, monkeypatch):
    monkeypatch.setattr(kernels, "_is_onednn_faster", kernels.has_onednn)
    monkeypatch.setattr(kernels, "_MIN_ONEDNN_WEIGHT_SIZE", 0)
    encoder = Encoder(str(tiny_bert))
    tokens, weights = encoder.tokenize(["the river rose", "rain"], 16)[0], list(encoder.model.encoder.parameters())
    fast = torch.autograd.grad(encoder(tokens)[:, 0].sum(), weights)
    disable_onednn()
    torch.testing.assert_close(torch.autograd.grad(encoder(tokens)[:, 0].sum(), weights), fast)


def test_generator_output_matches_without_packed_weights(tmp_path, disable_onednn):
    settings, texts = GenerationSettings(str(save_tiny_generator(tmp_path)), 4), [make_random_text(0, 30)]
    fast, fallback = Generator(settings, "cpu"), Generator(settings, "cpu")
    expected = fast(texts)
    disable_onednn()
    assert fallback(texts) == expected
    assert (type(fast.model.lm_head), type(fallback.model.lm_head)) == (kernels.PackedLinear, torch.nn.Linear)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_per_head_matmul_matches_reference(dtype):
    """The inputs are small integers, so that bf16 results are exact."""
    torch.manual_seed(0)
    for heads, outputs, inputs in [(1, 1, 1), (3, 1, 8), (3, 8, 1), (2, 67, 5), (4, 16, 131), (16, 203, 64)]:
        weights = torch.randint(-1, 2, (heads, inputs, outputs)).to(dtype).mT
        for rows in (1, 2, 16, 37):
            matmul = kernels.make_per_head_matmul(weights, rows)
            assert isinstance(matmul, kernels.PackedHeads) == kernels.has_onednn(dtype)
            x = torch.randint(-1, 2, (heads, rows, inputs)).to(dtype).transpose(0, 1)
            assert torch.equal(matmul(x).float(), (x.float()[:, :, None] * weights.float()).sum(-1))


def test_search_calls_packed_matmul_with_packed_row_count(tmp_path, monkeypatch):
    """Other row counts give correct results, but are much slower on some CPUs."""
    calls = []

    def make_per_head_matmul(weights, rows):
        def run_matmul(x):
            calls.append((len(x), rows))
            return kernels.make_per_head_matmul(weights, rows)(x)

        return run_matmul

    monkeypatch.setattr(attention, "make_per_head_matmul", make_per_head_matmul)
    Generator(GenerationSettings(str(save_tiny_generator(tmp_path)), 4), "cpu")([make_random_text(0, 30)])
    assert set(calls) == {(4, 4)}


@pytest.mark.parametrize(("allowed", "width", "calls"), [(True, 8, 1), (False, 8, 0), (True, 12, 0)])
def test_flash_attention_runs_only_if_supported(monkeypatch, allowed, width, calls):
    """The mock kernel implements the documented behavior: attention between each pair of consecutive offsets."""
    checked_shapes, kernel_calls = [], []

    def run_mock_kernel(
        query, key, value, bounds, key_bounds, max_length, max_key_length, dropout, causal, debug, scale
    ):
        kernel_calls.append((key_bounds.tolist(), max_length, max_key_length, dropout, causal))
        chunks = [x.transpose(0, 1).split(bounds.diff().tolist(), 1) for x in (query, key, value)]
        outputs = [(q @ k.mT * scale).softmax(-1) @ v for q, k, v in zip(*chunks, strict=True)]
        return (torch.cat(outputs, 1).transpose(0, 1),)

    inputs, layout = torch.randn(3, 11, 2, width), SequenceLayout([7, 4], torch.tensor([0, 7, 11]))
    expected = compute_packed_attention(*inputs, layout)
    monkeypatch.setattr(
        kernels, "can_use_flash_attention", lambda params: checked_shapes.append(params.query.shape) or allowed
    )
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", run_mock_kernel)
    torch.testing.assert_close(compute_packed_attention(*inputs, layout), expected)
    assert kernel_calls == [([0, 7, 11], 7, 7, 0.0, False)] * calls
    assert all(shape == (1, 2, 11, width) for shape in checked_shapes)


TRAINING_SCRIPT = """
import sys, numpy as np, torch
from pathlib import Path
from sumpick.models.encoder import Encoder
from sumpick.runtime import kernels

kernels._MIN_ONEDNN_WEIGHT_SIZE, kernels._is_onednn_faster = 0, kernels.has_onednn
encoder = Encoder(sys.argv[1]).train()
for step, length in enumerate(np.random.default_rng(0).permutation(400) + 3):
    encoder([np.full(length, 5, dtype=np.int32)])[0, 0].backward()
    if step in (39, 399):
        print(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_bounded_when_training_on_distinct_lengths(tiny_bert, monkeypatch):
    monkeypatch.setenv("SUMPICK_DEVICE", "cpu")
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        monkeypatch.setenv(name, "64")  # as docs/hardware.md recommends
    initial_memory, final_memory = map(
        int, subprocess.check_output([sys.executable, "-c", TRAINING_SCRIPT, tiny_bert]).split()
    )
    assert final_memory < 1.1 * initial_memory
