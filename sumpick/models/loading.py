"""Loading from the Hugging Face hub or a directory. Incomplete models are rejected."""

import json
import logging
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging as transformers_logging

from sumpick.errors import UserError
from sumpick.runtime.context import LOADING_LOCK
from sumpick.storage import hub

logger = logging.getLogger(__name__)


def load_pretrained(auto_class: Any, name: str, uses_pooler: bool = False, **options: Any) -> Any:
    """Call `auto_class.from_pretrained` without remote code, raising `UserError` if the model cannot be loaded.

    transformers silently initializes missing weights. Here only the pooler and sinusoidal tables may be missing.
    """
    if auto_class is AutoConfig:
        return _load_auto_class(auto_class, name, **options)
    if _should_use_local_files(name):  # if peft is installed, the search for an adapter ignores `local_files_only`
        options["adapter_kwargs"] = {"local_files_only": True}
    with _hide_load_report():
        model, report = _load_auto_class(
            auto_class, name, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    _check_weights(model, name, report, uses_pooler)
    if model.can_generate():
        # transformers ignores a corrupt generation config and would use different settings.
        _check_file_integrity(name, "generation_config.json")
    return model


def load_tokenizer(model: Any, name: str) -> Any:
    """Load the tokenizer of `name`, and check that its vocabulary fits the embeddings of `model`."""
    tokenizer, embedding_count = _load_auto_class(AutoTokenizer, name), model.get_input_embeddings().weight.shape[0]
    # Without a vocabulary file, transformers creates one with only the special tokens and at most a space marker.
    if tokenizer.vocab_size < 1000 and len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= 1:
        raise UserError(f"{name} has no vocabulary file (tokenizer.json, vocab.txt, ...). Save the tokenizer there.")
    # Some valid models have no embedding for a special token that they never receive.
    if len(tokenizer) - len(tokenizer.all_special_ids) > embedding_count:
        raise UserError(
            f"The tokenizer of {name} has {len(tokenizer):,} tokens, but the model has {embedding_count:,} embeddings. "
            "Save the matching tokenizer in the same directory."
        )
    return tokenizer


@contextmanager
def hide_progress_bars() -> Iterator[None]:
    """Disable the progress bars of transformers for loading and saving weights, but not for hub downloads."""
    with LOADING_LOCK:
        previous_hook = transformers_logging.set_tqdm_hook(lambda tqdm, args, kw: tqdm(*args, **kw | {"disable": True}))
        try:
            yield
        finally:
            transformers_logging.set_tqdm_hook(previous_hook)


@contextmanager
def _hide_load_report() -> Iterator[None]:
    """Suppress the table of missing and unused weights that transformers logs, which `_check_weights` replaces."""

    def is_visible(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    report_logger = logging.getLogger("transformers.modeling_utils")
    report_logger.addFilter(is_visible)
    try:
        yield
    finally:
        report_logger.removeFilter(is_visible)


def _should_use_local_files(name: str) -> bool:
    return not Path(name).expanduser().is_dir() and hub.should_use_local_files(name)


def _load_auto_class(auto_class: Any, name: str, **options: Any) -> Any:
    path = Path(name).expanduser()
    if name.startswith((".", "/", "~")) and not path.is_dir():
        raise UserError(f"Model directory {name} does not exist. Pass an existing directory or a Hugging Face id.")
    options |= {"trust_remote_code": False, "local_files_only": _should_use_local_files(name)}
    try:
        with hide_progress_bars():
            return auto_class.from_pretrained(str(path) if path.is_dir() else name, **options)
    except Exception as error:  # the parsers raise various exception types for a corrupt file, including bare Exception
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        _check_file_integrity(name, "*")
        cause = str(error).strip().partition("\n")[0]
        contents = "The directory must contain config.json, weights and a tokenizer from `save_pretrained`."
        remedy = contents if path.is_dir() else hub.get_remedy(name)
        raise UserError(f"Cannot load the model {name!r}. {remedy} ({cause})") from error


def _check_weights(model: Any, name: str, report: dict[str, Any], uses_pooler: bool) -> None:
    if report["mismatched_keys"]:
        key, stored, expected = min(report["mismatched_keys"])
        raise UserError(
            f"Weight {key} in {name} has shape {list(stored)}, but config.json specifies {list(expected)}. Restore the "
            "config.json that matches the weights."
        )
    # Sinusoidal position tables are constants, which transformers recomputes. google/pegasus-xsum stores none.
    tables = {f"{key}.weight" for key, module in model.named_modules() if "Sinusoidal" in type(module).__name__}
    random_keys = set(report["missing_keys"]) - tables
    if missing := sorted(key for key in random_keys if "pooler" not in key.split(".")):
        hint = f" Unexpected keys include {min(report['unexpected_keys'])}." if report["unexpected_keys"] else ""
        raise UserError(
            f"{name} is missing {len(missing)} weights, such as {missing[0]}.{hint} Use a model of the required "
            "architecture, saved with `save_pretrained`."
        )
    if uses_pooler and random_keys:
        logger.warning("%s has no pooler weights; the pooler is randomly initialized.", name)


def _check_file_integrity(name: str, pattern: str) -> None:
    directory = _find_local_directory(name)
    if directory is None:
        return
    for file in sorted(directory.glob(pattern)):
        if file.is_file() and (error := _get_file_error(file)):
            remedy = "Download or copy it again."
            if directory != Path(name).expanduser():
                remedy = f"Delete {directory.parents[1]} to download the model again."
            raise UserError(f"{file} is corrupt or incomplete ({error}). {remedy}")


def _find_local_directory(name: str) -> Path | None:
    if (path := Path(name).expanduser()).is_dir():
        return path
    try:
        cached = try_to_load_from_cache(name, "config.json")
    except HFValidationError:
        return None
    return Path(cached).parent if isinstance(cached, str) else None


def _get_file_error(file: Path) -> str | None:
    try:
        with file.open("rb") as stream:
            header = stream.read(64)
        if header.startswith(b"version https://git-lfs"):
            return "it is a Git LFS pointer file"
        if file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            safe_open(file, "pt")
        elif file.suffix == ".bin" and (header.startswith(b"PK") or not header):
            zipfile.ZipFile(file).close()
        elif file.suffix in (".model", ".spm"):
            from sentencepiece import SentencePieceProcessor

            SentencePieceProcessor(model_file=str(file))
    except (OSError, ValueError, RuntimeError, SafetensorError, zipfile.BadZipFile) as error:
        return str(error).strip().partition("\n")[0]
    return None
