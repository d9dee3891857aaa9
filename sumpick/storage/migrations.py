"""The version number of each stored format, and the migrations of files that earlier releases wrote."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sumpick.storage.files import compute_digest
from sumpick.storage.fingerprint import Fingerprint, hash_model
from sumpick.storage.source_hash import SOURCE_HASH_PREFIX

MODEL_FORMAT = 2  # sumpick.json
CHECKPOINT_FORMAT = 1
RUN_FORMAT = 2  # run.json, step.json, validation.json, metrics.json and details.jsonl
GENERATED_FORMAT = 2  # .NAME.settings
SWEEP_FORMAT = 1  # sweep.json
MANIFEST_FORMAT = 1  # .NAME.sumpick

USER_CALLBACKS_KEY = "the list of your own callbacks"
GENERATOR_DTYPE_KEY = "the number format"

ADDED_SETTING_DEFAULTS = {
    "optimizer": None,
    "lr_scheduler": None,
    "data.group_near_copies": True,
    "data.fields.markup": None,
    "data.fields.references": None,
    "data.fields.encoding": None,
    "data.fields.query": None,
    "model.penalty_weight": 1.0,
    "data.fold": None,
    "data.preference": "expected_rouge",
    "model.pooling": None,
    "model.lora_rank": 0,
    "model.objective": "eq2",
    "model.muon_from": None,
    "model.pruner_weight": 0.0,
    "model.support_weight": 1.0,
    "model.pool_weight": 0.0,
    "model.support": None,
    "data.metric": None,
    **{f"data.generation.{name}": None for name in ("strategy", "temperature", "top_p", "epsilon", "seed")},
    **{f"data.generation.{name}": None for name in ("prompt", "base_url")},
}
"""Settings added after 0.1.0. At these values they are omitted from the hash in a default run directory's name."""

LEGACY_BUNDLED_HASH = "af4b53c51c81"
"""The `hash_model` of the light model that was bundled with 0.2.0."""

LEGACY_RERANK_SETTINGS = {"support_weight": 0.0, "pool_weight": 0.0}
"""The behavior of a re-ranker that was stored before these settings existed."""


def migrate_model_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of sumpick.json in the current format. Raises `KeyError` or `TypeError` if it is corrupt."""
    if stored["system"] == "rerank":
        stored = stored | {"settings": LEGACY_RERANK_SETTINGS | stored["settings"]}
    if stored["format_version"] != 1:
        return stored
    proposer = None
    if "extractor" in stored:
        shape = {name: stored["extractor"][name] for name in ("window", "layers")}
        settings = shape | stored["selection"]
        if stored["system"] == "coverage":
            settings["penalty_weight"] = 0.0
    else:
        shape, settings = {"pooling": stored["encoder"]["pooling"]}, stored["encoder"] | stored["scorer"]
        if "document_length" in settings:
            settings["test_length"] = settings.pop("max_length")
        if "generation" in stored:
            proposer = {"name": "generated", "settings": stored["generation"]}
        else:
            proposer = {"name": "pruned", "settings": stored["combinations"] | {"pruner": stored["pruner"]}}
    return {"language": None} | stored | {"settings": settings, "shape": shape, "proposer": proposer}


def get_legacy_hyperparameters(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that a checkpoint with the hyperparameters `stored` predates, at their former behavior."""
    is_legacy_reranker = {"fact_penalty", "ranking_weight"} <= stored.keys() and "support_weight" not in stored
    return LEGACY_RERANK_SETTINGS if is_legacy_reranker else {}


