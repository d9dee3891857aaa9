"""Threads that share summarizers get exactly the serial results."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from sumpick import Summarizer
from sumpick.models.hardware import get_default_device, using_device
from sumpick.precision import get_requested_precision, using_precision
from sumpick.systems.coverage import CoverageSystem
from sumpick.systems.proposers import GenerationProposer, PruningProposer
from sumpick.systems.simcls import SimCLSSystem
from sumpick.text.sentences import to_sentence_lines

from tests.helpers.saved_as import make_pdf
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import make_random_text, save_tiny_generator

THREAD_COUNT = 8


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


class DelayedTokenizer:
    """Sleeps after truncation is set, so that another thread runs before the texts are encoded."""

    def __init__(self, backend):
        self.backend = backend

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def enable_truncation(self, max_length):
        self.backend.enable_truncation(max_length)
        time.sleep(0.002)


def create_simcls(encoder, **lengths):
    system = SimCLSSystem(encoder, **lengths)
    system.proposer, system.encoder.backend = GenerationProposer(), DelayedTokenizer(system.encoder.backend)
    return Summarizer(system)


def get_result(call):
    selection = call()
    return selection.summary, selection.index, selection.scores


def make_calls(texts, pdfs, encoder, extractor_directory):
    """Return calls to new summarizers, whose lazy state is uninitialized."""
    default, german, rerank = Summarizer.of(), Summarizer.of(language="de"), Summarizer.of("rerank")
    simcls = create_simcls(encoder, document_length=200, test_length=12)
    csss, extractor = Summarizer.of("csss", encoder=str(encoder)), Summarizer.load(extractor_directory)
    csss.system.proposer = PruningProposer(extractor_directory)
    calls = [partial(default, pdf) for pdf in pdfs]
    for text in texts:
        calls += [partial(summarizer, text) for summarizer in (default, german, csss, extractor)]
        calls += [
            partial(summarizer, text, to_sentence_lines(text).splitlines()[:4]) for summarizer in (rerank, simcls)
        ]
        calls.append(partial(default, f"# Title\n\n{text}", markup="markdown"))
    return calls


@pytest.mark.slow
def test_mixed_calls_on_eight_threads_equal_serial_results(tiny_bert, tmp_path):
    texts = [" ".join(record["document"].split()) for record in read_sample("test")[:5]]
    pdfs = [tmp_path / f"{index}.pdf" for index in range(len(texts))]
    for pdf, text in zip(pdfs, texts, strict=True):
        pdf.write_bytes(make_pdf("Report", [text.encode("ascii", "ignore").decode()]))
    arguments = (texts, pdfs, tiny_bert, Summarizer(CoverageSystem(tiny_bert, window=64)).save(tmp_path / "extractor"))
    expected, calls = list(map(get_result, make_calls(*arguments))), make_calls(*arguments)
    indices = random.Random(0).choices(range(len(calls)), k=1000)
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        assert list(pool.map(get_result, [calls[i] for i in indices])) == [expected[i] for i in indices]


@pytest.mark.slow
def test_generation_uses_each_threads_precision(tiny_bert, tmp_path):
    generator = str(save_tiny_generator(tmp_path))

    def create_summarizer():
        summarizer = Summarizer.load(tiny_bert)
        summarizer.system.proposer = GenerationProposer(generator=generator, candidates=4)
        return summarizer

    def summarize_text(summarizer, seed):
        with using_precision(("fp32", "bf16")[seed % 2]):
            return get_result(partial(summarizer, make_random_text(seed, 100)))

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        results = list(pool.map(partial(summarize_text, create_summarizer()), range(THREAD_COUNT)))
    assert results == [summarize_text(create_summarizer(), seed) for seed in range(THREAD_COUNT)]


def test_truncation_and_its_warning_apply_per_call(tiny_bert, caplog):
    summarize = partial(create_simcls(tiny_bert, document_length=8, test_length=30), candidates=["the bridge " * 10])
    calls = [partial(summarize, text) for text in ("the river " * 20, "the river")]
    expected = list(map(get_result, calls))
    caplog.clear()
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        assert list(pool.map(get_result, calls * 20)) == expected * 20
    assert [record.args for record in caplog.records if record.name == "sumpick.summarizer"] == [(1, 1)] * 20


def test_precision_and_device_are_private_to_a_thread():
    barrier = threading.Barrier(2)

    def get_settings(precision, device):
        with using_precision(precision), using_device(device):
            barrier.wait()
            settings = get_requested_precision(), get_default_device()
            barrier.wait()
        return settings

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(get_settings, ["bf16", "int8"], ["cpu", "meta"]))
    assert results == [("bf16", torch.device("cpu")), ("int8", torch.device("meta"))]
