"""The `precision` option and the SUMPICK_PRECISION environment variable. This module does not import torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sumpick.errors import UserError

PRECISIONS = ("auto", "fp32", "bf16", "fp16", "int8")

_override: ContextVar[str | None] = ContextVar("precision", default=None)


def get_requested_precision() -> str:
    """Return the precision set by `using_precision`, or else by SUMPICK_PRECISION, or else `auto`."""
    precision = _override.get() or os.environ.get("SUMPICK_PRECISION") or "auto"
    if precision not in PRECISIONS:
        raise UserError(f"SUMPICK_PRECISION must be one of {', '.join(PRECISIONS)}, got {precision!r}.")
    return precision


@contextmanager
def using_precision(precision: str) -> Iterator[None]:
    """Override SUMPICK_PRECISION with `precision` in this thread or task. `auto` keeps the current precision."""
    if precision not in PRECISIONS:
        raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, got {precision!r}.")
    token = _override.set(get_requested_precision() if precision == "auto" else precision)
    try:
        yield
    finally:
        _override.reset(token)
