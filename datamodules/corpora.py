"""`Corpus`, which reads splits from the hub, a directory, a single file or in-memory data."""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sumpick.datamodules.near_duplicates import compute_sketch, group_duplicates
from sumpick.errors import UserError
from sumpick.metrics.function import Metric
from sumpick.records import Fields, Record, read_records
from sumpick.records.aligned import find_companion
from sumpick.records.convert import to_records
from sumpick.records.decoding import read_lines
from sumpick.records.memory import read_in_memory_splits
from sumpick.records.reader import get_format, list_input_files, select_primary_files
from sumpick.records.record import DEFAULT_FIELDS, Row
from sumpick.records.tables import read_json_rows
from sumpick.runtime.progress import make_progress_bar
from sumpick.storage import hub
from sumpick.storage.fingerprint import hash_files
from sumpick.validation import validate_range

Split = Literal["train", "validation", "test"]

SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test",),
}
HUB_IDS = {"cnndm": "abisee/cnn_dailymail:3.0.0", "xsum": "EdinburghNLP/xsum", "tifu": "ctr4si/reddit_tifu"}
# The TIFU repository's loader is a script, which `datasets` no longer runs, so its raw file is read instead.
TIFU_FILE = "data/tifu_all_tokenized_and_filtered.json.gz"
# Fraction of records in each of the validation and test splits. For TIFU, about 645 posts.
HELD_OUT_FRACTION, TIFU_HELD_OUT_FRACTION = 0.1, 0.0153
FOLD_COUNT = 5
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[^/]+)?")
_LABELLED = ("document", "summary")


def get_required_fields(metric: Metric | None, fields: Fields) -> tuple[str, ...]:
    """Return the fields that training and testing by `metric` require. An explicit reference column must exist."""
    is_optional = metric and not (metric.requires_references or fields.summary or fields.references)
    return ("document",) if is_optional else _LABELLED


def drop_blank_references(records: Iterator[Record], metric: Metric | None) -> Iterator[Record]:
    """Set each blank `summary` to None if `metric` requires no references, so that ROUGE does not score it as 0."""
    if metric is None or metric.requires_references:
        return records
    return (record if record.has_reference else replace(record, summary=None) for record in records)


