"""Proposers, which map documents to pools of candidate summaries."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sumpick.errors import UserError
from sumpick.types import Candidate, Document, Pool, Ranker, Scores

MAX_POOL_SIZE = 10_000
_NOT_WORD = re.compile(r"[\W_]+")
_ASCII_NOT_WORD = bytes(code for code in range(128) if not chr(code).isalnum())


def check_pool_size(size: int, cause: str) -> None:
    if size > MAX_POOL_SIZE:
        raise UserError(
            f"{cause} yields {size:,} candidates; the limit is {MAX_POOL_SIZE:,}. Request fewer candidates."
        )


def extract(document: Document, indices: Iterable[int], ranks: Scores, eligible: bool = True) -> Candidate:
    """Return the candidate that consists of the sentences at `indices`, in document order."""
    ordered = tuple(sorted(indices))
    return Candidate(document.join(ordered), ordered, math.fsum(ranks[i] for i in ordered), eligible)


def select_top_sentences(document: Document, ranks: Scores, count: int, block_trigrams: bool = False) -> list[int]:
    """Return the indices of the `count` highest-ranked sentences, best first, skipping duplicates and bare punctuation.

    `block_trigrams` also skips a sentence that shares a word trigram with a selected one.
    """
    selected: list[int] = []
    blocked_keys: set[object] = set()
    for index in np.argsort(-ranks, kind="stable").tolist():
        if len(selected) == count:
            break
        sentence = document.sentences[index].casefold()
        letters = _strip_non_alphanumeric(sentence)
        keys: set[object] = {letters}
        if block_trigrams:
            words = sentence.split()
            keys.update(zip(words, words[1:], words[2:], strict=False))
        if letters and blocked_keys.isdisjoint(keys):
            selected.append(index)
            blocked_keys |= keys
    return selected


def _strip_non_alphanumeric(sentence: str) -> str:
    if sentence.isascii():  # ten times faster than the regular expression
        return sentence.encode().translate(None, _ASCII_NOT_WORD).decode()
    return _NOT_WORD.sub("", sentence)


@dataclass(frozen=True)
class TopKProposer:
    """Proposes a single candidate: the ranker's top `sentences` sentences."""

    ranker: Ranker
    sentences: int = 3
    block_trigrams: bool = False

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        pools = []
        for document, ranks in zip(documents, self.ranker(documents), strict=True):
            best = select_top_sentences(document, ranks, self.sentences, self.block_trigrams)
            if self.block_trigrams and len(best) < self.sentences:  # the length takes priority over blocking
                best = list(dict.fromkeys(best + select_top_sentences(document, ranks, self.sentences)))[
                    : self.sentences
                ]
            pools.append(Pool(document, (extract(document, best, ranks),) if best else (), ranks))
        return pools


@dataclass(frozen=True)
class Combinations:
    """Prunes to the ranker's top `m` sentences, then proposes every k-combination in document order (CSSS, 2.1).

    With `sentences`, only candidates of that length are eligible. The others remain for CSSS's pairwise comparison, and
    `m` is increased so that a disjoint candidate exists.
    """

    ranker: Ranker
    m: int = 5
    k: tuple[int, ...] = (2, 3)
    sentences: int | None = None

    def __post_init__(self) -> None:
        if not self.k or min(self.k) < 1 or max(self.k) > self.m:
            raise UserError(f"Every `k` must be in [1, m = {self.m}], got {list(self.k)}.")
        retained_count, sizes = self._get_pruned_and_candidate_sizes()
        cause = f"Combining {' or '.join(map(str, sorted(sizes)))} of {retained_count} sentences"
        check_pool_size(sum(math.comb(retained_count, size) for size in sizes), cause)

    def _get_pruned_and_candidate_sizes(self) -> tuple[int, set[int]]:
        if self.sentences is None:
            return self.m, set(self.k)
        retained_count = max(self.m, self.sentences + min(self.k))
        return retained_count, {self.sentences, *(size for size in self.k if size + self.sentences <= retained_count)}

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        return [self.build_pool(*pair) for pair in zip(documents, self.ranker(documents), strict=True)]

    def build_pool(self, document: Document, ranks: Scores) -> Pool:
        count, sizes = self._get_pruned_and_candidate_sizes()
        retained = sorted(select_top_sentences(document, ranks, count))
        eligible_size = None if self.sentences is None else min(self.sentences, len(retained))
        candidates = (
            extract(document, indices, ranks, eligible_size in (None, size))
            for size in sorted({min(size, len(retained)) for size in sizes} - {0})
            for indices in itertools.combinations(retained, size)
        )
        return Pool(document, tuple(candidates), ranks)


def propose_supplied_pools(documents: Sequence[Document]) -> list[Pool]:
    """Return a pool of each document's supplied candidates. A blank document requires none."""
    for document in documents:
        if document.candidates is None and document.spans:
            raise UserError(f"Document {document.id!r} has no `candidates`. Add them with `sumpick generate`.")
        check_pool_size(len(document.candidates or ()), f"Document {document.id!r}")
    return [
        Pool(document, tuple(map(Candidate, document.candidates or ())) if document.spans else ())
        for document in documents
    ]
