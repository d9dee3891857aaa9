"""State that is private to a context or a thread, so that threads can share a model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

LOADING_LOCK = threading.RLock()
"""Held while a model loads, since transformers temporarily changes torch's default dtype and init functions."""


@contextmanager
def bind_variable[Value](variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class ThreadLocalCounter(threading.local):
    """A descriptor for an integer attribute that starts at 0 in each thread, and is not pickled."""

    def __init__(self) -> None:
        self.counts: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    def __get__(self, instance: Any, owner: type | None = None) -> int:
        return 0 if instance is None else self.counts.get(instance, 0)

    def __set__(self, instance: Any, count: int) -> None:
        self.counts[instance] = count
