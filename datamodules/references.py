"""`References`, the DataModule for generators: documents with their references, and any stored candidates."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sumpick.datamodules.base import DataSplit, PoolData
from sumpick.datamodules.corpora import drop_blank_references
from sumpick.datamodules.labels import Labeller, label_references
from sumpick.datamodules.partition import read_training_fraction
from sumpick.errors import UserError
from sumpick.evaluation.examples import Featurizer
from sumpick.metrics.function import Metric
from sumpick.records import Record
from sumpick.storage.fingerprint import Fingerprint
from sumpick.validation import validate_range


class References(PoolData):
    supports_workers = True

    def __init__(self, train_fraction: float = 1.0, **kwargs: Any) -> None:
        """Pair each document with its reference. Training records keep their `candidates`, for a ranking loss.

        A `field:NAME` metric labels only those candidates. It cannot score a new summary, so validation uses ROUGE.

        Args:
            train_fraction: Fraction of the training documents to use, which leaves the others unseen for a scorer.
        """
        super().__init__(**kwargs)
        validate_range("(0, 1]", train_fraction=train_fraction)
        self.train_fraction = train_fraction
        self.score_field = None
        if self.label_metric and self.label_metric.is_field:
            self.score_field, self.label_metric = self.label_metric, None

    def _get_split_metric(self, split: DataSplit) -> Metric | None:
        return self.score_field if self.score_field and split == "train" else super()._get_split_metric(split)

    def compute_data_fingerprint(self, splits: Sequence[DataSplit]) -> Fingerprint:
        fingerprint = super().compute_data_fingerprint(splits)
        if not (self.score_field and "train" in splits):
            return fingerprint
        digest = self.get_statistics("train").scores_digest[:12]
        return fingerprint | Fingerprint(inputs={f"the train split's {self.score_field.spec}": digest})

    def read_split(self, split: DataSplit) -> Iterator[Record]:
        """Return the records of `split`. Except for prediction, they must have a `summary`, whatever the metric."""
        if split == "predict":
            return super().read_split(split)
        if split == "train":
            return read_training_fraction(self.used, self.train_fraction)
        return drop_blank_references(self.used.read_split(split), self.label_metric)

    def prepare(self, splits: Sequence[DataSplit], model: Featurizer) -> None:
        is_first_call = "train" in splits and "train" not in self._prepared
        if is_first_call and not any(record.has_reference for record in self.read_split("train")):
            raise UserError(
                f"The train split of {self.corpus.name} has no record with a non-blank `summary`. A generator learns "
                "from reference summaries, whatever the metric. Add them."
            )
        super().prepare(splits, model)

    def compute_pool_fingerprint(self, split: DataSplit) -> Fingerprint:
        return Fingerprint({"sentences": self.sentences})

    def labeller(self, split: DataSplit) -> Labeller:
        return partial(label_references, self.language, split == "train", self.sentences)
