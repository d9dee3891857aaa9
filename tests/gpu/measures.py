"""Error tolerances, and measurements of time and memory."""

from contextlib import contextmanager

import pytest
import torch

from sumpick.experiments.benchmarks.worker import time_call

# Relative errors: several times the rounding error of models of these shapes.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.01, torch.bfloat16: 0.04}

ALL_PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"], indirect=True)


def compute_relative_error(actual, expected):
    actual, expected = actual.detach().to(expected.device, torch.double), expected.detach().double()
    return float((actual - expected).norm() / expected.norm())


def measure_milliseconds(function):
    return round(1000 * min(time_call(function)[0] for _ in range(3)))


@contextmanager
def record_peak_memory(device, record_property):
    """Record the block's peak allocation as a fraction of the GPU's memory. On a CPU, record nothing."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    yield
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        record_property("peak memory", f"{torch.cuda.max_memory_allocated(device) / total:.0%}")
