"""`QuerySystem`, which adds query-focused selection to a coverage system with NumPy weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sumpick.coverage.features import Arrays
from sumpick.coverage.weights import write_weights
from sumpick.errors import UserError
from sumpick.query import RELEVANCE_FILE
from sumpick.systems.numpy_weights import NumPySystem
from sumpick.systems.search import SearchSystem
from sumpick.types import Document, Selection

if TYPE_CHECKING:
    from sumpick.models.relevance import RelevanceWeights
    from sumpick.query.refinement import Refiner


class QuerySystem(NumPySystem, SearchSystem):
    """A system that selects by `Document.query`, with its own relevance network or else the bundled one.

    A document that does not match its query gets its summary without a query. `sumpick.query` is imported on first use.
    """

    supports_query = True
    cross_encoder: str | None = None
    """The name of a model that rescores a shortlist. It is for inference only."""
    _initial_relevance: Arrays = {}  # noqa: RUF012

    def load_relevance(self, directory: Path) -> None:
        """Read the relevance network of a model directory, if it has one."""
        if (directory / RELEVANCE_FILE).exists():
            from sumpick.query.network import read_relevance_weights

            self._initial_relevance = read_relevance_weights(directory)

    @cached_property
    def torch_relevance(self) -> "RelevanceWeights":
        from sumpick.models.relevance import RelevanceWeights

        return RelevanceWeights(self._initial_relevance)

    @property
    def relevance_weights(self) -> Arrays:
        """The weights that were trained with queries, or {}."""
        return self.torch_relevance.to_arrays() if "torch_relevance" in vars(self) else self._initial_relevance

    @cached_property
    def _refiner(self) -> "Refiner | None":
        if self.cross_encoder is None:
            return None
        from sumpick.models.passage_scorer import PassageScorer
        from sumpick.query.refinement import Refiner

        return Refiner.from_bundled_weights(PassageScorer(self.cross_encoder))

    def select(self, documents: Sequence[Document]) -> list[Selection]:
        if self.cross_encoder and any(document.query is None for document in documents):
            raise UserError(f"For coverage, `encoder` ({self.cross_encoder}) requires a query. Add one, or omit it.")
        if all(document.query is None for document in documents):
            return super().select(documents)
        from sumpick.query.network import load_bundled_weights
        from sumpick.query.selector import QuerySelector

        selector = QuerySelector(self.search, self.relevance_weights or load_bundled_weights(), self._refiner)
        selections = map(selector.select_summary, documents, self.estimate_documents(documents))
        return [selection or self._select_unmatched(d) for d, selection in zip(documents, selections, strict=True)]

    def _select_unmatched(self, document: Document) -> Selection:
        return replace(super().select([document])[0], matches_query=None if document.query is None else False)

    def get_networks(self) -> dict[str, Any]:
        return super().get_networks() | {"relevance": self.torch_relevance}

    def supports_workers(self, has_candidates: bool) -> bool:
        return self.cross_encoder is None and super().supports_workers(has_candidates)

    def copy_for_inference(self) -> Self:
        clone = super().copy_for_inference()
        clone._initial_relevance = clone.relevance_weights
        vars(clone).pop("torch_relevance", None)
        return clone

    def validate_for_saving(self) -> None:
        if self.cross_encoder:
            raise UserError(f"`encoder` ({self.cross_encoder}) cannot be saved. Create the summarizer without it.")
        super().validate_for_saving()

    def save(self, folder: Path) -> dict[str, Any]:
        if weights := self.relevance_weights:
            write_weights(weights, folder, RELEVANCE_FILE)
        return super().save(folder)
