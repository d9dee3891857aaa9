"""Reading and validation of experiment files. A key that would have no effect is an error."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sumpick import configs
from sumpick.errors import UserError
from sumpick.evaluation.baselines import BASELINE_LABELS
from sumpick.metrics.collection import MetricCollection
from sumpick.metrics.function import is_import_path
from sumpick.systems.registry import list_methods
from sumpick.validation import validate_keys

TABLE_KINDS = ("scores", "sentence_counts", "fine_grained", "statistics")

_PAPERS_DIRECTORY = Path(__file__).parent.parent / "papers"
_CATALOG = _PAPERS_DIRECTORY / "steps.yaml"
_SECTION_KEYS = ("recipes", "corpus", "markup", "rows", "rows_with_candidates", "table", "published")
_METHOD_OPTIONS = ("sentences", "words", "encoder", "expected_length", "k", "utility", "verifier")
_STEP_KEYS = {
    "recipe": ("flags", "train", "pruner", "small", "encoder", "pools"),
    "method": ("options", "tune", "controls", "pools"),
    "metric": ("controls", "pools"),
    "control": ("of",),
    "generate": ("options",),
    "untrained": (),
}


def list_experiments() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PAPERS_DIRECTORY.glob("*.yaml")) if path != _CATALOG}


def read_catalog() -> dict[str, Any]:
    """Return the packaged steps by name."""
    return configs.read_config(_CATALOG)


def read_experiment(path: Path) -> dict[str, Any]:
    """Return the content of the experiment file `path`, with the packaged steps added to its `steps`."""
    experiment = configs.read_config(path)
    if not experiment.get("sections") or not isinstance(experiment["sections"], list):
        raise UserError(f"{path} is not an experiment file: it requires a non-empty list of `sections`.")
    validate_keys(str(path), experiment, ("title", "sections", "steps", "small", "decide"))
    for number, section in enumerate(experiment["sections"], 1):
        _validate_section(f"{path}, section {number}", section)
    if not isinstance(steps := experiment.get("steps") or {}, dict):
        raise UserError(f"{path}: `steps` must map step names to their settings, got {steps!r}.")
    catalog = read_catalog() | steps
    for name, spec in steps.items():
        _validate_step(f"{path}, step {name}", spec, catalog)
    return experiment | {"steps": catalog}


def _validate_section(location: str, section: Any) -> None:
    rows = section.get("rows") if isinstance(section, dict) else None
    if not (rows and isinstance(rows, dict) and "recipes" in section):
        raise UserError(f"{location} requires `recipes` (such as cnndm) and `rows` (step names mapped to labels).")
    if (table := section.get("table", "scores")) not in TABLE_KINDS:
        raise UserError(f"{location} has `table: {table}`. Expected one of {', '.join(TABLE_KINDS)}.")
    validate_keys(location, section, (*_SECTION_KEYS, "metrics", "timed") if table == "scores" else _SECTION_KEYS)
    try:
        MetricCollection(tuple(dict.fromkeys(["rouge", *map(str, section.get("metrics", []))])))
    except UserError as error:
        raise UserError(f"{location} has `metrics: {section['metrics']}`. {error}") from error
    if "published" in section and set(section["published"] or ()) != {"source", "rows"}:
        raise UserError(f"{location}: `published` requires exactly the keys `source` and `rows`.")


def _validate_step(location: str, spec: Any, catalog: Mapping[str, Any]) -> None:
    spec = spec if isinstance(spec, dict) else {}
    if "with_encoder" in spec:
        _validate_step(f"{location}, with_encoder", spec["with_encoder"], catalog)
        if len(spec) == 1:
            return
    spec = (catalog.get(spec.get("like", "")) or {}) | spec
    kind = next((kind for kind in _STEP_KEYS if kind in spec), None)
    if kind is None or (kind == "control" and "of" not in spec):
        raise UserError(f"{location} requires one of {', '.join(_STEP_KEYS)} or like. `control` also requires `of`.")
    validate_keys(location, spec, (kind, *_STEP_KEYS[kind], "like", "with_encoder"))
    _validate_upstream_steps(location, spec, catalog)
    if kind in ("generate", "untrained", "metric") or is_import_path(str(spec.get("method"))):
        return  # `validate_steps` imports user code
    validate_keys(f"{location}, options", spec.get("options", ()), _METHOD_OPTIONS)
    choices = list_methods() if kind == "method" else list(BASELINE_LABELS)
    if kind != "recipe" and spec[kind] not in choices:
        raise UserError(f"{location} has `{kind}: {spec[kind]}`. Expected one of {', '.join(choices)}.")


def _validate_upstream_steps(location: str, spec: Mapping[str, Any], catalog: Mapping[str, Any]) -> None:
    for key, kind in {"generate": "recipe", "untrained": "recipe", "pools": "generate"}.items():
        if key in spec and kind not in (catalog.get(str(spec[key])) or ()):
            raise UserError(f"{location} has `{key}: {spec[key]}`. Expected the name of a step with `{kind}`.")
    if {"pools", "pruner"} <= set(spec):
        raise UserError(f"{location} has both `pools` and `pruner`. Remove one of them.")
