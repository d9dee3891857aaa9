"""A bounded cache for functions that are called once for each word of a text."""

from collections.abc import Callable


class WordCache[Value](dict[str, Value]):
    """A dictionary that computes a missing value with `function`, and is emptied when it has `max_size` entries.

    Mapping `__getitem__` over words is faster than `functools.lru_cache`, which reorders its entries on every hit.
    """

    def __init__(self, function: Callable[[str], Value], max_size: int = 65536) -> None:
        self.function, self.max_size = function, max_size

    def __missing__(self, word: str) -> Value:
        if len(self) >= self.max_size:
            self.clear()
        self[word] = value = self.function(word)
        return value
