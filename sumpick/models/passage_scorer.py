"""`PassageScorer`, a cross-encoder that scores passages for a query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sumpick.errors import UserError
from sumpick.models.classifier import compute_logits, has_classification_head, make_scoring_head
from sumpick.models.encoder import Encoder
from sumpick.models.hardware import get_default_device, loading_context, run_inference
from sumpick.models.pairs import PairTokenizer
from sumpick.query import DEFAULT_CROSS_ENCODER


class PassageScorer:
    def __init__(self, name: str) -> None:
        self.device = get_default_device()
        with loading_context():
            self.encoder = Encoder(name, "cls").to(self.device)
            if not has_classification_head(self.encoder.model.config):
                raise UserError(
                    f"With a query, `encoder` must be a cross-encoder, but {name} has no classification head. Use a "
                    f"model such as {DEFAULT_CROSS_ENCODER}."
                )
            self.head, self.tokenizer = make_scoring_head(self.encoder).to(self.device), PairTokenizer(self.encoder)

    def __call__(self, query: str, passages: Sequence[str]) -> NDArray[np.float64]:
        """Return the relevance logit of each passage."""
        pairs, _ = self.tokenizer([query] * len(passages), passages)
        logits = run_inference(self.device, lambda: compute_logits(self.encoder, self.head, pairs))
        return logits[:, 0].cpu().double().numpy()
