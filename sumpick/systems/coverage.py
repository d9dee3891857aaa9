"""`CoverageSystem`, which maximizes expected ROUGE under a trained extractor's term probabilities."""

from collections.abc import Sequence
from pathlib import Path

from sumpick.coverage import CoverageSearch, Estimate
from sumpick.coverage.estimate import apply_readability_penalties, check_penalty_weight
from sumpick.models.pooling import Pooling
from sumpick.systems.extractor import ExtractorSystem
from sumpick.systems.search import SearchSystem
from sumpick.types import Document


class CoverageSystem(ExtractorSystem, SearchSystem):
    name = "coverage"

    def __init__(
        self,
        encoder: str | Path,
        window: int | None = None,
        layers: int = 2,
        expected_length: float = 35.0,
        m: int = 10,
        k: Sequence[int] = (2, 3, 4),
        bigram_weight: float = 0.7,
        repeat: float = 0.5,
        penalty_weight: float = 1.0,
        pooling: Pooling | None = None,
    ) -> None:
        check_penalty_weight(penalty_weight)
        self.penalty_weight = penalty_weight
        self.search = CoverageSearch(
            expected_length=expected_length, m=m, k=tuple(k), bigram_weight=bigram_weight, repeat=repeat
        )
        super().__init__(encoder, window, layers, terms=True, pooling=pooling)

    def estimate_coverage(self, documents: Sequence[Document]) -> list[Estimate]:
        pairs = zip(self.extractor.estimate_coverage(documents), documents, strict=True)
        return [apply_readability_penalties(estimate, document, self.penalty_weight) for estimate, document in pairs]
