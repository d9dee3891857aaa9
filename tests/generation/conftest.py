import pytest

from tests.helpers.fake_chat import serve_fake_chat


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with serve_fake_chat() as fake_server:
        yield fake_server


@pytest.fixture
def output(tmp_path):
    return tmp_path / "pools.jsonl"
