"""ROUGE, and the means of other scores, as torchmetrics Metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from sumpick.metrics.references import Combine, check_combine
from sumpick.metrics.rouge import ROUGE_KEYS, References, Texts, rouge


class Rouge(Metric):
    """Mean of `sumpick.metrics.rouge.rouge` over all updates and ranks, and the document `count`."""

    higher_is_better = True
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, language: str | None = None, combine: Combine = "best", **options: Any) -> None:
        super().__init__(**options)
        check_combine(combine)
        self.language, self.combine = language, combine
        self.add_state("total", torch.zeros(len(ROUGE_KEYS), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, predictions: Texts, references: References) -> None:
        scores = rouge(predictions, references, self.language, combine=self.combine)
        self.total += torch.from_numpy(scores.sum(axis=0)).to(self.total)
        self.count += len(scores)

    def compute(self) -> dict[str, Tensor]:
        return {**dict(zip(ROUGE_KEYS, self.total / self.count.clamp(min=1), strict=True)), "count": self.count}


class MeanScores(Metric):
    """The mean and the count of the scores under each of `names`, over all updates and ranks."""

    full_state_update = False
    totals: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = names
        self.add_state("totals", torch.zeros(len(names), 2, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, documents: Sequence[Mapping[str, float]]) -> None:
        columns = ([scores[name] for scores in documents if name in scores] for name in self.names)
        self.totals += self.totals.new_tensor([[sum(column), len(column)] for column in columns])

    def compute(self) -> dict[str, tuple[float, int]]:
        pairs = zip(self.names, self.totals.tolist(), strict=True)
        return {name: (total / count, int(count)) for name, (total, count) in pairs if count}
