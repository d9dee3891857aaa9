"""`PoolData`, the base DataModule, which reads a corpus, caches pools and features, and builds batches."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal, cast

import pyarrow as pa
import pyarrow.compute as pc
from pytorch_lightning import LightningDataModule, Trainer

from sumpick.datamodules import store
from sumpick.datamodules.batches import EvaluationBatches, TrainingBatches
from sumpick.datamodules.corpora import Corpus, drop_blank_references, get_required_fields
from sumpick.datamodules.labels import Labeller, label_and_pack_examples, label_by_metric, label_proposed_pools
from sumpick.datamodules.leaks import UsedSplits, count_leaks, resolve_limits
from sumpick.datamodules.split_statistics import SplitStatistics, compute_split_statistics
from sumpick.errors import UserError
from sumpick.evaluation.examples import Featurizer
from sumpick.metrics.collection import check_metric_name
from sumpick.metrics.function import Metric, MetricFunction, resolve_data_metric
from sumpick.models.hardware import using_device
from sumpick.records import Fields, Record
from sumpick.records.record import DEFAULT_FIELDS
from sumpick.runtime.cluster import reject_mps
from sumpick.runtime.parallel import get_worker_count, process_map
from sumpick.runtime.progress import make_progress_bar
from sumpick.runtime.streams import iterate_batches
from sumpick.storage.cache import get_cache_directory
from sumpick.storage.fingerprint import Fingerprint, compute_package_hash
from sumpick.storage.source_hash import compute_code_cache_key
from sumpick.systems import NamedProposer
from sumpick.text.words import check_language
from sumpick.validation import validate_range

logger = logging.getLogger(__name__)

DataSplit = Literal["train", "validation", "test", "predict"]
EVALUATION_SPLITS = ("validation", "test")
"""The splits whose examples have baselines and oracles."""

# The Python API also accepts in-memory data and a function, but the command line must parse both as strings.
if TYPE_CHECKING:
    CorpusSource = Any
    MetricSpec = str | MetricFunction
else:
    CorpusSource = MetricSpec = str

_MIN_DOCUMENTS_PER_WORKER = 200  # with fewer, a worker's start-up cost exceeds its benefit
_SPLITS_BY_STAGE: dict[str, list[DataSplit]] = {
    "fit": ["train", "validation"],
    "validate": ["validation"],
    "test": ["test"],
    "predict": ["predict"],
}


class PoolData(LightningDataModule):
    """Base class whose subclasses set `proposer`. Pools are labelled and cached by fingerprint."""

    proposer: NamedProposer | None = None
    sentences = 3
    """Number of sentences in the Lead baseline."""
    supports_workers = False
    """Whether worker processes may build the pools. False if that requires a torch model."""
    uses_record_candidates = False
    """Whether the pools consist of the records' `candidates`."""

    def __init__(
        self,
        corpus: CorpusSource = "sample",
        limit: int | None = None,
        train_limit: int | None = None,
        validation_limit: int | None = None,
        test_limit: int | None = None,
        batch_size: int = 32,
        language: str | None = None,
        fields: Fields = DEFAULT_FIELDS,
        cache_dir: str | None = None,
        workers: int | None = None,
        group_near_copies: bool = True,
        fold: int | None = None,
        metric: MetricSpec | None = None,
    ) -> None:
        """Build candidate pools for a corpus.

        Args:
            corpus: cnndm, xsum, tifu, sample, a hub id, a directory of splits, or a single file to split. In Python,
                also a DataFrame, a Dataset, a DatasetDict or a list of dicts.
            limit: Maximum number of documents in every split. It overrides the three limits below.
            train_limit: Maximum number of training documents.
            validation_limit: Maximum number of validation documents.
            test_limit: Maximum number of test documents.
            batch_size: Number of documents per training step, summed over all devices.
            language: A language code such as de or zh, for sentence splitting and stemming.
            fields: Column names that override the defaults.
            cache_dir: The cache directory; by default $SUMPICK_CACHE, or sumpick in the user's cache directory.
            workers: Number of processes that build pools; by default one per core.
            group_near_copies: Assign near-duplicates to the same split when a corpus is split automatically.
            fold: Cross-validation fold. Folds 1 to 5 have disjoint test splits, and fold 0 has none.
            metric: The metric of the labels, the oracles and the best checkpoint: a built-in name such as rouge2 or
                bertscore, a function or its import path, or field:NAME for a column of scores. By default, ROUGE.
        """
        super().__init__()
        check_language(language)
        self.limits = resolve_limits(limit, train_limit, validation_limit, test_limit)
        validate_range("[1, inf)", batch_size=batch_size, workers=workers)
        self.corpus = Corpus(corpus, fields, group_near_copies, fold)
        self.label_metric = resolve_data_metric(metric, language)
        if self.label_metric:
            check_metric_name(self.label_metric)
        self.batch_size, self.language, self.workers = batch_size, language, workers or get_worker_count()
        self.cache = get_cache_directory(cache_dir)
        self.used = UsedSplits(self.corpus, self.limits, self.cache)
        self.training_splits = self.used
        """The splits that are checked for leaks. They differ from `used` if a run is tested on another corpus."""
        self.batch_document_count = 1
        self.leaks: dict[DataSplit, dict[str, int]] = {}
        self._stats: dict[DataSplit, SplitStatistics] = {}
        self._prepared: set[DataSplit] = set()
        self._uncached_tables: dict[str, pa.Buffer] = {}
        self._inherited = {*vars(self), "_inherited"}

    def labeller(self, split: DataSplit) -> Labeller:
        """Return a picklable function that converts records to examples."""
        if self.proposer is None:
            raise UserError(f"{type(self).__name__} has no proposer. Set `self.proposer` in its constructor.")
        length = self.sentences if split in EVALUATION_SPLITS else None
        return partial(label_proposed_pools, self.proposer, self.language, length, False)

    def compute_pool_fingerprint(self, split: DataSplit) -> Fingerprint:
        """Return the settings that determine the pools. The caller adds the documents and any user code."""
        assert self.proposer is not None
        baseline = Fingerprint({"control": None if split == "train" else self.sentences})
        return Fingerprint.from_settings(self.proposer.serialize_settings()) | baseline

    def read_split(self, split: DataSplit) -> Iterator[Record]:
        if split == "predict":
            return self.corpus.read_prediction_records(self.limits[split])
        required = get_required_fields(self.label_metric, self.corpus.fields)
        return drop_blank_references(self.corpus.read_split(split, self.limits[split], required), self.label_metric)

    def _get_split_metric(self, split: DataSplit) -> Metric | None:
        metric = None if split == "predict" else self.label_metric
        if metric and metric.is_field and not self.uses_record_candidates:
            raise UserError(
                f"`metric` {metric.spec} scores the records' `candidates`, but {type(self).__name__} proposes its own. "
                "Use a re-ranking recipe such as simcls_cnndm, or a metric function."
            )
        return metric

    def read_pool_records(self, split: DataSplit) -> Iterator[Record]:
        return self.read_split(split)

    def get_statistics(self, split: DataSplit) -> SplitStatistics:
        """Return the `SplitStatistics` of `split`.

        The first call reads the whole split, so that an invalid record raises early.
        """
        if split not in self._stats:
            metric, records = self._get_split_metric(split), self.read_split(split)
            statistics = compute_split_statistics(make_progress_bar(records, f"Reading {split}"), metric)
            if not statistics.count:
                raise UserError(f"The {split} split of {self.corpus.name} has no documents.")
            self._stats[split] = statistics
        return self._stats[split]

    def compute_data_fingerprint(self, splits: Sequence[DataSplit]) -> Fingerprint:
        stats = {f"the {split} split": self.get_statistics(split) for split in splits}
        references = {f"{key}'s `references`": value.references_digest[:12] for key, value in stats.items()}
        references |= {f"{key}'s queries": v.queries_digest[:12] for key, v in stats.items() if v.queries_digest}
        fingerprint = Fingerprint(inputs={**{key: value.digest[:12] for key, value in stats.items()}, **references})
        if (metric := self.label_metric) and metric.is_field:
            return fingerprint | Fingerprint(
                inputs={f"{key}'s {metric.spec}": v.scores_digest[:12] for key, v in stats.items()}
            )
        return fingerprint | metric.fingerprint if metric else fingerprint

    def _compute_cache_fingerprint(self, split: DataSplit) -> Fingerprint:
        attributes = {name: value for name, value in vars(self).items() if name not in self._inherited}
        attributes.pop("proposer", None)
        if shadowed := [name for name in attributes if callable(getattr(type(self), name, None))]:
            raise UserError(f"Define `{shadowed[0]}` in a subclass: the pool cache is keyed by the class's code.")
        settings = {
            "versions": (compute_package_hash(), *map(version, ("nupunkt", "sentencex", "pystemmer"))),
            "classes": (type(self).__name__, self.proposer and self.proposer.name),
            "reading": (self.language, vars(self.corpus.fields), split == "train", split in EVALUATION_SPLITS),
        }
        inputs = {
            "documents": self.get_statistics(split).digest,
            "proposer": compute_code_cache_key(type(self.proposer)),
        }
        inputs["references"] = self.get_statistics(split).references_digest
        inputs["columns"] = self.get_statistics(split).columns_digest
        if code := compute_code_cache_key(type(self), attributes):
            inputs |= {"code": code, **Fingerprint.from_settings(attributes).inputs}
        return Fingerprint({"pools": settings}, inputs) | self.compute_pool_fingerprint(split)

    def _open_table(
        self, kind: str, fingerprint: Fingerprint, build: Callable[[], Iterator[pa.RecordBatch]]
    ) -> pa.ipc.RecordBatchFileReader:
        """Open the cached table that `build` produces.

        If `fingerprint` is not cacheable, the table is kept in memory and not written to disk.
        """
        if fingerprint.is_cacheable:
            return store.open_or_build_table(self.cache / f"{kind}-{fingerprint.cache_key}.arrow", build)
        if fingerprint.cache_key not in self._uncached_tables:
            self._uncached_tables[fingerprint.cache_key] = store.serialize_batches(build())
        return pa.ipc.open_file(self._uncached_tables[fingerprint.cache_key])

    def _compute_label_fingerprint(self, split: DataSplit) -> Fingerprint:
        metric, pools = self._get_split_metric(split), self._compute_cache_fingerprint(split)
        return Fingerprint(inputs={"pools": pools.cache_key}) | (metric.cache_fingerprint if metric else Fingerprint())

    def load_pools(self, split: DataSplit) -> pa.ipc.RecordBatchFileReader:
        """Return the labelled examples of `split`. All metrics share the pools, which are cached separately."""
        pools, metric = self._load_rouge_pools(split), self._get_split_metric(split)
        if metric is None:
            return pools

        def build_batches() -> Iterator[pa.RecordBatch]:
            blocks = enumerate(iterate_batches(self.read_split(split)))
            for block, records in make_progress_bar(blocks, f"Labels for {split}", pools.num_record_batches, "block"):
                examples = store.unpack_examples(pools.get_batch(block))
                yield store.pack_examples(label_by_metric(metric, examples, records, self.cache))

        return self._open_table("examples", self._compute_label_fingerprint(split), build_batches)

    def _load_rouge_pools(self, split: DataSplit) -> pa.ipc.RecordBatchFileReader:
        fingerprint = self._compute_cache_fingerprint(split)
        is_cached = store.is_valid_file(self.cache / f"pools-{fingerprint.cache_key}.arrow")
        # Called before the cache file is locked, so that several processes can generate shards in parallel.
        records = iter(()) if is_cached else self.read_pool_records(split)
        return self._open_table("pools", fingerprint, partial(self._build_pools, split, records))

    def _build_pools(self, split: DataSplit, records: Iterator[Record]) -> Iterator[pa.RecordBatch]:
        count = self.get_statistics(split).count
        workers = min(self.workers, count // _MIN_DOCUMENTS_PER_WORKER) if self.supports_workers else 1
        logger.info("Building the pools of %s %s documents.", f"{count:,}", split)
        with make_progress_bar(None, f"Pools for {split}", count) as bar:
            for batch in process_map(
                partial(label_and_pack_examples, self.labeller(split), split in EVALUATION_SPLITS),
                iterate_batches(records),
                workers,
            ):
                bar.update(len(batch))
                yield batch

    def load_features(self, model: Featurizer) -> pa.Table:
        """Return the training examples, featurized for `model`."""

        def build_batches() -> Iterator[pa.RecordBatch]:
            pools = self.load_pools("train")
            for block in make_progress_bar(range(pools.num_record_batches), "Tokenizing", unit="block"):
                yield store.pack_features(model.features(store.unpack_examples(pools.get_batch(block))))

        pool_fingerprint = self._compute_label_fingerprint("train")
        table = self._open_table(
            "features", pool_fingerprint | model.compute_feature_fingerprint(), build_batches
        ).read_all()
        if not len(table):
            raise UserError(
                f"The training split of {self.corpus.name} yields no training examples: "
                + (
                    f"no document has enough candidates with different scores by {self.label_metric.spec}."
                    if self.label_metric
                    else "no document has both a summary and enough candidates."
                )
            )
        return table

    def prepare(self, splits: Sequence[DataSplit], model: Featurizer) -> None:
        """Build the cache for `splits`, and warn about leaks and unusable or truncated documents."""
        splits = [split for split in splits if split not in self._prepared]
        for split in splits:
            self.get_statistics(split)
        for split in splits:
            if split == "validation" or split == "test":
                self.leaks[split] = count_leaks(self.used, split, self.training_splits)
            self.load_pools(split)
        if "train" in splits:
            table, count = self.load_features(model), self.get_statistics("train").count
            if len(table) < count:
                logger.warning("%d of %d training documents yield no training example.", count - len(table), count)
            if "cut" in table.column_names and (truncated := pc.sum(pc.list_flatten(table["cut"])).as_py()):
                logger.warning(
                    "%d of %d training documents were truncated by `document_length`, `source_length`, `max_length` "
                    "or `training_windows`.",
                    truncated,
                    len(table),
                )
        self._prepared.update(splits)

    def setup(self, stage: str) -> None:
        """Prepare the splits of `stage` for a standalone Trainer. A pruner or a generator runs on its device."""
        self._uncached_tables.clear()
        if (trainer := self.trainer) is None:
            return
        reject_mps(trainer.strategy.root_device.type)
        model: Any = trainer.lightning_module
        model.validate_setup(self)
        skipped = {"train": not trainer.limit_train_batches, "validation": not trainer.limit_val_batches}
        with using_device(trainer.strategy.root_device):
            self.prepare([split for split in _SPLITS_BY_STAGE[stage] if not skipped.get(split)], model)

    def _get_trainer(self) -> Trainer:
        if self.trainer is None:
            raise UserError("No Trainer is attached. Pass this DataModule to the Trainer as `datamodule`.")
        return self.trainer

    def _make_evaluation_batches(self, split: DataSplit) -> EvaluationBatches:
        trainer = self._get_trainer()
        with using_device(trainer.strategy.root_device):
            return EvaluationBatches(self.load_pools(split), trainer)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Record the batch size, which Lightning cannot infer. A `Batch` has no tensors to move to the device."""
        self.batch_document_count = batch.total
        return batch

    def train_dataloader(self) -> TrainingBatches:
        trainer = self._get_trainer()
        with using_device(trainer.strategy.root_device):
            features = self.load_features(cast(Featurizer, trainer.lightning_module))
        batches = TrainingBatches(features, self.batch_size, trainer)
        interval = trainer.val_check_interval
        if isinstance(interval, int) and interval > len(batches) and trainer.check_val_every_n_epoch:
            raise UserError(
                f"`val_check_interval` is {interval}, but an epoch has {len(batches)} steps. "
                "Add --trainer.check_val_every_n_epoch null to count steps across epochs."
            )
        return batches

    def val_dataloader(self) -> EvaluationBatches:
        return self._make_evaluation_batches("validation")

    def test_dataloader(self) -> EvaluationBatches:
        return self._make_evaluation_batches("test")

    def predict_dataloader(self) -> EvaluationBatches:
        return self._make_evaluation_batches("predict")
