"""Parallel results equal serial results, and `--help` and argument errors do not import torch."""

import json
import os
import subprocess
import sys
import threading
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from sumpick import Summarizer
from sumpick.errors import UserError
from sumpick.runtime import parallel
from sumpick.runtime.parallel import parallel_map

from tests.helpers.support import write_corpus, write_jsonl
from tests.helpers.tiny_encoders import read_sample

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def eager_workers(monkeypatch):
    """Use two workers after the first job, and return a list of the worker count of each started pool."""
    worker_counts, start = [], parallel.process_map
    monkeypatch.setattr(parallel, "_MIN_SERIAL_SECONDS", 0.0)
    monkeypatch.setattr(
        parallel, "process_map", lambda *arguments: worker_counts.append(arguments[2]) or start(*arguments)
    )
    monkeypatch.setenv("SUMPICK_WORKERS", "2")
    return worker_counts


@pytest.fixture
def large_corpus(tmp_path):
    records = [record | {"id": f"{record['id']}-{n}"} for n in range(4) for record in read_sample("train")]
    return write_jsonl(tmp_path / "many.jsonl", records)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["coverage", "rerank"])
def test_summarize_and_evaluate_do_not_depend_on_worker_count(
    cli, large_corpus, tmp_path, eager_workers, monkeypatch, method
):
    def summarize_and_evaluate():
        summaries = cli("summarize", large_corpus, "--method", method, "--json").out
        (tmp_path / "predictions.jsonl").write_text(summaries)
        return summaries, json.loads(
            cli("evaluate", tmp_path / "predictions.jsonl", "--references", large_corpus, "--json").out
        )

    parallel_results = summarize_and_evaluate()
    assert eager_workers == [2, 2]
    monkeypatch.setenv("SUMPICK_WORKERS", "1")
    assert summarize_and_evaluate() == parallel_results


def test_single_document_or_non_main_thread_starts_no_workers(eager_workers):
    summarizer = Summarizer.of("lead")
    summarizer("One sentence. And another.")
    thread = threading.Thread(target=summarizer, args=(["One sentence. And another."] * 100,))
    thread.start()
    thread.join()
    assert eager_workers == []


def test_worker_count_is_capped_on_windows(monkeypatch):
    from joblib.externals import loky

    monkeypatch.setattr(loky, "ProcessPoolExecutor", lambda workers, **_: workers)
    monkeypatch.setattr(parallel, "sys", SimpleNamespace(platform="win32"))
    assert [parallel._create_pool(abs, workers) for workers in (8, 128)] == [8, 61]


def get_job_and_pid(job):
    return job, os.getpid()


def test_results_stream_in_order_before_input_error(eager_workers):
    submitted = []

    def generate_jobs():
        for job in range(40):
            submitted.append(job)
            yield job
        raise UserError("line 41")

    results = []
    with pytest.raises(UserError, match="line 41"):
        for result in parallel_map(get_job_and_pid, generate_jobs()):
            results.append(result)
            assert len(submitted) - len(results) < 8
    assert [job for job, _ in results] == list(range(40)) and results[-1][1] != os.getpid()


@pytest.mark.slow
def test_help_does_not_import_torch():
    program = "import sys; sys.modules['torch'] = None; from sumpick.cli.main import main; main(['fit', '--help'])"
    assert "--run_dir" in subprocess.check_output([sys.executable, "-c", program], text=True)


UNGUARDED_SCRIPT = """
import sys
from sumpick.datamodules import PrunedPools

print("started", flush=True)
print(PrunedPools(corpus=sys.argv[1], workers=2).load_pools("train").read_all().num_rows)
"""


@pytest.mark.slow
def test_pool_workers_do_not_rerun_main_script(tmp_path):
    records = [{"document": f"Rain fell on day {n}. Rivers rose. Roads shut.", "summary": "Rain."} for n in range(400)]
    (tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, tmp_path / "script.py", write_corpus(tmp_path / "corpus", records)]
    assert subprocess.check_output(command, text=True, timeout=120).split() == ["started", "400"]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("triton"), reason="this torch comes without Triton")
def test_exit_with_triton_imported_prints_nothing():
    program = "import triton; from sumpick.cli.main import main; main(['configs'])"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stderr == b""
