"""`BertSumSystem`, which selects the extractor's top-ranked sentences."""

from collections.abc import Sequence
from pathlib import Path

from sumpick.models.pooling import Pooling
from sumpick.selection import score_and_select, score_uniformly
from sumpick.selection.budget import Budget, BudgetProposer
from sumpick.systems.extractor import ExtractorSystem
from sumpick.types import Document, Selection
from sumpick.validation import validate_range


class BertSumSystem(ExtractorSystem):
    name = "bertsum"

    def __init__(
        self,
        encoder: str | Path,
        window: int | None = None,
        layers: int = 2,
        sentences: int = 3,
        block_trigrams: bool = True,
        pooling: Pooling | None = None,
    ) -> None:
        validate_range("[1, inf)", sentences=sentences)
        super().__init__(encoder, window, layers, terms=False, pooling=pooling)
        self.budget, self.block_trigrams = Budget(sentences), block_trigrams

    def select(self, documents: Sequence[Document]) -> list[Selection]:
        pools = BudgetProposer(self.rank_sentences, self.budget, self.block_trigrams)(documents)
        return score_and_select(pools, score_uniformly)

    def set_budget(self, budget: Budget) -> None:
        self.budget = budget
