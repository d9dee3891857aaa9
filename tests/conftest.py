import gc
import os
import sys
import textwrap
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from sumpick.cli.main import main
from sumpick.text.sentences import to_sentence_lines

from tests.helpers.fake_hub import serve_fake_hub
from tests.helpers.support import make_recipe_arguments, write_corpus
from tests.helpers.tiny_encoders import read_sample, save_tiny_encoder
from tests.helpers.warm_python import stop_fork_server


def pytest_addoption(parser):
    parser.addoption("--no-training", action="store_true", help="skip each test at its first call of Trainer.fit")


def pytest_collection_modifyitems(items):
    """Run the files with the most slow tests first, so that no worker starts a long file last."""
    slow_counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: -slow_counts[item.path])


def pytest_runtest_setup(item):
    """Exclude long-lived objects from garbage collection: training commands collect, at 0.5 s for a full heap."""
    gc.collect()
    if item.path.parent.name != "gpu":  # a frozen cycle would never release its GPU memory
        gc.freeze()


def pytest_sessionfinish():
    stop_fork_server()
    gc.unfreeze()  # triton reports frozen objects as leaks


@pytest.fixture(scope="session", autouse=True)
def skip_training(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("no_training"):
            patch.setattr("pytorch_lightning.Trainer.fit", lambda *_, **__: pytest.skip("trains a model"))
        yield


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Redirect caches to a temporary directory, and set W&B offline."""
    home = tmp_path_factory.mktemp("home")
    os.environ.update(
        SUMPICK_CACHE=str(home / "pools"),
        WANDB_CACHE_DIR=str(home / "wandb-cache"),
        WANDB_CONFIG_DIR=str(home / "wandb-config"),
        WANDB_DATA_DIR=str(home / "wandb-data"),
        WANDB_ERROR_REPORTING="false",
        WANDB_MODE="offline",
        WANDB__SAVE_REQUIREMENTS="false",  # each run would read the metadata of every installed package
    )
    os.environ["SUMPICK_PRECISION"] = "fp32"  # most tests compare exactly; test_precision.py covers the others
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ[name] = "1024"  # tests repeat shapes, and oneDNN takes 3 ms to compile each


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process and asserts that it exits with `status`."""

    def run_cli(*arguments, status=0):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as exit_request:
            code = exit_request.code or 0
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return run_cli


@pytest.fixture(scope="session")
def real_data():
    if "SUMPICK_DATA" not in os.environ:
        pytest.skip("SUMPICK_DATA is not set to a directory of real corpora")
    return Path(os.environ["SUMPICK_DATA"])


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def tiny_roberta(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("tiny-roberta"), "roberta")


@pytest.fixture(scope="session")
def tiny_nli(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("tiny-nli"), labels=("contradiction", "entailment", "neutral"))


@pytest.fixture(scope="session")
def dropout_bert(tmp_path_factory):
    return save_tiny_encoder(tmp_path_factory.mktemp("dropout-bert"), dropout=0.1)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Splits of 13, 5 and 35 sample articles with 3 to 6 candidates and an origin. 35 exceeds one batch of 32."""
    records = [record for split in ("train", "validation", "test") for record in read_sample(split)]
    for number, record in enumerate(records):
        sentences = to_sentence_lines(" ".join(record["document"].split())).splitlines()
        record["candidates"] = ["\n".join(sentences[i : i + 2]) for i in range(3 + number % 4)]
        record["origin"] = sentences[0]
    return write_corpus(tmp_path_factory.mktemp("corpus"), records[:13], records[13:18], records[18:53])


@pytest.fixture
def fit(cli, tiny_bert, corpus, tmp_path):
    def run_fit(*flags, system="csss", name="run", status=0):
        return cli("fit", *make_recipe_arguments(system, tiny_bert, corpus, tmp_path / name, *flags), status=status)

    return run_fit


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_fake_hub(monkeypatch, tmp_path / "hub-cache") as server:
        yield server


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Return a function that writes user modules and unloads them, so that the next command imports them again."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def write_package(**modules):
        names.update(modules)
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        for name in names:
            sys.modules.pop(name, None)
        sys.path_importer_cache.pop(str(tmp_path), None)

    yield write_package
    write_package()
