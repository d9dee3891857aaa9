"""Training of the generator: maximum likelihood (SimCLS's stage I), and BRIO's ranking loss (Liu et al. 2022)."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from sumpick.errors import UserError
from sumpick.evaluation.examples import Batch, Example, Features
from sumpick.generation.trainable import IGNORED_LABEL, DecodingLimits, TrainableGenerator
from sumpick.lightning_modules.base import SelectionModule
from sumpick.lightning_modules.features import as_features, rank_candidates, sequences_of
from sumpick.lightning_modules.losses import compute_ranking_loss
from sumpick.metrics.agreement import compute_ranks
from sumpick.models.packing import Tokens
from sumpick.models.positions import get_max_positions
from sumpick.storage.fingerprint import hash_model
from sumpick.systems.generator import GeneratorSystem
from sumpick.validation import validate_range

logger = logging.getLogger(__name__)

_DEFAULT_MAX_LENGTH = 512
_OUTLIER_FRACTION = 0.02  # of the references that each decoding limit may exclude
_MIN_BLOCKED_NGRAM = 3


class TrainedGenerator(SelectionModule):
    system_class = GeneratorSystem
    small_overlay = "small_generator"
    network: TrainableGenerator

    def __init__(
        self,
        generator: str = "facebook/bart-large",
        source_length: int | None = None,
        max_length: int | None = None,
        beams: int = 4,
        adapt_decoding: bool = True,
        label_smoothing: float = 0.1,
        ranking_weight: float = 0.0,
        margin: float = 0.001,
        length_exponent: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """Train a sequence-to-sequence model to generate the references.

        Args:
            generator: Hugging Face ID or directory of a sequence-to-sequence model.
            source_length: Maximum document length in tokens; by default the generator's.
            max_length: Maximum length of references and candidates in training, in tokens; by default the decoder's
                maximum, up to 512.
            beams: Number of beams in validation, `test` and `summarize`. 1 is greedy decoding.
            adapt_decoding: Derive the generation config's length limits and blocked n-gram size from the training
                references. If false, keep the generator's.
            label_smoothing: Probability mass that the likelihood loss spreads over the vocabulary.
            ranking_weight: Weight of BRIO's loss, which ranks each record's `candidates` by --data.metric. The
                likelihood loss has weight 1.
            margin: Margin of the ranking loss per rank difference.
            length_exponent: Exponent of the length that divides a candidate's log probability in the ranking loss.
        """
        super().__init__(**kwargs)
        validate_range("[0, 1)", label_smoothing=label_smoothing)
        validate_range("[0, inf)", ranking_weight=ranking_weight, margin=margin, length_exponent=length_exponent)
        self.adapt_decoding, self.label_smoothing = adapt_decoding, label_smoothing
        self.ranking_weight, self.margin, self.length_exponent = ranking_weight, margin, length_exponent
        self.system = self.make_system(generator=generator, source_length=source_length, beams=beams)
        position_count = get_max_positions(self.network.model, "decoder")
        limit = position_count and position_count - 1  # search also stores the start token
        validate_range(f"[2, {limit}]" if limit else "[2, inf)", max_length=max_length)
        self.max_length = max_length or min(limit or _DEFAULT_MAX_LENGTH, _DEFAULT_MAX_LENGTH)

    def validate_setup(self, data: Any) -> None:
        super().validate_setup(data)
        if (metric := getattr(data, "score_field", None)) and not self.ranking_weight:
            raise UserError(f"--data.metric {metric.spec} has no effect unless `ranking_weight` is > 0. Set it.")

    def get_feature_settings(self) -> dict[str, object]:
        name = self.system.generation.generator
        return {
            "tokenizer": (name, hash_model(name)),
            "lengths": (self.network.source_length, self.max_length),
            "ranks_candidates": self.ranking_weight > 0,
        }

    def features(self, examples: Sequence[Example]) -> list[Features]:
        """Return the sequences of each example: its document, its reference, and its candidates from best to worst.

        `ranks` has the candidates' ranks, which are equal for equal labels. `reference` has the reference's token count
        and the size of its longest repeated n-gram.
        """
        rows = []
        documents = self.network.tokenize_sources([example.pool.document.prose for example in examples])
        for example, document, is_long in zip(examples, *documents, strict=True):
            if example.pool.document.prose.strip() and example.reference and example.reference.strip():
                ranked, labels = rank_candidates(example)
                if not (self.ranking_weight and len(set(labels)) > 1):
                    ranked, labels = [], labels[:0]
                targets, truncated = self.network.tokenize_targets([example.reference, *ranked], self.max_length)
                row = as_features([document, *targets], is_long or any(truncated))
                statistics = np.array([len(targets[0]), find_longest_repeat(targets[0])], np.int32)
                rows.append(row | {"ranks": compute_ranks(-labels).astype(np.float32), "reference": statistics})
        return rows

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit" or not self.trainer.limit_train_batches:
            return
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        features = data.load_features(self)
        if self.ranking_weight and not len(pc.list_flatten(features["ranks"])):
            raise UserError(
                f"`ranking_weight` ({self.ranking_weight}) requires training records with `candidates` that differ in "
                f"score, but {data.corpus.name} has none. Add them with `sumpick generate`."
            )
        if self.adapt_decoding:
            lengths, repeats = pc.list_flatten(features["reference"]).to_numpy().reshape(-1, 2).T
            self.network.set_limits(limits := compute_decoding_limits(lengths, repeats))
            logger.info("Decoding with min_length %d, max_length %d and no_repeat_ngram %d.", *limits)

    def backpropagate_batch(self, batch: Batch[Features]) -> Tensor:
        by_length = sorted(batch.items, key=lambda row: -row["lengths"][0])  # reduces the padding of micro-batches
        return super().backpropagate_batch(Batch(by_length, batch.start, batch.total))

    def loss(self, rows: list[Features]) -> Tensor:
        """Return the sum over `rows` of the reference's mean token loss and the weighted ranking loss."""
        sequences = [sequences_of(row) for row in rows]
        logits, labels = self.network([group[0] for group in sequences], [group[1:] for group in sequences])
        lengths = (labels != IGNORED_LABEL).sum(1)

        def sum_token_losses(indices: Any, label_smoothing: float = 0.0) -> Tensor:
            flat_logits, targets = logits[indices].flatten(0, 1).float(), labels[indices]
            losses = cross_entropy(flat_logits, targets.flatten(), reduction="none", label_smoothing=label_smoothing)
            return losses.view_as(targets).sum(1)

        is_reference = torch.tensor([i == 0 for group in sequences for i in range(len(group) - 1)], device=self.device)
        loss = (sum_token_losses(is_reference, self.label_smoothing) / lengths[is_reference]).sum()
        if not (ranks := [torch.tensor(row["ranks"], device=self.device) for row in rows if len(row["ranks"])]):
            return loss
        scores = -sum_token_losses(~is_reference) / lengths[~is_reference] ** self.length_exponent
        scores = pad_sequence(list(scores.split([len(pool) for pool in ranks])), batch_first=True)
        # Equal texts have equal labels, so the ranks can serve as the ids that exclude pairs.
        padded = pad_sequence(ranks, batch_first=True, padding_value=-1)
        ranking_loss = compute_ranking_loss(scores, scores[:, 0], padded, self.margin, gold_weight=0, ranks=padded)
        return loss + self.ranking_weight * ranking_loss.sum()


def find_longest_repeat(tokens: Tokens) -> int:
    """Return the largest n for which an n-gram occurs twice in `tokens`, or 0."""
    matches = np.triu(tokens[:, None] == tokens, 1)  # the start indices of equal n-grams
    size = 0
    while matches.any():
        matches, size = matches[:-1, :-1] & matches[1:, 1:], size + 1
    return size


def compute_decoding_limits(lengths: np.ndarray, repeats: np.ndarray) -> DecodingLimits:
    """Return limits that admit nearly all references, given their token counts and their longest repeated n-grams.

    The usual blocking of trigrams would forbid a second mention of any name that has three tokens.
    """
    min_length = np.quantile(lengths, _OUTLIER_FRACTION, method="lower")
    max_length, max_repeat = np.quantile([lengths, repeats], 1 - _OUTLIER_FRACTION, axis=1, method="higher")
    return DecodingLimits(int(min_length), int(max_length) + 1, max(int(max_repeat) + 1, _MIN_BLOCKED_NGRAM))
