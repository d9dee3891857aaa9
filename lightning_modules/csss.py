"""Contrastive training of the CSSS encoder (Gong et al., section 2.3)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from sumpick.errors import UserError
from sumpick.evaluation.baselines import select_random_pair, select_tie_oracle
from sumpick.evaluation.examples import Batch, Example, Features
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import as_features, rank_candidates, sequences_of
from sumpick.lightning_modules.losses import compute_contrastive_loss, compute_pair_loss
from sumpick.models.encoder import Encoder, Pooling
from sumpick.selection import find_disjoint_pairs
from sumpick.systems.csss import CSSSSystem
from sumpick.types import Selection
from sumpick.validation import validate_range

Objective = Literal["eq2", "pairs"]


class CSSS(SelectionModule):
    system_class = CSSSSystem
    encoder: Encoder

    def __init__(
        self,
        encoder: str = "google-bert/bert-base-uncased",
        temperature: float = 0.04,
        pooling: Pooling | None = None,
        max_length: int = 80,
        objective: Objective = "eq2",
        **kwargs: Any,
    ) -> None:
        """Train with a document's two best candidates as the positive pair.

        The negatives are the document's worst candidate and the candidates of other documents.

        Args:
            encoder: Hugging Face ID or model directory.
            temperature: Softmax temperature τ in Eq. 2.
            pooling: Text pooling, such as the first token (cls), the pooler output or the token mean. Defaults to the
                pooling that the encoder declares, or else cls.
            max_length: Maximum candidate length in tokens.
            objective: `eq2` is the paper's loss. `pairs` matches the selection rule: the disjoint pair that yields the
                best summary must be more similar than the pair that yields the worst.
        """
        super().__init__(**kwargs)
        validate_range("(0, inf)", temperature=temperature)
        if objective not in get_args(Objective):
            raise UserError(f"`objective` must be {' or '.join(get_args(Objective))}, got {objective!r}.")
        self.temperature, self.objective = temperature, objective
        self.texts_per_document = 3 if objective == "eq2" else 4
        self.system = self.make_system(encoder=encoder, pooling=pooling, max_length=max_length)

    def get_feature_settings(self) -> dict[str, object]:
        return {
            "tokenizer": self.encoder.fingerprint,
            "max_length": self.system.max_length,
            "objective": self.objective,
        }

    def features(self, examples: Sequence[Example]) -> list[Features]:
        get_texts, size = _get_triplet if self.objective == "eq2" else _get_extreme_pairs, self.texts_per_document
        texts = [text for example in examples for text in get_texts(example)]
        tokens, truncated = self.encoder.tokenize(texts, self.system.max_length)
        return [as_features(tokens[i : i + size], any(truncated[i : i + size])) for i in range(0, len(texts), size)]

    def backpropagate_batch(self, batch: Batch[Features]) -> Tensor:
        sequences = [sequence for row in batch.items for sequence in sequences_of(row)]
        compute_loss = partial(self._compute_batch_loss, batch)
        return self.backpropagate_sequences(self.encoder, sequences, compute_loss) / self.trainer.world_size

    def loss(self, vectors: Tensor) -> Tensor:
        """Return the mean loss of the global batch, from its unit vectors [documents, texts, hidden_size]."""
        return (compute_contrastive_loss if self.objective == "eq2" else compute_pair_loss)(vectors, self.temperature)

    def _compute_batch_loss(self, batch: Batch[Features], local_vectors: Tensor) -> Tensor:
        """Return the global batch's loss, which is differentiable with respect to this rank's `local_vectors`."""
        size = self.texts_per_document
        before, after = size * batch.start, size * (batch.total - batch.start) - len(local_vectors)
        padded = torch.nn.functional.pad(local_vectors, (0, 0, before, after))
        gathered = self.trainer.strategy.reduce(padded.detach().clone(), reduce_op="sum")
        vectors = torch.cat([gathered[:before], local_vectors, gathered[before + len(local_vectors) :]])
        return self.loss(vectors.unflatten(0, (-1, size)))

    def get_baselines(self, selection: Selection, example: Example) -> dict[str, str]:
        baselines = super().get_baselines(selection, example)
        if not example.has_labels:
            return baselines
        return baselines | {
            "random_pair": select_random_pair(selection.pool),
            "oracle_tie": select_tie_oracle(selection, example),
        }

    def monitor(self, scores: Sequence[float]) -> float:
        """Return ROUGE-1, which the paper uses for model selection."""
        return scores[0]


def _get_triplet(example: Example) -> list[str]:
    """Return the anchor, positive and hard negative: the best, second-best and worst candidates."""
    ranked, labels = rank_candidates(example, example.rouge1_labels)
    if len(ranked) < 3 or (example.metric_labels is not None and labels[1] == labels[-1]):
        return []
    return [ranked[0], ranked[1], ranked[-1]]


def _get_extreme_pairs(example: Example) -> list[str]:
    """Return the texts of the disjoint candidate pairs whose selected summaries have the highest and lowest label."""
    labels = example.rouge1_labels
    pairs = sorted(find_disjoint_pairs(example.pool), key=lambda pair: -labels[pair[0]])
    if not pairs or labels[pairs[0][0]] == labels[pairs[-1][0]]:
        return []
    return [example.pool.candidates[i].text for i in (*pairs[0], *pairs[-1])]
