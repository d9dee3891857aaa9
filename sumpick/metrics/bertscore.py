"""BERTScore (Zhang et al., 2020): F1 from 0 to 100, with no IDF weights and no rescaling."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sumpick.metrics.token_vectors import TokenVectors


def compute_greedy_f1(cosines: Tensor, prediction_mask: NDArray[np.bool_], reference_mask: NDArray[np.bool_]) -> float:
    """Return the F1 of greedy matching on `cosines` [prediction tokens, reference tokens].

    Only tokens in the masks are averaged, but any token can be their best match.
    """
    if not (prediction_mask.any() and reference_mask.any()):
        return 0.0
    precision = cosines.numpy().max(axis=1)[prediction_mask].mean()
    recall = cosines.numpy().max(axis=0)[reference_mask].mean()
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0


class BertScore:
    def __init__(self, model: str, layer: int | None = None) -> None:
        self.vectors = TokenVectors(model, layer)
        self.signature = f"bertscore|f1|{self.vectors.signature}|idf:no|rescale:no"

    def __call__(self, systems: Sequence[Sequence[str]], references: Sequence[str]) -> NDArray[np.float64]:
        """Return scores with shape [systems, documents]. An empty summary scores 0."""
        columns = self.vectors.tokenize([references, *systems])
        scores = np.zeros((len(systems), len(references)))
        for document, (reference, *predictions) in enumerate(self.vectors.encode_documents(columns, "BERTScore")):
            masks = [(column[document][:, None] != self.vectors.special_tokens).all(axis=1) for column in columns]
            for system, prediction in enumerate(predictions):
                scores[system, document] = compute_greedy_f1(prediction @ reference.T, masks[system + 1], masks[0])
        return 100 * scores
