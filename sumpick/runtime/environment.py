"""Temporary environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def using_environment_defaults(variables: Mapping[str, str]) -> Iterator[None]:
    """Set each of `variables` that is not in `os.environ`, and remove it again when the context exits."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
