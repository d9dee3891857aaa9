"""Progress bars, on standard error."""

import sys
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _DelayedBar(tqdm):
    """A bar that stays hidden until `delay` elapses. tqdm would redraw it around log messages and never clear it."""

    start_t: float
    delay: float

    def _has_delay_elapsed(self) -> bool:
        return not self.disable and time.time() >= self.start_t + self.delay

    def clear(self, *args: Any, **kwargs: Any) -> None:
        if self._has_delay_elapsed():
            super().clear(*args, **kwargs)

    def refresh(self, *args: Any, **kwargs: Any) -> None:
        if self._has_delay_elapsed():
            super().refresh(*args, **kwargs)


def make_progress_bar(
    items: Iterable[Any] | None, description: str, total: int | None = None, unit: str = "doc"
) -> tqdm:
    """Return a progress bar that appears after 2 seconds, and refreshes every 30 if stderr is not a terminal."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return _DelayedBar(items, description, total, unit=unit, delay=2, mininterval=interval, miniters=1, leave=False)
