"""The pooling and other settings that a sentence-transformers model declares. This module does not import torch."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from sumpick.errors import UserError
from sumpick.runtime.context import bind_variable
from sumpick.storage import hub

logger = logging.getLogger(__name__)

Pooling = Literal["cls", "pooler", "mean", "max", "weightedmean", "lasttoken"]

EMBEDDING_CONFIG_FILE = "embedding.json"

# Most models declare their mode with one boolean flag per mode.
_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_MODULE_TYPES = ("Transformer", "Pooling", "Dense", "Normalize", "Dropout")
_REMEDY = "Use another encoder, or set --model.pooling to use only its transformer."

_is_ignored: ContextVar[bool] = ContextVar("embedding_config_ignored", default=False)


@dataclass(frozen=True)
class EmbeddingConfig:
    """The settings, other than pooling, that `SentenceTransformer.encode` applies. A model directory stores them."""

    max_seq_length: int | None = None
    do_lower_case: bool = False
    prompt: str = ""
    include_prompt: bool = True
    """Whether the prompt's tokens are pooled."""
    dense_layers: Sequence[dict[str, Any]] = ()
    """The config.json of each layer that follows the pooling, with the `path` of its directory."""


def ignore_embedding_config(is_ignored: bool = True) -> AbstractContextManager[None]:
    """Return a context in which new encoders ignore their declared `EmbeddingConfig`, if `is_ignored`.

    This reproduces runs that were created before `EmbeddingConfig` existed.
    """
    return bind_variable(_is_ignored, is_ignored)


def is_embedding_config_ignored() -> bool:
    return _is_ignored.get()


@contextmanager
def _report_corrupt_config(name: str, files: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise UserError(f"{name}: {files} is corrupt ({error!r}). Download or copy it again.") from error


def read_stored_embedding_config(directory: Path) -> EmbeddingConfig:
    with _report_corrupt_config(str(directory), EMBEDDING_CONFIG_FILE):
        return EmbeddingConfig(**_read_json(str(directory), EMBEDDING_CONFIG_FILE))


def read_declared_embedding_config(name: str, pooling: Pooling) -> EmbeddingConfig:
    """Return the `EmbeddingConfig` that the model `name` declares.

    The settings of its Pooling and Dense modules apply only if `pooling` equals the declared pooling.
    """
    with _report_corrupt_config(name, "modules.json or a config file of sentence-transformers"):
        if _is_ignored.get() or not (modules := _read_modules(name)):
            return EmbeddingConfig()
        files = ("sentence_bert_config.json", "config_sentence_transformers.json", "tokenizer_config.json")
        transformer, model, tokenizer = (_read_json(name, file) for file in files)
        prompt_name, is_declared = model.get("default_prompt_name"), False
        with suppress(UserError):  # an unsupported pooling stage, which `pooling` replaces
            is_declared = pooling == read_declared_pooling(name)
        kinds = ("Pooling", "Dense") if is_declared else ()
        configs = [(kind, _read_module_config(name, path)) for kind, path in modules if kind in kinds]
        return EmbeddingConfig(
            transformer.get("max_seq_length") or tokenizer.get("model_max_length"),
            transformer.get("do_lower_case", False),
            (prompt_name and model["prompts"][prompt_name]) or "",
            all(config.get("include_prompt", True) for _, config in configs),
            tuple(config for kind, config in configs if kind == "Dense"),
        )


def read_declared_pooling(name: str) -> Pooling | None:
    """Return the pooling declared by the model `name`, or None. Raises `UserError` if it is unsupported."""
    with _report_corrupt_config(name, "modules.json or the pooling config.json"):
        paths = dict(_read_modules(name))
        if not _is_ignored.get() and (unsupported := [kind for kind in paths if kind not in _MODULE_TYPES]):
            raise UserError(f"{name}: modules.json lists the unsupported module {unsupported[0]}. {_REMEDY}")
        if "Pooling" not in paths:
            return None
        return _parse_pooling(name, _read_module_config(name, paths["Pooling"]), "Dense" in paths)


def _read_modules(name: str) -> list[tuple[str, str]]:
    """Return the type and directory of each sentence-transformers module in modules.json of the model `name`."""
    return [(module["type"].rpartition(".")[2], module["path"]) for module in _read_json(name, "modules.json")]


def _read_module_config(name: str, path: str) -> dict[str, Any]:
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise UserError(f"{name}: the path {path} in modules.json is outside the model directory. {_REMEDY}")
    if not (config := _read_json(name, f"{path}/config.json")):
        raise UserError(f"{name}: {path}/config.json, listed in modules.json, is missing. Download or copy it again.")
    return config | {"path": path}


def _parse_pooling(name: str, config: dict[str, Any], has_dense: bool) -> Pooling:
    declared = config.get("pooling_mode") or [mode for flag, mode in _FLAGS.items() if config.get(flag)] or "mean"
    modes = [declared] if isinstance(declared, str) else declared
    # Dividing by the square root of the length gives the same unit vector as the mean, unless a layer follows.
    pooling = "mean" if modes[0] == "mean_sqrt_len_tokens" else modes[0]
    if len(modes) > 1 or modes[0] not in _FLAGS.values() or (has_dense and pooling != modes[0]):
        file = f"{config['path']}/config.json"
        raise UserError(f"{name}: {file} specifies the unsupported pooling {' and '.join(modes)}. {_REMEDY}")
    return cast(Pooling, pooling)


def find_model_file(name: str, file: str) -> Path | None:
    """Return the local path of `file` in the directory or hub repository `name`, or None if it is missing."""
    directory = Path(name).expanduser()
    path = directory / file if directory.is_dir() else hub.download_file(name, file)
    return path if path and path.is_file() else None


def _read_json(name: str, file: str) -> Any:
    """Return the content of a model's `file`, or {} if it is missing."""
    if path := find_model_file(name, file):
        return json.loads(path.read_text(encoding="utf-8"))
    with suppress(ValueError):  # `name` is not a valid hub id, which loading the model reports
        if hub.is_hub_id(name) and hub.is_file_status_unknown(name, file):
            logger.warning("The hub is unreachable and %s of %s is not cached; assuming it is absent.", file, name)
    return {}
