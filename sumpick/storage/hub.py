"""Access to the Hugging Face hub and its local cache. The client library is imported lazily."""

import re
import time
from fnmatch import fnmatch
from pathlib import Path

from sumpick.errors import UserError

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_PROBE_TTL_SECONDS = 60
# The files that loading a model may read, which an upload deletes unless it replaces them.
_MODEL_FILE_PATTERNS = (
    *("config.json", "generation_config.json", "model*.safetensors*", "pytorch_model*.bin*", "heads.safetensors"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model"),
    *("embedding.json", "*_Dense/model.safetensors", "pruner/*", "estimator/*"),
)

_probes: dict[str, tuple[float, Exception | None]] = {}
"""The expiry time and the error of the last probe of each URL."""


def is_hub_id(name: str) -> bool:
    """Return whether `name` is a repository id. An existing local path takes precedence."""
    return bool(_HUB_ID.fullmatch(name)) and not Path(name).exists()


def _probe_repository(name: str, repo_type: str = "model") -> Exception | None:
    """Send one request to the repository `name`, without retries, and return the error, or None on success.

    The hub client would instead retry each uncached file for 23 seconds.
    """
    from huggingface_hub import constants, get_hf_file_metadata

    url = f"{constants.ENDPOINT}/{'datasets/' * (repo_type == 'dataset')}{name}/resolve/main/config.json"
    expiry, error = _probes.get(url, (0.0, None))
    if time.monotonic() >= expiry:
        try:
            error = None
            get_hf_file_metadata(url)
        except Exception as probe_error:  # the client and its HTTP library share no base class
            is_request_error = isinstance(probe_error, OSError) or type(probe_error).__module__.startswith("httpx")
            error = probe_error if is_request_error else None  # the download reports any other error
        _probes[url] = time.monotonic() + _PROBE_TTL_SECONDS, error
    return error


def _get_status_code(error: Exception | None) -> int | None:
    return 200 if error is None else getattr(getattr(error, "response", None), "status_code", None)


def should_use_local_files(name: str, repo_type: str = "model") -> bool:
    """Return whether the hub is unreachable or denies access to the repository `name`."""
    return not _HUB_ID.fullmatch(name) or _get_status_code(_probe_repository(name, repo_type)) not in (200, 404)


def get_remedy(name: str) -> str:
    """Return the remedy for a failed download of the model `name`. The next download probes the hub again."""
    from huggingface_hub.errors import GatedRepoError

    error = _probe_repository(name) if _HUB_ID.fullmatch(name) else None
    _probes.clear()
    if isinstance(error, GatedRepoError):
        return "It is gated: accept its terms on the hub, then log in with `hf auth login` or set HF_TOKEN."
    if _get_status_code(error) in (200, 401, 403, 404):
        return "Check the name or, if the model is private, log in with `hf auth login` or set HF_TOKEN."
    return "The hub is unreachable. Check the network connection and HF_HUB_OFFLINE, or pass a local model directory."


def download_file(name: str, file: str, repo_type: str = "model") -> Path | None:
    """Return the local path of a repository's `file`, or None if it is missing or the download fails."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(
            hf_hub_download(name, file, repo_type=repo_type, local_files_only=should_use_local_files(name, repo_type))
        )
    except Exception:
        return None


def is_file_status_unknown(name: str, file: str) -> bool:
    """Return whether the model `name` is cached, but the cache does not record whether `file` exists."""
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(name, "config.json"), str) and try_to_load_from_cache(name, file) is None


def get_commit(name: str, repo_type: str = "model", fetch: bool = False) -> str | None:
    """Return the repository's current commit. Without `fetch`, return None for a repository that is not cached."""
    from huggingface_hub import try_to_load_from_cache

    # A light model or a re-ranker has no config.json.
    for file in ("config.json", "sumpick.json") if repo_type == "model" else ("README.md",):
        is_cached = isinstance(try_to_load_from_cache(name, file, repo_type=repo_type), str)
        if (fetch or is_cached) and (path := download_file(name, file, repo_type)):
            return path.parent.name  # the cache has one directory per commit
    return None


def download_snapshot(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, local_files_only=should_use_local_files(name)))
    except Exception as error:
        raise UserError(f"Cannot download {name} ({_format_error(error)}). {get_remedy(name)}") from error


def upload_directory(directory: Path, name: str, private: bool) -> str:
    """Replace the model in the repository `name`, which is created if needed, in one commit, and return its URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi()
    files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    try:
        repository = api.create_repo(name, private=private, exist_ok=True)
        if not private or api.repo_info(repository.repo_id).private:
            operations = [
                CommitOperationDelete(file)
                for file in api.list_repo_files(repository.repo_id)
                if file not in files and any(fnmatch(file, pattern) for pattern in _MODEL_FILE_PATTERNS)
            ] + [CommitOperationAdd(file, path) for file, path in files.items()]
            api.create_commit(repository.repo_id, operations, commit_message="Upload a model")
            _probes.clear()
            return str(repository)
    except Exception as error:
        raise UserError(f"Cannot upload to {name} ({_format_error(error)}). Check the name and your token.") from error
    raise UserError(f"Repository {name} is public. Pass private=False to upload to it, or use another name.")


def _format_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
