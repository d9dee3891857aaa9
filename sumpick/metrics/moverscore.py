"""MoverScore (Zhao et al., 2019), version 2: 100 / (1 + the earth mover's distance between token embeddings)."""

import string
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from sumpick.metrics.token_vectors import TokenVectors
from sumpick.models.packing import Tokens

Array = NDArray[np.float64]

_PUNCTUATION = frozenset(string.punctuation)


def compute_idf_weights(texts: Sequence[Tokens], ignored: Sequence[int] = ()) -> list[Array]:
    """Return each text's normalized token weights, log((N + 1) / (document frequency + 1)), or 0 if `ignored`.

    A text whose IDFs are all 0, as when N = 1, gets uniform weights. A text with only ignored tokens gets zeros.
    """
    document_counts = np.bincount(np.concatenate([np.unique(text) for text in texts]))
    is_counted = ~np.isin(np.arange(len(document_counts)), ignored)
    idf = is_counted * np.log((len(texts) + 1) / (document_counts + 1))
    weights = [idf[text] if idf[text].any() else is_counted[text].astype(np.float64) for text in texts]
    return [row / (row.sum() or 1) for row in weights]


def compute_mover_score(source: Array, source_weights: Array, target: Array, target_weights: Array) -> float:
    """Return 1 / (1 + the exact earth mover's distance). Vectors are [tokens, hidden]; each side's weights sum to 1."""
    import ot

    if not (source_weights.any() and target_weights.any()):
        return 0.0
    distances = ot.dist(source[source_weights > 0], target[target_weights > 0], metric="euclidean")
    cost = ot.emd2(source_weights[source_weights > 0], target_weights[target_weights > 0], distances, numItermax=10**7)
    return 1 / (1 + float(cost))


class MoverScore:
    """MoverScore with zero weight for punctuation and WordPiece continuation tokens.

    IDF is computed separately for the references and for each system, so a score depends on the other summaries.
    """

    def __init__(self, model: str, layer: int | None = None) -> None:
        self.vectors = TokenVectors(model, layer)
        self.signature = f"moverscore|v2|{self.vectors.signature}|idf:each-side|unigrams|exact"

    def __call__(self, systems: Sequence[Sequence[str]], references: Sequence[str]) -> Array:
        """Return scores with shape [systems, documents]. A summary with no words scores 0."""
        columns = self.vectors.tokenize([references, *systems])
        ignored = self._find_ignored_tokens(np.unique(np.concatenate(list(chain.from_iterable(columns)))).tolist())
        idf, *system_weights = (compute_idf_weights(column, ignored) for column in columns)
        scores = np.zeros((len(systems), len(references)))
        for document, vectors in enumerate(self.vectors.encode_documents(columns, "MoverScore")):
            reference, *predictions = (row.double().numpy() for row in vectors)
            for system, (prediction, weights) in enumerate(zip(predictions, system_weights, strict=True)):
                scores[system, document] = compute_mover_score(prediction, weights[document], reference, idf[document])
        return 100 * scores

    def _find_ignored_tokens(self, tokens: list[int]) -> list[int]:
        tokenizer = self.vectors.encoder.tokenizer
        pieces = zip(tokens, tokenizer.convert_ids_to_tokens(tokens), strict=True)
        # Byte-level and SentencePiece vocabularies mark the space before a token with Ġ and ▁.
        ignored = [token for token, piece in pieces if piece.startswith("##") or piece.lstrip("Ġ▁") in _PUNCTUATION]
        return [*self.vectors.special_tokens.tolist(), *ignored]
