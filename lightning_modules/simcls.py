"""Training of the SimCLS scorer (Liu and Liu 2021, section 2), and of MatchSum, which uses extractive pools."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sumpick.errors import UserError
from sumpick.evaluation.examples import Example, Features
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import as_features, rank_candidates, sequences_of
from sumpick.lightning_modules.losses import compute_ranking_loss
from sumpick.lightning_modules.optimization import compile_for_training
from sumpick.metrics.agreement import compute_ranks
from sumpick.models.encoder import Encoder, Pooling
from sumpick.models.packing import deduplicate_sequences
from sumpick.systems.simcls import MatchSumSystem, SimCLSSystem
from sumpick.validation import validate_range


class SimCLS(SelectionModule):
    system_class = SimCLSSystem
    encoder: Encoder

    def __init__(
        self,
        encoder: str = "FacebookAI/roberta-base",
        pooling: Pooling | None = None,
        lowercase: bool = True,
        document_length: int | None = None,
        max_length: int = 120,
        test_length: int | None = None,
        margin: float = 0.01,
        gold_weight: float = 1.0,
        compile: bool = False,
        pruner_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """Train an encoder so that candidate-document similarity ranks candidates by the metric.

        Args:
            encoder: Hugging Face ID or model directory.
            pooling: Text pooling, such as the first token (cls), the pooler output or the token mean. Defaults to the
                pooling that the encoder declares, or else cls.
            lowercase: Lowercase all text, as in the paper.
            document_length: Maximum document length in tokens; by default the encoder's maximum, up to 512.
            max_length: Maximum length of candidates and references in training, in tokens.
            test_length: Maximum candidate length at inference; by default the encoder's maximum, up to 512.
            margin: Margin λ per rank difference in Eq. 2.
            gold_weight: Weight of the loss that ranks the reference above every candidate, if there is one.
            compile: Train with torch.compile, which adds a minute of startup time.
            pruner_weight: For MatchSum with a coverage pruner: weight of expected ROUGE in the training ranking, from 0
                (the paper) to 1. It is much less noisy than ROUGE against one reference.
        """
        super().__init__(**kwargs)
        validate_range("[0, inf)", margin=margin, gold_weight=gold_weight)
        validate_range("[0, 1]", pruner_weight=pruner_weight)
        self.margin, self.gold_weight, self.pruner_weight = margin, gold_weight, pruner_weight
        self.system = self.make_system(
            encoder=encoder,
            pooling=pooling,
            lowercase=lowercase,
            document_length=document_length,
            test_length=test_length,
        )
        self.max_length = self.encoder.check_length("max_length", max_length)
        if compile:
            compile_for_training(self.encoder)

    def validate_setup(self, data: Any) -> None:
        super().validate_setup(data)
        if self.pruner_weight and (metric := getattr(data, "label_metric", None)):
            raise UserError(
                f"`pruner_weight` ({self.pruner_weight}) mixes expected ROUGE into the labels, so it cannot be "
                f"combined with --data.metric {metric.spec}. Remove one of them."
            )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.pruner_weight and not self.system.proposer.prefers_expected_rouge:
            raise UserError(
                f"`pruner_weight` ({self.pruner_weight}) requires expected ROUGE from the pruner. Use --data.pruner "
                "coverage or a trained coverage model, with --data.preference expected_rouge."
            )

    def get_feature_settings(self) -> dict[str, object]:
        return {
            "tokenizer": self.encoder.fingerprint,
            "lengths": (self.system.document_length, self.max_length),
            "pruner_weight": self.pruner_weight,
        }

    def _rank_candidates(self, example: Example) -> tuple[list[str], np.ndarray]:
        if not self.pruner_weight:
            return rank_candidates(example)
        expected = 100 * np.array([c.preference for c in example.pool.candidates])  # in percentage points, like ROUGE
        return rank_candidates(example, (1 - self.pruner_weight) * example.labels + self.pruner_weight * expected)

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return each example's unique sequences, and the indices of its document, reference and ranked candidates.

        With `--data.metric`, a row also has the candidates' `ranks`, which are equal for equal labels.
        """
        rows = []
        documents = self.encoder.tokenize([e.pool.document.prose for e in examples], self.system.document_length)
        for example, document, is_long in zip(examples, *documents, strict=True):
            (ranked, labels), has_reference = self._rank_candidates(example), bool((example.reference or "").strip())
            if len(ranked) >= 2 and (has_reference or labels[0] > labels[-1]):
                summaries, truncated = self.encoder.tokenize([example.reference or "", *ranked], self.max_length)
                unique, indices = deduplicate_sequences([document, *summaries])
                row = as_features(unique, is_long or any(truncated)) | {"places": np.array(indices, dtype=np.int32)}
                if example.metric_labels is not None:
                    row["ranks"] = compute_ranks(-labels).astype(np.float32)
                    row["has_reference"] = np.array([has_reference], dtype=np.float32)
                rows.append(row)
        return rows

    def loss(self, rows: list[Features]) -> Tensor:
        """Return the summed loss of `rows`. Documents and candidates are encoded in one pass."""
        vectors = self.encoder.vectors([sequence for row in rows for sequence in sequences_of(row)])
        indices, offset = np.full((len(rows), max(len(row["places"]) for row in rows)), -1), 0
        for row_indices, row in zip(indices, rows, strict=True):
            row_indices[: len(row["places"])] = row["places"] + offset
            offset += len(row["lengths"])
        text_ids = self.encoder.to_index_tensor(indices)
        # Multiply and sum, since autocast would run a matmul in half precision.
        scores = (vectors[text_ids[:, 1:]] * vectors[text_ids[:, :1]]).sum(-1)
        ranks, gold_weight = None, cast(float | Tensor, self.gold_weight)
        if "ranks" in rows[0]:
            ranks = pad_sequence([torch.tensor(row["ranks"]) for row in rows], batch_first=True).to(scores.device)
            gold_weight = self.gold_weight * torch.tensor(
                [row["has_reference"][0] for row in rows], device=scores.device
            )
        return compute_ranking_loss(scores[:, 1:], scores[:, 0], text_ids[:, 2:], self.margin, gold_weight, ranks).sum()


class MatchSum(SimCLS):
    """MatchSum (Zhong et al. 2020): SimCLS's scorer and loss, on CSSS's pools."""

    system_class = MatchSumSystem
