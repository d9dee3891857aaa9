"""`TokenCounter`, which counts the tokens of a Hugging Face tokenizer without torch or transformers."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from sumpick.errors import UserError
from sumpick.storage import hub

_TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class TokenCounter:
    """A callable that returns the token count of a text, without special tokens. Its pickle contains the tokenizer."""

    name: str
    tokenizer: Any = field(repr=False)

    def __call__(self, text: str) -> int:
        # `encode_batch` would start a thread pool, after which worker processes cannot be forked safely.
        return len(self.tokenizer.encode(text, add_special_tokens=False))


def load_token_counter(name: str | Path) -> TokenCounter:
    """Return the counter for a hub ID, a tokenizer.json file, or a directory that contains one."""
    path = _download_tokenizer(str(name)) if hub.is_hub_id(str(name)) else Path(name)
    path = path / _TOKENIZER_FILE if path.is_dir() else path
    if not path.is_file():
        raise UserError(f"`tokenizer` ({name}): {path} does not exist. Pass a hub ID or a {_TOKENIZER_FILE} file.")
    return TokenCounter(str(name), _read_tokenizer(path.resolve(), path.stat().st_mtime_ns))


@lru_cache(maxsize=8)
def _download_tokenizer(name: str) -> Path:
    if (path := hub.download_file(name, _TOKENIZER_FILE)) is None:
        raise UserError(f"Cannot download the {_TOKENIZER_FILE} of `tokenizer` ({name}). {hub.get_remedy(name)}")
    return path


@lru_cache(maxsize=8)
def _read_tokenizer(path: Path, modification_time: int) -> Any:
    """Return the tokenizer in `path`. `modification_time` is part of the cache key."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises the base class
        raise UserError(f"`tokenizer` must be a valid {_TOKENIZER_FILE} file, but {path} is not ({error}).") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
