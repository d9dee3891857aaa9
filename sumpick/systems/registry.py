"""The registry of system, proposer and method names. A model directory contains such a name, never an import path."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from sumpick.errors import UserError
from sumpick.selection.named import Serializable
from sumpick.storage.bundled import BUNDLED, BUNDLED_RERANKER_DIRECTORY

ENTRY_POINTS = "sumpick.systems"
_BUNDLED_RERANKER = {"model.start": str(BUNDLED_RERANKER_DIRECTORY), "model.estimator": BUNDLED}


@dataclass(frozen=True)
class Entry:
    """The registry entry of a built-in name. Modules are imported on first use, since most of them import torch."""

    title: str | None = None
    """The display name in tables and model cards."""
    module: str | None = None
    """The module of this package that defines the class which a model directory stores under this name."""
    is_method: bool = False
    """Whether `sumpick.systems.methods` has a factory `create_NAME` for the `--method` of this name."""
    bundled_models: Mapping[str, str] = field(default_factory=dict)
    """The bundled models that the method's results depend on, as config keys and values."""


REGISTRY = {
    "coverage": Entry("Coverage", "coverage", True, {"model.start": BUNDLED}),
    **dict.fromkeys(("lead", "textrank", "lexrank", "pacsum"), Entry(is_method=True)),
    "csss": Entry("CSSS", "csss", True, {"data.pruner": "coverage"}),
    "consensus": Entry(is_method=True),
    "mbr": Entry("MBR", is_method=True),
    "rerank": Entry("Rerank", "rerank", True, _BUNDLED_RERANKER),
    "fuse": Entry("Fuse", None, True, _BUNDLED_RERANKER),
    "simcls": Entry("SimCLS", "simcls"),
    "matchsum": Entry("MatchSum", "simcls"),
    "cross_encoder": Entry("Cross-encoder", "cross_encoder"),
    "bertsum": Entry("BERTSUM", "bertsum"),
    "coverage_light": Entry("Light coverage", "light"),
    "generator": Entry("Generator", "generator"),
    "pruned": Entry("Pruned", "proposers"),
    "generated": Entry("Generated", "proposers"),
}


def get_entry(name: str) -> Entry:
    """Return the entry for `name`, which is empty if `name` is not built in."""
    return REGISTRY.get(name, Entry())


def list_methods() -> list[str]:
    return [name for name, entry in REGISTRY.items() if entry.is_method]


def get_title(name: str) -> str:
    return get_entry(name).title or name


def get_identifier(component: Serializable) -> tuple[str, str]:
    """Return the name and defining module of the class of `component`, which `find_class` uses to look it up."""
    cls, module = type(component), get_entry(component.name).module
    if module and cls.__module__ != f"{__package__}.{module}":
        raise UserError(f"{cls.__name__} has the built-in `name` {cls.name!r}. Give it another `name`.")
    return cls.name, cls.__module__


def find_class[T: Serializable](name: str, defined_in: str | None, base: type[T], location: object) -> type[T]:
    """Return the subclass of `base` with the `name` that is stored at `location`.

    `defined_in` is never imported. It distinguishes classes with the same name, and appears in error messages.
    """
    defined = Serializable.classes[name]
    if module := get_entry(name).module:
        defined_in = importlib.import_module(f"{__package__}.{module}").__name__
    elif defined_in not in defined:
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=ENTRY_POINTS, name=name):
            entry_point.load()
    classes = {module: cls for module, cls in defined.items() if issubclass(cls, base)}
    if defined_in in classes:
        return classes[defined_in]
    if defined_in in defined:
        raise UserError(f"{location} contains a {name!r} model, but a {base.name!r} model is required.")
    if len(classes) == 1:
        return next(iter(classes.values()))
    problem = f"{location} requires {name!r}" + (f", from the module {defined_in}" if defined_in else "")
    if classes:
        raise UserError(f"{problem}, which is defined in both {' and '.join(classes)}. Import only one of them.")
    raise UserError(
        f"{problem}, which is not built in. Install the package that provides it as an entry point in the group "
        f"{ENTRY_POINTS} or, in Python, define or import its class first."
    )
