"""Training of the expected-ROUGE re-ranker, whose few thousand weights train in a minute on a CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss, softplus

from sumpick.coverage.network import UNIT_LENGTH
from sumpick.evaluation.examples import Example, Features, get_global_seed
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import count_reference_terms
from sumpick.models.light import ArrayWeights, TorchBackend
from sumpick.rerank.features import COLUMNS, PoolStatistics
from sumpick.rerank.network import Inputs, compute_expected_rouge, compute_logits
from sumpick.storage.bundled import BUNDLED
from sumpick.storage.fingerprint import hash_model
from sumpick.systems.rerank import RerankSystem
from sumpick.validation import validate_range


class Rerank(SelectionModule):
    system_class = RerankSystem
    small_overlay = "small_light"
    supports_metric = False
    light: ArrayWeights

    def __init__(
        self,
        start: str | None = BUNDLED,
        estimator: str | None = None,
        bigram_weight: float = 0.7,
        fact_penalty: float = 0.01,
        ranking_weight: float = 100.0,
        learning_rate: float = 3e-3,
        warmup: float = 0.03,
        support_weight: float = 1.0,
        pool_weight: float = 0.0,
        support: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Train a predictor of which unigrams and bigrams of a pool occur in the reference.

        Args:
            start: Initial weights: `shipped`, a re-ranker's directory or hub ID, or null for random initialization.
            estimator: Frozen light coverage model for the document: `shipped`, a directory or a hub ID. Defaults to the
                estimator of `start`.
            bigram_weight: Weight of expected ROUGE-2 relative to ROUGE-1.
            fact_penalty: Penalty for each number or name that is not in the document, in F1 from 0 to 1. 0 disables the
                check.
            ranking_weight: Weight of the loss on ROUGE differences between candidates.
            learning_rate: Peak learning rate of Adam.
            warmup: Number of warmup steps or, if below 1, their fraction of all steps.
            support_weight: Scale of the penalty for content that the document does not support. 0 also disables
                `support` and the rejection of refusals.
            pool_weight: Scale of the terms that favor complete candidates and agreement with the pool. The pretrained
                model uses 1; 0 suits a model that should match your references.
            support: Directory of the frozen support weights. Defaults to `start` if it has them, else `shipped`.
        """
        super().__init__(learning_rate=learning_rate, warmup=warmup, **kwargs)
        validate_range("[0, inf)", ranking_weight=ranking_weight)
        self.ranking_weight = ranking_weight
        self.system = self.make_system(seed=get_global_seed())

    def get_feature_settings(self) -> dict[str, object]:
        return {"columns": COLUMNS, "estimator": hash_model(self.system.estimator_directory)}

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return one feature row per reference."""
        rows = []
        estimates = self.system.estimator([example.pool.document for example in examples])
        for example, estimate in zip(examples, estimates, strict=True):
            statistics = PoolStatistics(
                example.pool.document, [candidate.text for candidate in example.pool.candidates]
            )
            if np.count_nonzero(statistics.terms.lengths) < 2:
                continue
            rouge = np.zeros((len(statistics.texts), 2), np.float32)
            rouge[statistics.text_indices] = example.rouge[:, :2] / 100
            arrays = statistics.compute_features(estimate)
            for reference in filter(None, map(statistics.tokenize, example.references)):
                counts = count_reference_terms(statistics.terms, reference)
                length = np.array([len(reference)], np.int32)
                rows.append(arrays | {"reference_counts": counts, "length": length, "rouge": rouge.ravel()})
        return rows

    def loss(self, rows: list[Features]) -> Tensor:
        """Return the term, reference-length and ranking losses, summed over pools."""
        backend = TorchBackend(self.device)

        def concatenate_feature(name: str) -> Tensor:
            return backend.to_array(np.concatenate([row[name] for row in rows], dtype=np.float32)[:, None])

        counts, length = concatenate_feature("reference_counts"), concatenate_feature("length")
        with torch.autocast(self.device.type, enabled=False):
            inputs = Inputs(backend, rows)
            logits = compute_logits({name: weight.float() for name, weight in self.light.named_parameters()}, inputs)
            first, repeat = logits.terms.split(1, dim=1)
            terms = binary_cross_entropy_with_logits(first, (counts > 0).float(), reduction="none")
            terms = terms + (counts - 1).relu() * softplus(-repeat) + (counts > 0) * softplus(repeat)
            length_loss = huber_loss(logits.length, (length / UNIT_LENGTH).log(), "sum")
            loss = inputs.term_pool.average_rows(terms).sum() + length_loss / 10

            bigram_weight = self.system.bigram_weight
            rouge = concatenate_feature("rouge").view(-1, 2)
            errors = compute_expected_rouge(inputs, logits, bigram_weight)
            errors = errors - rouge[:, :1] - bigram_weight * rouge[:, 1:]
            # Center the errors, since a constant offset within a pool does not affect selection.
            errors = errors - inputs.text_pool.gather_rows(inputs.text_pool.average_rows(errors))
            return loss + self.ranking_weight * inputs.text_pool.average_rows(errors**2).sum()
