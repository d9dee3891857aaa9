"""Tests of which edits to user code change `compute_source_hash`, and invalidate caches and runs."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from pytorch_lightning import Trainer

import sumpick
from sumpick.datamodules import PrunedPools
from sumpick.lightning_modules import CSSS
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.source_hash import compute_code_cache_key, compute_source_hash

from tests.helpers.support import QUIET_TRAINER_ARGUMENTS, has_same_weights, make_recipe_arguments

MODULE = """
import re
import helpers
from sumpick.lightning_modules import CSSS

LIMIT = 3
PATTERN = re.compile("a")

def get_offset(step=1):
    return step

def get_unused():
    return 0

class Ablation(CSSS):
    def features(self, examples):
        from lazy_helpers import get_scale

        self.values = LIMIT, PATTERN, get_offset(), helpers.get_sign(), get_scale(), re.compile("b")
        return super().features(examples[:4])

if __name__ == "__main__":
    print("script")
"""
SOURCES = {
    "ablation": MODULE,
    "helpers": "SIGN = 1\ndef get_sign():\n    return +SIGN\n",
    "lazy_helpers": "def get_scale():\n    return 10\n",
}
EDITS = [
    (":4]", ":5]"),
    ("LIMIT = 3", "LIMIT = 4"),
    ('("a")', '("a", re.I)'),
    ('("b")', '("b", re.I)'),
    ("step=1", "step=2"),
    ("SIGN = 1", "SIGN = 2"),
    ("+SIGN", "-SIGN"),
    ("return 10", "return 20"),
]


@pytest.fixture
def load_class(package):
    """A function that writes `SOURCES` with one replacement, and imports the class."""

    def write_and_import(old="", new=""):
        package(**{name: source.replace(old, new) for name, source in SOURCES.items()})
        return importlib.import_module("ablation").Ablation

    return write_and_import


def compute_hashes(cls):
    return compute_source_hash(cls), compute_code_cache_key(cls)


def is_cacheable(cls, *values):
    return Fingerprint(inputs={"code": compute_code_cache_key(cls, *values)}).is_cacheable


def test_stock_and_library_classes_have_no_hash():
    assert compute_hashes(CSSS) == compute_hashes(pd.DataFrame) == compute_hashes(torch.nn.Tanh) == (None, None)


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_edit_to_reachable_code_changes_hashes(load_class, old, new):
    before, after = compute_hashes(load_class()), compute_hashes(cls := load_class(old, new))
    assert before[0] != after[0] and before[1] != after[1] and is_cacheable(cls)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "# A comment\n\nLIMIT = (3)"),
        ("return 0", "return 1"),
        ('"script"', '"other script"'),
        ("if __name__", "class Other(Ablation):\n    pass\nif __name__"),
    ],
)
def test_comments_and_unreachable_code_do_not_change_hashes(load_class, old, new):
    assert compute_hashes(load_class()) == compute_hashes(load_class(old, new))


@pytest.mark.parametrize(("old", "new"), EDITS[:-1])
def test_edit_after_import_never_gives_key_of_new_source(load_class, tmp_path, old, new):
    cls = load_class()
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source.replace(old, new))
    assert compute_code_cache_key(cls) != compute_code_cache_key(load_class(old, new))


def test_hashes_change_on_reload_and_not_on_edit(load_class, tmp_path):
    before = compute_hashes(cls := load_class())
    (tmp_path / "ablation.py").write_text(MODULE.replace(":4]", ":50]"))
    assert compute_hashes(cls) == before
    reloaded = importlib.reload(sys.modules["ablation"]).Ablation
    assert compute_source_hash(reloaded) not in (None, before[0])
    assert is_cacheable(reloaded) and not is_cacheable(cls)


def test_runtime_values_change_cache_key(load_class):
    cls, keys = load_class(), set()
    factories = [lambda n: SimpleNamespace(flip=n), torch.tensor, lambda n: pd.DataFrame({"a": [n]})]
    factories += [lambda n: {"a": [n]}, lambda n: re.compile("a", n * re.I), lambda n: {n}]
    for value in [factory(n) for factory in factories for n in (0, 1)]:
        sys.modules["helpers"].SIGN = 1
        keys.add(compute_code_cache_key(cls, value))
        sys.modules["helpers"].SIGN = value
        keys.add(compute_code_cache_key(cls))
    assert len(keys) == 4 * len(factories)


def test_sourceless_function_cyclic_value_and_local_class_are_not_cacheable(load_class):
    class Local(CSSS):
        pass

    cycle = []
    cycle.append(cycle)
    assert not is_cacheable(load_class(), eval("lambda: 1", {"__name__": "ablation"}))
    assert not is_cacheable(load_class(), cycle) and not is_cacheable(Local)


def test_function_arguments_are_keyed_by_source_and_closure(load_class, package):
    keys = set()
    for operator in "+-":
        package(functions=f"PAIR = lambda: 1, lambda: 2\ndef make_offset(n):\n    return lambda x: x {operator} n\n")
        cls, functions = load_class(), importlib.import_module("functions")
        values = [*functions.PAIR, functions.make_offset(1), functions.make_offset(2)]
        assert all(is_cacheable(cls, value) for value in values)
        keys |= {compute_code_cache_key(cls, value) for value in values[2 * (operator == "-") :]}
    assert len(keys) == 6


IDIOMS = """
from __future__ import annotations
import dataclasses, enum, functools, logging, typing
import torch
from sumpick.lightning_modules import CSSS

