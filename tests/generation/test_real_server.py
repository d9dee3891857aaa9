"""Pools from a pretrained decoder-only model, in process and through `transformers serve` on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.helpers.fake_chat import wait_until
from tests.helpers.support import read_jsonl, write_jsonl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOCUMENT = "The city closed the old bridge on Monday because inspectors found cracks. Repairs will take ten weeks. "
PROMPT = "{document}\n\nIn one short sentence, what did the city close?"


@contextmanager
def serve_model(log_path):
    """Start `transformers serve` with a context window of 128 tokens, and yield its URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host, port = probe.getsockname()

    def is_listening():
        assert process.poll() is None, log_path.read_text()
        with socket.socket() as connection:
            return connection.connect_ex((host, port)) == 0

    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL, "--host", host, "--port", port]
    command += ["--device", "cpu", "--dtype", "float32", "--max-model-len", 128]
    with (
        log_path.open("w") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, start_new_session=True) as process,
    ):
        try:
            wait_until(is_listening, timeout=400)
            yield f"http://{host}:{port}/v1"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # the model runs in a child process


@pytest.mark.slow
@pytest.mark.timeout(900)  # it includes the download
def test_pools_come_from_model_in_process_and_through_server(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1," + os.environ.get("NO_PROXY", os.environ.get("no_proxy", "")))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    source = write_jsonl(tmp_path / "in.jsonl", [{"document": DOCUMENT}, {"document": DOCUMENT * 5}])
    flags = [source, "--generator", MODEL, "--prompt", PROMPT, "--origin", "--candidates", 2, "--max-length", 32]
    local, served = tmp_path / "local.jsonl", tmp_path / "served.jsonl"
    results = [cli("generate", *flags, "-o", local, "--source-length", 96)]
    with serve_model(tmp_path / "server.log") as url:
        results.append(cli("generate", *flags, "-o", served, "--base-url", url))
    for result, output in zip(results, (local, served), strict=True):
        assert "1 of 2 documents were truncated" in result.err
        rows = read_jsonl(output)
        assert [len(row["candidates"]) for row in rows] == [2, 2]
        assert any(len(set(row["candidates"])) == 2 for row in rows)
        assert "bridge" in cli("summarize", output, "--method", "rerank").out
    assert read_jsonl(local)[0]["origin"] == read_jsonl(served)[0]["origin"] != ""
