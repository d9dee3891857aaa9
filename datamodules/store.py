"""The pool and feature cache: Arrow files that are named by their fingerprints, written once and memory-mapped."""

import itertools
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from sumpick.errors import UserError
from sumpick.evaluation.examples import Example, Features
from sumpick.metrics.function import Metric
from sumpick.metrics.rouge import ROUGE_KEYS
from sumpick.storage.cache import create_cache_directory
from sumpick.storage.files import atomic_write, compute_digest
from sumpick.types import Candidate, Document, Pool, Ranker, Scores

logger = logging.getLogger(__name__)

_INDEX_LIST = pa.list_(pa.int32())
_EXAMPLE_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "text": pa.large_string(),
        "spans": _INDEX_LIST,
        "structure": pa.large_string(),  # JSON
        "language": pa.string(),
        "query": pa.large_string(),
        "reference": pa.large_string(),
        "further": pa.list_(pa.large_string()),
        "texts": pa.list_(pa.large_string()),  # null for an extractive candidate, whose text is its sentences
        "sentences": pa.list_(_INDEX_LIST),
        "preferences": pa.list_(pa.float64()),
        "eligible": pa.list_(pa.bool_()),
        "rouge": pa.list_(pa.float64()),
        "oracle": _INDEX_LIST,
        "controls": pa.map_(pa.string(), pa.large_string()),
        "extra": pa.large_string(),  # JSON
        "labels": pa.list_(pa.float64()),  # null without a metric
        "summary_scores": pa.large_string(),  # JSON
    }
)


def open_or_build_table(path: Path, build: Callable[[], Iterable[pa.RecordBatch]]) -> pa.ipc.RecordBatchFileReader:
    """Open the cache file `path`. If it is missing or corrupt, one process calls `build` while the others wait."""
    if not is_valid_file(path):
        create_cache_directory(path.parent)
        with FileLock(path.with_suffix(".lock")):
            if not is_valid_file(path):
                if path.exists():
                    logger.warning("Cache file %s is corrupt, and will be rebuilt.", path)
                with atomic_write(path) as temporary_path, temporary_path.open("wb") as stream:
                    _write_batches(stream, build())
    return pa.ipc.open_file(pa.memory_map(str(path)))


def is_valid_file(path: Path) -> bool:
    try:
        with pa.memory_map(str(path)) as file:
            pa.ipc.open_file(file).read_all().validate()
    except (OSError, pa.ArrowException):
        return False
    return True


def serialize_batches(batches: Iterable[pa.RecordBatch]) -> pa.Buffer:
    """Return an Arrow file in memory, for data that is not cacheable."""
    sink = pa.BufferOutputStream()
    _write_batches(sink, batches)
    return sink.getvalue()


def _write_batches(sink: Any, batches: Iterable[pa.RecordBatch]) -> None:
    non_empty = (batch for batch in batches if batch.num_rows)
    first_batch = next(non_empty, pa.record_batch({}))
    with pa.ipc.new_file(sink, first_batch.schema) as writer:
        for batch in itertools.chain([first_batch], non_empty):
            writer.write(batch)


def rank_with_cache(directory: Path, ranker: Ranker, documents: Sequence[Document]) -> list[Scores]:
    """Return the sentence scores of `ranker`.

    The scores are cached per batch, so that a restarted run, or a run with a different `m` or limit, reuses them.
    """
    path = directory / f"{compute_digest([(d.text, d.spans, d.blocks, d.language) for d in documents])}.arrow"
    ranks = open_or_build_table(path, lambda: [pa.record_batch({"ranks": ranker(documents)})]).get_batch(0)["ranks"]
    return [row.values.to_numpy() for row in ranks]


def score_with_cache(
    cache: Path, metric: Metric, groups: list[list[str]], references: list[tuple[str, ...]], documents: list[str]
) -> list[dict[str, float]]:
    """Return `metric.score_groups`, cached per batch, so that neither a restart nor another recipe repeats a call."""
    if not metric.cache_fingerprint.is_cacheable:
        return metric.score_groups(groups, references, documents)

    def build_batches() -> list[pa.RecordBatch]:
        return [pa.record_batch({"scores": list(map(json.dumps, metric.score_groups(groups, references, documents)))})]

    path = (
        cache
        / f"labels-{metric.cache_fingerprint.cache_key}"
        / f"{compute_digest(groups, references, documents)}.arrow"
    )
    return list(map(json.loads, open_or_build_table(path, build_batches).get_batch(0)["scores"].to_pylist()))


def pack_examples(examples: Sequence[Example]) -> pa.RecordBatch:
    rows = [
        {
            "id": (document := example.pool.document).id,
            "text": document.text,
            "spans": [offset for span in document.spans for offset in span],
            "structure": json.dumps(document.structure_to_json()),
            "language": document.language,
            "query": document.query,
            "reference": example.reference,
            "further": example.additional_references,
            "texts": [None if _is_extract(c, document) else c.text for c in example.pool.candidates],
            "sentences": [c.sentences for c in example.pool.candidates],
            "preferences": [c.preference for c in example.pool.candidates],
            "eligible": [c.eligible for c in example.pool.candidates],
            "rouge": example.rouge.ravel(),
            "oracle": example.oracle,
            "controls": dict(example.baselines),
            "extra": json.dumps(example.extra),
            "labels": example.metric_labels,
            "summary_scores": json.dumps(example.summary_scores),
        }
        for example in examples
    ]
    return pa.RecordBatch.from_pylist(rows, _EXAMPLE_SCHEMA)


def _is_extract(candidate: Candidate, document: Document) -> bool:
    return candidate.sentences is not None and candidate.text == document.join(candidate.sentences)


def unpack_examples(batch: pa.RecordBatch) -> list[Example]:
    examples = []
    for row in batch.to_pylist():
        spans = tuple(zip(row["spans"][::2], row["spans"][1::2], strict=True))
        document = Document(row["id"], row["text"], spans, language=row["language"], query=row["query"])
        document = document.restore_structure(json.loads(row["structure"]))
        stored = zip(row["texts"], row["sentences"], row["preferences"], row["eligible"], strict=True)
        candidates = tuple(
            Candidate(
                document.join(indices) if text is None else text, None if indices is None else tuple(indices), *rest
            )
            for text, indices, *rest in stored
        )
        rouge = np.array(row["rouge"]).reshape(-1, len(ROUGE_KEYS))
        pool = Pool(document, candidates)
        oracle, baselines = tuple(row["oracle"]), dict(row["controls"])
        labels = None if row["labels"] is None else np.array(row["labels"], np.float64)
        extra, scores = json.loads(row["extra"]), json.loads(row["summary_scores"])
        examples.append(
            Example(pool, row["reference"], rouge, oracle, baselines, tuple(row["further"]), extra, labels, scores)
        )
    return examples


def pack_features(rows: Sequence[Features]) -> pa.RecordBatch:
    for row in rows:
        if row.keys() != rows[0].keys() or any(np.ndim(values) != 1 for values in row.values()):
            shapes = {name: np.shape(values) for name, values in row.items()}
            raise UserError(f"`features` must return one-dimensional arrays with the keys {[*rows[0]]}, got {shapes}.")
    return pa.record_batch({name: [np.asarray(row[name]) for row in rows] for name in (rows[0] if rows else ())})


def unpack_features(table: pa.Table, index: int) -> Features:
    return {name: table[name][index].values.to_numpy(zero_copy_only=False) for name in table.column_names}
