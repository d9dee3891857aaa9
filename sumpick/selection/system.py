"""The base classes `System`, `DocumentSystem` and `NamedProposer`, and `Pipeline`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

from sumpick.candidates import Combinations
from sumpick.errors import UserError
from sumpick.selection.budget import Budget
from sumpick.selection.choice import score_and_select
from sumpick.selection.named import Serializable
from sumpick.selection.refusals import mark_refusals
from sumpick.types import Document, Pool, Proposer, Scorer, Scores, Selection

_DEFAULT_TOKEN_BUDGET = 30_000


class NamedProposer(Serializable):
    """A serializable `Proposer`. A DataModule uses it to build pools, and the trained system stores it."""

    truncated_count = 0
    """The number of documents that this thread has truncated so far to fit a model."""

    def __call__(self, documents: Sequence[Document]) -> list[Pool]:
        raise NotImplementedError

    def copy_with_length(self, sentences: int) -> "NamedProposer":
        """Return a copy whose only eligible candidates have `sentences` sentences."""
        raise UserError(f"`sentences` ({sentences}) is not supported: this model selects among complete candidates.")

    def supports_workers(self, has_candidates: bool = True) -> bool:
        """Return whether this proposer can run in worker processes.

        `has_candidates` is whether the input documents already have candidates.
        """
        return False

    def has_disjoint_candidates(self) -> bool:
        """Return whether a pool can contain two extracts with no sentence in common."""
        return True

    @property
    def prefers_expected_rouge(self) -> bool:
        """Whether each candidate's `preference` is its expected ROUGE."""
        return False


class System(Serializable):
    """A proposer and a scorer with a name. It does not depend on Lightning and never receives a reference.

    A subclass sets `scorer` in its constructor or overrides `score`. `proposer` and `language` are set from the
    training DataModule or the model directory.
    """

    scorer: Scorer
    proposer: NamedProposer | None = None
    language: str | None = None
    verifier_weight: float | None = None
    """The weight of a verifier's score on the scale of this system's scores, or None if it takes no verifier."""
    supports_query = False
    """Whether `select` uses `Document.query`. Otherwise, a query is rejected."""
    supports_combining = False
    """Whether `select` treats the sources of a `CombinedDocument` equally. Otherwise, one is rejected."""
    _has_length_override = False

    def score(self, pools: Sequence[Pool]) -> list[Scores]:
        """Return an array of candidate scores for each pool; higher is better."""
        return self.scorer(pools)

    def pick(self, pools: Sequence[Pool]) -> list[Selection]:
        """Return a selection for each of the proposer's pools, which may come from the cache."""
        return score_and_select(pools, self.score)

    def select(self, documents: Sequence[Document]) -> list[Selection]:
        self.check_proposer(self.proposer)
        assert self.proposer is not None
        return self.pick(self.proposer(documents))

    def rank_sentences(self, documents: Sequence[Document]) -> list[Scores]:
        """Return a score for each sentence of each document. Only a system that can be a pruner implements this."""
        raise NotImplementedError

    def make_rouge_proposer(self, combinations: Combinations) -> Proposer | None:
        """Return a proposer of `combinations` that sets each candidate's `preference` to its expected ROUGE.

        Return None if this system does not estimate ROUGE.
        """
        return None

    def supports_workers(self, has_candidates: bool) -> bool:
        """Return whether `select` should run in worker processes.

        False by default: torch already uses every core, and third-party code may not work in another process.
        """
        return False

    def validate_for_saving(self) -> None:
        if self._has_length_override:
            raise UserError(
                "A length override cannot be saved. Load the model without `sentences`, `words`, `ratio` and `tokens`, "
                "then save the model."
            )
        self.check_proposer(self.proposer)

    def validate_for_trainer(self, proposer: NamedProposer | None) -> None:
        """Raise `UserError` unless a Trainer can evaluate this system on the cached pools of `proposer`."""
        if type(self).select is not System.select and type(self).pick is System.pick:
            raise UserError(
                f"{type(self).__name__}.select would not be called in validation or testing, which use cached pools. "
                "Override `score` or `pick` instead."
            )
        self.check_proposer(proposer)

    def check_query(self, query: str) -> None:
        """Raise `UserError` if this system would ignore `query`."""
        if not self.supports_query:
            raise UserError(
                f"`query` ({query[:60]!r}) is supported only by the method coverage and by coverage_light models. "
                "Use one of them, or omit the query."
            )

    def check_combining(self) -> None:
        """Raise `UserError` unless this system supports a `CombinedDocument`."""
        if not self.supports_combining:
            raise UserError(
                "`combine` is supported only by coverage models and by the methods coverage, lead, textrank, lexrank "
                "and pacsum. Use one of them, or omit it."
            )

    def check_proposer(self, proposer: NamedProposer | None) -> None:
        """Raise `UserError` if this system cannot score the pools of `proposer`."""
        if proposer is None:
            raise UserError(
                f"System {self.name} has no `proposer`. Use a DataModule such as PrunedPools or GeneratedPools."
            )

    def override_budget(self, budget: Budget) -> Self:
        """Set the summary length to `budget`, if it has one, for inference only, and return `self`."""
        if budget:
            self.set_budget(budget)
            self._has_length_override = True
        return self

    def set_budget(self, budget: Budget) -> None:
        """Apply `budget`, which is not empty, or raise `UserError` if this system does not support its unit."""
        if budget.limits_size:
            raise UserError(f"{budget} is supported only by coverage and bertsum models, not by {self.name}.")
        if budget.sentences is not None and self.proposer is not None:
            self.proposer = self.proposer.copy_with_length(budget.sentences)

    @property
    def truncated_count(self) -> int:
        """The number of documents that this thread has truncated to a model's maximum sequence length."""
        return max(
            getattr(component, "truncated_count", 0) for component in (getattr(self, "scorer", None), self.proposer)
        )

    def get_networks(self) -> dict[str, Any]:
        """Return the trainable torch modules and parameters, by name."""
        return {}

    def add_adapters(self, rank: int) -> None:
        """Freeze the pretrained weights, and add LoRA adapters of `rank`."""
        raise UserError(f"`lora_rank` ({rank}) requires a system with an encoder, but {self.name} has none.")

    def get_token_budget(self) -> int:
        """Return the number of tokens whose activations fit in memory during training."""
        return _DEFAULT_TOKEN_BUDGET

    def load_heads(self) -> list[str]:
        """Load head weights from the initial model directory, and return the names of the heads not found there."""
        return []

    def get_architecture_config(self) -> dict[str, Any]:
        """Return the architecture settings, which a model initialized from this system's weights inherits."""
        return {}

    def copy_for_inference(self) -> Self:
        """Return a copy for inference that further training does not modify."""
        return copy.deepcopy(self)

    def is_collapsed(self, documents: Sequence[Document]) -> bool:
        """Return whether the model maps all `documents` to nearly the same vector."""
        return False