logger = logging.getLogger(__name__)
SORT_KEYS = {"length": lambda text: len(text)}
Mode = enum.Enum("Mode", "FAST SLOW")

@dataclasses.dataclass(frozen=True)
class Options:
    size: int = 3

class Span(typing.NamedTuple):
    start: int

@functools.cache
def get_size():
    return 10

class Ablation(CSSS):
    @classmethod
    def make_options(cls):
        return Options(), Span(0), SORT_KEYS, Mode.FAST

    @property
    def size(self):
        return get_size()

    @torch.no_grad()
    def features(self, examples):
        logger.info("%s %s", self.make_options(), self.size)
"""


def test_common_idioms_are_cacheable_until_edited_after_import(package, tmp_path):
    package(idioms=IDIOMS)
    assert is_cacheable(importlib.import_module("idioms").Ablation)
    package()
    cls = importlib.import_module("idioms").Ablation
    (tmp_path / "idioms.py").write_text(IDIOMS.replace("return 10", "return 20"))
    assert not is_cacheable(cls)


def test_function_patched_into_stock_class_is_hashed(load_class, monkeypatch):
    load_class()
    monkeypatch.setattr(CSSS, "features", sys.modules["helpers"].get_sign, raising=False)
    assert all(compute_hashes(CSSS))


def test_relative_imports_are_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "main.py").write_text("from . import first\nfrom .second import B\nclass Main:\n    pass\n")
    hashes = set()
    for first, second in (("A = 1", "B = 1"), ("A = 20", "B = 1"), ("A = 20", "B = 20")):
        (tmp_path / "lab" / "first.py").write_text(first)
        (tmp_path / "lab" / "second.py").write_text(second)
        hashes.add(compute_source_hash(importlib.import_module("lab.main").Main))
        for name in ("lab", "lab.main", "lab.first", "lab.second"):
            del sys.modules[name]
    assert len(hashes) == 3


def test_library_outside_site_packages_is_not_hashed(load_class, tmp_path):
    (tmp_path / "helpers-1.dist-info").mkdir()
    (tmp_path / "helpers-1.dist-info" / "RECORD").write_text("helpers.py,,\nablation.py,,\n")
    before = compute_hashes(load_class())
    assert compute_hashes(load_class("+SIGN", "-SIGN")) == before
    assert compute_hashes(load_class(":4]", ":5]")) != before  # an installed subclass is still user code


@pytest.mark.slow
def test_fit_trains_with_libraries_outside_environment(tiny_bert, corpus, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    site_packages = next((tmp_path / "environment").glob("lib/python*/site-packages"))
    (site_packages / "libraries.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    command = [tmp_path / "environment" / "bin" / "python", "-m", "sumpick", "fit"]
    environment = os.environ | {"PYTHONPATH": str(Path(sumpick.__file__).parents[1])}
    subprocess.run(
        [*command, *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run")], env=environment, check=True
    )
    assert (tmp_path / "run" / "model").is_dir()


def test_adding_regex_flag_rebuilds_features(load_class, tiny_bert, corpus, tmp_path):
    file_counts = []
    for old, new in (("", ""), ("", ""), EDITS[2], EDITS[3]):
        data = PrunedPools(corpus=str(corpus), cache_dir=str(tmp_path / "cache"), limit=4)
        data.load_features(load_class(old, new)(encoder=str(tiny_bert)))
        file_counts.append(len(list((tmp_path / "cache").glob("features-*.arrow"))))
    assert file_counts == [1, 1, 2, 3]


NOTEBOOK_CELL = """
class Ablation(CSSS):
    def features(self, examples):
        return super().features(examples[:LIMIT])
