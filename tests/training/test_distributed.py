"""Distributed runs match single-process runs."""

import json
import socket
import sys

import pytest

from tests.helpers.processes import start_process, wait_for_process
from tests.helpers.support import assert_same_gradient, make_recipe_arguments, read_jsonl, read_logged_metric

pytestmark = pytest.mark.slow

# Seven documents in batches of six: three per rank, then one rank gets none. The token limit forces gradient caching.
FLAGS = ["--data.train_limit=7", "--data.batch_size=6", "--trainer.max_epochs=3", "--model.tokens_in_memory=200"]
FLAGS += ["--trainer.logger=true"]


def assert_same_training(one, two):
    for column in ("train/loss", "val/rouge1", "val/score"):
        assert dict(read_logged_metric(two, column)) == pytest.approx(dict(read_logged_metric(one, column)), rel=1e-4)
    assert len(read_logged_metric(two, "train/loss")) == 6
    assert_same_gradient(one, two, atol=2e-5)


@pytest.mark.parametrize("system", ["csss", "simcls", "coverage"])
def test_two_ranks_match_single_process_in_fit_test_and_predict(cli, tiny_bert, corpus, tmp_path, system):
    one, two = tmp_path / "one", tmp_path / "two"
    flags = [*FLAGS, "--data.metric=rougeL"] if system == "simcls" else FLAGS
    wait_for_process(
        start_process("fit", *make_recipe_arguments(system, tiny_bert, corpus, two, *flags, "-c", "ddp_cpu"))
    )
    cli("fit", *make_recipe_arguments(system, tiny_bert, corpus, one, *flags))
    assert_same_training(one, two)

    output = wait_for_process(start_process("test", "--run_dir", two, "-c", "ddp_cpu"))
    assert output.count(cli("test", "--run_dir", one).out) == 1  # only rank 0 prints the table
    expected = read_jsonl(one / "predictions.jsonl")
    assert read_jsonl(two / "predictions.jsonl") == expected and len(expected) == 35
    assert json.loads((two / "metrics.json").read_text()) == json.loads((one / "metrics.json").read_text())
    if system == "csss":
        wait_for_process(
            start_process("predict", "--run_dir", two, "-c", "ddp_cpu", "--data.limit=7", "-o", tmp_path / "new.jsonl")
        )
        assert read_jsonl(tmp_path / "new.jsonl") == expected[:7]


def test_two_torchrun_nodes_match_single_process(cli, tiny_bert, corpus, tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master_addr=127.0.0.1"]
    flags = [*FLAGS, "-c", "ddp_cpu", "--trainer.devices=1", "--trainer.num_nodes=2"]
    arguments = make_recipe_arguments(
        "csss", tiny_bert, corpus, tmp_path / "two", *flags, "--data.cache_dir", tmp_path / "cache"
    )
    nodes = [
        start_process(
            "fit", *arguments, program=[*torchrun, f"--master_port={port}", f"--node_rank={node}", "-m", "sumpick"]
        )
        for node in (0, 1)
    ]
    assert sum(wait_for_process(node).count(" pools ") for node in nodes) == 2
    assert "35 test documents" in cli("test", "--run_dir", tmp_path / "two").out  # runs on one device
    cli("fit", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "one", *FLAGS))
    assert_same_training(tmp_path / "one", tmp_path / "two")
