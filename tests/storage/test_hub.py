"""Uploading models to, and loading them from, a fake hub."""

import re
import stat

import pytest
import yaml

from sumpick import Summarizer, UserError
from sumpick.models.encoder import Encoder
from sumpick.storage.fingerprint import hash_model
from sumpick.storage.hub import upload_directory
from sumpick.storage.ownership import write_model_card

from tests.helpers.support import read_summaries
from tests.helpers.tiny_encoders import save_tiny_encoder

pytestmark = pytest.mark.slow


def test_uploaded_model_loads_with_its_system_and_card(cli, fit, hub, tiny_bert, corpus, tmp_path):
    fit("--model.layers=0", system="bertsum", name="pruner")
    Summarizer.load(tmp_path / "pruner").push_to_hub("lab/pruner", private=False)
    fit("--data.pruner", "lab/pruner", "--data.language", "de")
    cli("test", "--run_dir", tmp_path / "run")
    url = Summarizer.load(tmp_path / "run").push_to_hub("lab/csss", about="Trained on fiction.")
    assert url == f"{hub.url}/lab/csss" and hub.private == {"lab/pruner": False, "lab/csss": True}
    from_hub = cli("summarize", corpus / "test.jsonl", "--model", "lab/csss", "--json").out
    assert read_summaries(from_hub) == read_summaries(tmp_path / "run" / "predictions.jsonl")

    card = hub.files["lab/csss"]["README.md"].decode()
    metadata = yaml.safe_load(card.split("---")[1])
    assert (metadata["language"], metadata["pipeline_tag"]) == ("de", "summarization") and "on fiction" in card
    namespace = {"text": "One sentence."}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], namespace)
    assert not any(str(tmp_path).encode() in content for content in hub.files["lab/csss"].values())

    hub.add_repository("lab/plain", tiny_bert)
    assert Summarizer.load("lab/plain").system.name == "simcls"
    hub.files["lab/plain"]["README.md"] = b"User's card"
    with pytest.raises(UserError, match=r"lab/plain.*private=False"):
        Summarizer.load(tmp_path / "run").push_to_hub("lab/plain")
    assert "sumpick.json" not in hub.files["lab/plain"]
    Summarizer.load(tmp_path / "run").push_to_hub("lab/plain", private=False)
    assert "sumpick.json" in hub.files["lab/plain"] and hub.files["lab/plain"]["README.md"] == b"User's card"
    with pytest.raises(UserError, match="sentences"):
        Summarizer.load(tmp_path / "run", sentences=1).save(tmp_path / "short")


def test_offline_load_rejects_partly_cached_model(fit, hub, tmp_path, monkeypatch):
    fit()
    hub.add_repository("lab/csss", tmp_path / "run" / "model")
    Encoder("lab/csss")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="lab/csss"):
        Summarizer.load("lab/csss")


def test_fit_rejects_new_commit_of_hub_encoder(fit, hub, tiny_bert, tmp_path):
    hub.add_repository("lab/encoder", tiny_bert)
    fit("--model.encoder", "lab/encoder")
    fit("--model.encoder", "lab/encoder")
    hub.add_repository("lab/encoder", save_tiny_encoder(tmp_path / "other", dropout=0.2))
    assert "model.encoder" in fit("--model.encoder", "lab/encoder", status=2).err


def test_model_card_is_replaced_only_if_managed(hub, tmp_path):
    def upload_card(text):
        (directory := tmp_path / text).mkdir()
        (directory / "weights").write_text(text)
        write_model_card(directory, "lab/model", text)
        upload_directory(directory, "lab/model", private=True)
        return hub.files["lab/model"]["README.md"]

    hub.files["lab/model"], hub.private["lab/model"] = {"README.md": b"CSSS, saved by sumpick 0.1.0."}, True
    assert upload_card("first") == b"first"
    assert upload_card("second") == b"second"
    hub.files["lab/model"]["README.md"] += b" and a user's note"
    assert upload_card("third") == b"second and a user's note"


def test_push_replaces_earlier_model_in_one_commit(fit, hub, tmp_path):
    fit("--data.pruner", "coverage")
    Summarizer.load(tmp_path / "run").push_to_hub("lab/model")
    hub.files["lab/model"] |= {"LICENSE": b"MIT", "results.json": b"{}"}
    hub.requests.clear()
    Summarizer.of("coverage").push_to_hub("lab/model")
    assert sum("/commit/" in path for path in hub.requests) == 1
    visible_files = {path for path in hub.files["lab/model"] if not path.startswith(".")}
    assert visible_files == {"LICENSE", "results.json", "README.md", "sumpick.json", "model.safetensors"}
    assert Summarizer.load("lab/model").system.name == "coverage_light"


def test_light_hub_pruner_is_fingerprinted_and_exported_writable(fit, hub, tmp_path):
    Summarizer.of("coverage").push_to_hub("lab/light")
    assert hash_model("lab/light", fetch=True) == hub.get_commit("lab/light")
    Summarizer.load("lab/light")
    for blob in (tmp_path / "hub-cache").glob("*/blobs/*"):
        blob.chmod(0o444)  # as Xet downloads are
    fit("--data.pruner", "lab/light")
    assert (tmp_path / "run/model/pruner/model.safetensors").stat().st_mode & stat.S_IWUSR
    hub.files["lab/light"]["sumpick.json"] += b" "
    assert "data.pruner" in fit("--data.pruner", "lab/light", status=2).err


def test_unreachable_hub_is_probed_once_and_cache_is_used(cli, hub, tiny_bert, corpus, monkeypatch):
    hub.add_repository("lab/encoder", tiny_bert)
    command = ("summarize", corpus / "validation.jsonl", "--method", "csss", "--encoder")
    expected = cli(*command, "lab/encoder")
    monkeypatch.setattr("sumpick.storage.hub._probes", {})  # as in a new process
    monkeypatch.setattr("sumpick.storage.hub._PROBE_TTL_SECONDS", 3600)
    hub.is_reachable, hub.requests = False, []
    assert cli(*command, "lab/encoder") == expected and len(hub.requests) == 1
    assert "network" in cli(*command, "lab/uncached", status=2).err and len(hub.requests) == 2


def test_gated_model_error_says_to_log_in(cli, fit, hub, tiny_bert, corpus):
    hub.add_repository("lab/gated", tiny_bert)
    hub.gated.add("lab/gated")
    command = ("summarize", corpus / "validation.jsonl", "--model", "lab/gated")
    for result in (cli(*command, status=2), fit("--data.pruner", "lab/gated", status=2)):
        assert re.search(r"lab/gated.*is gated.*log in", result.err)
    hub.gated.clear()
    cli(*command)
