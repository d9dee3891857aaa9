import contextlib
import json
import re
import sys
import time
from functools import partial

import pytest

from sumpick.errors import UserError
from sumpick.experiments.benchmarks import harness
from sumpick.experiments.benchmarks.generate import make_cases
from sumpick.experiments.benchmarks.harness import (
    OLD_TRANSFORMERS,
    Case,
    Implementation,
    find_fastest_mode,
    format_markdown,
    run_case,
)
from sumpick.experiments.benchmarks.worker import RunResult
from sumpick.generation.settings import GenerationSettings

from tests.helpers.support import parse_jsonl, write_corpus
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import save_tiny_causal_model, save_tiny_generator

CHECKOUT_BENCHMARK = """
from dataclasses import make_dataclass
from types import SimpleNamespace

def cases(documents):
    print("Loading")
    outcome = make_dataclass("Outcome", ["flops", "seconds"])(None, 1000 * documents)
    return [SimpleNamespace(contenders=[SimpleNamespace(set_up=lambda: lambda: outcome)])]
"""


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setenv("SUMPICK_PRECISION", "fp32")  # implementations set it; monkeypatch restores it

    @contextlib.contextmanager
    def start_in_process(name, target, python_path=None):
        with contextlib.redirect_stdout(sys.stderr):  # a subprocess's stdout would be captured
            yield lambda method: getattr(target, method)()

    monkeypatch.setattr(harness, "start_worker", start_in_process)
    monkeypatch.setattr(harness, "measure_peak_flops", lambda precision: 1e9)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_tiny_generator(tmp_path_factory.mktemp("bart")))


def test_run_case_computes_rates_speedups_and_flop_utilization(in_process, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def set_up_timer(*seconds, result=None):
        clock[0] += 1000
        durations = iter(seconds)

        def advance_clock():
            clock[0] += next(durations)
            return result

        return advance_clock

    implementations = (
        Implementation("fast", partial(set_up_timer, 9, 2, 1, result=RunResult(1e9, outputs=(1, 2)))),
        Implementation("slow", partial(set_up_timer, 30, 30, 30, result=RunResult(2e9, 20, (1, 3))), baseline=True),
        Implementation("faster", partial(set_up_timer, 8, 8, 8), baseline=True),
    )
    result = run_case(Case("Waiting", 10, "documents", implementations, notes=["A note."]), repeats=3)
    metrics = [(row["rate"], row["ratio"], row["share"]) for row in result["contenders"]]
    assert metrics == [(5, 4, 0.5), (0.5, 0.4, 0.1), (1.25, 1, None)]
    assert "| fast | 5 | 2.00 (1.00 to 9.00) | 4.00x (0.89 to 8.00) |" in format_markdown(result)
    assert "A note. 1 of 2 results equal those of slow." in format_markdown(result)


def test_repeats_are_interleaved(in_process):
    calls = []
    implementations = tuple(Implementation(name, partial(partial, calls.append, name)) for name in "abc")
    run_case(Case("Appending", 1, "runs", implementations), repeats=3)
    assert "".join(calls) == "abccbaabc"


@pytest.mark.parametrize("drift", [-0.1, 0.1])
@pytest.mark.parametrize("modes", [(10, 10.5, 11), (11, 10.5, 10), (10.5, 10, 11)])
def test_drift_does_not_select_the_mode(modes, drift):
    calls = []

    def run_trial(seconds):
        calls.append(seconds)
        return RunResult(seconds=seconds * (1 + drift * len(calls)))

    assert find_fastest_mode(modes, run_trial) == 10
    assert sorted(calls) == sorted(2 * modes)


@pytest.mark.slow
def test_checkout_runs_its_own_code(cli, tmp_path):
    """The checkout has the names of release 0.2.0, and prints to standard output."""
    package = tmp_path / "earlier" / "sumpick"
    (package / "experiments" / "benchmarks").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "errors.py").write_text("class UserError(Exception): pass")
    (package / "experiments" / "benchmarks" / "rouge.py").write_text(CHECKOUT_BENCHMARK)
    flags = ["--documents", 2, "--repeats", 1, "--json", "--checkout", package.parent]
    result = json.loads(cli("benchmark", "rouge", *flags).out)
    own, _, earlier = result["contenders"]
    assert (earlier["name"], earlier["seconds"], earlier["baseline"]) == ("sumpick (earlier)", [2000], False)
    assert f"{2000 / own['median']:.2f}x" in result["notes"][-1]


@pytest.mark.slow
def test_peak_memory_is_measured_per_implementation():
    large, small = (
        Implementation(str(size), partial(partial, bytearray(b"x").__mul__, size)) for size in (200_000_000, 1)
    )
    large, small = run_case(Case("Filling", 1, "runs", (large, small)), repeats=1)["contenders"]
    assert small["memory"] < 100e6 < 200e6 < large["memory"]


