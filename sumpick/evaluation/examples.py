"""`Example` and `Batch`: pools with references and labels, used in training and evaluation but not in selection."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sumpick.metrics.rouge import rouge
from sumpick.storage.fingerprint import Fingerprint
from sumpick.types import Pool

Features = dict[str, NDArray]
"""Model inputs and labels for one training document, as one-dimensional arrays."""


@dataclass(frozen=True)
class Example:
    """A pool and its labels. `rouge` and `oracle` are empty if there is no reference.

    `rouge` [candidates, 3] is the maximum over all references. `oracle` lists the greedy oracle's sentence indices, if
    an extractor needs them. `baselines` maps the name of each baseline or oracle to its summary. `extra` has the
    record's other columns. `metric_labels` [candidates] is None without `--data.metric`. Outside the training split,
    `summary_scores` has the scores of that metric and of each score field, by `Metric.signature` and text.
    """

    pool: Pool
    reference: str | None
    rouge: NDArray[np.float64]
    oracle: tuple[int, ...] = ()
    baselines: Mapping[str, str] = field(default_factory=dict)
    additional_references: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    metric_labels: NDArray[np.float64] | None = None
    summary_scores: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @property
    def labels(self) -> NDArray[np.float64]:
        """Each candidate's score by `--data.metric`, or by default its mean ROUGE; higher is better."""
        return self.rouge.mean(axis=1) if self.metric_labels is None else self.metric_labels

    @property
    def rouge1_labels(self) -> NDArray[np.float64]:
        """`labels` with ROUGE-1 as the default, as in CSSS."""
        return self.rouge[:, 0] if self.metric_labels is None else self.metric_labels

    @property
    def has_labels(self) -> bool:
        return self.metric_labels is not None or self.reference is not None

    @property
    def references(self) -> tuple[str, ...]:
        return () if self.reference is None else (self.reference, *self.additional_references)


def make_example(pool: Pool, reference: str | None, additional_references: Sequence[str] = ()) -> Example:
    texts = [] if reference is None else [candidate.text for candidate in pool.candidates]
    scores = rouge(texts, [(reference or "", *additional_references)] * len(texts), pool.document.language)
    return Example(pool, reference, scores, additional_references=tuple(additional_references))


class Batch[Item]:
    """One rank's possibly empty slice of a global batch of `total` items, starting at index `start`.

    This is not a dataclass, because Lightning would traverse and copy one at every step.
    """

    def __init__(self, items: list[Item], start: int, total: int) -> None:
        self.items, self.start, self.total = items, start, total


def get_global_seed() -> int:
    """Return the seed set by Lightning's `seed_everything`, or 0. It determines batch order and dropout."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


class Featurizer(Protocol):
    """The LightningModule methods that a DataModule calls to compute and cache training features."""

    def compute_feature_fingerprint(self) -> Fingerprint:
        """Return the fingerprint of all settings and inputs that affect the features."""

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return a row for each example with a training signal, with the key `cut` set if its text was truncated."""