class Corpus:
    """A corpus: cnndm, xsum, tifu, sample, a hub id (`owner/name[:config]`), a path, or in-memory data.

    A `source` without splits is split automatically. See `PoolData` for `group_near_copies` and `fold`.
    """

    def __init__(
        self, source: Any, fields: Fields = DEFAULT_FIELDS, group_near_copies: bool = True, fold: int | None = None
    ) -> None:
        self.fields, self.group_near_copies, self.fold = fields, group_near_copies, fold
        self._in_memory = None if isinstance(source, str | Path) else read_in_memory_splits(source)
        self.name = str(source) if self._in_memory is None else f"the {type(source).__name__}"
        if fold is not None and not (0 <= fold <= FOLD_COUNT and self.has_no_splits):
            raise UserError(
                f"`fold` must be 0 to {FOLD_COUNT} and needs an unsplit corpus, got {fold} for {self.name}."
            )

    def read_split(
        self, split: Split, limit: int | None = None, required: Collection[str] = _LABELLED
    ) -> Iterator[Record]:
        """Return the first `limit` records of `split`."""
        validate_range("[1, inf)", limit=limit)
        if self.has_no_splits:
            records = self._read_derived_split(split, required)
        elif self._in_memory is not None:
            rows = self._in_memory[_find_split_name(self._in_memory, split, self.name)]
            records = to_records(rows, self.fields, required, self.name)
        elif path := self._resolve_path():
            records = _read_directory_split(path, split, self.fields, required)
        else:
            records = to_records(_read_hub_rows(self.name, split), self.fields, required, self.name)
        return itertools.islice(records, limit)

    def read_prediction_records(
        self, limit: int | None = None, required: Collection[str] = ("document",)
    ) -> Iterator[Record]:
        """Return the records to predict on: the test split if the source has splits, otherwise all records."""
        path = self._resolve_path()
        # A test.txt is an ordinary document, not a split.
        is_unsplit = path and path.is_dir() and all(get_format(p) == "text" for p in _find_split_paths(path, "test"))
        if is_unsplit or (self.has_no_splits and self.name != "tifu"):
            validate_range("[1, inf)", limit=limit)
            return itertools.islice(self._read_all_records(required), limit)
        return self.read_split("test", limit, required)

    def hash_content(self) -> str | None:
        """Return the hash of the split files, the hub commit, or None for in-memory data."""
        path = self._resolve_path()
        if path is None:
            repository = HUB_IDS.get(self.name, self.name).partition(":")[0]
            return None if self._in_memory is not None else hub.get_commit(repository, "dataset")
        roots = [root for split in SPLIT_NAMES for root in _find_split_paths(path, split)] if path.is_dir() else [path]
        files = [file for root in roots for file in (list_input_files(root) if root.is_dir() else [root])]
        companions = [find_companion(file, role) for file in files for role in ("target", "out")]
        return hash_files([*files, *filter(None, companions)])

    @property
    def has_no_splits(self) -> bool:
        if self._in_memory is not None:
            return len(self._in_memory) == 1 and "test" not in self._in_memory
        path = self._resolve_path()
        return self.name == "tifu" or (path is not None and not path.is_dir())

    def _read_all_records(self, required: Collection[str]) -> Iterator[Record]:
        if self._in_memory is not None:
            (rows,) = self._in_memory.values()
            return to_records(rows, self.fields, required, self.name)
        path = self._resolve_path()
        return _read_tifu(self.fields, required) if path is None else read_records([path], self.fields, required)

    def _resolve_path(self) -> Path | None:
        """Return the local path, or None for hub and in-memory data. A built-in name takes precedence over a path."""
        if self.name == "sample":
            return Path(str(resources.files("sumpick.experiments.sample")))
        if self.name in HUB_IDS or self._in_memory is not None:
            return None
        path = Path(self.name).expanduser()
        if self.name and path.exists():
            return path
        # `data/nwes` also has the form of a hub id. If `data` is a local directory, it is a mistyped path.
        if _HUB_ID.fullmatch(self.name) and not path.parent.exists() and not get_format(path):
            return None
        raise UserError(
            f"The corpus {self.name!r} does not exist. Use the path of a file or a directory, "
            f"a hub id such as owner/name, or one of {', '.join(HUB_IDS)} and sample."
        )

    @cached_property
    def _splits(self) -> list[Split]:
        """The split of each record.

        All records in a near-duplicate group get the split of the group's shortest document, regardless of record
        order.
        """
        held_out = TIFU_HELD_OUT_FRACTION if self.name == "tifu" else HELD_OUT_FRACTION
        keys, sketches = [], []
        for record in make_progress_bar(self._read_all_records(("document",)), "Splitting"):
            keys.append((len(record.text), hash_text(record), assign_split(record, held_out)))
            if self.group_near_copies:
                sketches.append(compute_sketch(record.text))
        groups = group_duplicates(np.array(sketches)).tolist() if sketches else range(len(keys))
        shortest = {group: key for key, group in sorted(zip(keys, groups, strict=True), reverse=True)}
        if self.fold is None:
            return [shortest[group][2] for group in groups]
        # Round-robin in hash order, so that even a tiny corpus has documents in every decile.
        order = {digest: index for index, digest in enumerate(sorted({digest for _, digest, _ in shortest.values()}))}
        return [_assign_fold_split(order[shortest[group][1]] % (2 * FOLD_COUNT), self.fold) for group in groups]

    def _read_derived_split(self, split: Split, required: Collection[str]) -> Iterator[Record]:
        for record, assigned in zip(self._read_all_records(required), self._splits, strict=False):
            if assigned == split:
                yield record
        if (split, self.fold) == ("test", 0):
            raise UserError(f"Fold 0 of {self.name} has no test split. Test with a `fold` from 1 to {FOLD_COUNT}.")
        if split not in self._splits:
            raise UserError(
                f"{self.name} has too few distinct documents: the {split} split is empty. "
                "Add documents, or use a directory with train, validation and test files."
            )


def _assign_fold_split(decile: int, fold: int) -> Split:
    if decile == 2 * fold % (2 * FOLD_COUNT):
        return "validation"
    return "test" if decile // 2 + 1 == fold else "train"