"""


def test_notebook_class_trains_and_is_not_cached(tiny_bert, corpus, tmp_path):
    namespace = {"__name__": "__main__", "CSSS": CSSS}
    exec(NOTEBOOK_CELL, namespace)
    module = namespace["Ablation"](encoder=str(tiny_bert))
    data = PrunedPools(corpus=str(corpus), cache_dir=str(tmp_path / "cache"), limit=4)
    for namespace["LIMIT"] in (2, 3):
        Trainer(**QUIET_TRAINER_ARGUMENTS).fit(module, data)
        assert len(data.load_features(module)) == namespace["LIMIT"]
    assert not list((tmp_path / "cache").glob("features-*"))


ABLATION = """
from sumpick.lightning_modules import CSSS
import helpers

class Ablation(CSSS):
    def __init__(self, worst_first: bool = True, **kwargs):
        super().__init__(**kwargs)
        self.worst_first = worst_first

    def features(self, examples):
        return super().features(list(map(helpers.scale_rouge, examples)) if self.worst_first else examples)
"""
HELPERS = """
from dataclasses import replace
SIGN = {}
def scale_rouge(example):
    return replace(example, rouge=SIGN * example.rouge)
"""


@pytest.mark.slow
def test_subclass_features_depend_on_code_and_arguments(fit, package, tmp_path):
    package(ablation=ABLATION, helpers=HELPERS.format(-1))
    fit(name="stock")
    fit("--model", "ablation.Ablation", name="enabled")
    fit("--model", "ablation.Ablation", "--model.worst_first=false", name="disabled")
    package(ablation="# Only a comment is new.\n" + ABLATION)
    fit("--model", "ablation.Ablation", name="enabled")
    package(helpers=HELPERS.format(1))
    fit("--model", "ablation.Ablation", name="edited")
    is_stock = {
        name: has_same_weights(tmp_path / "stock", tmp_path / name) for name in ("enabled", "disabled", "edited")
    }
    assert is_stock == {"enabled": False, "disabled": True, "edited": True}
    assert "the code of ablation.Ablation" in fit("--model", "ablation.Ablation", name="enabled", status=2).err


OPTIONS = """
import torch
from pytorch_lightning import Callback
from sumpick.lightning_modules import MatchSum
BATCH_SIZES = {}

class Custom(MatchSum):
    def __init__(self, weights: dict | None = None, files: list[str] = (), act: torch.nn.Module | None = None, **kw):
        super().__init__(**kw)

    def features(self, examples):
        BATCH_SIZES[len(BATCH_SIZES)] = len(examples)
        return super().features(examples)

    def validation_step(self, batch, batch_index):
        self.log("val/custom", 1.0)
        return super().validation_step(batch, batch_index)

class Freeze(Callback):
    pass
"""


@pytest.mark.slow
def test_finished_run_rejects_changed_arguments_files_and_callbacks(fit, package, tmp_path):
    (word_list := tmp_path / "words.txt").write_text("one")
    flags = ["--model", "options.Custom", "--model.files", f"[{word_list}]", "--model.act", "torch.nn.Tanh"]
    for _ in range(2):
        package(options=OPTIONS)
        fit(*flags, system="matchsum")
    assert not (tmp_path / "run" / "earlier").exists()
    assert "model.weights.rank" in fit(*flags, '--model.weights={"rank": -1}', system="matchsum", status=2).err
    assert "options.Freeze" in fit(*flags, "--trainer.callbacks=options.Freeze", system="matchsum", status=2).err
    word_list.write_text("two")
    assert "model.files[0]" in fit(*flags, system="matchsum", status=2).err