def migrate_run_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of run.json in the current format. `inherited` pins the settings that the run predates."""
    metadata = _migrate_run_v1(stored) if stored["format_version"] == 1 else dict(stored)
    if fit := metadata.get("fit"):
        metadata["fit"] = _drop_parsed_text_hashes(_drop_bytecode_hashes(fit)).to_json()
        metadata["fit"]["settings"].setdefault("model.lora_rank", 0)  # so that resuming with adapters is a change
        for predecessor, added, value in (
            ("model.training_windows", "model.pooling", "cls"),
            ("data.pruner", "data.preference", "sum"),
            ("model.fact_penalty", "model.support_weight", 0.0),
        ):
            if predecessor in fit["settings"] and added not in fit["settings"]:
                metadata["inherited"] = metadata.get("inherited", {}) | {added: value}
    return metadata


def _migrate_run_v1(stored: dict[str, Any]) -> dict[str, Any]:
    """Migrate version 1 of run.json.

    Version 1 had a flat fingerprint, and split a single-file corpus without grouping near-duplicates.
    """
    inherited: dict[str, Any] = {"data.group_near_copies": False}
    if not (fit := stored.get("fit")):
        return stored | {"inherited": inherited}
    inputs = {key.removesuffix("'s hash"): value for key, value in fit.items() if key.endswith("'s hash")}
    settings = {key: value for key, value in fit.items() if not key.endswith("'s hash")}
    if "model.pooling" in settings:  # version 1 never used the encoder's declared pooling
        inherited["model.pooling"] = settings["model.pooling"]
    if "model.term_weight" in settings:  # trained coverage had no penalties
        inherited["model.penalty_weight"] = 0.0
    pruner_hash = inputs.pop("the pruner", None)
    if settings.get("data.pruner") != "lead":
        inputs["data.pruner"] = pruner_hash
    return stored | {"inherited": inherited, "fit": {"settings": settings | inherited, "inputs": inputs}}


def migrate_step_manifest(stored: dict[str, Any]) -> Fingerprint | None:
    """Return the fingerprint in step.json, or None for version 1, which recorded too little to validate results."""
    return None if stored["format_version"] == 1 else _drop_bytecode_hashes(stored)


def _drop_bytecode_hashes(stored: dict[str, Any]) -> Fingerprint:
    """Return a stored fingerprint without its bytecode hashes, which cannot be compared with source hashes."""
    settings = dict(stored["settings"])
    if callbacks := settings.get(USER_CALLBACKS_KEY):
        settings[USER_CALLBACKS_KEY] = [{key: item[key] for key in item if key != "code"} for item in callbacks]
    inputs = {
        key: value
        for key, value in stored["inputs"].items()
        if not key.startswith("the code of ") or str(value).startswith(SOURCE_HASH_PREFIX)
    }
    return Fingerprint(settings, inputs)


def has_outdated_parsed_text(stored: Fingerprint) -> bool:
    """Return whether a run was trained on the output of the markup parsers of 0.2.0.

    The current parsers produce different text. They were introduced together with `data.fields.encoding`.
    """
    settings = stored.settings
    return settings.get("data.fields.markup") not in (None, "text") and "data.fields.encoding" not in settings


def _drop_parsed_text_hashes(stored: Fingerprint) -> Fingerprint:
    """Return `stored` without its split hashes if they cover outdated parsed text."""
    if not has_outdated_parsed_text(stored):
        return stored
    return Fingerprint(stored.settings, {key: v for key, v in stored.inputs.items() if not key.endswith(" split")})


def migrate_generation_manifest(stored: dict[str, Any], generator: str, setting_names: Iterable[str]) -> Fingerprint:
    """Return the fingerprint in .NAME.settings. Version 1 was flat, and identified a hub model by its id only."""
    if stored["format"] != 1:
        return Fingerprint(stored["settings"], stored["inputs"])
    inputs = {GENERATOR_DTYPE_KEY: stored.get("number_format")}
    if stored_hash := stored.get("model_files"):
        inputs["generator"] = hash_model(generator) if stored_hash == _hash_model_v1(generator) else stored_hash
    return Fingerprint({name: stored.get(name) for name in setting_names}, inputs)


def get_generation_cache_key_v1(documents_hash: str, settings: dict[str, Any], origin: bool) -> str:
    """Return the key under which version 1 cached generated pools."""
    return compute_digest(documents_hash, settings | {"model_files": _hash_model_v1(settings["generator"])}, origin)


def _hash_model_v1(generator: str) -> str | None:
    """Return version 1's hash of a local model, which sampled each file."""
    directory, suffixes = Path(generator), (".bin", ".json", ".model", ".safetensors", ".txt")
    if not directory.is_dir():
        return None
    hasher = hashlib.blake2b(digest_size=8)
    for path in sorted(path for path in directory.iterdir() if path.suffix in suffixes and path.is_file()):
        size = path.stat().st_size
        with path.open("rb") as stream:
            for offset in range(0, size, max(size // 256, 4096)):
                stream.seek(offset)
                hasher.update(stream.read(4096))
    return hasher.hexdigest()


_CAPTION = rb"(.* Measured on [\d,]+ test documents of |Published, not measured here: ).*"
# Patterns that match from the start of a file, by file name or else by suffix.
_LEGACY_SIGNATURES = {
    "sweep.json": rb'(?s)(?=.*"format_version":)(?=.*"parameters":)(?=.*"trials":)',
    "sweep.md": rb"Validation scores, averaged",
    "sweep.png": rb"(?s).{0,190}Matplotlib",
    ".md": rb"(%s\r?\n\r?\n(\|.*\n)+(\r?\n)?)+\Z" % _CAPTION,
    ".tex": rb"(?s)\\begin\{table\}.*Measured on [\d,]+ test documents of ",
}
_LEGACY_REPORT = rb"(?s)\s*<!doctype html>.*<footer>Made by sumpick "
LEGACY_MODEL_CARD_PHRASE = b"saved by sumpick"


def is_legacy_output(path: Path) -> bool:
    """Return whether the content of `path` is that of a table, sweep file or report from before manifests existed."""
    if not path.is_file() or path.suffix == ".jsonl":
        return False
    if path.name in ("sweep.md", "sweep.png") and not is_legacy_output(path.with_name("sweep.json")):
        return False
    signature = _LEGACY_SIGNATURES.get(path.name) or _LEGACY_SIGNATURES.get(path.suffix, _LEGACY_REPORT)
    return bool(re.match(signature, path.read_bytes()))
