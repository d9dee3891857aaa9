"""Training of a cross-encoder re-ranker with a listwise loss."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sumpick.evaluation.examples import Batch, Example, Features
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import as_features, rank_candidates, sequences_of
from sumpick.lightning_modules.losses import compute_listwise_loss
from sumpick.models.classifier import ClassificationHead
from sumpick.models.encoder import Encoder
from sumpick.models.packing import Tokens
from sumpick.runtime.streams import batch_by_token_count
from sumpick.systems.cross_encoder import CrossEncoderSystem


class CrossEncoder(SelectionModule):
    system_class = CrossEncoderSystem
    encoder: Encoder
    head: ClassificationHead

    def __init__(self, encoder: str = "FacebookAI/roberta-base", max_length: int | None = None, **kwargs: Any) -> None:
        """Train an encoder that reads a document and a candidate together to rank candidates by the data's metric.

        Args:
            encoder: Hugging Face ID or model directory. The head of a sequence classifier is loaded too.
            max_length: Maximum tokens of a document and a candidate together; by default the encoder's maximum, up to
                512. The document is truncated first.
        """
        super().__init__(**kwargs)
        self.system = self.make_system(encoder=encoder, max_length=max_length)

    def get_feature_settings(self) -> dict[str, object]:
        return {"tokenizer": self.encoder.fingerprint, "max_length": self.system.tokenizer.max_length}

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return the tokens of each document and of its candidates, and their labels, unless all labels are equal."""
        rows, tokenizer = [], self.system.tokenizer
        for example in examples:
            ranked, labels = rank_candidates(example)
            if ranked and labels[0] > labels[-1]:
                (document,) = tokenizer.tokenize([example.pool.document.prose], is_document=True)
                texts = tokenizer.tokenize(ranked)
                is_truncated = tokenizer.is_truncated(document, max(texts, key=len))
                rows.append(as_features([document, *texts], is_truncated) | {"labels": labels})
        return rows

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:  # type: ignore[override]
        """Return one document's loss from its candidates' logits and metric scores, both [candidates]."""
        return compute_listwise_loss(scores, labels)

    def backpropagate_batch(self, batch: Batch[Features]) -> Tensor:
        """Use gradient caching, because the pairs of even one document may exceed `tokens_in_memory`."""
        pools = [self._join_pairs(row) for row in batch.items]
        total, budget = torch.zeros((), device=self.device), self.tokens_in_memory
        for span in batch_by_token_count([sum(map(len, pairs)) for pairs in pools], budget):
            pairs = [pair for pool in pools[span] for pair in pool]
            compute_loss = partial(self._sum_losses, batch.items[span], batch.total)
            total += self.backpropagate_sequences(self.encoder, pairs, compute_loss, self.head)
        return total

    def _join_pairs(self, row: Features) -> list[Tokens]:
        document, *candidates = sequences_of(row)
        return [self.system.tokenizer.join(document, candidate) for candidate in candidates]

    def _sum_losses(self, rows: list[Features], batch_size: int, logits: Tensor) -> Tensor:
        labels = [torch.tensor(row["labels"], device=logits.device) for row in rows]
        return torch.stack(list(map(self.loss, logits[:, 0].split([*map(len, labels)]), labels))).sum() / batch_size
