"""Runs the manual's Dask example on a local cluster."""

import os
import pickle
import subprocess
import sys

import pandas as pd
import pytest

from sumpick import Summarizer, summarize
from sumpick.runtime import parallel

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.support import TITLED_BLOCK
from tests.helpers.tiny_encoders import read_sample


def forbid_worker_processes():
    """Make every input large enough for worker processes, and make starting them fail."""
    os.environ["SUMPICK_WORKERS"] = "2"
    parallel._MIN_SERIAL_SECONDS = -1
    parallel._create_pool = None


def test_default_summarizer_pickle_is_small():
    assert len(pickle.dumps(Summarizer.of())) < 3_000_000


@pytest.mark.slow
def test_example_matches_local_summaries_and_starts_no_processes(tmp_path):
    from dask.distributed import Client, LocalCluster

    script = dict(TITLED_BLOCK.findall((REPOSITORY_ROOT / "docs" / "api.md").read_text("utf-8")))["summarize_corpus.py"]
    (tmp_path / "summarize_corpus.py").write_text(script, encoding="utf-8")
    corpus = pd.DataFrame({"text": [None, *(record["document"] for record in read_sample("train"))]})
    corpus["id"] = corpus.index
    (tmp_path / "corpus").mkdir()
    for index, partition in enumerate([corpus[:35], corpus[:0], corpus[35:]]):
        partition.to_parquet(tmp_path / "corpus" / f"{index}.parquet", index=False)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        client.run(forbid_worker_processes)
        environment = {"DASK_SCHEDULER_ADDRESS": cluster.scheduler_address}
        subprocess.run([sys.executable, "summarize_corpus.py"], cwd=tmp_path, env=os.environ | environment, check=True)
        assert any(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    result = pd.read_parquet(tmp_path / "summaries").sort_values("id")
    assert result["summary"].tolist() == summarize(corpus["text"], sentences=2)