@pytest.mark.slow
def test_implementation_errors_are_propagated():
    with pytest.raises(UserError, match=r"candidates.*0"):
        run_case(Case("", 1, "", (Implementation("misused", partial(GenerationSettings, candidates=0)),)), 1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run_case(Case("", 1, "", (Implementation("broken", partial(divmod, 1, 0)),)), 1)


def test_generate_notes_missing_old_transformers(cli, model, in_process, monkeypatch):
    monkeypatch.delenv(OLD_TRANSFORMERS, raising=False)
    flags = ["--generator", model, "--documents", 2, "--repeats", 1, "--against", "transformers", "--json"]
    result = json.loads(cli("benchmark", "generate", *flags).out)
    sumpick_row, baseline_row = result["contenders"]
    assert (result["count"], baseline_row["ratio"], baseline_row["baseline"]) == (2, 1, True)
    assert sumpick_row["flops"] > 0 and baseline_row["way"] in ("batches of 1", "batches of 2")
    assert OLD_TRANSFORMERS in result["notes"][-1]


def test_sample_benchmark_counts_the_tokens_of_both_implementations(cli, in_process, tmp_path):
    bart = save_tiny_generator(tmp_path / "bart", min_length=6, max_length=6)
    # Every token is an EOS token, except one, which the default `min_length` therefore forces once.
    llama = save_tiny_causal_model(tmp_path / "llama", eos_token_id=list(range(259)))
    counts = []
    for directory in (bart, llama):
        flags = ["--generator", directory, "--documents", 2, "--batch-size", 2, "--repeats", 1, "--json"]
        rows = json.loads(cli("benchmark", "sample", *flags).out)["contenders"]
        counts.append([int(row["way"].removesuffix(" tokens")) for row in rows])
    assert counts[0] == [2 * 16 * 5] * 2
    assert counts[1] == pytest.approx([2 * 16 * 2] * 2, abs=4)


@pytest.mark.slow
def test_engines_report_fastest_run_mode(cli, model, corpus, in_process):
    flags = ["--repeats", 1, "--json", "--documents", 2, "--against"]
    (generation_result,) = parse_jsonl(cli("benchmark", "generate", "--generator", model, *flags, "ctranslate2").out)
    scoring_results = parse_jsonl(cli("benchmark", "score", "--corpus", corpus, *flags, "onnxruntime").out)
    assert all(
        result["contenders"][1]["way"].startswith("batches of") for result in (generation_result, *scoring_results)
    )
    assert [result["notes"][-1].split(" results")[0] for result in scoring_results] == ["2 of 2"] * 2


@pytest.mark.slow
def test_summarize_benchmark_includes_sumy(cli, in_process, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("SUMPICK_WORKERS", "1")  # implementations also set it
    (result,) = parse_jsonl(cli("benchmark", "summarize", "--documents", 20, "--repeats", 1, "--json").out)
    assert len(result["contenders"]) == 3 and result["notes"][-1].startswith("20 of 20 ")


@pytest.mark.slow
def test_old_transformers_runs_in_subprocess(model):
    (case,) = make_cases(documents=1, generator=model)
    if not (legacy := tuple(implementation for implementation in case.implementations if implementation.python_path)):
        pytest.skip(f"{OLD_TRANSFORMERS} is not set to a directory that contains transformers 4.56.2")
    (row,) = run_case(Case("Old", 1, "documents", legacy), repeats=2)["contenders"]
    assert len(row["seconds"]) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--repeats 0", "--repeats.* 0"),
        ("--documents -1", "--documents.* -1"),
        ("--encoder x", "--encoder.*generate"),
        ("--checkout missing", "--checkout missing"),
    ],
)
def test_invalid_options_are_rejected(cli, flags, message):
    assert re.search(message, cli("benchmark", "generate", *flags.split(), status=2).err)


def test_invalid_old_transformers_directory_is_rejected(cli, model, monkeypatch, tmp_path):
    monkeypatch.setenv(OLD_TRANSFORMERS, str(tmp_path))
    assert f"{OLD_TRANSFORMERS}={tmp_path}" in cli("benchmark", "generate", "--generator", model, status=2).err


@pytest.mark.parametrize("name", ["rouge", "score"])
def test_baseline_outputs_match(cli, tiny_bert, corpus, in_process, name):
    encoder = ["--encoder", tiny_bert] * (name == "score")
    output = cli("benchmark", name, "--corpus", corpus, "--documents", 5, "--repeats", 1, "--json", *encoder).out
    assert all(result["notes"][-1].startswith("5 of 5 ") for result in parse_jsonl(output)) and output


def test_padded_loop_loss_matches_fit(cli, tiny_bert, corpus, in_process):
    flags = ["--corpus", corpus, "--documents", 4, "--batch-size", 4, "--encoder", tiny_bert, "--repeats", 1]
    results = parse_jsonl(cli("benchmark", "train", *flags, "--against", "transformers", "--json").out)
    assert [result["notes"][-1].split(" results")[0] for result in results] == ["1 of 1"] * 2


@pytest.mark.slow
def test_sentence_transformers_loss_matches_fit(cli, tiny_bert, in_process, tmp_path):
    records = [{key: record[key] for key in ("document", "summary")} for record in read_sample("train")]
    flags = ["--corpus", write_corpus(tmp_path / "corpus", records[:20], records[20:21], records[21:22])]
    flags += ["--batch-size", 10, "--encoder", tiny_bert, "--repeats", 1, "--json"]
    result = json.loads(cli("benchmark", "train", *flags, "--against", "sentence-transformers").out)
    assert result["notes"][-1].startswith("1 of 1 results equal those of sentence-transformers")
    assert result["contenders"][1]["way"] in ("mini-batches of 8", "mini-batches of 10")


def test_verify_benchmark_matches_the_transformers_loop(in_process, cli, tiny_nli):
    (result,) = parse_jsonl(cli("benchmark", "verify", "--verifier", tiny_nli, "--documents", 1, "--json").out)
    assert re.match(r"([1-9]\d*) of \1 results equal", result["notes"][-1])
