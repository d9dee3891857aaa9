"""The light coverage model's loss."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import huber_loss, softplus

from sumpick.coverage.network import UNIT_LENGTH, Inputs, Logits
from sumpick.evaluation.examples import Features


class Targets:
    """The labels of the documents in `inputs`, as column vectors."""

    def __init__(self, inputs: Inputs, rows: Sequence[Features]) -> None:
        def concatenate_feature(name: str) -> Tensor:
            return inputs.backend.to_array(np.concatenate([row[name] for row in rows], dtype=np.float32)[:, None])

        self.inputs = inputs
        self.words, self.pairs = concatenate_feature("word_counts"), concatenate_feature("pair_counts")
        self.oracle, self.length = concatenate_feature("oracle"), concatenate_feature("length")

    def compute_loss(self, logits: Logits) -> Tensor:
        """Return the loss summed over documents. Term losses are weighted by the ROUGE gain of one match."""
        x, log_length = self.inputs, (self.length / UNIT_LENGTH).log()
        first, repeat = (logits.words + x.word_document.gather_rows(log_length)).split(1, dim=1)
        # Clip to the term's count in the document, since further occurrences can never be matched.
        counts = self.words.minimum(x.token_word.sizes)
        is_uncensored = (counts > 0) & (counts < x.token_word.sizes)
        words = _compute_bce(first, counts > 0) + (counts - 1).relu() * softplus(-repeat)
        words = words + is_uncensored * softplus(repeat)
        pairs = _compute_bce(logits.pairs + x.pair_document.gather_rows(log_length), self.pairs > 0)
        terms = (x.word_document.sum_rows(words) + x.pair_document.sum_rows(pairs)) / (self.length + UNIT_LENGTH)
        sentences = _compute_bce(logits.sentences, self.oracle)
        return terms.sum() + sentences.sum() / UNIT_LENGTH + huber_loss(logits.length, log_length, "sum", delta=0.5)


def _compute_bce(logits: Tensor, labels: Tensor) -> Tensor:
    return softplus(logits) - labels * logits
