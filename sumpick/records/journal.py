"""`ResultJournal`, which stores the generated results that wait for an earlier, unfinished record."""

import json
from contextlib import suppress
from pathlib import Path

from sumpick.generation.base import GenerationResult
from sumpick.storage.files import append_lines, compute_digest, to_json_line, write_text
from sumpick.storage.migrations import GENERATED_FORMAT

_MAX_STALE_LINES = 1000


class ResultJournal:
    """An append-only JSON Lines file of results. A key hashes the format version, `cache_key` and the document text.

    Results from other settings therefore never match.
    """

    def __init__(self, path: Path, cache_key: str) -> None:
        self.path, self.cache_key = path, cache_key
        self._results: dict[str, GenerationResult] = {}
        self._stale_count = 0
        if path.exists():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a kill can leave an incomplete last line
                    key, candidates, origin = json.loads(line)
                    self._results[key] = GenerationResult(candidates, origin)
            self._compact_file()

    def get_result(self, text: str) -> GenerationResult | None:
        return self._results.get(self._compute_key(text)) if self._results else None

    def add_result(self, text: str, result: GenerationResult) -> None:
        self._results[key := self._compute_key(text)] = result
        append_lines(self.path, [to_json_line([key, *result]).encode()])

    def discard_result(self, text: str) -> None:
        """Drop the result of `text`, if any. Call this only after the output file contains it."""
        if self._results and (key := self._compute_key(text)) in self._results:
            del self._results[key]
            self._stale_count += 1
            if self._stale_count > _MAX_STALE_LINES:
                self._compact_file()

    def _compute_key(self, text: str) -> str:
        return compute_digest(GENERATED_FORMAT, self.cache_key, text)

    def _compact_file(self) -> None:
        write_text(self.path, "".join(to_json_line([key, *result]) for key, result in self._results.items()))
        self._stale_count = 0
