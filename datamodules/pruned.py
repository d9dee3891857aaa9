"""`PrunedPools`, the DataModule for CSSS and MatchSum, whose candidates are combinations of pruned sentences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sumpick.datamodules.base import EVALUATION_SPLITS, DataSplit, PoolData
from sumpick.datamodules.labels import Labeller, label_proposed_pools
from sumpick.datamodules.store import rank_with_cache
from sumpick.models.hardware import resolve_precision
from sumpick.storage.fingerprint import Fingerprint, compute_package_hash, hash_model
from sumpick.storage.source_hash import compute_code_cache_key
from sumpick.systems.proposers import Preference, PruningProposer
from sumpick.types import Proposer
from sumpick.validation import validate_range


class PrunedPools(PoolData):
    def __init__(
        self,
        pruner: str = "lead",
        m: int = 5,
        k: Sequence[int] = (2, 3),
        sentences: int = 3,
        preference: Preference = "expected_rouge",
        **kwargs: Any,
    ) -> None:
        """Prune each document to `m` sentences, and form every combination of `k` of them.

        Args:
            pruner: lead, coverage (the bundled light model), or the directory or hub id of a trained extractor or
                coverage model.
            m: Number of sentences retained by pruning.
            k: Allowed numbers of sentences in a candidate.
            sentences: Number of sentences in the Lead and pruner baselines.
            preference: How a coverage pruner breaks ties between candidates: by expected_rouge, or by the sum of
                sentence scores. Other pruners always use the sum.
        """
        super().__init__(**kwargs)
        validate_range("[1, inf)", sentences=sentences)
        self.sentences = sentences
        self.proposer = PruningProposer(pruner, m, k, preference=preference)

    @property
    def supports_workers(self) -> bool:  # type: ignore[override]
        return self.proposer is not None and self.proposer.supports_workers()

    @property
    def _trained_proposer(self) -> PruningProposer | None:
        """`self.proposer` if it prunes with a trained model, or else None. A subclass may set any other proposer."""
        return self.proposer if isinstance(self.proposer, PruningProposer) and self.proposer.directory else None

    def compute_pool_fingerprint(self, split: DataSplit) -> Fingerprint:
        return super().compute_pool_fingerprint(split) | _hash_pruner(self._trained_proposer)

    def labeller(self, split: DataSplit) -> Labeller:
        if not ((pruned := self._trained_proposer) and pruned.is_builtin()):
            return super().labeller(split)
        length = self.sentences if split in EVALUATION_SPLITS else None
        proposer: Proposer = pruned
        # A pruner that cannot run in workers has an encoder, and is slow enough to cache.
        if not (pruned.supports_workers() or pruned.prefers_expected_rouge) and _hash_pruner(pruned).is_cacheable:
            ranker = partial(
                rank_with_cache, self.cache / f"ranks-{_hash_pruner(pruned).cache_key}", pruned.rank_sentences
            )
            proposer = replace(pruned.combinations, ranker=ranker)
        return partial(label_proposed_pools, proposer, self.language, length, length in pruned.k)


def _hash_pruner(proposer: PruningProposer | None) -> Fingerprint:
    """Return the fingerprint of a trained pruner's scores."""
    if proposer is None:
        return Fingerprint()
    inputs = {"pruner": hash_model(str(proposer.directory))}
    if not proposer.is_builtin_model():
        inputs["the pruner's code"] = compute_code_cache_key(type(proposer.model))
    return Fingerprint({"code": compute_package_hash(), "precision": resolve_precision()}, inputs)
