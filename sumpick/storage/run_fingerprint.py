"""The fingerprint and default directory of a run. This module imports torch only to hash a user's class."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sumpick.errors import UserError
from sumpick.storage.bundled import BUNDLED, BUNDLED_COVERAGE_DIRECTORY
from sumpick.storage.files import compute_digest
from sumpick.storage.fingerprint import Fingerprint, hash_model
from sumpick.storage.migrations import ADDED_SETTING_DEFAULTS, LEGACY_BUNDLED_HASH, USER_CALLBACKS_KEY
from sumpick.storage.run_directory import Run
from sumpick.storage.source_hash import compute_source_hash

INITIAL_WEIGHT_KEYS = ("model.encoder", "model.start", "model.estimator", "model.generator")
MODEL_KEYS = (*INITIAL_WEIGHT_KEYS, "data.pruner", "data.generation.generator")
"""Settings whose value is a model directory or a hub id."""
BASE_URL_KEY = "data.generation.base_url"
LENGTH_KEYS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
"""Settings that can be increased to extend a run."""

# These do not affect the weights, so they may change on resume. The corpus is identified by its content instead.
_EXECUTION_PREFIXES = (
    *("checkpoint.", "wandb.", "model.tokens_in_memory", "data.generation.concurrency"),
    *(f"data.{name}" for name in ("corpus", "cache_dir", "workers", "shards", "test_limit")),
    *(f"trainer.{name}" for name in ("accelerator", "strategy", "devices", "num_nodes", "callbacks", "logger")),
    *(f"trainer.{name}" for name in ("log_every_n_steps", "enable_progress_bar", "profiler", "limit_test_batches")),
)
# These may also change, but they are part of the hash in the default directory name.
_NAME_ONLY_KEYS = ("trainer.enable_checkpointing", "trainer.enable_model_summary", "trainer.default_root_dir")
# Lightning's callbacks that affect the weights.
_TRAINING_CALLBACKS = ("EarlyStopping", "GradientAccumulationScheduler", "WeightAveraging", "Finetuning", "Pruning")


class ConfigMismatchError(UserError):
    """The run directory was created with different settings or inputs."""


def compute_settings_fingerprint(settings: Mapping[str, Any]) -> Fingerprint:
    """Return the fingerprint of flat `settings`, with a hash of each model, file and user class that they name."""
    relevant = {key: v for key, v in settings.items() if not key.startswith((*_EXECUTION_PREFIXES, *_NAME_ONLY_KEYS))}
    if relevant.get(BASE_URL_KEY):  # a server's address may change, and its model is identified by name alone
        relevant[BASE_URL_KEY] = f"a server of {relevant.pop('data.generation.generator', None)}"
    inputs = {k: hash_model_setting(k, relevant[k]) for k in MODEL_KEYS if relevant.get(k) not in (None, "lead")}
    for key, path in relevant.items():
        if key.endswith(".class_path") and "." in str(path) and not path.startswith(("sumpick.", "torch.")):
            inputs[f"the code of {path}"] = compute_source_hash(import_class(path))
    return Fingerprint.from_settings(relevant) | Fingerprint(inputs=inputs)


def hash_model_setting(key: str, value: object) -> str | None:
    """Return the hash of the model that setting `key` names with `value`."""
    is_bundled = value == BUNDLED or (key, value) == ("data.pruner", "coverage")
    return hash_model(BUNDLED_COVERAGE_DIRECTORY if is_bundled else str(value))


def compute_run_fingerprint(settings: Mapping[str, Any], callbacks: list[dict[str, Any]]) -> Fingerprint:
    """Return the fingerprint of resolved `settings` and of those `callbacks` that may affect the weights."""
    custom = [spec for spec in callbacks if not spec["class_path"].startswith("pytorch_lightning.")]
    builtin = [spec for spec in callbacks if spec not in custom and spec["class_path"].endswith(_TRAINING_CALLBACKS)]
    hashes = [compute_source_hash(import_class(spec["class_path"])) for spec in custom]
    inputs = {USER_CALLBACKS_KEY: compute_digest(custom, hashes)} if custom else {}
    return compute_settings_fingerprint(settings) | Fingerprint(
        {"callbacks": builtin, USER_CALLBACKS_KEY: custom}, inputs
    )


def get_stored_fingerprint(metadata: Mapping[str, Any]) -> Fingerprint:
    """Return the fingerprint in run.json's `metadata`, which is empty before `fit`."""
    return Fingerprint(**metadata.get("fit", {}))


def find_legacy_bundled_keys(stored: Fingerprint) -> list[str]:
    """Return the settings of `stored` that named the bundled light model of an earlier release."""
    return [key for key in MODEL_KEYS if stored.inputs.get(key) == LEGACY_BUNDLED_HASH]


def check_changes(run: Run, stored: Fingerprint, current: Fingerprint) -> list[str]:
    """Return descriptions of the changes to `LENGTH_KEYS`. Raise `ConfigMismatchError` on any other change."""

    def get_argument_key(key: str) -> str:
        return ".".join(key.split(".")[:2])

    # An argument that only one side has belongs to another version of its class.
    ignored = set(map(get_argument_key, stored.settings)) ^ set(map(get_argument_key, current.settings))
    ignored.discard("data.metric")  # a run that predates this setting used its default
    if not run.model.exists():  # the effect of a user's callbacks is unknown, so only an unfinished run may change them
        ignored.add(USER_CALLBACKS_KEY)
    changes = {
        key: description
        for key, description in current.describe_changes(stored).items()
        if stored.settings and (get_argument_key(key) not in ignored or key.startswith(("optimizer", "lr_scheduler")))
    }
    for key in find_legacy_bundled_keys(stored):  # an upgrade replaced those weights, so the user cannot restore them
        if current.settings.get(key) == stored.settings.get(key):
            changes.pop(key, None)
    length_changes = [changes.pop(key) for key in LENGTH_KEYS if key in changes]
    if changes:
        raise ConfigMismatchError(
            f"{run.path} was created with different settings or inputs: {'; '.join(changes.values())}. "
            "Restore the original values to resume, or use another --run_dir."
        )
    return length_changes


def find_default_run(settings: Mapping[str, Any], other_precisions: Iterable[str]) -> Run:
    """Return the run directory that is named by a hash of `settings`, so that repeating a command resumes it.

    An existing run in one of `other_precisions` also matches.
    """
    variants = [settings, *({**settings, "trainer.precision": name} for name in other_precisions)]
    runs = [Run(Path(settings["trainer.default_root_dir"] or "runs") / _compute_run_name(item)) for item in variants]
    return next((run for run in runs if run.is_managed), runs[0])


def _compute_run_name(settings: Mapping[str, Any]) -> str:
    hashed = {
        key: value
        for key, value in settings.items()
        if not key.startswith(_EXECUTION_PREFIXES) and (key, value) not in ADDED_SETTING_DEFAULTS.items()
    }
    module_name = settings["model.class_path"].rpartition(".")[2].lower()
    return f"{module_name}-{compute_digest(hashed, settings['data.corpus'])[:10]}"


def import_class(path: str) -> Any:
    try:
        return resolve_name(path)
    except Exception as error:  # importing runs the user's module
        raise UserError(
            f"Cannot import {path} ({type(error).__name__}: {error}). "
            "Install its package, or add its directory to PYTHONPATH."
        ) from error
