"""`CandidateGenerator`, the interface of every generator. This module does not import torch."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sumpick.errors import UserError
from sumpick.generation.settings import GenerationSettings
from sumpick.runtime.context import ThreadLocalCounter
from sumpick.text.sentences import split_sentences

_SENTENCE_END = re.compile(r"[.!?。！？؟।]\W*\Z")


class GenerationResult(NamedTuple):
    """The candidates of one document, and its Origin summary if that was requested."""

    candidates: list[str]
    origin: str | None = None


class DocumentError(UserError):
    """Generation failed for the text at `index` of the input."""

    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


class CandidateGenerator(ABC):
    """Generates candidate summaries. `sumpick.generation.factory.create_generator` selects the implementation.

    A constructor loads no model and sends no request. A document's candidates depend only on the settings and its text,
    never on the other documents of a call.
    """

    settings: GenerationSettings
    truncated_count = ThreadLocalCounter()
    """The number of documents that this thread has truncated so far to generate candidates."""

    @abstractmethod
    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        """Return each text's candidates, one sentence per line; [] for a blank text."""

    @abstractmethod
    def generate_origin(self, texts: Sequence[str]) -> list[str]:
        """Return each text's summary from deterministic decoding, SimCLS's "Origin" baseline; "" for a blank text."""

    @property
    def max_batch_size(self) -> int:
        """The number of documents that are processed together."""
        return 1

    @property
    def precision(self) -> str | None:
        """The resolved compute precision, or None if it is unknown."""
        return None

    @property
    def source_length(self) -> int | None:
        """The number of tokens to which an input is truncated, or None if it is unknown."""
        return None

    def stream_results(self, texts: Iterable[str], origin: bool = False) -> Iterator[dict[int, GenerationResult]]:
        """Yield results as they finish, keyed by their index in `texts`, which is read lazily.

        This implementation processes chunks of 1, 2, then 4 batches. Large chunks can be sorted by length, and small
        first chunks reduce latency.
        """
        indexed_texts = enumerate(texts)
        for batch_count in itertools.chain((1, 2), itertools.repeat(4)):
            if not (chunk := dict(itertools.islice(indexed_texts, batch_count * self.max_batch_size))):
                return
            pools = self(sources := list(chunk.values()))
            origins: Sequence[Any] = self.generate_origin(sources) if origin else [None] * len(sources)
            yield dict(zip(chunk, map(GenerationResult, pools, origins), strict=True))


def drop_incomplete_sentence(text: str) -> str:
    """Return a cut-off `text` up to the end of its last complete sentence, or "" if it has none.

    The last sentence is always dropped: its final period may belong to an abbreviation or a number.
    """
    ends = [end for start, end in split_sentences(text)[:-1] if _SENTENCE_END.search(text[start:end])]
    return text[: max(ends, default=0)]
