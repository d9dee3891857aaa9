"""A run, checkpoint or model directory whose candidates came from a server never contacts it by itself."""

import json

import pytest
import torch
import yaml

from sumpick import Summarizer
from sumpick.errors import UserError
from sumpick.lightning_modules import SimCLS

from tests.helpers.fake_chat import serve_fake_chat
from tests.helpers.support import read_files, read_jsonl, write_corpus, write_jsonl
from tests.helpers.tiny_encoders import read_sample
from tests.helpers.tiny_generators import save_tiny_generator

API_KEY = "sk-test-0123456789"


def test_environment_does_not_select_a_server(cli, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    source, output = write_jsonl(tmp_path / "in.jsonl", [{"document": "The city."}]), tmp_path / "pools.jsonl"
    cli("generate", source, "-o", output, "--generator", save_tiny_generator(tmp_path / "bart"), "--candidates", 2)
    assert len(read_jsonl(output)[0]["candidates"]) == 2
    assert not server.requests


@pytest.mark.slow
def test_stored_files_neither_contain_nor_contact_server(cli, fit, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    records = [{key: record[key] for key in ("id", "document", "summary")} for record in read_sample("train")]
    corpus, run = write_corpus(tmp_path / "bare", records[:4], records[4:6], records[6:8]), tmp_path / "run"
    flags = ["--data.corpus", corpus, "--data.cache_dir", tmp_path / "cache", "--data.generation.generator", "served"]
    flags += ["--data.generation.prompt", "{document}", "--data.generation.candidates", 3, "--trainer.logger", "true"]
    fit(*flags, "--data.generation.base_url", server.url, system="simcls")
    assert len(server.requests) == 4 + 2 * 2  # a validation document also has an origin
    assert list(run.rglob("*.wandb"))
    for path, content in read_files(tmp_path).items():
        assert API_KEY.encode() not in content, path
        assert server.url.encode() not in content or "wandb" in path.parts, path  # W&B records the command line

    # Files from elsewhere may contain an address.
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["data"]["init_args"]["generation"]["base_url"] = server.url
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    metadata = json.loads((run / "model" / "sumpick.json").read_text())
    metadata["proposer"]["settings"]["base_url"] = server.url
    (run / "model" / "sumpick.json").write_text(json.dumps(metadata))
    checkpoint = torch.load(checkpoint_path := run / "checkpoints" / "best.ckpt", weights_only=True)
    checkpoint["sumpick"]["pools"]["proposer"]["settings"]["base_url"] = server.url
    torch.save(checkpoint, checkpoint_path)
    server.requests.clear()
    assert "--data.generation.base_url" in cli("test", "--run_dir", run, status=2).err
    for summarizer in (Summarizer.load(run), SimCLS.load_from_checkpoint(checkpoint_path).summarizer()):
        with pytest.raises(UserError, match="--base-url"):
            summarizer("A new document.")
        assert summarizer("A new document.", ["One."]).summary == "One."
    cli("validate", "--run_dir", run)  # its pools are cached
    with serve_fake_chat() as restarted_server:
        url_flags = ["--data.generation.base_url", restarted_server.url, "--data.generation.concurrency", 1]
        cli("fit", "--run_dir", run, *url_flags)
        cli("test", "--run_dir", run, *url_flags)
        assert len(restarted_server.requests) == 2 * 2
    assert not server.requests


def test_fit_rejects_url_with_credentials_without_printing_or_storing_it(fit, server, tmp_path):
    url = server.url.replace("://", "://user:secret@")
    message = fit("--data.generation.base_url", url, system="simcls", status=2).err
    assert "base_url" in message
    assert "secret" not in message + str(read_files(tmp_path))
