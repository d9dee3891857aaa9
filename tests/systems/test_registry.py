"""One `System` class, registry and loader serve trained models, bundled models and methods."""

import ast
import re
from pathlib import Path

import pytest

from sumpick import Summarizer, UserError
from sumpick.candidates import Combinations
from sumpick.rankers import lead
from sumpick.selection import Pipeline, score_consensus
from sumpick.systems import System
from sumpick.systems.methods import load_method
from sumpick.systems.proposers import GenerationProposer, PruningProposer
from sumpick.systems.registry import list_methods

from tests.helpers import REPOSITORY_ROOT
from tests.helpers.tiny_encoders import read_sample

ARTICLE = read_sample("test")[0]["document"]
SYSTEM_EXPRESSION = re.compile(r"(?:^|[._])(?:system|pruner)$|^load_(?:system|method|model)\(|proposer\.model$")
SYSTEM_CLASS = re.compile(r"\b(?:\w+System|Pipeline)\b")  # the base class identifies no particular system


def find_system_inspections(source):
    """Return the expressions in `source` that inspect the type, name or attributes of a system other than `self`."""

    def is_system(node):
        return bool(SYSTEM_EXPRESSION.search(ast.unparse(node)))

    def is_identity(node):
        match node:
            case ast.Attribute(value=value, attr="name" | "__class__") | ast.Call(func=ast.Name("type"), args=[value]):
                return is_system(value)
            case ast.Attribute(value=value):
                return is_identity(value)
        return False

    def is_inspection(node):
        match node:
            case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[value, classes]):
                return is_system(value) or is_identity(value) or SYSTEM_CLASS.search(ast.unparse(classes))
            case ast.Call(func=ast.Name("hasattr" | "getattr" | "vars"), args=[value, *_]):
                return is_system(value)
            case ast.Compare():
                return any(map(is_identity, [node.left, *node.comparators]))
            case ast.Match():
                return is_system(node.subject) or is_identity(node.subject)
        return False

    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if is_inspection(node)]


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(model, NumPySystem | int)",
        "hasattr(self.system, 'encoder')",
        "getattr(summarizer.system, 'cut', 0)",
        "module.system.name in ('csss', 'simcls')",
        "type(system).select is not System.select",
    ],
)
def test_inspection_is_detected(source):
    assert find_system_inspections(source) == [source]


def test_source_never_inspects_a_system():
    packages = ("sumpick", "lightning_modules", "datamodules", "experiments")
    paths = [path for package in packages for path in Path(REPOSITORY_ROOT, package).rglob("*.py")]
    inspections = {str(path): find_system_inspections(path.read_bytes()) for path in paths}
    assert len(paths) > 100 and {path: matches for path, matches in inspections.items() if matches} == {}


@pytest.mark.parametrize("method", list_methods())
def test_every_method_is_a_system(tiny_bert, method):
    system = load_method(method, **({"encoder": str(tiny_bert)} if method == "csss" else {}))
    assert isinstance(system, System) and system.supports_workers(has_candidates=True) == (method != "csss")


def test_custom_code_and_generation_stay_in_the_main_process():
    assert not Pipeline(Combinations(lead), score_consensus).supports_workers(has_candidates=True)
    assert GenerationProposer().supports_workers(has_candidates=True) and not GenerationProposer().supports_workers(
        has_candidates=False
    )
    assert (
        PruningProposer().supports_workers()
        and not type("Custom", (PruningProposer,), {"__module__": __name__})().supports_workers()
    )


def test_options_do_not_leak_into_the_cached_bundled_model():
    default = Summarizer.of()
    expected = default(ARTICLE)
    assert len(Summarizer.of(sentences=6)(ARTICLE).spans) == 6 != len(expected.spans)
    assert len(Summarizer.of(k=[1])(ARTICLE).spans) == 1 != len(expected.spans)
    assert default(ARTICLE) == Summarizer.of()(ARTICLE) == expected


def test_bundled_model_is_saved_with_its_options(tmp_path):
    summarizer = Summarizer.of(k=[1], language="de")
    assert Summarizer.load(summarizer.save(tmp_path / "model"))(ARTICLE) == summarizer(ARTICLE)


@pytest.mark.parametrize(("options", "message"), [({"method": "lead"}, "no model"), ({"sentences": 2}, "`sentences`")])
def test_save_rejects_pipelines_and_length_overrides(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        Summarizer.of(**options).save(tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_pruner_must_rank_sentences(tiny_bert, tmp_path):
    directory = Summarizer.of("csss", encoder=str(tiny_bert)).save(tmp_path / "model")
    with pytest.raises(UserError, match=rf"`pruner`.*{re.escape(str(directory))}.*csss"):
        PruningProposer(directory, preference="expected_rouge")([])