def hash_text(record: Record) -> bytes:
    """Return a platform-independent hash of the text that ignores whitespace and case."""
    return hashlib.blake2b(" ".join(record.text.casefold().split()).encode(), digest_size=8).digest()


def assign_split(record: Record, held_out: float = HELD_OUT_FRACTION) -> Split:
    """Return a split that depends only on the document's text, so that it is stable when other records change."""
    position = int.from_bytes(hash_text(record), "big") / 2**64
    return "test" if position < held_out else "validation" if position < 2 * held_out else "train"


def is_split_path(path: Path, splits: Collection[Split] = SPLIT_NAMES) -> bool:
    names = "|".join(name for split in splits for name in SPLIT_NAMES[split])
    return bool(re.fullmatch(rf"({names})([-_]\d[-\w]*)?(\..*)?", path.name, re.IGNORECASE))


def _find_split_paths(directory: Path, split: Split) -> list[Path]:
    """Return the file, subdirectory or numbered shards (`train-00000-of-00003.parquet`) of `split`."""
    matches = (path for path in directory.iterdir() if is_split_path(path, [split]))
    return [path for path in select_primary_files(matches) if path.is_dir() or get_format(path)]


def _read_directory_split(directory: Path, split: Split, fields: Fields, required: Collection[str]) -> Iterator[Record]:
    paths = _find_split_paths(directory, split)
    if not paths:
        raise UserError(
            f"{directory} has no {split} split. Add {split}.jsonl or {split}.csv, "
            "or use a single file as the corpus, which is split automatically."
        )
    # SimCLS and BRIO store line-aligned files next to the subdirectories derived from them.
    if sorted(get_format(path) or "directory" for path in paths) == ["aligned", "directory"]:
        paths = [path for path in paths if path.is_dir()]
    if len(paths) > 1 and not all(re.search(r"[-_]\d", path.name) for path in paths):
        raise UserError(f"{directory} has more than one {split} split: {', '.join(p.name for p in paths)}. Keep one.")
    return read_records(paths, fields, required)


def _find_split_name(splits: Collection[str], split: Split, name: str) -> str:
    match = next((alias for alias in SPLIT_NAMES[split] if alias in splits), None)
    if match is None:
        raise UserError(
            f"{name} has no {split} split, only {', '.join(splits)}. "
            "Use a single file or table as the corpus, which is split automatically."
        )
    return match


def _read_hub_rows(name: str, split: Split) -> Iterator[Row]:
    import datasets
    from huggingface_hub import dataset_info, is_offline_mode, try_to_load_from_cache

    repository, _, config = HUB_IDS.get(name, name).partition(":")
    try:
        # Fail fast: a mistyped path may look like a hub id, and a download retries for half a minute.
        is_known = name in HUB_IDS or try_to_load_from_cache(repository, "README.md", repo_type="dataset")
        if not is_known and not is_offline_mode():
            dataset_info(repository, timeout=5)
        splits = datasets.load_dataset(repository, config or None)
    except Exception as error:  # the hub client, its HTTP library and `datasets` share no base class
        raise _make_hub_error(name, error) from None
    alias = _find_split_name(splits, split, name)
    for number, values in enumerate(splits[alias], 1):
        yield Row(values, f"{name}, {alias} row {number}", number)


def _read_tifu(fields: Fields, required: Collection[str]) -> Iterator[Record]:
    """Return the records of TIFU-long: the posts that have both a text and a TL;DR."""
    from huggingface_hub import hf_hub_download

    try:
        file = Path(hf_hub_download(HUB_IDS["tifu"], TIFU_FILE, repo_type="dataset"))
    except Exception as error:
        raise _make_hub_error("tifu", error) from None
    rows = read_json_rows(read_lines(file), str(file))
    posts = (
        replace(row, values={key: v for key, v in row.values.items() if not key.endswith(("_tokenized", "_html"))})
        for row in rows
        if row.values.get("selftext_without_tldr") and row.values.get("tldr")
    )
    return to_records(posts, fields, required, "tifu")


def _make_hub_error(name: str, error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return UserError(
        f"The corpus {name!r} is not a local path, and cannot be loaded from the Hugging Face hub: {cause}. "
        "Check the name (owner/name:config) and the network, or use a local directory."
    )