class DocumentSystem(System):
    """A system that selects directly from documents, without a proposer. A subclass implements `select`."""

    def pick(self, pools: Sequence[Pool]) -> list[Selection]:
        return self.select([pool.document for pool in pools])

    def check_proposer(self, proposer: NamedProposer | None) -> None:
        if proposer is not None:
            raise UserError(f"System {self.name} uses no proposer, so its DataModule must be Sentences.")


class Pipeline(System):
    """A system made of two plain callables. It cannot be saved.

    Args:
        use_workers: Allow worker processes on large input.
        model: A model inside `proposer` whose count of truncated documents is reported.
        skip_refusals: Reject refusals before scoring. `Pool.accepted_texts` then omits them.
        picker: A replacement for `pick`, for selections that have more than the scores of `scorer`.
        supports_combining: Whether `proposer` supports a `CombinedDocument`.
    """

    def __init__(
        self,
        proposer: Proposer,
        scorer: Scorer,
        *,
        use_workers: bool = False,
        model: Any = None,
        skip_refusals: bool = False,
        picker: Callable[[Sequence[Pool]], list[Selection]] | None = None,
        supports_combining: bool = False,
    ) -> None:
        self.supports_combining = supports_combining
        self.proposer, self.scorer = proposer, scorer  # type: ignore[assignment]
        self.use_workers, self.model, self.skip_refusals, self.picker = use_workers, model, skip_refusals, picker

    def pick(self, pools: Sequence[Pool]) -> list[Selection]:
        pools = list(map(mark_refusals, pools)) if self.skip_refusals else pools
        return self.picker(pools) if self.picker else super().pick(pools)

    def supports_workers(self, has_candidates: bool) -> bool:
        return self.use_workers

    def validate_for_saving(self) -> None:
        raise UserError("This summarizer has no model to save. To recreate it, pass the same options to Summarizer.of.")

    @property
    def truncated_count(self) -> int:
        return super().truncated_count if self.model is None else self.model.truncated_count
