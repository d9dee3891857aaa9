"""Detection of evaluation documents that have a duplicate or near-duplicate in an earlier split."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sumpick.datamodules import store
from sumpick.datamodules.corpora import Corpus, Split
from sumpick.datamodules.near_duplicates import SKETCH_SIZE, compute_sketch, find_duplicates
from sumpick.errors import UserError
from sumpick.records import Fields, Record
from sumpick.runtime.progress import make_progress_bar
from sumpick.storage.fingerprint import Fingerprint, compute_package_hash

logger = logging.getLogger(__name__)

_EARLIER_SPLITS: dict[str, tuple[Split, ...]] = {"validation": ("train",), "test": ("train", "validation")}


@dataclass(frozen=True)
class UsedSplits:
    """A corpus with the per-split limits of a run."""

    corpus: Corpus
    limits: Mapping[str, int | None]
    cache: Path

    def read_split(self, split: Split) -> Iterator[Record]:
        return self.corpus.read_split(split, self.limits[split])

    def compute_sketches(self, split: Split) -> NDArray:
        def build_batches() -> list[pa.RecordBatch]:
            records = make_progress_bar(
                self.corpus.read_split(split, self.limits[split], ("document",)), f"Comparing {split}"
            )
            return [pa.record_batch({"hashes": np.array([compute_sketch(record.text) for record in records]).ravel()})]

        corpus = self.corpus
        if content := corpus.hash_content():
            settings = [corpus.name, asdict(corpus.fields), corpus.group_near_copies, corpus.fold, self.limits[split]]
            name = Fingerprint({split: settings}, {"corpus": content, "code": compute_package_hash()}).cache_key
            batch = store.open_or_build_table(self.cache / f"sketches-{name}.arrow", build_batches).get_batch(0)
        else:
            (batch,) = build_batches()
        return batch["hashes"].to_numpy().reshape(-1, SKETCH_SIZE)


def resolve_limits(limit: int | None, train: int | None, validation: int | None, test: int | None) -> dict[str, Any]:
    """Return the document limit of each split. `limit`, if set, overrides the per-split limits."""
    limits = {"train": train, "validation": validation, "test": test, "predict": None}
    return limits if limit is None else dict.fromkeys(limits, limit)


def build_used_splits(settings: Mapping[str, Any], cache: Path) -> UsedSplits:
    """Return the splits described by the flat `data.*` keys of `settings`."""
    names = Fields(**{field.name: settings.get(f"data.fields.{field.name}") for field in fields(Fields)})
    corpus = Corpus(
        str(settings["data.corpus"]), names, settings.get("data.group_near_copies", True), settings.get("data.fold")
    )
    limits = (settings.get(f"data.{split}limit") for split in ("", "train_", "validation_", "test_"))
    return UsedSplits(corpus, resolve_limits(*limits), cache)


def count_leaks(scored: UsedSplits, split: Split, trained_on: UsedSplits) -> dict[str, int]:
    """Return, for each earlier split, the number of documents in `split` that have a duplicate in that split.

    Log a warning if any count is positive.
    """
    sketches, counts = scored.compute_sketches(split), {}
    for earlier in _EARLIER_SPLITS[split]:
        # The training corpus may have been moved, and a test corpus may have no other split.
        for source in (trained_on, scored):
            with suppress(UserError):
                counts[str(earlier)] = int(find_duplicates(source.compute_sketches(earlier), sketches).sum())
                break
    if overlaps := [f"{count:,} in both {earlier} and {split}" for earlier, count in counts.items() if count]:
        logger.warning(
            "Duplicate or near-duplicate documents (%s) inflate the scores. Remove them from all splits but one.",
            "; ".join(overlaps),
        )
    return counts
