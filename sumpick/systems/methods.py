"""Create a system from a method name or a model name.

A factory's parameters are the options of its method, and `budget` stands for all of `BUDGET_OPTIONS`.
"""

import copy
import inspect
import logging
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sumpick.candidates import propose_supplied_pools
from sumpick.errors import UserError
from sumpick.rankers import PacSum, compute_lexrank, compute_textrank, lead
from sumpick.selection import Pipeline, score_consensus, score_uniformly
from sumpick.selection.budget import AUTOMATIC_LENGTH, BUDGET_OPTIONS, Budget, BudgetProposer
from sumpick.selection.system import System
from sumpick.storage import hub
from sumpick.storage.bundled import BUNDLED_COVERAGE_DIRECTORY, BUNDLED_RERANKER_DIRECTORY
from sumpick.systems.registry import list_methods
from sumpick.systems.serialization import (
    METADATA_FILE,
    find_model_directory,
    load_system,
    read_architecture_config,
    read_embedding_config,
    resolve_model_directory,
)
from sumpick.types import Pool, Proposer, Ranker, Scores, Selection
from sumpick.validation import validate_range

logger = logging.getLogger(__name__)

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_BUDGET = Budget(sentences=3)


# `summarize` creates a system on every call, so the bundled weights are read only once.
_load_bundled = lru_cache(maxsize=8)(load_system)


def load_model(model: str | Path, budget: Budget = AUTOMATIC_LENGTH) -> System:
    """Load a model directory, run directory or hub ID. Any other Hugging Face encoder becomes a SimCLS scorer."""
    is_other_directory = Path(model).is_dir() and not (Path(model) / "config.json").is_file()
    if directory := resolve_model_directory(model) if is_other_directory else find_model_directory(model):
        return load_system(directory).override_budget(budget)
    from sumpick.systems.proposers import GenerationProposer
    from sumpick.systems.simcls import SimCLSSystem

    # A sentence-transformers model declares whether to lowercase.
    system = SimCLSSystem.create_for_inference(model, lowercase=not read_architecture_config(model))
    if hub.is_hub_id(str(model)) and hub.is_file_status_unknown(str(model), METADATA_FILE):
        logger.warning(
            "The hub is unreachable and %s has no cached %s; loading it as an encoder.", model, METADATA_FILE
        )
    system.proposer = GenerationProposer()
    return system.override_budget(budget)


def load_method(method: str, **options: Any) -> System:
    """Return the system of the `--method` named `method`."""
    if method not in list_methods():
        raise UserError(f"`method` must be one of {', '.join(list_methods())}, got {method!r}.")
    for option in options:
        supporting = [name for name in list_methods() if option in _list_options(name)]
        if method not in supporting:
            raise UserError(f"Method {method} does not support `{option}`. Supported by: {', '.join(supporting)}.")
    if "budget" in _list_options(method):
        options["budget"] = Budget.from_options(**{name: options.pop(name, None) for name in BUDGET_OPTIONS})
    return _get_system_factory(method)(**options)


@cache
def _list_options(method: str) -> tuple[str, ...]:
    parameters = tuple(inspect.signature(_get_system_factory(method)).parameters)
    return parameters + BUDGET_OPTIONS if "budget" in parameters else parameters


def _get_system_factory(method: str) -> Callable[..., System]:
    return globals()[f"create_{method}"]


def create_coverage(
    budget: Budget, expected_length: float | None = None, k: Sequence[int] | None = None, encoder: str | None = None
) -> System:
    if k is not None and budget:
        raise UserError(f"`k` ({list(k)}) cannot be combined with {budget}. Pass only one of them.")
    system = _load_bundled(
        BUNDLED_COVERAGE_DIRECTORY, expected_length=expected_length, k=None if k is None else tuple(k)
    )
    system = copy.copy(system)
    system.cross_encoder = encoder
    return system.override_budget(budget)


