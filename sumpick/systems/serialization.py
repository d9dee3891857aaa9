"""Saving and loading of model directories, whose `sumpick.json` contains the system's name and settings."""

import shutil
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.models.pooling import (
    EmbeddingConfig,
    Pooling,
    read_declared_embedding_config,
    read_declared_pooling,
    read_stored_embedding_config,
)
from sumpick.selection.named import Serializable, get_init_parameters
from sumpick.selection.system import NamedProposer, System
from sumpick.storage import hub
from sumpick.storage.files import read_versioned_json, write_json
from sumpick.storage.migrations import MODEL_FORMAT, migrate_model_metadata
from sumpick.storage.ownership import write_managed_directory
from sumpick.systems import registry
from sumpick.version import __version__

METADATA_FILE = "sumpick.json"


def find_model_directory(name: str | Path) -> Path | None:
    """Return the model directory for a path, run directory or hub ID, or None if it is not a sumpick model."""
    if isinstance(name, str) and hub.is_hub_id(name):
        return hub.download_snapshot(name) if hub.download_file(name, METADATA_FILE) else None
    path = Path(name).expanduser()
    return next((directory for directory in (path, path / "model") if (directory / METADATA_FILE).is_file()), None)


def resolve_model_directory(name: str | Path) -> Path:
    if directory := find_model_directory(name):
        return directory
    if isinstance(name, str) and hub.is_hub_id(name) and hub.should_use_local_files(name):
        raise UserError(f"{name} is neither a local directory nor a cached model. {hub.get_remedy(name)}")
    raise UserError(f"{name} is not a model directory: it has no {METADATA_FILE}. Create one with `sumpick fit`.")


def has_encoder(directory: Path) -> bool:
    return (directory / "config.json").exists()


def copy_model(directory: Path, target: Path) -> None:
    """Copy a nested model to `target`, without its file modes: the hub's cache and a site-packages may be read-only."""
    target.mkdir(parents=True)
    for path in directory.iterdir():
        if not path.name.startswith((".", "__pycache__")):
            (copy_model if path.is_dir() else shutil.copyfile)(path, target / path.name)


def read_model_metadata(directory: Path) -> dict[str, Any]:
    """Return the content of sumpick.json, migrated to the current format."""
    stored = read_versioned_json(directory / METADATA_FILE, MODEL_FORMAT)
    try:
        stored = migrate_model_metadata(stored)
        return {key: stored[key] for key in ("system", "settings", "shape", "proposer", "language")} | stored
    except (KeyError, TypeError) as error:
        raise UserError(f"{directory / METADATA_FILE} is corrupt ({error!r}). Restore it from a backup.") from error


def read_architecture_config(name: str | Path) -> dict[str, Any]:
    """Return the architecture settings that a sumpick or sentence-transformers model declares, if any."""
    if directory := find_model_directory(name):
        return read_model_metadata(directory)["shape"]
    pooling = read_declared_pooling(str(name))
    return {"pooling": pooling} if pooling else {}


def read_embedding_config(name: str | Path, pooling: Pooling) -> EmbeddingConfig:
    directory = find_model_directory(name)
    return read_stored_embedding_config(directory) if directory else read_declared_embedding_config(str(name), pooling)


def save_system(system: System, directory: str | Path) -> Path:
    system.validate_for_saving()
    directory = Path(directory).expanduser()
    with write_managed_directory(directory, METADATA_FILE) as temporary:
        stored = _describe_component(system, system.save(temporary), name_key="system")
        stored |= {"shape": system.get_architecture_config(), "language": system.language}
        stored["proposer"] = system.proposer and _describe_component(system.proposer, system.proposer.save(temporary))
        write_json(temporary / METADATA_FILE, {"format_version": MODEL_FORMAT, "sumpick": __version__} | stored)
    return directory


def _describe_component(component: Serializable, settings: dict[str, Any], name_key: str = "name") -> dict[str, Any]:
    name, module = registry.get_identifier(component)
    return {name_key: name, "defined_in": module, "settings": settings}


def load_system(directory: Path, base: type[System] = System, **overrides: Any) -> Any:
    """Load the system in a model directory, a subclass of `base`. `overrides` replaces stored settings by key."""
    stored = read_model_metadata(directory)
    stored["settings"] |= overrides
    system = _load_component(base, stored["system"], stored, directory)
    system.language = stored["language"]
    if stored["proposer"]:
        system.proposer = _load_component(NamedProposer, stored["proposer"]["name"], stored["proposer"], directory)
    return system


def _load_component(base: type, name: str, stored: dict[str, Any], directory: Path) -> Any:
    cls: Any = registry.find_class(name, stored.get("defined_in"), base, directory)
    accepted = get_init_parameters(cls, inherited=True)
    if accepted and (unknown := set(stored["settings"]) - set(accepted)):
        raise UserError(
            f"{cls.__name__} does not accept the settings {sorted(unknown)} in {directory}. "
            "Use the version of the code that trained it."
        )
    return cls.load(directory, stored["settings"])


def serialize_proposer(proposer: NamedProposer | None) -> dict[str, Any] | None:
    """Return the checkpoint entry for `proposer`.

    The entry stores the pruner's path, whereas a model directory stores a copy of the pruner.
    """
    return None if proposer is None else _describe_component(proposer, proposer.serialize_settings())


def deserialize_proposer(entry: dict[str, Any] | None) -> NamedProposer | None:
    if entry is None:
        return None
    cls = registry.find_class(entry["name"], entry["defined_in"], NamedProposer, "The checkpoint")
    return cls(**entry["settings"])
