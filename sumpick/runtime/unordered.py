"""`map_unordered`, which runs blocking calls concurrently and yields each result as soon as it is ready."""

import threading
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any

_LOOKAHEAD_PER_WORKER = 128


def map_unordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int
) -> Iterator[tuple[int, Result]]:
    """Yield the index and result of each of `items` in completion order, with at most `max_workers` calls running.

    Reading stops at a bounded distance from the oldest running call, so a caller can restore the order in bounded
    memory. After an error no call starts: the running calls' results are yielded, and then the first error is raised.
    The threads are daemons, because a `ThreadPoolExecutor` would delay exit on Ctrl-C until its calls return.
    """
    outcomes: SimpleQueue[tuple[int, Any, Exception | None]] = SimpleQueue()
    running: set[int] = set()
    errors: list[Exception] = []

    def call_function(index: int, item: Item) -> None:
        try:
            outcomes.put((index, function(item), None))
        except Exception as error:
            outcomes.put((index, None, error))

    def collect_result() -> Iterator[tuple[int, Result]]:
        index, result, error = outcomes.get()
        running.remove(index)
        if error is None:
            yield index, result
        else:
            errors.append(error)

    try:
        for index, item in enumerate(items):
            running.add(index)
            threading.Thread(target=call_function, args=(index, item), daemon=True).start()
            while running and (
                len(running) == max_workers
                or index - min(running) >= _LOOKAHEAD_PER_WORKER * max_workers
                or not outcomes.empty()
            ):
                yield from collect_result()
            if errors:
                break
    except Exception as error:  # raised by `items`
        errors.append(error)
    while running:
        yield from collect_result()
    if errors:
        raise errors[0]
