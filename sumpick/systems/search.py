"""`SearchSystem`, the base class of systems that search for the sentences with the highest expected ROUGE."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from sumpick.candidates import Combinations
from sumpick.coverage import CoverageSearch, Estimate
from sumpick.runtime.streams import iterate_batches
from sumpick.selection.budget import Budget
from sumpick.selection.combined import CombinedDocument
from sumpick.selection.system import DocumentSystem
from sumpick.types import Document, Pool, Proposer, Selection


class SearchSystem(DocumentSystem):
    """A `System` that selects with `CoverageSearch`.

    A subclass sets `search` in its constructor and implements `estimate_coverage`.
    """

    search: CoverageSearch
    supports_combining = True

    def estimate_coverage(self, documents: Sequence[Document]) -> list[Estimate]:
        raise NotImplementedError

    def estimate_documents(self, documents: Sequence[Document]) -> list[Estimate]:
        """Return `estimate_coverage(documents)`, but merge the estimates of a `CombinedDocument`'s sources."""
        if not any(isinstance(document, CombinedDocument) for document in documents):
            return self.estimate_coverage(documents)
        from sumpick.coverage.merge import merge_estimates

        groups = [d.sources if isinstance(d, CombinedDocument) else (d,) for d in documents]
        estimates = chain.from_iterable(map(self.estimate_coverage, iterate_batches(chain.from_iterable(groups))))
        return [
            merge_estimates(d, list(islice(estimates, len(d.sources))))
            if isinstance(d, CombinedDocument)
            else next(estimates)
            for d in documents
        ]

    def select(self, documents: Sequence[Document]) -> list[Selection]:
        return self.search.select_summaries(documents, self.estimate_documents(documents))

    def set_budget(self, budget: Budget) -> None:
        self.search = replace(self.search, budget=budget)

    def make_rouge_proposer(self, combinations: Combinations) -> Proposer:
        return lambda documents: list(
            map(partial(self._build_scored_pool, combinations), documents, self.estimate_coverage(documents))
        )

    def _build_scored_pool(self, combinations: Combinations, document: Document, estimate: Estimate) -> Pool:
        pool = combinations.build_pool(document, estimate.ranks)
        scored = zip(pool.candidates, self.search.score(pool, estimate).tolist(), strict=True)
        return replace(pool, candidates=tuple(replace(candidate, preference=score) for candidate, score in scored))
