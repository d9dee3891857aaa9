"""The packaged YAML files: recipes, overlays and sweeps."""

from pathlib import Path
from typing import Any

import yaml

from sumpick.errors import UserError

_DIRECTORY = Path(__file__).parent


def list_packaged_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_DIRECTORY.glob("*.yaml"))}


def find_config(name: str) -> Path:
    """Return the file for `name`, which is a path or the name of a packaged config."""
    if (path := Path(name).expanduser()).is_file():
        return path
    if name in list_packaged_configs():
        return list_packaged_configs()[name]
    raise UserError(
        f"Config {name!r} is neither a file nor a packaged config. `sumpick configs` lists packaged configs."
    )


def is_packaged(name: str) -> bool:
    return find_config(name) == list_packaged_configs().get(name)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not a valid YAML mapping: {error}") from error


def read_model_class(path: Path) -> str:
    """Return the `model.class_path` of a recipe, or an empty string for an overlay."""
    model = read_config(path).get("model")
    return str(model.get("class_path", "")) if isinstance(model, dict) else ""


def find_class_paths(settings: Any) -> list[str]:
    """Return each dotted `class_path` in nested `settings`.

    Paths in the `lightning` package are skipped, because sumpick accepts only `pytorch_lightning` classes.
    """
    if isinstance(settings, dict):
        path = str(settings.get("class_path"))
        paths = [path] if "." in path and not path.startswith("lightning.") else []
        return paths + find_class_paths(list(settings.values()))
    return [path for item in settings for path in find_class_paths(item)] if isinstance(settings, list) else []
