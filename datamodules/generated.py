"""`GeneratedPools`, the DataModule for re-rankers, whose candidates are generated or supplied with the records."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sumpick.datamodules.base import EVALUATION_SPLITS, DataSplit, PoolData
from sumpick.datamodules.labels import Labeller, label_supplied_pools
from sumpick.datamodules.memorised import warn_if_memorised
from sumpick.evaluation.examples import Featurizer
from sumpick.generation.settings import GenerationSettings
from sumpick.records import Record, read_records
from sumpick.records.generated import compute_generator_fingerprint, generate_file, move_generated_file
from sumpick.storage.cache import create_cache_directory
from sumpick.storage.fingerprint import Fingerprint
from sumpick.storage.migrations import get_generation_cache_key_v1
from sumpick.systems.proposers import GenerationProposer
from sumpick.validation import validate_range

_DEFAULT_GENERATION = GenerationSettings()


class GeneratedPools(PoolData):
    supports_workers = True
    uses_record_candidates = True

    def __init__(
        self,
        generation: GenerationSettings = _DEFAULT_GENERATION,
        evaluation_candidates: int | None = None,
        shards: int = 1,
        **kwargs: Any,
    ) -> None:
        """Use each record's `candidates`, and generate them for the records that have none.

        Args:
            generation: The generator and its decoding settings.
            evaluation_candidates: Number of candidates to generate outside training: samples, or one per beam group.
            shards: Number of shards per split. `prepare` commands that share a cache divide the shards by locking.
        """
        super().__init__(**kwargs)
        validate_range("[1, inf)", shards=shards)
        self.shards = shards
        self.training_generation = self.evaluation_generation = generation
        if evaluation_candidates is not None:
            self.evaluation_generation = replace(generation, candidates=evaluation_candidates, groups=None)
        self.proposer = GenerationProposer.from_settings(self.evaluation_generation)

    def _get_generation_settings(self, split: DataSplit) -> GenerationSettings:
        return self.training_generation if split == "train" else self.evaluation_generation

    def compute_pool_fingerprint(self, split: DataSplit) -> Fingerprint:
        contents = self.get_statistics(split)
        fingerprint = (
            compute_generator_fingerprint(self._get_generation_settings(split))
            if contents.without_candidates
            else Fingerprint()
        )
        return fingerprint | Fingerprint({"unordered": contents.unordered})

    def read_pool_records(self, split: DataSplit) -> Iterator[Record]:
        if not self.get_statistics(split).without_candidates:
            return self.read_split(split)
        generated = itertools.cycle([read_records([path]) for path in self._generate_shards(split)])
        # The generated file's other columns may be stale, since they are not part of its key.
        return (
            replace(next(next(generated)), extra=record.extra, references=record.references)
            if record.candidates is None
            else record
            for record in self.read_split(split)
        )

    def _generate_shards(self, split: DataSplit) -> list[Path]:
        """Generate the candidates of `split`, and return the paths of all its shard files.

        Shards that no other process has locked are generated first. Then this method waits for each remaining lock, and
        completes that shard if it is unfinished.
        """
        origin, count = split in ("validation", "test"), min(self.shards, self.get_statistics(split).without_candidates)
        # The key omits the source hash: generation can take days, so its output must survive an upgrade.
        settings, documents = self._get_generation_settings(split), self.get_statistics(split).digest
        name = (
            compute_generator_fingerprint(settings) | Fingerprint({"origin": origin}, {"documents": documents})
        ).cache_key
        legacy_name = get_generation_cache_key_v1(documents, settings.to_dict(), origin)
        paths = {shard: self.cache / f"generated-{name}-{shard}-of-{count}.jsonl" for shard in range(1, count + 1)}
        create_cache_directory(self.cache)
        pending = set(paths)
        for timeout in (0, -1):
            for shard in sorted(pending):
                with suppress(Timeout), FileLock(paths[shard].with_suffix(".taken"), timeout=timeout):
                    move_generated_file(self.cache / f"generated-{legacy_name}-{shard}-of-{count}.jsonl", paths[shard])
                    records = (record for record in self.read_split(split) if record.candidates is None)
                    generate_file(records, paths[shard], settings, origin=origin, shard=(shard, count))
                    pending.remove(shard)
        return list(paths.values())

    def prepare(self, splits: Sequence[DataSplit], model: Featurizer) -> None:
        is_first_call = "train" in splits and "train" not in self._prepared
        super().prepare(splits, model)
        if is_first_call and "validation" in splits:
            warn_if_memorised(self.load_pools("train"), self.load_pools("validation"))

    def labeller(self, split: DataSplit) -> Labeller:
        return partial(label_supplied_pools, self.language, split in EVALUATION_SPLITS)
