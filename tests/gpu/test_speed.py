"""The benchmarks run on random models. Rates are reported, never asserted."""

import gc
import importlib
import math

import pytest

from sumpick.experiments.benchmarks.harness import time_matmul
from sumpick.experiments.benchmarks.worker import Timer

from tests.gpu.inputs import get_sizes
from tests.gpu.measures import ALL_PRECISIONS

pytestmark = pytest.mark.slow


@ALL_PRECISIONS
def test_peak_flops_are_measured(record_property):
    flops = time_matmul("auto", get_sizes().matrix_size)
    record_property("GFLOPS", f"{flops / 1e9:,.0f}")
    assert 0 < flops < math.inf


@pytest.mark.parametrize("name", ["score", "train", "generate", "bertscore"])
def test_benchmark_runs(inputs, name, record_property):
    """All implementations share this process, since starting one for each would take minutes."""
    if name == "score":
        pytest.importorskip("sentence_transformers")
    sizes = get_sizes()
    options = {"corpus": inputs.get_corpus(), "documents": sizes.test_documents}
    if name == "generate":
        options |= {"generator": inputs.get_model("bart"), "documents": sizes.batch_size // 2}
    else:
        options["encoder"] = inputs.get_model("roberta" if name == "bertscore" else "bert")
    if name in ("generate", "score"):
        options["against"] = ("transformers", "sentence-transformers")  # the other engines are timed on a CPU only
    if name == "train":
        options |= {"documents": sizes.batch_size * sizes.steps, "batch_size": sizes.batch_size}
        options["against"] = ("transformers",)
    cases = list(importlib.import_module(f"sumpick.experiments.benchmarks.{name}").make_cases(**options))
    assert cases
    for case in cases:
        rates = []
        for implementation in case.implementations:
            if implementation.python_path is None:  # another import path would need another process
                gc.collect()
                timer = Timer(implementation.set_up)
                timer.prepare()
                result = timer.measure()
                del timer  # frees the model
                memory = f" in {result.memory / 1e9:.1f} GB" if result.gpu else ""
                rates.append(f"{case.count / result.seconds:,.1f}{memory} ({implementation.name})")
        assert rates
        record_property(f"{case.title.partition(' with ')[0]}, {case.unit}/s:", ", ".join(rates))
