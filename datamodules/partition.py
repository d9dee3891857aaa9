"""Partition of a training split between a generator and a scorer. This module does not import Lightning."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from sumpick.datamodules.corpora import hash_text
from sumpick.datamodules.leaks import UsedSplits
from sumpick.datamodules.near_duplicates import compute_sketch, find_duplicates
from sumpick.records import Record


def read_training_fraction(splits: UsedSplits, fraction: float) -> Iterator[Record]:
    """Return the `fraction` of the distinct training documents with the lowest hashes, which ignores their order."""
    if fraction == 1:
        return splits.read_split("train")
    hashes = sorted(set(map(hash_text, splits.read_split("train"))))
    selected = set(hashes[: math.ceil(fraction * len(hashes))])
    return (record for record in splits.read_split("train") if hash_text(record) in selected)


def read_unseen_records(splits: UsedSplits, fraction: float) -> Iterator[Record]:
    """Return the training records that have no duplicate or near-duplicate in `read_training_fraction`."""
    seen = np.array([compute_sketch(record.text) for record in read_training_fraction(splits, fraction)])
    return itertools.compress(splits.read_split("train"), ~find_duplicates(seen, splits.compute_sketches("train")))
