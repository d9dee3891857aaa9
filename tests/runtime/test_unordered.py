"""`map_unordered`."""

import threading

import pytest

from sumpick.runtime.unordered import map_unordered


def test_reading_stops_at_bounded_distance_from_slow_call(monkeypatch):
    monkeypatch.setattr("sumpick.runtime.unordered._LOOKAHEAD_PER_WORKER", 3)
    released, items, indices = threading.Event(), iter(range(20)), []
    for index, _ in map_unordered(lambda item: item or released.wait(60), items, max_workers=2):
        indices.append(index)
        if index == 6:
            threading.Timer(0.1, released.set).start()
    assert indices[:7] == [1, 2, 3, 4, 5, 6, 0]
    assert sorted(indices) == list(range(20))


def test_running_calls_finish_before_input_error_is_raised():
    has_failed = threading.Event()

    def iterate_items():
        yield 60
        has_failed.set()
        raise ValueError("invalid item")

    results = map_unordered(has_failed.wait, iterate_items(), max_workers=2)
    assert next(results) == (0, True)
    with pytest.raises(ValueError, match="invalid item"):
        next(results)