def _create_top_k(ranker: Ranker, budget: Budget) -> System:
    proposer = BudgetProposer(ranker, budget or _DEFAULT_BUDGET)
    return Pipeline(proposer, score_uniformly, use_workers=True, supports_combining=True)


create_lead = partial(_create_top_k, lead)
create_textrank = partial(_create_top_k, compute_textrank)
create_lexrank = partial(_create_top_k, compute_lexrank)


def create_pacsum(budget: Budget, encoder: str | None = None) -> System:
    if encoder is None:
        return _create_top_k(PacSum(), budget)
    from sumpick.models.scorers import SentenceEncoder
    from sumpick.systems.encoding import EncoderSystem

    vectors = SentenceEncoder(EncoderSystem.create_for_inference(encoder, _get_pooling(encoder)).encoder)
    proposer = BudgetProposer(PacSum(embed=vectors), budget or _DEFAULT_BUDGET)
    return Pipeline(proposer, score_uniformly, model=vectors, supports_combining=True)


def create_csss(sentences: int | None = None, encoder: str = DEFAULT_ENCODER) -> System:
    validate_range("[1, inf)", sentences=sentences)
    from sumpick.systems.csss import MAX_LENGTH, CSSSSystem
    from sumpick.systems.proposers import PruningProposer

    pooling = _get_pooling(encoder)
    max_length = min(MAX_LENGTH, read_embedding_config(encoder, pooling).max_seq_length or MAX_LENGTH)
    system = CSSSSystem.create_for_inference(encoder, pooling, max_length=max_length)
    system.proposer = PruningProposer("coverage", sentences=sentences, preference="expected_rouge")
    return system


def create_consensus() -> System:
    return Pipeline(propose_supplied_pools, score_consensus, use_workers=True, skip_refusals=True)


def create_mbr(utility: str | Callable[..., Sequence[float]] = "rouge") -> System:
    from sumpick.systems.mbr import MBRScorer

    scorer = MBRScorer(utility)
    return Pipeline(propose_supplied_pools, scorer, use_workers=scorer.metric.is_rouge, skip_refusals=True)


def create_rerank(verifier: str | None = None) -> System:
    """Return the bundled re-ranker for supplied candidates. Unlike a loaded model, it never generates candidates."""
    system = _load_bundled(BUNDLED_RERANKER_DIRECTORY)
    if verifier is not None:
        return add_verifier(system, verifier, propose_supplied_pools)
    return Pipeline(propose_supplied_pools, system.score, use_workers=True, picker=system.pick)


def create_fuse() -> System:
    from sumpick.rerank.fusion import fuse_pools
    from sumpick.systems.rerank import RerankSystem

    system = _load_bundled(BUNDLED_RERANKER_DIRECTORY, RerankSystem)
    return Pipeline(propose_supplied_pools, system.score, use_workers=True, picker=partial(fuse_pools, system.reranker))


def add_verifier(system: System, verifier: str, proposer: Proposer | None = None) -> System:
    """Return a system that adds the judgements of the NLI model `verifier` to the selections of `system`."""
    if (weight := system.verifier_weight) is None:
        raise UserError(f"`verifier` ({verifier}) requires a rerank model, got a {system.name} model. Omit it.")
    from sumpick.verification.verifier import Verifier

    model = Verifier(verifier)

    def pick(pools: Sequence[Pool]) -> list[Selection]:
        return model.verify_selections(system.pick(pools), weight)

    def score(pools: Sequence[Pool]) -> list[Scores]:
        return [np.array(selection.scores) for selection in pick(pools)]

    verified = Pipeline(proposer or system.proposer or propose_supplied_pools, score, skip_refusals=True, picker=pick)
    verified.language = system.language
    return verified


def _get_pooling(encoder: str) -> Any:
    """Return the pooling that `encoder` declares, or `mean`, which works best for an encoder not trained to pool."""
    return read_architecture_config(encoder).get("pooling", "mean")
