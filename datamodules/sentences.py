"""`Sentences`, the DataModule for BERTSUM and trained coverage: documents with greedy oracle labels."""

from functools import partial
from typing import Any

from sumpick.datamodules.base import DataSplit, PoolData
from sumpick.datamodules.labels import Labeller, label_sentences
from sumpick.storage.fingerprint import Fingerprint
from sumpick.validation import validate_range


class Sentences(PoolData):
    supports_workers = True

    def __init__(self, sentences: int = 3, oracle_sentences: int = 3, **kwargs: Any) -> None:
        """Split each document into sentences, and label those that a greedy oracle selects.

        Args:
            sentences: Number of sentences in the Lead baseline.
            oracle_sentences: Maximum number of sentences that the oracle selects.
        """
        super().__init__(**kwargs)
        validate_range("[1, inf)", sentences=sentences, oracle_sentences=oracle_sentences)
        self.sentences, self.oracle_sentences = sentences, oracle_sentences

    def compute_pool_fingerprint(self, split: DataSplit) -> Fingerprint:
        return Fingerprint({"sentences": self.sentences, "oracle_sentences": self.oracle_sentences})

    def labeller(self, split: DataSplit) -> Labeller:
        return partial(label_sentences, self.language, self.sentences, self.oracle_sentences)
